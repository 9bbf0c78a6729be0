//! Prometheus's text format. Dashboards and alerts rely on the names.

use std::fmt::{Display, Write};

use offtake_runtime::{CommitTimes, Counters, Observation, PartitionProgress, State};

use super::board::{Condition, PipelineStatus};

/// A name after `offtake_`, its help, and how to read it off a `T`.
type Metric<T, V> = (&'static str, &'static str, fn(&T) -> V);

const COUNTERS: [Metric<Counters, u64>; 14] = [
    ("records_total", "Records committed.", |counters| {
        counters.records
    }),
    (
        "rows_total",
        "Rows, lines or records handed to the sink.",
        |counters| counters.rows,
    ),
    (
        "rows_inserted_total",
        "Rows, lines or records added.",
        |counters| counters.rows_inserted,
    ),
    ("rows_updated_total", "Updates of rows.", |counters| {
        counters.rows_updated
    }),
    ("rows_deleted_total", "Rows deleted.", |counters| {
        counters.rows_deleted
    }),
    (
        "rows_dropped_total",
        "Records and rows left out by a step, a filter or where.",
        |counters| counters.rows_dropped,
    ),
    (
        "rows_skipped_total",
        "Rows and deletes that changed nothing.",
        |counters| counters.rows_skipped,
    ),
    (
        "dead_letters_total",
        "Bad records kept as dead letters.",
        |counters| counters.dead_letters,
    ),
    (
        "skipped_records_total",
        "Bad records passed over.",
        |counters| counters.skipped,
    ),
    ("tombstones_total", "Tombstones read.", |counters| {
        counters.tombstones
    }),
    (
        "unknown_fields_total",
        "Fields that had no column.",
        |counters| counters.unknown_fields,
    ),
    (
        "rounded_values_total",
        "Values that their columns rounded.",
        |counters| counters.rounded_values,
    ),
    (
        "gap_offsets_total",
        "Offsets deleted unread and passed over.",
        |counters| counters.gap_offsets,
    ),
    (
        "retries_total",
        "Steps that failed and were tried again.",
        |counters| counters.retries,
    ),
];

const GAUGES: [Metric<Observation, Option<f64>>; 5] = [
    ("lag_records", "Offsets not yet committed.", |observed| {
        observed.lag.map(|lag| lag as f64)
    }),
    (
        "lag_seconds",
        "Age of the oldest record not yet committed.",
        |observed| observed.lag_seconds,
    ),
    (
        "retention_left_seconds",
        "Time until retention may delete an unread record.",
        |observed| observed.retention_seconds_left,
    ),
    (
        "stalled_seconds",
        "Time with work or errors and without a commit.",
        |observed| Some(observed.stalled_seconds),
    ),
    (
        "in_flight_records",
        "Records read and not yet committed.",
        |observed| Some(observed.snapshot.in_flight as f64),
    ),
];

const PARTITION_GAUGES: [Metric<PartitionProgress, Option<i64>>; 2] = [
    (
        "partition_position",
        "The next offset to commit.",
        |partition| Some(partition.position),
    ),
    (
        "partition_lag_records",
        "Offsets not yet committed.",
        |partition| partition.lag.map(|lag| lag as i64),
    ),
];

const CONNECTOR_GAUGES: [Metric<Observation, State>; 2] = [
    (
        "source_state",
        "1 for the state that the source is in.",
        |observed| observed.snapshot.source.clone(),
    ),
    (
        "sink_state",
        "1 for the state that the sink is in.",
        |observed| observed.snapshot.sink.clone(),
    ),
];
const CONNECTOR_STATES: [&str; 5] = ["starting", "running", "waiting", "standby", "stopped"];

fn connector_state(state: State) -> &'static str {
    match state {
        State::Starting => "starting",
        State::Running => "running",
        State::Waiting(_) => "waiting",
        State::Standby(_) => "standby",
        _ => "stopped",
    }
}

#[derive(Default)]
struct Exposition {
    text: String,
    /// The metric that the next samples belong to.
    family: String,
}

impl Exposition {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.family = if name.starts_with("process_") {
            name.to_owned()
        } else {
            format!("offtake_{name}")
        };
        let _ = writeln!(
            self.text,
            "# HELP {0} {help}\n# TYPE {0} {kind}",
            self.family
        );
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let label = |(name, value): &(&str, &str)| {
            format!(
                "{name}=\"{}\"",
                value
                    .replace('\\', "\\\\")
                    .replace('"', "\\\"")
                    .replace('\n', "\\n")
            )
        };
        let labels = labels.iter().map(label).collect::<Vec<_>>().join(",");
        let labels = if labels.is_empty() {
            labels
        } else {
            format!("{{{labels}}}")
        };
        let _ = writeln!(self.text, "{}{suffix}{labels} {value}", self.family);
    }

    fn sample_each<V: Display>(
        &mut self,
        reports: &[PipelineStatus],
        read: impl Fn(&PipelineStatus) -> Option<V>,
    ) {
        for (report, value) in reports
            .iter()
            .filter_map(|report| Some((report, read(report)?)))
        {
            self.sample("", &[("pipeline", &report.plan.name)], value);
        }
    }
}

/// `None` on systems other than Linux.
pub fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}

pub fn render(reports: &[PipelineStatus]) -> String {
    let mut out = Exposition::default();
    out.family(
        "healthy",
        "gauge",
        "0 while the pipeline is stopped by a failure, or stuck.",
    );
    out.sample_each(reports, |report| Some(u8::from(report.problem.is_none())));
    out.family("state", "gauge", "1 for the state that the pipeline is in.");
    for (report, state) in reports
        .iter()
        .flat_map(|report| Condition::ALL.map(|state| (report, state)))
    {
        out.sample(
            "",
            &[("pipeline", &report.plan.name), ("state", state.into())],
            u8::from(report.condition == state),
        );
    }
    for (name, help, read) in CONNECTOR_GAUGES {
        out.family(name, "gauge", help);
        for (report, state) in reports
            .iter()
            .flat_map(|report| CONNECTOR_STATES.map(|state| (report, state)))
        {
            let is_current = connector_state(read(&report.observation)) == state;
            out.sample(
                "",
                &[("pipeline", &report.plan.name), ("state", state)],
                u8::from(is_current),
            );
        }
    }
    for (name, help, read) in COUNTERS {
        out.family(name, "counter", help);
        out.sample_each(reports, |report| {
            Some(read(&report.observation.snapshot.counters))
        });
    }
    for (name, help, read) in GAUGES {
        out.family(name, "gauge", help);
        out.sample_each(reports, |report| read(&report.observation));
    }
    for (name, help, read) in PARTITION_GAUGES {
        out.family(name, "gauge", help);
        for PipelineStatus {
            plan, observation, ..
        } in reports
        {
            for (each, value) in observation
                .partitions
                .iter()
                .filter_map(|each| Some((each, read(each)?)))
            {
                let number = each.partition.to_string();
                out.sample(
                    "",
                    &[
                        ("pipeline", &plan.name),
                        ("topic", &each.topic),
                        ("partition", &number),
                    ],
                    value,
                );
            }
        }
    }
    out.family(
        "commit_duration_seconds",
        "histogram",
        "Time that each successful commit took.",
    );
    for PipelineStatus {
        plan, observation, ..
    } in reports
    {
        let (pipeline, times) = (("pipeline", plan.name.as_str()), &observation.commit_times);
        let buckets = CommitTimes::BOUNDS
            .map(|bound| bound.to_string())
            .into_iter()
            .zip(times.within);
        for (bound, count) in buckets.chain([("+Inf".into(), times.count)]) {
            out.sample("_bucket", &[pipeline, ("le", &bound)], count);
        }
        out.sample("_sum", &[pipeline], times.seconds);
        out.sample("_count", &[pipeline], times.count);
    }
    out.family("build_info", "gauge", "The running version.");
    out.sample("", &[("version", env!("CARGO_PKG_VERSION"))], 1);
    if let Some(bytes) = resident_bytes() {
        out.family(
            "process_resident_memory_bytes",
            "gauge",
            "Resident memory of the whole process.",
        );
        out.sample("", &[], bytes);
    }
    out.text
}
