//! A running pipeline's progress: a bar on a terminal, and a line now and then elsewhere.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use offtake_core::text::{counted, grouped};
use offtake_runtime::{Counters, Snapshot, State};

const DRAW_EVERY: Duration = Duration::from_millis(200);
const RATE_WINDOW: Duration = Duration::from_secs(3);
const LOG_EVERY: Duration = Duration::from_secs(30);

/// Dropping it removes the bar.
pub struct ProgressDisplay {
    name: String,
    bar: ProgressBar,
    /// Those within [`RATE_WINDOW`], the oldest first.
    recent: VecDeque<RecordCount>,
    logged: RecordCount,
}

/// How many records a pipeline had committed at some time.
#[derive(Clone, Copy)]
pub struct RecordCount {
    pub at: Instant,
    pub records: u64,
}

impl RecordCount {
    pub fn now(records: u64) -> Self {
        Self {
            at: Instant::now(),
            records,
        }
    }

    /// In records a second.
    pub fn rate_since(self, earlier: Self) -> f64 {
        (self.records - earlier.records) as f64 / (self.at - earlier.at).as_secs_f64().max(0.001)
    }
}

impl ProgressDisplay {
    pub fn new(progress_bars: &MultiProgress, name: &str) -> Self {
        let style = ProgressStyle::with_template("{prefix:.bold} {bar:24.cyan/dim} {wide_msg}")
            .expect("the template is fixed")
            .progress_chars("━╸─");
        let bar = progress_bars.add(
            ProgressBar::new(1)
                .with_style(style)
                .with_prefix(name.to_owned()),
        );
        let start = RecordCount::now(0);
        Self {
            name: name.to_owned(),
            bar,
            recent: [start].into(),
            logged: start,
        }
    }

    pub fn update(&mut self, snapshot: &Snapshot) {
        let count = RecordCount::now(snapshot.counters.records);
        if self
            .recent
            .back()
            .is_some_and(|last| count.at - last.at < DRAW_EVERY)
        {
            return;
        }
        self.recent.push_back(count);
        self.recent
            .retain(|earlier| count.at - earlier.at <= RATE_WINDOW);
        if !self.bar.is_hidden() {
            let oldest = self.recent.front().copied().unwrap_or(count);
            self.draw(snapshot, count.rate_since(oldest));
        } else if count.at - self.logged.at >= LOG_EVERY {
            if count.records > self.logged.records {
                tracing::info!(
                    pipeline = self.name,
                    "{}",
                    progress_line(snapshot, count.rate_since(self.logged))
                );
            }
            self.logged = count;
        }
    }

    fn draw(&self, snapshot: &Snapshot, rate: f64) {
        let records = snapshot.counters.records;
        self.bar
            .set_length((records + snapshot.lag().unwrap_or(1)).max(1));
        self.bar.set_position(records);
        self.bar.set_message(match &snapshot.state {
            State::Starting => "starting".to_owned(),
            State::Waiting(why) => format!("waiting: {why}"),
            State::Standby(why) => format!("standing by: {why}"),
            _ => progress_line(snapshot, rate),
        });
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn progress_line(snapshot: &Snapshot, rate: f64) -> String {
    format!(
        "{}, {}/s, lag {}{}",
        counted(snapshot.counters.records, "record"),
        grouped(rate as u64),
        snapshot.lag().map_or("unknown".into(), grouped),
        nonzero_counts(&snapshot.counters)
    )
}

/// The counts that are worth a word only when they are not zero. Each has a comma before it.
pub fn nonzero_counts(counters: &Counters) -> String {
    let changes = [
        (counters.rows_inserted, "inserted"),
        (counters.rows_updated, "updated"),
        (counters.rows_deleted, "deleted"),
        (counters.rows_dropped, "dropped"),
        (counters.rows_skipped, "skipped"),
    ];
    let has_only_inserts = changes[1..].iter().all(|(count, _)| *count == 0);
    let changes = changes
        .iter()
        .filter(|(count, _)| *count > 0 && !has_only_inserts)
        .map(|(count, what)| format!(", {} {what}", grouped(*count)));
    let tombstones = counters
        .tombstones
        .saturating_sub(counters.applied_tombstones);
    let counts = [
        (counters.dead_letters, "dead letter", ""),
        (counters.skipped, "bad record", " skipped"),
        (tombstones, "tombstone", " passed over"),
        (counters.unknown_fields, "field", " without a column"),
        (counters.rounded_values, "value", " rounded"),
        (counters.gap_offsets, "offset", " lost to gaps"),
    ];
    let counts = counts
        .iter()
        .filter(|(count, ..)| *count > 0)
        .map(|(count, noun, rest)| format!(", {}{rest}", counted(*count, noun)));
    changes.chain(counts).collect()
}
