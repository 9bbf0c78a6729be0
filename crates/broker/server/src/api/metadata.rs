//! Metadata: this node and its topics, which are created on first use if both sides allow it.

use std::sync::Arc;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::operations::{ON_CLUSTER, ON_TOPIC, if_asked};
use super::prelude::*;
use crate::broker::{BrokerState, NODE_ID};
use crate::settings::Overrides;
use crate::topics::{HostedTopic, TopicDefinition, check_name};

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<MetadataRequest>(
    0..=13,
    &[
        Structs(&[Since(10, &Fixed(16)), Text]),
        Since(4, &Fixed(1)),
        Since(8, &Until(10, &Fixed(1))),
        Since(8, &Fixed(1)),
    ],
);

impl RequestHandler for MetadataRequest {
    fn handle(self, context: &RequestContext) -> MetadataResponse {
        let broker = context.broker;
        let may_create =
            self.allow_auto_topic_creation && broker.settings.get("auto.create.topics.enable");
        // Version 0 has no null, and asks for every topic with an empty list.
        let mut topics: Vec<_> = match self
            .topics
            .filter(|wanted| context.version > 0 || !wanted.is_empty())
        {
            None => broker
                .topics
                .all()
                .iter()
                .map(|topic| describe(topic))
                .collect(),
            Some(wanted) => distinct(wanted, |topic| {
                name_of(topic).cloned().ok_or(topic.topic_id)
            })
            .map(|wanted| match find(broker, &wanted, may_create) {
                Ok(topic) => describe(&topic),
                Err(error) => MetadataResponseTopic::default()
                    .with_error_code(error.code.code())
                    .with_name(
                        wanted
                            .name
                            .or((context.version < 12).then(Default::default)),
                    )
                    .with_topic_id(wanted.topic_id),
            })
            .collect(),
        };
        for topic in &mut topics {
            topic.topic_authorized_operations =
                if_asked(self.include_topic_authorized_operations, ON_TOPIC);
        }
        let (host, port) = context.advertised();
        let node = MetadataResponseBroker::default()
            .with_node_id(NODE_ID.into())
            .with_host(host)
            .with_port(port);
        MetadataResponse::default()
            .with_brokers(vec![node])
            .with_cluster_id(Some(text(&broker.cluster_id)))
            .with_controller_id(NODE_ID.into())
            .with_topics(topics)
            .with_cluster_authorized_operations(if_asked(
                self.include_cluster_authorized_operations,
                ON_CLUSTER,
            ))
    }
}

/// Asking by id, Java sends an empty name rather than none.
fn name_of(wanted: &MetadataRequestTopic) -> Option<&StrBytes> {
    wanted
        .name
        .as_deref()
        .filter(|name| !name.is_empty() || wanted.topic_id.is_nil())
}

fn find(
    broker: &BrokerState,
    wanted: &MetadataRequestTopic,
    may_create: bool,
) -> Result<Arc<HostedTopic>, ApiError> {
    let Some(name) = name_of(wanted) else {
        return Ok(broker.topics.get_by_id(wanted.topic_id)?);
    };
    check_name(name)?;
    if may_create && broker.topics.get(name).is_err() {
        let definition = TopicDefinition {
            partitions: broker.settings.get("num.partitions"),
            overrides: Overrides::new(),
        };
        // Another client may have won the race. Any other failure shows as an unknown topic.
        broker.topics.create(name, definition, false).ok();
    }
    Ok(broker.topics.get(name)?)
}

fn describe(topic: &HostedTopic) -> MetadataResponseTopic {
    let partitions = (0..).zip(&topic.partitions).map(|(index, partition)| {
        let epoch = partition.with(|log| Ok(log.leader_epoch()));
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_error_code(epoch.error_code())
            .with_leader_id(NODE_ID.into())
            .with_leader_epoch(epoch.unwrap_or(-1))
            .with_replica_nodes(vec![NODE_ID.into()])
            .with_isr_nodes(vec![NODE_ID.into()])
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name)))
        .with_topic_id(topic.id)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}
