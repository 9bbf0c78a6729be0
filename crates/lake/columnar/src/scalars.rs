//! The values of a column that is not nested, in Arrow's own form.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType, TimestampNanosecondType,
};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, FixedSizeBinaryArray, PrimitiveArray,
    StringArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::ArrowError;
use offtake_core::{EpochUnit, Reading};
use offtake_formats::{
    Cell, Decimal, Kind, MICROS_PER_DAY, Precision, TakeCell, Value, ValueError,
};

use crate::ColumnType;

/// About 260,000 years on either side of 1970, past which readers' calendars end.
const MAX_DAYS: i64 = 95_000_000;
const NO_SUCH_TIME: &str = "it is infinite, or too far from 1970 for this type";
const OUT_OF_RANGE: &str = "it is out of range";

pub(crate) enum Scalars {
    Bools(Vec<bool>),
    Ints(Vec<i32>),
    Longs(Vec<i64>),
    /// Microseconds of a day.
    Times(Vec<i64>),
    Nanos(Vec<i64>),
    Floats(Vec<f32>),
    Doubles(Vec<f64>),
    Decimals {
        unscaled: Vec<i128>,
        scale: u8,
        /// The least number that has too many digits.
        limit: u128,
    },
    Bytes {
        /// It starts with 0.
        ends: Vec<i32>,
        data: Vec<u8>,
    },
    Fixed {
        width: usize,
        data: Vec<u8>,
    },
}

/// What a value is converted to on its way into the column.
pub(crate) fn cell_kind(kind: &ColumnType) -> Kind {
    match *kind {
        ColumnType::Boolean => Kind::Bool,
        ColumnType::Int => Kind::Integer(4),
        ColumnType::Long => Kind::Integer(8),
        ColumnType::Float => Kind::Float32,
        ColumnType::Double => Kind::Float64,
        ColumnType::Decimal { precision, scale } => Kind::Decimal(Some(Precision {
            whole: i32::from(precision) - i32::from(scale),
            scale: scale.into(),
        })),
        ColumnType::Date => Kind::Date,
        ColumnType::Time => Kind::Time(6),
        ColumnType::Timestamp { has_nanos, .. } => Kind::Timestamp(if has_nanos { 9 } else { 6 }),
        ColumnType::String => Kind::Text(None),
        ColumnType::Json => Kind::Json,
        ColumnType::Uuid => Kind::Uuid,
        ColumnType::Binary | ColumnType::Fixed(_) => Kind::Bytes,
        ColumnType::List(_) | ColumnType::Map(_) | ColumnType::Struct(_) => Kind::Any,
    }
}

impl Scalars {
    pub fn new(kind: &ColumnType) -> Self {
        let fixed = |width| Self::Fixed {
            width,
            data: Vec::new(),
        };
        match *kind {
            ColumnType::Boolean => Self::Bools(Vec::new()),
            ColumnType::Int | ColumnType::Date => Self::Ints(Vec::new()),
            ColumnType::Time => Self::Times(Vec::new()),
            ColumnType::Timestamp {
                has_nanos: true, ..
            } => Self::Nanos(Vec::new()),
            ColumnType::Long | ColumnType::Timestamp { .. } => Self::Longs(Vec::new()),
            ColumnType::Float => Self::Floats(Vec::new()),
            ColumnType::Double => Self::Doubles(Vec::new()),
            ColumnType::Decimal { precision, scale } => Self::Decimals {
                unscaled: Vec::new(),
                scale,
                limit: 10_u128.pow(precision.into()),
            },
            ColumnType::Uuid => fixed(16),
            ColumnType::Fixed(width) => fixed(width as usize),
            _ => Self::Bytes {
                ends: vec![0],
                data: Vec::new(),
            },
        }
    }

    /// Drops values, or adds those that stand under nulls.
    pub fn resize(&mut self, length: usize) {
        match self {
            Self::Bools(values) => values.resize(length, false),
            Self::Ints(values) => values.resize(length, 0),
            Self::Longs(values) | Self::Times(values) | Self::Nanos(values) => {
                values.resize(length, 0)
            }
            Self::Floats(values) => values.resize(length, 0.0),
            Self::Doubles(values) => values.resize(length, 0.0),
            Self::Decimals { unscaled, .. } => unscaled.resize(length, 0),
            Self::Bytes { ends, data } => {
                ends.resize(length + 1, data.len() as i32);
                data.truncate(ends[length] as usize);
            }
            Self::Fixed { width, data } => data.resize(length * *width, 0),
        }
    }

    /// Whether any two of these are equal. They are a map's keys.
    pub fn repeat_within(&self, values: Range<usize>) -> bool {
        fn repeat<T: Ord>(values: impl Iterator<Item = T>) -> bool {
            let mut values: Vec<_> = values.collect();
            values.sort_unstable();
            values.windows(2).any(|pair| pair[0] == pair[1])
        }
        match self {
            Self::Bools(all) => repeat(all[values].iter()),
            Self::Ints(all) => repeat(all[values].iter()),
            Self::Longs(all) | Self::Times(all) | Self::Nanos(all) => repeat(all[values].iter()),
            Self::Floats(all) => repeat(all[values].iter().map(|it| it.to_bits())),
            Self::Doubles(all) => repeat(all[values].iter().map(|it| it.to_bits())),
            Self::Decimals { unscaled, .. } => repeat(unscaled[values].iter()),
            Self::Bytes { ends, data } => {
                repeat(values.map(|at| &data[ends[at] as usize..ends[at + 1] as usize]))
            }
            Self::Fixed { width, data } => repeat(values.map(|at| &data[at * width..][..*width])),
        }
    }

    /// For a value that is not null, and that [`Kind::convert_quickly`] has left.
    pub fn push(
        &mut self,
        kind: Kind,
        value: Value<'_>,
        reading: &Reading,
    ) -> Result<(), ValueError> {
        match self {
            Self::Nanos(values) => {
                let nanos = nanos_since_1970(value, reading)?;
                values.push(nanos.try_into().map_err(|_| NO_SUCH_TIME)?);
                Ok(())
            }
            _ => self.take(&kind.convert(value, reading, &mut String::new())?),
        }
    }

    pub fn finish(
        self,
        kind: &ColumnType,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef, ArrowError> {
        fn array<T: ArrowPrimitiveType>(
            values: Vec<T::Native>,
            kind: &ColumnType,
            nulls: Option<NullBuffer>,
        ) -> Result<ArrayRef, ArrowError> {
            let array = PrimitiveArray::<T>::try_new(values.into(), nulls)?;
            Ok(Arc::new(array.with_data_type(kind.arrow_type())))
        }
        match (self, kind) {
            (Self::Bools(values), _) => Ok(Arc::new(BooleanArray::new(values.into(), nulls))),
            (Self::Ints(values), ColumnType::Date) => array::<Date32Type>(values, kind, nulls),
            (Self::Ints(values), _) => array::<Int32Type>(values, kind, nulls),
            (Self::Longs(values), ColumnType::Long) => array::<Int64Type>(values, kind, nulls),
            (Self::Longs(values), _) => array::<TimestampMicrosecondType>(values, kind, nulls),
            (Self::Times(values), _) => array::<Time64MicrosecondType>(values, kind, nulls),
            (Self::Nanos(values), _) => array::<TimestampNanosecondType>(values, kind, nulls),
            (Self::Floats(values), _) => array::<Float32Type>(values, kind, nulls),
            (Self::Doubles(values), _) => array::<Float64Type>(values, kind, nulls),
            (Self::Decimals { unscaled, .. }, _) => array::<Decimal128Type>(unscaled, kind, nulls),
            (Self::Bytes { ends, data }, _) => {
                let (offsets, data) = (OffsetBuffer::new(ends.into()), data.into());
                Ok(match kind {
                    ColumnType::Binary => Arc::new(BinaryArray::try_new(offsets, data, nulls)?),
                    _ => Arc::new(StringArray::try_new(offsets, data, nulls)?),
                })
            }
            (Self::Fixed { width, data }, _) => {
                let array = FixedSizeBinaryArray::try_new(width as i32, data.into(), nulls)?;
                Ok(Arc::new(array))
            }
        }
    }
}

impl TakeCell for Scalars {
    #[inline(always)]
    fn take(&mut self, cell: &Cell<'_>) -> Result<(), ValueError> {
        match (self, cell) {
            (Self::Bytes { ends, data }, Cell::Text(text) | Cell::Json(text)) => {
                push_bytes(ends, data, text.as_bytes())?
            }
            (Self::Bytes { ends, data }, Cell::Bytes(bytes)) => push_bytes(ends, data, bytes)?,
            (Self::Bools(values), Cell::Bool(truth)) => values.push(*truth),
            (Self::Ints(values), Cell::Integer(number)) => values.push(*number as i32),
            (Self::Longs(values), Cell::Integer(number)) => values.push(*number),
            (Self::Floats(values), Cell::Float(number)) => values.push(*number as f32),
            (Self::Doubles(values), Cell::Float(number)) => values.push(*number),
            (Self::Ints(values), Cell::Date(days)) => {
                check_day((*days).into())?;
                values.push(*days);
            }
            (Self::Longs(values), Cell::Timestamp(micros)) => {
                check_day(micros / MICROS_PER_DAY)?;
                values.push(*micros);
            }
            (Self::Times(values), Cell::Text(text)) => values.push(micros_of_day(text)?),
            (
                Self::Decimals {
                    unscaled,
                    scale,
                    limit,
                },
                _,
            ) => {
                let scaled = match cell {
                    Cell::Decimal(number) => number.rounded((*scale).into()),
                    Cell::Integer(whole) => {
                        i128::from(*whole).checked_mul(10_i128.pow((*scale).into()))
                    }
                    _ => return Err("a decimal cannot be NaN or infinite".into()),
                };
                let fitting = scaled.filter(|scaled| scaled.unsigned_abs() < *limit);
                unscaled.push(fitting.ok_or(OUT_OF_RANGE)?);
            }
            (Self::Fixed { data, .. }, Cell::Uuid(id)) => data.extend(id),
            (Self::Fixed { width, data }, Cell::Bytes(bytes)) if bytes.len() == *width => {
                data.extend_from_slice(bytes)
            }
            (Self::Fixed { .. }, _) => return Err("it has another length".into()),
            _ => return Err("it is of another type".into()),
        }
        Ok(())
    }
}

#[inline(always)]
fn push_bytes(ends: &mut Vec<i32>, data: &mut Vec<u8>, bytes: &[u8]) -> Result<(), &'static str> {
    let end = i32::try_from(data.len() + bytes.len());
    ends.push(end.map_err(|_| "a batch has at most 2 GiB in one column")?);
    data.extend_from_slice(bytes);
    Ok(())
}

#[inline(always)]
fn check_day(days: i64) -> Result<(), &'static str> {
    (days.abs() <= MAX_DAYS).then_some(()).ok_or(NO_SUCH_TIME)
}

fn micros_of_day(text: &str) -> Result<i64, &'static str> {
    const NO_TIME: &str = "it is no time of day from 00:00 to 23:59:59.999999, without an offset";
    // The parser would drop an offset, a date and a leap second.
    let is_plain = text
        .bytes()
        .all(|byte| byte.is_ascii_digit() || b":.".contains(&byte));
    let time = text.parse::<jiff::civil::Time>().ok();
    let time = time
        .filter(|_| is_plain && !text.contains(":60"))
        .ok_or(NO_TIME)?;
    let nanos = time
        .duration_since(jiff::civil::Time::midnight())
        .as_nanos() as i64;
    Ok(((nanos + 500) / 1000).min(MICROS_PER_DAY - 1))
}

/// A [`Kind`] reads times to the microsecond, so the digits after that are taken here.
fn nanos_since_1970(value: Value<'_>, reading: &Reading) -> Result<i128, ValueError> {
    if let Value::Timestamp(micros, nanos) = value {
        return Ok(i128::from(micros) * 1000 + i128::from(nanos));
    }
    let shift = match reading {
        Reading::Epoch(EpochUnit::Seconds) => Some(9),
        Reading::Epoch(EpochUnit::Millis) => Some(6),
        Reading::Epoch(EpochUnit::Micros) => Some(3),
        Reading::Epoch(EpochUnit::Nanos) => Some(0),
        _ => None,
    };
    let text = value.to_text().unwrap_or_default();
    if let Some((shift, count)) = shift.zip(Decimal::parse(&text)) {
        return Ok(count.rounded(shift).ok_or(NO_SUCH_TIME)?);
    }
    let (text, nanos) = split_off_nanos(&text);
    match Kind::Timestamp(6).convert(Value::Text(&text), reading, &mut String::new())? {
        Cell::Timestamp(micros) => Ok(i128::from(micros) * 1000 + nanos),
        _ => Err(NO_SUCH_TIME.into()),
    }
}

/// A time without the digits after its microseconds, and the nanoseconds that those were.
fn split_off_nanos(text: &str) -> (Cow<'_, str>, i128) {
    // A date may have points too, and so may what Go writes after the zone.
    let clock = text.find(':').unwrap_or(0);
    let Some(point) = text[clock..].find(['.', ',']).map(|at| clock + at) else {
        return (text.into(), 0);
    };
    let digits = text[point + 1..].bytes().take_while(u8::is_ascii_digit);
    let (start, end) = (point + 7, point + 1 + digits.count());
    if end <= start {
        return (text.into(), 0);
    }
    let nanos = format!("{:0<3.3}", &text[start..end]).parse().unwrap_or(0);
    (format!("{}{}", &text[..start], &text[end..]).into(), nanos)
}
