//! Positions in a store that can only compare and swap: an object in a bucket, or a table's metadata.
//!
//! Every change loads the latest version, decides from that alone, and replaces it on the condition
//! that nobody else has. After a conflict or a lost reply it loads and decides again, which is how a
//! commit finds that it has been made, that another member of the group came first, or that it is fenced.

mod store;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::text::printable;
use offtake_core::{ErrorKind, FatalError, OffsetRange, Partition, Positions, Target, set_key};
use offtake_engine::{Clock, CommitState, ConnectorError, Outcome, Stop};
use offtake_sink::SinkContext;

use crate::Claims;

const MAX_CONFLICTS: u32 = 30;
/// How many lost replies one change outlasts. Giving up costs the transaction.
const MAX_LOST_REPLIES: u32 = 3;
const MAX_PAUSE_MS: u64 = 500;

/// Keeps one [`Claims`] for each key, which is a pipeline's name and the number of its set.
///
/// A load sees each replacement that has been answered. Of two replacements of one version, at most
/// one takes effect, however late the other arrives.
pub trait ClaimStore: Send {
    /// What a version has besides its claims, with what identifies it.
    type Version;

    /// For messages, and to tell two stores apart.
    fn name(&self) -> String;

    fn keys(&mut self) -> Outcome<Vec<String>>;

    fn load(&mut self, key: &str) -> Outcome<Loaded<Self::Version>>;

    /// Fails with `OutcomeUnknown` if it may have taken effect.
    fn replace(
        &mut self,
        key: &str,
        version: Self::Version,
        claims: &Claims,
    ) -> Outcome<SwapOutcome>;

    fn remove(&mut self, key: &str) -> Outcome;

    /// A clause that tells of output under a key which has no claims, if there is any.
    fn find_output(&mut self, _key: &str) -> Outcome<Option<String>> {
        Ok(None)
    }

    /// Comes before an operator sets positions in this version.
    fn prepare_reset(&mut self, _version: &mut Self::Version) -> Outcome {
        Ok(())
    }

    /// Carries over what goes with the positions of a pipeline's former name.
    fn inherit(_version: &mut Self::Version, _former_key: &str, _former: &Self::Version) {}
}

pub struct Loaded<V> {
    pub claims: Option<Claims>,
    /// A clause that says why the output no longer goes with the positions that were committed.
    /// `claims` then has the best that is known, and only an operator may accept that.
    pub mismatch: Option<String>,
    pub version: V,
}

/// How one try at a change ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SwapOutcome {
    Done,
    /// Another change came first, which may be an earlier try of this one.
    Conflict,
}

pub struct SharedPositions<S> {
    pub store: S,
    pipeline: String,
    key: String,
    target: Target,
    is_in_group: bool,
    claim: Option<Claim>,
    /// The epochs of claims that got no answer, and may have been made.
    offered: Vec<u64>,
    clock: Arc<dyn Clock>,
}

struct Claim {
    epoch: u64,
    partitions: Vec<Partition>,
    checked_at: Instant,
    /// Set while a commit may be under way, which only a new claim rules out.
    is_in_doubt: bool,
}

impl<S: ClaimStore> SharedPositions<S> {
    /// `target` names what the sink writes to within its store.
    pub fn new(store: S, target: String, context: &SinkContext) -> Self {
        Self {
            store,
            pipeline: context.pipeline().to_owned(),
            key: set_key(context.pipeline(), context.number),
            target: Target::new(target, context.id.as_deref()),
            is_in_group: context.source.settings.joins_group,
            claim: None,
            offered: Vec::new(),
            clock: context.clock.clone(),
        }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn epoch(&self) -> Option<u64> {
        self.claim.as_ref().map(|claim| claim.epoch)
    }

    /// Has the next session claim anew.
    pub fn doubt_claim(&mut self) {
        if let Some(claim) = &mut self.claim {
            claim.is_in_doubt = true;
        }
    }

    /// Where positions are kept elsewhere, nothing else claims the partitions.
    pub fn hold(&mut self, positions: &Positions) -> Outcome {
        let partitions: Vec<_> = positions.keys().cloned().collect();
        match &self.claim {
            Some(claim) if claim.partitions == partitions => Ok(()),
            _ => self.take(None, &partitions).map(drop),
        }
    }

    /// Moves the positions, in a version that `replace` makes with the transaction's files in it.
    /// That is not called if an earlier try has moved them.
    pub fn commit(
        &mut self,
        ranges: &[OffsetRange],
        mut replace: impl FnMut(&mut S, &str, S::Version, &Claims) -> Outcome<SwapOutcome>,
    ) -> Outcome {
        let committed = self.change(|this| {
            let (version, mut claims) = this.load_own()?;
            let saved = |partition: &Partition| claims.checkpoint.positions.get(partition);
            match CommitState::of(ranges, |partition| Some(saved(partition)?.offset)) {
                CommitState::Applied => return Ok(SwapOutcome::Done),
                CommitState::Fenced => return Err(ConnectorError::Fenced),
                CommitState::Pending => claims.checkpoint.apply(ranges),
            }
            claims.advance(this.clock.unix_ms());
            replace(&mut this.store, &this.key, version, &claims)
        });
        if let Some(claim) = &mut self.claim {
            claim.is_in_doubt = committed.is_err();
        }
        committed
    }

    /// Changes what is kept beside the positions, if this instance's claim holds. `edit` says
    /// whether there is anything to change.
    pub fn amend(&mut self, mut edit: impl FnMut(&mut S::Version) -> bool) -> Outcome {
        self.change(|this| {
            let (mut version, claims) = this.load_own()?;
            if edit(&mut version) {
                this.replace(version, claims)
            } else {
                Ok(SwapOutcome::Done)
            }
        })
        .map_err(without_doubt)
    }

    /// The latest version, if this instance's claim holds.
    pub fn load_own(&mut self) -> Outcome<(S::Version, Claims)> {
        let loaded = self.store.load(&self.key)?;
        let Some(own) = &mut self.claim else {
            return Err(ConnectorError::Fenced);
        };
        let claims = match (loaded.claims, loaded.mismatch) {
            (Some(claims), None) => claims,
            (_, Some(mismatch)) => return Err(positions_lost(mismatch)),
            (None, None) => {
                let name = self.store.name();
                return Err(positions_lost(format!(
                    "the positions in {name} were deleted under the running pipeline"
                )));
            }
        };
        if own.partitions.is_empty() || claims.holds(own.epoch) {
            own.checked_at = self.clock.now();
            return Ok((loaded.version, claims));
        }
        self.check_no_twin(&claims)?;
        self.claim = None;
        Err(ConnectorError::Fenced)
    }

    /// Without a group, nothing would stop two instances from taking the partitions in turns.
    fn check_no_twin(&self, claims: &Claims) -> Result<(), FatalError> {
        let has_twin = self.claim.as_ref().is_some_and(|own| {
            let mut owners = own.partitions.iter().filter_map(|it| claims.owner_of(it));
            owners.any(|epoch| epoch != own.epoch && !self.offered.contains(&epoch))
        });
        if has_twin && !self.is_in_group {
            return Err(FatalError::failed(printable(&format!(
                "fenced: another instance of `{}` has taken over in {}, so this one ends. To \
                 share the partitions, give both the same `source.group`",
                self.pipeline,
                self.store.name()
            ))));
        }
        Ok(())
    }

    fn replace(&mut self, version: S::Version, mut claims: Claims) -> Outcome<SwapOutcome> {
        claims.advance(self.clock.unix_ms());
        self.store.replace(&self.key, version, &claims)
    }

    /// Tries until `attempt` is done.
    fn change(&mut self, mut attempt: impl FnMut(&mut Self) -> Outcome<SwapOutcome>) -> Outcome {
        let mut lost_replies = 0;
        for tries in 0..MAX_CONFLICTS {
            match attempt(self) {
                Ok(SwapOutcome::Done) => return Ok(()),
                Ok(SwapOutcome::Conflict) => {}
                Err(ConnectorError::OutcomeUnknown(_)) if lost_replies < MAX_LOST_REPLIES => {
                    lost_replies += 1;
                }
                Err(ConnectorError::Retry(why)) if tries > 0 => {
                    return Err(ConnectorError::OutcomeUnknown(why));
                }
                Err(error) => return Err(error),
            }
            // At random, so that rivals fall out of step. A stop must not cut it short, since the
            // last commit comes after one.
            let pause = fastrand::u64(..=MAX_PAUSE_MS.min(10 << tries));
            let never = Stop::default();
            self.clock.sleep(Duration::from_millis(pause), &never);
        }
        Err(ConnectorError::OutcomeUnknown(printable(&format!(
            "{} has refused {MAX_CONFLICTS} commits in a row as conflicts with other writers",
            self.store.name()
        ))))
    }
}

/// For a change that moves no position, and may simply be made again.
fn without_doubt(error: ConnectorError) -> ConnectorError {
    match error {
        ConnectorError::OutcomeUnknown(why) => ConnectorError::Retry(why),
        other => other,
    }
}

fn positions_lost(why: String) -> ConnectorError {
    FatalError::with_commands(ErrorKind::DataMissing, move |commands| {
        printable(&format!(
            "{why}, so going on could lose or double records. The next start says what is known \
             of the positions; choose where to go on with `offtake offsets reset`, as in {}",
            commands.reset_to("earliest")
        ))
    })
    .into()
}
