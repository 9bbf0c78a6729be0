//! The first step of a rebalance: admitting a member, and deciding whether the others must join
//! again.

use super::membership::{ClassicMember, GroupPhase};
use super::messages::{Join, Joined, JoinedMember, MAX_PROTOCOLS, PendingResponse, answer};
use super::{ClassicGroup, ClassicGroupConfig};
use crate::api_error::ErrorCode;

impl ClassicGroup {
    pub fn join(
        &mut self,
        join: Join,
        config: &ClassicGroupConfig,
        now_ms: i64,
    ) -> Result<PendingResponse<Joined>, ErrorCode> {
        let is_first = join.member_id.is_empty();
        let instance_id = join.member.instance_id.as_deref();
        // The member whose place this request takes: itself, or its own earlier run.
        let previous_id = if is_first {
            instance_id
                .and_then(|instance_id| self.membership.holder_of(instance_id))
                .map(str::to_owned)
        } else if self.pending_members.contains_key(&join.member_id) && instance_id.is_none() {
            None
        } else {
            self.membership.identify(&join.member_id, instance_id)?;
            Some(join.member_id.clone())
        };
        self.check_protocols(&join, previous_id.as_deref())?;
        if is_first
            && previous_id.is_none()
            && self.membership.members.len() + self.pending_members.len() >= config.max_size
        {
            return Err(ErrorCode::GroupMaxSizeReached);
        }

        let (waiter, joined) = crossbeam_channel::bounded(1);
        let member_id = if is_first {
            join.fresh_id.clone()
        } else {
            join.member_id.clone()
        };
        if is_first && instance_id.is_none() && join.supports_member_id_required {
            self.pending_members.insert(
                member_id.clone(),
                now_ms + i64::from(join.member.session_timeout_ms),
            );
            answer(
                Some(waiter),
                Ok(Joined {
                    member_id,
                    is_member_id_required: true,
                    ..Joined::default()
                }),
            );
            return Ok(joined);
        }
        self.pending_members.remove(&member_id);
        if let Some(unchanged) = self.upsert_member(&member_id, previous_id, join, now_ms) {
            answer(Some(waiter), Ok(unchanged));
            return Ok(joined);
        }
        answer(
            self.joining.insert(member_id, waiter),
            Err(ErrorCode::RebalanceInProgress),
        );
        if self.membership.phase == GroupPhase::Empty || now_ms < self.initial_delay_end_ms {
            self.initial_delay_end_ms = now_ms + config.initial_delay_ms;
        }
        self.start_rebalance(now_ms);
        self.try_finish_joining(now_ms);
        Ok(joined)
    }

    fn check_protocols(&self, join: &Join, previous_id: Option<&str>) -> Result<(), ErrorCode> {
        let others = || {
            self.membership
                .members
                .iter()
                .filter(|(id, _)| Some(id.as_str()) != previous_id)
        };
        let is_shared = |name: &str| others().all(|(_, other)| other.metadata(name).is_some());
        let is_consistent = !join.protocol_type.is_empty()
            && (self.membership.members.is_empty()
                || join.protocol_type == self.membership.protocol_type)
            && join.member.protocols.len() <= MAX_PROTOCOLS
            && join
                .member
                .protocols
                .iter()
                .any(|(name, _)| is_shared(name));
        if is_consistent {
            Ok(())
        } else {
            Err(ErrorCode::InconsistentGroupProtocol)
        }
    }

    /// Adds or updates the member. If that calls for no rebalance, returns its answer.
    fn upsert_member(
        &mut self,
        member_id: &str,
        previous_id: Option<String>,
        join: Join,
        now_ms: i64,
    ) -> Option<Joined> {
        let is_restart = previous_id
            .as_ref()
            .is_some_and(|previous_id| previous_id != member_id);
        let previous = match &previous_id {
            Some(previous_id) if is_restart => {
                self.remove(previous_id, ErrorCode::FencedInstanceId)
            }
            Some(previous_id) => self.membership.members.remove(previous_id),
            None => None,
        };
        let mut member = ClassicMember {
            last_heartbeat_ms: now_ms,
            ..join.member
        };
        let is_same = previous
            .as_ref()
            .is_some_and(|previous| previous.protocols == member.protocols);
        if let Some(previous) = previous {
            member.assignment = previous.assignment;
            member.instance_id = previous.instance_id;
        }
        self.membership.protocol_type = join.protocol_type;
        self.membership.members.insert(member_id.to_owned(), member);

        // A new member always calls for a rebalance.
        let previous_id = previous_id?;
        let mut joined = self.joined(member_id);
        if previous_id == self.membership.leader {
            member_id.clone_into(&mut self.membership.leader);
            // An older client that restarts is left thinking its old self leads, so that it does
            // not work out assignments which a stable group would ignore.
            if join.can_skip_assignment || !is_restart {
                joined = Joined {
                    skip_assignment: is_restart,
                    ..self.joined(member_id)
                };
            }
        }
        let is_unchanged = match self.membership.phase {
            GroupPhase::Stable if is_restart => {
                self.membership.elect_protocol() == self.membership.protocol
            }
            // A leader that joins again has seen something new to assign, such as a partition.
            GroupPhase::Stable => is_same && self.membership.leader != member_id,
            GroupPhase::Syncing => is_same && !is_restart,
            GroupPhase::Empty | GroupPhase::Joining => false,
        };
        if is_unchanged && is_restart {
            self.unsaved = Some(self.membership.clone());
        }
        is_unchanged.then_some(joined)
    }

    pub(super) fn joined(&self, member_id: &str) -> Joined {
        let describe = |(id, member): (&String, &ClassicMember)| {
            let metadata = member
                .metadata(&self.membership.protocol)
                .unwrap_or_default();
            JoinedMember {
                id: id.clone(),
                instance_id: member.instance_id.clone(),
                metadata: metadata.to_vec(),
            }
        };
        Joined {
            member_id: member_id.to_owned(),
            generation: self.membership.generation,
            protocol_type: self.membership.protocol_type.clone(),
            protocol: self.membership.protocol.clone(),
            leader: self.membership.leader.clone(),
            members: if member_id == self.membership.leader {
                self.membership.members.iter().map(describe).collect()
            } else {
                Vec::new()
            },
            ..Joined::default()
        }
    }
}
