//! Transactions and plain writes under load, with the disk failing at a random step.

use std::thread;

use fastrand::Rng;
use offtake_log::simulation::DiskFaults;

use crate::client::{Client, Code};
use crate::rig::{Rig, eventually, rounds};

#[derive(Default)]
struct History {
    /// Partition 0's plain records that were acknowledged.
    written: Vec<(i64, String)>,
    /// Each transaction's number, and whether it committed if that is known.
    transactions: Vec<(i64, Option<bool>)>,
}

const STEPS: usize = 40;

fn write_plainly(
    mut client: Client,
    written: &mut Vec<(i64, String)>,
    round: u64,
) -> Result<(), Code> {
    for step in 0..STEPS {
        let value = format!("plain {round} {step}");
        written.push((client.put(0, &value)?, value));
    }
    Ok(())
}

fn transact(
    mut client: Client,
    transactions: &mut Vec<(i64, Option<bool>)>,
    rng: &mut Rng,
) -> Result<(), Code> {
    let mut producer = client.init(Some("id"))?;
    let has_own_epoch = rng.bool();
    for _ in 0..STEPS {
        let at = transactions.len();
        let commit = rng.bool();
        let number = at as i64;
        transactions.push((number, Some(false)));
        if !has_own_epoch {
            client.add_partitions(&producer, &[0, 1])?;
        }
        for partition in [0, 1] {
            client.produce_in(
                if has_own_epoch { 12 } else { 11 },
                &mut producer,
                partition,
                &number.to_string(),
            )?;
        }
        client.commit_within(&producer, "group", number)?;
        transactions[at].1 = (!commit).then_some(false);
        if has_own_epoch {
            client.end_and_renew(&mut producer, commit)
        } else {
            client.end(&producer, commit)
        }?;
        transactions[at].1 = Some(commit);
    }
    Ok(())
}

fn check(rig: &Rig, history: &mut History, seed: u64) {
    let mut client = rig.client();
    eventually(|| client.init(Some("id")).is_ok());
    let records = client.read(0);
    assert!(
        history
            .written
            .iter()
            .all(|record| records.contains(record)),
        "seed {seed}: a record was lost or moved"
    );
    let numbers = |values: Vec<String>| {
        values
            .iter()
            .filter_map(|value| value.parse().ok())
            .collect::<Vec<i64>>()
    };
    let seen = numbers(client.values(0));
    assert_eq!(
        seen,
        numbers(client.values(1)),
        "seed {seed}: a transaction was torn"
    );
    let decided = history.transactions.iter_mut();
    let expected: Vec<i64> = decided
        .filter_map(|(n, outcome)| outcome.get_or_insert(seen.contains(n)).then_some(*n))
        .collect();
    assert_eq!(seen, expected, "seed {seed}");
    assert_eq!(
        client.committed("group"),
        Ok(seen.last().copied().unwrap_or(-1)),
        "seed {seed}"
    );
}

#[test]
fn nothing_acknowledged_is_lost_and_no_transaction_is_torn() {
    let mut committed = 0;
    for seed in 0..rounds(40) {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::new();
        let mut history = History::default();
        for round in 0..6 {
            let cuts_power = rng.u8(..3) > 0;
            let changes = Some(rng.u64(..400));
            rig.disk.set_faults(DiskFaults {
                changes_until_power_cut: changes.filter(|_| cuts_power),
                changes_until_error: changes.filter(|_| !cuts_power),
                ..DiskFaults::default()
            });
            thread::scope(|scope| {
                scope.spawn(|| write_plainly(rig.client(), &mut history.written, round));
                transact(rig.client(), &mut history.transactions, &mut rng).ok();
            });
            if cuts_power {
                rig = rig.after_power_cut(rng.u64(..));
            }
            check(&rig, &mut history, seed);
        }
        committed += history
            .transactions
            .iter()
            .filter(|(_, outcome)| *outcome == Some(true))
            .count();
    }
    assert!(committed > 100);
}

#[test]
fn a_topic_is_whole_or_absent_after_a_power_cut_at_any_step() {
    for changes in 0..80 {
        let rig = Rig::new();
        let mut client = rig.client();
        client.put(1, "old").unwrap();
        rig.disk.set_faults(DiskFaults {
            changes_until_power_cut: Some(changes),
            ..DiskFaults::default()
        });
        let deleted = client.delete_topic("events").is_ok();
        let created = client.create_topic("events", 2).is_ok();
        assert!(
            created || changes < 79,
            "the last round should need no more steps"
        );
        let rig = rig.after_power_cut(changes);
        let mut client = rig.client();
        let existed = client.create_topic("events", 2) == Err(Code::TopicAlreadyExists);
        assert!(existed || !created);
        assert!(client.read(1).is_empty() || (!deleted && client.values(1) == ["old"]));
    }
}

/// A broker with a large record in partition 0, on a disk that has no room for another byte.
fn full() -> Rig {
    let rig = Rig::with(&[("log.retention.check.interval.ms", "10")]);
    rig.client().put(0, &"v".repeat(50_000)).unwrap();
    rig.disk.set_faults(DiskFaults {
        capacity_bytes: Some(rig.disk.used_bytes()),
        ..DiskFaults::default()
    });
    rig
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_even_after_a_restart_and_recovers() {
    let rig = full().restarted();
    let mut client = rig.client();
    assert_eq!(
        client.put(0, &"v".repeat(1000)),
        Err(Code::KafkaStorageError)
    );
    assert_eq!(
        client.commit(&"g".repeat(1000), None, 1),
        Err(Code::CoordinatorNotAvailable)
    );
    assert_eq!(
        (client.values(0).len(), client.committed("group")),
        (1, Ok(-1))
    );
    rig.disk.set_faults(DiskFaults::default());
    assert_eq!(
        (client.put(0, "after"), client.commit("group", None, 1)),
        (Ok(1), Ok(()))
    );
    assert_eq!(rig.after_power_cut(0).client().values(0)[1..], ["after"]);
}

#[test]
fn lowering_retention_frees_a_full_disk_even_of_an_active_segment() {
    let rig = full();
    let mut client = rig.client();
    crate::admin::alter(&mut client, "retention.bytes", 0, "0").unwrap();
    eventually(|| client.put(0, "after") == Ok(1));
}
