//! Deals the rows of one write out to their files.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

use arrow_select::interleave::interleave_record_batch;
use offtake_core::{CauseCode, FatalError, Record, RecordError};
use offtake_engine::{BadRecord, Outcome, Part};
use offtake_lake::{Compression, Destination, OpenFiles};

use crate::{EncodedRows, ParquetFile, ParquetFormat, ParquetSummary};

/// Rows, and by key those that go to its files, in order.
pub struct Routed<K> {
    pub rows: EncodedRows,
    pub routes: Vec<(K, Vec<u32>)>,
}

impl<K> Routed<K> {
    /// Its records that wait for other columns. `part` is that of the write which it is from.
    pub fn waiting<'a, O>(
        &self,
        index: usize,
        part: &Part<'a, O>,
    ) -> impl Iterator<Item = (usize, Record<'a>)> {
        let batch = part.batch;
        (self.rows.waiting.iter()).map(move |&record| (index, batch.record(record as usize)))
    }

    /// For an audit. A run would have added the columns that a record waits for, or rejected it.
    pub fn without_columns(&self, part: usize) -> impl Iterator<Item = BadRecord> {
        self.rows.waiting.iter().map(move |&record| BadRecord {
            part,
            record: record as usize,
            error: RecordError::new(CauseCode::UnknownField, "it has a field without a column"),
        })
    }
}

/// All rows of one key must have one layout.
pub fn write_routed<'a, K: Clone + Eq + Hash + 'a>(
    all: impl Iterator<Item = &'a Routed<K>>,
    compression: Compression,
    files: &mut OpenFiles<K, ParquetFile>,
    destination: &mut impl Destination<K, ParquetSummary>,
) -> Outcome {
    let mut by_key: HashMap<&K, Vec<(&EncodedRows, &[u32])>> = HashMap::new();
    for routed in all {
        for (key, rows) in routed.routes.iter().filter(|(_, rows)| !rows.is_empty()) {
            by_key.entry(key).or_default().push((&routed.rows, rows));
        }
    }
    // The first keys are written at once, and the others by way of the disk.
    let mut by_key: Vec<_> = by_key.into_iter().collect();
    by_key.sort_by_cached_key(|(_, pieces)| {
        Reverse(pieces.iter().map(|it| it.1.len()).sum::<usize>())
    });
    for (key, pieces) in by_key {
        let format = &ParquetFormat {
            schema: pieces[0].0.layout.schema.clone(),
            compression,
        };
        if pieces
            .iter()
            .all(|(all, rows)| rows.len() == all.records.len())
        {
            for (all, _) in pieces {
                files.write(key, format, &all.batch, destination)?;
            }
            continue;
        }
        let batches: Vec<_> = pieces.iter().map(|(all, _)| &all.batch).collect();
        let mut picks = Vec::new();
        for (batch, (_, rows)) in pieces.iter().enumerate() {
            picks.extend(rows.iter().map(|&row| (batch, row as usize)));
        }
        let gathered = interleave_record_batch(&batches, &picks).map_err(|error| {
            FatalError::failed(format!(
                "cannot gather a file's rows: {error}. Lower `batch.bytes`"
            ))
        })?;
        files.write(key, format, &gathered, destination)?;
    }
    Ok(())
}
