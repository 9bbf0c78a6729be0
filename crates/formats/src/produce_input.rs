//! Records as `produce` reads them.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_core::{Batch, ColumnSource, RecordMetadata, Step};
use serde_json::value::RawValue;

use crate::check_json;

type Object<'a> = HashMap<String, &'a RawValue>;

/// What an [envelope](crate::envelope::envelope) holds.
#[derive(Default)]
pub struct ProduceRecord {
    pub topic: Option<String>,
    pub offset: Option<i64>,
    pub partition: Option<i32>,
    pub timestamp_ms: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// A string's content, or any other value as it is written. `None` is null.
fn text(value: &RawValue) -> Result<Option<String>, String> {
    if value.get().starts_with(['"', 'n']) {
        serde_json::from_str(value.get()).map_err(|error| error.to_string())
    } else {
        Ok(Some(value.get().to_owned()))
    }
}

fn bytes(object: &Object<'_>, name: &str) -> Result<Option<Vec<u8>>, String> {
    let field = |name: &str| object.get(name).map_or(Ok(None), |value| text(value));
    match field(&format!("{name}_base64"))? {
        Some(encoded) => BASE64_STANDARD
            .decode(encoded)
            .map(Some)
            .map_err(|_| format!("its `{name}_base64` is not base64")),
        None => Ok(field(name)?.map(String::into_bytes)),
    }
}

impl ProduceRecord {
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        let object = serde_json::from_str::<Object<'_>>(
            check_json(line).map_err(|error| error.to_string())?,
        )
        .ok()
        .filter(|object| object.contains_key("value") || object.contains_key("value_base64"));
        let object = object.ok_or(
            "it is no object with a `value`, as `consume --json` writes them; to take JSON as it \
             is, leave out `produce`'s --json or `preview`'s --whole-records",
        )?;
        let field = |name: &str| object.get(name).map_or("null", |value| value.get());
        let headers: Option<Vec<Object<'_>>> = serde_json::from_str(field("headers"))
            .map_err(|_| "its `headers` are no list of objects with `name` and `value`")?;
        let header = |header: &Object<'_>| {
            Ok((
                bytes(header, "name")?.ok_or("a header has no `name`")?,
                bytes(header, "value")?,
            ))
        };
        Ok(Self {
            topic: serde_json::from_str(field("topic")).ok(),
            offset: serde_json::from_str(field("offset")).ok(),
            partition: serde_json::from_str(field("partition"))
                .map_err(|_| "its `partition` is no whole number")?,
            timestamp_ms: serde_json::from_str(field("timestamp"))
                .map_err(|_| "its `timestamp` is no whole number of milliseconds")?,
            key: bytes(&object, "key")?,
            value: bytes(&object, "value")?,
            headers: headers
                .iter()
                .flatten()
                .map(header)
                .collect::<Result<_, String>>()?,
        })
    }

    pub fn push_to(&self, batch: &mut Batch, meta: RecordMetadata) {
        batch.push(meta, self.key.as_deref(), self.value.as_deref());
        for (name, value) in &self.headers {
            batch.push_header(name, value.as_deref());
        }
    }
}

/// The text of the value at `path`, which must be there and not null.
pub fn text_at_path(json: &[u8], path: &[Step]) -> Result<String, String> {
    let json = check_json(json).map_err(|error| error.to_string())?;
    let whole: &RawValue = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let found = path.iter().try_fold(whole, |value, step| match step {
        Step::Field(name) => serde_json::from_str::<Object<'_>>(value.get())
            .ok()?
            .remove(name),
        Step::Index(index) => serde_json::from_str::<Vec<&RawValue>>(value.get())
            .ok()?
            .get(*index)
            .copied(),
    });
    found
        .map_or(Ok(None), text)?
        .ok_or_else(|| format!("it has no {}", ColumnSource::Path(path.to_vec())))
}
