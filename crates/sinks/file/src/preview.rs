//! `preview` for text: the sink itself writes, to a writer that keeps nothing.

use std::collections::BTreeMap;

use offtake_core::{OffsetRange, Partition, Position};
use offtake_engine::{ConnectorError, DryRun, Outcome, Sink, WriteRequest};
use offtake_sink::{PreviewKind, PreviewRow, PreviewTable};

use crate::columns::{ColumnStore, SavedColumns};
use crate::encoder::Lines;
use crate::placement::Placement;
use crate::settings::TextSettings;
use crate::sink::TextSink;
use crate::writer::Writer;

struct Nowhere(SavedColumns);

impl ColumnStore for Nowhere {
    fn columns(&mut self) -> Outcome<SavedColumns> {
        Ok(self.0.clone())
    }

    fn replace_columns(&mut self, _old: &SavedColumns, new: SavedColumns) -> Outcome {
        self.0 = new;
        Ok(())
    }
}

impl Writer for Nowhere {
    fn write(&mut self, _lines: &BTreeMap<&str, Vec<&Lines>>, _ranges: &[OffsetRange]) -> Outcome {
        Ok(())
    }
}

/// One table for each file or folder, which `name` names by its path below the sink's root.
pub fn preview(
    settings: &TextSettings,
    placement: Placement,
    saved: SavedColumns,
    name: impl Fn(&str) -> String,
    partitions: &[Partition],
    records: &mut DryRun,
) -> Outcome<Vec<PreviewTable>> {
    let mut sink = TextSink::new(Nowhere(saved), settings, placement);
    let start = |partition: &Partition| (partition.clone(), Position::at(0));
    let positions = partitions.iter().map(start).collect();
    loop {
        let output = records.encode(sink.open(&positions)?.as_ref());
        let request = WriteRequest::of(records.written(), output.as_ref());
        match sink.write(&request) {
            // It has chosen the columns of its CSV.
            Err(ConnectorError::SchemaChanged) => continue,
            written => written?,
        }
        let parts = request.downcast::<Vec<Lines>>()?.parts;
        let each = parts.iter().flat_map(|part| part.output);
        return Ok(each.map(|it| table(name(&it.destination), it)).collect());
    }
}

fn table(name: String, lines: &Lines) -> PreviewTable {
    let (mut rows, mut start) = (Vec::new(), 0);
    for (&record, &end) in lines.records.iter().zip(&lines.ends) {
        let mut text = &lines.data[start..end];
        if !lines.is_verbatim {
            text = text.strip_suffix(b"\n").unwrap_or(text);
        }
        rows.push(PreviewRow::of_bytes(record as usize, &[Some(text)]));
        start = end;
    }
    let header = lines.header.strip_suffix(b"\n");
    PreviewTable {
        kind: PreviewKind::Text,
        name,
        header: header.map(|line| String::from_utf8_lossy(line).into_owned()),
        columns: vec!["text".into()],
        rows,
        ..PreviewTable::default()
    }
}
