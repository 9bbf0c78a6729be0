//! One of several sinks, with its type hidden so that sinks of any kinds can stand in a list.

use std::any::Any;

use offtake_core::{Batch, HistoryEntry, OffsetRange, Partition, Positions, Transform};

use crate::{
    Catalog, Commit, ConnectorError, EncodeStats, Encoder, Outcome, OutputOf, Part, PositionStore, Saved, Sink,
};

pub(crate) type AnyOutput = Box<dyn Any + Send>;
pub(crate) type AnyEncoder = Box<dyn Fn(&Batch, &mut EncodeStats) -> AnyOutput + Send + Sync>;

pub(crate) trait AnySink: Send {
    fn open(&mut self, positions: &Positions) -> Outcome<AnyEncoder>;
    fn commit(&mut self, commit: &Commit<'_, AnyOutput>) -> Outcome;
    fn store(&mut self) -> &mut dyn PositionStore;
    fn tick(&mut self) -> Outcome;
    fn close(&mut self) -> Outcome;
}

impl<S: Sink> AnySink for S
where
    S::Encoder: 'static,
{
    fn open(&mut self, positions: &Positions) -> Outcome<AnyEncoder> {
        let encoder = Sink::open(self, positions)?;
        Ok(Box::new(move |batch, stats| Box::new(encoder.encode(batch, stats))))
    }

    fn commit(&mut self, commit: &Commit<'_, AnyOutput>) -> Outcome {
        let parts: Vec<Part<'_, OutputOf<S>>> = commit
            .parts
            .iter()
            .map(|part| Part {
                batch: part.batch,
                output: part.output.downcast_ref().expect("a sink is given only what its own encoder made"),
            })
            .collect();
        Sink::commit(self, &Commit { parts: &parts, dead_letters: commit.dead_letters, ranges: commit.ranges })
    }

    fn store(&mut self) -> &mut dyn PositionStore {
        self.stores().pop().expect("a plan is exactly-once only if each of its sinks keeps positions")
    }

    fn tick(&mut self) -> Outcome {
        Sink::tick(self)
    }

    fn close(&mut self) -> Outcome {
        Sink::close(self)
    }
}

pub struct Branch {
    pub(crate) sink: Box<dyn AnySink>,
    pub(crate) transform: std::sync::Arc<dyn Transform>,
    /// What `--sink` calls it, if it has positions of its own.
    pub label: Option<String>,
    /// The sink's own positions, if it keeps any.
    pub(crate) positions: Positions,
    /// Whether it has written the commit that is being tried.
    pub(crate) is_done: bool,
    /// By partition, the end of what it wrote of commits that others have yet to finish.
    pub(crate) ahead: std::collections::BTreeMap<Partition, i64>,
}

impl Branch {
    pub fn new<S: Sink + 'static>(sink: S, transform: impl Transform + 'static) -> Self {
        Self {
            sink: Box::new(sink),
            transform: std::sync::Arc::new(transform),
            label: None,
            positions: Positions::new(),
            is_done: false,
            ahead: Default::default(),
        }
    }

    /// A way out of this sink's failure must leave the others alone.
    pub(crate) fn own(&self, error: ConnectorError) -> ConnectorError {
        match (error, &self.label) {
            (ConnectorError::Fatal(failure), Some(label)) => ConnectorError::Fatal(failure.with_flag("--sink", label)),
            (error, _) => error,
        }
    }
}

/// The sink's own store. The branch follows its positions, to pass over the records that the sink has.
impl PositionStore for Branch {
    fn catalog(&mut self, known: &[Partition]) -> Outcome<Option<Catalog>> {
        self.sink.store().catalog(known)
    }

    fn select(&mut self, number: u32) {
        self.sink.store().select(number);
    }

    fn read(&mut self, known: &[Partition]) -> Outcome<Saved> {
        self.sink.store().read(known)
    }

    fn is_target_empty(&mut self, partitions: &[Partition]) -> Outcome<bool> {
        self.sink.store().is_target_empty(partitions)
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        self.ahead.clear();
        self.positions = self.sink.store().claim(seeds, mine)?;
        Ok(self.positions.clone())
    }

    fn save(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.sink.store().save(ranges)?;
        OffsetRange::apply_all(&mut self.positions, ranges);
        Ok(())
    }

    fn reset(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.sink.store().reset(ranges)
    }

    fn adopt(&mut self, former: &str, number: u32, known: &[Partition]) -> Outcome {
        self.sink.store().adopt(former, number, known)
    }

    fn history(&mut self, limit: usize) -> Outcome<Option<Vec<HistoryEntry>>> {
        self.sink.store().history(limit)
    }

    fn renew(&mut self) -> Outcome {
        self.sink.store().renew().map_err(|error| self.own(error))
    }

    fn release(&mut self) {
        self.sink.store().release();
    }

    fn is_shared(&self) -> bool {
        true
    }
}
