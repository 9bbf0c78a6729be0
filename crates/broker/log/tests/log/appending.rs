//! What a log accepts, what it rejects, and what can then be read.

use offtake_log::{AppendError, Error, InvalidRecord, Isolation, LogConfig, ValidatedBatch};
use offtake_wire::batch::{
    self, BatchError, BatchHeader, BatchRecord, Codec, CompressionLevels, MAX_DECOMPRESSED_BYTES,
};

use crate::support::{Rig, START_MS, encode, producer};

const ONE: &[(&str, Option<&str>)] = &[("k", Some("v"))];

fn append_error<T: std::fmt::Debug>(outcome: Result<T, Error>) -> AppendError {
    match outcome {
        Err(Error::Rejected(append_error)) => append_error,
        other => panic!("not refused: {other:?}"),
    }
}

#[test]
fn a_record_is_readable_only_once_a_sync_that_began_after_it_has_ended() {
    let mut rig = Rig::new(LogConfig::UNLIMITED);
    rig.append(BatchHeader::PLAIN, ONE).unwrap();
    let sync = rig.log.begin_sync().unwrap().unwrap();
    rig.append(BatchHeader::PLAIN, ONE).unwrap();
    let outcome = sync.run();
    assert_eq!(rig.offsets(), []);
    rig.log.finish_sync(sync, outcome).unwrap();
    assert_eq!(rig.offsets(), [0]);
}

#[test]
fn every_offset_and_time_is_found_across_segments_and_a_restart() {
    let mut rig = Rig::new(LogConfig {
        segment_bytes: 100_000,
        ..LogConfig::UNLIMITED
    });
    let mut rng = fastrand::Rng::with_seed(1);
    let times: Vec<i64> = (0..400)
        .map(|n| START_MS + n * 10 + rng.i64(-300..300))
        .collect();
    for (n, time) in times.iter().enumerate() {
        let header = BatchHeader::PLAIN.with_codec(Codec::ALL[n % 5]);
        let noise: String = (0..900).map(|_| rng.alphanumeric()).collect();
        rig.append_bytes(&encode(header, *time, &[("k", Some(&noise))]))
            .unwrap();
    }
    rig.log.sync().unwrap();
    assert!(rig.files(".index").len() > 2);
    for rig in [&rig, &rig.reopened().unwrap()] {
        for (offset, time) in (0..).zip(&times) {
            let bytes = rig
                .log
                .slice(offset, 1, Isolation::ReadUncommitted)
                .unwrap()
                .unwrap()
                .read()
                .unwrap();
            assert_eq!(BatchHeader::parse(&bytes).unwrap().base_offset, offset);
            let found = rig
                .log
                .offset_for_time(time + 1, Isolation::ReadUncommitted)
                .unwrap();
            assert_eq!(
                found.map(|found| found.offset as usize),
                times.iter().position(|other| other > time)
            );
        }
        let newest = rig
            .log
            .offset_of_max_timestamp(Isolation::ReadUncommitted)
            .unwrap()
            .unwrap();
        assert_eq!(newest.timestamp, *times.iter().max().unwrap());
    }
}

#[test]
fn the_last_five_batches_are_known_as_retries_even_after_a_restart() {
    let mut rig = Rig::new(LogConfig::UNLIMITED);
    for sequence in 0..6 {
        rig.append(producer(1, 0, sequence), ONE).unwrap();
        if sequence == 3 {
            rig.log.checkpoint().unwrap();
        }
    }
    let mut rig = rig.reopened().unwrap();
    for sequence in 1..6 {
        assert_eq!(
            rig.append(producer(1, 0, sequence), ONE)
                .unwrap()
                .base_offset,
            sequence.into()
        );
    }
    for sent in [0, 7] {
        let outcome = rig.append(producer(1, 0, sent), ONE);
        assert_eq!(
            append_error(outcome),
            AppendError::OutOfOrder {
                producer: 1,
                sent,
                expected: 6
            }
        );
    }
    assert_eq!(rig.log.end_offset(), 6);
}

#[test]
fn sequences_wrap_and_a_new_epoch_starts_again_and_fences_the_old() {
    let mut rig = Rig::new(LogConfig::UNLIMITED);
    rig.append(producer(1, 0, i32::MAX), &[ONE[0], ONE[0]])
        .unwrap();
    rig.append(producer(1, 0, 1), ONE).unwrap();
    assert!(matches!(
        append_error(rig.append(producer(1, 1, 2), ONE)),
        AppendError::OutOfOrder { expected: 0, .. }
    ));
    rig.append(producer(1, 1, 0), ONE).unwrap();
    assert!(matches!(
        append_error(rig.append(producer(1, 0, 2), ONE)),
        AppendError::StaleEpoch { current: 1, .. }
    ));
}

#[test]
fn an_idle_producer_is_forgotten_unless_its_transaction_is_open() {
    let mut rig = Rig::new(LogConfig::UNLIMITED);
    rig.append(producer(1, 0, 0), ONE).unwrap();
    rig.append(producer(2, 0, 0).in_transaction(), ONE).unwrap();
    rig.clock.advance(1001);
    rig.log.expire_producers(1000);
    rig.append(producer(1, 0, 50), ONE).unwrap();
    assert_eq!(
        append_error(rig.append(producer(2, 0, 1), ONE)),
        AppendError::TransactionOpen { producer: 2 }
    );
}

#[test]
fn committed_reads_stop_at_an_open_transaction_until_its_marker_is_synced() {
    let mut rig = Rig::new(LogConfig::UNLIMITED);
    rig.put(ONE);
    rig.append(producer(1, 0, 0).in_transaction(), ONE).unwrap();
    rig.append(producer(2, 0, 0).in_transaction(), ONE).unwrap();
    rig.log.append_marker(2, 0, true).unwrap();
    rig.put(ONE);
    rig.log.append_marker(1, 0, false).unwrap();
    assert_eq!(rig.offsets(), [0]);
    rig.log.sync().unwrap();
    assert_eq!(rig.offsets(), [0, 2, 4]);
}

#[test]
fn a_record_dated_2099_is_refused_unless_the_broker_sets_the_time() {
    let config = LogConfig {
        timestamp_after_max_ms: 3_600_000,
        ..LogConfig::UNLIMITED
    };
    let in_2099 = encode(BatchHeader::PLAIN, 4_070_908_800_000, ONE);
    let mut rig = Rig::new(config.clone());
    assert!(matches!(
        append_error(rig.append_bytes(&in_2099)),
        AppendError::InvalidRecords {
            first: InvalidRecord::Timestamp { .. },
            ..
        }
    ));
    rig.log.set_config(LogConfig {
        log_append_time: true,
        ..config
    });
    rig.append_bytes(&in_2099).unwrap();
    rig.log.sync().unwrap();
    assert_eq!(rig.committed()[0].timestamp, START_MS);
}

#[test]
fn unfit_batches_are_refused() {
    let mut rig = Rig::new(LogConfig {
        compact: true,
        max_message_bytes: 300,
        segment_bytes: 200,
        ..LogConfig::UNLIMITED
    });
    let sized = |bytes| encode(BatchHeader::PLAIN, 0, &[("k", Some(&"v".repeat(bytes)))]);
    assert!(matches!(
        append_error(rig.append_bytes(&sized(300))),
        AppendError::TooLarge { limit: 300, .. }
    ));
    assert!(matches!(
        append_error(rig.append_bytes(&sized(200))),
        AppendError::LargerThanSegment { limit: 200, .. }
    ));
    let unfit = [(0, Some(&b"k"[..])), (1, None), (3, Some(b"k"))]
        .map(|(delta, key)| BatchRecord::new(delta, 0, key, None));
    let keyless = batch::build(BatchHeader::PLAIN, unfit[..2].to_vec()).unwrap();
    let errors = vec![(1, InvalidRecord::NoKey)];
    assert_eq!(
        append_error(rig.append_bytes(&keyless)),
        AppendError::InvalidRecords {
            first: InvalidRecord::NoKey,
            errors
        }
    );
    let gapped = batch::build(BatchHeader::PLAIN, [unfit[0], unfit[2]]).unwrap();
    for bytes in [
        gapped,
        sized(1).repeat(2),
        encode(BatchHeader::PLAIN, 0, &[]),
    ] {
        assert!(matches!(
            append_error(rig.append_bytes(&bytes)),
            AppendError::Batch(BatchError::Invalid(_))
        ));
    }
    assert_eq!(rig.log.end_offset(), 0);
}

#[test]
fn no_codec_decompresses_past_the_limit() {
    let mut rig = Rig::new(LogConfig::UNLIMITED);
    let zeros = vec![0; MAX_DECOMPRESSED_BYTES];
    for codec in &Codec::ALL[1..] {
        let bomb = batch::build(
            BatchHeader::PLAIN.with_codec(*codec),
            [BatchRecord::new(0, 0, None, Some(&zeros))],
        )
        .unwrap();
        assert_eq!(
            append_error(rig.append_bytes(&bomb)),
            AppendError::Batch(BatchError::DecompressedTooLarge {
                limit: MAX_DECOMPRESSED_BYTES
            })
        );
    }
}

#[test]
fn a_topics_codec_replaces_the_producers_and_leaves_the_records_as_they_were() {
    let value = "v".repeat(1000);
    let records = [
        BatchRecord::new(0, 5, Some(b"k"), Some(value.as_bytes())),
        BatchRecord::new(1, 3, None, None),
    ];
    for (sent, kept) in Codec::ALL
        .into_iter()
        .flat_map(|sent| Codec::ALL.map(|kept| (sent, kept)))
    {
        let bytes = batch::build(producer(1, 2, 3).with_codec(sent), records).unwrap();
        let checked = ValidatedBatch::new(
            &bytes,
            &LogConfig {
                codec: Some(kept),
                ..LogConfig::UNLIMITED
            },
            0,
        )
        .unwrap();
        let stored = [&checked.batch().header.encode(), checked.batch().body].concat();
        assert_eq!(
            stored,
            batch::build(producer(1, 2, 3).with_codec(kept), records).unwrap()
        );
    }
    let small = batch::build(BatchHeader::PLAIN.with_codec(Codec::Gzip), records).unwrap();
    let config = LogConfig {
        codec: Some(Codec::None),
        max_message_bytes: 500,
        ..LogConfig::UNLIMITED
    };
    assert!(matches!(
        ValidatedBatch::new(&small, &config, 0),
        Err(AppendError::TooLarge { size: 1000.., .. })
    ));
}

#[test]
fn a_higher_level_compresses_harder() {
    let value: String = (0..20_000).map(|n| format!("{} ", n * n % 977)).collect();
    let bytes = encode(BatchHeader::PLAIN, 0, &[("k", Some(&value))]);
    for codec in [Codec::Gzip, Codec::Zstd] {
        let [low, high] = [
            CompressionLevels {
                gzip: 1,
                zstd: -100,
            },
            CompressionLevels { gzip: 9, zstd: 9 },
        ]
        .map(|levels| {
            let config = LogConfig {
                codec: Some(codec),
                levels,
                ..LogConfig::UNLIMITED
            };
            ValidatedBatch::new(&bytes, &config, 0)
                .unwrap()
                .batch()
                .header
                .size
        });
        assert!(high < low, "{codec:?}");
    }
}
