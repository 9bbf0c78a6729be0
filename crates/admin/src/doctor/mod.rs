//! The retention doctor: what retention really keeps, and whether it is about to delete unread
//! records or fill a disk.
//!
//! `examine` asks a cluster and `plan` imagines one. Both give topic profiles to `diagnosis`, which
//! applies `rules` and `disks` to them without any I/O.
//!
//! Sizes are bytes and times are seconds. What has no limit is infinite, which is `null` in JSON.

mod backlog;
mod diagnosis;
mod disks;
mod examine;
mod finding;
mod plan;
mod profile;
mod remedies;
mod rules;
#[cfg(test)]
mod tests;

pub use backlog::{Backlog, ConsumerKind};
pub use diagnosis::Diagnosis;
pub use examine::{Examination, PipelineSource};
pub use finding::{Finding, FindingSeverity};
pub use plan::PlannedTopic;
pub use profile::{Forecast, Total};
