//! Records as typed columns, and those as Parquet files, for the file sink and for Iceberg.
//!
//! A [`ColumnLayout`] says which columns there are. A [`RowEncoder`] fills them in a worker, and
//! names the records that need other columns. The sink then has [`ColumnLayout::evolve`] choose
//! those, saves them, and answers `SchemaChanged`.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod audit;
mod builder;
mod encoder;
mod evolution;
mod inference;
pub mod keys;
mod layout;
mod parquet_file;
mod preview;
mod routing;
mod scalars;
#[cfg(test)]
mod tests;
mod text;
mod type_text;
mod types;

pub use audit::{expect_rows, find_rows};
pub use encoder::{EncodedRows, RowEncoder};
pub use layout::{ColumnLayout, ColumnSettings, Evolution};
pub use parquet_file::{ParquetFile, ParquetFormat, ParquetSummary};
pub use preview::{preview_table, settle};
pub use routing::{Routed, write_routed};
pub use types::{Column, ColumnType};
