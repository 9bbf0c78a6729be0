//! The two ways to share partitions among members.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashSet};

use super::catalog::{PartitionId, Partitions, TopicId, TopicShape};
use super::config::Assignor;
use super::member::Member;

type Shapes = BTreeMap<TopicId, TopicShape>;

impl Assignor {
    /// A target for each member, in their order. Every partition with a subscriber is in exactly one.
    pub(super) fn assign(self, members: &[&Member], topics: &Shapes) -> Vec<Partitions> {
        match self {
            Self::Uniform => {
                let mut targets = still_valid(members, topics);
                hand_out_the_rest(&mut targets, members, topics);
                loop {
                    let moves = even_out(&mut targets, members);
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
fn subscribers(members: &[&Member], topic: &TopicId) -> Vec<usize> {
    (0..members.len()).filter(|place| members[*place].topics.contains(topic)).collect()
}

fn ranges(members: &[&Member], topics: &Shapes) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); members.len()];
    for (topic, shape) in topics {
        let mut takers = subscribers(members, topic);
        // Static members come first, by instance id, so that a restart changes nobody's run.
        takers.sort_by_key(|place| {
            let instance_id = &members[*place].profile.instance_id;
            (instance_id.is_none(), instance_id)
        });
        let mut indexes = 0..shape.partitions;
        for (rank, place) in takers.iter().enumerate() {
            let share = indexes.len().div_ceil(takers.len() - rank);
            targets[*place].extend(indexes.by_ref().take(share).map(|index| (*topic, index)));
        }
    }
    targets
}

fn still_valid(members: &[&Member], topics: &Shapes) -> Vec<Partitions> {
    let exists = |(topic, index): &PartitionId| topics.get(topic).is_some_and(|s| (0..s.partitions).contains(index));
    let kept = |member: &&Member| {
        let earlier = member.holding.target.iter().copied();
        earlier.filter(|partition| member.topics.contains(&partition.0) && exists(partition)).collect()
    };
    members.iter().map(kept).collect()
}

/// Gives each partition that has no member to the subscriber with the fewest.
fn hand_out_the_rest(targets: &mut [Partitions], members: &[&Member], topics: &Shapes) {
    let taken: HashSet<PartitionId> = targets.iter().flatten().copied().collect();
    let mut topics: Vec<_> = topics.iter().map(|(topic, shape)| (subscribers(members, topic), topic, shape)).collect();
    // The topics with more choice come later, and can make up for the others.
    topics.sort_by_key(|(takers, _, shape)| (takers.len(), &shape.name));
    for (takers, topic, shape) in topics {
        let mut lightest: BinaryHeap<_> = takers.iter().map(|place| Reverse((targets[*place].len(), *place))).collect();
        for partition in (0..shape.partitions).map(|index| (*topic, index)).filter(|p| !taken.contains(p)) {
            if let Some(Reverse((load, place))) = lightest.pop() {
                targets[place].insert(partition);
                lightest.push(Reverse((load + 1, place)));
            }
        }
    }
}

/// Moves partitions from the fullest members to ones with at least two fewer, and counts the moves.
/// Each lowers the sum of the squared loads, so they come to an end.
fn even_out(targets: &mut [Partitions], members: &[&Member]) -> usize {
    let mut by_load: BTreeSet<(usize, usize)> = targets.iter().map(BTreeSet::len).zip(0..).collect();
    let mut moves = 0;
    // A member that can give nothing drops out until the next call.
    while let Some((load, giver)) = by_load.pop_last() {
        let mut lighter = by_load.iter().copied().take_while(|(less, _)| less + 1 < load);
        let found = lighter.find_map(|(less, taker)| Some((less, taker, last_for(&targets[giver], members[taker])?)));
        if let Some((less, taker, partition)) = found {
            targets[giver].remove(&partition);
            targets[taker].insert(partition);
            by_load.remove(&(less, taker));
            by_load.extend([(less + 1, taker), (load - 1, giver)]);
            moves += 1;
        }
    }
    moves
}

/// The last of `partitions` whose topic `taker` subscribes to. It steps over whole topics.
fn last_for(partitions: &Partitions, taker: &Member) -> Option<PartitionId> {
    let mut candidate = *partitions.last()?;
    while !taker.topics.contains(&candidate.0) {
        candidate = *partitions.range(..(candidate.0, i32::MIN)).next_back()?;
    }
    Some(candidate)
}
