//! What the rest of Offtake knows of a sink, so that nothing outside a sink's own crate has to know
//! its kind.
//!
//! A kind of sink is three things:
//!
//! - an `offtake_config::SinkKind`, which has its name and keys, and reads them into
//! - a [`SinkFactory`], which says what the sink can do, serves the commands, and creates
//! - an `offtake_engine::Sink`, which writes.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod audit;
mod capabilities;
mod context;
mod dead_letters;
mod factory;
mod preview;

pub use audit::{AuditSupport, Digest, DigestStore, NewDigestStore, Verifier, first_field};
pub use capabilities::{Capabilities, DeadLetterPlace, OutputKind, SeveralConnections};
pub use context::{RunStage, SinkContext};
pub use dead_letters::{
    Committed, DeadLetterTable, LetterKey, LetterPage, RowChange, SettledLetters, StoredDeadLetter,
};
pub use factory::{CheckReport, KafkaOutput, SinkFactory, SinkNames};
pub use preview::{PreviewKind, PreviewRow, PreviewTable};
