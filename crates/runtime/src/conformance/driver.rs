//! Makes the calls that the engine would make, one at a time, so that a case can stop between any
//! two.

use std::time::{Duration, Instant};

use offtake_core::{
    Batch, NO_EPOCH, OffsetRange, Partition, Position, Positions, RangeKind, RecordMetadata, pick,
};
use offtake_engine::start::select_sets;
use offtake_engine::{
    ConnectorError, EncodeStats, Encoder, Outcome, Output, PositionStore, Sink, Stop, WriteRequest,
    lowest,
};
use offtake_testkit::PATIENCE;

use super::rig::{PARTITIONS, Rig, all_partitions, seeds};

/// The same for all instances, as after a restart, so that none waits for a lease to run out.
const HOLDER: &str = "conformance";

/// One instance of the rig's sink. Dropping it is a crash, as far as the sink can tell.
pub struct Driver<'a> {
    rig: &'a Rig,
    pub sink: Box<dyn Sink>,
    pub stop: Stop,
    /// Of the partitions that it has claimed, as committed.
    pub positions: Positions,
    encoder: Option<Box<dyn Encoder>>,
}

/// Records on their way into the sink.
pub struct Transaction {
    pub batch: Batch,
    ranges: Vec<OffsetRange>,
    output: Box<Output>,
}

/// Calls again for as long as the answer is to wait, as while a new broker elects its coordinators.
fn retrying<T>(mut call: impl FnMut() -> Outcome<T>) -> Outcome<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match call() {
            Err(ConnectorError::Retry(_)) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(50))
            }
            outcome => return outcome,
        }
    }
}

impl<'a> Driver<'a> {
    /// It has claimed nothing, like the sink of a command.
    pub fn new(rig: &'a Rig) -> Self {
        let stop = Stop::default();
        let run = crate::sinks::SinkRun::new(&rig.plan, HOLDER);
        let mut sink = crate::sinks::create(&rig.plan, &run, None, &stop).unwrap();
        let expected = if rig.capabilities.keeps_positions {
            rig.plan.sinks.all().len()
        } else {
            0
        };
        assert_eq!(
            sink.stores().len(),
            expected,
            "the stores do not agree with `keeps_positions`"
        );
        retrying(|| select_sets(&mut sink.stores(), &all_partitions())).unwrap();
        Self {
            rig,
            sink,
            stop,
            positions: Positions::new(),
            encoder: None,
        }
    }

    /// It has all partitions.
    pub fn start(rig: &'a Rig) -> Self {
        let mut driver = Self::new(rig);
        driver.begin_session(&all_partitions()).unwrap();
        driver
    }

    pub fn begin_session(&mut self, mine: &[Partition]) -> Outcome {
        self.positions = if self.rig.capabilities.keeps_positions {
            lowest(&self.in_each_store(|store| store.claim(&seeds(), mine))?)
        } else {
            pick(&self.rig.outside_positions.borrow(), mine)
        };
        assert!(
            self.positions.keys().eq(mine),
            "claimed {mine:?}, and got {:?}",
            self.positions
        );
        self.open()
    }

    fn open(&mut self) -> Outcome {
        self.encoder = Some(retrying(|| self.sink.open(&self.positions))?);
        Ok(())
    }

    pub fn in_each_store<T>(
        &mut self,
        call: impl Fn(&mut dyn PositionStore) -> Outcome<T>,
    ) -> Outcome<Vec<T>> {
        self.sink
            .stores()
            .into_iter()
            .map(|store| retrying(|| call(store)))
            .collect()
    }

    /// Reads and encodes all that follows the positions.
    pub fn read(&self) -> Transaction {
        let mut batch = Batch::default();
        let mut ranges = Vec::new();
        for (slot, (partition, from)) in (0..).zip(&self.positions) {
            let values = self.rig.values(partition, from.offset);
            for (offset, value) in (from.offset..).zip(&values) {
                let meta = RecordMetadata {
                    slot,
                    leader_epoch: NO_EPOCH,
                    offset,
                    timestamp_ms: -1,
                };
                batch.push(meta, None, Some(value.as_bytes()));
            }
            if !values.is_empty() {
                let to = Position {
                    delivered: true,
                    ..Position::at(from.offset + values.len() as i64)
                };
                let range = OffsetRange::jump(partition.clone(), from.offset, to, RangeKind::Batch);
                ranges.push(OffsetRange {
                    records: values.len() as u64,
                    ..range
                });
            }
        }
        let output = self.encode(&mut batch);
        Transaction {
            batch,
            ranges,
            output,
        }
    }

    fn encode(&self, batch: &mut Batch) -> Box<Output> {
        let mut stats = EncodeStats::default();
        let output = self
            .encoder
            .as_ref()
            .expect("a session has begun")
            .encode(batch, &mut stats);
        for (index, error) in stats.rejects {
            batch.reject(index, error);
        }
        output
    }

    fn request<'t>(&self, transaction: &'t Transaction) -> WriteRequest<'t> {
        let ranges = if self.rig.capabilities.keeps_positions {
            &transaction.ranges[..]
        } else {
            &[]
        };
        WriteRequest {
            ranges,
            ..WriteRequest::of(&transaction.batch, transaction.output.as_ref())
        }
    }

    /// Leaves the transaction open.
    pub fn write(&mut self, transaction: &mut Transaction) -> Outcome {
        self.recovering(transaction, |driver, transaction| {
            driver.sink.write(&driver.request(transaction))
        })
    }

    /// One try, after a write.
    pub fn commit(&mut self, transaction: &Transaction) -> Outcome {
        if let Err(error) = self.sink.commit(&self.request(transaction)) {
            self.sink.abort();
            return Err(error);
        }
        OffsetRange::apply_all(&mut self.positions, &transaction.ranges);
        OffsetRange::apply_all(
            &mut self.rig.outside_positions.borrow_mut(),
            &transaction.ranges,
        );
        Ok(())
    }

    pub fn write_and_commit(&mut self, transaction: &mut Transaction) -> Outcome {
        self.recovering(transaction, |driver, transaction| {
            driver.sink.write(&driver.request(transaction))?;
            driver.commit(transaction)
        })?;
        retrying(|| self.sink.tick())
    }

    /// Delivers all that follows the positions, in one transaction.
    pub fn deliver(&mut self) -> Outcome {
        self.write_and_commit(&mut self.read())
    }

    /// Repeats `attempt` after the errors that the engine mends without changing the ranges.
    fn recovering(
        &mut self,
        transaction: &mut Transaction,
        attempt: impl Fn(&mut Self, &Transaction) -> Outcome,
    ) -> Outcome {
        retrying(|| {
            let Err(error) = attempt(self, transaction) else {
                return Ok(());
            };
            self.sink.abort();
            match &error {
                ConnectorError::SchemaChanged => {
                    self.open()?;
                    transaction.batch.clear_rejections();
                }
                ConnectorError::BadRecords(found) => {
                    for bad in found {
                        transaction.batch.reject(bad.record, bad.error.clone());
                    }
                }
                _ => return Err(error),
            }
            transaction.output = self.encode(&mut transaction.batch);
            Err(ConnectorError::Retry(format!("{error:?}")))
        })
    }

    /// Ends the run, after which all that is committed must show. Expects the positions at the end
    /// of the log.
    #[track_caller]
    pub fn finish(mut self) {
        self.sink.abort();
        retrying(|| self.sink.close()).unwrap();
        self.sink.end_run().unwrap();
        for store in self.sink.stores() {
            store.release();
        }
        expect_saved_offsets(self.rig, self.rig.ends());
    }
}

/// Asks a new instance, so that only what is durable counts.
#[track_caller]
pub fn expect_saved_offsets(rig: &Rig, expected: [i64; PARTITIONS]) {
    for saved in Driver::new(rig)
        .in_each_store(|store| store.read(&all_partitions()))
        .unwrap()
    {
        assert_eq!(offsets(&saved.positions), expected, "the saved offsets");
    }
}

pub fn offsets(positions: &Positions) -> Vec<i64> {
    positions.values().map(|position| position.offset).collect()
}
