//! The rows that a pipeline would write, and the records that it would reject.

use offtake_core::{Partition, RecordMetadata, Start};
use offtake_engine::DryRun;
use offtake_sink::{PreviewRow, PreviewTable};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::schemas::Schemas;
use crate::wiring::processors;
use crate::{Failure, Pipeline, excerpt, sinks};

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
    pub table: String,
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
        }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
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
        let schemas = Schemas::of(&plan.decoding);
        schemas.fetch_or_fail(&batch, &partitions)?;
        let mut dry_run = DryRun::new(batch, &processors(plan, 1)?, &partitions)?;
        let tables = match plan.sinks.single() {
            Some(sink) => {
                sink.factory
                    .preview(sinks::context(plan, 0), &partitions, &mut dry_run)?
            }
            None => None,
        };
        let tables = tables.ok_or_else(|| {
            Failure::usage(
                "`preview` shows the rows of a table or of Parquet files. To see other output, run with `sink: {kind: \
                 stdout}`",
            )
        })?;
        let (batch, written) = (dry_run.read(), dry_run.written());
        let place = |meta: RecordMetadata| Place::new(&partitions[meta.slot as usize], meta.offset);
        let table = |PreviewTable {
                         name,
                         columns,
                         new_columns,
                         rows,
                     }| {
            let row = |PreviewRow {
                           record,
                           is_delete,
                           cells,
                       }| {
                let values = columns
                    .iter()
                    .zip(cells)
                    .filter_map(|(name, cell)| Some((name.clone(), cell?.into())));
                PreviewedRow {
                    place: place(written.record(record).meta),
                    is_delete,
                    values: values.collect(),
                }
            };
            PreviewedTable {
                table: name,
                rows: rows.into_iter().map(row).collect(),
                columns,
                new_columns,
            }
        };
        let rejects = batch.bad_records().map(|(record, error)| Reject {
            place: place(record.meta),
            error: error.to_string(),
        });
        Ok(Preview {
            records: batch.len(),
            tables: tables.into_iter().map(table).collect(),
            rejects: rejects.collect(),
        })
    }
}
