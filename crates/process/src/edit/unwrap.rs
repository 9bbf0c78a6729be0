//! The step `unwrap`, which does what Debezium's `ExtractNewRecordState` does.

use offtake_core::{Unwrap, UnwrappedDelete};
use offtake_formats::debezium::FLATTENED_MARKS;

use super::typed::Typed;

/// `None` drops the record, and null is a tombstone.
pub fn row_of(value: Typed, settings: &Unwrap) -> Option<Typed> {
    if value.is_null() {
        return settings.keeps_tombstones.then_some(value);
    }
    let [before, after] = ["before", "after"].map(|name| value.field(name));
    let has = |name| value.field(name).is_some();
    if !has("op") || !has("source") || (before.is_none() && after.is_none()) {
        return Some(value);
    }
    let [before, after] = [before, after].map(|row| row.filter(|row| !row.is_null()));
    let is_delete = after.is_none();
    // A truncate has neither.
    let row = after.or(before)?;
    match settings.deletes {
        UnwrappedDelete::Drop if is_delete => return None,
        UnwrappedDelete::Tombstone if is_delete => return Some(Typed::default()),
        _ => {}
    }
    let Some(mut fields) = row.fields() else {
        return Some(row);
    };
    if settings.deletes == UnwrappedDelete::Rewrite {
        let [deleted, _] = FLATTENED_MARKS;
        fields.set(deleted, Typed::text(&is_delete.to_string()));
    }
    for (name, path) in &settings.fields {
        fields.set(name, value.at(path).unwrap_or_default());
    }
    Some(fields.into())
}
