//! Turns a record's bytes into exact values, and those into the typed cells of a row.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod binary;
mod cell;
pub mod dead_letter;
pub mod debezium;
mod decode;
pub mod detect;
mod document;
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
mod time_count;
mod time_text;
mod typed;
mod value;

pub use binary::unhex;
pub use cell::{Cell, Kind, Loss, Precision, Shape, TakeCell};
pub use decode::csv::{FILE_HEADER, row_end as csv_row_end, take_names as take_csv_names};
pub use decode::{
    AvroSchemaError, Content, DecodeBuffers, Decoded, Decoder, FetchError, MAX_SCHEMA_BYTES,
    SchemaCache, SchemaError, SchemaName, load_schema,
};
pub use document::Document;
pub use error::{DatabaseMessage, ElementError, FormatError, JsonProblem, TimeError, ValueError};
pub use fetcher::{RegisteredSchema, RegistryUrl, SchemaFetcher, SchemaReference};
pub use fields::{Fields, NewColumn};
pub use framing::{Encoded, SchemaId};
pub use json::{check_json, compact_json, push_json_string};
pub use lines::lines;
pub use mapping::{ColumnSet, Mapping, ParentKey};
pub use names::Naming;
pub use offtake_schema::{Decimal, Digits, Field, Type};
pub use paths::{Paths, Picker};
pub use produce_input::{ProduceRecord, text_at_path};
pub use rows::{Advice, Change, Documents, NamingFields, Row, RowReader, Seen};
pub use sample::Sample;
pub use time_count::time_as_count;
pub use time_text::{EPOCH, MICROS_PER_DAY, date_text, timestamp_text};
pub use typed::{JsonSchemas, TypeCarrier};
pub use value::Value;
