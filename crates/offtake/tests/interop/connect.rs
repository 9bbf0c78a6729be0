//! Kafka Connect with Debezium, and the wait for a mirror to catch up.

use std::fs;
use std::time::{Duration, Instant};

use offtake_testkit::{Kafka, PATIENCE, Server, free_port, tool};

use crate::scene::Scene;

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";

/// A connector's properties for `converter` on both keys and values.
fn converters(converter: &str, properties: &[&str]) -> String {
    let side = |side: &str| {
        let lines = properties
            .iter()
            .map(|line| format!("{side}.converter.{line}\n"));
        format!(
            "{side}.converter={converter}\n{}",
            lines.collect::<String>()
        )
    };
    side("key") + &side("value")
}

/// Left alone, the converter would put a column's default in the place of each NULL.
pub fn as_json(has_schemas: bool) -> String {
    converters(
        JSON,
        &[
            &format!("schemas.enable={has_schemas}"),
            "replace.null.with.default=false",
        ],
    )
}

/// In Confluent's wire format, through the registry at `port`.
pub fn as_avro(port: u16) -> String {
    let properties = [
        &format!("apicurio.registry.url=http://127.0.0.1:{port}/apis/registry/v2"),
        "apicurio.registry.auto-register=true",
        "apicurio.registry.as-confluent=true",
        "apicurio.registry.use-id=contentId",
        "apicurio.registry.headers.enabled=false",
    ];
    converters(
        "io.apicurio.registry.utils.converter.AvroConverter",
        &properties,
    ) + "schema.name.adjustment.mode=avro\n"
}

pub fn flattened() -> String {
    as_json(true)
        + "transforms=unwrap\ntransforms.unwrap.type=io.debezium.transforms.ExtractNewRecordState\n\
           transforms.unwrap.delete.tombstone.handling.mode=rewrite\ntransforms.unwrap.add.fields=op\n\
           transforms.unwrap.replace.null.with.default=false\n"
}

/// For a connector named `name`, which is also its topics' prefix.
pub fn of_postgres(name: &str, port: u16, database: &str) -> String {
    format!(
        "connector.class=io.debezium.connector.postgresql.PostgresConnector\nplugin.name=pgoutput\n\
         database.hostname=127.0.0.1\ndatabase.port={port}\ndatabase.user=postgres\ndatabase.dbname={database}\n\
         slot.name={name}\npublication.name={name}\n"
    )
}

/// Each connector is its name and its properties. A topic has two partitions, unless its name ends
/// in `truncated`.
pub fn start_connect(scene: &Scene<'_>, connectors: &[(&str, String)]) -> Server {
    let worker = format!(
        "bootstrap.servers={}\nlisteners=http://127.0.0.1:{}\nplugin.path={},{}\nplugin.discovery=only_scan\n\
         offset.storage.file.filename={}\nkey.converter={JSON}\nvalue.converter={JSON}\n",
        scene.kafka.brokers,
        free_port(),
        tool("debezium").display(),
        tool("connect-plugins").display(),
        scene.path("connect.offsets").display()
    );
    fs::write(scene.path("worker"), worker).unwrap();
    let mut connect = Kafka::tool("org.apache.kafka.connect.cli.ConnectStandalone");
    connect.arg(scene.path("worker"));
    for (name, properties) in connectors {
        let text = format!(
            "name={name}\ntopic.prefix={name}\n{properties}\n\
             topic.creation.default.partitions=2\ntopic.creation.default.replication.factor=1\n\
             topic.creation.groups=one\ntopic.creation.one.include=.*truncated\ntopic.creation.one.partitions=1\n"
        );
        fs::write(scene.path(name), text).unwrap();
        connect.arg(scene.path(name));
    }
    Server::start(&connect, "KILL", &scene.path("connect.log"))
}

/// Waits until `differences` finds none.
#[track_caller]
pub fn await_no_difference(logs: impl Fn() -> String, differences: impl Fn() -> Vec<String>) {
    let began = Instant::now();
    loop {
        let found = differences();
        if found.is_empty() {
            return;
        }
        assert!(
            began.elapsed() < PATIENCE,
            "{}\n{}",
            logs(),
            found.join("\n")
        );
        std::thread::sleep(Duration::from_secs(2));
    }
}
