//! Membership of a consumer group, kept up by a thread that nothing downstream can block.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use offtake_core::{FatalError, Partition, SourceSettings};
use offtake_engine::{ConnectorError, Outcome, Stop};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::ffi::{Client, GroupEvent, Rebalance};
use crate::properties;

/// How long joining may take before it is reported as a wait.
const QUIET_JOIN: Duration = Duration::from_secs(10);
/// The longest that a revocation waits for batches in flight. Fencing makes it safe not to wait at
/// all.
const MAX_DRAIN: Duration = Duration::from_secs(10);

#[derive(Default)]
struct MemberState {
    topics: Vec<String>,
    assigned: BTreeSet<Partition>,
    /// Whether `assigned` is the group's decision, not the empty assignment during a rebalance.
    is_settled: bool,
    /// Whether the pipeline works on the assignment that it took last.
    in_use: bool,
    /// Whether the assignment has changed since it was taken.
    has_changed: bool,
    /// Whether partitions have been revoked since it was taken.
    was_revoked: bool,
    /// When a pending revocation goes ahead regardless.
    drain_until: Option<Instant>,
    error: Option<String>,
    is_leaving: bool,
}

/// What the member's thread shares with the source and with whoever commits offsets.
pub(crate) struct ConsumerMembership {
    pub client: Client,
    group: String,
    state: Mutex<MemberState>,
    changed: Condvar,
}

/// Owns the thread that polls the group.
pub(crate) struct MemberThread {
    pub membership: Arc<ConsumerMembership>,
    thread: Option<JoinHandle<()>>,
}

impl MemberThread {
    pub fn new(settings: &SourceSettings, pipeline: &str) -> Result<Self, FatalError> {
        let membership = Arc::new(ConsumerMembership {
            client: Client::new(&properties::for_membership(settings, pipeline))?.into_member(),
            group: settings.group.clone().unwrap_or_default(),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let drain = (properties::rebalance_timeout(settings) / 2).min(MAX_DRAIN);
        let (shared, span) = (membership.clone(), tracing::Span::current());
        Ok(Self {
            membership,
            thread: Some(std::thread::spawn(move || {
                span.in_scope(|| shared.poll_group(drain))
            })),
        })
    }
}

impl Drop for MemberThread {
    fn drop(&mut self) {
        self.membership.state().is_leaving = true;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl ConsumerMembership {
    fn state(&self) -> MutexGuard<'_, MemberState> {
        self.state.lock()
    }

    fn poll_group(&self, drain: Duration) {
        loop {
            let is_draining = self.state().drain_until.is_some();
            let event = self
                .client
                .group_event(Duration::from_millis(if is_draining { 5 } else { 200 }));
            let mut state = self.state();
            match event {
                Some(GroupEvent::Assigned(partitions)) => {
                    state.has_changed |= !partitions.is_empty() || !state.is_settled;
                    state.assigned.extend(partitions);
                    state.is_settled = true;
                    state.error = None;
                    self.client.acknowledge(Rebalance::Assign);
                }
                Some(GroupEvent::Revoked { partitions, lost }) => {
                    if lost {
                        tracing::warn!(
                            "group {} has dropped this instance; joining it again",
                            self.group
                        );
                    }
                    state
                        .assigned
                        .retain(|partition| !partitions.contains(partition));
                    state.is_settled &= !lost && self.client.is_cooperative();
                    state.has_changed = true;
                    state.drain_until =
                        Some(Instant::now() + if lost { Duration::ZERO } else { drain });
                }
                Some(GroupEvent::Error(error)) => state.error = Some(error.text),
                None => {}
            }
            if state
                .drain_until
                .is_some_and(|until| !state.in_use || state.is_leaving || Instant::now() >= until)
            {
                state.drain_until = None;
                state.was_revoked = true;
                self.client.acknowledge(Rebalance::Revoke);
            }
            self.changed.notify_all();
            if state.is_leaving {
                return;
            }
        }
    }

    /// Waits for the group's decision on `topics`, and holds rebalances up until
    /// [`Self::release_assignment`].
    pub fn take_assignment(
        &self,
        topics: Vec<String>,
        stop: &Stop,
    ) -> Outcome<BTreeSet<Partition>> {
        let mut state = self.state();
        state.in_use = false;
        if state.topics != topics {
            self.client.subscribe(&topics).map_err(|error| {
                ConnectorError::Retry(format!("cannot join group {}: {}", self.group, error.text))
            })?;
            state.topics = topics;
        }
        let started = Instant::now();
        while !state.topics.is_empty() && (!state.is_settled || state.drain_until.is_some()) {
            self.check_alive()?;
            if started.elapsed() >= QUIET_JOIN || stop.is_requested() {
                let why = state
                    .error
                    .as_deref()
                    .unwrap_or("it waits for a member that is slow or gone");
                return Err(ConnectorError::Retry(format!(
                    "group {} has not shared out its partitions yet: {why}",
                    self.group
                )));
            }
            self.changed
                .wait_for(&mut state, Duration::from_millis(100));
        }
        state.in_use = true;
        state.has_changed = false;
        state.was_revoked = false;
        Ok(state.assigned.clone())
    }

    pub fn has_joined(&self) -> bool {
        !self.state().topics.is_empty()
    }

    /// Until the next [`Self::take_assignment`].
    pub fn leave(&self) {
        let mut state = self.state();
        state.in_use = false;
        if state.topics.is_empty() {
            return;
        }
        let unsubscribed = self.client.subscribe(&[]);
        if unsubscribed.is_ok() {
            state.topics.clear();
        }
    }

    /// Lets a pending revocation go ahead.
    pub fn release_assignment(&self) {
        self.state().in_use = false;
    }

    pub fn has_changed(&self) -> bool {
        self.state().has_changed
    }

    /// Whether partitions of the assignment that was taken last may be someone else's by now.
    pub fn was_revoked(&self) -> bool {
        self.state().was_revoked
    }

    pub fn check_alive(&self) -> Result<(), FatalError> {
        let Some(why) = self.client.fatal_error() else {
            return Ok(());
        };
        // Kafka denies that a classic group exists to the newer protocol, if it cannot convert it.
        let remedy = if why.contains("group id does not exist") {
            "Stop all instances on the classic protocol before the first one with `group.protocol: \
             consumer`"
        } else {
            "With `group.instance.id`, each instance needs its own"
        };
        Err(FatalError::failed(format!(
            "group {} refuses this instance: {why}. {remedy}",
            self.group
        )))
    }
}
