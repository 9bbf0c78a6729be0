//! A running pipeline as seen from another thread: its partitions, its lag, and whether it gets
//! anywhere.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use offtake_config::Plan;
use offtake_core::text::span_text;
use offtake_core::{FatalError, Partition, SourcePlan, Store};
use offtake_engine::{
    Activity, Clock, CommitTimes, CommittedOffset, RecentBadRecord, Snapshot, SourceFile, State,
    Status, Stop,
};
use offtake_kafka::{LagMonitor, LagSample};
use parking_lot::Mutex;
use serde::Serialize;

use crate::file_lag;
use crate::periodic::{self, PeriodicTask};

const SAMPLE_EVERY_WHILE_OBSERVED: Duration = Duration::from_secs(2);
const SAMPLE_EVERY: Duration = Duration::from_secs(15);

/// After this long, a sink that has not answered a commit counts as waited for.
const SLOW_COMMIT: Duration = Duration::from_secs(10);

/// Observes a pipeline. Clones share it, and it outlives the run.
#[derive(Clone)]
pub struct Watch {
    pub(crate) shards: Vec<Status>,
    /// For this long a batch and its transaction may stay open by design.
    planned_wait: Duration,
    state: Arc<Mutex<WatchState>>,
    clock: Arc<dyn Clock>,
}

struct WatchState {
    samples: BTreeMap<Partition, LagSample>,
    /// Why the latest try at a sample found out nothing.
    outage: Option<String>,
    is_observed: bool,
    source_was_well_at: Instant,
    /// The pipeline's. Only it knows of records that wait in Kafka.
    stall: StallTimer,
    /// One for each shard, so that the commits of the others do not hide one that is stuck.
    shard_stalls: Vec<StallTimer>,
}

/// Measures the time since something last committed, or had nothing to do.
#[derive(Clone, Copy)]
struct StallTimer {
    commits: u64,
    was_well_at: Instant,
}

impl StallTimer {
    fn update(&mut self, commits: u64, is_idle: bool, now: Instant) -> Duration {
        if is_idle || commits != self.commits {
            *self = Self {
                commits,
                was_well_at: now,
            };
        }
        now.saturating_duration_since(self.was_well_at)
    }
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Observation {
    #[serde(flatten)]
    pub snapshot: Snapshot,
    /// In offsets, or in bytes for a file source. Unlike the snapshot's, this grows while the sink
    /// is blocked, and after the pipeline has failed. It is unknown while Kafka does not
    /// answer.
    pub lag: Option<u64>,
    /// The worst of the partitions, as is the next.
    pub lag_seconds: Option<f64>,
    pub retention_seconds_left: Option<f64>,
    /// For how long it has had work or an error, and has committed nothing.
    pub stalled_seconds: f64,
    /// For how long the source has been waited for. A missing topic counts, though others may be
    /// read.
    pub source_waiting_seconds: f64,
    pub partitions: Vec<PartitionProgress>,
    pub commit_times: CommitTimes,
    /// The newest first.
    pub bad_records: Vec<RecentBadRecord>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PartitionProgress {
    pub topic: String,
    pub partition: i32,
    /// For a file source, the file. The position and the lag are then in bytes.
    pub file: Option<String>,
    pub position: i64,
    pub end: Option<i64>,
    pub lag: Option<u64>,
    /// The age of the oldest record that is not committed.
    pub lag_seconds: Option<f64>,
    /// Until retention may delete that record, should the pipeline stand still.
    pub retention_seconds_left: Option<f64>,
}

/// Ends the lag monitor when it is dropped.
pub(crate) struct MonitorGuard(Option<Stop>);

impl MonitorGuard {
    /// Lets it go on for as long as someone holds the watch.
    pub fn keep_running(mut self) {
        self.0 = None;
    }
}

impl Drop for MonitorGuard {
    fn drop(&mut self) {
        if let Some(stop) = &self.0 {
            stop.request();
        }
    }
}

fn activity(shards: &[Status]) -> Activity {
    let shards = shards
        .iter()
        .map(|shard| shard.activity(|activity| activity.clone()));
    shards.reduce(Activity::merged).unwrap_or_default()
}

/// Samples until `stop`, or until the watch is gone.
struct LagSampler {
    source: SourcePlan,
    shards: Vec<Status>,
    state: Weak<Mutex<WatchState>>,
    stop: Stop,
    span: tracing::Span,
    monitor: Option<LagMonitor>,
    sampled_at: Option<Instant>,
}

impl PeriodicTask for LagSampler {
    fn has_ended(&self) -> bool {
        self.stop.is_requested() || self.state.strong_count() == 0
    }

    fn is_due(&mut self) -> bool {
        let state = self.state.upgrade();
        let interval = if state.is_some_and(|state| state.lock().is_observed) {
            SAMPLE_EVERY_WHILE_OBSERVED
        } else if self.source.store == Store::None || !self.source.settings.is_kafka() {
            // Only saved positions in Kafka can fall behind its retention, which is warned of.
            return false;
        } else {
            SAMPLE_EVERY
        };
        self.sampled_at.is_none_or(|at| at.elapsed() >= interval)
    }

    fn run(&mut self) {
        let _entered = self.span.enter();
        let Some(state) = self.state.upgrade() else {
            return;
        };
        let committed = activity(&self.shards).committed;
        if committed.is_empty() {
            state.lock().outage = None;
            return;
        }
        self.sampled_at = Some(Instant::now());
        if !self.source.settings.is_kafka() {
            return self.shards.iter().for_each(file_lag::sample_lengths);
        }
        if self.monitor.is_none() {
            self.monitor = LagMonitor::new(&self.source, &self.stop).ok();
        }
        let Some(monitor) = &mut self.monitor else {
            return;
        };
        let sampled = monitor
            .sample(&committed)
            .map_err(|error| FatalError::from(error).message());
        // Another monitor may have taken its place.
        if self.stop.is_requested() {
            return;
        }
        let state = &mut *state.lock();
        state.outage = sampled.as_ref().err().cloned();
        state.samples = sampled.unwrap_or_default();
    }
}

impl PartitionProgress {
    fn new(partition: Partition, committed: CommittedOffset, sample: Option<&LagSample>) -> Self {
        let end = sample.map(|sample| sample.end.max(committed.position));
        let margin = sample.and_then(|sample| sample.margin(committed));
        Self {
            topic: partition.topic,
            partition: partition.number,
            file: None,
            position: committed.position,
            end,
            lag: end.map(|end| end.abs_diff(committed.position)),
            lag_seconds: sample.and_then(|sample| sample.lag_seconds(committed)),
            retention_seconds_left: margin
                .map(|margin| margin.seconds_left)
                .filter(|left| left.is_finite()),
        }
    }

    fn of_file(partition: Partition, committed: CommittedOffset, file: &SourceFile) -> Self {
        Self {
            file: Some(file.name()),
            lag: Some(file.bytes_after(committed.position)),
            ..Self::new(partition, committed, None)
        }
    }
}

impl Watch {
    pub(crate) fn new(shards: usize, planned_wait: Duration, clock: Arc<dyn Clock>) -> Self {
        let stall = StallTimer {
            commits: 0,
            was_well_at: clock.now(),
        };
        let state = WatchState {
            samples: BTreeMap::new(),
            outage: None,
            is_observed: false,
            source_was_well_at: clock.now(),
            stall,
            shard_stalls: vec![stall; shards],
        };
        let shards = (0..shards).map(|_| Status::default()).collect();
        Self {
            shards,
            planned_wait,
            state: Arc::new(Mutex::new(state)),
            clock,
        }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.shards
            .iter()
            .map(Status::snapshot)
            .reduce(Snapshot::merged)
            .unwrap_or_default()
    }

    /// Whether a server is waited for, if only to sample the lag.
    pub(crate) fn is_waiting(&self) -> bool {
        matches!(self.snapshot().state, State::Waiting(_)) || self.state.lock().outage.is_some()
    }

    /// Has the ends of the partitions sampled on a thread that nobody waits for.
    pub(crate) fn start_lag_monitor(&self, plan: &Plan) -> MonitorGuard {
        let stop = Stop::default();
        periodic::add(LagSampler {
            source: plan.source_plan(),
            shards: self.shards.clone(),
            state: Arc::downgrade(&self.state),
            stop: stop.clone(),
            span: tracing::Span::current(),
            monitor: None,
            sampled_at: None,
        });
        MonitorGuard(Some(stop))
    }

    /// Cheap enough for several calls a second. `stalled_seconds` is as fine as the calls are
    /// frequent.
    pub fn observe(&self) -> Observation {
        let activity = activity(&self.shards);
        let state = &mut *self.state.lock();
        state.is_observed = true;
        let snapshot = self.snapshot_with_outages(state, &activity);
        if !matches!(snapshot.source, State::Waiting(_)) {
            state.source_was_well_at = self.clock.now();
        }
        let is_standby = matches!(snapshot.state, State::Standby(_));
        let mut partitions = Vec::new();
        if !is_standby {
            for (partition, committed) in activity.committed {
                let sample = state.samples.get(&partition);
                partitions.push(match activity.files.get(&partition) {
                    Some(file) => PartitionProgress::of_file(partition, committed, file),
                    None => PartitionProgress::new(partition, committed, sample),
                });
            }
        }
        let sampled_lag = partitions
            .iter()
            .filter_map(|each| each.lag)
            .reduce(u64::saturating_add);
        // A file's last line may stay unfinished for any time, so its lag need not be work.
        let kafka_lag = sampled_lag.filter(|_| activity.files.is_empty());
        let is_lag_known = !is_standby && state.outage.is_none();
        Observation {
            lag: if is_lag_known {
                sampled_lag.max(snapshot.lag())
            } else {
                None
            },
            lag_seconds: partitions
                .iter()
                .filter_map(|each| each.lag_seconds)
                .reduce(f64::max),
            retention_seconds_left: partitions
                .iter()
                .filter_map(|each| each.retention_seconds_left)
                .reduce(f64::min),
            stalled_seconds: self.stalled_for(state, &snapshot, kafka_lag).as_secs_f64(),
            source_waiting_seconds: self.clock.since(state.source_was_well_at).as_secs_f64(),
            snapshot,
            partitions,
            commit_times: activity.commit_times,
            bad_records: activity.bad_records.into(),
        }
    }

    /// Adds what the engine cannot say itself, since one that is held up at one end does not look
    /// at the other.
    fn snapshot_with_outages(&self, state: &WatchState, activity: &Activity) -> Snapshot {
        let mut snapshot = self.snapshot();
        if snapshot.source == State::Running
            && let Some(why) = &state.outage
        {
            snapshot.source = State::Waiting(why.clone());
        }
        let committing_for = activity
            .committing_since
            .map_or(Duration::ZERO, |since| self.clock.since(since));
        if snapshot.sink == State::Running && committing_for >= SLOW_COMMIT {
            let taken = span_text(committing_for.as_secs() as f64);
            snapshot.sink =
                State::Waiting(format!("the sink has not answered a commit for {taken}"));
        }
        snapshot.state = snapshot.sink.clone().graver(snapshot.source.clone());
        snapshot
    }

    fn stalled_for(
        &self,
        state: &mut WatchState,
        snapshot: &Snapshot,
        kafka_lag: Option<u64>,
    ) -> Duration {
        let now = self.clock.now();
        let has_work = snapshot.in_flight > 0 || kafka_lag > Some(0);
        let is_idle = match snapshot.state {
            State::Standby(_) => true,
            State::Running => !has_work,
            _ => false,
        };
        let mut stalled = state.stall.update(snapshot.counters.commits, is_idle, now);
        for (timer, shard) in state
            .shard_stalls
            .iter_mut()
            .zip(self.shards.iter().map(Status::snapshot))
        {
            let is_idle = shard.in_flight == 0 && !matches!(shard.state, State::Waiting(_));
            stalled = stalled.max(timer.update(shard.counters.commits, is_idle, now));
        }
        if snapshot.state == State::Running {
            stalled.saturating_sub(self.planned_wait)
        } else {
            stalled
        }
    }
}

#[cfg(test)]
mod tests {
    use offtake_engine::SimulatedClock;

    use super::*;

    fn running(shards: usize) -> (Watch, Arc<SimulatedClock>) {
        let clock = Arc::new(SimulatedClock::default());
        let watch = Watch::new(shards, Duration::from_secs(1), clock.clone());
        watch
            .shards
            .iter()
            .for_each(|shard| shard.set_state(State::Running));
        (watch, clock)
    }

    fn stalled_after(watch: &Watch, clock: &SimulatedClock, seconds: u64) -> f64 {
        clock.advance(Duration::from_secs(seconds));
        watch.observe().stalled_seconds
    }

    #[test]
    fn a_stall_is_time_with_work_and_without_a_commit() {
        let (watch, clock) = running(1);
        assert_eq!(stalled_after(&watch, &clock, 3600), 0.0);
        watch.shards[0].update(|snapshot| snapshot.in_flight = 5);
        assert_eq!(stalled_after(&watch, &clock, 31), 30.0);
        watch.shards[0].update(|snapshot| snapshot.counters.commits += 1);
        assert_eq!(stalled_after(&watch, &clock, 1), 0.0);
        watch.shards[0].set_state(State::Waiting("down".into()));
        assert_eq!(stalled_after(&watch, &clock, 7), 7.0);
    }

    #[test]
    fn the_commits_of_one_shard_do_not_hide_that_another_is_stuck() {
        let (watch, clock) = running(2);
        watch
            .shards
            .iter()
            .for_each(|shard| shard.update(|snapshot| snapshot.in_flight = 5));
        for round in 1..=6 {
            watch.shards[0].update(|snapshot| snapshot.counters.commits += 1);
            assert_eq!(stalled_after(&watch, &clock, 10), f64::from(round * 10 - 1));
        }
    }

    #[test]
    fn a_commit_without_an_answer_turns_into_a_wait_and_a_standby_never_stalls() {
        let (watch, clock) = running(1);
        watch.shards[0].activity(|activity| activity.committing_since = Some(clock.now()));
        clock.advance(SLOW_COMMIT - Duration::from_millis(1));
        assert_eq!(watch.observe().snapshot.state, State::Running);
        clock.advance(Duration::from_millis(1));
        assert_eq!(
            watch.observe().snapshot.state,
            State::Waiting("the sink has not answered a commit for 10 s".into())
        );
        watch.shards[0].set_state(State::Standby("another instance".into()));
        assert_eq!(
            (stalled_after(&watch, &clock, 3600), watch.observe().lag),
            (0.0, None)
        );
    }
}
