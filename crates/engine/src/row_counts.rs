//! What has become of the rows that a sink was given.

use std::ops::AddAssign;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowCounts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    /// Left out by a step, a filter or `where`, or a record that has no row.
    pub dropped: u64,
    /// Those that changed nothing, such as a duplicate or an old version.
    pub skipped: u64,
}

impl AddAssign for RowCounts {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.dropped += other.dropped;
        self.skipped += other.skipped;
    }
}
