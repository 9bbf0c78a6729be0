//! Who is in a consumer group, so that a pipeline does not take its offsets from under another
//! consumer.

use offtake_core::SourceSettings;
use offtake_core::text::printable;
use offtake_engine::start::GroupMember;
use offtake_engine::{ConnectorError, Outcome};

use crate::acl::missing_acl;
use crate::cluster::Cluster;
use crate::ffi::{Client, Code, GroupDescription, MemberDescription};
use crate::lookup::TIMEOUT;
use crate::properties::own_name;

pub(crate) fn members(cluster: &Cluster, group: &str) -> Outcome<Vec<MemberDescription>> {
    // After an outage, a client that has asked before may wait for ever for the coordinator that it
    // remembers.
    let client = Client::new(&cluster.config)?;
    Ok(describe_group(cluster, &client, group)?.members)
}

/// A group that does not exist has no members, and is `Dead` or has no state.
pub(crate) fn describe_group(
    cluster: &Cluster,
    client: &Client,
    group: &str,
) -> Outcome<GroupDescription> {
    match cluster.retry_transient(
        || client.describe_group(group, TIMEOUT, &cluster.stop),
        |_| None,
    ) {
        Ok(description) => Ok(description),
        Err(error) if error.code == Code::RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND => {
            Ok(GroupDescription::default())
        }
        Err(error) if error.code == Code::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED => {
            Err(ConnectorError::Retry(missing_acl("Read", "group", group)))
        }
        Err(error) => Err(cluster.connector_error(error)),
    }
}

pub(crate) fn describe_member(group: &str, member: &MemberDescription) -> String {
    let host = member.host.trim_start_matches('/');
    printable(&format!(
        "group {group} has another consumer, client `{}` on {host}",
        member.client_id
    ))
}

/// The members of `group` that are not known to be instances of `pipeline`.
pub(crate) fn other_members(
    cluster: &Cluster,
    settings: &SourceSettings,
    pipeline: &str,
    group: &str,
) -> Outcome<Vec<GroupMember>> {
    let own = own_name(pipeline);
    let configured_id = settings.properties.get("client.id");
    let others = members(cluster, group)?
        .into_iter()
        .filter(|member| !member.client_id.ends_with(&own));
    let describe = |member: MemberDescription| GroupMember {
        may_be_instance: configured_id.is_some_and(|id| id.0 == member.client_id),
        description: describe_member(group, &member),
        topics: member.partitions.into_iter().map(|it| it.topic).collect(),
    };
    Ok(others.map(describe).collect())
}
