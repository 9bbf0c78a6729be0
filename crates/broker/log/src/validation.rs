//! What a producer's batch must satisfy, and what the topic's settings change in it.

use std::borrow::Cow;

use offtake_wire::batch::{
    BatchError, BatchHeader, BatchRecord, BatchRecords, Codec, HEADER_BYTES, NO_TIMESTAMP,
    RecordBatch,
};

use crate::{AppendError, InvalidRecord, LogConfig};

/// The most invalid records that one error lists.
pub const MAX_RECORD_ERRORS: usize = 100_000;

/// A producer's batch that may be appended. Checking needs no lock on the log.
#[derive(Debug, Clone)]
pub struct ValidatedBatch<'a> {
    header: BatchHeader,
    body: Cow<'a, [u8]>,
}

impl<'a> ValidatedBatch<'a> {
    pub fn new(mut bytes: &'a [u8], config: &LogConfig, now_ms: i64) -> Result<Self, AppendError> {
        check_size(bytes.len(), config)?;
        let sent = RecordBatch::take(&mut bytes)?;
        if !bytes.is_empty() {
            return Err(
                BatchError::Invalid("a request may hold only one batch per partition").into(),
            );
        }
        check_header(&sent)?;
        let records = sent.records()?;
        let max_timestamp = check_records(&sent.header, &records, config, now_ms)?;

        let mut header = sent.header;
        let mut body = Cow::Borrowed(sent.body);
        if let Some(codec) = config
            .codec
            .filter(|codec| sent.header.codec() != Ok(*codec))
        {
            header = header.with_codec(codec);
            body = Cow::Owned(codec.compress(records.into_bytes(), config.levels)?);
            check_size(HEADER_BYTES + body.len(), config)?;
        }
        // Retention and lookups trust the header's time, and some clients leave it unset.
        if config.log_append_time {
            header = header.with_log_append_time(now_ms);
        } else {
            header.max_timestamp = max_timestamp;
        }
        if header != sent.header {
            header.seal(&body);
        }
        Ok(Self { header, body })
    }

    pub fn batch(&self) -> RecordBatch<'_> {
        RecordBatch {
            header: self.header,
            body: &self.body,
        }
    }
}

fn check_size(size: usize, config: &LogConfig) -> Result<(), AppendError> {
    if size as u64 > config.max_message_bytes {
        return Err(AppendError::TooLarge {
            size,
            limit: config.max_message_bytes,
        });
    }
    if size as u64 > config.segment_bytes {
        return Err(AppendError::LargerThanSegment {
            size,
            limit: config.segment_bytes,
        });
    }
    Ok(())
}

fn check_header(RecordBatch { header, .. }: &RecordBatch) -> Result<(), AppendError> {
    let problem = if header.is_control()
        || header.delete_horizon().is_some()
        || header.has_log_append_time()
    {
        "it has attributes that only the broker may set"
    } else if header.record_count - 1 != header.last_offset_delta {
        "its record count and its offset range disagree"
    } else if header.producer_id >= 0 && (header.base_sequence < 0 || header.producer_epoch < 0) {
        "it has a producer id without an epoch and a sequence"
    } else if header.is_transactional() && header.producer_id < 0 {
        "it is transactional without a producer id"
    } else {
        return Ok(());
    };
    Err(BatchError::Invalid(problem).into())
}

/// Returns the largest timestamp.
fn check_records(
    header: &BatchHeader,
    records: &BatchRecords,
    config: &LogConfig,
    now: i64,
) -> Result<i64, AppendError> {
    let mut count = 0;
    let mut max_timestamp = NO_TIMESTAMP;
    let mut errors = Vec::new();
    let limit = config.max_decompressed_message_bytes;
    // As in Kafka, max.message.bytes alone bounds a record that came uncompressed.
    let is_compressed = header.codec() != Ok(Codec::None);
    let mut sizes = is_compressed.then(|| records.sizes());
    for record in records.iter() {
        let record = record?;
        let error = match sizes.as_mut().and_then(Iterator::next) {
            Some(size) if size > limit => Some(InvalidRecord::TooLarge { size, limit }),
            _ => validate_record(&record, count, config, now),
        };
        if let Some(error) = error
            && errors.len() < MAX_RECORD_ERRORS
        {
            errors.push((count, error));
        }
        max_timestamp = max_timestamp.max(record.timestamp);
        count += 1;
    }
    if count != header.record_count {
        return Err(BatchError::Invalid("it does not hold as many records as it says").into());
    }
    match errors.first() {
        Some(&(_, first)) => Err(AppendError::InvalidRecords { first, errors }),
        None => Ok(max_timestamp),
    }
}

fn validate_record(
    record: &BatchRecord,
    index: i32,
    config: &LogConfig,
    now: i64,
) -> Option<InvalidRecord> {
    let timestamp = record.timestamp;
    let is_timed = !config.log_append_time && timestamp != NO_TIMESTAMP;
    if record.offset_delta != index {
        Some(InvalidRecord::Misnumbered)
    } else if config.compact && record.key.is_none() {
        Some(InvalidRecord::NoKey)
    } else if is_timed && timestamp.saturating_sub(now) > config.timestamp_after_max_ms {
        Some(InvalidRecord::Timestamp {
            timestamp,
            now,
            setting: "message.timestamp.after.max.ms",
        })
    } else if is_timed && now.saturating_sub(timestamp) > config.timestamp_before_max_ms {
        Some(InvalidRecord::Timestamp {
            timestamp,
            now,
            setting: "message.timestamp.before.max.ms",
        })
    } else {
        None
    }
}
