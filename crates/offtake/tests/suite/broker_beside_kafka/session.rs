//! Plays the same requests to Kafka and to the built-in broker, and compares the answers.

use offtake_testkit::{Kafka, unique, wait_until};
use serde_json::{Value, json};

use super::client::{call, word};
use crate::round_trip::zigzag;

/// Prose, and what each broker draws for itself.
const UNCOMPARED: [&str; 8] = [
    "ErrorMessage",
    "BatchIndexErrorMessage",
    "Documentation",
    "Host",
    "Port",
    "ClusterId",
    "TopicId",
    "ThrottleTimeMs",
];
/// These differ too, but whether they are set is compared.
const SIGN_ONLY: [&str; 4] = [
    "ProducerId",
    "LastTimestamp",
    "TransactionStartTimeMs",
    "LogAppendTimeMs",
];

pub fn built_in(settings: &str) -> Kafka {
    Kafka::built_in(env!("CARGO_BIN_EXE_offtake"), settings)
}

/// Returns the built-in broker's answers, once they have been found to be Kafka's.
pub fn on_both(script: impl Fn(&mut Session)) -> Vec<Value> {
    let (name, built_in) = (
        unique("beside"),
        built_in("auto.create.topics.enable=false"),
    );
    let [ours, kafkas] = [&built_in, Kafka::shared()].map(|broker| {
        let mut session = Session {
            broker,
            name: name.clone(),
            notes: Vec::new(),
        };
        script(&mut session);
        session.notes
    });
    // The requests differ, since they hold the ids that each broker has drawn.
    let differences: Vec<_> = (ours
        .iter()
        .zip(&kafkas)
        .filter(|((_, ours), (_, kafkas))| ours != kafkas))
    .map(|((asked, ours), (_, kafkas))| format!("{asked}\n  ours:  {ours}\n  Kafka: {kafkas}"))
    .collect();
    assert!(
        differences.is_empty() && ours.len() == kafkas.len(),
        "{}",
        differences.join("\n")
    );
    ours.into_iter().map(|(_, answer)| answer).collect()
}

fn comparable(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(comparable).collect(),
        Value::Object(fields) => {
            let kept = fields
                .iter()
                .filter(|(name, _)| !UNCOMPARED.contains(&name.as_str()));
            let compared = kept.map(|(name, value)| match value.as_i64() {
                Some(number) if SIGN_ONLY.contains(&name.as_str()) => {
                    (name.as_str(), json!(number >= 0))
                }
                _ => (name.as_str(), comparable(value)),
            });
            compared.collect()
        }
        plain => plain.clone(),
    }
}

pub struct Session<'a> {
    pub broker: &'a Kafka,
    /// Free for a topic or a transactional id, and the same on both brokers.
    pub name: String,
    notes: Vec<(String, Value)>,
}

impl Session<'_> {
    /// Adds something to what is compared.
    pub fn note(&mut self, about: &str, value: &Value) {
        self.notes
            .push((format!("{}: {about}", self.notes.len()), comparable(value)));
    }

    /// The answer is compared.
    pub fn ask(&mut self, api: &str, version: i64, request: Value) -> Value {
        let answer = call(self.broker, api, version, &request);
        self.note(
            &format!("{api} v{version} {:.300}", request.to_string()),
            &answer,
        );
        answer
    }

    pub fn topic_id(&self, topic: &str) -> Value {
        call(
            self.broker,
            "Metadata",
            13,
            &json!({"Topics": [{"Name": topic}]}),
        )["Topics"][0]["TopicId"]
            .clone()
    }

    /// The partition's answer is compared, but for the log's start, which Kafka gives with some
    /// errors only.
    pub fn produce(&mut self, version: i64, topic: &str, partition: i32, batch: &Batch) -> Value {
        let topic = json!({
            "Name": topic,
            "TopicId": self.topic_id(topic),
            "PartitionData": [{"Index": partition, "Records": batch.encode()}],
        });
        let id = batch.producer.map(|_| self.name.as_str());
        let request =
            json!({"TransactionalId": id, "Acks": -1, "TimeoutMs": 30_000, "TopicData": [topic]});
        let mut answer =
            call(self.broker, "Produce", version, &request)["Responses"][0]["PartitionResponses"]
                [0]
            .take();
        answer["LogStartOffset"].take();
        self.note(
            &format!("Produce v{version} to partition {partition}"),
            &answer,
        );
        answer
    }

    /// Waits until Kafka, which answers before it has written the markers, has done so.
    pub fn describe_transaction(&mut self) {
        let request = json!({"TransactionalIds": [self.name]});
        wait_until("the transaction has ended", || {
            let answer = call(self.broker, "DescribeTransactions", 0, &request);
            !word(&answer["TransactionStates"][0]["TransactionState"]).starts_with("Prepare")
        });
        self.ask("DescribeTransactions", 0, request);
    }
}

#[derive(Clone, Copy)]
pub struct Record {
    pub has_key: bool,
    pub value_bytes: usize,
    pub ahead_ms: i64,
}

pub const RECORD: Record = Record {
    has_key: true,
    value_bytes: 10,
    ahead_ms: 0,
};

#[derive(Default)]
pub struct Batch {
    pub records: Vec<Record>,
    /// A transactional producer's id, epoch and sequence.
    pub producer: Option<(i64, i16, i32)>,
    pub is_gzipped: bool,
}

impl Batch {
    pub fn of(records: &[Record]) -> Self {
        Self {
            records: records.to_vec(),
            ..Self::default()
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        for (delta, record) in (0..).zip(&self.records) {
            let mut fields = vec![0];
            fields.extend(zigzag(record.ahead_ms));
            fields.extend(zigzag(delta));
            fields.extend(if record.has_key {
                &b"\x02k"[..]
            } else {
                b"\x01"
            });
            fields.extend(zigzag(record.value_bytes as i64));
            fields.extend(vec![b'v'; record.value_bytes]);
            fields.push(0);
            body.extend(zigzag(fields.len() as i64));
            body.extend(fields);
        }
        if self.is_gzipped {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            std::io::Write::write_all(&mut encoder, &body).unwrap();
            body = encoder.finish().unwrap();
        }
        let (id, epoch, sequence) = self.producer.unwrap_or((-1, -1, -1));
        let (count, now) = (
            self.records.len() as i32,
            jiff::Timestamp::now().as_millisecond().to_be_bytes(),
        );
        let attributes = [
            0,
            u8::from(self.producer.is_some()) << 4 | u8::from(self.is_gzipped),
        ];
        let identity = [
            &id.to_be_bytes()[..],
            &epoch.to_be_bytes(),
            &sequence.to_be_bytes(),
        ]
        .concat();
        let summed = [
            &attributes[..],
            &(count - 1).to_be_bytes(),
            &now,
            &now,
            &identity,
            &count.to_be_bytes(),
            &body,
        ]
        .concat();
        let (length, checksum) = (summed.len() as u32 + 9, crc32c::crc32c(&summed));
        [
            &[0; 8][..],
            &length.to_be_bytes(),
            &[255, 255, 255, 255, 2],
            &checksum.to_be_bytes(),
            &summed,
        ]
        .concat()
    }
}
