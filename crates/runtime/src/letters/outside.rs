//! Reads the dead letters in a file or a topic, where the same one may be several times.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use offtake_config::Plan;
use offtake_core::text::{counted, printable};
use offtake_core::{FatalError, NO_EPOCH, Partition, ProducerSettings, RecordMetadata};
use offtake_formats::ProduceRecord;
use offtake_formats::dead_letter::{LetterFields, line_from_headers};
use offtake_sink::{LetterKey, LetterPage, StoredDeadLetter};

use crate::sinks;
use crate::wiring::read_only_plan;

/// The latest copy of a letter.
pub(super) struct Entry {
    pub letter: StoredDeadLetter,
    /// The offset of its line, which is further for a letter that was written later.
    pub start: u64,
    length: usize,
}

/// Only what tells the letters apart is in memory. Their records are read when they are needed.
#[derive(Default)]
pub(super) struct OutsideLetters {
    entries: BTreeMap<LetterKey, Entry>,
    /// The file itself, or a temporary one with the topic's letters in the same form.
    lines: Option<File>,
    next_start: u64,
}

impl OutsideLetters {
    /// `names` are the pipeline's present and former ones.
    pub fn in_file(plan: &Plan, names: &[String], path: &Path) -> Result<Self, FatalError> {
        let shown = printable(&path.display().to_string());
        let unreadable = |error| FatalError::failed(format!("cannot read {shown}: {error}"));
        let mut letters = Self::default();
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(letters),
            opened => opened.map_err(unreadable)?,
        };
        let mut damaged = Vec::new();
        for (number, line) in (1_u64..).zip(BufReader::new(&file).split(b'\n')) {
            let line = line.map_err(unreadable)?;
            if letters.add(plan, names, &line).is_none() && !line.trim_ascii().is_empty() {
                damaged.push(number);
            }
        }
        if let Some(first) = damaged.first() {
            tracing::warn!(
                "passing over {} of {shown}, from line {first} on, with no whole dead letter. If a \
                 crash has cut one short, it was written again",
                counted(damaged.len() as u64, "line")
            );
        }
        letters.lines = Some(file);
        Ok(letters)
    }

    /// Without `needs_records`, no page can be read.
    pub fn in_topic(
        plan: &Plan,
        names: &[String],
        topic: &str,
        needs_records: bool,
    ) -> Result<Self, FatalError> {
        let (_broker, plan) = &read_only_plan(plan)?;
        let own_cluster = plan.sinks.single().and_then(|it| it.factory.kafka_output());
        let cluster = match own_cluster {
            Some(output) => sinks::context(plan, 0).resolve(output.producer),
            None => ProducerSettings::beside(&plan.source),
        };
        let no_room = |error| {
            FatalError::failed(format!(
                "cannot keep the letters of topic {topic} in a temporary file: {error}. Set TMPDIR \
                 to a folder with room for them"
            ))
        };
        let file = needs_records.then(tempfile::tempfile);
        let file = file.transpose().map_err(no_room)?;
        let (mut letters, mut written) = (Self::default(), Ok(()));
        let mut writer = file.as_ref().map(BufWriter::new);
        offtake_kafka::scan_topic(&plan.source_plan(), &cluster, topic, |record| {
            let Some(line) = line_from_headers(record) else {
                return;
            };
            letters.add(plan, names, line.as_bytes());
            if let (Some(writer), Ok(())) = (&mut writer, &written) {
                written = writeln!(writer, "{line}");
            }
        })?;
        let flushed = writer.map_or(Ok(()), |mut writer| writer.flush());
        written.and(flushed).map_err(no_room)?;
        letters.lines = file;
        Ok(letters)
    }

    /// Takes the next line. `None` if it is no pipeline's letter.
    fn add(&mut self, plan: &Plan, names: &[String], line: &[u8]) -> Option<()> {
        let start = self.next_start;
        self.next_start += line.len() as u64 + 1;
        let fields = LetterFields::from_line(line)?;
        if !names.contains(&fields.pipeline) {
            return Some(());
        }
        let record = ProduceRecord::parse(line).ok()?;
        let letter = StoredDeadLetter {
            partition: Partition::new(fields.topic, record.partition?),
            offset: record.offset?,
            timestamp_ms: record.timestamp_ms.unwrap_or(-1),
            checksum: checksum(plan, &record),
            bytes: line.len(),
            error: fields.error,
            code: fields.cause,
            summary: fields.summary,
            failed_at_ms: fields.failed_at_ms,
        };
        let key = letter.key();
        let known = self.entries.get(&key);
        if known.is_none_or(|known| known.letter.failed_at_ms <= letter.failed_at_ms) {
            let length = line.len();
            let entry = Entry {
                letter,
                start,
                length,
            };
            self.entries.insert(key, entry);
        }
        Some(())
    }

    /// Each once, in the order of their records.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn read_page(&self, letters: Vec<StoredDeadLetter>) -> Result<LetterPage, FatalError> {
        let mut page = LetterPage::default();
        for letter in letters {
            let record = self.record(&letter).ok_or_else(|| {
                FatalError::failed("the file of dead letters changed while it was read. Try again")
            })?;
            let meta = RecordMetadata {
                slot: 0,
                leader_epoch: NO_EPOCH,
                offset: letter.offset,
                timestamp_ms: letter.timestamp_ms,
            };
            record.push_to(&mut page.records, meta);
            page.letters.push(letter);
        }
        Ok(page)
    }

    fn record(&self, letter: &StoredDeadLetter) -> Option<ProduceRecord> {
        let (entry, lines) = (self.entries.get(&letter.key())?, self.lines.as_ref()?);
        let mut line = vec![0; entry.length];
        lines.read_exact_at(&mut line, entry.start).ok()?;
        let record = ProduceRecord::parse(&line).ok()?;
        (record.offset == Some(letter.offset)).then_some(record)
    }
}

/// It is stored with each settled letter, so what it covers can never change.
fn checksum(plan: &Plan, record: &ProduceRecord) -> u32 {
    // A file's record has the time at which it was read.
    let timestamp = record.timestamp_ms.filter(|_| plan.source.is_kafka());
    let start = crc32c::crc32c(&timestamp.unwrap_or(-1).to_be_bytes());
    let parts = record.key.iter().chain(&record.value);
    parts.fold(start, |sum, bytes| crc32c::crc32c_append(sum, bytes))
}
