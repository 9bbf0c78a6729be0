//! A group's offsets on the broker: as the position store, or as a copy for lag tools.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::{
    FatalError, OffsetRange, Partition, Position, Positions, Target, Targets, pick, seed,
};
use offtake_engine::start::{CommittedBy, GroupOffset};
use offtake_engine::{ConnectorError, OtherTarget, Outcome, PositionStore, Saved};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::ffi::{Client, Code, ConsumerGroupMetadata, Error, OffsetQuery, PartitionEntry};
use crate::lookup::TIMEOUT;
use crate::member::ConsumerMembership;
use crate::properties::own_name;

const FORMAT_VERSION: i64 = 1;
/// Brokers limit an offset's metadata to 4,096 bytes.
const MAX_TARGETS_BYTES: usize = 1900;

/// In a group without members, Kafka expires each offset by its own age, which can be as little as
/// a minute.
const REFRESH_EVERY: Duration = Duration::from_secs(20);

/// What we commit as an offset's metadata. It has what a position holds besides the offset.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct OffsetMetadata {
    /// 0 if the metadata is not ours.
    #[serde(rename = "offtake")]
    format_version: i64,
    pipeline: String,
    /// Empty on a copy.
    target: String,
    cluster_id: String,
    topic_id: String,
    delivered: bool,
    bad_in_a_row: u64,
    /// On a copy, where the pipeline first read the partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    began: Option<i64>,
}

type StoredOffsets = BTreeMap<Partition, (Position, OffsetMetadata)>;

/// A group's offsets for a transaction to commit.
pub struct TransactionOffsets {
    pub(crate) offsets: Vec<PartitionEntry>,
    /// The generation in which this member may commit them.
    pub(crate) group: ConsumerGroupMetadata,
}

#[derive(Clone)]
pub struct GroupOffsets {
    cluster: Arc<Cluster>,
    membership: Option<Arc<ConsumerMembership>>,
    pub(crate) group: String,
    pipeline: String,
    /// `None` if the offsets are written as copies.
    targets: Option<Targets>,
    /// What the copies that were read say of it, so that the next ones can say the same.
    began: Arc<Mutex<BTreeMap<Partition, Option<i64>>>>,
    /// The positions that this instance has claimed, and when all were last committed.
    held: Positions,
    refreshed_at: Instant,
}

/// A reset, or a re-created topic, can take the position back before where reading once began.
fn began_of(known: &mut Option<i64>, position: &Position) -> Option<i64> {
    *known = known.map(|began| began.min(position.offset));
    *known
}

impl GroupOffsets {
    pub(crate) fn new(
        cluster: Arc<Cluster>,
        membership: Option<Arc<ConsumerMembership>>,
        group: &str,
        pipeline: &str,
    ) -> Self {
        let (group, pipeline) = (group.to_owned(), pipeline.to_owned());
        Self {
            cluster,
            membership,
            group,
            pipeline,
            targets: None,
            began: Arc::default(),
            held: Positions::new(),
            refreshed_at: Instant::now(),
        }
    }

    /// The offsets as the positions of these targets.
    pub fn for_targets(self, targets: &Targets) -> Self {
        Self {
            targets: Some(targets.clone()),
            ..self
        }
    }

    pub fn is_member(&self) -> bool {
        self.membership.is_some()
    }

    fn stored_targets(&self) -> String {
        self.targets
            .as_ref()
            .map(|targets| targets.stored(MAX_TARGETS_BYTES))
            .unwrap_or_default()
    }

    fn committed_by(&self, metadata: &OffsetMetadata) -> CommittedBy {
        if metadata.format_version <= 0 {
            return CommittedBy::Other;
        }
        let is_own = metadata.pipeline == self.pipeline;
        if metadata.target.is_empty() {
            if is_own {
                CommittedBy::OwnCopy {
                    began: metadata.began,
                }
            } else {
                CommittedBy::OthersCopy(metadata.pipeline.clone())
            }
        } else if is_own {
            CommittedBy::Itself
        } else {
            CommittedBy::Other
        }
    }

    /// Each offset with who has committed it, as evidence of where to read.
    pub(crate) fn evidence(
        &self,
        partitions: &[Partition],
    ) -> Outcome<BTreeMap<Partition, GroupOffset>> {
        let mut offsets = BTreeMap::new();
        for (partition, (position, metadata)) in self.fetch(partitions)? {
            let committed_by = self.committed_by(&metadata);
            if let CommittedBy::OwnCopy { began } = committed_by {
                self.began.lock().insert(partition.clone(), began);
            }
            let position = Position {
                delivered: false,
                bad_in_a_row: 0,
                ..position
            };
            offsets.insert(
                partition,
                GroupOffset {
                    position,
                    committed_by,
                },
            );
        }
        Ok(offsets)
    }

    /// The offsets that `pipeline` has committed as its positions, and the target of one.
    pub fn positions_of(
        &self,
        pipeline: &str,
        partitions: &[Partition],
    ) -> Outcome<(Positions, Option<Target>)> {
        let mut stored = self.fetch(partitions)?;
        stored.retain(|_, (_, metadata)| {
            metadata.pipeline == pipeline && !metadata.target.is_empty()
        });
        let target = stored
            .values()
            .next()
            .map(|(_, metadata)| Target::parse(&metadata.target));
        Ok((
            stored
                .into_iter()
                .map(|(partition, (position, _))| (partition, position))
                .collect(),
            target,
        ))
    }

    /// Marks other consumers' offsets as copies, so that a run goes on from `positions` and does
    /// not stop for them. The offsets stay as they are until that run, for whoever changes
    /// their mind.
    pub fn mark_as_seen(&self, positions: &Positions) -> Outcome {
        let mut seen = Positions::new();
        for (partition, offset) in self.evidence(&positions.keys().cloned().collect::<Vec<_>>())? {
            if matches!(
                offset.committed_by,
                CommittedBy::Other | CommittedBy::Itself
            ) {
                let own = &positions[&partition];
                self.began
                    .lock()
                    .insert(partition.clone(), (!own.delivered).then_some(own.offset));
                seen.insert(partition, offset.position.in_log_of(own));
            }
        }
        self.save_positions(seen.iter())
    }

    fn connector_error(&self, error: Error) -> ConnectorError {
        match self.cluster.connector_error(error) {
            ConnectorError::Retry(why) => ConnectorError::Retry(format!(
                "the offsets of group {} are out of reach: {why}",
                self.group
            )),
            other => other,
        }
    }

    /// A member has a client already.
    fn with_client<T>(&self, ask: impl FnOnce(&Client) -> Result<T, Error>) -> Result<T, Error> {
        match &self.membership {
            Some(membership) => ask(&membership.client),
            None => ask(&*self.cluster.client()?),
        }
    }

    fn fetch(&self, partitions: &[Partition]) -> Outcome<StoredOffsets> {
        if partitions.is_empty() {
            return Ok(StoredOffsets::new());
        }
        let committed = self.with_client(|client| client.committed(partitions, TIMEOUT));
        self.parse(committed.map_err(|error| self.connector_error(error))?)
    }

    fn parse(&self, answer: Vec<PartitionEntry>) -> Outcome<StoredOffsets> {
        let mut found = StoredOffsets::new();
        for listed in answer {
            Error::check(listed.error).map_err(|error| self.connector_error(error))?;
            // Another tool's metadata says nothing to us.
            let metadata: OffsetMetadata = serde_json::from_slice(&listed.metadata)
                .ok()
                .filter(|metadata: &OffsetMetadata| metadata.format_version > 0)
                .unwrap_or_default();
            if metadata.format_version > FORMAT_VERSION {
                let what = format!("the offset of {} in group {}", listed.partition, self.group);
                return Err(FatalError::newer_format(
                    &what,
                    metadata.format_version,
                    FORMAT_VERSION,
                )
                .into());
            }
            if listed.offset >= 0 {
                let position = Position {
                    offset: listed.offset,
                    leader_epoch: listed.leader_epoch,
                    cluster_id: metadata.cluster_id.clone(),
                    topic_id: metadata.topic_id.clone(),
                    delivered: metadata.delivered,
                    bad_in_a_row: metadata.bad_in_a_row,
                };
                found.insert(listed.partition, (position, metadata));
            }
        }
        Ok(found)
    }

    /// The offsets as positions. Another consumer's count, but a copy of this pipeline's own is no
    /// position.
    fn saved_from(&self, stored: &StoredOffsets) -> Saved {
        let mut saved = Saved {
            is_foreign: true,
            ..Saved::default()
        };
        for (partition, (position, metadata)) in stored {
            let position = match self.committed_by(metadata) {
                CommittedBy::OwnCopy { .. } => continue,
                CommittedBy::Itself => {
                    saved.is_foreign = false;
                    if self
                        .targets
                        .as_ref()
                        .is_some_and(|targets| !targets.continue_from(&metadata.target))
                    {
                        saved.other_target = Some(OtherTarget {
                            saved: metadata.target.clone(),
                            configured: self.stored_targets(),
                        });
                    }
                    position.clone()
                }
                CommittedBy::Other | CommittedBy::OthersCopy(_) => Position {
                    delivered: false,
                    bad_in_a_row: 0,
                    ..position.clone()
                },
            };
            saved.positions.insert(partition.clone(), position);
        }
        saved
    }

    fn to_commit<'a>(
        &self,
        positions: impl Iterator<Item = (&'a Partition, &'a Position)>,
    ) -> Vec<PartitionEntry> {
        let target = self.stored_targets();
        let mut began = self.began.lock();
        let listed = |(partition, position): (&Partition, &Position)| {
            let first_offset = (!position.delivered).then_some(position.offset);
            let began = began_of(
                began.entry(partition.clone()).or_insert(first_offset),
                position,
            );
            let metadata = OffsetMetadata {
                format_version: FORMAT_VERSION,
                pipeline: self.pipeline.clone(),
                target: target.clone(),
                cluster_id: position.cluster_id.clone(),
                topic_id: position.topic_id.clone(),
                delivered: position.delivered,
                bad_in_a_row: position.bad_in_a_row,
                began: if target.is_empty() { began } else { None },
            };
            PartitionEntry {
                leader_epoch: position.leader_epoch,
                metadata: serde_json::to_vec(&metadata).unwrap_or_default(),
                ..PartitionEntry::at(partition, position.offset)
            }
        };
        positions.map(listed).collect()
    }

    /// Positions as a transaction takes them. The broker refuses them if the group has moved on
    /// from this generation.
    pub fn for_transaction(&self, positions: &Positions) -> Outcome<TransactionOffsets> {
        // In this order, so that the generation is never one in which the partitions are someone
        // else's.
        let group = self
            .membership
            .as_ref()
            .and_then(|membership| membership.client.group_metadata());
        let offsets = self.to_commit(positions.iter());
        match group {
            Some(group) if !self.was_revoked() => Ok(TransactionOffsets { offsets, group }),
            _ => Err(ConnectorError::Fenced),
        }
    }

    pub(crate) fn write<'a>(
        &self,
        positions: impl Iterator<Item = (&'a Partition, &'a Position)>,
        timeout: Duration,
    ) -> Result<(), Error> {
        let offsets = self.to_commit(positions);
        if offsets.is_empty() {
            Ok(())
        } else {
            self.with_client(|client| client.commit(&offsets, timeout))
        }
    }

    pub(crate) fn was_revoked(&self) -> bool {
        self.membership
            .as_ref()
            .is_some_and(|membership| membership.was_revoked())
    }

    fn save_positions<'a>(
        &self,
        positions: impl Iterator<Item = (&'a Partition, &'a Position)>,
    ) -> Outcome {
        // The broker checks the member's generation, but not that the partition is the member's.
        if self.was_revoked() {
            return Err(ConnectorError::Fenced);
        }
        self.write(positions, TIMEOUT)
            .map_err(|error| match error.code {
                Code::RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID if self.membership.is_none() => {
                    ConnectorError::Retry(format!(
                        "group {} has members, so only they may write its offsets. Stop them \
                         first. One that was killed stays a member until its session times out, \
                         by default for 15 s",
                        self.group
                    ))
                }
                _ => self.connector_error(error),
            })
    }
}

impl PositionStore for GroupOffsets {
    fn read(&mut self, known: &[Partition]) -> Outcome<Saved> {
        Ok(self.saved_from(&self.fetch(known)?))
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        // Another member may be saving its first position just now, and a seed could overwrite
        // that. So the seeds of others' partitions are saved only where they say more than
        // "from the beginning".
        let foreign: Vec<_> = seeds
            .keys()
            .filter(|partition| !mine.contains(partition))
            .cloned()
            .collect();
        let firsts = self.cluster.offsets(&foreign, OffsetQuery::Earliest)?;
        let seeds = &seeds
            .clone()
            .into_iter()
            .filter(|(partition, at)| firsts.get(partition) != Some(&at.offset))
            .collect::<Positions>();
        let mut wanted: Vec<_> = seeds.keys().chain(mine).cloned().collect();
        wanted.sort();
        wanted.dedup();
        let stored = self.fetch(&wanted)?;
        let Saved {
            mut positions,
            other_target,
            ..
        } = self.saved_from(&stored);
        if let Some(other) = other_target {
            return Err(other.failure(&self.pipeline).into());
        }
        // Our metadata on an offset that is taken over shows that the first start is past.
        // Committing also keeps it from expiring.
        let target = self.stored_targets();
        let lacks_our_metadata = |partition: &Partition| {
            stored.get(partition).is_some_and(|(_, metadata)| {
                metadata.pipeline != self.pipeline || metadata.target != target
            })
        };
        let mut due = pick(
            &positions,
            &mine
                .iter()
                .filter(|each| lacks_our_metadata(each) || !self.is_member())
                .cloned()
                .collect::<Vec<_>>(),
        );
        due.extend(
            seeds
                .clone()
                .into_iter()
                .filter(|(partition, _)| !positions.contains_key(partition)),
        );
        self.save_positions(due.iter())?;
        seed(&mut positions, seeds);
        self.held = pick(&positions, mine);
        Ok(self.held.clone())
    }

    fn save(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.save_positions(ranges.iter().map(|range| (&range.partition, &range.to)))?;
        OffsetRange::apply_all(&mut self.held, ranges);
        Ok(())
    }

    /// Keeps an idle partition's offset from expiring. What fails is done the next time.
    fn renew(&mut self) -> Outcome {
        if !self.is_member() && self.refreshed_at.elapsed() >= REFRESH_EVERY {
            let _ = self.save_positions(self.held.iter());
            self.refreshed_at = Instant::now();
        }
        Ok(())
    }

    fn reset(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.save(ranges)
    }

    /// A group that is named after the pipeline changes with it. Its old offsets are left to
    /// expire.
    fn adopt(&mut self, former: &str, _number: u32, known: &[Partition]) -> Outcome {
        let is_own_name = self.group == own_name(&self.pipeline);
        let group = if is_own_name {
            own_name(former)
        } else {
            self.group.clone()
        };
        let listed =
            self.with_client(|client| client.offsets_of_group(&group, TIMEOUT, &self.cluster.stop));
        let old = self.parse(listed.map_err(|error| self.connector_error(error))?)?;
        let old: Positions = old
            .into_iter()
            .map(|(partition, (position, _))| (partition, position))
            .collect();
        let ranges = self.read(known)?.ranges_to_adopt(&pick(&old, known));
        self.save(&ranges)
    }

    fn is_shared(&self) -> bool {
        true
    }
}
