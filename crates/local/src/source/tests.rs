//! Files that are written in pieces, and read by a new source after each.

use std::io::Write;

use offtake_core::CsvOptions;

use super::*;

/// A source on a folder of its own, with the positions that an engine would keep for it.
struct Reader {
    folder: tempfile::TempDir,
    source: Option<FileSource>,
    saved: Positions,
    format: Option<Format>,
    last_line: LastLine,
    until_end: bool,
}

impl Reader {
    fn new(format: Option<Format>) -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            source: None,
            saved: Positions::new(),
            format,
            last_line: LastLine::Wait,
            until_end: true,
        }
    }

    fn running() -> Self {
        Self {
            until_end: false,
            ..Self::new(None)
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    fn new_source(&self) -> FileSource {
        let options = FormatOptions {
            csv: CsvOptions {
                header: true,
                is_from_file: true,
                ..CsvOptions::default()
            },
            ..FormatOptions::default()
        };
        let plan = FileSourcePlan {
            files: &FileSourceSettings {
                pattern: self.path("*").display().to_string(),
                last_line: self.last_line,
                skip_lines: 0,
            },
            topic: "t".into(),
            format: (self.format, &options),
            on_gap: OnGap::Skip,
            until_end: self.until_end,
            continues_in_copies: true,
        };
        FileSource::new(plan, &Status::default())
    }

    /// Looks for files, reads up to `most` records, and moves the positions. Each comes after its
    /// header. Under `until_end`, it is a new source each time.
    fn try_read(&mut self, most: usize) -> Result<Vec<String>, FatalError> {
        let kept = self.source.take().filter(|_| !self.until_end);
        let mut source = kept.unwrap_or_else(|| self.new_source());
        source.recall(&self.saved);
        let partitions = source.partitions().unwrap();
        let firsts = source.locate(&partitions, Start::Earliest).unwrap();
        self.saved.retain(|partition, at| {
            let is_rewritten = partitions.contains(partition) && source.is_rewritten(partition, at);
            assert!(!is_rewritten || !self.until_end);
            !is_rewritten
        });
        offtake_core::seed(&mut self.saved, &firsts);
        source
            .start(&offtake_core::pick(&self.saved, &partitions))
            .unwrap();
        let mut batch = Batch::default();
        let limit = PollLimit {
            records: most,
            bytes: usize::MAX,
        };
        while !limit.is_filled_by(&batch)
            && source.read_oldest(&mut batch, limit)? == Some(PollStatus::Flowing)
        {}
        for (slot, offset, checksum) in batch.next_offsets() {
            let position = self.saved.get_mut(&partitions[slot as usize]).unwrap();
            if offset > position.offset {
                (position.offset, position.leader_epoch) = (offset, checksum);
            }
        }
        self.source = Some(source);
        let text = |record: offtake_core::Record<'_>| {
            let header = record
                .headers
                .flat_map(|(_, header)| [header.unwrap(), b": "]);
            String::from_utf8(header.chain(record.value).collect::<Vec<_>>().concat()).unwrap()
        };
        Ok(batch.good_records().map(text).collect())
    }

    fn read(&mut self, most: usize) -> Vec<String> {
        self.try_read(most).unwrap()
    }
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(bytes.as_ref()).unwrap();
    packed.finish().unwrap()
}

#[test]
fn each_row_comes_once_with_its_header_however_the_file_is_written_and_rotated() {
    let mut random = fastrand::Rng::with_seed(4);
    for round in 0..600 {
        let line_end = random.choice(["\n", "\r\n", "\r"]).unwrap();
        let mut cell = || {
            random
                .choice([
                    "x",
                    "",
                    "\"a\nb, \"\"c\"\"\"",
                    " \"\r\n\" ",
                    "ਊ\u{a0a}é",
                    "5\"",
                ])
                .unwrap()
        };
        let rows: Vec<_> = (0..12)
            .map(|number| format!("{number},{},{}", cell(), cell()))
            .collect();
        let lines: Vec<_> = ["", ",,", "n,a,b"]
            .into_iter()
            .chain(rows.iter().map(String::as_str))
            .collect();
        let text = lines.join(line_end) + random.choice(["", line_end]).unwrap();
        let utf16 = || std::iter::once(0xfeff).chain(text.encode_utf16());
        let bytes = match round % 4 {
            0 => text.clone().into_bytes(),
            1 => format!("\u{feff}{text}").into_bytes(),
            2 => utf16().flat_map(u16::to_le_bytes).collect(),
            _ => utf16().flat_map(u16::to_be_bytes).collect(),
        };

        let (mut reader, mut read) = (Reader::new(Some(Format::Csv)), Vec::new());
        let mut file = File::create(reader.path("a.csv")).unwrap();
        for piece in bytes.chunks(random.usize(1..80)) {
            file.write_all(piece).unwrap();
            read.extend(reader.read(random.usize(1..3)));
        }
        match round % 3 {
            0 => reader.write("a.csv.1.zst", zstd::encode_all(&bytes[..], 1).unwrap()),
            1 => reader.write("a.csv.1.gz", gzip(&bytes)),
            _ => {}
        }
        read.extend(reader.read(1));
        if round % 3 < 2 {
            reader.remove("a.csv");
        }
        reader.last_line = LastLine::Auto;
        for _ in 0..rows.len() {
            read.extend(reader.read(2));
        }
        let expected: Vec<_> = rows.iter().map(|row| format!("n,a,b: {row}")).collect();
        assert_eq!(read, expected, "round {round}: {text:?}");
    }
}

#[test]
fn a_backlog_is_read_once_though_its_file_is_packed_and_its_name_taken() {
    let mut reader = Reader::running();
    reader.write("a.log.1", "1\n2\n3\n");
    reader.write("a.log", "");
    assert_eq!(reader.read(1), ["1"]);
    reader.write("a.log.2.gz", gzip("1\n2\n3\n"));
    reader.rename("a.log", "a.log.1");
    assert_eq!(reader.read(9), ["2", "3"]);
    assert_eq!(reader.read(9), [""; 0]);
    assert_eq!(reader.source.unwrap().files.len(), 2);
}

#[test]
fn a_file_that_only_ends_like_another_or_stands_beside_it_is_no_copy() {
    let (mut reader, end) = (Reader::new(None), "x".repeat(80));
    let day = |name: &str| format!("{name}{end}\n");
    for name in ["1.gz", "2.gz"] {
        reader.write(name, gzip(day("a")));
        assert_eq!(reader.read(9).len(), 1);
    }
    reader.rename("1.gz", "1.gz.done");
    reader.write("3.gz", gzip(day("b")));
    reader.remove("2.gz");
    assert_eq!(reader.read(9), [day("b").trim()]);
}

#[test]
fn a_copy_adds_nothing_to_a_truncated_file_that_was_read_past_it() {
    let mut reader = Reader::running();
    reader.write("node-1", "1\n2\n3\n");
    assert_eq!(reader.read(9).len(), 3);
    reader.write("node-1.1", "1\n2");
    reader.write("node-1", "4\n");
    assert_eq!(reader.read(9), ["4"]);
    reader.write("node-1.2.gz", gzip("1\n2"));
    reader.remove("node-1.1");
    assert_eq!(reader.read(9), [""; 0]);
}

#[test]
fn a_dated_file_is_not_rotated_while_the_live_name_links_to_it() {
    let mut reader = Reader::new(None);
    reader.write("a.log.20270101", "one\ntw");
    std::os::unix::fs::symlink("a.log.20270101", reader.path("a.log")).unwrap();
    assert_eq!(reader.read(9), ["one"]);
}

#[test]
fn compressed_data_that_ends_within_quotes_is_an_error() {
    let mut reader = Reader::new(Some(Format::Csv));
    let packed = gzip(format!("n,a\n1,\"{}", "line\n".repeat(99)));
    reader.write("a.gz", &packed[..packed.len() - 4]);
    assert!(
        reader
            .try_read(9)
            .unwrap_err()
            .to_string()
            .contains("ends early")
    );
}

#[test]
fn a_position_in_compressed_bytes_leaves_its_file_alone() {
    let mut reader = Reader::new(None);
    reader.write("a", [gzip("1\n2\n"), b"\n".into()].concat());
    let mut source = reader.new_source();
    let partitions = source.partitions().unwrap();
    reader.saved = source.locate(&partitions, Start::Latest).unwrap();
    reader.rename("a", "a.gz");
    assert_eq!(reader.read(9), [""; 0]);
}
