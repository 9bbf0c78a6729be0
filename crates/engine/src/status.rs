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
    pub rows: u64,
    pub dead_letters: u64,
    /// Bad records passed over under `on_error: skip`.
    pub skipped: u64,
    pub tombstones: u64,
    pub unknown_fields: u64,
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
            dead_letters: self.dead_letters + other.dead_letters,
            skipped: self.skipped + other.skipped,
            tombstones: self.tombstones + other.tombstones,
            unknown_fields: self.unknown_fields + other.unknown_fields,
            gap_offsets: self.gap_offsets + other.gap_offsets,
            commits: self.commits + other.commits,
            retries: self.retries + other.retries,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    #[serde(flatten)]
    pub state: State,
    #[serde(flatten)]
    pub counters: Counters,
    /// Offsets in the source that have not been read, once known.
    pub unread: Option<u64>,
    /// Records that have been read and not yet committed.
    pub in_flight: u64,
}

impl Snapshot {
    pub fn lag(&self) -> Option<u64> {
        self.unread.map(|unread| unread + self.in_flight)
    }

    /// Of two lanes of one pipeline. The state is the one that needs more attention.
    pub fn merged(self, other: Self) -> Self {
        Self {
            state: std::cmp::max_by_key(other.state, self.state, State::concern),
            counters: self.counters + other.counters,
            unread: self.unread.into_iter().chain(other.unread).reduce(|one, other| one + other),
            in_flight: self.in_flight + other.in_flight,
        }
    }
}

/// A pipeline's live state, shared by its clones.
#[derive(Clone, Debug, Default)]
pub struct Status(Arc<Mutex<Snapshot>>, Arc<Mutex<Activity>>);

impl Status {
    pub fn snapshot(&self) -> Snapshot {
        self.update(|snapshot| snapshot.clone())
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Snapshot) -> T) -> T {
        change(&mut self.0.lock())
    }

    pub fn activity<T>(&self, visit: impl FnOnce(&mut Activity) -> T) -> T {
        visit(&mut self.1.lock())
    }

    pub fn set_state(&self, state: State) {
        self.update(|snapshot| snapshot.state = state);
    }
}
