//! The coordinator's durable state, as keyed records in a compacted log of its own.

use std::path::Path;
use std::sync::Arc;

use offtake_log::{Error, Isolation, Log, LogConfig, Storage, ValidatedBatch};
use offtake_wire::batch::{self, BatchHeader, BatchRecord, RecordBatch};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::classic_group::GroupMembership;
use super::committed_offset::{OffsetAndMetadata, TopicPartition};
use super::consumer_group::{GroupRecord, GroupRecordKey};
use super::transaction::Transaction;
use crate::api_error::{ApiError, ErrorCode};
use crate::partition::{HostedPartition, SyncPoint};
use crate::settings::Overrides;

/// The first byte of every key and value.
const FORMAT_VERSION: u8 = 1;

/// Small segments keep what a start must read close to the size of the state itself.
pub(crate) const JOURNAL_CONFIG: LogConfig = LogConfig {
    segment_bytes: 1 << 20,
    delete: false,
    compact: true,
    delete_retention_ms: 0,
    min_cleanable_dirty_ratio: 0.5,
    ..LogConfig::UNLIMITED
};

/// A variant is stored by its position, so a new one goes last, here and in `JournalValue`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum JournalKey {
    ProducerIds,
    ClassicGroup(String),
    Offset(String, TopicPartition),
    Transaction(String),
    ConsumerGroup(String, GroupRecordKey),
    GroupSettings(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum JournalValue {
    /// Ids below this may have been given out.
    ProducerIds(i64),
    ClassicGroup(GroupMembership),
    Offset(OffsetAndMetadata),
    Transaction(Transaction),
    ConsumerGroup(GroupRecord),
    GroupSettings(Overrides),
}

/// A key's new value; `None` deletes it.
pub(super) type JournalRecord = (JournalKey, Option<JournalValue>);

pub(super) struct Journal {
    pub partition: Arc<HostedPartition>,
    /// Covers all that the state in memory reflects.
    pub sync_point: SyncPoint,
}

impl Journal {
    pub fn open(
        storage: Arc<Storage>,
        dir: &Path,
        apply: impl FnMut(JournalRecord),
    ) -> Result<Self, Error> {
        let mut log = Log::open(storage, dir, JOURNAL_CONFIG)?;
        let sync_point = replay(&mut log, apply)?;
        Ok(Self {
            partition: HostedPartition::new(log),
            sync_point,
        })
    }

    /// Whether a failed sync has discarded changes that were already applied in memory.
    pub fn is_stale(&self) -> Result<bool, ApiError> {
        self.partition
            .with(|log| Ok(log.rollbacks() != self.sync_point.rollbacks))
    }

    pub fn replay(&mut self, apply: impl FnMut(JournalRecord)) -> Result<(), ApiError> {
        self.sync_point = self.partition.with(|log| Ok(replay(log, apply)?))?;
        Ok(())
    }

    /// Appends the changes as one batch, so a crash keeps all of them or none.
    pub fn append<'a>(
        &mut self,
        changes: impl Iterator<Item = (&'a JournalKey, &'a Option<JournalValue>)>,
        now_ms: i64,
    ) -> Result<(), ApiError> {
        let mut encoded = Vec::new();
        for (key, value) in changes {
            encoded.push((encode(key)?, value.as_ref().map(encode).transpose()?));
        }
        let records = (0..).zip(&encoded).map(|(delta, (key, value))| {
            BatchRecord::new(delta, now_ms, Some(key), value.as_deref())
        });
        let bytes = batch::build(BatchHeader::PLAIN, records)?;
        let checked = ValidatedBatch::new(&bytes, &LogConfig::UNLIMITED, now_ms)?;
        self.sync_point = self.partition.with(|log| {
            if log.rollbacks() != self.sync_point.rollbacks {
                return Err(ErrorCode::KafkaStorageError.into());
            }
            log.append(checked)?;
            Ok(SyncPoint::of(log))
        })?;
        Ok(())
    }
}

fn replay(log: &mut Log, mut apply: impl FnMut(JournalRecord)) -> Result<SyncPoint, Error> {
    log.sync()?;
    let mut offset = log.start_offset();
    while let Some(slice) = log.slice(offset, 1 << 20, Isolation::ReadUncommitted)? {
        let bytes = slice.read()?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let batch = RecordBatch::take(&mut rest)?;
            for record in batch.records()?.iter() {
                let record = record?;
                let value = record
                    .value
                    .map(|value| decode(value, log.dir()))
                    .transpose()?;
                apply((decode(record.key.unwrap_or_default(), log.dir())?, value));
            }
            offset = batch.header.end_offset();
        }
    }
    Ok(SyncPoint::of(log))
}

fn encode(item: &impl Serialize) -> Result<Vec<u8>, ErrorCode> {
    postcard::to_extend(item, vec![FORMAT_VERSION]).map_err(|_| ErrorCode::UnknownServerError)
}

fn decode<T: DeserializeOwned>(bytes: &[u8], dir: &Path) -> Result<T, Error> {
    match bytes {
        [FORMAT_VERSION, body @ ..] => {
            postcard::from_bytes(body).map_err(|error| Error::damaged(dir, error.to_string()))
        }
        [found, ..] => Err(Error::Version {
            path: dir.to_owned(),
            found: (*found).into(),
            supported: FORMAT_VERSION.into(),
        }),
        [] => Err(Error::damaged(dir, "a record in it is empty")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records as they were first stored, each with what it means. Their bytes must never be
    /// changed.
    const FROZEN: &[(&[u8], &[u8], &str)] = &[
        (
            b"\x01\x04\x01g\x00",
            b"\x01\x04\x00\x06\x04\x01\x07\x01t\x08\x12",
            r#"ConsumerGroup("g", GroupMetadata) ConsumerGroup(GroupMetadata(GroupMetadata { group_epoch: 3, assignment_epoch: 2, topics: {7: TopicMetadata { name: "t", partitions: 4 }}, emptied_ms: 9 }))"#,
        ),
        (
            b"\x01\x04\x01g\x01\x01m",
            b"\x01\x04\x01\x01\x01i\x01\x01r\x01c\x01h\x0a\x01\x01t\x02u*\x01\x01\x01\x0c\x01\x01p\x01\x09",
            r#"ConsumerGroup("g", MemberMetadata("m")) ConsumerGroup(MemberMetadata(MemberMetadata { instance_id: Some("i"), rack_id: Some("r"), client_id: "c", client_host: "h", rebalance_timeout_ms: 5, topic_names: {"t"}, topic_regex: "u*", assignor: Some(Range), classic: Some(ClassicMetadata { session_timeout_ms: 6, protocols: [("p", [9])] }) }))"#,
        ),
        (
            b"\x01\x04\x01g\x02\x01m",
            b"\x01\x04\x02\x06\x04\x01\x07\x00\x04\x01\x07\x02\x06\x01\x07\x04",
            r#"ConsumerGroup("g", MemberAssignment("m")) ConsumerGroup(MemberAssignment(MemberAssignment { epoch: 3, previous_epoch: 2, assigned: {(7, 0): 2}, revoking: {(7, 1): 3}, target: {(7, 2)} }))"#,
        ),
        (b"\x01\x05\x01g", b"\x01\x05\x01\x01k\x01v", r#"GroupSettings("g") GroupSettings({"k": "v"})"#),
    ];

    #[test]
    fn the_records_of_consumer_groups_keep_their_meaning() {
        for (key, value, meaning) in FROZEN {
            let (key, value): (JournalKey, JournalValue) = (
                decode(key, Path::new("")).unwrap(),
                decode(value, Path::new("")).unwrap(),
            );
            assert_eq!(format!("{key:?} {value:?}"), *meaning);
        }
    }
}
