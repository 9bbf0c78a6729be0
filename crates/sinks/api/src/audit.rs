//! How `audit` compares a sink with the source: the records go through the engine again, into a
//! stand-in for the sink.

use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use offtake_core::{FatalError, Findings, Partition, Positions, RecordMetadata};
use offtake_engine::{Encoder, Outcome, WriteRequest};

use crate::StoredDeadLetter;

pub enum AuditSupport {
    Supported(Box<dyn Verifier>),
    /// With the reason, as a clause.
    Unsupported(&'static str),
}

/// Takes the records as the sink did, and then looks at what the sink holds.
///
/// It changes nothing that outlasts it. An error other than `BadRecords` ends the audit, since
/// trying again would lose the snapshot.
pub trait Verifier: Send {
    /// As `Sink::open`. The encoder must make the same output as the sink's did.
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>>;

    /// Notes what these records should have come to.
    fn expect(&mut self, request: &WriteRequest<'_>) -> Outcome;

    /// The positions that go with what it will find, if it knows better than the store.
    fn snapshot(&self) -> Option<&Positions> {
        None
    }

    /// The dead letters, if they are part of what it sees.
    fn dead_letters(&mut self) -> Outcome<Option<Vec<StoredDeadLetter>>> {
        Ok(None)
    }

    /// Called once, last. `partitions` are by slot. Returns how many rows the sink's own filter
    /// left out.
    fn compare(&mut self, partitions: &[Partition], findings: &mut Findings) -> Outcome<u64>;
}

/// A line or a record, hashed. Those with the same `id` may be versions of each other.
#[derive(Clone, Copy)]
pub struct Digest {
    pub id: u64,
    pub content: u64,
}

impl Digest {
    /// Comparable only within this process.
    pub fn of(id: impl Hash, content: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        Self {
            id: HASHER.hash_one(id),
            content: HASHER.hash_one(content),
        }
    }
}

/// An id for a line without a key: lines that differ only after their first field may be versions
/// of one another.
pub fn first_field(bytes: &[u8]) -> &[u8] {
    let start = &bytes[..bytes.len().min(64)];
    &start[..start
        .iter()
        .position(|&byte| byte == b',')
        .unwrap_or(start.len())]
}

/// Two multisets of digests, for a sink that cannot compare by itself. They may be larger than
/// memory, and their order does not count. An error in adding to them shows in [`Self::compare`].
pub trait DigestStore: Send {
    fn add_expected(&mut self, digest: Digest, record: RecordMetadata);

    fn add_found(&mut self, digest: Digest);

    /// Called once, last. `partitions` are by slot.
    fn compare(
        &mut self,
        partitions: &[Partition],
        findings: &mut Findings,
    ) -> Result<(), FatalError>;
}

pub type NewDigestStore = fn() -> Result<Box<dyn DigestStore>, FatalError>;
