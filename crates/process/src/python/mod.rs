//! A pool of Python processes. Each is a shard that takes its records in order, and records whose
//! calls must not overlap share a shard for as long as any of them is pending.

mod worker;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::mpsc;

use offtake_core::{Batch, FatalError, Order, Partition, Processed, PythonSettings, Record};
use offtake_engine::{Pending, Processor};
use offtake_formats::TypeCarrier;
use parking_lot::Mutex;

use self::worker::{Answer, Calls, PythonWorker};
use crate::error::StepError;
use crate::output::reject;

type Job = (Calls, mpsc::Sender<Result<Vec<Answer>, FatalError>>);

pub struct PythonPool {
    shards: Vec<mpsc::Sender<Job>>,
    order: Order,
    follows_bruco: bool,
    hasher: RandomState,
    balancer: Mutex<ShardBalancer>,
}

/// Assigns calls to shards. Calls with the same ordering key go to one shard for as long as any of
/// them is pending.
struct ShardBalancer {
    /// Pending calls, by shard.
    loads: Vec<usize>,
    assignments: HashMap<u64, ShardAssignment>,
}

struct ShardAssignment {
    shard: usize,
    pending_calls: usize,
}

impl ShardBalancer {
    fn assign(&mut self, ordering_key: u64) -> usize {
        let least_loaded = || {
            (0..self.loads.len())
                .min_by_key(|&shard| self.loads[shard])
                .unwrap_or(0)
        };
        let assignment = self
            .assignments
            .entry(ordering_key)
            .or_insert_with(|| ShardAssignment {
                shard: least_loaded(),
                pending_calls: 0,
            });
        assignment.pending_calls += 1;
        self.loads[assignment.shard] += 1;
        assignment.shard
    }

    fn release(&mut self, ordering_key: u64) {
        if let Some(assignment) = self.assignments.get_mut(&ordering_key) {
            self.loads[assignment.shard] -= 1;
            assignment.pending_calls -= 1;
            if assignment.pending_calls == 0 {
                self.assignments.remove(&ordering_key);
            }
        }
    }
}

impl PythonPool {
    /// Fails unless every process has loaded the handler.
    pub fn start(
        settings: &PythonSettings,
        workers: usize,
        order: Order,
    ) -> Result<Self, FatalError> {
        let (ready, readiness) = mpsc::channel();
        let shard = |number| {
            let (sender, jobs) = mpsc::channel::<Job>();
            let (mut worker, ready, span) = (
                PythonWorker::new(settings.clone(), number),
                ready.clone(),
                tracing::Span::current(),
            );
            std::thread::spawn(move || {
                let _entered = span.enter();
                let _ = ready.send(worker.start());
                for (calls, done) in jobs {
                    let _ = done.send(worker.answer(&calls));
                }
            });
            sender
        };
        let shards = (0..workers).map(shard).collect();
        readiness.iter().take(workers).collect::<Result<(), _>>()?;
        let balancer = Mutex::new(ShardBalancer {
            loads: vec![0; workers],
            assignments: HashMap::new(),
        });
        Ok(Self {
            shards,
            order,
            follows_bruco: settings.follows_bruco,
            hasher: RandomState::new(),
            balancer,
        })
    }

    /// The same for records whose calls must keep their order.
    fn ordering_key(&self, record: &Record<'_>) -> u64 {
        match (self.order, record.key) {
            (Order::Key, Some(key)) => self.hasher.hash_one(key),
            (Order::Key | Order::Partition, _) => record.meta.slot.into(),
            (Order::None, _) => {
                self.hasher
                    .hash_one((record.meta.slot, record.meta.offset, record.index))
            }
        }
    }

    /// Bruco never calls a handler with an empty value, and nobody does with a tombstone.
    fn is_called(&self, record: &Record<'_>) -> bool {
        record
            .value
            .is_some_and(|value| !(self.follows_bruco && value.is_empty()))
    }
}

impl Processor for PythonPool {
    fn begin<'a>(&'a self, batch: &'a Batch, partitions: &'a [Partition]) -> Pending<'a> {
        let mut calls: Vec<Calls> = self.shards.iter().map(|_| Calls::default()).collect();
        let mut balancer = self.balancer.lock();
        let place = |record: Record<'_>| {
            let ordering_key = self.ordering_key(&record);
            let shard = balancer.assign(ordering_key);
            calls[shard].push(&partitions[record.meta.slot as usize], &record);
            (ordering_key, shard)
        };
        let places: Vec<_> = batch
            .good_records()
            .filter(|record| self.is_called(record))
            .map(place)
            .collect();
        drop(balancer);
        let send = |(shard, calls): (&mpsc::Sender<Job>, Calls)| {
            let (done, answers) = mpsc::channel();
            // An idle shard is not waited for.
            if calls.is_empty() {
                let _ = done.send(Ok(Vec::new()));
            } else {
                let _ = shard.send((calls, done));
            }
            answers
        };
        let waits: Vec<_> = self.shards.iter().zip(calls).map(send).collect();

        Box::new(move || {
            let lost = || {
                FatalError::failed("a Python worker's thread has died, which is a fault in Offtake")
            };
            let answers: Result<Vec<_>, _> = waits
                .iter()
                .map(|wait| wait.recv().map_err(|_| lost())?.map(Vec::into_iter))
                .collect();
            let mut balancer = self.balancer.lock();
            for &(ordering_key, _) in &places {
                balancer.release(ordering_key);
            }
            drop(balancer);

            let (mut answers, mut places) = (answers?, places.iter());
            let mut carrier = TypeCarrier::default();
            let mut out = Processed {
                batch: batch.sized_alike(),
                ..Processed::default()
            };
            for record in batch.good_records() {
                if self.is_called(&record) {
                    let answer = places
                        .next()
                        .and_then(|&(_, shard)| answers[shard].next())
                        .ok_or_else(lost)?;
                    answer.apply(&mut out, &record, &mut carrier);
                } else if self.follows_bruco {
                    reject(&mut out, &record, StepError::EmptyValue);
                } else {
                    out.push(&record, None);
                }
            }
            Ok(out)
        })
    }
}
