//! Looks at staged rows, and leaves the target alone.

use super::Staging;
use crate::changes::own_columns::{DELETED, ORDER};
use crate::changes::{Presences, Statements, Step, names};
use crate::database::{Database, WriteError};
use crate::table::{Answer, RowRef};

impl Staging {
    /// Stages and evaluates `rows`, and returns the answer to the statements that `last` gives.
    pub fn query(
        &self,
        database: &mut impl Database,
        rows: &[RowRef<'_>],
        last: impl FnOnce(&Statements<'_>) -> Vec<String>,
    ) -> Result<Answer, WriteError> {
        let presences = Presences::of(&self.staged, rows);
        let statements = self.statements(database, &presences, rows.len());
        self.stage(database, rows, true)?;
        let evaluation = statements.evaluation();
        let evaluation = evaluation.iter().map(|step| step.sql().to_owned());
        let all: Vec<_> = evaluation.chain(last(&statements)).collect();
        database.execute(&all.join(";"))
    }

    /// The stored rows that have the keys of `rows`. Each cell is empty, or `=` and its text.
    pub fn show_stored<D: Database>(
        &self,
        database: &mut D,
        rows: &[RowRef<'_>],
    ) -> Result<Answer, WriteError> {
        self.query(database, rows, |statements| {
            vec![statements.stored(D::DIALECT.as_text)]
        })
    }

    /// A FROM clause for the deletes among the rows that were applied last.
    pub fn deletes(&self) -> String {
        let relations = &self.layout.relations;
        let rows = relations.evaluated.as_ref().unwrap_or(&relations.raw);
        format!("{} WHERE {DELETED}", rows.name())
    }

    /// Adds all that `pick_by` would choose among to `table`. After the columns, `table` gets
    /// `batch_number`, each row's place in `rows`, and whether it deletes, under the names `own`.
    pub fn list_candidates(
        &self,
        database: &mut impl Database,
        rows: &[RowRef<'_>],
        table: &str,
        own: &str,
        batch_number: u64,
    ) -> Result<(), WriteError> {
        let columns = names(self.staged.columns());
        let insert = |statements: &Statements<'_>| {
            vec![format!(
                "INSERT INTO {table} ({columns}, {own}) SELECT {columns}, {batch_number}, {ORDER}, \
                 {DELETED} FROM {} AS new",
                statements.evaluated()
            )]
        };
        self.query(database, rows, insert).map(drop)
    }

    /// The rows as they would be written. Each starts with its index and whether it deletes. Then
    /// comes each column: empty if the row leaves it out, `null`, or `=` and its text.
    pub fn show<D: Database>(
        &self,
        database: &mut D,
        rows: &[RowRef<'_>],
    ) -> Result<Answer, WriteError> {
        self.query(database, rows, |statements| {
            let picking = statements.picking();
            let picking = picking.iter().map(Step::sql).map(str::to_owned);
            picking
                .chain([statements.listing(D::DIALECT.as_text)])
                .collect()
        })
    }
}
