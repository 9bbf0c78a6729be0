//! Watches a running pipeline's partitions from outside its flow, so that a blocked sink hides
//! neither the lag nor retention's approach.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use offtake_core::text::span_text;
use offtake_core::{FatalError, Partition, SourcePlan, now_ms};
use offtake_engine::{CommittedOffset, Outcome, Stop};

use crate::{Admin, Cluster, Retention, RetentionHeadroom, TombstoneRisk};

const REFRESH_RETENTION_EVERY: Duration = Duration::from_secs(60);
/// Sizes cost a sample on a secured cluster.
const REFRESH_SIZES_EVERY: Duration = Duration::from_secs(600);
const WARN_EVERY: Duration = Duration::from_secs(600);
const RATE_SMOOTHING_SECONDS: f64 = 60.0;

/// One partition as it was last sampled.
#[derive(Clone, Copy, Debug)]
pub struct LagSample {
    /// The last stable offset.
    pub end: i64,
    position: i64,
    seen_ms: i64,
    /// Since when the pipeline has stood at `position` with records to read.
    stalled_since_ms: i64,
    /// The pipeline has committed all that the partition held at this time.
    caught_up_ms: Option<i64>,
    /// Of the record at `position`, once the pipeline has stood there long enough to ask.
    next_record_ms: Option<i64>,
    offsets_per_second: Option<f64>,
    retention: Option<Retention>,
    bytes_per_offset: f64,
}

impl LagSample {
    /// The sample that follows `before`, without what is known of the topic.
    fn after(before: Option<&Self>, position: i64, end: i64, now_ms: i64) -> Self {
        let standing_still = before.filter(|before| before.position == position);
        let stalled = standing_still.filter(|before| before.end > position);
        Self {
            end,
            position,
            seen_ms: now_ms,
            stalled_since_ms: stalled.map_or(now_ms, |before| before.stalled_since_ms),
            caught_up_ms: before.and_then(|it| {
                if position >= it.end {
                    Some(it.seen_ms)
                } else {
                    it.caught_up_ms
                }
            }),
            next_record_ms: standing_still.and_then(|before| before.next_record_ms),
            offsets_per_second: before.map(|before| before.smoothed_rate(end, now_ms)),
            retention: None,
            bytes_per_offset: 0.0,
        }
    }

    /// Offsets per second, now that the partition has grown to `end`.
    fn smoothed_rate(&self, end: i64, now_ms: i64) -> f64 {
        let seconds = (now_ms - self.seen_ms).max(1) as f64 / 1000.0;
        let latest = (end - self.end).max(0) as f64 / seconds;
        let weight = (seconds / RATE_SMOOTHING_SECONDS).min(1.0);
        self.offsets_per_second
            .map_or(latest, |rate| rate + (latest - rate) * weight)
    }

    /// The age of the oldest record that is not committed.
    pub fn lag_seconds(&self, committed: CommittedOffset) -> Option<f64> {
        if committed.position >= self.end {
            return Some(0.0);
        }
        let since = if committed.position == self.position {
            self.next_record_ms
        } else {
            None
        };
        let since = since.or(committed.record_ms.max(self.caught_up_ms))?;
        Some(now_ms().saturating_sub(since).max(0) as f64 / 1000.0)
    }

    pub fn margin(&self, committed: CommittedOffset) -> Option<RetentionHeadroom> {
        let unread = (self.end - committed.position).max(0) as f64 * self.bytes_per_offset;
        let rate = self.offsets_per_second.unwrap_or(0.0) * self.bytes_per_offset;
        self.retention?
            .margin(self.lag_seconds(committed)?, unread, rate)
    }
}

pub struct LagMonitor {
    admin: Admin,
    samples: BTreeMap<Partition, LagSample>,
    retentions: BTreeMap<String, Option<Retention>>,
    retention_refreshed_at: Instant,
    /// Bytes per offset, and when that was found.
    record_sizes: BTreeMap<String, (f64, Instant)>,
    warned_at: Option<Instant>,
    applies_tombstones: bool,
    warned_of_tombstones_at: Option<Instant>,
}

impl LagMonitor {
    pub fn new(plan: &SourcePlan, stop: &Stop) -> Result<Self, FatalError> {
        Ok(Self {
            admin: Admin(Cluster::new(&plan.settings, &plan.pipeline, stop)?.into()),
            samples: BTreeMap::new(),
            retentions: BTreeMap::new(),
            retention_refreshed_at: Instant::now(),
            record_sizes: BTreeMap::new(),
            warned_at: None,
            applies_tombstones: plan.applies_tombstones,
            warned_of_tombstones_at: None,
        })
    }

    /// Fails only if Kafka does not say where the partitions end.
    pub fn sample(
        &mut self,
        committed: &BTreeMap<Partition, CommittedOffset>,
    ) -> Outcome<BTreeMap<Partition, LagSample>> {
        let now = now_ms();
        let ends = self
            .admin
            .ends(&committed.keys().cloned().collect::<Vec<_>>())?;
        if let Err(failure) = self.refresh_retention(&ends) {
            tracing::debug!("cannot look at retention: {failure}");
        }
        self.admin.0.lookup.release_librdkafka();
        let (mut samples, mut unknown) = (BTreeMap::new(), BTreeMap::new());
        for (partition, end) in ends {
            let Some(&CommittedOffset {
                position,
                record_ms,
            }) = committed.get(&partition)
            else {
                continue;
            };
            let before = self
                .samples
                .get(&partition)
                .filter(|before| before.position <= position);
            let sample = LagSample {
                retention: self.retentions.get(&partition.topic).copied().flatten(),
                bytes_per_offset: self
                    .record_sizes
                    .get(&partition.topic)
                    .map_or(0.0, |(bytes, _)| *bytes),
                ..LagSample::after(before, position, end, now)
            };
            // Asking takes several requests, so a partition that moves goes by what was committed
            // last.
            let standing_still = before.filter(|before| before.position == position);
            let is_stalled =
                standing_still.map_or(record_ms.is_none(), |before| before.end > position);
            if is_stalled && position < end && sample.next_record_ms.is_none() {
                unknown.insert(partition.clone(), position);
            }
            samples.insert(partition, sample);
        }
        for (partition, time) in self.admin.times_at(&unknown).unwrap_or_default() {
            samples
                .entry(partition)
                .and_modify(|sample| sample.next_record_ms = Some(time));
        }
        self.samples = samples;
        self.warn_of_retention(committed);
        self.warn_of_tombstones();
        Ok(self.samples.clone())
    }

    /// Keeps each topic's retention up to date, and its record size if that is limited by size.
    fn refresh_retention(&mut self, ends: &BTreeMap<Partition, i64>) -> Result<(), FatalError> {
        let mut topics: Vec<_> = ends
            .keys()
            .map(|partition| partition.topic.clone())
            .collect();
        topics.dedup();
        if self.retention_refreshed_at.elapsed() >= REFRESH_RETENTION_EVERY
            || topics
                .iter()
                .any(|name| !self.retentions.contains_key(name))
        {
            let settings = self.admin.settings(&topics)?.into_iter();
            self.retentions = settings
                .map(|(name, found)| (name, found.ok().as_ref().map(Retention::of)))
                .collect();
            self.retention_refreshed_at = Instant::now();
        }
        topics.retain(|name| {
            let is_due = |&(bytes, at): &(f64, Instant)| {
                at.elapsed()
                    >= if bytes > 0.0 {
                        REFRESH_SIZES_EVERY
                    } else {
                        REFRESH_RETENTION_EVERY
                    }
            };
            self.retentions
                .get(name)
                .is_some_and(|retention| retention.is_some_and(|it| it.bytes.is_finite()))
                && ends
                    .iter()
                    .any(|(partition, end)| partition.topic == *name && *end > 0)
                && self.record_sizes.get(name).is_none_or(is_due)
        });
        if !topics.is_empty() {
            let mut survey = self.admin.survey(&topics)?;
            self.admin.weigh(&mut survey);
            let record_sizes = survey
                .topics
                .iter()
                .map(|it| (it.name.clone(), (it.bytes_per_offset(), Instant::now())));
            self.record_sizes.extend(record_sizes);
        }
        Ok(())
    }

    /// By how long a partition has stood still, since old records are no risk to a load that gets
    /// on.
    fn warn_of_tombstones(&mut self) {
        if !self.applies_tombstones
            || self
                .warned_of_tombstones_at
                .is_some_and(|at| at.elapsed() < WARN_EVERY)
        {
            return;
        }
        let risk = |(partition, sample): (&Partition, &LagSample)| {
            let behind_seconds = (sample.seen_ms - sample.stalled_since_ms) as f64 / 1000.0;
            let kept_seconds = sample.retention?.tombstone_seconds;
            Some(TombstoneRisk {
                topic: partition.topic.clone(),
                kept_seconds,
                behind_seconds,
            })
            .filter(TombstoneRisk::is_near)
        };
        if let Some(risk) = self.samples.iter().find_map(risk) {
            tracing::warn!("tombstones-at-risk: {}", risk.message());
            self.warned_of_tombstones_at = Some(Instant::now());
        }
    }

    fn warn_of_retention(&mut self, committed: &BTreeMap<Partition, CommittedOffset>) {
        let thin = self.samples.iter().filter_map(|(partition, sample)| {
            let committed = committed
                .get(partition)
                .filter(|committed| committed.position < sample.end)?;
            Some((
                partition,
                sample
                    .margin(*committed)
                    .filter(RetentionHeadroom::is_thin)?,
            ))
        });
        if let Some((partition, margin)) =
            thin.max_by(|(_, one), (_, other)| one.used.total_cmp(&other.used))
            && self.warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY)
        {
            let when = match margin.seconds_left {
                0.0 => "at any moment".into(),
                f64::INFINITY => "once writes go on".into(),
                seconds => format!("in {}", span_text(seconds)),
            };
            tracing::warn!(
                "unread-data-at-risk: unless the pipeline gets on, {} may delete unread records \
                 of {partition} {when}. `offtake doctor --pipeline FILE` gives the command that \
                 raises it",
                margin.limit
            );
            self.warned_at = Some(Instant::now());
        }
    }
}
