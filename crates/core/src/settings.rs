//! The settings that several crates need: those of the source, the limits, and what to do with bad
//! records.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::{
    Balance, ColumnRule, ColumnSource, Decoding, Format, Isolation, OnError, OnGap, OnTombstone,
    OnUnknownField, Secret, Store, Strategy, Template, TopicSelection, Variable, WorkerQueues,
};

pub const DEAD_LETTER_TABLE: &str = "offtake_dead_letters";

/// What a source is told of its pipeline.
#[derive(Clone, Debug)]
pub struct SourcePlan {
    /// The pipeline's name.
    pub pipeline: String,
    pub settings: SourceSettings,
    pub store: Store,
    pub limits: Limits,
    /// Whether a tombstone deletes something, so that one which compaction removes unread is a
    /// loss.
    pub applies_tombstones: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceSettings {
    /// Those of a file source, which has no brokers and one topic, named like the pipeline.
    pub files: Option<FileSourceSettings>,
    pub brokers: Vec<String>,
    pub client: crate::KafkaClient,
    pub topics: TopicSelection,
    pub strategy: Strategy,
    /// The group whose offsets are read and written, if any.
    pub group: Option<String>,
    /// Whether instances with that group share the partitions.
    pub joins_group: bool,
    /// Set for a command, which must not disturb the group or a running instance.
    pub is_read_only: bool,
    pub shard: crate::Shard,
    pub balance: Balance,
    pub rebalance_timeout: Option<Duration>,
    pub fetch_bytes: Option<usize>,
    pub start: Start,
    pub on_gap: OnGap,
    pub isolation: Isolation,
    pub take_over: Option<crate::TakeOver>,
    pub properties: BTreeMap<String, Secret>,
}

impl SourceSettings {
    pub fn is_kafka(&self) -> bool {
        self.files.is_none()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileSourceSettings {
    pub pattern: String,
    pub last_line: crate::LastLine,
    /// How many lines at the start of each file are no records.
    pub skip_lines: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    /// Milliseconds since 1970.
    Time(i64),
    /// Both are kept within what the partition holds.
    Offset(i64),
    BeforeEnd(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub batch_records: usize,
    pub batch_bytes: usize,
    pub batch_wait: Duration,
    /// Whether one transaction may take several batches of a backlog.
    pub batches_may_join: bool,
    pub memory_bytes: usize,
    /// The `memory` that the pipelines of a file share.
    pub process_memory_bytes: Option<usize>,
    /// How many records may be read ahead of the batch that is being committed.
    pub buffer_records: Option<usize>,
    pub workers: usize,
    pub worker_queues: WorkerQueues,
}

impl Limits {
    /// The share of the memory budget for what the source has fetched and not yet handed over.
    pub fn source_bytes(&self) -> usize {
        self.memory_bytes / 4
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ErrorPolicy {
    pub on_error: OnError,
    pub limit_in_a_row: Option<u64>,
    pub limit_total: Option<u64>,
    pub limit_per_batch: Option<BatchShare>,
    /// Replaces `on_error` and the limits for the records that only the target refuses.
    pub on_refused: Option<OnError>,
}

impl ErrorPolicy {
    pub fn action(&self, is_refused: bool) -> OnError {
        match self.on_refused {
            Some(action) if is_refused => action,
            _ => self.on_error,
        }
    }

    pub fn keeps_letters(&self) -> bool {
        self.on_error == OnError::DeadLetter || self.on_refused == Some(OnError::DeadLetter)
    }
}

/// A part of a batch's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchShare {
    Count(u64),
    Percent(u8),
}

#[derive(Clone, Debug, PartialEq)]
pub enum DeadLetters {
    Table(TableName),
    File(PathBuf),
    Topic(String),
}

/// How records become rows.
#[derive(Clone, Debug, PartialEq)]
pub struct RowSettings {
    /// `None` is JSON where a column needs a field, and raw otherwise.
    pub format: Option<Format>,
    pub decoding: Decoding,
    pub columns: Vec<ColumnRule>,
    /// Fields that are never stored.
    pub excluded: Vec<String>,
    /// Unless it is empty, all other fields are excluded.
    pub included: Vec<String>,
    /// Each old name of a field with the one that all other settings know it by.
    pub renames: Vec<(String, String)>,
    /// The path of a list that gives a row for each element.
    pub explode: Option<Vec<crate::Step>>,
    pub on_unknown_field: OnUnknownField,
    pub on_tombstone: OnTombstone,
}

impl RowSettings {
    /// Whether a column gets the whole value, so that its fields need none.
    pub fn takes_whole(&self) -> bool {
        self.columns.iter().any(|rule| match &rule.source {
            ColumnSource::Path(steps) => steps.is_empty(),
            other => *other == ColumnSource::Variable(Variable::Value),
        })
    }

    /// For `excluded` and `included` that have the record's own names. They get the new ones.
    pub fn with_renames(mut self, renames: Vec<(String, String)>) -> Self {
        let is_left_out = |name: &String| {
            self.excluded.contains(name)
                || !(self.included.is_empty() || self.included.contains(name))
        };
        // A field that is left out makes way for one that gets its name.
        let displaced = renames.iter().map(|(_, new)| new);
        let displaced = displaced
            .filter(|&name| is_left_out(name) && renames.iter().all(|(old, _)| old != name));
        let displaced: Vec<_> = displaced
            .map(|name| (name.clone(), format!("\0{name}")))
            .collect();
        self.renames = [renames, displaced].concat();
        let renamed = |names: &[String]| {
            Vec::from_iter(names.iter().map(|name| self.renamed(name).to_owned()))
        };
        (self.excluded, self.included) = (renamed(&self.excluded), renamed(&self.included));
        self
    }

    /// The name that a record's `field` goes by.
    pub fn renamed<'a>(&'a self, field: &'a str) -> &'a str {
        let rename = self.renames.iter().find(|(old, _)| old == field);
        rename.map_or(field, |(_, new)| new)
    }

    /// The reverse of [`Self::renamed`]. `None` if the field of this name has been given another.
    pub fn field_named<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        match self.renames.iter().find(|(_, new)| new == name) {
            Some((old, _)) => Some(old),
            None => (self.renamed(name) == name).then_some(name),
        }
    }

    /// With no rules, and passing over whatever has no column.
    pub fn lenient(format: Option<Format>, decoding: Decoding) -> Self {
        Self {
            format,
            decoding,
            columns: Vec::new(),
            excluded: Vec::new(),
            included: Vec::new(),
            renames: Vec::new(),
            explode: None,
            on_unknown_field: OnUnknownField::Ignore,
            on_tombstone: OnTombstone::Skip,
        }
    }
}

/// Split at its dot before placeholders are filled, so that a topic's dots never choose a schema.
#[derive(Clone, Debug, PartialEq)]
pub struct TableName {
    pub schema: Option<Template>,
    pub table: Template,
}

impl TableName {
    /// The paths of the fields that it holds, as they are written.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let parts = self.schema.iter().chain([&self.table]);
        parts
            .flat_map(|part| &part.0)
            .filter_map(|piece| match piece {
                crate::Piece::Field(path) => Some(path.as_str()),
                _ => None,
            })
    }

    pub fn has_fields(&self) -> bool {
        self.fields().next().is_some()
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.table),
            None => self.table.fmt(f),
        }
    }
}
