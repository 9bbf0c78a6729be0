//! The pipeline file: read into plans, or into all of its errors at once.
//!
//! Each key is one constant (see `key`), beside the code that reads it. The reader, the JSON Schema
//! and the manual's reference all come from those constants.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod bad_records;
mod broker;
mod catalog;
pub mod cdc;
mod columns;
mod connections;
mod definition;
mod delivery;
mod diagnostic;
mod edits;
mod filter;
mod format;
mod identifier;
mod included;
mod interpolate;
mod item;
mod json_schema;
mod kafka_properties;
mod key;
mod limits;
mod load;
mod message;
mod odd_spaces;
mod pipeline;
mod placeholders;
mod plan;
mod process;
mod reference;
mod section;
mod sink_kind;
mod sinks;
mod source;
mod text_file;
mod topics;
mod transform;
mod units;
mod value_type;
mod yaml;

/// What reading other tools' files shares with reading our own.
pub mod reading {
    pub use crate::diagnostic::{DiagnosticList, UnplacedDiagnostic, place};
    pub use crate::identifier::MAX_NAME_BYTES;
    pub use crate::interpolate::interpolate;
    pub use crate::yaml::{Entry, Node, Value, parse as parse_yaml, parse_documents};
}

/// What a kind of sink defines and reads its keys with.
pub mod sink_keys {
    pub use crate::columns::{
        COLUMN_KEYS, COLUMN_OPTIONS, COLUMN_SOURCE, DECLARED_TYPE, FIELD_PATH, RowContext,
        TYPED_COLUMN_KEYS, check_source, column_rule, read_columns,
    };
    pub use crate::connections::CONNECTIONS;
    pub use crate::definition::{AnyKey, KeyGroup, KeySet, Syntax};
    pub use crate::edits::RENAMES;
    pub use crate::format::{Formats, timezone};
    pub use crate::item::Item;
    pub use crate::kafka_properties::read_properties;
    pub use crate::key::{Defaulted, Key, Required};
    pub use crate::placeholders::{TemplateUse, table_name, template};
    pub use crate::section::{KIND, Section};
    pub use crate::sink_kind::{
        COLUMNS, ON_LAKE_ROUNDING, ON_TOMBSTONE, ON_UNKNOWN_FIELD, ROW_KEYS, TYPED_COLUMNS,
        on_tombstone_without_deletes,
    };
    pub use crate::sinks::{LIST_KEYS, SINK};
    pub use crate::source::BROKER_LIST;
    pub use crate::transform::{
        FILTER, KEY_TEMPLATE, PATH_TEMPLATE, TEMPLATE, TEMPLATE_KEYS, TIME, split_path,
    };
    pub use crate::value_type::{
        ANY_TEXT, ByteSize, Count, Custom, DURATION, FLAG, ListOf, NAMES, PATH, TEXT, ValueType,
        Words,
    };
}

pub use columns::path as parse_path;
pub use diagnostic::{Diagnostic, Severity};
pub use included::IncludedFiles;
pub use item::{BrokerValue, LoadSchema};
pub use json_schema::json_schema;
pub use load::{Environment, Loaded, parse};
pub use pipeline::share_offsets;
pub use plan::{Plan, SinkPlan, Sinks};
pub use reference::reference_page;
pub use sink_kind::{SinkKind, SinkSection};
pub use source::parse_brokers;
pub use text_file::{MAX_FILE_BYTES, read_text, with_plain_line_ends};
pub use units::{parse_size, parse_span, parse_start};
