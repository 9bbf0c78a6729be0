//! How near retention is to each group's and each pipeline's unread records.

use std::collections::BTreeMap;

use offtake_core::{FatalError, Partition, now_ms};
use offtake_kafka::{
    Admin, ClusterReport, PartitionSurvey, Retention, RetentionHeadroom, TopicSurvey,
};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ConsumerKind {
    Group,
    Pipeline,
}

impl ConsumerKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Group => "group",
            Self::Pipeline => "pipeline",
        }
    }
}

/// Where a group or a pipeline would go on reading.
pub(super) struct ConsumerPositions {
    pub kind: ConsumerKind,
    pub name: String,
    pub positions: BTreeMap<Partition, i64>,
}

/// What one consumer has not read of one topic.
#[derive(Clone, Serialize)]
pub struct Backlog {
    pub kind: ConsumerKind,
    pub name: String,
    pub topic: String,
    pub lag: i64,
    /// Offsets that were deleted unread.
    pub lost: i64,
    /// Until retention may delete an unread record, should the consumer stand still.
    pub seconds_left: f64,
    /// Of the partition that is worst off.
    #[serde(skip)]
    pub(super) margin: Option<RetentionHeadroom>,
    #[serde(skip)]
    pub(super) unread: Unread,
}

/// The maximum of each figure over a topic's partitions.
#[derive(Clone, Copy, Default)]
pub(super) struct Unread {
    pub age_seconds: f64,
    pub bytes: f64,
    /// Bytes a second.
    pub rate: f64,
}

/// A partition that has a leader, and the consumer's position in it.
struct ConsumedPartition<'a> {
    partition: Partition,
    position: i64,
    log: &'a PartitionSurvey,
}

impl ConsumerPositions {
    /// One for each topic in which the consumer has a position, and whose settings are known.
    pub fn backlogs(
        &self,
        admin: &Admin,
        survey: &ClusterReport,
    ) -> Result<Vec<Backlog>, FatalError> {
        let mut backlogs = Vec::new();
        for topic in &survey.topics {
            let Ok(settings) = &topic.settings else {
                continue;
            };
            let consumed = self.consumed_partitions(topic);
            if consumed.is_empty() {
                continue;
            }
            let behind = consumed.iter().filter(|each| each.position < each.log.end);
            let times = admin.times_at(
                &behind
                    .map(|each| (each.partition.clone(), each.position))
                    .collect(),
            )?;
            backlogs.push(self.backlog(topic, &Retention::of(settings), &consumed, &times));
        }
        Ok(backlogs)
    }

    fn consumed_partitions<'a>(&self, topic: &'a TopicSurvey) -> Vec<ConsumedPartition<'a>> {
        let mut consumed = Vec::new();
        for log in topic.partitions.iter().filter(|log| log.leader.is_some()) {
            let partition = Partition::new(&topic.name, log.number);
            if let Some(&position) = self.positions.get(&partition) {
                consumed.push(ConsumedPartition {
                    partition,
                    position,
                    log,
                });
            }
        }
        consumed
    }

    /// `times` has the timestamp of each partition's oldest unread record.
    fn backlog(
        &self,
        topic: &TopicSurvey,
        retention: &Retention,
        consumed: &[ConsumedPartition<'_>],
        times: &BTreeMap<Partition, i64>,
    ) -> Backlog {
        let mut backlog = Backlog {
            kind: self.kind,
            name: self.name.clone(),
            topic: topic.name.clone(),
            lag: 0,
            lost: 0,
            seconds_left: f64::INFINITY,
            margin: None,
            unread: Unread::default(),
        };
        for ConsumedPartition {
            partition,
            position,
            log,
        } in consumed
        {
            let lag = (log.end - log.first.max(*position)).max(0);
            let age_ms = times
                .get(partition)
                .map_or(0, |time| now_ms().saturating_sub(*time).max(0));
            let age_seconds = age_ms as f64 / 1000.0;
            let bytes = lag as f64 * topic.bytes_per_offset();
            let rate = log.offsets_per_second * topic.bytes_per_offset();
            backlog.lag += lag;
            backlog.lost += (log.first - position).max(0);
            backlog.margin = RetentionHeadroom::thinner(
                backlog.margin,
                retention.margin(age_seconds, bytes, rate),
            );
            backlog.unread = Unread {
                age_seconds: backlog.unread.age_seconds.max(age_seconds),
                bytes: backlog.unread.bytes.max(bytes),
                rate: backlog.unread.rate.max(rate),
            };
        }
        if backlog.lost > 0 {
            backlog.seconds_left = 0.0;
        } else if let Some(margin) = backlog.margin {
            backlog.seconds_left = margin.seconds_left.round();
        }
        backlog
    }
}
