//! Kafka Connect's connectors. The interop suite runs them beside Connect itself.

use std::fs;

use offtake_testkit::{Exit, Login, unique};
use serde_json::{Value, json};

use crate::scene::Scene;

const JSON_CONVERTER: &str = "org.apache.kafka.connect.json.JsonConverter";
const CONFLUENT: &str = "io.confluent.connect.jdbc.JdbcSinkConnector";
const TRANSFORMS: &str = "org.apache.kafka.connect.transforms";

/// Writes the connector as the REST API gives it, with one `key=value` on each line of `settings`.
/// Returns the flag for its worker.
pub fn write_connector(scene: &Scene<'_>, settings: &str) -> String {
    let pairs = settings
        .lines()
        .filter_map(|line| line.trim().split_once('='));
    let mut config: serde_json::Map<_, _> = pairs
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    config.insert("topics".into(), "$TOPIC".into());
    scene.file(&format!(
        "{:#}",
        json!({"name": "$TOPIC", "config": config, "tasks": []})
    ));
    let worker = format!(
        "bootstrap.servers={}\ngroup.id=cluster\nkey.converter={JSON_CONVERTER}\nvalue.converter={JSON_CONVERTER}\n\
         config.providers=secrets\nconfig.providers.secrets.class=org.apache.kafka.common.config.provider.FileConfigProvider",
        scene.kafka.brokers
    );
    fs::write(scene.path("worker.properties"), worker).unwrap();
    format!(" --worker {}", scene.path("worker.properties").display())
}

/// The password comes from a config provider.
fn connection(scene: &Scene<'_>) -> String {
    let (
        db,
        Login {
            host,
            user,
            password,
        },
    ) = (scene.db(), &scene.db().login);
    fs::write(scene.path("secrets.properties"), format!("db = {password}")).unwrap();
    format!(
        "connection.url=jdbc:postgresql://{host}:{}/{}?user={user}\nconnection.password=${{secrets:secrets.properties:db}}",
        db.port, db.name
    )
}

/// With a schema, in which numbers are `int32`.
pub fn enveloped(payload: Value) -> String {
    fn schema(name: &str, value: &Value) -> Value {
        let fields: Vec<_> = value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, it)| schema(name, it))
            .collect();
        match value {
            Value::Object(_) => {
                json!({"field": name, "type": "struct", "fields": fields, "optional": true})
            }
            Value::Number(_) => json!({"field": name, "type": "int32"}),
            _ => json!({"field": name, "type": "string", "optional": true}),
        }
    }
    json!({"schema": schema("", &payload), "payload": payload}).to_string()
}

fn send(scene: &Scene<'_>, id: i32, value: Option<Value>) {
    let (key, value) = (enveloped(json!({"id": id})), value.map(enveloped));
    let value = value.as_ref().map(String::as_bytes);
    scene
        .producer
        .send_whole(&scene.topic, 0, Some(key.as_bytes()), value, None);
    scene.producer.flush();
}

#[track_caller]
pub fn load(scene: &Scene<'_>, worker: &str) -> Exit {
    scene.run(&format!("run --until-end{worker}")).expect(0)
}

#[test]
fn a_connector_goes_on_where_connect_stopped_and_leaves_the_group_where_it_stops() {
    let scene = Scene::new(1);
    let settings = format!(
        "connector.class={CONFLUENT}\n{}\nauto.create=true\nauto.evolve=true
         insert.mode=upsert\npk.mode=record_key\npk.fields=id\ndelete.enabled=true
         transforms=route,fields,add
         transforms.route.type={TRANSFORMS}.RegexRouter
         transforms.route.regex=(topic).*
         transforms.route.replacement=Shop.$1s
         transforms.fields.type={TRANSFORMS}.ReplaceField$Value
         transforms.fields.renames=item:Title,remark:note
         transforms.fields.exclude=note
         transforms.add.type={TRANSFORMS}.InsertField$Value
         transforms.add.static.field=origin
         transforms.add.static.value=007
         transforms.add.offset.field=place",
        connection(&scene)
    );
    let (worker, group) = (
        write_connector(&scene, &settings),
        format!("connect-{}", scene.topic),
    );
    scene.sql(r#"CREATE SCHEMA "Shop""#);
    for id in 0..4 {
        send(
            &scene,
            id,
            Some(json!({"id": 99, "item": format!("i{id}"), "note": "dropped", "remark": "r"})),
        );
    }
    scene.kafka.commit_offsets(&group, &scene.topic, &[2]);
    load(&scene, &worker);
    let rows = || scene.sql(r#"SELECT to_jsonb(t)::text FROM "Shop".topics t ORDER BY id"#);
    let last = r#"{"id": 3, "note": "r", "Title": "i3", "place": 3, "origin": "007"}"#;
    assert_eq!(
        rows(),
        [
            r#"{"id": 2, "note": "r", "Title": "i2", "place": 2, "origin": "007"}"#,
            last
        ]
    );
    assert_eq!(scene.kafka.committed_offsets(&group, &scene.topic, 1), [4]);

    scene.adopt_import(&worker);
    let file = scene.read("p.yaml");
    assert!(
        file.contains("secrets.properties:db}") && !file.contains("process:"),
        "{file}"
    );
    send(&scene, 2, None);
    scene.load();
    assert_eq!(rows(), [last]);
}

#[test]
fn debeziums_sink_takes_change_events_and_plain_records_alike() {
    let upsert = "insert.mode=upsert\nprimary.key.mode=record_key";
    for (settings, table, wanted) in [
        (
            format!("{upsert}\ndelete.enabled=true"),
            "t",
            &["2 plain"][..],
        ),
        (upsert.to_owned(), "t", &["1 new", "2 plain"]),
        (String::new(), "t", &["1 new", "1 old", "2 plain"]),
        (
            format!("{upsert}\ncollection.name.format=${{source.table}}\nerrors.tolerance=all"),
            "items",
            &["1 new"],
        ),
    ] {
        let scene = Scene::new(1);
        let settings = format!(
            "connector.class=io.debezium.connector.jdbc.JdbcSinkConnector\n{}
             schema.evolution=basic\ncollection.name.format=T\n{settings}",
            connection(&scene)
        );
        let worker = write_connector(&scene, &settings);
        let event = |op, side: &str, name| {
            Some(json!({"op": op, side: {"id": 1, "Name": name}, "source": {"table": "items"}}))
        };
        send(&scene, 1, event("c", "after", "old"));
        send(&scene, 1, event("u", "after", "new"));
        send(&scene, 2, Some(json!({"id": 2, "Name": "plain"})));
        send(&scene, 1, event("d", "before", "new"));
        send(&scene, 1, None);
        load(&scene, &worker);
        let rows = scene.sql(&format!("SELECT id || ' ' || name FROM {table} ORDER BY 1"));
        assert_eq!(rows, wanted, "{settings}");
    }
}

#[test]
fn without_tolerance_a_run_stops_where_connect_would_and_with_it_the_topic_gets_the_record() {
    let scene = Scene::new(1);
    let settings = format!(
        "connector.class={CONFLUENT}\nconnection.url=jdbc:sqlite:out.db\ntable.name.format=t"
    );
    let worker = write_connector(&scene, &settings);
    let run = || scene.run(&format!("run --until-end{worker}"));
    for value in [
        json!({"id": 1}),
        json!({"id": 2, "unknown": "x"}),
        json!({"id": 3}),
    ] {
        send(&scene, 0, Some(value));
    }
    run().expect(2).says("`create` is off");
    scene.sqlite("CREATE TABLE t (id int)");
    run().expect(1).says("`unknown` has no column");
    assert_eq!(scene.sqlite("SELECT id FROM t"), ["1"]);

    let dead = unique("dead");
    scene.kafka.create_topic(&dead, 1, &[]);
    write_connector(
        &scene,
        &format!("{settings}\nerrors.tolerance=all\nerrors.deadletterqueue.topic.name={dead}"),
    );
    let loaded = run().expect(0);
    assert!(!loaded.stderr.contains("joins no group"), "{loaded:?}");
    assert_eq!(scene.sqlite("SELECT id FROM t"), ["1", "3"]);
    assert_eq!(scene.kafka.offsets_held(&dead, 0).len(), 1);
    let group = format!("connect-{}", scene.topic);
    assert_eq!(scene.kafka.committed_offsets(&group, &scene.topic, 1), [3]);
}

#[test]
fn a_router_by_time_gives_each_day_its_table() {
    let scene = Scene::new(1);
    let settings = format!(
        "connector.class={CONFLUENT}\n{}\nauto.create=true\ntransforms=day
         transforms.day.type={TRANSFORMS}.TimestampRouter
         transforms.day.topic.format=day_${{timestamp}}",
        connection(&scene)
    );
    let worker = write_connector(&scene, &settings);
    let value = enveloped(json!({"id": 1}));
    scene.producer.send_whole(
        &scene.topic,
        0,
        None,
        Some(value.as_bytes()),
        Some(1_772_409_600_000),
    );
    scene.producer.flush();
    load(&scene, &worker);
    assert_eq!(
        scene.sql("SELECT to_jsonb(t)::text FROM day_20260302 t"),
        [r#"{"id": 1}"#]
    );
}

#[test]
fn the_file_sink_appends_after_what_connect_has_written() {
    let scene = Scene::new(1);
    let settings = "connector.class=FileStreamSink\nfile=out.txt\nvalue.converter=org.apache.kafka.connect.storage.StringConverter";
    let worker = write_connector(&scene, settings);
    scene.send(["one", "two \"2\""]);
    fs::write(scene.path("out.txt"), "one\n").unwrap();
    let group = format!("connect-{}", scene.topic);
    scene.kafka.commit_offsets(&group, &scene.topic, &[1]);
    let loaded = load(&scene, &worker);
    assert!(!loaded.stderr.contains("joins no group"), "{loaded:?}");
    assert_eq!(scene.read("out.txt"), "one\ntwo \"2\"\n");
    assert_eq!(scene.kafka.committed_offsets(&group, &scene.topic, 1), [2]);
}
