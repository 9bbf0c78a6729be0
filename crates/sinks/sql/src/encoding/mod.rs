//! Cells in the forms that the databases load. Workers encode them without a connection, so they
//! stand apart from those.

pub mod copy_binary;
pub mod copy_text;
pub mod sqlite_cells;
