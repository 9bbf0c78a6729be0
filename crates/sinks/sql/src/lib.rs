//! The table sinks. One sink holds the logic, and each database supplies its SQL and its way of taking rows.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod audit;
mod bad_rows;
mod creation;
mod database;
mod dead_letters;
mod encoder;
mod gpss_history;
mod inspection;
mod positions;
mod postgres;
mod preview;
mod replay;
mod routing;
mod shortcut;
mod sink;
mod sqlite;
mod staging;
mod stale_letters;
mod store;
mod table;
mod unlogged;
mod writing;

pub use audit::{Sides, TableAudit, compare};
pub use creation::definition;
pub use database::{Database, Name};
pub use dead_letters::{Letter, Page};
pub use encoder::{TableEncoder, TableRows};
pub use positions::Claimant;
pub use postgres::{Postgres, check_postgres_url};
pub use preview::{PreviewRow, PreviewTable};
pub use sink::TableSink;
pub use sqlite::Sqlite;
