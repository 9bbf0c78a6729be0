//! ConsumerGroupHeartbeat: all that a member says under the consumer protocol.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use uuid::Uuid;

use crate::api::prelude::*;
use crate::coordinator::consumer_group::{
    Assignor, Heartbeat, JOIN_EPOCH, PartitionId, Partitions, STATIC_LEAVE_EPOCH,
};
use crate::coordinator::group_settings::offered_assignors;
use crate::pattern;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<ConsumerGroupHeartbeatRequest>(
    0..=1,
    &[
        Text,
        Text,
        Fixed(4),
        Text,
        Text,
        Fixed(4),
        Texts,
        Since(1, &Text),
        Text,
        Structs(&[Fixed(16), Int32s]),
    ],
);

/// Before this version the broker makes a joining member's id up.
const WITH_OWN_ID: i16 = 1;
const UNCHANGED_TIMEOUT: i32 = -1;

impl RequestHandler for ConsumerGroupHeartbeatRequest {
    fn handle(self, context: &RequestContext) -> ConsumerGroupHeartbeatResponse {
        let result = read(&self, context).and_then(|heartbeat| {
            let topics = &context.broker.topics;
            let reply = context
                .broker
                .coordinator
                .run(|state| Ok(state.consumer_heartbeat(&self.group_id, &heartbeat, topics)));
            Ok((heartbeat.member_id, reply??))
        });
        let response = ConsumerGroupHeartbeatResponse::default()
            .with_error_code(result.error_code())
            .with_error_message(result.error_message());
        let Ok((member_id, reply)) = result else {
            return response;
        };
        response
            .with_member_id(Some(member_id.into()))
            .with_member_epoch(reply.epoch)
            .with_heartbeat_interval_ms(reply.heartbeat_interval_ms)
            .with_assignment(reply.assigned.as_ref().map(assignment))
    }
}

fn read(
    request: &ConsumerGroupHeartbeatRequest,
    context: &RequestContext,
) -> Result<Heartbeat, ApiError> {
    if let Some(problem) = problem_with(request, context.version) {
        return Err(ApiError::new(ErrorCode::InvalidRequest, problem));
    }
    let assignor = request
        .server_assignor
        .as_deref()
        .map(|name| offered(name, context))
        .transpose()?;
    request
        .subscribed_topic_regex
        .as_deref()
        .map(pattern::compile)
        .transpose()?;
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let partitions = topics.iter().flat_map(|t| {
            t.partitions
                .iter()
                .map(|index| (t.topic_id.as_u128(), *index))
        });
        partitions.collect()
    });
    let names = request.subscribed_topic_names.as_ref();
    Ok(Heartbeat {
        member_id: match request.member_id.as_str() {
            "" => URL_SAFE_NO_PAD.encode(Uuid::new_v4()),
            own => own.to_owned(),
        },
        epoch: request.member_epoch,
        client_id: context.client_id.to_owned(),
        client_host: context.client_host(),
        instance_id: request.instance_id.as_deref().map(str::to_owned),
        rack_id: request.rack_id.as_deref().map(str::to_owned),
        rebalance_timeout_ms: Some(request.rebalance_timeout_ms)
            .filter(|ms| *ms != UNCHANGED_TIMEOUT),
        topic_names: names.map(|names| names.iter().map(|name| name.to_string()).collect()),
        topic_regex: request.subscribed_topic_regex.as_deref().map(str::to_owned),
        assignor,
        owned,
    })
}

fn problem_with(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Option<&'static str> {
    let is_blank = |text: &str| text.trim().is_empty();
    let epoch = request.member_epoch;
    let is_joining = request.member_epoch == JOIN_EPOCH;
    let has_subscription =
        request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
    let problems = [
        (
            is_blank(&request.member_id) && (version >= WITH_OWN_ID || !is_joining),
            "the member id is empty",
        ),
        (is_blank(&request.group_id), "the group id is empty"),
        (
            request.instance_id.as_deref().is_some_and(is_blank),
            "the instance id is empty; send null for none",
        ),
        (
            request.rack_id.as_deref().is_some_and(is_blank),
            "the rack id is empty; send null for none",
        ),
        (
            is_joining && request.rebalance_timeout_ms == UNCHANGED_TIMEOUT,
            "joining needs a rebalance timeout",
        ),
        (
            is_joining && !owns_nothing,
            "joining needs an empty list of owned partitions",
        ),
        (
            is_joining && !has_subscription,
            "joining needs topic names or a regular expression",
        ),
        (
            epoch == STATIC_LEAVE_EPOCH && request.instance_id.is_none(),
            "member epoch -2 needs an instance id",
        ),
        (epoch < STATIC_LEAVE_EPOCH, "a member epoch is at least -2"),
    ];
    problems
        .into_iter()
        .find_map(|(applies, problem)| applies.then_some(problem))
}

fn offered(name: &str, context: &RequestContext) -> Result<Assignor, ApiError> {
    let offered = offered_assignors(&context.broker.settings);
    Assignor::named(name)
        .filter(|assignor| offered.contains(assignor))
        .ok_or_else(|| {
            let names = offered
                .iter()
                .map(|assignor| assignor.name())
                .collect::<Vec<_>>()
                .join(" or ");
            ApiError::new(
                ErrorCode::UnsupportedAssignor,
                format!("group.remote.assignor must be {names}, not {name}"),
            )
        })
}

fn assignment(partitions: &Partitions) -> Assignment {
    let topics = by_topic(partitions.iter()).map(|(id, indexes)| {
        TopicPartitions::default()
            .with_topic_id(id)
            .with_partitions(indexes)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}

pub(super) fn by_topic<'a>(
    partitions: impl Iterator<Item = &'a PartitionId>,
) -> impl Iterator<Item = (Uuid, Vec<i32>)> {
    let mut topics = BTreeMap::<Uuid, Vec<i32>>::new();
    for (topic, index) in partitions {
        topics
            .entry(Uuid::from_u128(*topic))
            .or_default()
            .push(*index);
    }
    topics.into_iter()
}
