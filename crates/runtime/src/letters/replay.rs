//! Sends dead letters through the pipeline again, a page to a transaction.

use std::collections::BTreeMap;

use offtake_config::Plan;
use offtake_core::text::{counted, printable};
use offtake_core::{DeadLetters, FatalError, Store};
use offtake_engine::{
    ConnectorError, DeadLetter, DryRun, Outcome, Processor, WriteRequest, fail_point,
};
use offtake_sink::{Committed, StoredDeadLetter};
use serde::Serialize;

use super::filter::LetterFilter;
use super::landed::{count_unchecked, skip_reasons};
use super::store::{LetterStore, Purpose, pages};
use crate::preview::{Place, Reject};
use crate::schemas::Schemas;
use crate::stores::retry_briefly;
use crate::wiring::{processors, transform_step};

/// How many new errors are logged where they cannot be stored.
const MAX_LOGGED: u64 = 10;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReplayOptions {
    pub filter: LetterFilter,
    /// Allows what could put an old record over a newer row.
    pub overwrite: bool,
    /// Also replays the letters of a file or a topic whose records may land, or have landed, by a
    /// run.
    pub force: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    pub landed: u64,
    /// Those that are still bad. In a table, each now has its latest error.
    pub remaining: u64,
    /// Those that need [`ReplayOptions::force`].
    pub held_back: u64,
}

pub(super) struct Replay<'a> {
    pub store: LetterStore<'a>,
    pub options: &'a ReplayOptions,
    pub steps: Steps,
}

/// All that comes before the sink.
pub(super) struct Steps {
    schemas: Schemas,
    processors: Vec<Box<dyn Processor>>,
}

impl Steps {
    /// Those of a page's letters that still wait, and their records after the steps.
    pub fn run(
        &self,
        store: &mut LetterStore<'_>,
        page: &[StoredDeadLetter],
    ) -> Outcome<(Vec<StoredDeadLetter>, DryRun)> {
        let partitions = std::slice::from_ref(&page[0].partition);
        let found = store.read_page(page)?;
        self.schemas.fetch_or_fail(&found.records, partitions)?;
        let records = DryRun::new(found.records, &self.processors, partitions)?;
        Ok((found.letters, records))
    }
}

impl<'a> Replay<'a> {
    pub fn new(plan: &'a Plan, options: &'a ReplayOptions) -> Result<Self, FatalError> {
        let mut store = LetterStore::open(plan, Purpose::Replay)?;
        store.table()?;
        let mut processors = processors(plan, plan.limits.workers)?;
        processors.extend(transform_step(&plan.sinks.all()[0].transform)?);
        let steps = Steps {
            schemas: Schemas::of(&plan.decoding),
            processors,
        };
        Ok(Self {
            store,
            options,
            steps,
        })
    }

    /// The letters to replay, and how many more are held back.
    pub fn choose(&mut self) -> Result<(Vec<StoredDeadLetter>, u64), FatalError> {
        let (plan, store) = (self.store.plan, &mut self.store);
        let mut committed = Committed::default();
        if !matches!(plan.dead_letters, Some(DeadLetters::Table(_))) {
            committed = retry_briefly(|| store.table()?.committed())?;
        }
        // Any that it has are from a time with other settings.
        if plan.store != Store::Sink {
            committed.positions.clear();
            committed.history.clear();
        }
        let mut letters = self.options.filter.choose(store.waiting()?);
        let Some(outside) = store.outside.as_ref().filter(|_| !self.options.force) else {
            return Ok((letters, 0));
        };
        let mut entries: Vec<_> = outside.entries().collect();
        entries.sort_by_key(|entry| entry.start);
        let as_written: Vec<_> = entries.iter().map(|entry| &entry.letter).collect();
        let skip_reasons = skip_reasons(&as_written, &committed, plan.store, &store.settled);
        let mut held_back = BTreeMap::new();
        letters.retain(|letter| {
            let Some(reason) = skip_reasons.get(&letter.key()) else {
                return true;
            };
            let first = Place::new(&letter.partition, letter.offset);
            held_back.entry(reason).or_insert((first, 0)).1 += 1;
            false
        });
        for (reason, (first, count)) in &held_back {
            tracing::warn!(
                "holding back {}, from {} on: {}. `--force` replays such letters, and may double \
                 rows; `discard` gives them up",
                counted(*count, "letter"),
                printable(&first.to_string()),
                reason.explanation()
            );
        }
        let unchecked = count_unchecked(&letters, &committed);
        if unchecked > 0 {
            tracing::warn!(
                "for {}, no history shows that a run has not landed the record since. That can \
                 only be if a run died between a letter and its commit",
                counted(unchecked, "letter")
            );
        }
        Ok((letters, held_back.values().map(|(_, count)| count).sum()))
    }

    pub fn run(mut self) -> Result<Replayed, FatalError> {
        let needs_versions = !self.options.overwrite;
        if needs_versions {
            self.store.table()?.check_replay_is_safe()?;
        }
        let (letters, held_back) = self.choose()?;
        let mut total = Replayed {
            held_back,
            ..Replayed::default()
        };
        for page in pages(&letters, &self.store.plan.limits) {
            let records = self
                .store
                .until_unfenced(|store| land(store, &self.steps, page, needs_versions))?;
            total.landed += records.read().good_records().count() as u64;
            for Reject { place, error } in rejects(page, &records) {
                total.remaining += 1;
                if self.store.outside.is_some() && total.remaining <= MAX_LOGGED {
                    tracing::warn!("{}", printable(&format!("{place} stays: {error}")));
                }
            }
            fail_point::reach("between-steps");
        }
        Ok(total)
    }
}

/// The letters of a page that stay, with their new errors.
pub(super) fn rejects(page: &[StoredDeadLetter], records: &DryRun) -> Vec<Reject> {
    let bad = records.read().bad_records();
    bad.map(|(record, error)| Reject {
        place: Place::new(&page[0].partition, record.meta.offset),
        error: error.to_string(),
    })
    .collect()
}

/// Returns the page's records, of which those that stay are rejected.
fn land(
    store: &mut LetterStore<'_>,
    steps: &Steps,
    page: &[StoredDeadLetter],
    needs_versions: bool,
) -> Outcome<DryRun> {
    let partition = &page[0].partition;
    let encoder = store.table()?.encoder(partition, needs_versions)?;
    let (letters, mut records) = steps.run(store, page)?;
    loop {
        let output = records.encode(encoder.as_ref());
        let rows = WriteRequest::of(records.written(), output.as_ref());
        let committed = if store.outside.is_some() {
            let landing = records.read().good_records();
            let landing: Vec<_> = landing.map(|it| letters[it.index].clone()).collect();
            store.settle(&landing, Some(&rows))
        } else {
            let letter = |(record, error)| DeadLetter {
                partition,
                record,
                error,
            };
            let staying: Vec<_> = records.read().bad_records().map(letter).collect();
            store.table()?.commit_page(&WriteRequest {
                dead_letters: &staying,
                ..rows
            })
        };
        match committed {
            Err(ConnectorError::BadRecords(found)) => records.reject(found),
            committed => return committed.map(|()| records),
        }
    }
}
