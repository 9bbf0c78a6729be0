//! Runs the statements that change the target, in few round trips, and counts what they do.

use offtake_engine::RowCounts;

use super::Staging;
use crate::changes::{Count, Presences, Statements, Step};
use crate::database::{DataError, Database, WriteError};
use crate::settings::Mode;
use crate::table::{Answer, RowRef};

const NO_STORED_ROW: &str = "the event leaves out a large value that has not changed, and the table \
                             has no row to keep it from. Take a snapshot of the row, or set REPLICA \
                             IDENTITY FULL on the source table";

struct Run<'a, D> {
    staging: &'a Staging,
    statements: &'a Statements<'a>,
    database: &'a mut D,
    rows: &'a [RowRef<'a>],
    /// Those that go with the next round trip.
    pending: Vec<(Count, String)>,
    counted: Vec<(Count, u64)>,
}

impl Staging {
    /// Changes the table as applying `rows` one at a time would.
    pub fn apply(
        &self,
        database: &mut impl Database,
        rows: &[RowRef<'_>],
        is_in_savepoint: bool,
    ) -> Result<RowCounts, WriteError> {
        let presences = Presences::of(&self.staged, rows);
        let mut statements = self.statements(database, &presences, rows.len());
        statements.reads_only_keys = statements.merges_raw_rows();
        let statements = &statements;
        let parts = if statements.reads_only_keys {
            1
        } else {
            usize::MAX
        };
        self.stage_parts(database, rows, parts, is_in_savepoint)?;
        let mut run = Run {
            staging: self,
            statements,
            database,
            rows,
            pending: Vec::new(),
            counted: Vec::new(),
        };
        if self.staged.changes.mode == Mode::Insert {
            run.add(statements.inserts())?;
        } else {
            run.changes()?;
        }
        run.flush()?;
        Ok(run.counts())
    }

    /// Ends all rows. With a `time` they are kept, as soft deletes of that time. TRUNCATE would show
    /// readers an empty table before the commit, and refuse one that others refer to.
    pub fn truncate<D: Database>(
        &self,
        database: &mut D,
        time: Option<&str>,
    ) -> Result<RowCounts, WriteError> {
        let target = &self.layout.relations.target;
        let statement = match self.staged.deletion_time().zip(time) {
            Some((column, time)) => {
                let time = (D::DIALECT.literal)(time);
                format!(
                    "UPDATE {target} SET {0} = {time} WHERE {0} IS NULL",
                    column.sql
                )
            }
            None => format!("DELETE FROM {target}"),
        };
        Ok(RowCounts {
            deleted: database.count(&[statement])?.iter().sum(),
            ..RowCounts::default()
        })
    }
}

impl<D: Database> Run<'_, D> {
    fn changes(&mut self) -> Result<(), WriteError> {
        let statements = self.statements;
        self.add(statements.evaluation())?;
        self.add(statements.picking())?;
        if statements.presences.needs_stored_rows
            && !self.query(&statements.without_stored_row())?.is_empty()
        {
            return Err(WriteError::Data(DataError::of_row(
                NO_STORED_ROW,
                NO_STORED_ROW,
            )));
        }
        self.add(statements.sql.lock(statements).map(Step::run))?;
        let Some((rounding, extent)) = statements.rounding() else {
            return self.add(statements.round(1));
        };
        self.add(rounding)?;
        let extent = self.query(&extent)?.concat();
        let number = |index: usize| {
            extent
                .get(index)
                .map_or(0, |text| text.parse().unwrap_or(0))
        };
        for round in 1..=number(0) {
            self.add(statements.round(round))?;
            if number(1) > 0 {
                self.add(statements.walk(round))?;
            }
            self.flush()?;
        }
        Ok(())
    }

    fn add(&mut self, steps: impl IntoIterator<Item = Step>) -> Result<(), WriteError> {
        for step in steps {
            match step {
                Step::Run(count, sql) => self.pending.push((count, sql)),
                Step::Merge(sql) => {
                    let groups = self.query(&sql)?;
                    self.staging.merge(
                        self.database,
                        self.rows,
                        &groups,
                        self.statements.parts_per_row(),
                    )?;
                }
            }
        }
        Ok(())
    }

    fn query(&mut self, sql: &str) -> Result<Answer, WriteError> {
        self.flush()?;
        self.database.execute(sql)
    }

    fn flush(&mut self) -> Result<(), WriteError> {
        let (counts, statements): (Vec<_>, Vec<_>) = self.pending.drain(..).unzip();
        if !statements.is_empty() {
            let numbers = self.database.count(&statements)?;
            self.counted.extend(counts.into_iter().zip(numbers));
        }
        Ok(())
    }

    /// `None` if no statement has counted it.
    fn total(&self, wanted: Count) -> Option<u64> {
        let counted = self.counted.iter().filter(|(count, _)| *count == wanted);
        counted
            .map(|(_, number)| *number)
            .reduce(|sum, number| sum + number)
    }

    fn counts(&self) -> RowCounts {
        let Statements {
            staged, presences, ..
        } = self.statements;
        let total = |count| self.total(count).unwrap_or(0);
        let (puts, deletes) = (presences.puts as u64, presences.deletes as u64);
        let kept_puts = self.total(Count::KeptPuts).unwrap_or(puts);
        let kept = kept_puts + self.total(Count::KeptDeletes).unwrap_or(deletes);
        let inserted = match total(Count::Inserted) {
            // A trigger or a rule that writes a row elsewhere hides it from the count.
            count if staged.changes.mode == Mode::Insert && staged.skipping.is_none() => {
                count.max(kept_puts)
            }
            count => count,
        };
        let applied = if self.statements.applies_every_put() {
            kept_puts
        } else {
            total(Count::Applied)
        };
        let updated = total(Count::Updated) + applied.saturating_sub(inserted);
        let deleted = total(Count::Deleted);
        RowCounts {
            inserted,
            updated,
            deleted,
            dropped: (puts + deletes).saturating_sub(kept),
            skipped: (kept + total(Count::AddedDeletes))
                .saturating_sub(inserted + updated + deleted),
        }
    }
}
