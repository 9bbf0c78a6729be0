//! A running pipeline's progress: a bar on a terminal, and a line now and then elsewhere.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use offtake_core::text::{counted, grouped};
use offtake_runtime::{Counters, Snapshot, State};

const DRAW_EVERY: Duration = Duration::from_millis(200);
const RATE_WINDOW: Duration = Duration::from_secs(3);
const LOG_EVERY: Duration = Duration::from_secs(30);

pub struct Progress {
    name: String,
    bar: ProgressBar,
    pub started: Instant,
    /// Recent record counts, oldest first.
    samples: VecDeque<(Instant, u64)>,
    logged: (Instant, u64),
}

impl Progress {
    pub fn new(screen: &MultiProgress, name: &str) -> Self {
        let style = ProgressStyle::with_template("{prefix:.bold} {bar:24.cyan/dim} {wide_msg}")
            .expect("the template is fixed")
            .progress_chars("━╸─");
        let bar = screen.add(ProgressBar::new(1).with_style(style).with_prefix(name.to_owned()));
        let now = Instant::now();
        Self { name: name.to_owned(), bar, started: now, samples: [(now, 0)].into(), logged: (now, 0) }
    }

    pub fn update(&mut self, snapshot: &Snapshot) {
        let (now, records) = (Instant::now(), snapshot.counters.records);
        if self.samples.back().is_some_and(|(at, _)| now - *at < DRAW_EVERY) {
            return;
        }
        self.samples.push_back((now, records));
        while self.samples.pop_front_if(|(at, _)| now - *at > RATE_WINDOW).is_some() {}
        let line = |(since, before): (Instant, u64)| {
            let rate = (records - before) as f64 / (now - since).as_secs_f64().max(0.001);
            format!(
                "{}, {}/s, lag {}{}",
                counted(records, "record"),
                grouped(rate as u64),
                snapshot.lag().map_or("unknown".into(), grouped),
                oddities(&snapshot.counters)
            )
        };
        if !self.bar.is_hidden() {
            self.bar.set_length((records + snapshot.lag().unwrap_or(1)).max(1));
            self.bar.set_position(records);
            self.bar.set_message(match &snapshot.state {
                State::Starting => "starting".to_owned(),
                State::Waiting(why) => format!("waiting: {why}"),
                State::Standby(why) => format!("standing by: {why}"),
                _ => line(self.samples[0]),
            });
        } else if now - self.logged.0 >= LOG_EVERY {
            if records > self.logged.1 {
                tracing::info!(pipeline = self.name, "{}", line(self.logged));
            }
            self.logged = (now, records);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// The counts that are worth a word only when they are not zero.
pub fn oddities(counters: &Counters) -> String {
    let counts = [
        (counters.dead_letters, "dead letter", ""),
        (counters.skipped, "bad record", " skipped"),
        (counters.tombstones, "tombstone", " passed over"),
        (counters.unknown_fields, "field", " without a column"),
        (counters.gap_offsets, "offset", " lost to gaps"),
    ];
    counts
        .iter()
        .filter(|(count, ..)| *count > 0)
        .map(|(count, noun, rest)| format!(", {}{rest}", counted(*count, noun)))
        .collect()
}
