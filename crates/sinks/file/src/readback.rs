//! Reads what a file sink has written, for an audit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use offtake_core::{FatalError, OffsetRange, Positions};
use offtake_engine::Outcome;
use offtake_local::disk;

use crate::encoder::Lines;
use crate::writer::Writer;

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
    /// By number.
    pub unfinished: BTreeMap<u64, UnfinishedFile>,
}

#[derive(Clone)]
pub(crate) struct UnfinishedFile {
    pub destination: String,
    /// Where it is while it is hidden.
    pub path: PathBuf,
    /// How much of it is committed.
    pub length: u64,
}

impl Manifest {
    /// The number in the name of a published file of this sink.
    fn number_of(&self, name: &str) -> Option<u64> {
        self.prefixes
            .iter()
            .find_map(|prefix| name.strip_prefix(prefix)?.get(..12)?.parse().ok())
    }

    fn read(
        &self,
        folder: &Path,
        destination: &str,
        header: &[u8],
        each: &mut impl FnMut(&[u8]),
    ) -> io::Result<()> {
        // Hidden files first, since one that is published meanwhile is then found in the folder.
        let mut done = BTreeSet::new();
        for (&number, file) in self
            .unfinished
            .iter()
            .filter(|(_, file)| file.destination == destination)
        {
            let was_found = read_lines(&file.path, file.length, header, each)?;
            if was_found {
                done.insert(number);
            }
        }
        for entry in if_found(fs::read_dir(folder))?.into_iter().flatten() {
            let entry = entry?;
            let Some(number) = entry
                .file_name()
                .to_str()
                .and_then(|name| self.number_of(name))
            else {
                continue;
            };
            if number <= self.last_number && !done.contains(&number) {
                let length = self
                    .unfinished
                    .get(&number)
                    .map_or(u64::MAX, |file| file.length);
                read_lines(&entry.path(), length, header, each)?;
            }
        }
        Ok(())
    }
}

/// `None` if there is no such file.
fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| {
        if error.kind() == ErrorKind::NotFound {
            Ok(None)
        } else {
            Err(error)
        }
    })
}

/// Returns whether the file is there.
fn read_lines(
    path: &Path,
    length: u64,
    header: &[u8],
    each: &mut impl FnMut(&[u8]),
) -> io::Result<bool> {
    let Some(file) = if_found(File::open(path))? else {
        return Ok(false);
    };
    let (mut reader, mut line) = (
        BufReader::with_capacity(1 << 20, file.take(length)),
        Vec::new(),
    );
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
        let read = match &self.rolled {
            Some(manifest) => manifest.read(&path, destination, header, &mut each),
            None => read_lines(&path, u64::MAX, header, &mut each).map(drop),
        };
        read.map_err(disk::error_at(&path))
    }
}

/// Lets a text sink encode as it did when it wrote.
impl Writer for Readback {
    fn columns_file(&self) -> Option<PathBuf> {
        self.columns_file.clone()
    }

    fn write(&mut self, _lines: &BTreeMap<&str, Vec<&Lines>>, _ranges: &[OffsetRange]) -> Outcome {
        Err(FatalError::failed("an audit writes nothing").into())
    }
}
