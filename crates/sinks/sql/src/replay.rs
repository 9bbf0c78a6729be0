//! A table sink's dead letters: listing them, and landing them after all.

use offtake_core::{Batch, FatalError, Partition, Position, Positions};
use offtake_engine::{Commit, Outcome};

use crate::{Database, Letter, Name, Page, TableEncoder, TableRows, TableSink, dead_letters};

impl<D: Database> TableSink<D> {
    /// The pipeline's dead letters, in the order of their records.
    pub fn letters(&mut self) -> Outcome<Vec<Letter>> {
        if self.database.exists() { self.with_letters(dead_letters::list) } else { Ok(Vec::new()) }
    }

    /// The letters of `partition` from one offset to another, and their records.
    pub fn letter_page(&mut self, partition: &Partition, range: (i64, i64)) -> Outcome<(Page, Batch)> {
        self.with_letters(|database, name, pipeline| Page::read(database, name, pipeline, partition, range))
    }

    /// As [`Sink::open`], for the letters of one partition. With `needs_versions`, a delete without one stays a letter.
    pub fn open_for_replay(&mut self, partition: &Partition, needs_versions: bool) -> Outcome<TableEncoder> {
        self.lay_out(&Positions::from([(partition.clone(), Position::at(0))]), needs_versions)
    }

    /// Commits, and removes the letters of `page` in the same transaction. Fenced if they have changed.
    pub fn commit_replay(&mut self, commit: &Commit<'_, TableRows>, page: &Page) -> Outcome {
        self.write(commit, Some(page))
    }

    pub(crate) fn with_letters<T>(&mut self, work: impl FnOnce(&mut D, &Name, &str) -> Outcome<T>) -> Outcome<T> {
        self.open_position_table()?;
        let name = self
            .dead_letters
            .clone()
            .ok_or_else(|| FatalError::usage("this pipeline keeps its dead letters in no table"))?;
        self.with_positions(|position_table, database| {
            database.transact(|database| work(database, &name, position_table.pipeline()))
        })
    }
}
