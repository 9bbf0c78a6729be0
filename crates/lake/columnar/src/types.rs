//! The types that both Parquet and Iceberg have. They are saved, so their names are a format.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use offtake_core::spelling::same_ignoring_case;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};

/// The most digits that a decimal has.
pub(crate) const MAX_PRECISION: u8 = 38;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// Of day, in microseconds.
    Time,
    Timestamp {
        has_zone: bool,
        has_nanos: bool,
    },
    String,
    /// A string that holds JSON, which keeps `1` and `"1"` apart.
    Json,
    Uuid,
    Binary,
    /// So many bytes.
    Fixed(i32),
    List(Box<Column>),
    /// The key and the value.
    Map(Box<[Column; 2]>),
    Struct(Vec<Column>),
}

/// A column, or a part of a nested one. Only Iceberg's have more than a name and a type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    #[serde(skip)]
    pub id: Option<i32>,
    #[serde(skip)]
    pub is_required: bool,
    /// A field of such a name still fills it.
    #[serde(skip)]
    pub former_names: Vec<String>,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self {
            name: name.into(),
            kind,
            id: None,
            is_required: false,
            former_names: Vec::new(),
        }
    }

    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.name == name || self.former_names.iter().any(|former| former == name)
    }

    pub(crate) fn is_named_in_any_case(&self, name: &str) -> bool {
        let mut names = self.former_names.iter().chain([&self.name]);
        names.any(|known| same_ignoring_case(known, name))
    }

    pub(crate) fn with_kind(&self, kind: ColumnType) -> Self {
        Self {
            kind,
            ..self.clone()
        }
    }

    pub(crate) fn arrow_field(&self) -> Field {
        let mut metadata = HashMap::new();
        if let Some(id) = self.id {
            metadata.insert(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string());
        }
        if self.kind == ColumnType::Uuid {
            metadata.insert("ARROW:extension:name".into(), "arrow.uuid".into());
        }
        Field::new(&self.name, self.kind.arrow_type(), !self.is_required).with_metadata(metadata)
    }
}

pub(crate) fn arrow_fields(columns: &[Column]) -> Fields {
    columns.iter().map(Column::arrow_field).collect()
}

pub(crate) fn map_entries(entry: &[Column; 2]) -> Arc<Field> {
    let [key, value] = entry.each_ref().map(Column::arrow_field);
    let fields = Fields::from(vec![key.with_nullable(false), value]);
    Arc::new(Field::new("key_value", DataType::Struct(fields), false))
}

/// How many columns a Parquet file has for these.
pub(crate) fn leaves(columns: &[Column]) -> usize {
    let of_one = |column: &Column| leaves(column.kind.children()).max(1);
    columns.iter().map(of_one).sum()
}

impl ColumnType {
    pub const INSTANT: Self = Self::Timestamp {
        has_zone: true,
        has_nanos: false,
    };

    pub(crate) fn list(element: Self) -> Self {
        Self::List(Box::new(Column::new("element", element)))
    }

    pub(crate) fn map(key: Self, value: Self) -> Self {
        Self::Map(Box::new([
            Column::new("key", key),
            Column::new("value", value),
        ]))
    }

    pub fn children(&self) -> &[Column] {
        match self {
            Self::List(element) => std::slice::from_ref(element),
            Self::Map(entry) => &entry[..],
            Self::Struct(fields) => fields,
            _ => &[],
        }
    }

    pub(crate) fn arrow_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            &Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp {
                has_zone,
                has_nanos,
            } => {
                let unit = if *has_nanos {
                    TimeUnit::Nanosecond
                } else {
                    TimeUnit::Microsecond
                };
                DataType::Timestamp(unit, has_zone.then(|| "+00:00".into()))
            }
            Self::String | Self::Json => DataType::Utf8,
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Binary => DataType::Binary,
            Self::Fixed(bytes) => DataType::FixedSizeBinary(*bytes),
            Self::List(element) => DataType::List(element.arrow_field().into()),
            Self::Map(entry) => DataType::Map(map_entries(entry), false),
            Self::Struct(fields) => DataType::Struct(arrow_fields(fields)),
        }
    }
}
