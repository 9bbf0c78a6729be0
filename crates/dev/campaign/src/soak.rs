//! One instance under load, whose connections are cut now and then. Nothing that it holds may keep
//! growing.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::faults::{Fault, Kind};
use crate::recovery::await_recovery;
use crate::stage::Stage;

const SAMPLES: u32 = 60;
/// How far the last third's mean may lie above the middle third's. The first third is for warming
/// up.
const SLACK: f64 = 1.1;
const CUTS: [Kind; 4] = [
    Kind::CutAfterCommit,
    Kind::CutKafkaConnections,
    Kind::CutBeforeCommit,
    Kind::LoseKafkaCommits,
];

fn status(process: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    status
        .lines()
        .find_map(|line| {
            line.strip_prefix(field)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        })
        .unwrap()
}

fn descriptors(process: u32) -> f64 {
    fs::read_dir(format!("/proc/{process}/fd")).unwrap().count() as f64
}

fn sample(stage: &Stage) -> Vec<(&'static str, f64)> {
    let (instance, broker) = (
        stage.instances[0].processes()[0],
        stage.built_in.processes()[0],
    );
    vec![
        (
            "The instance's memory, MiB",
            status(instance, "VmRSS:") / 1024.0,
        ),
        ("Its threads", status(instance, "Threads:")),
        ("Its descriptors", descriptors(instance)),
        (
            "The built-in broker's memory, MiB",
            status(broker, "VmRSS:") / 1024.0,
        ),
        ("Its descriptors", descriptors(broker)),
        (
            "Rows of offtake_positions",
            stage.database.count("offtake_positions") as f64,
        ),
        (
            "Rows of offtake_history",
            stage.database.count("offtake_history") as f64,
        ),
    ]
}

pub fn run(stage: &mut Stage, length: Duration) -> Vec<String> {
    let (began, mut samples) = (Instant::now(), Vec::new());
    for (number, kind) in (1..=SAMPLES).zip(CUTS.into_iter().cycle()) {
        // Fills what is bounded but fills slowly, such as SQLite's page cache, so that later growth
        // means a leak.
        stage.loads[0]
            .progress
            .is_rushing
            .store(number <= SAMPLES / 4, SeqCst);
        let fault = Fault::new(kind, 0, number.into());
        fault.inject(stage);
        std::thread::sleep(Duration::from_millis(500));
        fault.heal(stage);
        if let Err(stall) = await_recovery(stage) {
            return vec![stall];
        }
        std::thread::sleep((length * number / SAMPLES).saturating_sub(began.elapsed()));
        samples.push(sample(stage));
        eprintln!(
            "{:.0?}: {:.0?}",
            began.elapsed(),
            samples[samples.len() - 1]
                .iter()
                .map(|(_, value)| value)
                .collect::<Vec<_>>()
        );
    }
    println!("\n| Mean over | The first third | The second | The last |\n|---|--:|--:|--:|");
    let growth = |(index, (name, _)): (usize, &(&str, f64))| {
        let mean = |third: &[Vec<(&str, f64)>]| {
            third.iter().map(|sample| sample[index].1).sum::<f64>() / third.len() as f64
        };
        let thirds: Vec<_> = samples.chunks(samples.len() / 3).map(mean).collect();
        println!(
            "| {name} | {:.1} | {:.1} | {:.1} |",
            thirds[0], thirds[1], thirds[2]
        );
        (thirds[2] > thirds[1] * SLACK)
            .then(|| format!("{name} grew from {:.1} to {:.1}", thirds[1], thirds[2]))
    };
    samples[0].iter().enumerate().filter_map(growth).collect()
}
