//! What topics hold, and how fast they fill.

use std::collections::BTreeMap;

use offtake_core::{FatalError, Partition, now_ms};

use super::{Admin, Disk};
use crate::Retention;
use crate::ffi::{Code, OffsetQuery, Settings};
use crate::lookup::TIMEOUT;

/// A rate is the higher of the means over these, so that neither a nightly load nor a fresh surge
/// is missed.
const RATE_WINDOWS_MS: [i64; 2] = [3_600_000, 86_400_000];
/// One burst into a new topic is not taken for its pace.
const MIN_WINDOW_MS: i64 = 60_000;

#[derive(Default)]
pub struct ClusterReport {
    pub topics: Vec<TopicSurvey>,
    /// Of all brokers. Empty if they do not say.
    pub disks: Vec<Disk>,
}

pub struct TopicSurvey {
    pub name: String,
    pub id: String,
    pub partitions: Vec<PartitionSurvey>,
    pub settings: Result<Settings, FatalError>,
    /// Whether the sizes come from a sample.
    pub is_estimated: bool,
}

#[derive(Default, serde::Serialize)]
pub struct PartitionSurvey {
    #[serde(rename = "partition")]
    pub number: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    /// Both are 0 without a leader.
    pub first: i64,
    pub end: i64,
    /// Of one replica. Known after [`Admin::weigh`].
    pub bytes: Option<u64>,
    /// Known after [`Admin::pace`].
    #[serde(skip)]
    pub offsets_per_second: f64,
    /// Whether the topic is compacted, and all records here are older than
    /// [`Retention::idle_seconds`]. Known likewise.
    #[serde(skip)]
    pub is_idle: bool,
}

impl PartitionSurvey {
    pub fn offsets(&self) -> u64 {
        self.end.saturating_sub(self.first).max(0) as u64
    }
}

impl TopicSurvey {
    pub fn replicas(&self) -> usize {
        self.partitions
            .iter()
            .map(|partition| partition.replicas.len())
            .max()
            .unwrap_or(0)
    }

    pub fn offsets(&self) -> u64 {
        self.partitions
            .iter()
            .fold(0, |sum, partition| sum.saturating_add(partition.offsets()))
    }

    /// With all replicas.
    pub fn bytes(&self) -> Option<u64> {
        self.partitions.iter().try_fold(0_u64, |sum, partition| {
            Some(
                sum.saturating_add(
                    partition
                        .bytes?
                        .saturating_mul(partition.replicas.len() as u64),
                ),
            )
        })
    }

    /// 0 if it is not known.
    pub fn bytes_per_offset(&self) -> f64 {
        let bytes: f64 = self
            .partitions
            .iter()
            .filter_map(|each| each.bytes)
            .map(|bytes| bytes as f64)
            .sum();
        if self.offsets() == 0 {
            0.0
        } else {
            bytes / self.offsets() as f64
        }
    }
}

impl ClusterReport {
    fn partitions_with_leader(&self) -> Vec<Partition> {
        let of_topic = |topic: &TopicSurvey| {
            let led = topic.partitions.iter().filter(|each| each.leader.is_some());
            led.map(|each| Partition::new(&topic.name, each.number))
                .collect::<Vec<_>>()
        };
        self.topics.iter().flat_map(of_topic).collect()
    }

    fn for_each_partition(&mut self, mut visit: impl FnMut(Partition, &mut PartitionSurvey)) {
        for TopicSurvey {
            name, partitions, ..
        } in &mut self.topics
        {
            partitions
                .iter_mut()
                .for_each(|each| visit(Partition::new(&*name, each.number), each));
        }
    }
}

impl Admin {
    /// The topics' partitions, offsets and settings, in the order of their names.
    pub fn survey(&self, topics: &[String]) -> Result<ClusterReport, FatalError> {
        self.survey_some(topics, false)
    }

    /// The same, without the topics that were deleted since they were listed.
    pub fn survey_those_left(&self, topics: &[String]) -> Result<ClusterReport, FatalError> {
        // A topic that is being created or deleted has no offsets for a moment.
        let again = |_| {
            std::thread::sleep(std::time::Duration::from_millis(500));
            self.survey_some(topics, true)
        };
        self.survey_some(topics, true).or_else(again).or_else(again)
    }

    fn survey_some(
        &self,
        topics: &[String],
        may_be_gone: bool,
    ) -> Result<ClusterReport, FatalError> {
        let mut survey = ClusterReport::default();
        let mut topics = topics.to_vec();
        topics.sort();
        topics.dedup();
        let topics = &topics;
        if topics.is_empty() {
            return Ok(survey);
        }
        let ask = || {
            self.0
                .client()?
                .describe_topics(topics, false, TIMEOUT, &self.0.stop)
        };
        let descriptions = self.0.retry_transient(ask, |descriptions| {
            if may_be_gone {
                None
            } else {
                descriptions
                    .values()
                    .find_map(|description| description.as_ref().err().cloned())
            }
        });
        let descriptions = descriptions.map_err(|error| self.failure(error))?;
        let mut settings = self.settings(topics)?;
        for (name, description) in descriptions {
            let description = match description {
                Err(error)
                    if may_be_gone
                        && error.code == Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART =>
                {
                    continue;
                }
                description => description
                    .map_err(|error| self.refused(&name, "describe", "Describe", error))?,
            };
            let partition = |(number, (leader, replicas))| PartitionSurvey {
                number,
                leader,
                replicas,
                ..Default::default()
            };
            survey.topics.push(TopicSurvey {
                id: description.id,
                partitions: description.placement.into_iter().map(partition).collect(),
                settings: settings
                    .remove(&name)
                    .unwrap_or_else(|| Ok(Settings::new())),
                is_estimated: false,
                name,
            });
        }
        let led = survey.partitions_with_leader();
        let firsts = self.0.offsets(&led, OffsetQuery::Earliest)?;
        let ends = self.0.offsets(&led, OffsetQuery::HighWatermark)?;
        survey.for_each_partition(|partition, each| {
            each.first = firsts.get(&partition).copied().unwrap_or(0);
            each.end = ends.get(&partition).copied().unwrap_or(0);
        });
        Ok(survey)
    }

    /// Fills in each partition's write rate, by the times that the records carry.
    pub fn pace(&self, survey: &mut ClusterReport) -> Result<(), FatalError> {
        let (now, led) = (now_ms(), survey.partitions_with_leader());
        let since = |millis: i64| {
            self.firsts_since(led.iter().map(|partition| (partition.clone(), millis)))
        };
        let oldest = since(0)?;
        for window in RATE_WINDOWS_MS {
            let firsts = since(now - window)?;
            survey.for_each_partition(|partition, each| {
                if let (Some((offset, _)), Some(&(_, oldest))) =
                    (firsts.get(&partition), oldest.get(&partition))
                {
                    let seconds =
                        now.saturating_sub(oldest).clamp(MIN_WINDOW_MS, window) as f64 / 1000.0;
                    each.offsets_per_second = each
                        .offsets_per_second
                        .max((each.end - offset) as f64 / seconds);
                }
            });
        }
        self.find_idle(survey)
    }

    fn find_idle(&self, survey: &mut ClusterReport) -> Result<(), FatalError> {
        let mut limits = BTreeMap::new();
        for topic in &survey.topics {
            let Some(retention) = topic
                .settings
                .as_ref()
                .ok()
                .map(Retention::of)
                .filter(|it| it.compacts)
            else {
                continue;
            };
            let since = now_ms() - (retention.idle_seconds() * 1000.0) as i64;
            let filled = topic
                .partitions
                .iter()
                .filter(|partition| partition.offsets() > 0);
            limits.extend(
                filled.map(|partition| (Partition::new(&topic.name, partition.number), since)),
            );
        }
        if limits.is_empty() {
            return Ok(());
        }
        let written = self.firsts_since(limits.clone().into_iter())?;
        survey.for_each_partition(|partition, each| {
            each.is_idle = limits.contains_key(&partition) && !written.contains_key(&partition);
        });
        Ok(())
    }
}
