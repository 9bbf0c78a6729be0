//! What Offtake's crates share: records, batches, positions, errors, and the settings that more
//! than one of them needs.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod batch;
mod clock;
mod commands;
mod decoding;
mod edits;
mod embedded;
mod fatal_error;
mod findings;
mod host;
mod invalid_setting;
pub mod java_properties;
mod keyword;
mod mapping;
mod position;
mod processed;
mod producing;
mod record_error;
mod secret;
mod settings;
mod shard;
pub mod spelling;
mod steps;
mod take_over;
mod target;
mod template;
pub mod text;
mod topics;
mod transform;

pub use batch::{Batch, Headers, Record, RecordMetadata, trim};
pub use clock::now_ms;
pub use commands::{Commands, OffsetsCommand};
pub use decoding::*;
pub use edits::*;
pub use embedded::{EMBEDDED, EmbeddedBroker, EmbeddedTopic};
pub use fatal_error::{ErrorKind, FatalError};
pub use findings::{Discrepancy, DiscrepancyKind, Findings};
pub use host::host_name;
pub use invalid_setting::InvalidSetting;
pub use keyword::*;
pub use mapping::{ColumnRule, ColumnSource, EpochUnit, Reading, Step, Variable};
pub use position::{
    HistoryEntry, NO_EPOCH, OffsetRange, Partition, Position, Positions, RangeKind, pick,
    positions_as_list, seed,
};
pub use processed::{Processed, Transform};
pub use producing::{Partitioner, ProducerSettings};
pub use record_error::{CauseCode, RecordError};
pub use secret::Secret;
pub use settings::*;
pub use shard::Shard;
pub use steps::{ChangeEvents, Order, Process, ProcessStep, PythonSettings};
pub use take_over::{ImportOrigin, TakeOver};
pub use target::{
    PositionSet, PositionSets, Target, Targets, match_sets, set_key, set_number, split_set_key,
};
pub use template::{Piece, Template};
pub use topics::{
    TOPIC_NAME_RULE, TopicEntry, TopicName, TopicRename, TopicSelection, is_legal_topic_name,
};
pub use transform::*;
