//! Two brokers in one data folder would corrupt it, so each takes a lock first.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use offtake_log::{DiskFile, FileSystem};

use crate::Error;

/// Keeps other brokers out of a data folder, and tells them where this one listens.
pub(crate) struct FolderLock(Arc<dyn DiskFile>);

impl FolderLock {
    pub fn take(disk: &dyn FileSystem, data_dir: &Path) -> Result<Self, Error> {
        let path = data_dir.join("lock");
        let file = disk
            .open_or_create(&path)
            .map_err(offtake_log::Error::at(&path))?;
        if !file.try_lock().map_err(offtake_log::Error::at(&path))? {
            return Err(Error::Locked {
                data_dir: data_dir.to_owned(),
                address: announced(&*file),
            });
        }
        file.truncate(0).map_err(offtake_log::Error::at(&path))?;
        Ok(Self(file))
    }

    pub fn announce(&self, address: SocketAddr) {
        // A full disk must not keep the broker from serving reads.
        self.0.write_at(format!("{address}\n").as_bytes(), 0).ok();
    }
}

fn announced(file: &dyn DiskFile) -> Option<SocketAddr> {
    let mut line = vec![0; file.size().ok()?.min(100) as usize];
    file.read_at(&mut line, 0).ok()?;
    str::from_utf8(&line).ok()?.strip_suffix('\n')?.parse().ok()
}
