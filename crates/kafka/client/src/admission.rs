//! Why a topic would refuse a record. Finding that out before sending costs no transaction, and
//! names the record.

use offtake_core::text::counted;
use offtake_core::{CauseCode, RecordError};

#[derive(Debug, thiserror::Error)]
pub enum AdmissionError {
    #[error(
        "the record has {}, and topic {topic} takes {} at most; raise its `max.message.bytes`",
        counted(*bytes as u64, "byte"),
        counted(*max_bytes as u64, "byte")
    )]
    TooLarge {
        topic: String,
        bytes: usize,
        max_bytes: usize,
    },
    #[error("the record has no key, which the compacted topic {topic} needs")]
    NoKey { topic: String },
    #[error(
        "the record's time is further ahead than `message.timestamp.after.max.ms` of topic \
         {topic} allows"
    )]
    TooFarAhead { topic: String },
    #[error(
        "the record's time is further back than `message.timestamp.before.max.ms` of topic \
         {topic} allows"
    )]
    TooFarBack { topic: String },
}

impl From<AdmissionError> for RecordError {
    fn from(error: AdmissionError) -> Self {
        let summary = match &error {
            AdmissionError::TooLarge { topic, .. } => {
                format!("the record is larger than topic {topic} takes")
            }
            _ => error.to_string(),
        };
        Self::with_summary(CauseCode::Refused, error.to_string(), summary)
    }
}
