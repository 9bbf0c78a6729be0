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
    /// Pipelines ignore their saved positions and start here. This applies until the first reload.
    pub start_over: Option<ResetTarget>,
    /// How long a stop waits for the last commits. The default is 8 seconds.
    pub stop_timeout: Duration,
}

impl Default for SupervisorOptions {
    fn default() -> Self {
        Self {
            until_end: false,
            start_over: None,
            stop_timeout: DEFAULT_STOP_TIMEOUT,
        }
    }
}
