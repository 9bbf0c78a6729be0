//! "Has this commit been made?", which every sink that keeps positions must ask after an unknown
//! outcome.

use offtake_core::{OffsetRange, Partition};

/// Where a commit stands, going by the saved positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitState {
    /// Every position is at its range's `from`, so the commit may go ahead.
    Pending,
    /// Every position is at its range's `to`, so an earlier try has taken effect.
    Applied,
    /// Someone else has moved a position.
    Fenced,
}

impl CommitState {
    /// `saved` gives a partition's saved offset. It gives `None` if there is none, or if another
    /// instance has claimed it.
    ///
    /// A commit that moves no offset is always pending. It has no records, so making it twice is
    /// harmless.
    pub fn of(ranges: &[OffsetRange], saved: impl Fn(&Partition) -> Option<i64>) -> Self {
        let is_at = |range: &OffsetRange, offset: i64| saved(&range.partition) == Some(offset);
        if ranges.iter().all(|range| is_at(range, range.from)) {
            Self::Pending
        } else if ranges.iter().all(|range| is_at(range, range.to.offset)) {
            Self::Applied
        } else {
            Self::Fenced
        }
    }
}

#[cfg(test)]
mod tests {
    use offtake_core::{Position, Positions, RangeKind};

    use super::*;

    #[test]
    fn only_all_of_the_positions_together_decide() {
        let partition = |number| Partition::new("t", number);
        let ranges = [0, 1].map(|number| {
            OffsetRange::jump(partition(number), 5, Position::at(9), RangeKind::Batch)
        });
        let state = |offsets: &[i64]| {
            let saved: Positions = (0..)
                .map(partition)
                .zip(offsets.iter().copied().map(Position::at))
                .collect();
            CommitState::of(&ranges, |partition| Some(saved.get(partition)?.offset))
        };
        assert_eq!(
            [state(&[5, 5]), state(&[9, 9])],
            [CommitState::Pending, CommitState::Applied]
        );
        for moved in [&[5, 9][..], &[9, 10], &[7, 7], &[5]] {
            assert_eq!(state(moved), CommitState::Fenced, "{moved:?}");
        }
    }
}
