//! Audits files: it encodes the records again, and compares the lines with those on disk.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Cursor, Read};

use offtake_core::{Findings, Partition, Positions, TopicSelection};
use offtake_engine::{Encoder, Outcome, Sink, WriteRequest};
use offtake_sink::{Digest, DigestStore, Verifier, first_field};

use crate::compression::decompressed;
use crate::encoder::Lines;
use crate::readback::Readback;
use crate::settings::FileSettings;
use crate::sink::TextSink;

pub struct FileVerifier {
    /// Only for its encoder.
    sink: TextSink<Readback>,
    readback: Readback,
    /// Each with its header.
    destinations: BTreeMap<String, Vec<u8>>,
    digests: Box<dyn DigestStore>,
}

impl FileVerifier {
    pub fn new(
        readback: Readback,
        settings: &FileSettings,
        topics: &TopicSelection,
        digests: Box<dyn DigestStore>,
    ) -> Self {
        let sink = TextSink::new(readback.clone(), &settings.text, settings.placement(topics));
        Self {
            sink,
            readback,
            destinations: BTreeMap::new(),
            digests,
        }
    }
}

fn digest(destination: &str, line: &[u8]) -> Digest {
    Digest::of((destination, first_field(line)), (destination, line))
}

impl Verifier for FileVerifier {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        self.sink.open(positions)
    }

    fn expect(&mut self, request: &WriteRequest<'_>) -> Outcome {
        for part in request.downcast::<Vec<Lines>>()?.parts {
            for lines in part.output {
                self.destinations
                    .entry(lines.destination.clone())
                    .or_insert_with(|| lines.header.clone());
                let mut start = 0;
                for (&end, &record) in lines.ends.iter().zip(&lines.records) {
                    let (text, meta) = (
                        &lines.data[start..end],
                        part.batch.record(record as usize).meta,
                    );
                    let mut line_start = 0;
                    for line_end in memchr::memchr_iter(b'\n', text) {
                        self.digests.add_expected(
                            digest(&lines.destination, &text[line_start..=line_end]),
                            meta,
                        );
                        line_start = line_end + 1;
                    }
                    start = end;
                }
            }
        }
        Ok(())
    }

    fn snapshot(&self) -> Option<&Positions> {
        self.readback.positions.as_ref()
    }

    fn compare(&mut self, partitions: &[Partition], findings: &mut Findings) -> Outcome<u64> {
        for (destination, header) in &self.destinations {
            self.readback
                .files
                .each_file(destination, &mut |file, compression| {
                    if file.get_ref().metadata()?.len() == 0 {
                        return Ok(());
                    }
                    let mut reader =
                        BufReader::with_capacity(1 << 20, decompressed(compression, file)?);
                    let mut line = Vec::new();
                    reader
                        .by_ref()
                        .take(header.len() as u64)
                        .read_to_end(&mut line)?;
                    if line == *header {
                        line.clear();
                    }
                    let mut reader = Cursor::new(std::mem::take(&mut line)).chain(reader);
                    while reader.read_until(b'\n', &mut line)? > 0 {
                        self.digests.add_found(digest(destination, &line));
                        line.clear();
                    }
                    Ok(())
                })?;
        }
        self.digests.compare(partitions, findings)?;
        Ok(0)
    }
}
