//! `produce`: sends lines to a topic.

use std::path::PathBuf;

use clap::Args;
use offtake_admin::produce::{LineFormat, ProduceOptions, produce};
use offtake_core::{FatalError, Keyword, Partitioner, Step};

use super::CommandError;
use super::connection::Connection;

#[derive(Args)]
pub struct Arguments {
    /// It is created if it is missing
    topic: String,
    /// Files of one record to a line; with --json, as `consume --json` writes them [default:
    /// stdin]
    files: Vec<PathBuf>,
    #[command(flatten)]
    connection: Connection,
    /// The key is what stands before the first SEPARATOR of a line
    #[arg(long, short = 'K', visible_alias = "separator", value_name = "SEPARATOR", conflicts_with = "key", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// The key is this field of a JSON line, as `.user.id`
    #[arg(long, value_name = "PATH", value_parser = |text: &str| offtake_config::parse_path(text).ok_or("a path looks like `.user.id`"))]
    // The full path keeps clap from taking this for an option that is repeated.
    key: Option<std::vec::Vec<Step>>,
    /// A header for every record; may be repeated
    #[arg(long, short = 'H', value_name = "NAME=VALUE")]
    header: Vec<String>,
    /// murmur2, crc32, fnv1a, random or a partition's number. Under a hash, records without a key
    /// go to partition 0
    #[arg(long, short, visible_alias = "partition", value_parser = parse_partitioner)]
    partitioner: Option<Partitioner>,
}

fn parse_partitioner(text: &str) -> Result<Partitioner, &'static str> {
    if let Some(&(_, named)) = Partitioner::KEYWORDS
        .iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(text))
    {
        return Ok(named);
    }
    let number: u16 = text
        .parse()
        .map_err(|_| "it is no partitioner and no partition")?;
    Ok(Partitioner::Fixed(number.into()))
}

pub fn run(arguments: &Arguments, json: bool) -> Result<(), CommandError> {
    let options = ProduceOptions {
        topic: &arguments.topic,
        files: &arguments.files,
        format: line_format(arguments, json)?,
        headers: &arguments.header,
        partitioner: arguments.partitioner,
    };
    Ok(produce(
        &arguments.connection.options().settings()?,
        &options,
    )?)
}

fn line_format(arguments: &Arguments, json: bool) -> Result<LineFormat<'_>, FatalError> {
    match (&arguments.key_separator, &arguments.key) {
        (None, None) if json => Ok(LineFormat::Record),
        _ if json => Err(FatalError::usage(
            "with --json each line brings its own key; leave out --key and --key-separator",
        )),
        (Some(separator), _) => Ok(LineFormat::KeyAndValue { separator }),
        (None, Some(path)) => Ok(LineFormat::ValueWithKeyField(path)),
        (None, None) => Ok(LineFormat::Value),
    }
}
