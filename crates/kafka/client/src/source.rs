use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::text::counted;
use offtake_core::{Batch, FatalError, Limits, Partition, Positions, SourcePlan, SourceSettings, Start, Store};
use offtake_engine::start::{Group, Log};
use offtake_engine::{ConnectorError, Outcome, PollLimit, PollStatus, Source, Status, Stop};

use crate::fetch_size::{FetchSize, MESSAGE_OVERHEAD};
use crate::member::Member;
use crate::properties::{self, FetchLimits};
use crate::reading::{Progress, Reading};
use crate::watchdog::Watchdog;
use crate::{Cluster, GroupOffsets, Layout};

/// How often new topics and partitions are looked for.
const LOOK_EVERY: Duration = Duration::from_secs(3);
const REPORT_EVERY: Duration = Duration::from_millis(250);
/// Keeps a fetch error that comes straight back from spinning.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

pub struct KafkaSource {
    pub(crate) pipeline: String,
    pub(crate) settings: SourceSettings,
    limits: Limits,
    cluster: Arc<Cluster>,
    member: Option<Member>,
    group_offsets: Option<GroupOffsets>,
    pub(crate) store: Store,
    /// Whether the next start is to warn of tombstones that may have been missed.
    checks_tombstones: bool,
    until_end: bool,
    ends: Option<BTreeMap<Partition, i64>>,
    pub(crate) layout: Layout,
    /// Says which named topics and partitions are not in `layout`.
    missing: Option<String>,
    reading: Option<Reading>,
    watchdog: Watchdog,
    fetch_size: FetchSize,
    looked_at: Instant,
    reported_at: Instant,
    outage: Option<String>,
    had_fetch_error: bool,
    /// Whether an outage has ended, which the fetcher's connections may not have survived.
    needs_new_fetcher: bool,
    status: Status,
    stop: Stop,
}

impl KafkaSource {
    /// Joins no group and reads nothing until the engine asks for its share.
    pub fn new(plan: &SourcePlan, until_end: bool, status: &Status, stop: &Stop) -> Result<Self, FatalError> {
        let settings = plan.settings.clone();
        let cluster = Arc::new(Cluster::new(&settings, &plan.pipeline, stop)?);
        let member = (settings.joins_group && !settings.is_read_only)
            .then(|| Member::new(&settings, &plan.pipeline))
            .transpose()?;
        let membership = member.as_ref().map(|member| member.membership.clone());
        Ok(Self {
            pipeline: plan.pipeline.clone(),
            limits: plan.limits,
            group_offsets: settings
                .group
                .as_ref()
                .map(|group| GroupOffsets::new(cluster.clone(), membership, group, &plan.pipeline)),
            checks_tombstones: plan.applies_tombstones && !settings.is_read_only,
            cluster,
            member,
            settings,
            store: plan.store,
            until_end,
            ends: None,
            layout: Layout::default(),
            missing: None,
            reading: None,
            watchdog: Watchdog::default(),
            fetch_size: FetchSize::new(plan.limits.source_bytes() / 2),
            looked_at: Instant::now(),
            reported_at: Instant::now(),
            outage: None,
            had_fetch_error: false,
            needs_new_fetcher: false,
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
        self.group_offsets.clone()
    }

    /// A group deals partitions out to the shards itself.
    fn is_in_lane(&self, partition: &Partition) -> bool {
        self.member.is_some() || self.settings.shard.has(partition)
    }

    fn connect(&mut self) -> Result<(), FatalError> {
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
    /// with all that `work` holds, and the next session reads that again.
    fn with_reading<T: Send + 'static>(&mut self, work: impl FnOnce(&mut Reading) -> T + Send + 'static) -> Option<T> {
        let mut reading = self.reading.take()?;
        let done = self.watchdog.run(move || (work(&mut reading), reading));
        if done.is_none() {
            tracing::warn!("the Kafka client hangs; going on with a new one");
        }
        let (result, reading) = done?;
        self.reading = Some(reading);
        Some(result)
    }

    fn fill(&mut self, batch: &mut Batch, room: PollLimit, mut wait: Duration) -> Result<PollStatus, FatalError> {
        loop {
            let (mut lent, wait, until_end) = (std::mem::take(batch), std::mem::take(&mut wait), self.until_end);
            let filled = self.with_reading(move |reading| (reading.fill(&mut lent, room, wait, until_end), lent));
            let Some((progress, lent)) = filled else { return Ok(PollStatus::Changed) };
            *batch = lent;
            match progress? {
                Progress::Read(poll_status) => {
                    self.had_fetch_error = poll_status == PollStatus::Changed;
                    return Ok(poll_status);
                }
                Progress::Doubt(answers) => match self.look()? {
                    Some(true) => self.reading.iter_mut().for_each(|reading| reading.trust(answers)),
                    Some(false) => return Ok(PollStatus::Changed),
                    None => {
                        self.stop.sleep(REPORT_EVERY);
                        return Ok(PollStatus::Flowing);
                    }
                },
            }
        }
    }

    /// Whether the topics are still as this session found them, or `None` while Kafka does not say.
    fn look(&mut self) -> Result<Option<bool>, FatalError> {
        let layout = self.cluster.layout();
        self.looked_at = Instant::now();
        match layout {
            Ok(layout) => {
                if self.outage.take().is_some() {
                    tracing::info!("Kafka answers again");
                    self.needs_new_fetcher = true;
                    self.report_trouble();
                }
                Ok(Some(layout == self.layout))
            }
            Err(ConnectorError::Retry(why)) => {
                if !self.stop.is_requested() && self.outage.as_ref() != Some(&why) {
                    tracing::warn!("waiting: {why}");
                    self.outage = Some(why);
                    self.report_trouble();
                    self.status.update(|snapshot| snapshot.unread = None);
                }
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn report_trouble(&self) {
        self.status.set_source_error(self.outage.clone().or(self.missing.clone()));
    }

    fn warn_of_tombstones(&self, positions: &Positions) {
        let delivered = positions.iter().filter(|(_, at)| at.delivered).map(|(each, at)| (each.clone(), at.offset));
        for risk in self.admin().tombstone_risks(&delivered.collect()).iter().flatten().filter(|risk| risk.is_near()) {
            tracing::warn!("tombstones-at-risk: {}", risk.message());
        }
    }
}

impl Source for KafkaSource {
    fn partitions(&mut self) -> Outcome<Vec<Partition>> {
        if std::mem::take(&mut self.had_fetch_error) {
            self.stop.sleep(PAUSE_AFTER_ERROR);
        }
        // A run that goes on reads a topic whenever it appears.
        let is_brief = self.until_end || self.settings.is_read_only;
        let layout = if is_brief { self.cluster.settled_layout() } else { self.cluster.layout() }?;
        if layout.missing != self.layout.missing {
            self.missing = self.cluster.describe_missing(&layout);
            match &self.missing {
                Some(missing) if self.until_end => {
                    return Err(FatalError::failed(format!("{missing}. Create it, or correct the name")).into());
                }
                Some(missing) => tracing::warn!("{missing}; it is read once it appears"),
                None => {}
            }
        }
        self.layout = layout;
        if self.until_end && self.ends.is_none() {
            self.ends = Some(self.cluster.offsets(&self.layout.partitions, self.cluster.readable_end())?);
        }
        Ok(self.layout.partitions.clone())
    }

    fn has_to_join(&self) -> bool {
        self.member.as_ref().is_some_and(|member| !member.membership.has_joined())
    }

    fn share(&mut self, all: &[Partition]) -> Outcome<Vec<Partition>> {
        let mut mine = all.to_vec();
        if let Some(member) = &self.member {
            let assigned =
                member.membership.take_assignment(self.layout.topics.keys().cloned().collect(), &self.stop)?;
            mine.retain(|partition| assigned.contains(partition));
        }
        mine.retain(|partition| self.is_in_lane(partition));
        Ok(mine)
    }

    fn leave(&mut self) {
        self.member.iter().for_each(|member| member.membership.leave());
    }

    fn group(&mut self, partitions: &[Partition]) -> Outcome<Group> {
        self.group_evidence(partitions)
    }

    fn former_group(&mut self, name: &str) -> Outcome<Positions> {
        let settings = SourceSettings { group: Some(name.to_owned()), ..self.settings.clone() };
        let cluster = Arc::new(Cluster::new(&settings, &self.pipeline, &self.stop)?);
        let offsets = GroupOffsets::new(cluster, None, name, &self.pipeline);
        Ok(offsets.positions_of(&self.pipeline, &self.layout.partitions)?.0)
    }

    fn logs(&mut self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, Log>> {
        self.log_evidence(partitions)
    }

    fn locate(&mut self, partitions: &[Partition], start: Start) -> Outcome<Positions> {
        self.cluster.locate(&self.layout, partitions, start)
    }

    fn start(&mut self, positions: &Positions) -> Outcome {
        if !positions.is_empty() && std::mem::take(&mut self.checks_tombstones) {
            self.warn_of_tombstones(positions);
        }
        let end = |partition| self.ends.as_ref().map_or(i64::MAX, |ends| ends.get(partition).copied().unwrap_or(0));
        self.reading =
            Some(Reading::new(positions.iter().map(|(partition, position)| (partition, position, end(partition)))));
        (self.looked_at, self.outage, self.needs_new_fetcher) = (Instant::now(), None, false);
        self.report_trouble();
        Ok(self.connect()?)
    }

    fn read(&mut self, batch: &mut Batch, room: PollLimit, wait: Duration) -> Result<PollStatus, FatalError> {
        if self.member.as_ref().is_some_and(|member| member.membership.has_changed()) {
            return Ok(PollStatus::Changed);
        }
        if self.looked_at.elapsed() >= LOOK_EVERY {
            self.member.iter().try_for_each(|member| member.membership.check_alive())?;
            match self.look()? {
                Some(false) => return Ok(PollStatus::Changed),
                Some(true) if self.reading.as_mut().is_some_and(Reading::has_fallen_silent) => {
                    tracing::warn!("Kafka answers, but not this client's fetches; going on with a new one");
                    self.connect()?;
                }
                _ => {}
            }
        }
        if std::mem::take(&mut self.needs_new_fetcher) {
            self.connect()?;
        }
        let poll_status = self.fill(batch, room, wait)?;
        if poll_status != PollStatus::Flowing || self.reported_at.elapsed() >= REPORT_EVERY {
            self.reported_at = Instant::now();
            if let Some(unread) = self.with_reading(|reading| reading.unread()) {
                self.status.update(|snapshot| snapshot.unread = self.outage.is_none().then_some(unread));
            }
        }
        let Some(reading) = &self.reading else { return Ok(PollStatus::Changed) };
        if poll_status == PollStatus::Flowing
            && self.settings.fetch_bytes.is_none()
            && self.fetch_size.adapt(reading.totals())
        {
            self.connect()?;
        }
        Ok(poll_status)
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
