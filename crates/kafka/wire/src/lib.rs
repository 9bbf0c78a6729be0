//! Kafka's binary formats, for the built-in broker and for Offtake's own clients.
//!
//! This crate is internal to Offtake and its interface may change in any release.
//!
//! [`batch`] reads and writes record batches. [`WireReader`] reads the primitive types of requests
//! and responses, and [`walk_request`] checks a whole request against its layout. No length in the
//! input is trusted: it is checked against the bytes that are there, or against a fixed limit.
//! There is no I/O here.

pub mod batch;
mod layout;
mod primitives;

pub use layout::{WireField, walk_request};
pub use primitives::{DecodeError, WireReader, put_compact_length};
