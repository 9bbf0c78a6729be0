//! Other tools' configurations, and syslog-ng's templates and messages.

use offtake_core::{
    Batch, MessageFlag, MessageSettings, Partition, RecordMetadata, Transform, TransformSettings,
};
use offtake_import::{ConfigFormat, ImportContext};
use offtake_messages::MessageTransform;

use crate::{Target, texts};

pub const SYSLOG_NG: Target = Target {
    name: "syslog-ng",
    run: |input| {
        offtake_import::syslog_ng(&String::from_utf8_lossy(input), &ImportContext::default())
            .is_ok()
    },
    seeds: || {
        texts(&[
            include_str!("../../../../examples/migrate/syslog-ng.conf"),
            r#"template t "$MSG"; log { source { kafka(bootstrap-servers(k) topic(t => 0)); }; rewrite { subst("(a)", "$1" condition(int("$PID") > 1;)); };
junction { channel { parser { json-parser(template("$(template t)")); }; flags(final); }; channel { filter { netmask("::1/8") }; }; }; destination { stdout(); }; };"#,
            r#"block destination b(p("x")) { kafka(bootstrap-servers(k) topic(`p`) `__VARARGS__`); }; template t "\x41\o101";
log { source { kafka(bootstrap_servers(k) topic(t("0,1")) config(a b) flags(no-parse)); }; flags(fallback);
  if (match("a*" type(glob) value(PID)) or "$HOST" eq "h") { destination { b(key($PID) message(t)); }; } elif { filter { facility(1..3); }; } else { };
  log { destination { stdout(ts-format(iso)); }; flags(final); }; };"#,
        ])
    },
};

pub const BRUCO_AND_GPSS: Target = Target {
    name: "bruco-and-gpss",
    run: |input| {
        let (text, parameters) = (
            String::from_utf8_lossy(input),
            ["database", "brokers"].map(|name| (name.into(), "x".into())),
        );
        let import = if ConfigFormat::of(&text) == ConfigFormat::Bruco {
            offtake_import::bruco
        } else {
            offtake_import::gpss
        };
        import(
            &text,
            &ImportContext {
                parameters: &parameters,
                ..ImportContext::default()
            },
        )
        .is_ok()
    },
    seeds: || {
        texts(&[
            include_str!("../../../../examples/migrate/bruco/config.yaml"),
            include_str!("../../../../examples/migrate/gpss.yaml"),
            "version: v3\ntargets: [gpdb: {tables: [{table: t, mode: {merge: {match_columns: [a], \
             update_condition: ext.a > a::int, delete_condition: a = 'x'}}}]}]
sources: [kafka: {brokers: k, topic: t, partitions: '(1...3)', value_content: {csv: {columns: \
             [{name: a, type: int}], force_not_null: a}}}]",
        ])
    },
};

pub const CONNECT: Target = Target {
    name: "connect",
    run: |input| {
        let parameters = [("bootstrap.servers".into(), "k".into())];
        let context = ImportContext {
            parameters: &parameters,
            ..ImportContext::default()
        };
        offtake_import::connect(&String::from_utf8_lossy(input), &context).is_ok()
    },
    seeds: || {
        texts(&[
            include_str!("../../../../examples/migrate/connector.json"),
            "name=\\u0061\nconnector.class=S3Sink\ntopics:a,\\\n b\nvalue.converter=Json\n\
             s3.bucket.name b\nformat.class=ParquetFormat\npartitioner.class=TimeBasedPartitioner\n\
             path.format='y'=YYYY/MM\ntimezone=UTC\naws.access.key.id=${env:A}",
            "kind: KafkaConnector\nmetadata: {name: n}\nspec: {class: FileStreamSink, config: \
             {topics: t, value.converter: String, transforms: t, transforms.t.type: \
             TimestampConverter$Value, transforms.t.target.type: Date, transforms.t.format: yyyyMMdd}}",
        ])
    },
};

pub const PERSIST_FILE: Target = Target {
    name: "persist-file",
    run: |input| offtake_import::PersistFile::parse(input).is_ok(),
    // One key, and the size and the value of its bookmark.
    seeds: || {
        let key = b"\0\0\0\x03a#0\0\0\0\x53\0\0\0\x10\0\0\0\0\x01";
        vec![[&b"SLP4\0\0\0\0\0\0\0\x01"[..], &[0; 52], key, &[0; 15]].concat()]
    },
};

/// A template, a line break and a message.
pub const TEMPLATE: Target = Target {
    name: "template-and-message",
    run: |input| {
        let (template, line) =
            input.split_at(input.iter().position(|&byte| byte == b'\n').unwrap_or(0));
        let message = MessageSettings {
            flags: vec![MessageFlag::Syslog],
            ..MessageSettings::default()
        };
        let template = Some(String::from_utf8_lossy(template).into_owned());
        let mut batch = Batch::default();
        batch.push(
            RecordMetadata {
                slot: 0,
                leader_epoch: 0,
                offset: 0,
                timestamp_ms: 0,
            },
            None,
            line.get(1..),
        );
        MessageTransform::new(&TransformSettings {
            message,
            path_template: template.clone(),
            template,
            ..TransformSettings::default()
        })
        .is_ok_and(|transform| {
            transform
                .apply(&mut batch.good_records(), &[Partition::new("t", 0)])
                .rejects
                .is_empty()
        })
    },
    seeds: || {
        texts(&[
            "$(format-json --key .SDATA.* --shift-levels 2 n=int(1))$ISODATE\n<165>1 \
             2003-10-11T22:14:15.003+02:00 h p 7 id [a@1 x=\"\\]\"] m",
            "$(format-welf -s rfc3164)$(if ('$PID' > 1) $(substr $MSG -3 2) $(sanitize -r . $(+ \
             $PRI 1)))\n<13>p[2]: a \"b\"",
            "${PID:-0} $(uppercase \"$MSGHDR\")$WEEK_DAY$STAMP\n<13>12: *Jan  5 01:02:03.4 2020 \
             db p[1]: m",
        ])
    },
};
