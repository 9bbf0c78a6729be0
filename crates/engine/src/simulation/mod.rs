//! Runs the real engine between a simulated source and simulated sinks, on a simulated clock.
//!
//! A seed chooses the limits and the faults. Threads still interleave as they like, so a failure
//! may take several runs of its seed to show again.

mod database;
mod sink;
mod source;
mod tests;
