//! A record's bytes and metadata as JSON, with nothing lost.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_core::{Headers, Partition, Record};
use serde_json::{Map, Value as Json, json};

/// PostgreSQL's JSON holds no NUL, so that counts as binary too.
fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
}

/// Adds `bytes` as `NAME`, or as `NAME_base64` if they are not text.
fn insert_bytes(
    object: &mut Map<String, Json>,
    name: &str,
    bytes: Option<&[u8]>,
    ascii_only: bool,
) {
    match bytes.map(|bytes| {
        as_text(bytes)
            .filter(|text| !ascii_only || text.is_ascii())
            .ok_or(bytes)
    }) {
        Some(Err(binary)) => object.insert(
            format!("{name}_base64"),
            BASE64_STANDARD.encode(binary).into(),
        ),
        text => object.insert(name.to_owned(), text.and_then(Result::ok).into()),
    };
}

/// `[{"name": ..., "value": ...}]`, in order. `ascii_only` is for a database that cannot hold all
/// of Unicode.
pub fn header_list(headers: Headers<'_>, ascii_only: bool) -> Json {
    let entry = |(name, value)| {
        let mut entry = Map::new();
        insert_bytes(&mut entry, "name", Some(name), ascii_only);
        insert_bytes(&mut entry, "value", value, ascii_only);
        Json::Object(entry)
    };
    headers.map(entry).collect()
}

/// `$headers`: an object by name. A repeated name has a list, and what is not text is marked as
/// base64.
pub fn header_object(headers: Headers<'_>) -> Json {
    let mut object = Map::new();
    for (name, value) in headers {
        let name = as_text(name)
            .filter(|name| !name.starts_with("base64:"))
            .map_or_else(
                || format!("base64:{}", BASE64_STANDARD.encode(name)),
                str::to_owned,
            );
        let value = value.map_or(Json::Null, |bytes| {
            as_text(bytes).map_or_else(
                || json!({"base64": BASE64_STANDARD.encode(bytes)}),
                Json::from,
            )
        });
        insert_or_list(&mut object, name, value);
    }
    Json::Object(object)
}

/// A name that is repeated gets a list of its values.
pub(crate) fn insert_or_list(object: &mut Map<String, Json>, name: String, value: Json) {
    match object.get_mut(&name) {
        None => drop(object.insert(name, value)),
        Some(Json::Array(earlier)) => earlier.push(value),
        Some(earlier) => *earlier = json!([earlier.take(), value]),
    }
}

/// `$meta`.
pub fn meta_object(partition: &Partition, record: &Record<'_>) -> String {
    let timestamp = Some(record.meta.timestamp_ms).filter(|&millis| millis >= 0);
    json!({"topic": partition.topic, "partition": partition.number, "offset": record.meta.offset, "timestamp": timestamp}).to_string()
}

/// The whole record and where it came from.
pub fn envelope(partition: &Partition, record: &Record<'_>) -> Map<String, Json> {
    let mut object = Map::new();
    object.insert("topic".into(), partition.topic.as_str().into());
    object.insert("partition".into(), partition.number.into());
    object.insert("offset".into(), record.meta.offset.into());
    object.insert(
        "timestamp".into(),
        Some(record.meta.timestamp_ms)
            .filter(|&millis| millis >= 0)
            .into(),
    );
    insert_bytes(&mut object, "key", record.key, false);
    insert_bytes(&mut object, "value", record.value, false);
    object.insert("headers".into(), header_list(record.headers, false));
    object
}
