//! Leases and fencing, under seeded schedules of instances that share one SQLite database in
//! memory.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::*;
use offtake_engine::{
    ConnectorError, EncodeStats, Outcome, PositionStore, SimulatedClock, Sink, WriteRequest,
};

use super::{Claimant, RENEW_EVERY};
use crate::database::Database;
use crate::settings::{Changes, Hooks, TableSettings, TargetSettings};
use crate::sink::TableSink;
use crate::sqlite::Sqlite;

const LEASE: Duration = Duration::from_secs(15);
/// No multiple of it is near the lease, so the real time that one call takes decides nothing.
const TICK: Duration = Duration::from_secs(6);
/// The first and the last are an instance and its restart, which may overlap.
const HOLDERS: [&str; 3] = ["a", "b", "a"];

fn partition() -> Partition {
    Partition::new("topic", 0)
}

fn settings() -> TableSettings {
    let target = TargetSettings {
        spelling: Default::default(),
        creates: true,
        insert_key: None,
        prefers_key: false,
        counts_times: false,
        name: TableName {
            schema: None,
            table: Template::parse("landed").unwrap(),
        },
        rows: RowSettings::lenient(Some(Format::Json), Decoding::default()),
        changes: Changes::default(),
        max_columns: None,
        widens: false,
        unwidened: Vec::new(),
        partitions: None,
        max_tables: 1,
        chosen: Vec::new(),
        on_rounding: offtake_core::OnRounding::Warn,
        only_for: None,
    };
    TableSettings {
        targets: vec![target],
        hooks: Hooks::default(),
        is_greenplum: None,
        work_schema: None,
        rejects_lines: false,
        has_replica_role: false,
    }
}

/// The database, and the time of all its instances.
struct World {
    path: PathBuf,
    /// Also keeps the database alive.
    observer: Sqlite,
    clock: Arc<SimulatedClock>,
    /// When the leases were last corrected for real time.
    corrected_at: Instant,
}

impl World {
    fn new(name: &str) -> Self {
        let path = PathBuf::from(format!("file:lease-{name}?mode=memory&cache=shared"));
        let mut observer = Sqlite::new(&path);
        observer.run("CREATE TABLE landed (n integer)").unwrap();
        let world = Self {
            path,
            observer,
            clock: Arc::default(),
            corrected_at: Instant::now(),
        };
        world
            .start("seeder")
            .claim(&Positions::from([(partition(), Position::at(0))]), &[])
            .unwrap();
        world
    }

    fn start(&self, holder: &str) -> TableSink<Sqlite> {
        let claimant = Claimant {
            pipeline: "p".into(),
            sink_id: None,
            holder: holder.into(),
            respects_leases: true,
            shard: offtake_core::Shard::ONLY,
        };
        TableSink::new(
            Sqlite::new(&self.path),
            &settings(),
            &TopicSelection::new(Vec::new()),
            claimant,
            None,
        )
        .with_clock(self.clock.clone())
    }

    /// SQLite goes by the real time, so the leases move back by `duration`, and forward by what has
    /// really passed.
    fn pass(&mut self, duration: Duration) {
        self.clock.advance(duration);
        let shift = self.corrected_at.elapsed().as_secs_f64() - duration.as_secs_f64();
        self.corrected_at = Instant::now();
        let shifted = format!("strftime('%Y-%m-%dT%H:%M:%fZ', lease_until, '{shift:+.3} seconds')");
        self.observer
            .run(&format!(
                "UPDATE offtake_positions SET lease_until = {shifted}"
            ))
            .unwrap();
    }

    fn numbers(&mut self, query: &str) -> Vec<i64> {
        self.observer
            .run(query)
            .unwrap()
            .concat()
            .iter()
            .map(|number| number.parse().unwrap())
            .collect()
    }
}

fn claim(sink: &mut TableSink<Sqlite>) -> Outcome<i64> {
    Ok(sink.claim(&Positions::new(), &[partition()])?[&partition()].offset)
}

/// Writes the record at `offset`, whose row holds that offset, and then calls `finish`.
fn write(
    sink: &mut TableSink<Sqlite>,
    offset: i64,
    finish: fn(&mut TableSink<Sqlite>, &WriteRequest<'_>) -> Outcome,
) -> Outcome {
    let encoder = sink.open(&Positions::from([(partition(), Position::at(offset))]))?;
    let mut batch = Batch::default();
    let meta = RecordMetadata {
        slot: 0,
        leader_epoch: 0,
        offset,
        timestamp_ms: 0,
    };
    batch.push(meta, None, Some(format!(r#"{{"n":{offset}}}"#).as_bytes()));
    let output = encoder.encode(&batch, &mut EncodeStats::default());
    let ranges = [OffsetRange::jump(
        partition(),
        offset,
        Position::at(offset + 1),
        RangeKind::Batch,
    )];
    let request = WriteRequest {
        ranges: &ranges,
        ..WriteRequest::of(&batch, &*output)
    };
    sink.write(&request)?;
    finish(sink, &request)
}

struct Instance {
    sink: TableSink<Sqlite>,
    /// Where it believes the position to be, once it has claimed it.
    offset: Option<i64>,
    renewed_at: Duration,
}

impl Instance {
    fn start(world: &World, index: usize) -> Self {
        Self {
            sink: world.start(HOLDERS[index]),
            offset: None,
            renewed_at: Duration::ZERO,
        }
    }
}

struct Lease {
    holder: &'static str,
    until: Duration,
}

/// Instances, and a model of what the database must hold.
struct Schedule {
    world: World,
    instances: Vec<Instance>,
    lease: Option<Lease>,
    /// The instance that knows the present fencing epoch.
    owner: Option<usize>,
    offset: i64,
    landed: Vec<i64>,
    /// What has happened, for a failure's message, and to show that each case does.
    log: Vec<&'static str>,
}

impl Schedule {
    fn run(seed: u64) -> Vec<&'static str> {
        let world = World::new(&seed.to_string());
        let instances = (0..HOLDERS.len())
            .map(|index| Instance::start(&world, index))
            .collect();
        let mut schedule = Self {
            world,
            instances,
            lease: None,
            owner: None,
            offset: 0,
            landed: Vec::new(),
            log: Vec::new(),
        };
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..60 {
            let index = random.usize(..HOLDERS.len());
            schedule.world.pass(Duration::ZERO);
            match random.u8(..20) {
                0..4 => schedule.claim(index),
                4..9 => schedule.commit(index),
                9..12 => schedule.renew(index),
                12 => schedule.release(index),
                13 => schedule.die(index),
                14 => schedule.reset(),
                _ => schedule.world.pass(TICK),
            }
            let Self {
                world,
                offset,
                landed,
                log,
                ..
            } = &mut schedule;
            assert_eq!(
                world.numbers("SELECT n FROM landed ORDER BY rowid"),
                *landed,
                "seed {seed}: {log:?}"
            );
            assert_eq!(
                world.numbers("SELECT next_offset FROM offtake_positions"),
                [*offset],
                "seed {seed}: {log:?}"
            );
        }
        schedule.log
    }

    fn grant_lease(&mut self, index: usize) {
        let now = self.world.clock.elapsed();
        self.lease = Some(Lease {
            holder: HOLDERS[index],
            until: now + LEASE,
        });
        self.instances[index].renewed_at = now;
    }

    fn claim(&mut self, index: usize) {
        let claimed = claim(&mut self.instances[index].sink);
        self.instances[index].offset = claimed.as_ref().ok().copied();
        let case = match &self.lease {
            None => "takes a free lease",
            Some(lease) if lease.until <= self.world.clock.elapsed() => "takes an expired lease",
            Some(lease) if lease.holder == HOLDERS[index] => "takes over from the same holder",
            Some(lease) => {
                let standby = ConnectorError::Standby(format!("{} holds the lease", lease.holder));
                assert_eq!(claimed, Err(standby), "{:?}", self.log);
                self.log.push("stands by");
                return;
            }
        };
        self.log.push(case);
        assert_eq!(claimed, Ok(self.offset), "{:?}", self.log);
        self.owner = Some(index);
        self.grant_lease(index);
    }

    fn commit(&mut self, index: usize) {
        let Instance {
            sink,
            offset: Some(offset),
            ..
        } = &mut self.instances[index]
        else {
            return;
        };
        let committed = write(sink, *offset, Sink::commit);
        if self.owner != Some(index) {
            assert_eq!(committed, Err(ConnectorError::Fenced), "{:?}", self.log);
            self.log.push("is fenced at a commit");
            return;
        }
        assert_eq!(committed, Ok(()), "{:?}", self.log);
        // As after a lost answer. It must land nothing more.
        assert_eq!(write(sink, *offset, Sink::commit), Ok(()), "{:?}", self.log);
        self.log.push("commits");
        self.landed.push(*offset);
        *offset += 1;
        self.offset += 1;
    }

    fn renew(&mut self, index: usize) {
        let instance = &mut self.instances[index];
        let renewed = instance.sink.renew();
        if instance.offset.is_none()
            || self.world.clock.elapsed() - instance.renewed_at < RENEW_EVERY
        {
            assert_eq!(renewed, Ok(()), "{:?}", self.log);
        } else if self.owner == Some(index) {
            assert_eq!(renewed, Ok(()), "{:?}", self.log);
            self.log.push("renews");
            self.grant_lease(index);
        } else {
            assert_eq!(renewed, Err(ConnectorError::Fenced), "{:?}", self.log);
            self.log.push("is fenced at a renewal");
        }
    }

    /// One that has been replaced must leave its successor's lease alone.
    fn release(&mut self, index: usize) {
        self.instances[index].sink.release();
        if self.owner == Some(index) {
            self.log.push("releases");
            self.lease = None;
        }
        self.restart(index);
    }

    fn die(&mut self, index: usize) {
        if self.owner == Some(index) {
            assert_eq!(
                write(&mut self.instances[index].sink, self.offset, |_, _| Ok(())),
                Ok(()),
                "{:?}",
                self.log
            );
            self.log.push("dies in a transaction");
        }
        self.restart(index);
    }

    fn restart(&mut self, index: usize) {
        self.instances[index] = Instance::start(&self.world, index);
        if self.owner == Some(index) {
            self.owner = None;
        }
    }

    /// To where the position is already, so that only the fencing epoch can stop a commit.
    fn reset(&mut self) {
        let range = OffsetRange::jump(
            partition(),
            self.offset,
            Position::at(self.offset),
            RangeKind::Reset,
        );
        self.world.start("operator").reset(&[range]).unwrap();
        self.log.push("is reset");
        self.owner = None;
    }
}

#[test]
fn only_the_latest_claim_commits_and_no_live_lease_is_taken() {
    let cases: std::collections::BTreeSet<_> = (0..25).flat_map(Schedule::run).collect();
    assert_eq!(cases.len(), 11, "the schedules reach only {cases:?}");
}

#[test]
fn a_lease_is_renewed_when_the_clock_says_so_and_not_before() {
    let mut world = World::new("renewal");
    let mut sink = world.start("a");
    claim(&mut sink).unwrap();
    world
        .observer
        .run("UPDATE offtake_positions SET lease_until = NULL")
        .unwrap();
    let leases = "SELECT count(lease_until) FROM offtake_positions";

    world.clock.advance(RENEW_EVERY - Duration::from_millis(1));
    sink.renew().unwrap();
    assert_eq!(world.numbers(leases), [0]);

    world.clock.advance(Duration::from_millis(1));
    sink.renew().unwrap();
    assert_eq!(world.numbers(leases), [1]);
}
