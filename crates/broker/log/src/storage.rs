//! What all logs share: the disk, a bounded cache of open files, and small documents that are
//! replaced atomically.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::clock::{SystemWallClock, WallClock};
use crate::reserve::Reserve;
use crate::{DiskFile, Error, FileSystem, LocalDisk, Result};

/// How many segment and index files stay open, however many logs there are.
pub const MAX_OPEN_FILES: usize = 256;

const MAGIC: &[u8; 4] = b"OFTK";
/// The version of every document, and so of the segments and indexes that a manifest lists.
const FORMAT_VERSION: u16 = 1;
const MAX_DOCUMENT_BYTES: u64 = 1 << 30;

/// An open file whose errors carry its path.
#[derive(Clone)]
pub(crate) struct OpenFile {
    pub path: Arc<Path>,
    file: Arc<dyn DiskFile>,
}

impl OpenFile {
    pub fn size(&self) -> Result<u64> {
        self.file.size().map_err(Error::at(&self.path))
    }

    pub fn read_at(&self, into: &mut [u8], position: u64) -> Result<()> {
        self.file
            .read_at(into, position)
            .map_err(Error::at(&self.path))
    }

    pub fn write_at(&self, bytes: &[u8], position: u64) -> Result<()> {
        self.file
            .write_at(bytes, position)
            .map_err(Error::at(&self.path))
    }

    pub fn truncate(&self, size: u64) -> Result<()> {
        self.file.truncate(size).map_err(Error::at(&self.path))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().map_err(Error::at(&self.path))
    }
}

/// The disk and the clock, and the open files that all logs on them share.
pub struct Storage {
    disk: Arc<dyn FileSystem>,
    clock: Arc<dyn WallClock>,
    open_files: Mutex<HashMap<Arc<Path>, (OpenFile, Instant)>>,
    reserve: Mutex<Option<Reserve>>,
}

impl Storage {
    pub fn new(disk: Arc<dyn FileSystem>, clock: Arc<dyn WallClock>) -> Arc<Self> {
        Arc::new(Self {
            disk,
            clock,
            open_files: Mutex::default(),
            reserve: Mutex::default(),
        })
    }

    pub fn local() -> Arc<Self> {
        Self::new(Arc::new(LocalDisk), Arc::new(SystemWallClock))
    }

    pub fn disk(&self) -> &dyn FileSystem {
        &*self.disk
    }

    pub fn now_ms(&self) -> i64 {
        self.clock.now_ms()
    }

    /// From now on, records are appended only while a file at `path` holds the reserve.
    pub fn keep_reserve(&self, path: &Path) {
        *self.reserve.lock() = Some(Reserve::at(self.disk(), path));
    }

    pub(crate) fn hold_reserve(&self) -> Result<()> {
        match &mut *self.reserve.lock() {
            Some(reserve) => reserve.hold(self.disk()),
            None => Ok(()),
        }
    }

    /// Runs a small write. If the disk is full, gives up the reserve and runs it again.
    pub(crate) fn with_reserve<T>(&self, mut write: impl FnMut() -> Result<T>) -> Result<T> {
        let result = write();
        if !result.as_ref().is_err_and(Error::is_disk_full) {
            return result;
        }
        if let Some(reserve) = &mut *self.reserve.lock() {
            reserve.release(self.disk())?;
        }
        write()
    }

    /// Opens a file, or finds it open. The one unused for longest is closed to make room.
    pub(crate) fn file(&self, path: &Path) -> Result<OpenFile> {
        let mut open_files = self.open_files.lock();
        if let Some((handle, used)) = open_files.get_mut(path) {
            *used = Instant::now();
            return Ok(handle.clone());
        }
        if open_files.len() >= MAX_OPEN_FILES {
            let oldest = open_files.iter().min_by_key(|(_, (_, used))| *used);
            if let Some(oldest) = oldest.map(|(path, _)| path.clone()) {
                open_files.remove(&oldest);
            }
        }
        let handle = OpenFile {
            file: self.disk.open(path).map_err(Error::at(path))?,
            path: path.into(),
        };
        open_files.insert(handle.path.clone(), (handle.clone(), Instant::now()));
        Ok(handle)
    }

    fn open_or_create(&self, path: &Path) -> Result<OpenFile> {
        let file = self.disk.open_or_create(path).map_err(Error::at(path))?;
        Ok(OpenFile {
            file,
            path: path.into(),
        })
    }

    /// Makes an empty file, in place of any that was there.
    pub(crate) fn create(&self, path: &Path) -> Result<OpenFile> {
        let file = self.open_or_create(path)?;
        file.truncate(0)?;
        Ok(file)
    }

    /// Removes a file or a whole folder, if it is there.
    pub fn remove(&self, path: &Path) -> Result<()> {
        self.open_files
            .lock()
            .retain(|open, _| !open.starts_with(path));
        match self.disk.remove(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::at(path)(error)),
            _ => Ok(()),
        }
    }

    /// Makes a folder and any missing parents, durably.
    pub fn create_dir(&self, path: &Path) -> Result<()> {
        let mut result = self.disk.create_dir(path);
        if matches!(&result, Err(error) if error.kind() == ErrorKind::NotFound)
            && parent(path) != path
        {
            self.create_dir(parent(path))?;
            result = self.disk.create_dir(path);
        }
        let existed = match result {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                return Err(Error::at(path)(error));
            }
            result => result.is_err(),
        };
        match self.disk.sync_dir(parent(path)) {
            // A folder that was made for us may lie in one that we cannot read.
            Err(error) if existed && error.kind() == ErrorKind::PermissionDenied => Ok(()),
            synced => synced.map_err(Error::at(parent(path))),
        }
    }

    pub fn sync_dir(&self, path: &Path) -> Result<()> {
        self.disk.sync_dir(path).map_err(Error::at(path))
    }

    pub fn list(&self, path: &Path) -> Result<Vec<String>> {
        self.disk.list(path).map_err(Error::at(path))
    }

    /// Renames a file within its folder, durably.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.disk.rename(from, to).map_err(Error::at(from))?;
        self.sync_dir(parent(to))
    }

    /// Reads a document: a small file with a format version and a checksum.
    pub fn load<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        let file = match self.disk.open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(Error::at(path))?,
        };
        let size = file.size().map_err(Error::at(path))?;
        if size > MAX_DOCUMENT_BYTES {
            return Err(Error::damaged(
                path,
                format!("it has over {MAX_DOCUMENT_BYTES} bytes"),
            ));
        }
        let mut bytes = vec![0; size as usize];
        file.read_at(&mut bytes, 0).map_err(Error::at(path))?;
        let Some([v0, v1, c0, c1, c2, c3, body @ ..]) = bytes.strip_prefix(MAGIC) else {
            return Err(Error::damaged(
                path,
                "it does not start as Offtake's files do",
            ));
        };
        let found = u16::from_be_bytes([*v0, *v1]);
        if found != FORMAT_VERSION {
            return Err(Error::Version {
                path: path.to_owned(),
                found,
                supported: FORMAT_VERSION,
            });
        }
        if u32::from_be_bytes([*c0, *c1, *c2, *c3]) != crc32c::crc32c(body) {
            return Err(Error::damaged(path, "its checksum does not match"));
        }
        postcard::from_bytes(body)
            .map(Some)
            .map_err(|error| Error::damaged(path, error.to_string()))
    }

    /// Replaces a document durably. A crash leaves the old one or the new one.
    pub fn save<T: Serialize>(&self, path: &Path, value: &T) -> Result<()> {
        self.rename(&self.stage(path, value)?, path)
    }

    /// The first half of [`Self::save`]. If it fails, the old document certainly still stands.
    pub(crate) fn stage<T: Serialize>(&self, path: &Path, value: &T) -> Result<PathBuf> {
        let staged = path.with_extension("new");
        let bytes = encode(path, value)?;
        self.with_reserve(|| {
            let file = self.create(&staged)?;
            file.write_at(&bytes, 0)?;
            file.sync()
        })?;
        Ok(staged)
    }

    /// Overwrites a document of constant size, with no sync: a power cut may undo or spoil it.
    pub(crate) fn overwrite_unsynced<T: Serialize>(&self, path: &Path, value: &T) -> Result<()> {
        self.open_or_create(path)?
            .write_at(&encode(path, value)?, 0)
    }
}

fn encode<T: Serialize>(path: &Path, value: &T) -> Result<Vec<u8>> {
    let body = postcard::to_stdvec(value)
        .map_err(|error| Error::at(path)(std::io::Error::other(error)))?;
    let checksum = crc32c::crc32c(&body).to_be_bytes();
    Ok([&MAGIC[..], &FORMAT_VERSION.to_be_bytes(), &checksum, &body].concat())
}

fn parent(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if parent.as_os_str().is_empty() => Path::new("."),
        Some(parent) => parent,
        None => path,
    }
}
