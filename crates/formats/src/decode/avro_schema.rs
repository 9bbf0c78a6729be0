//! An Avro schema, compiled to what reading needs.

use std::collections::HashMap;

use offtake_core::text::excerpt;
use offtake_schema::{DeclaredTypes, InferredType};
use serde_json::{Map, Value as Json};

use super::logical::Logical;
use super::output::json_label;
use crate::push_json_string;

pub struct Field {
    pub name: String,
    pub label: String,
    pub node: usize,
}

pub enum Node {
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
    /// The symbols, as JSON.
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<Field>),
    VariableDecimal,
}

#[derive(Default)]
pub struct Schema {
    pub nodes: Vec<Node>,
    pub root: usize,
    names: HashMap<String, usize>,
}

impl Schema {
    /// The last text is the schema, and those before it define the names that it refers to.
    pub fn compile(texts: &[&str]) -> Result<Self, String> {
        let mut schema = Self::default();
        for text in texts {
            // serde_json's limit of 128 levels bounds the recursion below.
            let json = serde_json::from_str(text).map_err(|error| format!("the Avro schema is not JSON: {error}"))?;
            schema.root = schema.add(&json, "").map_err(|why| format!("in the Avro schema, {why}"))?;
        }
        Ok(schema)
    }

    fn push(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn add(&mut self, json: &Json, namespace: &str) -> Result<usize, String> {
        match json {
            Json::String(name) => self.add_type(name, &Map::new(), namespace),
            Json::Array(branches) => {
                let branches = branches.iter().map(|branch| self.add(branch, namespace)).collect::<Result<_, _>>()?;
                Ok(self.push(Node::Union(branches)))
            }
            Json::Object(object) => match part(object, "type")? {
                Json::String(name) => self.add_type(name, object, namespace),
                inner => self.add(inner, namespace),
            },
            other => Err(format!("`{other}` is no type")),
        }
    }

    fn add_type(&mut self, name: &str, object: &Map<String, Json>, namespace: &str) -> Result<usize, String> {
        let node = match name {
            "null" => Node::Null,
            "boolean" => Node::Boolean,
            "int" | "long" => Node::Long(logical(object)),
            "float" => Node::Float,
            "double" => Node::Double,
            "bytes" => Node::Bytes(None, logical(object)),
            "string" => Node::String(logical(object)),
            "array" => Node::Array(self.add(part(object, "items")?, namespace)?),
            "map" => Node::Map(self.add(part(object, "values")?, namespace)?),
            "record" | "error" | "enum" | "fixed" => return self.add_named(name, object, namespace),
            _ => {
                let known = self.names.get(&format!("{namespace}.{name}")).or_else(|| self.names.get(name));
                return known.copied().ok_or_else(|| format!("type `{}` is not defined", excerpt(name.as_bytes())));
            }
        };
        Ok(self.push(node))
    }

    fn add_named(&mut self, kind: &str, object: &Map<String, Json>, namespace: &str) -> Result<usize, String> {
        let name = text(part(object, "name")?)?;
        let own_namespace = object.get("namespace").and_then(Json::as_str).unwrap_or(namespace);
        let (namespace, name) = name.rsplit_once('.').unwrap_or((own_namespace, name));
        let full_name = if namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") };
        // Named first, since a record may hold itself.
        let index = self.push(Node::Null);
        self.names.insert(full_name.clone(), index);
        let list = |key| part(object, key)?.as_array().ok_or_else(|| format!("`{key}` is no list"));
        self.nodes[index] = match kind {
            "fixed" => match part(object, "size")?.as_u64().ok_or("a `size` is no number")? as usize {
                12 if object.get("logicalType").is_some_and(|name| name == "duration") => Node::Duration,
                size => Node::Bytes(Some(size), logical(object)),
            },
            "enum" => {
                let quoted = |symbol| {
                    let mut json = String::new();
                    text(symbol).map(|symbol| push_json_string(&mut json, symbol)).map(|()| json)
                };
                Node::Enum(list("symbols")?.iter().map(quoted).collect::<Result<_, _>>()?)
            }
            _ if Logical::named(&full_name, 0) == Some(Logical::VariableDecimal) => Node::VariableDecimal,
            _ => {
                let mut fields = Vec::new();
                for field in list("fields")? {
                    let field = field.as_object().ok_or("a field is no object")?;
                    let name = text(part(field, "name")?)?.to_owned();
                    let node = self.add(part(field, "type")?, namespace)?;
                    fields.push(Field { label: json_label(&name), name, node });
                }
                Node::Record(fields)
            }
        };
        Ok(index)
    }

    /// The one type, besides null, that a node allows.
    fn sole(&self, node: usize) -> Option<&Node> {
        let Node::Union(branches) = &self.nodes[node] else { return Some(&self.nodes[node]) };
        let mut others = branches.iter().map(|&branch| &self.nodes[branch]).filter(|node| !matches!(node, Node::Null));
        others.next().filter(|_| others.next().is_none())
    }

    pub fn hints(&self, within: Option<&str>) -> Option<DeclaredTypes> {
        let fields = |node| if let Node::Record(fields) = self.sole(node)? { Some(fields) } else { None };
        let node = match within {
            Some(name) => fields(self.root)?.iter().find(|field| field.name == name)?.node,
            None => self.root,
        };
        let guess = |field: &Field| match self.sole(field.node) {
            Some(Node::Long(Some(logical)) | Node::Bytes(_, Some(logical)) | Node::String(Some(logical))) => {
                logical.guess()
            }
            Some(Node::Boolean) => InferredType::Bool,
            Some(Node::Long(_)) => InferredType::Integer,
            Some(Node::Float | Node::Double | Node::VariableDecimal) => InferredType::Number,
            Some(Node::Bytes(..)) => InferredType::Bytes,
            Some(Node::String(_) | Node::Enum(_) | Node::Duration | Node::Null) => InferredType::Text,
            _ => InferredType::Json,
        };
        Some(fields(node)?.iter().map(|field| (field.name.clone(), guess(field))).collect())
    }
}

fn part<'a>(object: &'a Map<String, Json>, key: &str) -> Result<&'a Json, String> {
    object.get(key).ok_or_else(|| format!("a `{key}` is missing"))
}

fn text(json: &Json) -> Result<&str, String> {
    json.as_str().ok_or_else(|| "a name is no text".into())
}

fn logical(object: &Map<String, Json>) -> Option<Logical> {
    let scale = object.get("scale").and_then(Json::as_i64);
    let scale = scale.or_else(|| object.get("connect.parameters")?["scale"].as_str()?.parse().ok()).unwrap_or(0);
    ["logicalType", "connect.name"].iter().find_map(|key| Logical::named(object.get(*key)?.as_str()?, scale))
}
