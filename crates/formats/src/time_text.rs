//! Writes microseconds since 1970 as RFC 3339 text in UTC.

use jiff::SignedDuration;
use jiff::civil::DateTime;

pub const MICROS_PER_DAY: i64 = 86_400_000_000;
pub const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

fn civil(micros: i64) -> DateTime {
    EPOCH.saturating_add(SignedDuration::from_micros(micros))
}

/// RFC 3339 in UTC, always with six decimals, so that texts sort as times do.
pub fn timestamp_text(micros: i64) -> String {
    format!("{:.6}Z", civil(micros))
}

pub fn date_text(days: i32) -> String {
    civil(i64::from(days).saturating_mul(MICROS_PER_DAY))
        .date()
        .to_string()
}

#[inline]
fn push_pair(out: &mut String, before: &str, number: u8) {
    out.push_str(before);
    out.extend([number / 10, number % 10].map(|digit| char::from(b'0' + digit)));
}

/// `micros` must be in range.
pub(crate) fn push_date(out: &mut String, micros: i64) {
    let date = civil(micros).date();
    push_pair(out, "", (date.year() / 100) as u8);
    push_pair(out, "", (date.year() % 100) as u8);
    push_pair(out, "-", date.month() as u8);
    push_pair(out, "-", date.day() as u8);
}

/// `hh:mm:ss`, and as many groups of three decimals as it takes.
pub(crate) fn push_clock(out: &mut String, seconds: u64, nanos: u32) {
    let mut buffer = itoa::Buffer::new();
    if seconds < 36_000 {
        out.push('0');
    }
    out.push_str(buffer.format(seconds / 3600));
    push_pair(out, ":", (seconds / 60 % 60) as u8);
    push_pair(out, ":", (seconds % 60) as u8);
    if nanos > 0 {
        let decimals = if nanos.is_multiple_of(1_000_000) {
            3
        } else if nanos.is_multiple_of(1000) {
            6
        } else {
            9
        };
        out.push('.');
        out.push_str(&buffer.format(1_000_000_000 + nanos)[1..=decimals]);
    }
}
