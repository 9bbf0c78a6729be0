//! One row group, from its first row until it is passed on.

use std::io::{self, Write};

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, SchemaRef};
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;

/// Each column's encoder takes some hundred kilobytes. With more columns than this, rows wait as
/// they are, and the columns are encoded one after the other.
const MAX_ENCODERS_AT_ONCE: usize = 48;

pub(super) struct RowGroup {
    pub rows: usize,
    schema: SchemaRef,
    /// For each of Parquet's columns.
    encoders: Vec<ArrowColumnWriter>,
    nan_counts: Vec<u64>,
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
}

impl RowGroup {
    pub fn new<W: Write + Send>(
        file: &SerializedFileWriter<W>,
        schema: &SchemaRef,
        properties: WriterProperties,
    ) -> Result<Self> {
        // A factory takes its properties from a file, and these are for this group alone.
        let model = SerializedFileWriter::new(
            io::sink(),
            file.schema_descr().root_schema_ptr(),
            properties.into(),
        )?;
        let factory = ArrowRowGroupWriterFactory::new(&model, schema.clone());
        let encoders = factory.create_column_writers(file.flushed_row_groups().len())?;
        Ok(Self {
            rows: 0,
            schema: schema.clone(),
            nan_counts: vec![0; encoders.len()],
            encoders,
            waiting: Vec::new(),
            waiting_bytes: 0,
        })
    }

    fn is_wide(&self) -> bool {
        self.encoders.len() > MAX_ENCODERS_AT_ONCE
    }

    /// `bytes` is what the rows take in memory.
    pub fn write(&mut self, rows: RecordBatch, bytes: usize) -> Result<()> {
        self.rows += rows.num_rows();
        let mut counts = self.nan_counts.iter_mut();
        for column in rows.columns() {
            each_leaf(column, &mut |leaf| {
                *counts.next().unwrap_or(&mut 0) += count_nans(leaf)
            });
        }
        if self.is_wide() {
            self.waiting.push(rows);
            self.waiting_bytes += bytes;
            return Ok(());
        }
        let mut encoders = self.encoders.iter_mut();
        for (field, column) in self.schema.fields().iter().zip(rows.columns()) {
            for (leaf, encoder) in compute_leaves(field, column)?.iter().zip(&mut encoders) {
                encoder.write(leaf)?;
            }
        }
        Ok(())
    }

    pub fn memory(&self) -> usize {
        match self.is_wide() {
            true => self.waiting_bytes,
            false => self
                .encoders
                .iter()
                .map(ArrowColumnWriter::memory_size)
                .sum(),
        }
    }

    /// What it will take in the file, at most.
    pub fn size(&self) -> usize {
        self.waiting_bytes
            + self
                .encoders
                .iter()
                .map(ArrowColumnWriter::get_estimated_total_bytes)
                .sum::<usize>()
    }

    /// Returns how many NaNs each column has.
    pub fn finish<W: Write + Send>(self, file: &mut SerializedFileWriter<W>) -> Result<Vec<u64>> {
        let mut group = file.next_row_group()?;
        let mut columns = self.encoders.into_iter().zip(&self.nan_counts);
        for (index, field) in self.schema.fields().iter().enumerate() {
            let mut own: Vec<_> = columns
                .by_ref()
                .take(leaf_count(field.data_type()))
                .collect();
            for rows in &self.waiting {
                for (leaf, (encoder, _)) in compute_leaves(field, rows.column(index))?
                    .iter()
                    .zip(&mut own)
                {
                    encoder.write(leaf)?;
                }
            }
            for (encoder, nans) in own {
                let mut chunk = encoder.close()?;
                if *nans > 0 {
                    drop_bounds(&mut chunk)?;
                }
                chunk.append_to_row_group(&mut group)?;
            }
        }
        group.close()?;
        Ok(self.nan_counts)
    }
}

/// Bounds leave NaN out, and readers that skip by them would miss it.
fn drop_bounds(chunk: &mut ArrowColumnChunk) -> Result<()> {
    let closed = chunk.close_mut();
    let nulls = closed
        .metadata
        .statistics()
        .and_then(Statistics::null_count_opt);
    let statistics = match closed.metadata.statistics() {
        Some(Statistics::Float(_)) => Statistics::float(None, None, None, nulls, false),
        _ => Statistics::double(None, None, None, nulls, false),
    };
    closed.metadata = closed
        .metadata
        .clone()
        .into_builder()
        .set_statistics(statistics)
        .build()?;
    closed.column_index = None;
    Ok(())
}

fn leaf_count(kind: &DataType) -> usize {
    match kind {
        DataType::List(inner) | DataType::Map(inner, _) => leaf_count(inner.data_type()),
        DataType::Struct(fields) => fields
            .iter()
            .map(|field| leaf_count(field.data_type()))
            .sum(),
        _ => 1,
    }
}

/// In the order of Parquet's columns. Within a list, a slice's leaf may have the values of other rows too.
pub(super) fn each_leaf(array: &dyn Array, each: &mut dyn FnMut(&dyn Array)) {
    match array.data_type() {
        DataType::List(_) => each_leaf(array.as_list::<i32>().values(), each),
        DataType::Map(..) => each_leaf(array.as_map().entries(), each),
        DataType::Struct(_) => array
            .as_struct()
            .columns()
            .iter()
            .for_each(|field| each_leaf(field, each)),
        _ => each(array),
    }
}

/// The value under a null is 0.
fn count_nans(leaf: &dyn Array) -> u64 {
    (match leaf.data_type() {
        DataType::Float32 => leaf
            .as_primitive::<Float32Type>()
            .values()
            .iter()
            .filter(|it| it.is_nan())
            .count(),
        DataType::Float64 => leaf
            .as_primitive::<Float64Type>()
            .values()
            .iter()
            .filter(|it| it.is_nan())
            .count(),
        _ => 0,
    }) as u64
}
