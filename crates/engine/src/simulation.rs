//! Runs the engine between an in-memory source and a sink that fails at random.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use offtake_core::*;

use crate::*;

const PARTITIONS: usize = 3;
const RECORDS: i64 = 120;

/// Offsets that are no record, that the encoder refuses, and that only the sink refuses.
fn is_hole(offset: i64) -> bool {
    offset % 7 == 0
}

fn is_unreadable(offset: i64) -> bool {
    offset % 11 == 1
}

fn is_refused(offset: i64) -> bool {
    offset % 13 == 2
}

struct Log {
    next: Vec<i64>,
    random: fastrand::Rng,
}

impl Source for Log {
    fn partitions(&mut self) -> Outcome<Vec<Partition>> {
        Ok((0..PARTITIONS as i32).map(|number| Partition::new("t", number)).collect())
    }

    fn logs(&mut self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, start::Log>> {
        let log = start::Log { end: RECORDS, ..Default::default() };
        Ok(partitions.iter().map(|partition| (partition.clone(), log.clone())).collect())
    }

    fn locate(&mut self, partitions: &[Partition], _: Start) -> Outcome<Positions> {
        Ok(partitions.iter().map(|partition| (partition.clone(), Position::at(0))).collect())
    }

    fn start(&mut self, positions: &Positions) -> Outcome {
        self.next = positions.values().map(|position| position.offset).collect();
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch, _: PollLimit, _: Duration) -> Result<PollStatus, FatalError> {
        let slot = self.random.usize(..PARTITIONS);
        let offset = self.next[slot];
        if offset < RECORDS {
            self.next[slot] += 1;
            if is_hole(offset) {
                batch.mark(slot as u32, offset + 1, offtake_core::NO_EPOCH);
            } else {
                batch.push(
                    RecordMetadata { slot: slot as u32, leader_epoch: 0, offset, timestamp_ms: 0 },
                    None,
                    Some(b"value"),
                );
            }
        }
        Ok(match self.random.u8(..100) {
            _ if self.next.iter().all(|&next| next == RECORDS) => PollStatus::Finished,
            0 => PollStatus::Changed,
            _ => PollStatus::Flowing,
        })
    }

    fn stop(&mut self) {}

    fn is_finished_at(&self, _: &Positions) -> bool {
        false
    }
}

struct Offsets;

impl Encoder for Offsets {
    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Box<Output> {
        let (bad, good): (Vec<_>, Vec<_>) = batch.good_records().partition(|record| is_unreadable(record.meta.offset));
        stats
            .rejects
            .extend(bad.iter().map(|record| (record.index, RecordError::new(CauseCode::Conversion, "unreadable"))));
        Box::new(good.iter().map(|record| (record.index, record.meta)).collect::<Vec<_>>())
    }
}

#[derive(Default)]
struct Landed {
    rows: [Vec<i64>; PARTITIONS],
    dead: [Vec<i64>; PARTITIONS],
    largest_commit: usize,
}

struct Flaky {
    landed: Arc<Mutex<Landed>>,
    store: MemoryStore,
    random: fastrand::Rng,
    outages_left: u8,
}

impl Sink for Flaky {
    fn open(&mut self, _: &Positions) -> Outcome<Box<dyn Encoder>> {
        Ok(Box::new(Offsets))
    }

    fn write(&mut self, _: &WriteRequest<'_>) -> Outcome {
        Ok(())
    }

    fn abort(&mut self) {}

    fn commit(&mut self, commit: &WriteRequest<'_>) -> Outcome {
        let commit = commit.downcast::<Vec<(usize, RecordMetadata)>>()?;
        let saved = self.store.read(&[])?.positions;
        if !commit.ranges.is_empty() && commit.ranges.iter().all(|step| saved[&step.partition] == step.to) {
            return Ok(());
        }
        assert!(commit.ranges.iter().all(|step| saved[&step.partition].offset == step.from));
        let rows =
            || commit.parts.iter().enumerate().flat_map(|(part, each)| each.output.iter().map(move |row| (part, row)));
        let refused = rows().filter(|(_, (_, meta))| is_refused(meta.offset));
        let refused: Vec<_> = refused
            .map(|(part, &(record, _))| BadRecord {
                part,
                record,
                error: RecordError::new(CauseCode::Refused, "refused"),
            })
            .collect();
        let luck = self.random.u8(if self.outages_left > 0 { 0..16 } else { 3..16 });
        self.outages_left -= u8::from(luck < 3);
        match luck {
            0 => return Err(ConnectorError::Retry("down".into())),
            1 => return Err(ConnectorError::OutcomeUnknown("cut before".into())),
            3 => return Err(ConnectorError::SchemaChanged),
            4 if !commit.ranges.is_empty() => return Err(ConnectorError::Fenced),
            5 if refused.len() > 1 => return Err(ConnectorError::Refused("refused".into())),
            6 if self.outages_left > 0 => {
                self.outages_left -= 1;
                return Err(ConnectorError::TimedOut("slow".into()));
            }
            _ if !refused.is_empty() => return Err(ConnectorError::BadRecords(refused)),
            _ => {}
        }
        let mut landed = self.landed.lock().unwrap();
        landed.largest_commit = landed.largest_commit.max(commit.parts.iter().map(|part| part.batch.len()).sum());
        rows().for_each(|(_, (_, meta))| landed.rows[meta.slot as usize].push(meta.offset));
        commit
            .dead_letters
            .iter()
            .for_each(|letter| landed.dead[letter.partition.number as usize].push(letter.record.meta.offset));
        self.store.save(commit.ranges)?;
        if luck == 2 { Err(ConnectorError::OutcomeUnknown("cut after".into())) } else { Ok(()) }
    }

    fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        vec![&mut self.store]
    }
}

fn simulate(seed: u64, mode: DeliveryMode, on_error: OnError) -> (Result<(), FatalError>, Landed) {
    let mut random = fastrand::Rng::with_seed(seed);
    let landed = Arc::<Mutex<Landed>>::default();
    let limits = Limits {
        worker_queues: if seed.is_multiple_of(2) {
            offtake_core::WorkerQueues::Shared
        } else {
            offtake_core::WorkerQueues::Separate
        },
        batch_records: random.usize(1..40),
        batch_bytes: random.usize(1..2000),
        batch_wait: Duration::from_secs(random.u64(..2) * 3600),
        memory_bytes: random.usize(1..8000),
        buffer_records: random.bool().then(|| random.usize(..10)),
        workers: random.usize(1..4),
    };
    let sink = Flaky { landed: landed.clone(), store: MemoryStore::default(), random: random.fork(), outages_left: 3 };
    let engine = Engine {
        source: Box::new(Log { next: Vec::new(), random }),
        coordinator: DeliveryCoordinator::new(Box::new(sink), mode, None, Arc::new(SimulatedClock::default())),
        clock: Arc::new(SimulatedClock::default()),
        surveyor: start::Surveyor::without_traces(Start::Earliest, OnGap::Stop),
        processors: Vec::new(),
        limits,
        errors: ErrorPolicy {
            on_error,
            limit_in_a_row: None,
            limit_total: None,
            limit_per_batch: None,
            on_refused: None,
        },
        resume: true,
        status: Status::default(),
        stop: Stop::default(),
    };
    let ended = engine.run();
    let landed = std::mem::take(&mut *landed.lock().unwrap());
    assert!(landed.largest_commit <= limits.batch_records, "seed {seed}");
    (ended, landed)
}

fn offsets(bad: bool) -> Vec<i64> {
    (0..RECORDS).filter(|&offset| !is_hole(offset) && bad == (is_unreadable(offset) || is_refused(offset))).collect()
}

#[test]
fn exactly_once_lands_each_record_once_and_in_order() {
    for seed in 0..20 {
        let (ended, landed) = simulate(seed, DeliveryMode::ExactlyOnce(None), OnError::DeadLetter);
        assert_eq!(ended, Ok(()));
        assert!(landed.rows.iter().all(|rows| *rows == offsets(false)), "seed {seed}");
        assert!(landed.dead.iter().all(|dead| *dead == offsets(true)), "seed {seed}");
    }
}

#[test]
fn at_least_once_loses_nothing_and_at_most_once_repeats_nothing() {
    for seed in 0..10 {
        let (_, landed) = simulate(seed, DeliveryMode::AtLeastOnce(Box::<MemoryStore>::default()), OnError::Skip);
        assert!(
            landed.rows.iter().all(|rows| offsets(false).iter().all(|offset| rows.contains(offset))),
            "seed {seed}"
        );
        let (_, landed) = simulate(seed, DeliveryMode::AtMostOnce(Box::<MemoryStore>::default()), OnError::Skip);
        assert!(landed.rows.iter().all(|rows| !rows.is_empty() && rows.is_sorted_by(|a, b| a < b)), "seed {seed}");
    }
}

#[test]
fn on_error_stop_lands_nothing_past_a_bad_record() {
    for seed in 0..10 {
        let (ended, landed) = simulate(seed, DeliveryMode::ExactlyOnce(None), OnError::Stop);
        assert!(ended.unwrap_err().message().contains("offset 1: unreadable"), "seed {seed}");
        assert!(landed.rows.iter().chain(&landed.dead).all(Vec::is_empty), "seed {seed}");
    }
}
