//! Metadata: a cluster's brokers, and the id and leaders of its topics.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use offtake_core::NO_EPOCH;
use offtake_wire::DecodeError;

use super::{Api, Reader, Request, Writer};
use crate::settings::Address;

pub(crate) type TopicId = [u8; 16];
/// What brokers before Kafka 2.8 have.
pub(crate) const NO_TOPIC_ID: TopicId = [0; 16];

/// It never creates a topic.
pub(crate) struct MetadataRequest {
    /// `None` is all of them.
    pub topics: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Metadata {
    /// Empty if the cluster has none.
    pub cluster_id: String,
    pub(crate) brokers: BTreeMap<i32, Address>,
    pub topics: BTreeMap<String, TopicMetadata>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicMetadata {
    pub error_code: i16,
    pub(crate) id: TopicId,
    /// By partition.
    pub(crate) leaders: BTreeMap<i32, Option<Leader>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Leader {
    pub broker: i32,
    pub epoch: i32,
}

impl Metadata {
    pub(crate) fn narrowed_to(&self, names: &[String]) -> Self {
        let topic = |name: &String| Some((name.clone(), self.topics.get(name)?.clone()));
        Self {
            cluster_id: self.cluster_id.clone(),
            brokers: self.brokers.clone(),
            topics: names.iter().filter_map(topic).collect(),
        }
    }
}

impl TopicMetadata {
    /// As Kafka's tools print it. Empty if the broker has none.
    pub fn id(&self) -> String {
        if self.id == NO_TOPIC_ID {
            String::new()
        } else {
            BASE64_URL_SAFE_NO_PAD.encode(self.id)
        }
    }

    pub fn partitions(&self) -> i32 {
        self.leaders.len() as i32
    }

    pub(crate) fn leader(&self, partition: i32) -> Option<Leader> {
        *self.leaders.get(&partition)?
    }
}

impl Request for MetadataRequest {
    const API: Api = Api {
        name: "Metadata",
        key: 3,
        min_version: 4,
        max_version: 12,
        first_flexible: 9,
    };
    type Response = Metadata;

    fn encode(&self, body: &mut Writer) {
        match &self.topics {
            None => body.null_array(),
            Some(names) => body.structures(names, |topic, name| {
                if topic.version >= 10 {
                    topic.bytes.extend(NO_TOPIC_ID);
                }
                topic.string(name);
            }),
        }
        let (creates_topics, lists_operations) = (false, false);
        body.boolean(creates_topics);
        if (8..=10).contains(&body.version) {
            body.boolean(lists_operations);
        }
        if body.version >= 8 {
            body.boolean(lists_operations);
        }
    }

    fn decode(body: &mut Reader<'_>) -> Result<Metadata, DecodeError> {
        let _throttle_ms = body.wire.int32()?;
        let brokers = body.structures(|broker| {
            let (id, host) = (broker.wire.int32()?, broker.string()?);
            let port = broker.wire.int32()?.try_into().unwrap_or(0);
            let _rack = broker.string()?;
            Ok((id, Address { host, port }))
        })?;
        let cluster_id = body.string()?;
        let _controller = body.wire.int32()?;
        Ok(Metadata {
            cluster_id,
            brokers: brokers.into_iter().collect(),
            topics: body.structures(read_topic)?.into_iter().collect(),
        })
    }
}

fn read_topic(topic: &mut Reader<'_>) -> Result<(String, TopicMetadata), DecodeError> {
    let (error_code, name) = (topic.wire.int16()?, topic.string()?);
    let id = if topic.version >= 10 {
        topic.wire.fixed()?
    } else {
        NO_TOPIC_ID
    };
    let _is_internal = topic.wire.boolean()?;
    let leaders = topic.structures(read_partition)?.into_iter().collect();
    if topic.version >= 8 {
        let _operations = topic.wire.int32()?;
    }
    let metadata = TopicMetadata {
        error_code,
        id,
        leaders,
    };
    Ok((name, metadata))
}

fn read_partition(partition: &mut Reader<'_>) -> Result<(i32, Option<Leader>), DecodeError> {
    // Of a missing replica, say. Only the leader matters here.
    let _error_code = partition.wire.int16()?;
    let (number, broker) = (partition.wire.int32()?, partition.wire.int32()?);
    let epoch = if partition.version >= 7 {
        partition.wire.int32()?
    } else {
        NO_EPOCH
    };
    // The replicas, those in sync, and those that are offline.
    let lists = if partition.version >= 5 { 3 } else { 2 };
    for _ in 0..lists {
        partition.skip_int32s()?;
    }
    Ok((number, (broker >= 0).then_some(Leader { broker, epoch })))
}
