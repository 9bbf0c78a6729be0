//! The two ways to share partitions among members.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashSet};

use super::catalog::{PartitionId, Partitions, TopicId, TopicMetadata};
use super::config::Assignor;
use super::member::ConsumerMember;

type TopicsById = BTreeMap<TopicId, TopicMetadata>;

impl Assignor {
    /// A target for each member, in their order. Every partition with a subscriber is in exactly
    /// one.
    pub(super) fn assign(
        self,
        members: &[&ConsumerMember],
        topics: &TopicsById,
    ) -> Vec<Partitions> {
        match self {
            Self::Uniform => {
                let mut targets = still_valid(members, topics);
                assign_unowned(&mut targets, members, topics);
                loop {
                    let moves = balance(&mut targets, members);
                    if moves == 0 {
                        break;
                    }
                }
                targets
            }
            Self::Range => ranges(members, topics),
        }
    }
}

/// Their places in `members`.
fn subscribers(members: &[&ConsumerMember], topic: &TopicId) -> Vec<usize> {
    (0..members.len())
        .filter(|place| members[*place].topics.contains(topic))
        .collect()
}

fn ranges(members: &[&ConsumerMember], topics: &TopicsById) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); members.len()];
    for (topic, topic_metadata) in topics {
        let mut subscribed = subscribers(members, topic);
        // Static members come first, by instance id, so that a restart changes nobody's run.
        subscribed.sort_by_key(|place| {
            let instance_id = &members[*place].metadata.instance_id;
            (instance_id.is_none(), instance_id)
        });
        let mut indexes = 0..topic_metadata.partitions;
        for (rank, place) in subscribed.iter().enumerate() {
            let share = indexes.len().div_ceil(subscribed.len() - rank);
            targets[*place].extend(indexes.by_ref().take(share).map(|index| (*topic, index)));
        }
    }
    targets
}

fn still_valid(members: &[&ConsumerMember], topics: &TopicsById) -> Vec<Partitions> {
    let exists = |(topic, index): &PartitionId| {
        topics
            .get(topic)
            .is_some_and(|s| (0..s.partitions).contains(index))
    };
    let kept = |member: &&ConsumerMember| {
        let earlier = member.assignment.target.iter().copied();
        earlier
            .filter(|partition| member.topics.contains(&partition.0) && exists(partition))
            .collect()
    };
    members.iter().map(kept).collect()
}

/// Gives each partition that has no member to the subscriber with the fewest.
fn assign_unowned(targets: &mut [Partitions], members: &[&ConsumerMember], topics: &TopicsById) {
    let taken: HashSet<PartitionId> = targets.iter().flatten().copied().collect();
    let mut topics: Vec<_> = topics
        .iter()
        .map(|(topic, topic_metadata)| (subscribers(members, topic), topic, topic_metadata))
        .collect();
    // The topics with more choice come later, and can make up for the others.
    topics.sort_by_key(|(subscribed, _, topic_metadata)| (subscribed.len(), &topic_metadata.name));
    for (subscribed, topic, topic_metadata) in topics {
        let mut lightest: BinaryHeap<_> = subscribed
            .iter()
            .map(|place| Reverse((targets[*place].len(), *place)))
            .collect();
        for partition in (0..topic_metadata.partitions)
            .map(|index| (*topic, index))
            .filter(|p| !taken.contains(p))
        {
            if let Some(Reverse((load, place))) = lightest.pop() {
                targets[place].insert(partition);
                lightest.push(Reverse((load + 1, place)));
            }
        }
    }
}

/// Moves partitions from the fullest members to ones with at least two fewer, and counts the moves.
/// Each lowers the sum of the squared loads, so they come to an end.
fn balance(targets: &mut [Partitions], members: &[&ConsumerMember]) -> usize {
    let mut by_load: BTreeSet<(usize, usize)> =
        targets.iter().map(BTreeSet::len).zip(0..).collect();
    let mut moves = 0;
    // A member that can give nothing drops out until the next call.
    while let Some((load, donor)) = by_load.pop_last() {
        let mut lighter = by_load
            .iter()
            .copied()
            .take_while(|(less, _)| less + 1 < load);
        let found = lighter.find_map(|(less, receiver)| {
            Some((
                less,
                receiver,
                last_for(&targets[donor], members[receiver])?,
            ))
        });
        if let Some((less, receiver, partition)) = found {
            targets[donor].remove(&partition);
            targets[receiver].insert(partition);
            by_load.remove(&(less, receiver));
            by_load.extend([(less + 1, receiver), (load - 1, donor)]);
            moves += 1;
        }
    }
    moves
}

/// The last of `partitions` whose topic `taker` subscribes to. It steps over whole topics.
fn last_for(partitions: &Partitions, receiver: &ConsumerMember) -> Option<PartitionId> {
    let mut candidate = *partitions.last()?;
    while !receiver.topics.contains(&candidate.0) {
        candidate = *partitions.range(..(candidate.0, i32::MIN)).next_back()?;
    }
    Some(candidate)
}
