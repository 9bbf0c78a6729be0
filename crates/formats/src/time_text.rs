//! Writes days and microseconds since 1970 as ISO 8601 text in UTC.
//!
//! A year outside 1 to 9999 has a sign, and the limits of each count are `infinity` and
//! `-infinity`.

use std::fmt::Write;

use jiff::SignedDuration;
use jiff::civil::DateTime;

pub const MICROS_PER_DAY: i64 = 86_400_000_000;
pub const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// The calendar repeats after 400 years, which is how years past jiff's range are reached.
pub const DAYS_PER_CYCLE: i64 = 146_097;

/// Always with six decimals, so that texts sort as times do.
pub fn timestamp_text(micros: i64) -> String {
    let mut text = String::with_capacity(27);
    if let Some(of_day) = push_day_of(&mut text, micros) {
        push_clock(&mut text, of_day / 1_000_000, 0);
        push_decimals(&mut text, (of_day % 1_000_000) as u32 * 1000, 6);
        text.push('Z');
    }
    text
}

pub fn date_text(days: i32) -> String {
    let mut text = String::new();
    push_date(&mut text, days);
    text
}

/// With as many decimals as it takes. `nanos` are those past the microsecond.
pub(crate) fn push_timestamp(out: &mut String, micros: i64, nanos: u16) {
    if let Some(of_day) = push_day_of(out, micros) {
        let nanos = (of_day % 1_000_000) as u32 * 1000 + u32::from(nanos);
        push_clock(out, of_day / 1_000_000, nanos);
        out.push('Z');
    }
}

/// Returns the microseconds of the day, unless the time is infinite and so is written in full.
fn push_day_of(out: &mut String, micros: i64) -> Option<u64> {
    push_date(out, day_of(micros));
    if matches!(micros, i64::MIN | i64::MAX) {
        return None;
    }
    out.push('T');
    Some(micros.rem_euclid(MICROS_PER_DAY) as u64)
}

/// The day in UTC. An infinite time is on an infinite day.
#[inline]
pub(crate) fn day_of(micros: i64) -> i32 {
    match micros {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => micros.div_euclid(MICROS_PER_DAY) as i32,
    }
}

#[inline]
fn push_pair(out: &mut String, before: &str, number: u8) {
    out.push_str(before);
    out.extend([number / 10, number % 10].map(|digit| char::from(b'0' + digit)));
}

pub(crate) fn push_date(out: &mut String, days: i32) {
    let days = match days {
        i32::MIN => return out.push_str("-infinity"),
        i32::MAX => return out.push_str("infinity"),
        _ => i64::from(days),
    };
    let in_cycle = SignedDuration::from_hours(days.rem_euclid(DAYS_PER_CYCLE) * 24);
    let date = EPOCH.saturating_add(in_cycle).date();
    match i64::from(date.year()) + days.div_euclid(DAYS_PER_CYCLE) * 400 {
        year @ 1..=9999 => {
            push_pair(out, "", (year / 100) as u8);
            push_pair(out, "", (year % 100) as u8);
        }
        year => drop(write!(out, "{year:+05}")),
    }
    push_pair(out, "-", date.month() as u8);
    push_pair(out, "-", date.day() as u8);
}

/// `hh:mm:ss`, and as many groups of three decimals as it takes.
pub(crate) fn push_clock(out: &mut String, seconds: u64, nanos: u32) {
    if seconds < 36_000 {
        out.push('0');
    }
    out.push_str(itoa::Buffer::new().format(seconds / 3600));
    push_pair(out, ":", (seconds / 60 % 60) as u8);
    push_pair(out, ":", (seconds % 60) as u8);
    match nanos {
        0 => {}
        _ if nanos.is_multiple_of(1_000_000) => push_decimals(out, nanos, 3),
        _ if nanos.is_multiple_of(1000) => push_decimals(out, nanos, 6),
        _ => push_decimals(out, nanos, 9),
    }
}

fn push_decimals(out: &mut String, nanos: u32, decimals: usize) {
    out.push('.');
    out.push_str(&itoa::Buffer::new().format(1_000_000_000 + nanos)[1..=decimals]);
}
