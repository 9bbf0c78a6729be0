//! The data files of one commit: their names, their statistics and their manifests.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, ManifestFile, PrimitiveType,
    Schema, Struct,
};
use offtake_columnar::ParquetSummary;
use offtake_engine::Outcome;
use offtake_lake::{Destination, Finished, Output};
use offtake_s3::Upload;
use parquet::file::statistics::Statistics;
use uuid::Uuid;

use crate::commit::manifests::{self, Entry, FILES_PER_MANIFEST, ManifestTarget};
use crate::commit::{Added, OWN_MARK, new_snapshot_id};
use crate::encoder::Binding;
use crate::storage::Storage;
use crate::table::Table;

pub struct DataFiles {
    target: ManifestTarget,
    /// The start of each file's address.
    stem: String,
    pub file_bytes: u64,
    /// That of each file, by its index.
    partitions: Vec<Struct>,
    /// Those that are in no manifest yet.
    waiting: Vec<DataFile>,
    manifests: Vec<ManifestFile>,
    bytes: u64,
}

impl DataFiles {
    pub fn new(table: &Table, binding: &Arc<Binding>) -> Self {
        Self {
            target: ManifestTarget::new(table, new_snapshot_id(), &binding.schema, &binding.spec),
            stem: format!("{}/{OWN_MARK}{}", table.data_folder(), Uuid::new_v4()),
            file_bytes: table
                .property("write.target-file-size-bytes")
                .unwrap_or(512 << 20),
            partitions: Vec::new(),
            waiting: Vec::new(),
            manifests: Vec::new(),
            bytes: 0,
        }
    }

    /// A partition's values are no part of it, since they are users' text of any length.
    fn address(&self, index: usize) -> String {
        format!("{}-{index:05}.parquet", self.stem)
    }

    pub fn with<'a>(&'a mut self, storage: &'a mut Storage) -> InStorage<'a> {
        InStorage(self, storage)
    }

    fn write_manifest(&mut self, storage: &mut Storage) -> Outcome {
        if !self.waiting.is_empty() {
            let entries = self.waiting.drain(..).map(Entry::Added);
            self.manifests
                .push(manifests::write(storage, &self.target, entries)?);
        }
        Ok(())
    }

    /// Comes after the last file.
    pub fn finish(&mut self, storage: &mut Storage) -> Outcome<Added> {
        self.write_manifest(storage)?;
        Ok(Added {
            snapshot_id: self.target.snapshot_id,
            manifests: self.manifests.clone(),
            bytes: self.bytes,
        })
    }

    /// Only for files that no commit has named. It gives up at the first error, since an orphan is
    /// harmless.
    pub fn delete(self, storage: &mut Storage) {
        let manifests = self.manifests.iter().map(|it| it.manifest_path.clone());
        let mut all = (0..self.partitions.len())
            .map(|index| self.address(index))
            .chain(manifests);
        let _ = all.try_for_each(|address| storage.delete(&address));
    }
}

pub struct InStorage<'a>(&'a mut DataFiles, &'a mut Storage);

impl Destination<Struct, ParquetSummary> for InStorage<'_> {
    fn create(&mut self, partitions: &[&Struct]) -> Outcome<Vec<Box<dyn Output>>> {
        let Self(files, storage) = self;
        let create = |partition: &&Struct| {
            let index = files.partitions.len();
            let (bucket, key) = storage.locate(&files.address(index))?;
            files.partitions.push((*partition).clone());
            Ok(Box::new(Upload::whole(&bucket, &key, index, files.file_bytes)?) as _)
        };
        partitions.iter().map(create).collect()
    }

    fn keep(&mut self, file: Finished, summary: ParquetSummary) -> Outcome {
        let Self(files, storage) = self;
        let mut builder = with_statistics(summary, &files.target.schema);
        let built = builder
            .content(DataContentType::Data)
            .file_format(DataFileFormat::Parquet)
            .file_path(files.address(file.index))
            .file_size_in_bytes(file.bytes)
            .partition(files.partitions[file.index].clone())
            .partition_spec_id(files.target.spec.spec_id())
            .build();
        files.waiting.push(built.map_err(manifests::cannot_write)?);
        files.bytes += file.bytes;
        if files.waiting.len() >= FILES_PER_MANIFEST {
            files.write_manifest(storage)?;
        }
        Ok(())
    }
}

/// The library's own writer leaves out the bounds of a row group whose strings are long, and keeps
/// those of the others, by which readers would skip rows.
fn with_statistics(summary: ParquetSummary, schema: &Schema) -> DataFileBuilder {
    let groups = summary.metadata.row_groups();
    let [mut sizes, mut values, mut nulls, mut nans] = [(); 4].map(|()| HashMap::new());
    let (mut lower, mut upper) = (HashMap::new(), HashMap::new());
    for (index, column) in summary
        .metadata
        .file_metadata()
        .schema_descr()
        .columns()
        .iter()
        .enumerate()
    {
        let id = column.self_type().get_basic_info().id();
        let chunks = || groups.iter().map(|group| group.column(index));
        sizes.insert(
            id,
            chunks().map(|chunk| chunk.compressed_size() as u64).sum(),
        );
        // Within a list or a map, they would not tell of rows.
        let kind = schema
            .field_by_id(id)
            .and_then(|field| field.field_type.as_primitive_type());
        let Some(kind) = kind.filter(|_| column.max_rep_level() == 0) else {
            continue;
        };
        values.insert(id, chunks().map(|chunk| chunk.num_values() as u64).sum());
        if matches!(kind, PrimitiveType::Float | PrimitiveType::Double) {
            nans.insert(id, summary.nan_counts[index]);
        }
        let null_counts = chunks().map(|chunk| chunk.statistics()?.null_count_opt());
        nulls.extend(null_counts.sum::<Option<u64>>().map(|count| (id, count)));
        let with_values = chunks().filter(|chunk| {
            chunk.statistics().and_then(Statistics::null_count_opt)
                != Some(chunk.num_values() as u64)
        });
        let bounds: Option<Vec<_>> = with_values
            .map(|chunk| bounds(chunk.statistics()?, kind))
            .collect();
        let (lows, highs): (Vec<_>, Vec<_>) = bounds.unwrap_or_default().into_iter().unzip();
        let order = |one: &Datum, other: &Datum| one.partial_cmp(other).unwrap_or(Ordering::Equal);
        lower.extend(lows.into_iter().min_by(order).map(|low| (id, low)));
        upper.extend(highs.into_iter().max_by(order).map(|high| (id, high)));
    }
    let starts = groups
        .iter()
        .filter_map(|group| Some(group.columns().first()?.byte_range().0 as i64));
    let mut builder = DataFileBuilder::default();
    builder
        .record_count(summary.metadata.file_metadata().num_rows() as u64)
        .split_offsets(Some(starts.collect()))
        .column_sizes(sizes)
        .value_counts(values)
        .null_value_counts(nulls)
        .nan_value_counts(nans)
        .lower_bounds(lower)
        .upper_bounds(upper);
    builder
}

/// Parquet has cut long values down to bounds that still hold. `None` if there are none.
fn bounds(statistics: &Statistics, kind: &PrimitiveType) -> Option<(Datum, Datum)> {
    let datum = |bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        // Iceberg has a decimal's most significant byte first, and Parquet's integers have it last.
        if let (Statistics::Int32(_) | Statistics::Int64(_), PrimitiveType::Decimal { .. }) =
            (statistics, kind)
        {
            bytes.reverse();
        }
        Datum::try_from_bytes(&bytes, kind.clone())
            .ok()
            .filter(|datum| !datum.is_nan())
    };
    Some((
        datum(statistics.min_bytes_opt()?)?,
        datum(statistics.max_bytes_opt()?)?,
    ))
}
