//! Where each partition is fetched next, and from whom. This decides what every answer of a broker
//! means, and does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::{NO_EPOCH, Partition};
use offtake_wire::batch::{BatchError, BatchHeader, HEADER_BYTES, is_old_format};

use super::PartitionStart;
use super::inbox::Part;
use crate::error::code;
use crate::protocol::{
    EpochEnd, FetchedPartition, Leader, NO_TOPIC_ID, PartitionKey, Topic, TopicMetadata, Wanted,
};
use crate::{Error, ReadCause, ReadError};

/// After this long the leader is asked again which replica is nearest.
const FOLLOW_FOR: Duration = Duration::from_secs(300);
/// For this long, a leader that is older than the records read is put down to stale metadata.
const STALE_METADATA: Duration = Duration::from_secs(10);

/// By name. A topic's error is its code.
pub(super) type Topics = BTreeMap<String, Result<Arc<TopicMetadata>, i16>>;

struct Cursor {
    partition: Partition,
    /// Empty until it is known.
    topic_id: String,
    topic: Arc<Topic>,
    next: i64,
    /// Of the batch before `next`.
    last_epoch: i32,
    end: i64,
    /// As last heard of, or -1.
    readable_end: i64,
    is_stopped: bool,
    leader: Option<Leader>,
    /// Whether this leader is known to have the records before `next`.
    is_validated: bool,
    /// The replica that the leader has named, and when.
    follower: Option<(i32, Instant)>,
    /// The number of the response that last brought records. The lowest is first in line.
    served_in: u64,
    /// Since when it has had errors, and the latest.
    error: Option<(Instant, Error)>,
}

impl Cursor {
    fn is_open(&self) -> bool {
        !self.is_stopped && self.next < self.end
    }

    fn broker(&self) -> Option<i32> {
        let leader = self.leader.filter(|_| self.is_open())?;
        Some(self.follower.map_or(leader.broker, |(id, _)| id))
    }

    fn leader_epoch(&self) -> i32 {
        self.leader.map_or(NO_EPOCH, |leader| leader.epoch)
    }

    /// It is fetched again once the router has found its leader.
    fn fail(&mut self, error: Error) {
        (self.leader, self.follower) = (None, None);
        let since = self.error.take().map_or(Instant::now(), |(since, _)| since);
        self.error = Some((since, error));
    }

    fn stop(&mut self, cause: ReadCause) -> ReadError {
        self.is_stopped = true;
        ReadError {
            partition: self.partition.clone(),
            offset: self.next,
            cause,
        }
    }

    fn route(&mut self, topic: &TopicMetadata) -> Result<(), ReadCause> {
        if topic.id != self.topic.id && topic.id != NO_TOPIC_ID {
            if !self.topic_id.is_empty() && self.topic_id != topic.id() {
                return Err(ReadCause::OtherTopic);
            }
            self.topic_id = topic.id();
            self.topic = Arc::new(Topic {
                name: self.partition.topic.clone(),
                id: topic.id,
            });
        }
        match topic.leader(self.partition.number) {
            None => self.fail(Error::kafka(code::LEADER_NOT_AVAILABLE)),
            Some(leader) if self.leader != Some(leader) => {
                (self.leader, self.follower) = (Some(leader), None);
                // Without epochs nothing can be told, and within one no record is taken back.
                self.is_validated = [leader.epoch, self.last_epoch].contains(&NO_EPOCH)
                    || leader.epoch == self.last_epoch;
            }
            Some(_) => {
                self.follower
                    .take_if(|(_, since)| since.elapsed() >= FOLLOW_FOR);
            }
        }
        Ok(())
    }

    fn validate(&mut self, answer: &EpochEnd) -> Result<(), ReadCause> {
        let (epoch, end) = (self.last_epoch, answer.end);
        let may_be_stale = self.leader_epoch() < epoch
            && (self.error.as_ref()).is_none_or(|(since, _)| since.elapsed() < STALE_METADATA);
        if answer.error_code != code::NONE {
            self.fail(Error::kafka(answer.error_code));
        } else if end >= self.next {
            self.is_validated = true;
        } else if may_be_stale {
            self.fail(Error::kafka(code::FENCED_LEADER_EPOCH));
        } else if end < 0 {
            return Err(ReadCause::UnknownEpoch { epoch });
        } else {
            return Err(ReadCause::Truncated { epoch, end });
        }
        Ok(())
    }

    /// Moves past the whole batches at the start of `bytes`. Returns their size, and what is wrong
    /// with the rest, unless that is only cut short.
    fn advance(&mut self, bytes: &[u8]) -> (usize, Option<ReadCause>) {
        let mut whole = 0;
        while self.next < self.end {
            let rest = &bytes[whole..];
            if is_old_format(rest) {
                return (whole, Some(ReadCause::OldFormat));
            }
            if rest.len() < HEADER_BYTES {
                break;
            }
            let header = match BatchHeader::parse(rest) {
                Ok(header) if header.size > rest.len() => break,
                Ok(header) => header,
                Err(error) => return (whole, Some(error.into())),
            };
            whole += header.size;
            if header.end_offset() > self.next {
                (self.next, self.last_epoch) = (header.end_offset(), header.leader_epoch);
            }
        }
        (whole, None)
    }
}

/// What a response comes to.
#[derive(Default)]
pub(super) struct Applied {
    pub parts: Vec<Part>,
    /// These follow the parts.
    pub errors: Vec<ReadError>,
    pub needs_routing: bool,
}

pub(super) struct Cursors {
    /// By slot.
    cursors: Vec<Cursor>,
    committed_only: bool,
    responses: u64,
}

impl Cursors {
    pub fn new(starts: &[PartitionStart], committed_only: bool) -> Self {
        let cursor = |start: &PartitionStart| Cursor {
            partition: start.partition.clone(),
            topic_id: start.topic_id.clone(),
            topic: Arc::new(Topic {
                name: start.partition.topic.clone(),
                id: NO_TOPIC_ID,
            }),
            next: start.offset,
            last_epoch: start.leader_epoch.max(NO_EPOCH),
            end: start.end,
            readable_end: -1,
            is_stopped: false,
            leader: None,
            is_validated: false,
            follower: None,
            served_in: 0,
            error: None,
        };
        Self {
            cursors: starts.iter().map(cursor).collect(),
            committed_only,
            responses: 0,
        }
    }

    fn open(&self) -> impl Iterator<Item = &Cursor> {
        self.cursors.iter().filter(|cursor| cursor.is_open())
    }

    fn at(&self, broker: i32) -> impl Iterator<Item = (usize, &Cursor)> {
        let cursors = self.cursors.iter().enumerate();
        cursors.filter(move |(_, cursor)| cursor.broker() == Some(broker))
    }

    fn topics_of<'a>(cursors: impl Iterator<Item = &'a Cursor>) -> Vec<String> {
        let names: BTreeSet<_> = cursors.map(|cursor| &cursor.partition.topic).collect();
        names.into_iter().cloned().collect()
    }

    pub fn topics(&self) -> Vec<String> {
        Self::topics_of(self.open())
    }

    /// Those with a partition that waits for a leader after an error.
    pub fn failed_topics(&self) -> Vec<String> {
        let has_failed = |cursor: &&Cursor| cursor.leader.is_none() && cursor.error.is_some();
        Self::topics_of(self.open().filter(has_failed))
    }

    /// Those that there is something to fetch from.
    pub fn brokers(&self) -> BTreeSet<i32> {
        self.cursors.iter().filter_map(Cursor::broker).collect()
    }

    /// By slot, how far there is to read.
    pub fn ends(&self) -> impl Iterator<Item = i64> {
        self.cursors.iter().map(|cursor| match cursor.end {
            i64::MAX => cursor.readable_end,
            end => end,
        })
    }

    pub fn error_since(&self, duration: Duration) -> Option<(Partition, Error)> {
        self.open().find_map(|cursor| {
            let (since, error) = cursor.error.as_ref()?;
            (since.elapsed() >= duration).then(|| (cursor.partition.clone(), error.clone()))
        })
    }

    /// Returns whether any partition has a new broker or leader epoch, and those that cannot go on.
    pub fn route(&mut self, topics: &Topics) -> (bool, Vec<ReadError>) {
        let (mut has_moved, mut errors) = (false, Vec::new());
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.is_open()) {
            let before = (cursor.leader, cursor.broker());
            match topics.get(&cursor.partition.topic) {
                Some(Ok(topic)) => {
                    errors.extend(cursor.route(topic).err().map(|it| cursor.stop(it)))
                }
                Some(Err(code)) => cursor.fail(Error::kafka(*code)),
                None => {}
            }
            has_moved |= before != (cursor.leader, cursor.broker());
        }
        (has_moved, errors)
    }

    /// For an error of all partitions at `broker`. `None` is those that have no broker.
    pub fn fail_all_at(&mut self, broker: Option<i32>, error: &Error) {
        let cursors = self.cursors.iter_mut();
        cursors
            .filter(|cursor| cursor.is_open() && cursor.broker() == broker)
            .for_each(|cursor| cursor.fail(error.clone()));
    }

    /// The partitions that `broker` has newly come to lead, each with its epoch and the last one
    /// read. They are not fetched until it has said where that epoch ends.
    pub fn to_validate(&self, broker: i32) -> Vec<(Partition, i32, i32)> {
        let doubtful = self.at(broker).filter(|(_, cursor)| !cursor.is_validated);
        doubtful
            .map(|(_, it)| (it.partition.clone(), it.leader_epoch(), it.last_epoch))
            .collect()
    }

    /// `answers` are to [`Self::to_validate`]'s `asked`. They are `None` if the broker is too old to
    /// tell.
    pub fn validate(
        &mut self,
        asked: &[(Partition, i32, i32)],
        answers: Option<&[EpochEnd]>,
    ) -> Applied {
        let epochs: BTreeMap<_, _> = asked.iter().map(|(it, epoch, _)| (it, *epoch)).collect();
        let answers: Option<BTreeMap<_, _>> =
            answers.map(|answers| answers.iter().map(|it| (&it.partition, it)).collect());
        let mut applied = Applied::default();
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.is_open()) {
            if epochs.get(&cursor.partition) != Some(&cursor.leader_epoch()) {
                continue;
            }
            match answers.as_ref().map(|all| all.get(&cursor.partition)) {
                None => cursor.is_validated = true,
                Some(None) => cursor.fail(Error::kafka(code::UNKNOWN_TOPIC_OR_PARTITION)),
                Some(Some(answer)) => {
                    let stopped = cursor.validate(answer).err().map(|it| cursor.stop(it));
                    applied.errors.extend(stopped);
                }
            }
            applied.needs_routing |= cursor.leader.is_none();
        }
        applied
    }

    /// The slots to fetch from `broker`, and what to ask for each. Those that have gone without for
    /// longest are first, since a response is filled in this order.
    pub fn wanted_from(&self, broker: i32) -> (Vec<usize>, Vec<Wanted>) {
        let mut ready: Vec<_> = self.at(broker).filter(|(_, it)| it.is_validated).collect();
        ready.sort_by_key(|(_, cursor)| cursor.served_in);
        let wanted = |cursor: &Cursor| Wanted {
            key: PartitionKey {
                topic: cursor.topic.clone(),
                number: cursor.partition.number,
            },
            offset: cursor.next,
            leader_epoch: cursor.leader_epoch(),
        };
        let ready = ready.into_iter();
        ready.map(|(slot, cursor)| (slot, wanted(cursor))).unzip()
    }

    /// Whether all at `broker` have been fetched as far as they can be.
    pub fn is_caught_up_at(&self, broker: i32) -> bool {
        self.at(broker)
            .all(|(_, it)| it.is_validated && (0..=it.next).contains(&it.readable_end))
    }

    /// Takes `broker`'s answers to [`Self::wanted_from`]. A partition that has moved on meanwhile
    /// takes nothing from them.
    pub fn apply(
        &mut self,
        broker: i32,
        (slots, wanted): (&[usize], &[Wanted]),
        answers: Vec<(usize, FetchedPartition)>,
    ) -> Applied {
        self.responses += 1;
        let is_current = |cursor: &Cursor, wanted: &Wanted| {
            cursor.broker() == Some(broker)
                && cursor.is_validated
                && (cursor.next, cursor.leader_epoch()) == (wanted.offset, wanted.leader_epoch)
        };
        let failing = answers.iter().filter(|(_, it)| it.error_code != code::NONE);
        let failing: BTreeSet<_> = failing.map(|(index, _)| *index).collect();
        for (index, (&slot, wanted)) in slots.iter().zip(wanted).enumerate() {
            if is_current(&self.cursors[slot], wanted) && !failing.contains(&index) {
                self.cursors[slot].error = None;
            }
        }
        let mut applied = Applied::default();
        let mut is_first_with_bytes = true;
        for (index, answer) in answers {
            let has_bytes = !answer.batches.is_empty();
            if is_current(&self.cursors[slots[index]], &wanted[index]) {
                self.apply_one(slots[index], answer, is_first_with_bytes, &mut applied);
            }
            is_first_with_bytes &= !has_bytes;
        }
        applied
    }

    fn apply_one(
        &mut self,
        slot: usize,
        answer: FetchedPartition,
        is_first_with_bytes: bool,
        applied: &mut Applied,
    ) {
        let cursor = &mut self.cursors[slot];
        match answer.error_code {
            code::NONE => {}
            // A follower may only be behind. The leader is asked then.
            code::OFFSET_OUT_OF_RANGE if cursor.follower.is_none() => {
                return applied.errors.push(cursor.stop(ReadCause::OutOfRange));
            }
            other => {
                applied.needs_routing = true;
                return cursor.fail(Error::kafka(other));
            }
        }
        cursor.readable_end = answer.readable_end(self.committed_only);
        let before = cursor.next;
        let (whole, mut fault) = cursor.advance(&answer.batches);
        if cursor.next > before {
            cursor.served_in = self.responses;
            applied.parts.push(Part {
                slot,
                batches: answer.batches.slice(..whole),
                aborted: if self.committed_only {
                    answer.aborted
                } else {
                    Vec::new()
                },
            });
        } else if is_first_with_bytes && !answer.batches.is_empty() {
            // A broker sends a response's first batch whole, so asking again would change nothing.
            let stuck = BatchError::Corrupt("its length or its offset is wrong");
            fault = fault.or(Some(stuck.into()));
        }
        applied.errors.extend(fault.map(|cause| cursor.stop(cause)));
        if let Some(replica) = answer.preferred_replica
            && cursor.broker().is_some_and(|broker| broker != replica)
        {
            cursor.follower = Some((replica, Instant::now()));
            applied.needs_routing = true;
        }
    }
}
