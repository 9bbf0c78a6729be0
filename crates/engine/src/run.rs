//! A run: one stint after another.

use std::time::Duration;

use offtake_model::text::counted;
use offtake_model::{ErrorPolicy, Failure, Limits, Move, MoveKind, Partition, Position, Positions, pick};

use crate::bad_records::Streak;
use crate::committer::{Committer, Halt, endure};
use crate::encoded::CurrentEncoder;
use crate::flow::flow;
use crate::patience::Patience;
use crate::processing::Chain;
use crate::{Courier, Origin, Outcome, Processor, Sink, Source, Standing, State, Status, Stop, Supply, Trouble};

/// How often an instance that has finished its own partitions looks at those of the others.
const WAIT_FOR_OTHERS: Duration = Duration::from_millis(500);

pub struct Engine<S> {
    pub source: Box<dyn Source>,
    pub courier: Courier<S>,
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
    /// Whether this process has claimed before, so that any partition without a position is a new one.
    has_claimed: bool,
    all: Vec<Partition>,
    announced: Option<Vec<Partition>>,
    streak: Streak,
}

impl<S: Sink> Engine<S> {
    /// Runs until the source is finished, a stop is requested or something fails.
    pub fn run(mut self) -> Result<(), Failure> {
        let mut patience = Patience::new(&self.status, &self.stop);
        let mut memory = Memory::default();
        let ended = loop {
            if self.stop.is_requested() {
                break Ok(());
            }
            match self.stint(&mut memory, &mut patience) {
                Ok(false) | Err(Halt::Restart) => {}
                Ok(true) | Err(Halt::Abandon) => break Ok(()),
                Err(Halt::Fail(failure)) => break Err(failure),
            }
        };
        let closed = self.courier.sink.close();
        if memory.has_claimed {
            self.courier.store().release();
        }
        self.status.set_state(State::Stopped);
        ended.and(closed.map_err(Failure::from))
    }

    /// Returns whether the run is finished.
    fn stint(&mut self, memory: &mut Memory, patience: &mut Patience) -> Result<bool, Halt> {
        let (positions, encoder) = match self.begin(memory) {
            Ok(begun) => begun,
            Err(Trouble::Standby(_)) if self.resume && self.have_others_finished(&memory.all) => return Ok(true),
            Err(trouble) => return endure(patience, trouble).map(|()| false),
        };
        patience.relieve();
        self.status.set_state(State::Running);
        let partitions: Vec<_> = positions.keys().cloned().collect();
        let has_all = partitions == memory.all;
        self.status.activity(|activity| {
            memory.announced.iter().flatten().for_each(|earlier| _ = activity.standings.remove(earlier));
            let standing = |at: &Position| Standing { position: at.offset, record_ms: None };
            activity.standings.extend(positions.iter().map(|(partition, at)| (partition.clone(), standing(at))));
        });
        if memory.announced.as_ref() != Some(&partitions) {
            tracing::info!("reading {}", describe(&partitions));
            memory.announced = Some(partitions.clone());
        }

        let mut committer = Committer {
            courier: &mut self.courier,
            encoder: &CurrentEncoder::new(encoder),
            partitions: partitions.clone(),
            has_steps: !self.processors.is_empty(),
            positions,
            policy: self.errors,
            streak: &mut memory.streak,
            patience,
            status: &self.status,
        };
        let supply = flow(
            self.source.as_mut(),
            &mut committer,
            &Chain::new(&self.processors, &partitions),
            &self.limits,
            &self.status,
            &self.stop,
        );
        self.courier.end_stint();
        self.source.stop();
        Ok(supply? == Supply::Finished
            && (has_all
                || !self.courier.store().is_shared()
                || self.have_others_finished(&memory.all)
                || self.stop.sleep(WAIT_FOR_OTHERS)))
    }

    fn have_others_finished(&mut self, all: &[Partition]) -> bool {
        self.courier
            .store()
            .saved(all)
            .is_ok_and(|saved| self.source.verify(&pick(&saved, all)).is_ok() && self.source.is_finished_at(&saved))
    }

    /// Claims this instance's partitions, and sets the source and the sink going at their positions.
    fn begin(&mut self, memory: &mut Memory) -> Outcome<(Positions, S::Encoder)> {
        let mut assignment = self.source.assignment()?;
        let store = self.courier.store();
        let saved = store.saved(&assignment.all)?;
        if self.source.recall(&saved) {
            assignment = self.source.assignment()?;
        }
        memory.all.clone_from(&assignment.all);
        let unsaved: Vec<_> =
            assignment.all.iter().filter(|partition| !saved.contains_key(partition)).cloned().collect();
        let origin = if saved.is_empty() && !memory.has_claimed { Origin::FirstStart } else { Origin::AppearedLater };
        let seeds = self.source.origins(&unsaved, origin)?;
        let mut positions = store.claim(&seeds, &assignment.mine)?;
        memory.has_claimed = true;

        if !self.resume {
            let starts = self.source.origins(&assignment.mine, Origin::NotResuming)?;
            let jumps = starts.into_iter().filter_map(|(partition, to)| {
                let from = positions
                    .get(&partition)
                    .filter(|from| from.offset != to.offset || from.topic_id != to.topic_id)?
                    .offset;
                Some(Move::jump(partition, from, to, MoveKind::Reset))
            });
            let jumps: Vec<_> = jumps.collect();
            self.jump(&mut positions, &jumps)?;
            self.resume = true;
        }
        let gaps = self.source.verify(&positions)?;
        self.jump(&mut positions, &gaps)?;
        // A file that was truncated goes back, and its source has said so.
        for gap in gaps.iter().filter(|gap| gap.to.offset > gap.from) {
            tracing::warn!(
                "{}: offsets {} to {} were deleted unread, and `on_gap: skip` passes over them",
                gap.partition,
                gap.from,
                gap.to.offset - 1
            );
            self.status.update(|snapshot| snapshot.counters.gap_offsets += gap.to.offset.abs_diff(gap.from));
        }

        let encoder = self.courier.sink.open(&positions)?;
        self.source.start(&mut positions)?;
        let standing = positions
            .iter()
            .map(|(partition, at)| Move::jump(partition.clone(), at.offset, at.clone(), MoveKind::Batch));
        self.courier.mirror(&standing.collect::<Vec<_>>());
        Ok((positions, encoder))
    }

    fn jump(&mut self, positions: &mut Positions, jumps: &[Move]) -> Outcome {
        if !jumps.is_empty() {
            self.courier.store().save(jumps)?;
            Move::apply_all(positions, jumps);
        }
        Ok(())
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
