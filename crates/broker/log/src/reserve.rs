//! Space held back from records. Freeing a full disk takes a new manifest or a changed setting,
//! and this is where the room for those comes from.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::{Error, Result, Storage};

const RESERVE_BYTES: u64 = 1 << 20;

pub(crate) struct Reserve {
    path: PathBuf,
    is_held: bool,
}

impl Storage {
    /// From now on, records are appended only while a file at `path` holds the reserve.
    pub fn keep_reserve(&self, path: &Path) {
        let is_held = self.disk().open(path).and_then(|file| file.size()).is_ok_and(|size| size == RESERVE_BYTES);
        *self.reserve.lock() = Some(Reserve { path: path.to_owned(), is_held });
    }

    pub(crate) fn hold_reserve(&self) -> Result<()> {
        let mut reserve = self.reserve.lock();
        let Some(Reserve { path, is_held: is_held @ false }) = &mut *reserve else {
            return Ok(());
        };
        let folder = path.parent().unwrap_or(path);
        // Some file systems report no size at all.
        if self.disk().space(folder).is_ok_and(|space| space.total_bytes > 0 && space.usable_bytes < RESERVE_BYTES) {
            return Err(Error::at(folder)(ErrorKind::StorageFull.into()));
        }
        // Random, or a file system that compresses would hold back nothing.
        let mut filler = vec![0; RESERVE_BYTES as usize];
        fastrand::fill(&mut filler);
        self.create(path)?.write_at(&filler, 0).inspect_err(|_| drop(self.remove(path)))?;
        *is_held = true;
        Ok(())
    }

    /// Runs a small write. If the disk is full, gives up the reserve and runs it again.
    pub(crate) fn with_reserve<T>(&self, mut write: impl FnMut() -> Result<T>) -> Result<T> {
        let outcome = write();
        if !outcome.as_ref().is_err_and(Error::is_disk_full) {
            return outcome;
        }
        if let Some(reserve) = &mut *self.reserve.lock() {
            self.remove(&reserve.path)?;
            reserve.is_held = false;
        }
        write()
    }
}
