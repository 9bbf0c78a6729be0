use super::{Batch, LOG_APPEND_TIME, NO_TIMESTAMP};
use crate::{LogConfig, Refusal};

/// A producer's batch that is fit to append. Checking needs no lock on the log.
#[derive(Debug, Clone, Copy)]
pub struct Checked<'a>(Batch<'a>);

impl<'a> Checked<'a> {
    pub fn new(mut bytes: &'a [u8], config: &LogConfig, now_ms: i64) -> Result<Self, Refusal> {
        let size = bytes.len();
        if size as u64 > config.max_message_bytes {
            return Err(Refusal::TooLarge { size, limit: config.max_message_bytes });
        }
        if size as u64 > config.segment_bytes {
            return Err(Refusal::LargerThanSegment { size, limit: config.segment_bytes });
        }
        let mut batch = Batch::take(&mut bytes)?;
        if !bytes.is_empty() {
            return Err(Refusal::Invalid("a request may hold only one batch per partition"));
        }
        check_header(&batch)?;
        let max_timestamp = check_records(&batch, config, now_ms)?;

        // Retention and lookups trust the header's time, and some clients leave it unset.
        let sent = batch.header;
        if config.log_append_time {
            batch.header.attributes |= LOG_APPEND_TIME;
            batch.header.max_timestamp = now_ms;
        } else {
            batch.header.max_timestamp = max_timestamp;
        }
        if batch.header != sent {
            batch.header.seal(batch.body);
        }
        Ok(Self(batch))
    }

    pub fn batch(&self) -> Batch<'a> {
        self.0
    }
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
    Err(Refusal::Invalid(problem))
}

/// Returns the largest timestamp.
fn check_records(batch: &Batch, config: &LogConfig, now: i64) -> Result<i64, Refusal> {
    let mut count = 0;
    let mut max_timestamp = NO_TIMESTAMP;
    for record in batch.records()?.iter() {
        let record = record?;
        if record.offset_delta != count {
            return Err(Refusal::Invalid("its records are not numbered in order"));
        }
        if config.compact && record.key.is_none() {
            return Err(Refusal::Invalid("a compacted topic needs a key on every record"));
        }
        let timestamp = record.timestamp;
        if !config.log_append_time && timestamp != NO_TIMESTAMP {
            let refuse = |setting| Err(Refusal::Timestamp { timestamp, now, setting });
            if timestamp.saturating_sub(now) > config.timestamp_after_max_ms {
                return refuse("message.timestamp.after.max.ms");
            }
            if now.saturating_sub(timestamp) > config.timestamp_before_max_ms {
                return refuse("message.timestamp.before.max.ms");
            }
        }
        max_timestamp = max_timestamp.max(timestamp);
        count += 1;
    }
    if count != batch.header.record_count {
        return Err(Refusal::Invalid("it does not hold as many records as it says"));
    }
    Ok(max_timestamp)
}
