//! What time, the disk and changes of topics do to a group of the consumer protocol.

use kafka_protocol::messages::*;
use offtake_log::simulation::DiskFaults;
use uuid::Uuid;

use super::{GROUP, REBALANCE_MS, alone};
use crate::client::{Code, checked, msg, text};
use crate::rig::{Rig, TOPIC, eventually};

const SESSION_MS: i64 = 45_000;

/// It gives partitions up as soon as it is told to, and says so in its next heartbeat.
struct Consumer {
    request: ConsumerGroupHeartbeatRequest,
    assigned: Vec<(Uuid, Vec<i32>)>,
}

impl Consumer {
    fn new(id: &str) -> Self {
        let request = msg!(ConsumerGroupHeartbeatRequest {
            group_id: text(GROUP),
            member_id: text(id),
            rebalance_timeout_ms: REBALANCE_MS as i32,
            subscribed_topic_names: Some(vec![text(TOPIC)]),
        });
        Self {
            request,
            assigned: Vec::new(),
        }
    }

    fn matching(id: &str, regex: &str) -> Self {
        let mut consumer = Self::new(id);
        consumer.request.subscribed_topic_names = None;
        consumer.request.subscribed_topic_regex = Some(text(regex));
        consumer
    }

    fn joined(mut self, rig: &Rig) -> Self {
        self.beat(rig).unwrap();
        self
    }

    /// Returns how many partitions it is assigned.
    fn beat(&mut self, rig: &Rig) -> Result<usize, Code> {
        let owned = self.assigned.iter().cloned().map(|(id, indexes)| {
            msg!(consumer_group_heartbeat_request::TopicPartitions {
                topic_id: id,
                partitions: indexes
            })
        });
        self.request.topic_partitions = Some(owned.collect());
        let response = rig.client().call(1, &self.request);
        checked(response.error_code)?;
        self.request.member_epoch = response.member_epoch;
        let topics = response
            .assignment
            .into_iter()
            .flat_map(|assignment| assignment.topic_partitions);
        self.assigned = topics
            .map(|topic| (topic.topic_id, topic.partitions))
            .collect();
        Ok(self.assigned.iter().map(|(_, indexes)| indexes.len()).sum())
    }

    fn leave(&mut self, rig: &Rig, epoch: i32) {
        self.request.member_epoch = epoch;
        self.beat(rig).unwrap();
    }
}

fn described(rig: &Rig) -> consumer_group_describe_response::DescribedGroup {
    rig.client()
        .call(
            1,
            &msg!(ConsumerGroupDescribeRequest {
                group_ids: vec![text(GROUP)]
            }),
        )
        .groups
        .remove(0)
}

fn group_types(rig: &Rig) -> Vec<String> {
    rig.client()
        .call(5, &ListGroupsRequest::default())
        .groups
        .iter()
        .map(|it| it.group_type.to_string())
        .collect()
}

#[test]
fn a_silent_member_keeps_its_partitions_for_its_session_and_no_longer() {
    let rig = Rig::new();
    let mut silent = Consumer::new("silent").joined(&rig);
    let mut other = Consumer::new("other").joined(&rig);
    rig.clock.advance(SESSION_MS);
    assert_eq!(other.beat(&rig), Ok(0));
    rig.clock.advance(1);
    eventually(|| other.beat(&rig) == Ok(2));
    assert_eq!(silent.beat(&rig), Err(Code::UnknownMemberId));
}

#[test]
fn a_member_that_keeps_a_revoked_partition_is_removed_at_its_rebalance_timeout_even_after_a_power_cut()
 {
    let rig = Rig::new();
    let mut slow = Consumer::new("slow").joined(&rig);
    let both = slow.assigned.clone();
    let mut other = Consumer::new("other").joined(&rig);
    assert_eq!(slow.beat(&rig), Ok(1));
    let before = described(&rig);
    let rig = rig.after_power_cut(0);
    assert_eq!(described(&rig), before);
    rig.clock.advance(REBALANCE_MS);
    slow.assigned = both;
    assert_eq!((slow.beat(&rig), other.beat(&rig)), (Ok(1), Ok(0)));
    rig.clock.advance(1);
    eventually(|| other.beat(&rig) == Ok(2));
    assert_eq!(slow.beat(&rig), Err(Code::UnknownMemberId));
}

#[test]
fn a_static_members_partitions_wait_for_it_until_its_session_ends() {
    let rig = Rig::new();
    let start = |id| {
        let mut consumer = Consumer::new(id);
        consumer.request.instance_id = Some(text("instance"));
        consumer
    };
    // The answer to its first join is lost.
    start("first").joined(&rig);
    start("first").joined(&rig).leave(&rig, -2);
    let rig = rig.after_power_cut(0);
    let epoch = described(&rig).group_epoch;
    let mut second = start("second");
    assert_eq!(
        (second.beat(&rig), described(&rig).group_epoch),
        (Ok(2), epoch)
    );
    second.leave(&rig, -2);
    let mut other = Consumer::new("other").joined(&rig);
    rig.clock.advance(SESSION_MS);
    assert_eq!(other.beat(&rig), Ok(0));
    rig.clock.advance(1);
    eventually(|| other.beat(&rig) == Ok(2));
}

#[test]
fn a_subscription_follows_topics_that_are_created_grown_deleted_and_created_again() {
    let mut by_name = Consumer::new("a");
    by_name.request.subscribed_topic_names = Some(vec![text("new")]);
    for mut consumer in [by_name, Consumer::matching("a", "n.w|event")] {
        let rig = Rig::new();
        let mut admin = rig.client();
        assert_eq!(consumer.beat(&rig), Ok(0));
        admin.create_topic("new", 1).unwrap();
        assert_eq!(consumer.beat(&rig), Ok(1));
        let more = msg!(create_partitions_request::CreatePartitionsTopic {
            name: text("new"),
            count: 3,
            assignments: None
        });
        checked(
            admin
                .call(3, &msg!(CreatePartitionsRequest { topics: vec![more] }))
                .results[0]
                .error_code,
        )
        .unwrap();
        assert_eq!(consumer.beat(&rig), Ok(3));
        let old_id = consumer.assigned[0].0;
        admin.delete_topic("new").unwrap();
        admin.create_topic("new", 3).unwrap();
        let rig = rig.restarted();
        assert_eq!(
            [consumer.beat(&rig), consumer.beat(&rig)],
            [Ok(0), Ok(3)],
            "it gives the old ones up first"
        );
        assert_ne!(consumer.assigned[0].0, old_id);
    }
}

#[test]
fn a_group_forms_on_a_full_disk_and_is_journalled_once_there_is_room() {
    let rig = Rig::new();
    rig.disk.set_faults(DiskFaults {
        capacity_bytes: Some(0),
        ..DiskFaults::default()
    });
    let mut consumer = Consumer::new(&"long id ".repeat(1000));
    assert_eq!(consumer.beat(&rig), Ok(2));
    assert_eq!(
        rig.client().commit("other", None, 1),
        Err(Code::CoordinatorNotAvailable)
    );
    rig.disk.set_faults(DiskFaults::default());
    rig.client().commit("other", None, 1).unwrap();
    assert_eq!(consumer.beat(&rig.after_power_cut(0)), Ok(2));
}

#[test]
fn each_change_of_protocol_and_a_deletion_outlast_a_power_cut() {
    let rig = Rig::new();
    rig.client().commit(GROUP, None, 5).unwrap();
    let mut classic = alone(&rig, None);
    classic.leave();
    Consumer::new("a").joined(&rig).leave(&rig, -1);
    let rig = rig.after_power_cut(0);
    assert_eq!(group_types(&rig), ["consumer"]);

    let mut consumer = Consumer::new("a").joined(&rig);
    let mut classic = super::Member::new(&rig, None);
    classic.ask_to_join();
    checked(classic.joined().error_code).unwrap();
    let rig = rig.after_power_cut(0);
    assert_eq!(
        described(&rig)
            .members
            .iter()
            .map(|member| member.member_type)
            .collect::<Vec<_>>(),
        [1, 0]
    );

    consumer.leave(&rig, -1);
    let rig = rig.after_power_cut(0);
    classic.client = rig.client();
    assert_eq!(
        (group_types(&rig), classic.heartbeat()),
        (vec!["classic".to_owned()], Err(Code::RebalanceInProgress))
    );

    Consumer::new("b").joined(&rig).leave(&rig, -1);
    classic.leave();
    Consumer::new("c").joined(&rig).leave(&rig, -1);
    assert_eq!(rig.client().committed(GROUP), Ok(5));
    rig.client().call(
        2,
        &msg!(DeleteGroupsRequest {
            groups_names: vec![text(GROUP)]
        }),
    );
    assert_eq!(group_types(&rig.after_power_cut(0)), [""; 0]);
}

#[test]
fn a_live_group_keeps_its_protocol_if_the_policy_says_so_or_its_assignments_cannot_be_read() {
    let rig = Rig::with(&[("group.consumer.migration.policy", "disabled")]);
    let mut consumer = Consumer::new("a").joined(&rig);
    let mut classic = super::Member::new(&rig, Some("static"));
    classic.ask_to_join();
    assert_eq!(
        checked(classic.joined().error_code),
        Err(Code::InconsistentGroupProtocol)
    );
    consumer.leave(&rig, -1);
    classic.ask_to_join();
    classic.joined();
    assert_eq!(Consumer::new("a").beat(&rig), Err(Code::GroupIdNotFound));

    let rig = Rig::new();
    let mut classic = alone(&rig, None);
    assert_eq!(
        (Consumer::new("a").beat(&rig), classic.heartbeat()),
        (Err(Code::GroupIdNotFound), Ok(()))
    );
}

#[test]
fn members_keep_only_the_offsets_of_their_topics_from_expiring() {
    let rig = Rig::with(&[
        ("offsets.retention.minutes", "1"),
        ("group.consumer.session.timeout.ms", "600000"),
    ]);
    let mut admin = rig.client();
    admin.commit(GROUP, None, 5).unwrap();
    admin.commit("elsewhere", None, 6).unwrap();
    let mut reader = Consumer::matching("a", "ev.*").joined(&rig);
    let mut elsewhere = Consumer::matching("a", "other");
    elsewhere.request.group_id = text("elsewhere");
    elsewhere.joined(&rig);
    rig.clock.advance(61_000);
    eventually(|| admin.committed("elsewhere") == Ok(-1));
    assert_eq!(admin.committed(GROUP), Ok(5));
    reader.leave(&rig, -1);
    rig.clock.advance(60_000);
    eventually(|| checked(described(&rig).error_code) == Err(Code::GroupIdNotFound));
}

#[test]
fn what_is_past_a_limit_is_refused_and_changes_nothing() {
    let rig = Rig::with(&[
        ("group.consumer.max.size", "65"),
        ("group.consumer.assignors", "range"),
    ]);
    for n in 0..64 {
        drop(Consumer::matching(&format!("m{n}"), &format!("t{n}.*")).joined(&rig));
    }
    let before = described(&rig);
    assert_eq!(
        Consumer::matching("a", "one more").beat(&rig),
        Err(Code::InvalidRegularExpression)
    );
    let mut greedy = Consumer::new("a");
    greedy.request.subscribed_topic_names =
        Some((0..5000).map(|n| text(&format!("{n:249}"))).collect());
    assert_eq!(greedy.beat(&rig), Err(Code::InvalidRequest));
    let mut picky = Consumer::new("a");
    picky.request.server_assignor = Some(text("uniform"));
    assert_eq!(picky.beat(&rig), Err(Code::UnsupportedAssignor));
    assert_eq!(
        (described(&rig), before.assignor_name.as_str()),
        (before.clone(), "range")
    );
    assert_eq!(
        ["a", "b"].map(|id| Consumer::new(id).beat(&rig)),
        [Ok(2), Err(Code::GroupMaxSizeReached)]
    );
}

#[test]
fn a_groups_own_session_timeout_outlasts_a_power_cut() {
    let rig = Rig::new();
    let longer = msg!(incremental_alter_configs_request::AlterableConfig {
        name: text("consumer.session.timeout.ms"),
        value: Some(text("60000"))
    });
    let group = msg!(incremental_alter_configs_request::AlterConfigsResource {
        resource_type: 32,
        resource_name: text(GROUP),
        configs: vec![longer]
    });
    let altered = rig.client().call(
        1,
        &msg!(IncrementalAlterConfigsRequest {
            resources: vec![group]
        }),
    );
    checked(altered.responses[0].error_code).unwrap();
    let rig = rig.after_power_cut(0);
    Consumer::new("a").joined(&rig);
    let mut usual = Consumer::new("a");
    usual.request.group_id = text("usual");
    let usual = usual.joined(&rig).request;
    rig.clock.advance(60_000);
    let describe_usual = msg!(ConsumerGroupDescribeRequest {
        group_ids: vec![usual.group_id]
    });
    eventually(|| {
        rig.client().call(1, &describe_usual).groups[0]
            .members
            .is_empty()
    });
    assert_eq!(described(&rig).members.len(), 1);
    rig.clock.advance(1);
    eventually(|| described(&rig).members.is_empty());
}
