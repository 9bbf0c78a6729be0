//! Rounds of overlapping faults. After each, everything must flow again.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use crate::faults::{Fault, Kind};
use crate::recovery::{Recovery, await_recovery};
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
            let fault = Fault::new(self.pack[self.pack.len() - 1], index, seed);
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
    let mut times = Times::default();
    let (mut injected, mut stall) = (0, await_recovery(stage).err());
    while injected < faults && stall.is_none() {
        let (round, length) = (dealer.round(stage), dealer.length());
        round.iter().for_each(|fault| fault.inject(stage));
        std::thread::sleep(length);
        round.iter().rev().for_each(|fault| fault.heal(stage));
        injected += round.len();
        let names: Vec<_> = round
            .iter()
            .map(|fault| format!("{:?} {}", fault.kind, fault.index))
            .collect();
        // In the form of the instances' logs, to find the round in them.
        let healed = jiff::Timestamp::now();
        eprint!(
            "{injected:4} {} for {length:.1?}, until {healed:.3}: ",
            names.join(", ")
        );
        match await_recovery(stage) {
            Ok(recovery) => {
                let slowest = &recovery.outputs[..3];
                eprintln!("{slowest:.1?}, the sources {:.1?}", recovery.sources);
                times.add(&round, &recovery);
            }
            Err(why) => {
                eprintln!("{why}");
                stall = Some(why);
            }
        }
    }
    println!(
        "\n{injected} faults in {} rounds, with seed {seed}.",
        times.all.len()
    );
    times.print();
    stall.into_iter().collect()
}

/// The times to recover.
#[derive(Default)]
struct Times {
    by_kind: BTreeMap<String, Vec<Duration>>,
    by_output: BTreeMap<String, Vec<Duration>>,
    sources: Vec<Duration>,
    all: Vec<Duration>,
}

impl Times {
    fn add(&mut self, round: &[Fault], recovery: &Recovery) {
        for fault in round {
            let name = format!("{:?}", fault.kind);
            self.by_kind.entry(name).or_default().push(recovery.time());
        }
        for (name, time) in &recovery.outputs {
            self.by_output.entry(name.clone()).or_default().push(*time);
        }
        self.sources.push(recovery.sources);
        self.all.push(recovery.time());
    }

    fn print(self) {
        println!(
            "\n| Seconds to recover, by fault and by output | Times | Median | Longest |\n|---|--:|--:|--:|"
        );
        let totals = [
            ("A plain consumer of the sources".to_owned(), self.sources),
            ("All rounds".to_owned(), self.all),
        ];
        for (name, mut times) in self.by_kind.into_iter().chain(self.by_output).chain(totals) {
            times.sort();
            let Some(longest) = times.last() else {
                continue;
            };
            let (median, longest) = (times[times.len() / 2].as_secs_f64(), longest.as_secs_f64());
            println!("| {name} | {} | {median:.1} | {longest:.1} |", times.len());
        }
    }
}
