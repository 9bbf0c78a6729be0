//! Where a pipeline stands in each partition, and how a commit moves that. These types are saved,
//! so their fields are a format.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The leader epoch of a position for which none is known.
pub const NO_EPOCH: i32 = -1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    #[serde(rename = "partition")]
    pub number: i32,
}

impl Partition {
    pub fn new(topic: impl Into<String>, number: i32) -> Self {
        Self {
            topic: topic.into(),
            number,
        }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.topic, self.number)
    }
}

/// Where to fetch next, and in which log. An empty id is unknown and matches any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub offset: i64,
    pub leader_epoch: i32,
    pub cluster_id: String,
    pub topic_id: String,
    /// Whether a record has reached the target, which tells a lost table from one not yet created.
    pub delivered: bool,
    /// How many bad records in a row the reader had met by here, so that a restart goes on
    /// counting.
    #[serde(default)]
    pub bad_in_a_row: u64,
}

impl Position {
    pub fn at(offset: i64) -> Self {
        Self {
            offset,
            leader_epoch: NO_EPOCH,
            cluster_id: String::new(),
            topic_id: String::new(),
            delivered: false,
            bad_in_a_row: 0,
        }
    }

    /// With the ids of `other`.
    pub fn in_log_of(self, other: &Self) -> Self {
        Self {
            cluster_id: other.cluster_id.clone(),
            topic_id: other.topic_id.clone(),
            ..self
        }
    }
}

pub type Positions = BTreeMap<Partition, Position>;

/// Adds the `seeds` of partitions that have no position yet.
pub fn seed(positions: &mut Positions, seeds: &Positions) {
    for (partition, position) in seeds {
        positions
            .entry(partition.clone())
            .or_insert_with(|| position.clone());
    }
}

/// The positions of `partitions` alone.
pub fn pick(positions: &Positions, partitions: &[Partition]) -> Positions {
    partitions
        .iter()
        .filter_map(|partition| Some((partition.clone(), positions.get(partition)?.clone())))
        .collect()
}

/// JSON has no map with such keys.
pub mod positions_as_list {
    use serde::{Deserialize, Serialize};

    use super::{Partition, Position, Positions};

    #[derive(Serialize, Deserialize)]
    struct Entry {
        #[serde(flatten)]
        partition: Partition,
        #[serde(flatten)]
        position: Position,
    }

    pub fn serialize<S: serde::Serializer>(
        positions: &Positions,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(
            positions
                .clone()
                .into_iter()
                .map(|(partition, position)| Entry {
                    partition,
                    position,
                }),
        )
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Positions, D::Error> {
        Ok(Vec::<Entry>::deserialize(deserializer)?
            .into_iter()
            .map(|entry| (entry.partition, entry.position))
            .collect())
    }
}

/// One partition's part in a commit: its position goes from one offset to another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OffsetRange {
    pub partition: Partition,
    pub from: i64,
    pub to: Position,
    pub kind: RangeKind,
    pub records: u64,
    pub bad_records: u64,
}

impl OffsetRange {
    /// A range that carries no records.
    pub fn jump(partition: Partition, from: i64, to: Position, kind: RangeKind) -> Self {
        Self {
            partition,
            from,
            to,
            kind,
            records: 0,
            bad_records: 0,
        }
    }

    /// A reset's range, given where the position is `now`. A running pipeline may have moved it since
    /// the range was made.
    pub fn reset_from(&self, now: Option<&Position>) -> Self {
        let kept = now.filter(|at| self.kind == RangeKind::Keep && at.offset != self.from);
        Self {
            from: now.map_or(self.from, |at| at.offset),
            to: kept.unwrap_or(&self.to).clone(),
            ..self.clone()
        }
    }

    /// A commit may also change only a position's count of bad records, which is not worth a line.
    pub fn is_for_history(&self) -> bool {
        self.kind != RangeKind::Batch || self.from != self.to.offset
    }

    pub fn apply_all(positions: &mut Positions, ranges: &[Self]) {
        positions.extend(
            ranges
                .iter()
                .map(|range| (range.partition.clone(), range.to.clone())),
        );
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeKind {
    Batch,
    Gap,
    Reset,
    /// A reset that leaves the offset where it is, also if a running pipeline has moved it
    /// meanwhile.
    Keep,
    Import,
    Rename,
    /// A position that had never moved follows the group's offset.
    Takeover,
}

impl RangeKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Batch => "batch",
            Self::Gap => "gap",
            Self::Reset | Self::Keep => "reset",
            Self::Import => "import",
            Self::Rename => "rename",
            Self::Takeover => "takeover",
        }
    }
}

/// A line of a pipeline's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryEntry {
    /// RFC 3339, in UTC.
    pub at: String,
    pub kind: String,
    #[serde(flatten)]
    pub partition: Partition,
    pub from_offset: i64,
    pub to_offset: i64,
    pub records: i64,
    pub bad_records: i64,
}

impl HistoryEntry {
    pub fn is(&self, kind: RangeKind) -> bool {
        self.kind == kind.word()
    }
}
