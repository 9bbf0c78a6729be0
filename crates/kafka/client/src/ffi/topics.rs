//! Creating, changing and deleting topics, and reading their settings.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::time::Duration;

use offtake_core::text::printable;
use offtake_engine::Stop;
use serde::Serialize;
use sys::rd_kafka_admin_op_t::*;

use super::{Client, Code, Error, Owned, slice, string, sys};

/// Where a setting's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SettingOrigin {
    Topic,
    /// Set on the running broker.
    Broker,
    /// Set on the running cluster, for all brokers.
    Cluster,
    BrokerFile,
    Default,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Setting {
    pub value: String,
    pub origin: SettingOrigin,
}

pub type Settings = BTreeMap<String, Setting>;

fn invalid() -> Error {
    Error::of(Code::RD_KAFKA_RESP_ERR__INVALID_ARG)
}

fn c_text(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|_| invalid())
}

/// # Safety
/// `text` is null or a C string.
unsafe fn check_with_text(code: Code, text: *const std::ffi::c_char) -> Result<(), Error> {
    Error::check(code).map_err(|error| match printable(&unsafe { string(text) }) {
        text if text.is_empty() => error,
        text => Error { text, ..error },
    })
}

/// # Safety
/// `results` points to `count` live results.
unsafe fn check_results(
    results: *mut *const sys::rd_kafka_topic_result_t,
    count: usize,
) -> Result<(), Error> {
    unsafe {
        slice(results, count)
            .unwrap_or_default()
            .iter()
            .try_for_each(|&result| {
                check_with_text(
                    sys::rd_kafka_topic_result_error(result),
                    sys::rd_kafka_topic_result_error_string(result),
                )
            })
    }
}

/// # Safety
/// `resource` is live.
unsafe fn read_settings(
    resource: *const sys::rd_kafka_ConfigResource_t,
) -> Result<Settings, Error> {
    use sys::rd_kafka_ConfigSource_t::*;
    unsafe {
        check_with_text(
            sys::rd_kafka_ConfigResource_error(resource),
            sys::rd_kafka_ConfigResource_error_string(resource),
        )?;
        let mut count = 0;
        let entries = sys::rd_kafka_ConfigResource_configs(resource, &mut count);
        // The number comes from the broker, so it may be none that the bindings' enum has.
        let source_of: unsafe extern "C" fn(*const sys::rd_kafka_ConfigEntry_t) -> u32 =
            std::mem::transmute(sys::rd_kafka_ConfigEntry_source as *const ());
        let origins = [
            (
                RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG,
                SettingOrigin::Topic,
            ),
            (
                RD_KAFKA_CONFIG_SOURCE_DYNAMIC_BROKER_CONFIG,
                SettingOrigin::Broker,
            ),
            (
                RD_KAFKA_CONFIG_SOURCE_DYNAMIC_DEFAULT_BROKER_CONFIG,
                SettingOrigin::Cluster,
            ),
            (
                RD_KAFKA_CONFIG_SOURCE_STATIC_BROKER_CONFIG,
                SettingOrigin::BrokerFile,
            ),
        ];
        let read = |&entry: &*const sys::rd_kafka_ConfigEntry_t| {
            let value =
                Some(sys::rd_kafka_ConfigEntry_value(entry)).filter(|value| !value.is_null())?;
            let origin = origins
                .iter()
                .find(|(source, _)| *source as u32 == source_of(entry));
            let origin = origin.map_or(SettingOrigin::Default, |&(_, origin)| origin);
            Some((
                string(sys::rd_kafka_ConfigEntry_name(entry)),
                Setting {
                    value: string(value),
                    origin,
                },
            ))
        };
        Ok(slice(entries, count)
            .unwrap_or_default()
            .iter()
            .filter_map(read)
            .collect())
    }
}

fn resource(
    kind: sys::rd_kafka_ResourceType_t,
    name: &str,
) -> Result<Owned<sys::rd_kafka_ConfigResource_t>, Error> {
    // SAFETY: the name is copied, and the resource is ours to destroy.
    unsafe {
        Owned::new(
            sys::rd_kafka_ConfigResource_new(kind, c_text(name)?.as_ptr()),
            sys::rd_kafka_ConfigResource_destroy,
        )
    }
    .ok_or_else(invalid)
}

impl Client {
    /// -1 is the broker's default, for `partitions` and for `replicas`.
    pub fn create_topic(
        &self,
        name: &str,
        (partitions, replicas): (i32, i32),
        settings: &[(&str, &str)],
        timeout: Duration,
        stop: &Stop,
    ) -> Result<(), Error> {
        let mut why = [0; 256];
        // SAFETY: the topic copies each text, and the request the topic. All that is read belongs
        // to `answer`.
        unsafe {
            let new = sys::rd_kafka_NewTopic_new(
                c_text(name)?.as_ptr(),
                partitions,
                replicas,
                why.as_mut_ptr(),
                why.len(),
            );
            let new = Owned::new(new, sys::rd_kafka_NewTopic_destroy).ok_or_else(invalid)?;
            for (name, value) in settings {
                let (name, value) = (c_text(name)?, c_text(value)?);
                Error::check(sys::rd_kafka_NewTopic_set_config(
                    new.get(),
                    name.as_ptr(),
                    value.as_ptr(),
                ))?;
            }
            let answer = self.admin_request(
                RD_KAFKA_ADMIN_OP_CREATETOPICS,
                timeout,
                stop,
                |options, queue| {
                    sys::rd_kafka_CreateTopics(self.get(), &mut new.get(), 1, options, queue)
                },
            )?;
            let (result, mut count) = (sys::rd_kafka_event_CreateTopics_result(answer.get()), 0);
            check_results(
                sys::rd_kafka_CreateTopics_result_topics(result, &mut count),
                count,
            )
        }
    }

    pub fn delete_topic(&self, name: &str, timeout: Duration, stop: &Stop) -> Result<(), Error> {
        // SAFETY: as in `create_topic`.
        unsafe {
            let topic = sys::rd_kafka_DeleteTopic_new(c_text(name)?.as_ptr());
            let topic = Owned::new(topic, sys::rd_kafka_DeleteTopic_destroy).ok_or_else(invalid)?;
            let answer = self.admin_request(
                RD_KAFKA_ADMIN_OP_DELETETOPICS,
                timeout,
                stop,
                |options, queue| {
                    sys::rd_kafka_DeleteTopics(self.get(), &mut topic.get(), 1, options, queue)
                },
            )?;
            let (result, mut count) = (sys::rd_kafka_event_DeleteTopics_result(answer.get()), 0);
            check_results(
                sys::rd_kafka_DeleteTopics_result_topics(result, &mut count),
                count,
            )
        }
    }

    /// `partitions` is how many there are to be in all.
    pub fn grow_topic(
        &self,
        name: &str,
        partitions: usize,
        timeout: Duration,
        stop: &Stop,
    ) -> Result<(), Error> {
        let mut why = [0; 256];
        // SAFETY: as in `create_topic`.
        unsafe {
            let new = sys::rd_kafka_NewPartitions_new(
                c_text(name)?.as_ptr(),
                partitions,
                why.as_mut_ptr(),
                why.len(),
            );
            let new = Owned::new(new, sys::rd_kafka_NewPartitions_destroy).ok_or_else(invalid)?;
            let answer = self.admin_request(
                RD_KAFKA_ADMIN_OP_CREATEPARTITIONS,
                timeout,
                stop,
                |options, queue| {
                    sys::rd_kafka_CreatePartitions(self.get(), &mut new.get(), 1, options, queue)
                },
            )?;
            let (result, mut count) =
                (sys::rd_kafka_event_CreatePartitions_result(answer.get()), 0);
            check_results(
                sys::rd_kafka_CreatePartitions_result_topics(result, &mut count),
                count,
            )
        }
    }

    /// Leaves every other setting as it is. `None` gives one back to the broker's value.
    pub fn change_settings(
        &self,
        topic: &str,
        changes: &[(&str, Option<&str>)],
        timeout: Duration,
        stop: &Stop,
    ) -> Result<(), Error> {
        use sys::rd_kafka_AlterConfigOpType_t::*;
        let changed = resource(sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, topic)?;
        // SAFETY: as in `create_topic`.
        unsafe {
            for (name, value) in changes {
                let (name, value) = (c_text(name)?, value.map(c_text).transpose()?);
                let (operation, value) = match &value {
                    Some(value) => (RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET, value.as_ptr()),
                    None => (RD_KAFKA_ALTER_CONFIG_OP_TYPE_DELETE, std::ptr::null()),
                };
                let error = sys::rd_kafka_ConfigResource_add_incremental_config(
                    changed.get(),
                    name.as_ptr(),
                    operation,
                    value,
                );
                if let Some(_error) = Owned::new(error, sys::rd_kafka_error_destroy) {
                    return Err(invalid());
                }
            }
            let answer = self.admin_request(
                RD_KAFKA_ADMIN_OP_INCREMENTALALTERCONFIGS,
                timeout,
                stop,
                |options, queue| {
                    sys::rd_kafka_IncrementalAlterConfigs(
                        self.get(),
                        &mut changed.get(),
                        1,
                        options,
                        queue,
                    )
                },
            )?;
            let (result, mut count) = (
                sys::rd_kafka_event_IncrementalAlterConfigs_result(answer.get()),
                0,
            );
            let resources =
                sys::rd_kafka_IncrementalAlterConfigs_result_resources(result, &mut count);
            slice(resources, count)
                .unwrap_or_default()
                .iter()
                .try_for_each(|&each| read_settings(each).map(drop))
        }
    }

    pub fn topic_settings(
        &self,
        topics: &[String],
        timeout: Duration,
        stop: &Stop,
    ) -> Result<BTreeMap<String, Result<Settings, Error>>, Error> {
        self.settings_of(
            sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC,
            topics,
            timeout,
            stop,
        )
    }

    pub fn broker_settings(
        &self,
        broker: i32,
        timeout: Duration,
        stop: &Stop,
    ) -> Result<Settings, Error> {
        let kind = sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_BROKER;
        self.settings_of(kind, &[broker.to_string()], timeout, stop)?
            .into_values()
            .next()
            .ok_or_else(invalid)?
    }

    fn settings_of(
        &self,
        kind: sys::rd_kafka_ResourceType_t,
        names: &[String],
        timeout: Duration,
        stop: &Stop,
    ) -> Result<BTreeMap<String, Result<Settings, Error>>, Error> {
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        let asked = names
            .iter()
            .map(|name| resource(kind, name))
            .collect::<Result<Vec<_>, _>>()?;
        let mut pointers: Vec<_> = asked.iter().map(Owned::get).collect();
        // SAFETY: the request copies the resources. All that is read belongs to `answer`.
        unsafe {
            let answer = self.admin_request(
                RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS,
                timeout,
                stop,
                |options, queue| {
                    sys::rd_kafka_DescribeConfigs(
                        self.get(),
                        pointers.as_mut_ptr(),
                        pointers.len(),
                        options,
                        queue,
                    )
                },
            )?;
            let (result, mut count) = (sys::rd_kafka_event_DescribeConfigs_result(answer.get()), 0);
            let resources = sys::rd_kafka_DescribeConfigs_result_resources(result, &mut count);
            let read = |&each| {
                (
                    string(sys::rd_kafka_ConfigResource_name(each)),
                    read_settings(each),
                )
            };
            Ok(slice(resources, count)
                .unwrap_or_default()
                .iter()
                .map(read)
                .collect())
        }
    }
}
