//! The names and parameters that Kafka Connect and Debezium put on a type. Each converter carries
//! them in its own way, and they mean the same in all.

use offtake_core::EpochUnit::{Micros, Millis, Nanos};
use offtake_schema::{Digits, Type};
use serde_json::Value as Json;

use super::logical::Logical;

/// PostgreSQL's types that Debezium sends as their text.
const TEXTUAL: &str =
    "inet cidr macaddr macaddr8 int4range int8range numrange daterange tsrange tstzrange name";
/// What stands for no limit, in a length.
const UNBOUNDED: u32 = i32::MAX as u32;

/// Whether Debezium sends a value of this PostgreSQL type as the bytes of its text.
pub fn is_unknown_type(name: &str) -> bool {
    const NAMES: &str = "int4multirange int8multirange nummultirange datemultirange tsmultirange \
                         tstzmultirange tsquery pg_lsn jsonpath pg_snapshot txid_snapshot xid xid8 cid tid";
    NAMES.split(' ').any(|known| known == name)
}

/// A type, and how its values are read.
pub type AnnotatedType = (Type, Option<Logical>);

pub struct Annotation<'a> {
    /// Such as `io.debezium.time.Date`.
    pub name: Option<&'a str>,
    /// An object of texts.
    pub parameters: &'a Json,
}

/// A whole number, which may be written as text.
pub fn number<T: std::str::FromStr>(json: &Json) -> Option<T> {
    match json {
        Json::String(text) => text.trim().parse().ok(),
        other => other.as_number()?.to_string().parse().ok(),
    }
}

pub fn time(digits: u8, has_zone: bool) -> Type {
    Type::Time { digits, has_zone }
}

pub fn timestamp(digits: u8, has_zone: bool) -> Type {
    Type::Timestamp { digits, has_zone }
}

pub fn decimal(precision: Option<u32>, scale: i32) -> AnnotatedType {
    let kind = Type::Decimal(Some(Digits { precision, scale }));
    (kind, Some(Logical::Decimal(scale.into())))
}

impl Annotation<'_> {
    /// What it makes of a value that is otherwise `plain`.
    pub fn apply(&self, plain: AnnotatedType) -> AnnotatedType {
        let (kind, logical) = self.named(&plain.0).unwrap_or(plain);
        let source = self.source("type").as_str().unwrap_or_default();
        let source = source.to_ascii_lowercase();
        match &kind {
            Type::Array(element) => {
                let element = source
                    .strip_prefix('_')
                    .and_then(|source| self.as_in_source(element, source));
                (
                    element.map_or(kind, |element| Type::Array(element.into())),
                    logical,
                )
            }
            Type::Bytes if is_unknown_type(&source) => {
                (Type::TEXT.in_postgres(source), Some(Logical::Utf8))
            }
            _ => (self.as_in_source(&kind, &source).unwrap_or(kind), logical),
        }
    }

    fn named(&self, plain: &Type) -> Option<AnnotatedType> {
        use Logical::*;
        let (package, name) = self.name?.rsplit_once('.')?;
        let parameter = |name: &str| &self.parameters[name];
        let (kind, logical) = match (package, name) {
            ("org.apache.kafka.connect.data", "Decimal") => {
                // Avro may have said so already, and better.
                let has_own = parameter("scale").is_null() && matches!(plain, Type::Decimal(_));
                let precision = number(parameter("connect.decimal.precision"));
                let scale = number(parameter("scale")).unwrap_or(0);
                return (!has_own).then(|| decimal(precision, scale));
            }
            ("org.apache.kafka.connect.data", "Timestamp") => {
                (timestamp(3, true), DebeziumTimestamp(Millis))
            }
            ("org.apache.kafka.connect.data" | "io.debezium.time", "Date") => (Type::Date, Date),
            ("org.apache.kafka.connect.data" | "io.debezium.time", "Time") => {
                (time(3, false), Clock(Millis))
            }
            ("io.debezium.time", _) => match name {
                "MicroTime" => (time(6, false), Clock(Micros)),
                "NanoTime" => (time(9, false), Clock(Nanos)),
                "Timestamp" => (timestamp(3, false), DebeziumTimestamp(Millis)),
                "MicroTimestamp" => (timestamp(6, false), DebeziumTimestamp(Micros)),
                "NanoTimestamp" => (timestamp(9, false), DebeziumTimestamp(Nanos)),
                "MicroDuration" => (Type::Interval, Clock(Micros)),
                "NanoDuration" => (Type::Interval, Clock(Nanos)),
                "IsoDate" => (Type::Date, TimeText),
                "IsoTimestamp" => (timestamp(9, false), TimeText),
                "ZonedTimestamp" => (timestamp(9, true), TimeText),
                "StructuredDate" => (Type::Date, TimeParts),
                "StructuredTime" => (time(9, false), TimeParts),
                "StructuredZonedTime" => (time(9, true), TimeParts),
                "StructuredTimestamp" => (timestamp(9, false), TimeParts),
                "StructuredZonedTimestamp" => (timestamp(9, true), TimeParts),
                "StructuredDuration" => (Type::Interval, IntervalParts),
                "IsoTime" => return Some((time(9, false), None)),
                "ZonedTime" => return Some((time(9, true), None)),
                "Interval" => return Some((Type::Interval, None)),
                _ => return None,
            },
            ("io.debezium.data", "VariableScaleDecimal") => (Type::NUMBER, VariableDecimal),
            ("io.debezium.data", "Json") => (Type::Json, JsonText),
            ("io.debezium.data", "Uuid") => (Type::Uuid, Uuid),
            ("io.debezium.data" | "io.debezium.data.geometry", _) => {
                let kind = match name {
                    "Bits" => Type::Bits(bounded(parameter("length"))),
                    "Enum" => {
                        let symbols = parameter("allowed").as_str()?.split(',');
                        Type::Enum(symbols.map(str::to_owned).collect())
                    }
                    "Xml" | "Tsvector" | "Point" | "Circle" | "Line" => {
                        plain.clone().in_postgres(name.to_ascii_lowercase())
                    }
                    _ => return None,
                };
                return Some((kind, None));
            }
            _ => return None,
        };
        Some((kind, Some(logical)))
    }

    /// Debezium adds these under `column.propagate.source.type`.
    fn source(&self, what: &str) -> &Json {
        &self.parameters[format!("__debezium.source.column.{what}")]
    }

    /// Databases use one name for different types, so a name counts only beside the type that
    /// Debezium sends for it.
    fn as_in_source(&self, kind: &Type, source: &str) -> Option<Type> {
        let (length, scale) = (bounded(self.source("length")), number(self.source("scale")));
        let named = |name: String| kind.clone().in_postgres(name);
        let precision = || scale.and_then(|digits: i32| u8::try_from(digits).ok());
        let precision = || precision().filter(|&digits| digits < 6);
        Some(match (kind, source) {
            (Type::Text(_), "varchar" | "nvarchar" | "varchar2" | "nvarchar2") => {
                length.map_or(named("varchar".into()), |length| Type::Text(Some(length)))
            }
            (Type::Text(_), "bpchar") => named(format!("char({})", length?)),
            (Type::Text(_) | Type::Float64, "numeric" | "decimal") => {
                // PostgreSQL's driver gives this length to a numeric that declares none.
                let declared = length.filter(|&length| length != 131_089).zip(scale);
                declared.map_or(Type::NUMBER, |(length, scale)| Type::decimal(length, scale))
            }
            (Type::Text(_) | Type::Float64, "money") => Type::NUMBER,
            (Type::Text(_), "bytea" | "blob" | "binary" | "varbinary") => Type::Bytes,
            (Type::Text(_), _) if is_unknown_type(source) => Type::Bytes.in_postgres(source),
            (Type::Text(_), _) if is_textual(source) => named(source.into()),
            (Type::Integer(_), "oid") | (Type::Json, "json") => named(source.into()),
            (Type::Struct(_), "box" | "lseg" | "path") => named(source.into()),
            (Type::Bits(Some(length)), "varbit") => named(format!("varbit({length})")),
            (Type::Time { has_zone, .. }, "time" | "timetz") => {
                time(precision()?, *has_zone).with_declared_digits()
            }
            (Type::Timestamp { has_zone, .. }, "timestamp" | "timestamptz") => {
                timestamp(precision()?, *has_zone).with_declared_digits()
            }
            (Type::Interval, "interval") => named(format!("interval({})", precision()?)),
            _ => return None,
        })
    }
}

fn is_textual(source: &str) -> bool {
    TEXTUAL.split(' ').any(|name| name == source)
}

fn bounded(length: &Json) -> Option<u32> {
    number(length).filter(|length| (1..UNBOUNDED).contains(length))
}
