//! The promises of a sink, one to a function. Which of them hold follows from its capabilities, and
//! never from its kind.
//!
//! Of a sink that keeps no positions, the cases about positions check only that it offers no store.

use std::time::Duration;

use offtake_core::{OffsetRange, Position, RangeKind};
use offtake_engine::{ConnectorError, Outcome};
use offtake_testkit::Loss;

use super::driver::{Driver, expect_saved_offsets, offsets};
use super::rig::{PARTITIONS, Rig, all_partitions, partition};

/// How many records each partition has in a transaction.
const COUNT: usize = 150;
/// The offset after the first transaction.
const FIRST_END: i64 = COUNT as i64;
/// Lets a client that sends in the background do so, since output that has not left yet could not
/// show.
const LINGER: Duration = Duration::from_millis(200);

/// An instance that has committed one transaction, with the records for another waiting.
fn after_one_commit(rig: &Rig) -> Driver<'_> {
    let mut driver = Driver::start(rig);
    rig.feed(COUNT);
    driver.deliver().unwrap();
    rig.feed(COUNT);
    driver
}

/// The same, with that other transaction written and open.
fn in_second_transaction(rig: &Rig) -> Driver<'_> {
    let mut driver = after_one_commit(rig);
    driver.write(&mut driver.read()).unwrap();
    std::thread::sleep(LINGER);
    driver
}

#[track_caller]
fn expect_only_first_commit(rig: &Rig) {
    if rig.capabilities.keeps_positions {
        rig.expect_no_more_than([COUNT; PARTITIONS]);
        expect_saved_offsets(rig, [FIRST_END; PARTITIONS]);
    }
}

/// Either answer ends the session, so that the instance does not try again.
#[track_caller]
fn expect_shut_out(outcome: Outcome) {
    assert!(
        matches!(
            outcome,
            Err(ConnectorError::Fenced | ConnectorError::Fatal(_))
        ),
        "{outcome:?}"
    );
}

/// A lock may keep a second instance out only where instances do not share the partitions.
#[track_caller]
fn expect_refused_by_lock(rig: &Rig, error: &ConnectorError) {
    assert!(
        matches!(error, ConnectorError::Fatal(_) | ConnectorError::Standby(_)),
        "{error:?}"
    );
    assert!(
        !rig.capabilities.shares_positions && !rig.capabilities.fences_on_reset,
        "{error:?}"
    );
}

pub fn records_land_in_order_across_writes(rig: &Rig) {
    let mut driver = Driver::start(rig);
    for count in [1, COUNT, 2, COUNT] {
        rig.feed(count);
        driver.deliver().unwrap();
    }
    driver.finish();
    rig.expect_exactly_once();
}

pub fn nothing_shows_before_the_commit(rig: &Rig) {
    let mut driver = after_one_commit(rig);
    let mut observer = Driver::new(rig);
    let mut transaction = driver.read();
    driver.write(&mut transaction).unwrap();
    std::thread::sleep(LINGER);
    if rig.capabilities.keeps_positions {
        rig.expect_no_more_than([COUNT; PARTITIONS]);
    }
    for store in observer.sink.stores() {
        match store.read(&all_partitions()) {
            Ok(saved) => assert_eq!(offsets(&saved.positions), [FIRST_END; PARTITIONS]),
            // A store with one lock for all has the observer wait, who then has seen nothing
            // either.
            Err(error) => assert!(matches!(error, ConnectorError::Retry(_)), "{error:?}"),
        }
    }
    driver.commit(&transaction).unwrap();
    driver.finish();
    rig.expect_exactly_once();
}

pub fn a_commit_outlasts_its_instance(rig: &Rig) {
    let mut driver = after_one_commit(rig);
    let mut transaction = driver.read();
    driver.write(&mut transaction).unwrap();
    driver.commit(&transaction).unwrap();
    let committed = driver.positions.clone();
    drop(driver);

    let successor = Driver::start(rig);
    assert_eq!(successor.positions, committed);
    successor.finish();
    rig.expect_exactly_once();
}

pub fn an_abort_leaves_nothing_and_the_sink_usable(rig: &Rig) {
    let mut driver = in_second_transaction(rig);
    driver.sink.abort();
    // Without a transaction it does nothing.
    driver.sink.abort();
    driver.sink.tick().unwrap();
    expect_only_first_commit(rig);
    driver.deliver().unwrap();
    driver.finish();
    rig.expect_promised_delivery();
}

pub fn lost_partitions_keep_their_positions(rig: &Rig) {
    let mut driver = in_second_transaction(rig);
    driver.sink.abort();
    // The last one stays, so that its slot changes.
    driver.begin_session(&[partition(2)]).unwrap();
    driver.deliver().unwrap();
    if rig.capabilities.keeps_positions {
        rig.expect_no_more_than([COUNT, COUNT, 2 * COUNT]);
        expect_saved_offsets(rig, [FIRST_END, FIRST_END, 2 * FIRST_END]);
    }

    driver.sink.abort();
    driver.begin_session(&all_partitions()).unwrap();
    driver.deliver().unwrap();
    driver.finish();
    rig.expect_promised_delivery();
}

pub fn a_successor_redoes_a_write_that_was_never_committed(rig: &Rig) {
    drop(in_second_transaction(rig));
    let mut successor = Driver::start(rig);
    expect_only_first_commit(rig);
    successor.deliver().unwrap();
    successor.finish();
    rig.expect_promised_delivery();
}

pub fn a_repeat_after_an_unknown_outcome_lands_once(rig: &Rig) {
    let mut driver = after_one_commit(rig);
    // Until a stop, a sink may wait for its answer for as long as it takes.
    driver.stop.request();
    for loss in [Loss::Answer, Loss::Request] {
        let before = driver.positions.clone();
        let mut transaction = driver.read();
        driver.write(&mut transaction).unwrap();
        if let Some(lose_commits) = &rig.description.lose_commits {
            lose_commits(Some(loss));
            let outcome = driver.commit(&transaction);
            assert!(
                matches!(outcome, Err(ConnectorError::OutcomeUnknown(_))),
                "{loss:?}: {outcome:?}"
            );
            lose_commits(None);
        } else if loss == Loss::Answer {
            // There is no network to cut, so the answer is ignored, as if a last sync had failed.
            driver.commit(&transaction).unwrap();
            driver.positions = before;
        }
        driver.sink.abort();
        driver.write_and_commit(&mut transaction).unwrap();
        rig.feed(COUNT);
    }
    driver.deliver().unwrap();
    driver.finish();
    rig.expect_promised_delivery();
}

pub fn a_second_claim_fences_the_first_or_is_refused(rig: &Rig) {
    let mut first = after_one_commit(rig);
    if !rig.capabilities.keeps_positions {
        return;
    }
    let mut second = Driver::new(rig);
    let mut owner = match second.begin_session(&all_partitions()) {
        Ok(()) => {
            // The positions are still at the ranges' `from`, so only the claim tells the two apart.
            expect_shut_out(first.deliver());
            second
        }
        Err(error) => {
            expect_refused_by_lock(rig, &error);
            first
        }
    };
    expect_only_first_commit(rig);
    owner.deliver().unwrap();
    owner.finish();
    rig.expect_exactly_once();
}

pub fn a_reset_fences_a_running_instance_or_is_refused(rig: &Rig) {
    let mut running = after_one_commit(rig);
    if !rig.capabilities.keeps_positions {
        return;
    }
    let forward = jumps(2 * FIRST_END - 1, RangeKind::Reset);
    match Driver::new(rig).in_each_store(|store| store.reset(&forward)) {
        Ok(_) => {
            // Its ranges begin where the positions no longer are.
            expect_shut_out(running.deliver());
            rig.expect_no_more_than([COUNT; PARTITIONS]);
            expect_saved_offsets(rig, [2 * FIRST_END - 1; PARTITIONS]);
        }
        Err(error) => {
            expect_refused_by_lock(rig, &error);
            running.deliver().unwrap();
            running.finish();
            rig.expect_exactly_once();
        }
    }
}

/// From the end of the first transaction to `offset`, in all partitions.
fn jumps(offset: i64, kind: RangeKind) -> Vec<OffsetRange> {
    let jump = |partition| OffsetRange::jump(partition, FIRST_END, Position::at(offset), kind);
    all_partitions().into_iter().map(jump).collect()
}

pub fn a_bad_record_is_reported_and_its_neighbours_land(rig: &Rig) {
    let mut driver = after_one_commit(rig);
    let mut bad = Vec::new();
    for value in &rig.description.bad_values {
        bad.push((1, rig.feed_bad(&partition(1), value)));
        rig.feed(2);
    }
    let mut transaction = driver.read();
    driver.write_and_commit(&mut transaction).unwrap();
    let reported = transaction
        .batch
        .bad_records()
        .map(|(record, _)| (record.meta.slot, record.meta.offset));
    assert_eq!(reported.collect::<Vec<_>>(), bad);
    driver.finish();
    rig.expect_exactly_once();
}

/// As when a start passes over a gap, or starts over.
pub fn a_saved_position_outlasts_its_instance(rig: &Rig) {
    let mut driver = after_one_commit(rig);
    let over_gap = jumps(FIRST_END + 7, RangeKind::Gap);
    for _ in 0..2 {
        driver.in_each_store(|store| store.save(&over_gap)).unwrap();
    }
    drop(driver);
    expect_saved_offsets(rig, [FIRST_END + 7; PARTITIONS]);
}
