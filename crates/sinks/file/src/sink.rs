//! What all text sinks share: choosing the columns, and handing encoded lines to a writer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use offtake_core::text::excerpt;
use offtake_core::{FatalError, Partition, Positions};
use offtake_engine::{ConnectorError, Encoder, Outcome, Part, PositionStore, Sink, WriteRequest};
use offtake_formats::{ColumnSet, Decoder, Mapping, Naming, Sample};

use crate::columns::SavedColumns;
use crate::csv;
use crate::encoder::{Lines, OutputColumns, TextEncoder, TextLayout};
use crate::placement::Placement;
use crate::settings::{Encoding, TextSettings};
use crate::writer::Writer;

pub struct TextSink<W> {
    writer: W,
    settings: TextSettings,
    placement: Arc<Placement>,
    inferred: SavedColumns,
    layout: Option<Arc<TextLayout>>,
}

impl<W: Writer> TextSink<W> {
    pub fn new(writer: W, settings: &TextSettings, placement: Placement) -> Self {
        Self {
            writer,
            settings: settings.clone(),
            placement: Arc::new(placement),
            inferred: SavedColumns::default(),
            layout: None,
        }
    }

    fn columns(&self, family: &str) -> Result<Option<OutputColumns>, FatalError> {
        let TextSettings {
            rows,
            encoding,
            escape_formulas,
        } = &self.settings;
        let description = format!("the {encoding} output");
        let (names, mapping) = match self.inferred.csv.get(family) {
            _ if !rows.columns.is_empty() => (
                rows.columns
                    .iter()
                    .map(|rule| rule.column.clone())
                    .collect(),
                Mapping::of_rules(rows, &description),
            ),
            Some(names) if *encoding == Encoding::Csv => {
                let target = ColumnSet {
                    description,
                    columns: names.iter().map(String::as_str).collect(),
                    naming: Naming::EXACT,
                };
                (
                    names.clone(),
                    Mapping::new(rows, target).map_err(FatalError::usage)?,
                )
            }
            _ => return Ok(None),
        };
        let header = if *encoding == Encoding::Csv {
            csv::header(&names, *escape_formulas)
        } else {
            Vec::new()
        };
        Ok(Some(OutputColumns {
            names,
            mapping,
            header,
        }))
    }

    fn infer_columns(
        &mut self,
        layout: &TextLayout,
        request: &WriteRequest<'_, Vec<Lines>>,
    ) -> Outcome {
        let families: Vec<_> = layout
            .partitions
            .iter()
            .map(|partition| layout.placement.family(partition))
            .collect();
        let mut samples = BTreeMap::new();
        for record in request
            .parts
            .iter()
            .flat_map(|part| part.batch.good_records())
            .filter(|record| record.value.is_some())
        {
            let slot = record.meta.slot as usize;
            if !layout.columns.contains_key(&families[slot]) {
                // The encoder has rejected the records for which this fails.
                let _ = samples
                    .entry(&families[slot])
                    .or_insert_with(|| Sample::new(&self.settings.rows, Naming::EXACT))
                    .add(&layout.partitions[slot], &record);
            }
        }
        let mut inferred = self.inferred.clone();
        for (family, sample) in samples {
            let columns = sample.columns().map_err(|why| {
                FatalError::usage(format!("cannot choose the CSV's columns: {why}"))
            })?;
            let names: Vec<_> = columns.into_iter().map(|column| column.name).collect();
            if let Some(name) = names
                .iter()
                .find(|name| !self.settings.escape_formulas && csv::is_formula(name))
            {
                tracing::warn!(
                    "a spreadsheet would run the header `{}` as a formula. `escape_formulas: \
                     true` prevents that",
                    excerpt(name.as_bytes())
                );
            }
            inferred.csv.insert(family.clone(), names);
        }
        self.writer.replace_columns(&self.inferred, inferred)
    }
}

impl<W: Writer> Sink for TextSink<W> {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        self.writer.open(positions)?;
        self.inferred = self.writer.columns()?;
        let partitions: Vec<Partition> = positions.keys().cloned().collect();
        let rows = &self.settings.rows;
        let decoded = rows.format.filter(|format| format.is_decoded());
        let mut layout = TextLayout {
            decoder: decoded.map(|format| Decoder::new(format, &rows.decoding.value)),
            settings: self.settings.clone(),
            placement: self.placement.clone(),
            partitions,
            columns: BTreeMap::new(),
            has_warned: false.into(),
        };
        for family in positions
            .keys()
            .map(|partition| layout.placement.family(partition))
            .collect::<BTreeSet<_>>()
        {
            if let Some(columns) = self.columns(&family)? {
                layout.columns.insert(family, columns);
            }
        }
        Ok(Box::new(TextEncoder(
            self.layout.insert(Arc::new(layout)).clone(),
        )))
    }

    fn write(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let request = &request.downcast::<Vec<Lines>>()?;
        let mut by_destination: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for lines in request.parts.iter().flat_map(|part| part.output) {
            if lines.needs_columns
                && let Some(layout) = self.layout.clone()
            {
                self.infer_columns(&layout, request)?;
                return Err(ConnectorError::SchemaChanged);
            }
            by_destination
                .entry(lines.destination.as_str())
                .or_default()
                .push(lines);
        }
        self.writer.expect_more(request.more_follows);
        self.writer.write(&by_destination, request.ranges)
    }

    fn can_join(&self, parts: &[Part<'_>], _has_bad_records: bool) -> bool {
        let outputs = parts
            .iter()
            .filter_map(|part| part.output.downcast_ref::<Vec<Lines>>());
        !outputs.flatten().any(|lines| lines.needs_columns)
    }

    fn enough_records(&self) -> Option<usize> {
        self.writer.enough_records()
    }

    fn commits_seldom(&self) -> bool {
        self.writer.commits_seldom()
    }

    fn is_commit_due(&self) -> bool {
        self.writer.is_commit_due()
    }

    fn commit(&mut self, request: &WriteRequest<'_>) -> Outcome {
        self.writer.commit(request.ranges)
    }

    fn abort(&mut self) {
        self.writer.abort();
    }

    fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        self.writer.positions().into_iter().collect()
    }

    fn tick(&mut self) -> Outcome {
        self.writer.tick()
    }

    fn close(&mut self) -> Outcome {
        self.writer.close()
    }
}
