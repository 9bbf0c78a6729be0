//! What a table's keys allow: skipping duplicates, replacing a record's rows, and walking through
//! `update_when`.

use offtake_core::FatalError;

use super::{Skipping, StagedColumns, mentions};
use crate::settings::{Changes, OnDuplicate};
use crate::table::{Table, UniqueKey};

/// Also returns the columns of [`Skipping::ByKey`].
pub fn skipping<'a>(
    table: &Table,
    skips_on_conflict: bool,
    unique_keys: &'a [UniqueKey],
    changes: &'a Changes,
) -> Result<(Option<Skipping>, &'a [String]), FatalError> {
    let key = match unique_keys {
        _ if changes.on_duplicate == OnDuplicate::Refuse => return Ok((None, &[])),
        _ if !changes.key.is_empty() => &changes.key,
        _ if skips_on_conflict => return Ok((Some(Skipping::OnConflict), &[])),
        [
            UniqueKey {
                columns: Some(columns),
                ..
            },
        ] => columns,
        _ => {
            return Err(FatalError::usage(format!(
                "table {} has no unique key that `on_duplicate: skip` can go by. Name the columns \
                 as `sink.key`",
                table.name
            )));
        }
    };
    Ok((Some(Skipping::ByKey), key))
}

impl StagedColumns {
    /// Without `parent_key`, any column of a key that has several may be in it.
    pub(super) fn settle_parent_key(&mut self, table: &Table) -> Result<(), FatalError> {
        if !self.changes.explodes {
            return Ok(());
        }
        let key_length = self.key().count();
        if self.changes.parent_key.is_none() && key_length > 1 {
            self.all
                .iter_mut()
                .for_each(|column| column.is_parent = column.is_key);
        } else if self.parent_key().count() == key_length
            || self.parent_key().any(|column| !column.is_key)
        {
            return Err(FatalError::usage(format!(
                "`parent_key` must be a part of the key of table {}, and not all of it. Set `key` \
                 to those columns and the element's own",
                table.name
            )));
        }
        if self.parent_key().any(|column| column.field.is_none()) {
            return Err(FatalError::usage(format!(
                "the key of table {} has an `sql` column. List those without one that a record's \
                 rows share as `parent_key`, or keep its old rows with `parent_key: []`",
                table.name
            )));
        }
        Ok(())
    }

    /// It takes one stored row for each key, and a condition that reads only columns which records
    /// fill.
    pub(super) fn may_evaluate_recursively(
        &self,
        table: &Table,
        unique_keys: &[UniqueKey],
    ) -> bool {
        let Some(condition) = &self.changes.update_when else {
            return false;
        };
        let is_in_key = |name: &String| self.key().any(|column| column.name == *name);
        let mut keys = unique_keys.iter().filter_map(|key| key.columns.as_ref());
        let is_filled = |name: &str| self.columns().any(|column| column.name == name);
        let system_columns = ["xmin", "xmax", "ctid", "tableoid", "rowid"];
        let names = table.names.iter().map(String::as_str).chain(system_columns);
        // What is left of `old` then is the whole row.
        let bare = condition.to_lowercase().replace("old.", " ");
        keys.any(|columns| columns.iter().all(is_in_key))
            && names
                .filter(|name| mentions(condition, name))
                .all(is_filled)
            && !condition.contains(".*")
            && !["old", "select", "table"]
                .iter()
                .any(|word| mentions(&bare, word))
    }
}
