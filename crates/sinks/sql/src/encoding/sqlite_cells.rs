//! Cells as the values that SQLite stores, packed by the workers so that the writer only has to
//! bind them.

use offtake_formats::{Cell, Decimal, TakeCell, ValueError};
use rusqlite::types::ValueRef;

use crate::column::{Column, TypeVariant};

const NULL: u8 = 0;
const INTEGER: u8 = 1;
const REAL: u8 = 2;
const TEXT: u8 = 3;
const BLOB: u8 = 4;

#[inline]
fn pack(out: &mut Vec<u8>, tag: u8, word: [u8; 8]) {
    out.push(tag);
    out.extend_from_slice(&word);
}

#[inline]
fn pack_bytes(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    out.push(tag);
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

/// A column that would turn this text into a number gets it as a blob, which SQLite leaves alone.
#[inline]
fn pack_text(out: &mut Vec<u8>, column: &Column, text: &str) {
    let would_change =
        column.variant == TypeVariant::NumericAffinity && Decimal::parse(text.trim()).is_some();
    pack_bytes(out, if would_change { BLOB } else { TEXT }, text.as_bytes());
}

fn pack_number(out: &mut Vec<u8>, column: &Column, number: &Decimal<'_>) {
    let whole = || {
        number
            .to_integer()
            .and_then(|whole| i64::try_from(whole).ok())
    };
    // Past 2^53 a numeric column would turn a float into an integer of other digits.
    let float = || {
        number
            .to_exact_float()
            .filter(|_| number.exponent != 0 && (number.magnitude() <= 15 || whole().is_none()))
    };
    match float().ok_or_else(whole) {
        Ok(float) => pack(out, REAL, float.to_le_bytes()),
        Err(Some(whole)) => pack(out, INTEGER, whole.to_le_bytes()),
        Err(None) => pack_text(out, column, number.text),
    }
}

/// Appends a cell of the column to a row.
pub struct Packed<'a>(pub &'a mut Vec<u8>, pub &'a Column);

impl TakeCell for Packed<'_> {
    #[inline(always)]
    fn take(&mut self, cell: &Cell<'_>) -> Result<(), ValueError> {
        let Self(out, column) = self;
        match cell {
            Cell::Null => out.push(NULL),
            Cell::Bool(truth) => pack(out, INTEGER, i64::from(*truth).to_le_bytes()),
            Cell::Integer(number) => pack(out, INTEGER, number.to_le_bytes()),
            Cell::Float(number) if number.is_nan() => {
                return Err("SQLite would store NaN as NULL".into());
            }
            Cell::Float(number) => pack(out, REAL, number.to_le_bytes()),
            Cell::Decimal(number) => pack_number(out, column, number),
            Cell::Json(json) => {
                match Decimal::parse(json.trim())
                    .filter(|_| column.variant == TypeVariant::NumericAffinity)
                {
                    Some(number) => pack_number(out, column, &number),
                    None => pack_bytes(out, TEXT, json.as_bytes()),
                }
            }
            Cell::Text(text) => pack_text(out, column, text),
            Cell::Bytes(bytes) => pack_bytes(out, BLOB, bytes),
            Cell::Uuid(_) | Cell::Date(_) | Cell::Timestamp(_) => pack_bytes(
                out,
                TEXT,
                cell.clone().into_text().unwrap_or_default().as_bytes(),
            ),
        }
        Ok(())
    }
}

/// Takes the next value off a packed row.
#[inline]
pub fn unpack<'a>(row: &mut &'a [u8]) -> Option<ValueRef<'a>> {
    Some(match *row.split_off_first()? {
        NULL => ValueRef::Null,
        INTEGER => ValueRef::Integer(i64::from_le_bytes(row.split_off(..8)?.try_into().ok()?)),
        REAL => ValueRef::Real(f64::from_le_bytes(row.split_off(..8)?.try_into().ok()?)),
        tag => {
            let length = u32::from_le_bytes(row.split_off(..4)?.try_into().ok()?);
            let bytes = row.split_off(..length as usize)?;
            if tag == TEXT {
                ValueRef::Text(bytes)
            } else {
                ValueRef::Blob(bytes)
            }
        }
    })
}
