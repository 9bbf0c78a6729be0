//! Why bytes are not a record batch, whoever reads them.

/// Kafka answers the first two with different error codes, and a producer retries only the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// Its lengths or its checksum are wrong, as after damage in transit or on disk.
    #[error("the batch is corrupt: {0}")]
    Corrupt(&'static str),
    /// It is as it was written, and breaks a rule of the format.
    #[error("the batch is invalid: {0}")]
    Invalid(&'static str),
    #[error("the batch decompresses to more than {limit} bytes; send smaller batches")]
    DecompressedTooLarge { limit: usize },
}
