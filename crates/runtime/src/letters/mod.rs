//! The commands for dead letters: what they have in common, and another try for each.

mod grouping;
mod reading;
mod replay;
mod trial;

use offtake_core::DeadLetters;
use offtake_sink::DeadLetterTable;

pub use self::grouping::Cause;
use self::grouping::causes;
pub(crate) use self::reading::letters;
pub use self::replay::Replayed;
use self::replay::replay;
use self::trial::try_replay;
pub use self::trial::{ChangedRow, ReplayPreview};
use crate::wiring::read_only_plan;
use crate::{Failure, Pipeline, sinks};

impl Pipeline {
    /// The dead letters in the pipeline's table, file or topic, grouped.
    pub fn dead_letters(&self) -> Result<Vec<Cause>, Failure> {
        match &self.plan.dead_letters {
            None => Err(Failure::usage(
                "this pipeline keeps no dead letters. Give them a place as `dead_letters`",
            )),
            Some(DeadLetters::Topic(_)) => Ok(causes(letters(&read_only_plan(&self.plan)?.1)?)),
            Some(_) => Ok(causes(letters(&self.plan)?)),
        }
    }

    /// Sends each dead letter through the pipeline as it is now. A letter goes in the transaction
    /// that lands its rows.
    ///
    /// Without `overwrite`, nothing is done that could put an old record over a newer row.
    pub fn replay(&self, overwrite: bool) -> Result<Replayed, Failure> {
        Ok(replay(&self.plan, self.replayable_letters()?, overwrite)?)
    }

    /// The rows that [`replay`](Self::replay) would change. If that needs `overwrite`, this goes on
    /// as if it were set, and says so.
    pub fn preview_replay(&self, overwrite: bool) -> Result<ReplayPreview, Failure> {
        Ok(try_replay(
            &self.plan,
            self.replayable_letters()?,
            overwrite,
        )?)
    }

    fn replayable_letters(&self) -> Result<Box<dyn DeadLetterTable>, Failure> {
        let plan = &self.plan;
        let table = match &plan.dead_letters {
            Some(DeadLetters::Table(_)) => sinks::dead_letter_table(plan)?,
            _ => None,
        };
        table.ok_or_else(|| {
            Failure::usage(
                "only letters in the sink's own database can be replayed exactly once. Send their \
                 values to the source topic again, with `offtake produce`",
            )
        })
    }
}
