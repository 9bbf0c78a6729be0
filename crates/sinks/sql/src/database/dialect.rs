//! The spellings that let one statement serve every database.

use offtake_formats::{Naming, Type};

/// How a database spells types, literals and times. Nothing here decides which statements are sent.
pub struct Dialect {
    pub naming: Naming,
    /// The statement that takes plain rows, for people.
    pub bulk_load: &'static str,
    pub time_type: &'static str,
    pub now: &'static str,
    pub end_of_lease: &'static str,
    /// The history's `at`, as RFC 3339 text.
    pub time_as_text: &'static str,
    pub literal: fn(&str) -> String,
    pub column_type: fn(&Type) -> String,
    pub temporary_schema: &'static str,
    /// Ends the definition of a temporary table.
    pub emptied_on_commit: &'static str,
    /// A value of any type as text, for people.
    pub as_text: fn(&str) -> String,
    /// The values of these columns as one text, and as a text that may be shorter and is as
    /// distinct.
    pub row_as_text: fn(&[String]) -> String,
    pub row_digest: fn(&[String]) -> String,
    /// Bytes as `x` and their hexadecimal digits.
    pub as_hex: fn(&str) -> String,
    /// A time, in milliseconds since 1970.
    pub as_millis: fn(&str) -> String,
}

/// The parts of CREATE TABLE that depend on how the server stores tables.
pub trait TableDdl: Sync {
    /// What follows the columns. `key` is quoted columns, which any unique index has to include.
    fn placement(&self, on_commit: &str, key: &str) -> String;

    /// Creates a temporary table of a query's rows.
    fn temporary_copy(&self, name: &str, query: &str) -> String;
}

/// For a server that keeps each table in one place.
pub struct SingleNodeDdl;

impl TableDdl for SingleNodeDdl {
    fn placement(&self, on_commit: &str, _key: &str) -> String {
        on_commit.to_owned()
    }

    fn temporary_copy(&self, name: &str, query: &str) -> String {
        format!("CREATE TEMP TABLE {name} AS {query}")
    }
}
