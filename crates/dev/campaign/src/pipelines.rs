//! The pipeline file of an instance.

use offtake_testkit::lake::s3_keys;

use crate::links::Links;
use crate::load::{CHANGES, TOPIC};

const LAKE_COLUMNS: &str =
    "columns: {p: {type: int}, n: {type: long}, k: {type: long}, amount: {type: 'decimal(38,2)'}}";

/// What differs between instances, and what an operator has changed.
#[derive(Clone, Copy)]
pub struct Edition {
    pub instance: usize,
    pub instances: usize,
    /// Each edit gives every pipeline another fetcher, and turns a list of sinks around.
    pub edits: usize,
    pub renames: usize,
}

/// The pipelines whose output only one instance can reach.
#[derive(Clone, Copy)]
pub enum Local {
    Sqlite,
    Files,
    Lines,
}

impl Edition {
    pub fn runs(self, pipeline: Local) -> bool {
        pipeline as usize % self.instances == self.instance
    }

    pub fn sqlite_pipeline(self) -> String {
        format!("sqlite{}", self.renames)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Reads {
    /// All of the topic. Instances that share the sink take turns by a lease.
    Alone,
    InGroup,
    /// Debezium's events, in a group.
    Changes,
    /// The built-in broker, alone.
    BuiltIn,
    BuiltInInGroup,
}

enum Writes {
    Tables(&'static [&'static str], &'static str),
    Topic(&'static str),
    /// The keys of each sink.
    Other(Vec<String>),
}

pub fn file(edition: Edition, links: &Links, built_in: &str) -> String {
    use {Reads::*, Writes::*};
    let [store, catalog] = &links.lake;
    let lake = format!("{LAKE_COLUMNS}, {}", s3_keys(&store.url));
    let one = |keys: &str| Other(vec![keys.to_owned()]);
    let sqlite = edition.sqlite_pipeline();
    let mut pipelines = vec![
        ("inserted", InGroup, Tables(&["inserted"], "")),
        ("leased", Alone, Tables(&["leased", "leased_too"], "")),
        ("upserted", InGroup, Tables(&["upserted"], ", mode: upsert")),
        ("mirror", Changes, Tables(&["mirror"], ", cdc: debezium")),
        (
            "from_built_in",
            BuiltInInGroup,
            Tables(&["from_built_in"], ""),
        ),
        ("copied", InGroup, Topic("copied")),
        (
            "bucket",
            InGroup,
            one(&format!(
                "kind: file, path: 's3://lake/archive', encoding: parquet, roll: {{every: 1s}}, evolve: true, {lake}"
            )),
        ),
        (
            "iceberg",
            InGroup,
            one(&format!(
                "kind: iceberg, catalog: {{url: '{}'}}, table: campaign.appended, commit_every: 1s, {lake}",
                catalog.url
            )),
        ),
    ];
    if edition.runs(Local::Sqlite) {
        pipelines.push((
            &sqlite,
            Alone,
            one("kind: sqlite, path: out.db, table: rows"),
        ));
    }
    if edition.runs(Local::Files) {
        pipelines.push((
            "files",
            Alone,
            one("kind: file, path: out, roll: {every: 1s}"),
        ));
    }
    if edition.runs(Local::Lines) {
        let sinks = ["kind: file, path: appended.jsonl", "kind: stdout"];
        pipelines.push(("lines", Alone, Other(sinks.map(String::from).into())));
    }
    // Between two clusters the newest instance wins, so only the first has this one.
    if edition.instance == 0 {
        pipelines.push(("between_clusters", BuiltIn, Topic("between_clusters")));
    }

    let mut text = "pipelines:\n".to_owned();
    for (index, (name, reads, writes)) in pipelines.into_iter().enumerate() {
        // So the members of a group differ, and every pipeline meets all four ways to read.
        let turn = index + edition.instance + edition.edits;
        let (client, with_tls) = (["native", "librdkafka"][turn % 2], turn.is_multiple_of(3));
        let source = source(name, reads, with_tls, links, built_in);
        let mut sinks = sinks(writes, reads, with_tls, links);
        if edition.edits % 2 == 1 {
            sinks.reverse();
        }
        let sinks = match &sinks[..] {
            [sink] => format!("sink: {{{sink}}}"),
            sinks => format!("sinks: [{{{}}}]", sinks.join("}, {")),
        };
        text += &format!(
            "- name: {name}\n  source: {{kind: kafka, client: {client}, {source}}}\n  {sinks}\n  batch: {{wait: 100ms}}\n"
        );
    }
    text
}

fn source(name: &str, reads: Reads, with_tls: bool, links: &Links, built_in: &str) -> String {
    let (brokers, mut properties) = match reads {
        Reads::BuiltIn | Reads::BuiltInInGroup => (built_in.to_owned(), Vec::new()),
        _ => (links.brokers(with_tls), links.kafka_properties(with_tls)),
    };
    let topic = if reads == Reads::Changes {
        CHANGES
    } else {
        TOPIC
    };
    let mut keys = format!("brokers: '{brokers}', topics: [{topic}]");
    if !matches!(reads, Reads::Alone | Reads::BuiltIn) {
        keys += &format!(", strategy: subscribe, group: {name}");
        // So that short freezes cost an instance its partitions.
        properties.push("session.timeout.ms: 3000".into());
    }
    format!("{keys}, properties: {{{}}}", properties.join(", "))
}

fn sinks(writes: Writes, reads: Reads, with_tls: bool, links: &Links) -> Vec<String> {
    match writes {
        Writes::Tables(tables, keys) => {
            let url = links.database_url(with_tls);
            let sink = |table| format!("kind: postgres, url: '{url}', table: {table}{keys}");
            tables.iter().map(sink).collect()
        }
        Writes::Topic(topic) => {
            let mut properties = links.kafka_properties(with_tls);
            // So that long freezes outlast it. Outside a group that would end the pipeline, since
            // Kafka's answer is the same as for an instance that was replaced.
            if reads == Reads::InGroup {
                properties.push("transaction.timeout.ms: 10000".into());
            }
            vec![format!(
                "kind: kafka, brokers: '{}', topic: {topic}, partitioner: murmur2, properties: {{{}}}",
                links.brokers(with_tls),
                properties.join(", ")
            )]
        }
        Writes::Other(sinks) => sinks,
    }
}
