//! What users write.

use offtake_runtime::PipelineFile;

use crate::{Target, texts};

/// `None` for text that would have a parser open a file, which could be any on this machine.
fn text_without<'a>(input: &'a [u8], words: &[&str]) -> Option<&'a str> {
    let text = str::from_utf8(input).ok()?;
    let plain = text.to_lowercase();
    words
        .iter()
        .all(|word| !plain.contains(word))
        .then_some(text)
}

pub const PIPELINE_FILE: Target = Target {
    name: "pipeline-file",
    run: |input| {
        text_without(input, &["file:", "schema", "/dev", "/proc", "plugin"]).is_some_and(|text| {
            PipelineFile::parse(text, "/nonexistent")
                .map_err(|faults| faults.to_string())
                .is_ok()
        })
    },
    seeds: || {
        texts(&[
            r#"name: orders
source: {kind: kafka, brokers: "a:1,b:2", topics: ["logs-(.*)", {name: t, partitions: all}], group: g, balance: sticky,
  start: "2026-01-01T00:00:00Z", rebalance_timeout: 5s, fetch_bytes: 1MiB, properties: {client.id: "${UNSET:-x}$${"}}
format: {kind: csv, delimiter: "|", header: true, "null": NA}
batch: {records: "10", bytes: 1.5MB, wait: 250ms}
error_limit: {in_a_row: 3, total: 9}
sink:
  kind: postgres
  url: postgres://u:p@h:5/d
  table: '"a.b".{topic}'
  mode: upsert
  key: [id]
  inputs: {price: "numeric(10,2)"}
  columns: {a: '.x[0]."y z"', b: $headers.h, c: {from: .t, epoch: ms}, d: {from: .d, format: "%d/%m/%Y"}, e: {sql: price * 2}}
"#,
            r#"x-source: &s {kind: kafka, brokers: embedded, topics: [t]}
broker: {settings: {log.retention.hours: 1}, topics: [{name: t, partitions: 2, settings: {cleanup.policy: compact}}]}
pipelines:
- {name: a, source: {<<: *s, start: last 5}, sink: {kind: file, path: "out/{topic}/{date}", roll: {every: 5m}}}
- name: b
  source: *s
  process: [jq: "{a: .b}"]
  dead_letters: {topic: bad}
  sink: {kind: kafka, topic: "{topic}-copy", partitioner: 0, properties: {retry.backoff.ms: 10}}
"#,
        ])
    },
};

pub const POSTGRES_URL: Target = Target {
    name: "postgres-url",
    run: |input| {
        text_without(input, &["passfile"])
            .is_some_and(|url| offtake_sql_sink::check_postgres_url(url).is_ok())
    },
    seeds: || {
        texts(&[
            "postgres://user:p%40ss@[::1]:5432,other:6/shop?sslmode=verify-full&connect_timeout=3&\
             options=-c%20a%3Db",
            r"host=/run,b port=1,2 user='a \' b' dbname = x target_session_attrs=read-write channel_binding=prefer",
        ])
    },
};

/// A client's property file. The same bytes also stand in for a JKS store and for a broker's answer
/// about its disks.
pub const CLIENT_FILES: Target = Target {
    name: "client-files",
    run: |input| {
        let is_store = offtake_kafka::read_jks(input).is_some();
        let is_answer = (1..=4)
            .filter_map(|version| offtake_kafka::parse_log_dirs(input, version))
            .count()
            > 0;
        let properties = text_without(input, &["location", "plugin", "\\u"])
            .map(offtake_kafka::read_client_properties);
        is_store || is_answer || properties.is_some_and(|read| read.is_ok())
    },
    seeds: || {
        let java = "security.protocol : \
                    SASL_SSL\nsasl.jaas.config=org.apache.kafka.common.security.plain.\
                    PlainLoginModule required \\\n username='a' \
                    password=\"b\\\\\"\";\nssl.truststore.certificates=-----BEGIN \
                    CERTIFICATE----- AA== -----END CERTIFICATE-----";
        let empty_store = [&b"\0\0\0\x02\0\0\0\0"[..], &[0; 20]].concat();
        [
            texts(&[java, "# kcat\nbootstrap.servers=k:1"]),
            vec![empty_store],
        ]
        .concat()
    },
};
