//! Files that changed behind the log's back, and batches that no client would send.

use std::path::Path;

use fastrand::Rng;
use offtake_log::{Error, FileSystem, Isolation, LogConfig, ValidatedBatch};
use offtake_wire::batch::{BatchHeader, Codec, HEADER_BYTES};

use crate::support::{DIR, FIRST_SEGMENT, Rig, encode, producer};

fn refused_start(rig: &Rig) -> String {
    rig.reopened().err().expect("the log opened").to_string()
}

#[test]
fn a_torn_tail_is_cut_even_with_a_sound_batch_behind_it_and_the_epoch_rises() {
    let mut rig = Rig::new(LogConfig::UNLIMITED);
    rig.put_kilobytes(2);
    rig.append(BatchHeader::PLAIN, &[("torn", None)]).unwrap();
    rig.append(BatchHeader::PLAIN, &[("sound", None)]).unwrap();
    rig.flip(FIRST_SEGMENT, 2065);
    let rig = rig.reopened().unwrap();
    assert_eq!(
        (rig.offsets(), rig.file(FIRST_SEGMENT).size().unwrap()),
        (vec![0, 1], 2000)
    );
    assert_eq!(
        (rig.log.leader_epoch(), rig.log.end_of_epoch(0)),
        (1, Some(2))
    );
    assert_eq!(rig.reopened().unwrap().log.leader_epoch(), 1);
}

#[test]
fn damage_to_synced_records_stops_the_start_until_the_loss_is_accepted() {
    let mut rig = Rig::new(LogConfig::UNLIMITED);
    rig.put_kilobytes(3);
    rig.flip(FIRST_SEGMENT, 1500);
    let message = refused_start(&rig);
    for part in [
        FIRST_SEGMENT,
        "byte 1000, offset 1",
        "synced up to offset 3",
        "remove the file `synced`",
    ] {
        assert!(message.contains(part), "{message}");
    }
    assert_eq!(rig.file(FIRST_SEGMENT).size().unwrap(), 3000);
    rig.disk.remove(&Path::new(DIR).join("synced")).unwrap();
    assert_eq!(rig.reopened().unwrap().offsets(), [0]);
}

#[test]
fn damage_before_the_checkpoint_is_reported_to_the_read_that_reaches_it() {
    let mut rig = Rig::new(LogConfig::UNLIMITED);
    rig.put_kilobytes(3);
    rig.log.checkpoint().unwrap();
    rig.flip(FIRST_SEGMENT, 1500);
    let rig = rig.reopened().unwrap();
    let read = |offset| {
        rig.log
            .slice(offset, 9999, Isolation::ReadUncommitted)
            .unwrap()
            .unwrap()
            .read()
    };
    assert_eq!(
        (read(0).unwrap().len(), read(2).unwrap().len()),
        (1000, 1000)
    );
    assert!(matches!(read(1), Err(Error::Damaged { .. })));
}

#[test]
fn a_short_or_missing_file_and_a_newer_format_stop_the_start() {
    let mut rig = Rig::new(LogConfig {
        segment_bytes: 1000,
        ..LogConfig::UNLIMITED
    });
    rig.put_kilobytes(3);
    let middle = &rig.files(".log")[1];
    rig.file(middle).truncate(999).unwrap();
    assert!(refused_start(&rig).contains("999 bytes of the 1000"));
    rig.disk.remove(&Path::new(DIR).join(middle)).unwrap();
    assert!(refused_start(&rig).contains("1.log is damaged: it is missing"));
    rig.file("manifest").write_at(&[0, 2], 4).unwrap();
    assert!(refused_start(&rig).contains("format version 2"));
    rig.disk.remove(&Path::new(DIR).join("manifest")).unwrap();
    assert!(refused_start(&rig).contains("manifest is damaged: it is missing"));
}

#[test]
fn random_damage_to_any_file_gives_an_error_or_the_right_records() {
    let mut whole = Rig::new(LogConfig {
        segment_bytes: 40_000,
        ..LogConfig::UNLIMITED
    });
    for n in 0..90 {
        whole.put_kilobytes(1);
        whole
            .append(producer(1, 0, n).in_transaction(), &[("k", Some("v"))])
            .unwrap();
        whole.log.append_marker(1, 0, n % 2 == 0).unwrap();
    }
    whole.log.sync().unwrap();
    whole.file("synced").sync().unwrap();
    let expected = whole.committed();
    let mut reported = 0;
    let mut harmless = 0;
    for seed in 0..crate::faults::rounds(1000) {
        let mut rng = Rng::with_seed(seed);
        let copy = Rig::open(
            whole.disk.cut_power(&mut rng),
            whole.clock.clone(),
            LogConfig::UNLIMITED,
        )
        .unwrap();
        let name = rng.choice(copy.files("")).unwrap();
        let file = copy.file(&name);
        let position = rng.u64(..file.size().unwrap());
        match rng.u8(..3) {
            0 => file.truncate(position).unwrap(),
            1 => file
                .write_at(&[rng.u8(..); 9][..rng.usize(1..9)], position)
                .unwrap(),
            _ => copy.flip(&name, position),
        }
        match copy
            .reopened()
            .and_then(|rig| rig.read_from(0, 9000, Isolation::ReadCommitted))
        {
            Ok(seen) => {
                assert!(seen == expected, "seed {seed}: {name} at {position}");
                harmless += 1;
            }
            Err(_) => reported += 1,
        }
    }
    assert!(
        reported > 100 && harmless > 100,
        "{reported} reported, {harmless} harmless"
    );
}

#[test]
fn mangled_batches_with_a_good_checksum_are_refused_or_stay_readable() {
    let mut rig = Rig::new(LogConfig {
        compact: true,
        segment_bytes: 5000,
        ..LogConfig::UNLIMITED
    });
    let mut refused = 0;
    for seed in 0..crate::faults::rounds(20_000) {
        let mut rng = Rng::with_seed(seed);
        let header = BatchHeader::PLAIN.with_codec(Codec::ALL[rng.usize(..5)]);
        let mut bytes = encode(
            header,
            1,
            &[("key", Some("value value value")), ("other", None)],
        );
        for _ in 0..rng.usize(1..4) {
            let position = rng.usize(21..bytes.len());
            bytes[position] = [0, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..5)];
        }
        if rng.u8(..8) == 0 {
            bytes.truncate(rng.usize(HEADER_BYTES..bytes.len()));
        }
        let length = bytes.len() as u32 - 12;
        let checksum = crc32c::crc32c(&bytes[21..]);
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
        match ValidatedBatch::new(&bytes, rig.log.config(), 1)
            .map_err(Error::from)
            .and_then(|batch| rig.log.append(batch))
        {
            Ok(_) => drop(rig.compact(4096).unwrap()),
            Err(Error::Rejected(_)) => refused += 1,
            Err(error) => panic!("seed {seed}: {error}"),
        }
    }
    assert!(refused > 1000 && rig.log.end_offset() > 1000);
}
