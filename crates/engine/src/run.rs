//! A run: one session after another, until the source is finished, a stop is requested or something
//! fails.

use std::sync::Arc;
use std::time::Duration;

use offtake_core::text::counted;
use offtake_core::{
    ErrorPolicy, FatalError, Limits, OffsetRange, Partition, Position, Positions, RangeKind, pick,
};

use crate::backoff::{Backoff, SessionEnd};
use crate::bad_records::Streak;
use crate::budget::Budget;
use crate::chunk::CurrentEncoder;
use crate::claim::claim;
use crate::committer::{CommitHistory, Committer};
use crate::processing::Chain;
use crate::session::move_records;
use crate::start::{Survey, Surveyor};
use crate::{
    Clock, CommittedOffset, ConnectorError, DeliveryCoordinator, Encoder, MemoryShare, Outcome,
    PollStatus, Processor, Source, State, Status, Stop, WorkerPools,
};

/// How often an instance that has finished its own partitions looks at those of the others.
const WAIT_FOR_OTHERS: Duration = Duration::from_millis(500);

/// One pipeline, or one shard of it, ready to run.
pub struct Engine {
    pub source: Box<dyn Source>,
    pub coordinator: DeliveryCoordinator,
    pub surveyor: Surveyor,
    pub processors: Arc<[Box<dyn Processor>]>,
    pub limits: Limits,
    /// Takes the place of `limits.memory_bytes`.
    pub memory: Arc<MemoryShare>,
    pub pools: WorkerPools,
    pub errors: ErrorPolicy,
    /// False passes over the saved positions, once.
    pub resume: bool,
    pub status: Status,
    pub stop: Stop,
    pub clock: Arc<dyn Clock>,
}

/// What an engine leaves to one that takes its place within the same run.
#[derive(Default)]
pub struct RunHistory {
    claimed: Option<Positions>,
    streak: Streak,
}

impl RunHistory {
    /// As of the last commit. `None` until the run has claimed its partitions.
    pub fn positions(&self) -> Option<&Positions> {
        self.claimed.as_ref()
    }
}

/// What one session leaves to the next.
struct RunState {
    /// The pipeline's, whoever reads them.
    all_partitions: Vec<Partition>,
    /// Those that the log last said are being read.
    announced: Option<Vec<Partition>>,
    /// The group's name, or empty.
    group: String,
    has_warned: bool,
    commits: CommitHistory,
}

/// What follows a session that was not cut short.
enum Next {
    AnotherSession,
    Finished,
}

impl Engine {
    /// Runs until the source is finished, a stop is requested or something fails.
    pub fn run(self) -> Result<(), FatalError> {
        let status = self.status.clone();
        let ended = self.run_on(&mut RunHistory::default(), |_| false);
        status.set_state(State::Stopped);
        ended
    }

    /// As [`Self::run`], as one of several engines in a row. It leaves the state as it is, so that
    /// a pipeline that waits does not look well between two of them. `goes_on` says whether
    /// another follows one that ends so.
    pub fn run_on(
        mut self,
        history: &mut RunHistory,
        goes_on: impl FnOnce(&Result<(), FatalError>) -> bool,
    ) -> Result<(), FatalError> {
        self.resume |= history.claimed.is_some();
        self.surveyor.claimed.clone_from(&history.claimed);
        let ended = self.run_sessions(&mut history.streak);
        history.claimed.clone_from(&self.surveyor.claimed);
        let mut closed = self.coordinator.sink.close();
        if !goes_on(&ended) {
            closed = closed.and(self.coordinator.sink.end_run());
        }
        if self.surveyor.has_claimed() {
            self.coordinator
                .stores()
                .into_iter()
                .for_each(|store| store.release());
        }
        self.status.update(|snapshot| snapshot.unread = None);
        ended?;
        Ok(closed?)
    }

    fn run_sessions(&mut self, streak: &mut Streak) -> Result<(), FatalError> {
        let commits = CommitHistory {
            backoff: Backoff::new(&self.status, &self.stop, &self.clock),
            streak: *streak,
            batch_limit: Default::default(),
            hold_records_until: Default::default(),
        };
        let mut state = RunState {
            all_partitions: Vec::new(),
            announced: None,
            group: String::new(),
            has_warned: false,
            commits,
        };
        while !self.stop.is_requested() {
            let ended = self.session(&mut state);
            *streak = state.commits.streak;
            match ended {
                Ok(Next::AnotherSession) | Err(SessionEnd::Restart) => {}
                Ok(Next::Finished) => {
                    self.status.update(|snapshot| snapshot.reached_end = true);
                    break;
                }
                Err(SessionEnd::Abandon) => break,
                Err(SessionEnd::Fail(error)) => return Err(error),
            }
        }
        Ok(())
    }

    fn session(&mut self, state: &mut RunState) -> Result<Next, SessionEnd> {
        let (positions, encoder) = match self.begin(state) {
            Ok(begun) => begun,
            Err(error) => return self.after_failed_begin(error, state),
        };
        state.commits.backoff.reset();
        self.status.set_state(State::Running);
        let partitions: Vec<_> = positions.keys().cloned().collect();
        let saved_streak = positions
            .values()
            .map(|position| position.bad_in_a_row)
            .max()
            .unwrap_or(0);
        state.commits.streak.in_a_row = state.commits.streak.in_a_row.max(saved_streak);
        if state.announced.as_ref() != Some(&partitions) {
            tracing::info!("reading {}", describe(&partitions));
            state.announced = Some(partitions.clone());
        }

        let mut committer = Committer {
            coordinator: &mut self.coordinator,
            encoder: &Arc::new(CurrentEncoder::new(encoder)),
            budget: &Arc::new(Budget::new(&self.limits, &self.memory)),
            partitions: &partitions,
            positions,
            transaction: None,
            is_store_down: false,
            history: &mut state.commits,
            policy: self.errors,
            limits: &self.limits,
            status: &self.status,
            stop: &self.stop,
            clock: self.clock.as_ref(),
        };
        let chain = Chain::new(&self.processors, &partitions);
        let polled = move_records(self.source.as_mut(), &mut committer, chain, &self.pools);
        self.surveyor.remember(&committer.positions, &state.group);
        self.coordinator.end_session();
        self.source.stop();
        if polled? != PollStatus::Finished {
            return Ok(Next::AnotherSession);
        }

        let is_shared = self
            .coordinator
            .stores()
            .iter()
            .any(|store| store.is_shared());
        if partitions == state.all_partitions || !is_shared {
            return Ok(Next::Finished);
        }
        if self.have_others_finished(&state.all_partitions) {
            return Ok(Next::Finished);
        }
        self.clock.sleep(WAIT_FOR_OTHERS, &self.stop);
        Ok(Next::AnotherSession)
    }

    fn after_failed_begin(
        &mut self,
        error: ConnectorError,
        state: &mut RunState,
    ) -> Result<Next, SessionEnd> {
        let is_standby = matches!(error, ConnectorError::Standby(_));
        if is_standby && self.resume && self.have_others_finished(&state.all_partitions) {
            return Ok(Next::Finished);
        }
        self.status.update(|snapshot| snapshot.unread = None);
        state.commits.backoff.pause_after(error)?;
        Ok(Next::AnotherSession)
    }

    fn show_positions(&self, positions: &Positions) {
        let offset = |at: &Position| CommittedOffset {
            position: at.offset,
            record_ms: None,
        };
        let committed = positions
            .iter()
            .map(|(partition, at)| (partition.clone(), offset(at)))
            .collect();
        self.status
            .activity(|activity| activity.committed = committed);
    }

    fn survey(&mut self, all: &[Partition]) -> Outcome<Survey> {
        self.surveyor.survey(
            self.source.as_mut(),
            &mut self.coordinator.stores(),
            all,
            !self.resume,
        )
    }

    fn have_others_finished(&mut self, all: &[Partition]) -> bool {
        self.survey(all).is_ok_and(|survey| {
            survey.verdict().is_ok() && self.source.is_finished_at(&survey.positions())
        })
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
        if survey.partitions == all {
            Ok(survey)
        } else {
            Err(ConnectorError::SchemaChanged)
        }
    }

    /// Claims this instance's partitions, and sets the source and the sink going at their
    /// positions.
    fn begin(&mut self, state: &mut RunState) -> Outcome<(Positions, Box<dyn Encoder>)> {
        let all = self
            .source
            .partitions()
            .map_err(ConnectorError::at_source)?;
        state.all_partitions.clone_from(&all);
        self.coordinator.sink.note_partitions(&all);
        self.status.activity(|activity| {
            activity
                .committed
                .retain(|partition, _| all.binary_search(partition).is_ok())
        });
        // Joining would take partitions from a consumer that is still at work.
        if self.source.has_to_join() {
            self.good_survey(&all)?;
        }
        let mine = self.source.share(&all).map_err(ConnectorError::at_source)?;
        let mut survey = self.good_survey(&all)?;
        state.group.clone_from(&survey.group.name);
        if !state.has_warned {
            state.has_warned = true;
            survey
                .warnings()
                .iter()
                .for_each(|warning| tracing::warn!("{warning}"));
        }
        let (rules, stores) = (self.surveyor.rules, &mut self.coordinator.stores());
        let positions = claim(
            &mut survey,
            rules,
            self.source.as_mut(),
            stores,
            &mine,
            &self.status,
        )?;
        self.resume = true;
        self.surveyor.tell_corrections(&survey);
        self.surveyor.note_hand_over(&survey.hand_over.offsets);
        self.surveyor.remember(&positions, &state.group);
        self.show_positions(&positions);

        let encoder = self.coordinator.sink.open(&positions)?;
        self.source
            .start(&positions)
            .map_err(ConnectorError::at_source)?;
        let unmoved = positions.iter().map(|(partition, at)| {
            OffsetRange::jump(partition.clone(), at.offset, at.clone(), RangeKind::Batch)
        });
        self.coordinator.mirror(&unmoved.collect::<Vec<_>>());
        Ok((positions, encoder))
    }
}

/// `3 partitions: orders[0] orders[1] orders[2]`.
fn describe(partitions: &[Partition]) -> String {
    const LISTED: usize = 24;
    let listed: String = partitions
        .iter()
        .take(LISTED)
        .map(|partition| format!(" {partition}"))
        .collect();
    let colon = if partitions.is_empty() { "" } else { ":" };
    format!(
        "{}{colon}{listed}{}",
        counted(partitions.len() as u64, "partition"),
        if partitions.len() > LISTED {
            " ..."
        } else {
            ""
        }
    )
}
