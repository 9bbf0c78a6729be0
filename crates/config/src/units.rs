//! Sizes, durations and start positions, which the file and the command line write alike.

use std::time::Duration;

use offtake_core::Start;

fn scaled(text: &str, unit: impl Fn(&str) -> Option<f64>) -> Option<f64> {
    let text = text.replace('_', "").to_lowercase();
    let (number, name) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    Some(number.parse::<f64>().ok()? * unit(name.trim())?)
}

/// `512KiB`, `1GB` or a number of bytes.
pub fn parse_size(text: &str) -> Option<usize> {
    let unit = |name: &str| {
        let power = name
            .chars()
            .next()
            .and_then(|prefix| "kmgt".find(prefix))
            .map_or(0, |index| index + 1);
        match &name[power.min(1)..] {
            "b" => Some(1000_f64.powi(power as i32)),
            "" | "i" | "ib" => Some(1024_f64.powi(power as i32)),
            _ => None,
        }
    };
    scaled(text, unit).map(|bytes| bytes as usize)
}

pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    parse_span(text).filter(|span| span.as_secs_f64() <= 86_400.0)
}

/// `250ms`, `5s`, `10m`, `1h`, `7d` or `2w`.
pub fn parse_span(text: &str) -> Option<Duration> {
    let unit = |name: &str| match name {
        "ms" => Some(0.001),
        "s" | "sec" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        "d" => Some(86_400.0),
        "w" => Some(604_800.0),
        "" if text == "0" => Some(0.0),
        _ => None,
    };
    scaled(text, unit).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
}

/// `earliest`, `latest`, an RFC 3339 time, an offset or `last N`.
pub fn parse_start(text: &str) -> Option<Start> {
    match text.to_lowercase().as_str() {
        "earliest" => Some(Start::Earliest),
        "latest" => Some(Start::Latest),
        word => {
            let count = |digits: &str| digits.trim().parse().ok().filter(|&count| count >= 0);
            let time = || {
                text.parse::<jiff::Timestamp>()
                    .ok()
                    .map(|time| Start::Time(time.as_millisecond()))
            };
            count(word)
                .map(Start::Offset)
                .or_else(|| count(word.strip_prefix("last")?).map(Start::BeforeEnd))
                .or_else(time)
        }
    }
}
