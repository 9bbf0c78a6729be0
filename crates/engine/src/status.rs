//! A pipeline's state and counters, which its threads update and any other thread may read.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use crate::Activity;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(tag = "state", content = "why", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum State {
    #[default]
    Starting,
    Running,
    /// A server is being waited out, for this reason.
    Waiting(String),
    /// Another instance, named here, does the work.
    Standby(String),
    Stopped,
}

impl State {
    /// The one that needs more attention, or else `self`.
    #[doc(hidden)]
    pub fn graver(self, other: Self) -> Self {
        std::cmp::max_by_key(other, self, Self::concern)
    }

    fn concern(&self) -> u8 {
        match self {
            Self::Stopped => 0,
            Self::Standby(_) => 1,
            Self::Running => 2,
            Self::Starting => 3,
            Self::Waiting(_) => 4,
        }
    }
}

/// What this process has committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counters {
    pub records: u64,
    /// Handed to the sink. The next five say what became of them, and of deletes.
    pub rows: u64,
    /// With the lines and records of sinks that are no table.
    pub rows_inserted: u64,
    pub rows_updated: u64,
    pub rows_deleted: u64,
    /// Left out by a step, a filter or `where`, and records that have no row.
    pub rows_dropped: u64,
    /// Those that changed nothing, such as a duplicate or an old version.
    pub rows_skipped: u64,
    pub dead_letters: u64,
    /// Bad records passed over under `on_error: skip`.
    pub skipped: u64,
    pub tombstones: u64,
    /// Those of `tombstones` that were written as deletes.
    pub applied_tombstones: u64,
    pub unknown_fields: u64,
    /// Values that their columns have rounded, under `on_rounding: warn`.
    pub rounded_values: u64,
    /// Offsets passed over under `on_gap: skip`.
    pub gap_offsets: u64,
    pub commits: u64,
    pub retries: u64,
}

impl std::ops::Add for Counters {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            records: self.records + other.records,
            rows: self.rows + other.rows,
            rows_inserted: self.rows_inserted + other.rows_inserted,
            rows_updated: self.rows_updated + other.rows_updated,
            rows_deleted: self.rows_deleted + other.rows_deleted,
            rows_dropped: self.rows_dropped + other.rows_dropped,
            rows_skipped: self.rows_skipped + other.rows_skipped,
            dead_letters: self.dead_letters + other.dead_letters,
            skipped: self.skipped + other.skipped,
            tombstones: self.tombstones + other.tombstones,
            applied_tombstones: self.applied_tombstones + other.applied_tombstones,
            unknown_fields: self.unknown_fields + other.unknown_fields,
            rounded_values: self.rounded_values + other.rounded_values,
            gap_offsets: self.gap_offsets + other.gap_offsets,
            commits: self.commits + other.commits,
            retries: self.retries + other.retries,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// That of the source or the sink, whichever needs more attention.
    #[serde(flatten)]
    pub state: State,
    pub source: State,
    pub sink: State,
    #[serde(flatten)]
    pub counters: Counters,
    /// Offsets in the source that have not been read, while that is known.
    pub unread: Option<u64>,
    /// Records that have been read and not yet committed.
    pub in_flight: u64,
    /// Whether a run that was to stop at the end has got there.
    pub reached_end: bool,
}

impl Snapshot {
    pub fn lag(&self) -> Option<u64> {
        self.unread.map(|unread| unread + self.in_flight)
    }

    /// Of two shards of one pipeline. The state is the one that needs more attention.
    pub fn merged(self, other: Self) -> Self {
        Self {
            state: self.state.graver(other.state),
            source: self.source.graver(other.source),
            sink: self.sink.graver(other.sink),
            reached_end: self.reached_end && other.reached_end,
            counters: self.counters + other.counters,
            unread: self
                .unread
                .into_iter()
                .chain(other.unread)
                .reduce(|one, other| one + other),
            in_flight: self.in_flight + other.in_flight,
        }
    }
}

/// Which end of a pipeline the engine waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    Source,
    Sink,
}

#[derive(Debug, Default)]
struct Shared {
    /// Its states are the engine's view.
    snapshot: Mutex<Snapshot>,
    /// What the source has found wrong by itself. It is kept apart, since a commit that succeeds
    /// does not mend it.
    source_error: Mutex<Option<String>>,
    activity: Mutex<Activity>,
}

/// A pipeline's live state, shared by its clones.
#[derive(Clone, Debug, Default)]
pub struct Status(Arc<Shared>);

impl Status {
    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = self.0.snapshot.lock().clone();
        if snapshot.source == State::Running
            && let Some(why) = self.0.source_error.lock().clone()
        {
            snapshot.source = State::Waiting(why);
        }
        snapshot.state = snapshot.sink.clone().graver(snapshot.source.clone());
        snapshot
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Snapshot) -> T) -> T {
        change(&mut self.0.snapshot.lock())
    }

    pub fn activity<T>(&self, visit: impl FnOnce(&mut Activity) -> T) -> T {
        visit(&mut self.0.activity.lock())
    }

    /// Of both the source and the sink.
    pub fn set_state(&self, state: State) {
        self.update(|snapshot| {
            snapshot.source = state.clone();
            snapshot.sink = state;
        });
    }

    /// The other side's earlier wait is over, or else the engine would not have come to this one.
    pub(crate) fn set_waiting(&self, side: Side, state: State) {
        self.update(|Snapshot { source, sink, .. }| {
            let (waiting, other) = if side == Side::Source {
                (source, sink)
            } else {
                (sink, source)
            };
            match state {
                State::Standby(_) => other.clone_from(&state),
                _ if matches!(other, State::Waiting(_) | State::Standby(_)) => {
                    *other = State::Starting
                }
                _ => {}
            }
            *waiting = state;
        });
    }

    /// For the source to say what it waits for while it reads on, or that it no longer does.
    pub fn set_source_error(&self, why: Option<String>) {
        *self.0.source_error.lock() = why;
    }
}
