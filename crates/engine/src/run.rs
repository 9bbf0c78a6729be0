//! A run: one session after another.

use std::time::Duration;

use offtake_core::text::counted;
use offtake_core::{ErrorPolicy, FatalError, Limits, OffsetRange, Partition, Position, Positions, RangeKind, pick};

use crate::backoff::Backoff;
use crate::bad_records::Streak;
use crate::batch_limit::BatchLimit;
use crate::claim::claim;
use crate::committer::{Committer, SessionEnd, retry_or_end};
use crate::encoded::CurrentEncoder;
use crate::flow::flow;
use crate::processing::Chain;
use crate::start::{Survey, Surveyor};
use crate::{
    CommittedOffset, ConnectorError, DeliveryCoordinator, Outcome, PollStatus, Processor, Sink, Source, State, Status,
    Stop,
};

/// How often an instance that has finished its own partitions looks at those of the others.
const WAIT_FOR_OTHERS: Duration = Duration::from_millis(500);

pub struct Engine<S> {
    pub source: Box<dyn Source>,
    pub coordinator: DeliveryCoordinator<S>,
    pub surveyor: Surveyor,
    pub processors: Vec<Box<dyn Processor>>,
    pub limits: Limits,
    pub errors: ErrorPolicy,
    /// False passes over the saved positions, once.
    pub resume: bool,
    pub status: Status,
    pub stop: Stop,
}

#[derive(Default)]
struct Memory {
    all: Vec<Partition>,
    announced: Option<Vec<Partition>>,
    /// The group's name, or empty.
    group: String,
    has_warned: bool,
    streak: Streak,
    batch_limit: BatchLimit,
}

impl<S: Sink> Engine<S> {
    /// Runs until the source is finished, a stop is requested or something fails.
    pub fn run(mut self) -> Result<(), FatalError> {
        let mut backoff = Backoff::new(&self.status, &self.stop);
        let mut memory = Memory::default();
        let ended = loop {
            if self.stop.is_requested() {
                break Ok(());
            }
            match self.session(&mut memory, &mut backoff) {
                Ok(false) | Err(SessionEnd::Restart) => {}
                Ok(true) => {
                    self.status.update(|snapshot| snapshot.reached_end = true);
                    break Ok(());
                }
                Err(SessionEnd::Abandon) => break Ok(()),
                Err(SessionEnd::Fail(failure)) => break Err(failure),
            }
        };
        let closed = self.coordinator.sink.close();
        if self.surveyor.has_claimed() {
            self.coordinator.stores().into_iter().for_each(|store| store.release());
        }
        self.status.set_state(State::Stopped);
        self.status.update(|snapshot| snapshot.unread = None);
        ended.and(closed.map_err(FatalError::from))
    }

    /// Returns whether the run is finished.
    fn session(&mut self, memory: &mut Memory, backoff: &mut Backoff) -> Result<bool, SessionEnd> {
        let (positions, encoder) = match self.begin(memory) {
            Ok(begun) => begun,
            Err(ConnectorError::Standby(_)) if self.resume && self.have_others_finished(&memory.all) => {
                return Ok(true);
            }
            Err(error) => {
                self.status.update(|snapshot| snapshot.unread = None);
                return retry_or_end(backoff, error).map(|()| false);
            }
        };
        backoff.reset();
        self.status.set_state(State::Running);
        let partitions: Vec<_> = positions.keys().cloned().collect();
        let has_all = partitions == memory.all;
        let saved_streak = positions.values().map(|position| position.bad_in_a_row).max();
        memory.streak.in_a_row = memory.streak.in_a_row.max(saved_streak.unwrap_or(0));
        if memory.announced.as_ref() != Some(&partitions) {
            tracing::info!("reading {}", describe(&partitions));
            memory.announced = Some(partitions.clone());
        }

        let mut committer = Committer {
            coordinator: &mut self.coordinator,
            encoder: &CurrentEncoder::new(encoder),
            partitions: partitions.clone(),
            has_steps: !self.processors.is_empty(),
            positions,
            policy: self.errors,
            batch_records: self.limits.batch_records,
            batch_limit: &mut memory.batch_limit,
            streak: &mut memory.streak,
            backoff,
            status: &self.status,
            stop: &self.stop,
        };
        let poll_status = flow(
            self.source.as_mut(),
            &mut committer,
            &Chain::new(&self.processors, &partitions),
            &self.limits,
            &self.status,
            &self.stop,
        );
        self.surveyor.remember(&committer.positions, &memory.group);
        self.coordinator.end_session();
        self.source.stop();
        if poll_status? != PollStatus::Finished {
            return Ok(false);
        }
        let is_shared = self.coordinator.stores().iter().any(|store| store.is_shared());
        if has_all || !is_shared || self.have_others_finished(&memory.all) {
            return Ok(true);
        }
        self.stop.sleep(WAIT_FOR_OTHERS);
        Ok(false)
    }

    fn show_positions(&self, positions: &Positions) {
        let standing = |at: &Position| CommittedOffset { position: at.offset, record_ms: None };
        let committed = positions.iter().map(|(partition, at)| (partition.clone(), standing(at))).collect();
        self.status.activity(|activity| activity.committed = committed);
    }

    fn survey(&mut self, all: &[Partition]) -> Outcome<Survey> {
        self.surveyor.survey(self.source.as_mut(), &mut self.coordinator.stores(), all, !self.resume)
    }

    fn have_others_finished(&mut self, all: &[Partition]) -> bool {
        self.survey(all).is_ok_and(|survey| survey.verdict().is_ok() && self.source.is_finished_at(&survey.positions()))
    }

    /// A survey by which the run may begin.
    fn good_survey(&mut self, all: &[Partition]) -> Outcome<Survey> {
        let survey = self.survey(all)?;
        if let Err(error) = survey.verdict() {
            // So that the lag is known, and so that whoever is waited for gets all partitions.
            self.show_positions(&pick(&survey.positions(), all));
            self.source.leave();
            return Err(error);
        }
        // The source has recalled further partitions.
        if survey.partitions == all { Ok(survey) } else { Err(ConnectorError::SchemaChanged) }
    }

    /// Claims this instance's partitions, and sets the source and the sink going at their positions.
    fn begin(&mut self, memory: &mut Memory) -> Outcome<(Positions, S::Encoder)> {
        let all = self.source.partitions().map_err(ConnectorError::at_source)?;
        memory.all.clone_from(&all);
        self.status.activity(|activity| activity.committed.retain(|partition, _| all.binary_search(partition).is_ok()));
        // Joining would take partitions from a consumer that is still at work.
        if self.source.has_to_join() {
            self.good_survey(&all)?;
        }
        let mine = self.source.share(&all).map_err(ConnectorError::at_source)?;
        let mut survey = self.good_survey(&all)?;
        memory.group.clone_from(&survey.group.name);
        if !std::mem::replace(&mut memory.has_warned, true) {
            survey.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        let (rules, stores) = (self.surveyor.rules, &mut self.coordinator.stores());
        let positions = claim(&mut survey, rules, self.source.as_mut(), stores, &mine, &self.status)?;
        self.resume = true;
        self.surveyor.tell_corrections(&survey);
        self.surveyor.note_hand_over(&survey.hand_over.offsets);
        self.surveyor.remember(&positions, &memory.group);
        self.show_positions(&positions);

        let encoder = self.coordinator.sink.open(&positions)?;
        self.source.start(&positions).map_err(ConnectorError::at_source)?;
        let standing = positions
            .iter()
            .map(|(partition, at)| OffsetRange::jump(partition.clone(), at.offset, at.clone(), RangeKind::Batch));
        self.coordinator.mirror(&standing.collect::<Vec<_>>());
        Ok((positions, encoder))
    }
}

/// `3 partitions: orders[0] orders[1] orders[2]`.
fn describe(partitions: &[Partition]) -> String {
    const LISTED: usize = 24;
    let listed: String = partitions.iter().take(LISTED).map(|partition| format!(" {partition}")).collect();
    let colon = if partitions.is_empty() { "" } else { ":" };
    format!(
        "{}{colon}{listed}{}",
        counted(partitions.len() as u64, "partition"),
        if partitions.len() > LISTED { " ..." } else { "" }
    )
}
