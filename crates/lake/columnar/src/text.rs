//! Values of columns as text, for `preview` and for `audit`.
//!
//! A value reads the same whichever of its column's types a file has for it, and whoever wrote that.

use std::fmt::Write;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, DecimalType, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType, TimestampNanosecondType,
};
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Fields, TimeUnit};
use offtake_formats::{Cell, Value, push_json_string};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::{Column, ColumnType};

/// The column's array among those of a file or a struct: by its id if it has one, and else by its name.
pub(crate) fn array_of<'a>(
    column: &Column,
    fields: &Fields,
    arrays: &'a [ArrayRef],
) -> Option<&'a ArrayRef> {
    let index = fields.iter().position(|field| {
        let id = field.metadata().get(PARQUET_FIELD_ID_META_KEY);
        match (column.id, id) {
            (Some(own), Some(id)) => id.parse() == Ok(own),
            _ => *field.name() == column.name,
        }
    });
    arrays.get(index?)
}

/// `None` is null. Nested values are JSON, without the fields that are null.
pub(crate) fn cell_text(kind: &ColumnType, array: &dyn Array, row: usize) -> Option<String> {
    if array.is_null(row) {
        return None;
    }
    let of_value = |value: Value<'_>| value.to_text().map(String::from);
    let timestamp = |micros, nanos, zone: &Option<_>| {
        let text = of_value(Value::Timestamp(micros, nanos))?;
        Some(
            text.trim_end_matches(|c| zone.is_none() && c == 'Z')
                .to_owned(),
        )
    };
    Some(match array.data_type() {
        DataType::Boolean => array.as_boolean().value(row).to_string(),
        DataType::Int8 => array.as_primitive::<Int8Type>().value(row).to_string(),
        DataType::Int16 => array.as_primitive::<Int16Type>().value(row).to_string(),
        DataType::Int32 => array.as_primitive::<Int32Type>().value(row).to_string(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).to_string(),
        DataType::Float32 => of_value(Value::Float32(
            array.as_primitive::<Float32Type>().value(row),
        ))?,
        DataType::Float64 => of_value(Value::Float64(
            array.as_primitive::<Float64Type>().value(row),
        ))?,
        &DataType::Decimal128(precision, scale) => {
            let unscaled = array.as_primitive::<Decimal128Type>().value(row);
            let text = Decimal128Type::format_decimal(unscaled, precision, scale);
            if scale > 0 {
                text.trim_end_matches('0').trim_end_matches('.').to_owned()
            } else {
                text
            }
        }
        DataType::Date32 => of_value(Value::Date(array.as_primitive::<Date32Type>().value(row)))?,
        DataType::Time64(TimeUnit::Microsecond) => {
            let micros = array.as_primitive::<Time64MicrosecondType>().value(row);
            let since_midnight = jiff::SignedDuration::from_micros(micros);
            jiff::civil::Time::midnight()
                .wrapping_add(since_midnight)
                .to_string()
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) => timestamp(
            array.as_primitive::<TimestampMicrosecondType>().value(row),
            0,
            zone,
        )?,
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            let nanos = array.as_primitive::<TimestampNanosecondType>().value(row);
            timestamp(nanos.div_euclid(1000), nanos.rem_euclid(1000) as u16, zone)?
        }
        DataType::Utf8 => array.as_string::<i32>().value(row).to_owned(),
        DataType::Binary => of_value(Value::Binary(array.as_binary::<i32>().value(row)))?,
        DataType::FixedSizeBinary(_) => {
            let bytes = array.as_fixed_size_binary().value(row);
            match (kind, bytes.try_into()) {
                (ColumnType::Uuid, Ok(id)) => Cell::Uuid(id).into_text()?.into(),
                _ => of_value(Value::Binary(bytes))?,
            }
        }
        other => {
            nested_text(kind, array, row).unwrap_or_else(|| format!("a value of type {other}"))
        }
    })
}

/// `None` if the array is not of that kind.
fn nested_text(kind: &ColumnType, array: &dyn Array, row: usize) -> Option<String> {
    let mut items = Vec::new();
    let entry = |name: &str, json: String| {
        let mut text = String::new();
        push_json_string(&mut text, name);
        let _ = write!(text, ":{json}");
        text
    };
    match kind {
        ColumnType::List(element) => {
            let elements = array.as_list_opt::<i32>()?.value(row);
            items.extend((0..elements.len()).map(|index| json(&element.kind, &elements, index)));
            return Some(format!("[{}]", items.join(",")));
        }
        ColumnType::Map(parts) => {
            let entries = array.as_map_opt()?.value(row);
            for index in 0..entries.len() {
                let key = cell_text(&parts[0].kind, entries.column(0), index)?;
                items.push(entry(&key, json(&parts[1].kind, entries.column(1), index)));
            }
        }
        _ => {
            let object = array.as_struct_opt()?;
            for column in kind.children() {
                let field = array_of(column, object.fields(), object.columns());
                if let Some(field) = field.filter(|field| field.is_valid(row)) {
                    items.push(entry(&column.name, json(&column.kind, field, row)));
                }
            }
        }
    }
    Some(format!("{{{}}}", items.join(",")))
}

fn json(kind: &ColumnType, array: &dyn Array, row: usize) -> String {
    let Some(text) = cell_text(kind, array, row) else {
        return "null".into();
    };
    let is_bare =
        matches!(kind, ColumnType::Boolean | ColumnType::Json) || !kind.children().is_empty();
    if is_bare || array.data_type().is_numeric() {
        return text;
    }
    let mut quoted = String::new();
    push_json_string(&mut quoted, &text);
    quoted
}
