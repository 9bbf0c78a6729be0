//! What the doctor knows of a topic, and what its size and age will come to.

use offtake_core::FatalError;
use offtake_kafka::{Retention, TopicSurvey};
use serde::Serialize;

/// Kafka's default for `log.retention.check.interval.ms`.
pub const DEFAULT_CHECK_SECONDS: f64 = 300.0;

/// What is known of a topic, real or planned.
pub struct TopicProfile {
    pub name: String,
    pub replicas: usize,
    pub retention: Retention,
    /// Bytes a second, for each partition.
    pub rates: Vec<f64>,
    /// How often the broker applies retention.
    pub check_seconds: f64,
    /// With all replicas.
    pub bytes: Option<f64>,
    pub is_estimated: bool,
    pub has_records: bool,
    /// Of a compacted topic, those whose newest segment should have been closed by now.
    pub idle_partitions: usize,
}

/// What a topic comes to, with all replicas.
#[derive(Serialize)]
pub struct Forecast {
    pub topic: String,
    pub partitions: usize,
    pub replicas: usize,
    /// Into one replica.
    pub bytes_per_second: f64,
    pub bytes: Option<f64>,
    pub bytes_are_estimated: bool,
    /// The peak, if writes go on as they are.
    pub bytes_at_this_rate: f64,
    /// What `retention.bytes` allows, and without that the same peak.
    pub worst_bytes: f64,
    pub worst_age_seconds: f64,
}

/// The sums over all topics.
#[derive(Default, Serialize)]
pub struct Total {
    pub bytes: f64,
    pub bytes_at_this_rate: f64,
    pub worst_bytes: f64,
}

impl TopicProfile {
    pub fn of(topic: &TopicSurvey, check_seconds: f64) -> Result<Self, FatalError> {
        let bytes_per_offset = topic.bytes_per_offset();
        Ok(Self {
            name: topic.name.clone(),
            replicas: topic.replicas(),
            retention: Retention::of(topic.settings.as_ref().map_err(FatalError::clone)?),
            rates: topic
                .partitions
                .iter()
                .map(|partition| partition.offsets_per_second * bytes_per_offset)
                .collect(),
            check_seconds,
            bytes: topic.bytes().map(|bytes| bytes as f64),
            is_estimated: topic.is_estimated,
            has_records: topic.offsets() > 0,
            idle_partitions: topic
                .partitions
                .iter()
                .filter(|partition| partition.is_idle)
                .count(),
        })
    }

    pub(super) fn rate(&self) -> f64 {
        self.rates.iter().sum()
    }

    /// The slowest partition that is written to, whose segments stay open longest.
    pub(super) fn slowest_rate(&self) -> f64 {
        self.rates
            .iter()
            .copied()
            .filter(|&rate| rate > 0.0)
            .reduce(f64::min)
            .unwrap_or(0.0)
    }

    /// What `retention.bytes` lets all replicas take.
    pub(super) fn size_limit(&self) -> f64 {
        let of_partition = |&rate: &f64| self.retention.max_bytes(rate, self.check_seconds);
        self.rates.iter().map(of_partition).sum::<f64>() * self.replicas as f64
    }

    pub(super) fn forecast(&self) -> Forecast {
        let Self {
            retention,
            check_seconds,
            ..
        } = self;
        let at_least_now = |bytes: f64| bytes.max(self.bytes.unwrap_or(0.0)).round();
        let peak: f64 = self
            .rates
            .iter()
            .map(|&rate| retention.peak_bytes(rate, *check_seconds))
            .sum();
        let bytes_at_this_rate = at_least_now(peak * self.replicas as f64);
        let worst_bytes = if retention.bytes.is_finite() {
            at_least_now(self.size_limit())
        } else if retention.is_unbounded() {
            f64::INFINITY
        } else {
            bytes_at_this_rate
        };
        Forecast {
            topic: self.name.clone(),
            partitions: self.rates.len(),
            replicas: self.replicas,
            bytes_per_second: self.rate().round(),
            bytes: self.bytes,
            bytes_are_estimated: self.is_estimated,
            bytes_at_this_rate,
            worst_bytes,
            worst_age_seconds: retention
                .worst_age(self.slowest_rate(), *check_seconds)
                .round(),
        }
    }
}

impl Total {
    pub(super) fn add(&mut self, forecast: &Forecast) {
        self.bytes += forecast.bytes.unwrap_or(0.0);
        self.bytes_at_this_rate += forecast.bytes_at_this_rate;
        self.worst_bytes += forecast.worst_bytes;
    }
}
