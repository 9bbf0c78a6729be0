//! What the program that a pipeline replaces has left of its progress, outside the pipeline's own
//! group.

use offtake_core::{OffsetsCommand, Partition, Position, Positions};

use crate::Outcome;

/// Looks for that progress. It changes nothing, and is asked only while the answer can matter.
pub trait Predecessor: Send {
    /// The default if nothing shows that the program has read any of `partitions`.
    fn hand_over(&mut self, partitions: &[Partition]) -> Outcome<HandOver>;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HandOver {
    /// The next offsets to read.
    pub offsets: Positions,
    /// Where those are, such as `syslog-ng's persist file /var/lib/syslog-ng/syslog-ng.persist`.
    pub place: String,
    /// The command that sets the positions to them, if there is one.
    pub command: Option<OffsetsCommand>,
    /// When the program began to read, in milliseconds since 1970. It has got to nothing in a
    /// partition without an offset.
    pub began_ms: Option<i64>,
    /// Set if the program is still reading. A clause, as for any other member of a group.
    pub member: Option<String>,
    /// For a first start, if the program has been here and has left nothing for these partitions.
    pub warning: Option<String>,
    /// Set if it has left progress that cannot be read. A clause, and then sentences on what to
    /// do.
    pub unreadable: Option<String>,
}

/// What a hand-over says of one partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PredecessorProgress<'a> {
    Offset {
        hand_over: &'a HandOver,
        position: &'a Position,
        /// Whether it has changed since this pipeline took over.
        has_moved: bool,
    },
    /// It was to read the partition from this time on, and has processed no record of it.
    NothingSince(i64),
    Unreadable(&'a str),
}

impl HandOver {
    /// `seen` is what an earlier start or command found, and is empty if this pipeline has never
    /// taken over.
    pub(super) fn progress_in(
        &self,
        partition: &Partition,
        seen: &Positions,
    ) -> Option<PredecessorProgress<'_>> {
        let Some(position) = self.offsets.get(partition) else {
            return self
                .unreadable
                .as_deref()
                .map(PredecessorProgress::Unreadable)
                .or(self.began_ms.map(PredecessorProgress::NothingSince));
        };
        let has_moved = !seen.is_empty()
            && seen
                .get(partition)
                .is_none_or(|seen| seen.offset != position.offset);
        Some(PredecessorProgress::Offset {
            hand_over: self,
            position,
            has_moved,
        })
    }
}
