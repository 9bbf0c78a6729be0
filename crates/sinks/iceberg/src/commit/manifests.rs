//! Reads and writes manifests and their lists. The library encodes them in memory.

use std::fmt::Display;
use std::sync::Arc;

use iceberg::io::FileIO;
use iceberg::spec::{
    DataFile, DataFileBuilder, FormatVersion, Manifest, ManifestFile, ManifestList,
    ManifestListWriter, ManifestStatus, ManifestWriterBuilder, PartitionSpec, PartitionSpecRef,
    SchemaRef, Snapshot, UNASSIGNED_SEQUENCE_NUMBER,
};
use offtake_core::FatalError;
use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};
use offtake_s3::block_on;
use uuid::Uuid;

use super::OWN_MARK;
use crate::storage::Storage;
use crate::table::Table;

/// A manifest is built in memory, at a few kilobytes for each file.
pub const FILES_PER_MANIFEST: usize = 1000;

/// What the manifests of one snapshot and one spec share.
pub struct ManifestTarget {
    pub snapshot_id: i64,
    pub schema: SchemaRef,
    pub spec: PartitionSpecRef,
    folder: String,
    version: FormatVersion,
}

impl ManifestTarget {
    pub fn new(
        table: &Table,
        snapshot_id: i64,
        schema: &SchemaRef,
        spec: &PartitionSpecRef,
    ) -> Self {
        Self {
            snapshot_id,
            schema: schema.clone(),
            spec: spec.clone(),
            folder: table.metadata_folder(),
            version: table.metadata.format_version(),
        }
    }
}

pub enum Entry {
    Added(DataFile),
    Existing(LiveFile),
}

/// A file of the table, with what it has inherited from its manifest.
pub struct LiveFile {
    pub file: DataFile,
    snapshot_id: i64,
    sequence_number: i64,
    file_sequence_number: i64,
}

pub fn cannot_write(error: impl Display) -> ConnectorError {
    FatalError::failed(printable(&format!(
        "cannot encode the table's metadata: {error}"
    )))
    .into()
}

fn cannot_read(address: &str, error: &iceberg::Error) -> ConnectorError {
    FatalError::failed(printable(&format!("cannot read {address}: {error}"))).into()
}

/// The library puts a partition field's name into the manifest's Avro schema as it is, and no reader
/// takes `user.name` there. Readers go by the field's id.
fn with_avro_names(spec: &PartitionSpec) -> serde_json::Result<PartitionSpec> {
    let escape = |(index, letter): (usize, char)| match letter {
        '0'..='9' if index == 0 => format!("_{letter}"),
        '0'..='9' | 'a'..='z' | 'A'..='Z' | '_' => letter.to_string(),
        _ => format!("_x{:X}", u32::from(letter)),
    };
    let mut fields = spec.fields().to_vec();
    for field in &mut fields {
        field.name = field.name.char_indices().map(escape).collect();
    }
    serde_json::from_value(serde_json::json!({"spec-id": spec.spec_id(), "fields": fields}))
}

pub fn write(
    storage: &mut Storage,
    target: &ManifestTarget,
    entries: impl Iterator<Item = Entry>,
) -> Outcome<ManifestFile> {
    let address = format!("{}/{OWN_MARK}{}-m0.avro", target.folder, Uuid::new_v4());
    let encoded = block_on(async {
        let memory = FileIO::new_with_memory();
        let (schema, spec) = (target.schema.clone(), with_avro_names(&target.spec)?);
        let builder = ManifestWriterBuilder::new(
            memory.new_output(&address)?,
            Some(target.snapshot_id),
            schema,
            spec,
        );
        let mut writer = match target.version {
            FormatVersion::V1 => builder.build_v1(),
            FormatVersion::V2 => builder.build_v2_data(),
            FormatVersion::V3 => builder.build_v3_data(),
        };
        for entry in entries {
            match entry {
                Entry::Added(file) => writer.add_file(file, UNASSIGNED_SEQUENCE_NUMBER)?,
                Entry::Existing(it) => writer.add_existing_file(
                    it.file,
                    it.snapshot_id,
                    it.sequence_number,
                    Some(it.file_sequence_number),
                )?,
            }
        }
        let manifest = writer.write_manifest_file().await?;
        iceberg::Result::Ok((manifest, memory.new_input(&address)?.read().await?))
    });
    let (manifest, bytes) = encoded.map_err(cannot_write)?;
    storage.write(&address, bytes)?;
    Ok(manifest)
}

/// Its files that are not deleted, and the schema that it was written with.
pub fn read(storage: &mut Storage, manifest: &ManifestFile) -> Outcome<(Vec<LiveFile>, SchemaRef)> {
    let address = &manifest.manifest_path;
    let parsed = Manifest::parse_avro(&storage.read(address)?);
    let (entries, metadata) = parsed
        .map_err(|error| cannot_read(address, &error))?
        .into_parts();
    let mut next_row_id = manifest.first_row_id;
    let live = entries
        .into_iter()
        .filter(|entry| entry.status != ManifestStatus::Deleted)
        .map(|entry| {
            let mut entry = Arc::unwrap_or_clone(entry);
            if let Some(row_id) = next_row_id
                .as_mut()
                .filter(|_| entry.data_file.first_row_id().is_none())
            {
                entry.data_file =
                    with_first_row_id(entry.data_file, *row_id, manifest.partition_spec_id);
                *row_id += entry.data_file.record_count();
            }
            LiveFile {
                snapshot_id: entry.snapshot_id.unwrap_or(manifest.added_snapshot_id),
                sequence_number: entry.sequence_number.unwrap_or(manifest.sequence_number),
                file_sequence_number: entry
                    .file_sequence_number
                    .unwrap_or(manifest.sequence_number),
                file: entry.data_file,
            }
        });
    Ok((live.collect(), metadata.schema))
}

/// In version 3 a file inherits the id of its first row, and keeps that when it moves to another
/// manifest. The library has no way to set it but to build the file again.
fn with_first_row_id(file: DataFile, row_id: u64, spec_id: i32) -> DataFile {
    let built = DataFileBuilder::default()
        .first_row_id(Some(row_id as i64))
        .content(file.content_type())
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format())
        .partition(file.partition().clone())
        .partition_spec_id(spec_id)
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .column_sizes(file.column_sizes().clone())
        .value_counts(file.value_counts().clone())
        .null_value_counts(file.null_value_counts().clone())
        .nan_value_counts(file.nan_value_counts().clone())
        .lower_bounds(file.lower_bounds().clone())
        .upper_bounds(file.upper_bounds().clone())
        .split_offsets(file.split_offsets().map(<[i64]>::to_vec))
        .build();
    built.unwrap_or(file)
}

pub fn read_list(
    storage: &mut Storage,
    table: &Table,
    snapshot: &Snapshot,
) -> Outcome<Vec<ManifestFile>> {
    let address = snapshot.manifest_list();
    let list =
        ManifestList::parse_with_version(&storage.read(address)?, table.metadata.format_version());
    let list = list.map_err(|error| cannot_read(address, &error))?;
    Ok(list.consume_entries().into_iter().collect())
}

/// For the table's next snapshot. Returns its address, and in version 3 how many row ids it takes.
pub fn write_list(
    storage: &mut Storage,
    table: &Table,
    snapshot_id: i64,
    manifests: Vec<ManifestFile>,
) -> Outcome<(String, Option<u64>)> {
    let metadata = &table.metadata;
    let address = format!(
        "{}/snap-{snapshot_id}-{OWN_MARK}{}.avro",
        table.metadata_folder(),
        Uuid::new_v4()
    );
    let encoded = block_on(async {
        let memory = FileIO::new_with_memory();
        let out = memory.new_output(&address)?.writer().await?;
        let (parent, number) = (
            metadata.current_snapshot_id(),
            metadata.next_sequence_number(),
        );
        let mut writer = match metadata.format_version() {
            FormatVersion::V1 => ManifestListWriter::v1(out, snapshot_id, parent),
            FormatVersion::V2 => ManifestListWriter::v2(out, snapshot_id, parent, number),
            FormatVersion::V3 => ManifestListWriter::v3(
                out,
                snapshot_id,
                parent,
                number,
                Some(metadata.next_row_id()),
            ),
        };
        writer.add_manifests(manifests.into_iter())?;
        let row_ids = writer
            .next_row_id()
            .map(|next| next - metadata.next_row_id());
        writer.close().await?;
        iceberg::Result::Ok((row_ids, memory.new_input(&address)?.read().await?))
    });
    let (row_ids, bytes) = encoded.map_err(cannot_write)?;
    storage.write(&address, bytes)?;
    Ok((address, row_ids))
}
