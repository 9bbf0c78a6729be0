//! The changes that an operator makes between two runs to the end.

use std::fs;
use std::time::Duration;

use super::world::{PARTITIONS, SINKS, Sink, World};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    BackUp,
    Restore,
    Reorder,
    AddSink,
    RemoveSink,
    Rename,
    DeleteCheckpoint,
    DeleteDataDir,
    ExpireGroup,
    ReCreateTopic,
    OtherLoader,
}
use Change::*;

const CHANGES: [Change; 11] = [
    BackUp,
    Restore,
    Reorder,
    AddSink,
    RemoveSink,
    Rename,
    DeleteCheckpoint,
    DeleteDataDir,
    ExpireGroup,
    ReCreateTopic,
    OtherLoader,
];

#[derive(Default)]
pub struct Round {
    made: Vec<Change>,
    has_run: bool,
}

impl Round {
    pub fn change_something(&mut self, world: &mut World) {
        let possible: Vec<_> = CHANGES
            .into_iter()
            .filter(|&change| self.allows(change, world))
            .collect();
        let change = world.random.choice(possible).unwrap();
        world.tell(&format!("{change:?}"));
        make(change, world);
        self.made.push(change);
    }

    pub fn run_and_kill(&mut self, world: &mut World) {
        world.feed();
        let mut running = world.scene.start();
        offtake_testkit::wait_until("it reads or stops", || {
            running.has_ended() || running.log().contains(": reading ")
        });
        std::thread::sleep(Duration::from_millis(world.random.u64(..300)));
        world.tell(&format!(
            "run and kill: {}",
            running.log().lines().last().unwrap_or_default()
        ));
        self.has_run = true;
    }

    fn allows(&self, change: Change, world: &World) -> bool {
        let (is_settled, has) = (self.made.is_empty() && !self.has_run, |change| {
            self.made.contains(&change)
        });
        match change {
            BackUp => is_settled,
            Restore => world.backup.is_some(),
            Reorder => world.listed.len() > 1,
            AddSink => world.listed.len() < SINKS.len() && !has(OtherLoader),
            // To replace all sinks is to change the target.
            RemoveSink => world.listed.len() > 1 && !has(AddSink) && !has(OtherLoader),
            DeleteCheckpoint => world.listed.contains(&Sink::Folder) && !has(AddSink),
            // Only the group shows that another loader was at work.
            ExpireGroup => world.has_group && !has(OtherLoader),
            OtherLoader => world.has_group && is_settled,
            Rename | DeleteDataDir | ReCreateTopic => true,
        }
    }
}

fn make(change: Change, world: &mut World) {
    let (scene, group) = (&world.scene, world.scene.topic.clone());
    match change {
        BackUp => world.backup = Some(scene.db().back_up()),
        Restore => scene.db().restore(world.backup.as_ref().unwrap()),
        Reorder => world.listed.rotate_left(1),
        AddSink => add_sink(world),
        RemoveSink => drop(
            world
                .listed
                .remove(world.random.usize(..world.listed.len())),
        ),
        Rename => rename(world),
        DeleteCheckpoint => drop(fs::remove_file(
            scene.path(&format!("out/.offtake-{}~checkpoint.json", world.name)),
        )),
        DeleteDataDir => drop(fs::remove_dir_all(scene.path("offtake-data"))),
        ExpireGroup => scene.kafka.expire_group(&group),
        ReCreateTopic => {
            scene.re_create_topic();
            world.gone = world.sent;
        }
        OtherLoader => {
            let before = world.sent;
            world.feed();
            let records = world
                .scene
                .kafka
                .loader(&group, &group)
                .take((world.sent - before) * PARTITIONS);
            if world.listed.contains(&Sink::Table) {
                world.scene.insert(&records);
            }
        }
    }
    if matches!(change, Reorder | AddSink | RemoveSink) {
        world.write_file();
    }
}

/// One that comes back is owed what it has missed.
fn add_sink(world: &mut World) {
    let unlisted: Vec<_> = SINKS
        .into_iter()
        .filter(|sink| !world.listed.contains(sink))
        .collect();
    let sink = world.random.choice(unlisted).unwrap();
    world
        .listed
        .insert(world.random.usize(..=world.listed.len()), sink);
    if !world.owed_from.contains_key(&sink) {
        world.owed_from.insert(sink, world.sent);
        // An older backup would make it a new sink once more.
        world
            .backup
            .take_if(|_| matches!(sink, Sink::Table | Sink::SecondTable));
    }
}

fn rename(world: &mut World) {
    let new_name = format!("{}x", world.name);
    let former = std::mem::replace(&mut world.name, new_name);
    world.write_file();
    let renamed = super::offsets(world, &format!("rename --was {former}"));
    if renamed.code == Some(2) {
        world.tell(&renamed.says("no positions are saved under the name").stderr);
        world.name = former;
        return world.write_file();
    }
    renamed.expect(0);
}
