//! Which columns the rows of one commit fill.

use super::staged_columns::{StagedColumn, StagedColumns};
use crate::table::{Mark, RowRef, Table};

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Always,
    Never,
    /// As the row's flag for the field with this index says.
    Varies(usize),
}

pub struct Presences {
    /// Among the puts.
    by_field: Vec<Presence>,
    pub puts: usize,
    /// Without those that replace a record's rows.
    pub deletes: usize,
    /// Each set of key fields by which a row replaces those of its record.
    pub parent_keys: Vec<Vec<usize>>,
    /// Whether any row cannot be a new one.
    pub needs_stored_rows: bool,
}

impl Presences {
    pub fn of(staged: &StagedColumns, rows: &[RowRef<'_>]) -> Self {
        let rows = rows.iter().filter(|row| !row.is_truncate());
        let (rows, fields) = (&rows.copied().collect::<Vec<_>>(), staged.fields().count());
        let (mut absences, mut puts) = (vec![0; fields + 1], 0);
        for (absent, run) in Table::runs(rows) {
            // What a put lacks last is the mark of a delete.
            if absent.last() == Some(&fields) {
                puts += run.len();
                absent
                    .iter()
                    .for_each(|&field| absences[field] += run.len());
            }
        }
        let presence = |(field, column): (usize, &StagedColumn)| match absences[field] {
            _ if column.is_key || column.is_version || column.table_index.is_none() => {
                Presence::Always
            }
            0 => Presence::Always,
            count if count == puts => Presence::Never,
            _ => Presence::Varies(field),
        };
        let mut presences = Self {
            by_field: staged.fields().enumerate().map(presence).collect(),
            puts,
            deletes: rows.len() - puts,
            parent_keys: Vec::new(),
            needs_stored_rows: false,
        };
        let key: Vec<_> = staged.key().filter_map(|column| column.field).collect();
        for row in rows {
            match row.mark() {
                Some(Mark::NeedsStoredRow) => presences.needs_stored_rows = true,
                Some(Mark::Replaces) => presences.note_replacement(&key, row),
                _ => {}
            }
        }
        presences
    }

    fn note_replacement(&mut self, key: &[usize], row: &RowRef<'_>) {
        let given = key.iter().copied().filter(|&field| row.fills(field));
        let given: Vec<_> = given.collect();
        self.deletes -= 1;
        if !self.parent_keys.contains(&given) {
            self.parent_keys.push(given);
        }
    }

    /// For statements that use every expression.
    pub fn of_anything(staged: &StagedColumns) -> Self {
        let parent_key = staged
            .parent_key()
            .filter_map(|column| column.field)
            .collect();
        Self {
            deletes: usize::from(staged.key().next().is_some()),
            parent_keys: Vec::from_iter(staged.replaces_rows().then_some(parent_key)),
            ..Self::of(staged, &[])
        }
    }

    pub fn of_column(&self, column: &StagedColumn) -> Presence {
        column
            .field
            .map_or(Presence::Always, |field| self.by_field[field])
    }
}
