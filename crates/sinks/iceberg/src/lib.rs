//! Appends to an Iceberg table through a REST catalog, exactly once.
//!
//! Data files are uploaded under names of their own. One commit then adds a snapshot, on the condition
//! that `main` has not moved, and writes the positions to both its summary and a table property.
//! The summary tells a rollback, and the property outlasts the expiry of snapshots.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod catalog;
mod commit;
mod config;
mod data_files;
mod encoder;
mod factory;
mod partitioning;
mod positions;
mod schema;
mod sink;
mod storage;
mod table;
mod verifier;

pub use factory::ICEBERG;

/// The parsers that `offtake-fuzz` calls.
pub mod for_fuzzing {
    pub use crate::config::TableName;
    pub use crate::partitioning::{PartitionTerm, Partitioner, terms_of};
    pub use crate::schema::{columns_of, schema_with};
    pub use crate::table::Table;
}
