//! Turns other tools' configurations into pipeline files.
//!
//! An importer only writes text. Running such a configuration is running that text, so the two
//! cannot differ.
//!
//! Each importer (`syslog_ng`, `bruco`, `gpss`, `connect`) checks what it reads against its tables of
//! `options`, sends errors and warnings to a `reporter`, and builds a `document`, which `imported`
//! renders.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod bruco;
mod config_format;
mod connect;
mod context;
mod document;
mod gpss;
mod imported;
mod options;
mod reporter;
mod section;
mod span;
mod syslog_ng;
#[cfg(test)]
mod tests;

pub use bruco::{file_at, import as bruco};
pub use config_format::ConfigFormat;
pub use connect::import as connect;
pub use context::ImportContext;
pub use gpss::import as gpss;
pub use imported::Imported;
pub use syslog_ng::import as syslog_ng;
pub use syslog_ng::persist::{PersistError, PersistFile, is_persist_file};
