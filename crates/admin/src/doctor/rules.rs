//! The rules for one topic and its consumers: when each finding is made, what it says, and which
//! settings clear it.

use offtake_core::text::{counted, size_text, span_text};
use offtake_kafka::{Retention, TombstoneRisk};
use serde_json::json;

use super::backlog::{Backlog, ConsumerKind};
use super::finding::{Finding, RemedyTarget};
use super::profile::{Forecast, TopicProfile};
use super::remedies::{DAY, MIB, SEGMENT_SHARE, extend_retention, size_setting, time_setting};

/// For how long tombstones should be kept, so that a pipeline can stand still over a holiday.
const SAFE_TOMBSTONE_SECONDS: f64 = 7.0 * DAY;

/// For a pipeline that deletes rows for tombstones.
pub fn check_tombstones(
    target: RemedyTarget<'_>,
    pipeline: &str,
    risk: &TombstoneRisk,
) -> Option<Finding> {
    const CODE: &str = "tombstones-at-risk";
    let TombstoneRisk {
        topic,
        kept_seconds,
        behind_seconds,
    } = risk;
    let message = format!("pipeline {pipeline}: {}", risk.message());
    let numbers = json!({"pipeline": pipeline, "kept_seconds": kept_seconds, "behind_seconds": behind_seconds});
    if !risk.is_near() {
        return (*kept_seconds < SAFE_TOMBSTONE_SECONDS)
            .then(|| Finding::note(CODE, topic, message, numbers));
    }
    let warning = Finding::warning(CODE, topic, message, numbers);
    if risk.is_past() {
        // A longer time would only hide that some may be gone.
        return Some(warning);
    }
    let setting = time_setting(
        "delete.retention.ms",
        (4.0 * kept_seconds).max(SAFE_TOMBSTONE_SECONDS),
    );
    Some(warning.with_remedy(target, &[setting]))
}

pub fn check_topic(
    target: RemedyTarget<'_>,
    topic: &TopicProfile,
    forecast: &Forecast,
) -> impl Iterator<Item = Finding> {
    let findings = [
        per_partition(topic),
        large_segment(target, topic),
        long_segment(target, topic, forecast),
        unbounded(target, topic),
        waiting_compaction(topic),
    ];
    findings.into_iter().flatten()
}

fn per_partition(
    topic @ TopicProfile {
        retention,
        replicas,
        ..
    }: &TopicProfile,
) -> Option<Finding> {
    let partitions = topic.rates.len();
    if partitions <= 1 || !retention.bytes.is_finite() {
        return None;
    }
    let worst = (retention.bytes + retention.segment_bytes) * (partitions * replicas) as f64;
    let message = format!(
        "retention.bytes applies to each partition, so the topic may take ({} + a segment of {}) \
         x {} x {} = {}. If {0} was meant for the whole topic, divide it",
        size_text(retention.bytes),
        size_text(retention.segment_bytes),
        counted(partitions as u64, "partition"),
        counted(*replicas as u64, "replica"),
        size_text(worst)
    );
    let numbers = json!({
        "retention_bytes": retention.bytes as u64, "segment_bytes": retention.segment_bytes as u64,
        "partitions": partitions, "replicas": replicas, "worst_bytes": worst as u64,
    });
    Some(Finding::note(
        "retention-is-per-partition",
        &topic.name,
        message,
        numbers,
    ))
}

fn large_segment(
    target: RemedyTarget<'_>,
    topic @ TopicProfile { retention, .. }: &TopicProfile,
) -> Option<Finding> {
    let Retention {
        bytes,
        segment_bytes,
        ..
    } = *retention;
    if segment_bytes <= bytes {
        return None;
    }
    let message = format!(
        "segment.bytes is {} and retention.bytes is {}. Only whole segments are deleted, so a \
         partition grows to {}",
        size_text(segment_bytes),
        size_text(bytes),
        size_text(bytes + segment_bytes)
    );
    let numbers = json!({
        "retention_bytes": bytes as u64, "segment_bytes": segment_bytes as u64,
        "worst_partition_bytes": (bytes + segment_bytes) as u64,
    });
    let mut settings = vec![size_setting("segment.bytes", bytes * SEGMENT_SHARE)];
    if bytes < MIB {
        settings.push(size_setting("retention.bytes", MIB));
    }
    Some(
        Finding::warning(
            "segment-larger-than-retention",
            &topic.name,
            message,
            numbers,
        )
        .with_remedy(target, &settings),
    )
}

fn long_segment(
    target: RemedyTarget<'_>,
    topic @ TopicProfile { retention, .. }: &TopicProfile,
    forecast: &Forecast,
) -> Option<Finding> {
    let Retention {
        seconds,
        roll_seconds,
        ..
    } = *retention;
    if roll_seconds <= seconds {
        return None;
    }
    let worst = retention.worst_age(0.0, topic.check_seconds);
    let mut message = format!(
        "segment.ms is {} and retention.ms is {}. A segment is kept until its newest record \
         expires, so under slow writes a record stays for {}",
        span_text(roll_seconds),
        span_text(seconds),
        span_text(worst)
    );
    if forecast.worst_age_seconds < worst.floor() {
        message += &format!(
            ", and at this rate for {}",
            span_text(forecast.worst_age_seconds)
        );
    }
    let numbers = json!({
        "retention_seconds": seconds, "segment_seconds": roll_seconds, "worst_age_seconds": worst,
    });
    let mut settings = vec![time_setting("segment.ms", seconds * SEGMENT_SHARE)];
    if seconds < 1.0 {
        settings.push(time_setting("retention.ms", 1.0));
    }
    Some(
        Finding::warning("segment-outlives-retention", &topic.name, message, numbers)
            .with_remedy(target, &settings),
    )
}

fn unbounded(target: RemedyTarget<'_>, topic: &TopicProfile) -> Option<Finding> {
    if !topic.retention.is_unbounded() {
        return None;
    }
    let daily = topic.rate() * DAY * topic.replicas as f64;
    let growth = if daily > 0.0 {
        format!(", and it grows by {} a day", size_text(daily))
    } else {
        String::new()
    };
    let message = format!("nothing is ever deleted from the topic{growth}");
    let mut settings = vec![time_setting("retention.ms", 30.0 * DAY)];
    if !topic.retention.deletes {
        settings.extend([
            "cleanup.policy=delete".into(),
            "retention.bytes=unlimited".into(),
        ]);
    }
    let numbers = json!({"bytes": topic.bytes, "bytes_per_day": daily.round()});
    Some(
        Finding::warning("unbounded-topic", &topic.name, message, numbers)
            .with_remedy(target, &settings),
    )
}

fn waiting_compaction(topic @ TopicProfile { retention, .. }: &TopicProfile) -> Option<Finding> {
    let rate = topic.slowest_rate();
    // Only a write rolls a segment.
    let is_idle = topic.idle_partitions > 0 || rate <= 0.0;
    let wait = if is_idle {
        f64::INFINITY
    } else {
        retention.segment_seconds(rate)
    };
    if !retention.compacts || !topic.has_records || wait <= DAY {
        return None;
    }
    let until = if !is_idle {
        format!(
            "At this rate it stays open for {}, which a lower max.compaction.lag.ms would shorten",
            span_text(wait)
        )
    } else if topic.idle_partitions == 0 {
        "With no writes it stays open for ever".into()
    } else {
        format!(
            "Nothing has been written to {} for over {}, and whatever max.compaction.lag.ms says, \
             it takes a write to close the segment",
            counted(topic.idle_partitions as u64, "partition"),
            span_text(retention.idle_seconds())
        )
    };
    let message = format!(
        "a partition's newest segment is never compacted, so old values and deleted keys remain. \
         {until}"
    );
    let numbers = json!({"wait_seconds": wait, "idle_partitions": topic.idle_partitions});
    Some(Finding::note(
        "compaction-waits",
        &topic.name,
        message,
        numbers,
    ))
}

pub fn check_backlog(
    target: RemedyTarget<'_>,
    topic: &TopicProfile,
    backlog: &Backlog,
) -> Option<Finding> {
    const CODE: &str = "unread-data-at-risk";
    let Backlog {
        kind,
        name,
        lag,
        lost,
        seconds_left,
        margin,
        ..
    } = backlog;
    let limit = margin.map_or("retention.ms", |margin| margin.limit);
    let numbers = json!({kind.as_str(): name, "lag": lag, "lost": lost, "seconds_left": seconds_left, "limit": limit});
    let behind = format!(
        "{} {name} is {} behind",
        kind.as_str(),
        counted(*lag as u64, "offset")
    );
    if *lost > 0 {
        let message = format!(
            "{behind}, and {} that it had not read are gone. No setting brings them back: let it \
             go on without them{}, and raise {limit} for the next time",
            counted(*lost as u64, "offset"),
            if *kind == ConsumerKind::Pipeline {
                " with `source.on_gap: skip`"
            } else {
                ""
            }
        );
        return Some(Finding::warning(CODE, &topic.name, message, numbers));
    }
    if *lag == 0 {
        return None;
    }
    let message = match *seconds_left {
        0.0 => format!("{behind}, and {limit} may delete the oldest of them at any moment"),
        f64::INFINITY => format!("{behind}, which is more than half of what {limit} keeps"),
        _ => format!(
            "{behind}. If it stands still, {limit} overtakes it in {}",
            span_text(*seconds_left)
        ),
    };
    if margin.is_some_and(|margin| margin.is_thin()) {
        let settings = extend_retention(&topic.retention, &backlog.unread);
        return Some(
            Finding::warning(CODE, &topic.name, message, numbers).with_remedy(target, &settings),
        );
    }
    (*seconds_left < DAY).then(|| Finding::note(CODE, &topic.name, message, numbers))
}
