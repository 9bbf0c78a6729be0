//! Records to lines of text, sorted by the file that they go to.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use offtake_core::text::excerpt;
use offtake_core::{Batch, Format, Partition, Record};
use offtake_engine::{EncodeStats, Encoder, Output};
use offtake_formats::envelope::envelope;
use offtake_formats::{
    Cell, DecodeBuffers, Decoder, Documents, Encoded, FormatError, Kind, Mapping, Naming, Row,
    RowReader, Sample, Seen, check_json, compact_json, push_json_string,
};

use crate::csv;
use crate::placement::Placement;
use crate::settings::{Encoding, TextSettings};

pub struct OutputColumns {
    pub names: Vec<String>,
    pub mapping: Mapping,
    /// The first line of each file, for CSV.
    pub header: Vec<u8>,
}

pub struct TextLayout {
    pub settings: TextSettings,
    pub placement: Arc<Placement>,
    pub partitions: Vec<Partition>,
    /// By [`Placement::family`]. CSV without `columns` has none until the first records show them.
    pub columns: BTreeMap<String, OutputColumns>,
    /// For a format such as Avro, whose values are written as JSON where no columns are named.
    pub decoder: Option<Decoder>,
    pub has_warned: AtomicBool,
}

impl TextLayout {
    fn warn_once(&self, warning: impl FnOnce() -> String) {
        let had_warned = self.has_warned.swap(true, Ordering::Relaxed);
        if !had_warned {
            tracing::warn!("{}", warning());
        }
    }
}

pub struct TextEncoder(pub(crate) Arc<TextLayout>);

/// What a batch holds for one destination.
#[derive(Default)]
pub struct Lines {
    /// Relative to the sink's root.
    pub destination: String,
    pub header: Vec<u8>,
    pub data: Vec<u8>,
    /// Where each record ends in `data`.
    pub ends: Vec<usize>,
    /// Each one's index in its batch.
    pub records: Vec<u32>,
    /// Whether there are records that wait for their columns to be chosen.
    pub needs_columns: bool,
    /// Whether the data may go on with a line that is already there.
    pub is_verbatim: bool,
}

impl Lines {
    /// How many records from `start` on fit into `room` bytes, and their data. An empty file takes
    /// one, however large.
    pub fn fitting(&self, start: usize, room: u64, is_file_empty: bool) -> (usize, &[u8]) {
        let end_before = |record: usize| record.checked_sub(1).map_or(0, |last| self.ends[last]);
        let from = end_before(start);
        let count = self.ends[start..].partition_point(|end| (end - from) as u64 <= room);
        let count = count.max(is_file_empty.into());
        (count, &self.data[from..end_before(start + count)])
    }
}

/// How the records of one destination become lines.
enum LineMode<'a> {
    Whole,
    Decoded(&'a Decoder, Box<DecodeBuffers>),
    Rows(&'a OutputColumns, RowReader<'a>),
    /// Only rejects the records that no columns could take.
    Sampling(Box<Sample>),
}

impl Encoder for TextEncoder {
    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Box<Output> {
        let layout = &*self.0;
        let mut placer = layout.placement.placer();
        let mut outputs: Vec<(Lines, LineMode<'_>)> = Vec::new();
        let mut indexes = HashMap::new();
        let mut last = None;
        for record in batch.good_records() {
            let partition = &layout.partitions[record.meta.slot as usize];
            let place = match placer.place(partition, &record, batch.path(record.index)) {
                Ok(place) => place,
                Err(error) => {
                    stats.rejects.push((record.index, error.into()));
                    continue;
                }
            };
            let index = match last {
                Some((last_place, index)) if last_place == place => index,
                _ => *indexes
                    .entry(placer.path(partition, place))
                    .or_insert_with_key(|destination| {
                        outputs.push(self.open(
                            partition,
                            destination,
                            if layout.placement.is_fixed() {
                                batch.bytes()
                            } else {
                                0
                            },
                        ));
                        outputs.len() - 1
                    }),
            };
            last = Some((place, index));

            let (lines, mode) = &mut outputs[index];
            let start = lines.data.len();
            let outcome = match mode {
                LineMode::Whole => self.write_whole(&mut lines.data, partition, &record),
                LineMode::Decoded(decoder, buffers) => {
                    self.write_decoded(&mut lines.data, decoder, buffers, partition, &record)
                }
                LineMode::Rows(columns, reader) => reader.read(partition, &record, |row| {
                    self.write_row(&mut lines.data, columns, row, partition, &record)
                }),
                LineMode::Sampling(sample) => sample
                    .add(partition, &record)
                    .inspect(|outcome| lines.needs_columns |= *outcome != Seen::Tombstone),
            };
            match outcome {
                Ok(Seen::Rows(rows)) => {
                    stats.rows += rows;
                    lines.ends.push(lines.data.len());
                    lines.records.push(record.index as u32);
                }
                Ok(Seen::Tombstone) => stats.tombstones += 1,
                Err(error) => {
                    lines.data.truncate(start);
                    stats.rejects.push((record.index, error.into()));
                }
            }
        }
        stats.unknown_fields += outputs
            .iter()
            .map(|(_, mode)| {
                if let LineMode::Rows(_, reader) = mode {
                    reader.unknown_fields()
                } else {
                    0
                }
            })
            .sum::<u64>();
        let mut lines: Vec<Lines> = outputs
            .into_iter()
            .map(|(lines, _)| lines)
            .filter(|lines| !lines.ends.is_empty())
            .collect();
        for each in &mut lines {
            offtake_core::trim(&mut each.data);
            let texts = each.destination.len() + each.header.len() + each.data.capacity();
            let indexes = size_of_val(&each.ends[..]) + size_of_val(&each.records[..]);
            stats.memory += size_of::<Lines>() + texts + 2 * indexes;
        }
        Box::new(lines)
    }
}

impl TextEncoder {
    fn open(
        &self,
        partition: &Partition,
        destination: &str,
        capacity: usize,
    ) -> (Lines, LineMode<'_>) {
        let layout = &*self.0;
        let lines = Lines {
            destination: destination.to_owned(),
            data: Vec::with_capacity(capacity),
            is_verbatim: layout.settings.encoding == Encoding::Verbatim,
            ..Lines::default()
        };
        match layout.columns.get(&layout.placement.family(partition)) {
            Some(columns) => (
                Lines {
                    header: columns.header.clone(),
                    ..lines
                },
                LineMode::Rows(columns, RowReader::new(&columns.mapping)),
            ),
            None if layout.settings.encoding == Encoding::Csv => (
                lines,
                LineMode::Sampling(Box::new(Sample::new(&layout.settings.rows, Naming::EXACT))),
            ),
            None => match &layout.decoder {
                Some(decoder) => (lines, LineMode::Decoded(decoder, Box::default())),
                None => (lines, LineMode::Whole),
            },
        }
    }

    fn write_decoded(
        &self,
        out: &mut Vec<u8>,
        decoder: &Decoder,
        buffers: &mut DecodeBuffers,
        partition: &Partition,
        record: &Record<'_>,
    ) -> Result<Seen, Box<FormatError>> {
        let Some(value) = Encoded::value(partition, record) else {
            // It fails if tombstones are to be rejected.
            Documents::of(record, Format::Raw, self.0.settings.rows.on_tombstone)?;
            return Ok(Seen::Tombstone);
        };
        let mut json = String::new();
        decoder.decode(value, buffers)?.push_json(&mut json)?;
        out.extend_from_slice(json.as_bytes());
        Ok(Seen::Rows(json.lines().count() as u64))
    }

    #[inline]
    fn write_whole(
        &self,
        out: &mut Vec<u8>,
        partition: &Partition,
        record: &Record<'_>,
    ) -> Result<Seen, Box<FormatError>> {
        let TextSettings { encoding, rows, .. } = &self.0.settings;
        if *encoding == Encoding::Verbatim {
            let is_tombstone = Documents::of(record, Format::Raw, rows.on_tombstone)?.is_none();
            out.extend_from_slice(record.value.unwrap_or_default());
            return Ok(if is_tombstone {
                Seen::Tombstone
            } else {
                Seen::Rows(1)
            });
        }
        let format = rows.format.unwrap_or(if *encoding == Encoding::Lines {
            Format::Raw
        } else {
            Format::Json
        });
        if (*encoding, format) == (Encoding::JsonLines, Format::Raw) {
            serde_json::to_writer(&mut *out, &envelope(partition, record))
                .expect("a JSON value can be written to memory");
            out.push(b'\n');
            return Ok(Seen::Rows(1));
        }
        let Some(documents) = Documents::of(record, format, rows.on_tombstone)? else {
            return Ok(Seen::Tombstone);
        };
        let mut lines = 0;
        for document in documents {
            let has_break = memchr::memchr(b'\n', document).is_some();
            match (encoding, format) {
                (_, Format::Json | Format::JsonLines) if has_break => {
                    compact_json(check_json(document)?, out)
                }
                (_, Format::Json | Format::JsonLines) => {
                    out.extend_from_slice(check_json(document)?.trim().as_bytes())
                }
                (Encoding::JsonLines, _) => push_quoted(out, &String::from_utf8_lossy(document)),
                _ => {
                    if has_break {
                        self.0.warn_once(|| {
                            format!(
                                "the value at {partition} offset {} holds a line break, so it is \
                                 written as several lines. `encoding: jsonl` keeps a record to one",
                                record.meta.offset
                            )
                        });
                    }
                    out.extend_from_slice(document);
                }
            }
            out.push(b'\n');
            lines += 1;
        }
        Ok(Seen::Rows(lines))
    }

    fn write_row(
        &self,
        out: &mut Vec<u8>,
        columns: &OutputColumns,
        row: &Row<'_>,
        partition: &Partition,
        record: &Record<'_>,
    ) -> Result<(), Box<FormatError>> {
        let settings = &self.0.settings;
        let is_csv = settings.encoding == Encoding::Csv;
        if !is_csv {
            out.push(b'{');
        }
        let (start, mut scratch) = (out.len(), String::new());
        for (index, name) in columns.names.iter().enumerate() {
            let cell = row.get(index).map(|value| {
                Kind::Any.convert(value, columns.mapping.reading(index), &mut scratch)
            });
            let cell = cell
                .transpose()
                .map_err(|why| row.does_not_fit(index, name, &excerpt(name.as_bytes()), why))?;
            if is_csv {
                if index > 0 {
                    out.push(b',');
                }
                let Some(text) = cell.and_then(Cell::into_text) else {
                    continue;
                };
                if !settings.escape_formulas && csv::is_formula(&text) {
                    self.0.warn_once(|| {
                        format!(
                            "column `{}` at {partition} offset {} holds `{}`, which a spreadsheet \
                             would run as a formula. `escape_formulas: true` prevents that",
                            excerpt(name.as_bytes()),
                            record.meta.offset,
                            excerpt(text.as_bytes())
                        )
                    });
                }
                csv::push_field(out, &text, settings.escape_formulas);
            } else if let Some(cell) = cell {
                if out.len() > start {
                    out.push(b',');
                }
                push_quoted(out, name);
                out.push(b':');
                let is_bare = matches!(
                    cell,
                    Cell::Null
                        | Cell::Bool(_)
                        | Cell::Integer(_)
                        | Cell::Decimal(_)
                        | Cell::Json(_)
                );
                let text = cell.into_text().unwrap_or(Cow::Borrowed("null"));
                if is_bare {
                    compact_json(&text, out)
                } else {
                    push_quoted(out, &text)
                }
            }
        }
        out.extend_from_slice(if is_csv { b"\n" } else { b"}\n" });
        Ok(())
    }
}

fn push_quoted(out: &mut Vec<u8>, text: &str) {
    let mut quoted = String::with_capacity(text.len() + 2);
    push_json_string(&mut quoted, text);
    out.extend_from_slice(quoted.as_bytes());
}
