//! A client for any version of any request. It follows the message definitions in Kafka's own jar,
//! and so shares nothing with the broker's protocol library.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::LazyLock;

use offtake_testkit::{Kafka, Process};
use serde_json::{Map, Value, json};

use crate::round_trip::varint;

const PRINT_DEFINITIONS: &str = "import glob, sys, zipfile
jar = zipfile.ZipFile(glob.glob(sys.argv[1].replace('*', 'kafka-clients-*'))[0])
for name in jar.namelist():
    if name.startswith('common/message/') and name.endswith('.json'):
        print(jar.read(name).decode())";

/// By name, such as `FetchRequest`.
static DEFINITIONS: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| {
    let mut python = Command::new("python3");
    let text = Process::start(python.args(["-c", PRINT_DEFINITIONS, &Kafka::class_path()]))
        .wait()
        .expect(0)
        .stdout;
    let bare: String = text
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect();
    let all = serde_json::Deserializer::from_str(&bare)
        .into_iter::<Value>()
        .map(Result::unwrap);
    all.map(|definition| (word(&definition["name"]).to_owned(), definition))
        .collect()
});

pub fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The name of the API with this key.
pub fn api(key: &Value) -> &'static str {
    let mut keyed = DEFINITIONS
        .iter()
        .filter(|(_, definition)| definition["apiKey"] == *key);
    keyed
        .find_map(|(name, _)| name.strip_suffix("Request"))
        .unwrap()
}

/// Sends a request, whose fields have their defaults unless given. The response must decode
/// exactly.
pub fn call(broker: &Kafka, api: &str, version: i64, request: &Value) -> Value {
    let sent = Message::new(&format!("{api}Request"), version);
    let key = sent.definition["apiKey"].as_i64().unwrap();
    let mut bytes = [
        &(key as i16).to_be_bytes()[..],
        &(version as i16).to_be_bytes(),
        &[0; 6],
    ]
    .concat();
    sent.put_structure(&[], &json!({}), &mut bytes);
    sent.put_structure(items(&sent.definition["fields"]), request, &mut bytes);

    let mut stream = TcpStream::connect(&broker.brokers).unwrap();
    stream
        .set_read_timeout(Some(std::time::Duration::from_secs(60)))
        .unwrap();
    stream
        .write_all(&[&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat())
        .unwrap();
    let mut size = [0; 4];
    stream
        .read_exact(&mut size)
        .unwrap_or_else(|error| panic!("no answer to {api} v{version}: {error}"));
    let mut bytes = vec![0; u32::from_be_bytes(size) as usize];
    stream.read_exact(&mut bytes).unwrap();

    let (received, mut rest) = (
        Message::new(&format!("{api}Response"), version),
        &bytes[4..],
    );
    if api != "ApiVersions" {
        received.take_structure(&[], &mut rest);
    }
    let response = received.take_structure(items(&received.definition["fields"]), &mut rest);
    assert!(
        rest.is_empty(),
        "the answer to {api} v{version} goes on after {response}"
    );
    response
}

/// A request with one default item in each of its lists.
pub fn filled(api: &str, version: i64) -> Value {
    let message = Message::new(&format!("{api}Request"), version);
    message.fill(items(&message.definition["fields"]))
}

struct Message {
    definition: &'static Value,
    version: i64,
    is_flexible: bool,
}

fn is_within(range: &Value, version: i64) -> bool {
    let range = word(range).replace('+', "-999");
    let (first, last) = range.split_once('-').unwrap_or((&range, &range));
    first
        .parse()
        .is_ok_and(|first| (first..=last.parse().unwrap()).contains(&version))
}

fn width_of(kind: &str) -> Option<usize> {
    let widths = [
        ("bool", 1),
        ("int8", 1),
        ("int16", 2),
        ("uint16", 2),
        ("int32", 4),
        ("int64", 8),
        ("float64", 8),
    ];
    widths
        .iter()
        .find(|(name, _)| *name == kind)
        .map(|(_, width)| *width)
}

fn take<'a>(bytes: &mut &'a [u8], count: usize) -> &'a [u8] {
    bytes.split_off(..count).expect("the response is whole")
}

fn take_number(bytes: &mut &[u8], width: usize) -> i64 {
    let digits = take(bytes, width);
    digits[1..]
        .iter()
        .fold(i64::from(digits[0] as i8), |number, byte| {
            number << 8 | i64::from(*byte)
        })
}

fn take_varint(bytes: &mut &[u8]) -> usize {
    match take(bytes, 1)[0] {
        last @ ..0x80 => last.into(),
        byte => usize::from(byte & 0x7f) | take_varint(bytes) << 7,
    }
}

impl Message {
    fn new(name: &str, version: i64) -> Self {
        let definition = &DEFINITIONS[name];
        Self {
            definition,
            version,
            is_flexible: is_within(&definition["flexibleVersions"], version),
        }
    }

    fn untagged<'a>(&self, fields: &'a [Value]) -> impl Iterator<Item = &'a Value> {
        fields.iter().filter(|field| {
            is_within(&field["versions"], self.version) && field.get("tag").is_none()
        })
    }

    fn fields_of<'a>(&self, field: &'a Value, kind: &str) -> Option<&'a [Value]> {
        let common = items(&self.definition["commonStructs"])
            .iter()
            .find(|common| common["name"] == kind);
        common.unwrap_or(field).get("fields").map(items)
    }

    fn is_optional(&self, field: &Value) -> bool {
        is_within(&field["nullableVersions"], self.version)
            && !word(&field["type"]).starts_with("[]")
    }

    fn fill(&self, fields: &[Value]) -> Value {
        let lists = self.untagged(fields).filter_map(|field| {
            let inner = self.fields_of(field, word(&field["type"]).strip_prefix("[]")?);
            Some((
                word(&field["name"]),
                json!([inner.map_or(json!(0), |inner| self.fill(inner))]),
            ))
        });
        lists.collect()
    }

    fn put_structure(&self, fields: &[Value], given: &Value, bytes: &mut Vec<u8>) {
        for name in given.as_object().into_iter().flat_map(Map::keys) {
            assert!(
                fields.iter().any(|field| field["name"] == **name),
                "there is no field {name}"
            );
        }
        for field in self.untagged(fields) {
            let default = match word(&field["default"]) {
                "0x7fffffff" => json!(i32::MAX),
                "null" if !is_within(&field["nullableVersions"], self.version) => json!(0),
                text => serde_json::from_str(text)
                    .unwrap_or_else(|_| field.get("default").cloned().unwrap_or(json!(0))),
            };
            self.put(
                field,
                word(&field["type"]),
                given.get(word(&field["name"])).unwrap_or(&default),
                bytes,
            );
        }
        bytes.extend(self.is_flexible.then_some(0));
    }

    /// Bytes and ids are lists of numbers. A value of another type stands for zero or empty.
    fn put(&self, field: &Value, kind: &str, value: &Value, bytes: &mut Vec<u8>) {
        let mut put_length = |length: usize, width: usize| {
            let length = if value.is_null() { -1 } else { length as i64 };
            if self.is_flexible {
                bytes.extend(varint((length + 1) as u64));
            } else {
                bytes.extend(&length.to_be_bytes()[8 - width..]);
            }
        };
        let raw = items(value)
            .iter()
            .filter_map(Value::as_u64)
            .map(|byte| byte as u8);
        if let Some(width) = width_of(kind) {
            let number = value
                .as_i64()
                .or(value.as_bool().map(i64::from))
                .unwrap_or(0);
            bytes.extend(&number.to_be_bytes()[8 - width..]);
        } else if let Some(kind) = kind.strip_prefix("[]") {
            put_length(items(value).len(), 4);
            items(value)
                .iter()
                .for_each(|item| self.put(field, kind, item, bytes));
        } else if let Some(fields) = self.fields_of(field, kind) {
            bytes.extend(
                self.is_optional(field)
                    .then_some(if value.is_null() { 0xff } else { 1 }),
            );
            if !value.is_null() {
                self.put_structure(fields, value, bytes);
            }
        } else if kind == "string" {
            put_length(word(value).len(), 2);
            bytes.extend(word(value).as_bytes());
        } else if kind == "uuid" {
            bytes.extend(raw.chain([0; 16]).take(16));
        } else {
            put_length(items(value).len(), 4);
            bytes.extend(raw);
        }
    }

    fn take_structure(&self, fields: &[Value], bytes: &mut &[u8]) -> Value {
        let mut taken = Map::new();
        let mut add = |field: &Value, bytes: &mut &[u8]| {
            taken.insert(
                word(&field["name"]).to_owned(),
                self.take(field, word(&field["type"]), bytes),
            );
        };
        self.untagged(fields).for_each(|field| add(field, bytes));
        for _ in 0..if self.is_flexible {
            take_varint(bytes)
        } else {
            0
        } {
            let (tag, size) = (take_varint(bytes), take_varint(bytes));
            add(
                fields.iter().find(|field| field["tag"] == tag).unwrap(),
                &mut take(bytes, size),
            );
        }
        taken.into()
    }

    fn take(&self, field: &Value, kind: &str, bytes: &mut &[u8]) -> Value {
        if let Some(width) = width_of(kind) {
            return take_number(bytes, width).into();
        }
        if kind == "uuid" {
            return take(bytes, 16).into();
        }
        if let Some(fields) = self
            .fields_of(field, kind)
            .filter(|_| !kind.starts_with("[]"))
        {
            let is_null = self.is_optional(field) && take_number(bytes, 1) < 0;
            return if is_null {
                Value::Null
            } else {
                self.take_structure(fields, bytes)
            };
        }
        let width = if kind == "string" { 2 } else { 4 };
        let length = if self.is_flexible {
            take_varint(bytes) as i64 - 1
        } else {
            take_number(bytes, width)
        };
        let Ok(length) = usize::try_from(length) else {
            assert!(
                is_within(&field["nullableVersions"], self.version),
                "{} is null",
                field["name"]
            );
            return Value::Null;
        };
        match kind.strip_prefix("[]") {
            Some(kind) => (0..length).map(|_| self.take(field, kind, bytes)).collect(),
            None if kind == "string" => str::from_utf8(take(bytes, length)).unwrap().into(),
            None => take(bytes, length).into(),
        }
    }
}
