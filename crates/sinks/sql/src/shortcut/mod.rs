//! Inserts whose `sql` columns only pick fields and cast them are worked out here, and copied
//! straight into the table.
//!
//! The SQL stays the definition. Every row is encoded for staging too, and if one value of a chunk
//! is in doubt, the whole chunk is staged, so the rows keep their order and the database has the
//! last word.

mod certainty;
pub(crate) mod expression;
#[cfg(test)]
mod tests;

use std::cell::Cell;

use offtake_core::{Reading, Step};
use offtake_formats::{Kind, Mapping, Paths, Picker, Row, Value};

use self::expression::{Base, Pick, Type};
use crate::changes::StagedColumns;
use crate::column::{Absent, Column};
use crate::settings::{Changes, Fill, Mode};
use crate::table::{RowBuffer, RowEncoding, Rows, Table};

pub struct Shortcut {
    /// The target's columns that have an expression. The database fills the others.
    pub table: Table,
    /// For each of those.
    feeds: Vec<Feed>,
    inputs: Vec<Input>,
}

struct Input {
    declared: Type,
    /// The places that are picked from it.
    paths: Paths,
}

enum Feed {
    /// An input that the column takes as its own type would.
    Input(usize),
    /// An input of text, and its cast.
    Text(usize, Type),
    /// What `->>` gives, and its cast.
    FieldAsText(Field, Type),
    /// What `->` gives, for a column of this type.
    Field(Field, Base),
}

#[derive(Clone, Copy)]
struct Field {
    input: usize,
    /// Among the input's paths.
    path: usize,
    /// Whether the database finds nothing wherever Offtake finds nothing.
    is_absence_certain: bool,
}

/// Whether a value that `from` takes is the same in a column of `to` as if it had been read for
/// that.
fn carries_over(from: &Type, to: &Type) -> bool {
    use Base::*;
    match (from.base, to.base) {
        (Integer(_), Integer(_)) | (Text, Text | Char) | (Json, Jsonb) => true,
        // Staging runs in UTC.
        (Timestamp | Timestamptz, Timestamp | Timestamptz) => {
            from.modifiers.is_empty() || from.modifiers == to.modifiers
        }
        (one, other) => one == other && (from.modifiers.is_empty() || from == to),
    }
}

/// `paths` are those that are picked from the input so far.
fn feed(
    pick: Pick,
    input: usize,
    declared: &Type,
    column: &Type,
    paths: &mut Vec<Vec<Step>>,
) -> Option<Feed> {
    let is_fit = |cast: &Type| match cast.base {
        Base::Bytes | Base::Json | Base::Jsonb => false,
        Base::Integer(_) if column.base == Base::Numeric => true,
        _ => carries_over(cast, column),
    };
    let input_cast = pick.input_cast.filter(|cast| cast != declared);
    if pick.steps.is_empty() {
        return match input_cast {
            None => carries_over(declared, column).then_some(Feed::Input(input)),
            Some(cast) if declared.base == Base::Text => {
                is_fit(&cast).then_some(Feed::Text(input, cast))
            }
            Some(cast) => {
                (cast == *column && cast.modifiers.is_empty() && carries_over(declared, &cast))
                    .then_some(Feed::Input(input))
            }
        };
    }
    if input_cast.is_some() {
        return None;
    }
    let is_absence_certain = match declared.base {
        // A path may find its field in an object that a later one of the same name has replaced.
        Base::Json => !pick.has_path,
        // To an index, a scalar is an array of one.
        Base::Jsonb => !pick.steps.iter().any(|step| matches!(step, Step::Index(_))),
        _ => return None,
    };
    let field = Field {
        input,
        path: paths.len(),
        is_absence_certain,
    };
    paths.push(pick.steps);
    if pick.gives_text {
        let cast = pick.cast.unwrap_or(Type {
            base: Base::Text,
            modifiers: Vec::new(),
        });
        return is_fit(&cast).then_some(Feed::FieldAsText(field, cast));
    }
    let is_same = pick
        .cast
        .is_none_or(|cast| cast == *declared || cast == *column);
    (is_same && carries_over(declared, column)).then_some(Feed::Field(field, column.base))
}

impl Shortcut {
    /// `None` unless the settings are that simple. `sources` fills the inputs.
    pub fn new(target: &Table, staged: &StagedColumns, sources: &Mapping) -> Option<Self> {
        let Changes {
            mode: Mode::Insert,
            fill: Fill::Inputs | Fill::Defaults,
            filter: None,
            ..
        } = staged.changes
        else {
            return None;
        };
        let declared: Vec<_> = staged
            .fields()
            .map(|input| Type::parse(&input.declared))
            .collect::<Option<_>>()?;
        let mut paths = vec![Vec::new(); declared.len()];
        let (mut columns, mut feeds, mut encoding) = (Vec::new(), Vec::new(), target.encoding);
        for computed in staged.columns() {
            let pick = Pick::parse(computed.expression.as_ref()?)?;
            let input = staged.fields().position(|input| input.name == pick.input)?;
            let feed = feed(
                pick,
                input,
                &declared[input],
                &Type::parse(&computed.declared)?,
                &mut paths[input],
            )?;
            let mut column = Column {
                absent: Absent::Null,
                ..target.columns[computed.table_index?].clone()
            };
            // Servers differ in the last bit of a float that they read from text, so each reads its
            // own.
            if matches!(column.kind, Kind::Float32 | Kind::Float64)
                && !matches!(feed, Feed::Input(_))
            {
                (column.kind, encoding) = (Kind::Text(None), RowEncoding::TextCopy);
            }
            feeds.push(feed);
            columns.push(column);
        }
        for (index, input) in declared.iter().enumerate() {
            // Only the database's rounding shows whether a number fits its precision, so some
            // column has to try.
            let is_tried = feeds
                .iter()
                .any(|feed| matches!(feed, Feed::Input(fed) if *fed == index));
            let is_untried =
                input.base == Base::Numeric && !input.modifiers.is_empty() && !is_tried;
            if is_untried || *sources.reading(index) != Reading::Plain {
                return None;
            }
        }
        let input = |(declared, paths): (Type, Vec<_>)| Input {
            declared,
            paths: Paths::new(&paths),
        };
        let inputs = declared.into_iter().zip(paths).map(input).collect();
        Some(Self {
            table: Table {
                columns,
                encoding,
                ..target.clone()
            },
            feeds,
            inputs,
        })
    }
}

/// One chunk's rows, for as long as all are certain.
pub struct ShortcutWriter<'s> {
    reader: Reader<'s>,
    pub buffer: RowBuffer,
    is_certain: bool,
}

struct Reader<'s> {
    shortcut: &'s Shortcut,
    /// By input.
    pickers: Vec<Picker<'s>>,
}

/// The object or array that an input holds, if it holds one.
fn document(value: Value<'_>) -> Option<&str> {
    match value {
        Value::Json(json) => Some(json),
        Value::Bytes(bytes @ [b'{' | b'[', ..]) => str::from_utf8(bytes).ok(),
        _ => None,
    }
}

impl<'s> ShortcutWriter<'s> {
    pub fn new(shortcut: &'s Shortcut, buffer: RowBuffer) -> Self {
        let pickers = shortcut
            .inputs
            .iter()
            .map(|input| Picker::new(&input.paths))
            .collect();
        Self {
            reader: Reader { shortcut, pickers },
            buffer,
            is_certain: true,
        }
    }

    /// Adds a row that staging has accepted.
    pub fn push(&mut self, record: usize, row: &Row<'_>) {
        if self.is_certain {
            self.is_certain = self.try_push(record, row).is_some();
        }
    }

    fn try_push(&mut self, record: usize, row: &Row<'_>) -> Option<()> {
        self.reader.read_inputs(row)?;
        let Shortcut { table, feeds, .. } = self.reader.shortcut;
        let is_doubtful = Cell::new(false);
        let value = |column: usize| {
            let value = self.reader.value(&feeds[column], row);
            is_doubtful.update(|was| was || value.is_none());
            Some((value?, &Reading::Plain))
        };
        self.buffer
            .push(table, record, |_| None, value)
            .ok()
            .filter(|()| !is_doubtful.get())
    }

    /// `None` if the chunk has to be staged.
    pub fn finish(self) -> Option<Rows> {
        self.is_certain.then(|| self.buffer.finish().by_shortcut())
    }
}

/// Here `None` is doubt.
impl Reader<'_> {
    fn read_inputs(&mut self, row: &Row<'_>) -> Option<()> {
        for (index, (input, picker)) in self
            .shortcut
            .inputs
            .iter()
            .zip(&mut self.pickers)
            .enumerate()
        {
            match (input.declared.base, row.get(index).unwrap_or(Value::Null)) {
                (_, Value::Null) => picker.clear(),
                (base @ (Base::Json | Base::Jsonb), value) => {
                    let json = document(value)
                        .filter(|json| certainty::is_plain_document(json, base == Base::Jsonb))?;
                    picker.read(json).ok()?;
                }
                (Base::Numeric, value) => {
                    certainty::is_plain_number(&value.to_text()?).then_some(())?
                }
                _ => {}
            }
        }
        Some(())
    }

    #[inline]
    fn value<'a>(&'a self, feed: &Feed, row: &Row<'a>) -> Option<Value<'a>> {
        let input = |index: usize| row.get(index).unwrap_or(Value::Null);
        let json = |field: &Field| document(input(field.input)).unwrap_or_default();
        let picked = |field: &Field| self.pickers[field.input].get(json(field), field.path);
        let absent = |field: &Field| field.is_absence_certain.then_some(Value::Null);
        match feed {
            Feed::Input(index) => Some(input(*index)),
            Feed::Text(index, cast) => as_text(input(*index), false, cast),
            Feed::FieldAsText(field, cast) => {
                let is_jsonb = self.shortcut.inputs[field.input].declared.base == Base::Jsonb;
                picked(field).map_or(absent(field), |value| as_text(value, is_jsonb, cast))
            }
            Feed::Field(field, column) => {
                picked(field).map_or(absent(field), |value| as_json(value, json(field), *column))
            }
        }
    }
}

/// A field under `->>` and a cast.
#[inline]
fn as_text<'a>(field: Value<'a>, is_jsonb: bool, cast: &Type) -> Option<Value<'a>> {
    // `jsonb` writes objects, arrays and some numbers in its own way, which changes no float.
    let is_float = matches!(cast.base, Base::Real | Base::Double);
    let text = match field {
        Value::Null => return Some(Value::Null),
        Value::Bool(true) => "true",
        Value::Bool(false) => "false",
        Value::Text(text) => text,
        Value::Number(digits) if !is_jsonb || is_float || certainty::is_plain_number(digits) => {
            digits
        }
        Value::Json(json) if !is_jsonb => json,
        _ => return None,
    };
    let text = certainty::cast(text, cast)?;
    Some(if matches!(cast.base, Base::Integer(_) | Base::Numeric) {
        Value::Number(text)
    } else {
        Value::Text(text)
    })
}

/// A field of `document` under `->`.
fn as_json<'a>(field: Value<'a>, document: &str, column: Base) -> Option<Value<'a>> {
    match field {
        Value::Null => Some(Value::Json("null")),
        // `json` keeps a string's escapes as they were written.
        Value::Text(_) if column == Base::Json && document.contains('\\') => None,
        field => Some(field),
    }
}
