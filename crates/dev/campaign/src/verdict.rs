//! Judges what has landed, once the load is over.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use offtake_testkit::{Kafka, PATIENCE};

use crate::history::{Findings, Record, judge, last_of_each_key};
use crate::load::{CHANGES, Load, TOPIC};
use crate::outputs::{Output, Promise};
use crate::stage::Stage;

/// Ends the load, lets the outputs catch up, and returns every violation.
pub fn conclude(mut stage: Stage) -> Vec<String> {
    stage.loads.iter_mut().for_each(Load::stop);
    let mut violations = Vec::new();
    let sources = [&stage.cluster.nodes[0], &stage.built_in];
    let committed =
        [0, 1].map(|source| read_source(sources[source], &stage.loads[source], &mut violations));
    let changes = records_held(
        sources[0],
        CHANGES,
        &stage.loads[0],
        Record::of_change_event,
    );
    let verdict = |output: &mut Output| {
        let committed = match output.promise {
            Promise::Mirror => &changes,
            _ => &committed[output.source],
        };
        compare(output, committed)
    };

    let deadline = Instant::now() + PATIENCE / 2;
    for output in &mut stage.outputs {
        while verdict(output).1.is_behind() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(500));
        }
    }
    for instance in &mut stage.instances {
        instance.end("TERM");
        violations.append(&mut instance.violations);
    }

    println!("\n| Output | Records | Verdict |\n|---|--:|---|");
    for output in &mut stage.outputs {
        let (count, mut findings) = verdict(output);
        println!("| {} | {count} | {findings} |", output.name);
        if output.promise == Promise::AtLeastOnce {
            findings.verdict.repeated = 0;
        }
        if findings != Findings::default() {
            violations.push(format!("{}: {findings}", output.name));
        }
        if let count @ 1.. = output.place.rewritten_files() {
            violations.push(format!(
                "{}: {count} were changed after they had appeared",
                output.name
            ));
        }
    }
    for table in ["backward_updates", "offtake_dead_letters"] {
        if let count @ 1.. = stage.database.other_session().count(table) {
            violations.push(format!("table {table} has {count} rows"));
        }
    }
    violations
}

/// How many records the output has, and what is wrong with them.
fn compare(output: &mut Output, committed: &[Record]) -> (usize, Findings) {
    let mut landed = output.place.records_from(0);
    if matches!(output.promise, Promise::ExactlyOnce | Promise::AtLeastOnce) {
        return (landed.len(), judge(committed, &landed));
    }
    let mut rows = last_of_each_key(committed);
    if output.promise == Promise::Mirror {
        rows.retain(|record| !record.is_delete());
    }
    // A row's place in the table says nothing about its last update.
    landed.sort_by_key(|text| Record::parse(text));
    (landed.len(), judge(&rows, &landed))
}

/// The committed records of a topic, without its tombstones.
fn records_held(
    kafka: &Kafka,
    topic: &str,
    load: &Load,
    parse: fn(&str) -> Option<Record>,
) -> Vec<Record> {
    let partitions = 0..load.progress.partitions.load(SeqCst) as i32;
    partitions
        .flat_map(|partition| kafka.records_held(topic, partition))
        .filter_map(|held| held.value)
        .map(|value| parse(str::from_utf8(&value).unwrap()).unwrap())
        .collect()
}

/// The committed records, checked against what their producers were told.
fn read_source(kafka: &Kafka, load: &Load, violations: &mut Vec<String>) -> Vec<Record> {
    let committed = records_held(kafka, TOPIC, load, Record::parse);
    let distinct: HashSet<_> = committed.iter().collect();
    let lost = load
        .progress
        .acknowledged
        .lock()
        .unwrap()
        .iter()
        .filter(|record| !distinct.contains(record))
        .count();
    let aborted = load
        .progress
        .aborted
        .lock()
        .unwrap()
        .iter()
        .filter(|record| distinct.contains(record))
        .count();
    let doubled = committed.len() - distinct.len();
    if lost + aborted + doubled > 0 {
        violations.push(format!(
            "the broker at {}: {lost} lost, {doubled} doubled, {aborted} aborted",
            kafka.brokers
        ));
    }
    committed
}
