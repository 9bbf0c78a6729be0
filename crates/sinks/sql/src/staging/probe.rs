//! Finds out whether Greenplum's segments can run the user's functions, which no plan shows. It
//! takes a row to call them.

use offtake_core::Reading;
use offtake_engine::Outcome;
use offtake_formats::{Kind, Value, push_json_string};

use super::Staging;
use crate::changes::enclosed;
use crate::column::TypeVariant;
use crate::database::{Database, data_error_of};
use crate::table::RowBuffer;

/// An object with a field for each text in quotes in `expression`, since those may be the names
/// that it picks.
fn document_for(expression: &str) -> String {
    let mut document = String::from("{");
    for name in expression.split('\'').skip(1).step_by(2) {
        push_json_string(&mut document, name);
        document += ":1,";
    }
    document + "\"\":1}"
}

impl Staging {
    /// Evaluates each expression that calls a function of the user's for a made-up row, and undoes
    /// what that does. Only a feature that the server lacks makes it fail. Within the caller's
    /// transaction.
    pub fn probe(&self, database: &mut impl Database) -> Outcome {
        if !database.evaluates_on_segments() {
            return Ok(());
        }
        let changes = &self.staged.changes;
        let computed = changes.computed.iter().map(|(_, expression)| expression);
        for expression in computed.chain(&changes.filter).chain(&changes.delete_when) {
            if super::functions_in(database, expression)?
                .iter()
                .all(|function| function.is_built_in)
            {
                continue;
            }
            let document = document_for(expression);
            let made_up = |field: usize| {
                let column = &self.fields.columns[field];
                let value = match column.kind {
                    _ if field == self.roles.len()
                        || matches!(column.variant, TypeVariant::Array(_)) =>
                    {
                        return None;
                    }
                    Kind::Json => Value::Json(&document),
                    Kind::Date | Kind::Timestamp(_) => Value::Instant(0),
                    Kind::Uuid => Value::Bytes(&[1; 16]),
                    Kind::Time(_) | Kind::Interval(_) => Value::Text("00:00:01"),
                    _ => Value::Text("1"),
                };
                Some((value, &Reading::Plain))
            };
            // NULLs as well, for a type that refuses what was made up.
            for is_null in [false, true] {
                let mut row = RowBuffer::default();
                if row
                    .push(
                        &self.fields,
                        0,
                        |_| None,
                        |field| made_up(field).filter(|_| !is_null),
                    )
                    .is_err()
                {
                    continue;
                }
                let query = format!(
                    "SELECT {} FROM {} AS new",
                    enclosed(expression),
                    self.layout.relations.raw.rows()
                );
                database.run("SAVEPOINT probe")?;
                let staged = self.stage(database, &row.finish().refs(0).collect::<Vec<_>>(), true);
                data_error_of(staged.and_then(|_| database.execute(&query)).map(drop))?;
                database.run("ROLLBACK TO probe; RELEASE probe")?;
            }
        }
        Ok(())
    }
}
