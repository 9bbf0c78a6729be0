//! Cells in the binary format of COPY.

use offtake_formats::{Cell, Decimal, Kind, TakeCell, ValueError};

use crate::column::{Column, TypeVariant};

pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const TRAILER: &[u8] = b"\xff\xff";

/// From 1970 to 2000, where PostgreSQL's times count from.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;
const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_DECIMALS: i64 = 16_383;

#[inline(always)]
fn field(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// Appends a cell of the column to a row.
pub struct Field<'a>(pub &'a mut Vec<u8>, pub &'a Column);

impl TakeCell for Field<'_> {
    #[inline(always)]
    fn take(&mut self, cell: &Cell<'_>) -> Result<(), ValueError> {
        let Self(out, column) = self;
        match (cell, column.kind) {
            (Cell::Null, _) => out.extend_from_slice(&[0xff; 4]),
            (Cell::Bool(truth), _) => field(out, &[u8::from(*truth)]),
            (Cell::Integer(number), Kind::Integer(2)) => {
                field(out, &(*number as i16).to_be_bytes())
            }
            (Cell::Integer(number), Kind::Integer(4)) => {
                field(out, &(*number as i32).to_be_bytes())
            }
            (Cell::Integer(number), Kind::Integer(_)) => field(out, &number.to_be_bytes()),
            (Cell::Integer(number), _) => numeric(
                out,
                &Decimal::parse(&number.to_string()).ok_or("it is no number")?,
            )?,
            (Cell::Float(number), Kind::Float32) => field(out, &(*number as f32).to_be_bytes()),
            (Cell::Float(number), Kind::Float64) => field(out, &number.to_be_bytes()),
            (Cell::Float(special), _) => field(
                out,
                &[
                    0,
                    0,
                    0,
                    0,
                    if special.is_nan() {
                        0xc0
                    } else if *special > 0.0 {
                        0xd0
                    } else {
                        0xf0
                    },
                    0,
                    0,
                    0,
                ],
            ),
            (Cell::Decimal(number), _) => numeric(out, number)?,
            (Cell::Text(text), _) => field(out, check_text(text)?.as_bytes()),
            (Cell::Json(json), _) if column.variant == TypeVariant::Jsonb => {
                out.extend_from_slice(&(json.len() as u32 + 1).to_be_bytes());
                // The version of jsonb's binary form.
                out.push(1);
                out.extend_from_slice(check_jsonb(json)?.as_bytes());
            }
            (Cell::Json(json), _) => field(out, json.as_bytes()),
            (Cell::Bytes(bytes), _) => field(out, bytes),
            (Cell::Uuid(id), _) => field(out, id),
            (Cell::Date(infinity @ (i32::MIN | i32::MAX)), _) => {
                field(out, &infinity.to_be_bytes())
            }
            (Cell::Timestamp(infinity @ (i64::MIN | i64::MAX)), _) => {
                field(out, &infinity.to_be_bytes())
            }
            (Cell::Date(days), _) => field(out, &(days - EPOCH_DAYS).to_be_bytes()),
            (Cell::Timestamp(micros), _) => field(out, &(micros - EPOCH_MICROS).to_be_bytes()),
        }
        Ok(())
    }
}

#[inline]
pub fn check_text(text: &str) -> Result<&str, &'static str> {
    if text
        .bytes()
        .fold(true, |is_clean, byte| is_clean & (byte != 0))
    {
        Ok(text)
    } else {
        Err("PostgreSQL's text cannot hold a NUL character")
    }
}

pub fn check_jsonb(json: &str) -> Result<&str, &'static str> {
    let is_escape = |at: usize| {
        json.as_bytes()[..at]
            .iter()
            .rev()
            .take_while(|&&byte| byte == b'\\')
            .count()
            % 2
            == 0
    };
    if json.contains('\\') && json.match_indices("\\u0000").any(|(at, _)| is_escape(at)) {
        Err("jsonb cannot hold a NUL character")
    } else {
        Ok(json)
    }
}

/// Digits in groups of four that line up with the point, after their count, weight, sign and scale.
fn numeric(out: &mut Vec<u8>, number: &Decimal<'_>) -> Result<(), &'static str> {
    let (magnitude, scale) = (number.magnitude(), (-number.exponent).max(0));
    if magnitude > MAX_WHOLE_DIGITS || scale > MAX_DECIMALS {
        return Err(
            "PostgreSQL's numeric holds 131,072 digits before the point and 16,383 after it",
        );
    }
    let start = out.len();
    out.extend_from_slice(&[0; 12]);
    let (mut group, mut filled) = (0_u16, (-magnitude).rem_euclid(4) as u32);
    for digit in number.digits() {
        (group, filled) = (group * 10 + u16::from(digit), filled + 1);
        if filled == 4 {
            out.extend_from_slice(&group.to_be_bytes());
            (group, filled) = (0, 0);
        }
    }
    if group > 0 {
        out.extend_from_slice(&(group * 10_u16.pow(4 - filled)).to_be_bytes());
    }
    let length = out.len() - start - 4;
    let header = [
        (length / 2 - 4) as u16,
        (magnitude - 1).div_euclid(4) as u16,
        if number.negative { 0x4000 } else { 0 },
        scale as u16,
    ];
    out[start..start + 4].copy_from_slice(&(length as u32).to_be_bytes());
    out[start + 4..start + 12].copy_from_slice(header.map(u16::to_be_bytes).as_flattened());
    Ok(())
}
