//! A clock and pipelines that exist only as numbers, around the real state machine.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use offtake_core::{ErrorKind, FatalError};
use offtake_engine::Snapshot;

use crate::supervisor::machine::{Machine, RunHandle, StartOptions, Supervised, Transition};
use crate::supervisor::{Reloaded, RunReport, SupervisorOptions};

/// What a file says of a pipeline. Times are milliseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    pub name: &'static str,
    pub version: u32,
    pub feeds: Vec<&'static str>,
    /// The names that it may have had before, none of which is in its file.
    pub former_names: Vec<&'static str>,
    /// `None` runs until it is stopped.
    pub ends_after: Option<u64>,
    /// `None` hangs.
    pub stops_after: Option<u64>,
    /// However it comes to its end.
    pub fails_with: Option<ErrorKind>,
}

impl Definition {
    pub fn named(name: &'static str) -> Self {
        Self {
            name,
            stops_after: Some(100),
            ..Self::default()
        }
    }

    pub fn may_continue(&self, other: &Self) -> bool {
        self.name == other.name || self.former_names.contains(&other.name)
    }

    pub fn is_fed_by(&self, other: &Self) -> bool {
        other != self && other.feeds.contains(&self.name)
    }
}

#[derive(Default)]
struct World {
    now: Cell<u64>,
    runs: RefCell<Vec<SimulatedRun>>,
}

#[derive(Clone)]
pub struct SimulatedPipeline {
    definition: Definition,
    file_has_several: bool,
    world: Rc<World>,
}

impl PartialEq for SimulatedPipeline {
    fn eq(&self, other: &Self) -> bool {
        self.definition == other.definition
    }
}

/// Clones share the request to stop.
#[derive(Clone)]
pub struct SimulatedRun {
    pub definition: Definition,
    pub options: StartOptions,
    pub started_at: u64,
    stop_requested_at: Rc<Cell<Option<u64>>>,
    world: std::rc::Weak<World>,
}

impl SimulatedRun {
    fn now(&self) -> u64 {
        self.world.upgrade().unwrap().now.get()
    }

    pub fn stop_requested_at(&self) -> Option<u64> {
        self.stop_requested_at.get()
    }

    fn own_end(&self) -> Option<u64> {
        self.definition
            .ends_after
            .map(|after| self.started_at + after)
    }

    fn end(&self) -> Option<u64> {
        let stopped = self
            .stop_requested_at()
            .zip(self.definition.stops_after)
            .map(|(at, after)| at + after);
        [self.own_end(), stopped].into_iter().flatten().min()
    }
}

impl Supervised for SimulatedPipeline {
    type Run = SimulatedRun;

    fn name(&self) -> &str {
        self.definition.name
    }

    fn may_continue(&self, other: &Self) -> bool {
        self.definition.may_continue(&other.definition)
    }

    fn feeds(&self, other: &Self) -> bool {
        self.definition.feeds.contains(&other.definition.name)
    }

    fn start(&self, options: StartOptions) -> SimulatedRun {
        let run = SimulatedRun {
            definition: self.definition.clone(),
            options,
            started_at: self.world.now.get(),
            stop_requested_at: Rc::default(),
            world: Rc::downgrade(&self.world),
        };
        self.world.runs.borrow_mut().push(run.clone());
        run
    }

    fn complete_commands(&self, error: FatalError) -> FatalError {
        if self.file_has_several {
            error.with_flag("--pipeline", self.name())
        } else {
            error
        }
    }
}

impl RunHandle for SimulatedRun {
    fn request_stop(&self) {
        if self.stop_requested_at().is_none() {
            self.stop_requested_at.set(Some(self.now()));
        }
    }

    fn is_finished(&self) -> bool {
        self.end().is_some_and(|end| end <= self.now())
    }

    fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        // One record a millisecond.
        snapshot.counters.records =
            self.end().unwrap_or(u64::MAX).min(self.now()) - self.started_at;
        snapshot.reached_end = self.is_finished() && self.end() == self.own_end();
        snapshot
    }

    fn into_result(self) -> Result<(), FatalError> {
        assert!(
            self.is_finished(),
            "joining {} would block",
            self.definition.name
        );
        match self.definition.fails_with {
            Some(kind) => Err(FatalError::with_commands(kind, |commands| {
                commands.reset_to("earliest")
            })),
            None => Ok(()),
        }
    }
}

/// A transition that can be kept.
pub enum Observed {
    Started(SimulatedRun),
    Finished(RunReport),
}

pub struct Simulation {
    pub machine: Machine<SimulatedPipeline>,
    world: Rc<World>,
    epoch: Instant,
}

fn pipelines(file: &[Definition], world: &Rc<World>) -> Vec<SimulatedPipeline> {
    let pipeline = |definition: &Definition| SimulatedPipeline {
        definition: definition.clone(),
        file_has_several: file.len() > 1,
        world: Rc::clone(world),
    };
    file.iter().map(pipeline).collect()
}

impl Simulation {
    pub fn new(file: &[Definition], options: SupervisorOptions) -> Self {
        let world = Rc::default();
        Self {
            machine: Machine::new(&pipelines(file, &world), options),
            world,
            epoch: Instant::now(),
        }
    }

    pub fn now(&self) -> u64 {
        self.world.now.get()
    }

    fn instant(&self) -> Instant {
        self.epoch + Duration::from_millis(self.now())
    }

    pub fn reload(&mut self, file: &[Definition]) -> Option<Reloaded> {
        self.machine.reload(&pipelines(file, &self.world))
    }

    pub fn stop(&mut self) {
        self.machine.stop(self.instant());
    }

    pub fn poll_after(&mut self, millis: u64) -> Vec<Observed> {
        self.world.now.set(self.now() + millis);
        let mut observed = Vec::new();
        self.machine
            .poll(self.instant(), &mut |transition| match transition {
                Transition::Starting(_) => {}
                Transition::Started(_, run) => observed.push(Observed::Started(run.clone())),
                Transition::Finished(report) => observed.push(Observed::Finished(report.clone())),
            });
        observed
    }

    /// Every run there has been, in the order of their starts.
    pub fn runs(&self) -> Vec<SimulatedRun> {
        self.world.runs.borrow().clone()
    }
}
