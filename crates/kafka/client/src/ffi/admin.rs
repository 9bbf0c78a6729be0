//! Admin requests that rdkafka's safe API lacks.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::time::Duration;

use offtake_engine::Stop;

use super::event::KafkaEvent;
use super::list::new_list;
use super::{Client, Code, Error, Owned, PartitionEntry, millis, slice, string, sys};

/// What brokers that keep no topic ids report.
const ZERO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicMetadata {
    /// As Kafka's tools print it. Empty if the broker has none.
    pub id: String,
    pub partitions: i32,
}

pub struct TopicDescription {
    pub id: String,
    /// Each partition's leader and replicas.
    pub placement: BTreeMap<i32, (Option<i32>, Vec<i32>)>,
    pub allowed: AuthorizedOperations,
}

pub struct BrokerAddress {
    pub id: i32,
    pub host: String,
    pub port: u16,
}

/// With the numbers that Kafka's ACLs have for them.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Read = 3,
    Write = 4,
}

/// What this user may do with a topic or a group, if the broker says.
#[derive(Default)]
pub struct AuthorizedOperations(Option<Vec<u32>>);

impl AuthorizedOperations {
    /// # Safety
    /// `operations` is null, or points to `count` of them.
    pub(super) unsafe fn read(
        operations: *const sys::rd_kafka_AclOperation_t,
        count: usize,
    ) -> Self {
        Self(unsafe { slice(operations.cast::<u32>(), count) }.map(<[u32]>::to_vec))
    }

    pub fn rules_out(&self, operation: Operation) -> bool {
        self.0
            .as_ref()
            .is_some_and(|allowed| !allowed.contains(&(operation as u32)))
    }
}

/// # Safety
/// `error` is null or live.
pub(super) unsafe fn check_borrowed(error: *const sys::rd_kafka_error_t) -> Result<(), Error> {
    if error.is_null() {
        Ok(())
    } else {
        Error::check(unsafe { sys::rd_kafka_error_code(error) })
    }
}

#[derive(Clone, Copy)]
pub enum OffsetQuery {
    Earliest,
    LastStable,
    /// The end of the log, open transactions included.
    HighWatermark,
    /// The first record at or after this time, or -1.
    Time(i64),
}

impl Client {
    pub(super) fn admin_request(
        &self,
        api: sys::rd_kafka_admin_op_t,
        timeout: Duration,
        stop: &Stop,
        send: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> Result<KafkaEvent, Error> {
        self.request(timeout, stop, |queue| {
            // SAFETY: the request copies the options before they are destroyed.
            unsafe {
                let Some(options) = Owned::new(
                    sys::rd_kafka_AdminOptions_new(self.get(), api),
                    sys::rd_kafka_AdminOptions_destroy,
                ) else {
                    return Code::RD_KAFKA_RESP_ERR__INVALID_ARG;
                };
                let mut why = [0; 256];
                sys::rd_kafka_AdminOptions_set_request_timeout(
                    options.get(),
                    millis(timeout),
                    why.as_mut_ptr(),
                    why.len(),
                );
                send(options.get(), queue);
            }
            Code::RD_KAFKA_RESP_ERR_NO_ERROR
        })
    }

    /// Never creates a topic.
    pub fn topic_metadata(
        &self,
        names: &[String],
        timeout: Duration,
        stop: &Stop,
    ) -> Result<BTreeMap<String, Result<TopicMetadata, Error>>, Error> {
        let metadata = |description: TopicDescription| TopicMetadata {
            id: description.id,
            partitions: description.placement.len() as i32,
        };
        let descriptions = self.describe_topics(names, false, timeout, stop)?;
        Ok(descriptions
            .into_iter()
            .map(|(name, description)| (name, description.map(metadata)))
            .collect())
    }

    pub fn describe_topics(
        &self,
        names: &[String],
        include_authorized_operations: bool,
        timeout: Duration,
        stop: &Stop,
    ) -> Result<BTreeMap<String, Result<TopicDescription, Error>>, Error> {
        let names: Vec<_> = names
            .iter()
            .filter_map(|name| CString::new(name.as_str()).ok())
            .collect();
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the collection copies the names, and the request the collection. All that is read
        // belongs to `answer`.
        unsafe {
            let answer = self.admin_request(
                sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
                timeout,
                stop,
                |options, queue| {
                    sys::rd_kafka_AdminOptions_set_include_authorized_operations(
                        options,
                        include_authorized_operations.into(),
                    );
                    let topics = sys::rd_kafka_TopicCollection_of_topic_names(
                        pointers.as_mut_ptr(),
                        pointers.len(),
                    );
                    sys::rd_kafka_DescribeTopics(self.get(), topics, options, queue);
                    sys::rd_kafka_TopicCollection_destroy(topics);
                },
            )?;
            let mut count = 0;
            let topics = sys::rd_kafka_DescribeTopics_result_topics(
                sys::rd_kafka_event_DescribeTopics_result(answer.get()),
                &mut count,
            );
            let place = |&partition: &*const sys::rd_kafka_TopicPartitionInfo_t| {
                let (leader, mut count) = (sys::rd_kafka_TopicPartitionInfo_leader(partition), 0);
                let replicas = sys::rd_kafka_TopicPartitionInfo_replicas(partition, &mut count);
                let replicas = slice(replicas, count)
                    .unwrap_or_default()
                    .iter()
                    .map(|&node| sys::rd_kafka_Node_id(node));
                let leader = (!leader.is_null())
                    .then(|| sys::rd_kafka_Node_id(leader))
                    .filter(|&id| id >= 0);
                (
                    sys::rd_kafka_TopicPartitionInfo_partition(partition),
                    (leader, replicas.collect()),
                )
            };
            let read = |&topic: &*const sys::rd_kafka_TopicDescription_t| {
                let description =
                    check_borrowed(sys::rd_kafka_TopicDescription_error(topic)).map(|()| {
                        let mut count = 0;
                        let partitions =
                            sys::rd_kafka_TopicDescription_partitions(topic, &mut count);
                        let id = string(sys::rd_kafka_Uuid_base64str(
                            sys::rd_kafka_TopicDescription_topic_id(topic),
                        ));
                        TopicDescription {
                            id: if id == ZERO_ID {
                                String::new()
                            } else {
                                id.replace('+', "-").replace('/', "_")
                            },
                            placement: slice(partitions, count)
                                .unwrap_or_default()
                                .iter()
                                .map(place)
                                .collect(),
                            allowed: AuthorizedOperations::read(
                                sys::rd_kafka_TopicDescription_authorized_operations(
                                    topic, &mut count,
                                ),
                                count,
                            ),
                        }
                    });
                (
                    string(sys::rd_kafka_TopicDescription_name(topic)),
                    description,
                )
            };
            Ok(slice(topics, count)
                .unwrap_or_default()
                .iter()
                .map(read)
                .collect())
        }
    }

    /// Takes a time in place of each offset, and gives each offset with its record's time.
    pub fn list_offsets(
        &self,
        asked: &[PartitionEntry],
        committed_only: bool,
        timeout: Duration,
        stop: &Stop,
    ) -> Result<Vec<(PartitionEntry, i64)>, Error> {
        use sys::rd_kafka_IsolationLevel_t::*;
        if asked.is_empty() {
            return Ok(Vec::new());
        }
        let isolation = if committed_only {
            RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED
        } else {
            RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED
        };
        let list = new_list(asked);
        // SAFETY: the request copies the list. All that is read belongs to `answer`.
        unsafe {
            let answer = self.admin_request(
                sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_LISTOFFSETS,
                timeout,
                stop,
                |options, queue| {
                    sys::rd_kafka_AdminOptions_set_isolation_level(options, isolation);
                    sys::rd_kafka_ListOffsets(self.get(), list.get(), options, queue);
                },
            )?;
            let mut count = 0;
            let infos = sys::rd_kafka_ListOffsets_result_infos(
                sys::rd_kafka_event_ListOffsets_result(answer.get()),
                &mut count,
            );
            let read = |&info| {
                let listed = PartitionEntry::read(
                    &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(info),
                );
                (listed, sys::rd_kafka_ListOffsetsResultInfo_timestamp(info))
            };
            Ok(slice(infos, count)
                .unwrap_or_default()
                .iter()
                .map(read)
                .collect())
        }
    }

    pub fn brokers(&self, timeout: Duration, stop: &Stop) -> Result<Vec<BrokerAddress>, Error> {
        let api = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECLUSTER;
        // SAFETY: all that is read belongs to `answer`.
        unsafe {
            let answer = self.admin_request(api, timeout, stop, |options, queue| {
                sys::rd_kafka_DescribeCluster(self.get(), options, queue)
            })?;
            let (result, mut count) = (sys::rd_kafka_event_DescribeCluster_result(answer.get()), 0);
            let nodes = sys::rd_kafka_DescribeCluster_result_nodes(result, &mut count);
            let read = |&node| BrokerAddress {
                id: sys::rd_kafka_Node_id(node),
                host: string(sys::rd_kafka_Node_host(node)),
                port: sys::rd_kafka_Node_port(node),
            };
            Ok(slice(nodes, count)
                .unwrap_or_default()
                .iter()
                .map(read)
                .collect())
        }
    }

    pub fn topic_names(&self, timeout: Duration) -> Result<Vec<String>, Error> {
        let mut metadata = std::ptr::null();
        // SAFETY: the metadata is read before it is destroyed.
        unsafe {
            Error::check(sys::rd_kafka_metadata(
                self.get(),
                1,
                std::ptr::null_mut(),
                &mut metadata,
                millis(timeout),
            ))?;
            let topics =
                slice((*metadata).topics, (*metadata).topic_cnt as usize).unwrap_or_default();
            let names = topics.iter().map(|topic| string(topic.topic)).collect();
            sys::rd_kafka_metadata_destroy(metadata);
            Ok(names)
        }
    }

    /// Known once any metadata has arrived. Empty if the cluster has none.
    pub fn cluster_id(&self, timeout: Duration) -> String {
        self.inner().fetch_cluster_id(timeout).unwrap_or_default()
    }
}
