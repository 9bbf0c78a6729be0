//! The commands for dead letters: what they have in common, a look at each, and another try or the
//! bin for them.

mod discarded;
mod filter;
mod grouping;
mod landed;
mod outside;
mod replay;
mod showing;
mod store;
mod trial;

use offtake_config::Plan;
use offtake_core::FatalError;
use offtake_sink::StoredDeadLetter;

pub use self::filter::LetterFilter;
pub use self::grouping::Cause;
use self::grouping::causes;
use self::replay::Replay;
pub use self::replay::{ReplayOptions, Replayed};
pub use self::showing::{Letter, ShownLetters};
use self::store::{LetterStore, Purpose};
pub use self::trial::{ChangedRow, ReplayPreview};
use crate::{Failure, Pipeline};

/// Those that have been neither replayed nor discarded, in the order of their records.
pub(crate) fn waiting(plan: &Plan) -> Result<Vec<StoredDeadLetter>, FatalError> {
    if plan.dead_letters.is_none() {
        return Ok(Vec::new());
    }
    LetterStore::open(plan, Purpose::Count)?.waiting()
}

impl Pipeline {
    /// The dead letters in the pipeline's table, file or topic, grouped.
    pub fn dead_letters(&self) -> Result<Vec<Cause>, Failure> {
        self.dead_letters_where(&LetterFilter::default())
    }

    /// As [`Self::dead_letters`], for some of them.
    pub fn dead_letters_where(&self, filter: &LetterFilter) -> Result<Vec<Cause>, Failure> {
        let letters = LetterStore::open(&self.plan, Purpose::Count)?.waiting()?;
        Ok(causes(filter.choose(letters)))
    }

    /// The first `limit` letters that `filter` chooses, with their records.
    pub fn show_dead_letters(
        &self,
        filter: &LetterFilter,
        limit: usize,
    ) -> Result<ShownLetters, Failure> {
        Ok(showing::show(&self.plan, filter, limit)?)
    }

    /// Gives up the letters that `filter` chooses, and returns them grouped.
    pub fn discard_dead_letters(&self, filter: &LetterFilter) -> Result<Vec<Cause>, Failure> {
        let mut store = LetterStore::open(&self.plan, Purpose::Discard)?;
        let letters = filter.choose(store.waiting()?);
        Ok(causes(store.discard(letters)?))
    }

    /// Sends each dead letter through the pipeline as it is now. A letter goes in the transaction
    /// that lands its rows.
    ///
    /// Without `overwrite`, nothing is done that could put an old record over a newer row.
    pub fn replay(&self, overwrite: bool) -> Result<Replayed, Failure> {
        self.replay_with(&ReplayOptions {
            overwrite,
            ..ReplayOptions::default()
        })
    }

    /// As [`Self::replay`], with all of its options.
    pub fn replay_with(&self, options: &ReplayOptions) -> Result<Replayed, Failure> {
        Ok(Replay::new(&self.plan, options)?.run()?)
    }

    /// The rows that [`replay`](Self::replay) would change. If that needs `overwrite`, this goes on
    /// as if it were set, and says so.
    pub fn preview_replay(&self, overwrite: bool) -> Result<ReplayPreview, Failure> {
        self.preview_replay_with(&ReplayOptions {
            overwrite,
            ..ReplayOptions::default()
        })
    }

    /// As [`Self::preview_replay`], with all the options of a replay.
    pub fn preview_replay_with(&self, options: &ReplayOptions) -> Result<ReplayPreview, Failure> {
        Ok(trial::try_replay(Replay::new(&self.plan, options)?)?)
    }
}
