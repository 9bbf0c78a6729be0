//! The settings that remedies name, as `topic alter --set` reads them.

use offtake_kafka::Retention;

use super::backlog::Unread;

pub const MIB: f64 = 1_048_576.0;
pub const DAY: f64 = 86_400.0;
/// The segments that remedies suggest are this share of the retention, which they then overshoot by
/// no more.
pub const SEGMENT_SHARE: f64 = 0.1;

/// Rounded down to a unit that `--set` reads, and no smaller than Kafka's smallest segment.
pub fn size_setting(name: &str, bytes: f64) -> String {
    match (bytes / MIB).max(1.0) as u64 {
        mebibytes @ 10_240.. => format!("{name}={}GiB", mebibytes >> 10),
        mebibytes => format!("{name}={mebibytes}MiB"),
    }
}

pub fn time_setting(name: &str, seconds: f64) -> String {
    let units = [("d", DAY), ("h", 3600.0), ("min", 60.0)];
    let (unit, length) = units
        .into_iter()
        .find(|(_, length)| seconds >= 2.0 * length)
        .unwrap_or(("s", 1.0));
    format!("{name}={}{unit}", (seconds / length).max(1.0) as u64)
}

/// Settings under which one replica of a partition stays within `bytes`. `None` if the smallest
/// settings take more.
pub fn fit_into(bytes: f64, retention: &Retention) -> Option<Vec<String>> {
    if bytes < 2.0 * MIB {
        return None;
    }
    let segment = retention.segment_bytes.min(bytes * SEGMENT_SHARE).max(MIB);
    let mut settings = vec![size_setting("retention.bytes", bytes - segment)];
    if segment < retention.segment_bytes {
        settings.push(size_setting("segment.bytes", segment));
    }
    // `retention.ms` would take effect with the policy.
    if !retention.deletes {
        settings.extend([
            "cleanup.policy=delete".into(),
            "retention.ms=unlimited".into(),
        ]);
    }
    Some(settings)
}

/// The same for a topic that is only compacted and holds `now`. Retention would delete live keys,
/// so all that can be limited is the open segment.
pub fn fit_compacted_into(bytes: f64, now: f64) -> Option<Vec<String>> {
    (now <= bytes && bytes >= 2.0 * MIB).then(|| vec![size_setting("segment.bytes", bytes / 2.0)])
}

/// Raises each limit that is near to what is unread, so that the consumer can stand still for more
/// than a day.
pub fn extend_retention(
    retention: &Retention,
    &Unread {
        age_seconds,
        bytes,
        rate,
    }: &Unread,
) -> Vec<String> {
    let mut settings = Vec::new();
    if retention.seconds < (2.0 * age_seconds).max(age_seconds + DAY) + 1.0 {
        settings.push(time_setting(
            "retention.ms",
            (4.0 * age_seconds).max(2.0 * DAY),
        ));
    }
    if retention.bytes <= (2.0 * bytes).max(bytes + rate * DAY) {
        settings.push(size_setting(
            "retention.bytes",
            (4.0 * bytes).max(bytes + 2.0 * rate * DAY) + MIB,
        ));
    }
    settings
}
