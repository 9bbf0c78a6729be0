//! The subscriptions and assignments that classic consumers wrap in their requests.
//!
//! The protocol library would allocate whatever a length in them claims, so they are read here.
//! Later versions only add fields at the end.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};

use super::catalog::{Partitions, TopicCatalog, TopicId, TopicMetadata};

pub(super) struct Subscription {
    pub topic_names: BTreeSet<String>,
    /// A member that gives up everything before it joins says none.
    pub owned: Partitions,
    pub rack_id: Option<String>,
}

impl Subscription {
    pub fn read(mut bytes: &[u8], catalog: &TopicCatalog) -> Option<Self> {
        let rest = &mut bytes;
        let version = rest.try_get_i16().ok()?;
        let topic_names = (0..rest.try_get_i32().ok()?)
            .map(|_| text(rest))
            .collect::<Option<_>>()?;
        user_data(rest)?;
        let owned = if version >= 1 {
            partitions(rest, catalog)?
        } else {
            Partitions::new()
        };
        // The generation comes between.
        let rack_id = if version >= 3 {
            rest.get(4..).and_then(|mut rest| text(&mut rest))
        } else {
            None
        };
        Some(Self {
            topic_names,
            owned,
            rack_id: rack_id.filter(|rack_id| !rack_id.is_empty()),
        })
    }
}

#[derive(Default)]
pub(super) struct Assignment {
    pub partitions: Partitions,
    /// Only the client's own assignor knows what such data means.
    pub has_user_data: bool,
}

impl Assignment {
    pub fn read(bytes: &[u8], catalog: &TopicCatalog) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self::default());
        }
        let rest = &mut bytes.get(2..)?;
        Some(Self {
            partitions: partitions(rest, catalog)?,
            has_user_data: !user_data(rest)?.is_empty(),
        })
    }
}

/// In version 0, which every client reads and no later one adds to.
pub(super) fn write_assignment(
    partitions: &Partitions,
    topics: &BTreeMap<TopicId, TopicMetadata>,
) -> Vec<u8> {
    let mut by_name = BTreeMap::<&str, Vec<i32>>::new();
    for (topic, index) in partitions {
        if let Some(topic_metadata) = topics.get(topic) {
            by_name
                .entry(&topic_metadata.name)
                .or_default()
                .push(*index);
        }
    }
    let mut bytes = Vec::new();
    bytes.put_i16(0);
    bytes.put_i32(by_name.len() as i32);
    for (name, indexes) in by_name {
        bytes.put_i16(name.len() as i16);
        bytes.put_slice(name.as_bytes());
        bytes.put_i32(indexes.len() as i32);
        for index in indexes {
            bytes.put_i32(index);
        }
    }
    let no_user_data = -1;
    bytes.put_i32(no_user_data);
    bytes
}

/// A null reads as empty.
fn text(rest: &mut &[u8]) -> Option<String> {
    let length = rest.try_get_i16().ok()?.max(0) as usize;
    Some(String::from_utf8_lossy(rest.split_off(..length)?).into_owned())
}

fn user_data<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_i32().ok()?.max(0) as usize;
    rest.split_off(..length)
}

/// Leaves out those that do not exist.
fn partitions(rest: &mut &[u8], catalog: &TopicCatalog) -> Option<Partitions> {
    let mut partitions = Partitions::new();
    for _ in 0..rest.try_get_i32().ok()? {
        let name = text(rest)?;
        for _ in 0..rest.try_get_i32().ok()? {
            let index = rest.try_get_i32().ok()?;
            if let Some(partition) = catalog.partition(&name, index) {
                partitions.insert(partition);
            }
        }
    }
    Some(partitions)
}
