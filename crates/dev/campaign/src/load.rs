//! Feeds a topic without pause: even partitions plainly, and odd ones in transactions of which one
//! in five is aborted. A second topic may get each record as a change event.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};

use crate::history::Record;

pub const TOPIC: &str = "events";
pub const CHANGES: &str = "changes";
pub const FIRST_PARTITIONS: usize = 6;
const PACE: Duration = Duration::from_millis(400);
const RECORDS_AT_ONCE: u64 = 16;
const RECORDS_IN_A_RUSH: u64 = 320;
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Progress {
    pub partitions: AtomicUsize,
    pub next_number: AtomicU64,
    pub is_rushing: AtomicBool,
    sends_changes: bool,
    is_over: AtomicBool,
    /// Records whose producer was told that they are committed.
    pub acknowledged: Mutex<Vec<Record>>,
    /// Records whose transaction was never asked to commit.
    pub aborted: Mutex<Vec<Record>>,
}

pub struct Load {
    pub progress: Arc<Progress>,
    threads: Vec<JoinHandle<()>>,
}

/// Keeps what the broker has acknowledged.
#[derive(Default)]
struct Receipts(Mutex<Vec<Record>>);

impl ClientContext for Receipts {}

impl ProducerContext for Receipts {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let payload = result
            .as_ref()
            .ok()
            .and_then(|message| message.payload_view::<str>()?.ok());
        self.0
            .lock()
            .unwrap()
            .extend(payload.and_then(Record::parse));
    }
}

pub fn client(brokers: &str) -> ClientConfig {
    let mut config = offtake_testkit::client_config(brokers);
    config
        .set_log_level(RDKafkaLogLevel::Emerg)
        .set("reconnect.backoff.max.ms", "300")
        .set("topic.metadata.refresh.interval.ms", "1000");
    config
}

impl Load {
    pub fn start(brokers: &str, seed: u64, sends_changes: bool) -> Self {
        let progress = Arc::new(Progress {
            partitions: FIRST_PARTITIONS.into(),
            sends_changes,
            ..Progress::default()
        });
        let mut config = client(brokers);
        config
            .set("enable.idempotence", "true")
            // With more, librdkafka can lose its first batch for a new partition.
            .set("max.in.flight", "1")
            .set("compression.codec", "lz4");
        let (plain, shared) = (config.clone(), progress.clone());
        let plain = thread::spawn(move || {
            shared.send_plainly(&plain.create_with_context(Receipts::default()).unwrap())
        });
        config.set("transactional.id", "load");
        let shared = progress.clone();
        let transactional = thread::spawn(move || {
            let mut random = fastrand::Rng::with_seed(seed);
            // After any error a new producer takes over, and so settles the open transaction.
            while shared
                .send_transactions(
                    &config.create_with_context(Receipts::default()).unwrap(),
                    &mut random,
                )
                .is_err()
            {}
        });
        Self {
            progress,
            threads: vec![plain, transactional],
        }
    }

    pub fn stop(&mut self) {
        self.progress.is_over.store(true, SeqCst);
        self.threads
            .drain(..)
            .for_each(|thread| thread.join().unwrap());
    }
}

impl Progress {
    /// A few records for every other partition, from `first` on.
    fn send(&self, producer: &BaseProducer<Receipts>, first: usize) -> Vec<Record> {
        thread::sleep(PACE);
        let count = if self.is_rushing.load(SeqCst) {
            RECORDS_IN_A_RUSH
        } else {
            RECORDS_AT_ONCE
        };
        let mut sent = Vec::new();
        for partition in (first..self.partitions.load(SeqCst)).step_by(2) {
            let start = self.next_number.fetch_add(count, SeqCst);
            for number in start..start + count {
                // A key lasts for about two sends.
                let record = Record {
                    partition,
                    number,
                    key: number / 192 * 4 + number % 4,
                };
                let json = record.json();
                let message = BaseRecord::<(), _>::to(TOPIC)
                    .partition(partition as i32)
                    .payload(&json);
                // It fails until the producer knows of an added partition.
                sent.extend(producer.send(message).ok().map(|()| record));
                if self.sends_changes {
                    send_change(producer, record);
                }
            }
        }
        sent
    }

    fn send_plainly(&self, producer: &BaseProducer<Receipts>) {
        while !self.is_over.load(SeqCst) {
            self.send(producer, 0);
            drain(producer, Duration::from_millis(20));
        }
        drain(producer, TIMEOUT);
        self.acknowledged
            .lock()
            .unwrap()
            .append(&mut producer.context().0.lock().unwrap());
    }

    fn send_transactions(
        &self,
        producer: &BaseProducer<Receipts>,
        random: &mut fastrand::Rng,
    ) -> KafkaResult<()> {
        producer.init_transactions(TIMEOUT)?;
        while !self.is_over.load(SeqCst) {
            producer.begin_transaction()?;
            let sent = self.send(producer, 1);
            drain(producer, TIMEOUT);
            if random.u8(..5) == 0 {
                self.aborted.lock().unwrap().extend(sent);
                producer.abort_transaction(TIMEOUT)?;
            } else {
                producer.commit_transaction(TIMEOUT)?;
                self.acknowledged.lock().unwrap().extend(sent);
            }
        }
        Ok(())
    }
}

/// As Debezium does, it follows a delete with a tombstone.
fn send_change(producer: &BaseProducer<Receipts>, record: Record) {
    let (key, event) = (record.key_json(), record.change_event());
    let keyed = || {
        BaseRecord::<_, String>::to(CHANGES)
            .partition(record.partition as i32)
            .key(&key)
    };
    if producer.send(keyed().payload(&event)).is_ok() && record.is_delete() {
        let _ = producer.send(keyed());
    }
}

fn drain(producer: &BaseProducer<Receipts>, longest: Duration) {
    let deadline = Instant::now() + longest;
    while producer.in_flight_count() > 0 && Instant::now() < deadline {
        // A poll that waits spins through its last millisecond. One that does not takes one receipt.
        let waiting = producer.in_flight_count();
        producer.poll(Duration::ZERO);
        if producer.in_flight_count() == waiting {
            thread::sleep(Duration::from_millis(5));
        }
    }
}
