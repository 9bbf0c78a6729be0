//! `format: syslog`: turns a line of RFC 5424 or RFC 3164 into a JSON object, with the same fields
//! for both.
//!
//! The grammar is in `offtake-syslog`. This module reads the times, and decides which lines are bad
//! records.

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use offtake_core::text::excerpt;
use offtake_schema::{Field, Type};
use offtake_syslog::{
    Dialect, FACILITIES, MONTHS, Priority, SdParameter, SyslogFields, rfc3164, rfc5424,
};
use serde_json::{Map, Value as Json, json};

use crate::envelope::insert_or_list;
use crate::error::FormatError;
use crate::time_text::timestamp_text;

const FIELDS: [(&str, Type); 9] = [
    ("facility", Type::TEXT),
    ("severity", Type::TEXT),
    ("timestamp", Type::INSTANT),
    ("hostname", Type::TEXT),
    ("appname", Type::TEXT),
    ("procid", Type::TEXT),
    ("msgid", Type::TEXT),
    ("structured_data", Type::Any),
    ("message", Type::TEXT),
];

pub fn types() -> Type {
    Type::Struct(FIELDS.map(|(name, kind)| Field::new(name, kind)).into())
}

/// `None` if there is no zone of that name.
pub fn zone(name: Option<&str>) -> Option<TimeZone> {
    name.map_or(Some(TimeZone::UTC), |name| TimeZone::get(name).ok())
}

pub fn to_json(
    text: &str,
    timestamp_ms: i64,
    zone: &TimeZone,
    out: &mut String,
) -> Result<(), Box<FormatError>> {
    let bad_record = |reason| {
        Box::new(FormatError::NotSyslog {
            reason,
            excerpt: excerpt(text.as_bytes()),
        })
    };
    let mut rest = text.trim_end_matches(['\r', '\n']).as_bytes();
    // Log files leave the priority out.
    let priority = Priority::take(&mut rest, Dialect::Strict).ok();
    let fields = match rfc5424::strip_version(rest) {
        Some(mut rest) if priority.is_some() => {
            rfc5424::parse(&mut rest, Dialect::Strict, take_iso_time)
                .ok_or_else(|| bad_record("its RFC 5424 header is damaged"))?
        }
        _ => rfc3164::parse(rest, Dialect::Strict, |rest| {
            take_rfc3164_time(rest, timestamp_ms, zone)
        }),
    };
    if priority.is_none() && fields.time.is_none() {
        return Err(bad_record("it starts with neither a priority nor a time"));
    }
    out.push_str(&object(priority, fields).to_string());
    Ok(())
}

fn object(priority: Option<Priority>, fields: SyslogFields<'_, String>) -> Json {
    let text = |field: Option<&[u8]>| Json::from(field.map(String::from_utf8_lossy));
    let values: [Json; 9] = [
        priority
            .and_then(|priority| FACILITIES.get(usize::from(priority.facility())).copied())
            .into(),
        priority.map(Priority::level_name).into(),
        fields.time.into(),
        text(fields.host),
        text(fields.program.filter(|name| !name.is_empty())),
        text(fields.pid),
        text(fields.message_id),
        structured_data(&fields.data),
        text(fields.text),
    ];
    Json::Object(
        FIELDS
            .iter()
            .map(|(name, _)| (*name).to_owned())
            .zip(values)
            .collect(),
    )
}

/// `{id: {name: value}}`, where a repeated name has a list. Null if there is no element.
fn structured_data(data: &[SdParameter<'_>]) -> Json {
    if data.is_empty() {
        return Json::Null;
    }
    let mut elements = Map::new();
    for SdParameter {
        element,
        name,
        value,
    } in data
    {
        let element = elements
            .entry(String::from_utf8_lossy(element))
            .or_insert(json!({}));
        if let (Json::Object(parameters), Some(name)) = (element, name) {
            insert_or_list(
                parameters,
                String::from_utf8_lossy(name).into_owned(),
                String::from_utf8_lossy(value).into(),
            );
        }
    }
    Json::Object(elements)
}

/// Takes a word that is a time with an offset, and leaves the space that must follow it. The time
/// stays as written.
fn take_iso_time(rest: &mut &[u8]) -> Option<String> {
    let (word, after) = rest.split_at(rest.iter().position(|&byte| byte == b' ')?);
    let word = str::from_utf8(word).ok()?;
    word.parse::<Timestamp>().ok()?;
    *rest = after;
    Some(word.to_owned())
}

/// Takes a time of either form, and the space after it.
fn take_rfc3164_time(rest: &mut &[u8], timestamp_ms: i64, zone: &TimeZone) -> Option<String> {
    if let Some(time) = take_iso_time(rest) {
        rest.split_off_first();
        return Some(time);
    }
    let (time, after) = bsd_time(str::from_utf8(rest).ok()?, timestamp_ms, zone)?;
    *rest = after.as_bytes();
    Some(time)
}

/// Takes a word that is a year, which some devices put before the clock or after it.
fn take_year(rest: &mut &str) -> Option<i16> {
    let (word, after) = rest.split_once(' ')?;
    let year = word.strip_suffix(':').unwrap_or(word).parse().ok();
    year.filter(|year| (1970..2200).contains(year))
        .inspect(|_| *rest = after)
}

/// `Oct  1 22:14:15`. Without a year, it is in the one that puts it nearest to the record's own time.
fn bsd_time<'a>(text: &'a str, timestamp_ms: i64, zone: &TimeZone) -> Option<(String, &'a str)> {
    let (month, rest) = text.split_once(' ')?;
    let month = MONTHS.iter().position(|name| *name == month)? as i8 + 1;
    let (day, mut rest) = rest.trim_start().split_once(' ')?;
    let year = take_year(&mut rest);
    let (clock, mut rest) = rest.split_once(' ').unwrap_or((rest, ""));
    let year = year.or_else(|| take_year(&mut rest));
    let clock =
        Some(clock.strip_suffix(':').unwrap_or(clock)).filter(|clock| clock.contains(':'))?;
    let (day, clock) = (day.parse().ok()?, clock.parse::<Time>().ok()?);
    let near = match Timestamp::from_millisecond(timestamp_ms) {
        Ok(time) if timestamp_ms >= 0 => time,
        _ => Timestamp::now(),
    };
    let near_year = zone.to_datetime(near).year();
    let years = year.map_or(near_year - 1..=near_year + 1, |year| year..=year);
    let candidates = years.filter_map(|year| {
        zone.to_timestamp(Date::new(year, month, day).ok()?.to_datetime(clock))
            .ok()
    });
    let nearest = candidates.min_by_key(|time| time.as_second().abs_diff(near.as_second()))?;
    Some((timestamp_text(nearest.as_microsecond()), rest))
}
