//! What follows from an error that is not about the records: a pause and another try, or the end of
//! the session.

use std::sync::Arc;
use std::time::Duration;

use offtake_core::FatalError;

use crate::status::Side;
use crate::{Clock, ConnectorError, Reminder, State, Status, Stop};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Why a session was cut short.
#[derive(Debug, PartialEq)]
pub(crate) enum SessionEnd {
    /// What is in flight is stale. A new session reads it again.
    Restart,
    /// A stop was requested while a server was down, or the output was closed. The run ends without
    /// an error.
    Abandon,
    Fail(FatalError),
}

impl From<FatalError> for SessionEnd {
    fn from(error: FatalError) -> Self {
        Self::Fail(error)
    }
}

/// Pauses between tries, each twice as long as the last. It logs a reason when that is new, and
/// every so often after.
pub(crate) struct Backoff {
    status: Status,
    stop: Stop,
    clock: Arc<dyn Clock>,
    pause: Duration,
    /// What was logged last, while the wait lasts.
    logged: Option<(State, Reminder)>,
}

impl Backoff {
    pub fn new(status: &Status, stop: &Stop, clock: &Arc<dyn Clock>) -> Self {
        Self {
            status: status.clone(),
            stop: stop.clone(),
            clock: clock.clone(),
            pause: FIRST_PAUSE,
            logged: None,
        }
    }

    /// Pauses after an error that may pass, so that the caller can try again. Any other ends the
    /// session.
    pub fn pause_after(&mut self, error: ConnectorError) -> Result<(), SessionEnd> {
        match error {
            ConnectorError::SourceRetry(why) => self.wait(Side::Source, State::Waiting(why)),
            ConnectorError::Retry(why)
            | ConnectorError::TimedOut(why)
            | ConnectorError::Refused(why)
            | ConnectorError::Undecided(why) => self.wait(Side::Sink, State::Waiting(why)),
            ConnectorError::OutcomeUnknown(why) => self.wait(
                Side::Sink,
                State::Waiting(format!("the outcome of a commit is unknown: {why}")),
            ),
            ConnectorError::Standby(owner) => self.wait(Side::Sink, State::Standby(owner)),
            ConnectorError::Fenced => {
                tracing::warn!(
                    "fenced: another instance or a reset has taken the positions; reading them \
                     again"
                );
                Err(SessionEnd::Restart)
            }
            ConnectorError::SchemaChanged => Err(SessionEnd::Restart),
            ConnectorError::OutputClosed => Err(SessionEnd::Abandon),
            ConnectorError::Fatal(_) | ConnectorError::BadRecords(_) => {
                Err(SessionEnd::Fail(error.into()))
            }
        }
    }

    /// Notes that a try has worked.
    pub fn reset(&mut self) {
        self.pause = FIRST_PAUSE;
        let Some((state, _)) = self.logged.take() else {
            return;
        };
        match state {
            State::Standby(_) => tracing::info!("taking over"),
            _ => tracing::info!("going on"),
        }
        self.status.set_state(State::Running);
    }

    fn wait(&mut self, side: Side, state: State) -> Result<(), SessionEnd> {
        self.check_stop()?;
        self.log(&state);
        if matches!(state, State::Waiting(_)) {
            self.status
                .update(|snapshot| snapshot.counters.retries += 1);
        }
        self.status.set_waiting(side, state);
        self.clock.sleep(self.pause, &self.stop);
        self.pause = (self.pause * 2).min(MAX_PAUSE);
        self.check_stop()
    }

    fn check_stop(&self) -> Result<(), SessionEnd> {
        if self.stop.is_requested() {
            Err(SessionEnd::Abandon)
        } else {
            Ok(())
        }
    }

    fn log(&mut self, state: &State) {
        let now = self.clock.now();
        let is_new = self
            .logged
            .as_ref()
            .is_none_or(|(logged, _)| logged != state);
        let is_due = self
            .logged
            .as_ref()
            .is_some_and(|(_, reminder)| reminder.is_due(now));
        match state {
            State::Standby(why) if is_new => tracing::info!("standing by: {why}"),
            State::Waiting(why) if is_new || is_due => tracing::warn!("waiting: {why}"),
            _ => return,
        }
        self.logged = Some((state.clone(), Reminder::given(now)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SimulatedClock;

    fn backoff() -> (Backoff, Arc<SimulatedClock>) {
        let clock = Arc::new(SimulatedClock::default());
        (
            Backoff::new(
                &Status::default(),
                &Stop::default(),
                &(clock.clone() as Arc<dyn Clock>),
            ),
            clock,
        )
    }

    fn pause_ms(backoff: &mut Backoff, clock: &SimulatedClock) -> u128 {
        let before = clock.elapsed();
        assert_eq!(
            backoff.pause_after(ConnectorError::Retry("down".into())),
            Ok(())
        );
        (clock.elapsed() - before).as_millis()
    }

    #[test]
    fn pauses_double_up_to_two_seconds_and_begin_anew_after_a_success() {
        let (mut backoff, clock) = backoff();
        let pauses: Vec<_> = (0..8).map(|_| pause_ms(&mut backoff, &clock)).collect();
        assert_eq!(pauses, [50, 100, 200, 400, 800, 1600, 2000, 2000]);
        let snapshot = backoff.status.snapshot();
        assert_eq!(
            (snapshot.sink, snapshot.counters.retries),
            (State::Waiting("down".into()), 8)
        );
        backoff.reset();
        assert_eq!(backoff.status.snapshot().state, State::Running);
        assert_eq!(pause_ms(&mut backoff, &clock), 50);
    }

    #[test]
    fn a_long_wait_is_logged_every_thirty_seconds() {
        let (mut backoff, clock) = backoff();
        let mut logged_at = Vec::new();
        while clock.elapsed() < Duration::from_secs(100) {
            let (now, seconds) = (clock.now(), clock.elapsed().as_secs());
            let was_due = backoff
                .logged
                .as_ref()
                .is_none_or(|(_, reminder)| reminder.is_due(now));
            pause_ms(&mut backoff, &clock);
            assert!(
                backoff
                    .logged
                    .as_ref()
                    .is_some_and(|(_, reminder)| !reminder.is_due(now))
            );
            if was_due {
                logged_at.push(seconds);
            }
        }
        assert_eq!(logged_at, [0, 31, 61, 91]);
    }

    #[test]
    fn standing_by_is_no_retry_and_a_stop_ends_any_wait() {
        let (mut backoff, clock) = backoff();
        assert_eq!(
            backoff.pause_after(ConnectorError::Standby("other".into())),
            Ok(())
        );
        let snapshot = backoff.status.snapshot();
        assert_eq!(
            (snapshot.state, snapshot.counters.retries),
            (State::Standby("other".into()), 0)
        );
        backoff.stop.request();
        let before = clock.elapsed();
        assert_eq!(
            backoff.pause_after(ConnectorError::Retry("down".into())),
            Err(SessionEnd::Abandon)
        );
        assert_eq!(clock.elapsed(), before);
    }
}
