//! A log shared between threads: grouped syncs, and fetches that wait for records.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::Thread;

use offtake_log::Log;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::api_error::{ApiError, ErrorCode};

pub(crate) struct HostedPartition {
    shared: Mutex<LogState>,
    sync_ended: Condvar,
    /// Held through retention and compaction, which must not overlap each other or a deletion.
    cleaning: Mutex<()>,
    is_closed: AtomicBool,
    has_failed_read: AtomicBool,
}

struct LogState {
    log: Log,
    is_syncing: bool,
    watchers: Vec<Weak<Thread>>,
}

/// Stands for all that had been appended to a log when it was taken.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SyncPoint {
    pub end_offset: i64,
    pub rollbacks: u64,
}

impl SyncPoint {
    pub fn of(log: &Log) -> Self {
        Self {
            end_offset: log.end_offset(),
            rollbacks: log.rollbacks(),
        }
    }
}

impl LogState {
    fn wake_watchers(&mut self) {
        self.watchers.retain(|watcher| watcher.strong_count() > 0);
        for thread in self.watchers.iter().filter_map(Weak::upgrade) {
            thread.unpark();
        }
    }

    fn update<T>(&mut self, action: impl FnOnce(&mut Log) -> T) -> T {
        let before = self.log.high_watermark();
        let result = action(&mut self.log);
        if self.log.high_watermark() != before {
            self.wake_watchers();
        }
        result
    }
}

impl HostedPartition {
    pub fn new(log: Log) -> Arc<Self> {
        Arc::new(Self {
            shared: Mutex::new(LogState {
                log,
                is_syncing: false,
                watchers: Vec::new(),
            }),
            sync_ended: Condvar::new(),
            cleaning: Mutex::new(()),
            is_closed: AtomicBool::new(false),
            has_failed_read: AtomicBool::new(false),
        })
    }

    fn check_open(&self) -> Result<(), ApiError> {
        if self.is_closed.load(Ordering::SeqCst) {
            Err(ErrorCode::UnknownTopicOrPartition.into())
        } else {
            Ok(())
        }
    }

    /// Runs `action` under the log's lock, unless the partition has been closed.
    pub fn with<T>(
        &self,
        action: impl FnOnce(&mut Log) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let mut shared = self.shared.lock();
        self.check_open()?;
        shared.update(action)
    }

    /// Returns once the appends up to `sync_point` are synced. One waiter syncs for all, and those
    /// who arrive meanwhile share the next sync.
    pub fn wait_durable(&self, sync_point: SyncPoint) -> Result<(), ApiError> {
        let mut shared = self.shared.lock();
        loop {
            if shared.log.rollbacks() != sync_point.rollbacks {
                return Err(ApiError::new(
                    ErrorCode::KafkaStorageError,
                    "the disk failed to sync the write",
                ));
            }
            if shared.log.high_watermark() >= sync_point.end_offset {
                return Ok(());
            }
            self.check_open()?;
            if shared.is_syncing {
                self.sync_ended.wait(&mut shared);
            } else if let Some(sync) = shared.log.begin_sync()? {
                shared.is_syncing = true;
                let result = MutexGuard::unlocked(&mut shared, || sync.run());
                shared.is_syncing = false;
                self.sync_ended.notify_all();
                self.check_open()?;
                shared.update(|log| log.finish_sync(sync, result))?;
            }
        }
    }

    /// Unparks `watcher` whenever more can be read, for as long as the caller keeps it.
    pub fn watch(&self, watcher: &Arc<Thread>) {
        let watchers = &mut self.shared.lock().watchers;
        watchers.retain(|other| {
            other
                .upgrade()
                .is_some_and(|other| !Arc::ptr_eq(&other, watcher))
        });
        watchers.push(Arc::downgrade(watcher));
    }

    /// Notes that a read has failed. From now on records are checked before any is sent.
    pub fn mark_read_failed(&self) {
        self.has_failed_read.store(true, Ordering::Relaxed);
    }

    pub fn has_failed_read(&self) -> bool {
        self.has_failed_read.load(Ordering::Relaxed)
    }

    pub fn apply_retention(&self, producer_idle_ms: i64) -> Result<(), ApiError> {
        let _cleaning = self.cleaning.lock();
        self.with(|log| {
            log.expire_producers(producer_idle_ms);
            log.apply_retention()?;
            Ok(log.checkpoint()?)
        })
    }

    /// Runs one round of compaction, if one is due. Appends and reads go on meanwhile.
    pub fn compact(&self, map_bytes: usize) -> Result<(), ApiError> {
        let _cleaning = self.cleaning.lock();
        if let Some(mut round) = self.with(|log| Ok(log.plan_compaction(map_bytes)))? {
            while let Some(group) = round.next_group(&self.is_closed)? {
                self.with(|log| Ok(log.replace_segments(group)?))?;
            }
        }
        Ok(())
    }

    /// Ends all use of the log, and returns it, locked, once nothing else is touching its files.
    pub fn close(&self) -> impl std::ops::DerefMut<Target = Log> {
        self.is_closed.store(true, Ordering::SeqCst);
        let _cleaning = self.cleaning.lock();
        let mut shared = self.shared.lock();
        shared.wake_watchers();
        MutexGuard::map(shared, |shared| &mut shared.log)
    }
}
