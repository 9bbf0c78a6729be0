//! Finds named values in a message's text, as syslog-ng's `json-parser()` and `kv-parser()` do.

use offtake_core::ValueType;
use serde_json::{Map, Value};

use crate::message::{LogMessage, MAX_NAME_BYTES};
use crate::value::{TypedValue, push_list, starts_with_quote, take_quoted};

/// The JSON that has values to store.
pub enum JsonContainer {
    Object(Map<String, Value>),
    Array(Vec<Value>),
}

/// The object or the array that `text` starts with. What follows it is ignored.
pub fn parse_json(text: &[u8]) -> Option<JsonContainer> {
    match serde_json::Deserializer::from_slice(text)
        .into_iter()
        .next()?
        .ok()?
    {
        Value::Object(members) => Some(JsonContainer::Object(members)),
        Value::Array(elements) => Some(JsonContainer::Array(elements)),
        _ => None,
    }
}

/// An array's elements become `$1`, `$2` and so on.
pub fn store_json(document: JsonContainer, prefix: &str, message: &mut LogMessage<'_>) {
    match document {
        JsonContainer::Object(members) => store_members(members, prefix, message),
        JsonContainer::Array(elements) => {
            message.unset_groups();
            for (number, element) in (1..=u8::MAX).zip(elements) {
                message.set(&number.to_string(), typed(element));
            }
        }
    }
}

fn store_members(members: Map<String, Value>, prefix: &str, message: &mut LogMessage<'_>) {
    for (key, value) in members {
        let name = format!("{prefix}{key}");
        if name.len() > MAX_NAME_BYTES {
            continue;
        }
        match value {
            Value::Object(inner) => store_members(inner, &format!("{name}."), message),
            Value::Array(elements) if elements.iter().all(Value::is_string) => {
                let mut list = Vec::new();
                push_list(elements.iter().filter_map(Value::as_str), &mut list);
                message.set(
                    &name,
                    TypedValue {
                        bytes: list,
                        kind: ValueType::List,
                    },
                );
            }
            _ => message.set(&name, typed(value)),
        }
    }
}

fn typed(value: Value) -> TypedValue {
    let (text, kind) = match value {
        Value::Null => (String::new(), ValueType::Null),
        Value::String(text) => (text, ValueType::Text),
        Value::Bool(flag) => (flag.to_string(), ValueType::Bool),
        Value::Number(number) if number.is_i64() => (number.to_string(), ValueType::Integer),
        Value::Number(number) if number.is_f64() => (
            format!("{:.6}", number.as_f64().unwrap_or_default()),
            ValueType::Float,
        ),
        // syslog-ng's JSON library escapes each slash.
        other => (other.to_string().replace('/', "\\/"), ValueType::Json),
    };
    TypedValue {
        bytes: text.into(),
        kind,
    }
}

/// Of text such as `a=1, b="two words"`. Spaces also separate pairs, wherever a key follows them.
pub struct KvSeparators {
    pub value: u8,
    pub pair: Vec<u8>,
}

fn is_key_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.-".contains(byte)
}

fn without_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| byte == b' ').count()..]
}

impl KvSeparators {
    pub fn parse(&self, mut rest: &[u8], prefix: &str, message: &mut LogMessage<'_>) {
        while let Some(at) = rest.iter().position(|&byte| byte == self.value) {
            let backwards = rest[..at].iter().rev().skip_while(|&&byte| byte == b' ');
            let mut key: Vec<_> = backwards
                .take_while(|byte| is_key_byte(byte))
                .copied()
                .collect();
            key.reverse();
            rest = &rest[at + 1..];
            if !key.is_empty() {
                let value = self.take_value(&mut rest);
                message.set(
                    &format!("{prefix}{}", String::from_utf8_lossy(&key)),
                    TypedValue::text(value),
                );
            }
        }
    }

    fn take_value(&self, rest: &mut &[u8]) -> Vec<u8> {
        if self.after_separator(rest, false).is_none() {
            *rest = without_spaces(rest);
        }
        let start = *rest;
        let is_quoted = starts_with_quote(rest);
        let unquoted = if is_quoted { take_quoted(rest) } else { None };
        let closed = start.len() - rest.len();
        let mut end = closed;
        loop {
            if let Some(after) = self.after_separator(&start[end..], is_quoted) {
                *rest = after;
                break;
            }
            // A run of spaces is tested once, by what follows it.
            end += (start.len() - end - without_spaces(&start[end..]).len()).max(1);
        }
        match unquoted {
            Some(text) if end == closed => text,
            // After invalid quotes, syslog-ng keeps all that it has read, and so the separator too.
            _ if is_quoted => start[..start.len() - rest.len()].to_vec(),
            _ => start[..end].to_vec(),
        }
    }

    /// What follows the end of a value, if `text` starts with that.
    fn after_separator<'t>(&self, text: &'t [u8], is_quoted: bool) -> Option<&'t [u8]> {
        let after_pair = |text: &'t [u8]| text.strip_prefix(&self.pair[..]);
        match text.first() {
            None => Some(text),
            Some(b' ') if is_quoted => Some(&text[1..]),
            Some(b' ') => {
                let next = without_spaces(text);
                let key_length = next.iter().take_while(|byte| is_key_byte(byte)).count();
                let is_key = key_length > 0
                    && without_spaces(&next[key_length..]).first() == Some(&self.value);
                after_pair(text)
                    .or((next.is_empty() || is_key).then_some(next))
                    .or(after_pair(next))
            }
            Some(_) => after_pair(text),
        }
    }
}
