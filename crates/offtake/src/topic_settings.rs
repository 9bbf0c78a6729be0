//! Topic settings, between the units that people write and the bare numbers that Kafka takes.

use offtake_config::{parse_size, parse_span};
use offtake_core::FatalError;
use offtake_core::text::{excerpt, size_text, span_text};
use offtake_kafka::{Retention, Settings};

pub fn topic_name(text: &str) -> Result<String, &'static str> {
    if offtake_core::is_legal_topic_name(text) { Ok(text.to_owned()) } else { Err(offtake_core::TOPIC_NAME_RULE) }
}

/// `retention.ms=7d` as Kafka takes it.
pub fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    let (name, value) = (name.trim(), value.trim());
    let (amount, example) = match name.rsplit('.').next() {
        _ if value.parse::<i64>().is_ok() => return Ok((name.to_owned(), value.to_owned())),
        _ if name.starts_with("retention.") && value.eq_ignore_ascii_case("unlimited") => (Some(-1), ""),
        Some("ms") => {
            let millis = parse_span(value).and_then(|span| ((span.as_micros() + 500) / 1000).try_into().ok());
            (millis, "a time such as `90s`, `30min`, `12h` or `7d`")
        }
        Some("bytes") => {
            (parse_size(value).and_then(|bytes| i64::try_from(bytes).ok()), "a size such as `500MB` or `10GiB`")
        }
        _ => return Ok((name.to_owned(), value.to_owned())),
    };
    amount.map(|amount| (name.to_owned(), amount.to_string())).ok_or_else(|| format!("give {example}"))
}

/// `7 d` for a `retention.ms` of 604800000.
pub fn readable(name: &str, value: &str) -> String {
    match (name.rsplit('.').next(), value.parse::<i64>()) {
        (Some("ms" | "bytes"), Ok(i64::MIN..0 | i64::MAX)) => "unlimited".into(),
        (Some("ms"), Ok(millis @ 0..1000)) => format!("{millis} ms"),
        (Some("ms"), Ok(millis)) => span_text(millis as f64 / 1000.0),
        (Some("bytes"), Ok(bytes)) => size_text(bytes as f64),
        _ => value.to_owned(),
    }
}

/// As [`readable`], for a setting of a topic. Only `cleanup.policy=delete` gives retention its effect.
pub fn in_effect(name: &str, settings: &Settings) -> Option<String> {
    let value = &settings.get(name)?.value;
    let is_idle = ["retention.ms", "retention.bytes"].contains(&name) && !Retention::of(settings).deletes;
    Some(if is_idle { "unlimited".into() } else { readable(name, value) })
}

/// Only a near miss is refused, since a broker may have settings that it does not list.
pub fn check_spelling(name: &str, known: &Settings) -> Result<(), FatalError> {
    let is_near = |each: &&String| {
        name.strip_prefix("log.") == Some(each.as_str()) || strsim::damerau_levenshtein(each, name) <= 2
    };
    match known.keys().find(is_near).filter(|_| !known.contains_key(name)) {
        Some(meant) => Err(FatalError::usage(format!(
            "a topic has no setting `{}`; did you mean `{meant}`?",
            excerpt(name.as_bytes())
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Option<String> {
        assignment(text).ok().map(|(_, value)| value)
    }

    #[test]
    fn units_are_those_of_the_setting() {
        assert_eq!(value("retention.ms=7d").unwrap(), "604800000");
        assert_eq!(value("retention.bytes = 10GiB").unwrap(), "10737418240");
        assert_eq!(value("retention.bytes=Unlimited").unwrap(), "-1");
        assert_eq!(value("cleanup.policy=compact,delete").unwrap(), "compact,delete");
        for faulty in ["retention.ms=10GiB", "retention.bytes=7d", "retention.ms=", "retention.ms=1,5h", "retention.ms"]
        {
            assert_eq!(value(faulty), None, "{faulty}");
        }
        assert_eq!(value("retention.bytes=99999999999TiB"), None);
    }

    #[test]
    fn any_whole_number_of_units_is_exact() {
        let mut random = fastrand::Rng::with_seed(9);
        let times = [("ms", 1), ("s", 1000), ("min", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
        let sizes = [("B", 1), ("kB", 1000), ("MiB", 1 << 20), ("GB", 1_000_000_000), ("GiB", 1_u64 << 30)];
        for _ in 0..5000 {
            let (name, units) = [("segment.ms", times), ("segment.bytes", sizes)][random.usize(..2)];
            let ((unit, size), count) = (units[random.usize(..5)], random.u64(..100_000));
            assert_eq!(value(&format!("{name}={count}{unit}")), Some((count * size).to_string()));
        }
    }
}
