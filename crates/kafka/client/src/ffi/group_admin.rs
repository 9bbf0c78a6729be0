//! Admin requests about groups that this client is no member of.

use std::ffi::CString;
use std::time::Duration;

use offtake_core::Partition;
use offtake_engine::Stop;
use sys::rd_kafka_admin_op_t::*;

use super::admin::{AuthorizedOperations, check_borrowed};
use super::list::read_list;
use super::{Client, Code, Error, Owned, PartitionEntry, slice, string, sys};

#[derive(Default)]
pub struct GroupDescription {
    /// Kafka's word, such as `Stable`, `Empty` or `Dead`.
    pub state: String,
    pub members: Vec<MemberDescription>,
    pub allowed: AuthorizedOperations,
}

pub struct MemberDescription {
    pub member_id: String,
    pub client_id: String,
    pub host: String,
    pub partitions: Vec<Partition>,
}

pub struct GroupListing {
    /// Those that this user may describe.
    pub names: Vec<String>,
    /// One for each broker whose groups are lacking.
    pub errors: Vec<String>,
}

fn c_name(group: &str) -> Result<CString, Error> {
    CString::new(group).map_err(|_| Error::of(Code::RD_KAFKA_RESP_ERR_INVALID_GROUP_ID))
}

impl Client {
    pub fn list_groups(&self, timeout: Duration, stop: &Stop) -> Result<GroupListing, Error> {
        // SAFETY: all that is read belongs to `answer`.
        unsafe {
            let answer = self.admin_request(
                RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPS,
                timeout,
                stop,
                |options, queue| sys::rd_kafka_ListConsumerGroups(self.get(), options, queue),
            )?;
            let (result, mut count) = (
                sys::rd_kafka_event_ListConsumerGroups_result(answer.get()),
                0,
            );
            let groups = sys::rd_kafka_ListConsumerGroups_result_valid(result, &mut count);
            let name = |&group| string(sys::rd_kafka_ConsumerGroupListing_group_id(group));
            let names = slice(groups, count).unwrap_or_default().iter().map(name);
            let errors = sys::rd_kafka_ListConsumerGroups_result_errors(result, &mut count);
            let errors = slice(errors, count).unwrap_or_default().iter();
            Ok(GroupListing {
                names: names.collect(),
                errors: errors
                    .map(|&error| string(sys::rd_kafka_error_string(error)))
                    .collect(),
            })
        }
    }

    pub fn offsets_of_group(
        &self,
        group: &str,
        timeout: Duration,
        stop: &Stop,
    ) -> Result<Vec<PartitionEntry>, Error> {
        // SAFETY: the query copies the name, and the request the query. All that is read belongs to
        // `answer`.
        unsafe {
            let query = sys::rd_kafka_ListConsumerGroupOffsets_new(
                c_name(group)?.as_ptr(),
                std::ptr::null(),
            );
            let Some(query) = Owned::new(query, sys::rd_kafka_ListConsumerGroupOffsets_destroy)
            else {
                return Ok(Vec::new());
            };
            let answer = self.admin_request(
                RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS,
                timeout,
                stop,
                |options, queue| {
                    sys::rd_kafka_ListConsumerGroupOffsets(
                        self.get(),
                        &mut query.get(),
                        1,
                        options,
                        queue,
                    )
                },
            )?;
            let (result, mut count) = (
                sys::rd_kafka_event_ListConsumerGroupOffsets_result(answer.get()),
                0,
            );
            let groups = sys::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut count);
            let Some(&found) = slice(groups, count).unwrap_or_default().first() else {
                return Ok(Vec::new());
            };
            check_borrowed(sys::rd_kafka_group_result_error(found))?;
            Ok(read_list(sys::rd_kafka_group_result_partitions(found)))
        }
    }

    pub fn describe_group(
        &self,
        group: &str,
        timeout: Duration,
        stop: &Stop,
    ) -> Result<GroupDescription, Error> {
        let name = c_name(group)?;
        // SAFETY: the request copies the name. All that is read belongs to `answer`.
        unsafe {
            let answer = self.admin_request(
                RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS,
                timeout,
                stop,
                |options, queue| {
                    // librdkafka aborts if it finds the coordinator just after its own timeout, so
                    // ours comes first.
                    sys::rd_kafka_AdminOptions_set_request_timeout(
                        options,
                        60_000,
                        [0; 64].as_mut_ptr(),
                        64,
                    );
                    sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
                    sys::rd_kafka_DescribeConsumerGroups(
                        self.get(),
                        &mut name.as_ptr(),
                        1,
                        options,
                        queue,
                    )
                },
            )?;
            let (result, mut count) = (
                sys::rd_kafka_event_DescribeConsumerGroups_result(answer.get()),
                0,
            );
            let groups = sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
            let Some(&found) = slice(groups, count).unwrap_or_default().first() else {
                return Ok(GroupDescription::default());
            };
            check_borrowed(sys::rd_kafka_ConsumerGroupDescription_error(found))?;
            let member = |index| {
                let member = sys::rd_kafka_ConsumerGroupDescription_member(found, index);
                let assigned = sys::rd_kafka_MemberAssignment_partitions(
                    sys::rd_kafka_MemberDescription_assignment(member),
                );
                MemberDescription {
                    member_id: string(sys::rd_kafka_MemberDescription_consumer_id(member)),
                    client_id: string(sys::rd_kafka_MemberDescription_client_id(member)),
                    host: string(sys::rd_kafka_MemberDescription_host(member)),
                    partitions: read_list(assigned)
                        .into_iter()
                        .map(|listed| listed.partition)
                        .collect(),
                }
            };
            let state = sys::rd_kafka_ConsumerGroupDescription_state(found);
            Ok(GroupDescription {
                state: string(sys::rd_kafka_consumer_group_state_name(state)),
                members: (0..sys::rd_kafka_ConsumerGroupDescription_member_count(found))
                    .map(member)
                    .collect(),
                allowed: AuthorizedOperations::read(
                    sys::rd_kafka_ConsumerGroupDescription_authorized_operations(found, &mut count),
                    count,
                ),
            })
        }
    }
}
