//! Digests of rows, as they are encoded again and as Parquet files have them.

use std::fs::File;
use std::hash::Hash;
use std::io;

use arrow_array::RecordBatch;
use offtake_core::Batch;
use offtake_sink::{Digest, DigestStore};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use crate::text::{array_of, cell_text};
use crate::{Column, EncodedRows};

/// Rows with the same first value may be versions of each other. A column that a file lacks is null.
fn digests<'a>(
    place: impl Hash + 'a,
    columns: &'a [Column],
    batch: &'a RecordBatch,
) -> impl Fn(usize) -> Digest + 'a {
    let fields = batch.schema_ref().fields();
    let arrays: Vec<_> = columns
        .iter()
        .map(|it| array_of(it, fields, batch.columns()))
        .collect();
    move |row| {
        let cells = columns.iter().zip(&arrays);
        let texts: Vec<_> = cells
            .map(|(it, array)| cell_text(&it.kind, (*array)?, row))
            .collect();
        Digest::of((&place, texts.first()), (&place, &texts))
    }
}

/// Notes that `rows` of `encoded` should be in `place`. `records` are what they were made of.
pub fn expect_rows(
    place: impl Hash,
    encoded: &EncodedRows,
    rows: &[u32],
    records: &Batch,
    store: &mut dyn DigestStore,
) {
    let digest = digests(place, &encoded.layout.columns, &encoded.batch);
    for row in rows.iter().map(|&row| row as usize) {
        store.add_expected(
            digest(row),
            records.record(encoded.records[row] as usize).meta,
        );
    }
}

/// Notes each row of a file in `place`.
pub fn find_rows(
    place: impl Hash,
    columns: &[Column],
    file: File,
    store: &mut dyn DigestStore,
) -> io::Result<()> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    for batch in ParquetRecordBatchReaderBuilder::try_new_with_options(file, options)?.build()? {
        let batch = batch.map_err(io::Error::other)?;
        let digest = digests(&place, columns, &batch);
        (0..batch.num_rows()).for_each(|row| store.add_found(digest(row)));
    }
    Ok(())
}
