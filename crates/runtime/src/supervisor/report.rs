//! What a supervisor reports: how each run ended, and what a reload changes.

use std::time::Duration;

use offtake_core::FatalError;
use offtake_engine::Counters;

/// One run of a pipeline, after its end.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunReport {
    /// The pipeline's name.
    pub name: String,
    /// How the run ended.
    pub result: RunResult,
    /// What it committed.
    pub counters: Counters,
    /// From its start to the poll that saw its end.
    pub elapsed: Duration,
    /// Whether it got to the end of its source, which only a run under `until_end` has.
    pub reached_end: bool,
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunResult {
    /// It reached its end, or it was asked to stop and did.
    Succeeded,
    /// The other pipelines run on, and the next reload starts this one again.
    Failed(FatalError),
    /// It had not ended by the deadline of a stop. Its threads may still run, and ending the
    /// process is safe.
    Abandoned,
    /// Under `until_end`, a stop came while it was waiting for its turn.
    NotStarted,
}

impl RunReport {
    /// Why the run failed, if it did.
    pub fn error(&self) -> Option<&FatalError> {
        match &self.result {
            RunResult::Failed(error) => Some(error),
            RunResult::Succeeded | RunResult::Abandoned | RunResult::NotStarted => None,
        }
    }
}

/// What is left to do after a reload. The following polls do it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reloaded {
    /// How many running pipelines have been asked to stop, because they were changed or removed.
    pub to_stop: usize,
    /// How many pipelines are to start: those that are new, changed or not running.
    pub to_start: usize,
}
