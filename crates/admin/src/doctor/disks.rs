//! Whether the topics outgrow the disks, and how large each may then be.

use offtake_core::text::{size_text, span_text};
use offtake_kafka::Retention;
use serde_json::json;

use super::finding::{Finding, RemedyTarget};
use super::profile::{Forecast, TopicProfile};
use super::remedies::{DAY, fit_compacted_into, fit_into};

const CODE: &str = "disk-will-fill";
/// How much of the disks remedies plan to use.
const DISK_SHARE: f64 = 0.8;
/// Today's rates say nothing of a later time.
const HORIZON_SECONDS: f64 = 365.0 * DAY;

/// What one topic asks of the disks, with all replicas.
struct Demand<'a> {
    topic: &'a TopicProfile,
    now: f64,
    /// Bytes a second.
    growth: f64,
    /// At this rate, once retention has caught up with its settings.
    expected: f64,
    /// At any rate, where `retention.bytes` says.
    allowed: f64,
}

impl<'a> Demand<'a> {
    fn of(topic: &'a TopicProfile, forecast: &Forecast) -> Self {
        let limit = topic.size_limit();
        let expected = forecast.bytes_at_this_rate.min(limit);
        let (now, growth) = (
            topic.bytes.unwrap_or(0.0),
            forecast.bytes_per_second * topic.replicas as f64,
        );
        Self {
            topic,
            now,
            growth,
            expected,
            allowed: if limit.is_finite() { limit } else { expected },
        }
    }

    fn bytes_after(&self, seconds: f64) -> f64 {
        (self.now + self.growth * seconds).min(self.expected)
    }

    /// The settings that keep the topic within `share`, if there are any.
    fn settings_to_fit(&self, share: f64) -> Option<Vec<String>> {
        let topic = self.topic;
        let awaiting_deletion =
            self.growth * (topic.check_seconds + topic.retention.linger_seconds);
        let copies = (topic.rates.len() * topic.replicas) as f64;
        match topic.retention {
            Retention {
                compacts: true,
                deletes: false,
                ..
            } => fit_compacted_into(share / copies, self.now / copies),
            retention => fit_into((share - awaiting_deletion) / copies, &retention),
        }
    }
}

/// `None` if that is past the horizon.
fn seconds_until_full(demands: &[Demand<'_>], disk_bytes: f64) -> Option<f64> {
    let held = |seconds: f64| {
        demands
            .iter()
            .map(|demand| demand.bytes_after(seconds))
            .sum::<f64>()
    };
    let (mut early, mut late) = (0.0_f64, HORIZON_SECONDS);
    // Each topic stops growing at its own peak, so the moment is found by halving.
    for _ in 0..64 {
        let middle = early.midpoint(late);
        if held(middle) >= disk_bytes {
            late = middle
        } else {
            early = middle
        }
    }
    (held(late) >= disk_bytes).then_some(late.round())
}

/// The size to which the largest topics must keep, for all to fit into `budget`.
fn largest_share(demands: &[Demand<'_>], mut budget: f64) -> f64 {
    let mut sizes: Vec<_> = demands.iter().map(|demand| demand.expected).collect();
    sizes.sort_by(f64::total_cmp);
    for (index, size) in sizes.iter().enumerate() {
        let share = budget / (sizes.len() - index) as f64;
        if *size > share {
            return share;
        }
        budget -= size;
    }
    f64::INFINITY
}

/// A warning for each topic that has to shrink, or else a note on the one that could grow most.
pub fn check(
    target: RemedyTarget<'_>,
    disk_bytes: f64,
    topics: &[TopicProfile],
    forecasts: &[Forecast],
) -> Vec<Finding> {
    let demands: Vec<_> = topics
        .iter()
        .zip(forecasts)
        .map(|(topic, forecast)| Demand::of(topic, forecast))
        .collect();
    let needed: f64 = demands.iter().map(|demand| demand.expected).sum();
    if needed <= disk_bytes {
        return Vec::from_iter(at_faster_rates(&demands, disk_bytes));
    }
    let Some(seconds_left) = seconds_until_full(&demands, disk_bytes) else {
        return Vec::new();
    };
    let need = if needed.is_finite() {
        format!("come to {}", size_text(needed))
    } else {
        "never stop growing".into()
    };
    let share = largest_share(&demands, disk_bytes * DISK_SHARE);
    let mut warnings = Vec::new();
    for demand in demands.iter().filter(|demand| demand.expected > share) {
        let settings = demand.settings_to_fit(share);
        let message = format!(
            "at these rates the topics {need}, and fill the {} of disk in {}. This topic's share \
             is {}{}",
            size_text(disk_bytes),
            span_text(seconds_left),
            size_text(share),
            if settings.is_some() {
                ""
            } else {
                ", to which no setting can keep it. Add disk"
            }
        );
        let numbers = json!({"disk_bytes": disk_bytes as u64, "needed_bytes": needed, "seconds_left": seconds_left});
        let warning = Finding::warning(CODE, &demand.topic.name, message, numbers);
        warnings.push(warning.with_remedy(target, &settings.unwrap_or_default()));
    }
    warnings
}

fn at_faster_rates(demands: &[Demand<'_>], disk_bytes: f64) -> Option<Finding> {
    let needed: f64 = demands.iter().map(|demand| demand.allowed).sum();
    if needed <= disk_bytes {
        return None;
    }
    let largest = demands
        .iter()
        .max_by(|one, other| one.allowed.total_cmp(&other.allowed))?;
    let message = format!(
        "faster writes would make the topics come to {}, and there is {} of disk. This topic \
         takes most",
        size_text(needed),
        size_text(disk_bytes)
    );
    let numbers =
        json!({"disk_bytes": disk_bytes as u64, "needed_bytes": needed, "seconds_left": null});
    Some(Finding::note(CODE, &largest.topic.name, message, numbers))
}
