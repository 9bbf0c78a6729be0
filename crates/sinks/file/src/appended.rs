//! Files that are appended to. Each commit opens them anew, and so follows outside rotation.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use offtake_core::text::printable;
use offtake_core::{FatalError, Keyword, OffsetRange, Positions};
use offtake_engine::{ConnectorError, Outcome};
use offtake_lake::Compression;
use offtake_local::{Instance, disk};
use serde::{Deserialize, Serialize};

use crate::columns::{ColumnStore, HasColumnsFile};
use crate::compression::{self, Compressor};
use crate::encoder::Lines;
use crate::readback::{EachFile, Readback, StoredFiles, read_file};
use crate::writer::Writer;

pub struct Appended {
    root: PathBuf,
    permissions: Option<u32>,
    /// `None` goes by each file's name.
    compression: Option<Compression>,
    columns_file: PathBuf,
    marker_file: PathBuf,
}

/// The append in progress, by which a restart tells a line that a crash tore from someone else's.
#[derive(Serialize, Deserialize)]
struct AppendMarker {
    path: PathBuf,
    inode: u64,
    from: u64,
    to: u64,
    /// Then no part of it can stay, since what follows could not be read.
    #[serde(default)]
    is_compressed: bool,
}

impl AppendMarker {
    /// Removes what was written of this append, if the file ends within it and in the middle of a
    /// line.
    fn cut_torn_line(&self) -> io::Result<()> {
        let found = Append::open(&self.path)?;
        if found.file.metadata()?.ino() == self.inode
            && (self.from..self.to).contains(&found.from)
            && (self.is_compressed || !found.ends_in_line_break()?)
        {
            found.file.set_len(self.from)?;
        }
        Ok(())
    }

    /// Removes this append once it is complete.
    fn undo(&self) -> io::Result<()> {
        let found = Append::open(&self.path)?;
        if found.from != self.to {
            return Err(io::Error::other("the file has changed since"));
        }
        found.file.set_len(self.from)
    }
}

/// An append that can still be taken back. The file stays locked against other instances until this
/// is dropped.
pub(crate) struct Append {
    file: File,
    from: u64,
    starts_line: bool,
}

impl Append {
    pub fn open(path: &Path) -> io::Result<Self> {
        disk::create_parents(path)?;
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(path)?;
        file.lock()?;
        let from = file.metadata()?.len();
        if from == 0 {
            disk::sync_parent(path)?;
        }
        Ok(Self {
            file,
            from,
            starts_line: true,
        })
    }

    fn ends_in_line_break(&self) -> io::Result<bool> {
        let mut last = [b'\n'];
        if let Some(at) = self.from.checked_sub(1) {
            self.file.read_exact_at(&mut last, at)?;
        }
        Ok(last == [b'\n'])
    }

    /// Starts on a line of its own, and leaves nothing behind if it fails.
    pub fn write<'a>(&self, mut pieces: impl Iterator<Item = &'a [u8]>) -> io::Result<()> {
        let mut file = &self.file;
        let mut write = || {
            file.write_all(if !self.starts_line || self.ends_in_line_break()? {
                b""
            } else {
                b"\n"
            })?;
            pieces.try_for_each(|piece| file.write_all(piece))?;
            // A pipe or a device cannot be synced.
            if file.metadata()?.is_file() {
                file.sync_data()
            } else {
                Ok(())
            }
        };
        write().inspect_err(|_| drop(self.file.set_len(self.from)))
    }
}

/// Leaves a file that exists as it is.
fn create(path: &Path, permissions: u32) -> io::Result<()> {
    disk::create_parents(path)?;
    match File::options()
        .write(true)
        .create_new(true)
        .mode(permissions)
        .open(path)
    {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        // Again, for the bits that the umask took.
        created => created?.set_permissions(Permissions::from_mode(permissions)),
    }
}

impl Appended {
    /// `number` tells this sink's state from that of the pipeline's other appended files.
    pub fn new(
        root: &Path,
        permissions: Option<u32>,
        compression: Option<Compression>,
        instance: &Instance,
        number: u32,
    ) -> Self {
        Self {
            root: root.to_owned(),
            permissions,
            compression,
            columns_file: instance.path(&format!(
                "{}.json",
                offtake_core::set_key("columns", number)
            )),
            marker_file: instance.path("appending.json"),
        }
    }

    pub fn readback(mut self) -> Outcome<Readback> {
        let columns = self.columns()?;
        Ok(Readback::new(self, columns, None))
    }

    fn compression_of(&self, path: &Path) -> Compression {
        self.compression
            .unwrap_or_else(|| compression::of_name(&path.to_string_lossy()))
    }

    fn append(&self, path: &Path, lines: &[&Lines]) -> Outcome<AppendMarker> {
        if let Some(bits) = self.permissions {
            create(path, bits).map_err(disk::error_at(path))?;
        }
        let mut append = Append::open(path).map_err(disk::error_at(path))?;
        let compression = self.compression_of(path);
        let is_compressed = compression != Compression::None;
        append.starts_line = !is_compressed && !lines.iter().any(|lines| lines.is_verbatim);
        let mut header = lines.first().map_or(&[][..], |lines| &lines.header);
        if append.from > 0 {
            check_start(&append.file, path, compression, header)?;
            header = &[];
        }
        let mut pieces: Vec<_> = [header]
            .into_iter()
            .chain(lines.iter().map(|lines| &lines.data[..]))
            .collect();
        let compressed;
        if is_compressed {
            compressed = compress(compression, &pieces).map_err(disk::error_at(path))?;
            pieces = vec![&compressed];
        }
        let inode = append.file.metadata().map_err(disk::error_at(path))?.ino();
        let marker = AppendMarker {
            path: path.to_owned(),
            inode,
            from: append.from,
            to: append.from + pieces.iter().map(|piece| piece.len() as u64).sum::<u64>(),
            is_compressed,
        };
        if is_compressed {
            disk::save(&self.marker_file, &marker)?;
        } else if let Ok(json) = serde_json::to_vec(&marker) {
            // It only tidies up after a crash, so it is neither synced nor insisted on.
            let _ = fs::write(&self.marker_file, json);
        }
        let written = append.write(pieces.into_iter());
        let _ = fs::remove_file(&self.marker_file);
        written.map(|()| marker).map_err(disk::error_at(path))
    }
}

fn compress(compression: Compression, pieces: &[&[u8]]) -> io::Result<Vec<u8>> {
    let mut compressor = Compressor::new(compression, Vec::new())?;
    pieces
        .iter()
        .try_for_each(|piece| compressor.write_all(piece))?;
    compressor.finish()
}

/// Fails unless a file that is not empty begins as this sink would have begun it.
fn check_start(
    file: &File,
    path: &Path,
    compression: Compression,
    header: &[u8],
) -> Result<(), FatalError> {
    let starts_with = |compression, start: &[u8]| {
        let (mut file, mut found) = (file, vec![0; start.len()]);
        let read = file
            .rewind()
            .and_then(|()| compression::decompressed(compression, file)?.read_exact(&mut found));
        read.is_ok() && found == start
    };
    let why = match compression::marks(compression) {
        Some((_, magic)) if !starts_with(Compression::None, magic) => format!(
            "is not compressed with {}, as what this pipeline adds would be. Move it aside, or set \
             `compression: none`",
            compression.word()
        ),
        _ if header.is_empty() || starts_with(compression, header) => return Ok(()),
        _ => {
            "has other columns than this pipeline writes. Move it aside, or list its columns under \
              `columns`"
                .into()
        }
    };
    Err(FatalError::usage(printable(&format!(
        "{} {why}",
        path.display()
    ))))
}

impl HasColumnsFile for Appended {
    fn columns_file(&self) -> PathBuf {
        self.columns_file.clone()
    }
}

impl StoredFiles for Appended {
    fn each_file(&self, destination: &str, each: EachFile<'_>) -> Outcome {
        let path = self.root.join(destination);
        read_file(&path, u64::MAX, self.compression_of(&path), each).map(drop)
    }
}

impl Writer for Appended {
    fn open(&mut self, _positions: &Positions) -> Outcome {
        let marker = fs::read(&self.marker_file)
            .ok()
            .and_then(|marker| serde_json::from_slice::<AppendMarker>(&marker).ok());
        let Some(marker) = marker.filter(|marker| marker.path.is_file()) else {
            return Ok(());
        };
        (marker.cut_torn_line()).map_err(disk::error_at(&marker.path))?;
        // What the file gets there from now on is not that append.
        fs::remove_file(&self.marker_file).map_err(disk::error_at(&self.marker_file))
    }

    fn write(&mut self, lines: &BTreeMap<&str, Vec<&Lines>>, _ranges: &[OffsetRange]) -> Outcome {
        let mut done = Vec::new();
        for (destination, lines) in lines {
            match self.append(&self.root.join(destination), lines) {
                Ok(append) => done.push(append),
                Err(ConnectorError::Retry(why)) => return Err(undo_for_retry(&done, why)),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// A retry would repeat the appends that are `done`, so it is safe only if all of them can be
/// undone.
fn undo_for_retry(done: &[AppendMarker], why: String) -> ConnectorError {
    let mut is_all_undone = true;
    for append in done {
        if append.undo().is_err() {
            is_all_undone = false;
        }
    }
    if is_all_undone {
        ConnectorError::Retry(why)
    } else {
        ConnectorError::OutcomeUnknown(why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_a_crash_tore_is_cut_and_another_writers_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let mut instance = Instance::new(folder.path(), "p");
        instance.lock_or_refuse().unwrap();
        let path = folder.path().join("out");
        let lines = Lines {
            destination: "out".into(),
            data: b"second\n".to_vec(),
            ..Lines::default()
        };
        for (was_ours, expected) in [(false, "first\nsec\nsecond\n"), (true, "first\nsecond\n")] {
            fs::write(&path, "first\nsec").unwrap();
            let mut writer = Appended::new(folder.path(), None, None, &instance, 1);
            if was_ours {
                let marker = AppendMarker {
                    path: path.clone(),
                    inode: path.metadata().unwrap().ino(),
                    from: 6,
                    to: 13,
                    is_compressed: false,
                };
                fs::write(&writer.marker_file, serde_json::to_vec(&marker).unwrap()).unwrap();
            }
            writer.open(&Positions::new()).unwrap();
            assert!(!writer.marker_file.exists());
            writer
                .write(&BTreeMap::from([("out", vec![&lines])]), &[])
                .unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), expected);
        }
    }
}
