//! What Kafka can tell of where to read: the group's offsets and members, and each log's id, start and end.

use std::collections::BTreeMap;

use offtake_core::text::printable;
use offtake_core::{Partition, Store};
use offtake_engine::start::{CommittedBy, Group, GroupMember, Log};
use offtake_engine::{ConnectorError, Outcome};

use crate::cluster::TIMEOUT;
use crate::ffi::{Client, Code, MemberOutline, OffsetQuery};
use crate::properties::own_name;
use crate::{Cluster, KafkaSource};

pub(crate) fn members(cluster: &Cluster, group: &str) -> Outcome<Vec<MemberOutline>> {
    // After an outage, a client that has asked before may wait for ever for the coordinator that it remembers.
    let client = Client::new(&cluster.config)?;
    match cluster.ride_out(|| client.describe_group(group, TIMEOUT, &cluster.stop), |_| None) {
        Ok(outline) => Ok(outline.members),
        Err(error) if error.code == Code::RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND => Ok(Vec::new()),
        Err(error) if error.code == Code::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED => {
            Err(ConnectorError::Retry(crate::admin::denial("Read", "group", group)))
        }
        Err(error) => Err(cluster.connector_error(error)),
    }
}

pub(crate) fn describe_member(group: &str, member: &MemberOutline) -> String {
    let host = member.host.trim_start_matches('/');
    printable(&format!("group {group} has another consumer, client `{}` on {host}", member.client_id))
}

impl KafkaSource {
    pub(crate) fn group_evidence(&self, partitions: &[Partition]) -> Outcome<Group> {
        let Some(group) = self.group_offsets() else { return Ok(Group::default()) };
        // Members first, since one that leaves commits before it does. Where the offsets are the positions, others may
        // share them.
        let other_members = if self.store == Store::Sink { self.other_members(&group.group)? } else { Vec::new() };
        let mut offsets = group.evidence(partitions)?;
        if self.store == Store::Broker {
            offsets.retain(|_, offset| matches!(offset.committed_by, CommittedBy::OwnCopy { .. }));
        }
        Ok(Group { name: group.group, offsets, other_members })
    }

    fn other_members(&self, group: &str) -> Outcome<Vec<GroupMember>> {
        let (own, users_id) = (own_name(&self.pipeline), self.settings.properties.get("client.id"));
        let others = members(self.cluster(), group)?.into_iter().filter(|member| !member.client_id.ends_with(&own));
        let describe = |member: MemberOutline| GroupMember {
            may_be_instance: users_id.is_some_and(|id| id.0 == member.client_id),
            description: describe_member(group, &member),
            topics: member.topics,
        };
        Ok(others.map(describe).collect())
    }

    pub(crate) fn log_evidence(&self, partitions: &[Partition]) -> Outcome<BTreeMap<Partition, Log>> {
        let starts = self.cluster().offsets(partitions, OffsetQuery::Earliest)?;
        let ends = self.cluster().offsets(partitions, OffsetQuery::HighWatermark)?;
        let log = |partition: &Partition| {
            let ids = self.layout.position(partition, 0);
            let (start, end) = (starts[partition], ends[partition]);
            (partition.clone(), Log { cluster_id: ids.cluster_id, topic_id: ids.topic_id, start, end, file: None })
        };
        Ok(partitions.iter().map(log).collect())
    }
}
