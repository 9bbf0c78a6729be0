//! Every setting: its names, its values and its default.

use super::ValueKind::{self, Choice, Flag, GzipLevel, Number, Off, Policy, Ratio, Replicas};

const INT: i64 = i32::MAX as i64;
const LONG: i64 = i64::MAX;
const NO_LIMIT: &str = "9223372036854775807";
const INT_MAX: &str = "2147483647";
const DAY: &str = "86400000";
const WEEK: &str = "604800000";
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 3_600_000;

pub(crate) const MAX_PARTITIONS_PER_TOPIC: i32 = 10_000;
/// Kafka's own setting for tests. Where it is set it takes the place of `segment.bytes`, and only
/// there is it listed.
pub(crate) const INTERNAL_SEGMENT_BYTES: &str = "internal.segment.bytes";

pub(crate) struct SettingDefinition {
    /// What a topic calls it, if a topic can set it.
    pub topic_name: Option<&'static str>,
    /// What the broker calls it, in order of precedence, each with the multiple that is its unit.
    pub broker_names: &'static [(&'static str, i64)],
    pub kind: ValueKind,
    pub default: &'static str,
    /// Where this differs from `default`, ours is reported as if the broker's file had set it.
    pub kafka_default: &'static str,
    /// Whether Kafka has a default under the first broker name, and so lists it as a synonym.
    pub lists_default: bool,
}

impl SettingDefinition {
    const fn in_kafka(self, kafka_default: &'static str) -> Self {
        Self {
            kafka_default,
            ..self
        }
    }

    const fn unlisted(self) -> Self {
        Self {
            lists_default: false,
            ..self
        }
    }
}

const fn topic(
    name: &'static str,
    broker_names: &'static [(&'static str, i64)],
    kind: ValueKind,
    default: &'static str,
) -> SettingDefinition {
    SettingDefinition {
        topic_name: Some(name),
        ..broker(broker_names, kind, default)
    }
}

const fn broker(
    broker_names: &'static [(&'static str, i64)],
    kind: ValueKind,
    default: &'static str,
) -> SettingDefinition {
    SettingDefinition {
        topic_name: None,
        broker_names,
        kind,
        default,
        kafka_default: default,
        lists_default: !broker_names.is_empty(),
    }
}

#[rustfmt::skip]
pub(crate) const SETTINGS: &[SettingDefinition] = &[
    topic("segment.bytes", &[("log.segment.bytes", 1)], Number(1 << 20, INT), "1073741824"),
    topic(INTERNAL_SEGMENT_BYTES, &[], Number(1, INT), INT_MAX),
    topic("segment.ms", &[("log.roll.ms", 1), ("log.segment.ms", 1), ("log.roll.hours", HOUR_MS)], Number(1, LONG), WEEK).unlisted(),
    topic("segment.jitter.ms", &[("log.roll.jitter.ms", 1), ("log.roll.jitter.hours", HOUR_MS)], Number(0, LONG), "0").unlisted(),
    topic("retention.ms", &[("log.retention.ms", 1), ("log.retention.minutes", MINUTE_MS), ("log.retention.hours", HOUR_MS)], Number(-1, LONG), WEEK).unlisted(),
    topic("retention.bytes", &[("log.retention.bytes", 1)], Number(i64::MIN, LONG), "-1"),
    topic("cleanup.policy", &[("log.cleanup.policy", 1)], Policy, "delete"),
    topic("delete.retention.ms", &[("log.cleaner.delete.retention.ms", 1)], Number(0, LONG), DAY),
    topic("min.compaction.lag.ms", &[("log.cleaner.min.compaction.lag.ms", 1)], Number(0, LONG), "0"),
    topic("max.compaction.lag.ms", &[("log.cleaner.max.compaction.lag.ms", 1)], Number(1, LONG), NO_LIMIT),
    topic("min.cleanable.dirty.ratio", &[("log.cleaner.min.cleanable.ratio", 1)], Ratio, "0.5"),
    topic("max.message.bytes", &[("message.max.bytes", 1)], Number(0, INT), "1048588"),
    topic("message.timestamp.type", &[("log.message.timestamp.type", 1)], Choice(&["CreateTime", "LogAppendTime"]), "CreateTime"),
    topic("message.timestamp.before.max.ms", &[("log.message.timestamp.before.max.ms", 1)], Number(0, LONG), NO_LIMIT),
    topic("message.timestamp.after.max.ms", &[("log.message.timestamp.after.max.ms", 1)], Number(0, LONG), "3600000"),
    topic("max.decompressed.message.bytes", &[("max.decompressed.message.bytes", 1)], Number(1, INT - 8), "2147483639"),
    topic("compression.type", &[("compression.type", 1)], Choice(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer"),
    topic("compression.gzip.level", &[("compression.gzip.level", 1)], GzipLevel, "-1"),
    topic("compression.zstd.level", &[("compression.zstd.level", 1)], Number(-131_072, 22), "3"),

    // No value of these changes what a client reads, or weakens what it was promised.
    topic("compression.lz4.level", &[("compression.lz4.level", 1)], Number(1, 17), "9"),
    topic("flush.messages", &[("log.flush.interval.messages", 1)], Number(1, LONG), "1").in_kafka(NO_LIMIT),
    topic("flush.ms", &[("log.flush.interval.ms", 1)], Number(0, LONG), NO_LIMIT).unlisted(),
    topic("file.delete.delay.ms", &[("log.segment.delete.delay.ms", 1)], Number(0, LONG), "0").in_kafka("60000"),
    topic("index.interval.bytes", &[("log.index.interval.bytes", 1)], Number(0, INT), "4096"),
    topic("segment.index.bytes", &[("log.index.size.max.bytes", 1)], Number(4, INT), "10485760"),
    topic("preallocate", &[("log.preallocate", 1)], Flag, "false"),
    topic("unclean.leader.election.enable", &[("unclean.leader.election.enable", 1)], Flag, "false"),
    topic("leader.replication.throttled.replicas", &[], Replicas, ""),
    topic("follower.replication.throttled.replicas", &[], Replicas, ""),
    topic("errors.deadletterqueue.group.enable", &[], Flag, "false"),
    // Without tiered storage, Kafka ignores these too.
    topic("local.retention.ms", &[("log.local.retention.ms", 1)], Number(-2, LONG), "-2"),
    topic("local.retention.bytes", &[("log.local.retention.bytes", 1)], Number(-2, LONG), "-2"),
    topic("remote.copy.lag.ms", &[("log.remote.copy.lag.ms", 1)], Number(-1, LONG), "0"),
    topic("remote.copy.lag.bytes", &[("log.remote.copy.lag.bytes", 1)], Number(-1, LONG), "-1"),
    topic("remote.log.copy.disable", &[], Flag, "false"),
    topic("remote.log.delete.on.disable", &[], Flag, "false"),

    // Any other value of these would promise a copy that does not exist.
    topic("remote.storage.enable", &[], Off("tiered storage"), "false"),
    topic("min.insync.replicas", &[("min.insync.replicas", 1)], Number(1, 1), "1"),
    broker(&[("default.replication.factor", 1)], Number(1, 1), "1"),
    broker(&[("offsets.topic.replication.factor", 1)], Number(1, 1), "1").in_kafka("3"),
    broker(&[("transaction.state.log.replication.factor", 1)], Number(1, 1), "1").in_kafka("3"),
    broker(&[("transaction.state.log.min.isr", 1)], Number(1, 1), "1").in_kafka("2"),

    broker(&[("num.partitions", 1)], Number(1, MAX_PARTITIONS_PER_TOPIC as i64), "1"),
    broker(&[("auto.create.topics.enable", 1)], Flag, "true"),
    broker(&[("log.retention.check.interval.ms", 1)], Number(1, LONG), "300000"),
    broker(&[("log.initial.task.delay.ms", 1)], Number(0, LONG), "30000"),
    broker(&[("log.cleaner.backoff.ms", 1)], Number(0, LONG), "15000"),
    broker(&[("log.cleaner.dedupe.buffer.size", 1)], Number(1024, INT), "16777216").in_kafka("134217728"),
    broker(&[("producer.id.expiration.ms", 1)], Number(1, INT), DAY),
    broker(&[("group.initial.rebalance.delay.ms", 1)], Number(0, INT), "0").in_kafka("3000"),
    broker(&[("group.min.session.timeout.ms", 1)], Number(1, INT), "6000"),
    broker(&[("group.max.session.timeout.ms", 1)], Number(1, INT), "1800000"),
    broker(&[("group.max.size", 1)], Number(1, INT), "1000").in_kafka(INT_MAX),
    broker(&[("group.consumer.session.timeout.ms", 1)], Number(1, INT), "45000"),
    broker(&[("group.consumer.min.session.timeout.ms", 1)], Number(1, INT), "45000"),
    broker(&[("group.consumer.max.session.timeout.ms", 1)], Number(1, INT), "60000"),
    broker(&[("group.consumer.heartbeat.interval.ms", 1)], Number(1, INT), "5000"),
    broker(&[("group.consumer.min.heartbeat.interval.ms", 1)], Number(1, INT), "5000"),
    broker(&[("group.consumer.max.heartbeat.interval.ms", 1)], Number(1, INT), "15000"),
    broker(&[("group.consumer.assignment.interval.ms", 1)], Number(0, INT), "0").in_kafka("1000"),
    broker(&[("group.consumer.min.assignment.interval.ms", 1)], Number(0, INT), "0"),
    broker(&[("group.consumer.max.assignment.interval.ms", 1)], Number(0, INT), "15000"),
    broker(&[("group.consumer.max.size", 1)], Number(1, INT), "1000").in_kafka(INT_MAX),
    broker(&[("group.consumer.assignors", 1)], Choice(&["uniform,range", "range,uniform", "uniform", "range"]), "uniform,range"),
    broker(&[("group.consumer.migration.policy", 1)], Choice(&["bidirectional", "upgrade", "downgrade", "disabled"]), "bidirectional"),
    broker(&[("offsets.retention.minutes", 1)], Number(1, INT), "10080"),
    broker(&[("offset.metadata.max.bytes", 1)], Number(0, i16::MAX as i64), "4096"),
    broker(&[("transaction.max.timeout.ms", 1)], Number(1, INT), "900000"),
    broker(&[("transactional.id.expiration.ms", 1)], Number(1, INT), WEEK),
    broker(&[("fetch.max.bytes", 1)], Number(1024, 1 << 30), "8388608").in_kafka("57671680"),
    broker(&[("socket.request.max.bytes", 1)], Number(1024, 1 << 30), "104857600"),
    broker(&[("queued.max.request.bytes", 1)], Number(0, LONG), "268435456").in_kafka("-1"),
    broker(&[("request.timeout.ms", 1)], Number(1, INT), "30000"),
    broker(&[("connections.max.idle.ms", 1)], Number(1, LONG), "600000"),
    broker(&[("max.connections", 1)], Number(1, INT), "2048").in_kafka(INT_MAX),
];
