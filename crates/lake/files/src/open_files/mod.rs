//! The files of one transaction, in bounded memory.
//!
//! A file that is being written needs megabytes, for a row group and for a part of its upload. So
//! only the first few keys get one at once. The rows of all others wait in a spool on the local disk,
//! and become files at the commit. Each key then has one file, however its rows were interleaved.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::hash::Hash;
use std::io;
use std::path::PathBuf;
use std::sync::Mutex;

use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};
use offtake_sink::SinkContext;

use crate::spool::{Piece, Spool};
use crate::{Destination, FileWriter, Finished, Output};

/// Past either, a commit is due.
const MAX_KEYS: usize = 10_000;
const MAX_SPOOL_BYTES: u64 = 2 << 30;
/// What `memory` must have for each file that is written at once.
const MEMORY_PER_STREAM: usize = 32 << 20;
/// A key with less than this in the spool is written beside others, since a store's round trips
/// take longer than its bytes do.
const SMALL_BYTES: u64 = 1 << 20;
const SMALL_FILES_AT_ONCE: usize = 8;
const SMALL_FILES_PER_ROUND: usize = 128;

#[derive(Clone)]
pub struct FileLimits {
    pub file_bytes: u64,
    /// The pipeline's.
    pub memory: usize,
    pub spool_folder: PathBuf,
}

impl FileLimits {
    pub fn new(file_bytes: u64, context: &SinkContext) -> Self {
        let limits = &context.source.limits;
        Self {
            file_bytes,
            memory: (limits.memory_bytes).min(limits.process_memory_bytes.unwrap_or(usize::MAX)),
            spool_folder: context.data_dir.clone(),
        }
    }

    fn spool_error(&self, error: io::Error) -> ConnectorError {
        ConnectorError::Retry(printable(&format!(
            "cannot keep rows in a temporary file in {}: {error}",
            self.spool_folder.display()
        )))
    }
}

/// After an error it must be dropped, as must its transaction.
pub struct OpenFiles<K, W: FileWriter> {
    limits: FileLimits,
    /// A key has no writer between one full file and its next row.
    streams: HashMap<K, Option<W>>,
    spooled: HashMap<K, Spooled<W::Format>>,
    spool: Option<Spool>,
    has_full_file: bool,
}

struct Spooled<F> {
    format: F,
    last: Piece,
    bytes: u64,
}

fn waited_out(error: io::Error) -> ConnectorError {
    ConnectorError::Retry(printable(&error.to_string()))
}

impl<K: Clone + Eq + Hash, W: FileWriter> OpenFiles<K, W> {
    pub fn new(limits: FileLimits) -> Self {
        Self {
            limits,
            streams: HashMap::new(),
            spooled: HashMap::new(),
            spool: None,
            has_full_file: false,
        }
    }

    pub fn has_full_file(&self) -> bool {
        self.has_full_file
    }

    /// How many rows a write needs to be cheap. Each key's share of it has a fixed cost.
    pub fn enough_rows(&self) -> usize {
        3000 * (self.streams.len() + self.spooled.len()).max(1)
    }

    /// Whether it holds as much as one transaction may.
    pub fn is_full(&self) -> bool {
        let spooled_bytes = self.spool.as_ref().map_or(0, |spool| spool.bytes);
        self.spooled.len() >= MAX_KEYS || spooled_bytes >= MAX_SPOOL_BYTES
    }

    /// A key's rows keep their order, and all have one `format`.
    pub fn write(
        &mut self,
        key: &K,
        format: &W::Format,
        rows: &W::Rows,
        destination: &mut impl Destination<K, W::Summary>,
    ) -> Outcome {
        if !self.streams.contains_key(key) {
            if self.streams.len() >= (self.limits.memory / MEMORY_PER_STREAM).max(1) {
                let spooled = self.add_to_spool(key, format, rows);
                return spooled.map_err(|error| self.limits.spool_error(error));
            }
            self.streams.insert(key.clone(), None);
        }
        let mut limits = StreamLimits::of(&self.limits, self.streams.len());
        if let Some(writer) = self.streams.get_mut(key) {
            limits.stream(writer, key, format, rows, destination)?;
        }
        self.has_full_file |= limits.has_filled_one;
        Ok(())
    }

    fn add_to_spool(&mut self, key: &K, format: &W::Format, rows: &W::Rows) -> io::Result<()> {
        let spool = match &mut self.spool {
            Some(spool) => spool,
            none => none.insert(Spool::new(&self.limits.spool_folder)?),
        };
        let spooled = self.spooled.entry(key.clone()).or_insert_with(|| Spooled {
            format: format.clone(),
            last: Piece::default(),
            bytes: 0,
        });
        let mut bytes = Vec::new();
        W::pack(rows, &mut bytes)?;
        spooled.last = spool.append(spooled.last, &bytes)?;
        spooled.bytes += bytes.len() as u64;
        Ok(())
    }

    /// Gives the destination every file.
    pub fn finish(self, destination: &mut impl Destination<K, W::Summary>) -> Outcome {
        for writer in self.streams.into_values().flatten() {
            finish_one(writer, destination)?;
        }
        let Some(mut spool) = self.spool else {
            return Ok(());
        };
        let spool_error = |error| self.limits.spool_error(error);
        spool.flush().map_err(spool_error)?;
        let small_bytes = SMALL_BYTES.min(self.limits.file_bytes);
        let (small, large): (Vec<_>, Vec<_>) =
            (self.spooled.iter()).partition(|(_, spooled)| spooled.bytes < small_bytes);
        for (key, Spooled { format, last, .. }) in large {
            let (mut limits, mut writer) = (StreamLimits::of(&self.limits, 1), None::<W>);
            for piece in spool.chain(*last).map_err(spool_error)? {
                let rows = spool.read(piece).and_then(|bytes| W::unpack(format, bytes));
                let rows = rows.map_err(spool_error)?;
                limits.stream(&mut writer, key, format, &rows, destination)?;
            }
            writer.map_or(Ok(()), |writer| finish_one(writer, destination))?;
        }
        for round in small.chunks(SMALL_FILES_PER_ROUND) {
            let (keys, contents): (Vec<_>, Vec<_>) = round.iter().copied().unzip();
            let outputs = destination.create(&keys)?;
            let written = write_side_by_side::<W>(&spool, contents, outputs);
            for (file, summary) in written.map_err(waited_out)? {
                destination.keep(file, summary)?;
            }
        }
        Ok(())
    }
}

struct StreamLimits {
    file_bytes: u64,
    memory: usize,
    has_filled_one: bool,
}

impl StreamLimits {
    /// The streams share a quarter of the memory for their row groups.
    fn of(limits: &FileLimits, streams: usize) -> Self {
        Self {
            file_bytes: limits.file_bytes,
            memory: limits.memory / 4 / streams,
            has_filled_one: false,
        }
    }

    /// Adds the rows to `open`, and begins another file whenever one is full.
    fn stream<K, W: FileWriter>(
        &mut self,
        open: &mut Option<W>,
        key: &K,
        format: &W::Format,
        rows: &W::Rows,
        destination: &mut impl Destination<K, W::Summary>,
    ) -> Outcome {
        let mut start = 0;
        while start < W::count(rows) {
            let mut writer = match open.take() {
                Some(writer) => writer,
                None => {
                    let output = destination.create(&[key])?.remove(0);
                    W::begin(format, output).map_err(waited_out)?
                }
            };
            let rest = writer.write(rows, start, self.file_bytes);
            let Some(rest) = rest.map_err(waited_out)? else {
                return open
                    .insert(writer)
                    .limit_memory(self.memory)
                    .map_err(waited_out);
            };
            finish_one(writer, destination)?;
            self.has_filled_one = true;
            start = rest;
        }
        Ok(())
    }
}

fn finish_one<K, W: FileWriter>(
    writer: W,
    destination: &mut impl Destination<K, W::Summary>,
) -> Outcome {
    let (file, summary) = writer.finish().map_err(waited_out)?;
    destination.keep(file, summary)
}

/// Writes each of `contents` whole to its output.
fn write_side_by_side<W: FileWriter>(
    spool: &Spool,
    contents: Vec<&Spooled<W::Format>>,
    outputs: Vec<Box<dyn Output>>,
) -> io::Result<Vec<(Finished, W::Summary)>> {
    let threads = SMALL_FILES_AT_ONCE.min(outputs.len());
    let queue = Mutex::new(contents.into_iter().zip(outputs));
    let work = || {
        let mut written = Vec::new();
        while let Some((content, output)) = queue.lock().ok().and_then(|mut queue| queue.next()) {
            let mut writer = W::begin(&content.format, output)?;
            for piece in spool.chain(content.last)? {
                let rows = W::unpack(&content.format, spool.read(piece)?)?;
                writer.write(&rows, 0, u64::MAX)?;
            }
            written.push(writer.finish()?);
        }
        io::Result::Ok(written)
    };
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work);
        let mut written = Vec::new();
        for thread in (0..threads).map(spawn).collect::<io::Result<Vec<_>>>()? {
            let joined = thread.join();
            written.extend(joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(written)
    })
}
