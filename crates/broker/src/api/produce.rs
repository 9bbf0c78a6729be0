//! Produce: appends at once, and answers after the sync, for `acks=1` as for `acks=all`.

use bytes::Bytes;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use offtake_log::batch::{Checked, Codec};

use super::prelude::*;
use super::{Reply, decode, encode};
use crate::broker::Broker;
use crate::coordinator::Producer;
use crate::partition::Receipt;
use crate::syncer::Write;
use crate::wire::Fault;

pub(super) const ROUTE: Route =
    Route::custom::<ProduceRequest>(3..=11, &[Text, Fixed(6), Structs(&[Text, Structs(&[Fixed(4), Blob])])], serve);

struct Accepted {
    write: Write,
    base_offset: i64,
    start_offset: i64,
    append_time_ms: i64,
}

type Appends = Vec<(TopicName, Vec<(i32, Result<Accepted, Failure>)>)>;

fn serve(body: Bytes, call: &Call) -> Result<Reply, Fault> {
    let request: ProduceRequest = decode(body, call.version)?;
    let mut appends = Appends::new();
    for topic in &request.topic_data {
        let partitions = topic.partition_data.iter();
        let outcomes = partitions.map(|data| (data.index, append(&request, &topic.name, data, call)));
        appends.push((text(&topic.name), outcomes.collect()));
    }
    let (acks, version, correlation_id) = (request.acks, call.version, call.correlation_id);
    Ok(Reply::AfterSync(Box::new(move |broker| {
        let response = respond(broker, appends);
        let mut partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        match acks {
            0 if partitions.any(|partition| partition.error_code != 0) => Err(Fault::Unacknowledged),
            0 => Ok(Vec::new()),
            _ => encode(correlation_id, version, &response),
        }
    })))
}

fn append(request: &ProduceRequest, name: &str, data: &PartitionProduceData, call: &Call) -> Result<Accepted, Failure> {
    if !(-1..=1).contains(&request.acks) {
        return Err(Code::InvalidRequiredAcks.into());
    }
    let broker = call.broker;
    let topic = broker.topics.get(name)?;
    topic.check_writable()?;
    let partition = topic.partition(data.index)?;
    let bytes = data.records.as_deref().unwrap_or_default();
    let checked = Checked::new(bytes, &topic.config, broker.storage.now_ms())?;
    let header = checked.batch().header;
    if call.version < 7 && header.codec() == Ok(Codec::Zstd) {
        return Err(Code::UnsupportedCompressionType.into());
    }
    let outcome = partition.with(|log| {
        // Under the log's lock, so that no marker can slip in between the check and the append.
        if header.is_transactional() {
            let id = request.transactional_id.as_ref().ok_or(Code::InvalidTxnState)?;
            let producer = Producer { id: header.producer_id, epoch: header.producer_epoch };
            let target = (name.to_owned(), data.index);
            broker.coordinator.run_unsynced(|state| state.check_transactional_write(id, producer, &target))?;
        }
        let appended = log.append(checked)?;
        Ok(Accepted {
            write: (partition.clone(), Receipt { end_offset: appended.end_offset, ..Receipt::of(log) }),
            base_offset: appended.base_offset,
            start_offset: log.start_offset(),
            append_time_ms: if header.has_log_append_time() { header.max_timestamp } else { -1 },
        })
    });
    // Producers retry this code, and older ones give up on the other two.
    outcome.map_err(|failure| match failure.code {
        Code::CoordinatorNotAvailable => Failure { code: Code::NotEnoughReplicas, ..failure },
        Code::KafkaStorageError if call.version < 4 => Failure { code: Code::NotEnoughReplicas, ..failure },
        _ => failure,
    })
}

fn respond(broker: &Broker, appends: Appends) -> ProduceResponse {
    let accepted = appends.iter().flat_map(|(_, partitions)| partitions).flat_map(|(_, outcome)| outcome);
    let mut syncs = broker.syncer.wait_all(accepted.map(|accepted| &accepted.write)).into_iter();
    let mut describe = |(index, outcome): (i32, Result<Accepted, Failure>)| {
        let outcome = outcome
            .and_then(|accepted| syncs.next().unwrap_or(Err(Code::UnknownServerError.into())).map(|()| accepted));
        let response = PartitionProduceResponse::default()
            .with_index(index)
            .with_error_code(outcome.error_code())
            .with_error_message(outcome.error_message());
        match outcome {
            Ok(accepted) => response
                .with_base_offset(accepted.base_offset)
                .with_log_start_offset(accepted.start_offset)
                .with_log_append_time_ms(accepted.append_time_ms),
            Err(_) => response.with_base_offset(-1),
        }
    };
    let topics = appends.into_iter().map(|(name, partitions)| {
        TopicProduceResponse::default()
            .with_name(name)
            .with_partition_responses(partitions.into_iter().map(&mut describe).collect())
    });
    ProduceResponse::default().with_responses(topics.collect())
}
