//! Records to columns of one version of the table, with the partition that each row is in.

use std::sync::Arc;

use iceberg::spec::{FormatVersion, PartitionSpecRef, SchemaRef, Struct};
use offtake_columnar::{ColumnLayout, ColumnSettings, Routed, RowEncoder};
use offtake_core::text::printable;
use offtake_core::{Batch, FatalError, Partition};
use offtake_engine::{EncodeStats, Encoder, Output};

use crate::config::IcebergSettings;
use crate::partitioning::Partitioner;
use crate::schema::columns_of;
use crate::table::Table;

/// The schema and the spec that rows are encoded for.
pub struct Binding {
    pub layout: Arc<ColumnLayout>,
    pub schema: SchemaRef,
    pub spec: PartitionSpecRef,
    /// By slot.
    pub partitions: Vec<Partition>,
    partitioner: Partitioner,
}

/// The columns of a table, or of one that is yet to be created.
pub fn layout_of(
    settings: &IcebergSettings,
    table: Option<&Table>,
) -> Result<Arc<ColumnLayout>, FatalError> {
    let columns = table.map(|table| columns_of(&table.metadata)).transpose();
    let columns = columns
        .map_err(|why| unusable(settings, &why))?
        .unwrap_or_default();
    let column_settings = ColumnSettings {
        has_nanos: table.is_some_and(|table| table.metadata.format_version() >= FormatVersion::V3),
        ..settings.columns.clone()
    };
    let description = format!("table {}", settings.table);
    ColumnLayout::new(&Arc::new(column_settings), columns, &description).map(Arc::new)
}

fn unusable(settings: &IcebergSettings, why: &str) -> FatalError {
    FatalError::usage(printable(&format!(
        "cannot append to table {}: {why}",
        settings.table
    )))
}

impl Binding {
    pub fn new(
        settings: &IcebergSettings,
        table: &Table,
        partitions: Vec<Partition>,
    ) -> Result<Arc<Self>, FatalError> {
        if table
            .metadata
            .properties()
            .contains_key("encryption.key-id")
        {
            return Err(unusable(
                settings,
                "it is encrypted, and Offtake writes plain files",
            ));
        }
        let layout = layout_of(settings, Some(table))?;
        let (schema, spec) = (
            table.metadata.current_schema(),
            table.metadata.default_partition_spec(),
        );
        let partitioner = Partitioner::new(spec, schema, &layout.columns);
        Ok(Arc::new(Self {
            partitioner: partitioner.map_err(|error| unusable(settings, error.message()))?,
            layout,
            schema: schema.clone(),
            spec: spec.clone(),
            partitions,
        }))
    }

    pub fn is_current(&self, table: &Table) -> bool {
        let metadata = &table.metadata;
        (self.schema.schema_id(), self.spec.spec_id())
            == (
                metadata.current_schema_id(),
                metadata.default_partition_spec_id(),
            )
    }
}

pub struct IcebergEncoder(pub Arc<Binding>);

/// The error is one of the table's spec, and so of no record.
pub type Encoded = Result<Routed<Struct>, FatalError>;

impl Encoder for IcebergEncoder {
    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Box<Output> {
        let Binding {
            layout,
            partitions,
            partitioner,
            ..
        } = &*self.0;
        let mut encoder = RowEncoder::new(layout);
        for record in batch.good_records() {
            encoder.push(&partitions[record.meta.slot as usize], &record, stats);
        }
        let rows = encoder.finish(stats);
        let encoded: Encoded = match partitioner.split(&rows.batch) {
            Ok(routes) => {
                stats.memory += routes.len() * size_of::<(Struct, [u32; 32])>();
                Ok(Routed { rows, routes })
            }
            Err(error) => Err(FatalError::usage(printable(&format!(
                "cannot follow the partition spec of {}: {}",
                layout.description,
                error.message()
            )))),
        };
        Box::new(encoded)
    }
}
