//! A message's times, in all the forms that syslog-ng reads from a header and that its macros
//! write.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use offtake_core::{StampFormat, TimeStyle};
use offtake_syslog::MONTHS;
use regex::bytes::{Captures, Regex};

/// The macros that are one `strftime` pattern.
const STRFTIME_MACROS: [(&str, &str); 20] = [
    ("YEAR", "%Y"),
    ("YEAR_DAY", "%j"),
    ("MONTH", "%m"),
    ("MONTH_ABBREV", "%b"),
    ("MONTH_NAME", "%B"),
    ("DAY", "%d"),
    ("HOUR", "%H"),
    ("HOUR12", "%I"),
    ("AMPM", "%p"),
    ("MIN", "%M"),
    ("SEC", "%S"),
    ("MSEC", "%3f"),
    ("USEC", "%6f"),
    ("WEEK", "%W"),
    ("ISOWEEK", "%V"),
    ("WEEKDAY", "%a"),
    ("WEEK_DAY_ABBREV", "%a"),
    ("WEEK_DAY_NAME", "%A"),
    ("TZ", "%:z"),
    ("TZOFFSET", "%:z"),
];
const OTHER_MACROS: [(&str, TimeField); 7] = [
    ("DATE", TimeField::Timestamp(Some(StampFormat::Bsd))),
    ("ISODATE", TimeField::Timestamp(Some(StampFormat::Iso))),
    ("FULLDATE", TimeField::Timestamp(Some(StampFormat::Full))),
    ("UNIXTIME", TimeField::Timestamp(Some(StampFormat::Unix))),
    ("STAMP", TimeField::Timestamp(None)),
    ("WEEK_DAY", TimeField::WeekdayNumber),
    ("MONTH_WEEK", TimeField::WeekOfMonth),
];

/// An IANA name, or an offset such as `+02:00`.
pub fn zone(name: &str) -> Option<TimeZone> {
    if name.starts_with(['+', '-']) {
        jiff::fmt::strtime::parse("%:z", name)
            .ok()?
            .offset()
            .map(TimeZone::fixed)
    } else {
        TimeZone::get(name).ok()
    }
}

/// An instant, with the offset that it came with.
#[derive(Clone, Copy)]
pub struct MessageTime {
    instant: Timestamp,
    offset: Offset,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TimeField {
    Strftime(&'static str),
    /// `None` is the sink's format.
    Timestamp(Option<StampFormat>),
    WeekdayNumber,
    WeekOfMonth,
}

/// Each time macro, by its name without a prefix such as `R_`.
pub fn fields() -> impl Iterator<Item = (&'static str, TimeField)> {
    STRFTIME_MACROS
        .iter()
        .map(|&(name, pattern)| (name, TimeField::Strftime(pattern)))
        .chain(OTHER_MACROS)
}

/// A sink's way of writing times.
pub struct TimeFormatter {
    zone: Option<TimeZone>,
    fraction_digits: usize,
    stamp: StampFormat,
}

impl TimeFormatter {
    pub fn new(style: &TimeStyle) -> Self {
        Self {
            zone: style.zone.as_deref().and_then(zone),
            fraction_digits: style.fraction_digits,
            stamp: style.stamp,
        }
    }
}

impl MessageTime {
    pub fn now(zone: &TimeZone) -> Self {
        let instant = Timestamp::now();
        Self {
            instant,
            offset: zone.to_offset(instant),
        }
    }

    pub fn write(self, field: TimeField, times: &TimeFormatter, out: &mut Vec<u8>) {
        let offset = times
            .zone
            .as_ref()
            .map_or(self.offset, |zone| zone.to_offset(self.instant));
        let mut time = jiff::fmt::strtime::BrokenDownTime::from(offset.to_datetime(self.instant));
        time.set_offset(Some(offset));
        time.set_timestamp(Some(self.instant));
        let mut push = |pattern: &str| drop(time.format(pattern, &mut *out));
        match field {
            TimeField::Strftime(pattern) => push(pattern),
            TimeField::WeekdayNumber => push(
                ["1", "2", "3", "4", "5", "6", "7"][offset
                    .to_datetime(self.instant)
                    .weekday()
                    .to_sunday_zero_offset()
                    as usize],
            ),
            TimeField::WeekOfMonth => {
                let date = offset.to_datetime(self.instant);
                let (day, weekday) = (date.day(), date.weekday().to_sunday_zero_offset());
                push(&(day / 7 + i8::from(weekday > 0 && day % 7 >= weekday)).to_string());
            }
            TimeField::Timestamp(format) => {
                let format = format.unwrap_or(times.stamp);
                push(match format {
                    StampFormat::Bsd => "%b %e %H:%M:%S",
                    StampFormat::Iso => "%Y-%m-%dT%H:%M:%S",
                    StampFormat::Full => "%Y %b %e %H:%M:%S",
                    StampFormat::Unix => "%s",
                });
                push(
                    ["", ".%1f", ".%2f", ".%3f", ".%4f", ".%5f", ".%6f"]
                        [times.fraction_digits.min(6)],
                );
                if format == StampFormat::Iso {
                    push("%:z");
                }
            }
        }
    }

    /// Takes an ISO 8601 time off the front of `rest`.
    pub fn take_iso(rest: &mut &[u8], zone: &TimeZone) -> Option<Self> {
        static ISO: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"(?<year>\d{4})-(?<month>\d\d)-(?<day>\d\d)[T ]CLOCK(?<offset>Z|[+-]\d\d:\d\d)?",
            )
        });
        Self::take(rest, &ISO, zone, None)
    }

    /// Takes any of the times that BSD syslog's senders write, and the colon that some put after
    /// it.
    pub fn take_rfc3164(rest: &mut &[u8], zone: &TimeZone, now: Self) -> Option<Self> {
        static FORMS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            [
                r"(?<month>\w{3}) (?<day>[ \d]\d) (?<year>\d{4}) CLOCK",
                r"(?<month>\w{3}) (?<day>[ \d]\d) CLOCK (?<year>\d{4})(?<after>\s)",
                r"(?<month>\w{3}) (?<day>[ \d]?\d) CLOCK",
            ]
            .map(pattern)
        });
        let time = Self::take_iso(rest, zone).or_else(|| {
            FORMS
                .iter()
                .find_map(|form| Self::take(rest, form, zone, Some(now)))
        })?;
        *rest = rest.strip_prefix(b":").unwrap_or(rest);
        Some(time)
    }

    fn take(rest: &mut &[u8], form: &Regex, zone: &TimeZone, now: Option<Self>) -> Option<Self> {
        let found = form.captures(rest)?;
        let time = Self::from_captures(&found, zone, now)?;
        *rest = &rest[found
            .name("after")
            .map_or(found.get(0)?.end(), |after| after.start())..];
        Some(time)
    }

    fn from_captures(found: &Captures<'_>, local: &TimeZone, now: Option<Self>) -> Option<Self> {
        let text = |name| {
            str::from_utf8(found.name(name)?.as_bytes())
                .ok()
                .map(str::trim_start)
        };
        let number = |name| text(name)?.parse::<i8>().ok();
        let month = number("month").or_else(|| month_named(text("month")?))?;
        let year = match text("year") {
            Some(year) => year.parse().ok()?,
            None => now?.year_of(month),
        };
        let micros: i32 = format!("{:0<6.6}", text("fraction").unwrap_or_default())
            .parse()
            .ok()?;
        let wall = DateTime::new(
            year,
            month,
            number("day")?,
            number("hour")?,
            number("minute")?,
            number("second")?.min(59),
            micros * 1000,
        )
        .ok()?;
        let zone = match text("offset") {
            Some("Z") => &TimeZone::UTC,
            Some(offset) => &zone(offset)?,
            None => local,
        };
        let instant = zone.to_timestamp(wall).ok()?;
        Some(Self {
            instant,
            offset: zone.to_offset(instant),
        })
    }

    /// The year of a message that names only its month. Around the new year, it may be from the
    /// other side.
    fn year_of(self, month: i8) -> i16 {
        let today = self.offset.to_datetime(self.instant);
        match (today.month(), month) {
            (12, 1) => today.year() + 1,
            (1, 12) => today.year() - 1,
            _ => today.year(),
        }
    }
}

fn month_named(name: &str) -> Option<i8> {
    MONTHS
        .iter()
        .position(|month| month.eq_ignore_ascii_case(name))
        .map(|index| index as i8 + 1)
}

fn pattern(form: &str) -> Regex {
    let clock = r"(?<hour>\d\d):(?<minute>\d\d):(?<second>\d\d)(?:[.,](?<fraction>\d*))?";
    Regex::new(&format!("(?-u)^{}", form.replace("CLOCK", clock))).expect("the patterns are fixed")
}
