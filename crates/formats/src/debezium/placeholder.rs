//! Each form in which Debezium says that a large value did not change.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use md5::{Digest, Md5};

use crate::time_text::date_text;
use crate::{Cell, Value};

pub struct Placeholders {
    text: String,
    /// As text, as bytes in each encoding, and as the JSON of a map.
    scalars: Vec<String>,
    /// What an array of UUIDs has in place of the text.
    uuid: String,
}

impl Placeholders {
    pub fn new(text: &str) -> Self {
        let quoted = serde_json::Value::from(text);
        let hex: String = crate::binary::hex(text.as_bytes()).collect();
        // Java's `UUID.nameUUIDFromBytes`, which is version 3 without a namespace.
        let mut uuid: [u8; 16] = Md5::digest(text).into();
        (uuid[6], uuid[8]) = (uuid[6] & 0x0f | 0x30, uuid[8] & 0x3f | 0x80);
        Self {
            text: text.to_owned(),
            scalars: vec![
                text.to_owned(),
                format!("\\x{hex}"),
                hex,
                BASE64_STANDARD.encode(text),
                BASE64_URL_SAFE.encode(text),
                format!("{{{quoted}:{quoted}}}"),
            ],
            uuid: Cell::Uuid(uuid)
                .into_text()
                .unwrap_or_default()
                .into_owned(),
        }
    }

    #[inline]
    pub fn include(&self, value: Value<'_>) -> bool {
        match value {
            Value::Text(text) | Value::JsonText(text) => {
                text.len() >= self.text.len() && self.scalars.iter().any(|form| form == text)
            }
            Value::Bytes(bytes) | Value::Binary(bytes) => bytes == self.text.as_bytes(),
            // An element takes at most 16 characters for each byte.
            Value::Json(json) if json.len() > self.text.len() * 16 + 64 => false,
            Value::Json(_) | Value::Nested(_) if value.is_list() => self.include_list(value),
            Value::Json(_) | Value::Nested(_) => {
                let (mut fields, mut is_own) = (0, false);
                value.each_field(|name, value| {
                    fields += 1;
                    is_own = name == self.text && value == Value::Text(&self.text);
                });
                fields == 1 && is_own
            }
            _ => false,
        }
    }

    /// It has the placeholder as its one element, or an element for each of its bytes.
    fn include_list(&self, list: Value<'_>) -> bool {
        let (mut count, mut is_one, mut bytes) = (0, false, self.text.bytes());
        let has_bytes = list.each_element(|element| {
            count += 1;
            if count == 1 && !element.is_list() {
                is_one = element == Value::Text(&self.uuid) || self.include(element);
            }
            // Java's bytes have a sign.
            let byte = bytes.next().map(|byte| i32::from(byte as i8));
            let is_byte = byte.is_some_and(|byte| match element {
                Value::Date(days) => days == byte,
                Value::Text(day) => day == date_text(byte),
                _ => element.is_number() && element.to_text() == Some(byte.to_string().into()),
            });
            if is_byte || (count == 1 && is_one) {
                Ok(())
            } else {
                Err("it is another list".into())
            }
        });
        has_bytes.is_ok()
            && if is_one {
                count == 1
            } else {
                count == self.text.len()
            }
    }
}
