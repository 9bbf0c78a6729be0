use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_engine::{Assignment, Origin, Outcome, PositionStore, Room, Source, State, Status, Stop, Supply, Trouble};
use offtake_model::text::counted;
use offtake_model::{
    Batch, Failure, Limits, Move, MoveKind, OnGap, Partition, Plan, Position, Positions, SourceSettings, Start, Store,
};

use crate::deputy::Deputy;
use crate::fetch_size::{FetchSize, MESSAGE_OVERHEAD};
use crate::member::Member;
use crate::native::OffsetQuery;
use crate::properties::{self, FetchLimits};
use crate::reading::{Progress, Reading};
use crate::{Cluster, GroupOffsets, Layout};

/// How often new topics and partitions are looked for.
const LOOK_EVERY: Duration = Duration::from_secs(3);
const REPORT_EVERY: Duration = Duration::from_millis(250);
/// Keeps a fetch error that comes straight back from spinning.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

pub struct KafkaSource {
    pipeline: String,
    settings: SourceSettings,
    limits: Limits,
    cluster: Arc<Cluster>,
    member: Option<Member>,
    /// Whether the group's offsets stand in for positions that the store lacks.
    takes_over: bool,
    until_end: bool,
    ends: Option<BTreeMap<Partition, i64>>,
    layout: Layout,
    reading: Option<Reading>,
    deputy: Deputy,
    fetch_size: FetchSize,
    looked_at: Instant,
    reported_at: Instant,
    outage: Option<String>,
    had_fetch_error: bool,
    status: Status,
    stop: Stop,
}

impl KafkaSource {
    /// Joins no group and reads nothing until the engine asks for its assignment.
    pub fn new(plan: &Plan, until_end: bool, status: &Status, stop: &Stop) -> Result<Self, Failure> {
        let settings = plan.source.clone();
        Ok(Self {
            pipeline: plan.name.clone(),
            limits: plan.limits,
            cluster: Arc::new(Cluster::new(&settings, &plan.name, stop)?),
            member: settings.joins_group.then(|| Member::new(&settings, &plan.name)).transpose()?,
            settings,
            takes_over: plan.store != Store::Broker,
            until_end,
            ends: None,
            layout: Layout::default(),
            reading: None,
            deputy: Deputy::default(),
            fetch_size: FetchSize::new(plan.limits.source_bytes() / 2),
            looked_at: Instant::now(),
            reported_at: Instant::now(),
            outage: None,
            had_fetch_error: false,
            status: status.clone(),
            stop: stop.clone(),
        })
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Shares this source's connection.
    pub fn admin(&self) -> crate::Admin {
        crate::Admin(self.cluster.clone())
    }

    /// Under `until_end`, stops at these offsets and not at the last stable ones.
    pub fn end_at(&mut self, ends: BTreeMap<Partition, i64>) {
        self.ends = Some(ends);
    }

    /// `None` without a group.
    pub fn group_offsets(&self) -> Option<GroupOffsets> {
        let membership = self.member.as_ref().map(|member| member.membership.clone());
        Some(GroupOffsets::new(self.cluster.clone(), membership, self.settings.group.as_ref()?, &self.pipeline))
    }

    /// A group deals partitions out to the lanes itself.
    fn is_in_lane(&self, partition: &Partition) -> bool {
        self.member.is_some() || self.settings.lane.has(partition)
    }

    fn connect(&mut self) -> Result<(), Failure> {
        let queue_bytes = self.limits.source_bytes() / 2;
        let limits = FetchLimits {
            queue_bytes,
            queue_records: (queue_bytes / MESSAGE_OVERHEAD).min(self.limits.buffer_records.unwrap_or(usize::MAX)),
            fetch_bytes: self.settings.fetch_bytes.unwrap_or(self.fetch_size.bytes),
        };
        tracing::debug!("fetching up to {} at a time", counted(limits.fetch_bytes as u64, "byte"));
        self.fetch_size.restart();
        let config = properties::for_fetching(&self.settings, &self.pipeline, &limits);
        self.reading.as_mut().map_or(Ok(()), |reading| reading.connect(&config))
    }

    /// A broker that goes away while librdkafka checks a log for truncation can deadlock it. The reading is then lost
    /// with all that `work` holds, and the next stint reads that again.
    fn with_reading<T: Send + 'static>(&mut self, work: impl FnOnce(&mut Reading) -> T + Send + 'static) -> Option<T> {
        let mut reading = self.reading.take()?;
        let done = self.deputy.run(move || (work(&mut reading), reading));
        if done.is_none() {
            tracing::warn!("the Kafka client hangs; going on with a new one");
        }
        let (result, reading) = done?;
        self.reading = Some(reading);
        Some(result)
    }

    fn fill(&mut self, batch: &mut Batch, room: Room, mut wait: Duration) -> Result<Supply, Failure> {
        loop {
            let (mut lent, wait, until_end) = (std::mem::take(batch), std::mem::take(&mut wait), self.until_end);
            let filled = self.with_reading(move |reading| (reading.fill(&mut lent, room, wait, until_end), lent));
            let Some((progress, lent)) = filled else { return Ok(Supply::Changed) };
            *batch = lent;
            match progress? {
                Progress::Read(supply) => {
                    self.had_fetch_error = supply == Supply::Changed;
                    return Ok(supply);
                }
                Progress::Doubt(answers) => match self.look()? {
                    Some(true) => self.reading.iter_mut().for_each(|reading| reading.trust(answers)),
                    Some(false) => return Ok(Supply::Changed),
                    None => {
                        self.stop.sleep(REPORT_EVERY);
                        return Ok(Supply::Flowing);
                    }
                },
            }
        }
    }

    /// Whether the topics are still as this stint found them, or `None` while Kafka does not say.
    fn look(&mut self) -> Result<Option<bool>, Failure> {
        let layout = self.cluster.layout();
        self.looked_at = Instant::now();
        match layout {
            Ok(layout) => {
                if self.outage.take().is_some() {
                    tracing::info!("Kafka answers again");
                    self.status.set_state(State::Running);
                }
                Ok(Some(layout == self.layout))
            }
            Err(Trouble::Retry(why)) => {
                if !self.stop.is_requested() && self.outage.as_ref() != Some(&why) {
                    tracing::warn!("waiting: {why}");
                    self.status.set_state(State::Waiting(why.clone()));
                    self.outage = Some(why);
                }
                Ok(None)
            }
            Err(trouble) => Err(trouble.into()),
        }
    }

    fn check_identity(&self, partition: &Partition, saved: &Position) -> Result<(), Failure> {
        let now = self.layout.position(partition, 0);
        let differ = |saved: &str, now: &str| !saved.is_empty() && !now.is_empty() && saved != now;
        let cause = if differ(&saved.cluster_id, &now.cluster_id) {
            format!(
                "the saved positions are from Kafka cluster {}, but the brokers belong to cluster {}",
                saved.cluster_id, now.cluster_id
            )
        } else if differ(&saved.topic_id, &now.topic_id) {
            format!(
                "topic {} was deleted and re-created: its id was {} and is now {}",
                partition.topic, saved.topic_id, now.topic_id
            )
        } else {
            return Ok(());
        };
        Err(Failure::data_missing(format!(
            "{cause}, so the saved offsets no longer mean the same records. {}",
            read_anew(partition)
        )))
    }
}

fn read_anew(partition: &Partition) -> String {
    format!("To read it from its start, run `offtake offsets reset FILE --topic {} --to earliest`", partition.topic)
}

impl Source for KafkaSource {
    fn assignment(&mut self) -> Outcome<Assignment> {
        if std::mem::take(&mut self.had_fetch_error) {
            self.stop.sleep(PAUSE_AFTER_ERROR);
        }
        let layout = self.cluster.layout()?;
        if let Some(missing) = Some(&layout)
            .filter(|layout| layout.missing != self.layout.missing)
            .and_then(|layout| self.cluster.describe_missing(layout))
        {
            if self.until_end {
                return Err(Failure::failed(format!("{missing}. Create it, or correct the name")).into());
            }
            tracing::warn!("{missing}; it is read once it appears");
        }
        self.layout = layout;
        let all = self.layout.partitions.clone();
        if self.until_end && self.ends.is_none() {
            self.ends = Some(self.cluster.offsets(&all, OffsetQuery::LastStable)?);
        }
        let mut mine = all.clone();
        if let Some(member) = &self.member {
            let assigned =
                member.membership.take_assignment(self.layout.topics.keys().cloned().collect(), &self.stop)?;
            mine.retain(|partition| assigned.contains(partition));
        }
        mine.retain(|partition| self.is_in_lane(partition));
        Ok(Assignment { all, mine })
    }

    fn origins(&mut self, partitions: &[Partition], origin: Origin) -> Outcome<Positions> {
        let start = origin.start(self.settings.start);
        let mut positions = self.cluster.locate(&self.layout, partitions, start)?;
        if let Some(mut group) = self.group_offsets().filter(|_| self.takes_over && origin != Origin::NotResuming) {
            let committed = group.saved(partitions)?;
            if !committed.is_empty() {
                let name = self.settings.group.as_deref().unwrap_or_default();
                tracing::info!(
                    "taking over the committed offsets of group {name} for {}",
                    counted(committed.len() as u64, "partition")
                );
            }
            for (partition, position) in committed {
                // An offset of an earlier topic of that name says nothing about this one.
                if self.check_identity(&partition, &position).is_ok() {
                    positions.insert(partition.clone(), self.layout.position(&partition, position.offset));
                }
            }
        }
        Ok(positions)
    }

    fn locate(&mut self, partitions: &[Partition], start: Start) -> Outcome<Positions> {
        self.cluster.locate(&self.layout, partitions, start)
    }

    fn verify(&mut self, positions: &Positions) -> Outcome<Vec<Move>> {
        positions.iter().try_for_each(|(partition, saved)| self.check_identity(partition, saved))?;
        let partitions: Vec<_> = positions.keys().cloned().collect();
        let ends = self.cluster.offsets(&partitions, OffsetQuery::HighWatermark)?;
        if let Some((partition, saved)) = positions.iter().find(|(partition, saved)| saved.offset > ends[partition]) {
            return Err(Failure::data_missing(format!(
                "the saved position of {partition} is {}, but its log ends at {}: it was truncated or re-created. {}",
                saved.offset,
                ends[partition],
                read_anew(partition)
            ))
            .into());
        }
        let firsts = self.cluster.offsets(&partitions, OffsetQuery::Earliest)?;
        let onward = if self.settings.on_gap == OnGap::Latest {
            &self.cluster.offsets(&partitions, OffsetQuery::LastStable)?
        } else {
            &firsts
        };
        let gap = |(partition, saved): (&Partition, &Position)| {
            let to = Position { delivered: saved.delivered, ..self.layout.position(partition, onward[partition]) };
            (saved.offset < firsts[partition]).then(|| Move::jump(partition.clone(), saved.offset, to, MoveKind::Gap))
        };
        let gaps: Vec<_> = positions.iter().filter_map(gap).collect();
        if gaps.is_empty() || self.settings.on_gap != OnGap::Stop {
            return Ok(gaps);
        }
        let lost: Vec<_> =
            gaps.iter().map(|gap| format!("{} offsets {} to {}", gap.partition, gap.from, gap.to.offset - 1)).collect();
        Err(Failure::data_missing(format!(
            "records were deleted from Kafka before they were read: {}. To go on without them, set `source.on_gap: skip`. \
             Raising the topic's retention keeps this from recurring",
            lost.join(", ")
        ))
        .into())
    }

    fn start(&mut self, positions: &mut Positions) -> Outcome {
        for (partition, position) in positions.iter_mut() {
            let Position { cluster_id, topic_id, .. } = self.layout.position(partition, 0);
            (position.cluster_id, position.topic_id) = (cluster_id, topic_id);
        }
        let end = |partition| self.ends.as_ref().map_or(i64::MAX, |ends| ends.get(partition).copied().unwrap_or(0));
        self.reading =
            Some(Reading::new(positions.iter().map(|(partition, position)| (partition, position, end(partition)))));
        (self.looked_at, self.outage) = (Instant::now(), None);
        Ok(self.connect()?)
    }

    fn read(&mut self, batch: &mut Batch, room: Room, wait: Duration) -> Result<Supply, Failure> {
        if self.member.as_ref().is_some_and(|member| member.membership.has_changed()) {
            return Ok(Supply::Changed);
        }
        if self.looked_at.elapsed() >= LOOK_EVERY {
            self.member.iter().try_for_each(|member| member.membership.check_alive())?;
            match self.look()? {
                Some(false) => return Ok(Supply::Changed),
                Some(true) if self.reading.as_mut().is_some_and(Reading::has_fallen_silent) => {
                    tracing::warn!("Kafka answers, but not this client's fetches; going on with a new one");
                    self.connect()?;
                }
                _ => {}
            }
        }
        let supply = self.fill(batch, room, wait)?;
        if supply != Supply::Flowing || self.reported_at.elapsed() >= REPORT_EVERY {
            self.reported_at = Instant::now();
            if let Some(unread) = self.with_reading(|reading| reading.unread()) {
                self.status.update(|snapshot| snapshot.unread = Some(unread));
            }
        }
        let Some(reading) = &self.reading else { return Ok(Supply::Changed) };
        if supply == Supply::Flowing && self.settings.fetch_bytes.is_none() && self.fetch_size.adapt(reading.totals()) {
            self.connect()?;
        }
        Ok(supply)
    }

    fn stop(&mut self) {
        self.reading = None;
        self.member.iter().for_each(|member| member.membership.finish());
    }

    fn is_finished_at(&self, positions: &Positions) -> bool {
        self.ends.as_ref().is_some_and(|ends| {
            let is_done = |partition: &Partition| {
                positions.get(partition).is_some_and(|at| ends.get(partition).is_none_or(|&end| at.offset >= end))
            };
            self.layout.partitions.iter().filter(|partition| self.is_in_lane(partition)).all(is_done)
        })
    }
}
