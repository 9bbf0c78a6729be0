use std::time::{Duration, Instant};

use crate::status::Side;
use crate::{State, Status, Stop};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);
const REMINDER: Duration = Duration::from_secs(30);

/// Waits out trouble, saying why when the reason is new and every so often after.
pub(crate) struct Backoff {
    status: Status,
    stop: Stop,
    pause: Duration,
    said: Option<(State, Instant)>,
}

impl Backoff {
    pub fn new(status: &Status, stop: &Stop) -> Self {
        Self { status: status.clone(), stop: stop.clone(), pause: FIRST_PAUSE, said: None }
    }

    /// Returns false if the wait ended in a request to stop.
    pub fn wait(&mut self, side: Side, state: State) -> bool {
        if self.stop.is_requested() {
            return false;
        }
        let is_new = self.said.as_ref().is_none_or(|(said, _)| *said != state);
        let is_due = self.said.as_ref().is_some_and(|(_, at)| at.elapsed() >= REMINDER);
        match &state {
            State::Standby(why) if is_new => tracing::info!("standing by: {why}"),
            State::Waiting(why) if is_new || is_due => tracing::warn!("waiting: {why}"),
            _ => {}
        }
        if is_new || is_due {
            self.said = Some((state.clone(), Instant::now()));
        }
        self.status.update(|snapshot| {
            snapshot.counters.retries += u64::from(matches!(state, State::Waiting(_)));
        });
        self.status.set_waiting(side, state);
        let pause = self.pause;
        self.pause = (pause * 2).min(MAX_PAUSE);
        !self.stop.sleep(pause)
    }

    /// Notes that a step has worked.
    pub fn reset(&mut self) {
        self.pause = FIRST_PAUSE;
        if let Some((state, _)) = self.said.take() {
            tracing::info!("{}", if matches!(state, State::Standby(_)) { "taking over" } else { "going on" });
            self.status.set_state(State::Running);
        }
    }
}
