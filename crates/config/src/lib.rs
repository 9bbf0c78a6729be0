//! The pipeline file: read into plans, or into all of its faults at once.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod broker;
mod columns;
mod delivery;
mod diagnostic;
mod filter;
mod format;
mod interpolate;
mod pipeline;
mod plan;
mod process;
mod reader;
mod shards;
mod sink;
mod sinks;
mod source;
mod topics;
mod units;
mod yaml;

/// What reading other tools' files shares with reading our own.
pub mod reading {
    pub use crate::diagnostic::{Fault, Notes, place};
    pub use crate::pipeline::MAX_NAME_BYTES;
    pub use crate::yaml::{Entry, Node, Value, parse as parse_yaml};
}

/// What a kind of sink reads its keys with.
pub mod sink_keys {
    pub use crate::columns::{expression as column_expression, read as columns, rule as column_rule};
    pub use crate::format::{Formats, names};
    pub use crate::reader::{Item, Section};
    pub use crate::sink::{LIST_KEYS, ROW_KEYS, TEMPLATE_KEYS, on_tombstone_without_deletes, table_name, template};
    pub use crate::sinks::split_path;
    pub use crate::source::{brokers, property, refuse_property};
}

use std::io::Read;
use std::path::{Path, PathBuf};

pub use broker::BrokerValue;
pub use columns::path as parse_path;
pub use diagnostic::{Diagnostic, Severity};
use offtake_core::{Format, SchemaFile};
pub use plan::{Plan, SinkPlan, Sinks};
pub use sink::{SinkKind, SinkSection};
pub use source::parse_brokers;
pub use units::{parse_size, parse_span, parse_start};

/// The most that a pipeline file, or a file that it includes, may hold.
const FILE_LIMIT: u64 = 1 << 20;

/// Reads and checks a schema's file, given the name of a Protobuf message in it.
pub type LoadSchema = fn(Format, &Path, Option<&str>) -> Result<SchemaFile, String>;

/// What a file is read against. The checks belong to the crates that will use the values.
pub struct Environment<'a> {
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    pub sink_kinds: &'a [SinkKind],
    pub check_jq: &'a dyn Fn(&str) -> Result<(), String>,
    pub load_schema: LoadSchema,
    pub check_broker_value: &'a dyn Fn(BrokerValue<'_>) -> Result<(), String>,
    /// Overrides the file's `data_dir`.
    pub data_dir: Option<PathBuf>,
}

pub struct Loaded {
    /// Empty if any diagnostic is an error.
    pub plans: Vec<Plan>,
    pub diagnostics: Vec<Diagnostic>,
}

/// `path` names the text in diagnostics, and relative paths start at its folder.
pub fn parse(text: &str, path: &Path, environment: &Environment<'_>) -> Loaded {
    let text = with_plain_line_ends(text);
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let reader = reader::Reader::new(absolute.parent().unwrap_or(&absolute), environment);
    let plans = yaml::parse(&text, &reader).and_then(|root| pipeline::read_file(&reader, &root));
    let diagnostics = diagnostic::place(reader.notes.into_faults(), &text, path);
    let is_sound = diagnostics.iter().all(|diagnostic| diagnostic.severity == Severity::Warning);
    Loaded { plans: plans.filter(|_| is_sound).unwrap_or_default(), diagnostics }
}

/// Also without a byte order mark.
pub fn with_plain_line_ends(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// The error says why the file is no text, and what to do.
pub fn read_text(path: &Path) -> Result<String, (String, &'static str)> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(FILE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|error| (format!("cannot be read: {error}"), "check the path and its permissions"))?;
    if bytes.len() as u64 > FILE_LIMIT {
        return Err(("is larger than the limit of 1 MiB".into(), "check that this is the right file"));
    }
    let from_utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = rest.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
        String::from_utf16(&units).map_err(|_| ("is damaged UTF-16".to_owned(), "save it as UTF-8"))
    };
    match &bytes[..] {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Err(("is UTF-32".into(), "save it as UTF-8")),
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
        _ if bytes.contains(&0) => {
            Err(("holds NUL bytes, so it is binary or UTF-16 without a byte order mark".into(), "save it as UTF-8"))
        }
        _ => str::from_utf8(&bytes).map(str::to_owned).map_err(|error| {
            let line = bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count() + 1;
            (format!("is not UTF-8 on line {line}"), "save it as UTF-8")
        }),
    }
}
