//! What the three text sinks share: choosing the columns, and handing encoded lines to a writer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use offtake_core::text::excerpt;
use offtake_core::{FatalError, OffsetRange, Partition, Positions, Template, TopicSelection};
use offtake_engine::{ConnectorError, Encoder, Outcome, PositionStore, Sink, WriteRequest};
use offtake_formats::{ColumnSet, Mapping, Naming, Sample};
use offtake_local::disk;
use serde::{Deserialize, Serialize};

use crate::csv;
use crate::encoder::{Columns, Layout, Lines, TextEncoder};
use crate::settings::{Encoding, TextSettings};

/// Where lines go. Each method has the contract of the [`Sink`] method of its name.
pub trait Writer: Send {
    /// Where the columns chosen for CSV are kept between runs, if anywhere.
    fn columns_file(&self) -> Option<PathBuf>;

    fn open(&mut self) -> Outcome {
        Ok(())
    }

    /// Takes the lines of each destination in order.
    fn write(&mut self, lines: &BTreeMap<&str, Vec<&Lines>>, ranges: &[OffsetRange]) -> Outcome;

    /// The default is for a writer whose lines are out once they are written.
    fn commit(&mut self, _ranges: &[OffsetRange]) -> Outcome {
        Ok(())
    }

    fn abort(&mut self) {}

    fn positions(&mut self) -> Option<&mut dyn PositionStore> {
        None
    }

    fn tick(&mut self) -> Outcome {
        Ok(())
    }

    fn close(&mut self) -> Outcome {
        Ok(())
    }
}

/// CSV columns that were taken from the first records, by family of files.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Chosen {
    columns: BTreeMap<String, Vec<String>>,
}

pub struct TextSink<W> {
    writer: W,
    settings: TextSettings,
    path: Template,
    topics: TopicSelection,
    chosen: Chosen,
    layout: Option<Arc<Layout>>,
}

impl<W: Writer> TextSink<W> {
    /// `path` is below the writer's root.
    pub fn new(writer: W, settings: &TextSettings, path: &Template, topics: &TopicSelection) -> Self {
        Self {
            writer,
            settings: settings.clone(),
            path: path.clone(),
            topics: topics.clone(),
            chosen: Chosen::default(),
            layout: None,
        }
    }

    fn columns(&self, family: &str) -> Result<Option<Columns>, FatalError> {
        let TextSettings { rows, encoding, escape_formulas } = &self.settings;
        let description = format!("the {encoding} output");
        let (names, mapping) = match self.chosen.columns.get(family) {
            _ if !rows.columns.is_empty() => {
                (rows.columns.iter().map(|rule| rule.column.clone()).collect(), Mapping::of_rules(rows, &description))
            }
            Some(names) if *encoding == Encoding::Csv => {
                let target = ColumnSet {
                    description,
                    columns: names.iter().map(String::as_str).collect(),
                    naming: Naming::EXACT,
                };
                (names.clone(), Mapping::new(rows, target).map_err(FatalError::usage)?)
            }
            _ => return Ok(None),
        };
        let header = if *encoding == Encoding::Csv { csv::header(&names, *escape_formulas) } else { Vec::new() };
        Ok(Some(Columns { names, mapping, header }))
    }

    fn choose_columns(&mut self, layout: &Layout, request: &WriteRequest<'_, Vec<Lines>>) -> Outcome {
        let families: Vec<_> = layout.partitions.iter().map(|partition| layout.family(partition)).collect();
        let mut samples = BTreeMap::new();
        for record in
            request.parts.iter().flat_map(|part| part.batch.good_records()).filter(|record| record.value.is_some())
        {
            let slot = record.meta.slot as usize;
            if !layout.columns.contains_key(&families[slot]) {
                // The encoder has set aside the records for which this fails.
                let _ = samples
                    .entry(&families[slot])
                    .or_insert_with(|| Sample::new(&self.settings.rows, Naming::EXACT))
                    .add(&layout.partitions[slot], &record);
            }
        }
        let mut chosen = self.chosen.clone();
        for (family, sample) in samples {
            let columns =
                sample.columns().map_err(|why| FatalError::usage(format!("cannot choose the CSV's columns: {why}")))?;
            let names: Vec<_> = columns.into_iter().map(|(name, _)| name).collect();
            if let Some(name) = names.iter().find(|name| !self.settings.escape_formulas && csv::is_formula(name)) {
                tracing::warn!(
                    "a spreadsheet would run the header `{}` as a formula. `escape_formulas: true` prevents that",
                    excerpt(name.as_bytes())
                );
            }
            chosen.columns.insert(family.clone(), names);
        }
        self.writer.columns_file().iter().try_for_each(|path| disk::save(path, &chosen))?;
        self.chosen = chosen;
        Ok(())
    }
}

impl<W: Writer> Sink for TextSink<W> {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        self.writer.open()?;
        if let Some(path) = self.writer.columns_file() {
            self.chosen = disk::load(&path)?.unwrap_or_default();
        }
        let partitions: Vec<Partition> = positions.keys().cloned().collect();
        let (settings, path, topics) = (self.settings.clone(), self.path.clone(), self.topics.clone());
        let mut layout =
            Layout { settings, path, topics, partitions, columns: BTreeMap::new(), has_warned: false.into() };
        for family in
            positions.keys().map(|partition| layout.family(partition)).collect::<std::collections::BTreeSet<_>>()
        {
            layout.columns.extend(self.columns(&family)?.map(|columns| (family, columns)));
        }
        Ok(Box::new(TextEncoder(self.layout.insert(Arc::new(layout)).clone())))
    }

    fn write(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let request = &request.downcast::<Vec<Lines>>()?;
        let mut by_destination: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for lines in request.parts.iter().flat_map(|part| part.output) {
            if let Some(layout) = self.layout.clone().filter(|_| lines.needs_columns) {
                self.choose_columns(&layout, request)?;
                return Err(ConnectorError::SchemaChanged);
            }
            by_destination.entry(lines.destination.as_str()).or_default().push(lines);
        }
        self.writer.write(&by_destination, request.ranges)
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
