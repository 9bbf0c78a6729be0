//! The findings: when each is made, what it says, and the command that mends it. Scripts rely on the codes.
//!
//! A remedy is a command that clears its finding. So a note, which needs no mending, has none, and neither has a warning
//! of something that no setting can undo.

use offtake_core::text::{counted, size_text, span_text};
use offtake_kafka::{Retention, TombstoneRisk};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::remedies::{DAY, MIB, SEGMENT_SHARE, make_room, size_setting, time_setting};
use super::{Backlog, Forecast, Profile};

/// For how long tombstones should be kept, so that a pipeline can stand still over a holiday.
const SAFE_TOMBSTONE_SECONDS: f64 = 7.0 * DAY;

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
    /// Empty if there is none.
    pub remedy: String,
    #[serde(flatten)]
    numbers: Json,
}

pub(super) struct Rules<'a> {
    pub options: Option<&'a str>,
}

impl Finding {
    /// For a pipeline that deletes rows for tombstones. `options` make a command reach its cluster.
    pub fn of_tombstones(pipeline: &str, risk: &TombstoneRisk, options: &str) -> Option<Self> {
        let TombstoneRisk { topic, kept_seconds, behind_seconds } = risk;
        let remedy = match (risk.is_near(), risk.is_past()) {
            (false, _) if *kept_seconds >= SAFE_TOMBSTONE_SECONDS => return None,
            (true, false) => {
                let setting = time_setting("delete.retention.ms", (4.0 * kept_seconds).max(SAFE_TOMBSTONE_SECONDS));
                format!("offtake topic alter {topic} --set {setting}{options}")
            }
            // A longer time would only hide that some may be gone.
            _ => String::new(),
        };
        Some(Self {
            code: "tombstones-at-risk",
            topic: topic.clone(),
            severity: if risk.is_near() { Severity::Warning } else { Severity::Note },
            message: format!("pipeline {pipeline}: {}", risk.message()),
            remedy,
            numbers: json!({"pipeline": pipeline, "kept_seconds": kept_seconds, "behind_seconds": behind_seconds}),
        })
    }

    pub(super) fn note(code: &'static str, topic: &Profile, message: String, numbers: Json) -> Self {
        Self { code, topic: topic.name.clone(), severity: Severity::Note, message, remedy: String::new(), numbers }
    }
}

impl Rules<'_> {
    /// Without `settings` it has no remedy.
    pub fn warning(
        &self,
        code: &'static str,
        topic: &Profile,
        message: String,
        settings: &[String],
        numbers: Json,
    ) -> Finding {
        let settings: String = settings.iter().map(|setting| format!(" --set {setting}")).collect();
        let remedy = match self.options {
            _ if settings.is_empty() => String::new(),
            Some(options) => format!("offtake topic alter {}{settings}{options}", topic.name),
            None => format!("plan with{settings}"),
        };
        Finding { severity: Severity::Warning, remedy, ..Finding::note(code, topic, message, numbers) }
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
        Some(Finding::note("retention-is-per-partition", topic, message, numbers))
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
        Some(self.warning("segment-larger-than-retention", topic, message, &settings, numbers))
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
        let mut settings = vec![time_setting("segment.ms", seconds * SEGMENT_SHARE)];
        settings.extend((seconds < 1.0).then(|| time_setting("retention.ms", 1.0)));
        Some(self.warning("segment-outlives-retention", topic, message, &settings, numbers))
    }

    fn unbounded(&self, topic: &Profile) -> Option<Finding> {
        let daily = topic.retention.is_unbounded().then(|| topic.rate() * DAY * topic.replicas as f64)?;
        let growth = if daily > 0.0 { format!(", and it grows by {} a day", size_text(daily)) } else { String::new() };
        let message = format!("nothing is ever deleted from the topic{growth}");
        let mut settings = vec![time_setting("retention.ms", 30.0 * DAY)];
        if !topic.retention.deletes {
            settings.extend(["cleanup.policy=delete".into(), "retention.bytes=unlimited".into()]);
        }
        let numbers = json!({"bytes": topic.bytes, "bytes_per_day": daily.round()});
        Some(self.warning("unbounded-topic", topic, message, &settings, numbers))
    }

    fn waiting_compaction(&self, topic @ Profile { retention, .. }: &Profile) -> Option<Finding> {
        let rate = topic.slowest_rate();
        // Only a write rolls a segment.
        let is_idle = topic.idle_partitions > 0 || rate <= 0.0;
        let wait = if is_idle { f64::INFINITY } else { retention.segment_seconds(rate) };
        if !retention.compacts || !topic.has_records || wait <= DAY {
            return None;
        }
        let until = match topic.idle_partitions {
            _ if !is_idle => format!(
                "At this rate it stays open for {}, which a lower max.compaction.lag.ms would shorten",
                span_text(wait)
            ),
            0 => "With no writes it stays open for ever".into(),
            idle => format!(
                "Nothing has been written to {} for over {}, and whatever max.compaction.lag.ms says, it takes a write \
                 to close the segment",
                counted(idle as u64, "partition"),
                span_text(retention.idle_seconds())
            ),
        };
        let message =
            format!("a partition's newest segment is never compacted, so old values and deleted keys remain. {until}");
        let numbers = json!({"wait_seconds": wait, "idle_partitions": topic.idle_partitions});
        Some(Finding::note("compaction-waits", topic, message, numbers))
    }

    pub fn of_backlog(&self, topic: &Profile, backlog: &Backlog) -> Option<Finding> {
        const CODE: &str = "unread-data-at-risk";
        let Backlog { kind, name, lag, lost, seconds_left, margin, .. } = backlog;
        let limit = margin.map_or("retention.ms", |margin| margin.limit);
        let numbers = json!({*kind: name, "lag": lag, "lost": lost, "seconds_left": seconds_left, "limit": limit});
        let behind = format!("{kind} {name} is {} behind", counted(*lag as u64, "offset"));
        if *lost > 0 {
            let message = format!(
                "{behind}, and {} that it had not read are gone. No setting brings them back: let it go on without \
                 them{}, and raise {limit} for the next time",
                counted(*lost as u64, "offset"),
                if *kind == "pipeline" { " with `source.on_gap: skip`" } else { "" }
            );
            return Some(self.warning(CODE, topic, message, &[], numbers));
        }
        let message = match *seconds_left {
            _ if *lag == 0 => return None,
            0.0 => format!("{behind}, and {limit} may delete the oldest of them at any moment"),
            f64::INFINITY => format!("{behind}, which is more than half of what {limit} keeps"),
            _ => format!("{behind}. If it stands still, {limit} overtakes it in {}", span_text(*seconds_left)),
        };
        if margin.is_some_and(|margin| margin.is_thin()) {
            return Some(self.warning(CODE, topic, message, &make_room(&topic.retention, &backlog.unread), numbers));
        }
        (*seconds_left < DAY).then(|| Finding::note(CODE, topic, message, numbers))
    }
}
