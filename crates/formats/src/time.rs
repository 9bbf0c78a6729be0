//! Reads times as microseconds since 1970 in UTC. Nothing here looks at the host's zone.

use jiff::civil::{DateTime, Time};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use offtake_core::{EpochUnit, Reading};
use offtake_schema::Decimal;

use crate::Value;
use crate::error::{TimeError, ValueError};
use crate::time_text::{EPOCH, MICROS_PER_DAY};

/// The years 1 to 9999, which RFC 3339 can write.
const RANGE: std::ops::Range<i64> = -719_162 * MICROS_PER_DAY..2_932_897 * MICROS_PER_DAY;

const OUT_OF_RANGE: &str =
    "it lies outside the years 1 to 9999; check the `epoch` unit if there is one";
const NEEDS_UNIT: &str = "a bare number is a time only once its unit is declared, as in `{from: \
                          .field, epoch: ms}` under `columns`";
const NEEDS_FORMAT: &str = "it is no ISO 8601 time; declare its layout under `columns`, as in \
                            `{from: .field, format: \"%d/%m/%Y\"}`";

pub(crate) fn read(value: Value<'_>, reading: &Reading) -> Result<i64, ValueError> {
    if let Value::Instant(micros) = value {
        return in_range(micros.into());
    }
    let text = value.to_text().ok_or(NEEDS_FORMAT)?;
    match reading {
        Reading::Epoch(unit) => in_range(span_micros(&text, *unit)?.into()),
        Reading::TimeFormat(format) => by_format(&text, format),
        _ => match common_form(text.as_bytes()) {
            Some(micros) => Ok(micros),
            None if Decimal::parse(&text).is_some() => Err(NEEDS_UNIT.into()),
            None => iso_8601(&text),
        },
    }
}

/// A count of `unit`, in microseconds.
pub(crate) fn span_micros(text: &str, unit: EpochUnit) -> Result<i64, ValueError> {
    let count = Decimal::parse(text).ok_or("`epoch` needs a number")?;
    let micros = match unit {
        EpochUnit::Days => count
            .rounded(14)
            .and_then(|scaled| scaled.checked_mul(864))
            .map(|scaled| scaled / 1_000_000),
        EpochUnit::Seconds => count.rounded(6),
        EpochUnit::Millis => count.rounded(3),
        EpochUnit::Micros => count.rounded(0),
        EpochUnit::Nanos => count.rounded(-3),
    };
    micros
        .and_then(|micros| micros.try_into().ok())
        .ok_or_else(|| OUT_OF_RANGE.into())
}

pub(crate) fn in_range(micros: i128) -> Result<i64, ValueError> {
    micros
        .try_into()
        .ok()
        .filter(|micros| RANGE.contains(micros))
        .ok_or_else(|| OUT_OF_RANGE.into())
}

fn from_civil(time: DateTime, offset: Offset) -> Result<i64, ValueError> {
    let nanos = (time.duration_since(EPOCH) - offset.duration_since(Offset::UTC)).as_nanos();
    // Ties go to the even microsecond, as in PostgreSQL.
    let (micros, rest) = (nanos.div_euclid(1000), nanos.rem_euclid(1000));
    in_range(micros + i128::from(rest > 500 || (rest == 500 && micros % 2 != 0)))
}

/// `YYYY-MM-DDThh:mm:ss[.ffffff]Z`, which most records hold, read without the general parser's
/// cost.
pub(crate) fn common_form(text: &[u8]) -> Option<i64> {
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |sum, digit| {
            digit
                .is_ascii_digit()
                .then(|| sum * 10 + i64::from(digit - b'0'))
        })
    };
    let (head, tail) = text.split_first_chunk::<19>()?;
    let fraction = match tail {
        [b'Z'] => 0,
        [b'.', digits @ .., b'Z'] if (1..=6).contains(&digits.len()) => {
            number(digits)? * 10_i64.pow(6 - digits.len() as u32)
        }
        _ => return None,
    };
    if [head[4], head[7], head[10], head[13], head[16]] != *b"--T::" {
        return None;
    }
    let pair = |at: usize| number(&head[at..at + 2]);
    let days = days_since_1970(number(&head[..4])?, pair(5)?, pair(8)?)?;
    let (hour, minute, second) = (pair(11)?, pair(14)?, pair(17)?);
    let seconds = days * 86_400 + hour * 3600 + minute * 60 + second;
    (hour < 24 && minute < 60 && second < 60).then_some(seconds * 1_000_000 + fraction)
}

fn days_since_1970(year: i64, month: i64, day: i64) -> Option<i64> {
    const DAYS_BEFORE: [i64; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    let index = usize::try_from(month - 1).ok()?;
    let (before, after) = (DAYS_BEFORE.get(index)?, DAYS_BEFORE.get(index + 1)?);
    let past_februaries = year - i64::from(month <= 2);
    let leap_days = past_februaries / 4 - past_februaries / 100 + past_februaries / 400;
    let since_year_1 = (year - 1) * 365 + leap_days + before + day - 1;
    let has_leap_day = month == 2 && year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    let length = after - before + i64::from(has_leap_day);
    (year > 0 && (1..=length).contains(&day)).then_some(since_year_1 - 719_162)
}

fn iso_8601(text: &str) -> Result<i64, ValueError> {
    let bare = text.strip_suffix(" UTC").unwrap_or(text);
    let pieces = Pieces::parse(bare).map_err(|error| {
        let looks_right = text.len() >= 10
            && text.bytes().take(10).enumerate().all(|(at, byte)| {
                if at == 4 || at == 7 {
                    byte == b'-'
                } else {
                    byte.is_ascii_digit()
                }
            });
        if looks_right {
            ValueError::from(TimeError::NotIso8601 {
                reason: first_clause(&error),
            })
        } else {
            NEEDS_FORMAT.into()
        }
    })?;
    let mut time = pieces
        .date()
        .to_datetime(pieces.time().unwrap_or(Time::midnight()));
    // jiff reads a leap second as :59. PostgreSQL carries it into the next minute.
    if time.second() == 59 && text.get(16..19) == Some(":60") {
        time = time
            .checked_add(SignedDuration::from_secs(1))
            .map_err(|_| OUT_OF_RANGE)?;
    }
    match (
        pieces.to_numeric_offset(),
        pieces.to_time_zone().map_err(|error| TimeError::Zone {
            reason: first_clause(&error),
        })?,
    ) {
        (None, Some(zone)) => in_zone(time, &zone),
        (offset, _) => from_civil(time, offset.unwrap_or(Offset::UTC)),
    }
}

fn by_format(text: &str, format: &str) -> Result<i64, ValueError> {
    let mismatch = |error: jiff::Error| TimeError::NotInFormat {
        format: format.to_owned(),
        reason: first_clause(&error),
    };
    let parts = strtime::parse(format, text).map_err(mismatch)?;
    if let Ok(instant) = parts.to_timestamp() {
        return from_civil(Offset::UTC.to_datetime(instant), Offset::UTC);
    }
    let time = parts.to_datetime().map_err(mismatch)?;
    match parts.iana_time_zone() {
        Some(name) => in_zone(time, &TimeZone::get(name).map_err(mismatch)?),
        None => from_civil(time, parts.offset().unwrap_or(Offset::UTC)),
    }
}

fn in_zone(time: DateTime, zone: &TimeZone) -> Result<i64, ValueError> {
    let instant: Timestamp = zone
        .to_ambiguous_timestamp(time)
        .unambiguous()
        .map_err(|error| TimeError::Zone {
            reason: first_clause(&error),
        })?;
    from_civil(Offset::UTC.to_datetime(instant), Offset::UTC)
}

/// The root of a jiff error. Its outer layers repeat the input, which may be of any length.
fn first_clause(error: &jiff::Error) -> String {
    offtake_core::text::excerpt(
        error
            .to_string()
            .rsplit(": ")
            .next()
            .unwrap_or_default()
            .as_bytes(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time_text::timestamp_text;

    #[test]
    fn the_quick_parser_agrees_with_the_general_one() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let micros = random.i64(RANGE);
            let mut text = timestamp_text(micros).into_bytes();
            assert_eq!(common_form(&text), Some(micros));
            let at = random.usize(..text.len());
            text[at] = random.choice(*b"0123456789-:TZ. ").unwrap();
            if let Some(quick) = common_form(&text) {
                assert_eq!(iso_8601(str::from_utf8(&text).unwrap()), Ok(quick));
            }
        }
    }

    #[test]
    fn declared_units_and_formats_are_exact() {
        let epoch = |text, unit| read(Value::Number(text), &Reading::Epoch(unit));
        assert_eq!(
            epoch("1767225600.000001", EpochUnit::Seconds),
            Ok(1_767_225_600_000_001)
        );
        assert_eq!(epoch("-1.5", EpochUnit::Days), Ok(-MICROS_PER_DAY * 3 / 2));
        assert!(
            epoch("1767225600000", EpochUnit::Seconds)
                .unwrap_err()
                .to_string()
                .contains("unit")
        );
        let by = |text, format: &str| {
            read(Value::Text(text), &Reading::TimeFormat(format.into())).map(timestamp_text)
        };
        assert_eq!(
            by("03/04/2026", "%d/%m/%Y").unwrap(),
            "2026-04-03T00:00:00.000000Z"
        );
        assert_eq!(
            by("03/04/2026 01:00 +0200", "%d/%m/%Y %H:%M %z").unwrap(),
            "2026-04-02T23:00:00.000000Z"
        );
        assert_eq!(
            iso_8601("2016-12-31T23:59:60Z")
                .map(timestamp_text)
                .unwrap(),
            "2017-01-01T00:00:00.000000Z"
        );
    }
}
