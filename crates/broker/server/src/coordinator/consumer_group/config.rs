//! The settings that a consumer group runs under.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy)]
pub(crate) struct ConsumerGroupConfig {
    pub session_timeout_ms: i32,
    pub heartbeat_interval_ms: i32,
    /// The least time from one run of the assignor to the next.
    pub assignment_interval_ms: i32,
    pub max_size: usize,
    pub default_assignor: Assignor,
    pub migration: MigrationPolicy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Assignor {
    /// Evens out the counts over all topics, and moves as few partitions as that allows.
    Uniform,
    /// Cuts each topic into runs, so that topics of one size are split alike and can be joined.
    Range,
}

impl Assignor {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range]
            .into_iter()
            .find(|assignor| assignor.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }
}

/// Which way a group that has members may change its protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MigrationPolicy {
    Bidirectional,
    Upgrade,
    Downgrade,
    Disabled,
}

impl MigrationPolicy {
    pub fn named(name: &str) -> Self {
        match name {
            "upgrade" => Self::Upgrade,
            "downgrade" => Self::Downgrade,
            "disabled" => Self::Disabled,
            _ => Self::Bidirectional,
        }
    }
}
