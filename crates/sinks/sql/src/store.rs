//! The table sink as a store of positions.

use offtake_core::{HistoryEntry, OffsetRange, Partition, PositionSets, Positions, set_key};
use offtake_engine::{Catalog, CommitState, ConnectorError, Outcome, PositionStore, Saved};

use crate::database::{Database, WriteError};
use crate::positions::PositionTable;
use crate::sink::TableSink;
use crate::{dead_letters, routing};

impl<D: Database> TableSink<D> {
    /// Runs `look`, which only reads, unless that would create the database.
    pub(crate) fn look<T: Default>(
        &mut self,
        look: impl FnOnce(&PositionTable, &mut D) -> Outcome<T>,
    ) -> Outcome<T> {
        if !self.database.exists() {
            return Ok(T::default());
        }
        self.with_positions(|position_table, database| {
            database.read(|database| look(position_table, database))
        })
    }

    /// For a pipeline that keeps its positions elsewhere. Otherwise the letters move with those.
    pub fn adopt_letters(&mut self, former: &str) -> Outcome {
        if self.dead_letters.is_none() || !self.database.exists() {
            return Ok(());
        }
        self.with_letters(|database, name, pipeline| {
            dead_letters::rename(database, name, former, pipeline)
        })
    }
}

impl<D: Database> PositionStore for TableSink<D> {
    fn catalog(&mut self, _known: &[Partition]) -> Outcome<Option<Catalog>> {
        let (sets, table): (PositionSets, String) = self.look(|position_table, database| {
            Ok((
                position_table.sets(database)?,
                position_table.positions.sql(),
            ))
        })?;
        let store = format!("{} {table}", self.database.instance_name()?);
        Ok(Some(Catalog {
            store,
            target: self.target(),
            sets,
        }))
    }

    fn select(&mut self, number: u32) {
        self.set_number = number;
        if let Some(position_table) = &mut self.position_table {
            position_table.select(number);
        }
    }

    fn read(&mut self, known: &[Partition]) -> Outcome<Saved> {
        let mut saved =
            self.look(|position_table, database| position_table.read(database, known))?;
        if saved.positions.is_empty() {
            saved.unreadable_progress = self.gpss_progress(known)?;
        }
        Ok(saved)
    }

    fn is_target_empty(&mut self, partitions: &[Partition]) -> Outcome<bool> {
        let (targets, topics) = (self.settings.targets.clone(), self.topics.clone());
        let may_have_rows = self.look(|_, database| {
            for name in routing::existing(database, &targets, &topics, partitions.iter())? {
                if !database.is_known_to_be_empty(&name)? {
                    return Ok(true);
                }
            }
            Ok(false)
        })?;
        Ok(!may_have_rows)
    }

    fn check_output(&mut self, positions: &Positions) -> Outcome {
        let (targets, topics) = (self.settings.targets.clone(), self.topics.clone());
        self.look(|_, database| routing::check_not_lost(database, &targets, &topics, positions))
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        self.with_positions(|position_table, database| position_table.claim(database, seeds, mine))
    }

    fn save(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.with_positions(|position_table, database| {
            if position_table.begin(database, ranges)? == CommitState::Pending {
                position_table.advance(database, ranges, "")?;
            }
            database.commit().map_err(|error| match error {
                WriteError::Data(error) => ConnectorError::Retry(error.message),
                WriteError::Other(error) => error,
            })
        })
    }

    fn reset(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.with_positions(|position_table, database| position_table.reset(database, ranges))
    }

    fn adopt(&mut self, former: &str, number: u32, _known: &[Partition]) -> Outcome {
        self.open_position_table()?;
        let letters = self.dead_letters.clone();
        self.with_positions(|position_table, database| {
            let pipeline = position_table.pipeline().to_owned();
            position_table.adopt(
                database,
                &set_key(former, number),
                |database| match &letters {
                    Some(name) => dead_letters::rename(database, name, former, &pipeline),
                    None => Ok(()),
                },
            )
        })
    }

    fn history(&mut self, limit: usize) -> Outcome<Option<Vec<HistoryEntry>>> {
        self.look(|position_table, database| position_table.history(database, limit))
            .map(Some)
    }

    fn renew(&mut self) -> Outcome {
        // A stream is much shorter than a lease.
        if self.stream.is_some() {
            return Ok(());
        }
        self.with_positions(PositionTable::renew)
    }

    fn release(&mut self) {
        if let Some(position_table) = &mut self.position_table {
            position_table.release(&mut self.database);
        }
    }

    fn is_shared(&self) -> bool {
        true
    }
}
