//! The types that a JSON Schema declares. Values are not validated against it, so whatever is not
//! understood is left open, and never fails.

use offtake_schema::{Field, Type};
use serde_json::Value as Json;

use super::annotation::{Annotation, time};
use super::connect::{annotated, primitive};
use super::limits::{MAX_DEPTH, MAX_TYPES};
use super::typed_json::{Reading, TypeAndReading, TypedJson};
use crate::document::Shape;

/// `references` are the schemas that `text` may refer to, by name.
pub fn compile(text: &str, references: &[(&str, &str)]) -> TypedJson {
    let parse = |text| serde_json::from_str::<Json>(text).unwrap_or_default();
    let root = parse(text);
    let references: Vec<_> = references
        .iter()
        .map(|(name, text)| (*name, parse(text)))
        .collect();
    TypedJson::new(|shape| {
        let mut compiler = Compiler {
            shape,
            references: &references,
            within: Vec::new(),
            parts: 0,
        };
        compiler.part(&root, &root)
    })
}

struct Compiler<'a> {
    shape: &'a mut Shape,
    references: &'a [(&'a str, Json)],
    /// The schemas that lead to the present one, since one may hold itself.
    within: Vec<&'a Json>,
    parts: usize,
}

impl<'a> Compiler<'a> {
    /// `file` is the whole schema that `schema` is a part of.
    fn part(&mut self, schema: &'a Json, file: &'a Json) -> TypeAndReading {
        self.parts += 1;
        let is_within = self.within.iter().any(|outer| std::ptr::eq(*outer, schema));
        if is_within || self.within.len() > MAX_DEPTH || self.parts > MAX_TYPES {
            return (Type::Any, Reading::AsWritten);
        }
        self.within.push(schema);
        let part = self.new_part(schema, file);
        self.within.pop();
        self.parts += part.as_ref().map_or(0, |(kind, _)| kind.weight_of_names());
        part.unwrap_or((Type::Any, Reading::AsWritten))
    }

    fn new_part(&mut self, schema: &'a Json, file: &'a Json) -> Option<TypeAndReading> {
        if let Some(reference) = schema["$ref"].as_str() {
            let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
            let other = self.references.iter().find(|(known, _)| *known == name);
            let file = if name.is_empty() { file } else { &other?.1 };
            return Some(self.part(file.pointer(pointer)?, file));
        }
        let choices = ["oneOf", "anyOf", "allOf"].map(|key| schema[key].as_array());
        if let Some(choices) = choices.into_iter().flatten().next()
            && schema["type"].is_null()
        {
            let only = only(choices.iter().filter(|choice| choice["type"] != "null"))?;
            return Some(self.part(only, file));
        }
        let name = match &schema["type"] {
            Json::Array(names) => only(names.iter().filter(|name| *name != "null"))?.as_str()?,
            Json::Null if schema["properties"].is_object() => "object",
            Json::Null if symbols(schema).is_some() => "string",
            name => name.as_str()?,
        };
        let plain = match name {
            "object" => self.object(schema, file)?,
            "array" => Reading::array(self.part(schema.get("items")?, file)),
            _ => (scalar(name, schema)?, Reading::AsWritten),
        };
        let annotation = Annotation {
            name: schema["title"].as_str(),
            parameters: &schema["connect.parameters"],
        };
        Some(annotated(plain, &annotation))
    }

    fn object(&mut self, schema: &'a Json, file: &'a Json) -> Option<TypeAndReading> {
        let Some(properties) = schema["properties"].as_object() else {
            let values = Some(&schema["additionalProperties"]).filter(|json| json.is_object())?;
            return Some(Reading::map(self.part(values, file)));
        };
        let mut properties: Vec<_> = properties.iter().collect();
        properties.sort_by_key(|(_, property)| property["connect.index"].as_u64());
        let field = |(name, property): (&String, &'a Json)| {
            let (kind, reading) = self.part(property, file);
            (Field::new(name, kind), reading)
        };
        let fields = properties.into_iter().map(field).collect();
        Some(Reading::structure(self.shape, fields))
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

fn symbols(schema: &Json) -> Option<Vec<String>> {
    let symbols = schema["enum"].as_array()?.iter();
    let texts = symbols.filter(|symbol| !symbol.is_null());
    texts
        .map(|symbol| symbol.as_str().map(str::to_owned))
        .collect()
}

fn scalar(name: &str, schema: &Json) -> Option<Type> {
    if let Some(declared) = schema["connect.type"].as_str().and_then(primitive) {
        return Some(declared);
    }
    Some(
        match (name, schema["format"].as_str().unwrap_or_default()) {
            ("boolean", _) => Type::Bool,
            ("integer", "int32") => Type::Integer(4),
            ("integer", _) => Type::Integer(8),
            ("number", "double") => Type::Float64,
            ("number", _) => Type::NUMBER,
            ("string", "date-time") => Type::INSTANT,
            ("string", "date") => Type::Date,
            ("string", "time") => time(6, true),
            ("string", "duration") => Type::Interval,
            ("string", "uuid") => Type::Uuid,
            ("string", _) => symbols(schema).map_or(Type::TEXT, Type::Enum),
            _ => return None,
        },
    )
}
