//! Kafka Connect's sinks for S3 and Iceberg, imported.

use offtake_testkit::Lake;
use offtake_testkit::lake::{ACCESS_KEY, SECRET_KEY};
use serde_json::json;

use super::{Kind, Site};
use crate::formats::{framed, registry};
use crate::from_connect::{enveloped, load, write_connector};

/// Connect has loaded the first of three records. The last is from the first hour of 2026-03-02.
fn take_over(site: &Site, settings: &str) {
    let worker = write_connector(site, settings);
    for (id, kind) in [(0, "a"), (1, "a"), (2, "b/c")] {
        let (value, time) = (
            enveloped(json!({"id": id, "kind": kind})),
            1_772_409_599_998 + id,
        );
        site.producer
            .send_whole(&site.topic, 0, None, Some(value.as_bytes()), Some(time));
    }
    site.producer.flush();
    let group = format!("connect-{}", site.topic);
    site.kafka.commit_offsets(&group, &site.topic, &[1]);
    load(site, &worker);
    assert_eq!(site.kafka.committed_offsets(&group, &site.topic, 1), [3]);
}

fn s3_sink(site: &Site) -> String {
    format!(
        "connector.class=io.confluent.connect.s3.S3SinkConnector\ns3.bucket.name=lake\ntopics.dir=
         store.url={}\naws.access.key.id={ACCESS_KEY}\naws.secret.access.key={SECRET_KEY}",
        site.store.url
    )
}

#[test]
fn the_s3_sink_writes_avro_as_json_with_bytes_in_base64() {
    let schema = r#"{"type": "record", "name": "r", "fields": [{"name": "id", "type": "int"}, {"name": "raw", "type": "bytes"}]}"#;
    let (address, _) = registry(json!({"/schemas/ids/1": {"schema": schema}}));
    let site = Site::new(Kind::Bucket, 1, "");
    let settings = format!(
        "{}\nformat.class=JsonFormat\nvalue.converter=io.confluent.connect.avro.AvroConverter
         value.converter.schema.registry.url=http://{address}
         value.converter.basic.auth.credentials.source=USER_INFO\nvalue.converter.basic.auth.user.info=ada:s3cret",
        s3_sink(&site)
    );
    let worker = write_connector(&site, &settings);
    site.send([framed(1, b"\x04\x04\x00\xff")]);
    load(&site, &worker);
    let rows = Lake::shared().lines(&site.place());
    let rows: Vec<_> = rows.iter().map(|row| crate::scene::json(row)).collect();
    assert_eq!(rows, [json!({"id": 2, "raw": "AP8="})]);
}

#[test]
fn the_s3_sinks_folders_are_kept() {
    let hourly = "partitioner.class=HourlyPartitioner\ntimestamp.extractor=Record\ntimezone=America/New_York";
    for (format, partitioner, folders) in [
        ("JsonFormat", "", &["partition=0"][..]),
        (
            "JsonFormat",
            "partitioner.class=FieldPartitioner\npartition.field.name=kind",
            &["kind=a", "kind=b%2Fc"],
        ),
        (
            "ParquetFormat",
            hourly,
            &[
                "year=2026/month=03/day=01/hour=18",
                "year=2026/month=03/day=01/hour=19",
            ],
        ),
    ] {
        let site = Site::new(Kind::Bucket, 1, "");
        let settings = format!("{}\nformat.class={format}\n{partitioner}", s3_sink(&site));
        take_over(&site, &settings);
        let folder =
            |file: &String| file[site.place().len() + 1..file.rfind('/').unwrap()].to_owned();
        let mut found: Vec<_> = site.files().iter().map(folder).collect();
        found.sort();
        assert_eq!(found, folders);
        let mut rows = Lake::shared().lines(&site.place());
        rows.sort();
        let rows: Vec<_> = rows.iter().map(|row| crate::scene::json(row)).collect();
        assert_eq!(
            rows,
            [
                json!({"id": 1, "kind": "a"}),
                json!({"id": 2, "kind": "b/c"})
            ]
        );
    }
}

#[test]
fn icebergs_sink_goes_on_from_its_group() {
    let site = Site::new(Kind::Iceberg, 1, "");
    let settings = format!(
        "connector.class=org.apache.iceberg.connect.IcebergSinkConnector\niceberg.tables={}
         iceberg.tables.default-partition-by=bucket(id, 2)
         iceberg.catalog.type=rest\niceberg.catalog.uri={}\niceberg.catalog.s3.endpoint={}
         iceberg.catalog.s3.access-key-id={ACCESS_KEY}\niceberg.catalog.s3.secret-access-key={SECRET_KEY}
         transforms=drop\ntransforms.drop.exclude=kind
         transforms.drop.type=org.apache.kafka.connect.transforms.ReplaceField$Value",
        site.place(),
        site.catalog.url,
        site.store.url
    );
    take_over(&site, &settings);
    let rows: Vec<_> = site
        .rows()
        .iter()
        .map(|row| crate::scene::json(row))
        .collect();
    assert_eq!(rows, [json!({"id": 1}), json!({"id": 2})]);
}
