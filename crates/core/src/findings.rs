//! What an audit finds in a sink.

use serde::Serialize;

/// The counts are of rows, lines or a topic's records.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Findings {
    /// What the records should have come to.
    pub expected: u64,
    pub found: u64,
    pub missing: u64,
    pub doubled: u64,
    pub changed: u64,
    /// What none of the records that were read accounts for. It may be older, newer, or another
    /// writer's.
    pub unexplained: u64,
    /// Up to 20 of each kind, for each table.
    pub records: Vec<Discrepancy>,
    /// What could not be checked, and why.
    pub unchecked: Vec<String>,
}

/// A record that did not land as it should. For a row that should have been deleted, `topic` is the
/// row's key, and both numbers are -1.
#[derive(Clone, Debug, Serialize)]
pub struct Discrepancy {
    pub kind: DiscrepancyKind,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DiscrepancyKind {
    Missing,
    Doubled,
    Changed,
}

impl Findings {
    #[doc(hidden)]
    pub fn absorb(&mut self, other: Self) {
        self.expected += other.expected;
        self.found += other.found;
        self.missing += other.missing;
        self.doubled += other.doubled;
        self.changed += other.changed;
        self.unexplained += other.unexplained;
        self.records.extend(other.records);
        self.unchecked.extend(other.unchecked);
    }

    pub fn differences(&self) -> u64 {
        self.missing + self.doubled + self.changed
    }
}
