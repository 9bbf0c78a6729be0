//! Which columns the rows of one commit fill.

use std::collections::HashMap;

use super::slots::{Slot, Slots};
use crate::table::{Mark, RowRef};

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Always,
    Never,
    /// As the digit at this place of a row's `FILLED` says, counting from 1.
    Varies(usize),
}

pub struct Presences {
    by_field: Vec<Presence>,
    /// For each class of columns that are filled by the same rows, whether an update may set them.
    pub classes: Vec<bool>,
    /// The `FILLED` of each pattern of filled columns.
    filled: Vec<String>,
    pub has_deletes: bool,
    /// Whether any row cannot be a new one.
    pub needs_stored_rows: bool,
}

impl Presences {
    /// Also returns each row's pattern, which a delete lacks.
    pub fn of(slots: &Slots, rows: &[RowRef<'_>]) -> (Self, Vec<Option<usize>>) {
        let deleted = slots.fields().count();
        let (mut patterns, mut indexes, mut by_row) =
            (Vec::new(), HashMap::new(), Vec::with_capacity(rows.len()));
        for (absent, run) in crate::table::Table::runs(rows) {
            let pattern = (absent.last() == Some(&deleted)).then(|| {
                *indexes.entry(absent).or_insert_with(|| {
                    patterns.push(absent);
                    patterns.len() - 1
                })
            });
            by_row.extend(std::iter::repeat_n(pattern, run.len()));
        }
        let mut classes: Vec<(bool, Vec<bool>)> = Vec::new();
        let presence = |(field, slot): (usize, &Slot)| {
            let is_filled: Vec<_> = patterns
                .iter()
                .map(|absent| absent.binary_search(&field).is_err())
                .collect();
            if slot.is_key
                || slot.is_version
                || slot.column.is_none()
                || !is_filled.contains(&false)
            {
                return Presence::Always;
            } else if !is_filled.contains(&true) {
                return Presence::Never;
            }
            let class = (slot.is_updated, is_filled);
            let index = classes
                .iter()
                .position(|known| *known == class)
                .unwrap_or_else(|| {
                    classes.push(class);
                    classes.len() - 1
                });
            Presence::Varies(index + 1)
        };
        let by_field = slots.fields().enumerate().map(presence).collect();
        let digits = |pattern: usize| {
            classes
                .iter()
                .map(|(_, is_filled)| if is_filled[pattern] { '1' } else { '0' })
                .collect()
        };
        let presences = Self {
            by_field,
            filled: (0..patterns.len()).map(digits).collect(),
            classes: classes.iter().map(|(is_updated, _)| *is_updated).collect(),
            has_deletes: by_row.contains(&None),
            needs_stored_rows: rows
                .iter()
                .any(|row| row.mark() == Some(&Mark::NeedsStoredRow)),
        };
        (presences, by_row)
    }

    /// For statements that use every expression.
    pub fn of_anything(slots: &Slots) -> Self {
        Self {
            has_deletes: slots.key().next().is_some(),
            ..Self::of(slots, &[]).0
        }
    }

    pub fn filled(&self, pattern: Option<usize>) -> &str {
        pattern.map_or("", |pattern| &self.filled[pattern])
    }

    pub fn of_slot(&self, slot: &Slot) -> Presence {
        slot.field
            .map_or(Presence::Always, |field| self.by_field[field])
    }
}
