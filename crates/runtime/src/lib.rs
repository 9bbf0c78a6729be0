//! Runs Offtake's pipelines inside a Rust program. The `offtake` binary runs them through this too.
//!
//! Progress and warnings are `tracing` events, within a span whose `pipeline` field is the
//! pipeline's name.
//!
//! ```no_run
//! use offtake_runtime::{PipelineFile, RunOptions};
//!
//! let file = PipelineFile::load("orders.yaml", None)?;
//! for pipeline in file.pipelines() {
//!     let counters = pipeline.start(RunOptions::default().until_end(true)).wait()?;
//!     println!("{}: {} rows", pipeline.name(), counters.rows);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod audit;
mod check;
#[cfg(test)]
mod conformance;
mod consume;
mod discard;
mod embedded;
mod excerpt;
mod file;
mod file_lag;
#[cfg(test)]
mod file_tests;
mod folder;
mod init;
mod input;
mod letters;
mod offsets;
mod own_step;
mod periodic;
mod preview;
mod released;
mod renamed_source;
mod rotation;
mod running;
mod schemas;
mod sink_kinds;
mod sinks;
mod source_view;
mod stores;
mod summary;
pub mod supervisor;
mod take_over;
mod watch;
mod wiring;

pub use audit::Audit;
pub use check::Inspection;
#[doc(hidden)]
pub use consume::ConsumeOptions;
pub use file::{Faults, LoadOptions, Pipeline, PipelineFile};
pub use init::Init;
pub use letters::{
    Cause, ChangedRow, Letter, LetterFilter, ReplayOptions, ReplayPreview, Replayed, ShownLetters,
};
#[doc(hidden)]
pub use offsets::is_valid_offsets_report;
pub use offsets::{HistoryLine, PartitionOffsets, Reset, ResetLine, ResetTarget};
pub use offtake_config::{Diagnostic, Severity};
pub use offtake_core::{Discrepancy, DiscrepancyKind, ErrorKind, FatalError, Findings};
pub use offtake_engine::{CommitTimes, Counters, RecentBadRecord, Snapshot, State};
pub use offtake_import::ConfigFormat;
pub use own_step::Record;
pub use preview::{Place, Preview, PreviewInput, PreviewedRow, PreviewedTable, Reject};
pub use released::{Failure, FailureKind, Tool};
pub use running::{RunOptions, Running};
pub use source_view::SourceView;
pub use summary::PlanSummary;
pub use watch::{Observation, PartitionProgress, Watch};
