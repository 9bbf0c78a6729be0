//! Lists, describes, creates, changes and deletes topics.

use std::io::{BufRead, Read, Write};
use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use offtake_core::FatalError;
use offtake_core::text::{counted, grouped, size_text};
use offtake_kafka::{Admin, Setting, SettingOrigin, TopicSurvey};
use serde_json::{Value as Json, json};

use super::Ended;
use super::connection::Connection;
use crate::output;
use crate::topic_settings::{self, in_effect, readable};

/// Shown even where they are Kafka's defaults, since they decide what is kept.
const ALWAYS_SHOWN: [&str; 6] =
    ["cleanup.policy", "max.message.bytes", "retention.bytes", "retention.ms", "segment.bytes", "segment.ms"];
/// Brokers learn of a change a moment after it is made.
const SETTLING: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// List the topics, with their sizes and retention
    List {
        /// Also Kafka's own topics
        #[arg(long)]
        all: bool,
    },
    /// Show a topic's partitions, and its settings with their origins
    Describe {
        #[command(flatten)]
        name: Name,
        /// Also the settings that are Kafka's defaults
        #[arg(long)]
        all: bool,
    },
    /// Create a topic
    Create {
        #[command(flatten)]
        shape: Shape,
        /// How many brokers keep each partition [default: the broker's]
        #[arg(long, alias = "replication-factor", value_name = "N", value_parser = clap::value_parser!(i32).range(1..=32_767))]
        replicas: Option<i32>,
        /// Leave a topic of that name as it is, and succeed
        #[arg(long)]
        if_not_exists: bool,
    },
    /// Change the settings that are named, and no others
    Alter {
        #[command(flatten)]
        shape: Shape,
        /// Give a setting back to the broker's value; may be repeated
        #[arg(long, value_name = "KEY")]
        unset: Vec<String>,
    },
    /// Delete a topic and all of its records, after asking
    Delete {
        #[command(flatten)]
        name: Name,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Args)]
struct Name {
    /// The topic's name
    #[arg(value_parser = topic_settings::topic_name)]
    topic: String,
}

#[derive(Args)]
struct Shape {
    #[command(flatten)]
    name: Name,
    /// How many partitions it has in all
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..=100_000))]
    partitions: Option<i32>,
    /// A topic setting, such as retention.ms=7d or retention.bytes=10GiB; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = topic_settings::assignment)]
    set: Vec<(String, String)>,
}

pub fn run(Arguments { command, connection }: &Arguments, json: bool) -> Result<(), Ended> {
    let admin = &Admin::new(&connection.settings()?)?;
    let done = match command {
        Command::List { all } => return Ok(list(admin, *all, json)?),
        Command::Describe { name, all } => return Ok(describe(admin, &name.topic, *all, json)?),
        Command::Create { shape, replicas, if_not_exists } => create(admin, shape, *replicas, *if_not_exists)?,
        Command::Alter { shape, unset } => alter(admin, shape, unset)?,
        Command::Delete { name, yes } => delete(admin, &name.topic, *yes)?,
    };
    if json {
        output::json(&done);
    }
    Ok(())
}

fn survey_one(admin: &Admin, topic: &str, with_sizes: bool) -> Result<TopicSurvey, FatalError> {
    let mut survey = admin.survey(&[topic.to_owned()])?;
    if with_sizes {
        admin.weigh(&mut survey);
    }
    survey.topics.pop().ok_or_else(|| FatalError::failed(format!("Kafka says nothing of topic {topic}. Try again")))
}

fn size_cell(bytes: Option<u64>, is_estimated: bool) -> String {
    bytes
        .map_or("unknown".into(), |bytes| format!("{}{}", if is_estimated { "~" } else { "" }, size_text(bytes as f64)))
}

pub fn explain_estimates(topics: &[TopicSurvey]) {
    if topics.iter().any(|topic| topic.is_estimated) {
        tracing::info!("sizes are estimated from the newest records, since Offtake cannot ask this cluster for them");
    }
}

fn outline(topic: &TopicSurvey) -> Json {
    json!({
        "name": topic.name,
        "partitions": topic.partitions.len(),
        "replicas": topic.replicas(),
        "offsets": topic.offsets(),
        "bytes": topic.bytes(),
        "bytes_are_estimated": topic.is_estimated,
    })
}

fn list(admin: &Admin, all: bool, json: bool) -> Result<(), FatalError> {
    let mut names = admin.topic_names()?;
    names.retain(|name| all || !name.starts_with("__"));
    let mut survey = admin.survey_those_left(&names)?;
    admin.weigh(&mut survey);
    if json {
        output::json(&json!({"topics": survey.topics.iter().map(outline).collect::<Vec<_>>()}));
        return Ok(());
    }
    let row = |topic: &TopicSurvey| {
        let setting = |name| in_effect(name, topic.settings.as_ref().ok()?);
        let counts = [topic.partitions.len() as u64, topic.replicas() as u64, topic.offsets()].map(grouped);
        let kept = ["cleanup.policy", "retention.ms", "retention.bytes"].map(|name| setting(name).unwrap_or_default());
        [&[topic.name.clone()][..], &counts, &[size_cell(topic.bytes(), topic.is_estimated)], &kept].concat()
    };
    output::table(
        &["TOPIC", ">PARTITIONS", ">REPLICAS", ">OFFSETS", ">ON DISK", "POLICY", ">KEEPS", ">PER PARTITION"],
        survey.topics.iter().map(row),
    );
    explain_estimates(&survey.topics);
    Ok(())
}

fn describe(admin: &Admin, name: &str, all: bool, json: bool) -> Result<(), FatalError> {
    let topic = survey_one(admin, name, true)?;
    let settings = topic.settings.clone().inspect_err(|failure| tracing::warn!("{failure}")).unwrap_or_default();
    if json {
        let mut report = outline(&topic);
        (report["id"], report["settings"]) = (json!(topic.id), json!(settings));
        report["placement"] = json!(topic.partitions);
        output::json(&report);
        return Ok(());
    }
    output::line(&format!(
        "topic {name}: {}, {}, {} on disk\n",
        counted(topic.partitions.len() as u64, "partition"),
        counted(topic.replicas() as u64, "replica"),
        size_cell(topic.bytes(), topic.is_estimated)
    ));
    let rows = topic.partitions.iter().map(|each| {
        let replicas: Vec<_> = each.replicas.iter().map(i32::to_string).collect();
        vec![
            each.number.to_string(),
            each.leader.map_or("none".into(), |leader| leader.to_string()),
            replicas.join(","),
            each.first.to_string(),
            each.end.to_string(),
            size_cell(each.bytes, topic.is_estimated),
        ]
    });
    output::table(&[">PARTITION", ">LEADER", "REPLICAS", ">EARLIEST", ">END", ">SIZE"], rows);
    output::line("");
    let shown = settings.iter().filter(|(name, setting)| {
        all || setting.origin != SettingOrigin::Default || ALWAYS_SHOWN.contains(&name.as_str())
    });
    let row = |(name, Setting { value, origin }): (&String, &Setting)| {
        let meaning = match in_effect(name, &settings) {
            Some(meaning) if meaning != readable(name, value) => Some("no effect under this policy".to_owned()),
            meaning => meaning.filter(|meaning| meaning != value),
        };
        let origin = match origin {
            SettingOrigin::Topic => "the topic",
            SettingOrigin::Broker => "the running broker",
            SettingOrigin::Cluster => "the running cluster",
            SettingOrigin::BrokerFile => "the broker's configuration",
            SettingOrigin::Default => "Kafka's default",
        };
        vec![name.clone(), value.clone(), meaning.unwrap_or_default(), origin.into()]
    };
    output::table(&["SETTING", "VALUE", "", "FROM"], shown.map(row));
    explain_estimates(&[topic]);
    Ok(())
}

/// Waits until the cluster shows a change, so that the next command sees it too.
fn settle(admin: &Admin, topic: &str, is_done: impl Fn(Option<TopicSurvey>) -> bool) {
    let began = Instant::now();
    while !is_done(survey_one(admin, topic, false).ok()) && began.elapsed() < SETTLING {
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn create(admin: &Admin, shape: &Shape, replicas: Option<i32>, may_exist: bool) -> Result<Json, FatalError> {
    let topic = &shape.name.topic;
    let settings: Vec<_> = shape.set.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let is_new = admin.create(topic, shape.partitions, replicas, &settings)?;
    if !is_new && !may_exist {
        return Err(FatalError::failed(format!(
            "topic {topic} exists already. Change it with `offtake topic alter`, or pass `--if-not-exists`"
        )));
    }
    settle(admin, topic, |found| found.is_some());
    tracing::info!("topic {topic} {}", if is_new { "is created" } else { "exists already, and stays as it is" });
    Ok(json!({"topic": topic, "created": is_new}))
}

fn alter(admin: &Admin, Shape { name, partitions, set }: &Shape, unset: &[String]) -> Result<Json, FatalError> {
    let topic = &name.topic;
    let assigned = set.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())));
    let changes: Vec<_> = assigned.chain(unset.iter().map(|name| (name.as_str(), None))).collect();
    if changes.is_empty() && partitions.is_none() {
        return Err(FatalError::usage("nothing to change. Give `--set`, `--unset` or `--partitions`"));
    }
    let before = survey_one(admin, topic, false)?;
    let (had, wanted) = (before.partitions.len(), partitions.map_or(before.partitions.len(), |count| count as usize));
    if wanted < had {
        return Err(FatalError::usage(format!(
            "topic {topic} has {had} partitions, and Kafka cannot remove any. Copy it to a new topic instead"
        )));
    }
    let known = before.settings.unwrap_or_default();
    changes.iter().try_for_each(|(name, _)| topic_settings::check_spelling(name, &known))?;
    if !changes.is_empty() {
        admin.change_settings(topic, &changes)?;
    }
    if wanted > had {
        admin.grow(topic, wanted)?;
        tracing::warn!("topic {topic} now has {wanted} partitions, so most keys go to another one than before");
    }
    let has_taken = |now: TopicSurvey| {
        let settings = now.settings.unwrap_or_default();
        let own = |name: &str| settings.get(name).filter(|setting| setting.origin == SettingOrigin::Topic);
        now.partitions.len() == wanted && changes.iter().all(|(name, value)| own(name).map(|own| &*own.value) == *value)
    };
    settle(admin, topic, |found| found.is_some_and(has_taken));
    let mut changed = Vec::new();
    for (name, value) in changes {
        let was = known.get(name).map(|setting| setting.value.as_str());
        let [old, new] = [was, value].map(|value| value.map_or("the broker's".into(), |value| readable(name, value)));
        tracing::info!("{name} of topic {topic} was {old}, and is now {new}");
        changed.push(json!({"name": name, "from": was, "to": value}));
    }
    Ok(json!({"topic": topic, "partitions": wanted, "changed": changed}))
}

fn delete(admin: &Admin, name: &str, is_sure: bool) -> Result<Json, FatalError> {
    if !is_sure {
        let offsets = counted(survey_one(admin, name, false)?.offsets(), "offset");
        let _ = write!(std::io::stderr(), "Delete topic {name} and the {offsets} that it holds, for good? [y/N] ");
        let mut answer = String::new();
        let _ = std::io::stdin().lock().take(1024).read_line(&mut answer);
        if !answer.ends_with('\n') {
            let _ = writeln!(std::io::stderr());
        }
        if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            return Err(FatalError::usage(format!("topic {name} is kept. Answer `y`, or pass `--yes`")));
        }
    }
    admin.delete(name)?;
    settle(admin, name, |found| found.is_none());
    tracing::info!("topic {name} is deleted");
    Ok(json!({"topic": name, "deleted": true}))
}
