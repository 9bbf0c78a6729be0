//! A message's times: read from its header, and written by macros.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use offtake_core::{StampFormat, TimeStyle};
use regex::bytes::{Captures, Regex};

const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// The macros that are one `strftime` pattern.
const PLAIN: [(&str, &str); 20] = [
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
const STAMPS: [(&str, Field); 7] = [
    ("DATE", Field::RecordMetadata(Some(StampFormat::Bsd))),
    ("ISODATE", Field::RecordMetadata(Some(StampFormat::Iso))),
    ("FULLDATE", Field::RecordMetadata(Some(StampFormat::Full))),
    ("UNIXTIME", Field::RecordMetadata(Some(StampFormat::Unix))),
    ("STAMP", Field::RecordMetadata(None)),
    ("WEEK_DAY", Field::WeekdayNumber),
    ("MONTH_WEEK", Field::WeekOfMonth),
];

/// An IANA name, or an offset such as `+02:00`.
pub fn zone(name: &str) -> Option<TimeZone> {
    if name.starts_with(['+', '-']) {
        jiff::fmt::strtime::parse("%:z", name).ok()?.offset().map(TimeZone::fixed)
    } else {
        TimeZone::get(name).ok()
    }
}

#[derive(Clone, Copy)]
pub struct Time {
    instant: Timestamp,
    offset: Offset,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Plain(&'static str),
    /// `None` is the sink's format.
    RecordMetadata(Option<StampFormat>),
    WeekdayNumber,
    WeekOfMonth,
}

pub fn fields() -> impl Iterator<Item = (&'static str, Field)> {
    PLAIN.iter().map(|&(name, pattern)| (name, Field::Plain(pattern))).chain(STAMPS)
}

/// A sink's way of writing times.
pub struct Style {
    zone: Option<TimeZone>,
    fraction_digits: usize,
    stamp: StampFormat,
}

impl Style {
    pub fn new(style: &TimeStyle) -> Self {
        Self { zone: style.zone.as_deref().and_then(zone), fraction_digits: style.fraction_digits, stamp: style.stamp }
    }
}

impl Time {
    pub fn now(zone: &TimeZone) -> Self {
        let instant = Timestamp::now();
        Self { instant, offset: zone.to_offset(instant) }
    }

    pub fn write(self, field: Field, style: &Style, out: &mut Vec<u8>) {
        let offset = style.zone.as_ref().map_or(self.offset, |zone| zone.to_offset(self.instant));
        let mut time = jiff::fmt::strtime::BrokenDownTime::from(offset.to_datetime(self.instant));
        time.set_offset(Some(offset));
        time.set_timestamp(Some(self.instant));
        let mut push = |pattern: &str| drop(time.format(pattern, &mut *out));
        match field {
            Field::Plain(pattern) => push(pattern),
            Field::WeekdayNumber => push(
                ["1", "2", "3", "4", "5", "6", "7"]
                    [offset.to_datetime(self.instant).weekday().to_sunday_zero_offset() as usize],
            ),
            Field::WeekOfMonth => {
                let date = offset.to_datetime(self.instant);
                let (day, weekday) = (date.day(), date.weekday().to_sunday_zero_offset());
                push(&(day / 7 + i8::from(weekday > 0 && day % 7 >= weekday)).to_string());
            }
            Field::RecordMetadata(format) => {
                let format = format.unwrap_or(style.stamp);
                push(match format {
                    StampFormat::Bsd => "%b %e %H:%M:%S",
                    StampFormat::Iso => "%Y-%m-%dT%H:%M:%S",
                    StampFormat::Full => "%Y %b %e %H:%M:%S",
                    StampFormat::Unix => "%s",
                });
                push(["", ".%1f", ".%2f", ".%3f", ".%4f", ".%5f", ".%6f"][style.fraction_digits.min(6)]);
                push(if format == StampFormat::Iso { "%:z" } else { "" });
            }
        }
    }

    /// Takes an ISO 8601 time off the front of `rest`.
    pub fn take_iso(rest: &mut &[u8], zone: &TimeZone) -> Option<Self> {
        static ISO: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"(?<year>\d{4})-(?<month>\d\d)-(?<day>\d\d)[T ]CLOCK(?<offset>Z|[+-]\d\d:\d\d)?")
        });
        Self::take(rest, &ISO, zone, None)
    }

    /// Takes any of the times that BSD syslog's senders write, and the colon that some put after it.
    pub fn take_traditional(rest: &mut &[u8], zone: &TimeZone, now: Self) -> Option<Self> {
        static FORMS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            [
                r"(?<month>\w{3}) (?<day>[ \d]\d) (?<year>\d{4}) CLOCK",
                r"(?<month>\w{3}) (?<day>[ \d]\d) CLOCK (?<year>\d{4})(?<after>\s)",
                r"(?<month>\w{3}) (?<day>[ \d]?\d) CLOCK",
            ]
            .map(pattern)
        });
        let time = Self::take_iso(rest, zone)
            .or_else(|| FORMS.iter().find_map(|form| Self::take(rest, form, zone, Some(now))))?;
        *rest = rest.strip_prefix(b":").unwrap_or(rest);
        Some(time)
    }

    fn take(rest: &mut &[u8], form: &Regex, zone: &TimeZone, now: Option<Self>) -> Option<Self> {
        let found = form.captures(rest)?;
        let time = Self::of(&found, zone, now)?;
        *rest = &rest[found.name("after").map_or(found.get(0)?.end(), |after| after.start())..];
        Some(time)
    }

    fn of(found: &Captures<'_>, local: &TimeZone, now: Option<Self>) -> Option<Self> {
        let text = |name| str::from_utf8(found.name(name)?.as_bytes()).ok().map(str::trim_start);
        let small = |name| text(name)?.parse::<i8>().ok();
        let named_month =
            || MONTHS.iter().position(|name| text("month").is_some_and(|text| name.eq_ignore_ascii_case(text)));
        let month = small("month").or_else(|| Some(named_month()? as i8 + 1))?;
        let year = match text("year") {
            Some(year) => year.parse().ok()?,
            None => {
                let today = now.map(|now| now.offset.to_datetime(now.instant))?;
                // Around the new year, a message may be from the other side of it.
                today.year() + i16::from((today.month(), month) == (12, 1))
                    - i16::from((today.month(), month) == (1, 12))
            }
        };
        let micros: i32 = format!("{:0<6.6}", text("fraction").unwrap_or_default()).parse().ok()?;
        let wall = DateTime::new(
            year,
            month,
            small("day")?,
            small("hour")?,
            small("minute")?,
            small("second")?.min(59),
            micros * 1000,
        )
        .ok()?;
        let named = text("offset").map(|offset| if offset == "Z" { Some(TimeZone::UTC) } else { zone(offset) });
        let zone = match &named {
            Some(named) => named.as_ref()?,
            None => local,
        };
        let instant = zone.to_timestamp(wall).ok()?;
        Some(Self { instant, offset: zone.to_offset(instant) })
    }
}

fn pattern(form: &str) -> Regex {
    let clock = r"(?<hour>\d\d):(?<minute>\d\d):(?<second>\d\d)(?:[.,](?<fraction>\d*))?";
    Regex::new(&format!("(?-u)^{}", form.replace("CLOCK", clock))).expect("the patterns are fixed")
}
