//! For each kind of sink, a stand-in that takes the records again and then looks at what the real one holds.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use offtake_core::*;
use offtake_engine::{Commit, EncodeStats, Encoder, Outcome, OutputOf, Sink};
use offtake_file_sink::{Readback, TextSink};
use offtake_sql_sink::{Database, Letter, TableAudit};

use super::digests::{Digests, first_field};
use crate::excerpt::scan;

pub(super) trait Verifier: Sink {
    /// Those that go with what it will find, if it knows better than the store.
    fn snapshot(&self) -> Option<&Positions> {
        None
    }

    /// The dead letters, if they are part of what it sees.
    fn letters(&mut self) -> Outcome<Option<Vec<Letter>>> {
        Ok(None)
    }

    /// `partitions` are by slot. Returns how many rows the sink's own filter left out.
    fn compare(self, partitions: &[Partition], findings: &mut Findings) -> Result<u64, FatalError>;
}

impl<D: Database> Verifier for TableAudit<D> {
    fn snapshot(&self) -> Option<&Positions> {
        Some(&self.positions)
    }

    fn letters(&mut self) -> Outcome<Option<Vec<Letter>>> {
        TableAudit::letters(self)
    }

    fn compare(self, _partitions: &[Partition], findings: &mut Findings) -> Result<u64, FatalError> {
        Ok(TableAudit::compare(self, findings)?)
    }
}

pub(super) struct FileVerifier {
    sink: TextSink<Readback>,
    files: Readback,
    /// Each with its header.
    destinations: BTreeMap<String, Vec<u8>>,
    digests: Digests,
}

impl FileVerifier {
    pub fn new(files: Readback, settings: &FileSettings, topics: &TopicSelection) -> Result<Self, FatalError> {
        let sink = TextSink::new(files.clone(), &settings.text, &settings.below_root, topics);
        Ok(Self { sink, files, destinations: BTreeMap::new(), digests: Digests::new()? })
    }
}

impl Sink for FileVerifier {
    type Encoder = <TextSink<Readback> as Sink>::Encoder;

    fn open(&mut self, positions: &Positions) -> Outcome<Self::Encoder> {
        self.sink.open(positions)
    }

    fn commit(&mut self, commit: &Commit<'_, OutputOf<Self>>) -> Outcome {
        for (batch, lines) in commit.parts.iter().flat_map(|part| part.output.iter().map(|lines| (part.batch, lines))) {
            let (destination, mut start) = (lines.destination.as_str(), 0);
            self.destinations.entry(destination.to_owned()).or_insert_with(|| lines.header.clone());
            for (&end, &record) in lines.ends.iter().zip(&lines.records) {
                let text = &lines.data[start..end];
                let mut from = 0;
                for line_end in memchr::memchr_iter(b'\n', text) {
                    let line = &text[from..=line_end];
                    self.digests.expect(
                        (destination, first_field(line)),
                        (destination, line),
                        batch.record(record as usize).meta,
                    );
                    from = line_end + 1;
                }
                start = end;
            }
        }
        Ok(())
    }
}

impl Verifier for FileVerifier {
    fn snapshot(&self) -> Option<&Positions> {
        self.files.positions()
    }

    fn compare(mut self, partitions: &[Partition], findings: &mut Findings) -> Result<u64, FatalError> {
        for (destination, header) in &self.destinations {
            let destination = destination.as_str();
            self.files.read(destination, header, |line| {
                self.digests.find((destination, first_field(line)), (destination, line))
            })?;
        }
        self.digests.compare(partitions, findings).map(|()| 0)
    }
}

pub(super) struct TopicVerifier<'a> {
    plan: &'a Plan,
    settings: &'a TopicSettings,
    /// By slot.
    topics: Vec<String>,
    written: BTreeSet<String>,
    digests: Digests,
}

pub(super) struct AsTheyAre;

impl Encoder for AsTheyAre {
    type Output = ();

    fn encode(&self, _batch: &Batch, _tally: &mut EncodeStats) {}
}

/// What a record in a topic is known by, and what it holds.
fn hashed<'r>(topic: &'r str, record: &Record<'r>, kept: Kept) -> (impl Hash + use<'r>, impl Hash + use<'r>) {
    let key = record.key.filter(|_| kept.key);
    let headers: Vec<_> = record.headers.filter(|_| kept.headers).collect();
    ((topic, key.or(record.value.map(first_field))), (topic, key, record.value, headers))
}

impl<'a> TopicVerifier<'a> {
    pub fn new(plan: &'a Plan, settings: &'a TopicSettings) -> Result<Self, FatalError> {
        Ok(Self { plan, settings, topics: Vec::new(), written: BTreeSet::new(), digests: Digests::new()? })
    }
}

impl Sink for TopicVerifier<'_> {
    type Encoder = AsTheyAre;

    fn open(&mut self, positions: &Positions) -> Outcome<AsTheyAre> {
        let topic_for = |partition: &Partition| {
            self.settings.topic.render(|piece| self.plan.source.topics.fill(piece, &partition.topic))
        };
        self.topics = positions.keys().map(topic_for).collect();
        Ok(AsTheyAre)
    }

    fn commit(&mut self, commit: &Commit<'_, ()>) -> Outcome {
        for record in commit.parts.iter().flat_map(|part| part.batch.good_records()) {
            let topic = &self.topics[record.meta.slot as usize];
            if !self.written.contains(topic) {
                self.written.insert(topic.clone());
            }
            let (id, content) = hashed(topic, &record, self.settings.kept);
            self.digests.expect(id, content, record.meta);
        }
        Ok(())
    }
}

impl Verifier for TopicVerifier<'_> {
    fn compare(mut self, partitions: &[Partition], findings: &mut Findings) -> Result<u64, FatalError> {
        let all = Kept { key: true, headers: true, timestamp: true };
        let mut is_whole = true;
        for topic in &self.written {
            is_whole &= scan(self.plan, &self.settings.producer, topic, |record| {
                let (id, content) = hashed(topic, record, all);
                self.digests.find(id, content);
            })?;
        }
        let mut own = Findings::default();
        self.digests.compare(partitions, &mut own)?;
        if !is_whole && own.missing + own.changed > 0 {
            let absent = text::counted(own.missing + own.changed, "record");
            findings.unchecked.push(format!("{absent} that the output lacks, since retention or compaction may have removed them. Narrow the audit with `--since`"));
            own.records.retain(|record| record.kind == DiscrepancyKind::Doubled);
            (own.missing, own.changed, own.unexplained) = (0, 0, own.unexplained + own.changed);
        }
        findings.absorb(own);
        Ok(0)
    }
}
