//! Tells a bad record from a sick database.

use offtake_model::text::printable;
use tokio_postgres::Error;
use tokio_postgres::error::{DbError, SqlState};

use crate::database::DataError;

/// A detail can quote a whole row.
const LONGEST_DETAIL: usize = 500;

fn clipped(text: &str) -> String {
    let end = text.floor_char_boundary(LONGEST_DETAIL);
    printable(&text[..end]) + if end < text.len() { "..." } else { "" }
}

pub fn describe(error: &Error) -> String {
    if let Some(error) = error.as_db_error() {
        return clipped(error.message())
            + &error.detail().map(|detail| format!(" ({})", clipped(detail))).unwrap_or_default();
    }
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    clipped(&causes.take(2).map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

pub fn is_lock_timeout(error: &Error) -> bool {
    error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE)
}

/// Whether a statement is wrong in itself, so that waiting cannot help.
pub fn is_wrong_statement(error: &Error) -> bool {
    let is_wrong = |code: &SqlState| {
        ["42", "0A", "3F", "3B", "25"].iter().any(|class| code.code().starts_with(class))
            && ![
                SqlState::INSUFFICIENT_PRIVILEGE,
                SqlState::READ_ONLY_SQL_TRANSACTION,
                SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
            ]
            .contains(code)
    };
    error.code().is_some_and(is_wrong) || as_data_error(error).is_some()
}

/// The column whose value COPY was reading.
fn column_being_read(error: &DbError) -> Option<&str> {
    let context = error.where_()?.lines().find(|line| line.starts_with("COPY "))?;
    let (_, column) = context.split_once(", column ")?;
    Some(column.split_once(": \"").map_or(column, |(name, _)| name))
}

/// `None` unless the rows themselves are at fault.
pub fn as_data_error(whole: &Error) -> Option<DataError> {
    let error = whole.as_db_error()?;
    let (code, reading) = (error.code(), column_being_read(error));
    let is_data = match code.code().get(..2)? {
        // A sequence that has run out fails every row alike.
        "22" => *code != SqlState::SEQUENCE_GENERATOR_LIMIT_EXCEEDED && error.routine() != Some("nextval_internal"),
        // Constraints, a view's check option, and a trigger's RAISE.
        "23" | "44" | "P0" => true,
        // A subquery that finds several rows for one.
        "21" => true,
        "54" => {
            *code == SqlState::PROGRAM_LIMIT_EXCEEDED && error.routine() != Some("GetNewTransactionId")
                || reading.is_some()
        }
        // Some types' input functions report bad text under these classes.
        "42" | "3F" | "0A" | "XX" => reading.is_some() && *code != SqlState::INSUFFICIENT_PRIVILEGE,
        _ => false,
    };
    let column = reading.or(error.column()).map(str::to_owned);
    is_data.then(|| DataError {
        message: describe(whole),
        column,
        may_be_early: *code == SqlState::FOREIGN_KEY_VIOLATION,
    })
}
