//! `doctor --plan`: sizes a topic that does not exist yet, without a cluster.

use offtake_core::FatalError;
use offtake_kafka::{Retention, Setting, SettingOrigin};

use super::diagnosis::Diagnosis;
use super::finding::RemedyTarget;
use super::profile::{DEFAULT_CHECK_SECONDS, TopicProfile};

/// Wider than the rule of "did you mean", so that it takes in `retention.hours` and
/// `log.retention.ms`.
const MAX_TYPO_DISTANCE: usize = 4;

pub struct PlannedTopic<'a> {
    pub name: &'a str,
    pub partitions: usize,
    pub replicas: usize,
    /// Into the whole topic, after compression.
    pub bytes_per_second: f64,
    /// Names and values, as Kafka takes them.
    pub settings: &'a [(String, String)],
}

impl PlannedTopic<'_> {
    /// `disk_bytes` is the disk space that the topic may take, on all brokers together.
    pub fn diagnose(&self, disk_bytes: Option<f64>) -> Result<Diagnosis, FatalError> {
        for (name, value) in self.settings {
            check_setting(name, value)?;
        }
        let mut diagnosis = Diagnosis::default();
        diagnosis.add_cluster(&[self.profile()], &[], disk_bytes, RemedyTarget::Plan);
        Ok(diagnosis)
    }

    fn profile(&self) -> TopicProfile {
        let setting = |(name, value): (String, String)| {
            (
                name,
                Setting {
                    value,
                    origin: SettingOrigin::Topic,
                },
            )
        };
        TopicProfile {
            name: self.name.to_owned(),
            replicas: self.replicas,
            retention: Retention::of(&self.settings.iter().cloned().map(setting).collect()),
            rates: vec![self.bytes_per_second / self.partitions as f64; self.partitions],
            check_seconds: DEFAULT_CHECK_SECONDS,
            bytes: Some(0.0),
            is_estimated: false,
            has_records: true,
            idle_partitions: 0,
        }
    }
}

/// Settings that the built-in broker lacks are fine elsewhere, but a mistake in one that the plan
/// uses would mislead.
fn check_setting(name: &str, value: &str) -> Result<(), FatalError> {
    let is_used = Retention::SETTINGS
        .iter()
        .any(|used| strsim::damerau_levenshtein(used, name) <= MAX_TYPO_DISTANCE);
    if !is_used {
        return Ok(());
    }
    offtake_broker::check_topic_setting(name, value)
        .map_err(|error| FatalError::usage(error.to_string()))
}
