//! What holds for all pipelines of a supervisor.

use std::time::Duration;

use crate::ResetTarget;

/// Under the ten seconds that container runtimes allow.
const DEFAULT_STOP_TIMEOUT: Duration = Duration::from_secs(8);

/// How a supervisor runs its pipelines.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SupervisorOptions {
    /// Each pipeline stops at the last stable offsets seen at its start, and starts only once the
    /// pipelines that feed it have finished.
    pub until_end: bool,
    /// As `until_end`, but each partition ends before its first record at or after this time, in
    /// milliseconds since 1970.
    pub until_ms: Option<i64>,
    /// Pipelines ignore their saved positions and start here. This applies until the first reload.
    pub start_over: Option<ResetTarget>,
    /// How long a stop waits for the last commits. The default is 8 seconds.
    pub stop_timeout: Duration,
}

impl SupervisorOptions {
    /// Whether the pipelines end by themselves.
    pub fn has_end(&self) -> bool {
        self.until_end || self.until_ms.is_some()
    }
}

impl Default for SupervisorOptions {
    fn default() -> Self {
        Self {
            until_end: false,
            until_ms: None,
            start_over: None,
            stop_timeout: DEFAULT_STOP_TIMEOUT,
        }
    }
}
