//! MongoDB's documents, which Debezium sends as text in that database's extended JSON.

use offtake_core::EpochUnit;
use offtake_schema::Decimal;

use crate::binary::bytes_of;
use crate::decode::logical::Logical;
use crate::document::{Document, Pushed};
use crate::error::FormatError;
use crate::json::with_value;
use crate::{Value, check_json, time};

/// The field that identifies a document.
pub const MONGODB_KEY: &str = "_id";
/// MongoDB's own limit.
const MAX_DEPTH: usize = 100;

/// The values that extended JSON wraps in objects come out plain.
pub fn read_document<'a>(json: &str, out: &'a mut Document) -> Result<Value<'a>, Box<FormatError>> {
    let json = check_json(json.as_bytes())?;
    out.clear();
    let mut parser = jiter::Jiter::new(json.as_bytes());
    let pushed = parser
        .peek()
        .and_then(|peek| with_value(&mut parser, json, peek, |value| push(out, value, 0)));
    pushed
        .unwrap_or(Err("it is no JSON"))
        .map_err(FormatError::NotDocument)?;
    Ok(out.value(0))
}

fn push(out: &mut Document, value: Value<'_>, depth: usize) -> Pushed {
    let Value::Json(json) = value else {
        out.push_value(value);
        return Ok(());
    };
    if depth > MAX_DEPTH {
        return Err("it nests deeper than the limit of 100");
    }
    let is_wrapped = json[1..].trim_start().starts_with("\"$");
    if is_wrapped && let Some(pushed) = push_wrapped(out, value) {
        return pushed;
    }
    let (start, mut pushed) = (out.open(), Ok(()));
    if value.is_list() {
        let _ = value.each_element(|element| {
            pushed = pushed.and_then(|()| push(out, element, depth + 1));
            Ok(())
        });
        out.close_list(start);
    } else {
        value.each_field(|name, field| {
            out.own_name(name);
            pushed = pushed.and_then(|()| push(out, field, depth + 1));
        });
        out.close_object(start);
    }
    pushed
}

/// `None` for an object that wraps nothing that has a plain form.
fn push_wrapped(out: &mut Document, object: Value<'_>) -> Option<Pushed> {
    let text = |name| object.field_text(name);
    let numbers = [
        "$numberLong",
        "$numberInt",
        "$numberDouble",
        "$numberDecimal",
    ];
    if let Some(id) = text("$oid").or_else(|| text("$uuid")) {
        out.push_text(&id);
    } else if let Some(number) = numbers.into_iter().find_map(text) {
        out.push_value(match Decimal::parse(&number) {
            Some(_) if check_json(number.as_bytes()).is_ok() => Value::Number(&number),
            _ => Value::Text(&number),
        });
    } else if let Some(date) = text("$date") {
        let count = object
            .field("$date")
            .and_then(|inner| inner.field_text("$numberLong"));
        return Some(match count.as_ref().unwrap_or(&date).parse() {
            Ok(millis) => Logical::Timestamp(EpochUnit::Millis).push_number(out, millis),
            Err(_) => time::read(Value::Text(&date), &Default::default())
                .map(|micros| out.push_value(Value::Instant(micros)))
                .map_err(|_| "a `$date` is no time"),
        });
    } else {
        let (base64, subtype) = match object.field("$binary") {
            Some(inner) => (inner.field_text("base64")?, inner.field_text("subType")),
            None => (text("$binary")?, text("$type")),
        };
        let bytes = bytes_of(Value::Text(&base64))?;
        if subtype.is_some_and(|subtype| subtype.trim_start_matches('0') == "4") {
            return Some(Logical::Uuid.push_bytes(out, &bytes));
        }
        out.push_binary(&bytes);
    }
    Some(Ok(()))
}
