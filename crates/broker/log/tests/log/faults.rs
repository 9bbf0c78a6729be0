//! Random work, cut short at a random step by a power cut, a kill or an I/O error, against a model.

use std::collections::BTreeMap;

use fastrand::Rng;
use offtake_log::simulation::DiskFaults;
use offtake_log::{Isolation, LogConfig, Result};
use offtake_wire::batch::{BatchHeader, Codec};

use crate::support::{Rig, producer};

/// `OFFTAKE_FUZZ=100` runs a hundred times as many seeds.
pub fn rounds(usual: u64) -> u64 {
    usual * std::env::var("OFFTAKE_FUZZ").map_or(1, |factor| factor.parse().unwrap())
}

/// What was appended at one offset.
enum Entry {
    BatchRecord {
        producer: Option<i64>,
        key: String,
        value: Option<String>,
    },
    Marker {
        producer: i64,
        commit: bool,
    },
}

#[derive(Default)]
struct Model {
    entries: Vec<Entry>,
    /// The highest watermark ever shown.
    acknowledged: i64,
}

impl Model {
    /// The offsets, keys and values before the first open transaction that were not aborted.
    fn committed(&self, end: i64) -> Vec<(i64, String, Option<String>)> {
        let mut outcomes = BTreeMap::new();
        let mut committed = Vec::new();
        for (offset, entry) in self.entries[..end as usize].iter().enumerate().rev() {
            match entry {
                Entry::Marker { producer, commit } => drop(outcomes.insert(*producer, *commit)),
                Entry::BatchRecord {
                    producer,
                    key,
                    value,
                } => match producer.map_or(Some(&true), |id| outcomes.get(&id)) {
                    Some(true) => committed.push((offset as i64, key.clone(), value.clone())),
                    Some(false) => {}
                    None => committed.clear(),
                },
            }
        }
        committed.reverse();
        committed
    }

    fn check(&mut self, rig: &Rig, seed: u64) {
        let log = &rig.log;
        assert!(
            log.high_watermark() >= self.acknowledged,
            "seed {seed}: acknowledged records were lost"
        );
        self.entries.truncate(log.end_offset() as usize);
        let mut expected = self.committed(log.high_watermark());
        expected.retain(|(offset, ..)| *offset >= log.start_offset());
        let seen = rig.read_from(
            log.start_offset(),
            100 + seed as usize % 900,
            Isolation::ReadCommitted,
        );
        let seen: Vec<_> = seen
            .unwrap()
            .into_iter()
            .map(|seen| (seen.offset, seen.key, seen.value))
            .collect();
        if !log.config().compact {
            // Retention may have taken the start of a transaction that is still open.
            expected.retain(|(offset, ..)| *offset < log.last_stable_offset());
            return assert_eq!(seen, expected, "seed {seed}");
        }
        assert!(
            seen.iter().all(|record| expected.contains(record)),
            "seed {seed}: a record was never committed"
        );
        let table = |records: Vec<(i64, String, Option<String>)>| {
            let mut table: BTreeMap<_, _> = records
                .into_iter()
                .map(|(_, key, value)| (key, value))
                .collect();
            table.retain(|_, value| value.is_some());
            table
        };
        assert_eq!(table(seen), table(expected), "seed {seed}");
    }

    fn append(&mut self, rig: &mut Rig, id: Option<i64>, rng: &mut Rng) -> Result<()> {
        let sent = self.entries.iter().filter(
            |entry| matches!(entry, Entry::BatchRecord { producer, .. } if *producer == id),
        );
        let header = id.map_or(BatchHeader::PLAIN, |id| {
            producer(id, 0, sent.count() as i32).in_transaction()
        });
        let records: Vec<_> = (0..rng.usize(1..4))
            .map(|_| {
                (
                    format!("k{}", rng.u8(..12)),
                    (rng.u8(..4) > 0).then(|| rng.u64(..).to_string()),
                )
            })
            .collect();
        let pairs: Vec<_> = records
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_deref()))
            .collect();
        let appended = rig.append(
            header.with_codec([Codec::None, Codec::Snappy][rng.usize(..2)]),
            &pairs,
        )?;
        assert_eq!(appended.base_offset as usize, self.entries.len());
        self.entries
            .extend(records.into_iter().map(|(key, value)| Entry::BatchRecord {
                producer: id,
                key,
                value,
            }));
        Ok(())
    }

    fn step(&mut self, rig: &mut Rig, rng: &mut Rng) -> Result<()> {
        rig.clock.advance(rng.i64(0..20));
        let producer = rng.i64(1..3);
        let commit = rng.bool();
        match rng.u8(..20) {
            0..6 => self.append(rig, None, rng),
            6..9 => self.append(rig, Some(producer), rng),
            9..13 => rig
                .log
                .append_marker(producer, 0, commit)
                .map(|_| self.entries.push(Entry::Marker { producer, commit })),
            13..16 => rig.log.sync(),
            16..19 => rig.compact(24 * rng.usize(4..30)).map(drop),
            _ => rig.log.apply_retention().map(drop),
        }
    }
}

fn run(seed: u64, config: &LogConfig) -> Rig {
    let mut rng = Rng::with_seed(seed);
    let mut rig = Rig::new(config.clone());
    let mut model = Model::default();
    for _ in 0..12 {
        let fault = rng.u8(..4);
        let changes = Some(rng.u64(..150));
        let faults = match fault {
            0 => DiskFaults {
                changes_until_error: changes,
                ..DiskFaults::default()
            },
            _ => DiskFaults {
                changes_until_power_cut: changes,
                ..DiskFaults::default()
            },
        };
        rig.disk.set_faults(faults);
        while model.step(&mut rig, &mut rng).is_ok() && rig.disk.faults() != DiskFaults::default() {
        }
        model.acknowledged = model.acknowledged.max(rig.log.high_watermark());
        if fault == 1 {
            rig.disk.set_faults(DiskFaults::default());
            rig = rig
                .reopened()
                .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        } else if fault > 1 {
            // The power may fail again during recovery.
            let disk = rig.disk.cut_power(&mut rng);
            disk.set_faults(DiskFaults {
                changes_until_power_cut: Some(rng.u64(..12)),
                ..DiskFaults::default()
            });
            if let Ok(early) = Rig::open(disk.clone(), rig.clock.clone(), config.clone()) {
                model.acknowledged = model.acknowledged.max(early.log.high_watermark());
            }
            let reopened = Rig::open(disk.cut_power(&mut rng), rig.clock, config.clone());
            rig = reopened.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        }
        model.check(&rig, seed);
    }
    rig
}

#[test]
fn retention_loses_nothing_acknowledged_and_shows_nothing_aborted() {
    let config = LogConfig {
        segment_bytes: 700,
        retention_bytes: Some(2500),
        ..LogConfig::UNLIMITED
    };
    let trimmed = (0..rounds(200))
        .filter(|seed| run(*seed, &config).log.start_offset() > 0)
        .count();
    assert!(trimmed > 150);
}

#[test]
fn compaction_keeps_every_keys_last_committed_value() {
    let config = LogConfig {
        segment_bytes: 700,
        compact: true,
        delete_retention_ms: 50,
        ..LogConfig::UNLIMITED
    };
    let compacted = (0..rounds(200))
        .filter(|seed| run(*seed, &config).files(".log")[0].contains('-'))
        .count();
    assert!(compacted > 150);
}

#[test]
fn a_record_written_after_a_roll_that_failed_at_any_step_is_kept() {
    for (changes, seed) in (0..14).flat_map(|changes| (0..8).map(move |seed| (changes, seed))) {
        let mut rig = Rig::new(LogConfig {
            segment_bytes: 1500,
            ..LogConfig::UNLIMITED
        });
        rig.put_kilobytes(1);
        rig.disk.set_faults(DiskFaults {
            changes_until_error: Some(changes),
            ..DiskFaults::default()
        });
        let rolled = rig
            .append(BatchHeader::PLAIN, &[("large", Some(&"v".repeat(900)))])
            .is_ok();
        assert!(
            rolled || changes < 13,
            "the last round should need no more steps"
        );
        rig.disk.set_faults(DiskFaults::default());
        rig.put(&[("small enough for the old segment", None)]);
        let disk = rig.disk.cut_power(&mut Rng::with_seed(seed));
        assert_eq!(
            Rig::open(disk, rig.clock.clone(), LogConfig::UNLIMITED)
                .unwrap()
                .committed(),
            rig.committed()
        );
    }
}
