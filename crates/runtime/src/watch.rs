//! A running pipeline as seen from another thread: its partitions, its lag, and whether it gets anywhere.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use offtake_config::Plan;
use offtake_core::text::span_text;
use offtake_core::{FatalError, Partition, Store};
use offtake_engine::{Activity, CommitTimes, CommittedOffset, RecentBadRecord, Snapshot, State, Status, Stop};
use offtake_kafka::{LagMonitor, LagSample};
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;

const FIRST_LOOK: Duration = Duration::from_secs(1);
/// With and without someone who observes.
const LOOK_EVERY: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(15)];

/// After this long, a sink that has not answered a commit counts as waited for.
const SLOW_COMMIT: Duration = Duration::from_secs(10);

/// Observes a pipeline. Clones share it, and it outlives the run.
#[derive(Clone)]
pub struct Watch {
    pub(crate) shards: Vec<Status>,
    /// For this long a batch may stay open by design.
    batch_wait: Duration,
    seen: Arc<Mutex<Seen>>,
}

struct Seen {
    sightings: BTreeMap<Partition, LagSample>,
    /// Why the latest look found out nothing.
    outage: Option<String>,
    is_observed: bool,
    commits: u64,
    /// When the pipeline was last seen to commit, or to have nothing to do.
    was_well_at: Instant,
    source_was_well_at: Instant,
    /// The same for each shard, with its commits, so that the others' do not hide one that is stuck.
    shards: BTreeMap<usize, (u64, Instant)>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Observation {
    #[serde(flatten)]
    pub snapshot: Snapshot,
    /// In offsets, or in bytes for a file source. Unlike the snapshot's, this grows while the sink is blocked, and
    /// after the pipeline has failed. It is unknown while Kafka does not answer.
    pub lag: Option<u64>,
    /// The worst of the partitions, as is the next.
    pub lag_seconds: Option<f64>,
    pub retention_seconds_left: Option<f64>,
    /// For how long it has had work or trouble, and has committed nothing.
    pub stalled_seconds: f64,
    /// For how long the source has been waited for. A missing topic counts, though others may be read.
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
    pub position: i64,
    pub end: Option<i64>,
    pub lag: Option<u64>,
    /// The age of the oldest record that is not committed.
    pub lag_seconds: Option<f64>,
    /// Until retention may delete that record, should the pipeline stand still.
    pub retention_seconds_left: Option<f64>,
}

/// Ends the looking when it is dropped.
pub(crate) struct Looking(Option<Stop>);

impl Looking {
    /// Lets it go on for as long as someone holds the watch and observes.
    pub fn keep_on(mut self) {
        self.0 = None;
    }
}

impl Drop for Looking {
    fn drop(&mut self) {
        self.0.iter().for_each(Stop::request);
    }
}

fn activity(shards: &[Status]) -> Activity {
    let shards = shards.iter().map(|shard| shard.activity(|activity| activity.clone()));
    shards.reduce(Activity::merged).unwrap_or_default()
}

/// Runs until `stop`, or until the watch is gone.
fn look_at_kafka(plan: &Plan, shards: &[Status], seen: &Weak<Mutex<Seen>>, stop: &Stop) {
    let (mut monitor, mut looked_at) = (None, None::<Instant>);
    while !stop.sleep(FIRST_LOOK) {
        let Some(seen) = seen.upgrade() else { return };
        let is_observed = seen.lock().is_observed;
        let is_due = looked_at.is_none_or(|at| at.elapsed() >= LOOK_EVERY[usize::from(!is_observed)]);
        // Without saved positions, nothing is lost that was promised.
        if !is_due || (!is_observed && plan.store == Store::None) {
            continue;
        }
        let committed = activity(shards).committed;
        if committed.is_empty() {
            seen.lock().outage = None;
            continue;
        }
        looked_at = Some(Instant::now());
        monitor = monitor.or_else(|| LagMonitor::new(&plan.source_plan(), stop).ok());
        let Some(looked) = monitor.as_mut().map(|monitor| monitor.look(&committed)) else { continue };
        let seen = &mut *seen.lock();
        (seen.sightings, seen.outage) = match looked {
            Ok(sightings) => (sightings, None),
            Err(error) => (BTreeMap::new(), Some(FatalError::from(error).message())),
        };
    }
}

impl Watch {
    pub(crate) fn new(plan: &Plan) -> Self {
        let now = Instant::now();
        let seen = Seen {
            sightings: BTreeMap::new(),
            outage: None,
            is_observed: false,
            commits: 0,
            was_well_at: now,
            source_was_well_at: now,
            shards: BTreeMap::new(),
        };
        let shards = (0..plan.source.shard.count).map(|_| Status::default()).collect();
        Self { shards, batch_wait: plan.limits.batch_wait, seen: Arc::new(Mutex::new(seen)) }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.shards.iter().map(Status::snapshot).reduce(Snapshot::merged).unwrap_or_default()
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock()
    }

    /// Looks at Kafka on a thread of its own, which nobody waits for.
    pub(crate) fn start_lag_monitor(&self, plan: &Plan) -> Looking {
        let (plan, shards, seen) = (plan.clone(), self.shards.clone(), Arc::downgrade(&self.seen));
        let (stop, span) = (Stop::default(), tracing::Span::current());
        let looking = Looking(Some(stop.clone()));
        if plan.source.is_kafka() {
            std::thread::spawn(move || span.in_scope(|| look_at_kafka(&plan, &shards, &seen, &stop)));
        }
        looking
    }

    /// Cheap enough for several calls a second. `stalled_seconds` is as fine as the calls are frequent.
    pub fn observe(&self) -> Observation {
        let (mut snapshot, activity) = (self.snapshot(), activity(&self.shards));
        let seen = &mut *self.seen();
        seen.is_observed = true;
        // A pipeline that is held up at one end does not look at the other.
        if let Some(why) = seen.outage.clone().filter(|_| snapshot.source == State::Running) {
            snapshot.source = State::Waiting(why);
        }
        let committing = activity.committing_since.map(|since| since.elapsed()).filter(|&taken| taken >= SLOW_COMMIT);
        if let Some(taken) = committing.filter(|_| snapshot.sink == State::Running) {
            snapshot.sink =
                State::Waiting(format!("the sink has not answered a commit for {}", span_text(taken.as_secs() as f64)));
        }
        snapshot.state = snapshot.sink.clone().graver(snapshot.source.clone());
        if !matches!(snapshot.source, State::Waiting(_)) {
            seen.source_was_well_at = Instant::now();
        }
        let progress = |(partition, standing): (Partition, CommittedOffset)| {
            let sample = seen.sightings.get(&partition);
            let end = sample.map(|sample| sample.end.max(standing.position));
            let margin = sample.and_then(|sample| sample.margin(standing));
            PartitionProgress {
                topic: partition.topic,
                partition: partition.number,
                position: standing.position,
                end,
                lag: end.map(|end| end.abs_diff(standing.position)),
                lag_seconds: sample.and_then(|sample| sample.lag_seconds(standing)),
                retention_seconds_left: margin.map(|margin| margin.seconds_left).filter(|left| left.is_finite()),
            }
        };
        let is_standby = matches!(snapshot.state, State::Standby(_));
        let partitions: Vec<_> = activity.committed.into_iter().filter(|_| !is_standby).map(progress).collect();
        let sighted = partitions.iter().filter_map(|each| each.lag).reduce(u64::saturating_add);
        let lag = sighted.max(snapshot.lag()).filter(|_| !is_standby && seen.outage.is_none());
        // A file's last line may stay unfinished for any time.
        let has_work = snapshot.in_flight > 0 || sighted > Some(0);
        if is_standby || snapshot.counters.commits != seen.commits || (snapshot.state == State::Running && !has_work) {
            (seen.commits, seen.was_well_at) = (snapshot.counters.commits, Instant::now());
        }
        let mut was_well_at = seen.was_well_at;
        for (index, shard) in self.shards.iter().map(Status::snapshot).enumerate() {
            let (now, is_busy) = (
                (shard.counters.commits, Instant::now()),
                shard.in_flight > 0 || matches!(shard.state, State::Waiting(_)),
            );
            let last = seen.shards.entry(index).or_insert(now);
            if !is_busy || last.0 != now.0 {
                *last = now;
            }
            was_well_at = was_well_at.min(last.1);
        }
        let allowance = if snapshot.state == State::Running { self.batch_wait } else { Duration::ZERO };
        Observation {
            lag,
            lag_seconds: partitions.iter().filter_map(|each| each.lag_seconds).reduce(f64::max),
            retention_seconds_left: partitions.iter().filter_map(|each| each.retention_seconds_left).reduce(f64::min),
            stalled_seconds: was_well_at.elapsed().saturating_sub(allowance).as_secs_f64(),
            source_waiting_seconds: seen.source_was_well_at.elapsed().as_secs_f64(),
            snapshot,
            partitions,
            commit_times: activity.commit_times,
            bad_records: activity.bad_records.into(),
        }
    }
}
