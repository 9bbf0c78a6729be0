//! What the built-in broker reads from sockets and from its disk.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use offtake_log::simulation::{ManualClock, SimulatedDisk};
use offtake_log::{FileSystem, Isolation, Log, LogConfig, Storage, ValidatedBatch};
use offtake_wire::batch::{self, BatchHeader, BatchRecord, Codec, HEADER_BYTES};

use crate::Target;

const CONFIG: LogConfig = LogConfig {
    compact: true,
    segment_bytes: 200,
    ..LogConfig::UNLIMITED
};

/// A request without its length.
pub const REQUEST: Target = Target {
    name: "request",
    run: offtake_broker::is_valid_request,
    seeds: request_seeds,
};

/// One record batch: found in a segment at recovery, and sent by a producer.
pub const SEGMENT: Target = Target {
    name: "segment",
    run: recover_and_append,
    seeds: batch_seeds,
};

/// Each API and version with all its fields zero, or empty in the newer encoding.
fn request_seeds() -> Vec<Vec<u8>> {
    let versions = (0..76).flat_map(|key| (0..20).map(move |version| (key, version)));
    versions
        .flat_map(|(key, version)| [0, 1].map(|fill| shortest_request(key, version, fill)))
        .flatten()
        .collect()
}

fn shortest_request(key: u8, version: u8, fill: u8) -> Option<Vec<u8>> {
    let header = [0, key, 0, version, 0, 0, 0, 0, 0, 0];
    let tagged_fields = vec![0; fill.into()];
    let frame = |length| {
        [
            &header[..],
            &tagged_fields,
            &vec![fill; length],
            &tagged_fields,
        ]
        .concat()
    };
    (0..48)
        .map(frame)
        .find(|frame| offtake_broker::is_valid_request(frame))
}

/// So that damage gets past the length and the checksum.
pub fn sealed(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let length = bytes.len() as u32 - 12;
    let checksum = crc32c::crc32c(&bytes[21..]);
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
    bytes
}

fn open(disk: &SimulatedDisk) -> offtake_log::Result<Log> {
    Log::open(
        Storage::new(Arc::new(disk.clone()), ManualClock::at(1000)),
        Path::new("/log"),
        CONFIG,
    )
}

fn compact_and_read(mut log: Log) -> offtake_log::Result<()> {
    log.sync()?;
    if let Some(mut round) = log.plan_compaction(4096) {
        while let Some(group) = round.next_group(&AtomicBool::new(false))? {
            log.replace_segments(group)?;
        }
    }
    log.slice(log.start_offset(), 4096, Isolation::ReadCommitted)?
        .map(|slice| slice.read())
        .transpose()
        .map(drop)
}

/// Returns whether the log took the batch from a producer.
fn recover_and_append(input: &[u8]) -> bool {
    if input.len() < HEADER_BYTES {
        return false;
    }
    let bytes = sealed(input);
    let disk = SimulatedDisk::default();
    drop(open(&disk).expect("an empty log opens"));
    let segment = disk
        .open(Path::new("/log/00000000000000000000.log"))
        .expect("a log has a segment");
    segment
        .write_at(&[&bytes, input].concat(), 0)
        .expect("the disk has room");
    drop(open(&disk).and_then(compact_and_read));

    let disk = SimulatedDisk::default();
    let mut log = open(&disk).expect("an empty log opens");
    let mut is_taken = false;
    for _ in 0..3 {
        let Ok(batch) = ValidatedBatch::new(&bytes, &CONFIG, 1000) else {
            continue;
        };
        let appended = log.append(batch);
        is_taken |= appended.is_ok();
    }
    compact_and_read(log).expect("what was taken stays readable");
    open(&disk).expect("what was taken opens again");
    is_taken
}

pub fn batch_seeds() -> Vec<Vec<u8>> {
    let records = [
        BatchRecord::new(0, 1, Some(b"key"), Some(b"value value value")),
        BatchRecord::new(1, 2, Some(b"k"), None),
    ];
    let mut transactional = BatchHeader::PLAIN.in_transaction();
    transactional.producer_id = 1;
    transactional.producer_epoch = 0;
    transactional.base_sequence = 0;
    let headers = Codec::ALL
        .map(|codec| BatchHeader::PLAIN.with_codec(codec))
        .into_iter()
        .chain([transactional]);
    headers
        .map(|header| batch::build(header, records).expect("the batch is small"))
        .collect()
}
