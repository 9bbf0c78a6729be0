//! Sends encoded rows to the temporary tables: all of them as they came, and merged ones for each
//! key.

use std::collections::HashMap;

use offtake_engine::ConnectorError;
use offtake_formats::Value;

use super::Staging;
use crate::changes::Temporary;
use crate::changes::own_columns::{DELETED, FIRST, Flag, ORDER, PARENT, flag_word, flag_words};
use crate::column::{Absent, Column};
use crate::database::{Database, WriteError};
use crate::name::quoted;
use crate::table::{Answer, CellOf, Mark, RowBuffer, RowRef, Table};

/// What a column of a temporary table gets.
#[derive(Clone, Copy)]
enum Source {
    /// The cell with this index among [`Staging::fields`].
    Cell(usize),
    Order,
    First,
    Parent,
    Flags(usize),
}

/// What a row has besides its cells.
#[derive(Default)]
struct Own {
    order: i64,
    first: i64,
    parent: Option<i64>,
    flags: Vec<i64>,
}

impl Own {
    fn set_flags(&mut self, fields: usize, absent: impl Iterator<Item = usize>) {
        self.flags.clear();
        self.flags.resize(flag_words(fields), i64::MAX);
        for flag in absent.filter(|&field| field < fields).map(Flag::Fills) {
            self.set(flag, false);
        }
        self.set(Flag::Marked, false);
    }

    fn set(&mut self, flag: Flag, is_set: bool) {
        let (word, bit) = flag.place();
        self.flags[word] = self.flags[word] & !bit | if is_set { bit } else { 0 };
    }

    fn value(&self, source: Source) -> Value<'static> {
        match source {
            Source::Order => Value::Integer(self.order),
            Source::First => Value::Integer(self.first),
            Source::Parent => self.parent.map_or(Value::Null, Value::Integer),
            Source::Flags(word) => Value::Integer(self.flags[word]),
            Source::Cell(_) => Value::Null,
        }
    }
}

/// The columns of a temporary table's parts that rows from here fill.
pub struct Loader(Vec<(Table, Vec<Source>)>);

impl Loader {
    /// `is_wanted` chooses among `fields` by index. `integer` is any of Offtake's own columns.
    pub fn new(
        temporary: &Temporary,
        fields: &Table,
        is_wanted: impl Fn(usize) -> bool,
        integer: &Column,
    ) -> Self {
        let cells = fields.columns.iter().enumerate();
        let cells =
            cells.filter(|(index, column)| quoted(&column.name) == DELETED || is_wanted(*index));
        let mut sources: HashMap<_, _> = cells
            .map(|(index, column)| (quoted(&column.name), Source::Cell(index)))
            .collect();
        let own = [
            (ORDER, Source::Order),
            (FIRST, Source::First),
            (PARENT, Source::Parent),
        ];
        sources.extend(own.map(|(name, source)| (name.to_owned(), source)));
        let words = 0..flag_words(fields.columns.len() - 1);
        sources.extend(words.map(|word| (flag_word(word), Source::Flags(word))));
        let column = |name: &String| {
            let source = *sources.get(name)?;
            let column = match source {
                Source::Cell(index) => fields.columns[index].clone(),
                _ => Column {
                    name: name.trim_matches('"').to_owned(),
                    ..integer.clone()
                },
            };
            let absent = Absent::Null;
            Some((Column { absent, ..column }, source))
        };
        let parts = temporary.parts.iter().map(|part| {
            let (columns, sources) = part.columns.iter().filter_map(column).unzip();
            (fields.with_columns(part.name.clone(), columns), sources)
        });
        Self(parts.collect())
    }

    fn buffers(&self, rows: &[RowRef<'_>]) -> Vec<RowBuffer> {
        let bytes: usize = rows.iter().map(|row| row.bytes().len() + 24).sum();
        let buffer = |_| RowBuffer::with_capacity(bytes / self.0.len(), rows.len());
        self.0.iter().map(buffer).collect()
    }

    fn push(&self, buffers: &mut [RowBuffer], cells: &[CellOf<'_>], own: &Own) {
        for ((table, sources), buffer) in self.0.iter().zip(buffers) {
            let cell = |source: &Source| match *source {
                Source::Cell(index) => cells[index],
                source => CellOf::Value(own.value(source)),
            };
            buffer.push_cells(table, 0, sources.iter().map(cell));
        }
    }

    fn load(
        &self,
        database: &mut impl Database,
        buffers: Vec<RowBuffer>,
    ) -> Result<(), WriteError> {
        for ((table, _), buffer) in self.0.iter().zip(buffers) {
            database.bulk_load(table, &buffer.finish().refs(0).collect::<Vec<_>>())?;
        }
        Ok(())
    }
}

impl Staging {
    /// Fills the raw table. Within a savepoint, this transaction may have filled it many times.
    pub(super) fn stage(
        &self,
        database: &mut impl Database,
        rows: &[RowRef<'_>],
        is_in_savepoint: bool,
    ) -> Result<(), WriteError> {
        self.stage_parts(database, rows, usize::MAX, is_in_savepoint)
    }

    /// Fills only so many of its parts.
    pub(super) fn stage_parts(
        &self,
        database: &mut impl Database,
        rows: &[RowRef<'_>],
        parts: usize,
        is_in_savepoint: bool,
    ) -> Result<(), WriteError> {
        let sql = database.change_sql();
        let clear = |table: &String| {
            if is_in_savepoint {
                sql.truncate(table)
            } else {
                format!("DELETE FROM {table};")
            }
        };
        let clearing: String = self.layout.temporaries.iter().map(clear).collect();
        database.run(&format!("{}{clearing}", self.layout.definitions))?;

        let (mut buffers, mut own) = (self.raw.buffers(rows), Own::default());
        buffers.truncate(parts);
        let (parents, fields) = (self.parents(rows), self.roles.len());
        let (mut cells, mut values) = (Vec::new(), Vec::new());
        for (absent, run) in Table::runs(rows) {
            own.set_flags(fields, absent.iter().copied());
            for row in run {
                own.parent = parents.get(own.order as usize).copied().flatten();
                own.set(Flag::Marked, row.mark().is_some());
                match &self.raw.0[..] {
                    _ if row.is_truncate() => {}
                    // Its cells lie as the table has them.
                    [(table, sources)] => {
                        values.clear();
                        values.extend(
                            sources[fields + 1..]
                                .iter()
                                .map(|&source| own.value(source)),
                        );
                        buffers[0].push_widened(table, row, &values);
                    }
                    _ => {
                        cells.clear();
                        cells.extend(row.cells(&self.fields));
                        self.raw.push(&mut buffers, &cells, &own);
                    }
                }
                own.order += 1;
            }
        }
        self.raw.load(database, buffers)
    }

    /// Each row's [`PARENT`]. Empty unless records replace their rows.
    fn parents(&self, rows: &[RowRef<'_>]) -> Vec<Option<i64>> {
        if !self.staged.replaces_rows() {
            return Vec::new();
        }
        let (mut parents, mut replacing) = (vec![None; rows.len()], None);
        for (order, row) in rows.iter().enumerate().rev() {
            if row.mark() == Some(&Mark::Replaces) {
                replacing = Some((order, row));
            } else if let Some((parent, last)) = replacing
                && row.is_of_same_record(last)
            {
                parents[order] = Some(parent as i64);
            }
        }
        parents
    }

    /// Fills the net table with a row for each key. `groups` is the answer to a
    /// [`Step::Merge`](crate::changes::Step::Merge) on `rows`.
    pub(super) fn merge(
        &self,
        database: &mut impl Database,
        rows: &[RowRef<'_>],
        groups: &Answer,
        parts_per_row: u64,
    ) -> Result<(), WriteError> {
        let Some(net) = &self.net else { return Ok(()) };
        let takes_later = self
            .staged
            .fields()
            .map(|column| column.is_updated || column.is_key);
        let takes_later: Vec<_> = takes_later.collect();
        let row_at = |line: &Vec<String>| {
            let order: i64 = line.first()?.parse().ok()?;
            Some((order, rows.get((order as u64 / parts_per_row) as usize)?))
        };
        let (mut buffers, mut own, mut cells) = (net.buffers(rows), Own::default(), Vec::new());
        for group in groups.chunk_by(|one, next| one.last() == next.last()) {
            cells.clear();
            for line in group {
                let (order, row) = row_at(line).ok_or_else(|| {
                    ConnectorError::Retry("a temporary table has a row from elsewhere".into())
                })?;
                own.order = order;
                if cells.is_empty() {
                    own.first = order;
                    cells.extend(row.cells(&self.fields));
                    continue;
                }
                let later = row.cells(&self.fields).zip(&takes_later);
                for (cell, later) in cells.iter_mut().zip(later) {
                    if let (given @ CellOf::Encoded(_), true) = later {
                        *cell = given;
                    }
                }
            }
            let absent = (0..cells.len()).filter(|&field| matches!(cells[field], CellOf::Absent));
            own.set_flags(self.roles.len(), absent);
            net.push(&mut buffers, &cells, &own);
        }
        net.load(database, buffers)
    }
}
