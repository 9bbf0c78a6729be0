//! Kafka as the engine's [`Source`]. It ends the session when the assignment or the topics change.

mod librdkafka;
mod native;
mod time_limit;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::{
    Batch, FatalError, Limits, Partition, Positions, SourcePlan, SourceSettings, Start, Store,
};
use offtake_engine::start::{CommittedBy, Group, PartitionLog};
use offtake_engine::{ConnectorError, Outcome, PollLimit, PollStatus, Source, Status, Stop};

use crate::fetch_size::FetchSize;
use crate::ffi::OffsetQuery;
use crate::group_members::other_members;
use crate::member::MemberThread;
use crate::reader::PartitionReader;
use crate::watchdog::Watchdog;
use crate::{Cluster, ClusterMetadata, GroupOffsets};

/// How often new topics and partitions are looked for.
const REFRESH_EVERY: Duration = Duration::from_secs(3);
/// For this long, pipelines share what one of them has heard of the topics.
const SHARE_METADATA: Duration = Duration::from_secs(1);
const REPORT_EVERY: Duration = Duration::from_millis(20);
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
    /// In milliseconds since 1970.
    until_time: Option<i64>,
    ends: Option<BTreeMap<Partition, i64>>,
    metadata: ClusterMetadata,
    /// Says which named topics and partitions are not in `metadata`.
    missing: Option<String>,
    /// In a session there is either this, or librdkafka's `reader`.
    fetcher: Option<offtake_fetch::Fetcher>,
    /// Says why `fetcher` gets nowhere with some partition.
    fetch_error: Option<String>,
    reader: Option<PartitionReader>,
    watchdog: Watchdog,
    fetch_size: FetchSize,
    refreshed_at: Instant,
    reported_at: Instant,
    outage: Option<String>,
    had_fetch_error: bool,
    /// Whether an outage has ended, which librdkafka's connections may not have survived.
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
            until_time: None,
            ends: None,
            metadata: ClusterMetadata::default(),
            missing: None,
            fetcher: None,
            fetch_error: None,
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

    /// Under `until_end`, stops before the first record at or after this time, if that comes first.
    pub fn end_before_time(&mut self, millis: i64) {
        self.until_time = Some(millis);
    }

    /// `None` without a group.
    pub fn group_offsets(&self) -> Option<GroupOffsets> {
        self.group_offsets.clone()
    }

    /// A group deals partitions out to the shards itself.
    fn is_in_shard(&self, partition: &Partition) -> bool {
        self.member.is_some() || self.settings.shard.has(partition)
    }

    /// Also notes when an outage begins and ends.
    fn refresh_metadata(&mut self) -> Result<MetadataCheck, FatalError> {
        let metadata = self.cluster.recent_metadata(SHARE_METADATA);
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

    /// Where reading stops.
    fn end_of(&self, partition: &Partition) -> i64 {
        let ends = self.ends.as_ref();
        ends.map_or(i64::MAX, |ends| ends.get(partition).copied().unwrap_or(0))
    }

    fn report_error(&self) {
        let errors = [&self.outage, &self.fetch_error, &self.missing];
        self.status
            .set_source_error(errors.into_iter().flatten().next().cloned());
    }

    fn is_report_due(&self, poll_status: PollStatus) -> bool {
        poll_status != PollStatus::Flowing || self.reported_at.elapsed() >= REPORT_EVERY
    }

    fn report_unread(&mut self, unread: u64) {
        self.reported_at = Instant::now();
        let is_known = self.outage.is_none() && self.fetch_error.is_none();
        self.status
            .update(|snapshot| snapshot.unread = is_known.then_some(unread));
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
            let ends = self
                .cluster
                .offsets(&self.metadata.partitions, self.cluster.readable_end())?;
            self.ends = Some(match self.until_time {
                Some(millis) => self.ends_before_time(ends, millis)?,
                None => ends,
            });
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
        self.refreshed_at = Instant::now();
        self.outage = None;
        self.fetch_error = None;
        self.report_error();
        // Outside a group, only a group's offsets need librdkafka from here on.
        if self.member.is_some() || self.group_offsets.is_none() {
            self.cluster.lookup.release_librdkafka();
        }
        match self.cluster.lookup.native() {
            Some(client) => self.fetcher = Some(self.native_fetcher(client, positions)),
            None => self.start_librdkafka(positions)?,
        }
        Ok(())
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
        match self.fetcher {
            Some(_) => self.read_natively(batch, limit, wait),
            None => self.read_with_librdkafka(batch, limit, wait),
        }
    }

    fn stop(&mut self) {
        self.fetcher = None;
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
