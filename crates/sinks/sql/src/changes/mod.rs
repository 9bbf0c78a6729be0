//! Plans the statements that take staged rows to their table. It needs no connection, so each
//! database can build on it.

pub mod own_columns;
mod presence;
mod slots;
mod statements;

pub use self::presence::Presences;
pub use self::slots::{Slot, Slots, find_column};
pub use self::statements::{ChangeSql, Relations, Statements, enclosed, list, names};
