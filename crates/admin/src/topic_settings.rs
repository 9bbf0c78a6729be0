//! Topic settings, between the units that people write and the bare numbers that Kafka takes.

use offtake_config::{parse_size, parse_span};
use offtake_core::FatalError;
use offtake_core::spelling::closest;
use offtake_core::text::{excerpt, size_text, span_text};
use offtake_kafka::{Retention, Settings};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AssignmentError {
    #[error("write it as KEY=VALUE")]
    NoValue,
    #[error("give a time such as `90s`, `30min`, `12h` or `7d`")]
    NotATime,
    #[error("give a size such as `500MB` or `10GiB`")]
    NotASize,
}

/// The name and the value of `retention.ms=7d`, as Kafka takes them.
pub fn parse_assignment(text: &str) -> Result<(String, String), AssignmentError> {
    let (name, value) = text.split_once('=').ok_or(AssignmentError::NoValue)?;
    let name = name.trim();
    Ok((name.to_owned(), without_unit(name, value.trim())?))
}

fn without_unit(name: &str, value: &str) -> Result<String, AssignmentError> {
    if value.parse::<i64>().is_ok() {
        return Ok(value.to_owned());
    }
    if name.starts_with("retention.") && value.eq_ignore_ascii_case("unlimited") {
        return Ok("-1".to_owned());
    }
    let amount = match name.rsplit('.').next() {
        Some("ms") => parse_millis(value).ok_or(AssignmentError::NotATime)?,
        Some("bytes") => parse_size(value)
            .and_then(|bytes| bytes.try_into().ok())
            .ok_or(AssignmentError::NotASize)?,
        _ => return Ok(value.to_owned()),
    };
    Ok(amount.to_string())
}

/// Rounded to the nearest.
fn parse_millis(text: &str) -> Option<i64> {
    ((parse_span(text)?.as_micros() + 500) / 1000)
        .try_into()
        .ok()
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

/// As [`readable`], for a setting of a topic. Only `cleanup.policy=delete` gives retention its
/// effect.
pub fn in_effect(name: &str, settings: &Settings) -> Option<String> {
    let value = &settings.get(name)?.value;
    let has_no_effect =
        ["retention.ms", "retention.bytes"].contains(&name) && !Retention::of(settings).deletes;
    Some(if has_no_effect {
        "unlimited".into()
    } else {
        readable(name, value)
    })
}

/// Only a near miss is refused, since a broker may have settings that it does not list.
pub(crate) fn check_spelling(name: &str, known: &Settings) -> Result<(), FatalError> {
    if known.contains_key(name) {
        return Ok(());
    }
    let names: Vec<_> = known.keys().map(String::as_str).collect();
    // The broker's own name for a topic setting is often that name after `log.`.
    let unprefixed = name
        .strip_prefix("log.")
        .filter(|rest| known.contains_key(*rest));
    match unprefixed.or_else(|| closest(name, &names)) {
        Some(meant) => Err(FatalError::usage(format!(
            "a topic has no setting `{}`; did you mean `{meant}`?",
            excerpt(name.as_bytes())
        ))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use offtake_kafka::{Setting, SettingOrigin};

    use super::*;

    fn value(text: &str) -> Option<String> {
        parse_assignment(text).ok().map(|(_, value)| value)
    }

    #[test]
    fn units_are_those_of_the_setting() {
        assert_eq!(value("retention.ms=7d").unwrap(), "604800000");
        assert_eq!(value("retention.bytes = 10GiB").unwrap(), "10737418240");
        assert_eq!(value("retention.bytes=Unlimited").unwrap(), "-1");
        assert_eq!(
            value("cleanup.policy=compact,delete").unwrap(),
            "compact,delete"
        );
        for faulty in [
            "retention.ms=10GiB",
            "retention.bytes=7d",
            "retention.ms=",
            "retention.ms=1,5h",
            "retention.ms",
        ] {
            assert_eq!(value(faulty), None, "{faulty}");
        }
        assert_eq!(value("retention.bytes=99999999999TiB"), None);
    }

    #[test]
    fn only_a_near_miss_of_a_listed_setting_is_refused() {
        let setting = |name: &str| {
            (
                name.to_owned(),
                Setting {
                    value: String::new(),
                    origin: SettingOrigin::Default,
                },
            )
        };
        let known = ["compression.gzip.level", "retention.bytes", "retention.ms"]
            .map(setting)
            .into();
        for name in ["retension.ms", "log.retention.ms", "Retention.ms"] {
            let message = check_spelling(name, &known).unwrap_err().message();
            assert_eq!(
                message,
                format!("a topic has no setting `{name}`; did you mean `retention.ms`?")
            );
        }
        for name in [
            "retention.ms",
            "local.retention.ms",
            "compression.zstd.level",
        ] {
            assert_eq!(check_spelling(name, &known), Ok(()));
        }
    }

    #[test]
    fn any_whole_number_of_units_is_exact() {
        let mut random = fastrand::Rng::with_seed(9);
        let times = [
            ("ms", 1),
            ("s", 1000),
            ("min", 60_000),
            ("h", 3_600_000),
            ("d", 86_400_000),
        ];
        let sizes = [
            ("B", 1),
            ("kB", 1000),
            ("MiB", 1 << 20),
            ("GB", 1_000_000_000),
            ("GiB", 1_u64 << 30),
        ];
        for _ in 0..5000 {
            let (name, units) =
                [("segment.ms", times), ("segment.bytes", sizes)][random.usize(..2)];
            let ((unit, size), count) = (units[random.usize(..5)], random.u64(..100_000));
            assert_eq!(
                value(&format!("{name}={count}{unit}")),
                Some((count * size).to_string())
            );
        }
    }
}
