//! Takes encoded rows apart, and makes others of their cells.

use offtake_core::Reading;
use offtake_formats::Value;

use super::{RowBuffer, RowEncoding, RowRef, Table};
use crate::column::Absent;
use crate::encoding::sqlite_cells;

#[derive(Clone, Copy)]
pub enum CellOf<'a> {
    /// From another row of the same encoding.
    Encoded(&'a [u8]),
    /// One that the column is known to take.
    Value(Value<'a>),
    Absent,
}

impl<'a> RowRef<'a> {
    pub fn fills(&self, column: usize) -> bool {
        self.omitted().binary_search(&column).is_err()
    }

    /// One for each column of `table`, which it was encoded for.
    pub fn cells(&self, table: &'a Table) -> impl Iterator<Item = CellOf<'a>> + use<'a> {
        let (encoding, mut omitted) = (table.encoding, self.omitted().iter().peekable());
        let header = if encoding == RowEncoding::BinaryCopy {
            2
        } else {
            0
        };
        let mut rest = &self.bytes()[header..];
        table
            .columns
            .iter()
            .enumerate()
            .map(move |(index, column)| {
                if omitted.next_if_eq(&&index).is_none() {
                    return CellOf::Encoded(take_cell(encoding, &mut rest));
                }
                if matches!(column.absent, Absent::Noted) {
                    take_cell(encoding, &mut rest);
                }
                CellOf::Absent
            })
    }
}

/// A cell of text comes without what ends it.
#[inline]
fn take_cell<'a>(encoding: RowEncoding, rest: &mut &'a [u8]) -> &'a [u8] {
    let row = *rest;
    let length = match encoding {
        RowEncoding::BinaryCopy => {
            let length = row
                .first_chunk()
                .map_or(0, |length| i32::from_be_bytes(*length));
            4 + length.max(0) as usize
        }
        RowEncoding::TextCopy => {
            let end = row.iter().position(|byte| b"\t\n".contains(byte));
            let (cell, after) = row.split_at(end.unwrap_or(row.len()));
            *rest = after.get(1..).unwrap_or_default();
            return cell;
        }
        RowEncoding::Sqlite => {
            sqlite_cells::unpack(rest);
            row.len() - rest.len()
        }
    };
    *rest = &row[length..];
    &row[..length]
}

impl RowBuffer {
    /// Adds a row of one cell for each column of `table`.
    pub fn push_cells<'c>(
        &mut self,
        table: &Table,
        record: usize,
        cells: impl Iterator<Item = CellOf<'c>>,
    ) {
        let start = self.begin_row(table);
        for (index, (column, cell)) in table.columns.iter().zip(cells).enumerate() {
            let value = match (cell, &column.absent) {
                (CellOf::Encoded(bytes), _) => {
                    self.data.extend_from_slice(bytes);
                    self.data
                        .extend((table.encoding == RowEncoding::TextCopy).then_some(b'\t'));
                    continue;
                }
                (CellOf::Value(value), _) => value,
                (CellOf::Absent, Absent::Omit) => {
                    self.omitted.push(index);
                    continue;
                }
                (CellOf::Absent, Absent::Noted) => {
                    self.omitted.push(index);
                    Value::Null
                }
                (CellOf::Absent, _) => Value::Null,
            };
            let written = table
                .encoding
                .write(&mut self.data, column, value, &Reading::Plain);
            debug_assert!(written.is_ok(), "Offtake's own columns take its own values");
        }
        self.end_row(table, start, record);
    }
}
