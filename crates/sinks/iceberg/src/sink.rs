//! The sink: one transaction is one snapshot.

use std::sync::Arc;
use std::time::Instant;

use iceberg::spec::{FormatVersion, Schema, Struct};
use iceberg::{TableRequirement, TableUpdate};
use offtake_columnar::{ParquetFile, Routed, write_routed};
use offtake_core::text::printable;
use offtake_core::{FatalError, Keyword, Positions};
use offtake_engine::{
    Clock, ConnectorError, Encoder, Outcome, Part, PositionStore, Sink, WriteRequest,
};
use offtake_lake::{Compression, FileLimits, OpenFiles, SharedPositions, SwapOutcome};
use offtake_sink::SinkContext;

use crate::commit::{Added, unchanged_schema};
use crate::config::IcebergSettings;
use crate::data_files::DataFiles;
use crate::encoder::{Binding, Encoded, IcebergEncoder};
use crate::partitioning::spec_for;
use crate::positions::TableStore;
use crate::schema::{columns_of, only_adds, schema_with};
use crate::table::Table;

pub struct IcebergSink {
    settings: Arc<IcebergSettings>,
    positions: SharedPositions<TableStore>,
    limits: FileLimits,
    clock: Arc<dyn Clock>,
    binding: Option<Arc<Binding>>,
    transaction: Option<Transaction>,
}

struct Transaction {
    began: Instant,
    compression: Compression,
    open: OpenFiles<Struct, ParquetFile>,
    files: DataFiles,
    has_unknown_fields: bool,
}

impl IcebergSink {
    pub fn new(settings: &Arc<IcebergSettings>, context: &SinkContext) -> Result<Self, FatalError> {
        // A table that is renamed takes its positions along.
        let target = "this table".to_owned();
        Ok(Self {
            settings: settings.clone(),
            positions: SharedPositions::new(TableStore::new(settings, context)?, target, context),
            limits: FileLimits::new(0, context),
            clock: context.clock.clone(),
            binding: None,
            transaction: None,
        })
    }

    fn load_table(&mut self) -> Outcome<Table> {
        self.positions.load_own()?.0.ok_or(ConnectorError::Fenced)
    }

    /// The table, unless it is no longer the one that rows are encoded for.
    fn bound_table(&mut self) -> Outcome<(Table, Arc<Binding>)> {
        let table = self.load_table()?;
        let binding = self
            .binding
            .clone()
            .filter(|binding| binding.is_current(&table));
        Ok((table, binding.ok_or(ConnectorError::SchemaChanged)?))
    }

    /// A new claim writes to the store, so the run waits there for as long as that is down.
    fn after_upload<T>(&mut self, outcome: Outcome<T>) -> Outcome<T> {
        outcome.inspect_err(|_| self.positions.doubt_claim())
    }

    fn begin(&mut self) -> Outcome<Transaction> {
        let (table, binding) = self.bound_table()?;
        let files = DataFiles::new(&table, &binding);
        let codec = table.property::<String>("write.parquet.compression-codec");
        let of_table = codec.and_then(|codec| {
            let word = codec.replace("uncompressed", "none");
            Some(Compression::KEYWORDS.iter().find(|it| it.0 == word)?.1)
        });
        Ok(Transaction {
            began: self.clock.now(),
            compression: self
                .settings
                .compression
                .or(of_table)
                .unwrap_or(Compression::Zstd),
            open: OpenFiles::new(FileLimits {
                file_bytes: files.file_bytes,
                ..self.limits.clone()
            }),
            files,
            has_unknown_fields: false,
        })
    }

    /// Gives the table the columns that the waiting records need. If another writer comes first,
    /// the records are encoded again all the same.
    fn evolve(&mut self, parts: &[Part<'_, Encoded>], all: &[&Routed<Struct>]) -> Outcome {
        let (table, binding) = self.bound_table()?;
        let waiting = (0..)
            .zip(parts)
            .zip(all)
            .flat_map(|((index, part), routed)| routed.waiting(index, part));
        let accept = |columns: Vec<_>| schema_with(&table.metadata, &columns);
        let schema =
            binding
                .layout
                .evolve(&waiting.collect::<Vec<_>>(), &binding.partitions, accept)?;
        let updates = self.updates_for(&table, schema, binding.layout.columns.is_empty())?;
        let mut requirements = unchanged_schema(&table);
        requirements.push(TableRequirement::LastAssignedFieldIdMatch {
            last_assigned_field_id: table.metadata.last_column_id(),
        });
        match self.positions.store.catalog.commit(&requirements, &updates) {
            Err(ConnectorError::OutcomeUnknown(why)) => Err(ConnectorError::Retry(why)),
            committed => committed.map(drop),
        }
    }

    fn updates_for(
        &self,
        table: &Table,
        schema: Schema,
        is_first: bool,
    ) -> Result<Vec<TableUpdate>, FatalError> {
        let refused = |why: String| {
            FatalError::usage(printable(&format!(
                "cannot give table {} its columns: {why}",
                self.settings.table
            )))
        };
        if table.metadata.format_version() < FormatVersion::V3
            && schema.calc_min_compatible_format() >= FormatVersion::V3
        {
            return Err(refused("only version 3 of Iceberg's format has nanoseconds. Declare another `type`, or set the table's `format-version`".into()));
        }
        let mut spec = None;
        if is_first && !self.settings.partition_by.is_empty() {
            let built = spec_for(
                &self.settings.partition_by,
                &schema,
                table.metadata.last_partition_id(),
            );
            spec = Some(built.map_err(|why| refused(format!("in `partition_by`, {why}")))?);
        }
        // -1 is the one that the same commit adds.
        let mut updates = vec![
            TableUpdate::AddSchema { schema },
            TableUpdate::SetCurrentSchema { schema_id: -1 },
        ];
        if let Some(spec) = spec {
            let spec = spec.with_spec_id(table.metadata.default_partition_spec_id() + 1);
            updates.extend([
                TableUpdate::AddSpec { spec },
                TableUpdate::SetDefaultSpec { spec_id: -1 },
            ]);
        }
        Ok(updates)
    }
}

/// Whether files of `binding` have all that the table's present columns should get.
fn still_fits(binding: &Binding, has_unknown_fields: bool, table: &Table) -> bool {
    let metadata = &table.metadata;
    let is_extended =
        || columns_of(metadata).is_ok_and(|now| only_adds(&binding.layout.columns, &now));
    metadata
        .partition_spec_by_id(binding.spec.spec_id())
        .is_some()
        && (metadata.current_schema_id() == binding.schema.schema_id()
            || (!has_unknown_fields && is_extended()))
}

impl Sink for IcebergSink {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        self.positions.hold(positions)?;
        let table = self.load_table()?;
        let binding = Binding::new(&self.settings, &table, positions.keys().cloned().collect())?;
        Ok(Box::new(IcebergEncoder(
            self.binding.insert(binding).clone(),
        )))
    }

    /// New columns start a new snapshot.
    fn can_join(&self, parts: &[Part<'_>], _has_bad_records: bool) -> bool {
        let outputs = parts
            .iter()
            .filter_map(|part| part.output.downcast_ref::<Encoded>());
        outputs
            .flatten()
            .all(|routed| routed.rows.waiting.is_empty())
    }

    fn write(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let parts = request.downcast::<Encoded>()?.parts;
        let all: Result<Vec<_>, _> = parts.iter().map(|part| part.output.as_ref()).collect();
        let all = all.map_err(FatalError::clone)?;
        if all.iter().any(|routed| !routed.rows.waiting.is_empty()) {
            self.evolve(&parts, &all)?;
            return Err(ConnectorError::SchemaChanged);
        }
        let transaction = self.transaction.take().map_or_else(|| self.begin(), Ok)?;
        let Transaction {
            compression,
            open,
            files,
            has_unknown_fields,
            ..
        } = self.transaction.insert(transaction);
        *has_unknown_fields |= all.iter().any(|routed| routed.rows.has_unknown_fields);
        let files = &mut files.with(&mut self.positions.store.storage);
        let written = write_routed(all.into_iter(), *compression, open, files);
        self.after_upload(written)
    }

    fn is_commit_due(&self) -> bool {
        self.transaction.as_ref().is_none_or(|it| {
            it.open.is_full() || self.clock.since(it.began) >= self.settings.commit_every
        })
    }

    fn enough_records(&self) -> Option<usize> {
        Some(self.transaction.as_ref()?.open.enough_rows())
    }

    fn commits_seldom(&self) -> bool {
        true
    }

    fn commit(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let Some((transaction, binding)) = self.transaction.take().zip(self.binding.clone()) else {
            return self.positions.save(request.ranges);
        };
        let Transaction {
            open,
            mut files,
            has_unknown_fields,
            ..
        } = transaction;
        let storage = &mut self.positions.store.storage;
        let finished = open
            .finish(&mut files.with(storage))
            .and_then(|()| files.finish(storage));
        let mut was_offered = false;
        let committed = self.after_upload(finished).and_then(|added: Added| {
            if added.manifests.is_empty() && request.ranges.is_empty() {
                return Ok(());
            }
            self.positions
                .commit(request.ranges, |store, key, table, claims| {
                    let table = table.ok_or(ConnectorError::Fenced)?;
                    // Without positions in the table, only the snapshot shows that an earlier try has worked.
                    if table.metadata.snapshot_by_id(added.snapshot_id).is_some() {
                        return Ok(SwapOutcome::Done);
                    }
                    if !still_fits(&binding, has_unknown_fields, &table) {
                        return Err(ConnectorError::SchemaChanged);
                    }
                    was_offered = true;
                    store.append(key, &table, claims, &added)
                })
        });
        // A store that is down would only make each deletion wait.
        if !was_offered && !matches!(committed, Err(ConnectorError::Retry(_))) {
            files.delete(&mut self.positions.store.storage);
        }
        committed
    }

    /// Files that were full already stay behind, as they do after a crash. No snapshot names them.
    fn abort(&mut self) {
        self.transaction = None;
    }

    fn stores(&mut self) -> Vec<&mut dyn PositionStore> {
        vec![&mut self.positions]
    }

    fn check_schema(&mut self) -> Outcome {
        self.bound_table().map(drop)
    }
}
