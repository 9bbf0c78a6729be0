//! Gives a time back as the number that its record holds.

use offtake_core::Reading;
use offtake_schema::Type;

use crate::{Cell, Kind, MICROS_PER_DAY, Value};

/// Days for a date, and otherwise the unit that the digits of `declared` show. `None` unless
/// `declared` is a time, and `value` is a finite one.
pub fn time_as_count(value: Value<'_>, declared: &Type) -> Option<i64> {
    let instant = |value: Value<'_>| match value {
        Value::Timestamp(micros, nanos) => Some(i128::from(micros) * 1000 + i128::from(nanos)),
        // Only jiff reads nanoseconds.
        Value::Text(text) if let Ok(time) = text.parse::<jiff::Timestamp>() => {
            Some(time.as_nanosecond())
        }
        _ => match Kind::Timestamp(6).convert(value, &Reading::Plain, &mut String::new()) {
            Ok(Cell::Timestamp(micros)) => Some(i128::from(micros) * 1000),
            _ => None,
        },
    };
    let unit = |digits: u8| 1000i128.pow(3u32.saturating_sub(u32::from(digits).div_ceil(3).max(1)));
    let (nanos, unit) = match *declared.base() {
        Type::Date => (instant(value)?, i128::from(MICROS_PER_DAY) * 1000),
        Type::Timestamp { digits, .. } => (instant(value)?, unit(digits)),
        Type::Time {
            digits,
            has_zone: false,
        } => {
            let text = format!("1970-01-01T{}Z", value.to_text()?);
            (instant(Value::Text(&text))?, unit(digits))
        }
        _ => return None,
    };
    let is_finite = (nanos / 1000).abs() < i128::from(i64::MAX);
    let count = i64::try_from(nanos / unit).ok();
    count.filter(|_| is_finite && nanos % unit == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_counted_in_the_unit_of_its_schema_and_never_rounded() {
        let has_zone = false;
        let timestamp = |digits| Type::Timestamp { digits, has_zone };
        let time = |digits| Type::Time { digits, has_zone };
        let cases = [
            (Value::Date(-3), Type::Date, Some(-3)),
            (Value::Date(i32::MAX), Type::Date, None),
            (Value::Text("1970-01-03"), Type::Date, Some(2)),
            (Value::Timestamp(5000, 0), timestamp(3), Some(5)),
            (Value::Timestamp(5001, 0), timestamp(3), None),
            (Value::Timestamp(5001, 0), timestamp(6), Some(5001)),
            (Value::Timestamp(5, 7), timestamp(9), Some(5007)),
            (Value::Timestamp(i64::MAX, 0), timestamp(6), None),
            (
                Value::Text("1970-01-01T00:00:01Z"),
                timestamp(3),
                Some(1000),
            ),
            (Value::Text("00:00:02.5"), time(6), Some(2_500_000)),
            (Value::Text("1970-01-03"), Type::TEXT, None),
        ];
        for (value, declared, count) in cases {
            assert_eq!(time_as_count(value, &declared), count, "{value:?}");
        }
    }
}
