//! What the engine and the `offsets` commands ask of shared positions.

use std::collections::BTreeMap;
use std::time::Duration;

use offtake_core::{
    HistoryEntry, OffsetRange, Partition, PositionSet, Positions, Target, pick, set_key,
    set_number, split_set_key,
};
use offtake_engine::{
    Catalog, ConnectorError, OtherName, OtherTarget, Outcome, PositionStore, Saved, Trace,
};
use offtake_local::Checkpoint;

use super::{Claim, ClaimStore, Loaded, SharedPositions, SwapOutcome, without_doubt};

/// How often an instance looks whether it has been fenced, and whether its store still answers.
const CHECK_EVERY: Duration = Duration::from_secs(10);

impl<S: ClaimStore> SharedPositions<S> {
    fn other_target(&self, checkpoint: &Checkpoint) -> Option<OtherTarget> {
        OtherTarget::if_other(checkpoint.saved_target(), &self.target)
    }

    fn other_name(&mut self, known: &[Partition]) -> Outcome<Option<OtherName>> {
        for key in self.store.keys()? {
            if set_number(&self.pipeline, &key).is_some() {
                continue;
            }
            // What is wrong with another pipeline's positions must not stop this one.
            let loaded = self.store.load(&key).ok();
            let Some(checkpoint) = loaded.and_then(|it| Some(it.claims?.checkpoint)) else {
                continue;
            };
            if self.target.matches(&Target::parse(checkpoint.target())) {
                let name = split_set_key(&key).0;
                let other = OtherName::if_it_has_read(name, checkpoint.positions, known);
                if other.is_some() {
                    return Ok(other);
                }
            }
        }
        Ok(None)
    }

    /// Claims `mine`. There are no `seeds` if positions are kept elsewhere.
    pub(super) fn take(
        &mut self,
        seeds: Option<&Positions>,
        mine: &[Partition],
    ) -> Outcome<Positions> {
        let mut positions = Positions::new();
        let taken = self.change(|this| {
            let loaded = this.store.load(&this.key)?;
            let mut claims = loaded.claims.unwrap_or_default();
            this.check_no_twin(&claims)?;
            if loaded.mismatch.is_some() {
                claims.checkpoint.positions.clear();
            }
            let known = claims.checkpoint.positions.len();
            if let Some(seeds) = seeds {
                if let Some(other) = this.other_target(&claims.checkpoint) {
                    return Err(other.failure(&this.pipeline).into());
                }
                claims
                    .checkpoint
                    .claim(&this.target.to_string(), seeds, &[]);
                positions = pick(&claims.checkpoint.positions, mine);
                // Positions that the survey saw are gone, so it has to be made again.
                if positions.len() < mine.len() {
                    return Err(ConnectorError::Fenced);
                }
            }
            let is_held = |own: &Claim| {
                let holds = mine.is_empty() || claims.holds(own.epoch);
                holds && !own.is_in_doubt && own.partitions == mine
            };
            if this.claim.as_ref().is_some_and(is_held)
                && claims.checkpoint.positions.len() == known
            {
                return Ok(SwapOutcome::Done);
            }
            if let Some(own) = &mut this.claim {
                own.is_in_doubt = true;
                claims.end(own.epoch);
            }
            claims.advance(this.clock.unix_ms());
            claims.take(mine);
            this.offered.push(claims.counter);
            let attempt = this.store.replace(&this.key, loaded.version, &claims)?;
            if attempt == SwapOutcome::Done {
                this.offered.clear();
                this.claim = Some(Claim {
                    epoch: claims.counter,
                    partitions: mine.to_vec(),
                    checked_at: this.clock.now(),
                    is_in_doubt: false,
                });
            }
            Ok(attempt)
        });
        taken.map(|()| positions).map_err(without_doubt)
    }
}

impl<S: ClaimStore> PositionStore for SharedPositions<S> {
    fn catalog(&mut self, _known: &[Partition]) -> Outcome<Option<Catalog>> {
        let mut sets = BTreeMap::new();
        for key in self.store.keys()? {
            if let Some(number) = set_number(&self.pipeline, &key)
                && let Some(claims) = self.store.load(&key)?.claims
                && let Some(target) = claims.checkpoint.saved_target()
            {
                let positions = claims.checkpoint.positions;
                sets.insert(number, PositionSet { target, positions });
            }
        }
        Ok(Some(Catalog {
            store: self.store.name(),
            target: self.target.clone(),
            sets,
        }))
    }

    fn select(&mut self, number: u32) {
        self.key = set_key(&self.pipeline, number);
    }

    fn read(&mut self, known: &[Partition]) -> Outcome<Saved> {
        let Loaded {
            claims, mismatch, ..
        } = self.store.load(&self.key)?;
        let shown_by = match mismatch {
            None if claims.is_none() => self.store.find_output(&self.key)?,
            mismatch => mismatch,
        };
        let checkpoint = claims.unwrap_or_default().checkpoint;
        let mut saved = match shown_by {
            Some(shown_by) => Saved {
                trace: Some(Trace {
                    shown_by,
                    positions: checkpoint.positions,
                }),
                ..Saved::default()
            },
            None => Saved {
                other_target: self.other_target(&checkpoint),
                ..checkpoint.saved()
            },
        };
        if saved.is_unmoved() {
            saved.other_name = self.other_name(known)?;
        }
        Ok(saved)
    }

    fn claim(&mut self, seeds: &Positions, mine: &[Partition]) -> Outcome<Positions> {
        self.take(Some(seeds), mine)
    }

    fn save(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.commit(ranges, S::replace)
    }

    fn reset(&mut self, ranges: &[OffsetRange]) -> Outcome {
        self.change(|this| {
            let mut loaded = this.store.load(&this.key)?;
            this.store.prepare_reset(&mut loaded.version)?;
            let mut claims = loaded.claims.unwrap_or_default();
            let from_now = |range: &OffsetRange| {
                range.reset_from(claims.checkpoint.positions.get(&range.partition))
            };
            let ranges: Vec<_> = ranges.iter().map(from_now).collect();
            claims.fence(ranges.iter().map(|range| &range.partition));
            claims.checkpoint.retarget(&this.target.to_string());
            claims.checkpoint.apply(&ranges);
            this.replace(loaded.version, claims)
        })
    }

    /// The former name is fenced first and removed last. Until then this can be done again.
    fn adopt(&mut self, former: &str, number: u32, _known: &[Partition]) -> Outcome {
        let former_key = set_key(former, number);
        self.change(|this| {
            let loaded = this.store.load(&former_key)?;
            let Some(mut claims) = loaded.claims else {
                return Ok(SwapOutcome::Done);
            };
            if let Some(mismatch) = loaded.mismatch {
                return Err(super::positions_lost(mismatch));
            }
            claims.end_all();
            claims.advance(this.clock.unix_ms());
            this.store.replace(&former_key, loaded.version, &claims)
        })?;
        let old = self.store.load(&former_key)?;
        let Some(old_claims) = &old.claims else {
            return Ok(());
        };
        self.change(|this| {
            let mut loaded = this.store.load(&this.key)?;
            let mut claims = loaded.claims.unwrap_or_default();
            claims.end_all();
            claims.counter = claims.counter.max(old_claims.counter);
            (claims.checkpoint).adopt(&old_claims.checkpoint, &this.target.to_string());
            S::inherit(&mut loaded.version, &former_key, &old.version);
            this.replace(loaded.version, claims)
        })?;
        self.store.remove(&former_key)
    }

    fn history(&mut self, limit: usize) -> Outcome<Option<Vec<HistoryEntry>>> {
        let claims = self.store.load(&self.key)?.claims.unwrap_or_default();
        Ok(Some(claims.checkpoint.history(limit)))
    }

    fn renew(&mut self) -> Outcome {
        match &self.claim {
            Some(own) if self.clock.since(own.checked_at) >= CHECK_EVERY => {
                self.load_own().map(drop)
            }
            _ => Ok(()),
        }
    }

    fn is_shared(&self) -> bool {
        true
    }
}
