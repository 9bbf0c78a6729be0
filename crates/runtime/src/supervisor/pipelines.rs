//! The public supervisor: the state machine, with real pipelines and the system's clock.

use std::time::Instant;

use offtake_core::FatalError;
use offtake_engine::Snapshot;

use super::machine::{Machine, RunHandle, StartOptions, Supervised, Transition};
use super::options::SupervisorOptions;
use super::report::{Reloaded, RunReport};
use crate::{Pipeline, PipelineFile, RunOptions, Running, Watch};

/// Runs the pipelines of a file. No method blocks, and dropping it leaves the pipelines running.
///
/// A pipeline never starts while one is running whose positions it [may
/// continue](Pipeline::may_continue). One that fails does not stop the others.
#[non_exhaustive]
pub struct Supervisor {
    machine: Machine<Pipeline>,
}

/// What happens during [`Supervisor::poll`].
#[non_exhaustive]
pub enum SupervisorEvent<'a> {
    /// The pipeline is about to start, and has logged nothing yet.
    Starting(&'a Pipeline),
    /// The pipeline has started.
    #[non_exhaustive]
    Started {
        /// As the file defines it.
        pipeline: &'a Pipeline,
        /// Observes this run, also after its end.
        watch: Watch,
    },
    /// A run is over. This comes before the start of any pipeline that was waiting for it.
    Finished(&'a RunReport),
}

impl Supervisor {
    /// Nothing starts before the first [`Self::poll`].
    pub fn new(file: &PipelineFile, options: SupervisorOptions) -> Self {
        Self {
            machine: Machine::new(file.pipelines(), options),
        }
    }

    /// Collects the runs that have ended, and starts the pipelines whose turn has come. Call it
    /// several times a second until [`Self::is_finished`].
    pub fn poll(&mut self, mut on_event: impl FnMut(SupervisorEvent<'_>)) {
        self.machine.poll(Instant::now(), &mut |transition| {
            on_event(event_of(transition))
        });
    }

    /// Makes the pipelines those of `file`. Unchanged ones run on, changed and removed ones are
    /// asked to stop, and all that are listed and not running start from their saved positions.
    ///
    /// During a stop it changes nothing, and returns `None`.
    pub fn reload(&mut self, file: &PipelineFile) -> Option<Reloaded> {
        self.machine.reload(file.pipelines())
    }

    /// Asks every pipeline to commit what is in flight and end, and starts no more. Those that
    /// still run after [`SupervisorOptions::stop_timeout`] are abandoned. After a second call,
    /// the next poll abandons them.
    pub fn stop(&mut self) {
        self.machine.stop(Instant::now());
    }

    /// Whether [`Self::stop`] has been called.
    pub fn is_stopping(&self) -> bool {
        self.machine.is_stopping()
    }

    /// Whether no pipeline is running or waiting to start, as of the last poll or reload.
    pub fn is_finished(&self) -> bool {
        self.machine.is_finished()
    }

    /// The name and the present state of each running pipeline.
    pub fn snapshots(&self) -> impl Iterator<Item = (&str, Snapshot)> {
        self.machine.snapshots()
    }

    /// The latest finished run of each pipeline, by name. A reload drops those of pipelines that
    /// its file lacks.
    pub fn reports(&self) -> impl Iterator<Item = &RunReport> {
        self.machine.reports()
    }

    /// The error of the most urgent [kind](crate::ErrorKind) among [`Self::reports`], if any has
    /// one.
    pub fn result(&self) -> Result<(), FatalError> {
        self.machine.result()
    }
}

fn event_of(transition: Transition<'_, Pipeline>) -> SupervisorEvent<'_> {
    match transition {
        Transition::Starting(pipeline) => SupervisorEvent::Starting(pipeline),
        Transition::Started(pipeline, running) => SupervisorEvent::Started {
            pipeline,
            watch: running.watch(),
        },
        Transition::Finished(report) => SupervisorEvent::Finished(report),
    }
}

impl Supervised for Pipeline {
    type Run = Running;

    fn name(&self) -> &str {
        Pipeline::name(self)
    }

    fn may_continue(&self, other: &Self) -> bool {
        Pipeline::may_continue(self, other)
    }

    fn feeds(&self, other: &Self) -> bool {
        Pipeline::feeds(self, other)
    }

    fn start(
        &self,
        StartOptions {
            until_end,
            until_ms,
            start_over,
            is_restart,
        }: StartOptions,
    ) -> Running {
        Pipeline::start(
            self,
            RunOptions::default()
                .until_end(until_end)
                .until_ms(until_ms)
                .start_over(start_over)
                .restart(is_restart),
        )
    }

    fn complete_commands(&self, error: FatalError) -> FatalError {
        self.with_flags(error)
    }
}

impl RunHandle for Running {
    fn request_stop(&self) {
        self.stop();
    }

    fn is_finished(&self) -> bool {
        Running::is_finished(self)
    }

    fn snapshot(&self) -> Snapshot {
        Running::snapshot(self)
    }

    fn into_result(self) -> Result<(), FatalError> {
        self.join()
    }
}
