//! The table sinks. One sink holds the logic, and each database implements the operations of
//! [`Database`].
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod audit;
mod bad_rows;
mod changes;
mod column;
mod config;
mod creation;
mod database;
mod dead_letters;
mod encoder;
mod encoding;
mod factory;
mod gpss_history;
mod inspection;
mod name;
mod notices;
mod partitions;
mod positions;
mod postgres;
mod preview;
mod replay;
mod routing;
mod settings;
mod settled_letters;
mod shortcut;
mod sink;
mod sqlite;
mod staging;
mod stale_letters;
mod store;
mod stream;
mod table;
mod trial;
mod unlogged;
mod writing;

pub use audit::{Sides, compare};
pub use creation::{definition, doubts};
pub use database::Database;
pub use factory::{POSTGRES, SQLITE};
pub use name::Name;
pub use postgres::{Postgres, check_postgres_url};
pub use sqlite::Sqlite;

/// The parsers and encoders that `offtake-fuzz` calls.
pub mod for_fuzzing {
    pub use crate::column::{Absent, Column, Policy, TypeVariant};
    pub use crate::encoding::{copy_binary, copy_text, sqlite_cells};
    pub use crate::postgres::conninfo::find_password;
    pub use crate::postgres::views::origins;
    pub use crate::shortcut::expression::{Pick, Type};
}
