//! `process` and `order`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use offtake_core::{Format, Order, Process, ProcessStep, PythonSettings, Secret};

use crate::format::Formats;
use crate::plan::Sinks;
use crate::reader::{Item, Section};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn steps(pipeline: &Section<'_>) -> Vec<ProcessStep> {
    pipeline.get("process").map_or_else(Vec::new, |list| list.list().iter().filter_map(step).collect())
}

/// A topic takes values as they are, so a format that must be decoded for it counts as a step.
pub(crate) fn read(
    pipeline: &Section<'_>,
    steps: Vec<ProcessStep>,
    formats: &Formats,
    sinks: Option<&Sinks>,
) -> Option<Process> {
    let order = pipeline.read("order", Item::word).unwrap_or(Order::Partition);
    let (format, options) = (formats.value, formats.decoding.value.clone());
    let is_decoded = sinks.is_some_and(|sinks| sinks.capabilities().takes_raw_values)
        && format.is_some_and(|format| format != Format::Raw);
    if steps.is_empty() && !is_decoded {
        return None;
    }
    if format == Some(Format::Csv) && options.csv.fields.is_empty() && !options.csv.header {
        pipeline.get("format")?.error(
            "here no table gives the fields of the CSV their names",
            "list them, as in `{kind: csv, fields: [id, total]}`, or set `header: true`",
        );
    }
    Some(Process { format, options, steps, order })
}

fn step(item: &Item<'_>) -> Option<ProcessStep> {
    let section = item.section(&["jq", "python"])?;
    match (section.get("jq"), section.get("python")) {
        (Some(jq), None) => {
            let filter = jq.text()?;
            match (jq.reader.environment.check_jq)(&filter) {
                Ok(()) => Some(ProcessStep::Jq(filter)),
                Err(why) => jq.fault(why, "the filter is jq, as jaq has it; its variables are $topic, $partition, $offset, $timestamp, $key, $headers and $value"),
            }
        }
        (None, Some(python)) => self::python(python).map(ProcessStep::Python),
        _ => item.fault("a step is either `jq` or `python`", "write `- jq: FILTER` or `- python: {path: FILE}`"),
    }
}

fn python(item: &Item<'_>) -> Option<PythonSettings> {
    let section =
        if item.is_map() { Some(item.section(&["path", "interpreter", "env", "timeout", "compat"])?) } else { None };
    let get = |key| section.as_ref().and_then(|section| section.get(key));
    let timeout = get("timeout").and_then(Item::duration).unwrap_or(DEFAULT_TIMEOUT);
    let follows_bruco = get("compat").and_then(|compat| compat.one_of(&[("bruco", ())])).is_some();
    let variables = get("env").filter(|env| env.is_map()).and_then(Item::entries).unwrap_or_default();
    let environment: BTreeMap<_, _> =
        variables.iter().filter_map(|(name, value)| Some(((*name).to_owned(), Secret(value.any_text()?)))).collect();

    let named = section.as_ref().map_or(Some(item), |section| section.require("path", "handler.py"))?;
    let path = named.path()?;
    if !path.is_file() {
        return named.fault(
            format!("there is no file {}", named.written()),
            "relative paths start at the pipeline file's folder",
        );
    }
    let interpreter = match (get("interpreter"), get("env").filter(|env| !env.is_map())) {
        // A bare name is looked for on the PATH.
        (Some(named), _) => {
            named.text().and_then(|name| if name.contains('/') { named.path() } else { Some(name.into()) })?
        }
        (None, Some(env)) => python_of(&env.path()?).or_else(|| {
            env.fault(format!("{} is no virtual environment", env.written()), "give its folder, or a map of variables")
        })?,
        (None, None) => {
            let beside = path
                .parent()
                .into_iter()
                .chain([item.reader.folder])
                .flat_map(|folder| [folder.join(".venv"), folder.join("venv")]);
            let active = (item.reader.environment.variable)("VIRTUAL_ENV").map(PathBuf::from);
            beside.chain(active).find_map(|env| python_of(&env)).unwrap_or("python3".into())
        }
    };
    Some(PythonSettings { path, interpreter, environment, timeout, follows_bruco })
}

fn python_of(virtual_environment: &Path) -> Option<PathBuf> {
    Some(virtual_environment.join("bin/python")).filter(|python| python.exists())
}
