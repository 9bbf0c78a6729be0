//! Rounds of overlapping faults. After each, everything must flow again.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use crate::faults::{Fault, Kind};
use crate::stage::Stage;

/// Deals kinds from a shuffled pack, so that even a short campaign meets each.
struct Dealer<'a> {
    kinds: &'a [Kind],
    pack: Vec<Kind>,
    random: Rng,
}

impl Dealer<'_> {
    fn round(&mut self, stage: &Stage) -> Vec<Fault> {
        let (mut round, size) = (Vec::<Fault>::new(), self.random.usize(1..=4));
        while round.len() < size {
            if self.pack.is_empty() {
                self.pack = self.kinds.to_vec();
                self.random.shuffle(&mut self.pack);
            }
            let (index, seed) = (
                self.random.usize(..stage.instances.len()),
                self.random.u64(..),
            );
            let fault = Fault {
                kind: self.pack[self.pack.len() - 1],
                index,
                seed,
            };
            if round.iter().any(|other| other.target() == fault.target()) {
                break;
            }
            self.pack.pop();
            round.extend(fault.is_possible(stage).then_some(fault));
        }
        round.sort_by_key(|fault| fault.kind);
        round
    }

    /// Around a group's session, and now and then past a lease and a transaction's timeout.
    fn length(&mut self) -> Duration {
        Duration::from_millis(if self.random.u8(..12) == 0 {
            17_000
        } else {
            self.random.u64(300..6000)
        })
    }
}

/// Returns the stall that ended it early, if any.
pub fn run(stage: &mut Stage, seed: u64, faults: usize, only: &[Kind]) -> Vec<String> {
    let kinds = if only.is_empty() {
        Kind::value_variants()
    } else {
        only
    };
    let mut dealer = Dealer {
        kinds,
        pack: Vec::new(),
        random: Rng::with_seed(seed),
    };
    let (mut by_kind, mut all) = (BTreeMap::<Kind, Vec<Duration>>::new(), Vec::new());
    let (mut injected, mut stall) = (0, stage.await_recovery().err());
    while injected < faults && stall.is_none() {
        let (round, length) = (dealer.round(stage), dealer.length());
        let names: Vec<_> = round
            .iter()
            .map(|fault| format!("{:?} {}", fault.kind, fault.index))
            .collect();
        round.iter().for_each(|fault| fault.inject(stage));
        std::thread::sleep(length);
        round.iter().rev().for_each(|fault| fault.heal(stage));
        injected += round.len();
        let recovery = stage.await_recovery();
        eprintln!(
            "{injected:4} {} for {length:.1?}: {recovery:.1?}",
            names.join(", ")
        );
        match recovery {
            Ok(time) => {
                all.push(time);
                round
                    .iter()
                    .for_each(|fault| by_kind.entry(fault.kind).or_default().push(time));
            }
            Err(why) => stall = Some(why),
        }
    }
    println!(
        "\n{injected} faults in {} rounds, with seed {seed}. Seconds to recover from a round with \
         that fault:",
        all.len()
    );
    println!("\n| Fault | Times | Median | Longest |\n|---|--:|--:|--:|");
    let named = by_kind
        .into_iter()
        .map(|(kind, times)| (format!("{kind:?}"), times));
    for (name, mut times) in named
        .chain([("All rounds".to_owned(), all)])
        .filter(|(_, times)| !times.is_empty())
    {
        times.sort();
        let (median, longest) = (
            times[times.len() / 2].as_secs_f64(),
            times[times.len() - 1].as_secs_f64(),
        );
        println!("| {name} | {} | {median:.1} | {longest:.1} |", times.len());
    }
    stall.into_iter().collect()
}
