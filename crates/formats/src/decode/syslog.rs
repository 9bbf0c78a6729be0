//! Syslog messages, of RFC 5424 and of RFC 3164.

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use offtake_core::text::excerpt;
use serde_json::{Map, Value as Json, json};

use super::DeclaredTypes;
use crate::{InferredType, timestamp_text};

const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp", "ntp",
    "audit", "alert", "clock", "local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
];
const SEVERITIES: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const FIELDS: [(&str, InferredType); 9] = [
    ("facility", InferredType::Text),
    ("severity", InferredType::Text),
    ("timestamp", InferredType::Timestamp),
    ("hostname", InferredType::Text),
    ("appname", InferredType::Text),
    ("procid", InferredType::Text),
    ("msgid", InferredType::Text),
    ("structured_data", InferredType::Json),
    ("message", InferredType::Text),
];

/// All of [`FIELDS`] but the first two.
type Parts = [Json; 7];

pub fn hints() -> DeclaredTypes {
    FIELDS.iter().map(|&(name, guess)| (name.to_owned(), guess)).collect()
}

pub fn zone(name: Option<&str>) -> Result<TimeZone, String> {
    name.map_or(Ok(TimeZone::UTC), |name| TimeZone::get(name).map_err(|_| "the `timezone` is unknown".into()))
}

pub fn to_json(text: &str, timestamp_ms: i64, zone: &TimeZone, out: &mut String) -> Result<(), String> {
    let line = text.trim_end_matches(['\r', '\n']);
    let prioritised = line.strip_prefix('<').and_then(|rest| rest.split_once('>')).and_then(|(digits, rest)| {
        Some((digits.parse::<usize>().ok().filter(|&priority| priority < FACILITIES.len() * 8)?, rest))
    });
    // Log files leave the priority out.
    let (priority, rest) = prioritised.map_or((None, line), |(priority, rest)| (Some(priority), rest));
    let parts = match rest.strip_prefix("1 ").filter(|_| priority.is_some()) {
        Some(rest) => modern(rest).ok_or("its RFC 5424 header is damaged"),
        None => traditional(rest, timestamp_ms, zone)
            .or_else(|| priority.map(|_| std::array::from_fn(|index| json!((index == 6).then_some(rest)))))
            .ok_or("it starts with neither a priority nor a time"),
    };
    let parts = parts.map_err(|why| format!("the value is no syslog message ({why}): {}", excerpt(text.as_bytes())))?;
    let head = [priority.map(|priority| FACILITIES[priority / 8]), priority.map(|priority| SEVERITIES[priority % 8])];
    let values = head.map(Json::from).into_iter().chain(parts);
    out.push_str(&Json::Object(FIELDS.iter().map(|(name, _)| (*name).to_owned()).zip(values).collect()).to_string());
    Ok(())
}

fn modern(text: &str) -> Option<Parts> {
    let mut words = text.splitn(6, ' ');
    let mut word = || words.next().map(|word| Some(word).filter(|word| *word != "-"));
    let (time, host, application, process, id) = (word()?, word()?, word()?, word()?, word()?);
    time.map(str::parse::<Timestamp>).transpose().ok()?;
    let mut rest = words.next()?;
    let data = match rest.strip_prefix('-') {
        Some(after) => {
            rest = after;
            None
        }
        None => Some(structured_data(&mut rest)?),
    };
    let message = if rest.is_empty() { None } else { Some(rest.strip_prefix(' ')?.trim_start_matches('\u{feff}')) };
    Some([json!(time), json!(host), json!(application), json!(process), json!(id), json!(data), json!(message)])
}

/// `{id: {name: value}}`, where a repeated name has a list.
fn structured_data(rest: &mut &str) -> Option<Map<String, Json>> {
    let mut elements = Map::new();
    while let Some(element) = rest.strip_prefix('[') {
        let (id, mut inside) = element.split_at(element.find([' ', ']'])?);
        let parameters = elements.entry(id).or_insert(json!({})).as_object_mut()?;
        while let Some(parameter) = inside.strip_prefix(' ') {
            let (name, quoted) = parameter.split_once("=\"")?;
            let (mut value, mut chars) = (String::new(), quoted.chars());
            loop {
                match chars.next()? {
                    '"' => break,
                    '\\' if chars.as_str().starts_with(['"', '\\', ']']) => value.extend(chars.next()),
                    other => value.push(other),
                }
            }
            inside = chars.as_str();
            crate::envelope::insert_or_list(parameters, name.to_owned(), value.into());
        }
        *rest = inside.strip_prefix(']')?;
    }
    (!elements.is_empty()).then_some(elements)
}

fn traditional(text: &str, timestamp_ms: i64, zone: &TimeZone) -> Option<Parts> {
    let (time, rest) = match text.split_once(' ').filter(|(first, _)| first.parse::<Timestamp>().is_ok()) {
        Some((time, rest)) => (time.to_owned(), rest),
        None => yearless_time(text, timestamp_ms, zone)?,
    };
    // A local sender leaves the host out, and starts with the tag.
    let (host, rest) = match rest.split_once(' ') {
        Some((host, rest)) if !host.ends_with(':') || host.ends_with("::") => (Some(host), rest),
        _ => (None, rest),
    };
    let (first, after) = rest.split_once(' ').unwrap_or((rest, ""));
    let (tag, message) = first.strip_suffix(':').map_or((None, rest), |tag| (Some(tag), after));
    let with_process = tag.and_then(|tag| tag.strip_suffix(']')?.split_once('['));
    let (application, process) = with_process.map_or((tag, None), |(name, process)| (Some(name), Some(process)));
    Some([json!(time), json!(host), json!(application), json!(process), Json::Null, Json::Null, json!(message)])
}

/// `Oct  1 22:14:15`, in the year that puts it nearest to the record's own time.
fn yearless_time<'a>(text: &'a str, timestamp_ms: i64, zone: &TimeZone) -> Option<(String, &'a str)> {
    let (month, rest) = text.split_once(' ')?;
    let month = MONTHS.iter().position(|name| *name == month)? as i8 + 1;
    let (day, rest) = rest.trim_start().split_once(' ')?;
    let (clock, rest) = rest.split_once(' ').unwrap_or((rest, ""));
    let (day, clock) = (day.parse().ok()?, clock.parse::<Time>().ok()?);
    let near =
        Timestamp::from_millisecond(timestamp_ms).ok().filter(|_| timestamp_ms >= 0).unwrap_or_else(Timestamp::now);
    let year = zone.to_datetime(near).year();
    let candidates = (year - 1..=year + 1)
        .filter_map(|year| zone.to_timestamp(Date::new(year, month, day).ok()?.to_datetime(clock)).ok());
    let nearest = candidates.min_by_key(|time| time.as_second().abs_diff(near.as_second()))?;
    Some((timestamp_text(nearest.as_microsecond()), rest))
}
