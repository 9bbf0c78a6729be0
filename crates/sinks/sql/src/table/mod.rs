//! A table's columns, and rows encoded for it.

mod cells;

use std::ops::Range;

use bytes::Bytes;
use offtake_core::Reading;
use offtake_formats::{Loss, Type, Value, ValueError};

pub use self::cells::CellOf;
use crate::column::{Absent, Column};
use crate::encoding::{copy_binary, copy_text, sqlite_cells};
use crate::name::{Name, quoted};

/// The rows of an answer, as text. NULL is empty.
pub type Answer = Vec<Vec<String>>;

/// How rows travel to the database.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowEncoding {
    BinaryCopy,
    TextCopy,
    Sqlite,
}

/// The columns that can be written.
#[derive(Clone)]
pub struct Table {
    pub name: Name,
    /// Of all its columns, also those that cannot be written.
    pub names: Vec<String>,
    pub columns: Vec<Column>,
    pub encoding: RowEncoding,
    /// Why rows have to go by INSERT, if they do, as what follows "it".
    pub needs_insert: Option<String>,
    /// The catalog's answer from which the rest was worked out.
    pub signature: Answer,
}

/// What staging needs to know of a table.
#[derive(Default)]
pub struct TableDetails {
    /// For each column that can be written: its type with its collation, and its default.
    pub columns: Vec<(String, Option<String>)>,
    pub primary_key: Vec<String>,
    /// Whether ON CONFLICT on the primary key does just what an UPDATE and an INSERT would.
    pub has_arbiter: bool,
    /// Whether COPY does just what an INSERT would.
    pub takes_copy: bool,
    /// Whether ON CONFLICT DO NOTHING passes over just the rows whose unique key exists.
    pub skips_on_conflict: bool,
    /// Whether a row is stored as it is written, and nothing else happens.
    pub is_passive: bool,
    pub has_rules: bool,
    /// The columns that can only change by a DELETE and an INSERT.
    pub placing_columns: Vec<String>,
    /// Whether `json` and `jsonb` convert to each other only when told to, as before PostgreSQL
    /// 9.5.
    pub needs_json_casts: bool,
}

/// A unique index or constraint. Its SQL names columns without their table.
#[derive(Clone)]
pub struct UniqueKey {
    pub name: String,
    pub parts: Vec<String>,
    /// Holds for the rows that it covers.
    pub condition: String,
    /// The names of its columns, if it is on those alone and covers all rows.
    pub columns: Option<Vec<String>>,
    pub nulls_are_equal: bool,
    /// Whether it has a column that only the database fills, from a sequence.
    pub is_numbered: bool,
}

impl UniqueKey {
    pub fn of_columns(name: String, columns: Vec<String>) -> Self {
        Self {
            name,
            parts: columns.iter().map(|column| quoted(column)).collect(),
            condition: "1 = 1".into(),
            columns: Some(columns),
            nulls_are_equal: false,
            is_numbered: false,
        }
    }
}

/// A column, by its index, does not take its value.
pub struct CellError {
    pub column: usize,
    pub reason: ValueError,
}

#[derive(Clone, Copy)]
struct RowEnd {
    end: usize,
    record: u32,
    omission: u32,
}

/// What a few rows have to say besides their values.
#[derive(Clone, PartialEq)]
pub enum Mark {
    /// It leaves out a value that has not changed, so it cannot be a new row.
    NeedsStoredRow,
    /// It has a record's parent key, and stands for the end of that record's other rows.
    Replaces,
    /// It stands for the end of all rows. Under soft deletes, this is their time.
    Truncate(Option<String>),
}

/// What a column makes of a value that it cannot hold as it is.
pub enum CellMismatch {
    Loss(Loss),
    /// The row has NULL in its place, and is not to be written before the column has this type.
    Needs(Type),
}

#[derive(Default)]
pub struct RowBuffer {
    data: Vec<u8>,
    ends: Vec<RowEnd>,
    /// Each list of omitted columns, once for each run of rows that has it.
    omissions: Vec<Vec<usize>>,
    omitted: Vec<usize>,
    /// By row.
    marks: Vec<(usize, Mark)>,
    /// Each with its row and its column.
    pub mismatches: Vec<(usize, usize, CellMismatch)>,
}

pub struct Rows {
    data: Bytes,
    ends: Vec<RowEnd>,
    omissions: Vec<Vec<usize>>,
    marks: Vec<(usize, Mark)>,
    is_by_shortcut: bool,
}

/// A row, and the part of the commit that it is from.
#[derive(Clone, Copy)]
pub struct RowRef<'a> {
    pub part: usize,
    rows: &'a Rows,
    index: usize,
}

impl RowEncoding {
    /// `None` leaves the value to [`Self::write`].
    #[inline(always)]
    fn write_quickly(
        self,
        out: &mut Vec<u8>,
        column: &Column,
        value: Value<'_>,
    ) -> Option<Result<(), ValueError>> {
        match self {
            _ if column.is_required && matches!(value, Value::Null) => None,
            Self::BinaryCopy => column
                .kind
                .convert_quickly(value, &mut copy_binary::Field(out, column)),
            Self::TextCopy => None,
            Self::Sqlite => column
                .kind
                .convert_quickly(value, &mut sqlite_cells::Packed(out, column)),
        }
    }

    #[inline(always)]
    pub fn write(
        self,
        out: &mut Vec<u8>,
        column: &Column,
        value: Value<'_>,
        reading: &Reading,
    ) -> Result<(), ValueError> {
        match self {
            Self::BinaryCopy => {
                column
                    .kind
                    .convert_with(value, reading, copy_binary::Field(out, column))
            }
            Self::TextCopy => copy_text::write(out, column, value, reading),
            Self::Sqlite => {
                column
                    .kind
                    .convert_with(value, reading, sqlite_cells::Packed(out, column))
            }
        }
    }
}

impl RowBuffer {
    pub fn with_capacity(bytes: usize, rows: usize) -> Self {
        Self {
            data: Vec::with_capacity(bytes),
            ends: Vec::with_capacity(rows),
            ..Self::default()
        }
    }

    /// Adds a row of the values that `get` gives by column. `plain` may give one first, if it is
    /// read plainly. The error is the column that refuses its value, and why.
    #[inline]
    pub fn push<'v>(
        &mut self,
        table: &Table,
        record: usize,
        plain: impl Fn(usize) -> Option<Value<'v>>,
        get: impl Fn(usize) -> Option<(Value<'v>, &'v Reading)>,
    ) -> Result<(), (usize, ValueError)> {
        let start = self.begin_row(table);
        for (index, column) in table.columns.iter().enumerate() {
            if let Some(value) = plain(index)
                && let Some(written) = table.encoding.write_quickly(&mut self.data, column, value)
            {
                written.map_err(|why| (index, why))?;
                continue;
            }
            let (value, reading) = match (get(index), &column.absent) {
                (Some(found), _) => found,
                (None, Absent::Null) => (Value::Null, &Reading::Plain),
                (None, Absent::Constant(encoded)) => {
                    self.data.extend_from_slice(encoded);
                    continue;
                }
                (None, Absent::Noted) => {
                    self.omitted.push(index);
                    table
                        .encoding
                        .write(&mut self.data, column, Value::Null, &Reading::Plain)
                        .map_err(|why| (index, why))?;
                    continue;
                }
                (None, Absent::Omit) => {
                    self.omitted.push(index);
                    continue;
                }
            };
            if column.is_required && value == Value::Null {
                return Err((index, ValueError::Missing("the column is NOT NULL")));
            }
            self.push_cell(table, index, value, reading)
                .map_err(|why| (index, why))?;
        }
        self.end_row(table, start, record);
        Ok(())
    }

    fn push_cell(
        &mut self,
        table: &Table,
        index: usize,
        value: Value<'_>,
        reading: &Reading,
    ) -> Result<(), ValueError> {
        let (column, start) = (&table.columns[index], self.data.len());
        let written = table.encoding.write(&mut self.data, column, value, reading);
        let loss = match written {
            Ok(()) if value == Value::Null => return Ok(()),
            Ok(()) => column.loss(value, reading),
            Err(_) => None,
        };
        let is_rounded = loss == Some(Loss::Rounded);
        if (is_rounded || written.is_err())
            && let Some(wider) = column.wider_for_value(value, reading, written.as_ref().err())
        {
            self.mismatches
                .push((self.ends.len(), index, CellMismatch::Needs(wider)));
            self.data.truncate(start);
            return table
                .encoding
                .write(&mut self.data, column, Value::Null, reading);
        }
        if is_rounded && column.policy.rejects_rounding {
            return Err("the column would round it, which `on_rounding` rejects".into());
        }
        let row = self.ends.len();
        self.mismatches
            .extend(loss.map(|loss| (row, index, CellMismatch::Loss(loss))));
        written
    }

    /// For the row that was pushed last.
    pub fn mark(&mut self, mark: Mark) {
        self.marks.push((self.ends.len() - 1, mark));
    }

    /// Adds `row`, which has every column of `table` but the last ones, with `values` for those.
    pub fn push_widened(&mut self, table: &Table, row: &RowRef<'_>, values: &[Value<'_>]) {
        let start = self.data.len();
        self.omitted.clear();
        self.data.extend_from_slice(row.bytes());
        if let (RowEncoding::TextCopy, Some(line_end)) = (table.encoding, self.data.last_mut()) {
            *line_end = b'\t';
        }
        for (column, value) in table.columns[table.columns.len() - values.len()..]
            .iter()
            .zip(values)
        {
            let written = table
                .encoding
                .write(&mut self.data, column, *value, &Reading::Plain);
            debug_assert!(written.is_ok(), "Offtake's own columns take its own values");
        }
        self.end_row(table, start, row.record());
    }

    /// Returns where the row starts.
    #[inline]
    fn begin_row(&mut self, table: &Table) -> usize {
        let start = self.data.len();
        self.omitted.clear();
        if table.encoding == RowEncoding::BinaryCopy {
            self.data.extend_from_slice(&[0, 0]);
        }
        start
    }

    #[inline]
    fn end_row(&mut self, table: &Table, start: usize, record: usize) {
        match (table.encoding, &mut self.data[start..]) {
            (RowEncoding::BinaryCopy, row) => row[..2].copy_from_slice(
                &((table.columns.len() - self.omitted.len()) as u16).to_be_bytes(),
            ),
            (RowEncoding::TextCopy, [.., last_tab]) => *last_tab = b'\n',
            _ => {}
        }
        // Element by element: `memcmp` of two empty lists takes a slow path in the CPU, at a
        // quarter of a row's cost.
        if self
            .omissions
            .last()
            .is_none_or(|last| !last.iter().eq(&self.omitted))
        {
            self.omissions.push(self.omitted.clone());
        }
        self.ends.push(RowEnd {
            end: self.data.len(),
            record: record as u32,
            omission: self.omissions.len() as u32 - 1,
        });
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Takes back all but the first `kept` rows, a half-written one included.
    pub fn truncate(&mut self, kept: usize) {
        self.ends.truncate(kept);
        let rows = self.ends.len();
        self.marks
            .truncate(self.marks.partition_point(|(row, _)| *row < rows));
        self.mismatches
            .truncate(self.mismatches.partition_point(|(row, ..)| *row < rows));
        self.data
            .truncate(self.ends.last().map_or(0, |row| row.end));
    }

    pub fn finish(mut self) -> Rows {
        offtake_core::trim(&mut self.data);
        Rows {
            data: self.data.into(),
            ends: self.ends,
            omissions: self.omissions,
            marks: self.marks,
            is_by_shortcut: false,
        }
    }
}

impl Rows {
    /// Encodes `count` rows, whose values `value` gives by row and column.
    pub fn encode<'v>(
        table: &Table,
        count: usize,
        value: impl Fn(usize, usize) -> Option<Value<'v>>,
    ) -> Result<Self, CellError> {
        let mut buffer = RowBuffer::default();
        for row in 0..count {
            buffer
                .push(
                    table,
                    row,
                    |_| None,
                    |column| Some((value(row, column)?, &Reading::Plain)),
                )
                .map_err(|(column, reason)| CellError { column, reason })?;
        }
        Ok(buffer.finish())
    }

    /// Marks them as rows of a [`Shortcut`](crate::shortcut::Shortcut)'s table.
    pub fn by_shortcut(self) -> Self {
        Self {
            is_by_shortcut: true,
            ..self
        }
    }

    /// With the references by which they are written.
    pub fn memory(&self) -> usize {
        let omitted = self
            .omissions
            .iter()
            .map(|list| size_of_val(list) + size_of_val(&list[..]));
        self.data.len()
            + self.ends.capacity() * size_of::<RowEnd>()
            + self.ends.len() * size_of::<RowRef<'_>>()
            + size_of_val(&self.marks[..])
            + omitted.sum::<usize>()
    }

    pub fn refs(&self, part: usize) -> impl Iterator<Item = RowRef<'_>> {
        (0..self.ends.len()).map(move |index| RowRef {
            part,
            rows: self,
            index,
        })
    }
}

impl<'a> RowRef<'a> {
    pub fn record(&self) -> usize {
        self.rows.ends[self.index].record as usize
    }

    pub fn is_of_same_record(&self, other: &Self) -> bool {
        (self.part, self.record()) == (other.part, other.record())
    }

    pub fn is_by_shortcut(&self) -> bool {
        self.rows.is_by_shortcut
    }

    #[inline]
    pub fn mark(&self) -> Option<&'a Mark> {
        let marks = &self.rows.marks;
        let found = marks.binary_search_by_key(&self.index, |(row, _)| *row);
        found.ok().map(|index| &marks[index].1)
    }

    pub fn is_truncate(&self) -> bool {
        matches!(self.mark(), Some(Mark::Truncate(_)))
    }

    fn span(&self) -> Range<usize> {
        self.index
            .checked_sub(1)
            .map_or(0, |before| self.rows.ends[before].end)..self.rows.ends[self.index].end
    }

    pub fn bytes(&self) -> &'a [u8] {
        &self.rows.data[self.span()]
    }

    fn omitted(&self) -> &'a [usize] {
        &self.rows.omissions[self.rows.ends[self.index].omission as usize]
    }
}

impl Table {
    /// Another table that takes the same encoding, and that nothing is looked up for.
    pub fn with_columns(&self, name: Name, columns: Vec<Column>) -> Self {
        Self {
            name,
            names: Vec::new(),
            columns,
            encoding: self.encoding,
            needs_insert: None,
            signature: Answer::new(),
        }
    }

    /// `rows` in order, split wherever the columns that they fill change. Each run comes with its
    /// omitted columns.
    pub fn runs<'r, 'a>(
        rows: &'r [RowRef<'a>],
    ) -> impl Iterator<Item = (&'a [usize], &'r [RowRef<'a>])> {
        rows.chunk_by(|one, next| {
            std::ptr::eq(one.omitted(), next.omitted()) || one.omitted().iter().eq(next.omitted())
        })
        .map(|run| (run[0].omitted(), run))
    }

    /// The bytes of `rows`, in as few pieces as they lie in.
    pub fn pieces(rows: &[RowRef<'_>]) -> impl Iterator<Item = Bytes> {
        let adjacent = rows
            .chunk_by(|one, next| std::ptr::eq(one.rows, next.rows) && one.index + 1 == next.index);
        adjacent.map(|run| {
            run[0]
                .rows
                .data
                .slice(run[0].span().start..run[run.len() - 1].span().end)
        })
    }

    /// The quoted names of the columns that are not omitted.
    pub fn column_list(&self, omitted: &[usize]) -> Vec<String> {
        self.columns
            .iter()
            .enumerate()
            .filter(|(index, _)| omitted.binary_search(index).is_err())
            .map(|(_, column)| quoted(&column.name))
            .collect()
    }
}
