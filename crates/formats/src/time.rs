//! Reads times as microseconds since 1970 in UTC. Nothing here looks at the host's zone.
//!
//! The limits of an `i64` stand for `infinity` and `-infinity`.

use std::borrow::Cow;

use jiff::civil::{DateTime, Time};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use offtake_core::{Day, EpochUnit, Reading};
use offtake_schema::Decimal;

use crate::Value;
use crate::error::{TimeError, ValueError};
use crate::time_text::{DAYS_PER_CYCLE, EPOCH, MICROS_PER_DAY, day_of};

/// The years 1 to 9999, which RFC 3339 can write.
const RANGE: std::ops::Range<i64> = -719_162 * MICROS_PER_DAY..2_932_897 * MICROS_PER_DAY;

const OUT_OF_RANGE: &str =
    "it lies outside the years 1 to 9999; check the `epoch` unit if there is one";

/// A time, and the offset that it was written with.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Written {
    micros: i64,
    offset_seconds: i32,
}

impl Written {
    fn in_utc(micros: i64) -> Self {
        Self {
            micros,
            offset_seconds: 0,
        }
    }

    fn day(self, day: Day) -> i32 {
        match day {
            Day::Utc => day_of(self.micros),
            Day::Written => day_of(self.micros + i64::from(self.offset_seconds) * 1_000_000),
        }
    }
}

pub(crate) fn read(value: Value<'_>, reading: &Reading) -> Result<i64, ValueError> {
    read_written(value, reading).map(|time| time.micros)
}

/// In days since 1970.
pub(crate) fn read_day(value: Value<'_>, reading: &Reading) -> Result<i32, ValueError> {
    let time = read_written(value, reading)?;
    Ok(match reading {
        Reading::Day(day, _) => time.day(*day),
        _ => time.day(Day::Utc),
    })
}

/// Whether the day that is written and the day in UTC differ, and nothing says which is meant.
pub(crate) fn is_on_other_day(value: Value<'_>, reading: &Reading) -> bool {
    let may_have_offset =
        matches!(value, Value::Text(text) if text.len() > 10 && !text.ends_with('Z'));
    may_have_offset
        && !matches!(reading, Reading::Day(..))
        && read_written(value, reading)
            .is_ok_and(|time| time.day(Day::Utc) != time.day(Day::Written))
}

fn read_written(value: Value<'_>, reading: &Reading) -> Result<Written, ValueError> {
    if let Value::Instant(micros) = value {
        return in_range(micros.into()).map(Written::in_utc);
    }
    let text = value.to_text().ok_or(ValueError::NeedsTimeFormat)?;
    if let Some(micros) = infinity(&text) {
        return Ok(Written::in_utc(micros));
    }
    match reading {
        Reading::Epoch(unit) => in_range(span_micros(&text, *unit)?.into()).map(Written::in_utc),
        Reading::TimeFormat(format) | Reading::Day(_, Some(format)) => by_format(&text, format),
        _ => match common_form(text.as_bytes()) {
            Some(micros) => Ok(Written::in_utc(micros)),
            None if Decimal::parse(&text).is_some() => Err(ValueError::NeedsTimeUnit),
            None => in_any_year(&text)
                .or_else(|error| with_iso_date(&text).map_or(Err(error), |text| iso_8601(&text))),
        },
    }
}

/// Respells a date that can mean only one day, and keeps the time that follows it.
fn with_iso_date(text: &str) -> Option<String> {
    const LAYOUTS: [&str; 6] = [
        "%Y/%m/%d",
        "%d %b %Y",
        "%d-%b-%Y",
        "%d %B %Y",
        "%b %d, %Y",
        "%B %d, %Y",
    ];
    LAYOUTS.iter().find_map(|layout| {
        let (parts, length) = strtime::BrokenDownTime::parse_prefix(layout, text).ok()?;
        // A shorter number may be a day, or a year of any century.
        let date = parts.to_date().ok().filter(|date| date.year() >= 1000)?;
        Some(format!("{date}{}", text.get(length..)?))
    })
}

fn infinity(text: &str) -> Option<i64> {
    let word = text.strip_prefix(['+', '-']).unwrap_or(text);
    let limit = if text.starts_with('-') {
        i64::MIN
    } else {
        i64::MAX
    };
    word.eq_ignore_ascii_case("infinity").then_some(limit)
}

/// Leaves room to count from another epoch, and stays clear of the infinities.
#[inline]
pub(crate) fn finite(micros: i128) -> Option<i64> {
    (micros.unsigned_abs() < 9_222_000_000_000_000_000).then_some(micros as i64)
}

/// Ties go to the even microsecond, as in PostgreSQL. The year 9999 is never rounded past its end.
pub(crate) fn rounded(micros: i64, nanos: u16) -> i64 {
    let rounds_up = nanos > 500 || (nanos == 500 && micros % 2 != 0);
    micros + i64::from(rounds_up && micros != RANGE.end - 1)
}

/// Many languages and databases end with the year 9999, and their greatest time is in its last
/// second. A column of these `digits` would round that into a year that they cannot read.
pub(crate) fn within_9999(micros: i64, digits: u8) -> i64 {
    let last = RANGE.end - 10_i64.pow(6_u32.saturating_sub(digits.into()));
    if (last..RANGE.end).contains(&micros) {
        last
    } else {
        micros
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

fn from_civil(time: DateTime, offset: Offset) -> Result<Written, ValueError> {
    let nanos = (time.duration_since(EPOCH) - offset.duration_since(Offset::UTC)).as_nanos();
    let micros = in_range(nanos.div_euclid(1000))?;
    Ok(Written {
        micros: rounded(micros, nanos.rem_euclid(1000) as u16),
        offset_seconds: offset.seconds(),
    })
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

/// A year with a sign may lie outside 1 to 9999.
fn in_any_year(text: &str) -> Result<Written, ValueError> {
    let signed = text
        .strip_prefix(['+', '-'])
        .and_then(|rest| rest.find('-'));
    let year = signed
        .filter(|length| (4..=6).contains(length))
        .and_then(|length| {
            let (year, rest) = text.split_at(length + 1);
            Some((year.parse::<i64>().ok()?, rest))
        });
    let Some((year, rest)) = year else {
        return iso_8601(text);
    };
    let like = iso_8601(&format!("{}{rest}", 2000 + year.rem_euclid(400)))?;
    let cycles = i128::from(year.div_euclid(400) - 5);
    let micros = i128::from(like.micros) + cycles * i128::from(DAYS_PER_CYCLE * MICROS_PER_DAY);
    Ok(Written {
        micros: finite(micros).ok_or("it is out of range")?,
        ..like
    })
}

/// Without the space that many put before an offset. Go adds the zone's name and a reading of its
/// own clock, as in `03:04:05 +0100 CET m=+0.5`, neither of which says more.
fn with_joined_offset(text: &str) -> Cow<'_, str> {
    let Some(space) = text.find(" +").or_else(|| text.find(" -")) else {
        return text.strip_suffix(" UTC").unwrap_or(text).into();
    };
    let mut words = text[space + 1..].split(' ');
    let offset = words.next().unwrap_or_default();
    let is_name =
        |word: &str| word.len() <= 6 && word.bytes().all(|byte| byte.is_ascii_uppercase());
    if words.all(|word| is_name(word) || offset.starts_with(word) || word.starts_with("m=")) {
        format!("{}{offset}", &text[..space]).into()
    } else {
        text.into()
    }
}

fn iso_8601(text: &str) -> Result<Written, ValueError> {
    let bare = with_joined_offset(text);
    let pieces = Pieces::parse(bare.as_ref()).map_err(|error| {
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
            ValueError::NeedsTimeFormat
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

fn by_format(text: &str, format: &str) -> Result<Written, ValueError> {
    let mismatch = |error: jiff::Error| TimeError::NotInFormat {
        format: format.to_owned(),
        reason: first_clause(&error),
    };
    let parts = strtime::parse(format, text).map_err(mismatch)?;
    if let Ok(instant) = parts.to_timestamp() {
        let offset = parts.offset().unwrap_or(Offset::UTC);
        return from_civil(offset.to_datetime(instant), offset);
    }
    let time = parts.to_datetime().map_err(mismatch)?;
    match parts.iana_time_zone() {
        Some(name) => in_zone(time, &TimeZone::get(name).map_err(mismatch)?),
        None => from_civil(time, parts.offset().unwrap_or(Offset::UTC)),
    }
}

fn in_zone(time: DateTime, zone: &TimeZone) -> Result<Written, ValueError> {
    let instant: Timestamp = zone
        .to_ambiguous_timestamp(time)
        .unambiguous()
        .map_err(|error| TimeError::Zone {
            reason: first_clause(&error),
        })?;
    from_civil(time, zone.to_offset(instant))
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
                assert_eq!(
                    iso_8601(str::from_utf8(&text).unwrap()),
                    Ok(Written::in_utc(quick))
                );
            }
        }
    }

    #[test]
    fn any_year_reads_back_as_it_is_written() {
        let mut random = fastrand::Rng::with_seed(3);
        let any = std::iter::repeat_with(|| random.i64(..) >> random.u32(1..8)).take(20_000);
        for micros in any.chain([i64::MIN, i64::MAX, RANGE.start - 1, RANGE.end]) {
            let text = timestamp_text(micros);
            assert_eq!(
                read(Value::Text(&text), &Reading::Plain),
                Ok(micros),
                "{text}"
            );
        }
    }

    #[test]
    fn a_date_is_read_in_the_spellings_that_mean_one_day_only() {
        let time = |text| read(Value::Text(text), &Reading::Plain).map(timestamp_text);
        for text in [
            "2026/03/02",
            "2026/3/2",
            "2 Mar 2026",
            "02-MAR-2026",
            "2 March 2026",
            "Mar 2, 2026",
            "march 2, 2026",
        ] {
            assert_eq!(time(text).unwrap(), "2026-03-02T00:00:00.000000Z");
        }
        assert_eq!(
            time("2026/03/02 09:14:05 +0100").unwrap(),
            "2026-03-02T08:14:05.000000Z"
        );
        for text in [
            "26/03/02",
            "3/2/2026",
            "2 Mar 26",
            "2026/02/30",
            "2026/03/021",
            "2 Mar 2026 09:14 PM",
            "2 Mar 2026 09:14 EST",
        ] {
            assert!(time(text).is_err(), "{text}");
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
                .map(|time| timestamp_text(time.micros))
                .unwrap(),
            "2017-01-01T00:00:00.000000Z"
        );
    }
}
