//! Runs the engine over records that were written before, into a verifier.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use offtake_config::Plan;
use offtake_core::*;
use offtake_engine::*;
use offtake_kafka::KafkaSource;
use offtake_sink::Verifier;
use parking_lot::Mutex;

use super::scope::Scope;
use crate::schemas::WithSchemas;
use crate::wiring::{processors, transform_step};

/// What became of the records that were read.
pub(super) struct RerunCounts {
    pub records: u64,
    pub rejected: u64,
    /// Those that a step or a filter dropped, and tombstones that a table or file passes over.
    pub filtered: u64,
}

/// Leaves out the records that are known not to have landed.
struct Exclusion {
    /// Sorted, and without overlaps.
    offsets: BTreeMap<Partition, Vec<Range<i64>>>,
    left_out: Arc<AtomicU64>,
}

impl Processor for Exclusion {
    fn begin<'a>(&'a self, batch: &'a Batch, partitions: &'a [Partition]) -> Pending<'a> {
        Box::new(move || {
            let mut kept = Processed::default();
            for record in batch.good_records() {
                let ranges = self
                    .offsets
                    .get(&partitions[record.meta.slot as usize])
                    .map_or(&[][..], Vec::as_slice);
                let next =
                    ranges.get(ranges.partition_point(|range| range.end <= record.meta.offset));
                if next.is_none_or(|range| range.start > record.meta.offset) {
                    kept.push(&record, record.value);
                }
            }
            self.left_out
                .fetch_add((batch.len() - kept.origins.len()) as u64, Ordering::Relaxed);
            Ok(kept)
        })
    }
}

/// Stands in for the sink. The audit keeps the verifier, to compare once the engine is done.
struct VerifyingSink {
    verifier: Arc<Mutex<Box<dyn Verifier>>>,
    /// How many of the source's records have reached it.
    reached: Arc<AtomicU64>,
}

/// No error is waited out, since the verifier's snapshot would be gone.
fn without_retries(error: ConnectorError) -> ConnectorError {
    match error {
        ConnectorError::BadRecords(_) | ConnectorError::SchemaChanged => error,
        _ => ConnectorError::Fatal(error.into()),
    }
}

impl Sink for VerifyingSink {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        self.verifier
            .lock()
            .open(positions)
            .map_err(without_retries)
    }

    fn write(&mut self, request: &WriteRequest<'_>) -> Outcome {
        self.verifier
            .lock()
            .expect(request)
            .map_err(without_retries)?;
        // A step may have made several outputs of one record, and those follow each other.
        let (mut last, mut reached) = (None, 0);
        for record in request
            .parts
            .iter()
            .flat_map(|part| part.batch.good_records())
        {
            reached += u64::from(last != Some(record.meta));
            last = Some(record.meta);
        }
        self.reached.fetch_add(reached, Ordering::Relaxed);
        Ok(())
    }

    fn commit(&mut self, _request: &WriteRequest<'_>) -> Outcome {
        Ok(())
    }

    fn abort(&mut self) {}
}

/// Sorted, and without overlaps.
fn merged(mut ranges: Vec<Range<i64>>) -> Vec<Range<i64>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = if touches {
            last.end.max(next.end)
        } else {
            last.end
        };
        touches
    });
    ranges
}

pub(super) fn rerun(
    plan: &Plan,
    transform: &TransformSettings,
    scope: &Scope,
    letters: &[(Partition, i64)],
    verifier: Arc<Mutex<Box<dyn Verifier>>>,
) -> Result<RerunCounts, FatalError> {
    let mut excluded = scope.passed_over.clone();
    letters.iter().for_each(|(partition, offset)| {
        excluded
            .entry(partition.clone())
            .or_default()
            .push(*offset..offset + 1)
    });
    let excluded: BTreeMap<_, _> = excluded
        .into_iter()
        .map(|(partition, ranges)| (partition, merged(ranges)))
        .collect();
    let left_out = Arc::new(AtomicU64::new(0));
    let mut steps = processors(plan, plan.limits.workers)?;
    if excluded.values().any(|ranges| !ranges.is_empty()) {
        steps.insert(
            0,
            Box::new(Exclusion {
                offsets: excluded,
                left_out: left_out.clone(),
            }),
        );
    }
    steps.extend(transform_step(transform)?);
    // Only the partitions that have positions, and whatever retention takes meanwhile is passed
    // over.
    let mut plan = plan.clone();
    let entry = |partition: &Partition| TopicEntry {
        name: TopicName::Exact(partition.topic.clone()),
        partitions: Some(vec![partition.number]),
    };
    plan.source.topics = TopicSelection::new(scope.begins.keys().map(entry).collect());
    plan.source.shard = Shard::ONLY;
    plan.source.group = None;
    let (status, stop, reached) = (
        Status::default(),
        Stop::default(),
        Arc::new(AtomicU64::new(0)),
    );
    let mut source = KafkaSource::new(&plan.source_plan(), true, &status, &stop)?;
    source.end_at(
        scope
            .ends
            .iter()
            .map(|(partition, end)| (partition.clone(), end.offset))
            .collect(),
    );
    Engine {
        source: Box::new(WithSchemas::new(Box::new(source), &plan.decoding)),
        coordinator: DeliveryCoordinator::new(
            Box::new(VerifyingSink {
                verifier,
                reached: reached.clone(),
            }),
            DeliveryMode::NoGuarantee(Box::new(MemoryStore::starting_at(scope.begins.clone()))),
            None,
            SystemClock::shared(),
        ),
        clock: SystemClock::shared(),
        surveyor: start::Surveyor::without_traces(Start::Earliest, OnGap::Skip),
        processors: steps.into(),
        memory: Arc::new(MemoryShare::alone(plan.limits.memory_bytes)),
        pools: WorkerPools::shared(),
        limits: plan.limits,
        errors: ErrorPolicy {
            on_error: OnError::Skip,
            limit_in_a_row: None,
            limit_total: None,
            limit_per_batch: None,
            on_refused: None,
        },
        resume: true,
        status: status.clone(),
        stop,
    }
    .run()?;
    let Counters {
        records,
        skipped,
        tombstones,
        ..
    } = status.snapshot().counters;
    let dropped = records.saturating_sub(
        left_out.load(Ordering::Relaxed) + skipped + reached.load(Ordering::Relaxed),
    );
    let deletes = plan.sinks.single().is_some() && plan.sinks.capabilities().applies_tombstones;
    Ok(RerunCounts {
        records,
        rejected: skipped,
        filtered: dropped + if deletes { 0 } else { tombstones },
    })
}
