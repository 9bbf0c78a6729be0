//! Audits topics: it reads what the sink has written, and compares that with the source's records.

use std::collections::BTreeSet;

use offtake_core::text::counted;
use offtake_core::{Batch, DiscrepancyKind, Findings, Partition, Positions, Record, SourcePlan};
use offtake_engine::{EncodeStats, Encoder, Outcome, Output, WriteRequest};
use offtake_kafka::scan_topic;
use offtake_sink::{Digest, DigestStore, Verifier, first_field};

use crate::settings::{Kept, TopicSettings};

pub struct TopicVerifier {
    settings: TopicSettings,
    source: SourcePlan,
    /// By slot.
    topics: Vec<String>,
    written: BTreeSet<String>,
    digests: Box<dyn DigestStore>,
}

/// Records are compared as they are.
struct NoEncoding;

impl Encoder for NoEncoding {
    fn encode(&self, _batch: &Batch, _stats: &mut EncodeStats) -> Box<Output> {
        Box::new(())
    }
}

fn digest(topic: &str, record: &Record<'_>, kept: Kept) -> Digest {
    let key = if kept.key { record.key } else { None };
    let headers: Vec<_> = if kept.headers {
        record.headers.collect()
    } else {
        Vec::new()
    };
    Digest::of(
        (topic, key.or(record.value.map(first_field))),
        (topic, key, record.value, headers),
    )
}

impl TopicVerifier {
    pub fn new(settings: TopicSettings, source: SourcePlan, digests: Box<dyn DigestStore>) -> Self {
        Self {
            settings,
            source,
            topics: Vec::new(),
            written: BTreeSet::new(),
            digests,
        }
    }
}

impl Verifier for TopicVerifier {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        let topic_for = |partition: &Partition| {
            self.settings
                .topic
                .render(|piece| self.source.settings.topics.fill(piece, &partition.topic))
        };
        self.topics = positions.keys().map(topic_for).collect();
        Ok(Box::new(NoEncoding))
    }

    fn expect(&mut self, request: &WriteRequest<'_>) -> Outcome {
        for record in request
            .parts
            .iter()
            .flat_map(|part| part.batch.good_records())
        {
            let topic = &self.topics[record.meta.slot as usize];
            if !self.written.contains(topic) {
                self.written.insert(topic.clone());
            }
            self.digests
                .add_expected(digest(topic, &record, self.settings.kept), record.meta);
        }
        Ok(())
    }

    fn compare(&mut self, partitions: &[Partition], findings: &mut Findings) -> Outcome<u64> {
        let all = Kept {
            key: true,
            headers: true,
            timestamp: true,
        };
        let mut is_whole = true;
        for topic in &self.written {
            let each = |record: &Record<'_>| self.digests.add_found(digest(topic, record, all));
            let holds_all_it_ever_held =
                scan_topic(&self.source, &self.settings.producer, topic, each)?;
            is_whole &= holds_all_it_ever_held;
        }
        let mut own = Findings::default();
        self.digests.compare(partitions, &mut own)?;
        if !is_whole && own.missing + own.changed > 0 {
            findings.unchecked.push(format!(
                "{} that the output lacks, since retention or compaction may have removed them. \
                 Narrow the audit with `--since`",
                counted(own.missing + own.changed, "record")
            ));
            own.records
                .retain(|record| record.kind == DiscrepancyKind::Doubled);
            own.unexplained += own.changed;
            own.missing = 0;
            own.changed = 0;
        }
        findings.absorb(own);
        Ok(0)
    }
}
