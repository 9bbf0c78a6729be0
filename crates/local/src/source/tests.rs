//! Files that are written in pieces, and read by a new source after each.

use std::io::Write;

use offtake_core::CsvOptions;
use offtake_formats::FILE_HEADER;

use super::*;

/// Reads a few records from the `saved` positions on, and moves those. Each comes after its header.
fn read_some(
    folder: &Path,
    last_line: LastLine,
    saved: &mut Positions,
    most: usize,
) -> Vec<String> {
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
            pattern: format!("{}/*", folder.display()),
            last_line,
            skip_lines: 0,
        },
        topic: "t".into(),
        format: (Some(Format::Csv), &options),
        on_gap: OnGap::Stop,
        until_end: true,
        continues_in_copies: true,
    };
    let mut source = FileSource::new(plan, &Status::default());
    source.recall(saved);
    let partitions = source.partitions().unwrap();
    offtake_core::seed(saved, &source.locate(&partitions, Start::Earliest).unwrap());
    let positions = offtake_core::pick(saved, &partitions);
    assert!(
        !positions
            .iter()
            .any(|(partition, at)| source.is_rewritten(partition, at))
    );
    source.start(&positions).unwrap();
    let (mut batch, limit) = (
        Batch::default(),
        PollLimit {
            records: most,
            bytes: usize::MAX,
        },
    );
    while !limit.is_filled_by(&batch)
        && source.read(&mut batch, limit, Duration::ZERO) == Ok(PollStatus::Flowing)
    {}
    for (slot, offset, checksum) in batch.next_offsets() {
        let position = saved.get_mut(&partitions[slot as usize]).unwrap();
        if offset > position.offset {
            (position.offset, position.leader_epoch) = (offset, checksum);
        }
    }
    let text = |mut record: offtake_core::Record<'_>| {
        let (_, header) = record
            .headers
            .find(|(name, _)| *name == FILE_HEADER)
            .unwrap();
        String::from_utf8([header.unwrap(), b": ", record.value.unwrap()].concat()).unwrap()
    };
    batch.good_records().map(text).collect()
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

        let folder = tempfile::tempdir().unwrap();
        let (path, mut saved, mut read) =
            (folder.path().join("a.csv"), Positions::new(), Vec::new());
        let mut file = File::create(&path).unwrap();
        for piece in bytes.chunks(random.usize(1..80)) {
            file.write_all(piece).unwrap();
            read.extend(read_some(
                folder.path(),
                LastLine::Wait,
                &mut saved,
                random.usize(1..3),
            ));
        }
        let packed = |ending: &str| File::create(path.with_extension(ending)).unwrap();
        match round % 3 {
            0 => zstd::stream::copy_encode(&bytes[..], packed("csv.1.zst"), 1).unwrap(),
            1 => flate2::write::GzEncoder::new(packed("csv.1.gz"), Default::default())
                .write_all(&bytes)
                .unwrap(),
            _ => {}
        }
        read.extend(read_some(folder.path(), LastLine::Wait, &mut saved, 1));
        if round % 3 < 2 {
            fs::remove_file(&path).unwrap();
        }
        for _ in 0..rows.len() {
            read.extend(read_some(folder.path(), LastLine::Auto, &mut saved, 2));
        }
        let expected: Vec<_> = rows.iter().map(|row| format!("n,a,b: {row}")).collect();
        assert_eq!(read, expected, "round {round}: {text:?}");
    }
}
