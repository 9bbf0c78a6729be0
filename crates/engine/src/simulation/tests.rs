//! The engine's promises, each under many schedules of faults.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use offtake_core::{
    Batch, Delivery, ErrorPolicy, FatalError, Limits, OnError, OnGap, Partition, Processed, Record,
    Start, Transform, WorkerQueues,
};
use parking_lot::Mutex;

use super::database::{ALL_FAULTS, Database, Fault, LEASE};
use super::sink::{CRASH, CommitPolicy, SimulatedSink};
use super::source::{Content, END, PARTITIONS, SimulatedSource, content};
use crate::start::Surveyor;
use crate::{
    Branch, Clock, DeliveryCoordinator, DeliveryMode, Engine, FanOut, Pending, Processor,
    SimulatedClock, Sink, Status, Stop,
};

const SEEDS: u64 = 60;

struct PassAll;

impl Transform for PassAll {
    fn apply(
        &self,
        records: &mut dyn Iterator<Item = Record<'_>>,
        _partitions: &[Partition],
    ) -> Processed {
        let mut passed = Processed::default();
        records.for_each(|record| passed.push(&record, record.value));
        passed
    }
}

/// A step that passes every record, but for what `fail` does to its second chunk.
struct FailsOnce {
    chunks: AtomicU32,
    fail: fn() -> FatalError,
}

impl FailsOnce {
    fn step(fail: fn() -> FatalError) -> Box<dyn Processor> {
        let chunks = AtomicU32::new(0);
        Box::new(Self { chunks, fail })
    }
}

impl Processor for FailsOnce {
    fn begin<'a>(&'a self, batch: &'a Batch, partitions: &'a [Partition]) -> Pending<'a> {
        let is_second = self.chunks.fetch_add(1, Ordering::Relaxed) == 1;
        Box::new(move || {
            if is_second {
                return Err((self.fail)());
            }
            Ok(PassAll.apply(&mut batch.good_records(), partitions))
        })
    }
}

struct Simulation {
    seed: u64,
    random: fastrand::Rng,
    clock: Arc<SimulatedClock>,
    /// One for each sink.
    databases: Vec<Arc<Mutex<Database>>>,
    /// For positions outside the sinks.
    store: Arc<Mutex<Database>>,
    delivery: Delivery,
    limits: Limits,
    errors: ErrorPolicy,
    policy: CommitPolicy,
    rebalances: u8,
    status: Status,
}

impl Simulation {
    fn new(seed: u64, sinks: usize, faults: &[Fault]) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let limits = Limits {
            worker_queues: if random.bool() {
                WorkerQueues::Shared
            } else {
                WorkerQueues::Separate
            },
            batch_records: random.usize(1..40),
            batch_bytes: random.usize(1..2000),
            batch_wait: Duration::from_millis([0, 5, 3_600_000][random.usize(..3)]),
            batches_may_join: true,
            memory_bytes: random.usize(1..8000),
            process_memory_bytes: None,
            buffer_records: random.bool().then(|| random.usize(..10)),
            workers: random.usize(1..4),
        };
        let policies = [
            CommitPolicy::EachWrite,
            CommitPolicy::AfterRecords(random.usize(1..100)),
            CommitPolicy::After(Duration::from_millis(random.u64(1..100))),
        ];
        Self {
            seed,
            clock: Arc::default(),
            databases: (0..sinks)
                .map(|_| Arc::new(Mutex::new(Database::with_faults(faults, &mut random))))
                .collect(),
            store: Arc::default(),
            delivery: Delivery::ExactlyOnce,
            limits,
            errors: ErrorPolicy {
                on_error: OnError::DeadLetter,
                limit_in_a_row: None,
                limit_total: None,
                limit_per_batch: None,
                on_refused: None,
            },
            policy: policies[seed as usize % 3],
            rebalances: random.u8(..4),
            status: Status::default(),
            random,
        }
    }

    /// Starts the engine again after each crash.
    fn run(&mut self) -> Result<(), FatalError> {
        loop {
            let ended = self.engine().run();
            if ended != Err(FatalError::failed(CRASH)) {
                return ended;
            }
        }
    }

    fn engine(&mut self) -> Engine {
        let names_bad_records = self.random.bool();
        let sink_at = |database| {
            Box::new(SimulatedSink::new(
                database,
                &self.clock,
                self.policy,
                names_bad_records,
            ))
        };
        let sink: Box<dyn Sink> = match &self.databases[..] {
            [only] => sink_at(only),
            several => Box::new(FanOut::new(
                several
                    .iter()
                    .map(|each| Branch::new(sink_at(each), PassAll))
                    .collect(),
            )),
        };
        let mode = match self.delivery {
            Delivery::ExactlyOnce => DeliveryMode::ExactlyOnce(None),
            Delivery::AtLeastOnce => DeliveryMode::AtLeastOnce(sink_at(&self.store)),
            Delivery::AtMostOnce => DeliveryMode::AtMostOnce(sink_at(&self.store)),
            Delivery::None => DeliveryMode::NoGuarantee(sink_at(&self.store)),
        };
        Engine {
            source: Box::new(SimulatedSource {
                random: self.random.fork(),
                clock: self.clock.clone(),
                rebalances_left: self.rebalances,
                next_offsets: Vec::new(),
            }),
            coordinator: DeliveryCoordinator::new(sink, mode, None, self.clock.clone()),
            surveyor: Surveyor::without_traces(Start::Earliest, OnGap::Stop),
            processors: Arc::new([]),
            memory: Arc::new(crate::MemoryShare::alone(self.limits.memory_bytes)),
            pools: crate::WorkerPools::shared(),
            limits: self.limits,
            errors: self.errors,
            resume: true,
            status: self.status.clone(),
            stop: Stop::default(),
            clock: self.clock.clone(),
        }
    }

    fn assert_each_row_once(&self) {
        for database in &self.databases {
            let database = database.lock();
            assert_eq!(
                database.rows,
                [(); PARTITIONS].map(|()| offsets(&[Content::Good])),
                "seed {}",
                self.seed
            );
            assert!(
                database.max_write_records <= self.limits.batch_records,
                "seed {}",
                self.seed
            );
        }
    }
}

fn offsets(wanted: &[Content]) -> Vec<i64> {
    (0..END)
        .filter(|&offset| wanted.contains(&content(offset)))
        .collect()
}

#[test]
fn exactly_once_lands_each_record_once_and_in_order() {
    let bad = offsets(&[Content::Unreadable, Content::Refused]);
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed, 1, &ALL_FAULTS);
        assert_eq!(simulation.run(), Ok(()), "seed {seed}");
        simulation.assert_each_row_once();
        assert_eq!(
            simulation.databases[0].lock().dead_letters,
            [(); PARTITIONS].map(|()| bad.clone()),
            "seed {seed}"
        );
    }
}

#[test]
fn each_of_several_sinks_gets_each_record_once() {
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed, 2, &ALL_FAULTS);
        assert_eq!(simulation.run(), Ok(()), "seed {seed}");
        simulation.assert_each_row_once();
    }
}

#[test]
fn at_least_once_loses_nothing() {
    for seed in 0..SEEDS {
        let mut simulation = Simulation {
            delivery: Delivery::AtLeastOnce,
            ..Simulation::new(seed, 1, &ALL_FAULTS)
        };
        assert_eq!(simulation.run(), Ok(()), "seed {seed}");
        for mut rows in simulation.databases[0].lock().rows.clone() {
            rows.sort_unstable();
            rows.dedup();
            assert_eq!(rows, offsets(&[Content::Good]), "seed {seed}");
        }
    }
}

#[test]
fn at_most_once_repeats_nothing() {
    // A real crash leaves no time to move the positions back, as the engine does after a simulated
    // one.
    let faults: Vec<_> = ALL_FAULTS
        .into_iter()
        .filter(|&fault| fault != Fault::CrashAfterCommit)
        .collect();
    for seed in 0..SEEDS {
        let mut simulation = Simulation {
            delivery: Delivery::AtMostOnce,
            ..Simulation::new(seed, 1, &faults)
        };
        assert_eq!(simulation.run(), Ok(()), "seed {seed}");
        for rows in &simulation.databases[0].lock().rows {
            assert!(
                !rows.is_empty() && rows.is_sorted_by(|one, next| one < next),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn on_error_stop_lands_nothing_past_a_bad_record() {
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed, 1, &ALL_FAULTS);
        simulation.errors.on_error = OnError::Stop;
        assert!(
            simulation
                .run()
                .unwrap_err()
                .message()
                .contains("offset 1: unreadable"),
            "seed {seed}"
        );
        let database = simulation.databases[0].lock();
        assert!(
            database
                .rows
                .iter()
                .chain(&database.dead_letters)
                .all(Vec::is_empty),
            "seed {seed}"
        );
    }
}

#[test]
fn the_error_limit_commits_all_up_to_the_record_that_reaches_it() {
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(
            seed,
            1,
            &[Fault::Outage, Fault::TimeOut, Fault::CutBeforeCommit],
        );
        simulation.errors.limit_total = Some(20);
        assert!(
            simulation
                .run()
                .unwrap_err()
                .message()
                .contains("reached `error_limit` with 20 bad"),
            "seed {seed}"
        );
        let database = simulation.databases[0].lock();
        assert_eq!(
            database.dead_letters.iter().flatten().count(),
            20,
            "seed {seed}"
        );
        for (rows, position) in database.rows.iter().zip(database.positions.values()) {
            let mut before = offsets(&[Content::Good]);
            before.retain(|&offset| offset < position.offset);
            assert_eq!(*rows, before, "seed {seed}");
        }
    }
}

#[test]
fn the_counters_hold_only_what_was_committed() {
    let faults = [
        Fault::Outage,
        Fault::TimeOut,
        Fault::SchemaChange,
        Fault::CutBeforeCommit,
    ];
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed, 1, &faults);
        assert_eq!(simulation.run(), Ok(()), "seed {seed}");
        let counters = simulation.status.snapshot().counters;
        let [good, bad] = [
            &[Content::Good][..],
            &[Content::Unreadable, Content::Refused],
        ]
        .map(|wanted| (offsets(wanted).len() * PARTITIONS) as u64);
        assert_eq!(
            (counters.rows, counters.dead_letters, counters.records),
            (good, bad, good + bad),
            "seed {seed}"
        );
        assert_eq!(
            counters.commits,
            simulation.databases[0].lock().commits,
            "seed {seed}"
        );
    }
}

#[test]
fn a_transaction_can_be_larger_than_memory() {
    let mut simulation = Simulation::new(0, 1, &[]);
    simulation.limits = Limits {
        batch_records: 2,
        buffer_records: Some(4),
        ..simulation.limits
    };
    simulation.policy = CommitPolicy::AfterRecords(usize::MAX);
    simulation.rebalances = 0;
    assert_eq!(simulation.run(), Ok(()));
    simulation.assert_each_row_once();
    // A record that the target refuses costs a transaction, and the last of those is 36 offsets
    // before the end.
    assert!(simulation.databases[0].lock().max_transaction_records >= 30);
}

#[test]
fn a_standby_waits_out_the_lease_of_an_instance_that_died() {
    let mut simulation = Simulation::new(0, 1, &[]);
    simulation.databases[0].lock().lease =
        Some(("another instance", simulation.clock.now() + LEASE));
    assert_eq!(simulation.run(), Ok(()));
    simulation.assert_each_row_once();
    assert!((LEASE..LEASE + Duration::from_secs(4)).contains(&simulation.clock.elapsed()));
    assert_eq!(simulation.status.snapshot().counters.retries, 0);
    assert_eq!(
        simulation.databases[0].lock().lease,
        None,
        "a clean exit lets the next one start at once"
    );
}

#[test]
fn the_lease_is_kept_through_an_outage_of_an_hour() {
    let mut simulation = Simulation::new(0, 1, &[]);
    simulation.databases[0].lock().schedule = vec![Some(Fault::Outage); 1810];
    assert_eq!(simulation.run(), Ok(()));
    simulation.assert_each_row_once();
    assert!(simulation.clock.elapsed() > Duration::from_secs(3600));
    assert_eq!(simulation.databases[0].lock().lapsed_leases, 0);
}

#[test]
fn a_batch_that_grows_in_search_of_a_record_that_passes_lands_once() {
    let faults = [&ALL_FAULTS[..], &[Fault::Undecided; 4]].concat();
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed, 1, &faults);
        assert_eq!(simulation.run(), Ok(()), "seed {seed}");
        assert_eq!(
            simulation.databases[0].lock().rows,
            [(); PARTITIONS].map(|()| offsets(&[Content::Good])),
            "seed {seed}"
        );
    }
}

#[test]
fn doubt_about_the_records_before_a_stop_is_waited_out_in_one_session() {
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed, 1, &[]);
        simulation.errors.on_error = OnError::Stop;
        simulation.policy = CommitPolicy::EachWrite;
        simulation.rebalances = 0;
        simulation.databases[0].lock().schedule = vec![Some(Fault::Undecided); 50];
        let error = simulation.run().unwrap_err();
        assert!(error.message().contains("unreadable"), "seed {seed}");
        assert_eq!(simulation.databases[0].lock().epoch, 1, "seed {seed}");
    }
}

/// Has room for many chunks at once, over three workers with a queue each.
fn with_many_chunks(seed: u64) -> Simulation {
    let mut simulation = Simulation::new(seed, 1, &[]);
    simulation.rebalances = 0;
    simulation.policy = CommitPolicy::EachWrite;
    simulation.limits = Limits {
        worker_queues: WorkerQueues::Separate,
        batch_records: 2,
        memory_bytes: 1 << 20,
        buffer_records: Some(100),
        workers: 3,
        ..simulation.limits
    };
    simulation
}

#[test]
fn a_step_that_fails_ends_the_wait_for_a_record_that_passes() {
    for seed in 0..SEEDS {
        let mut simulation = with_many_chunks(seed);
        simulation.databases[0].lock().schedule.clear();
        simulation.databases[0].lock().lasting_fault = Some(Fault::Undecided);
        let mut engine = simulation.engine();
        engine.processors = Arc::new([FailsOnce::step(|| FatalError::failed("broken"))]);
        assert_eq!(
            engine.run(),
            Err(FatalError::failed("broken")),
            "seed {seed}"
        );
    }
}

#[test]
fn a_panic_in_a_worker_ends_the_run_and_holds_up_no_other() {
    for seed in 0..SEEDS {
        let mut engine = with_many_chunks(seed).engine();
        engine.processors = Arc::new([FailsOnce::step(|| panic!("on purpose"))]);
        let error = engine.run().unwrap_err();
        assert!(error.message().contains("a worker died"), "seed {seed}");
    }
}
