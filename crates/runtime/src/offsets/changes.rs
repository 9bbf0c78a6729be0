//! What a command that moves positions reports, also in a dry run.

use offtake_core::{Partition, Positions};
use offtake_engine::lowest;
use serde::Serialize;

/// How one partition's position moves.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ResetLine {
    pub topic: String,
    pub partition: i32,
    pub from: Option<i64>,
    pub to: i64,
}

/// Where each partition stands and is to stand, going by the sink that is furthest behind.
pub(super) fn changes<'a>(
    before: impl Iterator<Item = &'a Positions>,
    after: impl Iterator<Item = &'a Positions>,
) -> Vec<ResetLine> {
    let before = lowest(before);
    let line = |(partition, to): (Partition, offtake_core::Position)| ResetLine {
        from: before.get(&partition).map(|at| at.offset),
        topic: partition.topic,
        partition: partition.number,
        to: to.offset,
    };
    lowest(after).into_iter().map(line).collect()
}
