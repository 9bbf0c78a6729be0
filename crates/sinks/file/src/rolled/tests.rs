//! Rolling by time, on a simulated clock.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use offtake_core::{
    Decoding, OffsetRange, OnRounding, Partition, Position, RangeKind, RowSettings, Template,
};
use offtake_engine::SimulatedClock;

use super::Rolled;
use crate::encoder::Lines;
use crate::settings::{Encoding, FileSettings, ParquetSettings, Roll, Root, TextSettings};
use crate::writer::Writer;

const ROLL_MS: u64 = 60_000;

fn open(root: &Path, clock: &Arc<SimulatedClock>) -> Rolled {
    let roll = Roll {
        bytes: 1 << 20,
        every: Duration::from_millis(ROLL_MS),
    };
    let rows = RowSettings::lenient(None, Decoding::default());
    let settings = FileSettings {
        root: Root::Folder(root.to_owned()),
        below_root: Template(Vec::new()),
        roll: Some(roll),
        permissions: None,
        compression: None,
        time_field: None,
        timezone: None,
        parquet: ParquetSettings {
            #[cfg(feature = "parquet")]
            types: Vec::new(),
            on_rounding: OnRounding::Reject,
            lists_all_columns: false,
        },
        text: TextSettings {
            encoding: Encoding::Lines,
            escape_formulas: false,
            rows,
        },
    };
    let mut writer = Rolled::new(root, &settings, roll, "p", None).with_clock(clock.clone());
    writer.open(&Default::default()).unwrap();
    writer
}

/// Commits a record whose line is its offset.
fn commit(writer: &mut Rolled, offset: i64) {
    let data = format!("{offset}\n").into_bytes();
    let lines = Lines {
        ends: vec![data.len()],
        data,
        ..Lines::default()
    };
    let ranges = [OffsetRange::jump(
        Partition::new("t", 0),
        offset,
        Position::at(offset + 1),
        RangeKind::Batch,
    )];
    writer
        .write(&BTreeMap::from([("", vec![&lines])]), &ranges)
        .unwrap();
    writer.commit(&ranges).unwrap();
}

/// The content of each published file, once `millis` have passed.
fn published_after(millis: u64, clock: &SimulatedClock, writer: &mut Rolled) -> Vec<String> {
    clock.advance(Duration::from_millis(millis));
    writer.tick().unwrap();
    let mut paths: Vec<_> = fs::read_dir(&writer.root)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
    paths.sort();
    paths
        .iter()
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

#[test]
fn a_file_rolls_when_its_first_record_is_old_enough() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), Arc::default());
    let mut writer = open(folder.path(), &clock);
    commit(&mut writer, 0);
    assert!(published_after(ROLL_MS - 1, &clock, &mut writer).is_empty());
    commit(&mut writer, 1);
    assert_eq!(published_after(1, &clock, &mut writer), ["0\n1\n"]);

    // Idle time makes no empty file, and does not count towards the next one's age.
    assert_eq!(published_after(3 * ROLL_MS, &clock, &mut writer).len(), 1);
    commit(&mut writer, 2);
    assert_eq!(published_after(ROLL_MS - 1, &clock, &mut writer).len(), 1);
    assert_eq!(published_after(1, &clock, &mut writer), ["0\n1\n", "2\n"]);
}

#[test]
fn a_file_keeps_its_age_across_a_crash() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), Arc::default());
    commit(&mut open(folder.path(), &clock), 0);
    clock.advance(Duration::from_millis(ROLL_MS - 1));
    let mut writer = open(folder.path(), &clock);
    assert!(published_after(0, &clock, &mut writer).is_empty());
    assert_eq!(published_after(1, &clock, &mut writer), ["0\n"]);
}
