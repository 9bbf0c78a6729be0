//! What a column would lose of a value that it takes.

use offtake_core::{EpochUnit, Reading};
use offtake_schema::{Decimal, Type};

use super::Kind;
use crate::{Value, time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loss {
    Rounded,
    /// A time is written on another day than its day in UTC, which is the one that is stored.
    OtherDay,
    /// Debezium sends bits as a number, so a column of varying length gets none of those.
    LeadingZeros,
}

impl Kind {
    /// Of a value that is no array.
    pub fn loss(self, value: Value<'_>, reading: &Reading) -> Option<Loss> {
        let is_rounded = match self {
            Self::Decimal(Some(precision)) => has_more_decimals(value, precision.scale.into()),
            Self::Money => has_more_decimals(value, 2),
            Self::Float32 | Self::Float64 => is_rounded_as_float(value, self == Self::Float32),
            Self::Timestamp(digits) | Self::Time(digits) | Self::Interval(digits) => {
                decimals_of_second(value, reading) > i64::from(digits)
            }
            Self::Date => return time::is_on_other_day(value, reading).then_some(Loss::OtherDay),
            Self::Bits(None) if matches!(value, Value::Binary(_)) => {
                return Some(Loss::LeadingZeros);
            }
            _ => false,
        };
        is_rounded.then_some(Loss::Rounded)
    }
}

fn has_more_decimals(value: Value<'_>, scale: i64) -> bool {
    let text = value.to_text().unwrap_or_default();
    Decimal::parse(&text).is_some_and(|number| !number.is_zero() && number.least_scale() > scale)
}

/// A number is kept if the float gives it back, in its shortest form or in as many digits.
fn is_rounded_as_float(value: Value<'_>, is_narrow: bool) -> bool {
    match value {
        Value::Float32(_) => return false,
        Value::Float64(_) if !is_narrow => return false,
        _ => {}
    }
    let text = value.to_text().unwrap_or_default();
    let Some(number) = Decimal::parse(&text) else {
        return false;
    };
    let digits = number.significant_digits().min(800) as usize;
    if digits <= if is_narrow { 6 } else { 15 } {
        return false;
    }
    let is_number =
        |back: String| Decimal::parse(&back).is_some_and(|back| back.has_digits_of(&number));
    let gives_back = |float: &dyn std::fmt::LowerExp| {
        is_number(format!("{float:e}")) || is_number(format!("{float:.*e}", digits - 1))
    };
    if is_narrow {
        text.parse::<f32>().is_ok_and(|float| !gives_back(&float))
    } else {
        text.parse::<f64>().is_ok_and(|float| !gives_back(&float))
    }
}

/// How many digits after the second's point it takes to hold a time.
fn decimals_of_second(value: Value<'_>, reading: &Reading) -> i64 {
    let of_nanos = |nanos: i64| {
        (0..9)
            .find(|digits| nanos % 10_i64.pow(9 - digits) == 0)
            .unwrap_or(9)
    };
    match (value, reading) {
        (Value::Timestamp(i64::MIN | i64::MAX, _), _) => 0,
        (Value::Timestamp(micros, nanos), _) => {
            of_nanos(micros.rem_euclid(1_000_000) * 1000 + i64::from(nanos)).into()
        }
        (Value::Instant(micros), _) => of_nanos(micros.rem_euclid(1_000_000) * 1000).into(),
        (_, Reading::Epoch(unit)) => {
            let of_unit = match unit {
                EpochUnit::Days => -2,
                EpochUnit::Seconds => 0,
                EpochUnit::Millis => 3,
                EpochUnit::Micros => 6,
                EpochUnit::Nanos => 9,
            };
            let text = value.to_text().unwrap_or_default();
            let count = Decimal::parse(&text).filter(|count| !count.is_zero());
            count.map_or(0, |count| count.least_scale() + of_unit)
        }
        (Value::Text(text), _) => {
            // A date such as 31.01.2026 has points too.
            let clock = text.find([':', 'T']).map_or("", |start| &text[start..]);
            let fraction = clock
                .split_once(['.', ','])
                .map_or("", |(_, fraction)| fraction);
            let end = fraction.bytes().take_while(u8::is_ascii_digit).count();
            fraction[..end].trim_end_matches('0').len() as i64
        }
        _ => 0,
    }
}

impl Value<'_> {
    /// The narrowest type like `column` that would take it as it is. `None` if nothing tells.
    pub fn type_like(self, column: &Type, reading: &Reading) -> Option<Type> {
        let text = self.to_text()?;
        let digits = || match decimals_of_second(self, reading) {
            0 => None,
            1..=3 => Some(3),
            _ => Some(6),
        };
        Some(match column {
            Type::Integer(_) | Type::Decimal(_) => {
                let number = Decimal::parse(&text)?;
                let fits = |whole: i128| {
                    let whole = whole.try_into().ok()?;
                    [4, 8].into_iter().find(|&bytes| super::fits(whole, bytes))
                };
                match (column, number.to_integer().and_then(fits)) {
                    (Type::Integer(_), Some(bytes)) => Type::Integer(bytes),
                    (Type::Integer(_), None) => Type::NUMBER,
                    _ => {
                        let scale = number.least_scale().max(0);
                        let precision = number.magnitude().max(0) + scale;
                        Type::decimal(precision.try_into().ok()?, scale.try_into().ok()?)
                    }
                }
            }
            Type::Text(_) => Type::TEXT,
            &Type::Time { has_zone, .. } => Type::Time {
                digits: digits()?,
                has_zone,
            },
            &Type::Timestamp { has_zone, .. } => Type::Timestamp {
                digits: digits()?,
                has_zone,
            },
            _ => return None,
        })
    }
}
