//! Finds what a replay would change, in transactions that are rolled back.

use offtake_core::FatalError;
use offtake_sink::RowChange;
use serde::Serialize;
use serde_json::{Map, Value};

use super::replay::{Replay, rejects};
use super::store::pages;
use crate::preview::Reject;
use crate::stores::retry_briefly;

/// What [`Pipeline::replay`](crate::Pipeline::replay) would do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ReplayPreview {
    /// How many letters would land.
    pub landed: u64,
    pub changes: Vec<ChangedRow>,
    /// The letters that would stay.
    pub rejects: Vec<Reject>,
    /// Whether the replay would be refused without `overwrite`.
    pub needs_overwrite: bool,
    /// How many letters would need [`ReplayOptions::force`](crate::ReplayOptions::force).
    pub held_back: u64,
}

/// Each value is a column's text, or null.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ChangedRow {
    pub table: String,
    /// The columns that identify the row. An insert-only table has none.
    pub key: Vec<String>,
    /// `None` for a row that would be inserted.
    pub before: Option<Map<String, Value>>,
    /// `None` for a row that would be deleted.
    pub after: Option<Map<String, Value>>,
}

impl ChangedRow {
    fn new(change: RowChange) -> Self {
        let row = |cells: Vec<(String, Option<String>)>| {
            cells
                .into_iter()
                .map(|(name, text)| (name, text.into()))
                .collect()
        };
        Self {
            table: change.table,
            key: change.key,
            before: change.before.map(row),
            after: change.after.map(row),
        }
    }
}

pub(super) fn try_replay(mut replay: Replay<'_>) -> Result<ReplayPreview, FatalError> {
    let needs_overwrite = replay.store.table()?.check_replay_is_safe().is_err();
    let needs_versions = !(replay.options.overwrite || needs_overwrite);
    let (letters, held_back) = replay.choose()?;
    let mut preview = ReplayPreview {
        needs_overwrite,
        held_back,
        ..ReplayPreview::default()
    };
    let Replay { store, steps, .. } = &mut replay;
    for page in pages(&letters, &store.plan.limits) {
        let (records, changes) = retry_briefly(|| {
            let (_, mut records) = steps.run(store, page)?;
            let table = store.table()?;
            let changes = table.try_page(&page[0].partition, &mut records, needs_versions)?;
            Ok((records, changes))
        })?;
        preview.landed += records.read().good_records().count() as u64;
        preview
            .changes
            .extend(changes.into_iter().map(ChangedRow::new));
        preview.rejects.extend(rejects(page, &records));
    }
    Ok(preview)
}
