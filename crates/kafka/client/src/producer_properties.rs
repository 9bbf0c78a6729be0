//! The producer's properties: in order always, and without repeats unless the user asks otherwise.

use offtake_core::{InvalidSetting, ProducerSettings};
use rdkafka::ClientConfig;

use crate::properties::{SOCKET_TIMEOUTS, check_known};

const IN_FLIGHT: [&str; 2] = ["max.in.flight.requests.per.connection", "max.in.flight"];
const RETRIES: [&str; 2] = ["message.send.max.retries", "retries"];
const ACKS: [&str; 2] = ["request.required.acks", "acks"];
const FIXED: [(&str, &str); 6] = [
    ("bootstrap.servers", "set `brokers` instead"),
    ("metadata.broker.list", "set `brokers` instead"),
    (
        "transactional.id",
        "remove it; the id follows from the pipeline's name",
    ),
    ("partitioner", "set the `partitioner` key instead"),
    ("queuing.strategy", "remove it"),
    ("delivery.report.only.error", "remove it"),
];

/// Whether Offtake decides this property of a producer itself.
pub(crate) fn is_fixed(name: &str) -> bool {
    FIXED.iter().any(|(ours, _)| *ours == name)
}

/// Checks one of the properties of `settings`. The error never repeats a value.
pub fn check_producer_property(
    settings: &ProducerSettings,
    name: &str,
) -> Result<(), InvalidSetting> {
    let value = settings.properties.get(name).map_or("", |value| &value.0);
    if let Some((_, remedy)) = FIXED.iter().find(|(ours, _)| *ours == name) {
        return Err(InvalidSetting::new(
            format!("`{name}` is set by Offtake"),
            *remedy,
        ));
    }
    check_known(name, value)?;
    let number = value.parse::<i64>().ok();
    let retries = !RETRIES.iter().any(|name| {
        settings
            .properties
            .get(*name)
            .is_some_and(|value| value.0 == "0")
    });
    let is_idempotent = settings.is_idempotent();
    let (why, remedy) = if is_idempotent && IN_FLIGHT.contains(&name) && number > Some(5) {
        (
            "above 5 could reorder records, since a broker remembers five batches",
            "lower it",
        )
    } else if is_idempotent && RETRIES.contains(&name) && number == Some(0) {
        ("of 0 rules out idempotence", "remove it")
    } else if is_idempotent && ACKS.contains(&name) && !["all", "-1"].contains(&value) {
        ("other than `all` rules out idempotence", "remove it")
    } else if !is_idempotent && ACKS.contains(&name) && number == Some(0) {
        ("of 0 would lose records unnoticed", "remove it")
    } else if !is_idempotent && IN_FLIGHT.contains(&name) && number > Some(1) && retries {
        (
            "above 1 lets a retry reorder records when idempotence is off",
            "either set `enable.idempotence` to true, or set this to 1",
        )
    } else {
        return Ok(());
    };
    Err(InvalidSetting::new(format!("`{name}` {why}"), remedy))
}

/// The sizes that the topics written to allow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SizeLimits {
    pub max_record_bytes: usize,
    pub max_batch_bytes: usize,
}

/// For a client that only asks or reads at the producer's cluster.
pub(crate) fn for_cluster(settings: &ProducerSettings) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set_log_level(rdkafka::config::RDKafkaLogLevel::Error)
        .set("client.id", "offtake")
        .set("reconnect.backoff.max.ms", "2000")
        .set("enable.metrics.push", "false");
    config.extend(SOCKET_TIMEOUTS.map(|(name, millis)| (name.to_owned(), millis.to_owned())));
    config.extend(
        settings
            .properties
            .iter()
            .map(|(name, value)| (name.clone(), value.0.clone())),
    );
    config.set("bootstrap.servers", settings.brokers.join(","));
    config
}

pub(crate) fn for_producing(
    settings: &ProducerSettings,
    sizes: SizeLimits,
    transactional_id: Option<&str>,
) -> ClientConfig {
    let mut config = for_cluster(settings);
    // Longer than for an admin request, but librdkafka wants it within a transaction's time.
    config.remove("socket.timeout.ms");
    if let Some(millis) = settings.properties.get("socket.timeout.ms") {
        config.set("socket.timeout.ms", &millis.0);
    }
    let transaction_ms = config
        .get("transaction.timeout.ms")
        .and_then(|millis| millis.parse().ok())
        .unwrap_or(u64::MAX);
    let mut default = |names: &[&str], value: &dyn ToString| {
        if names.iter().all(|name| config.get(name).is_none()) {
            config.set(names[0], value.to_string());
        }
    };
    default(
        &["socket.timeout.ms"],
        &transaction_ms.saturating_sub(100).clamp(900, 20_000),
    );
    default(&["enable.idempotence"], &true);
    default(&IN_FLIGHT, &if settings.is_idempotent() { 5 } else { 1 });
    default(&["compression.codec", "compression.type"], &"lz4");
    default(
        &["message.max.bytes"],
        &sizes.max_record_bytes.clamp(1000, 1_000_000_000),
    );
    // With room for the batch's own header.
    default(
        &["batch.size"],
        &(sizes.max_batch_bytes.min(1 << 20) * 9 / 10).max(1),
    );
    // Fills batches, and delays no commit, since a flush ends the wait.
    default(&["linger.ms", "queue.buffering.max.ms"], &50);
    default(
        &["queue.buffering.max.kbytes"],
        &(sizes.max_record_bytes / 512).max(16 << 10),
    );
    default(&["queue.buffering.max.messages"], &30_000);
    if transactional_id.is_none() {
        // A record that timed out would leave a hole that later ones pass.
        default(&["message.timeout.ms", "delivery.timeout.ms"], &0);
    } else {
        // A closing connection wakes a stuck search for a coordinator, and so frees a producer that
        // was left behind.
        default(&["connections.max.idle.ms"], &20_000);
    }
    if let Some(id) = transactional_id {
        config.set("transactional.id", id);
    }
    config.set("delivery.report.only.error", "true");
    config
}
