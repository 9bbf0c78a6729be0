//! Fills one column with values, nested or not, and can take back those of a bad record.

use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, DataType};
use offtake_core::text::excerpt;
use offtake_core::{OnRounding, OnUnknownField, Reading};
use offtake_formats::{Cell, ElementError, Kind, Loss, TakeCell, Value, ValueError};

use crate::inference::{MAX_STRUCT_FIELDS, Observed, promoted};
use crate::scalars::{Scalars, cell_kind};
use crate::types::{arrow_fields, leaves, map_entries};
use crate::{Column, ColumnLayout, ColumnType, Evolution};

/// Of one record. Each takes memory, and a long list of empty objects would ask for gigabytes.
const MAX_NULLS: usize = 1_000_000;

pub(crate) struct Builder<'l> {
    column: &'l Column,
    pub kind: Kind,
    /// Whether its type may change for a value's sake.
    may_evolve: bool,
    /// How many of Parquet's columns it has.
    width: usize,
    nulls: NullBufferBuilder,
    values: Values<'l>,
}

enum Values<'l> {
    Scalars(Scalars),
    /// A list has one part and a map two. `ends` starts with 0.
    Repeated {
        ends: Vec<i32>,
        parts: Vec<Builder<'l>>,
    },
    Struct(Vec<Builder<'l>>),
}

struct Attempt<'a> {
    scalars: &'a mut Scalars,
    is_taken: bool,
}

impl TakeCell for Attempt<'_> {
    #[inline(always)]
    fn take(&mut self, cell: &Cell<'_>) -> Result<(), ValueError> {
        self.is_taken = self.scalars.take(cell).is_ok();
        Ok(())
    }
}

/// What filling the columns has shown.
pub(crate) struct Findings<'l> {
    pub layout: &'l ColumnLayout,
    pub has_room: bool,
    /// Whether the present record has to wait for other columns.
    pub needs_columns: bool,
    /// Within the present record.
    pub nulls: usize,
    pub unknown_fields: u64,
    pub rounded_values: u64,
}

impl<'l> Builder<'l> {
    pub fn new(column: &'l Column, may_evolve: bool) -> Self {
        let children = column.kind.children().iter();
        let parts = children.map(|child| Self::new(child, may_evolve)).collect();
        let values = match &column.kind {
            ColumnType::List(_) | ColumnType::Map(_) => Values::Repeated {
                ends: vec![0],
                parts,
            },
            ColumnType::Struct(_) => Values::Struct(parts),
            scalar => Values::Scalars(Scalars::new(scalar)),
        };
        Self {
            column,
            kind: cell_kind(&column.kind),
            may_evolve,
            width: leaves(std::slice::from_ref(column)),
            nulls: NullBufferBuilder::new(0),
            values,
        }
    }

    /// Takes most values that are read plainly. It returns no error, since moving that through
    /// memory would cost more than all the rest.
    #[inline(always)]
    pub fn push_quickly(&mut self, value: Value<'_>) -> bool {
        let Values::Scalars(scalars) = &mut self.values else {
            return false;
        };
        let mut attempt = Attempt {
            scalars,
            is_taken: false,
        };
        if !matches!(value, Value::Null) {
            let _ = self.kind.convert_quickly(value, &mut attempt);
        }
        if attempt.is_taken {
            self.nulls.append_non_null();
        }
        attempt.is_taken
    }

    /// After an error, the caller has to [`Self::resize`] it.
    pub fn push(
        &mut self,
        value: Value<'_>,
        reading: &Reading,
        findings: &mut Findings<'_>,
    ) -> Result<(), ValueError> {
        if matches!(value, Value::Null) {
            if self.column.is_required {
                return Err(ValueError::Missing("the column is required"));
            }
            findings.nulls += self.width;
            if findings.nulls > MAX_NULLS {
                return Err("a record may have at most 1,000,000 null or absent fields".into());
            }
            self.resize(self.nulls.len() + 1);
            return Ok(());
        }
        let row = self.nulls.len();
        match &mut self.values {
            Values::Scalars(scalars) => {
                if let Err(why) = scalars.push(self.kind, value, reading) {
                    return self.wait_for_wider_type(value, findings).ok_or(why);
                }
                if let Some(loss) = self.kind.loss(value, reading) {
                    findings.note_loss(self.column, loss)?;
                }
            }
            _ if *reading != Reading::Plain && !matches!(self.column.kind, ColumnType::List(_)) => {
                return Err("a map or a struct takes no `hmac`, `epoch` or the like".into());
            }
            Values::Repeated { ends, parts } => {
                let start = parts[0].nulls.len();
                match &mut parts[..] {
                    [elements] if value.is_list() => value.each_element(|element| {
                        (elements.push_part(element, reading, findings))
                            .map_err(|why| within(element.shown(), why))
                    })?,
                    [keys, values] if value.is_object() => each_field(value, |name, field| {
                        keys.push_part(Value::Text(name), reading, findings)?;
                        values.push_part(field, reading, findings)
                    })?,
                    [_] => return Err("it is no list".into()),
                    _ => return Err("it is no object".into()),
                }
                if let [keys, _] = &parts[..]
                    && let Values::Scalars(all) = &keys.values
                    && all.repeat_within(start..keys.nulls.len())
                {
                    return Err("it has a key twice".into());
                }
                ends.push(parts[0].nulls.len() as i32);
            }
            Values::Struct(_) if !value.is_object() => return Err("it is no object".into()),
            Values::Struct(fields) => {
                let may_add =
                    self.may_evolve && findings.has_room && fields.len() < MAX_STRUCT_FIELDS;
                push_fields(fields, row, value, self.column, may_add, findings)?;
            }
        }
        self.nulls.append_non_null();
        Ok(())
    }

    /// Tries the quick way first. Not inlined, since it is what recurses.
    #[inline(never)]
    pub fn push_part(
        &mut self,
        value: Value<'_>,
        reading: &Reading,
        findings: &mut Findings<'_>,
    ) -> Result<(), ValueError> {
        if matches!(reading, Reading::Plain) && self.push_quickly(value) {
            return Ok(());
        }
        self.push(value, reading, findings)
    }

    /// `None` unless `evolve: {widen: true}` would make the value fit.
    #[cold]
    fn wait_for_wider_type(&mut self, value: Value<'_>, findings: &mut Findings<'_>) -> Option<()> {
        let evolution = findings.layout.settings.evolution;
        let widens = matches!(evolution, Evolution::Table { widens: true, .. });
        let mut observed = Observed::default();
        observed.add(value, 0);
        promoted(&self.column.kind, &observed).filter(|_| widens && self.may_evolve)?;
        findings.needs_columns = true;
        self.resize(self.nulls.len() + 1);
        Some(())
    }

    /// Drops values, or adds nulls.
    pub fn resize(&mut self, length: usize) {
        match length.checked_sub(self.nulls.len()) {
            Some(0) => {}
            Some(missing) => self.nulls.append_n_nulls(missing),
            None => self.nulls.truncate(length),
        }
        match &mut self.values {
            Values::Scalars(scalars) => scalars.resize(length),
            Values::Repeated { ends, parts } => {
                ends.resize(length + 1, ends[ends.len() - 1]);
                for part in parts {
                    part.resize(ends[length] as usize);
                }
            }
            Values::Struct(fields) => fields.iter_mut().for_each(|field| field.resize(length)),
        }
    }

    pub fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        let finish_all = |parts: Vec<Self>| parts.into_iter().map(Self::finish).collect();
        let (kind, length) = (&self.column.kind, self.nulls.len());
        let nulls = self.nulls.finish().filter(|nulls| nulls.null_count() > 0);
        let (ends, parts) = match self.values {
            Values::Scalars(scalars) => return scalars.finish(kind, nulls),
            Values::Struct(fields) => {
                let arrays: Result<_, _> = finish_all(fields);
                let fields = arrow_fields(kind.children());
                return Ok(Arc::new(StructArray::try_new_with_length(
                    fields, arrays?, nulls, length,
                )?));
            }
            Values::Repeated { ends, parts } => (OffsetBuffer::new(ends.into()), parts),
        };
        let mut arrays: Vec<ArrayRef> = finish_all(parts)?;
        if let ColumnType::Map(entry) = kind
            && let field = map_entries(entry)
            && let DataType::Struct(fields) = field.data_type()
        {
            let entries = StructArray::try_new(fields.clone(), arrays, None)?;
            return Ok(Arc::new(MapArray::try_new(
                field, ends, entries, nulls, false,
            )?));
        }
        let element = kind.children()[0].arrow_field().into();
        Ok(Arc::new(ListArray::try_new(
            element,
            ends,
            arrays.remove(0),
            nulls,
        )?))
    }
}

/// Gives each of a struct's `fields` its value for `row`. Of two with one name the last counts, as
/// it does at the top of a record.
fn push_fields(
    fields: &mut [Builder<'_>],
    row: usize,
    object: Value<'_>,
    column: &Column,
    may_add: bool,
    findings: &mut Findings<'_>,
) -> Result<(), ValueError> {
    let mut next = 0;
    each_field(object, |name, value| {
        // Fields mostly come in their order.
        let is_next = fields.get(next).is_some_and(|it| it.column.name == name);
        let found = is_next.then_some(next);
        let index = match found.or_else(|| fields.iter().position(|it| it.column.is_named(name))) {
            Some(index) => index,
            None => {
                let is_alike = |it: &Builder<'_>| it.column.is_named_in_any_case(name);
                let alike = findings
                    .layout
                    .settings
                    .ignores_case()
                    .then(|| fields.iter().position(is_alike));
                match alike.flatten() {
                    Some(index) if is_only_one_for(fields[index].column, object) => index,
                    taken => {
                        return findings.note_unknown(
                            column,
                            name,
                            value,
                            may_add && taken.is_none(),
                        );
                    }
                }
            }
        };
        next = index + 1;
        if fields[index].nulls.len() > row {
            fields[index].resize(row);
        }
        fields[index].push_part(value, &Reading::Plain, findings)
    })?;
    for field in fields.iter_mut().filter(|field| field.nulls.len() == row) {
        let absent = field.push(Value::Null, &Reading::Plain, findings);
        absent.map_err(|why| within(excerpt(field.column.name.as_bytes()), why))?;
    }
    Ok(())
}

/// Whether just one of the object's fields has the column's name, in whichever case.
fn is_only_one_for(column: &Column, object: Value<'_>) -> bool {
    let mut count = 0;
    object.each_field(|name, _| count += usize::from(column.is_named_in_any_case(name)));
    count == 1
}

/// Stops at the first error, and adds the field's name to it.
fn each_field(
    object: Value<'_>,
    mut each: impl FnMut(&str, Value<'_>) -> Result<(), ValueError>,
) -> Result<(), ValueError> {
    let mut outcome = Ok(());
    object.each_field(|name, value| {
        if outcome.is_ok() {
            outcome = each(name, value).map_err(|why| within(excerpt(name.as_bytes()), why));
        }
    });
    outcome
}

#[cold]
fn within(excerpt: String, reason: ValueError) -> ValueError {
    ValueError::Element(Box::new(ElementError { excerpt, reason }))
}

impl Findings<'_> {
    #[cold]
    fn note_loss(&mut self, column: &Column, loss: Loss) -> Result<(), ValueError> {
        let what = match (loss, self.layout.settings.on_rounding) {
            (Loss::Rounded, OnRounding::Reject) => {
                return Err("it would be rounded, which only `on_rounding: warn` allows".into());
            }
            (Loss::Rounded, OnRounding::Warn) => {
                self.rounded_values += 1;
                "rounds values that have more digits"
            }
            (Loss::OtherDay, _) => {
                "gets the day in UTC of a time that is written on another day. Say which is meant \
                 with `day: utc` or `day: written` under `columns`"
            }
            _ => return Ok(()),
        };
        let name = excerpt(column.name.as_bytes());
        self.layout.warn_once(format!("column `{name}` {what}"));
        Ok(())
    }

    #[cold]
    fn note_unknown(
        &mut self,
        column: &Column,
        name: &str,
        value: Value<'_>,
        may_add: bool,
    ) -> Result<(), ValueError> {
        match self.layout.settings.rows.on_unknown_field {
            _ if value == Value::Null => return Ok(()),
            _ if may_add => {
                self.needs_columns = true;
                return Ok(());
            }
            OnUnknownField::Reject => return Err("the struct has no such field".into()),
            OnUnknownField::Warn => self.layout.warn_once(format!(
                "struct `{}` has no field `{}`, so that is left out. Add it, or set \
                 `on_unknown_field: ignore`",
                excerpt(column.name.as_bytes()),
                excerpt(name.as_bytes())
            )),
            OnUnknownField::Ignore => {}
        }
        self.unknown_fields += 1;
        Ok(())
    }
}
