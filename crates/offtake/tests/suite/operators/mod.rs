//! What operators do, in random order and with kills between. Each run ends with every record once,
//! or stops with exit code 3 and names a command that then gets there.
//!
//! `OFFTAKE_SEEDS=FIRST..END` chooses other seeds. The model leaves out what `docs/positions.md`
//! lists as leaving no evidence.

mod changes;
mod world;

use std::fs;

use offtake_testkit::{Exit, Process, wait_until};
use serde_json::json;

use self::changes::Round;
use self::world::{PARTITIONS, Sink, World};

const ROUNDS: usize = 6;

#[test]
fn whatever_operators_do_each_record_lands_once_or_the_run_names_the_way_out() {
    let seeds = std::env::var("OFFTAKE_SEEDS").unwrap_or("0..6".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds: Vec<u64> = (first.parse().unwrap()..end.parse().unwrap()).collect();
    let mut failed = Vec::new();
    for some in seeds.chunks(3) {
        let start = |&seed| {
            (
                seed,
                std::thread::Builder::new()
                    .name(format!("seed {seed}"))
                    .spawn(move || play(seed))
                    .unwrap(),
            )
        };
        let playing: Vec<_> = some.iter().map(start).collect();
        failed.extend(
            playing
                .into_iter()
                .filter_map(|(seed, thread)| thread.join().is_err().then_some(seed)),
        );
    }
    assert_eq!(failed, [0; 0], "these seeds fail");
}

fn play(seed: u64) {
    let mut world = World::new(seed);
    settle(&mut world);
    for _ in 0..ROUNDS {
        let mut round = Round::default();
        for _ in 0..world.random.usize(1..=3) {
            round.change_something(&mut world);
            if world.random.bool() {
                round.run_and_kill(&mut world);
            }
        }
        settle(&mut world);
    }
}

/// Runs to the end, obeying each stop, and judges every output.
fn settle(world: &mut World) {
    world.feed();
    for _ in 0..8 {
        let exit = world.scene.run("run --until-end");
        if exit.code == Some(0) {
            return world.judge();
        }
        let message = exit.expect(3).stderr.lines().last().unwrap().to_owned();
        world.tell(&format!("stop: {message}"));
        obey(world, &message);
    }
    panic!("the stops do not end");
}

/// The operator knows what each output holds, and takes from the message a command that fits it.
fn obey(world: &World, message: &str) {
    let offered = message
        .split('`')
        .filter_map(|quoted| quoted.strip_prefix("offtake offsets "));
    let offered: Vec<_> = offered
        .map(|command| command.replace(" FILE", ""))
        .collect();
    let mut chosen: Vec<_> = offered
        .iter()
        .filter(|command| command.starts_with("rename"))
        .cloned()
        .collect();
    if chosen.is_empty() {
        let is_named =
            |sink: &Sink| message.contains(&format!("reset FILE --sink {} ", world.label(*sink)));
        let concerned = world
            .listed
            .iter()
            .filter(|sink| is_named(sink) || !message.contains("reset FILE --sink"));
        chosen = concerned
            .map(|&sink| fitting(world, sink, &offered))
            .collect();
    }
    if message.contains("and then the second") {
        chosen.retain(|command| command.contains("--to group"));
        chosen.push("reset --to saved".into());
    }
    for command in chosen {
        world.tell(&format!("offsets {command}"));
        // Running it again is safe.
        for _ in 0..2 {
            offsets(world, &command).expect(0);
        }
    }
}

fn fitting(world: &World, sink: Sink, offered: &[String]) -> String {
    let (label, right) = (world.label(sink), world.right_offsets(sink));
    let line = |partition: usize| json!({"topic": world.scene.topic, "partition": partition, "position": right[partition].start()});
    let report =
        json!({"pipelines": [{"partitions": (0..PARTITIONS).map(line).collect::<Vec<_>>()}]});
    fs::write(
        world.scene.path(&format!("{sink:?}.json")),
        report.to_string(),
    )
    .unwrap();
    let narrow = |command: &String| {
        let command = command
            .split(" --sink")
            .next()
            .filter(|_| command.starts_with("import"))
            .unwrap_or(command);
        let flag = if command.contains("--sink") || world.listed.len() == 1 {
            String::new()
        } else {
            format!(" --sink {label}")
        };
        command.replace("OFFSETS", &format!("{sink:?}.json")) + &flag
    };
    let fits = |command: &String| {
        let tried = offsets(world, &format!("{command} --dry-run --json"));
        let lines = crate::scene::json(&tried.stdout)["pipelines"]
            .get(0)
            .cloned()
            .unwrap_or_default()["partitions"]
            .take();
        (0..PARTITIONS).all(|each| {
            lines[each]["to"]
                .as_u64()
                .is_some_and(|to| right[each].contains(&(to as usize)))
        })
    };
    let mut commands: Vec<_> = offered.iter().map(narrow).collect();
    commands.sort_by_key(|command| command.starts_with("import"));
    commands
        .into_iter()
        .find(fits)
        .unwrap_or_else(|| panic!("no command takes {sink:?} to {right:?}"))
}

/// Tries again while a killed instance still has its membership or its transaction.
fn offsets(world: &World, words: &str) -> Exit {
    let (verb, rest) = words.split_once(' ').unwrap();
    let mut exit = None;
    wait_until("nothing is left of a killed instance", || {
        let mut command = world.scene.command(&format!("offsets {verb}"));
        let tried = Process::start(
            command
                .args(rest.split(' '))
                .current_dir(world.scene.path("")),
        )
        .wait();
        !exit.insert(tried).stderr.contains("that was killed")
    });
    exit.unwrap()
}
