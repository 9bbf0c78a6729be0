//! What a sink can do. Defaults, conflicts between keys and the wiring all follow from this, and
//! never from its kind.

use std::time::Duration;

/// The default is a sink that can only write, and so delivers at least once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    /// It commits positions together with its output, and so can deliver exactly once.
    pub keeps_positions: bool,
    /// Instances on other machines see those positions, and so can share the partitions in a
    /// group.
    pub shares_positions: bool,
    /// Setting its positions fences a running pipeline, which therefore need not be stopped first.
    pub fences_on_reset: bool,
    /// In a group, its commit also moves the group's offsets, so nothing has to copy positions
    /// there.
    pub commits_group_offsets: bool,
    /// Where its own commit can put dead letters, if anywhere.
    pub dead_letters: Option<DeadLetterPlace>,
    /// A tombstone deletes something, so one that compaction removes unread is a loss.
    pub applies_tombstones: bool,
    /// It takes some records for Debezium's whole change events.
    pub reads_change_events: bool,
    /// The same, for flattened ones.
    pub reads_flattened_events: bool,
    /// It may fill a table's key from the records' keys.
    pub reads_keys: bool,
    /// It writes values as they come, so a `format` has to be decoded before it.
    pub takes_raw_values: bool,
    /// Its client's own retries may repeat records.
    pub may_repeat: bool,
    pub output: OutputKind,
    /// Replaces the default of `batch.wait`.
    pub batch_wait: Option<Duration>,
    /// For how long it keeps records before it commits them, which is then no stall.
    pub commit_wait: Duration,
    pub several_connections: SeveralConnections,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadLetterPlace {
    Table,
    Topic,
}

/// What becomes of the output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OutputKind {
    /// It outlasts the run, so reading records again would double them.
    #[default]
    Stored,
    Stdout,
    Discarded,
}

/// Whether the pipeline can run as several shards, each with a sink of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SeveralConnections {
    #[default]
    Unsupported,
    Supported,
    /// It could, but for another of its settings.
    Conflict {
        why: &'static str,
        remedy: &'static str,
    },
}
