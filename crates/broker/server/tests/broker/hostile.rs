//! A bad request costs its own connection and nothing else.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use kafka_protocol::messages::*;

use crate::client::{Client, Code, Producer, checked, fetch_request, frame, msg};
use crate::rig::{Rig, eventually, rounds};
use crate::samples::advertised;

fn sent(rig: &Rig, bytes: &[u8]) -> Client {
    let mut client = rig.client();
    // The broker may hang up before all is written.
    client.0.write_all(bytes).ok();
    client
}

fn is_served(client: &mut Client) -> bool {
    client
        .0
        .write_all(&frame(0, &ApiVersionsRequest::default()))
        .is_ok()
        && !client.is_closed()
}

#[test]
fn every_advertised_version_is_answered() {
    let rig = Rig::new();
    let mut client = rig.client();
    let samples = advertised(&mut client);
    assert!(samples.len() >= 166);
    for sample in samples {
        client.0.write_all(&sample.frame).unwrap();
        (sample.receive)(&mut client, sample.version);
    }
}

#[test]
fn a_client_that_is_too_new_is_told_which_versions_to_use() {
    let rig = Rig::new();
    let response: ApiVersionsResponse =
        sent(&rig, &[0, 0, 0, 8, 0, 18, 0, 99, 0, 0, 0, 0]).receive(0);
    assert_eq!(
        (
            checked(response.error_code),
            response.api_keys[0].max_version
        ),
        (Err(Code::UnsupportedVersion), 5)
    );
}

#[test]
fn what_is_not_a_request_closes_the_connection() {
    let rig = Rig::new();
    let absurd_array = [
        0, 0, 0, 14, 0, 3, 0, 1, 0, 0, 0, 0, 255, 255, 127, 255, 255, 255,
    ];
    let unknown_api = [0, 0, 0, 10, 3, 3, 0, 0, 0, 0, 0, 0, 255, 255];
    let too_many_items = frame(
        0,
        &msg!(DescribeGroupsRequest {
            groups: vec![GroupId::default(); 100_001]
        }),
    );
    for bytes in [
        &absurd_array[..],
        &unknown_api,
        &too_many_items,
        b"GET / HTTP/1.1\r\n",
        &[255; 4],
        &[0; 4],
    ] {
        assert!(sent(&rig, bytes).is_closed(), "{:?}", &bytes[..4]);
    }
    assert_eq!(rig.client().put(0, "value"), Ok(0));
}

#[test]
fn a_stalled_request_and_an_idle_connection_time_out() {
    let rig = Rig::with(&[("request.timeout.ms", "200")]);
    let mut idle = rig.client();
    assert!(sent(&rig, &[0, 0, 0, 100, 0]).is_closed());
    assert!(is_served(&mut idle));
    let rig = Rig::with(&[("connections.max.idle.ms", "50")]);
    assert!(rig.client().is_closed());
}

#[test]
fn a_reader_is_dropped_when_it_stalls_and_not_for_being_slow() {
    let rig = Rig::with(&[
        ("request.timeout.ms", "1000"),
        ("max.connections", "1"),
        ("fetch.max.bytes", "99000000"),
    ]);
    let mut reader = rig.client();
    let mut request = fetch_request(0, 0);
    request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    for _ in 0..24 {
        reader.put(0, &"v".repeat(1_000_000)).unwrap();
    }
    reader.send(12, &request);
    let mut size = [0; 4];
    reader.0.read_exact(&mut size).unwrap();
    for part in vec![0; u32::from_be_bytes(size) as usize].chunks_mut(2_000_000) {
        std::thread::sleep(std::time::Duration::from_millis(150));
        reader.0.read_exact(part).unwrap();
    }

    reader.send(12, &request);
    // Its place is free once it has been dropped.
    eventually(|| is_served(&mut rig.client()));
    let mut cut_short = Vec::new();
    reader.0.read_to_end(&mut cut_short).unwrap();
    assert!(cut_short.len() < 24_000_000);
}

#[test]
fn large_requests_share_a_budget_that_is_given_back() {
    let rig = Rig::with(&[
        ("queued.max.request.bytes", "2000000"),
        ("message.max.bytes", "9000000"),
    ]);
    assert!(
        sent(
            &rig,
            &frame(11, &Producer::plain().request(0, &"v".repeat(5_000_000)))
        )
        .is_closed()
    );
    let mut client = rig.client();
    assert_eq!(
        [(); 3].map(|()| client.put(0, &"v".repeat(4_000_000))),
        [Ok(0), Ok(1), Ok(2)]
    );
}

#[test]
fn connections_beyond_the_limit_are_refused_until_one_closes() {
    let rig = Rig::with(&[("max.connections", "1")]);
    let mut first = rig.client();
    assert!(is_served(&mut first) && !is_served(&mut rig.client()));
    drop(first);
    eventually(|| is_served(&mut rig.client()));
}

/// A length that got past the layout walk would abort this process, and a panic is counted.
#[test]
fn mangled_requests_neither_abort_nor_panic() {
    static PANICS: AtomicUsize = AtomicUsize::new(0);
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let is_brokers = std::thread::current()
            .name()
            .is_some_and(|name| name.starts_with("broker-"));
        PANICS.fetch_add(is_brokers.into(), Ordering::SeqCst);
        report(panic);
    }));
    let rig = Rig::with(&[("auto.create.topics.enable", "false")]);
    let samples = advertised(&mut rig.client());
    let mut answered = 0;
    let mut try_with = |mut frame: Vec<u8>, position: usize, patch: &[u8]| {
        for (byte, new) in frame.iter_mut().skip(position).zip(patch) {
            *byte = *new;
        }
        let mut client = sent(&rig, &frame);
        client.0.shutdown(Shutdown::Write).ok();
        answered += usize::from(
            client
                .0
                .read_to_end(&mut Vec::new())
                .is_ok_and(|count| count > 0),
        );
    };
    let huge = [0x7f, 0xff, 0xff, 0xff];
    let huge_varint = [0xff, 0xff, 0xff, 0xff, 0x07];
    for sample in &samples {
        let is_fetch = sample.frame[5] == ApiKey::Fetch as u8;
        // A fetch that is told to wait for ever is no fault, so its times are left alone.
        for position in (if is_fetch { 31 } else { 18 })..sample.frame.len() {
            try_with(sample.frame.clone(), position, &huge);
            try_with(sample.frame.clone(), position, &huge_varint);
        }
    }
    for seed in 0..rounds(5000) {
        let mut rng = Rng::with_seed(seed);
        let frame = &samples[rng.usize(..samples.len())].frame;
        let first = if frame[5] == ApiKey::Fetch as u8 {
            31
        } else {
            12
        };
        let patch = [
            [0, 0x80, 0xff, rng.u8(..)][rng.usize(..4)],
            [0, 0xff, rng.u8(..)][rng.usize(..3)],
        ];
        try_with(
            frame.clone(),
            rng.usize(first..frame.len()),
            &patch[..rng.usize(1..=2)],
        );
    }
    assert!(answered > 2000, "only {answered} reached a handler");
    assert_eq!(PANICS.load(Ordering::SeqCst), 0);
    assert!(rig.client().put(1, "value").is_ok());
}
