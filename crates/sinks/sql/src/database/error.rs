//! Why a database did not take rows, which decides between setting records aside and trying again.

use offtake_core::RecordError;
use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};

use crate::table::CellError;

/// What comes before a value that a database's message quotes, in each language of PostgreSQL's.
pub const VALUE_MARKS: [&str; 3] = [": \"", ": »", ": «"];

/// Why rows were not taken.
pub enum WriteError {
    /// The rows are at fault, and the transaction can go on from a savepoint.
    Data(DataError),
    /// The transaction is over.
    Other(ConnectorError),
}

impl From<ConnectorError> for WriteError {
    fn from(error: ConnectorError) -> Self {
        Self::Other(error)
    }
}

#[derive(Clone)]
pub struct DataError {
    pub message: String,
    /// The message without the row's values.
    pub summary: String,
    pub column: Option<String>,
    /// Whether the table has no partition for the row.
    pub lacks_partition: bool,
    pub attribution: Attribution,
}

impl DataError {
    /// One that Offtake words itself.
    pub fn of_row(message: impl Into<String>, summary: &str) -> Self {
        Self {
            message: message.into(),
            summary: summary.to_owned(),
            column: None,
            lacks_partition: false,
            attribution: Attribution::Row,
        }
    }

    /// Cuts the database's own `message` before the values that it quotes.
    pub fn summarize(message: &str) -> String {
        let marks = [&[" ("][..], &VALUE_MARKS].concat();
        RecordError::summarize_foreign(&printable(message), &marks)
    }
}

/// When a row that is refused on its own is a bad record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribution {
    Row,
    /// A row that comes later might put it right, as with a foreign key.
    RowUnlessEarly,
    /// A number is out of range, and it may be a sequence's.
    RowUnlessSequence,
    /// The error's code does not say whose fault it is.
    RowIfOthersPass,
}

/// `None` if the rows were taken. Any other error has ended the transaction, so nothing may be
/// tried after it.
pub fn data_error_of(attempt: Result<(), WriteError>) -> Outcome<Option<DataError>> {
    match attempt {
        Ok(()) => Ok(None),
        Err(WriteError::Data(error)) => Ok(Some(error)),
        Err(WriteError::Other(error)) => Err(error),
    }
}

pub fn user_sql_error(what: &str, why: &str) -> ConnectorError {
    offtake_core::FatalError::usage(format!(
        "the database refuses {what}: {why}. Correct the pipeline file"
    ))
    .into()
}

/// Why rows that were given as values were not taken.
pub enum AppendError {
    Cell(CellError),
    Write(WriteError),
}
