//! The rows that a pipeline would write, and the records that it would reject.

mod input;
mod sinks;

use offtake_core::{Batch, FatalError, Partition, Start};
use offtake_engine::DryRun;
use offtake_sink::{PreviewKind, PreviewRow, PreviewTable};
use serde::Serialize;
use serde_json::{Map, Value};

pub use self::input::PreviewInput;
use crate::schemas::Schemas;
use crate::wiring::processors;
use crate::{Failure, Pipeline, excerpt};

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Preview {
    /// How many records were read.
    pub records: usize,
    pub tables: Vec<PreviewedTable>,
    pub rejects: Vec<Reject>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PreviewedTable {
    /// `table`; `text`, whose one column has what each record adds to a file or to stdout; or
    /// `topic`, with the columns `key`, `value` and `headers`.
    pub kind: &'static str,
    /// Its name or path.
    pub table: String,
    /// The first line of a CSV file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    pub columns: Vec<String>,
    /// Those that `evolve` would add.
    pub new_columns: Vec<String>,
    pub rows: Vec<PreviewedRow>,
}

/// Where a record is in Kafka.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Place {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// From 1, for a record of a [`PreviewInput`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PreviewedRow {
    #[serde(flatten)]
    pub place: Place,
    pub is_delete: bool,
    /// Each column's text, or null. A column that the record leaves out is missing.
    pub values: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Reject {
    #[serde(flatten)]
    pub place: Place,
    pub error: String,
}

impl Place {
    pub(crate) fn new(partition: &Partition, offset: i64) -> Self {
        Self {
            topic: partition.topic.clone(),
            partition: partition.number,
            offset,
            line: None,
        }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(line) = self.line {
            return write!(f, "line {line}");
        }
        write!(
            f,
            "{}[{}] offset {}",
            self.topic, self.partition, self.offset
        )
    }
}

impl Pipeline {
    /// Reads up to `records` records, the oldest or those from an RFC 3339 time on, and changes
    /// nothing.
    pub fn preview(&self, records: usize, from: Option<&str>) -> Result<Preview, Failure> {
        let plan = &self.plan;
        let start = from.map_or(Some(Start::Earliest), offtake_config::parse_start);
        let start = start.ok_or_else(|| {
            Failure::usage("a preview starts at `earliest` or a time such as 2026-01-31T12:00:00Z")
        })?;
        let (partitions, batch) = excerpt::read(plan, start, records)?;
        Ok(self.preview_batch(&partitions, batch, &[])?)
    }

    /// As [`Self::preview`], with the lines of a file in place of the source. It asks no Kafka.
    pub fn preview_input(&self, input: &PreviewInput<'_>) -> Result<Preview, Failure> {
        let found = input::read(&self.plan, input)?;
        Ok(self.preview_batch(&found.partitions, found.batch, &found.lines)?)
    }

    /// `lines` are by record, if the records are from a file.
    fn preview_batch(
        &self,
        partitions: &[Partition],
        batch: Batch,
        lines: &[u64],
    ) -> Result<Preview, FatalError> {
        let plan = &self.plan;
        let schemas = Schemas::of(&plan.decoding);
        schemas.fetch_or_fail(&batch, partitions)?;
        let mut records = DryRun::new(batch, &processors(plan, 1)?, partitions)?;
        let tables = sinks::preview(plan, partitions, &mut records)?;
        let place = |index: usize| {
            let meta = records.read().record(index).meta;
            Place {
                line: lines.get(index).copied(),
                ..Place::new(&partitions[meta.slot as usize], meta.offset)
            }
        };
        let table = |table| PreviewedTable::new(table, |written| place(records.origin(written)));
        let rejects = records.read().bad_records().map(|(record, error)| Reject {
            place: place(record.index),
            error: error.to_string(),
        });
        Ok(Preview {
            records: records.read().len(),
            tables: tables.into_iter().map(table).collect(),
            rejects: rejects.collect(),
        })
    }
}

impl PreviewedTable {
    fn new(table: PreviewTable, place: impl Fn(usize) -> Place) -> Self {
        let row = |row: PreviewRow| {
            let cells = table.columns.iter().zip(row.cells);
            let values = cells.filter_map(|(name, cell)| Some((name.clone(), cell?.into())));
            PreviewedRow {
                place: place(row.record),
                is_delete: row.is_delete,
                values: values.collect(),
            }
        };
        Self {
            kind: match table.kind {
                PreviewKind::Table => "table",
                PreviewKind::Text => "text",
                PreviewKind::Topic => "topic",
            },
            rows: table.rows.into_iter().map(row).collect(),
            table: table.name,
            header: table.header,
            columns: table.columns,
            new_columns: table.new_columns,
        }
    }
}
