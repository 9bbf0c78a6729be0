//! Checks fetched batches and unpacks them, a few records at a time. However far a batch expands,
//! no more of it is in memory than its reader asks for.

use std::cmp::Reverse;
use std::collections::{HashSet, VecDeque};

use bytes::Bytes;
use offtake_core::{Batch, Partition, RecordMetadata};
use offtake_wire::batch::{BatchError, BatchHeader, RecordBatch, RecordStream};

use super::PartitionStart;
use super::inbox::Part;
use crate::protocol::AbortedTransaction;
use crate::{ReadCause, ReadError};

/// How far a partition has been handed over.
struct Progress {
    partition: Partition,
    next: i64,
    end: i64,
}

/// What is left of a part.
struct OpenPart {
    slot: usize,
    batches: Bytes,
    /// Those that begin in a later batch, the first of them at the end.
    aborted_later: Vec<AbortedTransaction>,
    /// The producers that are within an aborted transaction.
    aborting: HashSet<i64>,
}

impl OpenPart {
    /// Takes the next batch. Its body is `None` if its records are not for readers.
    fn next_batch(&mut self) -> Result<(BatchHeader, Option<Bytes>), BatchError> {
        let header = BatchHeader::parse(&self.batches)?;
        let whole = self.batches.split_to(header.size.min(self.batches.len()));
        let batch = RecordBatch::take(&mut &whole[..])?;
        let has_begun = |next: &mut AbortedTransaction| next.first_offset < header.end_offset();
        while let Some(aborted) = self.aborted_later.pop_if(has_begun) {
            self.aborting.insert(aborted.producer_id);
        }
        if batch.is_abort_marker()? {
            self.aborting.remove(&header.producer_id);
        }
        let is_aborted = header.is_transactional() && self.aborting.contains(&header.producer_id);
        let is_for_readers = !header.is_control() && !is_aborted && header.record_count > 0;
        Ok((header, is_for_readers.then(|| whole.slice_ref(batch.body))))
    }
}

struct OpenBatch {
    slot: usize,
    header: BatchHeader,
    records: RecordStream,
}

pub(super) struct Unpacker {
    /// By slot.
    progress: Vec<Progress>,
    unfinished: usize,
    /// They take turns, a batch at a time.
    parts: VecDeque<OpenPart>,
    batch: Option<OpenBatch>,
}

impl Unpacker {
    pub fn new(starts: &[PartitionStart]) -> Self {
        let progress = |start: &PartitionStart| Progress {
            partition: start.partition.clone(),
            next: start.offset,
            end: start.end,
        };
        Self {
            progress: starts.iter().map(progress).collect(),
            unfinished: starts.iter().filter(|it| it.offset < it.end).count(),
            parts: VecDeque::new(),
            batch: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.batch.is_none()
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    /// By slot, the next to be handed over.
    pub fn offsets(&self) -> impl Iterator<Item = i64> {
        self.progress.iter().map(|progress| progress.next)
    }

    pub fn begin(&mut self, parts: Vec<Part>) {
        for mut part in parts {
            part.aborted
                .sort_by_key(|aborted| Reverse(aborted.first_offset));
            self.parts.push_back(OpenPart {
                slot: part.slot,
                batches: part.batches,
                aborted_later: part.aborted,
                aborting: HashSet::new(),
            });
        }
    }

    pub fn unpack(
        &mut self,
        out: &mut Batch,
        is_full: impl Fn(&Batch) -> bool,
    ) -> Result<(), ReadError> {
        while !is_full(out) {
            let (slot, step) = if let Some(batch) = self.batch.take() {
                (batch.slot, self.take_records(batch, out, &is_full))
            } else if let Some(part) = self.parts.pop_front() {
                (part.slot, self.open_batch(part, out))
            } else {
                break;
            };
            step.map_err(|error| ReadError {
                partition: self.progress[slot].partition.clone(),
                offset: self.progress[slot].next,
                cause: ReadCause::from(error),
            })?;
        }
        Ok(())
    }

    fn open_batch(&mut self, mut part: OpenPart, out: &mut Batch) -> Result<(), BatchError> {
        let (slot, (header, body)) = (part.slot, part.next_batch()?);
        if !part.batches.is_empty() {
            self.parts.push_back(part);
        }
        match body {
            Some(body) => {
                self.batch = Some(OpenBatch {
                    slot,
                    header,
                    records: RecordStream::new(header, body)?,
                });
            }
            None => self.pass(slot, &header, out),
        }
        Ok(())
    }

    fn take_records(
        &mut self,
        mut batch: OpenBatch,
        out: &mut Batch,
        is_full: impl Fn(&Batch) -> bool,
    ) -> Result<(), BatchError> {
        let progress = &mut self.progress[batch.slot];
        while let Some(record) = batch.records.next_record()? {
            let offset = batch.header.offset_of(&record);
            if offset >= progress.end {
                break;
            }
            // A fetch starts at the beginning of the batch that holds its offset.
            if offset < progress.next {
                continue;
            }
            let meta = RecordMetadata {
                slot: batch.slot as u32,
                leader_epoch: batch.header.leader_epoch,
                offset,
                timestamp_ms: record.timestamp,
            };
            out.push(meta, record.key, record.value);
            for (name, value) in record.headers() {
                out.push_header(name, value);
            }
            progress.next = offset + 1;
            if progress.next == progress.end {
                self.unfinished -= 1;
                return Ok(());
            }
            if is_full(out) {
                self.batch = Some(batch);
                return Ok(());
            }
        }
        self.pass(batch.slot, &batch.header, out);
        Ok(())
    }

    /// Moves to the end of a batch, past markers and what compaction or an abort has taken.
    fn pass(&mut self, slot: usize, header: &BatchHeader, out: &mut Batch) {
        let progress = &mut self.progress[slot];
        let reached = header.end_offset().min(progress.end);
        if reached > progress.next {
            progress.next = reached;
            out.mark(slot as u32, reached, header.leader_epoch);
            self.unfinished -= usize::from(reached == progress.end);
        }
    }
}

/// For fuzzing. Takes `bytes` as a partition's share of a response, and returns how many records
/// they hold, unless they are refused.
pub fn unpack_for_fuzzing(bytes: &[u8]) -> Option<usize> {
    let mut unpacker = Unpacker::new(&[PartitionStart {
        partition: Partition::new("", 0),
        topic_id: String::new(),
        offset: 0,
        leader_epoch: 0,
        end: i64::MAX,
    }]);
    unpacker.begin(vec![Part {
        slot: 0,
        batches: Bytes::copy_from_slice(bytes),
        aborted: vec![AbortedTransaction {
            producer_id: 2,
            first_offset: 0,
        }],
    }]);
    let mut records = 0;
    while !unpacker.is_empty() {
        let mut out = Batch::default();
        unpacker.unpack(&mut out, |out| out.bytes() > 4096).ok()?;
        records += out.len();
    }
    Some(records)
}
