//! A chunk on its way to the sink: as it was read, as the steps left it, and encoded.

use std::sync::Arc;

use offtake_core::{Batch, CauseCode, Processed, RecordError};
use parking_lot::RwLock;

use crate::{EncodeStats, Encoder};

/// A record lands with all of its outputs, or is rejected with all of them.
#[derive(Default)]
pub(crate) struct Records {
    /// Positions and dead letters come from this.
    pub raw: Batch,
    processed: Option<Processed>,
}

impl Records {
    pub fn new(raw: Batch, processed: Option<Processed>) -> Self {
        let mut records = Self { raw, processed };
        records.clear_rejections();
        records
    }

    /// What the sink is to write.
    pub fn written(&self) -> &Batch {
        self.processed.as_ref().map_or(&self.raw, |processed| &processed.batch)
    }

    /// `index` is into [`Self::written`]. Returns whether other outputs fall with it.
    pub fn reject(&mut self, index: usize, error: RecordError) -> bool {
        self.reject_raw(self.processed.as_ref().map_or(index, |processed| processed.origins[index]), error) > 1
    }

    /// As [`Self::reject`], for an output that the target has refused.
    pub fn refuse(&mut self, index: usize, error: RecordError) {
        self.refuse_raw(self.processed.as_ref().map_or(index, |processed| processed.origins[index]), error);
    }

    /// As [`Self::refuse`], where `index` is into `raw`.
    pub fn refuse_raw(&mut self, index: usize, error: RecordError) {
        self.raw.mark_refused(index);
        self.reject_raw(index, error);
    }

    /// Returns how many outputs the record has.
    fn reject_raw(&mut self, index: usize, error: RecordError) -> usize {
        self.raw.reject(index, error.clone());
        let Some(Processed { batch, origins, .. }) = &mut self.processed else { return 1 };
        let outputs =
            origins.partition_point(|&origin| origin < index)..origins.partition_point(|&origin| origin <= index);
        outputs.map(|output| batch.reject(output, RecordError::new(CauseCode::Step, ""))).count()
    }

    /// Takes back the sink's rejections, for when it has changed shape. Those of the steps stand.
    pub fn clear_rejections(&mut self) {
        self.raw.clear_rejections();
        let Some(processed) = &mut self.processed else { return };
        processed.batch.clear_rejections();
        for (index, error) in processed.rejects.clone() {
            self.reject_raw(index, error);
        }
    }

    /// Goes round again if a rejected output takes others, already encoded, with it.
    pub fn encode<E: Encoder>(&mut self, encoder: &E) -> (E::Output, EncodeStats) {
        loop {
            let mut stats = EncodeStats::default();
            let output = encoder.encode(self.written(), &mut stats);
            let mut is_widened = false;
            for (index, error) in stats.rejects.drain(..) {
                is_widened |= self.reject(index, error);
            }
            if !is_widened {
                return (output, stats);
            }
        }
    }

    /// Keeps the first `length` records, of which there must be more, and returns the rest.
    fn split_off(&mut self, length: usize) -> Self {
        let processed = self.processed.as_mut().map(|Processed { batch, origins, rejects }| {
            let outputs = origins.partition_point(|&origin| origin < length);
            Processed {
                batch: if outputs < batch.len() { batch.split_off(outputs) } else { Batch::default() },
                origins: origins.drain(outputs..).map(|origin| origin - length).collect(),
                rejects: rejects
                    .extract_if(.., |(index, _)| *index >= length)
                    .map(|(index, error)| (index - length, error))
                    .collect(),
            }
        });
        Self { raw: self.raw.split_off(length), processed }
    }

    pub fn truncate(&mut self, length: usize) {
        self.raw.truncate(length);
        if let Some(Processed { batch, origins, rejects }) = &mut self.processed {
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
    /// Sorted by slot. The workers find these, since the database stands idle while the committer does anything.
    fn progress(&self) -> Vec<ChunkProgress> {
        fn of(progress: &mut Vec<ChunkProgress>, slot: u32) -> &mut ChunkProgress {
            let slot = slot as usize;
            let index = progress.binary_search_by_key(&slot, |reach| reach.slot).unwrap_or_else(|index| {
                progress.insert(index, ChunkProgress { slot, ..ChunkProgress::default() });
                index
            });
            &mut progress[index]
        }
        let mut progress = Vec::new();
        for (slot, offset, leader_epoch) in self.raw.next_offsets() {
            let reach = of(&mut progress, slot);
            if offset > reach.offset {
                (reach.offset, reach.leader_epoch) = (offset, leader_epoch);
            }
        }
        for meta in self.raw.metadata() {
            let reach = of(&mut progress, meta.slot);
            (reach.records, reach.timestamp_ms) = (reach.records + 1, meta.timestamp_ms);
        }
        self.raw.bad_records().for_each(|(record, _)| of(&mut progress, record.meta.slot).bad_records += 1);
        for record in self.written().good_records().filter(|record| record.value.is_some()) {
            of(&mut progress, record.meta.slot).delivers = true;
        }
        progress
    }
}

pub(crate) struct Encoded<E: Encoder> {
    pub records: Records,
    pub progress: Vec<ChunkProgress>,
    pub output: E::Output,
    pub stats: EncodeStats,
    pub encoder: Arc<E>,
}

impl<E: Encoder> Encoded<E> {
    pub fn new(mut records: Records, encoder: Arc<E>) -> Self {
        let (output, stats) = records.encode(encoder.as_ref());
        Self { progress: records.progress(), records, output, stats, encoder }
    }

    /// As [`Records::split_off`].
    pub fn split_off(&mut self, length: usize) -> Self {
        let rest = Self::new(self.records.split_off(length), self.encoder.clone());
        self.encode_again(self.encoder.clone());
        rest
    }

    pub fn encode_again(&mut self, encoder: Arc<E>) {
        *self = Self::new(std::mem::take(&mut self.records), encoder);
    }
}

/// The encoder in force, which the committer replaces when the target changes shape.
pub(crate) struct CurrentEncoder<E>(RwLock<Arc<E>>);

impl<E> CurrentEncoder<E> {
    pub fn new(encoder: E) -> Self {
        Self(RwLock::new(Arc::new(encoder)))
    }

    pub fn get(&self) -> Arc<E> {
        self.0.read().clone()
    }

    pub fn replace(&self, encoder: E) {
        *self.0.write() = Arc::new(encoder);
    }
}
