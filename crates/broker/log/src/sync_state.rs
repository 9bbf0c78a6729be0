//! What a log knows of its syncs: how far they have come, and whether one has failed.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use crate::manifest::LogManifest;
use crate::storage::OpenFile;
use crate::{Error, Result};

/// The end of the log at one moment.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Watermark {
    pub end_offset: i64,
    pub stable_offset: i64,
    pub active_size: u64,
}

impl Watermark {
    pub fn of(manifest: &LogManifest) -> Self {
        let end_offset = manifest.active.end_offset;
        Self {
            end_offset,
            stable_offset: manifest.producers.stable_offset(end_offset),
            active_size: manifest.active.size,
        }
    }
}

/// The kernel reports a lost write once, and a later sync then succeeds without it. So a log's
/// syncs take turns, and after one fails they all do, until the log has been rolled back.
#[derive(Default)]
pub(crate) struct SyncGate {
    lock: Mutex<()>,
    failed: AtomicBool,
}

impl SyncGate {
    /// Syncs `file` in its turn, unless an earlier sync has failed.
    pub fn sync(&self, file: &OpenFile) -> Result<()> {
        let _guard = self.lock.lock();
        if self.has_failed() {
            return Err(earlier_failure(file));
        }
        file.sync().inspect_err(|_| self.failed.store(true, SeqCst))
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(SeqCst)
    }
}

pub(crate) fn earlier_failure(file: &OpenFile) -> Error {
    Error::at(&file.path)(io::Error::other("an earlier sync failed"))
}
