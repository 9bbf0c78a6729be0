//! The engine's account of a transaction: how far it takes each partition, and what it will add to
//! the status.

use offtake_core::{OffsetRange, Partition, Position, Positions, RangeKind};

use crate::bad_records::Streak;
use crate::chunk::EncodedChunk;
use crate::commit_metrics::CommitMetrics;

/// What is known of records that are written and not yet committed. The records themselves are
/// released.
pub(crate) struct OpenTransaction {
    pub ranges: Vec<OffsetRange>,
    pub metrics: CommitMetrics,
    /// As it is after these records.
    pub streak: Streak,
}

/// The ranges of a transaction that has come as far as `earlier`, once `chunks` are added. They are
/// sorted by partition.
///
/// `committed` has the session's partitions, in the order of their slots.
pub(crate) fn ranges_after(
    committed: &Positions,
    earlier: &[OffsetRange],
    chunks: &[EncodedChunk],
    bad_in_a_row: u64,
) -> Vec<OffsetRange> {
    let positions: Vec<(&Partition, &Position)> = committed.iter().collect();
    let unmoved = |slot: usize| {
        let (partition, position) = positions[slot];
        OffsetRange::jump(
            partition.clone(),
            position.offset,
            position.clone(),
            RangeKind::Batch,
        )
    };
    let mut by_slot: Vec<Option<OffsetRange>> = vec![None; positions.len()];
    for range in earlier {
        if let Ok(slot) =
            positions.binary_search_by_key(&&range.partition, |(partition, _)| partition)
        {
            by_slot[slot] = Some(range.clone());
        }
    }
    for progress in chunks.iter().flat_map(|chunk| &chunk.progress) {
        let range = by_slot[progress.slot].get_or_insert_with(|| unmoved(progress.slot));
        if progress.offset > range.to.offset {
            range.to.offset = progress.offset;
            range.to.leader_epoch = progress.leader_epoch;
        }
        range.records += progress.records;
        range.bad_records += progress.bad_records;
        range.to.delivered |= progress.delivers;
    }
    let mut ranges = Vec::new();
    for (slot, range) in by_slot.into_iter().enumerate() {
        let mut range = match range {
            Some(range) if range.to.offset > range.from => range,
            // A restart takes the highest count, so none may stay above the present one.
            _ if positions[slot].1.bad_in_a_row > bad_in_a_row => unmoved(slot),
            _ => continue,
        };
        range.to.bad_in_a_row = bad_in_a_row;
        ranges.push(range);
    }
    ranges
}
