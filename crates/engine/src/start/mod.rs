//! Where to read. A survey gathers the evidence, and one pure function decides for each sink and
//! partition.
//!
//! Runs and commands all come through here, so `check --connect` and `offsets show` say what a run
//! would do.

mod decision;
mod evidence;
mod hand_over;
mod messages;
mod sets;
mod survey;
mod surveyor;
#[cfg(test)]
mod tests;

pub use decision::{Decision, Problem, Reason, decide};
pub use evidence::{
    CommittedBy, Evidence, Group, GroupMember, GroupOffset, GroupUse, PartitionLog, Rules,
};
pub use hand_over::{HandOver, Predecessor, PredecessorProgress};
pub use sets::select_sets;
pub use survey::{SinkSurvey, Survey};
pub use surveyor::Surveyor;
