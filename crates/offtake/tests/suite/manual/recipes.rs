//! Each recipe, from its own text, against real servers.

use std::fs;

use offtake_testkit::lake::{ACCESS_KEY, SECRET_KEY};
use offtake_testkit::{Kafka, Lake};
use serde_json::json;

use super::pages::{page, pages};
use super::walkthrough::Walkthrough;
use crate::from_connect::enveloped;
use crate::scene::{Scene, json, repository};

/// `produce` creates a missing topic, so the recipes' topics need no setting up.
fn with_database(scene: &Scene<'_>) -> Walkthrough {
    let db = scene.db();
    let jdbc = format!(
        "jdbc:postgresql://{}:{}/{}?user={}",
        db.login.host, db.port, db.name, db.login.user
    );
    let addresses = vec![
        ("localhost:9092", scene.kafka.brokers.clone()),
        ("jdbc:postgresql://localhost/shop", jdbc),
        ("postgres://localhost/shop", db.url()),
        ("postgres://localhost/copy", db.url()),
    ];
    Walkthrough::new(addresses, &[])
}

fn with_lake() -> Walkthrough {
    let lake = Lake::shared();
    let addresses = vec![
        ("localhost:9092", Kafka::shared().brokers.clone()),
        ("http://localhost:9000", lake.store.url()),
        ("http://localhost:8181", lake.catalog().url()),
    ];
    let variables = [
        ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
        ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
        ("AWS_ENDPOINT_URL_S3", &lake.store.url()),
    ];
    Walkthrough::new(addresses, &variables)
}

#[test]
fn every_recipe_has_a_test() {
    let tests = [
        include_str!("recipes.rs"),
        include_str!("systemd.rs"),
        include_str!("kubernetes.rs"),
    ]
    .concat();
    for (name, _) in pages() {
        assert!(
            !name.starts_with("recipes/") || tests.contains(&format!("page(\"{name}\")")),
            "{name}"
        );
    }
}

#[test]
fn events_land_in_a_table_of_ones_own() {
    let scene = Scene::new(1);
    with_database(&scene).follow(&page("recipes/own-table"));
    assert_eq!(
        scene.sql(
            "SELECT id, customer_id, placed_at AT TIME ZONE 'UTC', total, status, kafka_offset \
             FROM orders ORDER BY id"
        ),
        [
            "1|7|2026-03-02 09:14:05|34.90|new|0",
            "2|8|2026-03-02 09:20:41|18.75|paid|2",
            "3|7|2026-03-02 10:02:17|-8.50|new|3"
        ]
    );
    assert_eq!(scene.db().count("offtake_dead_letters"), 0);
}

#[test]
fn recorded_events_of_debezium_make_a_mirror() {
    let scene = Scene::new(1);
    let mut reader = with_database(&scene);
    for name in ["customers.jsonl", "orders.jsonl"] {
        let recorded = repository("examples/debezium").join(name);
        fs::copy(recorded, reader.path(name)).unwrap();
    }
    reader.follow(&page("recipes/debezium-mirror"));
    assert_eq!(scene.sql("SELECT * FROM customers"), ["1|Amara O."]);
    assert_eq!(
        scene.sql(
            "SELECT id, customer_id, total, placed_at AT TIME ZONE 'UTC', note IS NULL FROM \
             orders ORDER BY id"
        ),
        [
            "1|1|34.90|2026-03-02 09:14:05|t",
            "2|1|6.25|2026-03-02 09:20:41|f"
        ]
    );
}

#[test]
fn an_archive_holds_whole_records_that_can_be_sent_again() {
    let mut reader = with_lake();
    reader.follow(&page("recipes/s3-archive"));
    let archived = Lake::shared().lines("s3://lake/archive/clicks");
    // The page's advice on lifecycle rules rests on this.
    assert_eq!(
        Lake::shared().python("print(*objects('archive/.offtake-clicks'))"),
        ["archive/.offtake-clicks-archive~checkpoint.json"]
    );
    let sent = fs::read_to_string(reader.path("clicks.txt")).unwrap();
    assert_eq!(archived.len(), 2);
    for (offset, (line, value)) in archived.iter().zip(sent.lines()).enumerate() {
        let record = json(line);
        assert_eq!(record["offset"], offset);
        assert_eq!(record["value"], value);
    }

    fs::write(reader.path("day.jsonl"), archived.join("\n")).unwrap();
    let flags = format!("--quiet --brokers {}", Kafka::shared().brokers);
    reader.expect(
        &format!("offtake produce clicks-again day.jsonl --json {flags}"),
        "",
    );
    reader.expect(
        &format!("offtake consume clicks-again --until-end {flags}"),
        &sent,
    );
}

#[test]
fn an_iceberg_table_gets_its_rows_types_and_partitions() {
    with_lake().follow(&page("recipes/iceberg"));
    let read = Lake::shared().python(
        "table = catalog().load_table('plant.readings')
show(table.scan().to_arrow().sort_by('sensor').select(['sensor', 'celsius', 'ts', 'room']))
print(table.schema().find_type('celsius'), len(table_files('plant.readings')))",
    );
    assert_eq!(
        read,
        [
            r#"{"sensor":1,"celsius":21.5,"ts":"2026-03-02T09:14:05+00:00","room":null}"#,
            r#"{"sensor":2,"celsius":19.25,"ts":"2026-03-03T09:14:05+00:00","room":"cellar"}"#,
            "decimal(5, 2) 2"
        ]
    );
}

#[test]
fn a_connector_is_taken_over_where_it_stopped_and_can_go_on_later() {
    let scene = Scene::new(1);
    scene.kafka.create_topic("payments", 1, &[]);
    for id in 1..=3 {
        let value = enveloped(json!({"id": id}));
        scene.producer.send("payments", 0, value);
    }
    scene.producer.flush();
    // What the stopped connector has left.
    scene.sql("CREATE TABLE payments (id int); INSERT INTO payments VALUES (1), (2)");
    let group = "connect-payments";
    scene.kafka.commit_offsets(group, "payments", &[2]);

    with_database(&scene).follow(&page("recipes/leaving-connect"));
    assert_eq!(
        scene.sql("SELECT id FROM payments ORDER BY id"),
        ["1", "2", "3"]
    );
    assert_eq!(scene.kafka.committed_offsets(group, "payments", 1), [3]);
}
