//! Reads what a file sink has written, for an audit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use offtake_core::{FatalError, OffsetRange, Positions};
use offtake_engine::Outcome;
use offtake_local::disk;

use crate::encoder::Lines;
use crate::sink::Writer;

#[derive(Clone)]
pub struct Readback {
    pub(crate) root: PathBuf,
    pub(crate) columns_file: Option<PathBuf>,
    /// `None` for files that are appended to.
    pub(crate) rolled: Option<Manifest>,
}

/// A rolled folder, as of one checkpoint.
#[derive(Clone)]
pub(crate) struct Manifest {
    pub positions: Positions,
    /// What a published file's name has before its number.
    pub prefixes: Vec<String>,
    pub last_number: u64,
    /// By number: each one's destination, its hidden path, and its committed length.
    pub unfinished: BTreeMap<u64, (String, PathBuf, u64)>,
}

/// `None` if there is no such file.
fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

/// Returns whether the file is there.
fn read_lines(path: &Path, length: u64, header: &[u8], each: &mut impl FnMut(&[u8])) -> io::Result<bool> {
    let Some(file) = if_found(File::open(path))? else { return Ok(false) };
    let (mut reader, mut line) = (BufReader::with_capacity(1 << 20, file.take(length)), Vec::new());
    if reader.fill_buf()?.starts_with(header) {
        reader.consume(header.len());
    }
    while reader.read_until(b'\n', &mut line)? > 0 {
        each(&line);
        line.clear();
    }
    Ok(true)
}

impl Readback {
    /// Those that go with the files, if the sink keeps any.
    pub fn positions(&self) -> Option<&Positions> {
        self.rolled.as_ref().map(|manifest| &manifest.positions)
    }

    /// Calls `each` with every line of a destination but its headers.
    pub fn read(&self, destination: &str, header: &[u8], mut each: impl FnMut(&[u8])) -> Outcome {
        let path = self.root.join(destination);
        let mut read = || {
            let Some(manifest) = &self.rolled else { return read_lines(&path, u64::MAX, header, &mut each).map(drop) };
            // Hidden files first, since one that is published meanwhile is then found in the folder.
            let mut done = BTreeSet::new();
            for (number, (_, hidden, length)) in manifest.unfinished.iter().filter(|(_, file)| file.0 == destination) {
                done.extend(read_lines(hidden, *length, header, &mut each)?.then_some(*number));
            }
            for entry in if_found(fs::read_dir(&path))?.into_iter().flatten() {
                let entry = entry?;
                let number = entry.file_name().to_str().and_then(|name| {
                    manifest.prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)?.get(..12)?.parse().ok())
                });
                if let Some(number) = number.filter(|number| *number <= manifest.last_number && !done.contains(number))
                {
                    let length = manifest.unfinished.get(&number).map_or(u64::MAX, |file| file.2);
                    read_lines(&entry.path(), length, header, &mut each)?;
                }
            }
            Ok(())
        };
        read().map_err(disk::error_at(&path))
    }
}

/// Lets a text sink encode as it did when it wrote.
impl Writer for Readback {
    fn columns_file(&self) -> Option<PathBuf> {
        self.columns_file.clone()
    }

    fn write(&mut self, _lines: &BTreeMap<&str, Vec<&Lines>>, _moves: &[OffsetRange]) -> Outcome {
        Err(FatalError::failed("an audit writes nothing").into())
    }
}
