//! What encoding a value needs to know of its column.

use offtake_formats::Kind;

/// What a record without the field puts in a column.
#[derive(Clone)]
pub enum Absent {
    Null,
    /// NULL is written, and the column is listed as omitted all the same.
    Noted,
    /// The column's default is a constant, encoded here, so that its rows need no statement of
    /// their own.
    Constant(Vec<u8>),
    /// The column is left out, for the database to fill.
    Omit,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// The name and type, for errors.
    pub described: String,
    /// Of the elements, in an array.
    pub kind: Kind,
    pub variant: TypeVariant,
    pub absent: Absent,
    /// NOT NULL, in a table where no trigger could fill it in.
    pub is_required: bool,
}

/// What a column needs beyond its kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TypeVariant {
    None,
    Jsonb,
    /// A PostgreSQL array, with the character between its elements.
    Array(u8),
    /// SQLite turns text that looks like a number into one.
    NumericAffinity,
}
