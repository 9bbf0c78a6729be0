//! Runs a chunk through the `process` steps, and keeps track of which record each output came from.

use offtake_core::{Batch, FatalError, Partition, Processed};
use parking_lot::{Condvar, Mutex};

/// The part of a step's work on one batch that may run beside that on other batches.
pub type Pending<'a> = Box<dyn FnOnce() -> Result<Processed, FatalError> + 'a>;

/// One `process` step.
///
/// - Outputs keep the order of their records, and each names the record that it came from.
/// - A record that the step fails on is rejected and has no outputs. An error of the whole call
///   ends the run.
/// - A batch may come again in a later session, so side effects can repeat.
pub trait Processor: Send + Sync {
    /// Called for one batch after another, in reading order. What it returns is run by the workers
    /// side by side.
    fn begin<'a>(&'a self, batch: &'a Batch, partitions: &'a [Partition]) -> Pending<'a>;
}

/// Lets chunks through in the order of their numbers.
#[derive(Default)]
struct OrderGate {
    next: Mutex<u64>,
    advanced: Condvar,
}

impl OrderGate {
    fn pass<T>(&self, number: u64, step: impl FnOnce() -> T) -> T {
        let mut next = self.next.lock();
        self.advanced.wait_while(&mut next, |next| *next != number);
        *next += 1;
        self.advanced.notify_all();
        step()
    }
}

/// One session's steps.
pub(crate) struct Chain<'a> {
    steps: Vec<(&'a dyn Processor, OrderGate)>,
    partitions: &'a [Partition],
}

/// The steps that a chunk has yet to pass. However it ends, it must not hold up those behind it.
struct Remaining<'a> {
    steps: std::slice::Iter<'a, (&'a dyn Processor, OrderGate)>,
    number: u64,
}

impl Drop for Remaining<'_> {
    fn drop(&mut self) {
        self.steps
            .by_ref()
            .for_each(|(_, gate)| gate.pass(self.number, || ()));
    }
}

impl<'a> Chain<'a> {
    pub fn new(steps: &'a [Box<dyn Processor>], partitions: &'a [Partition]) -> Self {
        Self {
            steps: steps
                .iter()
                .map(|step| (step.as_ref(), OrderGate::default()))
                .collect(),
            partitions,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn skip(&self, number: u64) {
        drop(Remaining {
            steps: self.steps.iter(),
            number,
        });
    }

    /// `None` if there are no steps. Each number from 0 on must be run or skipped.
    pub fn run(&self, number: u64, raw: &Batch) -> Result<Option<Processed>, FatalError> {
        let mut remaining = Remaining {
            steps: self.steps.iter(),
            number,
        };
        let mut done: Option<Processed> = None;
        for (step, gate) in remaining.steps.by_ref() {
            let input = done.as_ref().map_or(raw, |done| &done.batch);
            let pending = gate.pass(number, || step.begin(input, self.partitions));
            let mut next = pending()?;
            if let Some(earlier) = done {
                let indexes = next
                    .origins
                    .iter_mut()
                    .chain(next.rejects.iter_mut().map(|(index, _)| index));
                indexes.for_each(|index| *index = earlier.origins[*index]);
                next.rejects.extend(earlier.rejects);
            }
            done = Some(next);
        }
        Ok(done)
    }
}
