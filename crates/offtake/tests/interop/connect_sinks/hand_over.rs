//! From Kafka Connect to Offtake and back, while records arrive, into a table that would show a double.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use offtake_testkit::{Kafka, Process, checker, unique, wait_until};
use serde_json::json;

use super::case::{Case, FILE, JDBC, Run};
use super::topics::{structure, with_schema};
use super::worker::{Worker, group_of};
use crate::scene::NUMBERED;

const PARTITIONS: usize = 3;

/// Sends numbered records until `is_over`, and returns how many each partition has.
fn feed(topic: &str, is_over: &AtomicBool) -> usize {
    let (producer, schema) = (Kafka::shared().producer(&[]), structure("p:int32 n:int32"));
    let mut sent = 0;
    while !is_over.load(Ordering::Relaxed) {
        for partition in 0..PARTITIONS {
            let value = with_schema(&schema, json!({"p": partition, "n": sent}));
            producer.send(topic, partition as i32, value);
        }
        sent += 1;
        std::thread::sleep(Duration::from_millis(10));
    }
    producer.flush();
    sent
}

fn await_more_rows(run: &Run) {
    let before = run.database.count("t");
    wait_until("more rows land", || run.database.count("t") > before + 500);
}

/// Starts Connect, and takes `turns` under load. What they return must still be writing.
fn expect_exactly_once<T>(turns: impl FnOnce(&Run) -> T + Send) {
    let topic = unique("handed");
    Kafka::shared().create_topic(&topic, PARTITIONS as i32, &[]);
    let run = Run::new(&Case(format!(
        "{JDBC}name=hand-over\n# SQL: {NUMBERED}\ntopics={topic}\ntasks.max=2\ncollection.name.format=t"
    )));
    let as_the_api_gives_it = Worker::shared().create(&run.name, &run.config).unwrap();
    fs::write(run.file(), as_the_api_gives_it).unwrap();

    let is_over = AtomicBool::new(false);
    let (sent, _writer) = std::thread::scope(|scope| {
        let feeder = scope.spawn(|| feed(&topic, &is_over));
        let writer = {
            let _stop = SetOnDrop(&is_over);
            await_more_rows(&run);
            turns(&run)
        };
        (feeder.join().unwrap(), writer)
    });
    wait_until("every record has landed", || {
        run.database.count("(SELECT DISTINCT p, n FROM t) d") == sent * PARTITIONS
    });
    let landed = run.database.run("SELECT p, n FROM t ORDER BY arrival");
    Worker::shared().delete(&run.name);
    assert_eq!(
        checker::judge(&[sent; PARTITIONS], &landed),
        checker::EXACTLY_ONCE
    );
}

/// Ends the feeding even if a turn panics.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn start_offtake(run: &Run) -> Process {
    Process::start(&mut Worker::shared().offtake("run", run.file()))
}

fn finish(run: &Run, words: &str) {
    let mut command = Worker::shared().offtake(words, run.file());
    Process::start(&mut command).wait().expect(0);
}

fn hand_to_offtake(run: &Run) -> Process {
    Worker::shared().stop(&run.name);
    let offtake = start_offtake(run);
    await_more_rows(run);
    offtake
}

fn go_back(run: &Run, offtake: Process) {
    offtake.terminate();
    Worker::shared().resume(&run.name);
    await_more_rows(run);
}

#[test]
fn offtake_goes_on_where_connect_stopped_and_connect_where_offtake_did() {
    expect_exactly_once(|run| go_back(run, hand_to_offtake(run)));
}

#[test]
fn a_second_hand_over_repeats_nothing_of_what_connect_wrote_meanwhile() {
    expect_exactly_once(|run| {
        go_back(run, hand_to_offtake(run));
        Worker::shared().stop(&run.name);
        let refusal = start_offtake(run).wait().expect(3);
        refusal.says("--to group");
        finish(run, "offsets reset --to group");
        hand_to_offtake(run)
    });
}

#[test]
fn offtake_started_before_connect_is_stopped_doubles_nothing() {
    expect_exactly_once(|run| {
        let offtake = start_offtake(run);
        await_more_rows(run);
        Worker::shared().begin_to_stop(&run.name);
        offtake.await_log("taking over the committed offsets");
        await_more_rows(run);
        offtake
    });
}

#[test]
fn after_a_kill_one_more_run_leaves_the_group_where_connect_can_go_on() {
    expect_exactly_once(|run| {
        hand_to_offtake(run).signal("KILL");
        finish(run, "run --until-end");
        Worker::shared().resume(&run.name);
        await_more_rows(run);
    });
}

/// Its pipeline joins no group.
#[test]
fn the_file_sink_is_handed_over_and_back() {
    let (topic, worker) = (unique("handed"), Worker::shared());
    Kafka::shared().create_topic(&topic, 1, &[]);
    let run = Run::new(&Case(format!(
        "{FILE}name=hand-over\ntopics={topic}\nvalue.converter=$KAFKA.storage.StringConverter"
    )));
    let lines: Vec<_> = (0..30).map(|number| format!("line {number}")).collect();
    let send = |lines: &[String]| {
        let producer = Kafka::shared().producer(&[]);
        lines.iter().for_each(|line| producer.send(&topic, 0, line));
        producer.flush();
    };
    let await_offset = |offset| {
        wait_until("Connect has committed", || {
            Kafka::shared().committed_offsets(&group_of(&run.name), &topic, 1) == [offset]
        });
    };

    send(&lines[..10]);
    worker.create(&run.name, &run.config).unwrap();
    await_offset(10);
    worker.stop(&run.name);
    send(&lines[10..20]);
    finish(&run, "run --until-end");
    assert_eq!(run.output()["lines"], lines[..20]);
    send(&lines[20..]);
    worker.resume(&run.name);
    await_offset(30);
    worker.delete(&run.name);
    assert_eq!(run.output()["lines"], lines);
}
