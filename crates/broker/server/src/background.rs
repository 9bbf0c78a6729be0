//! The work that no request asks for: time-outs, retention and compaction.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::broker::BrokerState;
use crate::partition::HostedPartition;

const TICK: Duration = Duration::from_millis(100);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
const MIN_PAUSE: Duration = Duration::from_millis(10);

pub(crate) fn run_timers(broker: &Arc<BrokerState>) {
    let mut expired_ms = broker.storage.now_ms();
    while !broker.is_stopping() {
        broker.coordinator.time_out_members();
        broker.finish_due_transactions();
        let now_ms = broker.storage.now_ms();
        if u128::from(now_ms.abs_diff(expired_ms)) >= EXPIRY_INTERVAL.as_millis() {
            expired_ms = now_ms;
            broker.coordinator.expire(&broker.topics);
        }
        thread::park_timeout(TICK);
    }
}

/// Storage errors are logged where they arise, and the work is tried again on the next pass.
pub(crate) fn run_cleaner(broker: &Arc<BrokerState>) {
    let check_interval = broker.settings.duration("log.retention.check.interval.ms");
    let backoff = broker.settings.duration("log.cleaner.backoff.ms");
    let map_bytes = broker.settings.get("log.cleaner.dedupe.buffer.size");
    let producer_idle_ms = broker.settings.get("producer.id.expiration.ms");
    let started = Instant::now();
    // A broker that never runs for a whole check interval must still apply retention.
    let mut retention_due =
        check_interval.min(broker.settings.duration("log.initial.task.delay.ms"));
    let mut compaction_due = Duration::ZERO;
    let mut to_compact = Vec::new();
    while !broker.is_stopping() {
        if started.elapsed() >= retention_due {
            for partition in broker.partitions() {
                partition.apply_retention(producer_idle_ms).ok();
            }
            retention_due = started.elapsed().saturating_add(check_interval);
        }
        if to_compact.is_empty() && started.elapsed() >= compaction_due {
            to_compact = dirtiest_last(broker);
            compaction_due = started.elapsed().saturating_add(backoff);
        }
        if let Some(partition) = to_compact.pop() {
            let compacted = partition.compact(map_bytes);
            // A round that filled its key map leaves more to do at once.
            if compacted.is_ok() && dirty_ratio_if_due(&partition).is_some() {
                compaction_due = Duration::ZERO;
            }
        } else {
            let pause = retention_due
                .min(compaction_due)
                .saturating_sub(started.elapsed());
            thread::park_timeout(pause.max(MIN_PAUSE));
        }
    }
}

fn dirty_ratio_if_due(partition: &HostedPartition) -> Option<f64> {
    partition.with(|log| Ok(log.dirty_ratio_if_due())).ok()?
}

fn dirtiest_last(broker: &BrokerState) -> Vec<Arc<HostedPartition>> {
    let partitions = broker.partitions().into_iter();
    let mut due: Vec<_> = partitions
        .filter_map(|p| Some((dirty_ratio_if_due(&p)?, p)))
        .collect();
    due.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    due.into_iter().map(|(_, partition)| partition).collect()
}
