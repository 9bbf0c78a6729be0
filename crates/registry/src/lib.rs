//! The HTTP client of a Confluent-compatible schema registry. It is a crate of its own so that
//! decoding does no network I/O.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod client;
mod error;
mod tls;

pub use client::RegistryClient;
pub use error::{CheckError, RegistryError};
