//! How long it takes, once the faults are healed, until records flow again.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use offtake_testkit::PATIENCE;

use crate::history::Record;
use crate::outputs::Output;
use crate::stage::Stage;

pub struct Recovery {
    /// Until a plain consumer of each source had a new record in every partition. No pipeline can
    /// be much faster than that.
    pub sources: Duration,
    /// The same for each output, by name, the slowest first.
    pub outputs: Vec<(String, Duration)>,
}

impl Recovery {
    pub fn time(&self) -> Duration {
        self.outputs[0].1
    }
}

/// Waits until every output has, in every partition, a record sent after this call. The error is a
/// stall.
pub fn await_recovery(stage: &mut Stage) -> Result<Recovery, String> {
    let began = Instant::now();
    let goals = stage.loads.each_ref().map(|load| {
        let progress = &load.progress;
        (
            progress.next_number.load(SeqCst),
            progress.partitions.load(SeqCst),
        )
    });
    let all = stage.source_readers.iter_mut().chain(&mut stage.outputs);
    let times: Result<Vec<_>, String> = thread::scope(|scope| {
        let watch = |output| scope.spawn(move || await_output(output, goals, began));
        let watchers: Vec<_> = all.map(watch).collect();
        let ended = watchers.into_iter().map(|watcher| watcher.join().unwrap());
        ended.collect()
    });
    let mut sources = times?;
    let mut outputs = sources.split_off(stage.source_readers.len());
    outputs.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
    Ok(Recovery {
        sources: sources.iter().map(|(_, time)| *time).max().unwrap(),
        outputs,
    })
}

fn await_output(
    output: &mut Output,
    goals: [(u64, usize); 2],
    began: Instant,
) -> Result<(String, Duration), String> {
    let (first_new, partitions) = goals[output.source];
    let mut behind: HashSet<_> = (0..partitions).collect();
    loop {
        let landed = output.place.records_from(first_new);
        let records = landed.iter().filter_map(|text| Record::parse(text));
        for record in records.filter(|record| record.number >= first_new) {
            behind.remove(&record.partition);
        }
        if behind.is_empty() {
            return Ok((output.name.clone(), began.elapsed()));
        } else if began.elapsed() > PATIENCE {
            let name = &output.name;
            return Err(format!(
                "{name} stalled for {PATIENCE:?} in partitions {behind:?}"
            ));
        }
        thread::sleep(Duration::from_millis(250));
    }
}
