//! Seeded runs of the state machine and of the assignors.

mod world;

use std::collections::BTreeMap;

use fastrand::Rng;

use self::world::World;
use super::embedded::{Assignment, Subscription};
use super::*;

/// `OFFTAKE_FUZZ=100` runs a hundred times as many.
fn seeds(count: u64) -> std::ops::Range<u64> {
    0..count * std::env::var("OFFTAKE_FUZZ").map_or(1, |factor| factor.parse().unwrap())
}

#[test]
fn no_partition_ever_has_two_owners_and_a_calm_group_comes_to_own_them_all() {
    let mut handovers = 0;
    for seed in seeds(60) {
        let mut world = World::new(seed);
        for _ in 0..300 {
            world.step();
            world.check();
        }
        world.calm_down();
        handovers += world.handovers;
    }
    assert!(handovers > 400, "only {handovers} partitions changed hands");
}

fn topics_of_sizes(sizes: impl Iterator<Item = i32>) -> BTreeMap<TopicId, TopicMetadata> {
    (0..)
        .zip(sizes)
        .map(|(id, partitions)| {
            (
                id,
                TopicMetadata {
                    name: format!("t{id}"),
                    partitions,
                },
            )
        })
        .collect()
}

/// Assigns, checks that each partition with a subscriber goes to exactly one, and counts those that
/// moved.
fn reassign(
    assignor: Assignor,
    members: &mut [ConsumerMember],
    topics: &BTreeMap<TopicId, TopicMetadata>,
) -> usize {
    let targets = assignor.assign(&members.iter().collect::<Vec<_>>(), topics);
    let mut given: Vec<_> = targets.iter().flatten().copied().collect();
    given.sort();
    let wanted = topics
        .iter()
        .filter(|(id, _)| members.iter().any(|member| member.topics.contains(id)));
    assert_eq!(
        given,
        wanted
            .flat_map(|(id, topic_metadata)| (0..topic_metadata.partitions).map(|i| (*id, i)))
            .collect::<Vec<_>>()
    );
    let mut moved = 0;
    for (member, target) in members.iter_mut().zip(targets) {
        assert!(
            target
                .iter()
                .all(|(topic, _)| member.topics.contains(topic))
        );
        moved += member.assignment.target.difference(&target).count();
        member.assignment.target = target;
    }
    moved
}

#[test]
fn uniform_is_even_and_moves_no_more_than_evenness_demands() {
    for seed in seeds(200) {
        let mut rng = Rng::with_seed(seed);
        let topics = topics_of_sizes((0..rng.usize(1..5)).map(|_| rng.i32(1..20)));
        let total = topics
            .values()
            .map(|topic_metadata| topic_metadata.partitions as usize)
            .sum::<usize>();
        let mut members: Vec<ConsumerMember> = Vec::new();
        for _ in 0..10 {
            members.retain(|_| rng.u8(..4) > 0);
            let newcomer = |_| ConsumerMember {
                topics: topics.keys().copied().collect(),
                ..ConsumerMember::default()
            };
            members.extend((0..rng.usize(1..4)).map(newcomer));
            rng.shuffle(&mut members);
            let share = total / members.len();
            let extras = total % members.len();
            let mut loads: Vec<_> = members
                .iter()
                .map(|member| member.assignment.target.len())
                .collect();
            loads.sort_by(|a, b| b.cmp(a));
            let surplus = |(rank, load): (usize, &usize)| {
                load.saturating_sub(share + usize::from(rank < extras))
            };
            let min_moves: usize = loads.iter().enumerate().map(surplus).sum();
            assert_eq!(
                reassign(Assignor::Uniform, &mut members, &topics),
                min_moves,
                "seed {seed}"
            );
            assert!(
                members
                    .iter()
                    .all(|member| (share..=share + 1).contains(&member.assignment.target.len()))
            );
        }
    }
}

#[test]
fn under_differing_subscriptions_uniform_leaves_no_move_that_would_even_things_out() {
    for seed in seeds(200) {
        let mut rng = Rng::with_seed(seed);
        let topics = topics_of_sizes((0..4).map(|_| rng.i32(1..15)));
        let mut members: Vec<ConsumerMember> = (0..rng.usize(1..7))
            .map(|_| ConsumerMember::default())
            .collect();
        for _ in 0..10 {
            let changed = rng.usize(..members.len());
            members[changed].topics = topics.keys().copied().filter(|_| rng.bool()).collect();
            reassign(Assignor::Uniform, &mut members, &topics);
            for (donor, receiver) in members
                .iter()
                .flat_map(|donor| members.iter().map(move |receiver| (donor, receiver)))
            {
                let could_give = donor
                    .assignment
                    .target
                    .iter()
                    .any(|(topic, _)| receiver.topics.contains(topic));
                assert!(
                    !could_give
                        || donor.assignment.target.len() <= receiver.assignment.target.len() + 1,
                    "seed {seed}"
                );
            }
            assert_eq!(reassign(Assignor::Uniform, &mut members, &topics), 0);
        }
    }
}

#[test]
fn range_splits_topics_of_one_size_alike_with_static_members_first() {
    let topics = topics_of_sizes([5, 5].into_iter());
    let mut members = [None, Some("b"), Some("a")].map(|instance_id| ConsumerMember {
        metadata: MemberMetadata {
            instance_id: instance_id.map(str::to_owned),
            ..MemberMetadata::default()
        },
        topics: [0, 1].into(),
        ..ConsumerMember::default()
    });
    reassign(Assignor::Range, &mut members, &topics);
    let of_both = |indexes: &[i32]| {
        indexes
            .iter()
            .flat_map(|index| [(0, *index), (1, *index)])
            .collect::<Partitions>()
    };
    assert_eq!(
        members.map(|member| member.assignment.target),
        [of_both(&[4]), of_both(&[2, 3]), of_both(&[0, 1])]
    );
}

#[test]
fn mangled_subscriptions_and_assignments_never_panic_or_invent_partitions() {
    let topics = topics_of_sizes([3].into_iter());
    let catalog = TopicCatalog::new(0, topics.clone());
    let all: Partitions = [(0, 0), (0, 1), (0, 2)].into();
    let samples = [
        embedded::write_assignment(&all, &topics),
        world::subscription_bytes(&["t0".to_owned()].into(), &all, &topics),
    ];
    assert_eq!(
        Assignment::read(&samples[0], &catalog).unwrap().partitions,
        all
    );
    assert_eq!(
        Subscription::read(&samples[1], &catalog).unwrap().owned,
        all
    );
    for seed in seeds(5000) {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = samples[rng.usize(..2)].clone();
        let place = rng.usize(..bytes.len());
        bytes[place] = [0x7f, 0xff, rng.u8(..)][rng.usize(..3)];
        bytes.truncate(rng.usize(..2 * bytes.len()));
        assert!(
            Assignment::read(&bytes, &catalog).is_none_or(|read| read.partitions.is_subset(&all))
        );
        assert!(Subscription::read(&bytes, &catalog).is_none_or(|read| read.owned.is_subset(&all)));
    }
}
