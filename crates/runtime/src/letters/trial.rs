//! Finds what a replay would change, in transactions that are rolled back.

use offtake_config::Plan;
use offtake_core::FatalError;
use offtake_sink::{DeadLetterTable, RowChange};
use serde::Serialize;
use serde_json::{Map, Value};

use super::replay::Replay;
use crate::preview::{Place, Reject};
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

pub(super) fn try_replay(
    plan: &Plan,
    table: Box<dyn DeadLetterTable>,
    overwrite: bool,
) -> Result<ReplayPreview, FatalError> {
    let needs_overwrite = table.check_replay_is_safe().is_err();
    let overwrite = overwrite || needs_overwrite;
    let mut replay = Replay::new(plan, table, overwrite)?;
    let mut preview = ReplayPreview {
        needs_overwrite,
        ..ReplayPreview::default()
    };
    for (partition, offsets) in replay.pages(plan)? {
        let (records, changes) = retry_briefly(|| {
            let mut records = replay.read(&partition, offsets.clone())?;
            let changes = replay
                .table
                .try_page(&partition, &mut records, !overwrite)?;
            Ok((records, changes))
        })?;
        preview.landed += records.read().good_records().count() as u64;
        preview
            .changes
            .extend(changes.into_iter().map(ChangedRow::new));
        preview
            .rejects
            .extend(records.read().bad_records().map(|(record, error)| Reject {
                place: Place::new(&partition, record.meta.offset),
                error: error.to_string(),
            }));
    }
    Ok(preview)
}
