//! Seeded schedules of reloads, failures, hangs and stops. A checker follows what the machine does
//! to the pipelines, and holds it to the invariants after every step.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use offtake_core::ErrorKind;

use super::simulation::{Definition, Observed, SimulatedRun, Simulation};
use crate::ResetTarget;
use crate::supervisor::machine::RunHandle;
use crate::supervisor::{RunReport, RunResult, SupervisorOptions};

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const STOP_TIMEOUT: u64 = 800;
/// No pipeline that ends or stops at all takes longer.
const MAX_DELAY: u64 = 1000;

fn random_definition(
    random: &mut Rng,
    name: &'static str,
    may_hang: bool,
    until_end: bool,
) -> Definition {
    let mut definition = Definition {
        version: random.u32(..3),
        ..Definition::named(name)
    };
    definition.feeds = NAMES.into_iter().filter(|_| random.u8(..6) == 0).collect();
    if until_end || random.u8(..3) == 0 {
        definition.ends_after = Some(random.u64(..MAX_DELAY));
    }
    if random.u8(..4) == 0 {
        definition.fails_with =
            random.choice([ErrorKind::Failed, ErrorKind::Usage, ErrorKind::DataMissing]);
    }
    let hangs = may_hang && random.u8(..4) == 0;
    definition.stops_after = if hangs {
        None
    } else {
        Some(random.u64(..MAX_DELAY))
    };
    definition
}

struct Checker {
    seed: u64,
    random: Rng,
    simulation: Simulation,
    may_hang: bool,
    until_end: bool,
    /// Every version so far, the present one last.
    files: Vec<Vec<Definition>>,
    /// Listed, and neither started nor left running since the last reload.
    owed: Vec<Definition>,
    running: Vec<SimulatedRun>,
    /// The error kind of each name's latest run.
    ended: BTreeMap<String, Option<ErrorKind>>,
    deadline: Option<u64>,
    /// The situations that the schedule has reached.
    covered: BTreeSet<&'static str>,
}

impl Checker {
    fn new(seed: u64, may_hang: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let until_end = random.bool();
        let names = NAMES[..random.usize(1..=NAMES.len())].iter();
        let file: Vec<_> = names
            .map(|name| random_definition(&mut random, name, may_hang, until_end))
            .collect();
        let options = SupervisorOptions {
            until_ms: None,
            until_end,
            start_over: Some(ResetTarget::EARLIEST),
            stop_timeout: Duration::from_millis(STOP_TIMEOUT),
        };
        Self {
            seed,
            random,
            simulation: Simulation::new(&file, options),
            may_hang,
            until_end,
            owed: file.clone(),
            files: vec![file],
            running: Vec::new(),
            ended: BTreeMap::new(),
            deadline: None,
            covered: BTreeSet::new(),
        }
    }

    fn file(&self) -> &[Definition] {
        self.files.last().unwrap()
    }

    /// An earlier version, or the present one with pipelines changed, removed, added and renamed.
    fn edited_file(&mut self) -> Vec<Definition> {
        if self.random.u8(..4) == 0 {
            return self.random.choice(&self.files).unwrap().clone();
        }
        let mut names = NAMES.to_vec();
        self.random.shuffle(&mut names);
        let gone = names.split_off(self.random.usize(1..=NAMES.len()));
        let mut file = Vec::new();
        for name in names {
            let present = self
                .file()
                .iter()
                .find(|present| present.name == name)
                .cloned();
            let mut definition = match present {
                Some(present) if self.random.u8(..4) > 0 => present,
                _ => {
                    let mut new =
                        random_definition(&mut self.random, name, self.may_hang, self.until_end);
                    new.former_names
                        .extend(gone.iter().filter(|_| self.random.bool()));
                    new
                }
            };
            definition
                .former_names
                .retain(|former| gone.contains(former));
            file.push(definition);
        }
        file
    }

    fn reload(&mut self) {
        let seed = self.seed;
        let file = self.edited_file();
        let is_unchanged = |run: &&SimulatedRun| {
            run.stop_requested_at().is_none() && file.contains(&run.definition)
        };
        let unchanged: Vec<_> = self
            .running
            .iter()
            .filter(is_unchanged)
            .map(|run| run.definition.clone())
            .collect();
        let reloaded = self.simulation.reload(&file);
        if self.deadline.is_some() {
            assert_eq!(reloaded, None, "seed {seed}: a reload during a stop");
            self.covered.insert("reload during a stop");
            return;
        }
        for run in &self.running {
            let runs_on = run.stop_requested_at().is_none();
            assert_eq!(
                runs_on,
                unchanged.contains(&run.definition),
                "seed {seed}: only unchanged pipelines run on"
            );
            self.covered
                .insert(if runs_on { "unchanged" } else { "retired" });
        }
        self.owed = file
            .iter()
            .filter(|definition| !unchanged.contains(definition))
            .cloned()
            .collect();
        let reloaded = reloaded.unwrap();
        assert_eq!(
            reloaded.to_stop,
            self.running.len() - unchanged.len(),
            "seed {seed}"
        );
        assert_eq!(reloaded.to_start, self.owed.len(), "seed {seed}");
        self.ended
            .retain(|name, _| file.iter().any(|definition| definition.name == name));
        self.files.push(file);
    }

    fn stop(&mut self) {
        let now = self.simulation.now();
        self.simulation.stop();
        self.deadline = Some(match self.deadline {
            None => now + STOP_TIMEOUT,
            Some(_) => now,
        });
        assert!(
            self.running
                .iter()
                .all(|run| run.stop_requested_at().is_some()),
            "seed {}",
            self.seed
        );
    }

    fn poll_after(&mut self, millis: u64) {
        let seed = self.seed;
        for observed in self.simulation.poll_after(millis) {
            match observed {
                Observed::Started(run) => self.check_start(run),
                Observed::Finished(report) => self.check_end(&report),
            }
        }
        if let Some(deadline) = self.deadline {
            assert!(
                !self.until_end || self.owed.is_empty(),
                "seed {seed}: no report of {:?}",
                self.owed
            );
            assert!(
                self.simulation.now() < deadline || self.running.is_empty(),
                "seed {seed}: past the deadline"
            );
            self.owed.clear();
        }
        for definition in &self.owed {
            let has_predecessor = self
                .running
                .iter()
                .any(|run| definition.may_continue(&run.definition));
            let has_reason =
                has_predecessor || (self.waits_for_input(definition) && !self.running.is_empty());
            assert!(
                has_reason,
                "seed {seed}: {} waits for nothing",
                definition.name
            );
            self.covered.insert(if has_predecessor {
                "waits for a predecessor"
            } else {
                "waits for input"
            });
        }
        let machine = &self.simulation.machine;
        assert_eq!(
            machine.is_finished(),
            self.running.is_empty(),
            "seed {seed}"
        );
        let most_urgent = self.ended.values().flatten().max().copied();
        assert_eq!(
            machine.result().err().map(|error| error.kind()),
            most_urgent,
            "seed {seed}"
        );
    }

    fn waits_for_input(&self, definition: &Definition) -> bool {
        let mut others = self
            .running
            .iter()
            .map(|run| &run.definition)
            .chain(&self.owed);
        self.until_end && others.any(|other| definition.is_fed_by(other))
    }

    fn check_start(&mut self, run: SimulatedRun) {
        let seed = self.seed;
        let definition = &run.definition;
        assert_eq!(self.deadline, None, "seed {seed}: a start during a stop");
        assert!(
            self.owed.contains(definition),
            "seed {seed}: {definition:?} is not listed, or has been started"
        );
        for other in &self.running {
            assert!(
                !definition.may_continue(&other.definition),
                "seed {seed}: {definition:?} beside its predecessor"
            );
        }
        if self.waits_for_input(definition) {
            let is_deadlock =
                self.running.is_empty() && self.owed.iter().all(|each| self.waits_for_input(each));
            assert!(
                is_deadlock && self.owed[0] == *definition,
                "seed {seed}: {definition:?} starts before its input"
            );
            self.covered.insert("feed each other");
        }
        assert_eq!(run.options.until_end, self.until_end, "seed {seed}");
        assert_eq!(
            run.options.start_over.is_some(),
            self.files.len() == 1,
            "seed {seed}"
        );
        assert_eq!(
            run.options.is_restart,
            self.ended.contains_key(definition.name),
            "seed {seed}"
        );
        self.owed.retain(|owed| owed != definition);
        self.running.push(run);
    }

    fn check_end(&mut self, report: &RunReport) {
        let seed = self.seed;
        self.ended.insert(
            report.name.clone(),
            report.error().map(|error| error.kind()),
        );
        if report.result == RunResult::NotStarted {
            assert!(self.until_end && self.deadline.is_some(), "seed {seed}");
            self.owed.remove(
                self.owed
                    .iter()
                    .position(|owed| owed.name == report.name)
                    .unwrap(),
            );
            self.covered.insert("not started");
            return;
        }
        let run = self.running.remove(
            self.running
                .iter()
                .position(|run| run.definition.name == report.name)
                .unwrap(),
        );
        let now = self.simulation.now();
        assert_eq!(
            report.elapsed,
            Duration::from_millis(now - run.started_at),
            "seed {seed}"
        );
        assert_eq!(report.counters, run.snapshot().counters, "seed {seed}");
        assert_eq!(
            report.reached_end,
            run.snapshot().reached_end,
            "seed {seed}"
        );
        if !run.is_finished() {
            assert_eq!(report.result, RunResult::Abandoned, "seed {seed}");
            assert!(
                self.deadline.is_some_and(|deadline| now >= deadline),
                "seed {seed}: abandoned too early"
            );
            self.covered.insert("abandoned");
            return;
        }
        assert_ne!(report.result, RunResult::Abandoned, "seed {seed}");
        assert_eq!(
            report.error().map(|error| error.kind()),
            run.definition.fails_with,
            "seed {seed}"
        );
        if let Some(error) = report.error()
            && self.file().iter().any(|listed| listed.name == report.name)
        {
            assert_eq!(
                error.message().contains("--pipeline"),
                self.file().len() > 1,
                "seed {seed}: {error}"
            );
            self.covered.insert("failed");
        }
    }

    fn poll_soon(&mut self) {
        let millis = self.random.u64(..300);
        self.poll_after(millis);
        let unnoticed = self
            .running
            .iter()
            .filter(|run| run.is_finished() && run.started_at < self.simulation.now());
        assert_eq!(unnoticed.count(), 0, "seed {}", self.seed);
    }
}

#[test]
fn every_listed_pipeline_ends_up_started_and_none_beside_its_predecessor() {
    let mut covered = BTreeSet::new();
    for seed in 0..300 {
        let mut checker = Checker::new(seed, false);
        for _ in 0..30 {
            match checker.random.u8(..3) {
                0 => checker.reload(),
                _ => checker.poll_soon(),
            }
        }
        // At worst they wait for one that is retiring, and then go one at a time.
        for _ in 0..=NAMES.len() {
            checker.poll_after(MAX_DELAY);
        }
        assert_eq!(checker.owed, [], "seed {seed}");
        covered.append(&mut checker.covered);
    }
    let expected = [
        "failed",
        "feed each other",
        "retired",
        "unchanged",
        "waits for a predecessor",
        "waits for input",
    ];
    assert_eq!(covered, expected.into());
}

#[test]
fn a_stop_ends_by_its_deadline_whatever_hangs() {
    let mut covered = BTreeSet::new();
    for seed in 0..600 {
        let mut checker = Checker::new(seed, true);
        for _ in 0..20 {
            match checker.random.u8(..16) {
                0 => checker.stop(),
                1..5 => checker.reload(),
                _ => checker.poll_soon(),
            }
        }
        checker.stop();
        checker.poll_after(checker.deadline.unwrap() - checker.simulation.now());
        assert!(checker.simulation.machine.is_finished(), "seed {seed}");
        covered.append(&mut checker.covered);
    }
    assert!(
        covered.is_superset(&["abandoned", "not started", "reload during a stop"].into()),
        "{covered:?}"
    );
}
