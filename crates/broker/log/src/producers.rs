//! What a partition remembers of its producers: sequences, epochs and transactions.

use std::collections::{BTreeMap, VecDeque};

use offtake_wire::batch::BatchHeader;
use serde::{Deserialize, Serialize};

use crate::AppendError;

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct AbortedTransaction {
    pub producer_id: i64,
    pub first_offset: i64,
    pub marker_offset: i64,
    /// No transaction that ended later began before this offset.
    stable_offset: i64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct BatchSequence {
    first_sequence: i32,
    last_sequence: i32,
    base_offset: i64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct ProducerEntry {
    epoch: i16,
    batches: VecDeque<BatchSequence>,
    seen_ms: i64,
    /// These two are only for people to look at, and do not outlast a restart.
    #[serde(skip)]
    last_timestamp: Option<i64>,
    #[serde(skip)]
    has_marker: bool,
}

/// What a partition knows of one producer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProducerState {
    pub id: i64,
    pub epoch: i16,
    /// `None` if it has written nothing in this epoch.
    pub last_sequence: Option<i32>,
    /// Of its last batch. After a restart, the time when that arrived.
    pub last_timestamp: i64,
    /// Whether one of its transactions has ended here since the log was opened.
    pub has_marker: bool,
    /// The first offset of its open transaction.
    pub open_since_offset: Option<i64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ProducerTable {
    by_id: BTreeMap<i64, ProducerEntry>,
    /// The first offset of each producer's open transaction.
    open: BTreeMap<i64, i64>,
    /// In the order of their markers.
    pub aborted: Vec<AbortedTransaction>,
}

/// Sequences wrap from 2^31-1 to 0.
fn advance(sequence: i32, by: i32) -> i32 {
    sequence.wrapping_add(by) & i32::MAX
}

impl ProducerTable {
    /// Decides whether a batch may follow. For a retry, returns the offset it was first given.
    pub fn check(&self, header: &BatchHeader) -> Result<Option<i64>, AppendError> {
        let producer = header.producer_id;
        let Some(known) = self.by_id.get(&producer) else {
            return Ok(None);
        };
        if header.producer_epoch < known.epoch {
            return Err(AppendError::StaleEpoch {
                producer,
                sent: header.producer_epoch,
                current: known.epoch,
            });
        }
        let sent = header.base_sequence;
        let mut expected = 0;
        if header.producer_epoch == known.epoch {
            let range = (sent, advance(sent, header.last_offset_delta));
            let mut batches = known.batches.iter();
            if let Some(first) = batches.find(|b| (b.first_sequence, b.last_sequence) == range) {
                return Ok(Some(first.base_offset));
            }
            expected = known
                .batches
                .back()
                .map_or(0, |last| advance(last.last_sequence, 1));
        }
        if sent != expected {
            return Err(AppendError::OutOfOrder {
                producer,
                sent,
                expected,
            });
        }
        if !header.is_transactional() && self.open.contains_key(&producer) {
            return Err(AppendError::TransactionOpen { producer });
        }
        Ok(None)
    }

    /// Accounts for a batch that is now in the log.
    pub fn track_batch(&mut self, header: &BatchHeader, is_abort_marker: bool, now_ms: i64) {
        let producer_id = header.producer_id;
        if producer_id < 0 {
            return;
        }
        let producer = self.by_id.entry(producer_id).or_default();
        producer.seen_ms = now_ms;
        producer.last_timestamp = Some(header.max_timestamp);
        producer.has_marker |= header.is_control();
        if header.producer_epoch > producer.epoch {
            producer.epoch = header.producer_epoch;
            producer.batches.clear();
        }
        if header.is_control() {
            let open_since = self.open.remove(&producer_id);
            if let Some(first_offset) = open_since
                && is_abort_marker
            {
                self.aborted.push(AbortedTransaction {
                    producer_id,
                    first_offset,
                    marker_offset: header.base_offset,
                    stable_offset: self.stable_offset(header.end_offset()),
                });
            }
            return;
        }
        if producer.batches.len() >= REMEMBERED_BATCHES {
            producer.batches.pop_front();
        }
        producer.batches.push_back(BatchSequence {
            first_sequence: header.base_sequence,
            last_sequence: advance(header.base_sequence, header.last_offset_delta),
            base_offset: header.base_offset,
        });
        if header.is_transactional() {
            self.open.entry(producer_id).or_insert(header.base_offset);
        }
    }

    pub fn state_of(&self, id: i64) -> Option<ProducerState> {
        self.by_id.get(&id).map(|producer| ProducerState {
            id,
            epoch: producer.epoch,
            last_sequence: producer.batches.back().map(|last| last.last_sequence),
            last_timestamp: producer.last_timestamp.unwrap_or(producer.seen_ms),
            has_marker: producer.has_marker,
            open_since_offset: self.open.get(&id).copied(),
        })
    }

    pub fn states(&self) -> impl Iterator<Item = ProducerState> {
        self.by_id.keys().filter_map(|id| self.state_of(*id))
    }

    /// The offset below which every transaction has ended.
    pub fn stable_offset(&self, end_offset: i64) -> i64 {
        self.open.values().copied().min().unwrap_or(end_offset)
    }

    /// The aborted transactions that overlap the offsets `from..to`.
    pub fn aborted_within(&self, from: i64, to: i64) -> Vec<AbortedTransaction> {
        let first = self
            .aborted
            .partition_point(|aborted| aborted.marker_offset < from);
        let mut overlapping = Vec::new();
        for aborted in &self.aborted[first..] {
            if aborted.first_offset < to {
                overlapping.push(*aborted);
            }
            if aborted.stable_offset >= to {
                break;
            }
        }
        overlapping
    }

    /// Forgets producers last seen before `cutoff_ms`, unless their transaction is open.
    pub fn expire(&mut self, cutoff_ms: i64) {
        self.by_id
            .retain(|id, producer| producer.seen_ms >= cutoff_ms || self.open.contains_key(id));
    }
}
