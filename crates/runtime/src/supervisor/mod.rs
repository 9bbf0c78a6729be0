//! Runs all pipelines of a file side by side, as `offtake run` does: in the right order, through
//! reloads, and to a stop that has a deadline.
//!
//! A [`Supervisor`] has no thread of its own and handles no signals. Its owner polls it, and
//! decides when to reload and when to stop.
//!
//! ```no_run
//! use offtake_runtime::PipelineFile;
//! use offtake_runtime::supervisor::{Supervisor, SupervisorEvent, SupervisorOptions};
//!
//! let file = PipelineFile::load("orders.yaml", None)?;
//! let mut options = SupervisorOptions::default();
//! options.until_end = true;
//! let mut supervisor = Supervisor::new(&file, options);
//! while !supervisor.is_finished() {
//!     supervisor.poll(|event| {
//!         if let SupervisorEvent::Finished(report) = event {
//!             println!("{}: {} rows", report.name, report.counters.rows);
//!         }
//!     });
//!     std::thread::sleep(std::time::Duration::from_millis(50));
//! }
//! supervisor.result()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod machine;
mod options;
mod pipelines;
mod report;
#[cfg(test)]
mod tests;

pub use options::SupervisorOptions;
pub use pipelines::{Supervisor, SupervisorEvent};
pub use report::{Reloaded, RunReport, RunResult};
