//! The log, on a simulated disk and clock.

mod appending;
mod compaction;
mod damage;
mod faults;
mod retention;
mod support;
