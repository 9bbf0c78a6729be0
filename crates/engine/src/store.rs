//! What the engine asks of whatever keeps positions.

use std::collections::BTreeSet;
use std::path::PathBuf;

use offtake_core::text::printable;
use offtake_core::{
    ErrorKind, FatalError, HistoryEntry, OffsetRange, Partition, Position, PositionSets, Positions,
    RangeKind, Target,
};
use serde::{Deserialize, Serialize};

use crate::Outcome;

/// What a store holds for one sink.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved {
    pub positions: Positions,
    /// Those that a start has set, and no commit or command has moved since.
    pub unmoved: BTreeSet<Partition>,
    /// Set if the positions were saved for another target.
    pub other_target: Option<OtherTarget>,
    /// Set if the positions are all another consumer's offsets, so that this pipeline has yet to
    /// start.
    pub is_foreign: bool,
    pub trace: Option<Trace>,
    /// Set if another loader has left progress in the target that cannot be read. Looked for only
    /// without positions.
    pub unreadable_progress: Option<String>,
    /// Looked for only while no position has moved.
    pub other_name: Option<OtherName>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OtherTarget {
    pub saved: String,
    pub configured: String,
}

/// A sign of earlier work whose positions are gone.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    /// A clause, such as `table offtake_history lists its batches`.
    pub shown_by: String,
    /// How far that work had come. Empty if the trace does not tell, and then it counts for every
    /// partition.
    pub positions: Positions,
}

/// A pipeline of another name that has read the same partitions into the same target.
#[derive(Clone, Debug, PartialEq)]
pub struct OtherName {
    pub pipeline: String,
    pub positions: Positions,
}

/// All that a store which several sinks may share holds for a pipeline.
pub struct Catalog {
    /// Equal for sinks whose positions are in the same store, however its address is written. It
    /// is never saved.
    pub store: String,
    /// This sink's.
    pub target: Target,
    pub sets: PositionSets,
}

impl OtherTarget {
    /// `None` if nothing is `saved`, or that is the configured target.
    pub fn if_other(saved: Option<Target>, configured: &Target) -> Option<Self> {
        Some(Self {
            saved: saved
                .filter(|saved| !configured.matches(saved))?
                .to_string(),
            configured: configured.to_string(),
        })
    }

    pub fn failure(&self, pipeline: &str) -> FatalError {
        let pipeline = pipeline.to_owned();
        let [saved, configured] =
            [&self.saved, &self.configured].map(|targets| targets.replace('\n', " and "));
        FatalError::with_commands(ErrorKind::Usage, move |commands| {
            printable(&format!(
                "the saved positions of `{pipeline}` belong to {saved}, but the pipeline now \
                 writes to {configured}. If this is another pipeline, give it a `name` and a \
                 `group` of its own. Otherwise go on from the same offsets with {}, or load the \
                 new target whole after {}",
                commands.reset_to("saved"),
                commands.reset_to("earliest")
            ))
        })
    }
}

impl OtherName {
    /// `None` unless that pipeline has read any of `known`.
    pub fn if_it_has_read(
        pipeline: &str,
        positions: Positions,
        known: &[Partition],
    ) -> Option<Self> {
        let has_read = known
            .iter()
            .any(|partition| positions.get(partition).is_some_and(|at| at.offset > 0));
        has_read.then(|| Self {
            pipeline: pipeline.to_owned(),
            positions,
        })
    }
}

impl Saved {
    pub fn of(positions: Positions) -> Self {
        Self {
            positions,
            ..Self::default()
        }
    }

    /// Whether no commit or command has moved any position.
    pub fn is_unmoved(&self) -> bool {
        self.positions
            .keys()
            .all(|partition| self.unmoved.contains(partition))
    }

    /// The ranges that give these positions those of the pipeline's `former` name. Where both names
    /// have committed, the further one counts.
    pub fn ranges_to_adopt(&self, former: &Positions) -> Vec<OffsetRange> {
        let adopt = |(partition, old): (&Partition, &Position)| {
            let own = self.positions.get(partition);
            let further =
                own.filter(|own| own.offset > old.offset && !self.unmoved.contains(partition));
            let to = further.unwrap_or(old).clone();
            OffsetRange::jump(partition.clone(), to.offset, to, RangeKind::Rename)
        };
        former.iter().map(adopt).collect()
    }
}

/// Keeps one pipeline's positions: a table, a file, a topic or a consumer group.
///
/// - Only [`Self::claim`], [`Self::save`], [`Self::reset`] and [`Self::adopt`] change positions,
///   and each is all or nothing. What they have changed is durable when they return.
/// - A claim is exclusive. Once another instance has claimed a partition, or an operator has reset
///   it, this instance's saves and commits fail with `Fenced`. A store that cannot fence keeps
///   other instances out with a lock.
/// - A store reports what it finds and never decides from it. Where to read is decided in
///   [`crate::start`].
pub trait PositionStore: Send {
    /// `None` from a store that keeps one set of positions for all sinks. `known` is as for
    /// [`Self::read`].
    fn catalog(&mut self, _known: &[Partition]) -> Outcome<Option<Catalog>> {
        Ok(None)
    }

    /// Makes every later call one about this set of the catalog, which need not exist yet.
    fn select(&mut self, _number: u32) {}

    /// Has all positions, or those among `known` if the store cannot list its own. It changes
    /// nothing and fences nobody.
    fn read(&mut self, known: &[Partition]) -> Outcome<Saved>;

    /// True only if the target certainly holds nothing that these partitions could have put there.
    fn is_target_empty(&mut self, _partitions: &[Partition]) -> Outcome<bool> {
        Ok(false)
    }

    /// Fails, as a run would, if a table or topic that these positions say was written is gone. It
    /// changes nothing.
    fn check_output(&mut self, _positions: &Positions) -> Outcome {
        Ok(())
    }

    /// Saves each of `seeds` that has no position yet, takes `mine` from whoever had them, and
    /// returns their positions.
    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions>;

    /// Applies ranges of claimed partitions. Doing so twice is harmless.
    fn save(&mut self, ranges: &[OffsetRange]) -> Outcome;

    /// Overwrites positions for an operator, all or none, and accepts the present target. It fences
    /// a running pipeline or refuses while there is one.
    fn reset(&mut self, ranges: &[OffsetRange]) -> Outcome;

    /// Takes over set `number` of the pipeline's `former` name, with its history. Doing so twice is
    /// harmless.
    fn adopt(&mut self, former: &str, number: u32, known: &[Partition]) -> Outcome;

    /// The latest changes, newest first, or `None` from a store that keeps none.
    fn history(&mut self, _limit: usize) -> Outcome<Option<Vec<HistoryEntry>>> {
        Ok(None)
    }

    /// Keeps the claim alive, and notices if it is lost. Called at least once a second, even while
    /// the sink has a transaction open.
    fn renew(&mut self) -> Outcome {
        Ok(())
    }

    /// Lets a standby take over at once.
    fn release(&mut self) {}

    /// Whether other instances see these positions.
    fn is_shared(&self) -> bool {
        false
    }
}

/// What a pipeline leaves in `data_dir`, to notice later that a store has lost its positions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// The target of each sink that has had positions.
    pub sinks: Vec<String>,
    /// Whether the last run kept its positions in them.
    pub in_sinks: bool,
    /// From `offsets rename`.
    pub former_names: Vec<String>,
    /// The group whose offsets are the positions, if any, and those offsets at the last start or
    /// clean exit.
    pub group: Option<String>,
    #[serde(with = "offtake_core::positions_as_list")]
    pub positions: Positions,
    /// The offsets of the program that the pipeline has taken over from, as it last saw them.
    #[serde(with = "offtake_core::positions_as_list")]
    pub handed_over: Positions,
    /// The syslog-ng configuration that the pipeline was last run from.
    pub syslog_ng_file: Option<PathBuf>,
    /// Set once a pipeline of another name has taken over the positions.
    pub is_renamed: bool,
}

/// Keeps the [`Notes`]. They are further evidence and no more, so failing to read or write them is
/// no error: a read then gives the default.
pub trait NoteStore: Send {
    fn read(&self) -> Notes;

    fn write(&self, notes: &Notes);
}

/// For each partition, the lowest position of any sink. Reading starts there.
pub fn lowest<'a>(of_sinks: impl IntoIterator<Item = &'a Positions>) -> Positions {
    let mut lowest = Positions::new();
    for (partition, position) in of_sinks.into_iter().flatten() {
        let known = lowest
            .entry(partition.clone())
            .or_insert_with(|| position.clone());
        let delivered = known.delivered || position.delivered;
        if position.offset < known.offset {
            *known = position.clone();
        }
        known.delivered = delivered;
    }
    lowest
}
