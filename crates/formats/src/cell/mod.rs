//! What a value becomes in a column of each kind. It arrives exact, rounded as the column is
//! declared, or not at all.

mod literals;
mod loss;

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use offtake_core::{Reading, Secret};
use offtake_schema::Decimal;

pub use self::literals::Shape;
pub use self::loss::Loss;
use crate::binary::{hex, nibble, unhex};
use crate::document::{Embedding, push_json};
use crate::error::ValueError;
use crate::time_text::{date_text, day_of, timestamp_text};
use crate::{Value, check_json, push_json_string, time};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bool,
    /// Of this many bytes.
    Integer(u8),
    Float32,
    Float64,
    Decimal(Option<Precision>),
    /// With the characters it allows.
    Text(Option<usize>),
    Json,
    Bytes,
    Uuid,
    Date,
    /// This and the next two are with the digits that they keep after the second's point.
    Timestamp(u8),
    // The database reads the cells of the rest from text.
    Time(u8),
    Interval(u8),
    Money,
    /// With its length, if that is fixed.
    Bits(Option<u32>),
    Hstore,
    Geometric(Shape),
    /// Takes each value as what it is.
    Any,
}

/// The digits that a decimal column has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Precision {
    /// Before the point.
    pub whole: i32,
    pub scale: i32,
}

/// The tag is wide for the reason that [`Value`]'s is.
#[derive(Clone, Debug, PartialEq)]
#[repr(u64)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Decimal(Decimal<'a>),
    Text(Cow<'a, str>),
    Json(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Uuid([u8; 16]),
    /// Days since 1970. The type's limits stand for the infinities.
    Date(i32),
    /// Microseconds since 1970, in UTC. The limits are the infinities.
    Timestamp(i64),
}

impl<'a> Cell<'a> {
    /// The text that PostgreSQL reads as this cell, but for a year with a sign. It suits files
    /// too. `None` is NULL.
    pub fn into_text(self) -> Option<Cow<'a, str>> {
        Some(match self {
            Self::Null => return None,
            Self::Bool(truth) => if truth { "true" } else { "false" }.into(),
            Self::Integer(number) => number.to_string().into(),
            Self::Float(number) if number.is_infinite() => if number > 0.0 {
                "Infinity"
            } else {
                "-Infinity"
            }
            .into(),
            Self::Float(number) => format!("{number:e}").into(),
            Self::Decimal(number) => number.text.into(),
            Self::Text(text) | Self::Json(text) => text,
            Self::Bytes(bytes) => "\\x".chars().chain(hex(&bytes)).collect(),
            Self::Uuid(id) => {
                let hex: String = hex(&id).collect();
                [
                    &hex[..8],
                    &hex[8..12],
                    &hex[12..16],
                    &hex[16..20],
                    &hex[20..],
                ]
                .join("-")
                .into()
            }
            Self::Date(days) => date_text(days).into(),
            Self::Timestamp(micros) => timestamp_text(micros).into(),
        })
    }
}

/// Receives a converted cell. It is a trait since a closure cannot be told to inline.
///
/// - A conversion calls [`Self::take`] at most once, and not at all for a value that does not fit.
/// - The cell is of the [`Kind`] that was converted to, or [`Cell::Null`]. A decimal column may
///   also get an integer or a float that is not finite, a kind without a cell of its own gets text,
///   and [`Kind::Any`] may get any cell.
/// - An error says that the target cannot hold the cell. It is passed on unchanged, and the caller
///   drops the row.
pub trait TakeCell {
    fn take(&mut self, cell: &Cell<'_>) -> Result<(), ValueError>;
}

const NOT_UTF8: &str = "it is not UTF-8; a column of bytes can hold it";

impl Kind {
    /// Hands `take` what [`Self::convert`] gives under a plain reading, if that is one of the
    /// commonest cells and has no [`Loss`].
    ///
    /// The value goes to no function that is not inlined, so it stays in registers. Passing it or
    /// the cell through memory costs more than converting it.
    #[inline(always)]
    pub fn convert_quickly(
        self,
        value: Value<'_>,
        take: &mut impl TakeCell,
    ) -> Option<Result<(), ValueError>> {
        Some(match (self, value) {
            (_, Value::Null) => take.take(&Cell::Null),
            (Self::Text(max), Value::Text(text)) if max.is_none_or(|max| text.len() <= max) => {
                take.take(&Cell::Text(text.into()))
            }
            (Self::Bool, Value::Bool(truth)) => take.take(&Cell::Bool(truth)),
            (Self::Integer(bytes), Value::Number(digits) | Value::Text(digits)) => {
                let number = digits.parse().ok().filter(|&number| fits(number, bytes))?;
                take.take(&Cell::Integer(number))
            }
            (Self::Integer(bytes), Value::Integer(number)) if fits(number, bytes) => {
                take.take(&Cell::Integer(number))
            }
            (Self::Decimal(precision), Value::Number(digits) | Value::Text(digits)) => {
                let fits = |number: &Decimal<'_>| {
                    precision.is_none_or(|Precision { whole, scale }| {
                        number.magnitude() <= whole.into() && -number.exponent <= scale.into()
                    })
                };
                take.take(&Cell::Decimal(Decimal::parse(digits).filter(fits)?))
            }
            (Self::Float64, Value::Float64(number)) => take.take(&Cell::Float(number)),
            (Self::Timestamp(6), Value::Text(text)) => {
                take.take(&Cell::Timestamp(time::common_form(text.as_bytes())?))
            }
            (Self::Timestamp(6), Value::Timestamp(micros, 0)) => {
                take.take(&Cell::Timestamp(micros))
            }
            (Self::Date, Value::Date(days)) => take.take(&Cell::Date(days)),
            _ => return None,
        })
    }

    /// Hands `take` what [`Self::convert`] gives.
    #[inline(always)]
    pub fn convert_with(
        self,
        value: Value<'_>,
        reading: &Reading,
        mut take: impl TakeCell,
    ) -> Result<(), ValueError> {
        if matches!(reading, Reading::Plain)
            && let Some(taken) = self.convert_quickly(value, &mut take)
        {
            return taken;
        }
        match self.convert(value, reading, &mut String::new()) {
            Ok(ref cell) => take.take(cell),
            Err(why) => Err(why),
        }
    }

    /// The error says why `value` does not fit. The cell may borrow text from `scratch`.
    pub fn convert<'a>(
        self,
        value: Value<'a>,
        reading: &Reading,
        scratch: &'a mut String,
    ) -> Result<Cell<'a>, ValueError> {
        if let Reading::Hmac(key) = reading
            && value != Value::Null
        {
            *scratch = hmac(key, value)?;
            return match self {
                Self::Text(_) | Self::Json | Self::Any => {
                    self.convert_plain(Value::Text(scratch), &Reading::Plain)
                }
                _ => Err("`hmac` needs a column of text".into()),
            };
        }
        if let Some(cell) = self.convert_typed(value, reading)? {
            return Ok(cell);
        }
        let value = value.as_written(scratch);
        match (self, reading) {
            (_, Reading::Plain | Reading::Day(_, None))
            | (
                Self::Date | Self::Timestamp(_),
                Reading::Epoch(_) | Reading::TimeFormat(_) | Reading::Day(..),
            ) => self.convert_plain(value, reading),
            _ => self.convert_declared(value, reading),
        }
    }

    /// `None` leaves the value to be read as JSON has it. What a schema says outranks `reading`.
    fn convert_typed<'a>(
        self,
        value: Value<'a>,
        reading: &Reading,
    ) -> Result<Option<Cell<'a>>, ValueError> {
        let is_plain = *reading == Reading::Plain;
        Ok(Some(match (self, value) {
            (_, Value::Null) => Cell::Null,
            (Self::Bytes, Value::Binary(bytes)) => Cell::Bytes(bytes.into()),
            (Self::Uuid, Value::Binary(bytes)) if let Ok(id) = bytes.try_into() => Cell::Uuid(id),
            (Self::Date, Value::Date(days)) => Cell::Date(days),
            (Self::Date, Value::Timestamp(micros, _)) => Cell::Date(day_of(micros)),
            (Self::Timestamp(digits), Value::Timestamp(micros, nanos)) => {
                Cell::Timestamp(time::within_9999(time::rounded(micros, nanos), digits))
            }
            (Self::Float32, Value::Float32(number)) => Cell::Float(number.into()),
            (Self::Float64, Value::Float64(number)) => Cell::Float(number),
            (Self::Json, Value::JsonText(text)) if is_plain => {
                Cell::Json(check_json(text.as_bytes())?.into())
            }
            (Self::Json, Value::Nested(_)) if is_plain => {
                let mut json = String::new();
                push_json(&mut json, value, Embedding::AsJson);
                Cell::Json(json.into())
            }
            (Self::Bits(length), _) => Cell::Text(literals::bits(value, length)?.into()),
            (Self::Hstore, _) => Cell::Text(literals::hstore(value)?.into()),
            (Self::Geometric(shape), _) => Cell::Text(shape.literal(value)?.into()),
            _ => return Ok(None),
        }))
    }

    fn convert_declared<'a>(
        self,
        value: Value<'a>,
        reading: &Reading,
    ) -> Result<Cell<'a>, ValueError> {
        let text = value.to_text().ok_or(NOT_UTF8)?;
        match (self, reading) {
            (Self::Bytes | Self::Any, Reading::Base64) => {
                let bare = text.trim_end_matches('=');
                let bytes = BASE64_STANDARD_NO_PAD
                    .decode(bare)
                    .or_else(|_| BASE64_URL_SAFE_NO_PAD.decode(bare));
                Ok(Cell::Bytes(bytes.map_err(|_| "it is not base64")?.into()))
            }
            (_, Reading::Base64) => Err("`decode` needs a column of bytes".into()),
            (Self::Time(_) | Self::Interval(_), Reading::Epoch(unit)) => {
                let micros = time::span_micros(&text, *unit)?;
                let (sign, seconds) = (
                    if micros < 0 { "-" } else { "" },
                    micros.unsigned_abs() / 1_000_000,
                );
                let clock = format!(
                    "{sign}{:02}:{:02}:{:02}.{:06}",
                    seconds / 3600,
                    seconds / 60 % 60,
                    seconds % 60,
                    micros.unsigned_abs() % 1_000_000
                );
                Ok(Cell::Text(clock.into()))
            }
            _ => self.convert_plain(Value::Instant(time::read(value, reading)?), &Reading::Plain),
        }
    }

    fn convert_plain<'a>(
        self,
        value: Value<'a>,
        reading: &Reading,
    ) -> Result<Cell<'a>, ValueError> {
        Ok(match (self, value) {
            (Self::Bool | Self::Any, Value::Bool(truth)) => Cell::Bool(truth),
            (Self::Bool, _) => {
                Cell::Bool(truth(&text(value)?).ok_or("it is neither true nor false")?)
            }
            (Self::Integer(bytes), _) => Cell::Integer(integer(value, bytes)?),
            (Self::Float32 | Self::Float64, _) => {
                Cell::Float(float(&text(value)?, self == Self::Float32)?)
            }
            (Self::Decimal(Some(precision)), Value::Integer(number)) => {
                decimal(
                    Value::Number(itoa::Buffer::new().format(number)),
                    Some(precision),
                )?;
                Cell::Integer(number)
            }
            (Self::Decimal(_) | Self::Any, Value::Integer(number)) => Cell::Integer(number),
            (Self::Decimal(_), Value::Instant(micros)) => Cell::Integer(micros.div_euclid(1000)),
            (Self::Decimal(max), _) => decimal(value, max)?,
            (Self::Text(max), _) => {
                let text = text(value)?;
                match max {
                    Some(max) if text.len() > max && text.chars().count() > max => {
                        return Err(ValueError::TooLong { max_chars: max });
                    }
                    _ => Cell::Text(text),
                }
            }
            (Self::Json, _) => Cell::Json(json(value)?),
            (Self::Bytes, Value::Bytes(bytes)) => Cell::Bytes(bytes.into()),
            (Self::Bytes, _) => Cell::Bytes(bytes(text(value)?)),
            (Self::Uuid, _) => Cell::Uuid(uuid(value).ok_or("it is no UUID")?),
            (Self::Timestamp(digits), _) => {
                Cell::Timestamp(time::within_9999(time::read(value, reading)?, digits))
            }
            (Self::Date, _) => Cell::Date(time::read_day(value, reading)?),
            (Self::Time(_) | Self::Interval(_), _) => match text(value)? {
                bare if Decimal::parse(&bare).is_some() => {
                    return Err(
                        "a bare number needs its unit, as in `{from: .field, epoch: ms}` under \
                         `columns`"
                            .into(),
                    );
                }
                text => Cell::Text(text),
            },
            (Self::Any, Value::Number(_)) => decimal(value, None)?,
            (Self::Any, Value::Json(json)) => Cell::Json(json.into()),
            (Self::Any, Value::Instant(micros)) => Cell::Timestamp(micros),
            (Self::Any, Value::Bytes(bytes)) => str::from_utf8(bytes)
                .map_or(Cell::Bytes(bytes.into()), |text| Cell::Text(text.into())),
            (Self::Any | Self::Money | Self::Bits(_) | Self::Hstore | Self::Geometric(_), _) => {
                Cell::Text(text(value)?)
            }
        })
    }
}

/// Of the value's text, so that a key's bytes and the same text in a field agree.
fn hmac(key: &Secret, value: Value<'_>) -> Result<String, &'static str> {
    let mut mac = Hmac::<sha2::Sha256>::new_from_slice(key.0.as_bytes())
        .map_err(|_| "the key of `hmac` is refused")?;
    match value {
        Value::Bytes(bytes) | Value::Binary(bytes) => mac.update(bytes),
        _ => mac.update(text(value)?.as_bytes()),
    }
    Ok(hex(&mac.finalize().into_bytes()).collect())
}

#[inline(always)]
fn fits(number: i64, bytes: u8) -> bool {
    matches!(number >> (bytes * 8 - 1), 0 | -1)
}

#[inline]
fn text(value: Value<'_>) -> Result<Cow<'_, str>, &'static str> {
    value.to_text().ok_or(NOT_UTF8)
}

fn truth(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_any(["true", "t", "yes", "y", "on", "1"]) {
        Some(true)
    } else {
        is_any(["false", "f", "no", "n", "off", "0"]).then_some(false)
    }
}

#[inline]
fn integer(value: Value<'_>, bytes: u8) -> Result<i64, &'static str> {
    let number = match value {
        Value::Integer(number) => number.into(),
        Value::Instant(micros) => micros.div_euclid(1000).into(),
        _ => {
            let text = text(value)?;
            match text.parse::<i64>() {
                Ok(number) => number.into(),
                Err(_) => Decimal::parse(&text)
                    .ok_or("it is no number")?
                    .to_integer()
                    .ok_or("it is no whole number")?,
            }
        }
    };
    let limit = 1_i128 << (bytes * 8 - 1);
    if (-limit..limit).contains(&number) {
        Ok(number as i64)
    } else {
        Err("it is out of range")
    }
}

fn float(text: &str, is_narrow: bool) -> Result<f64, &'static str> {
    // Through the narrow type directly, since rounding twice can differ from rounding once.
    let float = if is_narrow {
        text.parse::<f32>().map(f64::from)
    } else {
        text.parse()
    }
    .map_err(|_| "it is no number")?;
    let is_lost = (float == 0.0 || float.is_infinite())
        && Decimal::parse(text).is_some_and(|written| !written.is_zero());
    if is_lost {
        Err("it is out of range")
    } else {
        Ok(float)
    }
}

#[inline]
fn decimal(value: Value<'_>, precision: Option<Precision>) -> Result<Cell<'_>, &'static str> {
    let Cow::Borrowed(text) = text(value)? else {
        return Err("it is no number");
    };
    match Decimal::parse(text) {
        Some(number)
            if !number.is_zero()
                && precision.is_some_and(|max| number.magnitude() > max.whole.into()) =>
        {
            Err("it has too many digits before the point")
        }
        Some(number) => Ok(Cell::Decimal(number)),
        // NaN and the infinities.
        None => text.parse().map(Cell::Float).map_err(|_| "it is no number"),
    }
}

fn json(value: Value<'_>) -> Result<Cow<'_, str>, ValueError> {
    let quoted = |text: &str| {
        let mut json = String::with_capacity(text.len() + 2);
        push_json_string(&mut json, text);
        json.into()
    };
    Ok(match value {
        Value::Text(text) => quoted(text),
        Value::Instant(micros) => quoted(&timestamp_text(micros)),
        Value::Bytes(bytes) => check_json(bytes)?.into(),
        _ => text(value)?,
    })
}

/// `\x00ff` is how PostgreSQL writes bytes as text. Any other text is its own UTF-8.
fn bytes(text: Cow<'_, str>) -> Cow<'_, [u8]> {
    match (
        text.strip_prefix("\\x")
            .and_then(|digits| unhex(digits.as_bytes())),
        text,
    ) {
        (Some(bytes), _) => bytes.into(),
        (None, Cow::Borrowed(text)) => text.as_bytes().into(),
        (None, Cow::Owned(text)) => text.into_bytes().into(),
    }
}

fn uuid(value: Value<'_>) -> Option<[u8; 16]> {
    let text = match value {
        Value::Bytes(raw) if raw.len() == 16 => return raw.try_into().ok(),
        Value::Text(_) | Value::Bytes(_) => value.to_text()?,
        _ => return None,
    };
    let bare = text
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'))
        .unwrap_or(&text);
    let mut nibbles = bare.bytes().filter(|&byte| byte != b'-').map(nibble);
    let mut id = [0; 16];
    for byte in &mut id {
        *byte = nibbles.next()?? << 4 | nibbles.next()??;
    }
    nibbles.next().is_none().then_some(id)
}
