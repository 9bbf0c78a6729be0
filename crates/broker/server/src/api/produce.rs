//! Produce: appends at once, and answers after the sync, for `acks=1` as for `acks=all`.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use offtake_log::{AppendError, InvalidRecord, Log, MAX_RECORD_ERRORS, ValidatedBatch};
use offtake_wire::batch::{BatchHeader, Codec};

use super::context::encode;
use super::prelude::*;
use super::route::{Reply, decode};
use crate::broker::BrokerState;
use crate::coordinator::ProducerIdAndEpoch;
use crate::partition::SyncPoint;
use crate::syncer::PendingWrite;
use crate::topics::HostedTopic;
use crate::wire::ServeError;

pub(super) const ROUTE: ApiRoute = ApiRoute::custom::<ProduceRequest>(
    3..=13,
    &[
        Text,
        Fixed(6),
        Structs(&[
            Until(12, &Text),
            Since(13, &Fixed(16)),
            Structs(&[Fixed(4), Blob]),
        ]),
    ],
    serve,
);

/// From this version a write adds its partition to the transaction, and each transaction has its
/// own epoch.
const SECOND_TRANSACTION_VERSION: i16 = 12;

struct Accepted {
    write: PendingWrite,
    base_offset: i64,
    start_offset: i64,
    append_time_ms: i64,
}

struct Rejected {
    error: ApiError,
    /// The records that are to blame, by their index in the batch.
    records: Vec<(i32, InvalidRecord)>,
}

impl From<ApiError> for Rejected {
    fn from(error: ApiError) -> Self {
        Self {
            error,
            records: Vec::new(),
        }
    }
}

/// Each topic's response, and the results that are to become its partitions.
type Appends = Vec<(TopicProduceResponse, Vec<(i32, Result<Accepted, Rejected>)>)>;

fn serve(body: Bytes, context: &RequestContext) -> Result<Reply, ServeError> {
    let request: ProduceRequest = decode(body, context.version)?;
    let mut appender = Appender {
        context,
        transactional_id: request.transactional_id.as_ref().map(|id| id.as_str()),
        added_to_transaction: add_to_transaction(&request, context),
        record_errors_left: MAX_RECORD_ERRORS,
    };
    let mut appends = Appends::new();
    for data in &request.topic_data {
        let topic = find(&request, data, context);
        let results = data
            .partition_data
            .iter()
            .map(|data| (data.index, appender.append(&topic, data)));
        let response = TopicProduceResponse::default()
            .with_name(text(&data.name))
            .with_topic_id(data.topic_id);
        appends.push((response, results.collect()));
    }
    let acks = request.acks;
    let version = context.version;
    let correlation_id = context.correlation_id;
    Ok(Reply::AfterSync(Box::new(move |broker| {
        acknowledge(broker, appends, acks, version, correlation_id)
    })))
}

/// Waits for the appends to be durable, and returns the bytes to send.
fn acknowledge(
    broker: &BrokerState,
    appends: Appends,
    acks: i16,
    version: i16,
    correlation_id: i32,
) -> Result<Vec<u8>, ServeError> {
    let response = respond(broker, appends, version);
    if acks != 0 {
        return encode(correlation_id, version, &response);
    }
    let mut partitions = response
        .responses
        .iter()
        .flat_map(|topic| &topic.partition_responses);
    if partitions.any(|partition| partition.error_code != 0) {
        Err(ServeError::Unacknowledged)
    } else {
        Ok(Vec::new())
    }
}

fn find(
    request: &ProduceRequest,
    data: &TopicProduceData,
    context: &RequestContext,
) -> Result<Arc<HostedTopic>, ApiError> {
    if !(-1..=1).contains(&request.acks) {
        return Err(ErrorCode::InvalidRequiredAcks.into());
    }
    let topics = &context.broker.topics;
    let topic = if context.version >= 13 {
        topics.get_by_id(data.topic_id)
    } else {
        topics.get(&data.name)
    }?;
    topic.check_writable()?;
    Ok(topic)
}

fn records_of(data: &PartitionProduceData) -> &[u8] {
    data.records.as_deref().unwrap_or_default()
}

fn producer_of(header: &BatchHeader) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch {
        id: header.producer_id,
        epoch: header.producer_epoch,
    }
}

/// Adds the request's partitions to its transaction. That is durable before any record is written,
/// or a crash could leave records that no marker will follow.
fn add_to_transaction(request: &ProduceRequest, context: &RequestContext) -> Result<(), ErrorCode> {
    if context.version < SECOND_TRANSACTION_VERSION {
        return Ok(());
    }
    let Some(id) = &request.transactional_id else {
        return Ok(());
    };
    let mut producer = None;
    let mut partitions = Vec::new();
    for data in &request.topic_data {
        let Ok(topic) = find(request, data, context) else {
            continue;
        };
        for data in data
            .partition_data
            .iter()
            .filter(|data| topic.partition(data.index).is_ok())
        {
            if let Some(header) = BatchHeader::parse(records_of(data))
                .ok()
                .filter(BatchHeader::is_transactional)
            {
                producer.get_or_insert(producer_of(&header));
                partitions.push((topic.name.clone(), data.index));
            }
        }
    }
    match producer {
        Some(producer) => context
            .broker
            .coordinator
            .run(|state| state.add_partitions(id, producer, partitions)),
        None => Ok(()),
    }
}

/// Appends the batches of one request.
struct Appender<'a> {
    context: &'a RequestContext<'a>,
    transactional_id: Option<&'a str>,
    added_to_transaction: Result<(), ErrorCode>,
    /// How many more invalid records the response may list.
    record_errors_left: usize,
}

impl Appender<'_> {
    fn append(
        &mut self,
        topic: &Result<Arc<HostedTopic>, ApiError>,
        data: &PartitionProduceData,
    ) -> Result<Accepted, Rejected> {
        let topic = topic.as_ref().map_err(ApiError::clone)?;
        let partition = topic.partition(data.index).map_err(ApiError::from)?;
        let bytes = records_of(data);
        if self.context.version < 7
            && BatchHeader::parse(bytes).and_then(|sent| sent.codec()) == Ok(Codec::Zstd)
        {
            return Err(ApiError::from(ErrorCode::UnsupportedCompressionType).into());
        }
        let checked =
            ValidatedBatch::new(bytes, &topic.config, self.context.broker.storage.now_ms());
        let checked = checked.map_err(|error| self.reject(error))?;
        let header = checked.batch().header;
        Ok(partition.with(|log| {
            // Under the log's lock, so that no marker can slip in between the check and the append.
            if header.is_transactional() {
                self.check_transactional(log, &header, (topic.name.clone(), data.index))?;
            }
            let appended = log.append(checked)?;
            Ok(Accepted {
                write: PendingWrite {
                    partition: partition.clone(),
                    sync_point: SyncPoint {
                        end_offset: appended.end_offset,
                        ..SyncPoint::of(log)
                    },
                },
                base_offset: appended.base_offset,
                start_offset: log.start_offset(),
                append_time_ms: if header.has_log_append_time() {
                    header.max_timestamp
                } else {
                    -1
                },
            })
        })?)
    }

    fn reject(&mut self, error: AppendError) -> Rejected {
        let records: Vec<_> = match &error {
            AppendError::InvalidRecords { errors, .. } => errors
                .iter()
                .take(self.record_errors_left)
                .copied()
                .collect(),
            _ => Vec::new(),
        };
        self.record_errors_left -= records.len();
        Rejected {
            error: error.into(),
            records,
        }
    }

    fn check_transactional(
        &self,
        log: &Log,
        header: &BatchHeader,
        target: (String, i32),
    ) -> Result<(), ApiError> {
        let RequestContext {
            broker, version, ..
        } = *self.context;
        let id = self.transactional_id.ok_or(ErrorCode::InvalidTxnState)?;
        self.added_to_transaction?;
        let member = broker.coordinator.run_unsynced(|state| {
            state.check_transactional_write(id, producer_of(header), &target)
        });
        match member {
            Err(ErrorCode::InvalidTxnState) if version >= 11 => {
                return Err(ErrorCode::TransactionAbortable.into());
            }
            member => member?,
        }
        // A transaction starts at sequence 0, so a batch cannot overtake one that is being retried.
        let producer = header.producer_id;
        let sent = header.base_sequence;
        if version >= SECOND_TRANSACTION_VERSION && sent != 0 && log.producer(producer).is_none() {
            return Err(AppendError::OutOfOrder {
                producer,
                sent,
                expected: 0,
            }
            .into());
        }
        Ok(())
    }
}

/// The code that a producer of this version acts rightly on. They all retry `NotEnoughReplicas`.
fn code_for_producer(code: ErrorCode, version: i16) -> ErrorCode {
    match code {
        ErrorCode::CoordinatorNotAvailable | ErrorCode::ConcurrentTransactions => {
            ErrorCode::NotEnoughReplicas
        }
        ErrorCode::KafkaStorageError if version < 4 => ErrorCode::NotEnoughReplicas,
        ErrorCode::ProducerFenced => ErrorCode::InvalidProducerEpoch,
        code => code,
    }
}

fn respond(broker: &BrokerState, appends: Appends, version: i16) -> ProduceResponse {
    let accepted = appends
        .iter()
        .flat_map(|(_, partitions)| partitions)
        .flat_map(|(_, result)| result);
    let mut syncs = broker
        .syncer
        .wait_all(accepted.map(|accepted| &accepted.write))
        .into_iter();
    let mut describe = |(index, result): (i32, Result<Accepted, Rejected>)| {
        let result = result.and_then(|accepted| {
            syncs
                .next()
                .unwrap_or(Err(ErrorCode::UnknownServerError.into()))?;
            Ok(accepted)
        });
        let response = match result {
            Ok(accepted) => PartitionProduceResponse::default()
                .with_base_offset(accepted.base_offset)
                .with_log_start_offset(accepted.start_offset)
                .with_log_append_time_ms(accepted.append_time_ms),
            Err(rejected) => describe_rejection(rejected, version),
        };
        response.with_index(index)
    };
    let topics = appends.into_iter().map(|(topic, partitions)| {
        topic.with_partition_responses(partitions.into_iter().map(&mut describe).collect())
    });
    ProduceResponse::default().with_responses(topics.collect())
}

fn describe_rejection(
    Rejected { error, records }: Rejected,
    version: i16,
) -> PartitionProduceResponse {
    let records = records.into_iter().map(|(index, error)| {
        BatchIndexAndErrorMessage::default()
            .with_batch_index(index)
            .with_batch_index_error_message(Some(error.to_string().into()))
    });
    PartitionProduceResponse::default()
        .with_base_offset(-1)
        .with_error_code(code_for_producer(error.code, version).code())
        .with_error_message(error.wire_message())
        .with_record_errors(records.collect())
}
