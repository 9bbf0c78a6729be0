//! A pool of Python processes. Each is a shard that takes its records in order, and records whose calls must not overlap
//! share a shard for as long as any of them is pending.

mod worker;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::mpsc;

use offtake_core::{Batch, FatalError, Order, Partition, Processed, PythonSettings, Record};
use offtake_engine::{Pending, Processor};
use parking_lot::Mutex;

use self::worker::{Answer, Calls, Worker};
use crate::error::StepError;
use crate::output::{emit, reject};

type Job = (Calls, mpsc::Sender<Result<Vec<Answer>, FatalError>>);

pub struct Pool {
    shards: Vec<mpsc::Sender<Job>>,
    order: Order,
    follows_bruco: bool,
    hasher: RandomState,
    traffic: Mutex<Traffic>,
}

struct Traffic {
    /// Pending calls, by shard.
    loads: Vec<usize>,
    /// For each partition or key with pending calls: their shard and their number.
    pending: HashMap<u64, (usize, usize)>,
}

impl Traffic {
    fn enter(&mut self, thread: u64) -> usize {
        let idlest = || (0..self.loads.len()).min_by_key(|&shard| self.loads[shard]).unwrap_or(0);
        let (shard, calls) = self.pending.entry(thread).or_insert_with(|| (idlest(), 0));
        *calls += 1;
        self.loads[*shard] += 1;
        *shard
    }

    fn leave(&mut self, thread: u64) {
        if let Some((shard, calls)) = self.pending.get_mut(&thread) {
            self.loads[*shard] -= 1;
            *calls -= 1;
            if *calls == 0 {
                self.pending.remove(&thread);
            }
        }
    }
}

impl Pool {
    /// Fails unless every process has loaded the handler.
    pub fn start(settings: &PythonSettings, workers: usize, order: Order) -> Result<Self, FatalError> {
        let (ready, readiness) = mpsc::channel();
        let shard = |number| {
            let (sender, jobs) = mpsc::channel::<Job>();
            let (mut worker, ready, span) =
                (Worker::new(settings.clone(), number), ready.clone(), tracing::Span::current());
            std::thread::spawn(move || {
                let _entered = span.enter();
                let _ = ready.send(worker.start());
                jobs.into_iter().for_each(|(calls, done)| drop(done.send(worker.answer(&calls))));
            });
            sender
        };
        let shards = (0..workers).map(shard).collect();
        readiness.iter().take(workers).collect::<Result<(), _>>()?;
        let traffic = Mutex::new(Traffic { loads: vec![0; workers], pending: HashMap::new() });
        Ok(Self { shards, order, follows_bruco: settings.follows_bruco, hasher: RandomState::new(), traffic })
    }

    /// The same for records whose calls must keep their order.
    fn thread_of(&self, record: &Record<'_>) -> u64 {
        match (self.order, record.key) {
            (Order::Key, Some(key)) => self.hasher.hash_one(key),
            (Order::Key | Order::Partition, _) => record.meta.slot.into(),
            (Order::None, _) => self.hasher.hash_one((record.meta.slot, record.meta.offset, record.index)),
        }
    }

    /// Bruco never calls a handler with an empty value, and nobody does with a tombstone.
    fn is_called(&self, record: &Record<'_>) -> bool {
        record.value.is_some_and(|value| !(self.follows_bruco && value.is_empty()))
    }
}

impl Processor for Pool {
    fn begin<'a>(&'a self, batch: &'a Batch, partitions: &'a [Partition]) -> Pending<'a> {
        let mut calls: Vec<Calls> = self.shards.iter().map(|_| Calls::default()).collect();
        let mut traffic = self.traffic.lock();
        let place = |record: Record<'_>| {
            let thread = self.thread_of(&record);
            let shard = traffic.enter(thread);
            calls[shard].push(&partitions[record.meta.slot as usize], &record);
            (thread, shard)
        };
        let places: Vec<_> = batch.good_records().filter(|record| self.is_called(record)).map(place).collect();
        drop(traffic);
        let send = |(shard, calls): (&mpsc::Sender<Job>, Calls)| {
            let (done, answers) = mpsc::channel();
            // An idle shard is not waited for.
            let _ = if calls.is_empty() { done.send(Ok(Vec::new())).ok() } else { shard.send((calls, done)).ok() };
            answers
        };
        let waits: Vec<_> = self.shards.iter().zip(calls).map(send).collect();

        Box::new(move || {
            let lost = || FatalError::failed("a Python worker's thread has died, which is a fault in Offtake");
            let answers: Result<Vec<_>, _> =
                waits.iter().map(|wait| wait.recv().map_err(|_| lost())?.map(Vec::into_iter)).collect();
            let mut traffic = self.traffic.lock();
            places.iter().for_each(|&(thread, _)| traffic.leave(thread));
            drop(traffic);

            let (mut answers, mut places) = (answers?, places.iter());
            let mut out = Processed { batch: batch.sized_alike(), ..Processed::default() };
            for record in batch.good_records() {
                match self.is_called(&record) {
                    true => places
                        .next()
                        .and_then(|&(_, shard)| answers[shard].next())
                        .ok_or_else(lost)?
                        .apply(&mut out, &record),
                    false if self.follows_bruco => reject(&mut out, &record, StepError::EmptyValue),
                    false => emit(&mut out, &record, None),
                }
            }
            Ok(out)
        })
    }
}
