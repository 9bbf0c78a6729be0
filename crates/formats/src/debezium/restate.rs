//! What a change event's value means, where no schema has said it all. The column is taken to be
//! declared as its source is, and the connector's modes to be as the settings say.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use offtake_core::EpochUnit::{self, Micros, Millis, Nanos};
use offtake_core::{BinaryMode, Debezium, Reading, TimeMode};
use offtake_schema::{Decimal, Type};

use super::placeholder::Placeholders;
use crate::binary::unhex;
use crate::decode::decimal::push_decimal;
use crate::decode::logical::{Logical, infinite_timestamp, time_text};
use crate::decode::typed_json::whole_number;
use crate::document::Document;
use crate::error::{ElementError, ValueError};
use crate::time::in_range;
use crate::time_text::MICROS_PER_DAY;
use crate::{Kind, Row, Value};

/// As microseconds, smaller counts lie between 1966 and 1973. As milliseconds, they hold every
/// likely time.
const MIN_UNAMBIGUOUS_MICROS: u64 = 100_000_000_000_000;
/// PostgreSQL's limit for an array.
const MAX_DIMENSIONS: usize = 6;
/// The default of `money.fraction.digits`.
const MONEY_SCALE: i64 = 2;

/// The column that a value is for.
#[derive(Clone, Copy)]
pub struct Target {
    /// Of the elements, in an array.
    pub kind: Kind,
    pub is_array: bool,
    /// See [`is_unknown_type`](super::is_unknown_type).
    pub is_unknown_type: bool,
    /// The declared scale, or digits of a second.
    pub digits: Option<i64>,
    /// Whether its type cannot declare those of a second, so that their lack tells nothing.
    pub hides_digits: bool,
}

pub enum Restated {
    /// It means what it says.
    Same,
    /// It stands for a large value that did not change.
    Placeholder,
    /// It means the value that begins at this index.
    At(usize),
}

pub struct ValueNormalizer {
    settings: Debezium,
    placeholders: Placeholders,
}

/// One value's way.
struct Restating<'a> {
    settings: &'a Debezium,
    row: &'a Row<'a>,
    column: usize,
    target: Target,
}

impl ValueNormalizer {
    pub fn new(settings: &Debezium) -> Self {
        Self {
            settings: settings.clone(),
            placeholders: Placeholders::new(&settings.placeholder),
        }
    }

    /// `value` is that of `row` for `column`. What it means is added to `out`.
    #[inline]
    pub fn restate(
        &self,
        row: &Row<'_>,
        column: usize,
        value: Value<'_>,
        reading: &Reading,
        target: Target,
        out: &mut Document,
    ) -> Result<Restated, ValueError> {
        if self.placeholders.include(value) {
            return Ok(Restated::Placeholder);
        }
        let is_ever_encoded = target.is_unknown_type
            || !matches!(
                target.kind,
                Kind::Bool | Kind::Integer(_) | Kind::Text(_) | Kind::Uuid | Kind::Any
            );
        if !is_ever_encoded || !matches!(reading, Reading::Plain | Reading::Day(_, None)) {
            return Ok(Restated::Same);
        }
        let restating = Restating {
            settings: &self.settings,
            row,
            column,
            target,
        };
        let start = out.end();
        if target.is_array && value.is_list() {
            restating.push_list(out, value, 1)?;
        } else if target.is_array || !restating.push(out, value)? {
            return Ok(Restated::Same);
        }
        Ok(Restated::At(start))
    }
}

impl Restating<'_> {
    fn push_list(
        &self,
        out: &mut Document,
        list: Value<'_>,
        dimension: usize,
    ) -> Result<(), ValueError> {
        let start = out.open();
        list.each_element(|element| {
            if element.is_list() && self.target.kind != Kind::Json && dimension <= MAX_DIMENSIONS {
                return self.push_list(out, element, dimension + 1);
            }
            let is_pushed = self.push(out, element).map_err(|reason| {
                let excerpt = element.shown();
                ValueError::Element(Box::new(ElementError { excerpt, reason }))
            })?;
            if !is_pushed {
                out.push_value(element);
            }
            Ok(())
        })?;
        out.close_list(start);
        Ok(())
    }

    /// Returns false, having pushed nothing, if the value means what it says.
    fn push(&self, out: &mut Document, value: Value<'_>) -> Result<bool, ValueError> {
        use Kind::*;
        let is_bare = || self.row.is_bare(self.column);
        match (self.target.kind, value) {
            (Date | Timestamp(_) | Time(_) | Interval(_), Value::Number(digits)) => {
                self.push_count(out, whole_number(digits).ok_or("it is no whole number")?)?
            }
            (Date | Timestamp(_) | Time(_) | Interval(_), Value::Integer(count)) => {
                self.push_count(out, count)?
            }
            (Date | Timestamp(_), Value::Text(text)) if time_text(text) != text => {
                out.push_text(time_text(text))
            }
            (Date | Timestamp(_) | Time(_) | Interval(_), _) if value.is_object() => {
                match value.field("seconds") {
                    Some(_) => Logical::IntervalParts.push_struct(out, value)?,
                    None => Logical::TimeParts.push_struct(out, value)?,
                }
            }
            (Decimal(_) | Money | Float32 | Float64, _) if value.is_object() => {
                Logical::VariableDecimal.push_struct(out, value)?
            }
            (Decimal(_) | Float32 | Float64, Value::Text("POSITIVE_INFINITY")) => {
                out.push_text("Infinity")
            }
            (Decimal(_) | Float32 | Float64, Value::Text("NEGATIVE_INFINITY")) => {
                out.push_text("-Infinity")
            }
            (Decimal(_) | Money, Value::Text(text)) if text != "Infinity" && is_bare() => {
                return self.push_decimal(out, text);
            }
            (Bytes, Value::Text(text)) if !text.starts_with("\\x") && !self.row.is_whole() => {
                out.push_binary(&self.bytes(text, is_bare())?)
            }
            (Bits(_), Value::Text(text))
                if is_bare()
                    && let Ok(bytes) = BASE64_STANDARD.decode(text) =>
            {
                out.push_binary(&bytes)
            }
            (Text(_), Value::Binary(bytes)) => Logical::Utf8.push_bytes(out, bytes)?,
            (Text(_), Value::Text(text)) if self.is_encoded_text() => {
                Logical::Utf8.push_bytes(out, &self.bytes(text, is_bare())?)?
            }
            (Json, Value::Text(text)) if self.target.is_array && !self.row.is_whole() => {
                out.push_value(Value::JsonText(text))
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// For a type that Debezium does not know. A schema that names it has had its bytes decoded.
    fn is_encoded_text(&self) -> bool {
        let declared = self.row.declared(self.column);
        !matches!(declared, Some(Type::Postgres { base, .. }) if **base == Type::TEXT)
            && !self.row.is_whole()
    }

    fn push_decimal(&self, out: &mut Document, text: &str) -> Result<bool, ValueError> {
        let has_base64 = self.settings.has_base64_decimals;
        let unscaled = BASE64_STANDARD.decode(text).ok();
        let Some(unscaled) = unscaled.filter(|_| has_base64 != Some(false)) else {
            return Ok(false);
        };
        if has_base64.is_none() && Decimal::parse(text).is_some() {
            return Err(
                "it may be digits or base64; say which, as in `cdc: {kind: debezium, \
                        decimals: string}`"
                    .into(),
            );
        }
        let of_money = (self.target.kind == Kind::Money).then_some(MONEY_SCALE);
        let scale = self.target.digits.or(of_money).ok_or(
            "without a schema, a decimal in base64 needs a column with its source's scale",
        )?;
        push_decimal(out, &unscaled, scale)?;
        Ok(true)
    }

    /// A schema that calls bytes text says that they are not in the default mode, and no more.
    fn bytes(&self, text: &str, is_bare: bool) -> Result<Vec<u8>, &'static str> {
        let base64 = || BASE64_STANDARD.decode(text).ok();
        let url_safe = || BASE64_URL_SAFE.decode(text).ok();
        match self.settings.binary {
            Some(BinaryMode::Hex) => unhex(text.as_bytes()).ok_or("it is not hex"),
            Some(BinaryMode::Base64UrlSafe) => url_safe().ok_or("it is not base64"),
            Some(BinaryMode::Bytes | BinaryMode::Base64) => base64().ok_or("it is not base64"),
            None if is_bare => base64().ok_or(
                "it is not base64; name the connector's `binary.handling.mode`, as in `cdc: {kind: \
                 debezium, binary: hex}`",
            ),
            None => match (base64().or_else(url_safe), unhex(text.as_bytes())) {
                (Some(one), Some(other)) if one != other => Err(
                    "it may be hex or base64; say which, as in `cdc: {kind: debezium, binary: hex}`",
                ),
                (one, other) => one.or(other).ok_or("it is neither base64 nor hex"),
            },
        }
    }

    fn connector(&self) -> String {
        let origin = &self.row.origin;
        let in_header = || {
            let mut headers = origin.record.headers;
            let (_, name) =
                headers.find(|(name, _)| *name == b"__debezium.context.connectorName")?;
            Some(String::from_utf8_lossy(name?).into_owned())
        };
        let in_event = origin.event.and_then(|event| event.connector());
        in_event.or_else(in_header).unwrap_or_default()
    }

    fn push_count(&self, out: &mut Document, count: i64) -> Result<(), ValueError> {
        // Debezium has no say in the numbers of a MongoDB document, or in those that a step has made.
        if !self.row.is_bare(self.column)
            && self
                .row
                .declared(self.column)
                .is_none_or(|kind| *kind == Type::Unknown)
            && self.row.plain_field(self.column).is_some()
        {
            return Err("a number needs its unit as `epoch` under `columns`".into());
        }
        let logical = match self.target.kind {
            Kind::Interval(_) => Logical::Clock(Micros),
            // Oracle's DATE has a time of day.
            Kind::Date if self.connector() == "oracle" => {
                Logical::Timestamp(self.fixed_unit().unwrap_or(Millis))
            }
            Kind::Date => Logical::Date,
            Kind::Time(_) => Logical::Clock(self.unit(count)?),
            _ if infinite_timestamp(count).is_some() => Logical::DebeziumTimestamp(Micros),
            _ => Logical::Timestamp(self.timestamp_unit(count)?),
        };
        Ok(logical.push_number(out, count)?)
    }

    fn fixed_unit(&self) -> Option<EpochUnit> {
        match self.settings.times? {
            TimeMode::Connect => Some(Millis),
            TimeMode::Microseconds => Some(Micros),
            TimeMode::Nanoseconds => Some(Nanos),
            _ => None,
        }
    }

    /// For a time of day or a timestamp.
    fn unit(&self, count: i64) -> Result<EpochUnit, &'static str> {
        if let Some(unit) = self.fixed_unit() {
            return Ok(unit);
        }
        let (is_time, digits) = (
            matches!(self.target.kind, Kind::Time(_)),
            self.target.digits,
        );
        let connector = self.connector();
        let has_times_in_micros = match self.settings.times {
            Some(mode) => mode == TimeMode::AdaptiveTimeMicroseconds,
            None => ["mysql", "mariadb"].contains(&connector.as_str()),
        };
        let fits_micros = if is_time {
            count <= MICROS_PER_DAY
        } else {
            in_range(count.into()).is_ok()
        };
        // These two have times with more digits than a PostgreSQL column can declare.
        Ok(match (connector.as_str(), digits) {
            _ if is_time && has_times_in_micros => Micros,
            (_, Some(..=3)) => Millis,
            (_, Some(7..)) => Nanos,
            ("sqlserver" | "oracle", _) if !fits_micros => Nanos,
            ("sqlserver", None) if count != 0 => {
                return Err(
                    "without a schema it may be microseconds or nanoseconds; declare its \
                            `epoch` under `columns`",
                );
            }
            _ if is_time
                && self.target.hides_digits
                && (1..=MICROS_PER_DAY / 1000).contains(&count) =>
            {
                return Err(
                    "without a schema it may be milliseconds or microseconds; have the connector \
                     send schemas, or declare its `time.precision.mode` as `times` under `cdc`",
                );
            }
            _ => Micros,
        })
    }

    fn timestamp_unit(&self, count: i64) -> Result<EpochUnit, &'static str> {
        let unit = self.unit(count)?;
        let micros = match unit {
            Millis => i128::from(count) * 1000,
            Micros => count.into(),
            _ => return Ok(unit),
        };
        let is_small = (1..MIN_UNAMBIGUOUS_MICROS).contains(&count.unsigned_abs());
        match self.settings.times {
            None if unit == Micros && is_small => Err(
                "without a schema it may be milliseconds or microseconds; declare its `epoch` under \
                 `columns`, or the connector's `time.precision.mode` as `times` under `cdc`",
            ),
            None if in_range(micros).is_err() => Err(
                "it lies outside the years 1 to 9999, or is in another unit; declare its `epoch` \
                 under `columns`, or the connector's `time.precision.mode` as `times` under `cdc`",
            ),
            _ => Ok(unit),
        }
    }
}
