//! librdkafka's properties: ours, the user's, and those that the user may not change.

use std::time::Duration;

use offtake_core::spelling::closest;
use offtake_core::{Balance, InvalidSetting, SourceSettings};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use crate::{ffi, security};

/// Each property that a promise rests on, the one value it may have, what another would do, and the
/// remedy.
const FIXED: [(&str, &str, &str, &str); 8] = [
    (
        "enable.auto.commit",
        "false",
        "would commit offsets of records that are not written yet",
        "choose `delivery` instead",
    ),
    (
        "auto.commit.enable",
        "false",
        "would commit offsets of records that are not written yet",
        "choose `delivery` instead",
    ),
    (
        "enable.auto.offset.store",
        "false",
        "would store offsets of records that are not written yet",
        "choose `delivery` instead",
    ),
    (
        "auto.offset.reset",
        "error",
        "would hide lost records",
        "set `source.start` and `source.on_gap` instead",
    ),
    (
        "isolation.level",
        "read_committed",
        "would land records of aborted transactions",
        "remove it, or ask for that with `source.isolation`",
    ),
    (
        "enable.partition.eof",
        "true",
        "would keep positions from moving past transaction markers",
        "remove it",
    ),
    (
        "bootstrap.servers",
        "",
        "is set by `source.brokers`",
        "use that key",
    ),
    (
        "metadata.broker.list",
        "",
        "is set by `source.brokers`",
        "use that key",
    ),
];

/// What only a member of a group may be told.
const MEMBERSHIP: [&str; 7] = [
    "group.instance.id",
    "group.protocol",
    "group.remote.assignor",
    "heartbeat.interval.ms",
    "max.poll.interval.ms",
    "partition.assignment.strategy",
    "session.timeout.ms",
];

/// After this long without an answer a connection is closed and made anew. librdkafka's own
/// defaults are 60 s and 30 s.
pub(crate) const SOCKET_TIMEOUTS: [(&str, &str); 2] = [
    ("socket.timeout.ms", "10000"),
    ("socket.connection.setup.timeout.ms", "10000"),
];

const SESSION_TIMEOUT: Duration = Duration::from_secs(15);
/// What brokers accept by default.
const MIN_SESSION: Duration = Duration::from_secs(6);
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(60);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// Checks one entry of `source.properties`. The error never repeats the value.
pub fn check_source_property(name: &str, value: &str) -> Result<(), InvalidSetting> {
    if let Some((_, _, harm, remedy)) = FIXED.iter().find(|(fixed, allowed, ..)| {
        *fixed == name.trim_start_matches("topic.") && !allowed.eq_ignore_ascii_case(value)
    }) {
        return Err(InvalidSetting::new(format!("`{name}` {harm}"), *remedy));
    }
    check_known(name, value)
}

/// Whether Offtake decides this property of a consumer itself.
pub(crate) fn is_fixed(name: &str) -> bool {
    FIXED.iter().any(|(fixed, ..)| *fixed == name)
}

/// Whether a property bears only on a group, which is always librdkafka's to join.
pub(crate) fn is_for_group(name: &str) -> bool {
    MEMBERSHIP.contains(&name) || name == "coordinator.query.interval.ms"
}

/// librdkafka tells an unknown name from a bad value only in its text.
fn says_unknown(why: &str) -> bool {
    why.starts_with("No such")
}

pub(crate) fn is_unknown_name(name: &str, value: &str) -> bool {
    let refusal = ClientConfig::new()
        .set(name, value)
        .create_native_config()
        .err();
    !security::is_own_property(name)
        && matches!(refusal, Some(KafkaError::ClientConfig(_, why, ..)) if says_unknown(&why))
}

/// The error never holds the value, which may be a secret.
pub(crate) fn check_known(name: &str, value: &str) -> Result<(), InvalidSetting> {
    security::check_own_property(name, value)?;
    if security::is_own_property(name) {
        return Ok(());
    }
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(_, why, ..)) if says_unknown(&why) => {
            let known = ffi::property_names();
            let meant = closest(name, &known.iter().map(String::as_str).collect::<Vec<_>>());
            let remedy = meant.map(|meant| format!("did you mean `{meant}`?"));
            Err(InvalidSetting {
                problem: format!("librdkafka has no property `{name}`"),
                remedy,
            })
        }
        Err(KafkaError::ClientConfig(_, why, ..)) => {
            let reason = why
                .replace(&format!("\"{value}\""), "(as given)")
                .trim()
                .to_owned();
            Err(InvalidSetting::without_remedy(format!(
                "librdkafka refuses `{name}`: {reason}"
            )))
        }
        Err(_) => Err(InvalidSetting::without_remedy(format!(
            "`{name}` holds a NUL character"
        ))),
    }
}

/// The default id of the pipeline's clients, and the end of every id with which it joins a group.
pub(crate) fn own_name(pipeline: &str) -> String {
    format!("offtake-{pipeline}")
}

fn config(
    settings: &SourceSettings,
    pipeline: &str,
    defaults: &[(&str, String)],
    is_member: bool,
) -> ClientConfig {
    let own_name = own_name(pipeline);
    let mut config = ClientConfig::new();
    config
        .set_log_level(if settings.properties.contains_key("debug") {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Warning
        })
        .set("client.id", &own_name)
        .set("group.protocol", "classic")
        .set("socket.keepalive.enable", "true")
        .set("reconnect.backoff.max.ms", "2000")
        .set("enable.metrics.push", "false");
    config.extend(SOCKET_TIMEOUTS.map(|(name, millis)| (name.to_owned(), millis.to_owned())));
    let users = settings
        .properties
        .iter()
        .filter(|(name, _)| is_member || !MEMBERSHIP.contains(&name.as_str()));
    for (name, value) in defaults
        .iter()
        .map(|(name, value)| (*name, value))
        .chain(users.map(|(name, value)| (name.as_str(), &value.0)))
    {
        config.set(name, value);
    }
    for (name, value, ..) in FIXED
        .iter()
        .filter(|&(name, value, ..)| !value.is_empty() && *name != "auto.commit.enable")
    {
        config.set(*name, *value);
    }
    config
        .set("isolation.level", settings.isolation.to_string())
        .set("bootstrap.servers", settings.brokers.join(","))
        .set("group.id", settings.group.as_ref().unwrap_or(&own_name));
    config
}

pub(crate) fn for_admin(settings: &SourceSettings, pipeline: &str) -> ClientConfig {
    config(settings, pipeline, &[], false)
}

/// For reading a range of records outside a pipeline, with a client that is otherwise set up.
pub(crate) fn for_reading_once(mut config: ClientConfig) -> ClientConfig {
    let fetching = [
        ("group.id", "offtake"),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "true"),
        ("auto.offset.reset", "error"),
        ("isolation.level", "read_committed"),
        ("fetch.wait.max.ms", "10"),
        ("fetch.queue.backoff.ms", "10"),
        ("queued.max.messages.kbytes", "8192"),
    ];
    config.extend(fetching.map(|(name, value)| (name.to_owned(), value.to_owned())));
    config
}

/// Sizes within the source's share of the memory budget.
pub(crate) struct FetchLimits {
    pub queue_bytes: usize,
    pub queue_records: usize,
    pub fetch_bytes: usize,
}

pub(crate) fn for_fetching(
    settings: &SourceSettings,
    pipeline: &str,
    limits: &FetchLimits,
) -> ClientConfig {
    // librdkafka wants a whole fetch to be no smaller than this, though a consumer has no other use
    // for it.
    let message_bytes = settings
        .properties
        .get("message.max.bytes")
        .and_then(|bytes| bytes.0.parse().ok())
        .unwrap_or(1000);
    let mut defaults = vec![
        ("check.crcs", "true".to_owned()),
        // A large fetch may be slow. The source tells that from silence, and makes a new client.
        ("socket.timeout.ms", "60000".to_owned()),
        // A leader that hangs raises no error for a minute, so only this finds its successor.
        ("topic.metadata.refresh.interval.ms", "10000".to_owned()),
        // Going back to the bootstrap brokers can deadlock a client that fetches. The source makes
        // a new one instead.
        ("metadata.recovery.strategy", "none".to_owned()),
        ("fetch.queue.backoff.ms", "10".to_owned()),
        ("fetch.error.backoff.ms", "200".to_owned()),
        ("fetch.wait.max.ms", "250".to_owned()),
        (
            "queued.max.messages.kbytes",
            (limits.queue_bytes / 1024).clamp(1, 2_000_000).to_string(),
        ),
        (
            "queued.min.messages",
            limits.queue_records.clamp(1, 10_000_000).to_string(),
        ),
        ("message.max.bytes", message_bytes.to_string()),
        (
            "fetch.max.bytes",
            limits.fetch_bytes.max(message_bytes).to_string(),
        ),
    ];
    if !settings.properties.contains_key("fetch.message.max.bytes") {
        defaults.push(("max.partition.fetch.bytes", limits.fetch_bytes.to_string()));
    }
    config(settings, pipeline, &defaults, false)
}

pub(crate) fn rebalance_timeout(settings: &SourceSettings) -> Duration {
    settings.rebalance_timeout.unwrap_or(REBALANCE_TIMEOUT)
}

pub(crate) fn for_membership(settings: &SourceSettings, pipeline: &str) -> ClientConfig {
    let users = |name: &str| settings.properties.get(name).map(|value| value.0.as_str());
    let millis = |name: &str| {
        users(name)
            .and_then(|value| value.parse().ok())
            .map(Duration::from_millis)
    };
    let rebalance = millis("max.poll.interval.ms").unwrap_or(rebalance_timeout(settings));
    let session =
        millis("session.timeout.ms").unwrap_or(rebalance.clamp(MIN_SESSION, SESSION_TIMEOUT));
    let mut defaults = vec![
        (
            "max.poll.interval.ms",
            rebalance.max(session).as_millis().to_string(),
        ),
        ("topic.metadata.refresh.interval.ms", "10000".to_owned()),
    ];
    // While all brokers are down, librdkafka tries one after each half of this, and never backs
    // off. By default that is twenty connections a second. It refuses more than the maximum.
    let pause =
        millis("reconnect.backoff.max.ms").map_or(RECONNECT_PAUSE, |max| max.min(RECONNECT_PAUSE));
    defaults.push(("reconnect.backoff.ms", pause.as_millis().to_string()));
    if users("group.protocol").is_some_and(|protocol| protocol.eq_ignore_ascii_case("consumer")) {
        defaults.push((
            "group.remote.assignor",
            if settings.balance == Balance::Range {
                "range"
            } else {
                "uniform"
            }
            .to_owned(),
        ));
    } else {
        let strategy = if settings.balance == Balance::Sticky {
            "cooperative-sticky".to_owned()
        } else {
            settings.balance.to_string()
        };
        defaults.extend([
            ("partition.assignment.strategy", strategy),
            ("session.timeout.ms", session.as_millis().to_string()),
            (
                "heartbeat.interval.ms",
                (session.as_millis() / 3).clamp(1, 1000).to_string(),
            ),
        ]);
    }
    let mut config = config(settings, pipeline, &defaults, true);
    // By this, instances tell each other from the group's other consumers.
    if let Some(id) = users("client.id").filter(|id| !id.ends_with(&own_name(pipeline))) {
        config.set("client.id", format!("{id}-{}", own_name(pipeline)));
    }
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn librdkafka_is_built_with_every_codec_and_login() {
        let features = ClientConfig::new()
            .create_native_config()
            .unwrap()
            .get("builtin.features")
            .unwrap();
        for feature in [
            "gzip",
            "snappy",
            "lz4",
            "zstd",
            "ssl",
            "sasl_plain",
            "sasl_scram",
            "sasl_oauthbearer",
        ] {
            assert!(
                features
                    .split(',')
                    .any(|built| built.trim_end_matches('\0') == feature),
                "{feature} is not in {features}"
            );
        }
    }

    #[test]
    fn faulty_properties_are_explained_without_their_value() {
        assert_eq!(check_source_property("enable.auto.commit", "False"), Ok(()));
        assert!(
            check_source_property("enable.auto.commit", "true")
                .unwrap_err()
                .to_string()
                .contains("not written yet")
        );
        assert!(
            check_source_property("sasl.pasword", "hunter2")
                .unwrap_err()
                .to_string()
                .ends_with("did you mean `sasl.password`?")
        );
        assert!(
            !check_source_property("security.protocol", "hunter2")
                .unwrap_err()
                .to_string()
                .contains("hunter2")
        );
    }
}
