//! Turns a record's bytes into exact values, and those into the typed cells of a row.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod cell;
pub mod debezium;
mod decimal;
mod decode;
pub mod detect;
pub mod envelope;
mod error;
mod extract;
mod json;
mod key;
mod lines;
mod names;
mod opened;
mod picker;
mod plan;
mod rows;
mod sample;
mod scan;
mod time;
mod value;

pub use cell::{Cell, Kind, TakeCell};
pub use decimal::Decimal;
pub(crate) use decode::framed_format;
pub use decode::{Decoder, Registry, load_schema};
pub use error::{DatabaseMessage, ElementError, FormatError, JsonProblem, TimeError, ValueError};
pub use json::{check_json, compact_json, json_elements, push_json_string};
pub use lines::lines;
pub use names::Naming;
pub use opened::{Opened, pick_text};
pub use picker::{Paths, Picker};
pub use plan::{ColumnSet, Mapping};
pub use rows::{Documents, Row, RowReader, Seen};
pub use sample::{Fields, InferredType, Sample};
pub use time::date_text;
pub(crate) use time::timestamp_text;
pub use value::Value;
