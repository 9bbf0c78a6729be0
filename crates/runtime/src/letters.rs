//! Dead letters: what they have in common, and another try for each.

use crate::Failure;
use std::collections::HashMap;
use std::io::BufRead;
use std::path::Path;

use offtake_config::Plan;
use offtake_core::{DeadLetters, FatalError, Partition, ProducerSettings, Record};
use offtake_engine::{ConnectorError, DeadLetter, DryRun, NoteStore, Outcome, Processor, WriteRequest, fail_point};
use offtake_local::{Instance, NoteFile};
use offtake_process::HANDLER_FAILED;
use offtake_sink::{DeadLetterTable, StoredDeadLetter};
use serde::Serialize;

use crate::Pipeline;
use crate::preview::{Place, Reject};
use crate::schemas::Schemas;
use crate::sinks;
use crate::stores::ride_out;
use crate::wiring::{processors, read_only_plan};

/// The letters whose errors differ only in their values.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Cause {
    pub cause: String,
    pub letters: u64,
    pub first: Reject,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    pub landed: u64,
    /// Those that are still bad. Each now has its latest error.
    pub remaining: u64,
}

/// An error without the values that it quotes.
fn cause(error: &str) -> String {
    let bare = |text: &'_ str, marks: &[&str]| {
        text[..marks.iter().filter_map(|mark| text.find(mark)).min().unwrap_or(text.len())].to_owned()
    };
    match (error.split_once(" holds "), error.rsplit_once(", which does not fit ")) {
        (Some((field, _)), Some((_, misfit))) => {
            let (column, why) = misfit.split_once(": ").unwrap_or((misfit, ""));
            format!("{field} does not fit {column}: {}", bare(why, &[" (", ": \""]))
        }
        _ if let Some(why) = error.strip_prefix(HANDLER_FAILED) => {
            HANDLER_FAILED.to_owned() + &bare(why, &[" (", ": "])
        }
        _ if error.contains(" refuses the row: ") => bare(error, &[" (", ": \""]),
        _ => bare(error, &[" (", ": "]),
    }
}

/// The commonest first.
fn causes(letters: Vec<StoredDeadLetter>) -> Vec<Cause> {
    let mut causes = HashMap::new();
    for StoredDeadLetter { partition, offset, error, .. } in letters {
        let new = |cause: &String| Cause {
            cause: cause.clone(),
            letters: 0,
            first: Reject { place: Place::new(&partition, offset), error: error.clone() },
        };
        causes.entry(cause(&error)).or_insert_with_key(new).letters += 1;
    }
    let mut causes: Vec<Cause> = causes.into_values().collect();
    causes.sort_by(|one, other| other.letters.cmp(&one.letters).then_with(|| one.cause.cmp(&other.cause)));
    causes
}

/// The pipeline's name and its former ones, since letters in a file or a topic keep the name that they were written with.
fn names(plan: &Plan) -> Vec<String> {
    let mut names = NoteFile::new(&Instance::new(&plan.data_dir, &plan.name), false).read().former_names;
    names.push(plan.name.clone());
    names
}

/// A line that a crash has cut short is passed over, since its letter was written again.
fn letters_in_file(path: &Path, names: &[String]) -> std::io::Result<Vec<StoredDeadLetter>> {
    let letter = |line: Vec<u8>| {
        let json = serde_json::from_slice::<serde_json::Value>(&line)
            .ok()
            .filter(|json| names.iter().any(|name| json["pipeline"] == *name))?;
        let partition = Partition::new(json["topic"].as_str()?, json["partition"].as_i64()?.try_into().ok()?);
        Some(StoredDeadLetter {
            partition,
            offset: json["offset"].as_i64()?,
            bytes: line.len(),
            error: json["error"].as_str()?.to_owned(),
        })
    };
    if !path.exists() {
        return Ok(Vec::new());
    }
    let lines = std::io::BufReader::new(std::fs::File::open(path)?).split(b'\n');
    lines.filter_map(|line| line.map(letter).transpose()).collect::<Result<_, _>>().map(distinct)
}

fn letters_in_topic(plan: &Plan, name: &str) -> Result<Vec<StoredDeadLetter>, FatalError> {
    let cluster = match plan.sinks.single().and_then(|sink| sink.factory.kafka_output()) {
        Some(output) => sinks::context(plan, 0).resolve(output.producer),
        None => ProducerSettings::beside(&plan.source),
    };
    let names = names(plan);
    let letter = |record: &Record<'_>| {
        let header =
            |name: &str| str::from_utf8(record.headers.filter(|(known, _)| *known == name.as_bytes()).last()?.1?).ok();
        header("offtake.pipeline").filter(|pipeline| names.iter().any(|name| name == pipeline))?;
        Some(StoredDeadLetter {
            partition: Partition::new(header("offtake.topic")?, header("offtake.partition")?.parse().ok()?),
            offset: header("offtake.offset")?.parse().ok()?,
            bytes: record.value.map_or(0, <[u8]>::len),
            error: header("offtake.error")?.to_owned(),
        })
    };
    let mut letters = Vec::new();
    offtake_kafka::scan_topic(&plan.source_plan(), &cluster, name, |record| letters.extend(letter(record)))?;
    Ok(distinct(letters))
}

/// Letters outside the sink's transaction may repeat.
fn distinct(mut letters: Vec<StoredDeadLetter>) -> Vec<StoredDeadLetter> {
    letters.sort_by(|one, other| (&one.partition, one.offset).cmp(&(&other.partition, other.offset)));
    letters.dedup_by(|one, other| (&one.partition, one.offset) == (&other.partition, other.offset));
    letters
}

/// In the order of their records. If they are in a topic, the plan has its broker's address.
pub(crate) fn letters(plan: &Plan) -> Result<Vec<StoredDeadLetter>, FatalError> {
    Ok(match &plan.dead_letters {
        Some(DeadLetters::Topic(name)) => letters_in_topic(plan, name)?,
        Some(DeadLetters::File(path)) => letters_in_file(path, &names(plan))
            .map_err(|error| FatalError::failed(format!("cannot read {}: {error}", path.display())))?,
        _ => match sinks::dead_letter_table(plan)? {
            Some(mut table) => ride_out(|| table.list())?,
            None => Vec::new(),
        },
    })
}

impl Pipeline {
    /// The dead letters in the pipeline's table, file or topic, grouped.
    pub fn dead_letters(&self) -> Result<Vec<Cause>, Failure> {
        match &self.plan.dead_letters {
            None => Err(Failure::usage("this pipeline keeps no dead letters. Give them a place as `dead_letters`")),
            Some(DeadLetters::Topic(_)) => Ok(causes(letters(&read_only_plan(&self.plan)?.1)?)),
            Some(_) => Ok(causes(letters(&self.plan)?)),
        }
    }

    /// Sends each dead letter through the pipeline as it is now. A letter goes in the transaction that lands its rows.
    ///
    /// Without `overwrite`, nothing is done that could put an old record over a newer row.
    pub fn replay(&self, overwrite: bool) -> Result<Replayed, Failure> {
        let plan = &self.plan;
        let table = match &plan.dead_letters {
            Some(DeadLetters::Table(_)) => sinks::dead_letter_table(plan)?,
            _ => None,
        };
        let table = table.ok_or_else(|| {
            Failure::usage(
                "only letters in the sink's own database can be replayed exactly once. Send their values to the source \
                 topic again, with `offtake produce`",
            )
        })?;
        Ok(replay(plan, table, overwrite)?)
    }
}

fn replay(plan: &Plan, table: Box<dyn DeadLetterTable>, overwrite: bool) -> Result<Replayed, FatalError> {
    if !overwrite {
        table.check_replay_is_safe()?;
    }
    let mut replay = Replay {
        table,
        schemas: Schemas::of(&plan.decoding),
        steps: processors(plan, plan.limits.workers)?,
        overwrite,
    };
    let mut total = Replayed::default();
    let letters = ride_out(|| replay.table.list())?;
    let (mut records, mut bytes) = (1, 0);
    let is_same_page = |one: &StoredDeadLetter, next: &StoredDeadLetter| {
        (records, bytes) = (records + 1, bytes + one.bytes);
        let has_room = records <= plan.limits.batch_records && bytes < plan.limits.batch_bytes;
        let is_same = one.partition == next.partition && (has_room || one.offset == next.offset);
        if !is_same {
            (records, bytes) = (1, 0);
        }
        is_same
    };
    for page in letters.chunk_by(is_same_page) {
        let offsets = page[0].offset..=page[page.len() - 1].offset;
        let replayed = loop {
            match replay.page(&page[0].partition, offsets.clone()) {
                // The table has changed, or another replay has been at these letters.
                Err(ConnectorError::SchemaChanged | ConnectorError::Fenced) => {}
                replayed => break replayed?,
            }
        };
        total.landed += replayed.landed;
        total.remaining += replayed.remaining;
        fail_point::reach("between-steps");
    }
    Ok(total)
}

struct Replay {
    table: Box<dyn DeadLetterTable>,
    schemas: Schemas,
    steps: Vec<Box<dyn Processor>>,
    overwrite: bool,
}

impl Replay {
    fn page(&mut self, partition: &Partition, offsets: std::ops::RangeInclusive<i64>) -> Outcome<Replayed> {
        let (encoder, batch) = self.table.read_page(partition, offsets, !self.overwrite)?;
        self.schemas.fetch_or_fail(&batch)?;
        let mut dry_run = DryRun::new(batch, &self.steps, std::slice::from_ref(partition))?;
        loop {
            let output = dry_run.encode(encoder.as_ref());
            let batch = dry_run.read();
            let letters: Vec<_> =
                batch.bad_records().map(|(record, error)| DeadLetter { partition, record, error }).collect();
            let replayed = Replayed { landed: (batch.len() - letters.len()) as u64, remaining: letters.len() as u64 };
            let request =
                WriteRequest { dead_letters: &letters, ..WriteRequest::of(dry_run.written(), output.as_ref()) };
            match self.table.commit_page(&request) {
                Err(ConnectorError::BadRecords(found)) => dry_run.reject(found),
                committed => return committed.map(|()| replayed),
            }
        }
    }
}
