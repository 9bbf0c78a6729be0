//! Lines as whole files.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use offtake_core::{OffsetRange, Positions};
use offtake_engine::{Outcome, PositionStore};
use offtake_lake::{Compression, FileWriter, Finished, Output};

use super::{FileKey, WholeFiles};
use crate::columns::{ColumnStore, SavedColumns};
use crate::compression::Compressor;
use crate::encoder::Lines;
use crate::writer::Writer;

pub struct WholeText {
    pub files: WholeFiles<TextFile>,
    pub compression: Compression,
}

#[derive(Clone)]
pub struct TextFormat {
    header: Arc<[u8]>,
    compression: Compression,
}

pub struct TextFile {
    out: Compressor<Counted>,
    has_lines: bool,
}

struct Counted {
    output: Box<dyn Output>,
    bytes: u64,
}

impl Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.output.write(bytes)?;
        self.bytes += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

impl FileWriter for TextFile {
    type Format = TextFormat;
    type Rows = Lines;
    type Summary = ();

    fn begin(format: &TextFormat, output: Box<dyn Output>) -> io::Result<Self> {
        let mut out = Compressor::new(format.compression, Counted { output, bytes: 0 })?;
        out.write_all(&format.header)?;
        Ok(Self {
            out,
            has_lines: false,
        })
    }

    /// A compressed file is full only once its compressor has passed enough on.
    fn write(
        &mut self,
        lines: &Lines,
        mut start: usize,
        max_bytes: u64,
    ) -> io::Result<Option<usize>> {
        while start < lines.ends.len() {
            let room = max_bytes.saturating_sub(self.out.output().bytes);
            let (count, bytes) = lines.fitting(start, room, !self.has_lines);
            if count == 0 {
                return Ok(Some(start));
            }
            self.out.write_all(bytes)?;
            self.has_lines = true;
            start += count;
        }
        Ok((self.out.output().bytes >= max_bytes).then_some(start))
    }

    fn finish(self) -> io::Result<(Finished, ())> {
        Ok((self.out.finish()?.output.finish()?, ()))
    }

    fn count(lines: &Lines) -> usize {
        lines.ends.len()
    }

    /// The data, then where each record ends, then how many there are.
    fn pack(lines: &Lines, out: &mut Vec<u8>) -> io::Result<()> {
        out.extend(&lines.data);
        let numbers = lines.ends.iter().copied().chain([lines.ends.len()]);
        out.extend(numbers.flat_map(usize::to_le_bytes));
        Ok(())
    }

    fn unpack(_format: &TextFormat, mut data: Vec<u8>) -> io::Result<Lines> {
        let mut take_number = || {
            let number =
                usize::from_le_bytes(*data.last_chunk().ok_or(io::ErrorKind::InvalidData)?);
            data.truncate(data.len() - size_of::<usize>());
            io::Result::Ok(number)
        };
        let count = take_number()?;
        let mut ends = (0..count)
            .map(|_| take_number())
            .collect::<io::Result<Vec<_>>>()?;
        ends.reverse();
        Ok(Lines {
            data,
            ends,
            ..Lines::default()
        })
    }
}

impl ColumnStore for WholeText {
    fn columns(&mut self) -> Outcome<SavedColumns> {
        self.files.store.columns()
    }

    fn replace_columns(&mut self, old: &SavedColumns, new: SavedColumns) -> Outcome {
        self.files.store.replace_columns(old, new)
    }
}

impl Writer for WholeText {
    fn open(&mut self, positions: &Positions) -> Outcome {
        self.files.store.open(positions)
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

    fn write(&mut self, lines: &BTreeMap<&str, Vec<&Lines>>, _ranges: &[OffsetRange]) -> Outcome {
        let (files, mut destination) = self.files.writing();
        for lines in lines.values().flatten() {
            let key = FileKey {
                folder: lines.destination.clone(),
                columns: String::from_utf8_lossy(&lines.header).into(),
            };
            let format = TextFormat {
                header: lines.header[..].into(),
                compression: self.compression,
            };
            files.write(&key, &format, lines, &mut destination)?;
        }
        Ok(())
    }

    fn commit(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.files.commit(ranges)
    }

    fn abort(&mut self) {
        self.files.abort();
    }

    fn positions(&mut self) -> Option<&mut dyn PositionStore> {
        Some(self.files.store.positions())
    }

    fn tick(&mut self) -> Outcome {
        self.files.store.tick()
    }

    fn close(&mut self) -> Outcome {
        self.files.close()
    }
}
