//! Rotated passwords, keys and certificates. When a pipeline waits for a server and a file of its
//! logins has changed, its engines end, and new ones go on in their place with what the file holds
//! now. So no source or sink has to know of this.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use offtake_config::{Plan, Severity};
use offtake_core::text::printable;
use offtake_core::{ErrorKind, FatalError};
use offtake_engine::{Reminder, Snapshot, State, Stop};

use crate::Watch;
use crate::file::PipelineText;
use crate::periodic::{self, PeriodicTask};

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(2);

/// Whether new engines follow those that end so.
pub(crate) type ShouldRestart<'a> = &'a (dyn Fn(&Result<(), FatalError>) -> bool + Sync);

/// One run's.
pub(crate) struct Rotation<'a> {
    text: Arc<PipelineText>,
    watch: &'a Watch,
    stop: &'a Stop,
    has_rotated: bool,
    /// The refusal that was logged last, since the last rotation.
    logged: Option<(State, Reminder)>,
}

/// Ends the engines of a waiting pipeline once a file has changed.
struct ChangeMonitor {
    text: Arc<PipelineText>,
    watch: Watch,
    engines: Stop,
    has_seen_change: Arc<AtomicBool>,
}

impl PeriodicTask for ChangeMonitor {
    fn has_ended(&self) -> bool {
        self.engines.is_requested()
    }

    fn is_due(&mut self) -> bool {
        self.watch.is_waiting()
    }

    fn run(&mut self) {
        if !self.text.included.changed().is_empty() {
            self.has_seen_change.store(true, SeqCst);
            self.engines.request();
        }
    }
}

impl<'a> Rotation<'a> {
    pub fn new(text: Arc<PipelineText>, watch: &'a Watch, stop: &'a Stop) -> Self {
        Self {
            text,
            watch,
            stop,
            has_rotated: false,
            logged: None,
        }
    }

    /// Calls `run_engines` until that ends for a reason that no new login could mend.
    pub fn run(
        mut self,
        plan: &mut Plan,
        mut run_engines: impl FnMut(&Plan, &Stop, ShouldRestart<'_>) -> Result<(), FatalError>,
    ) -> Result<(), FatalError> {
        loop {
            let (engines, has_seen_change) = (self.stop.child(), Arc::<AtomicBool>::default());
            periodic::add(ChangeMonitor {
                text: self.text.clone(),
                watch: self.watch.clone(),
                engines: engines.clone(),
                has_seen_change: has_seen_change.clone(),
            });
            let should_restart = |ended: &Result<(), FatalError>| {
                let was_cut_short = has_seen_change.load(SeqCst) && !self.stop.is_requested();
                match ended {
                    Ok(()) => was_cut_short,
                    Err(error) if error.is_of_login() && self.may_be_mended() => true,
                    // The next engines meet it too, unless it came of ending these.
                    Err(error) => was_cut_short && error.kind() == ErrorKind::Failed,
                }
            };
            let ended = run_engines(plan, &engines, &should_restart);
            engines.request();
            if !should_restart(&ended) {
                return ended;
            }
            match ended {
                Ok(()) => {}
                Err(error) if error.is_of_login() => self.wait_out(&error),
                Err(error) => tracing::warn!("{error}"),
            }
            if self.stop.is_requested() {
                return Ok(());
            }
            self.renew_logins(plan);
        }
    }

    /// A login that is refused ends a run only at its start. To new engines, any time is that.
    fn may_be_mended(&self) -> bool {
        self.has_rotated
            || self.watch.snapshot().counters.commits > 0
            || !self.text.included.changed().is_empty()
    }

    fn wait_out(&mut self, error: &FatalError) {
        let (state, now) = (State::Waiting(error.message()), Instant::now());
        let logged = self.logged.as_ref();
        if logged.is_none_or(|(logged, reminder)| *logged != state || reminder.is_due(now)) {
            tracing::warn!("waiting: {error}");
            self.logged = Some((state.clone(), Reminder::given(now)));
        }
        for shard in &self.watch.shards {
            shard.update(|snapshot| {
                snapshot.counters.retries += 1;
                *waiting_side(snapshot) = state.clone();
            });
        }
        self.stop.wait(PAUSE_AFTER_REFUSAL);
    }

    fn renew_logins(&mut self, plan: &mut Plan) {
        let changed = self.text.included.changed();
        if changed.is_empty() {
            return;
        }
        (self.has_rotated, self.logged) = (true, None);
        let text = Arc::make_mut(&mut self.text);
        for path in changed {
            let name = printable(&path.to_string_lossy());
            tracing::info!("connecting again, since {name} has changed");
            text.included.forget(&path);
        }
        let loaded = text.read_again();
        for fault in loaded.diagnostics {
            if fault.severity == Severity::Error {
                tracing::warn!("the logins stay as they were: {}", fault.message);
            }
        }
        if let Some(new) = loaded.plans.into_iter().find(|it| it.name == plan.name) {
            plan.take_logins_from(new);
        }
    }
}

/// An error does not say whose it is, so it counts for the side that has been waiting.
fn waiting_side(snapshot: &mut Snapshot) -> &mut State {
    match snapshot.sink {
        State::Waiting(_) => &mut snapshot.sink,
        _ => &mut snapshot.source,
    }
}
