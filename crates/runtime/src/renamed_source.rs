//! A syslog-ng source that is renamed goes on, since syslog-ng keeps its bookmarks by partition.
//! Ours are under the pipeline's name, which comes from the source's, so the first run under the
//! new name moves them.

use std::io::ErrorKind;

use offtake_config::Plan;
use offtake_core::text::{name_of_file, printable};
use offtake_core::{DeadLetters, FatalError, OffsetsCommand, Positions, Store, pick};
use offtake_engine::start::HandOver;
use offtake_engine::{ConnectorError, NoteStore, Notes, Outcome, lowest};
use offtake_local::{Instance, NoteFile};

use crate::offsets::{read_sets, under_former_name};
use crate::stores::with_stores;

const PREFIX: &str = "syslog-ng-";

fn notes_of(plan: &Plan, name: &str) -> Notes {
    NoteFile::new(&Instance::new(&plan.data_dir, name), false).read()
}

/// Whether a pipeline of this name may be `plan` as it was called before.
pub(crate) fn may_be_former_name(plan: &Plan, name: &str) -> bool {
    let is_gone = !plan.origin.pipelines.iter().any(|present| present == name);
    plan.origin.syslog_ng_file.is_some() && name.starts_with(PREFIX) && is_gone
}

/// A pipeline that has left the configuration, and has read the same partitions.
struct Former {
    name: String,
    positions: Positions,
    has_same_targets: bool,
}

impl Former {
    fn read(plan: &Plan) -> Result<Self, FatalError> {
        let (partitions, sets) = with_stores(plan, read_sets)?;
        Ok(Self {
            name: plan.name.clone(),
            positions: pick(
                &lowest(sets.iter().map(|set| &set.saved.positions)),
                &partitions,
            ),
            has_same_targets: sets.iter().all(|set| set.saved.other_target.is_none()),
        })
    }
}

fn former_pipelines(plan: &Plan) -> Result<Vec<Former>, FatalError> {
    let folders = std::fs::read_dir(&plan.data_dir)
        .into_iter()
        .flatten()
        .flatten();
    let mut names: Vec<_> = folders
        .filter_map(|folder| Some(name_of_file(folder.file_name().to_str()?)))
        .collect();
    names.retain(|name| may_be_former_name(plan, name));
    // Configurations in one folder share `data_dir`. The first release noted none, and one that is
    // gone may be this.
    names.retain(|name| {
        let Notes {
            is_renamed,
            syslog_ng_file,
            ..
        } = notes_of(plan, name);
        !is_renamed
            && (syslog_ng_file == plan.origin.syslog_ng_file
                || syslog_ng_file.is_none_or(|file| !file.exists()))
    });
    if names.is_empty() || plan.store == Store::None {
        return Ok(Vec::new());
    }
    // A name that comes back may still have its old offsets in a group.
    if !notes_of(plan, &plan.name).is_renamed && !Former::read(plan)?.positions.is_empty() {
        return Ok(Vec::new());
    }
    names.sort();
    let mut formers = Vec::new();
    for name in names {
        let former = Former::read(&under_former_name(plan, &name))?;
        let is_of_this_file = notes_of(plan, &name).syslog_ng_file == plan.origin.syslog_ng_file;
        if !former.positions.is_empty() && (former.has_same_targets || is_of_this_file) {
            formers.push(former);
        }
    }
    if formers.iter().any(|former| former.has_same_targets) {
        formers.retain(|former| former.has_same_targets);
    }
    Ok(formers)
}

/// What [`follow`] would do, for the decision about where to read.
pub(crate) fn hand_over(plan: &Plan) -> Outcome<Option<HandOver>> {
    let formers =
        former_pipelines(plan).map_err(|failure| ConnectorError::SourceRetry(failure.message()))?;
    Ok(match &formers[..] {
        [] => None,
        [
            Former {
                name,
                positions,
                has_same_targets: true,
            },
        ] => Some(HandOver {
            offsets: positions.clone(),
            place: format!("this source's former pipeline `{name}`"),
            command: Some(OffsetsCommand::Rename(name.clone())),
            ..HandOver::default()
        }),
        [first, ..] => {
            let names: Vec<_> = formers
                .iter()
                .map(|former| format!("`{}`", former.name))
                .collect();
            let mut why = format!(
                "the source may have been renamed from {}",
                names.join(" or ")
            );
            if !first.has_same_targets {
                why += ". That had other destinations. To go on from it, run once with those, and \
                        then change them";
            }
            let command = first
                .has_same_targets
                .then(|| OffsetsCommand::Rename("NAME".into()));
            Some(HandOver {
                unreadable: Some(why),
                command,
                ..HandOver::default()
            })
        }
    })
}

/// Before a run. If Kafka is out of reach now, the run waits, and then finds the positions through
/// [`hand_over`].
pub(crate) fn follow(plan: &Plan) -> Result<(), FatalError> {
    let formers = former_pipelines(plan).unwrap_or_default();
    let [
        Former {
            name,
            has_same_targets: true,
            ..
        },
    ] = &formers[..]
    else {
        return Ok(());
    };
    crate::offsets::rename(plan, name, false)?;
    move_dead_letters(plan, name);
    tracing::info!(
        "the source was renamed, and goes on from the positions of `{}`",
        printable(name)
    );
    Ok(())
}

/// The importer keeps them in the pipeline's folder.
fn move_dead_letters(plan: &Plan, former: &str) {
    let Some(DeadLetters::File(path)) = &plan.dead_letters else {
        return;
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let old = Instance::new(&plan.data_dir, former).path(&name);
    if !old.exists() {
        return;
    }
    let moved = if path.exists() {
        Err(ErrorKind::AlreadyExists.into())
    } else {
        std::fs::rename(&old, path)
    };
    if let Err(error) = moved {
        tracing::warn!(
            "the dead letters of the former name stay in {}: {error}",
            printable(&old.to_string_lossy())
        );
    }
}
