//! One of several sinks, with the transform that chooses its records and what the fan-out must know
//! of its progress.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use offtake_core::{FatalError, HistoryEntry, OffsetRange, Partition, Positions, Transform};

use crate::{Catalog, ConnectorError, Outcome, PositionStore, Saved, Sink};

pub struct Branch {
    pub(crate) sink: Box<dyn Sink>,
    pub(crate) transform: Arc<dyn Transform>,
    /// What `--sink` calls it, if it has positions of its own.
    pub label: Option<String>,
    /// The sink's own positions, if it keeps any.
    pub(crate) positions: Positions,
    /// Whether it has committed the batch that is being tried.
    pub(crate) is_done: bool,
    /// By partition, the end of what it has committed of batches that others have yet to finish.
    pub(crate) ahead: BTreeMap<Partition, i64>,
    /// Set while it has a transaction open.
    pub(crate) written: Option<Uncommitted>,
}

#[derive(Default)]
pub(crate) struct Uncommitted {
    /// By partition, the offset after the last record that the sink was given.
    pub ends: BTreeMap<Partition, i64>,
    /// The partitions of which something has reached its target.
    pub with_output: BTreeSet<Partition>,
}

impl Branch {
    pub fn new(sink: Box<dyn Sink>, transform: impl Transform + 'static) -> Self {
        Self {
            sink,
            transform: Arc::new(transform),
            label: None,
            positions: Positions::new(),
            is_done: false,
            ahead: BTreeMap::new(),
            written: None,
        }
    }

    /// Adds `--sink` to the commands that an error suggests, since they must leave the other sinks
    /// alone.
    pub(crate) fn labelled(&self, error: ConnectorError) -> ConnectorError {
        match (error, &self.label) {
            (ConnectorError::Fatal(error), Some(label)) => {
                ConnectorError::Fatal(error.with_flag("--sink", label))
            }
            (error, _) => error,
        }
    }

    fn store(&mut self) -> Outcome<&mut dyn PositionStore> {
        let missing = || {
            FatalError::failed(
                "a sink that should keep positions has no store, which is a fault in Offtake",
            )
        };
        Ok(self.sink.stores().pop().ok_or_else(missing)?)
    }
}

/// The sink's own store. The branch follows its positions, to pass over the records that the sink
/// has.
impl PositionStore for Branch {
    fn catalog(&mut self, known: &[Partition]) -> Outcome<Option<Catalog>> {
        self.store()?.catalog(known)
    }

    fn select(&mut self, number: u32) {
        self.sink
            .stores()
            .into_iter()
            .for_each(|store| store.select(number));
    }

    fn read(&mut self, known: &[Partition]) -> Outcome<Saved> {
        self.store()?.read(known)
    }

    fn is_target_empty(&mut self, partitions: &[Partition]) -> Outcome<bool> {
        self.store()?.is_target_empty(partitions)
    }

    fn check_output(&mut self, positions: &Positions) -> Outcome {
        self.store()?.check_output(positions)
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        self.ahead.clear();
        self.positions = self.store()?.claim(seeds, mine)?;
        Ok(self.positions.clone())
    }

    fn save(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.store()?.save(ranges)?;
        OffsetRange::apply_all(&mut self.positions, ranges);
        Ok(())
    }

    fn reset(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.store()?.reset(ranges)
    }

    fn adopt(&mut self, former: &str, number: u32, known: &[Partition]) -> Outcome {
        self.store()?.adopt(former, number, known)
    }

    fn history(&mut self, limit: usize) -> Outcome<Option<Vec<HistoryEntry>>> {
        self.store()?.history(limit)
    }

    fn renew(&mut self) -> Outcome {
        self.store()?.renew().map_err(|error| self.labelled(error))
    }

    fn release(&mut self) {
        self.sink
            .stores()
            .into_iter()
            .for_each(|store| store.release());
    }

    fn is_shared(&self) -> bool {
        true
    }
}
