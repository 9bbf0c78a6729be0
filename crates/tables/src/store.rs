//! The table sink as a store of positions.

use offtake_engine::{Catalog, Outcome, PositionStore, Saved, Trouble};
use offtake_model::{Move, Partition, PastMove, PositionSets, Positions, set_key};

use crate::database::{Database, Refusal};
use crate::ledger::Ledger;
use crate::{TableSink, dead_letters, routing};

impl<D: Database> TableSink<D> {
    /// Runs `look` in a transaction, unless that would create the database.
    pub(crate) fn look<T: Default>(&mut self, look: impl FnOnce(&Ledger, &mut D) -> Outcome<T>) -> Outcome<T> {
        if !self.database.exists() {
            return Ok(T::default());
        }
        self.with_ledger(|ledger, database| database.transact(|database| look(ledger, database)))
    }

    /// For a pipeline that keeps its positions elsewhere. Otherwise the letters move with those.
    pub fn adopt_letters(&mut self, former: &str) -> Outcome {
        if self.dead_letters.is_none() || !self.database.exists() {
            return Ok(());
        }
        self.with_letters(|database, name, pipeline| dead_letters::rename(database, name, former, pipeline))
    }
}

impl<D: Database> PositionStore for TableSink<D> {
    fn catalog(&mut self, _known: &[Partition]) -> Outcome<Option<Catalog>> {
        let (sets, table): (PositionSets, String) =
            self.look(|ledger, database| Ok((ledger.sets(database)?, ledger.positions.sql())))?;
        let store = format!("{} {table}", self.database.instance_name()?);
        Ok(Some(Catalog { store, target: self.target(), sets }))
    }

    fn select(&mut self, number: u32) {
        self.set_number = number;
        self.ledger.iter_mut().for_each(|ledger| ledger.select(number));
    }

    fn read(&mut self, known: &[Partition]) -> Outcome<Saved> {
        let mut saved = self.look(|ledger, database| ledger.read(database, known))?;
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

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        self.with_ledger(|ledger, database| ledger.claim(database, seeds, mine))
    }

    fn save(&mut self, moves: &[Move]) -> Outcome {
        self.with_ledger(|ledger, database| {
            if ledger.begin(database, moves)? {
                ledger.make(database, moves, "")?;
            }
            database.commit().map_err(|refusal| match refusal {
                Refusal::Data(error) => Trouble::Retry(error.message),
                Refusal::Trouble(trouble) => trouble,
            })
        })
    }

    fn reset(&mut self, moves: &[Move]) -> Outcome {
        self.with_ledger(|ledger, database| ledger.reset(database, moves))
    }

    fn adopt(&mut self, former: &str, number: u32, _known: &[Partition]) -> Outcome {
        self.open_ledger()?;
        let letters = self.dead_letters.clone();
        self.with_ledger(|ledger, database| {
            let pipeline = ledger.pipeline().to_owned();
            ledger.adopt(database, &set_key(former, number), |database| {
                letters.iter().try_for_each(|name| dead_letters::rename(database, name, former, &pipeline))
            })
        })
    }

    fn history(&mut self, limit: usize) -> Outcome<Option<Vec<PastMove>>> {
        self.look(|ledger, database| ledger.history(database, limit)).map(Some)
    }

    fn renew(&mut self) -> Outcome {
        self.with_ledger(Ledger::renew)
    }

    fn release(&mut self) {
        self.ledger.iter_mut().for_each(|ledger| ledger.release(&mut self.database));
    }

    fn is_shared(&self) -> bool {
        true
    }
}
