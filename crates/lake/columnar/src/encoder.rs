//! A worker's part: records to a batch of columns.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use offtake_core::text::{excerpt, printable};
use offtake_core::{CauseCode, ColumnSource, Partition, Reading, Record, RecordError};
use offtake_engine::EncodeStats;
use offtake_formats::debezium::{Restated, Target};
use offtake_formats::{
    Advice, Document, FormatError, Row, RowReader, Sample, Seen, Type, Value, ValueError,
};

use crate::builder::{Builder, Findings};
use crate::layout::Inputs;
use crate::scalars::cell_kind;
use crate::{ColumnLayout, ColumnType, Evolution};

const PLACEHOLDER: &str = "its event leaves this value out, since it has not changed. Set REPLICA \
                           IDENTITY FULL on the source table";

pub struct EncodedRows {
    pub layout: Arc<ColumnLayout>,
    pub batch: RecordBatch,
    /// For each row, its record's index in its batch.
    pub records: Vec<u32>,
    /// The records that wait for other columns. They have no rows.
    pub waiting: Vec<u32>,
    /// Whether a field was left out.
    pub has_unknown_fields: bool,
}

pub struct RowEncoder<'l> {
    layout: &'l Arc<ColumnLayout>,
    mode: Mode<'l>,
    records: Vec<u32>,
    waiting: Vec<u32>,
}

enum Mode<'l> {
    Rows(RowReader<'l>, Box<RowAppender<'l>>),
    /// Only rejects the records that no columns could take.
    Sampling(Box<Sample>),
}

struct RowAppender<'l> {
    inputs: &'l Inputs,
    builders: Vec<Builder<'l>>,
    findings: Findings<'l>,
    /// That of the latest row with a schema, and whether the columns have to follow it.
    schema: Option<(Arc<Type>, bool)>,
    restated: Document,
}

impl<'l> RowEncoder<'l> {
    pub fn new(layout: &'l Arc<ColumnLayout>) -> Self {
        let settings = &layout.settings;
        let mode = match &layout.inputs {
            None => Mode::Sampling(Box::new(Sample::new(&settings.rows, settings.naming()))),
            Some(inputs) => {
                let builder =
                    |column| Builder::new(column, settings.declared_type(column).is_none());
                let appender = RowAppender {
                    inputs,
                    builders: layout.columns.iter().map(builder).collect(),
                    findings: Findings {
                        layout,
                        has_room: settings.room_beside(&layout.columns) > 0,
                        needs_columns: false,
                        nulls: 0,
                        unknown_fields: 0,
                        rounded_values: 0,
                    },
                    schema: None,
                    restated: Document::default(),
                };
                Mode::Rows(RowReader::new(&inputs.mapping), Box::new(appender))
            }
        };
        Self {
            layout,
            mode,
            records: Vec::new(),
            waiting: Vec::new(),
        }
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.records.len()
    }

    #[inline]
    pub fn push(&mut self, partition: &Partition, record: &Record<'_>, stats: &mut EncodeStats) {
        let (seen, waits) = match &mut self.mode {
            Mode::Sampling(sample) => (sample.add(partition, record), true),
            Mode::Rows(reader, appender) => {
                (appender.findings.needs_columns, appender.findings.nulls) = (false, 0);
                let seen = reader.read(partition, record, |row| appender.push(row));
                let waits = appender.findings.needs_columns;
                if waits || seen.is_err() {
                    let rows = self.records.len();
                    appender
                        .builders
                        .iter_mut()
                        .for_each(|builder| builder.resize(rows));
                }
                // What does not fit may do so once the columns have followed its schema.
                (
                    seen.or_else(|error| waits.then_some(Seen::Rows(1)).ok_or(error)),
                    waits,
                )
            }
        };
        match seen {
            Ok(Seen::Tombstone) => stats.tombstones += 1,
            Ok(Seen::Rows(0)) => stats.dropped += 1,
            Ok(Seen::Rows(_)) if waits => self.waiting.push(record.index as u32),
            Ok(Seen::Rows(rows)) => {
                stats.rows += rows;
                self.records
                    .extend(std::iter::repeat_n(record.index as u32, rows as usize));
            }
            Err(error) => stats
                .rejects
                .push((record.index, self.with_remedy(error.into()))),
        }
    }

    #[cold]
    fn with_remedy(&self, mut error: RecordError) -> RecordError {
        if error.code == CauseCode::DoesNotFit && self.layout.settings.evolution == Evolution::Files
        {
            error.message += ". A `type` under `columns` changes the column";
        }
        error
    }

    pub fn finish(self, stats: &mut EncodeStats) -> EncodedRows {
        let (schema, mut unknown_fields) = (self.layout.schema.clone(), 0);
        let batch = match self.mode {
            Mode::Sampling(_) => Ok(RecordBatch::new_empty(schema.clone())),
            Mode::Rows(mut reader, appender) => {
                // Whole change events are what many archives are for.
                for advice in reader
                    .take_advice()
                    .iter()
                    .filter(|it| **it != Advice::ChangeEvents)
                {
                    self.layout.warn_once(advice.to_string());
                }
                unknown_fields = reader.unknown_fields() + appender.findings.unknown_fields;
                stats.rounded_values += appender.findings.rounded_values;
                let options = RecordBatchOptions::new().with_row_count(Some(self.records.len()));
                let arrays = appender.builders.into_iter().map(Builder::finish);
                (arrays.collect::<Result<_, _>>()).and_then(|arrays| {
                    RecordBatch::try_new_with_options(schema.clone(), arrays, &options)
                })
            }
        };
        let mut records = self.records;
        let batch = batch.unwrap_or_else(|error| {
            let why = format!("its columns cannot be built, which is a fault in Offtake: {error}");
            let error = RecordError::new(CauseCode::DoesNotFit, printable(&why));
            stats.rows -= records.len() as u64;
            records.dedup();
            stats.rejects.extend(
                records
                    .drain(..)
                    .map(|index| (index as usize, error.clone())),
            );
            RecordBatch::new_empty(schema)
        });
        stats.unknown_fields += unknown_fields;
        stats.memory += batch.get_array_memory_size() + 2 * size_of_val(&records[..]);
        EncodedRows {
            layout: self.layout.clone(),
            batch,
            records,
            waiting: self.waiting,
            has_unknown_fields: unknown_fields > 0,
        }
    }
}

impl Inputs {
    /// The value for a column, and which of the mapping's columns has it.
    #[inline(always)]
    pub(crate) fn value<'a>(&self, row: &Row<'a>, column: usize) -> (usize, Value<'a>) {
        match row.get(column) {
            Some(value) => (column, value),
            None => {
                let mut former = self.former[column].iter();
                let found = former.find_map(|&other| Some((other, row.get(other)?)));
                found.unwrap_or((column, Value::Null))
            }
        }
    }
}

impl RowAppender<'_> {
    #[inline]
    fn push(&mut self, row: &Row<'_>) -> Result<(), Box<FormatError>> {
        self.findings.needs_columns |= row.has_new_fields() || self.has_other_types(row);
        let is_plain = self.findings.layout.normalizer.is_none();
        for index in 0..self.builders.len() {
            let is_taken = is_plain
                && matches!(self.inputs.mapping.reading(index), Reading::Plain)
                && (row.get(index)).is_some_and(|value| self.builders[index].push_quickly(value));
            if !is_taken {
                self.push_slowly(row, index)?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn push_slowly(&mut self, row: &Row<'_>, index: usize) -> Result<(), Box<FormatError>> {
        let (layout, inputs) = (self.findings.layout, self.inputs);
        let (column, (input, value)) = (&layout.columns[index], inputs.value(row, index));
        let (builder, reading) = (&mut self.builders[index], inputs.mapping.reading(input));
        let pushed = match layout.normalizer {
            None => builder.push(value, reading, &mut self.findings),
            Some(_) => restated(
                layout,
                inputs,
                row,
                input,
                &column.kind,
                value,
                &mut self.restated,
            )
            .and_then(|value| builder.push_part(value, reading, &mut self.findings)),
        };
        pushed.map_err(|why| {
            let [name, kind] =
                [column.name.clone(), column.kind.to_string()].map(|it| excerpt(it.as_bytes()));
            row.does_not_fit(input, &column.name, &format!("{name} ({kind})"), why)
        })
    }

    /// Whether the row's schema calls for other types than the columns have.
    #[inline]
    fn has_other_types(&mut self, row: &Row<'_>) -> bool {
        let Some(schema) = row.schema() else {
            return false;
        };
        self.schema
            .take_if(|(known, _)| !Arc::ptr_eq(known, schema));
        let (layout, inputs) = (self.findings.layout, self.inputs);
        let known = self
            .schema
            .get_or_insert_with(|| (schema.clone(), layout.lags_behind(inputs, row)));
        known.1
    }
}

/// What a change event's value means in a column of this type.
fn restated<'a>(
    layout: &ColumnLayout,
    inputs: &Inputs,
    row: &Row<'_>,
    input: usize,
    kind: &ColumnType,
    value: Value<'a>,
    out: &'a mut Document,
) -> Result<Value<'a>, ValueError> {
    let is_of_row = matches!(inputs.mapping.source(input), ColumnSource::Path(_));
    let Some(normalizer) = layout
        .normalizer
        .as_ref()
        .filter(|_| is_of_row && value != Value::Null)
    else {
        return Ok(value);
    };
    let (scalar, is_array) = match kind {
        ColumnType::List(element) => (&element.kind, true),
        other => (other, false),
    };
    let target = Target {
        kind: cell_kind(scalar),
        is_array,
        is_unknown_type: false,
        hides_digits: true,
        digits: match *scalar {
            ColumnType::Decimal { scale, .. } => Some(scale.into()),
            _ => None,
        },
    };
    out.clear();
    match normalizer.restate(
        row,
        input,
        value,
        inputs.mapping.reading(input),
        target,
        out,
    )? {
        Restated::Same => Ok(value),
        Restated::At(place) => Ok(out.value(place)),
        Restated::Placeholder => Err(ValueError::Missing(PLACEHOLDER)),
    }
}
