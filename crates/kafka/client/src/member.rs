//! Membership of a consumer group, kept up by a thread that nothing downstream can block.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use offtake_core::{FatalError, Partition, SourceSettings};
use offtake_engine::{ConnectorError, Outcome, Stop};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::ffi::{Client, GroupEvent};
use crate::properties;

/// How long joining may take before it is reported as a wait.
const QUIET_JOIN: Duration = Duration::from_secs(10);
/// The longest that a revocation waits for batches in flight. Fencing makes it safe not to wait at all.
const MAX_DRAIN: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Standing {
    topics: Vec<String>,
    assigned: BTreeSet<Partition>,
    /// Whether `assigned` is the group's decision, not the void in the midst of a rebalance.
    is_settled: bool,
    /// Whether the pipeline works on the assignment that it took last.
    in_use: bool,
    /// Whether the assignment has changed since it was taken.
    has_changed: bool,
    /// Whether partitions have been given up since it was taken.
    has_let_go: bool,
    /// When a pending revocation goes ahead regardless.
    drain_until: Option<Instant>,
    error: Option<String>,
    is_leaving: bool,
}

pub(crate) struct Membership {
    pub client: Client,
    group: String,
    standing: Mutex<Standing>,
    changed: Condvar,
}

pub(crate) struct Member {
    pub membership: Arc<Membership>,
    thread: Option<JoinHandle<()>>,
}

impl Member {
    pub fn new(settings: &SourceSettings, pipeline: &str) -> Result<Self, FatalError> {
        let membership = Arc::new(Membership {
            client: Client::new(&properties::for_membership(settings, pipeline))?.into_member(),
            group: settings.group.clone().unwrap_or_default(),
            standing: Mutex::default(),
            changed: Condvar::new(),
        });
        let drain = (properties::rebalance_timeout(settings) / 2).min(MAX_DRAIN);
        let (shared, span) = (membership.clone(), tracing::Span::current());
        Ok(Self { membership, thread: Some(std::thread::spawn(move || span.in_scope(|| shared.attend(drain)))) })
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.membership.standing().is_leaving = true;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Membership {
    fn standing(&self) -> MutexGuard<'_, Standing> {
        self.standing.lock()
    }

    fn attend(&self, drain: Duration) {
        loop {
            let is_draining = self.standing().drain_until.is_some();
            let event = self.client.group_event(Duration::from_millis(if is_draining { 5 } else { 200 }));
            let mut standing = self.standing();
            match event {
                Some(GroupEvent::Assigned(partitions)) => {
                    standing.has_changed |= !partitions.is_empty() || !standing.is_settled;
                    standing.assigned.extend(partitions);
                    (standing.is_settled, standing.error) = (true, None);
                    self.client.acknowledge(true);
                }
                Some(GroupEvent::Revoked { partitions, lost }) => {
                    if lost {
                        tracing::warn!("group {} has dropped this instance; joining it again", self.group);
                    }
                    standing.assigned.retain(|partition| !partitions.contains(partition));
                    standing.is_settled &= !lost && self.client.is_cooperative();
                    standing.has_changed = true;
                    standing.drain_until = Some(Instant::now() + if lost { Duration::ZERO } else { drain });
                }
                Some(GroupEvent::Error(error)) => standing.error = Some(error.text),
                None => {}
            }
            if standing
                .drain_until
                .is_some_and(|until| !standing.in_use || standing.is_leaving || Instant::now() >= until)
            {
                (standing.drain_until, standing.has_let_go) = (None, true);
                self.client.acknowledge(false);
            }
            self.changed.notify_all();
            if standing.is_leaving {
                return;
            }
        }
    }

    /// Waits for the group's decision on `topics`, and holds rebalances up until [`Self::finish`].
    pub fn take_assignment(&self, topics: Vec<String>, stop: &Stop) -> Outcome<BTreeSet<Partition>> {
        let mut standing = self.standing();
        standing.in_use = false;
        if standing.topics != topics {
            self.client
                .subscribe(&topics)
                .map_err(|error| ConnectorError::Retry(format!("cannot join group {}: {}", self.group, error.text)))?;
            standing.topics = topics;
        }
        let started = Instant::now();
        while !standing.topics.is_empty() && (!standing.is_settled || standing.drain_until.is_some()) {
            self.check_alive()?;
            if started.elapsed() >= QUIET_JOIN || stop.is_requested() {
                let why = standing.error.as_deref().unwrap_or("it waits for a member that is slow or gone");
                return Err(ConnectorError::Retry(format!(
                    "group {} has not shared out its partitions yet: {why}",
                    self.group
                )));
            }
            self.changed.wait_for(&mut standing, Duration::from_millis(100));
        }
        (standing.in_use, standing.has_changed, standing.has_let_go) = (true, false, false);
        Ok(standing.assigned.clone())
    }

    pub fn has_joined(&self) -> bool {
        !self.standing().topics.is_empty()
    }

    /// Until the next [`Self::take_assignment`].
    pub fn leave(&self) {
        let mut standing = self.standing();
        standing.in_use = false;
        if !standing.topics.is_empty() && self.client.subscribe(&[]).is_ok() {
            standing.topics.clear();
        }
    }

    pub fn finish(&self) {
        self.standing().in_use = false;
    }

    pub fn has_changed(&self) -> bool {
        self.standing().has_changed
    }

    /// Whether partitions of the assignment that was taken last may be someone else's by now.
    pub fn has_let_go(&self) -> bool {
        self.standing().has_let_go
    }

    pub fn check_alive(&self) -> Result<(), FatalError> {
        self.client.fatal_error().map_or(Ok(()), |why| {
            // Kafka denies that a classic group exists to the newer protocol, if it cannot convert it.
            let remedy = match why.contains("group id does not exist") {
                true => {
                    "Stop all instances on the classic protocol before the first one with `group.protocol: consumer`"
                }
                false => "With `group.instance.id`, each instance needs its own",
            };
            Err(FatalError::failed(format!("group {} refuses this instance: {why}. {remedy}", self.group)))
        })
    }
}
