//! Groups and their offsets through the protocol.

mod consumer_protocol;

use std::io::Read;

use bytes::Bytes;
use kafka_protocol::messages::*;

use crate::client::{Client, Code, checked, msg, text};
use crate::rig::{Rig, TOPIC, eventually};

const GROUP: &str = "group";
const SESSION_MS: i64 = 10_000;
const REBALANCE_MS: i64 = 3_000;

struct Member {
    client: Client,
    instance_id: Option<&'static str>,
    id: String,
    generation: i32,
}

impl Member {
    fn new(rig: &Rig, instance_id: Option<&'static str>) -> Self {
        let mut member = Self {
            client: rig.client(),
            instance_id,
            id: String::new(),
            generation: -1,
        };
        if instance_id.is_none() {
            member.ask_to_join();
            assert_eq!(
                checked(member.joined().error_code),
                Err(Code::MemberIdRequired)
            );
        }
        member
    }

    fn ask_to_join(&mut self) {
        let subscription = Bytes::from_static(b"\0\0\0\0\0\x01\0\x06events\xff\xff\xff\xff");
        let protocol = msg!(join_group_request::JoinGroupRequestProtocol {
            name: text("range"),
            metadata: subscription
        });
        let request = msg!(JoinGroupRequest {
            group_id: text(GROUP),
            session_timeout_ms: SESSION_MS as i32,
            rebalance_timeout_ms: REBALANCE_MS as i32,
            member_id: text(&self.id),
            group_instance_id: self.instance_id.map(text),
            protocol_type: text("consumer"),
            protocols: vec![protocol],
        });
        self.client.send(9, &request);
    }

    fn joined(&mut self) -> JoinGroupResponse {
        let response: JoinGroupResponse = self.client.receive(9);
        self.id = response.member_id.to_string();
        self.generation = response.generation_id;
        response
    }

    /// Syncs, giving each of `members` its own id as its assignment.
    fn sync(&mut self, members: &[String]) -> Bytes {
        let assign = |id: &String| {
            msg!(sync_group_request::SyncGroupRequestAssignment {
                member_id: text(id),
                assignment: id.clone().into()
            })
        };
        let request = msg!(SyncGroupRequest {
            group_id: text(GROUP),
            generation_id: self.generation,
            member_id: text(&self.id),
            assignments: members.iter().map(assign).collect(),
        });
        let response = self.client.call(5, &request);
        checked(response.error_code)
            .map(|()| response.assignment)
            .unwrap()
    }

    fn heartbeat(&mut self) -> Result<(), Code> {
        let request = msg!(HeartbeatRequest {
            group_id: text(GROUP),
            generation_id: self.generation,
            member_id: text(&self.id),
            group_instance_id: self.instance_id.map(text),
        });
        checked(self.client.call(4, &request).error_code)
    }

    fn commit(&mut self, offset: i64) -> Result<(), Code> {
        self.client
            .commit(GROUP, Some((&self.id, self.generation)), offset)
    }

    fn leave(&mut self) {
        let request = msg!(LeaveGroupRequest {
            group_id: text(GROUP),
            member_id: text(&self.id)
        });
        checked(self.client.call(2, &request).error_code).unwrap();
    }
}

fn alone(rig: &Rig, instance_id: Option<&'static str>) -> Member {
    let mut member = Member::new(rig, instance_id);
    member.ask_to_join();
    member.joined();
    assert_eq!(member.sync(&[member.id.clone()]), member.id);
    member
}

/// A stable group of two, the leader first.
fn pair(rig: &Rig, instance_ids: [Option<&'static str>; 2]) -> (Member, Member) {
    let mut leader = alone(rig, instance_ids[0]);
    let mut follower = Member::new(rig, instance_ids[1]);
    follower.ask_to_join();
    eventually(|| leader.heartbeat() == Err(Code::RebalanceInProgress));
    assert_eq!(
        leader.commit(1),
        Ok(()),
        "a member commits as it gives up its partitions"
    );
    leader.ask_to_join();
    assert_eq!(
        (
            leader.joined().members.len(),
            follower.joined().members.len()
        ),
        (2, 0)
    );
    assert_eq!(leader.commit(2), Err(Code::RebalanceInProgress));
    leader.sync(&[leader.id.clone(), follower.id.clone()]);
    assert_eq!(follower.sync(&[]), follower.id);
    (leader, follower)
}

#[test]
fn only_a_member_of_the_current_generation_may_commit() {
    let rig = Rig::new();
    let (mut leader, _follower) = pair(&rig, [None, None]);
    assert_eq!(
        leader.client.commit(GROUP, None, 3),
        Err(Code::UnknownMemberId)
    );
    leader.generation -= 1;
    assert_eq!(leader.commit(3), Err(Code::IllegalGeneration));
    assert_eq!(leader.client.committed(GROUP), Ok(1));
}

#[test]
fn a_silent_member_is_removed_when_its_session_ends() {
    let rig = Rig::new();
    let (mut leader, mut follower) = pair(&rig, [None, None]);
    rig.clock.advance(SESSION_MS);
    follower.heartbeat().unwrap();
    rig.clock.advance(1);
    eventually(|| follower.heartbeat() == Err(Code::RebalanceInProgress));
    follower.ask_to_join();
    assert_eq!(*follower.joined().leader, follower.id);
    assert_eq!(leader.heartbeat(), Err(Code::UnknownMemberId));
}

#[test]
fn a_rebalance_waits_only_so_long_for_a_member_to_join_or_to_sync() {
    let rig = Rig::new();
    let (mut leader, mut follower) = pair(&rig, [None, None]);
    leader.ask_to_join();
    eventually(|| follower.heartbeat() == Err(Code::RebalanceInProgress));
    rig.clock.advance(REBALANCE_MS);
    assert_eq!(leader.joined().members.len(), 1);
    assert_eq!(follower.heartbeat(), Err(Code::UnknownMemberId));
    rig.clock.advance(REBALANCE_MS);
    eventually(|| leader.heartbeat() == Err(Code::UnknownMemberId));
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_fences_its_old_self() {
    let rig = Rig::new();
    let (mut old, mut follower) = pair(&rig, [Some("a"), Some("b")]);
    let mut new = Member::new(&rig, Some("a"));
    new.ask_to_join();
    let joined = new.joined();
    assert_eq!(
        (joined.generation_id, joined.skip_assignment),
        (old.generation, true)
    );
    assert_eq!(new.sync(&[]), old.id);
    assert_eq!(
        (old.heartbeat(), follower.heartbeat()),
        (Err(Code::FencedInstanceId), Ok(()))
    );
}

#[test]
fn a_stable_group_and_its_offsets_survive_a_power_cut() {
    let rig = Rig::new();
    let (_leader, mut follower) = pair(&rig, [None, None]);
    let rig = rig.after_power_cut(0);
    follower.client = rig.client();
    assert_eq!(
        (follower.heartbeat(), follower.client.committed(GROUP)),
        (Ok(()), Ok(1))
    );
    assert_eq!(follower.sync(&[]), follower.id);
}

#[test]
fn a_group_and_its_offsets_can_be_deleted_only_once_it_is_empty() {
    let rig = Rig::new();
    let mut member = alone(&rig, None);
    member.commit(5).unwrap();
    let mut admin = rig.client();
    let delete_group = msg!(DeleteGroupsRequest {
        groups_names: vec![text(GROUP)]
    });
    let topic = msg!(offset_delete_request::OffsetDeleteRequestTopic {
        name: text(TOPIC),
        partitions: vec![Default::default()]
    });
    let delete_offset = msg!(OffsetDeleteRequest {
        group_id: text(GROUP),
        topics: vec![topic]
    });
    assert_eq!(
        checked(admin.call(2, &delete_group).results[0].error_code),
        Err(Code::NonEmptyGroup)
    );
    assert_eq!(
        checked(admin.call(0, &delete_offset).topics[0].partitions[0].error_code),
        Err(Code::GroupSubscribedToTopic)
    );
    member.leave();
    admin.call(0, &delete_offset);
    assert_eq!(admin.committed(GROUP), Ok(-1));
    assert_eq!(
        admin.call(5, &ListGroupsRequest::default()).groups[0]
            .group_state
            .as_str(),
        "Empty"
    );
    admin.call(2, &delete_group);
    assert_eq!(
        rig.after_power_cut(0)
            .client()
            .call(5, &ListGroupsRequest::default())
            .groups,
        []
    );
}

#[test]
fn offsets_expire_once_their_group_has_been_empty_for_the_retention_time() {
    let rig = Rig::with(&[("offsets.retention.minutes", "1")]);
    let mut member = alone(&rig, None);
    member.commit(5).unwrap();
    member.client.commit("no members", None, 6).unwrap();
    for _ in 0..7 {
        rig.clock.advance(SESSION_MS);
        member.heartbeat().unwrap();
    }
    eventually(|| member.client.committed("no members") == Ok(-1));
    assert_eq!(member.client.committed(GROUP), Ok(5));
    member.leave();
    rig.clock.advance(60_000);
    eventually(|| member.client.committed(GROUP) == Ok(-1));
}

#[test]
fn stopping_does_not_wait_for_a_rebalance_or_a_fetch() {
    let rig = Rig::new();
    let (mut leader, mut follower) = pair(&rig, [None, None]);
    leader.ask_to_join();
    eventually(|| follower.heartbeat().is_err());
    follower.client.send(
        12,
        &crate::client::fetch_request(0, 0)
            .with_min_bytes(1)
            .with_max_wait_ms(i32::MAX),
    );
    rig.broker.stop().unwrap();
    for mut member in [leader, follower] {
        assert!(member.client.0.read_to_end(&mut Vec::new()).is_ok() || member.client.is_closed());
    }
}
