//! Files that can only be committed whole: Parquet, compressed text, and anything in a bucket.
//!
//! One transaction lasts until a file is full or the oldest is due, and then commits all its files.

mod text;

use std::sync::Arc;
use std::time::Instant;

use offtake_core::{OffsetRange, Positions};
use offtake_engine::{Clock, Outcome, PositionStore};
use offtake_lake::{Destination, FileLimits, FileWriter, Finished, OpenFiles, Output};
use offtake_sink::SinkContext;

pub use self::text::WholeText;
use crate::columns::ColumnStore;
use crate::settings::Roll;

/// A folder or a bucket. It has the contract of a [`Sink`](offtake_engine::Sink) that keeps positions.
pub trait FileStore: ColumnStore + Send {
    /// Finishes what an earlier commit has left, and drops what was never committed.
    fn open(&mut self, positions: &Positions) -> Outcome;

    /// One hidden file for each of these folders below the root.
    fn create(&mut self, folders: &[&str]) -> Outcome<Vec<Box<dyn Output>>>;

    /// `files` are all that were created since the last commit or abort. They show after the next
    /// [`Self::tick`], whose failure then cannot be taken for the commit's.
    fn commit(&mut self, files: Vec<Finished>, ranges: &[OffsetRange]) -> Outcome;

    fn abort(&mut self);

    fn positions(&mut self) -> &mut dyn PositionStore;

    fn tick(&mut self) -> Outcome;

    fn close(&mut self) -> Outcome;
}

/// The files with one key follow each other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FileKey {
    pub folder: String,
    /// Tells apart rows of one folder that have other columns.
    pub columns: String,
}

pub struct WholeFiles<W: FileWriter> {
    pub store: Box<dyn FileStore>,
    roll: Roll,
    limits: FileLimits,
    clock: Arc<dyn Clock>,
    transaction: Option<Transaction<W>>,
}

struct Transaction<W: FileWriter> {
    began: Instant,
    open: OpenFiles<FileKey, W>,
    finished: Vec<Finished>,
}

pub struct InStore<'a> {
    store: &'a mut dyn FileStore,
    finished: &'a mut Vec<Finished>,
}

impl<Summary> Destination<FileKey, Summary> for InStore<'_> {
    fn create(&mut self, keys: &[&FileKey]) -> Outcome<Vec<Box<dyn Output>>> {
        let folders: Vec<_> = keys.iter().map(|key| key.folder.as_str()).collect();
        self.store.create(&folders)
    }

    fn keep(&mut self, file: Finished, _summary: Summary) -> Outcome {
        self.finished.push(file);
        Ok(())
    }
}

impl<W: FileWriter> WholeFiles<W> {
    pub fn new(store: Box<dyn FileStore>, roll: Roll, context: &SinkContext) -> Self {
        Self {
            store,
            roll,
            limits: FileLimits::new(roll.bytes, context),
            clock: context.clock.clone(),
            transaction: None,
        }
    }

    /// The transaction's files, and where new ones go. It begins if there is none.
    pub fn writing(&mut self) -> (&mut OpenFiles<FileKey, W>, InStore<'_>) {
        let transaction = self.transaction.get_or_insert_with(|| Transaction {
            began: self.clock.now(),
            open: OpenFiles::new(self.limits.clone()),
            finished: Vec::new(),
        });
        let destination = InStore {
            store: &mut *self.store,
            finished: &mut transaction.finished,
        };
        (&mut transaction.open, destination)
    }

    pub fn enough_rows(&self) -> Option<usize> {
        Some(self.transaction.as_ref()?.open.enough_rows())
    }

    pub fn is_commit_due(&self) -> bool {
        self.transaction
            .as_ref()
            .is_none_or(|Transaction { began, open, .. }| {
                open.has_full_file()
                    || open.is_full()
                    || self.clock.since(*began) >= self.roll.every
            })
    }

    pub fn commit(&mut self, ranges: &[OffsetRange]) -> Outcome {
        let mut finished = Vec::new();
        if let Some(transaction) = self.transaction.take() {
            finished = transaction.finished;
            transaction.open.finish(&mut InStore {
                store: &mut *self.store,
                finished: &mut finished,
            })?;
        }
        self.store.commit(finished, ranges)
    }

    pub fn abort(&mut self) {
        self.transaction = None;
        self.store.abort();
    }

    pub fn close(&mut self) -> Outcome {
        self.abort();
        self.store.close()
    }
}
