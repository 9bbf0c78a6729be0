//! Plans the statements that take staged rows to their table. It needs no connection, so each
//! database can build on it.
//!
//! Raw rows are evaluated, reduced to one net row for each key, and applied as sets. Where a row's
//! effect depends on the row that the one before it left, they are first dealt into rounds, which
//! are applied one after another.

mod evaluation;
mod inserts;
mod listing;
pub mod own_columns;
mod presence;
mod rounds;
mod staged_columns;
mod statements;
mod temporary;
mod walk;

pub use self::presence::Presences;
pub use self::staged_columns::{Skipping, StagedColumn, StagedColumns, mentions};
pub use self::statements::{ChangeSql, Count, Relations, Statements, Step, enclosed, list, names};
pub use self::temporary::{Temporary, TemporaryPart};
