//! What ends a connection, as opposed to what a response reports by an error code.

use std::io;

use offtake_wire::DecodeError;

/// Why a connection is closed. It costs no other connection anything.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ServeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "it announced a request of {size} bytes and socket.request.max.bytes is {limit}; check \
         that the client speaks Kafka's protocol without TLS"
    )]
    Size { size: i32, limit: usize },
    #[error("large requests already hold queued.max.request.bytes; raise it or send smaller ones")]
    OverBudget,
    #[error("a request took longer than request.timeout.ms to arrive")]
    RequestTimeout,
    #[error("it read none of its response for request.timeout.ms")]
    ResponseTimeout,
    #[error("its request is malformed: {0}")]
    Malformed(#[from] DecodeError),
    /// In the words of `kafka-protocol`, whose errors have no type.
    #[error("its request is malformed: {0}")]
    Undecodable(String),
    #[error("version {version} of API {key} is not served; docs/broker.md lists those that are")]
    Unsupported { key: i16, version: i16 },
    #[error("a write with acks=0 failed, and there is no other way to say so")]
    Unacknowledged,
    #[error(transparent)]
    Unreadable(#[from] offtake_log::Error),
    #[error("the response cannot be encoded: {0}")]
    Encoding(String),
}
