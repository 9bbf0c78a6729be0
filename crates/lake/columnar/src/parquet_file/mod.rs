//! Writes batches of columns as one Parquet file.

mod row_group;

use std::collections::{HashMap, HashSet};
use std::io;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc::MetadataVersion;
use arrow_ipc::writer::{CompressionContext, DictionaryTracker, IpcDataGenerator, IpcWriteOptions};
use arrow_schema::SchemaRef;
use offtake_lake::{Compression, FileWriter, Finished, Output};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression as Codec, GzipLevel, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use self::row_group::{RowGroup, each_leaf};

const MAX_ROWS_PER_GROUP: usize = 1 << 20;
/// The footer stays in memory, with about a kilobyte for each column of each row group. So a file
/// with this many of those is full.
const MAX_COLUMN_CHUNKS: usize = 16_000;
/// How many values tell whether a column's values repeat.
const SAMPLED_VALUES: usize = 1000;

#[derive(Clone)]
pub struct ParquetFormat {
    pub schema: SchemaRef,
    pub compression: Compression,
}

pub struct ParquetSummary {
    pub metadata: ParquetMetaData,
    /// For each of its columns. They are exact for those in no list or map.
    pub nan_counts: Vec<u64>,
}

pub struct ParquetFile {
    file: SerializedFileWriter<Box<dyn Output>>,
    format: ParquetFormat,
    group: Option<RowGroup>,
    nan_counts: Vec<u64>,
}

/// Keeps the output's own error as it is.
fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(inner) => io::Error::other(inner),
        other => io::Error::other(other),
    }
}

/// Whether the first values are all different, as ids and times are. A dictionary would only cost
/// time and memory then.
fn is_unique(leaf: &dyn Array) -> bool {
    if leaf.len() < SAMPLED_VALUES || leaf.null_count() > 0 {
        return false;
    }
    let (data, mut seen) = (leaf.to_data(), HashSet::with_capacity(SAMPLED_VALUES));
    match (
        leaf.as_string_opt::<i32>(),
        leaf.data_type().primitive_width(),
    ) {
        (Some(texts), _) => seen.extend((0..SAMPLED_VALUES).map(|row| texts.value(row).as_bytes())),
        (None, Some(width)) => seen.extend(
            data.buffers()[0]
                .chunks(width)
                .skip(data.offset())
                .take(SAMPLED_VALUES),
        ),
        (None, None) => {}
    }
    seen.len() == SAMPLED_VALUES
}

impl ParquetFile {
    fn size(&self) -> u64 {
        (self.file.bytes_written() + self.group.as_ref().map_or(0, RowGroup::size)) as u64
    }

    fn begin_group(&self, first: &RecordBatch) -> Result<RowGroup, ParquetError> {
        let codec = match self.format.compression {
            Compression::Zstd => Codec::ZSTD(ZstdLevel::default()),
            Compression::Gzip => Codec::GZIP(GzipLevel::default()),
            Compression::Snappy => Codec::SNAPPY,
            Compression::None => Codec::UNCOMPRESSED,
        };
        let mut properties = WriterProperties::builder().set_compression(codec);
        let mut unique = Vec::new();
        for column in first.columns() {
            each_leaf(column, &mut |leaf| unique.push(is_unique(leaf)));
        }
        for (column, _) in self
            .file
            .schema_descr()
            .columns()
            .iter()
            .zip(unique)
            .filter(|it| it.1)
        {
            properties = properties.set_column_dictionary_enabled(column.path().clone(), false);
        }
        RowGroup::new(&self.file, &self.format.schema, properties.build())
    }

    fn finish_group(&mut self) -> io::Result<()> {
        if let Some(group) = self.group.take() {
            let counts = group.finish(&mut self.file).map_err(io_error)?;
            self.nan_counts
                .iter_mut()
                .zip(counts)
                .for_each(|(all, more)| *all += more);
        }
        Ok(())
    }
}

impl FileWriter for ParquetFile {
    type Format = ParquetFormat;
    type Rows = RecordBatch;
    type Summary = ParquetSummary;

    fn begin(format: &ParquetFormat, output: Box<dyn Output>) -> io::Result<Self> {
        let schema = ArrowSchemaConverter::new()
            .convert(&format.schema)
            .map_err(io_error)?;
        let file = SerializedFileWriter::new(output, schema.root_schema_ptr(), Default::default());
        Ok(Self {
            file: file.map_err(io_error)?,
            format: format.clone(),
            group: None,
            nan_counts: vec![0; schema.num_columns()],
        })
    }

    fn write(
        &mut self,
        rows: &RecordBatch,
        mut start: usize,
        max_bytes: u64,
    ) -> io::Result<Option<usize>> {
        // A row takes more in memory than it will in the file.
        let row_bytes = (rows.get_array_memory_size() / rows.num_rows().max(1)).max(1);
        while start < rows.num_rows() {
            let room = max_bytes.saturating_sub(self.size()) / row_bytes as u64;
            let count = room.clamp(1, (rows.num_rows() - start) as u64) as usize;
            let piece = rows.slice(start, count);
            let group = self
                .group
                .take()
                .map_or_else(|| self.begin_group(&piece), Ok);
            let group = self.group.insert(group.map_err(io_error)?);
            group.write(piece, count * row_bytes).map_err(io_error)?;
            start += count;
            if group.rows >= MAX_ROWS_PER_GROUP {
                self.finish_group()?;
            }
            let chunks = self.file.flushed_row_groups().len() * self.nan_counts.len();
            if self.size() >= max_bytes || chunks >= MAX_COLUMN_CHUNKS {
                return Ok(Some(start));
            }
        }
        Ok(None)
    }

    fn limit_memory(&mut self, bytes: usize) -> io::Result<()> {
        if self
            .group
            .as_ref()
            .is_some_and(|group| group.memory() > bytes)
        {
            self.finish_group()?;
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<(Finished, ParquetSummary)> {
        self.finish_group()?;
        let metadata = self.file.finish().map_err(io_error)?;
        let output = std::mem::replace(self.file.inner_mut(), Box::new(Closed));
        let summary = ParquetSummary {
            metadata,
            nan_counts: self.nan_counts,
        };
        Ok((output.finish()?, summary))
    }

    fn count(rows: &RecordBatch) -> usize {
        rows.num_rows()
    }

    /// Arrow's own message, without the schema: its body, its header, and the length of that.
    fn pack(rows: &RecordBatch, out: &mut Vec<u8>) -> io::Result<()> {
        let options = IpcWriteOptions::try_new(16, false, MetadataVersion::V5);
        let (mut dictionaries, mut context) =
            (DictionaryTracker::new(false), CompressionContext::default());
        let encoded = options.and_then(|options| {
            IpcDataGenerator::default().encode(rows, &mut dictionaries, &options, &mut context)
        });
        let (_, encoded) = encoded.map_err(io::Error::other)?;
        out.extend(&encoded.arrow_data);
        out.extend(&encoded.ipc_message);
        out.extend((encoded.ipc_message.len() as u32).to_le_bytes());
        Ok(())
    }

    fn unpack(format: &ParquetFormat, mut bytes: Vec<u8>) -> io::Result<RecordBatch> {
        let damaged = || io::Error::other("it is damaged");
        let (rest, length) = bytes.split_last_chunk().ok_or_else(damaged)?;
        let (end, length) = (rest.len(), u32::from_le_bytes(*length) as usize);
        bytes.truncate(end);
        let header = bytes.split_off(end.checked_sub(length).ok_or_else(damaged)?);
        let message = arrow_ipc::root_as_message(&header).map_err(|_| damaged())?;
        arrow_ipc::reader::read_record_batch(
            &Buffer::from_vec(bytes),
            message.header_as_record_batch().ok_or_else(damaged)?,
            format.schema.clone(),
            &HashMap::new(),
            None,
            &MetadataVersion::V5,
        )
        .map_err(io::Error::other)
    }
}

/// Takes the output's place in a writer that has finished, and would not give both it and the footer.
struct Closed;

impl io::Write for Closed {
    fn write(&mut self, _bytes: &[u8]) -> io::Result<usize> {
        Err(io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output for Closed {
    fn finish(self: Box<Self>) -> io::Result<Finished> {
        Err(io::ErrorKind::BrokenPipe.into())
    }
}
