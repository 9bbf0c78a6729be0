//! The columns that a staged row has besides those of its record.

/// Set in a row that deletes, and otherwise NULL.
pub const DELETED: &str = "\"offtake deleted\"";
/// The row's place in its commit.
pub const ORDER: &str = "\"offtake order\"";
/// A digit for each class of columns that only some rows fill.
pub const FILLED: &str = "\"offtake filled\"";
/// Ends the [`FILLED`] of a row that cannot be a new one.
pub const NEEDS_STORED_ROW: char = '?';
pub const ROUND: &str = "\"offtake round\"";
