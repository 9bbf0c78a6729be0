//! The logical types that Avro, Protobuf, Kafka Connect and Debezium put on numbers and bytes.

use std::fmt::Write;

use offtake_core::EpochUnit;
use offtake_schema::InferredType;

use crate::push_json_string;
use crate::time::in_range;
use crate::time_text::{MICROS_PER_DAY, push_clock, push_date};

/// About 9,800 digits.
const MAX_DECIMAL_BYTES: usize = 4096;
const MAX_SCALE: u64 = 16_383;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogicalType {
    Date,
    /// A time of day or a length of time.
    Clock(EpochUnit),
    Timestamp(EpochUnit),
    /// With its scale.
    Decimal(i64),
    /// A record of `scale` and `value`.
    VariableDecimal,
    /// Text that holds a time.
    TimeText,
    /// Text that holds JSON.
    JsonText,
    Uuid,
}

impl LogicalType {
    /// By Avro's `logicalType`, or the name of a Kafka Connect schema.
    pub fn named(name: &str, scale: i64) -> Option<Self> {
        use EpochUnit::{Micros, Millis, Nanos};
        let prefixes = [
            "org.apache.kafka.connect.data.",
            "io.debezium.time.",
            "io.debezium.data.",
            "local-",
        ];
        Some(
            match prefixes
                .iter()
                .find_map(|prefix| name.strip_prefix(prefix))
                .or_else(|| {
                    // Connect's names count only with their package.
                    name.starts_with(|first: char| first.is_ascii_lowercase())
                        .then_some(name)
                })? {
                "date" | "Date" => Self::Date,
                "time-millis" | "Time" => Self::Clock(Millis),
                "time-micros" | "MicroTime" | "MicroDuration" => Self::Clock(Micros),
                "NanoTime" | "NanoDuration" => Self::Clock(Nanos),
                "timestamp-millis" | "Timestamp" => Self::Timestamp(Millis),
                "timestamp-micros" | "MicroTimestamp" => Self::Timestamp(Micros),
                "timestamp-nanos" | "NanoTimestamp" => Self::Timestamp(Nanos),
                "decimal" | "Decimal" => Self::Decimal(scale),
                "VariableScaleDecimal" => Self::VariableDecimal,
                "ZonedTimestamp" | "IsoTimestamp" => Self::TimeText,
                "Json" => Self::JsonText,
                "uuid" | "Uuid" => Self::Uuid,
                _ => return None,
            },
        )
    }

    pub fn column_type(self) -> InferredType {
        match self {
            Self::Date => InferredType::Date,
            Self::Clock(_) | Self::Uuid => InferredType::Text,
            Self::Timestamp(_) | Self::TimeText => InferredType::Timestamp,
            Self::Decimal(_) | Self::VariableDecimal => InferredType::Number,
            Self::JsonText => InferredType::Json,
        }
    }

    /// Appends, as JSON, what a whole number of this type means.
    #[inline]
    pub fn push_number(self, out: &mut String, number: i64) -> Result<(), String> {
        let nanos = |unit| {
            i128::from(number)
                * match unit {
                    EpochUnit::Nanos => 1,
                    EpochUnit::Micros => 1000,
                    EpochUnit::Millis => 1_000_000,
                    EpochUnit::Seconds => 1_000_000_000,
                    EpochUnit::Days => i128::from(MICROS_PER_DAY) * 1000,
                }
        };
        match self {
            Self::Date => {
                let micros =
                    in_range(nanos(EpochUnit::Days) / 1000).map_err(|error| error.to_string())?;
                out.push('"');
                push_date(out, micros);
                out.push('"');
            }
            Self::Clock(unit) => {
                let nanos = nanos(unit);
                let seconds = u64::try_from(nanos.unsigned_abs() / 1_000_000_000)
                    .map_err(|_| "it is out of range")?;
                out.push_str(if nanos < 0 { "\"-" } else { "\"" });
                push_clock(out, seconds, (nanos.unsigned_abs() % 1_000_000_000) as u32);
                out.push('"');
            }
            Self::Timestamp(EpochUnit::Micros) => push_instant(out, number.into(), 0)?,
            Self::Timestamp(EpochUnit::Millis) => push_instant(out, i128::from(number) * 1000, 0)?,
            Self::Timestamp(unit) => push_instant(
                out,
                nanos(unit).div_euclid(1000),
                nanos(unit).rem_euclid(1000) as u32,
            )?,
            _ => push_integer(out, number),
        }
        Ok(())
    }
}

/// `nanos` are those past the microsecond.
pub fn push_instant(out: &mut String, micros: i128, nanos: u32) -> Result<(), String> {
    let micros = in_range(micros).map_err(|error| error.to_string())?;
    let of_day = micros.rem_euclid(MICROS_PER_DAY) as u64;
    out.push('"');
    push_date(out, micros);
    out.push('T');
    push_clock(
        out,
        of_day / 1_000_000,
        (of_day % 1_000_000) as u32 * 1000 + nanos,
    );
    out.push_str("Z\"");
    Ok(())
}

#[inline]
pub fn push_integer(out: &mut String, number: impl itoa::Integer) {
    out.push_str(itoa::Buffer::new().format(number));
}

/// The shortest digits that read back as this very float. JSON has only text for those that are not
/// finite.
pub fn push_float<F: Into<f64> + std::fmt::Debug + Copy>(out: &mut String, number: F) {
    match number.into() {
        finite if finite.is_finite() => drop(write!(out, "{number:?}")),
        special if special.is_nan() => out.push_str("\"NaN\""),
        infinite => out.push_str(if infinite > 0.0 {
            "\"Infinity\""
        } else {
            "\"-Infinity\""
        }),
    }
}

pub fn push_bytes(out: &mut String, bytes: &[u8]) {
    out.push_str("\"\\\\x");
    out.extend(crate::cell::hex(bytes));
    out.push('"');
}

pub fn push_uuid(out: &mut String, id: [u8; 16]) {
    push_json_string(out, &crate::Cell::Uuid(id).into_text().unwrap_or_default());
}

/// Appends `unscaled / 10^scale`, where `unscaled` is in two's complement, most significant byte
/// first.
pub fn push_decimal(out: &mut String, unscaled: &[u8], scale: i64) -> Result<(), String> {
    if unscaled.len() > MAX_DECIMAL_BYTES || scale.unsigned_abs() > MAX_SCALE {
        return Err(format!(
            "a decimal may have {MAX_DECIMAL_BYTES} bytes and a scale of {MAX_SCALE} at most"
        ));
    }
    let is_negative = unscaled.first().is_some_and(|first| first & 0x80 != 0);
    let (mut buffer, long);
    let digits = if unscaled.len() <= 16 {
        let number = unscaled
            .iter()
            .fold(-i128::from(is_negative), |number, &byte| {
                number << 8 | i128::from(byte)
            });
        buffer = itoa::Buffer::new();
        buffer.format(number.unsigned_abs())
    } else {
        long = long_magnitude(unscaled, is_negative);
        &long
    };
    if is_negative {
        out.push('-');
    }
    let zeros = |count| std::iter::repeat_n('0', count);
    match usize::try_from(scale) {
        Ok(scale @ 1..) => {
            let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
            out.push_str(if whole.is_empty() { "0" } else { whole });
            out.push('.');
            out.extend(zeros(scale - fraction.len()));
            out.push_str(fraction);
        }
        _ => {
            out.push_str(digits);
            out.extend(zeros(if digits == "0" {
                0
            } else {
                scale.unsigned_abs() as usize
            }));
        }
    }
    Ok(())
}

fn long_magnitude(unscaled: &[u8], is_negative: bool) -> String {
    const BASE: u64 = 1_000_000_000_000_000;
    // Least significant first.
    let mut limbs = vec![0];
    let mut multiply_and_add = |factor: u64, mut carry: u64| {
        for limb in &mut limbs {
            let sum = *limb * factor + carry;
            *limb = sum % BASE;
            carry = sum / BASE;
        }
        if carry > 0 {
            limbs.push(carry);
        }
    };
    for &byte in unscaled {
        multiply_and_add(256, if is_negative { !byte } else { byte }.into());
    }
    multiply_and_add(1, is_negative.into());
    let mut digits = limbs.pop().unwrap_or(0).to_string();
    digits.extend(limbs.iter().rev().map(|limb| format!("{limb:015}")));
    digits
}
