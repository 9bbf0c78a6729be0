//! `kind: iceberg`.

use std::sync::Arc;
use std::time::Duration;

use offtake_columnar::{preview_table, settle};
use offtake_config::SinkKind;
use offtake_config::sink_keys::LIST_KEYS;
use offtake_core::text::{counted, printable};
use offtake_core::{FatalError, Partition, Positions};
use offtake_engine::{DryRun, Outcome, Sink};
use offtake_sink::{
    AuditSupport, Capabilities, CheckReport, NewDigestStore, PreviewTable, SinkContext,
    SinkFactory, SinkNames,
};
use uuid::Uuid;

use crate::commit::OWN_MARK;
use crate::config::{self, IcebergSettings};
use crate::encoder::{Binding, layout_of};
use crate::partitioning::terms_of;
use crate::positions::TableStore;
use crate::sink::IcebergSink;
use crate::verifier;

/// Nobody sees a record before its snapshot, so batches may as well be large.
const BATCH_WAIT: Duration = Duration::from_millis(250);

pub const ICEBERG: SinkKind = SinkKind {
    name: "iceberg",
    aliases: &[],
    description: "Appends to an [Iceberg table](iceberg.md), through a REST catalog.",
    keys: &[config::KEYS, LIST_KEYS],
    read: |section| Some(Arc::new(IcebergFactory(Arc::new(config::read(section)?)))),
};

#[derive(Debug, PartialEq)]
struct IcebergFactory(Arc<IcebergSettings>);

impl SinkFactory for IcebergFactory {
    fn capabilities(&self) -> Capabilities {
        let debezium = self.0.columns.rows.decoding.debezium.as_ref();
        Capabilities {
            keeps_positions: true,
            shares_positions: true,
            fences_on_reset: true,
            reads_change_events: debezium.is_some_and(|it| !it.is_flattened),
            reads_flattened_events: debezium.is_some_and(|it| it.is_flattened),
            batch_wait: Some(BATCH_WAIT.min(self.0.commit_every)),
            commit_wait: self.0.commit_every,
            ..Capabilities::default()
        }
    }

    fn default_id(&self) -> String {
        self.0.table.to_string()
    }

    fn create(&self, context: SinkContext) -> Result<Box<dyn Sink>, FatalError> {
        Ok(Box::new(IcebergSink::new(&self.0, &context)?))
    }

    fn describe(&self, _pipeline: &str) -> String {
        let IcebergSettings {
            table,
            catalog,
            commit_every,
            ..
        } = &*self.0;
        format!(
            "Iceberg table {table} at {}, a snapshot every {commit_every:?}",
            catalog.url
        )
    }

    fn names(&self, _context: &SinkContext) -> Result<SinkNames, FatalError> {
        Ok(SinkNames {
            label: self.default_id(),
            target: format!("Iceberg table {}", self.0.table),
        })
    }

    fn has_store_of(&self, other: &dyn SinkFactory) -> bool {
        other
            .downcast::<Self>()
            .is_some_and(|other| other.0.catalog.url == self.0.catalog.url)
    }

    fn check(
        &self,
        context: SinkContext,
        _saved: &Positions,
        partitions: &[Partition],
    ) -> Outcome<CheckReport> {
        let (mut store, name) = (TableStore::new(&self.0, &context)?, &self.0.table);
        let mut report = CheckReport::default();
        let Some(table) = store.table()? else {
            report.findings.push(format!(
                "the catalog answers, and table {name} will be created"
            ));
            return Ok(report);
        };
        let binding = Binding::new(&self.0, &table, partitions.to_vec())?;
        let probe = format!("{}/{OWN_MARK}probe-{}", table.data_folder(), Uuid::new_v4());
        store.storage.write(&probe, "".into())?;
        store.storage.delete(&probe)?;
        let columns = &binding.layout.columns;
        report.findings.push(printable(&format!(
            "table {name} has {}, and its files in {} can be written",
            counted(columns.len() as u64, "column"),
            table.metadata.location()
        )));
        let wanted = &self.0.partition_by;
        if !columns.is_empty()
            && !wanted.is_empty()
            && *wanted != terms_of(&binding.spec, &binding.schema)
        {
            report.warnings.push(format!(
                "table {name} has another partition spec than `partition_by`, and keeps it"
            ));
        }
        for (column, kind) in &self.0.columns.types {
            if let Some(found) = columns
                .iter()
                .find(|it| it.name == *column && it.kind.to_string() != kind.to_string())
            {
                report.warnings.push(printable(&format!(
                    "column {column} of table {name} is {}, and does not become {kind}",
                    found.kind
                )));
            }
        }
        Ok(report)
    }

    fn preview(
        &self,
        context: SinkContext,
        partitions: &[Partition],
        records: &mut DryRun,
    ) -> Outcome<Vec<PreviewTable>> {
        let table = TableStore::new(&self.0, &context)?.table()?;
        let layout = layout_of(&self.0, table.as_ref())?;
        let rows = settle(layout, partitions, &|_| true, records)?;
        Ok(vec![preview_table(self.default_id(), &rows)])
    }

    fn verifier(&self, context: SinkContext, new_digests: NewDigestStore) -> Outcome<AuditSupport> {
        verifier::support(&self.0, &context, new_digests)
    }
}
