//! Dead letters that a sink keeps itself, so that they can be listed and replayed exactly once.

use std::ops::RangeInclusive;

use offtake_core::{Batch, CauseCode, FatalError, Partition};
use offtake_engine::{DryRun, Encoder, Outcome, WriteRequest};

/// A dead letter without its record.
pub struct StoredDeadLetter {
    pub partition: Partition,
    pub offset: i64,
    /// Of its key and value.
    pub bytes: usize,
    /// The start of it.
    pub error: String,
    /// The word of its [`CauseCode`], or of a later release's. Earlier releases stored none, and
    /// nor does a table that lacks the column.
    pub code: Option<String>,
    /// Its error without the record's own values. It is stored along with the code.
    pub summary: Option<String>,
}

impl StoredDeadLetter {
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

/// One pipeline's dead letters in the sink's database.
///
/// They are replayed a page at a time. A page's letters are removed in the transaction that lands
/// their rows, so a letter lands once, however many replays run and wherever they are cut off.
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

    /// The records, in slot 0, of the letters at `offsets`.
    fn read_page(&mut self, partition: &Partition, offsets: RangeInclusive<i64>) -> Outcome<Batch>;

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
}
