//! An Avro schema, compiled to what reading needs, and to its types.

use std::collections::HashMap;
use std::sync::Arc;

use offtake_core::EpochUnit::{Micros, Millis, Nanos};
use offtake_core::text::excerpt;
use offtake_schema::{Field, Type};
use serde_json::{Map, Value as Json};

use super::annotation::{AnnotatedType, Annotation, decimal, number, time, timestamp};
use super::connect::primitive;
use super::limits::{MAX_DEPTH, MAX_TYPES};
use super::logical::Logical;
use super::schema_error::{AvroSchemaError, SchemaError};
use crate::document::{Name, Shape};

pub struct AvroField {
    pub name: Name,
    /// That of its name.
    pub length: usize,
    pub node: usize,
    has_default: bool,
}

pub enum AvroType {
    Null,
    Boolean,
    /// An int or a long, which are written alike.
    Long(Option<Logical>),
    Float,
    Double,
    /// With its size, if that is fixed.
    Bytes(Option<usize>, Option<Logical>),
    String(Option<Logical>),
    /// Months, days and milliseconds.
    Duration,
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<AvroField>, Option<Logical>),
}

pub struct AvroSchema {
    pub nodes: Vec<AvroType>,
    pub root: usize,
    pub shape: Arc<Shape>,
    /// For `bytes: base64`, under which bytes are text.
    pub shape_with_base64: Arc<Shape>,
}

#[derive(Default)]
struct Compiler {
    nodes: Vec<AvroType>,
    /// By node, the name and the parameters that Kafka Connect gives it.
    annotations: Vec<(Option<String>, Json)>,
    /// By node, the type of a value that holds no others, before its annotation.
    scalars: Vec<Type>,
    named: HashMap<String, usize>,
    shape: Shape,
}

impl AvroSchema {
    /// The last text is the schema, and those before it define the names that it refers to.
    pub fn compile(texts: &[&str]) -> Result<Self, SchemaError> {
        let (mut compiler, mut root) = (Compiler::default(), 0);
        for text in texts {
            // serde_json's limit of 128 levels bounds the recursion below.
            let json = serde_json::from_str(text).map_err(SchemaError::AvroNotJson)?;
            root = compiler.add(&json, "").map_err(SchemaError::Avro)?;
        }
        let shape = |bytes: Type| {
            let mut walk = TypeWalk {
                compiler: &compiler,
                bytes,
                within: Vec::new(),
                visited: 0,
            };
            Arc::new(Shape {
                types: walk.type_of(root).into(),
                names: compiler.shape.names.clone(),
            })
        };
        Ok(Self {
            shape: shape(Type::Bytes),
            shape_with_base64: shape(Type::TEXT),
            nodes: compiler.nodes,
            root,
        })
    }
}

impl Compiler {
    fn push(&mut self, node: AvroType) -> usize {
        self.nodes.push(node);
        self.annotations.push((None, Json::Null));
        self.scalars.push(Type::Unknown);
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

    /// Notes what `object` says of the node at `index`, and returns how its values are read.
    fn describe(
        &mut self,
        index: usize,
        object: &Map<String, Json>,
        plain: Type,
    ) -> Option<Logical> {
        let text = |key| object.get(key).and_then(Json::as_str);
        let plain = text("connect.type").and_then(primitive).unwrap_or(plain);
        let meaning = logical_type(object, &plain).unwrap_or((plain, None));
        let parameters = object.get("connect.parameters").unwrap_or(&Json::Null);
        let name = text("connect.name");
        self.scalars[index] = meaning.0.clone();
        self.annotations[index] = (name.map(str::to_owned), parameters.clone());
        Annotation { name, parameters }.apply(meaning).1
    }

    fn add_type(
        &mut self,
        name: &str,
        object: &Map<String, Json>,
        namespace: &str,
    ) -> Result<usize, AvroSchemaError> {
        let (plain, node) = match name {
            "null" => (Type::Unknown, AvroType::Null),
            "boolean" => (Type::Bool, AvroType::Boolean),
            "int" => (Type::Integer(4), AvroType::Long(None)),
            "long" => (Type::Integer(8), AvroType::Long(None)),
            "float" => (Type::Float32, AvroType::Float),
            "double" => (Type::Float64, AvroType::Double),
            "bytes" => (Type::Bytes, AvroType::Bytes(None, None)),
            "string" => (Type::TEXT, AvroType::String(None)),
            "array" => {
                let items = self.add(part(object, "items")?, namespace)?;
                (Type::Any, AvroType::Array(items))
            }
            "map" => {
                let values = self.add(part(object, "values")?, namespace)?;
                (Type::Any, AvroType::Map(values))
            }
            "record" | "error" | "enum" | "fixed" => {
                return self.add_named(name, object, namespace);
            }
            _ => {
                let known = self
                    .named
                    .get(&format!("{namespace}.{name}"))
                    .or_else(|| self.named.get(name));
                return known
                    .copied()
                    .ok_or_else(|| AvroSchemaError::UndefinedType {
                        excerpt: excerpt(name.as_bytes()),
                    });
            }
        };
        let index = self.push(node);
        let described = self.describe(index, object, plain);
        if let AvroType::Long(logical) | AvroType::Bytes(_, logical) | AvroType::String(logical) =
            &mut self.nodes[index]
        {
            *logical = described;
        }
        Ok(index)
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
        self.named.insert(full_name.clone(), index);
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
                    self.scalars[index] = Type::Interval;
                    AvroType::Duration
                }
                size => AvroType::Bytes(Some(size), self.describe(index, object, Type::Bytes)),
            },
            "enum" => {
                let symbols = list("symbols")?.iter();
                let symbols = symbols.map(|symbol| text(symbol).map(str::to_owned));
                let symbols: Vec<_> = symbols.collect::<Result<_, _>>()?;
                self.scalars[index] = Type::Enum(symbols.clone());
                AvroType::Enum(symbols)
            }
            _ => {
                let mut fields = Vec::new();
                for field in list("fields")? {
                    let field = field.as_object().ok_or(AvroSchemaError::FieldNotObject)?;
                    let name = text(part(field, "name")?)?;
                    fields.push(AvroField {
                        node: self.add(part(field, "type")?, namespace)?,
                        name: self.shape.add_name(name),
                        length: name.len(),
                        has_default: field.get("default").is_some_and(|json| !json.is_null()),
                    });
                }
                // Its parameters are those of the first field that has this type, so they say
                // nothing of the others.
                let annotation = Annotation {
                    name: Some(&full_name),
                    parameters: &Json::Null,
                };
                let logical = annotation.apply((Type::Any, None)).1;
                self.annotations[index].0 = Some(full_name);
                AvroType::Record(fields, logical.filter(|logical| logical.is_of_struct()))
            }
        };
        Ok(index)
    }
}

/// Works out the tree of types, in which a record that holds itself is left open.
struct TypeWalk<'a> {
    compiler: &'a Compiler,
    /// What bytes are.
    bytes: Type,
    within: Vec<usize>,
    visited: usize,
}

impl TypeWalk<'_> {
    fn type_of(&mut self, node: usize) -> Type {
        self.visited += 1;
        if self.within.contains(&node) || self.within.len() > MAX_DEPTH || self.visited > MAX_TYPES
        {
            return Type::Any;
        }
        self.within.push(node);
        let compiler = self.compiler;
        let plain = match &compiler.nodes[node] {
            AvroType::Array(items) => Type::Array(self.type_of(*items).into()),
            AvroType::Map(values) => Type::Map(self.type_of(*values).into()),
            AvroType::Union(branches) => branches.iter().fold(Type::Unknown, |mut all, &branch| {
                all.widen(&self.type_of(branch));
                all
            }),
            AvroType::Record(fields, _) => {
                let field = |field: &AvroField| Field {
                    name: field
                        .name
                        .in_shape()
                        .map_or_else(String::new, |name| compiler.shape.names[name].to_string()),
                    kind: self.type_of(field.node),
                    has_default: field.has_default,
                };
                Type::Struct(fields.iter().map(field).collect())
            }
            _ => compiler.scalars[node].clone(),
        };
        self.within.pop();
        let (name, parameters) = &compiler.annotations[node];
        let name = name.as_deref();
        let (kind, _) = Annotation { name, parameters }.apply((plain, None));
        self.visited += kind.weight_of_names();
        match (kind, &compiler.nodes[node]) {
            (Type::Bytes | Type::Bits(_), AvroType::Bytes(..)) if self.bytes != Type::Bytes => {
                self.bytes.clone()
            }
            (kind, _) => kind,
        }
    }
}

fn part<'a>(object: &'a Map<String, Json>, key: &'static str) -> Result<&'a Json, AvroSchemaError> {
    object.get(key).ok_or(AvroSchemaError::MissingKey { key })
}

fn text(json: &Json) -> Result<&str, AvroSchemaError> {
    json.as_str().ok_or(AvroSchemaError::NameNotText)
}

/// As the specification asks, one that is unknown or invalid leaves the `plain` type as it is.
fn logical_type(object: &Map<String, Json>, plain: &Type) -> Option<AnnotatedType> {
    let name = object.get("logicalType")?.as_str()?;
    let zoned = name.strip_prefix("local-");
    let has_zone = zoned.is_none();
    let (kind, logical) = match (plain, zoned.unwrap_or(name)) {
        (Type::Integer(_), "date") => (Type::Date, Logical::Date),
        (Type::Integer(_), "time-millis") => (time(3, false), Logical::Clock(Millis)),
        (Type::Integer(_), "time-micros") => (time(6, false), Logical::Clock(Micros)),
        (Type::Integer(_), "timestamp-millis") => {
            (timestamp(3, has_zone), Logical::Timestamp(Millis))
        }
        (Type::Integer(_), "timestamp-micros") => {
            (timestamp(6, has_zone), Logical::Timestamp(Micros))
        }
        (Type::Integer(_), "timestamp-nanos") => {
            (timestamp(9, has_zone), Logical::Timestamp(Nanos))
        }
        (Type::Bytes, "decimal") => {
            let scale = object.get("scale").map_or(Some(0), number)?;
            return Some(decimal(object.get("precision").and_then(number), scale));
        }
        (Type::Bytes, "big-decimal") => (Type::NUMBER, Logical::BigDecimal),
        (Type::Text(_), "uuid") => (Type::Uuid, Logical::Uuid),
        (Type::Bytes, "uuid") if object.get("size").is_some_and(|size| size == 16) => {
            (Type::Uuid, Logical::Uuid)
        }
        _ => return None,
    };
    Some((kind, Some(logical)))
}
