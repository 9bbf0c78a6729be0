//! The grammar of syslog messages, shared by `format: syslog` and by the filters and templates that
//! follow syslog-ng.
//!
//! The two accept different lines, and users rely on both, so each rule that differs asks for the
//! [`Dialect`]. Times are left to the caller: one keeps them as text, and the other needs an
//! instant with its offset.
//!
//! A function named `take_*` removes what it reads from the front of `rest`. Input is only ever cut
//! at ASCII bytes and byte order marks, so with [`Dialect::Strict`] the fields of a UTF-8 line are
//! UTF-8.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod dialect;
mod fields;
mod host;
mod names;
mod priority;
pub mod rfc3164;
pub mod rfc5424;
mod scan;
mod structured_data;
#[cfg(test)]
mod tests;

pub use dialect::{Dialect, HostRules};
pub use fields::{SdParameter, SyslogFields};
pub use names::{
    FACILITIES, LEVELS, MONTHS, SYSLOG_NG_FACILITIES, facility_name, facility_named, level_named,
};
pub use priority::{Priority, PriorityError};
