//! Space held back from records. Freeing a full disk takes a new manifest or a changed setting,
//! and this is where the room for those comes from.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::{Error, FileSystem, Result};

const RESERVE_BYTES: u64 = 1 << 20;

pub(crate) struct Reserve {
    path: PathBuf,
    is_held: bool,
}

impl Reserve {
    /// It is held already if an earlier run left its file whole.
    pub fn at(disk: &dyn FileSystem, path: &Path) -> Self {
        let size = disk.open(path).and_then(|file| file.size());
        Self {
            path: path.to_owned(),
            is_held: matches!(size, Ok(RESERVE_BYTES)),
        }
    }

    /// Fills the file, unless that is done.
    pub fn hold(&mut self, disk: &dyn FileSystem) -> Result<()> {
        if self.is_held {
            return Ok(());
        }
        let folder = self.path.parent().unwrap_or(&self.path);
        // Some file systems report no size at all.
        if let Ok(space) = disk.space(folder)
            && space.total_bytes > 0
            && space.usable_bytes < RESERVE_BYTES
        {
            return Err(Error::at(folder)(ErrorKind::StorageFull.into()));
        }
        // Random, or a file system that compresses would hold back nothing.
        let mut filler = vec![0; RESERVE_BYTES as usize];
        fastrand::fill(&mut filler);
        let file = disk
            .open_or_create(&self.path)
            .map_err(Error::at(&self.path))?;
        file.truncate(0).map_err(Error::at(&self.path))?;
        if let Err(cause) = file.write_at(&filler, 0) {
            disk.remove(&self.path).ok();
            return Err(Error::at(&self.path)(cause));
        }
        self.is_held = true;
        Ok(())
    }

    pub fn release(&mut self, disk: &dyn FileSystem) -> Result<()> {
        if let Err(cause) = disk.remove(&self.path)
            && cause.kind() != ErrorKind::NotFound
        {
            return Err(Error::at(&self.path)(cause));
        }
        self.is_held = false;
        Ok(())
    }
}
