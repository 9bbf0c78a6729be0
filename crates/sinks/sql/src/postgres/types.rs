//! The type that a new column gets.

use offtake_formats::{Digits, Type};

const MAX_PRECISION: u32 = 1000;
const MAX_LENGTH: u32 = 10_485_760;

pub fn column_type(kind: &Type) -> String {
    let name = match kind {
        Type::Postgres { name, .. } => name,
        Type::Decimal(Some(Digits {
            precision: Some(precision @ 1..=MAX_PRECISION),
            scale,
        })) if (0..=*precision as i32).contains(scale) => {
            return format!("numeric({precision},{scale})");
        }
        Type::Text(Some(length @ 1..=MAX_LENGTH)) => return format!("varchar({length})"),
        Type::Bits(Some(length @ 1..=MAX_LENGTH)) => return format!("bit({length})"),
        Type::Array(element) if fits_array(element) => return column_type(element) + "[]",
        Type::Unknown | Type::Text(_) | Type::Enum(_) => "text",
        Type::Bool => "boolean",
        Type::Integer(..=2) => "smallint",
        Type::Integer(..=4) => "integer",
        Type::Integer(_) => "bigint",
        Type::Float32 => "real",
        Type::Float64 => "double precision",
        Type::Decimal(_) => "numeric",
        Type::Bytes => "bytea",
        Type::Bits(_) => "varbit",
        Type::Uuid => "uuid",
        Type::Date => "date",
        // A unit does not say that the source has no more digits, and fewer save no room.
        Type::Time {
            has_zone: false, ..
        } => "time",
        Type::Time { has_zone: true, .. } => "timetz",
        Type::Timestamp {
            has_zone: false, ..
        } => "timestamp",
        Type::Timestamp { has_zone: true, .. } => "timestamptz",
        Type::Interval => "interval",
        Type::Any | Type::Json | Type::Array(_) | Type::Map(_) | Type::Struct(_) => "jsonb",
    };
    name.to_owned()
}

/// PostgreSQL's arrays of arrays must be rectangular, and JSON is the better home for nested values.
fn fits_array(element: &Type) -> bool {
    !matches!(
        element,
        Type::Unknown | Type::Any | Type::Array(_) | Type::Map(_) | Type::Struct(_)
    )
}
