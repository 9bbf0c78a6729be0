//! The file system behind a trait, so that tests can cut the power and fill the disk.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// A file system. A file's bytes survive a power cut only after [`DiskFile::sync`], and a change to
/// a folder's entries only after [`FileSystem::sync_dir`].
///
/// A rename within a folder is atomic, and replaces its target. A missing path is reported as
/// [`io::ErrorKind::NotFound`], and a full disk as `StorageFull` or `QuotaExceeded`: callers act on
/// those.
pub trait FileSystem: Send + Sync {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Opens a file, making it empty if it is missing.
    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a folder with all that is in it.
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    fn space(&self, path: &Path) -> io::Result<DiskSpace>;
}

/// An open file. It has no cursor, so threads can share it, and it stays readable once it is
/// removed.
///
/// A read fills its buffer or fails. A failed write may have written a part. After a failed sync,
/// whatever was unsynced may be lost, even if a later sync succeeds.
pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, into: &mut [u8], position: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Locks the file until this handle is dropped. False if someone else holds the lock.
    fn try_lock(&self) -> io::Result<bool>;
}

#[derive(Debug, Clone, Copy)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub usable_bytes: u64,
}

/// The machine's own file system.
#[derive(Debug, Clone, Copy)]
pub struct LocalDisk;

fn open_local(path: &Path, create: bool) -> io::Result<Arc<dyn DiskFile>> {
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .create(create)
        .open(path)?;
    Ok(Arc::new(file))
}

impl FileSystem for LocalDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        open_local(path, false)
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        open_local(path, true)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if fs::symlink_metadata(path)?.is_dir() {
            fs::remove_dir_all(path)
        } else {
            fs::remove_file(path)
        }
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn space(&self, path: &Path) -> io::Result<DiskSpace> {
        let stats = rustix::fs::statvfs(path)?;
        Ok(DiskSpace {
            total_bytes: stats.f_blocks.saturating_mul(stats.f_frsize),
            usable_bytes: stats.f_bavail.saturating_mul(stats.f_frsize),
        })
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, into: &mut [u8], position: u64) -> io::Result<()> {
        self.read_exact_at(into, position)
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.write_all_at(bytes, position)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn try_lock(&self) -> io::Result<bool> {
        match File::try_lock(self) {
            Ok(()) => Ok(true),
            Err(fs::TryLockError::WouldBlock) => Ok(false),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }
}
