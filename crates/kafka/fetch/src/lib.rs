//! Offtake's own client for reading Kafka: metadata, offsets and fetches of whole record batches.
//!
//! One thread (`io`) drives every socket of the process, and does nothing that takes long. Clients
//! with the same settings share a `cluster`: its metadata, and a pool of connections to each
//! `broker`. A [`Fetcher`] borrows those for its requests, and its caller's thread checks and
//! unpacks what they bring. Partitions with nothing to read are left to one `idle` fetch for each
//! broker.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod broker;
mod client;
mod cluster;
mod connection;
mod error;
mod fetcher;
mod io;
mod protocol;
mod relay;
mod security;
mod session;
mod settings;

pub use client::{Client, Wait};
pub use error::{Error, ErrorKind, ReadCause, ReadError};
pub use fetcher::{Fetcher, PartitionStart, unpack_for_fuzzing};
pub use protocol::{ListedOffset, Metadata, TopicConfig, TopicMetadata, is_valid_response};
pub use relay::Relay;
pub use security::{GssapiExchange, LoginError, LoginProvider, Token, is_valid_scram_challenge};
pub use settings::{Settings, is_served};
