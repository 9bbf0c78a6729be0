//! OffsetCommit: answered once the offsets are durable.

use bytes::Bytes;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::newest_versions::{self, BodyReader};
use crate::api::context::encode;
use crate::api::prelude::*;
use crate::api::route::{Reply, decode};
use crate::coordinator::CoordinatorState;
use crate::coordinator::classic_group::MemberIdentity;
use crate::coordinator::offsets::{OffsetCommit, OffsetCommitter, PartitionResults, TopicRef};
use crate::wire::ServeError;

pub(super) const ROUTE: ApiRoute = ApiRoute {
    decodes: |body, version| read(body, version).is_ok(),
    ..ApiRoute::custom::<OffsetCommitRequest>(
        2..=10,
        &[
            Text,
            Fixed(4),
            Text,
            Since(7, &Text),
            Until(4, &Fixed(8)),
            Structs(&[
                Until(9, &Text),
                Since(10, &Fixed(16)),
                Structs(&[Fixed(12), Since(6, &Fixed(4)), Text]),
            ]),
        ],
        serve,
    )
};

const WITH_MEMBER_EPOCHS: i16 = 9;
const BY_TOPIC_ID: i16 = 10;

fn read(body: Bytes, version: i16) -> Result<OffsetCommitRequest, ServeError> {
    if version < BY_TOPIC_ID {
        return decode(body, version);
    }
    let mut reader = BodyReader(body);
    let group_id = reader.text()?;
    Ok(read_by_topic_id(&mut reader)?.with_group_id(group_id.into()))
}

/// From the member's epoch on, which TxnOffsetCommit has too.
pub(super) fn read_by_topic_id(reader: &mut BodyReader) -> Result<OffsetCommitRequest, ServeError> {
    let topic = |reader: &mut BodyReader| {
        let topic = OffsetCommitRequestTopic::default()
            .with_topic_id(reader.uuid()?)
            .with_partitions(reader.list(|reader| reader.structure(BY_TOPIC_ID - 1))?);
        reader.end(topic)
    };
    let request = OffsetCommitRequest::default()
        .with_generation_id_or_member_epoch(reader.int32()?)
        .with_member_id(reader.text()?)
        .with_group_instance_id(reader.nullable_text()?)
        .with_topics(reader.list(topic)?);
    reader.end(request)
}

pub(super) fn reply_by_topic_id(
    context: &RequestContext,
    topics: &[OffsetCommitResponseTopic],
) -> Result<Reply, ServeError> {
    newest_versions::reply(context, topics, |writer, topic| {
        writer.topic(topic.topic_id, &topic.partitions, BY_TOPIC_ID - 1)
    })
}

fn serve(body: Bytes, context: &RequestContext) -> Result<Reply, ServeError> {
    let request = read(body, context.version)?;
    let by = OffsetCommitter {
        identity: identity(&request),
        within: None,
        knows_member_epochs: context.version >= WITH_MEMBER_EPOCHS,
    };
    let is_by_id = context.version >= BY_TOPIC_ID;
    let topics = commit(context, &request, is_by_id, |state, commits| {
        Ok(state.commit_offsets(&request.group_id, &by, commits, &context.broker.topics))
    });
    if is_by_id {
        return reply_by_topic_id(context, &topics);
    }
    encode(
        context.correlation_id,
        context.version,
        &OffsetCommitResponse::default().with_topics(topics),
    )
    .map(Reply::Now)
}

pub(super) fn identity(request: &OffsetCommitRequest) -> MemberIdentity<'_> {
    MemberIdentity::new(
        &request.member_id,
        request.group_instance_id.as_deref(),
        request.generation_id_or_member_epoch,
    )
}

/// Hands the request's offsets to `store`, and answers for each partition.
pub(super) fn commit(
    context: &RequestContext,
    request: &OffsetCommitRequest,
    is_by_id: bool,
    store: impl FnOnce(&mut CoordinatorState, &[OffsetCommit]) -> Result<PartitionResults, ErrorCode>,
) -> Vec<OffsetCommitResponseTopic> {
    let mut commits = Vec::new();
    for topic in &request.topics {
        let named = if is_by_id {
            TopicRef::Id(topic.topic_id)
        } else {
            TopicRef::Name(&topic.name)
        };
        commits.extend(topic.partitions.iter().map(|p| {
            let metadata = p.committed_metadata.as_deref();
            OffsetCommit::new(
                named,
                p.partition_index,
                p.committed_offset,
                p.committed_leader_epoch,
                metadata,
            )
        }));
    }
    let mut next_code = error_codes(
        context
            .broker
            .coordinator
            .run(|state| store(state, &commits)),
    );
    let mut answer = |partition: &OffsetCommitRequestPartition| {
        OffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(next_code())
    };
    let topics = request.topics.iter().map(|topic| {
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(topic.partitions.iter().map(&mut answer).collect())
    });
    topics.collect()
}

/// Gives each partition's code in turn. A failure of the whole request is every partition's.
pub(super) fn error_codes(results: Result<PartitionResults, ErrorCode>) -> impl FnMut() -> i16 {
    let overall = results.error_code();
    let mut each = results.unwrap_or_default().into_iter();
    move || each.next().map_or(overall, |result| result.error_code())
}
