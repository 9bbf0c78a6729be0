//! Reads a pipeline's dead letters from its table, file or topic.

use std::io::BufRead;
use std::path::Path;

use offtake_config::Plan;
use offtake_core::{DeadLetters, FatalError, Partition, ProducerSettings, Record};
use offtake_engine::NoteStore;
use offtake_local::{Instance, NoteFile};
use offtake_sink::StoredDeadLetter;

use crate::sinks;
use crate::stores::retry_briefly;

/// The pipeline's name and its former ones, since letters in a file or a topic keep the name that
/// they were written with.
fn names(plan: &Plan) -> Vec<String> {
    let mut names = NoteFile::new(&Instance::new(&plan.data_dir, &plan.name), false)
        .read()
        .former_names;
    names.push(plan.name.clone());
    names
}

/// A line that a crash has cut short is passed over, since its letter was written again.
fn letters_in_file(path: &Path, names: &[String]) -> std::io::Result<Vec<StoredDeadLetter>> {
    let letter = |line: Vec<u8>| {
        let json = serde_json::from_slice::<serde_json::Value>(&line)
            .ok()
            .filter(|json| names.iter().any(|name| json["pipeline"] == *name))?;
        let partition = Partition::new(
            json["topic"].as_str()?,
            json["partition"].as_i64()?.try_into().ok()?,
        );
        Some(StoredDeadLetter {
            partition,
            offset: json["offset"].as_i64()?,
            bytes: line.len(),
            error: json["error"].as_str()?.to_owned(),
            code: json["cause"].as_str().map(str::to_owned),
            summary: json["summary"].as_str().map(str::to_owned),
        })
    };
    if !path.exists() {
        return Ok(Vec::new());
    }
    let lines = std::io::BufReader::new(std::fs::File::open(path)?).split(b'\n');
    lines
        .filter_map(|line| line.map(letter).transpose())
        .collect::<Result<_, _>>()
        .map(distinct)
}

fn letters_in_topic(plan: &Plan, name: &str) -> Result<Vec<StoredDeadLetter>, FatalError> {
    let cluster = match plan
        .sinks
        .single()
        .and_then(|sink| sink.factory.kafka_output())
    {
        Some(output) => sinks::context(plan, 0).resolve(output.producer),
        None => ProducerSettings::beside(&plan.source),
    };
    let names = names(plan);
    let letter = |record: &Record<'_>| {
        // The record's own headers come first, and may be those of an earlier letter.
        let headers: Vec<_> = record.headers.collect();
        let added = &headers[headers
            .iter()
            .rposition(|(name, _)| *name == b"offtake.pipeline")?..];
        let header = |name: &str| {
            str::from_utf8(
                added
                    .iter()
                    .rfind(|(known, _)| *known == name.as_bytes())?
                    .1?,
            )
            .ok()
        };
        header("offtake.pipeline").filter(|pipeline| names.iter().any(|name| name == pipeline))?;
        Some(StoredDeadLetter {
            partition: Partition::new(
                header("offtake.topic")?,
                header("offtake.partition")?.parse().ok()?,
            ),
            offset: header("offtake.offset")?.parse().ok()?,
            bytes: record.value.map_or(0, <[u8]>::len),
            error: header("offtake.error")?.to_owned(),
            code: header("offtake.cause").map(str::to_owned),
            summary: header("offtake.summary").map(str::to_owned),
        })
    };
    let mut letters = Vec::new();
    offtake_kafka::scan_topic(&plan.source_plan(), &cluster, name, |record| {
        letters.extend(letter(record))
    })?;
    Ok(distinct(letters))
}

/// Letters outside the sink's transaction may repeat.
fn distinct(mut letters: Vec<StoredDeadLetter>) -> Vec<StoredDeadLetter> {
    letters
        .sort_by(|one, other| (&one.partition, one.offset).cmp(&(&other.partition, other.offset)));
    letters.dedup_by(|one, other| (&one.partition, one.offset) == (&other.partition, other.offset));
    letters
}

/// In the order of their records. If they are in a topic, the plan has its broker's address.
pub(crate) fn letters(plan: &Plan) -> Result<Vec<StoredDeadLetter>, FatalError> {
    Ok(match &plan.dead_letters {
        Some(DeadLetters::Topic(name)) => letters_in_topic(plan, name)?,
        Some(DeadLetters::File(path)) => letters_in_file(path, &names(plan)).map_err(|error| {
            FatalError::failed(format!("cannot read {}: {error}", path.display()))
        })?,
        _ => match sinks::dead_letter_table(plan)? {
            Some(mut table) => retry_briefly(|| table.list())?,
            None => Vec::new(),
        },
    })
}
