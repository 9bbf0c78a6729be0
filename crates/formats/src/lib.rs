//! Turns a record's bytes into exact values, and those into the typed cells of a row.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod cell;
pub mod debezium;
mod decode;
pub mod detect;
pub mod envelope;
mod error;
mod extract;
mod fetcher;
mod fields;
mod framing;
mod json;
mod key;
mod lines;
mod mapping;
mod names;
mod paths;
mod produce_input;
mod rows;
mod sample;
mod scan;
mod time;
mod time_text;
mod value;

pub use cell::{Cell, Kind, TakeCell};
pub use decode::{
    AvroSchemaError, Decoder, FetchError, MAX_SCHEMA_BYTES, SchemaCache, SchemaError, load_schema,
};
pub use error::{DatabaseMessage, ElementError, FormatError, JsonProblem, TimeError, ValueError};
pub use fetcher::{RegisteredSchema, RegistryUrl, SchemaFetcher, SchemaReference};
pub use fields::Fields;
pub use json::{check_json, compact_json, json_elements, push_json_string};
pub use lines::lines;
pub use mapping::{ColumnSet, Mapping};
pub use names::Naming;
pub use offtake_schema::{Decimal, InferredType};
pub use paths::{Paths, Picker};
pub use produce_input::{ProduceRecord, text_at_path};
pub use rows::{Documents, Row, RowReader, Seen};
pub use sample::Sample;
pub use time_text::date_text;
pub use value::Value;
