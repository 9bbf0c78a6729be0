//! What a sink does so that dead letters can be replayed exactly once: it keeps them itself, or it
//! notes which of those in a file or a topic are settled.

use std::collections::BTreeMap;

use offtake_core::{Batch, CauseCode, FatalError, HistoryEntry, Partition, Positions};
use offtake_engine::{DryRun, Encoder, Outcome, WriteRequest};

/// A dead letter without its record.
#[derive(Clone)]
pub struct StoredDeadLetter {
    pub partition: Partition,
    pub offset: i64,
    /// The record's own, or -1.
    pub timestamp_ms: i64,
    /// In a file or a topic, this tells the record from one that had its offset before the topic
    /// was made anew. It is 0 in a table.
    pub checksum: u32,
    /// Of its key and value.
    pub bytes: usize,
    /// In a list, it may be only the start.
    pub error: String,
    /// The word of its [`CauseCode`], or of a later release's. Earlier releases stored none, and
    /// nor does a table that lacks the column.
    pub code: Option<String>,
    /// Its error without the record's own values. It is stored along with the code.
    pub summary: Option<String>,
    /// Earlier releases stored none in a file.
    pub failed_at_ms: Option<i64>,
}

/// Dead letters, and their records in the same order and in slot 0.
#[derive(Default)]
pub struct LetterPage {
    pub letters: Vec<StoredDeadLetter>,
    pub records: Batch,
}

/// A partition, an offset and a checksum, which the copies of a letter have in common.
pub type LetterKey = (Partition, i64, u32);

/// The letters in a file or a topic that have been replayed or discarded, each with the time at
/// which its record had failed.
#[derive(Default)]
pub struct SettledLetters(BTreeMap<LetterKey, i64>);

impl SettledLetters {
    pub fn insert(&mut self, letter: LetterKey, failed_at_ms: i64) {
        let known = self.0.entry(letter).or_insert(failed_at_ms);
        *known = failed_at_ms.max(*known);
    }

    /// When the record had failed, by the latest of its letters that is settled.
    pub fn failed_at_ms(&self, letter: &StoredDeadLetter) -> Option<i64> {
        self.0.get(&letter.key()).copied()
    }

    /// A record that has failed again since, as after a rewind, is not settled.
    pub fn has(&self, letter: &StoredDeadLetter) -> bool {
        self.failed_at_ms(letter) >= Some(letter.failed_at_ms.unwrap_or(0))
    }
}

/// What runs have committed to the sink, which tells whether a record has landed despite its letter.
#[derive(Default)]
pub struct Committed {
    pub positions: Positions,
    /// The latest first.
    pub history: Vec<HistoryEntry>,
    /// Whether the good lines of a bad record land.
    pub has_partial_records: bool,
}

impl StoredDeadLetter {
    pub fn key(&self) -> LetterKey {
        (self.partition.clone(), self.offset, self.checksum)
    }

    /// Whether a part of its record has landed.
    pub fn is_partial(&self) -> bool {
        self.code.as_deref() == Some(CauseCode::BadLines.as_str())
    }
}

/// A row before and after. Each value is its text, or `None` for NULL.
pub struct RowChange {
    pub table: String,
    /// The names of the columns that identify it, if any do.
    pub key: Vec<String>,
    /// `None` for a row that is inserted.
    pub before: Option<Vec<(String, Option<String>)>>,
    /// `None` for a row that is deleted.
    pub after: Option<Vec<(String, Option<String>)>>,
}

/// One pipeline's dead letters, as the sink's database knows them.
///
/// They are replayed a page at a time, which is letters of one partition in order. The transaction
/// that lands their rows removes them from the table, or notes them as settled if they are in a file
/// or a topic. So a letter lands once, however many replays run and wherever they are cut off.
pub trait DeadLetterTable {
    /// In the order of their records.
    fn list(&mut self) -> Outcome<Vec<StoredDeadLetter>>;

    /// Gives the pipeline the letters of its `former` name. Doing so twice is harmless.
    fn adopt(&mut self, former: &str) -> Outcome;

    /// Fails if a replay could put an old record over a newer row.
    fn check_replay_is_safe(&self) -> Result<(), FatalError>;

    /// The encoder for a partition's letters. With `needs_versions`, a delete without a version
    /// stays a letter.
    fn encoder(&mut self, partition: &Partition, needs_versions: bool)
    -> Outcome<Box<dyn Encoder>>;

    /// Those of a page's letters that are still in the table.
    fn read_page(&mut self, page: &[StoredDeadLetter]) -> Outcome<LetterPage>;

    /// Removes the letters of the page that was read last. It answers `Fenced` if they have changed
    /// since.
    fn discard_page(&mut self) -> Outcome;

    /// What landing a page's `records` would change. It changes nothing, and rejects those that
    /// would stay letters.
    fn try_page(
        &mut self,
        partition: &Partition,
        records: &mut DryRun,
        needs_versions: bool,
    ) -> Outcome<Vec<RowChange>>;

    /// Lands the rows, and replaces the letters of the page that was read last by those of
    /// `request`. It answers `Fenced` if they have changed since.
    fn commit_page(&mut self, request: &WriteRequest<'_>) -> Outcome;

    /// Under any of the pipeline's `names`. This creates nothing.
    fn settled(&mut self, names: &[String]) -> Outcome<SettledLetters>;

    /// Notes a page of a file or a topic as replayed, in the transaction that lands its `rows`, or
    /// without rows as discarded. It answers `Fenced` if one of the letters is settled already.
    fn settle(
        &mut self,
        names: &[String],
        page: &[StoredDeadLetter],
        rows: Option<&WriteRequest<'_>>,
    ) -> Outcome;

    fn committed(&mut self) -> Outcome<Committed>;
}
