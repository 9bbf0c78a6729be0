//! A chunk is the piece of a batch that one worker handles. This is its way to the sink: as it was
//! read, as the steps left it, and encoded.

use std::ops::Range;
use std::sync::Arc;

use offtake_core::{Batch, CauseCode, ErrorPolicy, OnError, Processed, Record, RecordError};
use parking_lot::RwLock;

use crate::{EncodeStats, Encoder, Output, Part};

/// A record lands with all of its outputs, or is rejected with all of them.
#[derive(Default)]
pub(crate) struct Records {
    /// Positions and dead letters come from this.
    pub raw: Batch,
    processed: Option<Processed>,
}

impl Records {
    pub fn new(raw: Batch, mut processed: Option<Processed>) -> Self {
        if let Some(processed) = &mut processed {
            processed.batch.trim();
        }
        let mut records = Self { raw, processed };
        records.clear_rejections();
        records
    }

    /// What the sink is to write.
    pub fn written(&self) -> &Batch {
        self.processed
            .as_ref()
            .map_or(&self.raw, |processed| &processed.batch)
    }

    /// The index into `raw` of the record that an output came from.
    pub fn origin(&self, output: usize) -> usize {
        self.processed
            .as_ref()
            .map_or(output, |processed| processed.origins[output])
    }

    /// The indexes into [`Self::written`] of what the steps made of a record.
    fn outputs(&self, index: usize) -> Range<usize> {
        let Some(Processed { origins, .. }) = &self.processed else {
            return index..index + 1;
        };
        origins.partition_point(|&origin| origin < index)
            ..origins.partition_point(|&origin| origin <= index)
    }

    /// Rejects a record of `raw`, with all of its outputs.
    pub fn reject(&mut self, index: usize, error: RecordError) {
        let outputs = self.outputs(index);
        if let Some(processed) = &mut self.processed {
            // Only the error of the record as it was read is ever shown.
            outputs.for_each(|output| {
                processed
                    .batch
                    .reject(output, RecordError::new(CauseCode::StepFailed, ""))
            });
        }
        self.raw.reject(index, error);
    }

    /// As [`Self::reject`], for a record that the target has refused.
    pub fn refuse(&mut self, index: usize, error: RecordError) {
        self.raw.mark_refused(index);
        self.reject(index, error);
    }

    /// Takes back the sink's rejections, for when its schema has changed. Those of the steps stand.
    pub fn clear_rejections(&mut self) {
        self.raw.clear_rejections();
        let Some(processed) = &mut self.processed else {
            return;
        };
        processed.batch.clear_rejections();
        for (index, error) in processed.rejects.clone() {
            self.reject(index, error);
        }
    }

    /// Goes round again if a rejected output takes others, already encoded, with it.
    pub fn encode(&mut self, encoder: &dyn Encoder) -> (Box<Output>, EncodeStats) {
        loop {
            let mut stats = EncodeStats::default();
            let output = encoder.encode(self.written(), &mut stats);
            let mut takes_others = false;
            for (rejected, error) in stats.rejects.drain(..) {
                let index = self.origin(rejected);
                takes_others |= self.outputs(index).len() > 1;
                self.reject(index, error);
            }
            if !takes_others {
                let steps = self.processed.as_ref();
                stats.dropped += steps.map_or(0, |steps| steps.dropped(self.raw.len()));
                return (output, stats);
            }
        }
    }

    /// Keeps the first `length` records, of which there must be more, and returns the rest.
    fn split_off(&mut self, length: usize) -> Self {
        let processed = self.processed.as_mut().map(
            |Processed {
                 batch,
                 origins,
                 rejects,
             }| {
                let outputs = origins.partition_point(|&origin| origin < length);
                Processed {
                    batch: if outputs < batch.len() {
                        batch.split_off(outputs)
                    } else {
                        Batch::default()
                    },
                    origins: origins
                        .drain(outputs..)
                        .map(|origin| origin - length)
                        .collect(),
                    rejects: rejects
                        .extract_if(.., |(index, _)| *index >= length)
                        .map(|(index, error)| (index - length, error))
                        .collect(),
                }
            },
        );
        Self {
            raw: self.raw.split_off(length),
            processed,
        }
    }

    pub fn truncate(&mut self, length: usize) {
        self.raw.truncate(length);
        if let Some(Processed {
            batch,
            origins,
            rejects,
        }) = &mut self.processed
        {
            origins.retain(|&origin| origin < length);
            rejects.retain(|(index, _)| *index < length);
            batch.truncate(origins.len());
        }
    }
}

/// How far a chunk gets in one partition.
#[derive(Default)]
pub(crate) struct ChunkProgress {
    pub slot: usize,
    /// Where to fetch next.
    pub offset: i64,
    pub leader_epoch: i32,
    pub records: u64,
    pub bad_records: u64,
    /// Whether the sink gets a value.
    pub delivers: bool,
    /// Of the last record.
    pub timestamp_ms: i64,
}

impl Records {
    /// Sorted by slot. The workers find these, since the database stands idle while the committer
    /// does anything.
    fn progress(&self, stats: &EncodeStats) -> Vec<ChunkProgress> {
        fn of(progress: &mut Vec<ChunkProgress>, slot: u32) -> &mut ChunkProgress {
            let slot = slot as usize;
            let index = progress
                .binary_search_by_key(&slot, |entry| entry.slot)
                .unwrap_or_else(|index| {
                    progress.insert(
                        index,
                        ChunkProgress {
                            slot,
                            ..ChunkProgress::default()
                        },
                    );
                    index
                });
            &mut progress[index]
        }
        let mut progress = Vec::new();
        for (slot, offset, leader_epoch) in self.raw.next_offsets() {
            let entry = of(&mut progress, slot);
            if offset > entry.offset {
                entry.offset = offset;
                entry.leader_epoch = leader_epoch;
            }
        }
        for meta in self.raw.metadata() {
            let entry = of(&mut progress, meta.slot);
            entry.records += 1;
            entry.timestamp_ms = meta.timestamp_ms;
        }
        self.raw
            .bad_records()
            .for_each(|(record, _)| of(&mut progress, record.meta.slot).bad_records += 1);
        for record in self
            .written()
            .good_records()
            .filter(|record| record.value.is_some())
        {
            of(&mut progress, record.meta.slot).delivers = true;
        }
        for entry in &mut progress {
            let slot = entry.slot as u32;
            entry.delivers &= stats.slots_without_output.binary_search(&slot).is_err();
        }
        progress
    }
}

/// A chunk that is ready for the sink.
pub(crate) struct EncodedChunk {
    pub records: Records,
    pub progress: Vec<ChunkProgress>,
    pub output: Box<Output>,
    pub stats: EncodeStats,
    /// The one that made `output`.
    pub encoder: Arc<dyn Encoder>,
}

impl EncodedChunk {
    pub fn new(mut records: Records, encoder: Arc<dyn Encoder>) -> Self {
        let (output, stats) = records.encode(encoder.as_ref());
        Self {
            progress: records.progress(&stats),
            records,
            output,
            stats,
            encoder,
        }
    }

    /// How many records were read.
    pub fn len(&self) -> usize {
        self.records.raw.len()
    }

    /// What its records take, in all their forms.
    pub fn memory(&self) -> usize {
        let Records { raw, processed } = &self.records;
        raw.memory() + processed.as_ref().map_or(0, Processed::memory) + self.stats.memory
    }

    /// Whether the sink or its encoder has rejected a record.
    pub fn has_rejections(&self) -> bool {
        self.records.written().bad_records().next().is_some()
    }

    pub fn as_part(&self) -> Part<'_> {
        Part {
            batch: self.records.written(),
            output: self.output.as_ref(),
        }
    }

    /// As [`Records::split_off`].
    pub fn split_off(&mut self, length: usize) -> Self {
        let rest = Self::new(self.records.split_off(length), self.encoder.clone());
        self.encode_again();
        rest
    }

    /// For when its records or its encoder have changed.
    pub fn encode_again(&mut self) {
        *self = Self::new(std::mem::take(&mut self.records), self.encoder.clone());
    }
}

pub(crate) struct RejectedRecord<'a> {
    pub record: Record<'a>,
    pub error: &'a RecordError,
    /// Or else it is skipped.
    pub is_dead_letter: bool,
}

/// The bad records of `chunks`, in order.
pub(crate) fn bad_records(
    chunks: &[EncodedChunk],
    policy: ErrorPolicy,
) -> impl Iterator<Item = RejectedRecord<'_>> {
    chunks
        .iter()
        .map(|chunk| &chunk.records.raw)
        .flat_map(move |batch| {
            batch.bad_records().map(move |(record, error)| {
                let is_dead_letter =
                    policy.action(batch.is_refused(record.index)) == OnError::DeadLetter;
                RejectedRecord {
                    record,
                    error,
                    is_dead_letter,
                }
            })
        })
}

/// The encoder in force, which the committer replaces when the target's schema changes.
pub(crate) struct CurrentEncoder(RwLock<Arc<dyn Encoder>>);

impl CurrentEncoder {
    pub fn new(encoder: Box<dyn Encoder>) -> Self {
        Self(RwLock::new(encoder.into()))
    }

    pub fn get(&self) -> Arc<dyn Encoder> {
        self.0.read().clone()
    }

    pub fn replace(&self, encoder: Box<dyn Encoder>) {
        *self.0.write() = encoder.into();
    }
}
