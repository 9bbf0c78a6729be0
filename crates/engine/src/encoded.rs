//! A chunk on its way to the sink: as it was read, as the steps left it, and encoded.

use std::sync::Arc;

use offtake_model::{Batch, Processed};
use parking_lot::RwLock;

use crate::{Encoder, Tally};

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
        records.pardon();
        records
    }

    /// What the sink is to write.
    pub fn written(&self) -> &Batch {
        self.processed.as_ref().map_or(&self.raw, |processed| &processed.batch)
    }

    /// `index` is into [`Self::written`]. Returns whether other outputs fall with it.
    pub fn reject(&mut self, index: usize, error: String) -> bool {
        self.reject_raw(self.processed.as_ref().map_or(index, |processed| processed.origins[index]), error) > 1
    }

    /// As [`Self::reject`], for an output that the target has refused.
    pub fn refuse(&mut self, index: usize, error: String) {
        self.refuse_raw(self.processed.as_ref().map_or(index, |processed| processed.origins[index]), error);
    }

    /// As [`Self::refuse`], where `index` is into `raw`.
    pub fn refuse_raw(&mut self, index: usize, error: String) {
        self.raw.mark_refused(index);
        self.reject_raw(index, error);
    }

    /// Returns how many outputs the record has.
    fn reject_raw(&mut self, index: usize, error: String) -> usize {
        self.raw.reject(index, error);
        let Some(Processed { batch, origins, .. }) = &mut self.processed else { return 1 };
        let outputs =
            origins.partition_point(|&origin| origin < index)..origins.partition_point(|&origin| origin <= index);
        outputs.map(|output| batch.reject(output, String::new())).count()
    }

    /// Takes back the sink's rejections, for when it has changed shape. Those of the steps stand.
    pub fn pardon(&mut self) {
        self.raw.pardon();
        let Some(processed) = &mut self.processed else { return };
        processed.batch.pardon();
        for (index, error) in processed.rejects.clone() {
            self.reject_raw(index, error);
        }
    }

    /// Goes round again if a rejected output takes others, already encoded, with it.
    pub fn encode<E: Encoder>(&mut self, encoder: &E) -> (E::Output, Tally) {
        loop {
            let mut tally = Tally::default();
            let output = encoder.encode(self.written(), &mut tally);
            let mut is_widened = false;
            for (index, error) in tally.rejects.drain(..) {
                is_widened |= self.reject(index, error);
            }
            if !is_widened {
                return (output, tally);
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
pub(crate) struct Reach {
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
    fn reaches(&self) -> Vec<Reach> {
        fn of(reaches: &mut Vec<Reach>, slot: u32) -> &mut Reach {
            let slot = slot as usize;
            let index = reaches.binary_search_by_key(&slot, |reach| reach.slot).unwrap_or_else(|index| {
                reaches.insert(index, Reach { slot, ..Reach::default() });
                index
            });
            &mut reaches[index]
        }
        let mut reaches = Vec::new();
        for (slot, offset, leader_epoch) in self.raw.reaches() {
            let reach = of(&mut reaches, slot);
            if offset > reach.offset {
                (reach.offset, reach.leader_epoch) = (offset, leader_epoch);
            }
        }
        for stamp in self.raw.stamps() {
            let reach = of(&mut reaches, stamp.slot);
            (reach.records, reach.timestamp_ms) = (reach.records + 1, stamp.timestamp_ms);
        }
        self.raw.bad_records().for_each(|(record, _)| of(&mut reaches, record.stamp.slot).bad_records += 1);
        for record in self.written().good_records().filter(|record| record.value.is_some()) {
            of(&mut reaches, record.stamp.slot).delivers = true;
        }
        reaches
    }
}

pub(crate) struct Encoded<E: Encoder> {
    pub records: Records,
    pub reaches: Vec<Reach>,
    pub output: E::Output,
    pub tally: Tally,
    pub encoder: Arc<E>,
}

impl<E: Encoder> Encoded<E> {
    pub fn new(mut records: Records, encoder: Arc<E>) -> Self {
        let (output, tally) = records.encode(encoder.as_ref());
        Self { reaches: records.reaches(), records, output, tally, encoder }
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
