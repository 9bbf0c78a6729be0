//! Makes records of the lines of a file, as if the pipeline's source had given them.

use std::collections::BTreeSet;

use offtake_config::Plan;
use offtake_core::text::printable;
use offtake_core::{
    Batch, FatalError, Format, FormatOptions, NO_EPOCH, Partition, RecordMetadata, now_ms,
};
use offtake_formats::{FILE_HEADER, ProduceRecord};
use offtake_local::split_file;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PreviewInput<'a> {
    /// What errors call the file.
    pub name: &'a str,
    pub content: &'a [u8],
    /// Whether each line is a record as `consume --json` prints it, and not just a value.
    pub has_whole_records: bool,
    /// By default the one that a whole record names, or else the first that the source names.
    pub topic: Option<&'a str>,
    /// By default all are read.
    pub max_records: Option<usize>,
}

impl<'a> PreviewInput<'a> {
    pub fn new(name: &'a str, content: &'a [u8]) -> Self {
        Self {
            name,
            content,
            has_whole_records: false,
            topic: None,
            max_records: None,
        }
    }

    fn error(&self, why: impl std::fmt::Display) -> FatalError {
        FatalError::usage(printable(&format!("cannot use {}: {why}", self.name)))
    }
}

pub(super) struct InputRecords {
    /// By slot.
    pub partitions: Vec<Partition>,
    pub batch: Batch,
    /// The number of each record's first line.
    pub lines: Vec<u64>,
}

pub(super) fn read(plan: &Plan, input: &PreviewInput<'_>) -> Result<InputRecords, FatalError> {
    let mut records = if input.has_whole_records {
        whole_records(input)?
    } else {
        values(plan, input)?
    };
    records.truncate(input.max_records.unwrap_or(usize::MAX));
    let places = records
        .iter()
        .map(|(_, record)| partition_of(plan, input, record))
        .collect::<Result<Vec<_>, _>>()?;
    let partitions = Vec::from_iter(places.iter().cloned().collect::<BTreeSet<_>>());
    let (mut batch, now) = (Batch::default(), now_ms());
    for (offset, ((_, record), place)) in (0..).zip(records.iter().zip(&places)) {
        let meta = RecordMetadata {
            slot: partitions.partition_point(|partition| partition < place) as u32,
            leader_epoch: NO_EPOCH,
            offset: record.offset.unwrap_or(offset),
            timestamp_ms: record.timestamp_ms.unwrap_or(now),
        };
        record.push_to(&mut batch, meta);
    }
    Ok(InputRecords {
        partitions,
        batch,
        lines: records.iter().map(|(line, _)| *line).collect(),
    })
}

fn values(plan: &Plan, input: &PreviewInput<'_>) -> Result<Vec<(u64, ProduceRecord)>, FatalError> {
    if let Some(format @ (Format::Avro | Format::Protobuf | Format::FramedJson)) = plan.format {
        return Err(input.error(format!(
            "a line of text cannot hold a value in {format}. Add `--whole-records`, and give lines \
             as `offtake consume --json` prints them"
        )));
    }
    let files = plan.source.files.as_ref();
    let skip_lines = files.map_or(0, |files| files.skip_lines);
    let format = (plan.format, &plan.decoding.value);
    let file = split_file(input.content, format, skip_lines).map_err(|why| match files {
        Some(_) => input.error(why),
        None => input.error(format!(
            "{why}. Where that takes a file source, mend the file"
        )),
    })?;
    let header = file.header.map(|names| (FILE_HEADER.into(), Some(names)));
    let record = |(line, value)| {
        let record = ProduceRecord {
            value: Some(value),
            headers: header.iter().cloned().collect(),
            ..ProduceRecord::default()
        };
        (line, record)
    };
    Ok(file.records.into_iter().map(record).collect())
}

fn whole_records(input: &PreviewInput<'_>) -> Result<Vec<(u64, ProduceRecord)>, FatalError> {
    let format = (Some(Format::Json), &FormatOptions::default());
    let file = split_file(input.content, format, 0).map_err(|why| input.error(why))?;
    let record = |(line, text): (u64, Vec<u8>)| match ProduceRecord::parse(&text) {
        Ok(record) => Ok((line, record)),
        Err(why) => Err(input.error(format!("line {line}: {why}"))),
    };
    file.records.into_iter().map(record).collect()
}

fn partition_of(
    plan: &Plan,
    input: &PreviewInput<'_>,
    record: &ProduceRecord,
) -> Result<Partition, FatalError> {
    let topics = &plan.source.topics;
    let named = input.topic.or(record.topic.as_deref());
    let Some(topic) = named.or_else(|| topics.exact_names().next()) else {
        return Err(input.error(
            "the source has only patterns, so say with `--topic` which topic the lines stand for",
        ));
    };
    if !topics.has_topic(topic) {
        return Err(input.error(format!(
            "the pipeline does not read topic {topic}. Name one that it reads with `--topic`"
        )));
    }
    Ok(Partition::new(topic, record.partition.unwrap_or(0)))
}
