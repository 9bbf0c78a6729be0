//! `process` and `order`: the steps between the source and the sinks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use offtake_core::{Format, Keyword, Order, Process, ProcessStep, PythonSettings, Secret};

use crate::definition::KeySet;
use crate::definition::Syntax::{Either, Keys, Map};
use crate::edits;
use crate::format::{FORMAT, Formats};
use crate::item::Item;
use crate::key::{Defaulted, Key, Required};
use crate::plan::Sinks;
use crate::section::Section;
use crate::value_type::{ANY_TEXT, Custom, DURATION, ListOf, PATH, Words};

pub(crate) const PROCESS: Key<Vec<ProcessStep>> = Key::optional(
    "process",
    &ListOf(&Custom {
        syntax: Keys(&STEP_KEYS),
        read: step,
    }),
    "none",
    "Steps that each record passes through, in order. See [Processing](processing.md).",
);
pub(crate) const ORDER: Defaulted<Order> = Key::defaulted(
    "order",
    &Words(Order::KEYWORDS),
    "partition",
    "Which calls of a Python handler may overlap: those of different partitions, of different \
     keys, or any.",
);

const STEP_KEYS: KeySet = KeySet {
    id: "step",
    title: "Step",
    keys: &[&[&JQ, &PYTHON], edits::ACTION_KEYS, edits::CONDITION_KEYS],
};
const JQ: Key<String> = Key::optional(
    "jq",
    &Custom::text("jq filter", jq),
    "none",
    "A filter that makes the new value. A step is `jq`, `python`, or one of [those that are built in](processing.md#built-in-steps).",
);
const PYTHON: Key<PythonSettings> = Key::optional(
    "python",
    &Custom {
        syntax: Either(&[&PATH, &Keys(&PYTHON_KEYS)]),
        read: python,
    },
    "none",
    "A handler that is called for each record.",
);

const PYTHON_KEYS: KeySet = KeySet {
    id: "python",
    title: "Python step",
    keys: &[&[&HANDLER, &INTERPRETER, &ENV, &TIMEOUT, &COMPAT]],
};
const HANDLER: Required<PathBuf> = Key::required(
    "path",
    &PATH,
    "handler.py",
    "The handler's file. It runs in that folder.",
);
const INTERPRETER: Key<PathBuf> = Key::optional(
    "interpreter",
    &Custom::text("path or name", interpreter),
    "`.venv` or `venv` beside the handler or the pipeline file, `$VIRTUAL_ENV`, `python3`",
    "The Python that runs the handler. A bare name is looked for on the PATH.",
);
const ENV: Key = Key::optional(
    "env",
    &Either(&[&PATH, &Map(&ANY_TEXT)]),
    "none",
    "A virtual environment's folder, or a map of environment variables.",
);
const TIMEOUT: Defaulted<Duration> =
    Key::defaulted("timeout", &DURATION, "30s", "How long one call may take.");
const COMPAT: Key<()> = Key::optional(
    "compat",
    &Words(&[("bruco", ())]),
    "none",
    "As in Bruco, a falsy result is published as empty, keys and headers are dropped, and bytes \
     or an empty input are errors. A subclass of `str` is sent as JSON and a lone surrogate as \
     U+FFFD, each with one warning from a worker.",
);

pub(crate) fn steps(pipeline: &Section<'_>) -> Vec<ProcessStep> {
    pipeline.read(&PROCESS).unwrap_or_default()
}

/// A topic takes values as they are, so a format that must be decoded for it counts as a step.
pub(crate) fn read(
    pipeline: &Section<'_>,
    steps: Vec<ProcessStep>,
    formats: &Formats,
    sinks: Option<&Sinks>,
) -> Option<Process> {
    let order = pipeline.value(&ORDER);
    let (format, options) = (formats.value, formats.decoding.value.clone());
    let is_decoded = sinks.is_some_and(|sinks| sinks.capabilities().takes_raw_values)
        && format.is_some_and(|format| format != Format::Raw);
    if steps.is_empty() && !is_decoded {
        return None;
    }
    if format == Some(Format::Csv) && options.csv.fields.is_empty() && !options.csv.header {
        pipeline.get(&FORMAT)?.error(
            "here no table gives the fields of the CSV their names",
            "list them, as in `{kind: csv, fields: [id, total]}`, or set `header: true`",
        );
    }
    Some(Process {
        format,
        options,
        steps,
        order,
        events: offtake_core::ChangeEvents {
            are_whole: sinks.is_some_and(|sinks| sinks.capabilities().reads_change_events),
            are_flattened: sinks.is_some_and(|sinks| sinks.capabilities().reads_flattened_events),
        },
    })
}

fn step(item: &Item<'_>) -> Option<ProcessStep> {
    let section = item.section(&STEP_KEYS)?;
    let has_condition = edits::CONDITION_KEYS.iter().any(|&key| section.has(key));
    match (section.get(&JQ), section.get(&PYTHON), edits::count(&section)) {
        (None, None, 1) => edits::read(&section).map(ProcessStep::Edit),
        (Some(_), None, 0) | (None, Some(_), 0) if has_condition => item.fail(
            "`when` and `unless` are only for the steps that are built in",
            "test the record in the filter or the handler",
        ),
        (Some(jq), None, 0) => JQ.read(jq).map(ProcessStep::Jq),
        (None, Some(python), 0) => PYTHON.read(python).map(ProcessStep::Python),
        _ => item.fail(
            "a step is either `jq` or `python`, or one that is built in",
            "write `- jq: FILTER`, `- python: {path: FILE}` or `- drop: [FIELD]`, one in each entry",
        ),
    }
}

fn jq(item: &Item<'_>) -> Option<String> {
    let filter = item.text()?;
    match (item.context.check_jq)(&filter) {
        Ok(()) => Some(filter),
        Err(why) => item.fail(
            why,
            "the filter is jq, as jaq has it; its variables are $topic, $partition, $offset, \
             $timestamp, $key, $headers, $value and $event",
        ),
    }
}

fn python(item: &Item<'_>) -> Option<PythonSettings> {
    let section = if item.is_map() {
        item.section(&PYTHON_KEYS)?
    } else {
        item.empty_section()
    };
    let timeout = section.value(&TIMEOUT);
    let follows_bruco = section.read(&COMPAT).is_some();
    let variables = section
        .get(&ENV)
        .filter(|env| env.is_map())
        .and_then(Item::entries)
        .unwrap_or_default();
    let environment: BTreeMap<_, _> = variables
        .iter()
        .filter_map(|(name, value)| Some(((*name).to_owned(), Secret(value.any_text()?))))
        .collect();

    let handler = if item.is_map() {
        section.require(&HANDLER)?
    } else {
        item
    };
    let path = HANDLER.read(handler)?;
    if !path.is_file() {
        return handler.fail(
            format!("there is no file {}", handler.written()),
            "relative paths start at the pipeline file's folder",
        );
    }
    let interpreter = match (
        section.get(&INTERPRETER),
        section.get(&ENV).filter(|env| !env.is_map()),
    ) {
        (Some(named), _) => INTERPRETER.read(named)?,
        (None, Some(env)) => python_of(&env.path()?).or_else(|| {
            env.fail(
                format!("{} is no virtual environment", env.written()),
                "give its folder, or a map of variables",
            )
        })?,
        (None, None) => default_interpreter(item, &path),
    };
    Some(PythonSettings {
        path,
        interpreter,
        environment,
        timeout,
        follows_bruco,
    })
}

fn interpreter(item: &Item<'_>) -> Option<PathBuf> {
    let name = item.text()?;
    if name.contains('/') {
        item.path()
    } else {
        Some(name.into())
    }
}

fn default_interpreter(step: &Item<'_>, handler: &Path) -> PathBuf {
    let folders = handler.parent().into_iter().chain([step.folder()]);
    let beside = folders.flat_map(|folder| [folder.join(".venv"), folder.join("venv")]);
    let active = (step.context.variable)("VIRTUAL_ENV").map(PathBuf::from);
    beside
        .chain(active)
        .find_map(|env| python_of(&env))
        .unwrap_or("python3".into())
}

fn python_of(virtual_environment: &Path) -> Option<PathBuf> {
    Some(virtual_environment.join("bin/python")).filter(|python| python.exists())
}
