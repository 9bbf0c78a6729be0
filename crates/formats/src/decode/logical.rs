//! What the logical types of Avro, Protobuf, Kafka Connect and Debezium make of numbers, bytes, text
//! and structs.

use std::fmt::Write;

use offtake_core::EpochUnit;

use super::avro::long;
use super::decimal::push_decimal;
use crate::binary::bytes_of;
use crate::document::{Document, Item, Pushed};
use crate::time_text::{MICROS_PER_DAY, push_clock};
use crate::{Cell, Value};

const OUT_OF_RANGE: &str = "a time is out of range";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Logical {
    /// Days since 1970.
    Date,
    /// A time of day or a length of time.
    Clock(EpochUnit),
    /// A count since 1970.
    Timestamp(EpochUnit),
    /// The same, where Debezium's numbers for the infinities count as those.
    DebeziumTimestamp(EpochUnit),
    /// With its scale.
    Decimal(i64),
    /// Avro's: bytes that hold the unscaled bytes and then the scale.
    BigDecimal,
    /// A struct of `scale` and `value`.
    VariableDecimal,
    /// Debezium's ISO 8601 text of a date or a timestamp.
    TimeText,
    /// Debezium's struct of a date's or a time's parts.
    TimeParts,
    /// Its struct of a length of time.
    IntervalParts,
    JsonText,
    Uuid,
    /// Bytes that hold text.
    Utf8,
}

impl Logical {
    /// Pushes what a whole number of this type means.
    #[inline]
    pub fn push_number(self, out: &mut Document, number: i64) -> Pushed {
        match self {
            Self::Date => out.push(Item::Date(days(number)?)),
            Self::Clock(unit) => push_nanos_as_clock(out, nanos(number, unit))?,
            Self::DebeziumTimestamp(_) if let Some(infinity) = infinite_timestamp(number) => {
                out.push(Item::Timestamp(infinity, 0))
            }
            Self::Timestamp(unit) | Self::DebeziumTimestamp(unit) => match unit {
                EpochUnit::Micros => push_instant(out, number.into(), 0)?,
                EpochUnit::Millis => push_instant(out, i128::from(number) * 1000, 0)?,
                _ => push_nanos_as_instant(out, nanos(number, unit))?,
            },
            _ => out.push(Item::Integer(number)),
        }
        Ok(())
    }

    #[inline]
    pub fn push_bytes(self, out: &mut Document, mut bytes: &[u8]) -> Pushed {
        match self {
            Self::Decimal(scale) => push_decimal(out, bytes, scale)?,
            Self::BigDecimal => {
                let length = usize::try_from(long(&mut bytes)?).ok();
                let unscaled = length.and_then(|length| bytes.split_off(..length));
                let unscaled = unscaled.ok_or("a big-decimal is cut short")?;
                push_decimal(out, unscaled, long(&mut bytes)?)?
            }
            Self::Uuid if let Ok(id) = bytes.try_into() => {
                out.push_text(&Cell::Uuid(id).into_text().unwrap_or_default())
            }
            Self::Utf8 => out.push_text(str::from_utf8(bytes).map_err(|_| "text is not UTF-8")?),
            _ => out.push_binary(bytes),
        }
        Ok(())
    }

    pub fn push_text(self, out: &mut Document, text: &str) {
        match self {
            Self::JsonText => out.push_value(Value::JsonText(text)),
            Self::TimeText => out.push_text(time_text(text)),
            _ => out.push_text(text),
        }
    }

    /// Whether [`Self::push_struct`] makes one value of a struct.
    pub fn is_of_struct(self) -> bool {
        matches!(
            self,
            Self::VariableDecimal | Self::TimeParts | Self::IntervalParts
        )
    }

    /// Replaces the struct that was pushed last, which begins at `start`, by what it means.
    pub fn replace_struct(self, out: &mut Document, start: usize) -> Pushed {
        let parts = Parts::of(out.value(start));
        out.take_back(start);
        self.push_parts(out, &parts)
    }

    /// Pushes what a struct of this type means.
    pub fn push_struct(self, out: &mut Document, object: Value<'_>) -> Pushed {
        self.push_parts(out, &Parts::of(object))
    }

    fn push_parts(self, out: &mut Document, parts: &Parts) -> Pushed {
        match self {
            Self::VariableDecimal => {
                let both = parts.unscaled.as_ref().zip(parts.number("scale"));
                let (unscaled, scale) = both.ok_or("it is no decimal of `scale` and `value`")?;
                push_decimal(out, unscaled, scale)
            }
            Self::IntervalParts => parts.push_interval(out),
            _ => parts.push_time(out),
        }
    }
}

/// The fields of a struct that stands for one value.
#[derive(Default)]
struct Parts {
    numbers: Vec<(&'static str, i64)>,
    unscaled: Option<Vec<u8>>,
    infinity: Option<&'static str>,
}

impl Parts {
    const NUMBERS: [&str; 15] = [
        "scale",
        "year",
        "month",
        "day",
        "hour",
        "minute",
        "second",
        "nanos",
        "offsetSeconds",
        "years",
        "months",
        "days",
        "hours",
        "minutes",
        "seconds",
    ];

    fn of(object: Value<'_>) -> Self {
        let mut parts = Self::default();
        object.each_field(|name, value| match (name, value) {
            ("value", _) => parts.unscaled = bytes_of(value),
            ("specialValue", Value::Text("POSITIVE_INFINITY")) => parts.infinity = Some("infinity"),
            ("specialValue", Value::Text("NEGATIVE_INFINITY")) => {
                parts.infinity = Some("-infinity")
            }
            _ => {
                let known = Self::NUMBERS.into_iter().find(|known| *known == name);
                let number = value.to_text().and_then(|text| text.parse().ok());
                parts.numbers.extend(known.zip(number));
            }
        });
        parts
    }

    fn number(&self, name: &str) -> Option<i64> {
        let found = self.numbers.iter().find(|(known, _)| *known == name);
        found.map(|(_, number)| *number)
    }

    fn nanos_of(&self, names: [&str; 3]) -> i128 {
        let part = |name| i128::from(self.number(name).unwrap_or(0));
        let [hours, minutes, seconds] = names.map(part);
        ((hours * 60 + minutes) * 60 + seconds) * 1_000_000_000 + part("nanos")
    }

    /// As ISO 8601 text, so that parts which make no date are refused as such text is.
    fn push_time(&self, out: &mut Document) -> Pushed {
        if let Some(infinity) = self.infinity {
            out.push_text(infinity);
            return Ok(());
        }
        let mut text = String::new();
        if let [Some(year), Some(month), Some(day)] =
            ["year", "month", "day"].map(|name| self.number(name))
        {
            let _ = match year {
                0..=9999 => write!(text, "{year:04}-{month:02}-{day:02}"),
                _ => write!(text, "{year:+05}-{month:02}-{day:02}"),
            };
        }
        if self.number("hour").is_some() {
            text.extend((!text.is_empty()).then_some('T'));
            write_clock(&mut text, self.nanos_of(["hour", "minute", "second"]))?;
        }
        if let Some(offset) = self.number("offsetSeconds") {
            text.push(if offset < 0 { '-' } else { '+' });
            push_clock(&mut text, offset.unsigned_abs(), 0);
        }
        if text.is_empty() {
            return Err("it has none of a time's parts");
        }
        out.push_text(&text);
        Ok(())
    }

    fn push_interval(&self, out: &mut Document) -> Pushed {
        if self.number("seconds").is_none() {
            return Err("it has none of an interval's parts");
        }
        let nanos = self.nanos_of(["hours", "minutes", "seconds"]);
        match ["years", "months", "days"].map(|name| self.number(name).unwrap_or(0)) {
            // MySQL's TIME comes this way too, which a `time` column reads only as a clock.
            [0, 0, 0] => push_nanos_as_clock(out, nanos)?,
            [years, months, days] => {
                let (sign, size) = (if nanos < 0 { "-" } else { "" }, nanos.unsigned_abs());
                let (seconds, nanos) = (size / 1_000_000_000, size % 1_000_000_000);
                out.push_text(&format!(
                    "P{years}Y{months}M{days}DT{sign}{seconds}.{nanos:09}S"
                ));
            }
        }
        Ok(())
    }
}

fn nanos(count: i64, unit: EpochUnit) -> i128 {
    i128::from(count)
        * match unit {
            EpochUnit::Nanos => 1,
            EpochUnit::Micros => 1000,
            EpochUnit::Millis => 1_000_000,
            EpochUnit::Seconds => 1_000_000_000,
            EpochUnit::Days => i128::from(MICROS_PER_DAY) * 1000,
        }
}

/// Debezium's infinities are the dates that PostgreSQL's driver gives it, millions of years away.
fn days(count: i64) -> Result<i32, &'static str> {
    match count {
        2_146_033_979 | -2_147_472_692 => Ok(i32::MAX),
        -2_147_472_691 => Ok(i32::MIN),
        -100_000_000..=100_000_000 => Ok(count as i32),
        _ => Err(OUT_OF_RANGE),
    }
}

/// The first of each is the driver's own, and the second what that becomes in a finer unit.
pub fn infinite_timestamp(count: i64) -> Option<i64> {
    match count {
        9_223_372_036_825_200_000 | i64::MAX => Some(i64::MAX),
        -9_223_372_036_832_400_000 | i64::MIN => Some(i64::MIN),
        _ => None,
    }
}

/// What Debezium's text of a date or a timestamp means. It writes the infinities as times that
/// no database holds, and a date with a zone.
pub fn time_text(text: &str) -> &str {
    let is_any = |days: [&str; 3]| days.iter().any(|day| text.starts_with(day));
    if !text.starts_with(['+', '-']) && text.len() > 11 {
        text
    } else if is_any(["+5877611-06-21", "-5877611-06-21", "+292278994-08-16"]) {
        "infinity"
    } else if is_any(["-5877611-06-22", "-292275055-05-16", "-290308-12-21"]) {
        "-infinity"
    } else if text.starts_with("+294247-01-10") {
        "infinity"
    } else if text.contains('T') {
        text
    } else {
        text.strip_suffix('Z').unwrap_or(text)
    }
}

fn write_clock(out: &mut String, nanos: i128) -> Pushed {
    let seconds = u64::try_from(nanos.unsigned_abs() / 1_000_000_000).map_err(|_| OUT_OF_RANGE)?;
    out.extend((nanos < 0).then_some('-'));
    push_clock(out, seconds, (nanos.unsigned_abs() % 1_000_000_000) as u32);
    Ok(())
}

pub fn push_nanos_as_clock(out: &mut Document, nanos: i128) -> Pushed {
    let mut written = Ok(());
    out.push_with(Item::Text, |text| written = write_clock(text, nanos));
    written
}

pub fn push_nanos_as_instant(out: &mut Document, nanos: i128) -> Pushed {
    push_instant(out, nanos.div_euclid(1000), nanos.rem_euclid(1000) as u16)
}

#[inline]
fn push_instant(out: &mut Document, micros: i128, nanos: u16) -> Pushed {
    out.push(Item::Timestamp(
        crate::time::finite(micros).ok_or(OUT_OF_RANGE)?,
        nanos,
    ));
    Ok(())
}
