//! The words that Offtake's crates share: record, batch, position and the settings of a pipeline.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod batch;
mod branches;
mod clock;
mod decoding;
mod embedded;
mod failure;
mod findings;
mod host;
mod lane;
mod mapping;
mod position;
mod processed;
mod producing;
mod settings;
mod steps;
mod tables;
mod take_over;
mod target;
mod template;
pub mod text;
mod topics;

pub use batch::{Batch, Headers, Record, Stamp};
pub use branches::*;
pub use clock::now_ms;
pub use decoding::*;
pub use embedded::{EMBEDDED, EmbeddedBroker, EmbeddedTopic};
pub use failure::{Failure, FailureKind};
pub use findings::{Discrepancy, DiscrepancyKind, Findings};
pub use host::host_name;
pub use lane::Lane;
pub use mapping::{ColumnRule, ColumnSource, EpochUnit, Reading, Step, Variable};
pub use position::{Move, MoveKind, NO_EPOCH, Partition, PastMove, Position, Positions, pick, positions_as_list, seed};
pub use processed::{Processed, Shaper};
pub use producing::{Kept, Partitioner, ProducerSettings, TopicSettings};
pub use settings::*;
pub use steps::{Order, Process, ProcessStep, PythonSettings};
pub use tables::*;
pub use take_over::{Origin, TakeOver};
pub use target::{PositionSet, PositionSets, Target, Targets, match_sets, set_key, set_number, split_set_key};
pub use template::{Piece, Template};
pub use topics::{TOPIC_NAME_RULE, TopicEntry, TopicName, TopicSelection, is_legal_topic_name};
