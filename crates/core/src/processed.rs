//! What a step or a transform makes of a batch, with the way back from each output to its record.

use std::sync::Arc;

use offtake_schema::Type;

use crate::{Batch, Partition, Record, RecordError};

/// What a step made of a batch.
#[derive(Default)]
pub struct Processed {
    /// Each output has the stamp of the record that it came from.
    pub batch: Batch,
    /// That record's index, for each output. They never decrease.
    pub origins: Vec<usize>,
    /// Records that failed, by index. They have no outputs.
    pub rejects: Vec<(usize, RecordError)>,
}

impl Processed {
    /// Adds an output that is `record` with another value. It keeps its types only with its own.
    pub fn push(&mut self, record: &Record<'_>, value: Option<&[u8]>) {
        let types = record.types.filter(|_| value == record.value);
        self.push_typed(record, value, types.cloned());
    }

    /// As [`Self::push`], with the output's [`Record::types`].
    pub fn push_typed(
        &mut self,
        record: &Record<'_>,
        value: Option<&[u8]>,
        types: Option<Arc<Type>>,
    ) {
        self.origins.push(record.index);
        self.batch.push(record.meta, record.key, value);
        self.batch.push_types(types);
        record
            .headers
            .for_each(|(name, value)| self.batch.push_header(name, value));
    }

    /// For what was made of the outputs of an `earlier` step. It then leads back to that step's
    /// records.
    pub fn after(mut self, earlier: Option<Self>) -> Self {
        if let Some(earlier) = earlier {
            let rejected = self.rejects.iter_mut().map(|(index, _)| index);
            for index in self.origins.iter_mut().chain(rejected) {
                *index = earlier.origins[*index];
            }
            self.rejects.extend(earlier.rejects);
        }
        self
    }

    /// How many of the `records` that it was made of have neither an output nor an error.
    pub fn dropped(&self, records: usize) -> u64 {
        let with_outputs = self.origins.chunk_by(|one, next| one == next).count();
        records.saturating_sub(with_outputs + self.rejects.len()) as u64
    }

    pub fn memory(&self) -> usize {
        let rejects = self.rejects.iter().map(|(_, error)| error.memory());
        self.batch.memory() + self.origins.capacity() * size_of::<usize>() + rejects.sum::<usize>()
    }
}

/// Chooses and rewrites the records of one sink.
///
/// It keeps their order and has no side effects, since it may be given a record several times.
pub trait Transform: Send + Sync {
    /// `records` are those to consider. Each output's origin is its record's index.
    fn apply(
        &self,
        records: &mut dyn Iterator<Item = Record<'_>>,
        partitions: &[Partition],
    ) -> Processed;
}
