//! `topic`: the arguments of the topic tools, and their results as tables, log lines or JSON.

use std::io::{BufRead, Read, Write};

use clap::{Args, Subcommand};
use offtake_admin::topic_settings::{in_effect, parse_assignment, readable};
use offtake_admin::topics::{self, CreationResult, SettingChange, TopicAlteration, TopicCreation};
use offtake_core::FatalError;
use offtake_core::text::{counted, grouped, size_text};
use offtake_kafka::{Admin, Setting, SettingOrigin, Settings, TopicSurvey};
use serde_json::{Value as Json, json};

use super::CommandError;
use super::connection::{Connection, parse_topic_name};
use crate::output;

/// Shown even where they are Kafka's defaults, since they decide what is kept.
const ALWAYS_SHOWN: [&str; 6] = [
    "cleanup.policy",
    "max.message.bytes",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
    "segment.ms",
];

/// Of the answer to a question.
const MAX_ANSWER_BYTES: u64 = 1024;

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
        name: TopicArgument,
        /// Also the settings that are Kafka's defaults
        #[arg(long)]
        all: bool,
    },
    /// Create a topic
    Create {
        #[command(flatten)]
        options: TopicOptions,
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
        options: TopicOptions,
        /// Give a setting back to the broker's value; may be repeated
        #[arg(long, value_name = "KEY")]
        unset: Vec<String>,
    },
    /// Delete a topic and all of its records, after asking
    Delete {
        #[command(flatten)]
        name: TopicArgument,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Args)]
struct TopicArgument {
    /// The topic's name
    #[arg(value_parser = parse_topic_name)]
    topic: String,
}

#[derive(Args)]
struct TopicOptions {
    #[command(flatten)]
    name: TopicArgument,
    /// How many partitions it has in all
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..=100_000))]
    partitions: Option<i32>,
    /// A topic setting, such as retention.ms=7d or retention.bytes=10GiB; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
}

pub fn run(
    Arguments {
        command,
        connection,
    }: &Arguments,
    json: bool,
) -> Result<(), CommandError> {
    let admin = &Admin::new(&connection.options().settings()?)?;
    let report = match command {
        Command::List { all } => return Ok(list(admin, *all, json)?),
        Command::Describe { name, all } => return Ok(describe(admin, &name.topic, *all, json)?),
        Command::Create {
            options,
            replicas,
            if_not_exists,
        } => create(admin, options, *replicas, *if_not_exists)?,
        Command::Alter { options, unset } => alter(admin, options, unset)?,
        Command::Delete { name, yes } => delete(admin, &name.topic, *yes)?,
    };
    if json {
        output::json(&report);
    }
    Ok(())
}

fn size_cell(bytes: Option<u64>, is_estimated: bool) -> String {
    let mark = if is_estimated { "~" } else { "" };
    bytes.map_or("unknown".into(), |bytes| {
        format!("{mark}{}", size_text(bytes as f64))
    })
}

fn summary_json(topic: &TopicSurvey) -> Json {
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
    let names = if all {
        admin.topic_names()?
    } else {
        topics::user_topic_names(admin)?
    };
    let listed = topics::list(admin, &names)?;
    if json {
        output::json(&json!({"topics": listed.iter().map(summary_json).collect::<Vec<_>>()}));
        return Ok(());
    }
    output::table(
        &[
            "TOPIC",
            ">PARTITIONS",
            ">REPLICAS",
            ">OFFSETS",
            ">ON DISK",
            "POLICY",
            ">KEEPS",
            ">PER PARTITION",
        ],
        listed.iter().map(topic_cells),
    );
    topics::log_if_estimated(&listed);
    Ok(())
}

fn topic_cells(topic: &TopicSurvey) -> Vec<String> {
    let setting = |name| {
        topic
            .settings
            .as_ref()
            .ok()
            .and_then(|settings| in_effect(name, settings))
            .unwrap_or_default()
    };
    vec![
        topic.name.clone(),
        grouped(topic.partitions.len() as u64),
        grouped(topic.replicas() as u64),
        grouped(topic.offsets()),
        size_cell(topic.bytes(), topic.is_estimated),
        setting("cleanup.policy"),
        setting("retention.ms"),
        setting("retention.bytes"),
    ]
}

fn describe(admin: &Admin, name: &str, all: bool, json: bool) -> Result<(), FatalError> {
    let topic = topics::describe(admin, name)?;
    if let Err(error) = &topic.settings {
        tracing::warn!("{error}");
    }
    let settings = topic.settings.clone().unwrap_or_default();
    if json {
        let mut report = summary_json(&topic);
        report["id"] = json!(topic.id);
        report["settings"] = json!(settings);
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
    print_partitions(&topic);
    output::line("");
    let shown = settings.iter().filter(|(name, setting)| {
        all || setting.origin != SettingOrigin::Default || ALWAYS_SHOWN.contains(&name.as_str())
    });
    let rows = shown.map(|(name, setting)| setting_cells(name, setting, &settings));
    output::table(&["SETTING", "VALUE", "", "FROM"], rows);
    topics::log_if_estimated(&[topic]);
    Ok(())
}

fn print_partitions(topic: &TopicSurvey) {
    let rows = topic.partitions.iter().map(|each| {
        let replicas: Vec<_> = each.replicas.iter().map(i32::to_string).collect();
        vec![
            each.number.to_string(),
            each.leader
                .map_or("none".into(), |leader| leader.to_string()),
            replicas.join(","),
            each.first.to_string(),
            each.end.to_string(),
            size_cell(each.bytes, topic.is_estimated),
        ]
    });
    output::table(
        &[
            ">PARTITION",
            ">LEADER",
            "REPLICAS",
            ">EARLIEST",
            ">END",
            ">SIZE",
        ],
        rows,
    );
}

fn setting_cells(
    name: &str,
    Setting { value, origin }: &Setting,
    settings: &Settings,
) -> Vec<String> {
    let meaning = match in_effect(name, settings) {
        Some(meaning) if meaning != readable(name, value) => {
            "no effect under this policy".to_owned()
        }
        Some(meaning) if meaning != *value => meaning,
        _ => String::new(),
    };
    let origin = match origin {
        SettingOrigin::Topic => "the topic",
        SettingOrigin::Broker => "the running broker",
        SettingOrigin::Cluster => "the running cluster",
        SettingOrigin::BrokerFile => "the broker's configuration",
        SettingOrigin::Default => "Kafka's default",
    };
    vec![name.to_owned(), value.clone(), meaning, origin.into()]
}

fn create(
    admin: &Admin,
    options: &TopicOptions,
    replicas: Option<i32>,
    if_not_exists: bool,
) -> Result<Json, FatalError> {
    let topic = &options.name.topic;
    let creation = TopicCreation {
        topic,
        partitions: options.partitions,
        replicas,
        settings: &options.set,
        if_not_exists,
    };
    let result = topics::create(admin, &creation)?;
    match result {
        CreationResult::Created => tracing::info!("topic {topic} is created"),
        CreationResult::AlreadyExists => {
            tracing::info!("topic {topic} exists already, and stays as it is")
        }
    }
    Ok(json!({"topic": topic, "created": result == CreationResult::Created}))
}

fn alter(admin: &Admin, options: &TopicOptions, unset: &[String]) -> Result<Json, FatalError> {
    let topic = &options.name.topic;
    let partitions = options.partitions.map(|count| count as usize);
    let altered = topics::alter(
        admin,
        &TopicAlteration {
            topic,
            partitions,
            set: &options.set,
            unset,
        },
    )?;
    for SettingChange { name, from, to } in &altered.changed {
        let text = |value: Option<&str>| {
            value.map_or("the broker's".into(), |value| readable(name, value))
        };
        tracing::info!(
            "{name} of topic {topic} was {}, and is now {}",
            text(from.as_deref()),
            text(to.as_deref())
        );
    }
    Ok(json!(altered))
}

fn delete(admin: &Admin, topic: &str, is_confirmed: bool) -> Result<Json, FatalError> {
    if !is_confirmed {
        let offsets = counted(topics::look_up(admin, topic)?.offsets(), "offset");
        let answer = ask(&format!(
            "Delete topic {topic} and the {offsets} that it holds, for good? [y/N] "
        ));
        if !["y", "yes"].contains(&answer.as_str()) {
            return Err(FatalError::usage(format!(
                "topic {topic} is kept. Answer `y`, or pass `--yes`"
            )));
        }
    }
    topics::delete(admin, topic)?;
    tracing::info!("topic {topic} is deleted");
    Ok(json!({"topic": topic, "deleted": true}))
}

/// The answer in lower case. It is empty if stdin gives none.
fn ask(question: &str) -> String {
    let _ = write!(std::io::stderr(), "{question}");
    let mut answer = String::new();
    let _ = std::io::stdin()
        .lock()
        .take(MAX_ANSWER_BYTES)
        .read_line(&mut answer);
    if !answer.ends_with('\n') {
        let _ = writeln!(std::io::stderr());
    }
    answer.trim().to_lowercase()
}
