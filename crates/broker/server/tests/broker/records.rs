//! Producing and fetching through the protocol.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use kafka_protocol::messages::*;
use offtake_log::FileSystem;
use offtake_log::simulation::DiskFaults;

use crate::client::{Code, Producer, checked, fetch_request, msg, text};
use crate::rig::{Rig, START_MS, eventually};

#[test]
fn a_waiting_fetch_is_answered_when_enough_has_arrived() {
    let rig = Rig::new();
    let mut consumer = rig.client();
    let mut producer = rig.client();
    consumer.send(
        12,
        &fetch_request(0, 0)
            .with_min_bytes(150)
            .with_max_wait_ms(60_000),
    );
    for value in ["too little", "enough"] {
        std::thread::sleep(Duration::from_millis(50));
        producer.put(0, value).unwrap();
    }
    let response: FetchResponse = consumer.receive(12);
    assert_eq!(response.responses[0].partitions[0].high_watermark, 2);
}

#[test]
fn only_the_first_batch_of_a_response_may_exceed_the_limits() {
    let rig = Rig::new();
    let mut client = rig.client();
    for partition in [0, 0, 1] {
        client.put(partition, "value").unwrap();
    }
    let mut request = fetch_request(0, 0).with_max_bytes(8);
    request.topics.extend(fetch_request(1, 0).topics);
    let topics = client.call(12, &request).responses;
    let sizes: Vec<_> = topics
        .iter()
        .map(|topic| topic.partitions[0].records.as_ref().unwrap().len())
        .collect();
    assert_eq!(sizes, [76, 0]);
}

#[test]
fn offsets_and_partitions_that_do_not_exist_are_errors() {
    let rig = Rig::new();
    let mut client = rig.client();
    client.put(0, "value").unwrap();
    assert_eq!(
        checked(client.fetch(&fetch_request(0, 2)).error_code),
        Err(Code::OffsetOutOfRange)
    );
    assert_eq!(client.put(2, "value"), Err(Code::UnknownTopicOrPartition));
    assert_eq!(
        [-2, -1, -3, START_MS, START_MS + 1].map(|time| client.offset_at(0, time)),
        [0, 1, 0, 0, -1]
    );
}

#[test]
fn a_write_without_acknowledgement_is_still_synced_and_its_failure_closes_the_connection() {
    let rig = Rig::new();
    let mut client = rig.client();
    client.send(11, &Producer::plain().request(0, "value").with_acks(0));
    assert_eq!(client.values(0), ["value"]);
    client.send(11, &Producer::plain().request(2, "value").with_acks(0));
    assert!(client.is_closed());
}

#[test]
fn on_a_slow_disk_many_writes_share_a_sync() {
    let rig = Rig::new();
    rig.disk.set_faults(DiskFaults {
        sync_delay: Duration::from_millis(200),
        ..DiskFaults::default()
    });
    let before = rig.disk.file_syncs();
    let mut clients: Vec<_> = (0..10).map(|_| rig.client()).collect();
    for client in &mut clients {
        for _ in 0..5 {
            client.send(11, &Producer::plain().request(0, "value"));
        }
    }
    for client in &mut clients {
        assert!((0..5).map(|_| client.produced().unwrap()).is_sorted());
    }
    let syncs = rig.disk.file_syncs() - before;
    assert!(syncs <= 10, "50 writes took {syncs} syncs");
}

#[test]
fn a_retry_after_a_power_cut_is_not_written_twice_and_no_producer_id_is_reused() {
    let rig = Rig::new();
    let mut producer = rig.client().init(None).unwrap();
    rig.client()
        .produce(&mut producer.clone(), 0, "once")
        .unwrap();
    let rig = rig.after_power_cut(0);
    let mut client = rig.client();
    assert_eq!(client.produce(&mut producer, 0, "once"), Ok(0));
    assert_eq!(client.values(0), ["once"]);
    assert!(client.init(None).unwrap().id > producer.id);
}

#[test]
fn a_consumer_from_before_a_crash_must_check_its_position() {
    let rig = Rig::new();
    rig.client().put(0, "value").unwrap();
    let rig = rig.after_power_cut(0);
    let mut request = fetch_request(0, 1);
    request.topics[0].partitions[0].current_leader_epoch = 0;
    assert_eq!(
        checked(rig.client().fetch(&request).error_code),
        Err(Code::FencedLeaderEpoch)
    );
    let partitions = vec![msg!(
        offset_for_leader_epoch_request::OffsetForLeaderPartition {
            current_leader_epoch: 1
        }
    )];
    let topic = msg!(offset_for_leader_epoch_request::OffsetForLeaderTopic {
        topic: text("events"),
        partitions: partitions
    });
    let response = rig.client().call(
        4,
        &msg!(OffsetForLeaderEpochRequest {
            topics: vec![topic]
        }),
    );
    assert_eq!(response.topics[0].partitions[0].end_offset, 1);
}

#[test]
fn retention_and_compaction_run_by_themselves() {
    let rig = Rig::with(&[
        ("log.cleanup.policy", "compact,delete"),
        ("log.segment.bytes", "1048576"),
        ("log.retention.minutes", "1"),
        ("log.retention.check.interval.ms", "10"),
        ("log.cleaner.backoff.ms", "10"),
    ]);
    let mut client = rig.client();
    for _ in 0..5 {
        client.put(0, &"v".repeat(400_000)).unwrap();
    }
    eventually(|| client.read(0).iter().map(|(offset, _)| *offset).eq([3, 4]));
    rig.clock.advance(60_001);
    eventually(|| client.offset_at(0, -2) == 5);
}

#[test]
fn a_damaged_batch_is_never_sent_and_those_around_it_are() {
    let rig = Rig::new();
    let mut client = rig.client();
    for _ in 0..3 {
        client.put(0, &"v".repeat(200_000)).unwrap();
    }
    let segment = rig
        .disk
        .open(Path::new("/data/topics/events/0/00000000000000000000.log"))
        .unwrap();
    segment.write_at(b"damage", 300_000).unwrap();
    client.send(12, &fetch_request(0, 0));
    let mut cut_short = Vec::new();
    client.0.read_to_end(&mut cut_short).unwrap();
    assert!(cut_short.len() < 201_000);
    let outcomes = [0, 1, 2].map(|offset| {
        let data = rig.client().fetch(&fetch_request(0, offset));
        checked(data.error_code).map(|()| data.records.unwrap().len() / 200_000)
    });
    assert_eq!(outcomes, [Ok(1), Err(Code::CorruptMessage), Ok(1)]);
}
