//! What connectors come to, as text. The tests of the binary run them.

use std::collections::BTreeMap;

use offtake_config::{Diagnostic, Severity};

use super::chain::{Action, Condition, Source, Step};
use super::table_fields::TableFields;
use crate::span::Span;
use crate::{ConfigFormat, ImportContext, Imported};

const JDBC: &str = "name=n
    connector.class=io.confluent.connect.jdbc.JdbcSinkConnector
    topics=orders
    value.converter=$KAFKA.json.JsonConverter
    key.converter=$KAFKA.json.JsonConverter
    connection.url=jdbc:postgresql://db/shop";
const DEBEZIUM: &str = "connector.class=io.debezium.connector.jdbc.JdbcSinkConnector";
const S3: &str = "name=n
    connector.class=S3Sink
    topics=orders
    value.converter=$KAFKA.json.JsonConverter
    value.converter.schemas.enable=false
    s3.bucket.name=b
    format.class=io.confluent.connect.s3.format.json.JsonFormat";

fn import(text: &str) -> Result<Imported, Vec<Diagnostic>> {
    let parameters = [("bootstrap.servers".to_owned(), "k:1".to_owned())];
    let context = ImportContext {
        parameters: &parameters,
        ..ImportContext::default()
    };
    let text = text.replace("$KAFKA", "org.apache.kafka.connect");
    assert_eq!(ConfigFormat::of(&text), ConfigFormat::Connect, "{text}");
    super::import(&text, &context)
}

/// The pipeline file's keys on one line, or else the errors.
fn imported(text: &str) -> Result<String, Vec<String>> {
    match import(text) {
        Ok(imported) => {
            let lines = imported.text.lines().map(str::trim);
            Ok(lines
                .filter(|line| !line.starts_with('#'))
                .collect::<Vec<_>>()
                .join(" "))
        }
        Err(diagnostics) => {
            let errors = diagnostics
                .iter()
                .filter(|it| it.severity == Severity::Error);
            Err(errors.map(|it| it.render(false)).collect())
        }
    }
}

/// Each transform is its class and its settings, as in `Cast$Value spec=a:int8`.
fn with_transforms(connector: &str, transforms: &[&str]) -> String {
    let names: Vec<_> = (0..transforms.len())
        .map(|index| format!("t{index}"))
        .collect();
    let mut text = format!("{connector}\ntransforms={}\n", names.join(","));
    for (name, transform) in names.iter().zip(transforms) {
        let package = if transform.starts_with("io.") {
            ""
        } else {
            "$KAFKA.transforms."
        };
        for setting in format!("type={package}{transform}").split(' ') {
            text += &format!("transforms.{name}.{setting}\n");
        }
    }
    text
}

#[track_caller]
fn expect(text: &str, parts: &[&str]) {
    let file = imported(text).unwrap_or_else(|errors| panic!("{}", errors.concat()));
    for part in parts {
        match part.strip_prefix('!') {
            Some(unwanted) => assert!(!file.contains(unwanted), "`{unwanted}` is in {file}"),
            None => assert!(file.contains(part), "`{part}` is not in {file}"),
        }
    }
}

#[test]
fn every_form_of_a_connector_gives_the_same_pipeline() {
    let config = r#""connector.class": "FileStreamSink", "topics": "a, b", "file": "/out",
        "value.converter": "$KAFKA.storage.StringConverter", "tasks.max": 2, "errors.tolerance": null"#;
    let rest = format!(r#"{{"name": "n", "config": {{{config}}}, "tasks": [], "type": "sink"}}"#);
    let forms = [
        format!("{{\n\t\"name\": \"n\", {config}}}"),
        rest.clone(),
        format!("[{rest}]"),
        format!(r#"{{"n": {{"info": {rest}, "status": {{"name": "n"}}}}}}"#),
        "! A comment\r\nname : n \r\nconnector.class FileStreamSinkConnector\r\ntopics=a,\\\r\n   b\r\n\
         file=/\\u006fut\r\nvalue.converter=org.apache.kafka.connect.storage.StringConverter\r\n"
            .into(),
        "kind: Secret\n---\napiVersion: kafka.strimzi.io/v1beta2\nkind: KafkaConnector\nmetadata: {name: n}\n\
         spec:\n  class: FileStreamSink\n  config: {topics: [a, b], file: /out}\n---\nkind: KafkaConnect\n\
         spec: {bootstrapServers: other, config: {value.converter: String}}"
            .into(),
    ];
    for form in forms {
        assert_eq!(
            imported(&form).as_deref(),
            Ok(
                "name: n source: brokers: 'k:1' topics: [a, b] group: connect-n isolation: \
                read_uncommitted format: text sink: kind: file path: /out on_error: stop"
            ),
            "{form}"
        );
    }
}

#[test]
fn a_comment_does_not_decide_the_form_of_a_file() {
    for mark in ["#", "  !"] {
        let comment = format!("{mark} In JSON: \"connector.class\": \"...\"\n");
        expect(&format!("{comment}{JDBC}"), &["kind: postgres"]);
    }
    assert!(!super::has_connector(
        "# Was \"connector.class\": x\nname: n"
    ));
}

#[test]
fn a_chain_that_routes_renames_drops_and_adds_needs_no_step() {
    let chain = [
        "io.debezium.transforms.ExtractNewRecordState add.fields=op,source.lsn:at",
        r"RegexRouter regex=(?<all>o(.*))s replacement=${all}_$2\\$0",
        "ReplaceField$Value renames=a:b,b:a,__op:op exclude=note",
        "InsertField$Value static.field=shop! static.value=007 topic.field=t offset.field=o",
    ];
    expect(
        &with_transforms(JDBC, &chain),
        &[
            "!process",
            "rename: - from: '(?<all>o(.*))s' to: '{1}_{2}$0'",
            "rename: a: b b: a exclude: [note]",
            "op: $event.op __at: $event.source.lsn t: value: order_rder$0 o: $offset shop: value: 007",
            "plain_records: true deletes: skip",
        ],
    );
    let under_a_predicate = format!(
        "{}predicates=p\npredicates.p.type=$KAFKA.transforms.predicates.HasHeaderKey\npredicates.p.name=h",
        with_transforms(
            JDBC,
            &["ReplaceField$Value exclude=a predicate=p negate=true"]
        )
    );
    expect(
        &under_a_predicate,
        &["process: - drop: [a] unless: header: h"],
    );
}

/// A table's keys, applied to a record, against the steps that they stand for.
#[test]
fn a_tables_keys_leave_the_fields_that_the_steps_would() {
    let mut random = fastrand::Rng::with_seed(21);
    let mut compared = 0;
    for _ in 0..3000 {
        let mut names = |count| {
            let chosen = random.choose_multiple(["a", "b", "c", "d", "e", "f"], count);
            let mut chosen: Vec<_> = chosen.into_iter().map(str::to_owned).collect();
            random.shuffle(&mut chosen);
            (chosen, random.u8(..4))
        };
        let record = names(3).0;
        let mut fields: BTreeMap<_, _> = record.iter().map(|it| (it.clone(), it.clone())).collect();
        let (mut steps, mut is_valid) = (Vec::new(), true);
        for _ in 0..3 {
            let ((old, kind), (new, _), (kept, _)) = (names(2), names(2), names(4));
            let action = match kind {
                0 => {
                    fields.remove(&old[0]);
                    Action::Drop(old[..1].into())
                }
                1 => {
                    fields.retain(|name, _| kept.contains(name));
                    Action::Keep(kept)
                }
                2 => {
                    is_valid &= fields.insert(new[0].clone(), "added".into()).is_none();
                    Action::Add(vec![(new[0].clone(), Source::Constant("added".into()))])
                }
                _ => {
                    let renames: Vec<_> = old.into_iter().zip(new).collect();
                    let count = fields.len();
                    let renamed = |(name, value): (String, String)| {
                        let rename = renames.iter().find(|(old, _)| *old == name);
                        (rename.map_or(name, |(_, new)| new.clone()), value)
                    };
                    fields = fields.into_iter().map(renamed).collect();
                    is_valid &= fields.len() == count;
                    Action::Rename(renames)
                }
            };
            let (condition, span) = (Condition::Always, Span::default());
            steps.push(Step {
                action,
                condition,
                span,
            });
        }
        if let Some(table) = TableFields::of_steps(&steps).filter(|_| is_valid) {
            compared += 1;
            let wanted: Vec<_> = fields.into_iter().collect();
            let keys = table.clone().into_keys(str::to_owned).render().text;
            assert_eq!(table.row_of(&record), wanted, "{record:?} under {keys}");
        }
    }
    assert!(compared > 500, "{compared}");
}

#[test]
fn the_key_is_followed_through_the_chain() {
    let upsert = format!("{JDBC}\ninsert.mode=upsert\npk.mode=record_key\npk.fields=id");
    let cases: [(&[&str], &[&str]); 7] = [
        (
            &["ReplaceField$Key renames=code:id"],
            &["columns: id: $key.code"],
        ),
        (
            &[
                "ReplaceField$Key renames=code:c",
                "ExtractField$Key field=c",
            ],
            &["columns: id: $key.code"],
        ),
        (
            &["HoistField$Key field=id"],
            &["key: [id] exclude: [id]", "!columns"],
        ),
        (
            &[],
            &[
                "key_format: json",
                "key: [id] exclude: [id]",
                "on_tombstone: reject",
            ],
        ),
        (
            &["ExtractField$Key field=code"],
            &["columns: id: $key.code"],
        ),
        (
            &["ValueToKey fields=id"],
            &["key: [id]", "!key_format", "!exclude", "!process"],
        ),
        (
            &["ValueToKey fields=id", "MaskField$Value fields=id"],
            &[
                "- add: _key_id: .id - mask:",
                "exclude: [_key_id, id] columns: id: ._key_id",
            ],
        ),
    ];
    for (transforms, parts) in cases {
        expect(&with_transforms(&upsert, transforms), parts);
    }
    // Rows would fall together if a masked field were taken for the key's.
    let unnamed = upsert.replace("pk.fields=id", "");
    expect(&unnamed, &["!prefer_key"]);
    for transform in [
        "MaskField$Value fields=id",
        "ReplaceField$Value renames=a:id",
    ] {
        expect(
            &with_transforms(&unnamed, &[transform]),
            &["prefer_key: true"],
        );
    }
    // It matters only where the key is stored.
    expect(&with_transforms(JDBC, &["Cast$Key spec=int8"]), &["!key"]);
    let errors = imported(&with_transforms(&upsert, &["Cast$Key spec=int8"])).unwrap_err();
    assert!(
        errors.concat().contains("`t0` changes the primary key"),
        "{errors:?}"
    );
}

#[test]
fn settings_become_keys() {
    let time_based = "partitioner.class=a.TimeBasedPartitioner\npartition.duration.ms=600000";
    let cases: [(&str, &str, &[&str]); 11] = [
        (
            JDBC,
            "topics=a.B\ntable.name.format=db.s.x_${topic}",
            &["table: 's.x_{topic}' topic_dots: schema"],
        ),
        (
            JDBC,
            "pk.mode=kafka",
            &["primary_key: [__connect_topic, __connect_partition, __connect_offset]"],
        ),
        (
            JDBC,
            "auto.create=TRUE\nerrors.tolerance=all\nerrors.deadletterqueue.topic.name=d",
            &["!create", "dead_letters: topic: d"],
        ),
        (
            JDBC,
            "connection.password=${file:/s.properties:pw}${a}\nconnection.user=${env:U}\nconnection.sslmode=require",
            &["shop?sslmode=require' user: '${U}' password: '${properties:/s.properties:pw}$${a}'"],
        ),
        (
            JDBC,
            "consumer.override.group.id=g\nconsumer.override.isolation.level=read_committed\n\
             consumer.override.sasl.jaas.config=x\nconsumer.override.max.poll.records=1",
            &["group: g properties: sasl.jaas.config: x format"],
        ),
        (
            JDBC,
            "value.converter=io.confluent.connect.avro.AvroConverter\nvalue.converter.schema.registry.url=http://r\n\
             value.converter.basic.auth.credentials.source=USER_INFO\nvalue.converter.basic.auth.user.info=${env:U}:p:w",
            &["kind: avro registry: url: 'http://r' username: '${U}' password: 'p:w'"],
        ),
        (
            JDBC,
            &format!(
                "{DEBEZIUM}\ntopics=a.b,c\ncollection.name.format=S.${{topic}}\nfield.exclude.list=x,c:y"
            ),
            &[
                "table: 's.{topic}' topic_dots: underscore lower_case: true",
                "overrides: c: exclude: [x, y]",
            ],
        ),
        (
            S3,
            "",
            &[
                "path: 's3://b/topics/{topic}/partition={partition}' encoding: jsonl on_tombstone: reject",
            ],
        ),
        (
            S3,
            "topics.dir=\npartitioner.class=FieldPartitioner\npartition.field.name=a,b",
            &["'s3://b/{topic}/a={.a}/b={.b}'"],
        ),
        (
            S3,
            &format!(
                "{time_based}\npath.format='dt'=YYYY-MM-dd/HH\ntimezone=Asia/Tokyo\ntimestamp.extractor=RecordField\ntimestamp.field=a.b"
            ),
            &["{topic}/dt={date}/{hour}' time_field: from: .a.b epoch: ms timezone: Asia/Tokyo"],
        ),
        (
            "name=n\nconnector.class=io.tabular.iceberg.connect.IcebergSinkConnector\ntopics=t\nvalue.converter=Json",
            "iceberg.tables=a.b\niceberg.catalog.type=rest\niceberg.catalog.uri=http://c\n\
             iceberg.tables.upsert-mode-enabled=false\niceberg.tables.default-partition-by=days(ts),bucket(id, 16)",
            &[
                "group: cg-control-n",
                "partition_by: ['day(ts)', 'bucket(16, id)']",
            ],
        ),
    ];
    for (connector, settings, parts) in cases {
        expect(&format!("{connector}\n{settings}"), parts);
    }
}

#[test]
fn all_that_cannot_be_honoured_is_named_at_once_and_no_secret_is_shown() {
    let settings = "name=\nconnection.url=jdbc:mysql://db/shop?password=hunter2\ndb.timezone=CET\n\
                    insert.mode=merge\nconnection.password=${vault:hunter2:x}\nvalue.converter=com.acme.AvroConverter";
    let transforms = [
        "io.confluent.connect.transforms.Drop$Value a=b",
        "TimestampConverter$Value target.type=Date format=yyyy-ww",
        "RegexRouter regex=(?=a)b replacement=c",
    ];
    let jdbc = with_transforms(&format!("{JDBC}\n{settings}"), &transforms);
    let s3 = format!(
        "{S3}\nformat.class=a.AvroFormat\ns3.ssea.name=aws:kms\npartitioner.class=TimeBasedPartitioner\n\
         path.format=dd/mm\ns3.credentials.provider.secret_access_key=hunter2"
    );
    let cases = [
        (
            jdbc,
            &[
                "`name`",
                "`mysql`",
                "db.timezone",
                "`merge`",
                "`vault`",
                "com.acme",
                "Drop$Value",
                "`ww`",
                "t2.regex",
            ][..],
        ),
        (
            s3,
            &[
                "AvroFormat",
                "s3.ssea.name",
                "`mm`",
                "`timezone`",
                "secret_access_key",
            ],
        ),
    ];
    for (text, names) in cases {
        let errors = imported(&text).unwrap_err();
        assert_eq!(errors.len(), names.len(), "{}", errors.concat());
        let errors = errors.concat();
        assert!(
            names.iter().all(|name| errors.contains(name)) && !errors.contains("hunter2"),
            "{errors}"
        );
    }
}

#[test]
fn another_operators_resource_gets_one_error_with_the_way_out() {
    let text =
        "apiVersion: aiven.io/v1alpha1\nkind: KafkaConnector\nspec: {connectorClass: S3Sink}";
    let errors = imported(text).unwrap_err();
    assert_eq!(errors.len(), 1, "{errors:?}");
    assert!(errors[0].contains("another operator's"), "{errors:?}");
}

#[test]
fn a_path_format_that_the_partitioner_does_not_use_gets_a_warning() {
    let imported = import(&format!("{S3}\npath.format=YYYY")).unwrap();
    let warnings = format!("{:?}", imported.warnings);
    assert!(
        warnings.contains("`path.format` has no effect"),
        "{warnings}"
    );
}

#[test]
fn no_list_of_fields_undoes_what_makes_the_key() {
    let upsert = "insert.mode=upsert\npk.mode=record_value\npk.fields=id\nfields.whitelist=total";
    let chain = ["ReplaceField$Value renames=id:old_id,uuid:id"];
    expect(
        &with_transforms(&format!("{JDBC}\n{upsert}"), &chain),
        &["rename: uuid: id include: [total, uuid]", "!columns"],
    );
}

#[test]
fn names_that_differ_only_in_case_are_told_apart_by_steps() {
    let chain = ["ReplaceField$Value exclude=ID renames=uid:id"];
    expect(&with_transforms(JDBC, &chain), &["process: - drop: [ID]"]);
    let chain = ["ReplaceField$Value exclude=user_id renames=uid:userid"];
    expect(
        &with_transforms(JDBC, &chain),
        &["exclude: [user_id]", "!process"],
    );
}

#[test]
fn only_an_envelope_that_the_converter_leaves_shut_is_opened_by_a_transform() {
    let chain = ["ExtractField$Value field=payload"];
    expect(&with_transforms(S3, &chain), &["jq: .payload"]);
    expect(&with_transforms(JDBC, &chain), &["extract: .payload"]);
}

#[test]
fn what_would_give_other_values_is_refused() {
    let bytes =
        "format.class=ByteArrayFormat\nvalue.converter=$KAFKA.converters.ByteArrayConverter";
    let by_source = "collection.name.format=${source.table}\ntruncate.enabled=true";
    let short_year = ["TimestampConverter$Value target.type=Date format=dd.MM.yy"];
    let cases = [
        (
            format!("{S3}\n{bytes}\nformat.bytearray.separator=\\t"),
            "is not a line feed",
        ),
        (
            format!("{S3}\n{bytes}\nformat.bytearray.separator="),
            "is not a line feed",
        ),
        (
            format!("{JDBC}\n{DEBEZIUM}\n{by_source}"),
            "`truncate.enabled` cannot go",
        ),
        (with_transforms(JDBC, &short_year), "has `yy`"),
    ];
    for (text, error) in cases {
        let errors = imported(&text).unwrap_err().concat();
        assert!(errors.contains(error), "{errors}");
    }
}

#[test]
fn what_stands_around_pasted_json_is_named() {
    let json = r#"{"name": "n", "connector.class": "FileStreamSink"}"#;
    for (text, cause) in [
        (format!("// exported\n{json}"), "JSON has no comments"),
        (format!("```json\n{json}\n```"), "Markdown fence"),
    ] {
        let errors = imported(&text).unwrap_err().concat();
        assert!(errors.contains(cause), "{errors}");
    }
}
