//! A value together with its type, so that a field which moves takes its type along.

use std::collections::HashSet;

use jaq_json::{Num, Val};
use offtake_core::Step;
use offtake_core::text::excerpt;
use offtake_formats::{Field, Type, ValueError, timestamp_text};

use crate::error::EditError;

/// The JSON is as every step gets it: a time is RFC 3339 text, and a decimal is a number.
#[derive(Clone, Default)]
pub struct Typed {
    pub json: Val,
    /// Unknown without a schema. That of an object need not have all its fields.
    pub kind: Type,
}

/// An object's, in order.
pub struct Fields(pub Vec<(String, Typed)>);

impl Typed {
    pub fn new(json: Val, kind: Type) -> Self {
        Self { json, kind }
    }

    pub fn text(text: &str) -> Self {
        Self::new(text.to_owned().into(), Type::TEXT)
    }

    pub fn integer(number: i64, bytes: u8) -> Self {
        Self::new(Val::Num(Num::from_integral(number)), Type::Integer(bytes))
    }

    /// `None` is null.
    pub fn instant(micros: Option<i64>, digits: u8) -> Self {
        let json = micros.map_or(Val::Null, |micros| timestamp_text(micros).into());
        let has_zone = true;
        Self::new(json, Type::Timestamp { digits, has_zone })
    }

    pub fn is_null(&self) -> bool {
        matches!(self.json, Val::Null)
    }

    pub fn shown(&self) -> String {
        excerpt(self.json.to_string().as_bytes())
    }

    fn type_of_field(&self, name: &str) -> Option<Type> {
        match self.kind.base() {
            Type::Map(values) => Some(Type::clone(values)),
            kind => Some(kind.field(name)?.kind.clone()),
        }
    }

    /// `None` if neither the value nor its schema has it.
    pub fn field(&self, name: &str) -> Option<Self> {
        let json = match &self.json {
            Val::Obj(fields) => fields.get(&Val::from(name.to_owned())).cloned(),
            _ => None,
        };
        let kind = self.type_of_field(name);
        (json.is_some() || kind.is_some())
            .then(|| Self::new(json.unwrap_or_default(), kind.unwrap_or_default()))
    }

    pub fn at(&self, path: &[Step]) -> Option<Self> {
        path.iter()
            .try_fold(self.clone(), |outer, step| match (step, &outer.json) {
                (Step::Field(name), _) => outer.field(name),
                (Step::Index(index), Val::Arr(elements)) => {
                    let kind = match outer.kind.base() {
                        Type::Array(element) => Type::clone(element),
                        _ => Type::Unknown,
                    };
                    Some(Self::new(elements.get(*index)?.clone(), kind))
                }
                (Step::Index(_), _) => None,
            })
    }

    /// With those that only its schema has, which are null. `None` unless it is an object, or null
    /// in place of one.
    pub fn fields(&self) -> Option<Fields> {
        let declared = self.kind.fields();
        let mut fields = match &self.json {
            Val::Obj(written) => Vec::from_iter(written.iter().filter_map(|(name, json)| {
                let Val::TStr(name) = name else { return None };
                let name = String::from_utf8_lossy(name).into_owned();
                let kind = self.type_of_field(&name).unwrap_or_default();
                Some((name, Self::new(json.clone(), kind)))
            })),
            Val::Null if !declared.is_empty() => Vec::new(),
            _ => return None,
        };
        if fields.len() < declared.len() {
            for Field { name, kind, .. } in declared {
                if fields.iter().all(|(written, _)| written != name) {
                    fields.push((name.clone(), Self::new(Val::Null, kind.clone())));
                }
            }
        }
        Some(Fields(fields))
    }

    pub fn with_fields(
        self,
        change: impl FnOnce(&mut Fields) -> Result<(), EditError>,
    ) -> Result<Self, EditError> {
        let mut fields = self.fields().ok_or_else(|| EditError::NoObject {
            excerpt: self.shown(),
        })?;
        change(&mut fields)?;
        Ok(fields.into())
    }

    /// Converts the field of this name if there is one, or without a name the whole value.
    pub fn convert(
        self,
        field: Option<&str>,
        convert: impl Fn(&Self) -> Result<Self, ValueError>,
    ) -> Result<Self, EditError> {
        let convert = |value: &Self| {
            convert(value).map_err(|reason| EditError::Unfit {
                field: field.unwrap_or(".").to_owned(),
                excerpt: value.shown(),
                reason,
            })
        };
        let Some(field) = field else {
            return convert(&self);
        };
        self.with_fields(|fields| {
            if let Some((_, value)) = fields.0.iter_mut().find(|(name, _)| name == field) {
                *value = convert(value)?;
            }
            Ok(())
        })
    }
}

impl Fields {
    /// A field that it has keeps its place.
    pub fn set(&mut self, name: &str, value: Typed) {
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, known)) => *known = value,
            None => self.0.push((name.to_owned(), value)),
        }
    }

    pub fn rename(&mut self, renames: &[(String, String)]) -> Result<(), EditError> {
        for (name, _) in &mut self.0 {
            if let Some((_, new)) = renames.iter().find(|(old, _)| old == name) {
                name.clone_from(new);
            }
        }
        self.check_names()
    }

    /// A map stays whole, since its keys are data.
    pub fn flatten(&mut self, separator: &str) -> Result<(), EditError> {
        let mut waiting = std::mem::take(&mut self.0);
        waiting.reverse();
        let mut name_bytes = 0;
        while let Some((name, value)) = waiting.pop() {
            let is_map = matches!(value.kind.base(), Type::Map(_));
            let Some(Fields(inner)) = value.fields().filter(|_| !is_map) else {
                self.0.push((name, value));
                continue;
            };
            name_bytes += (name.len() + separator.len()) * inner.len();
            if name_bytes > crate::error::MAX_FLAT_NAME_BYTES {
                return Err(EditError::NamesTooLong);
            }
            let lifted = |(inner, value)| (format!("{name}{separator}{inner}"), value);
            waiting.extend(inner.into_iter().rev().map(lifted));
        }
        self.check_names()
    }

    /// One of two fields with the same name would be lost.
    fn check_names(&self) -> Result<(), EditError> {
        let mut seen = HashSet::with_capacity(self.0.len());
        match self.0.iter().find(|(name, _)| !seen.insert(name)) {
            Some((name, _)) => Err(EditError::SameName {
                name: excerpt(name.as_bytes()),
            }),
            None => Ok(()),
        }
    }
}

impl From<Fields> for Typed {
    fn from(Fields(fields): Fields) -> Self {
        let mut declared = Vec::new();
        let mut json = jaq_json::Map::with_capacity_and_hasher(fields.len(), Default::default());
        for (name, value) in fields {
            if value.kind != Type::Unknown {
                declared.push(Field::new(name.clone(), value.kind));
            }
            json.insert(name.into(), value.json);
        }
        let kind = match declared.is_empty() {
            true => Type::Unknown,
            false => Type::Struct(declared),
        };
        Self::new(Val::obj(json), kind)
    }
}
