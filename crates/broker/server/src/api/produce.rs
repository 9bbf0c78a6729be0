//! Produce: appends at once, and answers after the sync, for `acks=1` as for `acks=all`.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use offtake_log::{Checked, Log, MAX_NAMED_RECORDS, RecordFault, Refusal};
use offtake_wire::batch::{Codec, Header};

use super::call::encode;
use super::prelude::*;
use super::route::{Reply, decode};
use crate::broker::Broker;
use crate::coordinator::Producer;
use crate::partition::Receipt;
use crate::syncer::Write;
use crate::topics::Topic;
use crate::wire::Fault;

pub(super) const ROUTE: Route = Route::custom::<ProduceRequest>(
    3..=13,
    &[Text, Fixed(6), Structs(&[Until(12, &Text), Since(13, &Fixed(16)), Structs(&[Fixed(4), Blob])])],
    serve,
);

/// From this version a write adds its partition to the transaction, and each transaction has its own epoch.
const SECOND_TRANSACTION_VERSION: i16 = 12;

struct Accepted {
    write: Write,
    base_offset: i64,
    start_offset: i64,
    append_time_ms: i64,
}

struct Rejected {
    failure: Failure,
    /// The records that are to blame, by their index in the batch.
    records: Vec<(i32, RecordFault)>,
}

impl From<Failure> for Rejected {
    fn from(failure: Failure) -> Self {
        Self { failure, records: Vec::new() }
    }
}

/// Each topic's response, and the outcomes that are to become its partitions.
type Appends = Vec<(TopicProduceResponse, Vec<(i32, Result<Accepted, Rejected>)>)>;

fn serve(body: Bytes, call: &Call) -> Result<Reply, Fault> {
    let request: ProduceRequest = decode(body, call.version)?;
    let mut appender = Appender {
        call,
        transactional_id: request.transactional_id.as_ref().map(|id| id.as_str()),
        enrolment: enrol(&request, call),
        nameable_records: MAX_NAMED_RECORDS,
    };
    let mut appends = Appends::new();
    for data in &request.topic_data {
        let topic = find(&request, data, call);
        let outcomes = data.partition_data.iter().map(|data| (data.index, appender.append(&topic, data)));
        let response = TopicProduceResponse::default().with_name(text(&data.name)).with_topic_id(data.topic_id);
        appends.push((response, outcomes.collect()));
    }
    let acks = request.acks;
    let version = call.version;
    let correlation_id = call.correlation_id;
    Ok(Reply::AfterSync(Box::new(move |broker| acknowledge(broker, appends, acks, version, correlation_id))))
}

/// Waits for the appends to be durable, and returns the bytes to send.
fn acknowledge(
    broker: &Broker,
    appends: Appends,
    acks: i16,
    version: i16,
    correlation_id: i32,
) -> Result<Vec<u8>, Fault> {
    let response = respond(broker, appends, version);
    if acks != 0 {
        return encode(correlation_id, version, &response);
    }
    let mut partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    if partitions.any(|partition| partition.error_code != 0) { Err(Fault::Unacknowledged) } else { Ok(Vec::new()) }
}

fn find(request: &ProduceRequest, data: &TopicProduceData, call: &Call) -> Result<Arc<Topic>, Failure> {
    if !(-1..=1).contains(&request.acks) {
        return Err(Code::InvalidRequiredAcks.into());
    }
    let topics = &call.broker.topics;
    let topic = if call.version >= 13 { topics.get_by_id(data.topic_id) } else { topics.get(&data.name) }?;
    topic.check_writable()?;
    Ok(topic)
}

fn records_of(data: &PartitionProduceData) -> &[u8] {
    data.records.as_deref().unwrap_or_default()
}

fn producer_of(header: &Header) -> Producer {
    Producer { id: header.producer_id, epoch: header.producer_epoch }
}

/// Adds the request's partitions to its transaction. That is durable before any record is written,
/// or a crash could leave records that no marker will follow.
fn enrol(request: &ProduceRequest, call: &Call) -> Result<(), Code> {
    if call.version < SECOND_TRANSACTION_VERSION {
        return Ok(());
    }
    let Some(id) = &request.transactional_id else {
        return Ok(());
    };
    let mut producer = None;
    let mut partitions = Vec::new();
    for data in &request.topic_data {
        let Ok(topic) = find(request, data, call) else { continue };
        for data in data.partition_data.iter().filter(|data| topic.partition(data.index).is_ok()) {
            if let Some(header) = Header::parse(records_of(data)).ok().filter(Header::is_transactional) {
                producer.get_or_insert(producer_of(&header));
                partitions.push((topic.name.clone(), data.index));
            }
        }
    }
    match producer {
        Some(producer) => call.broker.coordinator.run(|state| state.add_partitions(id, producer, partitions)),
        None => Ok(()),
    }
}

/// Appends the batches of one request.
struct Appender<'a> {
    call: &'a Call<'a>,
    transactional_id: Option<&'a str>,
    enrolment: Result<(), Code>,
    /// How many more faulty records the response may list.
    nameable_records: usize,
}

impl Appender<'_> {
    fn append(
        &mut self,
        topic: &Result<Arc<Topic>, Failure>,
        data: &PartitionProduceData,
    ) -> Result<Accepted, Rejected> {
        let topic = topic.as_ref().map_err(Failure::clone)?;
        let partition = topic.partition(data.index).map_err(Failure::from)?;
        let bytes = records_of(data);
        if self.call.version < 7 && Header::parse(bytes).and_then(|sent| sent.codec()) == Ok(Codec::Zstd) {
            return Err(Failure::from(Code::UnsupportedCompressionType).into());
        }
        let checked = Checked::new(bytes, &topic.config, self.call.broker.storage.now_ms());
        let checked = checked.map_err(|refusal| self.reject(refusal))?;
        let header = checked.batch().header;
        Ok(partition.with(|log| {
            // Under the log's lock, so that no marker can slip in between the check and the append.
            if header.is_transactional() {
                self.check_transactional(log, &header, (topic.name.clone(), data.index))?;
            }
            let appended = log.append(checked)?;
            Ok(Accepted {
                write: Write {
                    partition: partition.clone(),
                    receipt: Receipt { end_offset: appended.end_offset, ..Receipt::of(log) },
                },
                base_offset: appended.base_offset,
                start_offset: log.start_offset(),
                append_time_ms: if header.has_log_append_time() { header.max_timestamp } else { -1 },
            })
        })?)
    }

    fn reject(&mut self, refusal: Refusal) -> Rejected {
        let records: Vec<_> = match &refusal {
            Refusal::Records { faults, .. } => faults.iter().take(self.nameable_records).copied().collect(),
            _ => Vec::new(),
        };
        self.nameable_records -= records.len();
        Rejected { failure: refusal.into(), records }
    }

    fn check_transactional(&self, log: &Log, header: &Header, target: (String, i32)) -> Result<(), Failure> {
        let Call { broker, version, .. } = *self.call;
        let id = self.transactional_id.ok_or(Code::InvalidTxnState)?;
        self.enrolment?;
        let member =
            broker.coordinator.run_unsynced(|state| state.check_transactional_write(id, producer_of(header), &target));
        match member {
            Err(Code::InvalidTxnState) if version >= 11 => return Err(Code::TransactionAbortable.into()),
            member => member?,
        }
        // A transaction starts at sequence 0, so a batch cannot overtake one that is being retried.
        let producer = header.producer_id;
        let sent = header.base_sequence;
        if version >= SECOND_TRANSACTION_VERSION && sent != 0 && log.producer(producer).is_none() {
            return Err(Refusal::OutOfOrder { producer, sent, expected: 0 }.into());
        }
        Ok(())
    }
}

/// The code that a producer of this version acts rightly on. They all retry `NotEnoughReplicas`.
fn code_for_producer(code: Code, version: i16) -> Code {
    match code {
        Code::CoordinatorNotAvailable | Code::ConcurrentTransactions => Code::NotEnoughReplicas,
        Code::KafkaStorageError if version < 4 => Code::NotEnoughReplicas,
        Code::ProducerFenced => Code::InvalidProducerEpoch,
        code => code,
    }
}

fn respond(broker: &Broker, appends: Appends, version: i16) -> ProduceResponse {
    let accepted = appends.iter().flat_map(|(_, partitions)| partitions).flat_map(|(_, outcome)| outcome);
    let mut syncs = broker.syncer.wait_all(accepted.map(|accepted| &accepted.write)).into_iter();
    let mut describe = |(index, outcome): (i32, Result<Accepted, Rejected>)| {
        let outcome = outcome.and_then(|accepted| {
            syncs.next().unwrap_or(Err(Code::UnknownServerError.into()))?;
            Ok(accepted)
        });
        let response = match outcome {
            Ok(accepted) => PartitionProduceResponse::default()
                .with_base_offset(accepted.base_offset)
                .with_log_start_offset(accepted.start_offset)
                .with_log_append_time_ms(accepted.append_time_ms),
            Err(rejected) => describe_rejection(rejected, version),
        };
        response.with_index(index)
    };
    let topics = appends
        .into_iter()
        .map(|(topic, partitions)| topic.with_partition_responses(partitions.into_iter().map(&mut describe).collect()));
    ProduceResponse::default().with_responses(topics.collect())
}

fn describe_rejection(Rejected { failure, records }: Rejected, version: i16) -> PartitionProduceResponse {
    let records = records.into_iter().map(|(index, fault)| {
        BatchIndexAndErrorMessage::default()
            .with_batch_index(index)
            .with_batch_index_error_message(Some(fault.to_string().into()))
    });
    PartitionProduceResponse::default()
        .with_base_offset(-1)
        .with_error_code(code_for_producer(failure.code, version).code())
        .with_error_message(failure.wire_message())
        .with_record_errors(records.collect())
}
