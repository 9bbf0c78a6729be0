//! What Kafka's retention settings come to. Segments go whole, and the newest is the last to go.

use crate::Settings;

const DAY_MS: f64 = 86_400_000.0;
const WEEK_MS: f64 = 7.0 * DAY_MS;

/// Sizes are in bytes and times in seconds. What has no limit is infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub deletes: bool,
    pub compacts: bool,
    /// For each partition. Like `seconds`, it is infinite unless the topic `deletes`.
    pub bytes: f64,
    pub seconds: f64,
    pub segment_bytes: f64,
    /// The age at which a write opens a new segment.
    pub roll_seconds: f64,
    /// `max.compaction.lag.ms`.
    pub compaction_lag_seconds: f64,
    /// How long a deleted segment's files stay.
    pub linger_seconds: f64,
    /// How long compaction keeps a tombstone at least.
    pub tombstone_seconds: f64,
}

/// How near retention is to a reader's next record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetentionHeadroom {
    /// Until that record may be deleted, should the reader stand still.
    pub seconds_left: f64,
    /// The share of the limit that is taken up, from 0.
    pub used: f64,
    /// The setting that is nearest to being reached.
    pub limit: &'static str,
}

impl RetentionHeadroom {
    pub fn is_thin(&self) -> bool {
        self.used >= 0.5
    }

    /// The worse of two in each respect.
    pub fn thinner(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        let worse = |one: Self, other: Self| Self {
            seconds_left: one.seconds_left.min(other.seconds_left),
            ..if one.used >= other.used { one } else { other }
        };
        one.into_iter().chain(other).reduce(worse)
    }
}

impl Retention {
    pub const SETTINGS: [&str; 7] = [
        "cleanup.policy",
        "retention.bytes",
        "retention.ms",
        "segment.bytes",
        "segment.ms",
        "max.compaction.lag.ms",
        "file.delete.delay.ms",
    ];

    /// Kafka's defaults stand in for what is missing.
    pub fn of(settings: &Settings) -> Self {
        let limit = |name: &str, default: f64| match settings
            .get(name)
            .and_then(|each| each.value.trim().parse().ok())
        {
            Some(i64::MIN..0 | i64::MAX) => f64::INFINITY,
            Some(number) => number as f64,
            None => default,
        };
        let policy = settings
            .get("cleanup.policy")
            .map_or("delete", |policy| &policy.value);
        let (deletes, compacts) = (policy.contains("delete"), policy.contains("compact"));
        let only_if = |applies: bool, limit: f64| if applies { limit } else { f64::INFINITY };
        let compaction_lag = only_if(compacts, limit("max.compaction.lag.ms", f64::INFINITY));
        Self {
            deletes,
            compacts,
            bytes: only_if(deletes, limit("retention.bytes", f64::INFINITY)),
            seconds: only_if(deletes, limit("retention.ms", WEEK_MS)) / 1000.0,
            segment_bytes: limit("segment.bytes", f64::from(1 << 30)),
            roll_seconds: limit("segment.ms", WEEK_MS).min(compaction_lag) / 1000.0,
            compaction_lag_seconds: compaction_lag / 1000.0,
            linger_seconds: limit("file.delete.delay.ms", 60_000.0) / 1000.0,
            tombstone_seconds: only_if(compacts, limit("delete.retention.ms", DAY_MS)) / 1000.0,
        }
    }

    /// How long one segment takes writes, at `rate` bytes a second into its partition.
    pub fn segment_seconds(&self, rate: f64) -> f64 {
        if rate > 0.0 {
            self.roll_seconds.min(self.segment_bytes / rate)
        } else {
            self.roll_seconds
        }
    }

    /// After how long without a write a compacted partition's newest segment counts as left open.
    pub fn idle_seconds(&self) -> f64 {
        self.compaction_lag_seconds.min(DAY_MS / 1000.0)
    }

    /// The age of the oldest record just before it goes, if retention runs every `check_seconds`.
    pub fn worst_age(&self, rate: f64, check_seconds: f64) -> f64 {
        let by_size = if rate > 0.0 {
            self.bytes / rate
        } else {
            f64::INFINITY
        };
        self.seconds.min(by_size) + self.segment_seconds(rate) + check_seconds
    }

    pub fn is_unbounded(&self) -> bool {
        !self.compacts && self.bytes.is_infinite() && self.seconds.is_infinite()
    }

    /// The most that one replica of a partition takes at a steady rate. Where only compaction
    /// deletes, that depends on the keys, and this is the open segment alone.
    pub fn peak_bytes(&self, rate: f64, check_seconds: f64) -> f64 {
        match self.worst_age(rate, check_seconds) {
            _ if rate <= 0.0 => 0.0,
            f64::INFINITY if self.compacts => rate * self.segment_seconds(rate),
            age => rate * (age + self.linger_seconds),
        }
    }

    /// What `retention.bytes` lets one replica of a partition take, with what arrives while a
    /// deletion is pending.
    pub fn max_bytes(&self, rate: f64, check_seconds: f64) -> f64 {
        self.bytes + self.segment_bytes + rate * (check_seconds + self.linger_seconds)
    }

    /// For a reader whose next record is `age` seconds old, with `unread` bytes from there on,
    /// growing by `rate`.
    pub fn margin(&self, age: f64, unread: f64, rate: f64) -> Option<RetentionHeadroom> {
        let share = |taken: f64, limit: f64| if limit > 0.0 { taken / limit } else { 1.0 };
        let (by_time, by_size) = (share(age, self.seconds), share(unread, self.bytes));
        let to_fill = if unread >= self.bytes {
            0.0
        } else {
            (self.bytes - unread) / rate
        };
        (self.seconds.is_finite() || self.bytes.is_finite()).then(|| RetentionHeadroom {
            seconds_left: (self.seconds - age).min(to_fill).max(0.0),
            used: by_time.max(by_size),
            limit: if by_size > by_time || self.seconds.is_infinite() {
                "retention.bytes"
            } else {
                "retention.ms"
            },
        })
    }
}
