//! The one ordered producer, which everything that writes to Kafka uses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::FatalError;
use offtake_engine::{ConnectorError, Outcome, Stop};

use crate::destination::{Destination, Topic, sizes};
use crate::error_class::{Class, classify};
use crate::ffi::{Client, Code, Error, Generation, Listed, Outgoing, TransactionError};
use crate::producer_properties::for_producing;
use crate::watchdog::Watchdog;

const STEP: Duration = Duration::from_millis(100);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const QUIET_WAIT: Duration = Duration::from_secs(5);
const REMINDER: Duration = Duration::from_secs(30);

/// A group's offsets, with the generation in which this member may commit them.
pub type TransactionOffsets = (Vec<Listed>, Generation);

/// A record for [`Producer::send`].
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub partition: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Unless positive, the present time is taken.
    pub timestamp_ms: i64,
}

/// After trouble it is of no more use, unless it has aborted its transaction.
pub struct Producer {
    client: Arc<Client>,
    watchdog: Watchdog,
    brokers: String,
    stop: Stop,
}

impl Producer {
    /// With a `transactional_id`, this fences whoever had it, and ends their open transaction.
    pub fn new(destination: &Destination, topics: &[Topic], transactional_id: Option<&str>) -> Outcome<Self> {
        let client = Client::producer(&for_producing(&destination.settings, sizes(topics.iter()), transactional_id))?;
        let producer = Self {
            client: client.into(),
            watchdog: Watchdog::default(),
            brokers: destination.settings.brokers.join(","),
            stop: destination.stop.clone(),
        };
        if let Some(id) = transactional_id {
            producer.persist(|client| client.init_transactions(CALL_TIMEOUT))?.map_err(|failed| {
                const DENIED: Code = Code::RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
                match [failed.error.code, producer.client.fatal_code()].contains(&DENIED) {
                    true => ConnectorError::Retry(crate::admin::denial("Write", "transactional-id", id)),
                    false => producer.broken(&failed.error),
                }
            })?;
        }
        Ok(producer)
    }

    /// Waits for as long as it takes, since giving up and sending again could repeat records.
    fn wait_until(&self, mut is_done: impl FnMut() -> bool) -> Outcome {
        let mut warn_at = Instant::now() + QUIET_WAIT;
        while !is_done() {
            if Instant::now() >= warn_at {
                let why = self.client.complaint().map_or("it is slow".to_owned(), |error| error.text);
                let why = format!("Kafka at {} does not take the records: {why}", self.brokers);
                if self.stop.is_requested() {
                    return Err(ConnectorError::OutcomeUnknown(why));
                }
                tracing::warn!("waiting: {why}");
                warn_at += REMINDER;
            } else if self.stop.is_requested() {
                warn_at = warn_at.min(Instant::now() + CALL_TIMEOUT);
            }
        }
        Ok(())
    }

    fn persist(&self, call: impl Fn(&Client) -> Result<(), TransactionError>) -> Outcome<Result<(), TransactionError>> {
        let mut result = Ok(());
        self.wait_until(|| {
            result = call(&self.client);
            self.client.serve_events();
            !result.as_ref().is_err_and(|failed| failed.is_retriable)
        })?;
        Ok(result)
    }

    fn broken(&self, error: &Error) -> ConnectorError {
        let why = format!("Kafka at {} refuses the records: {}", self.brokers, error.text);
        match (classify(self.client.fatal_code()), classify(error.code)) {
            (Class::Fenced, _) | (_, Class::Fenced) => ConnectorError::Fenced,
            (Class::Stop, _) | (_, Class::Stop) => {
                FatalError::failed(format!("{why}. Sending them again would not help; check the producer's properties"))
                    .into()
            }
            (_, Class::BadRecord) => ConnectorError::Refused(format!(
                "Kafka refuses the record: {}; check the settings of its topic",
                error.text
            )),
            (_, Class::Wait | Class::TimedOut) => ConnectorError::OutcomeUnknown(why),
        }
    }

    /// Queues a record, waiting while the queue is full.
    pub fn send<'h>(
        &self,
        topic: &Topic,
        message: Message<'_>,
        headers: impl Iterator<Item = (&'h [u8], Option<&'h [u8]>)> + Clone,
    ) -> Outcome {
        let Message { partition, key, value, timestamp_ms } = message;
        let produce = || {
            self.client.produce(Outgoing {
                topic: &topic.c_name,
                partition,
                key,
                value,
                timestamp_ms,
                headers: headers.clone(),
            })
        };
        let is_full = |result: &Result<(), Error>| {
            result.as_ref().is_err_and(|error| error.code == Code::RD_KAFKA_RESP_ERR__QUEUE_FULL)
        };
        let mut result = produce();
        if is_full(&result) {
            self.wait_until(|| {
                // Over many partitions no batch may be full, and each would otherwise linger.
                self.client.flush(Duration::from_millis(2));
                result = self.client.delivery_failure().map_or_else(produce, Err);
                !is_full(&result)
            })?;
        }
        result.map_err(|error| self.broken(&error))
    }

    /// Succeeds once every record sent is acknowledged.
    pub fn flush(&self) -> Outcome {
        self.wait_until(|| self.client.flush(STEP) || self.client.delivery_failure().is_some())?;
        self.client.delivery_failure().map_or(Ok(()), |error| Err(self.broken(&error)))
    }

    /// librdkafka ignores the timeout while it looks for the group's coordinator, and if a broker dies just then, it
    /// may never look again.
    fn send_offsets(&self, offsets: TransactionOffsets) -> Outcome<Result<(), TransactionError>> {
        let (offsets, mut answer) = (Arc::new(offsets), None);
        self.wait_until(|| {
            let (client, offsets) = (self.client.clone(), offsets.clone());
            answer = self.watchdog.run(move || client.send_offsets(&offsets.0, &offsets.1, CALL_TIMEOUT));
            self.client.serve_events();
            !matches!(&answer, Some(Err(failed)) if failed.is_retriable)
        })?;
        // The next producer aborts this one's transaction, and fences whatever it may yet send.
        answer.ok_or_else(|| {
            ConnectorError::OutcomeUnknown(format!("Kafka at {} does not take the group's offsets", self.brokers))
        })
    }

    /// Begins a transaction with what `fill` sends. Errors are as for [`Self::commit_transaction`].
    pub fn begin_transaction(&self, fill: impl FnOnce() -> Outcome) -> Outcome {
        self.client.begin_transaction().map_err(|failed| self.broken(&failed.error))?;
        fill().map_err(|error| self.after_failed_send(error))
    }

    /// Adds what `fill` sends, and commits together with `offsets`. After [`ConnectorError::Retry`],
    /// [`ConnectorError::TimedOut`] and [`ConnectorError::Refused`], the transaction is aborted.
    pub fn commit_transaction(&self, offsets: Option<TransactionOffsets>, fill: impl FnOnce() -> Outcome) -> Outcome {
        fill().and_then(|()| self.flush()).map_err(|error| self.after_failed_send(error))?;
        let mut result = offsets.map_or(Ok(Ok(())), |offsets| self.send_offsets(offsets))?;
        if result.is_ok() {
            offtake_engine::fail_point::reach("in-transaction");
            result = self.persist(|client| client.end_transaction(true, CALL_TIMEOUT))?;
        }
        match result {
            Ok(()) => Ok(()),
            Err(failed) if failed.needs_abort => Err(self.abort_because(ConnectorError::Retry(format!(
                "Kafka at {} aborted a transaction: {}",
                self.brokers, failed.error.text
            )))),
            Err(failed) => Err(self.broken(&failed.error)),
        }
    }

    /// Tries briefly to abort, since readers would otherwise be held up until the transaction times out. The producer is
    /// of no more use.
    pub fn abandon_transaction(&self) {
        let _ = self.client.end_transaction(false, Duration::from_secs(1));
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

    /// Aborts the transaction. Returns `error`, or what lies behind it, or why the abort has failed.
    fn abort_because(&self, error: ConnectorError) -> ConnectorError {
        // By this producer and not a new one, which would take the id back from a newer instance.
        match self.persist(|client| client.end_transaction(false, STEP * 5)) {
            Ok(Ok(())) => {}
            Ok(Err(failed)) => return self.broken(&failed.error),
            Err(stopped) => return stopped,
        }
        // The cause may have been reported after its consequences.
        match (self.client.take_delivery_failure(), error) {
            (Some(cause), _) if classify(cause.code) == Class::BadRecord => self.broken(&cause),
            (Some(cause), ConnectorError::Retry(why)) if classify(cause.code) == Class::TimedOut => {
                ConnectorError::TimedOut(why)
            }
            (_, error) => error,
        }
    }
}
