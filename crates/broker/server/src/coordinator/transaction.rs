//! One transactional id. Each step returns the next state, for the caller to journal and apply.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::committed_offset::{OffsetAndMetadata, TopicPartition};
use crate::api_error::ErrorCode;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProducerIdAndEpoch {
    pub id: i64,
    pub epoch: i16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum TransactionPhase {
    Unused,
    Open {
        since_ms: i64,
    },
    /// The decision stands, and its markers are still to be written.
    Ending {
        commit: bool,
    },
    Ended {
        commit: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Transaction {
    pub producer: ProducerIdAndEpoch,
    /// The owner's epoch before this one, unless another producer has taken the id over. A request
    /// under it is a repeat, or has not heard of a time-out, and is not taken for a zombie's.
    predecessor: Option<ProducerIdAndEpoch>,
    pub timeout_ms: i32,
    pub phase: TransactionPhase,
    pub partitions: BTreeSet<TopicPartition>,
    /// By group, the offsets that take effect on commit.
    pub offsets: BTreeMap<String, BTreeMap<TopicPartition, OffsetAndMetadata>>,
    pub updated_ms: i64,
    /// When the last transaction began. It is only for people to look at, and does not outlast a
    /// restart.
    #[serde(skip)]
    last_start_ms: Option<i64>,
}

impl Transaction {
    pub fn new(
        producer: ProducerIdAndEpoch,
        predecessor: Option<ProducerIdAndEpoch>,
        timeout_ms: i32,
        now_ms: i64,
    ) -> Self {
        Self {
            producer,
            predecessor,
            timeout_ms,
            phase: TransactionPhase::Unused,
            partitions: BTreeSet::new(),
            offsets: BTreeMap::new(),
            updated_ms: now_ms,
            last_start_ms: None,
        }
    }

    pub fn start_ms(&self) -> Option<i64> {
        match self.phase {
            TransactionPhase::Open { since_ms } => Some(since_ms),
            _ => self.last_start_ms,
        }
    }

    pub fn is_unfinished(&self) -> bool {
        matches!(
            self.phase,
            TransactionPhase::Open { .. } | TransactionPhase::Ending { .. }
        )
    }

    /// Hands the id to a new producer, or gives `caller` a new epoch. If the result is `Ending`,
    /// an open transaction is being aborted, and the request must be repeated once that is done.
    pub fn initialise(
        &self,
        caller: Option<ProducerIdAndEpoch>,
        timeout_ms: i32,
        now_ms: i64,
        new_id: impl FnOnce() -> Result<i64, ErrorCode>,
    ) -> Result<Self, ErrorCode> {
        let is_repeat = caller.is_some() && caller == self.predecessor;
        if caller.is_some_and(|caller| caller != self.producer) && !is_repeat {
            return Err(ErrorCode::ProducerFenced);
        }
        // The last epoch is never handed out, so there is always one left to fence with.
        let producer = match self.phase {
            TransactionPhase::Ending { .. } => return Ok(self.clone()),
            TransactionPhase::Open { .. } if is_repeat => return Err(ErrorCode::ProducerFenced),
            TransactionPhase::Open { .. } => {
                return Ok(Self {
                    predecessor: caller,
                    ..self.fenced(now_ms)
                });
            }
            _ if is_repeat && self.producer.epoch < i16::MAX => self.producer,
            _ if self.producer.epoch >= i16::MAX - 1 => ProducerIdAndEpoch {
                id: new_id()?,
                epoch: 0,
            },
            _ => ProducerIdAndEpoch {
                epoch: self.producer.epoch + 1,
                ..self.producer
            },
        };
        Ok(Self::new(producer, caller, timeout_ms, now_ms))
    }

    /// Opens the transaction if need be, for the caller to add partitions or a group to it.
    pub fn opened(&self, caller: ProducerIdAndEpoch, now_ms: i64) -> Result<Self, ErrorCode> {
        self.check_owner(caller)?;
        match self.phase {
            TransactionPhase::Open { .. } => Ok(self.clone()),
            TransactionPhase::Ending { .. } => Err(ErrorCode::ConcurrentTransactions),
            _ => Ok(Self {
                phase: TransactionPhase::Open { since_ms: now_ms },
                updated_ms: now_ms,
                ..self.clone()
            }),
        }
    }

    /// Checks that `caller` may write as part of the open transaction.
    pub fn check_writer(&self, caller: ProducerIdAndEpoch) -> Result<(), ErrorCode> {
        match (self.check_owner(caller), self.phase) {
            // Writes report a fencing under this older code.
            (Err(ErrorCode::ProducerFenced), _) => Err(ErrorCode::InvalidProducerEpoch),
            (Ok(()), TransactionPhase::Open { .. }) => Ok(()),
            (result, _) => result.and(Err(ErrorCode::InvalidTxnState)),
        }
    }

    /// Commits or aborts. Asking again for what was already decided changes nothing.
    pub fn decided(
        &self,
        caller: ProducerIdAndEpoch,
        commit: bool,
        now_ms: i64,
    ) -> Result<Self, ErrorCode> {
        self.check_owner(caller)?;
        match self.phase {
            TransactionPhase::Open { .. } => Ok(self.ending(commit, now_ms)),
            TransactionPhase::Ending { commit: decided }
            | TransactionPhase::Ended { commit: decided }
                if decided == commit =>
            {
                Ok(self.clone())
            }
            _ => Err(ErrorCode::InvalidTxnState),
        }
    }

    /// Commits or aborts under a new epoch, as version 2 of the protocol does. A delayed request
    /// then cannot reach into the next transaction.
    pub fn decided_with_new_epoch(
        &self,
        caller: ProducerIdAndEpoch,
        commit: bool,
        now_ms: i64,
    ) -> Result<Self, ErrorCode> {
        if let TransactionPhase::Ending { commit: decided }
        | TransactionPhase::Ended { commit: decided } = self.phase
            && self.predecessor == Some(caller)
        {
            return if decided == commit {
                Ok(self.clone())
            } else {
                Err(ErrorCode::InvalidTxnState)
            };
        }
        self.check_owner(caller)?;
        match self.phase {
            TransactionPhase::Ending { .. } => Err(ErrorCode::ConcurrentTransactions),
            // A producer may abort without knowing whether any of its writes arrived.
            TransactionPhase::Unused | TransactionPhase::Ended { .. } if commit => {
                Err(ErrorCode::InvalidTxnState)
            }
            _ => Ok(Self {
                producer: self.next_epoch(),
                predecessor: Some(caller),
                ..self.ending(commit, now_ms)
            }),
        }
    }

    /// The state in which `caller` goes on after [`Self::decided_with_new_epoch`]. Once the epochs
    /// are used up that takes a new id, which has to wait for the old one's markers.
    pub fn continued(
        &self,
        caller: ProducerIdAndEpoch,
        new_id: impl FnOnce() -> Result<i64, ErrorCode>,
    ) -> Result<Self, ErrorCode> {
        match self.phase {
            _ if self.predecessor != Some(caller) => Err(ErrorCode::ProducerFenced),
            _ if self.producer.epoch < i16::MAX => Ok(self.clone()),
            TransactionPhase::Ending { .. } => Err(ErrorCode::ConcurrentTransactions),
            _ => Ok(Self {
                producer: ProducerIdAndEpoch {
                    id: new_id()?,
                    epoch: 0,
                },
                ..self.clone()
            }),
        }
    }

    /// Aborts an open transaction behind its owner's back. The owner may start the next one.
    pub fn interrupted(&self, now_ms: i64) -> Self {
        Self {
            predecessor: Some(self.producer),
            ..self.fenced(now_ms)
        }
    }

    pub fn timed_out(&self, now_ms: i64) -> Option<Self> {
        let is_late = |since_ms: i64| now_ms.saturating_sub(since_ms) > self.timeout_ms.into();
        matches!(self.phase, TransactionPhase::Open { since_ms } if is_late(since_ms))
            .then(|| self.interrupted(now_ms))
    }

    /// The state once every marker is durable.
    pub fn ended(&self, commit: bool, now_ms: i64) -> Self {
        Self {
            phase: TransactionPhase::Ended { commit },
            last_start_ms: self.last_start_ms,
            ..Self::new(self.producer, self.predecessor, self.timeout_ms, now_ms)
        }
    }

    /// Aborts under a new epoch, which shuts the owner out here and, by the markers, in every log.
    fn fenced(&self, now_ms: i64) -> Self {
        Self {
            producer: self.next_epoch(),
            predecessor: None,
            ..self.ending(false, now_ms)
        }
    }

    fn ending(&self, commit: bool, now_ms: i64) -> Self {
        let last_start_ms = if self.is_unfinished() {
            self.start_ms()
        } else {
            Some(now_ms)
        };
        Self {
            phase: TransactionPhase::Ending { commit },
            updated_ms: now_ms,
            last_start_ms,
            ..self.clone()
        }
    }

    fn next_epoch(&self) -> ProducerIdAndEpoch {
        ProducerIdAndEpoch {
            epoch: self.producer.epoch.saturating_add(1),
            ..self.producer
        }
    }

    fn check_owner(&self, caller: ProducerIdAndEpoch) -> Result<(), ErrorCode> {
        if caller.id != self.producer.id {
            Err(ErrorCode::InvalidProducerIdMapping)
        } else if caller.epoch != self.producer.epoch {
            Err(ErrorCode::ProducerFenced)
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_epoch(epoch: i16) -> Transaction {
        Transaction::new(ProducerIdAndEpoch { id: 7, epoch }, None, 1000, 0)
    }

    #[test]
    fn an_exhausted_epoch_moves_to_a_new_id_and_the_request_can_be_repeated() {
        let old = at_epoch(i16::MAX - 1);
        let new = old
            .initialise(Some(old.producer), 1000, 0, || Ok(8))
            .unwrap();
        assert_eq!(new.producer, ProducerIdAndEpoch { id: 8, epoch: 0 });
        let repeated = new
            .initialise(Some(old.producer), 1000, 0, || Ok(9))
            .unwrap();
        assert_eq!(repeated.producer, new.producer);
    }

    #[test]
    fn a_commit_that_uses_up_the_epochs_marks_under_the_old_id_and_goes_on_under_a_new_one() {
        let owner = at_epoch(i16::MAX - 1).producer;
        let ending = at_epoch(owner.epoch)
            .opened(owner, 0)
            .unwrap()
            .decided_with_new_epoch(owner, true, 0)
            .unwrap();
        assert_eq!(
            ending.producer,
            ProducerIdAndEpoch {
                id: 7,
                epoch: i16::MAX
            }
        );
        assert_eq!(
            ending.continued(owner, || Ok(8)),
            Err(ErrorCode::ConcurrentTransactions)
        );
        let next = ending.ended(true, 0).continued(owner, || Ok(8)).unwrap();
        let repeated = next
            .decided_with_new_epoch(owner, true, 0)
            .unwrap()
            .continued(owner, || Ok(9))
            .unwrap();
        assert_eq!(
            [next.producer, repeated.producer],
            [ProducerIdAndEpoch { id: 8, epoch: 0 }; 2]
        );
    }

    #[test]
    fn the_highest_epoch_in_use_can_still_be_fenced() {
        let owner = at_epoch(i16::MAX - 1).producer;
        let aborting = at_epoch(owner.epoch)
            .opened(owner, 0)
            .unwrap()
            .timed_out(1001)
            .unwrap();
        assert_eq!(
            aborting.decided(owner, true, 0),
            Err(ErrorCode::ProducerFenced)
        );
        let next = aborting
            .ended(false, 0)
            .initialise(None, 1000, 0, || Ok(8))
            .unwrap();
        assert_eq!(next.producer, ProducerIdAndEpoch { id: 8, epoch: 0 });
    }

    #[test]
    fn a_delayed_request_for_an_epoch_cannot_abort_work_done_under_it() {
        let first = at_epoch(0);
        let second = first
            .initialise(Some(first.producer), 1000, 0, || Ok(8))
            .unwrap();
        let open = second.opened(second.producer, 0).unwrap();
        assert_eq!(
            open.initialise(Some(first.producer), 1000, 0, || Ok(8)),
            Err(ErrorCode::ProducerFenced)
        );
    }
}
