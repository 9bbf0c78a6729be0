//! The one ordered producer, which everything that writes to Kafka uses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::FatalError;
use offtake_engine::{ConnectorError, Outcome, Reminder, Stop};
use parking_lot::Mutex;

use crate::acl::missing_acl;
use crate::destination::{TargetCluster, Topic, sizes};
use crate::error_class::{ErrorClass, classify};
use crate::ffi::{Client, Code, Error, ProducerRecord, TransactionError};
use crate::first_records::FirstRecords;
use crate::group_offsets::TransactionOffsets;
use crate::producer_properties::for_producing;
use crate::watchdog::Watchdog;

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE_WHILE_FULL: Duration = Duration::from_millis(2);
const WAIT_FOR_FULL_BATCHES: Duration = Duration::from_millis(6);
const QUIET_WAIT: Duration = Duration::from_secs(5);

/// A record for [`Producer::send`].
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub partition: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Unless positive, the present time is taken.
    pub timestamp_ms: i64,
}

/// After an error it is of no more use, unless it has aborted its transaction.
pub struct Producer {
    client: Arc<Client>,
    watchdog: Watchdog,
    /// `None` with transactions. They are aborted if a first batch is in doubt, so they need not
    /// wait for it.
    first_records: Option<Mutex<FirstRecords>>,
    brokers: String,
    stop: Stop,
}

impl Producer {
    /// With a `transactional_id`, this fences whoever had it, and ends their open transaction.
    pub fn new(
        destination: &TargetCluster,
        topics: &[Topic],
        transactional_id: Option<&str>,
    ) -> Outcome<Self> {
        let client = Client::producer(&for_producing(
            &destination.settings,
            sizes(topics.iter()),
            transactional_id,
        ))?;
        let producer = Self {
            client: client.into(),
            watchdog: Watchdog::default(),
            first_records: transactional_id.is_none().then(Mutex::default),
            brokers: destination.settings.brokers.join(","),
            stop: destination.stop.clone(),
        };
        if let Some(id) = transactional_id {
            let initialised =
                producer.call_with_retries(|client| client.init_transactions(CALL_TIMEOUT))?;
            initialised.map_err(|failed| producer.init_error(&failed.error, id))?;
        } else {
            // librdkafka asks for a producer id when metadata comes, or else after half a second.
            // The first answer is of no use, since it drops the bootstrap connection with it.
            producer.client.refresh_brokers();
            producer.client.refresh_brokers();
        }
        Ok(producer)
    }

    fn init_error(&self, error: &Error, transactional_id: &str) -> ConnectorError {
        const DENIED: Code = Code::RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
        if [error.code, self.client.fatal_code()].contains(&DENIED) {
            ConnectorError::Retry(missing_acl("Write", "transactional-id", transactional_id))
        } else {
            self.connector_error(error)
        }
    }

    /// Waits for as long as it takes, since giving up and sending again could repeat records.
    fn wait_until(&self, mut is_done: impl FnMut() -> bool) -> Outcome {
        let mut reminder = Reminder::first_at(Instant::now() + QUIET_WAIT);
        while !is_done() {
            if reminder.is_due(Instant::now()) {
                let why = self
                    .client
                    .last_connection_error()
                    .map_or("it is slow".to_owned(), |error| error.text);
                let why = format!("Kafka at {} does not take the records: {why}", self.brokers);
                if self.stop.is_requested() {
                    return Err(ConnectorError::OutcomeUnknown(why));
                }
                tracing::warn!("waiting: {why}");
                reminder = Reminder::given(Instant::now());
            } else if self.stop.is_requested() {
                reminder.bring_forward(Instant::now() + CALL_TIMEOUT);
            }
        }
        Ok(())
    }

    /// Repeats a transactional call while librdkafka says that it is retriable. The outer error is
    /// a stop.
    fn call_with_retries(
        &self,
        call: impl Fn(&Client) -> Result<(), TransactionError>,
    ) -> Outcome<Result<(), TransactionError>> {
        let mut result = Ok(());
        self.wait_until(|| {
            result = call(&self.client);
            self.client.serve_events();
            !result.as_ref().is_err_and(|failed| failed.is_retriable)
        })?;
        Ok(result)
    }

    fn connector_error(&self, error: &Error) -> ConnectorError {
        let why = format!(
            "Kafka at {} refuses the records: {}",
            self.brokers, error.text
        );
        match (classify(self.client.fatal_code()), classify(error.code)) {
            (ErrorClass::Fenced, _) | (_, ErrorClass::Fenced) => ConnectorError::Fenced,
            (ErrorClass::Stop, _) | (_, ErrorClass::Stop) => FatalError::failed(format!(
                "{why}. Sending them again would not help; check the producer's properties"
            ))
            .into(),
            (_, ErrorClass::BadRecord) => ConnectorError::Refused(format!(
                "Kafka refuses the record: {}; check the settings of its topic",
                error.text
            )),
            (_, ErrorClass::Wait | ErrorClass::TimedOut) => ConnectorError::OutcomeUnknown(why),
        }
    }

    /// Queues a record, waiting while the queue is full.
    pub fn send<'h>(
        &self,
        topic: &Topic,
        message: Message<'_>,
        headers: impl Iterator<Item = (&'h [u8], Option<&'h [u8]>)> + Clone,
    ) -> Outcome {
        let Message {
            partition,
            key,
            value,
            timestamp_ms,
        } = message;
        if let (Some(first), Ok(partition)) = (&self.first_records, usize::try_from(partition)) {
            let needs_flush = first.lock().needs_flush(&topic.name, partition);
            if needs_flush {
                self.flush()?;
            }
        }
        let produce = || {
            self.client.produce(ProducerRecord {
                topic: &topic.c_name,
                partition,
                key,
                value,
                timestamp_ms,
                headers: headers.clone(),
            })
        };
        let is_full = |result: &Result<(), Error>| {
            result
                .as_ref()
                .is_err_and(|error| error.code == Code::RD_KAFKA_RESP_ERR__QUEUE_FULL)
        };
        let mut result = produce();
        if is_full(&result) {
            let flush_from = Instant::now() + WAIT_FOR_FULL_BATCHES;
            self.wait_until(|| {
                // Over many partitions no batch may be full, and each would otherwise linger. But
                // flushing at once would make every batch small.
                if Instant::now() < flush_from {
                    std::thread::sleep(PAUSE_WHILE_FULL);
                    self.client.serve_events();
                } else {
                    self.client.flush(PAUSE_WHILE_FULL);
                }
                result = self.client.delivery_failure().map_or_else(produce, Err);
                !is_full(&result)
            })?;
        }
        result.map_err(|error| self.connector_error(&error))
    }

    /// Succeeds once every record sent is acknowledged.
    pub fn flush(&self) -> Outcome {
        self.wait_until(|| {
            let is_flushed = self.client.flush(POLL_TIMEOUT);
            is_flushed || self.client.delivery_failure().is_some()
        })?;
        if let Some(error) = self.client.delivery_failure() {
            return Err(self.connector_error(&error));
        }
        if let Some(first) = &self.first_records {
            first.lock().note_flush();
        }
        Ok(())
    }

    /// librdkafka ignores the timeout while it looks for the group's coordinator, and if a broker
    /// dies just then, it may never look again.
    fn send_offsets(&self, offsets: TransactionOffsets) -> Outcome<Result<(), TransactionError>> {
        let offsets = Arc::new(offsets);
        let mut answer = None;
        self.wait_until(|| {
            let (client, offsets) = (self.client.clone(), offsets.clone());
            answer = self
                .watchdog
                .run(move || client.send_offsets(&offsets.offsets, &offsets.group, CALL_TIMEOUT));
            self.client.serve_events();
            !matches!(&answer, Some(Err(failed)) if failed.is_retriable)
        })?;
        // The next producer aborts this one's transaction, and fences whatever it may yet send.
        answer.ok_or_else(|| {
            ConnectorError::OutcomeUnknown(format!(
                "Kafka at {} does not take the group's offsets",
                self.brokers
            ))
        })
    }

    /// Begins a transaction with what `fill` sends. Errors are as for [`Self::commit_transaction`].
    pub fn begin_transaction(&self, fill: impl FnOnce() -> Outcome) -> Outcome {
        self.client
            .begin_transaction()
            .map_err(|failed| self.connector_error(&failed.error))?;
        fill().map_err(|error| self.after_failed_send(error))
    }

    /// Adds what `fill` sends, and commits together with `offsets`. After
    /// [`ConnectorError::Retry`], [`ConnectorError::TimedOut`] and [`ConnectorError::Refused`],
    /// the transaction is aborted.
    pub fn commit_transaction(
        &self,
        offsets: Option<TransactionOffsets>,
        fill: impl FnOnce() -> Outcome,
    ) -> Outcome {
        fill()
            .and_then(|()| self.flush())
            .map_err(|error| self.after_failed_send(error))?;
        let mut result = match offsets {
            Some(offsets) => self.send_offsets(offsets)?,
            None => Ok(()),
        };
        if result.is_ok() {
            offtake_engine::fail_point::reach("in-transaction");
            result = self.call_with_retries(|client| client.commit_transaction(CALL_TIMEOUT))?;
        }
        match result {
            Ok(()) => Ok(()),
            Err(failed) if failed.needs_abort => {
                Err(self.abort_because(ConnectorError::Retry(format!(
                    "Kafka at {} aborted a transaction: {}",
                    self.brokers, failed.error.text
                ))))
            }
            Err(failed) => Err(self.connector_error(&failed.error)),
        }
    }

    /// Tries briefly to abort, since readers would otherwise be held up until the transaction times
    /// out. The producer is of no more use.
    pub fn abandon_transaction(&self) {
        let _ = self.client.abort_transaction(Duration::from_secs(1));
    }

    fn after_failed_send(&self, error: ConnectorError) -> ConnectorError {
        match error {
            ConnectorError::Refused(_) => self.abort_because(error),
            ConnectorError::OutcomeUnknown(why) if !self.stop.is_requested() => {
                self.abort_because(ConnectorError::Retry(why))
            }
            _ => {
                self.abandon_transaction();
                error
            }
        }
    }

    /// Aborts the transaction. Returns `error`, or what lies behind it, or why the abort has
    /// failed.
    fn abort_because(&self, error: ConnectorError) -> ConnectorError {
        // By this producer and not a new one, which would take the id back from a newer instance.
        match self.call_with_retries(|client| client.abort_transaction(POLL_TIMEOUT * 5)) {
            Ok(Ok(())) => {}
            Ok(Err(failed)) => return self.connector_error(&failed.error),
            Err(stopped) => return stopped,
        }
        // The cause may have been reported after its consequences.
        match (self.client.take_delivery_failure(), error) {
            (Some(cause), _) if classify(cause.code) == ErrorClass::BadRecord => {
                self.connector_error(&cause)
            }
            (Some(cause), ConnectorError::Retry(why))
                if classify(cause.code) == ErrorClass::TimedOut =>
            {
                ConnectorError::TimedOut(why)
            }
            (_, error) => error,
        }
    }
}
