//! An earlier build runs each kind of pipeline under load and is killed, and this build goes on.
//! `scripts/test-upgrade` runs this.

mod example;
mod outputs;
#[expect(dead_code, reason = "it serves the main suite")]
#[path = "../suite/scene.rs"]
mod scene;
mod stage;

use std::path::{Path, PathBuf};

use offtake_testkit::checker::Verdict;
use offtake_testkit::{Process, wait_until};

use crate::outputs::Output;
use crate::scene::Scene;
use crate::stage::PARTITIONS;

/// So that the kill does not find the pipelines just begun.
const RECORDS_BEFORE_THE_KILL: usize = 3000;

fn sent(scene: &Scene<'_>) -> usize {
    scene.total_sent() / PARTITIONS
}

/// Waits until each output holds the first `count` records of each partition.
fn await_outputs(scene: &Scene<'_>, outputs: &[Output], running: &mut [Process], count: usize) {
    for output in outputs {
        wait_until(&format!("{} has caught up", output.name()), || {
            assert!(!running.iter_mut().any(Process::has_ended), "a run ended");
            output.judge(scene, count).0.lost == 0
        });
    }
}

#[test]
fn this_build_goes_on_where_an_earlier_one_is_killed() {
    let earlier = std::env::var_os("OFFTAKE_BASELINE").map(PathBuf::from);
    let earlier = earlier.expect("OFFTAKE_BASELINE names the earlier build");
    let (scene, outputs) = (stage::prepare(), outputs::all());

    let (mut running, by_earlier) = stage::under_load(&scene, || {
        let mut running = stage::start(&scene, &earlier);
        await_outputs(&scene, &outputs, &mut running, RECORDS_BEFORE_THE_KILL);
        for process in running {
            process.signal("KILL");
            assert_eq!(process.wait().signal, Some(9));
        }
        let held = |output: &Output| output.judge(&scene, sent(&scene)).1;
        let by_earlier: Vec<_> = outputs.iter().map(held).collect();

        let mut running = stage::start(&scene, Path::new(env!("CARGO_BIN_EXE_offtake")));
        await_outputs(&scene, &outputs, &mut running, sent(&scene) + 100);
        (running, by_earlier)
    });
    await_outputs(&scene, &outputs, &mut running, sent(&scene));
    for process in running {
        process.terminate();
    }

    println!("{:28}{:>9}{:>9}{:>9}", "", "earlier", "this", "repeated");
    let mut faults = Vec::new();
    for (output, by_earlier) in outputs.iter().zip(by_earlier) {
        let (verdict, held) = output.judge(&scene, sent(&scene));
        let (name, by_this, repeated) = (output.name(), held - by_earlier, verdict.repeated);
        println!("{name:28}{by_earlier:9}{by_this:9}{repeated:9}");
        let promised = Verdict {
            repeated: if output.may_repeat { repeated } else { 0 },
            ..Verdict::default()
        };
        if verdict != promised || by_earlier == 0 || by_this == 0 {
            faults.push((name, verdict));
        }
    }
    assert_eq!(faults, []);
    let last = (0..PARTITIONS).map(|partition| format!("{partition}|{}", sent(&scene) - 1));
    let latest = scene.sql("SELECT p, n FROM latest ORDER BY p");
    assert_eq!(latest, Vec::from_iter(last));
}
