//! A group's offsets on the broker: as the position store, or as a copy for lag tools.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use offtake_engine::{Mirror, Outcome, PositionStore, Trouble};
use offtake_model::{Failure, Move, Partition, Position, Positions, pick, seed};
use serde::{Deserialize, Serialize};

use crate::cluster::{Cluster, TIMEOUT};
use crate::member::Membership;
use crate::native::{Code, Error, Generation, Listed, OffsetQuery};

const FORMAT_VERSION: i64 = 1;
const MIRROR_EVERY: Duration = Duration::from_secs(1);
const MIRROR_TIMEOUT: Duration = Duration::from_secs(2);

/// What a position holds besides its offset, kept as the offset's metadata.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Note {
    offtake: i64,
    pipeline: String,
    target: String,
    cluster_id: String,
    topic_id: String,
    delivered: bool,
}

#[derive(Clone)]
pub struct GroupOffsets {
    cluster: Arc<Cluster>,
    membership: Option<Arc<Membership>>,
    group: String,
    pipeline: String,
    /// `None` accepts positions saved for any target.
    target: Option<String>,
}

impl GroupOffsets {
    pub(crate) fn new(cluster: Arc<Cluster>, membership: Option<Arc<Membership>>, group: &str, pipeline: &str) -> Self {
        Self { cluster, membership, group: group.to_owned(), pipeline: pipeline.to_owned(), target: None }
    }

    pub fn for_target(self, target: &str) -> Self {
        // Brokers limit metadata to 4,096 bytes.
        Self { target: Some(target[..target.floor_char_boundary(1024)].to_owned()), ..self }
    }

    pub fn into_mirror(self) -> Box<dyn Mirror> {
        Box::new(OffsetMirror {
            offsets: self,
            unsent: Positions::new(),
            sending: None,
            sent_at: Instant::now(),
            has_warned: false,
        })
    }

    fn trouble(&self, error: Error) -> Trouble {
        match self.cluster.trouble(error) {
            Trouble::Retry(why) => {
                Trouble::Retry(format!("the offsets of group {} are out of reach: {why}", self.group))
            }
            other => other,
        }
    }

    fn read(&self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, (Position, Note)>> {
        let mut found = BTreeMap::new();
        if partitions.is_empty() {
            return Ok(found);
        }
        for listed in self.cluster.client.committed(partitions, TIMEOUT).map_err(|error| self.trouble(error))? {
            Error::check(listed.error).map_err(|error| self.trouble(error))?;
            // Another tool's metadata says nothing to us.
            let note: Note = serde_json::from_slice(&listed.metadata)
                .ok()
                .filter(|note: &Note| note.offtake > 0)
                .unwrap_or_default();
            if note.offtake > FORMAT_VERSION {
                return Err(Failure::newer_format(
                    &format!("the offset of {} in group {}", listed.partition, self.group),
                    note.offtake,
                    FORMAT_VERSION,
                )
                .into());
            }
            if listed.offset >= 0 {
                let position = Position {
                    offset: listed.offset,
                    leader_epoch: listed.leader_epoch,
                    cluster_id: note.cluster_id.clone(),
                    topic_id: note.topic_id.clone(),
                    delivered: note.delivered
                        && note.pipeline == self.pipeline
                        && self.target.as_ref() == Some(&note.target),
                };
                found.insert(listed.partition, (position, note));
            }
        }
        Ok(found)
    }

    fn listed<'a>(&self, positions: impl Iterator<Item = (&'a Partition, &'a Position)>) -> Vec<Listed> {
        let listed = |(partition, position): (&Partition, &Position)| {
            let note = Note {
                offtake: FORMAT_VERSION,
                pipeline: self.pipeline.clone(),
                target: self.target.clone().unwrap_or_default(),
                cluster_id: position.cluster_id.clone(),
                topic_id: position.topic_id.clone(),
                delivered: position.delivered,
            };
            Listed {
                leader_epoch: position.leader_epoch,
                metadata: serde_json::to_vec(&note).unwrap_or_default(),
                ..Listed::at(partition, position.offset)
            }
        };
        positions.map(listed).collect()
    }

    /// Positions as a transaction takes them. The broker refuses them if the group has moved on from this generation.
    pub(crate) fn for_transaction(&self, positions: &Positions) -> Outcome<(Vec<Listed>, Generation)> {
        // In this order, so that the generation is never one in which the partitions are someone else's.
        let generation = self.membership.as_ref().and_then(|membership| membership.client.generation());
        Ok((self.listed(positions.iter()), generation.filter(|_| !self.has_let_go()).ok_or(Trouble::Fenced)?))
    }

    fn write<'a>(
        &self,
        positions: impl Iterator<Item = (&'a Partition, &'a Position)>,
        timeout: Duration,
    ) -> Result<(), Error> {
        let offsets = self.listed(positions);
        let client = self.membership.as_ref().map_or(&self.cluster.client, |membership| &membership.client);
        if offsets.is_empty() { Ok(()) } else { client.commit(&offsets, timeout) }
    }

    fn has_let_go(&self) -> bool {
        self.membership.as_ref().is_some_and(|membership| membership.has_let_go())
    }

    fn save_positions<'a>(&self, positions: impl Iterator<Item = (&'a Partition, &'a Position)>) -> Outcome {
        // The broker checks the member's generation, but not that the partition is the member's.
        if self.has_let_go() {
            return Err(Trouble::Fenced);
        }
        self.write(positions, TIMEOUT).map_err(|error| match error.code {
            Code::RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID if self.membership.is_none() => Trouble::Retry(format!(
                "group {} has members, so only they may write its offsets. Stop them first",
                self.group
            )),
            _ => self.trouble(error),
        })
    }
}

impl PositionStore for GroupOffsets {
    fn saved(&mut self, known: &[Partition]) -> Outcome<Positions> {
        Ok(self.read(known)?.into_iter().map(|(partition, (position, _))| (partition, position)).collect())
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        // Another member may be saving its first position just now, and a seed could overwrite that. So the seeds of
        // others' partitions are saved only where they say more than "from the beginning".
        let foreign: Vec<_> = seeds.keys().filter(|partition| !mine.contains(partition)).cloned().collect();
        let firsts = self.cluster.offsets(&foreign, OffsetQuery::Earliest)?;
        let seeds = &seeds
            .clone()
            .into_iter()
            .filter(|(partition, at)| firsts.get(partition) != Some(&at.offset))
            .collect::<Positions>();
        let mut wanted: Vec<_> = seeds.keys().chain(mine).cloned().collect();
        wanted.sort();
        wanted.dedup();
        let mut positions = Positions::new();
        for (partition, (position, note)) in self.read(&wanted)? {
            if let Some(target) = self
                .target
                .as_ref()
                .filter(|target| note.pipeline == self.pipeline && !note.target.is_empty() && note.target != **target)
            {
                return Err(Failure::other_target(&self.pipeline, &note.target, target).into());
            }
            positions.insert(partition, position);
        }
        self.save_positions(seeds.iter().filter(|(partition, _)| !positions.contains_key(partition)))?;
        seed(&mut positions, seeds);
        Ok(pick(&positions, mine))
    }

    fn save(&mut self, moves: &[Move]) -> Outcome {
        self.save_positions(moves.iter().map(|step| (&step.partition, &step.to)))
    }

    fn reset(&mut self, moves: &[Move]) -> Outcome {
        self.save(moves)
    }

    fn is_shared(&self) -> bool {
        true
    }
}

/// Sends from a thread of its own, so that a coordinator that is away never holds commits up.
struct OffsetMirror {
    offsets: GroupOffsets,
    unsent: Positions,
    sending: Option<JoinHandle<Result<(), (Positions, Error)>>>,
    sent_at: Instant,
    has_warned: bool,
}

impl OffsetMirror {
    fn collect(&mut self) {
        if let Some(Ok(Err((failed, error)))) = self.sending.take().map(JoinHandle::join) {
            seed(&mut self.unsent, &failed);
            let is_rebalancing = matches!(
                error.code,
                Code::RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS | Code::RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION
            );
            if !is_rebalancing && !std::mem::replace(&mut self.has_warned, true) {
                tracing::warn!(
                    "cannot copy positions to group {}, so lag tools may be behind; delivery is not affected: {}",
                    self.offsets.group,
                    error.text
                );
            }
        }
    }

    fn send(&mut self) {
        self.collect();
        self.sent_at = Instant::now();
        let (offsets, positions) = (self.offsets.clone(), std::mem::take(&mut self.unsent));
        if !positions.is_empty() && !offsets.has_let_go() {
            self.sending = Some(std::thread::spawn(move || {
                offsets.write(positions.iter(), MIRROR_TIMEOUT).map_err(|error| (positions, error))
            }));
        }
    }
}

impl Mirror for OffsetMirror {
    fn copy(&mut self, moves: &[Move]) {
        Move::apply_all(&mut self.unsent, moves);
    }

    fn tick(&mut self) {
        if self.sent_at.elapsed() >= MIRROR_EVERY && self.sending.as_ref().is_none_or(JoinHandle::is_finished) {
            self.send();
        }
    }

    fn flush(&mut self) {
        self.send();
        self.collect();
        self.unsent.clear();
    }
}
