//! What other servers answer, and what clients ask of the built-in broker.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use offtake_testkit::{Process, free_port};
use serde_json::json;

use super::{HIGH_MEMORY_CAP, MEMORY_CAP, capped, start_within};
use crate::formats::{framed, registry};
use crate::round_trip::varint;
use crate::scene::{SQLITE, Scene};

/// The URL of a server whose answers have no end.
fn endless_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok);
            head.take_while(|line| !line.is_empty()).for_each(drop);
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n");
            while stream.write_all(&[b' '; 1 << 16]).is_ok() {}
        }
    });
    url
}

#[test]
fn a_registry_s_schema_that_is_too_large_or_has_too_many_references() {
    let references: Vec<_> = (0..5000)
        .map(|number| json!({"name": format!("r{number}"), "subject": "s", "version": 1}))
        .collect();
    let (address, _) = registry(json!({
        "/schemas/ids/1": {"schema": "\"int\"", "references": references},
        "/subjects/s/versions/1": {"schema": "\"int\""},
    }));
    for (url, cause) in [
        (
            format!("http://ada:s3cret@{address}"),
            "references than the limit of 200",
        ),
        (endless_server(), "limit of 8 MiB"),
    ] {
        let scene = Scene::new(1);
        scene.pipeline(
            "",
            SQLITE,
            &format!("format: {{kind: avro, registry: '{url}'}}"),
        );
        scene.send([framed(1, b"\x02")]);
        capped(&scene, "preview p.yaml").expect(1).says(cause);
    }
}

#[test]
fn a_catalog_s_answer_that_is_too_large() {
    let (scene, url) = (Scene::new(1), endless_server());
    let s3 = format!("{{endpoint: '{url}', region: r, access_key: a, secret_key: s}}");
    let sink = format!("kind: iceberg, catalog: {{url: '{url}'}}, table: n.t, s3: {s3}");
    scene.pipeline("", &sink, "");
    start_within(HIGH_MEMORY_CAP, &scene, "run p.yaml").await_log("256 MiB");
}

/// The error code that a new member of a group gets for this subscription.
fn subscribe(address: &str, names: &[String], pattern: &str) -> i16 {
    let text = |text: &str| [&varint(text.len() as u64 + 1), text.as_bytes()].concat();
    // ConsumerGroupHeartbeat in version 1, from member `m` of group `g`.
    let mut request = b"\0\x44\0\x01\0\0\0\0\xff\xff\0\x02g\x02m\0\0\0\0\0\0\0\0\x10\0".to_vec();
    request.extend(varint(names.len() as u64 + 1));
    request.extend(names.iter().flat_map(|name| text(name)));
    request.extend(text(pattern));
    request.extend([0, 1, 0]);
    let mut stream = TcpStream::connect(address).unwrap();
    let length = (request.len() as u32).to_be_bytes();
    stream.write_all(&[&length, &request[..]].concat()).unwrap();
    let mut answer = [0; 15];
    stream.read_exact(&mut answer).unwrap();
    i16::from_be_bytes([answer[13], answer[14]])
}

#[test]
fn requests_that_pass_the_built_in_broker_s_limits() {
    let (scene, address) = (Scene::new(1), format!("127.0.0.1:{}", free_port()));
    let broker = start_within(
        MEMORY_CAP,
        &scene,
        &format!("broker --data b --listen {address}"),
    );
    broker.await_log("listening");
    let ask = |words: &str| capped(&scene, &format!("{words} --brokers {address}"));

    let too_large = i32::MAX.to_be_bytes().to_vec();
    // Metadata in version 1, with a million topics whose names are empty.
    let head = b"\0\x03\0\x01\0\0\0\0\xff\xff";
    let body = [head, &1_000_000_u32.to_be_bytes()[..], &vec![0; 2_000_000]].concat();
    let too_many_items = [&(body.len() as u32).to_be_bytes()[..], &body].concat();
    for request in [too_large, too_many_items] {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(&request).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0, "it was answered");
    }

    let (invalid_request, invalid_pattern) = (42, 128);
    let names: Vec<_> = (0..50_000).map(|n| format!("{n:0249}")).collect();
    assert_eq!(subscribe(&address, &names, ""), invalid_request);
    let too_deep = "(".repeat(4000) + &")".repeat(4000);
    for pattern in [&"x".repeat(30_000), &too_deep, "((x{1000}){1000}){1000}"] {
        assert_eq!(subscribe(&address, &[], pattern), invalid_pattern);
    }
    assert_eq!(subscribe(&address, &[], "t.*"), 0);

    ask("topic create t --partitions 99999")
        .expect(2)
        .says("10000");
    ask("topic create t --partitions 1").expect(0);
    // Compressed, it is well within `max.message.bytes`.
    fs::write(scene.path("large"), vec![b'x'; 100 << 20]).unwrap();
    let mut kcat = Command::new("kcat");
    kcat.args(["-P", "-b", &address, "-t", "t", "-z", "zstd"])
        .args(["-X", "message.max.bytes=200000000"])
        .arg(scene.path("large"));
    Process::start(&mut kcat).wait().expect(1).says("too large");

    fs::write(scene.path("small"), "still served\n").unwrap();
    ask("produce t small").expect(0);
    assert_eq!(ask("consume t --until-end").stdout, "still served\n");
    broker.terminate();
}
