//! The cursors and the unpacker together, against a model of a broker.

use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;
use offtake_wire::batch::{self, BatchHeader, BatchRecord, Codec, HEADER_BYTES};

use super::cursors::{Applied, Topics};
use super::*;
use crate::ReadCause;
use crate::error::code;
use crate::protocol::{AbortedTransaction, EpochEnd, FetchedPartition, Leader, TopicMetadata};

const BROKER: i32 = 1;

/// One partition, and what a reader of committed records is to get from it.
#[derive(Default)]
struct ModelLog {
    /// Each with the offset after it.
    batches: Vec<(i64, Vec<u8>)>,
    /// Each with the offset of its marker.
    aborted: Vec<(AbortedTransaction, i64)>,
    visible: Vec<(i64, Vec<u8>)>,
    end: i64,
}

impl ModelLog {
    fn random(random: &mut Rng) -> Self {
        let mut log = Self::default();
        // By producer: where its transaction began, and whether that will commit.
        let mut open = BTreeMap::<i64, (i64, bool)>::new();
        for _ in 0..random.usize(..40) {
            let producer = random.i64(0..4);
            if random.u8(..3) == 0
                && let Some(transaction) = open.remove(&producer)
            {
                log.end_transaction(producer, transaction);
                continue;
            }
            let mut header = BatchHeader::PLAIN.with_codec(random.choice(Codec::ALL).unwrap());
            let mut is_visible = true;
            if producer > 0 {
                header = header.in_transaction();
                header.producer_id = producer;
                is_visible = open.entry(producer).or_insert((log.end, random.bool())).1;
            }
            // Compaction may have taken any of them, or all.
            header.last_offset_delta = random.i32(0..8);
            let mut kept = Vec::new();
            for delta in 0..=header.last_offset_delta {
                if random.u8(..4) > 0 {
                    kept.push((delta, vec![random.u8(..); random.usize(..3000)]));
                }
            }
            if is_visible {
                let at =
                    |(delta, value): &(i32, Vec<u8>)| (log.end + i64::from(*delta), value.clone());
                log.visible.extend(kept.iter().map(at).collect::<Vec<_>>());
            }
            let records = kept
                .iter()
                .map(|(delta, value)| BatchRecord::new(*delta, 1, None, Some(value)));
            log.append(batch::build(header, records).unwrap());
            log.end += random.i64(0..3);
        }
        for (producer, transaction) in open {
            log.end_transaction(producer, transaction);
        }
        log.end = log.batches.last().map_or(0, |(end, _)| *end);
        log
    }

    fn append(&mut self, mut bytes: Vec<u8>) {
        bytes[..8].copy_from_slice(&self.end.to_be_bytes());
        self.end = BatchHeader::parse(&bytes).unwrap().end_offset();
        self.batches.push((self.end, bytes));
    }

    fn end_transaction(&mut self, producer_id: i64, (first_offset, commits): (i64, bool)) {
        if !commits {
            self.aborted.push((
                AbortedTransaction {
                    producer_id,
                    first_offset,
                },
                self.end,
            ));
        }
        self.append(batch::marker(producer_id, 0, commits, 1).unwrap());
    }

    /// As Kafka, it cuts the last batch short, but not the first of a response.
    fn fetch(&self, offset: i64, max_bytes: usize, is_first: bool) -> FetchedPartition {
        let mut batches = self
            .batches
            .iter()
            .filter(|(end, _)| *end > offset)
            .peekable();
        let first = batches
            .peek()
            .filter(|_| is_first)
            .map_or(0, |(_, bytes)| bytes.len());
        let bytes = batches
            .flat_map(|(_, bytes)| bytes)
            .take(max_bytes.max(first));
        let aborted = self.aborted.iter().filter(|(_, marker)| *marker >= offset);
        FetchedPartition {
            high_watermark: self.end,
            last_stable_offset: self.end,
            aborted: aborted.map(|(aborted, _)| *aborted).collect(),
            batches: bytes.copied().collect(),
            ..FetchedPartition::default()
        }
    }
}

fn start(number: i32, offset: i64, end: i64) -> PartitionStart {
    PartitionStart {
        partition: Partition::new("t", number),
        topic_id: String::new(),
        offset,
        leader_epoch: -1,
        end,
    }
}

fn topics(partitions: i32, epoch: i32, id: u8) -> Topics {
    let leader = Some(Leader {
        broker: BROKER,
        epoch,
    });
    let topic = TopicMetadata {
        error_code: code::NONE,
        id: [id; 16],
        leaders: (0..partitions).map(|number| (number, leader)).collect(),
    };
    Topics::from([("t".to_owned(), Ok(Arc::new(topic)))])
}

/// Answers for the first partition that is asked of `broker`.
fn answer(cursors: &mut Cursors, broker: i32, fetched: FetchedPartition) -> Applied {
    let (slots, wanted) = cursors.wanted_from(broker);
    cursors.apply(broker, (&slots, &wanted), vec![(0, fetched)])
}

fn routed(start: PartitionStart, epoch: i32) -> Cursors {
    let mut cursors = Cursors::new(&[start], true);
    cursors.route(&topics(1, epoch, 1));
    cursors
}

#[test]
fn each_committed_record_comes_once_and_in_order_however_responses_are_cut() {
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let logs: Vec<_> = (0..3).map(|_| ModelLog::random(random)).collect();
        let mut starts = Vec::new();
        for (number, log) in (0..).zip(&logs) {
            let offset = random.i64(0..=log.end / 2);
            starts.push(start(number, offset, random.i64(log.end / 2..=log.end)));
        }
        let (mut cursors, mut unpacker) = (Cursors::new(&starts, true), Unpacker::new(&starts));
        let (mut found, mut reached) =
            (vec![Vec::new(); 3], unpacker.offsets().collect::<Vec<_>>());
        while !unpacker.is_finished() {
            cursors.route(&topics(3, 0, 1));
            let (slots, wanted) = cursors.wanted_from(BROKER);
            let mut answers: Vec<(usize, FetchedPartition)> = Vec::new();
            for (index, (&slot, wanted)) in slots.iter().zip(&wanted).enumerate() {
                let is_first = answers.iter().all(|(_, it)| it.batches.is_empty());
                let mut fetched = logs[slot].fetch(wanted.offset, random.usize(..9000), is_first);
                if random.u8(..10) == 0 {
                    (fetched.error_code, fetched.batches) =
                        (code::LEADER_NOT_AVAILABLE, Bytes::new());
                }
                answers.push((index, fetched));
            }
            let applied = cursors.apply(BROKER, (&slots, &wanted), answers.clone());
            assert!(
                applied.errors.is_empty(),
                "seed {seed}: {:?}",
                applied.errors
            );
            unpacker.begin(applied.parts);
            // An answer that comes late, or twice, brings nothing.
            assert!(
                cursors
                    .apply(BROKER, (&slots, &wanted), answers)
                    .parts
                    .is_empty()
            );
            while !unpacker.is_empty() {
                let (mut out, limit) = (Batch::default(), random.usize(1..6));
                unpacker.unpack(&mut out, |out| out.len() >= limit).unwrap();
                for record in out.good_records() {
                    found[record.meta.slot as usize]
                        .push((record.meta.offset, record.value.unwrap().to_vec()));
                }
                for (slot, offset, _) in out.next_offsets() {
                    reached[slot as usize] = offset.max(reached[slot as usize]);
                }
            }
        }
        for (slot, (log, start)) in logs.iter().zip(&starts).enumerate() {
            let expected = log
                .visible
                .iter()
                .filter(|(at, _)| (start.offset..start.end).contains(at));
            assert!(expected.eq(&found[slot]), "seed {seed}");
            assert_eq!(reached[slot], start.end, "seed {seed}");
        }
    }
}

fn one_batch(codec: Codec, value: &[u8]) -> Vec<u8> {
    let record = BatchRecord::new(0, 1, None, Some(value));
    batch::build(BatchHeader::PLAIN.with_codec(codec), [record]).unwrap()
}

fn with_batches(bytes: Vec<u8>) -> FetchedPartition {
    FetchedPartition {
        batches: bytes.into(),
        ..FetchedPartition::default()
    }
}

#[test]
fn the_partition_that_has_gone_without_for_longest_is_asked_for_first() {
    let mut cursors = Cursors::new(&[0, 1, 2].map(|number| start(number, 0, i64::MAX)), true);
    cursors.route(&topics(3, 0, 1));
    for expected in [[0, 1, 2], [1, 2, 0], [2, 0, 1]] {
        assert_eq!(cursors.wanted_from(BROKER).0, expected);
        answer(
            &mut cursors,
            BROKER,
            with_batches(one_batch(Codec::None, b"v")),
        );
    }
}

#[test]
fn a_new_leader_is_not_read_until_it_has_shown_that_nothing_was_truncated() {
    for (end, is_read) in [(50, true), (60, true), (49, false), (-1, false)] {
        let mut cursors = routed(
            PartitionStart {
                leader_epoch: 3,
                ..start(0, 50, i64::MAX)
            },
            4,
        );
        assert_eq!(cursors.wanted_from(BROKER).0, []);
        let asked = cursors.to_validate(BROKER);
        let answers = [EpochEnd {
            error_code: code::NONE,
            partition: Partition::new("t", 0),
            end,
        }];
        let errors = cursors.validate(&asked, Some(&answers)).errors;
        assert_eq!(cursors.wanted_from(BROKER).0.len(), usize::from(is_read));
        assert_eq!(errors.len(), usize::from(!is_read));
    }
}

#[test]
fn a_topic_that_is_made_anew_is_not_read_on() {
    let mut cursors = routed(start(0, 5, i64::MAX), 0);
    let (_, errors) = cursors.route(&topics(1, 0, 2));
    assert!(matches!(
        errors[..],
        [ReadError {
            cause: ReadCause::OtherTopic,
            offset: 5,
            ..
        }]
    ));
    assert_eq!(cursors.wanted_from(BROKER).0, []);
}

#[test]
fn only_the_leader_is_believed_that_an_offset_is_out_of_range() {
    let mut cursors = routed(start(0, 5, i64::MAX), 0);
    let out_of_range = FetchedPartition {
        error_code: code::OFFSET_OUT_OF_RANGE,
        ..FetchedPartition::default()
    };
    answer(
        &mut cursors,
        BROKER,
        FetchedPartition {
            preferred_replica: Some(2),
            ..FetchedPartition::default()
        },
    );
    assert_eq!(Vec::from_iter(cursors.brokers()), [2]);
    assert!(
        answer(&mut cursors, 2, out_of_range.clone())
            .errors
            .is_empty()
    );
    cursors.route(&topics(1, 0, 1));
    let errors = answer(&mut cursors, BROKER, out_of_range).errors;
    assert!(matches!(
        errors[..],
        [ReadError {
            cause: ReadCause::OutOfRange,
            ..
        }]
    ));
}

#[test]
fn a_length_that_no_batch_could_have_is_an_error_and_not_asked_for_again() {
    for length in [-1, 0, 20, i32::MAX] {
        let mut bytes = one_batch(Codec::None, b"value");
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        let applied = answer(
            &mut routed(start(0, 0, i64::MAX), 0),
            BROKER,
            with_batches(bytes),
        );
        assert_eq!(
            (applied.parts.len(), applied.errors.len()),
            (0, 1),
            "{length}"
        );
    }
}

#[test]
fn no_record_comes_out_of_a_batch_in_which_any_bit_has_flipped() {
    /// The checksum and all that it covers follow.
    const CHECKSUM_AT: usize = 17;
    for codec in Codec::ALL {
        let intact = one_batch(codec, b"value value value");
        assert_eq!(unpack_for_fuzzing(&intact), Some(1));
        for bit in CHECKSUM_AT * 8..intact.len() * 8 {
            let mut bytes = intact.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(unpack_for_fuzzing(&bytes), None, "{codec:?}, bit {bit}");
        }
    }
}

#[test]
fn a_compression_bomb_is_refused_at_its_first_bytes() {
    let zeros = one_batch(Codec::Zstd, &vec![0; 8 << 20]);
    let mut header = BatchHeader::parse(&zeros).unwrap();
    // Zstandard's frames may follow each other, and these come to 64 GiB.
    let body = zeros[HEADER_BYTES..].repeat(8192);
    header.seal(&body);
    assert_eq!(unpack_for_fuzzing(&[header.encode(), body].concat()), None);
}
