//! Dead letters one by one, with their records.

use offtake_config::Plan;
use offtake_core::FatalError;
use offtake_formats::envelope::envelope;
use serde::Serialize;
use serde_json::{Map, Value};

use super::filter::LetterFilter;
use super::grouping::summary_of;
use super::store::{LetterStore, Purpose, pages};
use crate::preview::Place;
use crate::stores::retry_briefly;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ShownLetters {
    /// How many there are without the limit.
    pub total: u64,
    pub letters: Vec<Letter>,
}

/// As JSON, it is what `offtake produce --json` takes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Letter {
    #[serde(skip)]
    pub place: Place,
    /// The whole record: `topic`, `partition`, `offset`, `timestamp`, `key`, `value` and `headers`.
    /// What is not text is under a name that ends in `_base64`.
    #[serde(flatten)]
    pub record: Map<String, Value>,
    pub error: String,
    /// Its code, unless it was stored without one.
    pub cause: Option<String>,
    /// Its error without the values.
    pub summary: String,
    /// Milliseconds since 1970.
    pub failed_at: Option<i64>,
}

pub(super) fn show(
    plan: &Plan,
    filter: &LetterFilter,
    limit: usize,
) -> Result<ShownLetters, FatalError> {
    let mut store = LetterStore::open(plan, Purpose::Show)?;
    let mut chosen = filter.choose(store.waiting()?);
    let total = chosen.len() as u64;
    chosen.truncate(limit);
    let mut letters = Vec::new();
    for page in pages(&chosen, &plan.limits) {
        let page = retry_briefly(|| store.read_page(page))?;
        for (letter, record) in page.letters.into_iter().zip(page.records.good_records()) {
            letters.push(Letter {
                place: Place::new(&letter.partition, letter.offset),
                record: envelope(&letter.partition, &record),
                summary: summary_of(&letter),
                error: letter.error,
                cause: letter.code,
                failed_at: letter.failed_at_ms,
            });
        }
    }
    Ok(ShownLetters { total, letters })
}
