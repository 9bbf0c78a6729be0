//! Encodes a record's row for the table of raw rows.

use offtake_core::{ColumnSource, Reading};
use offtake_formats::debezium::{Restated, Target};
use offtake_formats::{Change, Document, Mapping, Row, Value, ValueError};

use super::Staging;
use crate::column::TypeVariant;
use crate::settings::Mode;
use crate::table::{Mark, RowBuffer};

/// One worker's room for what change events' values mean.
#[derive(Default)]
pub struct Restatements {
    values: Document,
    /// By field, in order. `None` is a placeholder.
    places: Vec<(usize, Option<usize>)>,
}

type FieldError = (usize, ValueError);

impl Staging {
    /// The error is the field that is at fault, and why.
    pub fn encode(
        &self,
        buffer: &mut RowBuffer,
        restated: &mut Restatements,
        mapping: &Mapping,
        record: usize,
        row: &Row<'_>,
    ) -> Result<(), FieldError> {
        if row.change == Change::Truncate {
            return self.encode_truncate(buffer, record, row);
        }
        for (field, role) in self.roles.iter().enumerate() {
            if let Some(why) = role.needed_as
                && (role.is_in_key || !row.is_delete())
                && row.change != Change::Replace
                && matches!(self.given(row, field), None | Some(Value::Null))
            {
                return Err((field, ValueError::Missing(why)));
            }
        }
        self.restate(restated, mapping, row)?;
        let Restatements { values, places } = &*restated;
        let place = |field| {
            let found = places.binary_search_by_key(&field, |(known, _)| *known);
            found.ok().map(|index| places[index].1)
        };
        let plain = |field| {
            let is_given = !row.is_delete() && field < self.roles.len();
            match place(field) {
                None if is_given => row.plain_field(field),
                _ => None,
            }
        };
        buffer.push(&self.fields, record, plain, |field| {
            if field == self.roles.len() {
                return row
                    .is_delete()
                    .then_some((Value::Bool(true), &Reading::Plain));
            }
            let value = match (place(field), self.given(row, field)) {
                (Some(place), _) => values.value(place?),
                (None, None)
                    if row.is_whole() && !row.is_delete() && self.roles[field].is_cleared =>
                {
                    Value::Null
                }
                (None, given) => given?,
            };
            Some((value, mapping.reading(field)))
        })?;
        if row.change == Change::Replace {
            buffer.mark(Mark::Replaces);
        } else if self.staged.changes.mode == Mode::Upsert
            && !row.is_delete()
            && places.iter().any(|(_, place)| place.is_none())
        {
            buffer.mark(Mark::NeedsStoredRow);
        }
        Ok(())
    }

    #[inline]
    fn given<'a>(&self, row: &Row<'a>, field: usize) -> Option<Value<'a>> {
        let role = &self.roles[field];
        row.get(field).filter(|_| match row.change {
            Change::Replace => role.is_version || row.is_in_parent_key(field),
            _ => !row.is_delete() || role.is_in_delete,
        })
    }

    /// Its row is all NULL, and is never staged.
    fn encode_truncate(
        &self,
        buffer: &mut RowBuffer,
        record: usize,
        row: &Row<'_>,
    ) -> Result<(), FieldError> {
        buffer.push(&self.fields, record, |_| None, |_| None)?;
        let field = self.staged.deletion_time().and_then(|column| column.field);
        let time = field.and_then(|field| row.get(field)?.to_text());
        buffer.mark(Mark::Truncate(time.map(|time| time.into_owned())));
        Ok(())
    }

    fn restate(
        &self,
        out: &mut Restatements,
        mapping: &Mapping,
        row: &Row<'_>,
    ) -> Result<(), FieldError> {
        let Some(normalizer) = &self.normalizer else {
            return Ok(());
        };
        out.values.clear();
        out.places.clear();
        for (field, (role, column)) in self.roles.iter().zip(&self.fields.columns).enumerate() {
            let is_of_row = matches!(mapping.source(field), ColumnSource::Path(_));
            let Some(value) = self.given(row, field).filter(|_| is_of_row) else {
                continue;
            };
            let target = Target {
                kind: column.kind,
                is_array: column.is_array(),
                hides_digits: false,
                is_unknown_type: column.variant == TypeVariant::UnknownToDebezium,
                digits: role.digits,
            };
            let restated = normalizer
                .restate(
                    row,
                    field,
                    value,
                    mapping.reading(field),
                    target,
                    &mut out.values,
                )
                .map_err(|why| (field, why))?;
            let why = match restated {
                Restated::Same => continue,
                Restated::At(place) => {
                    out.places.push((field, Some(place)));
                    continue;
                }
                Restated::Placeholder if self.staged.changes.mode == Mode::Insert => {
                    "its event leaves this value out, since it has not changed. Set REPLICA IDENTITY \
                     FULL on the source table, or `exclude` the field"
                }
                Restated::Placeholder if row.change == Change::Create => {
                    "the row has a new key, and its event leaves this value out. Set REPLICA \
                     IDENTITY FULL on the source table"
                }
                Restated::Placeholder => {
                    out.places.push((field, None));
                    continue;
                }
            };
            return Err((field, ValueError::Missing(why)));
        }
        Ok(())
    }
}
