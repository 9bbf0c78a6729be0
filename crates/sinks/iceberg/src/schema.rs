//! A table's schema as columns, and back.

use std::sync::Arc;

use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType,
    TableMetadata, Type,
};
use offtake_columnar::{Column, ColumnType};
use offtake_core::spelling::same_ignoring_case;

/// The comment of a string column that holds JSON, which Iceberg has no type for. A list's elements
/// and a map's values have no comment of their own, so theirs is on the list or the map.
const JSON_DOC: &str = "JSON";
const MAX_FIXED_BYTES: u64 = 1 << 20;

const fn timestamp(has_zone: bool, has_nanos: bool) -> ColumnType {
    ColumnType::Timestamp {
        has_zone,
        has_nanos,
    }
}

/// Those without parameters.
static PLAIN_TYPES: [(PrimitiveType, ColumnType); 15] = [
    (PrimitiveType::Boolean, ColumnType::Boolean),
    (PrimitiveType::Int, ColumnType::Int),
    (PrimitiveType::Long, ColumnType::Long),
    (PrimitiveType::Float, ColumnType::Float),
    (PrimitiveType::Double, ColumnType::Double),
    (PrimitiveType::Date, ColumnType::Date),
    (PrimitiveType::Time, ColumnType::Time),
    (PrimitiveType::Timestamp, timestamp(false, false)),
    (PrimitiveType::Timestamptz, timestamp(true, false)),
    (PrimitiveType::TimestampNs, timestamp(false, true)),
    (PrimitiveType::TimestamptzNs, timestamp(true, true)),
    (PrimitiveType::String, ColumnType::String),
    (PrimitiveType::String, ColumnType::Json),
    (PrimitiveType::Uuid, ColumnType::Uuid),
    (PrimitiveType::Binary, ColumnType::Binary),
];

/// The error names a column that cannot be written.
pub fn columns_of(metadata: &TableMetadata) -> Result<Vec<Column>, String> {
    let schemas = metadata
        .schemas_iter()
        .map(|schema| schema.as_struct().fields());
    struct_columns(
        metadata.current_schema().as_struct().fields(),
        &schemas.collect::<Vec<_>>(),
    )
}

/// `versions` are what the struct has been in each of the table's schemas.
fn struct_columns(
    fields: &[NestedFieldRef],
    versions: &[&[NestedFieldRef]],
) -> Result<Vec<Column>, String> {
    let ever: Vec<_> = versions.iter().copied().flatten().collect();
    let mut columns = Vec::new();
    for field in fields {
        let earlier: Vec<_> = ever
            .iter()
            .filter(|it| it.id == field.id)
            .map(|it| &***it)
            .collect();
        let mut column = column(field, &earlier, field.doc.as_deref() == Some(JSON_DOC))?;
        for NestedField { name, .. } in earlier {
            // A name that another column has ever had does not say which of them is meant.
            let is_own = || {
                ever.iter()
                    .all(|it| it.id == field.id || !same_ignoring_case(&it.name, name))
            };
            if !same_ignoring_case(name, &field.name)
                && !column.former_names.contains(name)
                && is_own()
            {
                column.former_names.push(name.clone());
            }
        }
        column.former_names.sort();
        columns.push(column);
    }
    Ok(columns)
}

fn parts(kind: &Type) -> Vec<&NestedField> {
    match kind {
        Type::List(list) => vec![&list.element_field],
        Type::Map(map) => vec![&map.key_field, &map.value_field],
        _ => Vec::new(),
    }
}

/// `versions` are what the field has been in each schema.
fn column(
    field: &NestedField,
    versions: &[&NestedField],
    holds_json: bool,
) -> Result<Column, String> {
    let unsupported = || {
        format!(
            "its column `{}` is of type {}, which Offtake cannot write",
            field.name, field.field_type
        )
    };
    let part = |index: usize, holds_json| {
        let earlier = versions
            .iter()
            .filter_map(|it| parts(&it.field_type).get(index).copied());
        column(
            parts(&field.field_type)[index],
            &earlier.collect::<Vec<_>>(),
            holds_json,
        )
    };
    let kind = match &*field.field_type {
        Type::Primitive(PrimitiveType::String) if holds_json => ColumnType::Json,
        &Type::Primitive(PrimitiveType::Decimal {
            precision: precision @ 1..=38,
            scale,
        }) if scale <= precision => ColumnType::Decimal {
            precision: precision as u8,
            scale: scale as u8,
        },
        &Type::Primitive(PrimitiveType::Fixed(bytes @ 1..=MAX_FIXED_BYTES)) => {
            ColumnType::Fixed(bytes as i32)
        }
        Type::Primitive(plain) => PLAIN_TYPES
            .iter()
            .find(|it| it.0 == *plain)
            .ok_or_else(unsupported)?
            .1
            .clone(),
        Type::List(_) => ColumnType::List(Box::new(part(0, holds_json)?)),
        Type::Map(_) => ColumnType::Map(Box::new([part(0, false)?, part(1, holds_json)?])),
        Type::Struct(object) if !object.fields().is_empty() => {
            let earlier = versions.iter().filter_map(|it| match &*it.field_type {
                Type::Struct(object) => Some(object.fields()),
                _ => None,
            });
            ColumnType::Struct(struct_columns(
                object.fields(),
                &earlier.collect::<Vec<_>>(),
            )?)
        }
        _ => return Err(unsupported()),
    };
    Ok(Column {
        id: Some(field.id),
        is_required: field.required,
        ..Column::new(&field.name, kind)
    })
}

/// The table's next schema. A column without an id gets a new one, and any other keeps its comment
/// and its defaults.
pub fn schema_with(metadata: &TableMetadata, columns: &[Column]) -> Result<Schema, String> {
    let (current, mut last_id) = (metadata.current_schema(), metadata.last_column_id());
    let next_id = metadata
        .schemas_iter()
        .map(|schema| schema.schema_id() + 1)
        .max();
    let schema = Schema::builder()
        .with_schema_id(next_id.unwrap_or_default())
        .with_identifier_field_ids(current.identifier_field_ids())
        .with_fields(fields(columns, current, &mut last_id))
        .build();
    schema.map_err(|error| error.message().to_owned())
}

fn fields(columns: &[Column], current: &Schema, last_id: &mut i32) -> Vec<NestedFieldRef> {
    // The columns of one level are numbered before their parts, as Iceberg itself does it.
    let mut id = |column: &Column| {
        *last_id += i32::from(column.id.is_none());
        column.id.unwrap_or(*last_id)
    };
    let ids: Vec<_> = columns.iter().map(&mut id).collect();
    let field = |(column, id): (&Column, i32)| {
        let mut parts = fields(column.kind.children(), current, last_id);
        let kind = match &column.kind {
            ColumnType::Struct(_) => Type::Struct(StructType::new(parts)),
            ColumnType::List(_) => Type::List(ListType::new(parts.remove(0))),
            ColumnType::Map(_) => {
                let key = NestedField {
                    required: true,
                    ..Arc::unwrap_or_clone(parts.remove(0))
                };
                Type::Map(MapType::new(key.into(), parts.remove(0)))
            }
            scalar => Type::Primitive(primitive(scalar)),
        };
        Arc::new(match current.field_by_id(id) {
            Some(known) => NestedField {
                field_type: Box::new(kind),
                ..(**known).clone()
            },
            None if holds_json(&column.kind) => {
                NestedField::optional(id, &column.name, kind).with_doc(JSON_DOC)
            }
            None => NestedField::optional(id, &column.name, kind),
        })
    };
    columns.iter().zip(ids).map(field).collect()
}

fn holds_json(kind: &ColumnType) -> bool {
    match kind {
        ColumnType::List(element) => holds_json(&element.kind),
        ColumnType::Map(entry) => holds_json(&entry[1].kind),
        other => *other == ColumnType::Json,
    }
}

fn primitive(scalar: &ColumnType) -> PrimitiveType {
    match *scalar {
        ColumnType::Decimal { precision, scale } => PrimitiveType::Decimal {
            precision: precision.into(),
            scale: scale.into(),
        },
        ColumnType::Fixed(bytes) => PrimitiveType::Fixed(bytes as u64),
        _ => PLAIN_TYPES
            .iter()
            .find(|it| it.1 == *scalar)
            .map_or(PrimitiveType::String, |it| it.0.clone()),
    }
}

/// Whether rows that were encoded for the `old` columns would be encoded alike for the `new` ones,
/// if they had no field without a column.
pub fn only_adds(old: &[Column], new: &[Column]) -> bool {
    let is_kept = |old: &Column| {
        new.iter().any(|new| {
            (new.id, &new.name) == (old.id, &old.name)
                && (old.is_required || !new.is_required)
                && only_adds(old.kind.children(), new.kind.children())
        })
    };
    old.iter().all(is_kept)
        && new
            .iter()
            .all(|new| !new.is_required || old.iter().any(|old| old.id == new.id))
}
