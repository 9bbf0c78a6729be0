//! A folder of pipeline files, and what must hold between them.

mod contents;

use std::path::{Path, PathBuf};

use offtake_config::{Diagnostic, Severity};
use offtake_core::EmbeddedBroker;
use offtake_core::text::printable;
use offtake_import::ConfigFormat;

use self::contents::{Role, candidates, role_of};
use crate::{Faults, LoadOptions, Pipeline, PipelineFile};

/// A pipeline, and the file that it is from.
type Member = (PathBuf, Pipeline);

/// A Bruco function's folder is not one: it stands for its `config.yaml`. So does a folder with
/// nothing else that could be a pipeline file.
pub(crate) fn is_folder_of_pipelines(path: &Path, options: &LoadOptions) -> bool {
    let config = offtake_import::file_at(path);
    if config == path {
        return path.is_dir();
    }
    let format = offtake_config::read_text(&config).map(|text| options.format_of(&text));
    format != Ok(ConfigFormat::Bruco) && candidates(path).is_ok_and(|all| all.len() > 1)
}

/// Fails unless all files are good. Those in `known` count as pipeline files whatever they hold now,
/// so that one which is being written is not taken for one that was removed.
pub(crate) fn load(
    folder: &Path,
    options: &LoadOptions,
    known: &[PathBuf],
) -> Result<PipelineFile, Faults> {
    let mut diagnostics = Vec::new();
    let mut files = Vec::new();
    let candidates = candidates(folder).map_err(|error| {
        let why = format!("cannot be read: {error}");
        Faults(vec![fault(folder, why, "check its permissions")])
    })?;
    for path in candidates {
        match role_of(&path) {
            _ if is_worker_file(&path, options) => {}
            _ if known.contains(&path) => files.push(path),
            Role::Pipeline => files.push(path),
            Role::ClientProperties => {}
            Role::Unknown => diagnostics.push(passed_over(&path)),
        }
    }
    if files.is_empty() {
        let remedy =
            "put a `.yaml` file there, or name a file. Subfolders and hidden files do not count";
        diagnostics.push(fault(folder, "holds no pipeline file".into(), remedy));
    }

    let mut members: Vec<Member> = Vec::new();
    for path in &files {
        match PipelineFile::load_file(path, options) {
            Ok(file) => {
                diagnostics.extend(file.warnings);
                for pipeline in file.pipelines {
                    let member = (path.clone(), pipeline);
                    diagnostics.extend(members.iter().find_map(|other| conflict(&member, other)));
                    members.push(member);
                }
            }
            Err(faults) => diagnostics.extend(faults.0),
        }
    }
    if diagnostics.iter().any(|it| it.severity == Severity::Error) {
        return Err(Faults(diagnostics));
    }
    let mut pipelines: Vec<_> = members.into_iter().map(|(_, pipeline)| pipeline).collect();
    join(&mut pipelines);
    Ok(PipelineFile {
        pipelines,
        warnings: diagnostics,
        imported: None,
        files,
    })
}

/// Strimzi's is YAML, and would pass for a pipeline file.
fn is_worker_file(path: &Path, options: &LoadOptions) -> bool {
    let worker = options.worker_file.as_deref().map(Path::canonicalize);
    matches!((worker, path.canonicalize()), (Some(Ok(worker)), Ok(path)) if worker == path)
}

fn fault(path: &Path, why: String, remedy: &str) -> Diagnostic {
    Diagnostic::of_file(path, &(printable(&why), remedy))
}

fn passed_over(path: &Path) -> Diagnostic {
    let why = "is passed over, since it holds neither a pipeline nor a connector";
    let remedy = "if it should run, check that it is whole; if not, move it to a subfolder";
    let mut warning = fault(path, why.into(), remedy);
    warning.severity = Severity::Warning;
    warning
}

/// What a file says of the built-in broker, if it says more than that it uses it.
fn declared_broker(pipeline: &Pipeline) -> Option<&EmbeddedBroker> {
    pipeline.plan.broker.as_ref().filter(|broker| {
        let plain = EmbeddedBroker {
            data_dir: broker.data_dir.clone(),
            ..EmbeddedBroker::default()
        };
        **broker != plain
    })
}

/// Why two pipelines cannot run in one process.
fn conflict((path, one): &Member, (other_path, other): &Member) -> Option<Diagnostic> {
    let (name, other_file) = (one.name(), other_path.display());
    let memory = |pipeline: &Pipeline| pipeline.plan.limits.process_memory_bytes;
    let brokers = declared_broker(one).zip(declared_broker(other));
    let (why, remedy) = if name == other.name() {
        (
            format!("has a pipeline named `{name}`, and so has {other_file}"),
            "the name identifies the saved positions, so give each its own, or remove the copy",
        )
    } else if offtake_config::share_offsets(&one.plan.source, &other.plan.source) {
        (
            format!(
                "has pipeline `{name}` read the same topic in the same group as `{}` in \
                 {other_file}, so each would get only some of the records",
                other.name()
            ),
            "give each its own `group`",
        )
    } else if memory(one).zip(memory(other)).is_some_and(|(a, b)| a != b) {
        (
            format!("gives the process another `memory` than {other_file} does"),
            "keep it in one of them, and it holds for the whole folder",
        )
    } else if brokers.is_some_and(|(a, b)| a.data_dir == b.data_dir && a != b) {
        (
            format!("has another `broker` than {other_file}, for the same `data_dir`"),
            "keep it in one of them, and the others use it",
        )
    } else {
        return None;
    };
    Some(fault(path, why, remedy))
}

/// Gives the pipelines what they would share if they stood in one file.
fn join(pipelines: &mut [Pipeline]) {
    let memory = pipelines
        .iter()
        .find_map(|pipeline| pipeline.plan.limits.process_memory_bytes);
    let brokers: Vec<_> = pipelines
        .iter()
        .filter_map(declared_broker)
        .cloned()
        .collect();
    let names: Vec<_> = pipelines.iter().map(|it| it.name().to_owned()).collect();
    for pipeline in pipelines {
        if names.len() > 1 {
            pipeline.name_in_commands();
        }
        let plan = &mut pipeline.plan;
        plan.limits.process_memory_bytes = memory;
        if let Some(own) = &mut plan.broker
            && let Some(declared) = brokers.iter().find(|it| it.data_dir == own.data_dir)
        {
            own.clone_from(declared);
        }
        // Or else another file's pipeline would pass for this one under a former name.
        if plan.origin.syslog_ng_file.is_some() {
            plan.origin.pipelines.clone_from(&names);
        }
    }
}

#[cfg(test)]
mod tests;
