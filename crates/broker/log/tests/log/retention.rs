//! Deleting segments by size, by age and on request.

use offtake_log::DeletionReason::{BeforeStartOffset, RetentionBytes, RetentionMs};
use offtake_log::simulation::DiskFaults;
use offtake_log::{AppendError, Error, Isolation, LogConfig};

use crate::support::{Rig, producer};

fn three_to_a_segment() -> LogConfig {
    LogConfig {
        segment_bytes: 3000,
        ..LogConfig::UNLIMITED
    }
}

#[test]
fn a_segment_goes_by_size_only_if_the_limit_would_remain() {
    let mut rig = Rig::new(LogConfig {
        retention_bytes: Some(5000),
        ..three_to_a_segment()
    });
    rig.put_kilobytes(7);
    assert_eq!(rig.log.apply_retention().unwrap(), []);
    rig.put_kilobytes(1);
    assert_eq!(rig.log.apply_retention().unwrap(), [RetentionBytes(5000)]);
    assert_eq!(
        (rig.offsets(), rig.files(".log").len()),
        (vec![3, 4, 5, 6, 7], 2)
    );
    let gone = rig.log.slice(2, 1, Isolation::ReadUncommitted);
    assert!(matches!(
        gone,
        Err(Error::OutOfRange {
            offset: 2,
            start: 3,
            end: 8
        })
    ));
}

#[test]
fn the_size_pass_spares_the_active_segment_unless_the_limit_is_zero() {
    let mut rig = Rig::new(LogConfig {
        retention_bytes: Some(1),
        ..LogConfig::UNLIMITED
    });
    rig.put_kilobytes(5);
    assert_eq!(rig.log.apply_retention().unwrap(), []);
    rig.log.set_config(LogConfig {
        retention_bytes: Some(0),
        ..LogConfig::UNLIMITED
    });
    assert_eq!(rig.log.apply_retention().unwrap(), [RetentionBytes(0)]);
}

#[test]
fn each_write_keeps_its_segment_alive_and_an_idle_one_expires_whole() {
    let mut rig = Rig::new(LogConfig {
        retention_ms: Some(1000),
        ..LogConfig::UNLIMITED
    });
    for _ in 0..5 {
        rig.put_kilobytes(1);
        rig.clock.advance(1000);
        assert_eq!(rig.log.apply_retention().unwrap(), []);
    }
    rig.clock.advance(1);
    assert_eq!(rig.log.apply_retention().unwrap(), [RetentionMs(1000)]);
    assert_eq!(rig.log.apply_retention().unwrap(), []);
    let mut rig = rig.reopened().unwrap();
    rig.put_kilobytes(1);
    assert_eq!(rig.offsets(), [5]);
}

#[test]
fn a_segment_rolls_by_age_at_the_next_append_and_not_before() {
    let mut rig = Rig::new(LogConfig {
        segment_ms: 1000,
        ..LogConfig::UNLIMITED
    });
    rig.put_kilobytes(1);
    rig.clock.advance(1000);
    rig.put_kilobytes(1);
    rig.clock.advance(1);
    rig.log.apply_retention().unwrap();
    assert_eq!(rig.files(".log").len(), 1);
    rig.put_kilobytes(1);
    assert_eq!(rig.files(".log")[1], "00000000000000000002.log");
}

#[test]
fn a_log_that_only_compacts_ignores_the_limits_but_not_a_deletion() {
    let limits = LogConfig {
        retention_ms: Some(0),
        retention_bytes: Some(0),
        ..three_to_a_segment()
    };
    let mut rig = Rig::new(LogConfig {
        compact: true,
        delete: false,
        ..limits
    });
    rig.put_kilobytes(7);
    rig.clock.advance(1);
    rig.log.delete_before(4).unwrap();
    assert_eq!(rig.log.apply_retention().unwrap(), [BeforeStartOffset(4)]);
    assert_eq!(rig.reopened().unwrap().offsets(), [4, 5, 6]);
}

#[test]
fn a_producers_sequence_outlives_its_records() {
    let mut rig = Rig::new(LogConfig {
        retention_bytes: Some(0),
        ..LogConfig::UNLIMITED
    });
    rig.append(producer(1, 0, 0), &[("k", None)]).unwrap();
    assert_eq!(rig.log.apply_retention().unwrap().len(), 1);
    let outcome = rig
        .reopened()
        .unwrap()
        .append(producer(1, 0, 5), &[("k", None)]);
    assert!(matches!(
        outcome,
        Err(Error::Rejected(AppendError::OutOfOrder { expected: 1, .. }))
    ));
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_is_freed_by_retention() {
    let mut rig = Rig::new(LogConfig {
        retention_ms: Some(1000),
        ..three_to_a_segment()
    });
    rig.put_kilobytes(4);
    rig.clock.advance(1001);
    rig.put_kilobytes(1);
    rig.disk.set_faults(DiskFaults {
        capacity_bytes: Some(rig.disk.used_bytes() + 10),
        ..DiskFaults::default()
    });
    let error = rig.append(producer(1, 0, 0), &[("k", None)]).unwrap_err();
    assert!(error.to_string().contains("free some space"), "{error}");
    let mut rig = rig.reopened().unwrap();
    assert_eq!(rig.offsets(), [0, 1, 2, 3, 4]);
    assert_eq!(rig.log.apply_retention().unwrap(), [RetentionMs(1000)]);
    rig.put_kilobytes(1);
    assert_eq!(rig.reopened().unwrap().offsets(), [3, 4, 5]);
}
