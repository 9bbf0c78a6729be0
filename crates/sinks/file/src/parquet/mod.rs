//! `encoding: parquet`, in a folder or a bucket.

mod encoder;
mod inspection;

use std::sync::Arc;

use offtake_columnar::{ParquetFile, write_routed};
use offtake_core::{FatalError, Positions, TopicSelection};
use offtake_engine::{ConnectorError, Encoder, Outcome, Part, PositionStore, Sink, WriteRequest};
use offtake_lake::Compression;

use self::encoder::{Families, FamilyRows, ParquetEncoder, ParquetPlan};
pub use self::inspection::{ParquetVerifier, preview};
use crate::columns::SavedColumns;
use crate::settings::FileSettings;
use crate::whole::WholeFiles;

pub struct ParquetSink {
    files: WholeFiles<ParquetFile>,
    plan: Arc<ParquetPlan>,
    compression: Compression,
    /// With the saved columns that they are from.
    families: Option<(Arc<Families>, SavedColumns)>,
}

impl ParquetSink {
    pub fn new(
        files: WholeFiles<ParquetFile>,
        settings: &FileSettings,
        topics: &TopicSelection,
    ) -> Self {
        Self {
            files,
            plan: ParquetPlan::new(settings, topics),
            compression: settings.compression.unwrap_or(Compression::Zstd),
            families: None,
        }
    }

    /// Saves the columns that the waiting records need.
    fn evolve(&mut self, request: &WriteRequest<'_, Vec<FamilyRows>>) -> Outcome {
        let Some((families, old)) = &self.families else {
            return Ok(());
        };
        let mut new = old.clone();
        for (family, (name, layout)) in families.layouts.iter().enumerate() {
            let mut waiting = Vec::new();
            for (index, part) in request.parts.iter().enumerate() {
                let own = part.output.iter().filter(|rows| rows.family == family);
                waiting.extend(own.flat_map(|rows| rows.routed.waiting(index, part)));
            }
            if !waiting.is_empty() {
                let columns = layout.evolve(&waiting, &families.partitions, Ok)?;
                let json = serde_json::to_value(columns);
                let json = json.map_err(|error| {
                    FatalError::failed(format!("cannot save the columns: {error}"))
                })?;
                new.parquet.insert(name.clone(), json);
            }
        }
        self.files.store.replace_columns(old, new)
    }
}

fn needs_columns(output: &[FamilyRows]) -> bool {
    output
        .iter()
        .any(|rows| !rows.routed.rows.waiting.is_empty())
}

impl Sink for ParquetSink {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        self.files.store.open(positions)?;
        let saved = self.files.store.columns()?;
        let families = Families::new(&self.plan, positions.keys().cloned().collect(), &saved)?;
        self.families = Some((families.clone(), saved));
        Ok(Box::new(ParquetEncoder(families)))
    }

    /// Other columns start other files.
    fn can_join(&self, parts: &[Part<'_>], _has_bad_records: bool) -> bool {
        let mut outputs = parts
            .iter()
            .filter_map(|part| part.output.downcast_ref::<Vec<FamilyRows>>());
        !outputs.any(|output| needs_columns(output))
    }

    fn write(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let request = &request.downcast::<Vec<FamilyRows>>()?;
        if request.parts.iter().any(|part| needs_columns(part.output)) {
            self.evolve(request)?;
            return Err(ConnectorError::SchemaChanged);
        }
        let all = request
            .parts
            .iter()
            .flat_map(|part| part.output)
            .map(|rows| &rows.routed);
        let (files, mut destination) = self.files.writing();
        write_routed(all, self.compression, files, &mut destination)
    }

    fn is_commit_due(&self) -> bool {
        self.files.is_commit_due()
    }

    fn enough_records(&self) -> Option<usize> {
        self.files.enough_rows()
    }

    fn commits_seldom(&self) -> bool {
        true
    }

    fn commit(&mut self, request: &WriteRequest<'_>) -> Outcome {
        self.files.commit(request.ranges)
    }

    fn abort(&mut self) {
        self.files.abort();
    }

    fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        vec![self.files.store.positions()]
    }

    fn tick(&mut self) -> Outcome {
        self.files.store.tick()
    }

    fn close(&mut self) -> Outcome {
        self.files.close()
    }
}
