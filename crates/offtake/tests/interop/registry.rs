use std::net::TcpStream;
use std::process::Command;

use offtake_testkit::{Process, Server, free_port, tool, wait_until};

use crate::scene::{POSTGRES, Scene, offtake};

const TABLE: &str = "CREATE TABLE t (id bigint PRIMARY KEY, price numeric, at timestamptz, note text, blob bytea, address jsonb)";

pub fn start_registry(home: &Scene<'_>, port: u16) -> Server {
    let mut java = Command::new(std::env::var_os("JAVA_21").unwrap_or("java".into()));
    java.args([
        "-Xmx512m",
        "-XX:TieredStopAtLevel=1",
        "-Dquarkus.http.host=127.0.0.1",
        "-Dquarkus.management.host=127.0.0.1",
    ])
    .args([
        format!("-Dquarkus.http.port={port}"),
        format!("-Dquarkus.management.port={}", free_port()),
    ])
    .arg("-jar")
    .arg(tool("apicurio/quarkus-run.jar"));
    let registry = Server::start(&java, "KILL", &home.path("registry.log"));
    wait_until("Apicurio listens, which takes Java 21 or later", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    registry
}

#[test]
fn what_confluents_serializers_write_through_apicurio_lands_exactly() {
    let (home, port) = (Scene::new(1), free_port());
    let _registry = start_registry(&home, port);
    let url = format!("http://127.0.0.1:{port}/apis/ccompat/v7");

    for format in ["avro", "protobuf", "json-schema"] {
        let scene = Scene::with_table(1, TABLE);
        let mut writer = Command::new(tool("serializers").join("bin/python"));
        writer
            .arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/tests/interop/write.py"
            ))
            .current_dir(scene.path(""));
        Process::start(writer.args([format, &scene.kafka.brokers, &scene.topic, &url]))
            .wait()
            .expect(0);
        scene.send([b"\0\0\x0f\0\0\0"]);
        let reading = format!("{{kind: {format}, registry: '{url}'}}");
        scene.pipeline(
            "",
            &format!("{POSTGRES}, mode: upsert"),
            &format!("format: {reading}\nkey_format: {reading}"),
        );
        scene.run("check --connect").expect(0);
        scene.load();
        let expected = "SELECT n::bigint, (n - 500) * 0.33, timestamptz '2026-01-01' + n * interval '1.000001 s',
                          CASE WHEN n % 2 = 0 THEN 'é' || n END, '\\x00ff'::bytea, jsonb_build_object('city', 'c' || n)
                        FROM generate_series(1, 999) n";
        assert_eq!(
            scene.sql("SELECT * FROM t ORDER BY id"),
            scene.sql(expected),
            "{format}"
        );
        assert_eq!(
            scene.sql("SELECT error FROM offtake_dead_letters"),
            [format!(
                "the schema registry at {url} knows no schema 983040"
            )]
        );
        let mut init = offtake();
        let file = Process::start(init.args([
            "init",
            &scene.topic,
            "--brokers",
            &scene.kafka.brokers,
            "--registry",
            &url,
        ]))
        .wait();
        assert!(file.expect(0).stdout.contains(&format!("kind: {format}")));
    }
}
