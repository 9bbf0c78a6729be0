use super::membership::{Member, Phase};
use super::messages::{Answer, Join, Joined, JoinedMember, MAX_PROTOCOLS, answer};
use super::{Group, GroupRules};
use crate::failure::Code;

impl Group {
    pub fn join(&mut self, join: Join, rules: &GroupRules, now_ms: i64) -> Result<Answer<Joined>, Code> {
        let is_first = join.member_id.is_empty();
        let instance_id = join.member.instance_id.as_deref();
        // The member whose place this request takes: itself, or its own earlier run.
        let previous_id = if is_first {
            instance_id.and_then(|instance_id| self.now.holder_of(instance_id)).map(str::to_owned)
        } else if self.invited.contains_key(&join.member_id) && instance_id.is_none() {
            None
        } else {
            self.now.identify(&join.member_id, instance_id)?;
            Some(join.member_id.clone())
        };
        self.check_protocols(&join, previous_id.as_deref())?;
        if is_first && previous_id.is_none() && self.now.members.len() + self.invited.len() >= rules.max_size {
            return Err(Code::GroupMaxSizeReached);
        }

        let (waiter, joined) = crossbeam_channel::bounded(1);
        let member_id = if is_first { join.fresh_id.clone() } else { join.member_id.clone() };
        if is_first && instance_id.is_none() && join.can_be_invited {
            self.invited.insert(member_id.clone(), now_ms + i64::from(join.member.session_timeout_ms));
            answer(Some(waiter), Ok(Joined { member_id, is_invitation: true, ..Joined::default() }));
            return Ok(joined);
        }
        self.invited.remove(&member_id);
        if let Some(unchanged) = self.upsert_member(&member_id, previous_id, join, now_ms) {
            answer(Some(waiter), Ok(unchanged));
            return Ok(joined);
        }
        answer(self.joining.insert(member_id, waiter), Err(Code::RebalanceInProgress));
        if self.now.phase == Phase::Empty || now_ms < self.gathering_until_ms {
            self.gathering_until_ms = now_ms + rules.initial_delay_ms;
        }
        self.start_rebalance(now_ms);
        self.try_finish_joining(now_ms);
        Ok(joined)
    }

    fn check_protocols(&self, join: &Join, previous_id: Option<&str>) -> Result<(), Code> {
        let others = || self.now.members.iter().filter(|(id, _)| Some(id.as_str()) != previous_id);
        let is_shared = |name: &str| others().all(|(_, other)| other.metadata(name).is_some());
        let is_consistent = !join.protocol_type.is_empty()
            && (self.now.members.is_empty() || join.protocol_type == self.now.protocol_type)
            && join.member.protocols.len() <= MAX_PROTOCOLS
            && join.member.protocols.iter().any(|(name, _)| is_shared(name));
        if is_consistent { Ok(()) } else { Err(Code::InconsistentGroupProtocol) }
    }

    /// Adds or updates the member. If that calls for no rebalance, returns its answer.
    fn upsert_member(
        &mut self,
        member_id: &str,
        previous_id: Option<String>,
        join: Join,
        now_ms: i64,
    ) -> Option<Joined> {
        let is_restart = previous_id.as_ref().is_some_and(|previous_id| previous_id != member_id);
        let previous = match &previous_id {
            Some(previous_id) if is_restart => self.remove(previous_id, Code::FencedInstanceId),
            Some(previous_id) => self.now.members.remove(previous_id),
            None => None,
        };
        let mut member = Member { heard_ms: now_ms, ..join.member };
        let is_same = previous.as_ref().is_some_and(|previous| previous.protocols == member.protocols);
        if let Some(previous) = previous {
            member.assignment = previous.assignment;
            member.instance_id = previous.instance_id;
        }
        self.now.protocol_type = join.protocol_type;
        self.now.members.insert(member_id.to_owned(), member);

        // A new member always calls for a rebalance.
        let previous_id = previous_id?;
        let mut joined = self.joined(member_id);
        if previous_id == self.now.leader {
            member_id.clone_into(&mut self.now.leader);
            // An older client that restarts is left thinking its old self leads, so that it does
            // not work out assignments which a stable group would ignore.
            if join.can_skip_assignment || !is_restart {
                joined = Joined { skip_assignment: is_restart, ..self.joined(member_id) };
            }
        }
        let is_unchanged = match self.now.phase {
            Phase::Stable if is_restart => self.now.elect_protocol() == self.now.protocol,
            // A leader that joins again has seen something new to assign, such as a partition.
            Phase::Stable => is_same && self.now.leader != member_id,
            Phase::Syncing => is_same && !is_restart,
            Phase::Empty | Phase::Joining => false,
        };
        if is_unchanged && is_restart {
            self.unsaved = Some(self.now.clone());
        }
        is_unchanged.then_some(joined)
    }

    pub(super) fn joined(&self, member_id: &str) -> Joined {
        let describe = |(id, member): (&String, &Member)| {
            let metadata = member.metadata(&self.now.protocol).unwrap_or_default();
            JoinedMember { id: id.clone(), instance_id: member.instance_id.clone(), metadata: metadata.to_vec() }
        };
        Joined {
            member_id: member_id.to_owned(),
            generation: self.now.generation,
            protocol_type: self.now.protocol_type.clone(),
            protocol: self.now.protocol.clone(),
            leader: self.now.leader.clone(),
            members: if member_id == self.now.leader {
                self.now.members.iter().map(describe).collect()
            } else {
                Vec::new()
            },
            ..Joined::default()
        }
    }
}
