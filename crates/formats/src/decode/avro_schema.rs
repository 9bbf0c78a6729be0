//! An Avro schema, compiled to what reading needs.

use std::collections::HashMap;

use offtake_core::text::excerpt;
use offtake_schema::{DeclaredTypes, InferredType};
use serde_json::{Map, Value as Json};

use super::logical::LogicalType;
use super::output::json_label;
use super::schema_error::{AvroSchemaError, SchemaError};
use crate::push_json_string;

pub struct AvroField {
    pub name: String,
    pub label: String,
    pub node: usize,
}

pub enum AvroType {
    Null,
    Boolean,
    /// An int or a long, which are written alike.
    Long(Option<LogicalType>),
    Float,
    Double,
    /// With its size, if that is fixed.
    Bytes(Option<usize>, Option<LogicalType>),
    String(Option<LogicalType>),
    /// Months, days and milliseconds.
    Duration,
    /// The symbols, as JSON.
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<AvroField>),
    VariableDecimal,
}

#[derive(Default)]
pub struct AvroSchema {
    pub nodes: Vec<AvroType>,
    pub root: usize,
    names: HashMap<String, usize>,
}

impl AvroSchema {
    /// The last text is the schema, and those before it define the names that it refers to.
    pub fn compile(texts: &[&str]) -> Result<Self, SchemaError> {
        let mut schema = Self::default();
        for text in texts {
            // serde_json's limit of 128 levels bounds the recursion below.
            let json = serde_json::from_str(text).map_err(SchemaError::AvroNotJson)?;
            schema.root = schema.add(&json, "").map_err(SchemaError::Avro)?;
        }
        Ok(schema)
    }

    fn push(&mut self, node: AvroType) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn add(&mut self, json: &Json, namespace: &str) -> Result<usize, AvroSchemaError> {
        match json {
            Json::String(name) => self.add_type(name, &Map::new(), namespace),
            Json::Array(branches) => {
                let branches = branches
                    .iter()
                    .map(|branch| self.add(branch, namespace))
                    .collect::<Result<_, _>>()?;
                Ok(self.push(AvroType::Union(branches)))
            }
            Json::Object(object) => match part(object, "type")? {
                Json::String(name) => self.add_type(name, object, namespace),
                inner => self.add(inner, namespace),
            },
            other => Err(AvroSchemaError::NotType {
                json: other.to_string(),
            }),
        }
    }

    fn add_type(
        &mut self,
        name: &str,
        object: &Map<String, Json>,
        namespace: &str,
    ) -> Result<usize, AvroSchemaError> {
        let node = match name {
            "null" => AvroType::Null,
            "boolean" => AvroType::Boolean,
            "int" | "long" => AvroType::Long(logical(object)),
            "float" => AvroType::Float,
            "double" => AvroType::Double,
            "bytes" => AvroType::Bytes(None, logical(object)),
            "string" => AvroType::String(logical(object)),
            "array" => AvroType::Array(self.add(part(object, "items")?, namespace)?),
            "map" => AvroType::Map(self.add(part(object, "values")?, namespace)?),
            "record" | "error" | "enum" | "fixed" => {
                return self.add_named(name, object, namespace);
            }
            _ => {
                let known = self
                    .names
                    .get(&format!("{namespace}.{name}"))
                    .or_else(|| self.names.get(name));
                return known
                    .copied()
                    .ok_or_else(|| AvroSchemaError::UndefinedType {
                        excerpt: excerpt(name.as_bytes()),
                    });
            }
        };
        Ok(self.push(node))
    }

    fn add_named(
        &mut self,
        kind: &str,
        object: &Map<String, Json>,
        namespace: &str,
    ) -> Result<usize, AvroSchemaError> {
        let name = text(part(object, "name")?)?;
        let own_namespace = object
            .get("namespace")
            .and_then(Json::as_str)
            .unwrap_or(namespace);
        let (namespace, name) = name.rsplit_once('.').unwrap_or((own_namespace, name));
        let full_name = if namespace.is_empty() {
            name.to_owned()
        } else {
            format!("{namespace}.{name}")
        };
        // Named first, since a record may hold itself.
        let index = self.push(AvroType::Null);
        self.names.insert(full_name.clone(), index);
        let list = |key| {
            part(object, key)?
                .as_array()
                .ok_or(AvroSchemaError::NotList { key })
        };
        self.nodes[index] = match kind {
            "fixed" => match part(object, "size")?
                .as_u64()
                .ok_or(AvroSchemaError::SizeNotNumber)? as usize
            {
                12 if object
                    .get("logicalType")
                    .is_some_and(|name| name == "duration") =>
                {
                    AvroType::Duration
                }
                size => AvroType::Bytes(Some(size), logical(object)),
            },
            "enum" => {
                let quoted = |symbol| {
                    let mut json = String::new();
                    text(symbol)
                        .map(|symbol| push_json_string(&mut json, symbol))
                        .map(|()| json)
                };
                AvroType::Enum(
                    list("symbols")?
                        .iter()
                        .map(quoted)
                        .collect::<Result<_, _>>()?,
                )
            }
            _ if LogicalType::named(&full_name, 0) == Some(LogicalType::VariableDecimal) => {
                AvroType::VariableDecimal
            }
            _ => {
                let mut fields = Vec::new();
                for field in list("fields")? {
                    let field = field.as_object().ok_or(AvroSchemaError::FieldNotObject)?;
                    let name = text(part(field, "name")?)?.to_owned();
                    let node = self.add(part(field, "type")?, namespace)?;
                    fields.push(AvroField {
                        label: json_label(&name),
                        name,
                        node,
                    });
                }
                AvroType::Record(fields)
            }
        };
        Ok(index)
    }

    /// The one type, besides null, that a node allows.
    fn non_null_type(&self, node: usize) -> Option<&AvroType> {
        let AvroType::Union(branches) = &self.nodes[node] else {
            return Some(&self.nodes[node]);
        };
        let mut others = branches
            .iter()
            .map(|&branch| &self.nodes[branch])
            .filter(|node| !matches!(node, AvroType::Null));
        match (others.next(), others.next()) {
            (only, None) => only,
            _ => None,
        }
    }

    pub fn declared_types(&self, within: Option<&str>) -> Option<DeclaredTypes> {
        let fields = |node| {
            if let AvroType::Record(fields) = self.non_null_type(node)? {
                Some(fields)
            } else {
                None
            }
        };
        let node = match within {
            Some(name) => {
                fields(self.root)?
                    .iter()
                    .find(|field| field.name == name)?
                    .node
            }
            None => self.root,
        };
        let column_type = |field: &AvroField| match self.non_null_type(field.node) {
            Some(
                AvroType::Long(Some(logical))
                | AvroType::Bytes(_, Some(logical))
                | AvroType::String(Some(logical)),
            ) => logical.column_type(),
            Some(AvroType::Boolean) => InferredType::Bool,
            Some(AvroType::Long(_)) => InferredType::Integer,
            Some(AvroType::Float | AvroType::Double | AvroType::VariableDecimal) => {
                InferredType::Number
            }
            Some(AvroType::Bytes(..)) => InferredType::Bytes,
            Some(AvroType::String(_) | AvroType::Enum(_) | AvroType::Duration | AvroType::Null) => {
                InferredType::Text
            }
            _ => InferredType::Json,
        };
        Some(
            fields(node)?
                .iter()
                .map(|field| (field.name.clone(), column_type(field)))
                .collect(),
        )
    }
}

fn part<'a>(object: &'a Map<String, Json>, key: &'static str) -> Result<&'a Json, AvroSchemaError> {
    object.get(key).ok_or(AvroSchemaError::MissingKey { key })
}

fn text(json: &Json) -> Result<&str, AvroSchemaError> {
    json.as_str().ok_or(AvroSchemaError::NameNotText)
}

fn logical(object: &Map<String, Json>) -> Option<LogicalType> {
    let scale = object.get("scale").and_then(Json::as_i64);
    let scale = scale
        .or_else(|| {
            object.get("connect.parameters")?["scale"]
                .as_str()?
                .parse()
                .ok()
        })
        .unwrap_or(0);
    ["logicalType", "connect.name"]
        .iter()
        .find_map(|key| LogicalType::named(object.get(*key)?.as_str()?, scale))
}
