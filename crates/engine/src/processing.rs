//! Runs a chunk through the `process` steps, and keeps track of which record each output came from.

use std::sync::Arc;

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
pub(crate) struct Chain {
    steps: Arc<[Box<dyn Processor>]>,
    /// One for each step.
    gates: Vec<OrderGate>,
    partitions: Vec<Partition>,
}

/// The gates that a chunk has yet to pass. However it ends, it must not hold up those behind it.
struct Remaining<'a> {
    gates: std::slice::Iter<'a, OrderGate>,
    number: u64,
}

impl Drop for Remaining<'_> {
    fn drop(&mut self) {
        for gate in &mut self.gates {
            gate.pass(self.number, || ());
        }
    }
}

impl Chain {
    pub fn new(steps: &Arc<[Box<dyn Processor>]>, partitions: &[Partition]) -> Self {
        Self {
            steps: steps.clone(),
            gates: steps.iter().map(|_| OrderGate::default()).collect(),
            partitions: partitions.to_vec(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn skip(&self, number: u64) {
        let gates = self.gates.iter();
        drop(Remaining { gates, number });
    }

    /// `None` if there are no steps. Each number from 0 on must be run or skipped.
    pub fn run(&self, number: u64, raw: &Batch) -> Result<Option<Processed>, FatalError> {
        let gates = self.gates.iter();
        let mut remaining = Remaining { gates, number };
        let mut done: Option<Processed> = None;
        for (step, gate) in self.steps.iter().zip(&mut remaining.gates) {
            let input = done.as_ref().map_or(raw, |done| &done.batch);
            let next = gate.pass(number, || step.begin(input, &self.partitions))()?;
            done = Some(next.after(done));
        }
        Ok(done)
    }
}
