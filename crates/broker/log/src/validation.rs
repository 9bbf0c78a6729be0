//! What a producer's batch must satisfy, and what the topic's settings change in it.

use std::borrow::Cow;

use offtake_wire::batch::{Batch, BatchError, Codec, HEADER_BYTES, Header, NO_TIMESTAMP, Record, Records};

use crate::{LogConfig, RecordFault, Refusal};

/// The most faulty records that one refusal lists.
pub const MAX_NAMED_RECORDS: usize = 100_000;

/// A producer's batch that is fit to append. Checking needs no lock on the log.
#[derive(Debug, Clone)]
pub struct Checked<'a> {
    header: Header,
    body: Cow<'a, [u8]>,
}

impl<'a> Checked<'a> {
    pub fn new(mut bytes: &'a [u8], config: &LogConfig, now_ms: i64) -> Result<Self, Refusal> {
        check_size(bytes.len(), config)?;
        let sent = Batch::take(&mut bytes)?;
        if !bytes.is_empty() {
            return Err(BatchError::Invalid("a request may hold only one batch per partition").into());
        }
        check_header(&sent)?;
        let records = sent.records()?;
        let max_timestamp = check_records(&sent.header, &records, config, now_ms)?;

        let mut header = sent.header;
        let mut body = Cow::Borrowed(sent.body);
        if let Some(codec) = config.codec.filter(|codec| sent.header.codec() != Ok(*codec)) {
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

    pub fn batch(&self) -> Batch<'_> {
        Batch { header: self.header, body: &self.body }
    }
}

fn check_size(size: usize, config: &LogConfig) -> Result<(), Refusal> {
    if size as u64 > config.max_message_bytes {
        return Err(Refusal::TooLarge { size, limit: config.max_message_bytes });
    }
    if size as u64 > config.segment_bytes {
        return Err(Refusal::LargerThanSegment { size, limit: config.segment_bytes });
    }
    Ok(())
}

fn check_header(Batch { header, .. }: &Batch) -> Result<(), Refusal> {
    let problem = if header.is_control() || header.delete_horizon().is_some() || header.has_log_append_time() {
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
fn check_records(header: &Header, records: &Records, config: &LogConfig, now: i64) -> Result<i64, Refusal> {
    let mut count = 0;
    let mut max_timestamp = NO_TIMESTAMP;
    let mut faults = Vec::new();
    let limit = config.max_decompressed_message_bytes;
    // As in Kafka, max.message.bytes alone bounds a record that came uncompressed.
    let is_compressed = header.codec() != Ok(Codec::None);
    let mut sizes = is_compressed.then(|| records.sizes());
    for record in records.iter() {
        let record = record?;
        let fault = match sizes.as_mut().and_then(Iterator::next) {
            Some(size) if size > limit => Some(RecordFault::TooLarge { size, limit }),
            _ => fault_of(&record, count, config, now),
        };
        if let Some(fault) = fault
            && faults.len() < MAX_NAMED_RECORDS
        {
            faults.push((count, fault));
        }
        max_timestamp = max_timestamp.max(record.timestamp);
        count += 1;
    }
    if count != header.record_count {
        return Err(BatchError::Invalid("it does not hold as many records as it says").into());
    }
    match faults.first() {
        Some(&(_, first)) => Err(Refusal::Records { first, faults }),
        None => Ok(max_timestamp),
    }
}

fn fault_of(record: &Record, index: i32, config: &LogConfig, now: i64) -> Option<RecordFault> {
    let timestamp = record.timestamp;
    let is_timed = !config.log_append_time && timestamp != NO_TIMESTAMP;
    if record.offset_delta != index {
        Some(RecordFault::Misnumbered)
    } else if config.compact && record.key.is_none() {
        Some(RecordFault::NoKey)
    } else if is_timed && timestamp.saturating_sub(now) > config.timestamp_after_max_ms {
        Some(RecordFault::Timestamp { timestamp, now, setting: "message.timestamp.after.max.ms" })
    } else if is_timed && now.saturating_sub(timestamp) > config.timestamp_before_max_ms {
        Some(RecordFault::Timestamp { timestamp, now, setting: "message.timestamp.before.max.ms" })
    } else {
        None
    }
}
