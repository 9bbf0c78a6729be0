//! A batch's way to the sink outside a run, for commands that preview, replay or audit.

use offtake_core::{Batch, FatalError, Partition, Processed};

use crate::chunk::Records;
use crate::{BadRecord, Encoder, Output, Processor};

pub struct DryRun(Records);

impl DryRun {
    /// Runs `batch` through the steps. `partitions` are by slot.
    pub fn new(
        batch: Batch,
        steps: &[Box<dyn Processor>],
        partitions: &[Partition],
    ) -> Result<Self, FatalError> {
        let mut processed: Option<Processed> = None;
        for step in steps {
            let input = processed.as_ref().map_or(&batch, |done| &done.batch);
            let next = step.begin(input, partitions)()?;
            processed = Some(next.after(processed));
        }
        Ok(Self(Records::new(batch, processed)))
    }

    /// The records as they were read, with the errors of those that are bad.
    pub fn read(&self) -> &Batch {
        &self.0.raw
    }

    /// What the steps made of them, which is what an output's indexes refer to.
    pub fn written(&self) -> &Batch {
        self.0.written()
    }

    /// The index in [`Self::read`] of the record that one of [`Self::written`] came from.
    pub fn origin(&self, written: usize) -> usize {
        self.0.origin(written)
    }

    /// Encodes the good records, and rejects those that cannot be.
    pub fn encode(&mut self, encoder: &dyn Encoder) -> Box<Output> {
        self.0.encode(encoder).0
    }

    pub fn reject(&mut self, found: Vec<BadRecord>) {
        for bad in found {
            self.0.reject(self.0.origin(bad.record), bad.error);
        }
    }
}
