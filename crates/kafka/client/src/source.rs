//! Kafka as the engine's [`Source`]. It ends the session when the assignment or the topics change,
//! and replaces a fetcher that has stalled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::text::counted;
use offtake_core::{
    Batch, FatalError, Limits, Partition, Positions, SourcePlan, SourceSettings, Start, Store,
};
use offtake_engine::start::{CommittedBy, Group, PartitionLog};
use offtake_engine::{ConnectorError, Outcome, PollLimit, PollStatus, Source, Status, Stop};

use crate::fetch_size::{FetchSize, MESSAGE_OVERHEAD};
use crate::ffi::OffsetQuery;
use crate::group_members::other_members;
use crate::member::MemberThread;
use crate::properties::{self, FetchLimits};
use crate::reader::{FillResult, PartitionReader};
use crate::watchdog::Watchdog;
use crate::{Cluster, ClusterMetadata, GroupOffsets};

/// How often new topics and partitions are looked for.
const REFRESH_EVERY: Duration = Duration::from_secs(3);
const REPORT_EVERY: Duration = Duration::from_millis(250);
/// Keeps a fetch error that comes straight back from spinning.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

/// How the topics compare with those that the session began with.
enum MetadataCheck {
    Unchanged,
    Changed,
    /// Kafka does not answer.
    Unavailable,
}

pub struct KafkaSource {
    pipeline: String,
    settings: SourceSettings,
    limits: Limits,
    cluster: Arc<Cluster>,
    member: Option<MemberThread>,
    group_offsets: Option<GroupOffsets>,
    store: Store,
    /// Whether the next start is to warn of tombstones that may have been missed.
    checks_tombstones: bool,
    until_end: bool,
    ends: Option<BTreeMap<Partition, i64>>,
    metadata: ClusterMetadata,
    /// Says which named topics and partitions are not in `metadata`.
    missing: Option<String>,
    reader: Option<PartitionReader>,
    watchdog: Watchdog,
    fetch_size: FetchSize,
    refreshed_at: Instant,
    reported_at: Instant,
    outage: Option<String>,
    had_fetch_error: bool,
    /// Whether an outage has ended, which the fetcher's connections may not have survived.
    needs_new_fetcher: bool,
    status: Status,
    stop: Stop,
}

impl KafkaSource {
    /// Joins no group and reads nothing until the engine asks for its share.
    pub fn new(
        plan: &SourcePlan,
        until_end: bool,
        status: &Status,
        stop: &Stop,
    ) -> Result<Self, FatalError> {
        let settings = plan.settings.clone();
        let cluster = Arc::new(Cluster::new(&settings, &plan.pipeline, stop)?);
        let member = if settings.joins_group && !settings.is_read_only {
            Some(MemberThread::new(&settings, &plan.pipeline)?)
        } else {
            None
        };
        let membership = member.as_ref().map(|member| member.membership.clone());
        Ok(Self {
            pipeline: plan.pipeline.clone(),
            limits: plan.limits,
            group_offsets: settings
                .group
                .as_ref()
                .map(|group| GroupOffsets::new(cluster.clone(), membership, group, &plan.pipeline)),
            checks_tombstones: plan.applies_tombstones && !settings.is_read_only,
            cluster,
            member,
            settings,
            store: plan.store,
            until_end,
            ends: None,
            metadata: ClusterMetadata::default(),
            missing: None,
            reader: None,
            watchdog: Watchdog::default(),
            fetch_size: FetchSize::new(plan.limits.source_bytes() / 2),
            refreshed_at: Instant::now(),
            reported_at: Instant::now(),
            outage: None,
            had_fetch_error: false,
            needs_new_fetcher: false,
            status: status.clone(),
            stop: stop.clone(),
        })
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Shares this source's connection.
    pub fn admin(&self) -> crate::Admin {
        crate::Admin(self.cluster.clone())
    }

    /// Under `until_end`, stops at these offsets and not at the last stable ones.
    pub fn end_at(&mut self, ends: BTreeMap<Partition, i64>) {
        self.ends = Some(ends);
    }

    /// `None` without a group.
    pub fn group_offsets(&self) -> Option<GroupOffsets> {
        self.group_offsets.clone()
    }

    /// A group deals partitions out to the shards itself.
    fn is_in_shard(&self, partition: &Partition) -> bool {
        self.member.is_some() || self.settings.shard.has(partition)
    }

    fn connect(&mut self) -> Result<(), FatalError> {
        let queue_bytes = self.limits.source_bytes() / 2;
        let limits = FetchLimits {
            queue_bytes,
            queue_records: (queue_bytes / MESSAGE_OVERHEAD)
                .min(self.limits.buffer_records.unwrap_or(usize::MAX)),
            fetch_bytes: self.settings.fetch_bytes.unwrap_or(self.fetch_size.bytes),
        };
        tracing::debug!(
            "fetching up to {} at a time",
            counted(limits.fetch_bytes as u64, "byte")
        );
        self.fetch_size.restart();
        let config = properties::for_fetching(&self.settings, &self.pipeline, &limits);
        match &mut self.reader {
            Some(reader) => reader.connect(&config),
            None => Ok(()),
        }
    }

    /// A broker that goes away while librdkafka checks a log for truncation can deadlock it. The
    /// reader is then lost with all that `work` holds, and the next session reads that again.
    fn with_reader<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut PartitionReader) -> T + Send + 'static,
    ) -> Option<T> {
        let mut reader = self.reader.take()?;
        let done = self.watchdog.run(move || (work(&mut reader), reader));
        if done.is_none() {
            tracing::warn!("the Kafka client hangs; going on with a new one");
        }
        let (result, reader) = done?;
        self.reader = Some(reader);
        Some(result)
    }

    fn fill(
        &mut self,
        batch: &mut Batch,
        limit: PollLimit,
        mut wait: Duration,
    ) -> Result<PollStatus, FatalError> {
        loop {
            let mut lent = std::mem::take(batch);
            let until_end = self.until_end;
            let filled = self
                .with_reader(move |reader| (reader.fill(&mut lent, limit, wait, until_end), lent));
            let Some((progress, lent)) = filled else {
                return Ok(PollStatus::Changed);
            };
            *batch = lent;
            wait = Duration::ZERO;
            match progress? {
                FillResult::Read(poll_status) => {
                    self.had_fetch_error = poll_status == PollStatus::Changed;
                    return Ok(poll_status);
                }
                FillResult::MetadataRefreshed { responses } => match self.refresh_metadata()? {
                    MetadataCheck::Unchanged => {
                        if let Some(reader) = &mut self.reader {
                            reader.confirm_metadata(responses);
                        }
                    }
                    MetadataCheck::Changed => return Ok(PollStatus::Changed),
                    MetadataCheck::Unavailable => {
                        self.stop.sleep(REPORT_EVERY);
                        return Ok(PollStatus::Flowing);
                    }
                },
            }
        }
    }

    /// Also notes when an outage begins and ends.
    fn refresh_metadata(&mut self) -> Result<MetadataCheck, FatalError> {
        let metadata = self.cluster.metadata();
        self.refreshed_at = Instant::now();
        match metadata {
            Ok(metadata) => {
                if self.outage.is_some() {
                    self.outage = None;
                    tracing::info!("Kafka answers again");
                    self.needs_new_fetcher = true;
                    self.report_error();
                }
                Ok(if metadata == self.metadata {
                    MetadataCheck::Unchanged
                } else {
                    MetadataCheck::Changed
                })
            }
            Err(ConnectorError::Retry(why)) => {
                if !self.stop.is_requested() && self.outage.as_ref() != Some(&why) {
                    tracing::warn!("waiting: {why}");
                    self.outage = Some(why);
                    self.report_error();
                    self.status.update(|snapshot| snapshot.unread = None);
                }
                Ok(MetadataCheck::Unavailable)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn replace_stalled_fetcher(&mut self) -> Result<(), FatalError> {
        let Some(reader) = &mut self.reader else {
            return Ok(());
        };
        let is_stalled = reader.check_for_stall();
        if is_stalled {
            tracing::warn!("Kafka answers, but not this client's fetches; going on with a new one");
            self.connect()?;
        }
        Ok(())
    }

    fn report_error(&self) {
        self.status
            .set_source_error(self.outage.clone().or(self.missing.clone()));
    }

    fn warn_of_tombstones(&self, positions: &Positions) {
        let delivered = positions
            .iter()
            .filter(|(_, at)| at.delivered)
            .map(|(each, at)| (each.clone(), at.offset));
        for risk in self
            .admin()
            .tombstone_risks(&delivered.collect())
            .iter()
            .flatten()
            .filter(|risk| risk.is_near())
        {
            tracing::warn!("tombstones-at-risk: {}", risk.message());
        }
    }
}

impl Source for KafkaSource {
    fn partitions(&mut self) -> Outcome<Vec<Partition>> {
        if self.had_fetch_error {
            self.had_fetch_error = false;
            self.stop.sleep(PAUSE_AFTER_ERROR);
        }
        // A run that goes on reads a topic whenever it appears.
        let is_brief = self.until_end || self.settings.is_read_only;
        let metadata = if is_brief {
            self.cluster.settled_metadata()
        } else {
            self.cluster.metadata()
        }?;
        if metadata.missing != self.metadata.missing {
            self.missing = self.cluster.describe_missing(&metadata);
            match &self.missing {
                Some(missing) if self.until_end => {
                    return Err(FatalError::failed(format!(
                        "{missing}. Create it, or correct the name"
                    ))
                    .into());
                }
                Some(missing) => tracing::warn!("{missing}; it is read once it appears"),
                None => {}
            }
        }
        self.metadata = metadata;
        if self.until_end && self.ends.is_none() {
            self.ends = Some(
                self.cluster
                    .offsets(&self.metadata.partitions, self.cluster.readable_end())?,
            );
        }
        Ok(self.metadata.partitions.clone())
    }

    fn has_to_join(&self) -> bool {
        self.member
            .as_ref()
            .is_some_and(|member| !member.membership.has_joined())
    }

    fn share(&mut self, all: &[Partition]) -> Outcome<Vec<Partition>> {
        let mut mine = all.to_vec();
        if let Some(member) = &self.member {
            let assigned = member
                .membership
                .take_assignment(self.metadata.topics.keys().cloned().collect(), &self.stop)?;
            mine.retain(|partition| assigned.contains(partition));
        }
        mine.retain(|partition| self.is_in_shard(partition));
        Ok(mine)
    }

    fn leave(&mut self) {
        if let Some(member) = &self.member {
            member.membership.leave();
        }
    }

    fn group(&mut self, partitions: &[Partition]) -> Outcome<Group> {
        let Some(group) = self.group_offsets() else {
            return Ok(Group::default());
        };
        // Members first, since one that leaves commits before it does. Where the offsets are the
        // positions, others may share them.
        let other_members = if self.store == Store::Sink {
            other_members(&self.cluster, &self.settings, &self.pipeline, &group.group)?
        } else {
            Vec::new()
        };
        let mut offsets = group.evidence(partitions)?;
        if self.store == Store::Broker {
            offsets.retain(|_, offset| matches!(offset.committed_by, CommittedBy::OwnCopy { .. }));
        }
        Ok(Group {
            name: group.group,
            offsets,
            other_members,
        })
    }

    fn former_group(&mut self, name: &str) -> Outcome<Positions> {
        let settings = SourceSettings {
            group: Some(name.to_owned()),
            ..self.settings.clone()
        };
        let cluster = Arc::new(Cluster::new(&settings, &self.pipeline, &self.stop)?);
        let offsets = GroupOffsets::new(cluster, None, name, &self.pipeline);
        Ok(offsets
            .positions_of(&self.pipeline, &self.metadata.partitions)?
            .0)
    }

    fn logs(&mut self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, PartitionLog>> {
        let starts = self.cluster.offsets(partitions, OffsetQuery::Earliest)?;
        let ends = self
            .cluster
            .offsets(partitions, OffsetQuery::HighWatermark)?;
        let log = |partition: &Partition| {
            let ids = self.metadata.position(partition, 0);
            let (start, end) = (starts[partition], ends[partition]);
            (
                partition.clone(),
                PartitionLog {
                    cluster_id: ids.cluster_id,
                    topic_id: ids.topic_id,
                    start,
                    end,
                    file: None,
                },
            )
        };
        Ok(partitions.iter().map(log).collect())
    }

    fn locate(&mut self, partitions: &[Partition], start: Start) -> Outcome<Positions> {
        self.cluster.locate(&self.metadata, partitions, start)
    }

    fn start(&mut self, positions: &Positions) -> Outcome {
        if !positions.is_empty() && self.checks_tombstones {
            self.checks_tombstones = false;
            self.warn_of_tombstones(positions);
        }
        let end = |partition| {
            self.ends
                .as_ref()
                .map_or(i64::MAX, |ends| ends.get(partition).copied().unwrap_or(0))
        };
        self.reader =
            Some(PartitionReader::new(positions.iter().map(
                |(partition, position)| (partition, position, end(partition)),
            )));
        self.refreshed_at = Instant::now();
        self.outage = None;
        self.needs_new_fetcher = false;
        self.report_error();
        Ok(self.connect()?)
    }

    fn read(
        &mut self,
        batch: &mut Batch,
        limit: PollLimit,
        wait: Duration,
    ) -> Result<PollStatus, FatalError> {
        if self
            .member
            .as_ref()
            .is_some_and(|member| member.membership.has_changed())
        {
            return Ok(PollStatus::Changed);
        }
        if self.refreshed_at.elapsed() >= REFRESH_EVERY {
            if let Some(member) = &self.member {
                member.membership.check_alive()?;
            }
            match self.refresh_metadata()? {
                MetadataCheck::Changed => return Ok(PollStatus::Changed),
                MetadataCheck::Unchanged => self.replace_stalled_fetcher()?,
                MetadataCheck::Unavailable => {}
            }
        }
        if self.needs_new_fetcher {
            self.needs_new_fetcher = false;
            self.connect()?;
        }
        let poll_status = self.fill(batch, limit, wait)?;
        if poll_status != PollStatus::Flowing || self.reported_at.elapsed() >= REPORT_EVERY {
            self.reported_at = Instant::now();
            if let Some(unread) = self.with_reader(|reader| reader.unread()) {
                self.status
                    .update(|snapshot| snapshot.unread = self.outage.is_none().then_some(unread));
            }
        }
        let Some(reader) = &self.reader else {
            return Ok(PollStatus::Changed);
        };
        if poll_status == PollStatus::Flowing && self.settings.fetch_bytes.is_none() {
            let has_new_size = self.fetch_size.adapt(reader.totals());
            if has_new_size {
                self.connect()?;
            }
        }
        Ok(poll_status)
    }

    fn stop(&mut self) {
        self.reader = None;
        if let Some(member) = &self.member {
            member.membership.release_assignment();
        }
    }

    fn is_finished_at(&self, positions: &Positions) -> bool {
        self.ends.as_ref().is_some_and(|ends| {
            let is_done = |partition: &Partition| {
                positions
                    .get(partition)
                    .is_some_and(|at| ends.get(partition).is_none_or(|&end| at.offset >= end))
            };
            self.metadata
                .partitions
                .iter()
                .filter(|partition| self.is_in_shard(partition))
                .all(is_done)
        })
    }
}
