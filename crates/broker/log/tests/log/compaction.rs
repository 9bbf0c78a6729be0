//! What compaction keeps and what it drops.

use offtake_log::LogConfig;
use offtake_wire::batch::{BatchHeader, Codec};

use crate::support::{Rig, START_MS, producer};

const ROOMY: usize = 1 << 20;

fn compacted() -> LogConfig {
    LogConfig {
        compact: true,
        delete: false,
        segment_ms: 1,
        delete_retention_ms: 1000,
        ..LogConfig::UNLIMITED
    }
}

/// Closes the active segment with a record that takes the place of the last such.
fn roll(rig: &mut Rig) {
    rig.clock.advance(2);
    rig.put(&[("filler", Some(""))]);
}

fn keys(rig: &Rig) -> Vec<String> {
    rig.committed()
        .into_iter()
        .map(|seen| seen.key)
        .filter(|key| key != "filler")
        .collect()
}

#[test]
fn the_newest_record_of_each_key_survives_with_its_offset_and_time_in_every_codec() {
    for codec in Codec::ALL {
        let mut rig = Rig::new(compacted());
        rig.append(
            BatchHeader::PLAIN.with_codec(codec),
            &[("a", Some("1")), ("b", Some("2")), ("c", Some("3"))],
        )
        .unwrap();
        rig.clock.advance(2);
        rig.put(&[("a", Some("4")), ("c", None)]);
        rig.clock.advance(2);
        rig.put(&[("b", Some("in the active segment"))]);
        let mut expected = rig.committed();
        expected.retain(|seen| ![0, 2].contains(&seen.offset));
        assert!(rig.compact(ROOMY).unwrap());
        assert_eq!(rig.reopened().unwrap().committed(), expected, "{codec:?}");
        assert_eq!(
            (expected[0].timestamp, rig.files(".log").len()),
            (START_MS, 2)
        );
    }
}

#[test]
fn a_tombstones_time_runs_from_its_first_cleaning_and_an_empty_value_is_none() {
    let mut rig = Rig::new(compacted());
    rig.put(&[("gone", Some("1")), ("gone", None), ("empty", Some(""))]);
    for (wait_ms, expected) in [
        (5000, &["gone", "empty"][..]),
        (990, &["gone", "empty"]),
        (10, &["empty"]),
    ] {
        rig.clock.advance(wait_ms);
        roll(&mut rig);
        assert!(rig.compact(ROOMY).unwrap());
        assert_eq!(keys(&rig), expected);
    }
}

#[test]
fn a_round_waits_for_the_dirty_ratio_or_the_maximum_lag() {
    let config = LogConfig {
        segment_bytes: 1000,
        min_cleanable_dirty_ratio: 0.5,
        max_compaction_lag_ms: 9000,
        ..compacted()
    };
    let mut rig = Rig::new(config);
    rig.put_kilobytes(2);
    assert!(rig.compact(ROOMY).unwrap());
    rig.put_kilobytes(1);
    rig.clock.advance(9000);
    assert_eq!(rig.log.dirty_ratio_if_due(), None, "exactly half is dirty");
    rig.clock.advance(1);
    assert_eq!(rig.log.dirty_ratio_if_due(), Some(0.5));
}

#[test]
fn the_minimum_lag_shields_new_segments() {
    let mut rig = Rig::new(LogConfig {
        min_compaction_lag_ms: 1000,
        ..compacted()
    });
    rig.put(&[("a", Some("1")), ("a", Some("2"))]);
    rig.clock.advance(600);
    rig.put(&[("a", Some("3"))]);
    roll(&mut rig);
    assert!(!rig.compact(ROOMY).unwrap());
    rig.clock.advance(600);
    assert!(rig.compact(ROOMY).unwrap());
    assert_eq!(rig.offsets(), [1, 2, 3]);
}

#[test]
fn a_map_smaller_than_one_batch_gets_there_in_more_rounds() {
    let mut rig = Rig::new(compacted());
    let names: Vec<String> = (0..100).map(|n| format!("key{}", n % 50)).collect();
    rig.put(
        &names
            .iter()
            .map(|name| (name.as_str(), Some("v")))
            .collect::<Vec<_>>(),
    );
    roll(&mut rig);
    let rounds = (0..100)
        .take_while(|_| rig.compact(24 * 8).unwrap())
        .count();
    assert_eq!(rounds, 15, "seven keys fit in the map");
    assert_eq!(rig.offsets(), (50..=100).collect::<Vec<_>>());
}

#[test]
fn an_aborted_record_neither_replaces_a_committed_one_nor_hides_later_ones() {
    let mut rig = Rig::new(compacted());
    rig.put(&[("a", Some("committed"))]);
    rig.append(
        producer(1, 0, 0).in_transaction(),
        &[("a", Some("aborted"))],
    )
    .unwrap();
    roll(&mut rig);
    assert!(!rig.compact(ROOMY).unwrap(), "the transaction is open");
    rig.log.append_marker(1, 0, false).unwrap();
    rig.append(
        producer(1, 0, 1).in_transaction(),
        &[("b", Some("committed"))],
    )
    .unwrap();
    rig.log.append_marker(1, 0, true).unwrap();
    let mut sizes = Vec::new();
    for _ in 0..4 {
        rig.clock.advance(1000);
        roll(&mut rig);
        assert!(rig.compact(ROOMY).unwrap());
        let values = rig
            .committed()
            .into_iter()
            .filter(|seen| seen.key != "filler")
            .map(|seen| seen.value.unwrap());
        assert_eq!(values.collect::<Vec<_>>(), ["committed", "committed"]);
        sizes.push(rig.log.size_bytes());
    }
    assert!(
        sizes[2] + 61 < sizes[1],
        "the abort marker goes two rounds after its records: {sizes:?}"
    );
}
