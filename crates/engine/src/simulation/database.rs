//! What outlasts a simulated process: a target with its positions and its lease, and the faults
//! still to come.

use std::time::{Duration, Instant};

use offtake_core::{Partition, Positions};

use super::source::{Content, END, PARTITIONS, content};

pub const LEASE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Outage,
    TimeOut,
    SchemaChange,
    /// Every record fails, with an error that may be the target's own.
    Undecided,
    /// Another instance claims the partitions, and loads a record.
    Rival,
    CutBeforeCommit,
    CutAfterCommit,
    CrashBeforeCommit,
    CrashAfterCommit,
}

/// But for `Undecided`, after which a batch may outgrow its limit.
pub const ALL_FAULTS: [Fault; 8] = [
    Fault::Outage,
    Fault::TimeOut,
    Fault::SchemaChange,
    Fault::Rival,
    Fault::CutBeforeCommit,
    Fault::CutAfterCommit,
    Fault::CrashBeforeCommit,
    Fault::CrashAfterCommit,
];

#[derive(Default)]
pub struct Database {
    /// Offsets by partition, in the order in which they landed.
    pub rows: [Vec<i64>; PARTITIONS],
    pub dead_letters: [Vec<i64>; PARTITIONS],
    pub positions: Positions,
    /// The fencing epoch, which each claim raises.
    pub epoch: u64,
    /// Who holds it, and until when.
    pub lease: Option<(&'static str, Instant)>,
    /// One entry for each write or commit to come, the next one last.
    pub schedule: Vec<Option<Fault>>,
    /// Strikes every write once the schedule has run out.
    pub lasting_fault: Option<Fault>,
    /// How often the lease was renewed only after it had run out.
    pub lapsed_leases: u64,
    pub commits: u64,
    pub max_write_records: usize,
    pub max_transaction_records: usize,
}

impl Database {
    pub fn with_faults(kinds: &[Fault], random: &mut fastrand::Rng) -> Self {
        let mut draw = || {
            if random.u8(..4) == 0 {
                random.choice(kinds).copied()
            } else {
                None
            }
        };
        Self {
            schedule: (0..100).map(|_| draw()).collect(),
            ..Self::default()
        }
    }

    pub fn next_fault(&mut self) -> Option<Fault> {
        self.schedule.pop().unwrap_or(self.lasting_fault)
    }

    pub fn let_rival_load_a_record(&mut self) {
        self.epoch += 1;
        let Some(position) = self.positions.get_mut(&Partition::new("t", 0)) else {
            return;
        };
        if position.offset < END && content(position.offset) == Content::Good {
            self.rows[0].push(position.offset);
            position.offset += 1;
        }
    }
}
