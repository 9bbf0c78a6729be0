//! Consumer groups: their members, their offsets and their lag. Nothing here joins one.

use std::collections::{BTreeMap, BTreeSet};

use offtake_core::text::printable;
use offtake_core::{FatalError, Partition};
use offtake_kafka::Admin;
use serde::Serialize;

/// Also the JSON output of `group describe`.
#[derive(Serialize)]
pub struct Group {
    pub name: String,
    /// Kafka's word, such as `Stable` or `Empty`.
    pub state: String,
    /// Of the partitions that have an offset. `None` if none has, or the end of one is unknown.
    pub lag: Option<i64>,
    pub members: Vec<Member>,
    /// Those that have an offset or a member.
    pub partitions: Vec<GroupPartition>,
}

#[derive(Serialize)]
pub struct Member {
    pub member_id: String,
    pub client_id: String,
    pub host: String,
    pub partitions: Vec<Partition>,
}

#[derive(Serialize)]
pub struct GroupPartition {
    #[serde(flatten)]
    pub partition: Partition,
    /// The next to read, if one is committed.
    pub offset: Option<i64>,
    /// The last stable offset, if Kafka gives it.
    pub end: Option<i64>,
    pub lag: Option<i64>,
    pub member_id: Option<String>,
    pub client_id: Option<String>,
}

impl Group {
    pub fn topics(&self) -> BTreeSet<&str> {
        let partitions = self.partitions.iter();
        partitions.map(|it| it.partition.topic.as_str()).collect()
    }
}

/// The groups by name, and why any are lacking.
pub fn list(admin: &Admin) -> Result<(Vec<Group>, Vec<FatalError>), FatalError> {
    admin.greet()?;
    let mut listing = admin.list_groups()?;
    listing.names.sort();
    let lacking = |why: &String| {
        FatalError::failed(printable(&format!("a broker's groups are lacking: {why}")))
    };
    let (mut groups, mut errors) = (
        Vec::new(),
        Vec::from_iter(listing.errors.iter().map(lacking)),
    );
    for name in &listing.names {
        match look_up(admin, name) {
            Ok(group) => groups.extend(group),
            Err(error) => errors.push(FatalError::failed(printable(&format!(
                "cannot describe group {name}: {error}"
            )))),
        }
    }
    Ok((groups, errors))
}

pub fn describe(admin: &Admin, name: &str) -> Result<Group, FatalError> {
    admin.greet()?;
    look_up(admin, name)?.ok_or_else(|| {
        FatalError::failed(printable(&format!(
            "Kafka has no group {name}. `offtake group list` shows those that it has"
        )))
    })
}

/// `None` if there is no such group.
fn look_up(admin: &Admin, name: &str) -> Result<Option<Group>, FatalError> {
    let description = admin.describe_group(name)?;
    let offsets = admin.offsets_of_group(name)?;
    if matches!(&*description.state, "" | "Dead") && offsets.is_empty() {
        return Ok(None);
    }
    let mut members = Vec::new();
    for member in description.members {
        members.push(Member {
            member_id: member.member_id,
            client_id: member.client_id,
            host: member.host.trim_start_matches('/').to_owned(),
            partitions: member.partitions,
        });
    }
    members.sort_by(|one, other| one.member_id.cmp(&other.member_id));
    let mut readers: BTreeMap<_, Option<&Member>> = offsets.keys().map(|it| (it, None)).collect();
    for member in &members {
        readers.extend(member.partitions.iter().map(|it| (it, Some(member))));
    }
    let ends = ends(admin, &Vec::from_iter(readers.keys().copied().cloned()));
    let line = |(partition, reader): (&Partition, Option<&Member>)| {
        let (offset, end) = (offsets.get(partition), ends.get(partition));
        GroupPartition {
            partition: partition.clone(),
            offset: offset.copied(),
            end: end.copied(),
            lag: offset.zip(end).map(|(offset, end)| (end - offset).max(0)),
            member_id: reader.map(|member| member.member_id.clone()),
            client_id: reader.map(|member| member.client_id.clone()),
        }
    };
    let partitions: Vec<_> = readers.into_iter().map(line).collect();
    let committed = partitions.iter().filter(|line| line.offset.is_some());
    let lag: Option<i64> = committed.map(|line| line.lag).sum();
    Ok(Some(Group {
        name: name.to_owned(),
        state: description.state,
        lag: lag.filter(|_| !offsets.is_empty()),
        members,
        partitions,
    }))
}

/// A topic at a time, so that one which may not be read hides no other. `partitions` are sorted.
fn ends(admin: &Admin, partitions: &[Partition]) -> BTreeMap<Partition, i64> {
    let mut ends = BTreeMap::new();
    for topic in partitions.chunk_by(|one, next| one.topic == next.topic) {
        match admin.ends(topic) {
            Ok(found) => ends.extend(found),
            Err(error) => tracing::warn!(
                "the lag in topic {} is unknown: {}",
                printable(&topic[0].topic),
                FatalError::from(error)
            ),
        }
    }
    ends
}
