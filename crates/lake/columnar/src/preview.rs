//! The rows that some records would become, with the columns that they would bring about.

use std::sync::Arc;

use offtake_core::{Batch, Partition};
use offtake_engine::{ConnectorError, DryRun, EncodeStats, Encoder, Outcome, Output};
use offtake_sink::{PreviewRow, PreviewTable};

use crate::text::cell_text;
use crate::{ColumnLayout, EncodedRows, RowEncoder};

struct OneLayout<'a> {
    layout: Arc<ColumnLayout>,
    partitions: &'a [Partition],
    takes: &'a (dyn Fn(&Partition) -> bool + Sync),
}

impl Encoder for OneLayout<'_> {
    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Box<Output> {
        let mut encoder = RowEncoder::new(&self.layout);
        for record in batch.good_records() {
            let partition = &self.partitions[record.meta.slot as usize];
            if (self.takes)(partition) {
                encoder.push(partition, &record, stats);
            }
        }
        Box::new(encoder.finish(stats))
    }
}

/// Encodes the records of the partitions that it `takes`, and lets the columns evolve in memory
/// until none waits.
pub fn settle(
    mut layout: Arc<ColumnLayout>,
    partitions: &[Partition],
    takes: &(dyn Fn(&Partition) -> bool + Sync),
    records: &mut DryRun,
) -> Outcome<EncodedRows> {
    loop {
        let output = records.encode(&OneLayout {
            layout: layout.clone(),
            partitions,
            takes,
        });
        let Ok(rows) = output.downcast::<EncodedRows>() else {
            return Err(ConnectorError::SchemaChanged);
        };
        if rows.waiting.is_empty() {
            return Ok(*rows);
        }
        let waiting = rows
            .waiting
            .iter()
            .map(|&it| (0, records.written().record(it as usize)));
        match layout.evolve(&waiting.collect::<Vec<_>>(), partitions, Ok) {
            Ok(columns) => {
                layout = Arc::new(ColumnLayout::new(
                    &layout.settings,
                    columns,
                    &layout.description,
                )?)
            }
            Err(ConnectorError::BadRecords(found)) => records.reject(found),
            Err(error) => return Err(error),
        }
    }
}

pub fn preview_table(name: String, rows: &EncodedRows) -> PreviewTable {
    let columns = &rows.layout.columns;
    let row = |(row, &record): (usize, &u32)| {
        let cells = columns.iter().zip(rows.batch.columns());
        PreviewRow {
            record: record as usize,
            is_delete: false,
            cells: cells
                .map(|(it, array)| Some(cell_text(&it.kind, array, row)))
                .collect(),
        }
    };
    PreviewTable {
        name,
        columns: columns.iter().map(|column| column.name.clone()).collect(),
        rows: rows.records.iter().enumerate().map(row).collect(),
        ..PreviewTable::default()
    }
}
