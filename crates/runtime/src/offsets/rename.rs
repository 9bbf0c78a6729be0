//! `offsets rename`: gives a pipeline what it has saved under a former name.

use std::time::{Duration, Instant};

use offtake_config::Plan;
use offtake_core::text::printable;
use offtake_core::{DeadLetters, FatalError, OffsetRange, Partition, Positions, Store};
use offtake_engine::{ConnectorError, NoteStore, Notes, Outcome, Saved};
use offtake_local::{Instance, NoteFile};

use super::changes::{ResetLine, changes};
use super::overwrite::lock_unless_fenced;
use crate::sinks::dead_letter_table;
use crate::stores::{Stores, with_stores, with_stores_as};

/// A little longer than a lease, which is all that a killed instance still holds.
const LEASE_WAIT: Duration = Duration::from_secs(17);

/// A sink's set of positions under the former name.
pub(crate) struct FormerSet {
    number: u32,
    pub saved: Saved,
}

pub(crate) fn under_former_name(plan: &Plan, former: &str) -> Plan {
    let mut old = Plan {
        name: former.to_owned(),
        ..plan.clone()
    };
    if plan.store == Store::Broker && plan.source.group == Some(format!("offtake-{}", plan.name)) {
        old.source.group = Some(format!("offtake-{former}"));
    }
    old
}

/// A file source's topic is the pipeline's name.
fn under_present_name(plan: &Plan, former: &str, positions: &Positions) -> Positions {
    let renamed = positions
        .iter()
        .filter(|(partition, _)| !plan.source.is_kafka() && partition.topic == former);
    renamed
        .map(|(partition, at)| (Partition::new(&plan.name, partition.number), at.clone()))
        .collect()
}

/// One for each store, with or without positions.
pub(crate) fn read_sets(stores: &mut Stores<'_>) -> Outcome<(Vec<Partition>, Vec<FormerSet>)> {
    let (partitions, numbers) = stores.select()?;
    let mut sets = Vec::new();
    for (store, number) in stores.each.iter_mut().zip(numbers) {
        sets.push(FormerSet {
            number,
            saved: store.read(&partitions)?,
        });
    }
    Ok((partitions, sets))
}

pub(crate) fn rename(
    plan: &Plan,
    former: &str,
    dry_run: bool,
) -> Result<Vec<ResetLine>, FatalError> {
    if former == plan.name {
        return Err(FatalError::usage(
            "`--was` is the pipeline's present name. Put the new name into the file first",
        ));
    }
    let instance = lock_unless_fenced(plan, dry_run)?;
    let (mut old_instance, mut holder) = (Instance::new(&plan.data_dir, former), String::new());
    if old_instance.exists() && !dry_run {
        old_instance.lock_or_refuse()?;
        holder = old_instance.holder();
    }
    let (_, old) = with_stores(&under_former_name(plan, former), read_sets)?;
    if let Some(other) = old.iter().find_map(|set| set.saved.other_target.as_ref()) {
        return Err(FatalError::usage(printable(&format!(
            "the positions of `{former}` belong to {}, and this pipeline writes to {}. Rename it \
             before you change its target",
            other.saved, other.configured
        ))));
    }
    let lines = with_stores_as(plan, &holder, |stores| {
        let (partitions, own) = read_sets(stores)?;
        if old
            .iter()
            .chain(&own)
            .all(|set| set.saved.positions.is_empty())
        {
            let why = format!(
                "no positions are saved under the name `{former}`, for these sinks and topics. \
                 Check `--was`"
            );
            return Err(FatalError::usage(printable(&why)).into());
        }
        let adopted: Vec<_> = own
            .iter()
            .zip(&old)
            .map(|(own, old)| adopted(&own.saved, &old.saved, former))
            .collect();
        let lines = changes(own.iter().map(|set| &set.saved.positions), adopted.iter());
        if dry_run || lines.is_empty() {
            return Ok(lines);
        }
        // First, so that a run after an interrupted rename stops.
        note_former_name(&instance, &old_instance, former);
        instance.adopt_columns(&old_instance)?;
        for (index, old) in old
            .iter()
            .enumerate()
            .filter(|(_, old)| !old.saved.positions.is_empty())
        {
            let store = &mut stores.each[index];
            let of_files = own[index].saved.ranges_to_adopt(&under_present_name(
                plan,
                former,
                &old.saved.positions,
            ));
            if !of_files.is_empty() {
                store.reset(&of_files)?;
            }
            await_lease(|| store.adopt(former, old.number, &partitions))?;
        }
        Ok(lines)
    })?;
    if !dry_run && old_instance.exists() {
        let file = NoteFile::new(&old_instance, true);
        file.write(&Notes {
            is_renamed: true,
            ..file.read()
        });
    }
    if !dry_run
        && plan.store != Store::Sink
        && matches!(plan.dead_letters, Some(DeadLetters::Table(_)))
        && let Some(mut table) = dead_letter_table(plan)?
    {
        table.adopt(former)?;
    }
    Ok(lines)
}

/// The positions that a sink will have of those under the former name.
fn adopted(own: &Saved, old: &Saved, former: &str) -> Positions {
    let mut positions = Positions::new();
    OffsetRange::apply_all(&mut positions, &own.ranges_to_adopt(&old.positions));
    if !positions.is_empty() && !own.is_unmoved() && own.positions != old.positions {
        tracing::warn!(
            "records were committed under this name and under `{}`, so some may be doubled or \
             missing. The further position counts, and `offtake audit` tells",
            printable(former)
        );
    }
    positions
}

fn note_former_name(instance: &Instance, old_instance: &Instance, former: &str) {
    let (file, old) = (
        NoteFile::new(instance, true),
        NoteFile::new(old_instance, false).read(),
    );
    let mut notes = file.read();
    notes
        .former_names
        .extend(old.former_names.into_iter().chain([former.to_owned()]));
    notes.former_names.sort();
    notes.former_names.dedup();
    notes.is_renamed = false;
    notes.handed_over.extend(old.handed_over);
    if notes.sinks.is_empty() {
        notes.sinks = old.sinks;
    }
    file.write(&notes);
}

fn await_lease(mut adopt: impl FnMut() -> Outcome) -> Outcome {
    let deadline = Instant::now() + LEASE_WAIT;
    loop {
        match adopt() {
            Err(ConnectorError::Standby(_)) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_secs(1))
            }
            adopted => return adopted,
        }
    }
}
