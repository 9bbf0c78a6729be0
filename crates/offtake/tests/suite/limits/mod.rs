//! Input far past each stated limit is refused by a process that may not take much memory.

mod fetching;
mod files;
mod records;
mod servers;

use std::fs::File;
use std::process::Command;

use offtake_testkit::{Exit, Process};

use crate::scene::Scene;

const MEMORY_CAP: u64 = 512 << 20;
/// Where the limit itself is 256 MiB, which a buffer passes by doubling.
const HIGH_MEMORY_CAP: u64 = 1 << 30;

fn start_within(cap: u64, scene: &Scene<'_>, words: &str) -> Process {
    let mut command = Command::new("prlimit");
    command
        .arg(format!("--data={cap}"))
        .arg(env!("CARGO_BIN_EXE_offtake"))
        .args(words.split(' '))
        .env("AWS_EC2_METADATA_DISABLED", "true");
    Process::start(command.current_dir(scene.path("")))
}

fn capped(scene: &Scene<'_>, words: &str) -> Exit {
    start_within(MEMORY_CAP, scene, words).wait()
}

/// Far more than the cap, though it takes no disk.
fn huge_file(scene: &Scene<'_>, name: &str) {
    File::create(scene.path(name))
        .unwrap()
        .set_len(16 * MEMORY_CAP)
        .unwrap();
}

/// `count` items with commas between them.
fn listed(count: usize, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(item)).join(",")
}
