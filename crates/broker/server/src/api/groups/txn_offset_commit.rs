//! TxnOffsetCommit: offsets that take effect if the transaction commits.

use bytes::Bytes;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_commit_response::OffsetCommitResponseTopic;
use kafka_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestTopic;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::newest_versions::BodyReader;
use super::offset_commit::{commit, identity, read_by_topic_id, reply_by_topic_id};
use crate::api::context::encode;
use crate::api::prelude::*;
use crate::api::route::{Reply, decode};
use crate::coordinator::ProducerIdAndEpoch;
use crate::coordinator::offsets::OffsetCommitter;
use crate::wire::ServeError;

pub(super) const ROUTE: ApiRoute = ApiRoute {
    decodes: |body, version| read(body, version).is_ok(),
    ..ApiRoute::custom::<TxnOffsetCommitRequest>(
        0..=6,
        &[
            Text,
            Text,
            Fixed(10),
            Since(3, &Fixed(4)),
            Since(3, &Text),
            Since(3, &Text),
            Structs(&[
                Until(5, &Text),
                Since(6, &Fixed(16)),
                Structs(&[Fixed(12), Since(2, &Fixed(4)), Text]),
            ]),
        ],
        serve,
    )
};

const WITH_ABORTABLE: i16 = 4;
/// No AddOffsetsToTxn need come first.
const ADDS_ITS_GROUP: i16 = 5;
/// This one also has the error codes of the consumer protocol.
const BY_TOPIC_ID: i16 = 6;

/// A plain commit, and the transaction that it is part of.
struct TxnCommitRequest {
    transactional_id: StrBytes,
    producer: ProducerIdAndEpoch,
    plain: OffsetCommitRequest,
}

fn read(body: Bytes, version: i16) -> Result<TxnCommitRequest, ServeError> {
    if version >= BY_TOPIC_ID {
        let mut reader = BodyReader(body);
        let transactional_id = reader.text()?;
        let group_id = reader.text()?;
        let producer = ProducerIdAndEpoch {
            id: i64::from_be_bytes(reader.fixed()?),
            epoch: i16::from_be_bytes(reader.fixed()?),
        };
        let plain = read_by_topic_id(&mut reader)?.with_group_id(group_id.into());
        return Ok(TxnCommitRequest {
            transactional_id,
            producer,
            plain,
        });
    }
    let request: TxnOffsetCommitRequest = decode(body, version)?;
    Ok(TxnCommitRequest {
        transactional_id: request.transactional_id.0,
        producer: ProducerIdAndEpoch {
            id: *request.producer_id,
            epoch: request.producer_epoch,
        },
        plain: OffsetCommitRequest::default()
            .with_group_id(request.group_id)
            .with_generation_id_or_member_epoch(request.generation_id)
            .with_member_id(request.member_id)
            .with_group_instance_id(request.group_instance_id)
            .with_topics(request.topics.into_iter().map(as_plain).collect()),
    })
}

fn serve(body: Bytes, context: &RequestContext) -> Result<Reply, ServeError> {
    let TxnCommitRequest {
        transactional_id,
        producer,
        plain,
    } = read(body, context.version)?;
    let is_by_id = context.version >= BY_TOPIC_ID;
    let within = Some((transactional_id.as_str(), producer));
    let by = OffsetCommitter {
        identity: identity(&plain),
        within,
        knows_member_epochs: is_by_id,
    };
    let known_code = |code| match code {
        ErrorCode::ProducerFenced => ErrorCode::InvalidProducerEpoch,
        ErrorCode::InvalidTxnState if context.version >= WITH_ABORTABLE => {
            ErrorCode::TransactionAbortable
        }
        code => code,
    };
    let topics = commit(context, &plain, is_by_id, |state, commits| {
        if plain.group_id.is_empty() {
            return Err(ErrorCode::InvalidGroupId);
        }
        if context.version >= ADDS_ITS_GROUP {
            state
                .add_group(&transactional_id, producer, &plain.group_id)
                .map_err(known_code)?;
        }
        let results = state.commit_offsets(&plain.group_id, &by, commits, &context.broker.topics);
        Ok(results
            .into_iter()
            .map(|result| result.map_err(known_code))
            .collect())
    });
    if is_by_id {
        return reply_by_topic_id(context, &topics);
    }
    let response = TxnOffsetCommitResponse::default()
        .with_topics(topics.into_iter().map(from_plain).collect());
    encode(context.correlation_id, context.version, &response).map(Reply::Now)
}

fn as_plain(topic: TxnOffsetCommitRequestTopic) -> OffsetCommitRequestTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_committed_metadata(partition.committed_metadata)
    });
    OffsetCommitRequestTopic::default()
        .with_name(topic.name)
        .with_partitions(partitions.collect())
}

fn from_plain(topic: OffsetCommitResponseTopic) -> TxnOffsetCommitResponseTopic {
    let partitions = topic.partitions.iter().map(|partition| {
        TxnOffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(partition.error_code)
    });
    TxnOffsetCommitResponseTopic::default()
        .with_partitions(partitions.collect())
        .with_name(topic.name)
}
