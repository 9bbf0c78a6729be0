//! What appended files, rolled files and stdout differ in, so that one sink serves all text.

use std::collections::BTreeMap;

use offtake_core::{OffsetRange, Positions};
use offtake_engine::{Outcome, PositionStore};

use crate::columns::ColumnStore;
use crate::encoder::Lines;

/// Where lines go. Each method has the contract of the [`Sink`](offtake_engine::Sink) method of its
/// name.
///
/// - A writer that has [`Self::positions`] shows no line before its commit, and makes lines and
///   positions durable together. It skips the lines of ranges that it has committed already, so a
///   retry repeats nothing.
/// - Any other writer's lines are out once [`Self::write`] returns, and [`Self::abort`] does not
///   take them back. Its write fails with `Retry` only if it has left nothing behind.
/// - A file that is empty gets its header before its first line, and never again.
pub trait Writer: ColumnStore + Send {
    fn open(&mut self, _positions: &Positions) -> Outcome {
        Ok(())
    }

    /// Says whether the next write is one of a backlog's, so that its commit may wait.
    fn expect_more(&mut self, _more_follows: bool) {}

    fn is_commit_due(&self) -> bool {
        true
    }

    fn enough_records(&self) -> Option<usize> {
        None
    }

    fn commits_seldom(&self) -> bool {
        false
    }

    /// Takes the lines of each destination in order.
    fn write(&mut self, lines: &BTreeMap<&str, Vec<&Lines>>, ranges: &[OffsetRange]) -> Outcome;

    /// The default is for a writer whose lines are out once they are written.
    fn commit(&mut self, _ranges: &[OffsetRange]) -> Outcome {
        Ok(())
    }

    fn abort(&mut self) {}

    /// The store whose positions [`Self::commit`] moves, if the writer keeps any.
    fn positions(&mut self) -> Option<&mut dyn PositionStore> {
        None
    }

    fn tick(&mut self) -> Outcome {
        Ok(())
    }

    fn close(&mut self) -> Outcome {
        Ok(())
    }
}
