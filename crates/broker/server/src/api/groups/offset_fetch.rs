//! OffsetFetch: one group's offsets, or from version 8 those of several.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use super::newest_versions::{self, BodyReader};
use crate::api::context::encode;
use crate::api::prelude::*;
use crate::api::route::{Reply, decode};
use crate::coordinator::offsets::TopicRef;
use crate::coordinator::{CoordinatorState, OffsetAndMetadata};
use crate::wire::ServeError;

pub(super) const ROUTE: ApiRoute = ApiRoute {
    decodes: |body, version| read(body, version).is_ok(),
    ..ApiRoute::custom::<OffsetFetchRequest>(
        1..=10,
        &[
            Until(7, &Text),
            Until(7, &Structs(&[Text, Int32s])),
            Since(
                8,
                &Structs(&[
                    Text,
                    Since(9, &Text),
                    Since(9, &Fixed(4)),
                    Structs(&[Until(9, &Text), Since(10, &Fixed(16)), Int32s]),
                ]),
            ),
            Since(7, &Fixed(1)),
        ],
        serve,
    )
};

const WITH_GROUP_ERROR: i16 = 2;
const SEVERAL_GROUPS: i16 = 8;
const BY_TOPIC_ID: i16 = 10;

/// Gives every version as a list of groups.
fn read(body: Bytes, version: i16) -> Result<OffsetFetchRequest, ServeError> {
    if version >= BY_TOPIC_ID {
        return read_by_topic_id(&mut BodyReader(body));
    }
    let mut request: OffsetFetchRequest = decode(body, version)?;
    if version < SEVERAL_GROUPS {
        let topics = request.topics.take().map(|topics| {
            let topics = topics.into_iter().map(|topic| {
                OffsetFetchRequestTopics::default()
                    .with_name(topic.name)
                    .with_partition_indexes(topic.partition_indexes)
            });
            topics.collect()
        });
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(request.group_id.clone())
            .with_topics(topics);
        request.groups.push(group);
    }
    Ok(request)
}

fn read_by_topic_id(reader: &mut BodyReader) -> Result<OffsetFetchRequest, ServeError> {
    let topic = |reader: &mut BodyReader| {
        let topic = OffsetFetchRequestTopics::default()
            .with_topic_id(reader.uuid()?)
            .with_partition_indexes(reader.list(BodyReader::int32)?);
        reader.end(topic)
    };
    let groups = reader.list(|reader| {
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(reader.text()?.into())
            .with_member_id(reader.nullable_text()?)
            .with_member_epoch(reader.int32()?)
            .with_topics(reader.nullable_list(topic)?);
        reader.end(group)
    })?;
    let request = OffsetFetchRequest::default()
        .with_groups(groups)
        .with_require_stable(reader.fixed()? != [0]);
    reader.end(request)
}

fn serve(body: Bytes, context: &RequestContext) -> Result<Reply, ServeError> {
    let request = read(body, context.version)?;
    let groups = distinct(request.groups, |group| group.group_id.clone());
    let mut groups: Vec<_> = groups
        .map(|group| answer(context, &group, request.require_stable))
        .collect();
    if context.version >= BY_TOPIC_ID {
        return newest_versions::reply(context, &groups, |writer, group| {
            writer.text(&group.group_id);
            writer.list(&group.topics, |writer, topic| {
                writer.topic(topic.topic_id, &topic.partitions, BY_TOPIC_ID - 1)
            })?;
            writer.int16(group.error_code);
            writer.end();
            Ok(())
        });
    }
    let response = if context.version < SEVERAL_GROUPS {
        groups.pop().map(in_old_form).unwrap_or_default()
    } else {
        OffsetFetchResponse::default().with_groups(groups)
    };
    encode(context.correlation_id, context.version, &response).map(Reply::Now)
}

fn answer(
    context: &RequestContext,
    group: &OffsetFetchRequestGroup,
    require_stable: bool,
) -> OffsetFetchResponseGroup {
    let result = context
        .broker
        .coordinator
        .run(|state| fetch(context, state, group, require_stable));
    let response = OffsetFetchResponseGroup::default()
        .with_group_id(group.group_id.clone())
        .with_error_code(result.error_code());
    response.with_topics(match result {
        Ok(topics) => topics,
        Err(code) if context.version < WITH_GROUP_ERROR => asked(context, group)
            .into_iter()
            .map(|(topic, indexes)| listed(topic, indexes, |_| Err(code)))
            .collect(),
        Err(_) => Vec::new(),
    })
}

fn fetch(
    context: &RequestContext,
    state: &CoordinatorState,
    group: &OffsetFetchRequestGroup,
    require_stable: bool,
) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
    let id = group.group_id.as_str();
    let topics = &context.broker.topics;
    let is_from_member = group.member_id.is_some() || group.member_epoch >= 0;
    if let Some(consumers) = state.consumer_group(id)
        && is_from_member
    {
        consumers.check_epoch(
            group.member_id.as_deref().unwrap_or_default(),
            group.member_epoch,
        )?;
    }
    let mut wanted = asked(context, group);
    // No list of topics asks for every partition that the group has an offset for.
    let all = if group.topics.is_none() {
        state.committed_partitions(id, topics)
    } else {
        Vec::new()
    };
    for (name, index) in &all {
        let Ok(topic) = topics.get(name) else {
            continue;
        };
        wanted
            .entry(topic_ref(context, name, topic.id))
            .or_default()
            .insert(*index);
    }
    let found = wanted.into_iter().map(|(topic, indexes)| {
        let name = match topic {
            TopicRef::Name(name) => Ok(name.to_owned()),
            TopicRef::Id(_) => topic.find(topics).map(|topic| topic.name.clone()),
        };
        listed(topic, indexes, |index| {
            state.committed(id, &(name.clone()?, index), require_stable, topics)
        })
    });
    Ok(found.collect())
}

fn topic_ref<'a>(context: &RequestContext, name: &'a str, id: uuid::Uuid) -> TopicRef<'a> {
    if context.version >= BY_TOPIC_ID {
        TopicRef::Id(id)
    } else {
        TopicRef::Name(name)
    }
}

/// Without repeats.
fn asked<'a>(
    context: &RequestContext,
    group: &'a OffsetFetchRequestGroup,
) -> BTreeMap<TopicRef<'a>, BTreeSet<i32>> {
    let mut wanted = BTreeMap::<_, BTreeSet<i32>>::new();
    for topic in group.topics.iter().flatten() {
        wanted
            .entry(topic_ref(context, &topic.name, topic.topic_id))
            .or_default()
            .extend(&topic.partition_indexes);
    }
    wanted
}

fn listed(
    topic: TopicRef,
    indexes: BTreeSet<i32>,
    look_up: impl Fn(i32) -> Result<Option<OffsetAndMetadata>, ErrorCode>,
) -> OffsetFetchResponseTopics {
    let partitions = indexes.into_iter().map(|index| {
        let result = look_up(index);
        let partition = OffsetFetchResponsePartitions::default()
            .with_partition_index(index)
            .with_error_code(result.error_code());
        match result {
            Ok(Some(committed)) => partition
                .with_committed_offset(committed.offset)
                .with_committed_leader_epoch(committed.leader_epoch)
                .with_metadata(Some(committed.metadata.into())),
            _ => partition.with_committed_offset(-1),
        }
    });
    let listed = OffsetFetchResponseTopics::default().with_partitions(partitions.collect());
    match topic {
        TopicRef::Name(name) => listed.with_name(text(name)),
        TopicRef::Id(id) => listed.with_topic_id(id),
    }
}

fn in_old_form(group: OffsetFetchResponseGroup) -> OffsetFetchResponse {
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default()
        .with_error_code(group.error_code)
        .with_topics(topics.collect())
}
