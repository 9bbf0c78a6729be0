//! Kafka's settings: a topic's own value, else the broker's, else the default.

mod kind;
mod table;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

pub(crate) use kind::{ValueKind, list_items};
use offtake_core::InvalidSetting;
use offtake_log::LogConfig;
use offtake_wire::batch::{Codec, CompressionLevels};
pub(crate) use table::{
    INTERNAL_SEGMENT_BYTES, MAX_PARTITIONS_PER_TOPIC, SETTINGS, SettingDefinition,
};

/// Values by name, as they were given.
pub(crate) type Overrides = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", InvalidSetting::from(self))]
pub enum SettingError {
    Unknown {
        scope: &'static str,
        name: String,
        nearest: Option<&'static str>,
    },
    Invalid {
        name: String,
        value: String,
        expected: String,
    },
}

impl From<&SettingError> for InvalidSetting {
    fn from(error: &SettingError) -> Self {
        match error {
            SettingError::Unknown {
                scope,
                name,
                nearest,
            } => {
                let remedy = match nearest {
                    Some(nearest) => format!("did you mean `{nearest}`?"),
                    None => "docs/broker.md lists those it has".to_owned(),
                };
                Self::new(
                    format!("the built-in broker has no {scope} setting `{name}`"),
                    remedy,
                )
            }
            SettingError::Invalid {
                name,
                value,
                expected,
            } => Self::new(
                format!("`{name}` cannot be `{value}`"),
                format!("it must be {expected}"),
            ),
        }
    }
}

/// Checks one broker setting, such as `log.retention.hours`.
pub fn check_setting(name: &str, value: &str) -> Result<(), SettingError> {
    let setting = broker_setting(name).ok_or_else(|| {
        let same = topic_setting(name)
            .ok()
            .and_then(SettingDefinition::broker_name);
        let all = SETTINGS
            .iter()
            .flat_map(|setting| setting.broker_names)
            .map(|(name, _)| *name);
        unknown("broker", name, same.or_else(|| nearest(name, all)))
    })?;
    setting.check(name, value)
}

/// Checks one topic setting, such as `retention.ms`.
pub fn check_topic_setting(name: &str, value: &str) -> Result<(), SettingError> {
    topic_setting(name)?.check(name, value)
}

pub(crate) fn broker_setting(name: &str) -> Option<&'static SettingDefinition> {
    SETTINGS
        .iter()
        .find(|setting| setting.broker_names.iter().any(|(known, _)| *known == name))
}

pub(crate) fn topic_setting(name: &str) -> Result<&'static SettingDefinition, SettingError> {
    SETTINGS
        .iter()
        .find(|setting| setting.topic_name == Some(name))
        .ok_or_else(|| {
            let same = broker_setting(name).and_then(|setting| setting.topic_name);
            let all = SETTINGS.iter().filter_map(|setting| setting.topic_name);
            unknown("topic", name, same.or_else(|| nearest(name, all)))
        })
}

fn unknown(scope: &'static str, name: &str, nearest: Option<&'static str>) -> SettingError {
    SettingError::Unknown {
        scope,
        name: name.to_owned(),
        nearest,
    }
}

fn nearest(name: &str, known: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    offtake_core::spelling::closest(name, &known.collect::<Vec<_>>())
}

impl SettingDefinition {
    /// The one in the topic setting's unit.
    pub fn broker_name(&self) -> Option<&'static str> {
        self.broker_names.first().map(|(name, _)| *name)
    }

    fn check(&self, name: &str, value: &str) -> Result<(), SettingError> {
        if self.kind.accepts(value) {
            return Ok(());
        }
        Err(SettingError::Invalid {
            name: name.to_owned(),
            value: value.to_owned(),
            expected: self.kind.to_string(),
        })
    }
}

/// Where a value comes from, by its number in DescribeConfigs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConfigSource {
    Topic = 1,
    Broker = 4,
    Default = 5,
}

/// One place where a setting has a value.
pub(crate) struct SettingLayer<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: ConfigSource,
    unit: i64,
}

/// The broker's settings, all of them checked.
#[derive(Debug)]
pub(crate) struct BrokerSettings(Overrides);

impl BrokerSettings {
    pub fn new(given: Overrides) -> Result<Self, SettingError> {
        for (name, value) in &given {
            check_setting(name, value)?;
        }
        let settings = Self(given);
        settings.log_config(&Overrides::new())?;
        let heartbeat = "group.consumer.heartbeat.interval.ms";
        let session = "group.consumer.session.timeout.ms";
        let heartbeat_ms: i32 = settings.get(heartbeat);
        let session_ms: i32 = settings.get(session);
        if heartbeat_ms >= session_ms {
            let expected = format!("less than {session}, {session_ms}");
            return Err(SettingError::Invalid {
                name: heartbeat.to_owned(),
                value: heartbeat_ms.to_string(),
                expected,
            });
        }
        Ok(settings)
    }

    /// The values of a setting, the one in force first. With none, it has Kafka's default.
    pub fn layers<'a>(
        &'a self,
        setting: &'static SettingDefinition,
        topic: &'a Overrides,
    ) -> impl Iterator<Item = SettingLayer<'a>> {
        let layer = |values: &'a Overrides, name, unit, source| {
            Some(SettingLayer {
                name,
                value: values.get(name)?.trim(),
                source,
                unit,
            })
        };
        let own = setting
            .topic_name
            .and_then(|name| layer(topic, name, 1, ConfigSource::Topic));
        let inherited = setting
            .broker_names
            .iter()
            .filter_map(move |(name, unit)| layer(&self.0, name, *unit, ConfigSource::Broker));
        let fixed = |value, source| {
            Some(SettingLayer {
                name: setting.broker_name()?,
                value,
                source,
                unit: 1,
            })
        };
        let is_given = setting
            .broker_names
            .iter()
            .any(|(name, _)| self.0.contains_key(*name));
        let ours = if setting.default != setting.kafka_default && !is_given {
            fixed(setting.default, ConfigSource::Broker)
        } else {
            None
        };
        let kafkas = if setting.lists_default {
            fixed(setting.kafka_default, ConfigSource::Default)
        } else {
            None
        };
        own.into_iter().chain(inherited).chain(ours).chain(kafkas)
    }

    /// The value in force, in the topic setting's unit.
    pub fn resolve(
        &self,
        setting: &'static SettingDefinition,
        topic: &Overrides,
    ) -> (String, ConfigSource) {
        let Some(layer) = self.layers(setting, topic).next() else {
            return (setting.default.to_owned(), ConfigSource::Default);
        };
        let value = match layer.value.parse::<i64>() {
            Ok(count @ 0..) if layer.unit > 1 => count.saturating_mul(layer.unit).to_string(),
            _ => setting.kind.canonical(layer.value),
        };
        (value, layer.source)
    }

    fn value<T: FromStr>(
        &self,
        setting: Option<&'static SettingDefinition>,
        topic: &Overrides,
    ) -> T {
        let value = setting.and_then(|setting| self.resolve(setting, topic).0.parse().ok());
        value.expect("the code names only settings in the table, whose values have been checked")
    }

    /// A broker setting that the code names.
    pub fn get<T: FromStr>(&self, name: &'static str) -> T {
        self.value(broker_setting(name), &Overrides::new())
    }

    pub fn duration(&self, name: &'static str) -> Duration {
        Duration::from_millis(self.get(name))
    }

    /// Checks a topic's settings, and resolves them.
    pub fn log_config(&self, topic: &Overrides) -> Result<LogConfig, SettingError> {
        for (name, value) in topic {
            check_topic_setting(name, value)?;
        }
        let number = |name| self.value::<i64>(topic_setting(name).ok(), topic);
        let text = |name| self.value::<String>(topic_setting(name).ok(), topic);
        let has_policy = |policy| list_items(&text("cleanup.policy")).any(|item| item == policy);
        let segment_bytes = if topic.contains_key(INTERNAL_SEGMENT_BYTES) {
            INTERNAL_SEGMENT_BYTES
        } else {
            "segment.bytes"
        };
        let config = LogConfig {
            segment_bytes: number(segment_bytes) as u64,
            segment_ms: number("segment.ms"),
            segment_jitter_ms: number("segment.jitter.ms"),
            retention_ms: Some(number("retention.ms")).filter(|ms| *ms >= 0),
            retention_bytes: number("retention.bytes").try_into().ok(),
            delete: has_policy("delete"),
            compact: has_policy("compact"),
            delete_retention_ms: number("delete.retention.ms"),
            min_compaction_lag_ms: number("min.compaction.lag.ms"),
            max_compaction_lag_ms: number("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: self
                .value(topic_setting("min.cleanable.dirty.ratio").ok(), topic),
            max_message_bytes: number("max.message.bytes") as u64,
            max_decompressed_message_bytes: number("max.decompressed.message.bytes") as usize,
            codec: match text("compression.type").as_str() {
                "uncompressed" => Some(Codec::None),
                "gzip" => Some(Codec::Gzip),
                "snappy" => Some(Codec::Snappy),
                "lz4" => Some(Codec::Lz4),
                "zstd" => Some(Codec::Zstd),
                _ => None,
            },
            levels: CompressionLevels {
                gzip: number("compression.gzip.level") as i32,
                zstd: number("compression.zstd.level") as i32,
            },
            log_append_time: text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: number("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: number("message.timestamp.after.max.ms"),
        };
        if config.min_compaction_lag_ms > config.max_compaction_lag_ms {
            return Err(SettingError::Invalid {
                name: "min.compaction.lag.ms".to_owned(),
                value: config.min_compaction_lag_ms.to_string(),
                expected: format!(
                    "at most max.compaction.lag.ms, {}",
                    config.max_compaction_lag_ms
                ),
            });
        }
        Ok(config)
    }
}
