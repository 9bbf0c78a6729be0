//! Instances take partitions from each other and commit, in a store that loses requests and replies
//! and applies some requests late.

use std::sync::Mutex;

use offtake_core::{Position, RangeKind};
use offtake_engine::{PositionStore, SimulatedClock};

use super::*;

#[derive(Clone, Default)]
struct Version {
    number: u64,
    /// Each committed range's partition and offsets.
    output: Vec<(i32, i64, i64)>,
}

struct World {
    random: fastrand::Rng,
    saved: (Version, Option<Claims>),
    delayed: Vec<(Version, Claims)>,
}

impl World {
    fn swap(&mut self, mut version: Version, claims: Claims) -> SwapOutcome {
        if version.number != self.saved.0.number {
            return SwapOutcome::Conflict;
        }
        version.number += 1;
        self.saved = (version, Some(claims));
        SwapOutcome::Done
    }

    fn deliver_late_requests(&mut self) {
        if self.random.u8(..4) == 0
            && let Some((version, claims)) = self.delayed.pop()
        {
            self.swap(version, claims);
        }
    }
}

struct Flaky(Arc<Mutex<World>>);

impl ClaimStore for Flaky {
    type Version = Version;

    fn name(&self) -> String {
        "memory".into()
    }

    fn keys(&mut self) -> Outcome<Vec<String>> {
        Ok(Vec::new())
    }

    fn load(&mut self, _key: &str) -> Outcome<Loaded<Version>> {
        let mut world = self.0.lock().unwrap();
        world.deliver_late_requests();
        if world.random.u8(..5) == 0 {
            return Err(ConnectorError::Retry("down".into()));
        }
        let (version, claims) = world.saved.clone();
        Ok(Loaded {
            claims,
            mismatch: None,
            version,
        })
    }

    fn replace(&mut self, _key: &str, version: Version, claims: &Claims) -> Outcome<SwapOutcome> {
        let mut world = self.0.lock().unwrap();
        world.deliver_late_requests();
        match world.random.u8(..8) {
            0 => world.delayed.push((version, claims.clone())),
            1 => drop(world.swap(version, claims.clone())),
            // The client has sent it twice.
            2 => {
                world.swap(version, claims.clone());
                return Ok(SwapOutcome::Conflict);
            }
            _ => return Ok(world.swap(version, claims.clone())),
        }
        Err(ConnectorError::OutcomeUnknown("silence".into()))
    }

    fn remove(&mut self, _key: &str) -> Outcome {
        Ok(())
    }
}

#[test]
fn whatever_is_lost_or_late_each_offset_is_committed_once() {
    let partitions: Vec<_> = (0..3).map(|number| Partition::new("t", number)).collect();
    let seeds: Positions = partitions
        .iter()
        .map(|it| (it.clone(), Position::at(0)))
        .collect();
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let world = Arc::new(Mutex::new(World {
            random: random.fork(),
            saved: Default::default(),
            delayed: Vec::new(),
        }));
        let mut instances = [(); 3].map(|()| {
            let positions = SharedPositions {
                store: Flaky(world.clone()),
                pipeline: "p".into(),
                key: "p".into(),
                target: Target::new("files", None),
                is_in_group: true,
                claim: None,
                offered: Vec::new(),
                clock: Arc::new(SimulatedClock::default()),
            };
            (positions, Positions::new())
        });
        for _ in 0..300 {
            let (store, at) = &mut instances[random.usize(..3)];
            if at.is_empty() {
                let mut mine = partitions.clone();
                mine.retain(|_| random.u8(..3) == 0);
                *at = store.claim(&seeds, &mine).unwrap_or_default();
                continue;
            }
            let step = |(partition, at): (&Partition, &Position)| {
                let to = Position::at(at.offset + random.i64(1..4));
                OffsetRange::jump(partition.clone(), at.offset, to, RangeKind::Batch)
            };
            let ranges: Vec<_> = at.iter().map(step).collect();
            let output = ranges
                .iter()
                .map(|it| (it.partition.number, it.from, it.to.offset));
            let committed = store.commit(&ranges, |store, key, mut version, claims| {
                version.output.extend(output.clone());
                store.replace(key, version, claims)
            });
            match committed {
                Ok(()) => {
                    let saved = world.lock().unwrap().saved.0.output.clone();
                    assert!(output.clone().all(|range| saved.contains(&range)), "{seed}");
                    OffsetRange::apply_all(at, &ranges);
                }
                Err(_) => at.clear(),
            }
        }
        let (version, claims) = world.lock().unwrap().saved.clone();
        let mut ends = [0; 3];
        for (number, from, to) in version.output {
            assert_eq!(from, ends[number as usize], "{seed}");
            ends[number as usize] = to;
        }
        let positions = claims.unwrap().checkpoint.positions;
        assert_eq!(Vec::from_iter(positions.values().map(|at| at.offset)), ends);
        assert!(ends.iter().all(|end| *end > 0), "{seed}");
    }
}
