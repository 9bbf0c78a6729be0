//! Debezium's change events, and its encodings where no schema comes with them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiter::Jiter;
use offtake_core::text::excerpt;
use offtake_core::{Debezium, EpochUnit};
use offtake_schema::Decimal;

use crate::decode::connect::push_variable_decimal;
use crate::decode::logical::{LogicalType, push_decimal};
use crate::error::{FormatError, ValueError};
use crate::{Kind, Value};

/// As microseconds, smaller counts lie between 1966 and 1973. As milliseconds, they hold every
/// likely time.
const MIN_UNAMBIGUOUS_MICROS: u64 = 100_000_000_000_000;

/// The rows are JSON objects.
pub(crate) enum ChangeEvent<'a> {
    Put {
        before: Option<&'a str>,
        after: &'a str,
        is_new: bool,
    },
    Delete {
        before: Option<&'a str>,
    },
    /// A logical decoding message, which is about no row.
    Message,
}

impl<'a> ChangeEvent<'a> {
    pub fn read(json: &'a str) -> Result<Self, Box<FormatError>> {
        let [op, before, after] =
            parts(json).map_err(|error| crate::json::syntax_error(json, &error))?;
        let [before, after] = [before, after].map(|row| row.filter(|row| row.starts_with('{')));
        match (op.map(|op| op.trim_matches('"')), after) {
            (Some(op @ ("c" | "r" | "u")), Some(after)) => Ok(Self::Put {
                before,
                after,
                is_new: op == "c",
            }),
            (Some("d"), _) => Ok(Self::Delete { before }),
            (Some("m"), _) => Ok(Self::Message),
            (Some("t"), _) => Err(FormatError::Truncation.into()),
            _ => Err(FormatError::NotChangeEvent {
                excerpt: excerpt(json.as_bytes()),
            }
            .into()),
        }
    }
}

/// `op`, `before` and `after`, as written.
fn parts(json: &str) -> Result<[Option<&str>; 3], jiter::JiterError> {
    let (mut parser, mut parts) = (Jiter::new(json.as_bytes()), [None; 3]);
    let mut next = parser.next_object()?;
    while let Some(name) = next {
        let wanted = ["op", "before", "after"]
            .iter()
            .position(|part| *part == name);
        let peek = parser.peek()?;
        let start = parser.current_index();
        parser.known_skip(peek)?;
        if let Some(index) = wanted {
            parts[index] = json.get(start..parser.current_index());
        }
        next = parser.next_key()?;
    }
    parser.finish().map(|()| parts)
}

/// Each form in which Debezium says that a large value did not change.
pub struct Placeholders(Vec<String>);

impl Placeholders {
    pub fn new(settings: &Debezium) -> Self {
        let text = &settings.placeholder;
        let quoted = serde_json::Value::from(text.as_str());
        let hex: String = crate::cell::hex(text.as_bytes()).collect();
        let base64 = BASE64_STANDARD.encode(text);
        Self(vec![
            text.clone(),
            format!("\\x{hex}"),
            format!("[\"\\\\x{hex}\"]"),
            format!("[\"{base64}\"]"),
            base64,
            format!("[{quoted}]"),
            format!("{{{quoted}:{quoted}}}"),
            serde_json::Value::from(text.as_bytes()).to_string(),
        ])
    }

    pub fn include(&self, value: Value<'_>) -> bool {
        let written = match value {
            Value::Text(text) | Value::Json(text) => text.as_bytes(),
            Value::Bytes(bytes) => bytes,
            _ => return false,
        };
        self.0.iter().any(|form| form.as_bytes() == written)
    }
}

/// The text of what Debezium means by `value`, taking the column to be declared as its source is.
/// `None` needs no change.
///
/// `digits` is the column's declared scale, or its precision of seconds.
pub fn plain_text(
    value: Value<'_>,
    kind: Kind,
    digits: Option<i64>,
    settings: &Debezium,
) -> Result<Option<String>, ValueError> {
    let mut text = String::new();
    let undecodable = |reason: String| ValueError::Undecodable {
        reason: reason.into(),
    };
    let unit = if digits.is_some_and(|digits| digits <= 3) {
        EpochUnit::Millis
    } else {
        EpochUnit::Micros
    };
    match (kind, value) {
        (Kind::Date | Kind::Timestamp | Kind::Span, Value::Number(count)) => {
            let count = count.parse::<i64>().map_err(|_| "it is no whole number")?;
            let logical = match kind {
                Kind::Date => LogicalType::Date,
                Kind::Span => LogicalType::Clock(unit),
                _ if unit == EpochUnit::Micros
                    && (1..MIN_UNAMBIGUOUS_MICROS).contains(&count.unsigned_abs()) =>
                {
                    return Err("without a schema it may be milliseconds or microseconds; \
                                declare its `epoch` under `columns`"
                        .into());
                }
                _ => LogicalType::Timestamp(unit),
            };
            logical.push_number(&mut text, count).map_err(undecodable)?;
            text.retain(|c| c != '"');
        }
        (Kind::Decimal(_), Value::Json(object)) => {
            push_variable_decimal(&mut text, object).map_err(undecodable)?
        }
        (Kind::Decimal(_), Value::Text(written))
            if written != "Infinity" && settings.has_base64_decimals != Some(false) =>
        {
            let Ok(unscaled) = BASE64_STANDARD.decode(written) else {
                return Ok(None);
            };
            if settings.has_base64_decimals.is_none() && Decimal::parse(written).is_some() {
                return Err(
                    "it may be digits or base64; say which, as in `cdc: {kind: debezium, \
                     decimals: string}`"
                        .into(),
                );
            }
            let scale = digits.ok_or(
                "without a schema, a decimal in base64 needs a column with its source's scale",
            )?;
            push_decimal(&mut text, &unscaled, scale).map_err(undecodable)?;
        }
        (Kind::Bytes, Value::Text(written)) if !written.starts_with("\\x") => {
            text.push_str("\\x");
            text.extend(crate::cell::hex(
                &BASE64_STANDARD
                    .decode(written)
                    .map_err(|_| "it is not base64")?,
            ));
        }
        _ => return Ok(None),
    }
    Ok(Some(text))
}
