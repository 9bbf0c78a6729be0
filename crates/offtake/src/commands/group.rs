//! `group`: consumer groups, with their members, offsets and lag.

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use offtake_admin::groups::{self, Group, GroupPartition, Member};
use offtake_core::text::{counted, printable};
use offtake_kafka::Admin;
use serde_json::json;

use super::CommandError;
use super::connection::Connection;
use crate::output::{self, number_cell};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// List the consumer groups, with their state and lag
    List,
    /// Show a group's members, and each partition's offset and lag
    Describe {
        /// The group's name
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
    },
}

pub fn run(arguments: &Arguments, json: bool) -> Result<(), CommandError> {
    let admin = &Admin::new(&arguments.connection.options().settings()?)?;
    match &arguments.command {
        Command::List => list(admin, json),
        Command::Describe { name } => {
            let group = groups::describe(admin, name)?;
            if json {
                output::json(&json!(group));
            } else {
                print(&group);
            }
            Ok(())
        }
    }
}

fn list(admin: &Admin, json: bool) -> Result<(), CommandError> {
    let (groups, errors) = groups::list(admin)?;
    if json {
        output::json(&json!({"groups": groups}));
    } else {
        let cells = |group: &Group| {
            vec![
                group.name.clone(),
                group.state.clone(),
                group.members.len().to_string(),
                number_cell(group.lag),
                Vec::from_iter(group.topics()).join(", "),
            ]
        };
        let headings = ["GROUP", "STATE", ">MEMBERS", ">LAG", "TOPICS"];
        output::table(&headings, groups.iter().map(cells));
    }
    errors.iter().for_each(|error| tracing::error!("{error}"));
    CommandError::if_any(errors.iter().map(|error| error.kind()).collect())
}

fn print(group: &Group) {
    output::line(&printable(&format!(
        "group {}: {}, {}, lag {}",
        group.name,
        group.state,
        counted(group.members.len() as u64, "member"),
        group.lag.map_or("unknown".into(), |lag| lag.to_string())
    )));
    if !group.members.is_empty() {
        let cells = |member: &Member| {
            vec![
                member.client_id.clone(),
                member.host.clone(),
                member.partitions.len().to_string(),
                member.member_id.clone(),
            ]
        };
        output::line("");
        let headings = ["CLIENT", "HOST", ">PARTITIONS", "MEMBER"];
        output::table(&headings, group.members.iter().map(cells));
    }
    let cells = |line: &GroupPartition| {
        vec![
            line.partition.topic.clone(),
            line.partition.number.to_string(),
            number_cell(line.offset),
            number_cell(line.end),
            number_cell(line.lag),
            line.member_id.clone().unwrap_or("-".into()),
        ]
    };
    output::line("");
    let headings = ["TOPIC", ">PARTITION", ">OFFSET", ">END", ">LAG", "MEMBER"];
    output::table(&headings, group.partitions.iter().map(cells));
}
