//! The findings: when each is made, what it says, and the command that mends it. Scripts rely on the codes.

use offtake_kafka::{Retention, TombstoneRisk};
use offtake_model::text::{counted, size_text, span_text};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::{Backlog, Forecast, Profile};

const MIB: f64 = 1_048_576.0;
const DAY: f64 = 86_400.0;
/// The segments that remedies suggest are this share of the retention, which they then overshoot by no more.
const SEGMENT_SHARE: f64 = 0.1;
/// How much of the disks remedies plan to use.
const DISK_SHARE: f64 = 0.8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    Note,
}

#[derive(Serialize)]
pub struct Finding {
    pub code: &'static str,
    pub topic: String,
    pub severity: Severity,
    pub message: String,
    pub remedy: String,
    #[serde(flatten)]
    numbers: Json,
}

pub(super) struct Rules<'a> {
    pub options: Option<&'a str>,
    pub room: Option<f64>,
}

/// Rounded down to a unit that `--set` reads, and no smaller than Kafka's smallest segment.
fn size_setting(name: &str, bytes: f64) -> String {
    match (bytes / MIB).max(1.0) as u64 {
        mebibytes @ 10_240.. => format!("{name}={}GiB", mebibytes >> 10),
        mebibytes => format!("{name}={mebibytes}MiB"),
    }
}

fn time_setting(name: &str, seconds: f64) -> String {
    let units = [("d", DAY), ("h", 3600.0), ("min", 60.0)];
    let (unit, length) = units.into_iter().find(|(_, length)| seconds >= 2.0 * length).unwrap_or(("s", 1.0));
    format!("{name}={}{unit}", (seconds / length).max(1.0) as u64)
}

/// Settings under which one replica of a partition stays within `bytes`.
fn fit_into(bytes: f64, retention: &Retention) -> Vec<String> {
    let segment = retention.segment_bytes.min(bytes * SEGMENT_SHARE).max(MIB);
    let mut settings = vec![size_setting("retention.bytes", bytes - segment)];
    settings.extend((segment < retention.segment_bytes).then(|| size_setting("segment.bytes", segment)));
    if !retention.deletes {
        settings.push(format!("cleanup.policy={}delete", if retention.compacts { "compact," } else { "" }));
    }
    settings
}

impl Finding {
    /// For a pipeline that deletes rows for tombstones. `options` make a command reach its cluster.
    pub fn of_tombstones(pipeline: &str, risk: &TombstoneRisk, options: &str) -> Self {
        let setting = time_setting("delete.retention.ms", (4.0 * risk.kept_seconds).max(7.0 * DAY));
        Self {
            code: "tombstones-at-risk",
            topic: risk.topic.clone(),
            severity: if risk.is_near() { Severity::Warning } else { Severity::Note },
            message: format!("pipeline {pipeline}: {}", risk.message()),
            remedy: format!("offtake topic alter {} --set {setting}{options}", risk.topic),
            numbers: json!({"pipeline": pipeline, "kept_seconds": risk.kept_seconds, "behind_seconds": risk.behind_seconds}),
        }
    }
}

impl Rules<'_> {
    fn finding(
        &self,
        (code, severity): (&'static str, Severity),
        topic: &Profile,
        message: String,
        settings: &[String],
        numbers: Json,
    ) -> Finding {
        let settings: String = settings.iter().map(|setting| format!(" --set {setting}")).collect();
        let remedy = match self.options {
            Some(options) => format!("offtake topic alter {}{settings}{options}", topic.name),
            None => format!("plan with{settings}"),
        };
        Finding { code, topic: topic.name.clone(), severity, message, remedy, numbers }
    }

    pub fn of_topic(&self, topic: &Profile, forecast: &Forecast) -> impl Iterator<Item = Finding> {
        let findings = [
            self.per_partition(topic),
            self.large_segment(topic),
            self.long_segment(topic, forecast),
            self.unbounded(topic),
            self.waiting_compaction(topic),
        ];
        findings.into_iter().flatten()
    }

    fn per_partition(&self, topic @ Profile { retention, replicas, .. }: &Profile) -> Option<Finding> {
        let partitions = Some(topic.rates.len()).filter(|&count| count > 1 && retention.bytes.is_finite())?;
        let worst = (retention.bytes + retention.segment_bytes) * (partitions * replicas) as f64;
        let message = format!(
            "retention.bytes applies to each partition, so the topic may take ({} + a segment of {}) x {} x {} = {}. \
             If {0} was meant for the whole topic, divide it",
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
        let settings = fit_into(retention.bytes / partitions as f64, retention);
        Some(self.finding(("retention-is-per-partition", Severity::Note), topic, message, &settings, numbers))
    }

    fn large_segment(&self, topic @ Profile { retention, .. }: &Profile) -> Option<Finding> {
        let Retention { bytes, segment_bytes, .. } = Some(*retention).filter(|it| it.segment_bytes > it.bytes)?;
        let message = format!(
            "segment.bytes is {} and retention.bytes is {}. Only whole segments are deleted, so a partition grows to {}",
            size_text(segment_bytes),
            size_text(bytes),
            size_text(bytes + segment_bytes)
        );
        let numbers = json!({
            "retention_bytes": bytes as u64, "segment_bytes": segment_bytes as u64,
            "worst_partition_bytes": (bytes + segment_bytes) as u64,
        });
        let mut settings = vec![size_setting("segment.bytes", bytes * SEGMENT_SHARE)];
        settings.extend((bytes < MIB).then(|| size_setting("retention.bytes", MIB)));
        Some(self.finding(("segment-larger-than-retention", Severity::Warning), topic, message, &settings, numbers))
    }

    fn long_segment(&self, topic @ Profile { retention, .. }: &Profile, forecast: &Forecast) -> Option<Finding> {
        let Retention { seconds, roll_seconds, .. } = Some(*retention).filter(|it| it.roll_seconds > it.seconds)?;
        let worst = retention.worst_age(0.0, topic.check_seconds);
        let mut message = format!(
            "segment.ms is {} and retention.ms is {}. A segment is kept until its newest record expires, so under slow \
             writes a record stays for {}",
            span_text(roll_seconds),
            span_text(seconds),
            span_text(worst)
        );
        if forecast.worst_age_seconds < worst.floor() {
            message += &format!(", and at this rate for {}", span_text(forecast.worst_age_seconds));
        }
        let numbers = json!({
            "retention_seconds": seconds, "segment_seconds": roll_seconds, "worst_age_seconds": worst,
        });
        let settings = [time_setting("segment.ms", seconds * SEGMENT_SHARE)];
        Some(self.finding(("segment-outlives-retention", Severity::Warning), topic, message, &settings, numbers))
    }

    fn unbounded(&self, topic: &Profile) -> Option<Finding> {
        let daily = topic.retention.is_unbounded().then(|| topic.rate() * DAY * topic.replicas as f64)?;
        let growth = if daily > 0.0 { format!(", and it grows by {} a day", size_text(daily)) } else { String::new() };
        let message = format!("nothing is ever deleted from the topic{growth}");
        let mut settings = vec![time_setting("retention.ms", 30.0 * DAY)];
        settings.extend((!topic.retention.deletes).then(|| "cleanup.policy=delete".into()));
        let numbers = json!({"bytes": topic.bytes, "bytes_per_day": daily.round()});
        Some(self.finding(("unbounded-topic", Severity::Warning), topic, message, &settings, numbers))
    }

    fn waiting_compaction(&self, topic @ Profile { retention, .. }: &Profile) -> Option<Finding> {
        let rate = topic.slowest_rate();
        // Only a write rolls a segment.
        let wait = if rate > 0.0 { retention.segment_seconds(rate) } else { f64::INFINITY };
        if !retention.compacts || !topic.has_records || wait <= DAY {
            return None;
        }
        let until = match rate > 0.0 {
            true => format!("at this rate it stays open for {}", span_text(wait)),
            false => "with no writes it stays open for ever; after the change, write once to each partition".into(),
        };
        let message = format!(
            "a partition's newest segment is never compacted, so old values and deleted keys remain, and {until}"
        );
        let settings = [time_setting("segment.ms", (DAY / 2.0).min(retention.roll_seconds))];
        Some(self.finding(
            ("compaction-waits", Severity::Note),
            topic,
            message,
            &settings,
            json!({"wait_seconds": wait}),
        ))
    }

    pub fn of_backlog(&self, topic: &Profile, backlog: &Backlog) -> Option<Finding> {
        let Backlog { kind, name, lag, lost, seconds_left, margin, .. } = backlog;
        let severity = match margin {
            _ if *lost > 0 => Severity::Warning,
            Some(margin) if *lag > 0 && margin.is_thin() => Severity::Warning,
            _ if *lag > 0 && *seconds_left < DAY => Severity::Note,
            _ => return None,
        };
        let limit = margin.map_or("retention.ms", |margin| margin.limit);
        let behind = format!("{kind} {name} is {} behind", counted(*lag as u64, "offset"));
        let message = match (*lost, *seconds_left) {
            (1.., _) => format!("{behind}, and {} that it had not read are gone", counted(*lost as u64, "offset")),
            (_, 0.0) => format!("{behind}, and {limit} may delete the oldest of them at any moment"),
            (_, f64::INFINITY) => format!("{behind}, which is more than half of what {limit} keeps"),
            _ => format!("{behind}. If it stands still, {limit} overtakes it in {}", span_text(*seconds_left)),
        };
        let factor = 4.0 * margin.map_or(1.0, |margin| margin.used.max(1.0));
        let settings = match topic.retention {
            Retention { bytes, .. } if limit == "retention.bytes" => [size_setting(limit, bytes * factor)],
            Retention { seconds, .. } if seconds.is_finite() => {
                [time_setting(limit, (seconds * factor).max(2.0 * DAY))]
            }
            _ => ["retention.ms=unlimited".into()],
        };
        let numbers = json!({*kind: name, "lag": lag, "lost": lost, "seconds_left": seconds_left, "limit": limit});
        Some(self.finding(("unread-data-at-risk", severity), topic, message, &settings, numbers))
    }

    /// Names the topic that has most to grow.
    pub fn of_disks(&self, topics: &[Profile], forecasts: &[Forecast]) -> Option<Finding> {
        let room = self.room?;
        let now = |forecast: &Forecast| forecast.bytes.unwrap_or(0.0);
        let expected = |forecast: &Forecast| forecast.bytes_at_this_rate;
        let allowed = |it: &Forecast| if it.worst_bytes.is_finite() { it.worst_bytes } else { it.bytes_at_this_rate };
        let total = |size: &dyn Fn(&Forecast) -> f64| forecasts.iter().map(size).sum::<f64>();
        let is_on_course = total(&expected) > room;
        let size: &dyn Fn(&Forecast) -> f64 = if is_on_course { &expected } else { &allowed };
        let needed = Some(total(size)).filter(|&needed| needed > room)?;
        let growth = |forecast: &Forecast| forecast.bytes_per_second * forecast.replicas as f64;
        let (topic, largest) = topics.iter().zip(forecasts).max_by(|(_, one), (_, other)| {
            size(one).total_cmp(&size(other)).then(growth(one).total_cmp(&growth(other)))
        })?;
        let seconds_left = is_on_course.then(|| {
            let held = |seconds: f64| total(&|it| (now(it) + growth(it) * seconds).min(expected(it)));
            // Each topic stops growing at its own peak, so the moment is found by halving.
            let halve = |(early, late): (f64, f64), _| match early.midpoint(late) {
                middle if held(middle) >= room => (early, middle),
                middle => (middle, late),
            };
            (0..64).fold((0.0, 1000.0 * 365.0 * DAY), halve).1.round()
        });
        let need =
            if needed.is_finite() { format!("come to {}", size_text(needed)) } else { "never stop growing".into() };
        let message = match seconds_left {
            Some(seconds) => {
                format!(
                    "at these rates the topics {need}, and fill the {} of disk in {}",
                    size_text(room),
                    span_text(seconds)
                )
            }
            None => format!("faster writes would make the topics {need}, and there is {} of disk", size_text(room)),
        };
        let others = total(&|it| if std::ptr::eq(it, largest) { 0.0 } else { size(it) });
        let share = (room * DISK_SHARE - others).max(room * DISK_SHARE / topics.len() as f64);
        let late = topic.rate() * topic.replicas as f64 * (topic.check_seconds + topic.retention.linger_seconds);
        let settings = fit_into((share - late) / (largest.partitions * largest.replicas) as f64, &topic.retention);
        let numbers = json!({"disk_bytes": room as u64, "needed_bytes": needed, "seconds_left": seconds_left});
        let severity = if is_on_course { Severity::Warning } else { Severity::Note };
        Some(self.finding(("disk-will-fill", severity), topic, message + ". This topic takes most", &settings, numbers))
    }
}
