//! Says what retention really keeps, and what it is about to cost.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use offtake_core::text::{printable, size_text, span_text};
use offtake_core::{FatalError, Partition};
use offtake_kafka::{Admin, Retention, Setting, SettingOrigin};
use serde_json::json;

use super::connection::Connection;
use super::{Ended, FileArguments};
use crate::doctor::{Diagnosis, Finding, Profile, Reader, Severity};
use crate::{output, topic_settings};

/// Kafka's default for `log.retention.check.interval.ms`.
const USUAL_CHECK_SECONDS: f64 = 300.0;

#[derive(Args)]
pub struct Arguments {
    /// The topics to look at [default: all, or those of --pipeline]
    #[arg(value_name = "TOPIC", value_parser = topic_settings::topic_name)]
    topics: Vec<String>,
    #[command(flatten)]
    connection: Connection,
    /// Look at this file's pipelines, on the clusters that they read
    #[arg(long, value_name = "FILE", conflicts_with_all = ["brokers", "properties", "config"])]
    pipeline: Option<PathBuf>,
    /// The pipelines' folder for state on disk
    #[arg(long, value_name = "DIR", requires = "pipeline")]
    data_dir: Option<PathBuf>,
    /// The disk space that these topics may take, on all brokers together [default: what the brokers report]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    disk: Option<f64>,
    /// Size a topic without a cluster
    #[arg(long, conflicts_with = "pipeline")]
    plan: bool,
    /// With --plan: what is written to the whole topic, after compression, such as 5MB/s or 200GB/d
    #[arg(long, requires = "plan", value_parser = rate)]
    rate: Option<f64>,
    /// With --plan [default: 1]
    #[arg(long, requires = "plan", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    partitions: Option<u32>,
    /// With --plan [default: 1]
    #[arg(long, alias = "replication-factor", requires = "plan", value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    replicas: Option<u16>,
    /// With --plan: a topic setting, such as retention.ms=7d; may be repeated
    #[arg(long, requires = "plan", value_name = "KEY=VALUE", value_parser = topic_settings::assignment)]
    set: Vec<(String, String)>,
}

fn size(text: &str) -> Result<f64, &'static str> {
    offtake_config::parse_size(text.trim()).map(|bytes| bytes as f64).ok_or("write it like `500GB` or `2TiB`")
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let (amount, unit) = text.split_once('/').unwrap_or((text, "s"));
    let span = offtake_config::parse_span(&format!("1{}", unit.trim())).filter(|_| !unit.contains(char::is_numeric));
    let rate = size(amount).ok().zip(span).map(|(bytes, span)| bytes / span.as_secs_f64());
    rate.ok_or("write it like `5MB/s`, `2GB/h` or `200GB/d`")
}

pub fn run(arguments: &Arguments, json: bool) -> Result<(), Ended> {
    let mut diagnosis = Diagnosis::default();
    if arguments.plan {
        diagnosis.add_cluster(vec![planned(arguments)?], &[], arguments.disk, None);
    } else if let Some(file) = &arguments.pipeline {
        let file =
            FileArguments { file: file.clone(), data_dir: arguments.data_dir.clone(), ..FileArguments::default() }
                .load(json)?;
        let mut clusters = BTreeMap::<_, Vec<_>>::new();
        for pipeline in file.pipelines() {
            if let Some(source) = pipeline.kafka_source()? {
                clusters.entry(source.cluster.brokers.clone()).or_default().push((pipeline.name(), source));
            }
        }
        if clusters.is_empty() {
            return Err(
                FatalError::usage("no pipeline of the file reads from Kafka, so it has no retention to check").into()
            );
        }
        for (brokers, sources) in clusters {
            let readers = sources.iter().map(|(name, source)| Reader::new("pipeline", name, source.positions.clone()));
            let options = format!(" --brokers {}", brokers.join(","));
            let admin = Admin::new(&sources[0].1.cluster)?;
            examine(arguments, &admin, Some(readers.collect()), &options, &mut diagnosis)?;
            for (name, source) in &sources {
                let risks = source
                    .tombstone_positions
                    .as_ref()
                    .map(|positions| admin.tombstone_risks(positions))
                    .transpose()?;
                diagnosis
                    .findings
                    .extend(risks.iter().flatten().filter_map(|risk| Finding::of_tombstones(name, risk, &options)));
            }
        }
    } else {
        let admin = Admin::new(&arguments.connection.settings()?)?;
        examine(arguments, &admin, None, &arguments.connection.as_options(), &mut diagnosis)?;
    }
    diagnosis.findings.sort_by_key(|finding| finding.severity);
    if json {
        output::json(&json!(diagnosis))
    } else {
        print(&diagnosis)
    }
    Ok(())
}

fn planned(arguments: &Arguments) -> Result<Profile, FatalError> {
    for (name, value) in &arguments.set {
        let checked = offtake_broker::check_topic_setting(name, value);
        // Settings that the built-in broker lacks are fine elsewhere, but a slip in one that is used would mislead.
        let is_used = Retention::SETTINGS.iter().any(|used| strsim::damerau_levenshtein(used, name) <= 4);
        checked.or_else(|why| if is_used { Err(FatalError::usage(why.to_string())) } else { Ok(()) })?;
    }
    let setting = |(name, value): (String, String)| (name, Setting { value, origin: SettingOrigin::Topic });
    let partitions = arguments.partitions.unwrap_or(1) as usize;
    Ok(Profile {
        name: arguments.topics.first().map_or("planned", String::as_str).to_owned(),
        replicas: arguments.replicas.unwrap_or(1).into(),
        retention: Retention::of(&arguments.set.iter().cloned().map(setting).collect()),
        rates: vec![arguments.rate.unwrap_or(0.0) / partitions as f64; partitions],
        check_seconds: USUAL_CHECK_SECONDS,
        bytes: Some(0.0),
        is_estimated: false,
        has_records: true,
        idle_partitions: 0,
    })
}

/// Without `pipelines`, the readers are the cluster's groups. `options` make a command reach the same cluster.
fn examine(
    arguments: &Arguments,
    admin: &Admin,
    pipelines: Option<Vec<Reader>>,
    options: &str,
    diagnosis: &mut Diagnosis,
) -> Result<(), FatalError> {
    let mut survey = match (&arguments.topics[..], &pipelines) {
        ([], None) => {
            let names = admin.topic_names()?.into_iter().filter(|name| !name.starts_with("__"));
            admin.survey_those_left(&names.collect::<Vec<_>>())?
        }
        ([], Some(readers)) => {
            let read = readers.iter().flat_map(|reader| reader.positions.keys());
            admin.survey(&read.map(|Partition { topic, .. }| topic.clone()).collect::<Vec<_>>())?
        }
        (named, _) => admin.survey(named)?,
    };
    admin.weigh(&mut survey);
    admin.pace(&mut survey)?;
    super::topic::explain_estimates(&survey.topics);
    let check_seconds = admin.retention_check_ms().map_or(USUAL_CHECK_SECONDS, |millis| millis as f64 / 1000.0);
    let mut profiles = Vec::new();
    for topic in &survey.topics {
        match Profile::of(topic, check_seconds) {
            Ok(profile) => profiles.push(profile),
            Err(failure) => diagnosis.unchecked.push(failure.message()),
        }
    }
    let readers = pipelines.unwrap_or_else(|| Reader::groups(admin, &mut diagnosis.unchecked));
    let mut backlogs = Vec::new();
    for reader in readers {
        backlogs.extend(reader.backlogs(admin, &survey)?);
    }
    let held: f64 = profiles.iter().filter_map(|profile| profile.bytes).sum();
    let free = survey.disks.iter().map(|disk| disk.free_bytes as f64).reduce(|sum, free| sum + free);
    let room = arguments.disk.or(free.map(|free| free + held));
    if room.is_none() {
        diagnosis
            .unchecked
            .push("whether the disks will fill, since their size is unknown. Give it as `--disk`".into());
    }
    diagnosis.add_cluster(profiles, &backlogs, room, Some(options));
    Ok(())
}

fn print(diagnosis: &Diagnosis) {
    let size = |bytes: Option<f64>| bytes.map_or("unknown".into(), size_text);
    let limit =
        |amount: f64, text: fn(f64) -> String| if amount.is_finite() { text(amount) } else { "no limit".into() };
    let topics = diagnosis.topics.iter().map(|topic| {
        vec![
            topic.topic.clone(),
            format!("{} x {}", topic.partitions, topic.replicas),
            format!("{}/s", size_text(topic.bytes_per_second)),
            format!("{}{}", if topic.bytes_are_estimated { "~" } else { "" }, size(topic.bytes)),
            limit(topic.bytes_at_this_rate, size_text),
            limit(topic.worst_bytes, size_text),
            limit(topic.worst_age_seconds, span_text),
        ]
    });
    let total = &diagnosis.total;
    let sums =
        [size_text(total.bytes), limit(total.bytes_at_this_rate, size_text), limit(total.worst_bytes, size_text)];
    let last = [&["in all".into(), String::new(), String::new()][..], &sums, &[String::new()]].concat();
    output::table(
        &["TOPIC", ">PARTITIONS", ">WRITES", ">ON DISK", ">AT THIS RATE", ">AT WORST", ">OLDEST RECORD"],
        topics.chain([last]),
    );
    if !diagnosis.readers.is_empty() {
        output::line("");
        let rows = diagnosis.readers.iter().map(|each| {
            let reader = format!("{} {}", each.kind, each.name);
            vec![reader, each.topic.clone(), each.lag.to_string(), limit(each.seconds_left, span_text)]
        });
        output::table(&["READER", "TOPIC", ">LAG", ">TIME LEFT"], rows);
    }
    for Finding { code, topic, severity, message, remedy, .. } in &diagnosis.findings {
        let label = if *severity == Severity::Warning { "warning" } else { "note" };
        output::line(&format!("\n{label}[{code}]: {topic}\n  {}", printable(message)));
        if !remedy.is_empty() {
            output::line(&format!("  mend: {}", printable(remedy)));
        }
    }
    diagnosis.unchecked.iter().for_each(|what| output::line(&format!("\nnot checked: {}", printable(what))));
    if diagnosis.findings.is_empty() {
        output::line("\nno findings");
    }
}
