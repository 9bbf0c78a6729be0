//! The coordinator's durable state, as keyed records in a compacted log of its own.

use std::path::Path;
use std::sync::Arc;

use offtake_log::batch::{self, Batch, Checked, Header, Record};
use offtake_log::{Error, Isolation, Log, LogConfig, Storage};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::group::Membership;
use super::offsets::{Committed, TopicPartition};
use super::transaction::Transaction;
use crate::failure::{Code, Failure};
use crate::partition::{Partition, Receipt};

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

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Key {
    ProducerIds,
    Group(String),
    Offset(String, TopicPartition),
    Transaction(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Value {
    /// Ids below this may have been given out.
    ProducerIds(i64),
    Group(Membership),
    Offset(Committed),
    Transaction(Transaction),
}

/// A key's new value; `None` deletes it.
pub(super) type Change = (Key, Option<Value>);

pub(super) struct Journal {
    pub partition: Arc<Partition>,
    /// Covers all that the state in memory reflects.
    pub receipt: Receipt,
}

impl Journal {
    pub fn open(storage: Arc<Storage>, dir: &Path, apply: impl FnMut(Change)) -> Result<Self, Error> {
        let mut log = Log::open(storage, dir, JOURNAL_CONFIG)?;
        let receipt = replay(&mut log, apply)?;
        Ok(Self { partition: Partition::new(log), receipt })
    }

    /// Whether a failed sync has discarded changes that were already applied in memory.
    pub fn is_stale(&self) -> Result<bool, Failure> {
        self.partition.with(|log| Ok(log.rollbacks() != self.receipt.rollbacks))
    }

    pub fn replay(&mut self, apply: impl FnMut(Change)) -> Result<(), Failure> {
        self.receipt = self.partition.with(|log| Ok(replay(log, apply)?))?;
        Ok(())
    }

    /// Appends the changes as one batch, so a crash keeps all of them or none.
    pub fn append(&mut self, changes: &[Change], now_ms: i64) -> Result<(), Failure> {
        let mut encoded = Vec::new();
        for (key, value) in changes {
            encoded.push((encode(key)?, value.as_ref().map(encode).transpose()?));
        }
        let records =
            (0..).zip(&encoded).map(|(delta, (key, value))| Record::new(delta, now_ms, Some(key), value.as_deref()));
        let bytes = batch::build(Header::PLAIN, records)?;
        let checked = Checked::new(&bytes, &LogConfig::UNLIMITED, now_ms)?;
        self.receipt = self.partition.with(|log| {
            if log.rollbacks() != self.receipt.rollbacks {
                return Err(Code::KafkaStorageError.into());
            }
            log.append(checked)?;
            Ok(Receipt::of(log))
        })?;
        Ok(())
    }
}

fn replay(log: &mut Log, mut apply: impl FnMut(Change)) -> Result<Receipt, Error> {
    log.sync()?;
    let mut offset = log.start_offset();
    while let Some(slice) = log.slice(offset, 1 << 20, Isolation::ReadUncommitted)? {
        let bytes = slice.read()?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let batch = Batch::take(&mut rest)?;
            for record in batch.records()?.iter() {
                let record = record?;
                let value = record.value.map(|value| decode(value, log.dir())).transpose()?;
                apply((decode(record.key.unwrap_or_default(), log.dir())?, value));
            }
            offset = batch.header.end_offset();
        }
    }
    Ok(Receipt::of(log))
}

fn encode(item: &impl Serialize) -> Result<Vec<u8>, Code> {
    postcard::to_extend(item, vec![FORMAT_VERSION]).map_err(|_| Code::UnknownServerError)
}

fn decode<T: DeserializeOwned>(bytes: &[u8], dir: &Path) -> Result<T, Error> {
    match bytes {
        [FORMAT_VERSION, body @ ..] => {
            postcard::from_bytes(body).map_err(|error| Error::damaged(dir, error.to_string()))
        }
        [found, ..] => {
            Err(Error::Version { path: dir.to_owned(), found: (*found).into(), supported: FORMAT_VERSION.into() })
        }
        [] => Err(Error::damaged(dir, "a record in it is empty")),
    }
}
