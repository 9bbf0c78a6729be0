//! What classic members send and are told, whichever kind of group serves them.

use crossbeam_channel::{Receiver, Sender};

use super::membership::ClassicMember;
use crate::api_error::ErrorCode;

/// Choosing among protocols takes time by the square of this.
pub(crate) const MAX_PROTOCOLS: usize = 64;

pub(crate) struct Join {
    /// Empty on a first join.
    pub member_id: String,
    /// The id to give it, if it needs one.
    pub fresh_id: String,
    pub member: ClassicMember,
    pub protocol_type: String,
    /// The client can be sent away with its id, to join again with it. One that has given up on a
    /// slow first join then leaves no phantom member behind.
    pub supports_member_id_required: bool,
    /// The client can be told that it leads and still need not assign.
    pub can_skip_assignment: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Joined {
    pub member_id: String,
    /// Not a member yet: it is to join again with this id.
    pub is_member_id_required: bool,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub skip_assignment: bool,
    /// Only the leader is told them.
    pub members: Vec<JoinedMember>,
}

#[derive(Debug)]
pub(crate) struct JoinedMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub metadata: Vec<u8>,
}

/// Who a request says it is from.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MemberIdentity<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    pub generation: i32,
}

impl<'a> MemberIdentity<'a> {
    pub fn new(member_id: &'a str, instance_id: Option<&'a str>, generation: i32) -> Self {
        Self {
            member_id,
            instance_id,
            generation,
        }
    }

    pub fn is_anonymous(&self) -> bool {
        self.generation < 0 && self.member_id.is_empty() && self.instance_id.is_none()
    }
}

/// The protocol that a syncing member believes was chosen. Older versions of the request do not
/// say.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ExpectedProtocol<'a> {
    pub protocol_type: Option<&'a str>,
    pub name: Option<&'a str>,
}

impl ExpectedProtocol<'_> {
    pub fn check(&self, protocol_type: &str, name: &str) -> Result<(), ErrorCode> {
        let is_consistent = self
            .protocol_type
            .is_none_or(|expected| expected == protocol_type)
            && self.name.is_none_or(|expected| expected == name);
        if is_consistent {
            Ok(())
        } else {
            Err(ErrorCode::InconsistentGroupProtocol)
        }
    }
}

pub(crate) struct Synced {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Vec<u8>,
}

/// The answer to a request that may have to wait for other members.
pub(crate) type PendingResponse<T> = Receiver<Result<T, ErrorCode>>;
pub(super) type Waiter<T> = Sender<Result<T, ErrorCode>>;

/// For a request that needs no other member.
pub(crate) fn answered<T>(value: T) -> PendingResponse<T> {
    let (waiter, answered) = crossbeam_channel::bounded(1);
    answer(Some(waiter), Ok(value));
    answered
}

pub(super) fn answer<T>(waiter: Option<Waiter<T>>, result: Result<T, ErrorCode>) {
    if let Some(waiter) = waiter {
        // The member's connection may be gone.
        waiter.try_send(result).ok();
    }
}
