//! The signals that long-running commands answer.

use std::ffi::c_int;

use offtake_core::FatalError;
use signal_hook::iterator::Signals;

/// From now on, `signals` no longer end the process.
///
/// A command that writes files includes `SIGXFSZ` and ignores it. Past a limit on file sizes the
/// write then fails, and is handled like a full disk.
pub fn listen(signals: &[c_int]) -> Result<Signals, FatalError> {
    Signals::new(signals)
        .map_err(|error| FatalError::failed(format!("cannot listen for signals: {error}")))
}
