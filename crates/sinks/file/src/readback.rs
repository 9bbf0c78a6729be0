//! Reads what a file sink has written, for an audit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Take};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use offtake_core::{FatalError, OffsetRange, Positions};
use offtake_engine::Outcome;
use offtake_lake::Compression;
use offtake_local::disk;

use crate::columns::{ColumnStore, SavedColumns};
use crate::compression;
use crate::encoder::Lines;
use crate::writer::Writer;

/// Is given as much of a file as is committed, and how its text is compressed.
pub type EachFile<'a> = &'a mut dyn FnMut(Take<File>, Compression) -> io::Result<()>;

/// A sink's files at one moment.
pub trait StoredFiles: Send + Sync {
    /// Each file of a destination comes once, in any order.
    fn each_file(&self, destination: &str, each: EachFile<'_>) -> Outcome;
}

#[derive(Clone)]
pub struct Readback {
    pub files: Arc<dyn StoredFiles>,
    pub columns: SavedColumns,
    /// Those that go with the files, if the sink keeps any.
    pub positions: Option<Positions>,
}

impl Readback {
    pub fn new(
        files: impl StoredFiles + 'static,
        columns: SavedColumns,
        positions: Option<Positions>,
    ) -> Self {
        Self {
            files: Arc::new(files),
            columns,
            positions,
        }
    }
}

/// A rolled folder, as of one checkpoint.
pub(crate) struct Manifest {
    pub root: PathBuf,
    /// What a published file's name has before its number.
    pub prefixes: Vec<String>,
    pub last_number: u64,
    /// By number.
    pub unfinished: BTreeMap<u64, UnfinishedFile>,
}

pub(crate) struct UnfinishedFile {
    pub destination: String,
    /// Where it is while it is hidden.
    pub path: PathBuf,
    /// How much of it is committed.
    pub length: u64,
    pub compression: Compression,
}

impl Manifest {
    /// The number in the name of a published file of this sink.
    fn number_of(&self, name: &str) -> Option<u64> {
        self.prefixes
            .iter()
            .find_map(|prefix| name.strip_prefix(prefix)?.get(..12)?.parse().ok())
    }
}

impl StoredFiles for Manifest {
    fn each_file(&self, destination: &str, each: EachFile<'_>) -> Outcome {
        // Hidden files first, since one that is published meanwhile is then found in the folder.
        let mut done = BTreeSet::new();
        for (&number, file) in &self.unfinished {
            if file.destination == destination
                && read_file(&file.path, file.length, file.compression, each)?
            {
                done.insert(number);
            }
        }
        let folder = self.root.join(destination);
        let entries = if_found(fs::read_dir(&folder)).map_err(disk::error_at(&folder))?;
        for entry in entries.into_iter().flatten() {
            let entry = entry.map_err(disk::error_at(&folder))?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_wanted = |number: &u64| *number <= self.last_number && !done.contains(number);
            if let Some(number) = self.number_of(&name).filter(is_wanted) {
                let length = self
                    .unfinished
                    .get(&number)
                    .map_or(u64::MAX, |file| file.length);
                read_file(&entry.path(), length, compression::of_name(&name), each)?;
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
pub(crate) fn read_file(
    path: &Path,
    length: u64,
    compression: Compression,
    each: EachFile<'_>,
) -> Outcome<bool> {
    let read = if_found(File::open(path)).and_then(|file| match file {
        Some(file) => each(file.take(length), compression).map(|()| true),
        None => Ok(false),
    });
    Ok(read
        .map_err(|error| FatalError::failed(format!("cannot read {}: {error}", path.display())))?)
}

const WRITES_NOTHING: &str = "an audit writes nothing";

impl ColumnStore for Readback {
    fn columns(&mut self) -> Outcome<SavedColumns> {
        Ok(self.columns.clone())
    }

    fn replace_columns(&mut self, _old: &SavedColumns, _new: SavedColumns) -> Outcome {
        Err(FatalError::failed(WRITES_NOTHING).into())
    }
}

/// Lets a text sink encode as it did when it wrote.
impl Writer for Readback {
    fn write(&mut self, _lines: &BTreeMap<&str, Vec<&Lines>>, _ranges: &[OffsetRange]) -> Outcome {
        Err(FatalError::failed(WRITES_NOTHING).into())
    }
}
