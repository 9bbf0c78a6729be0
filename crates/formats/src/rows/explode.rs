//! `explode`: a row for each element of a list, with the record's fields beside the element's.

use std::sync::Arc;

use offtake_core::Step;
use offtake_schema::{Field, Type};

use super::builder::{Each, RowBuilder};
use super::row::{Change, Element, Origin, Row};
use crate::document::Document;
use crate::error::FormatError;
use crate::extract::{Extractor, Place};
use crate::key::OwnedValue;
use crate::mapping::Explosion;
use crate::{Mapping, Value, check_json};

/// How much of a record may be copied for its elements, all of them together.
const MAX_COPIED_BYTES: usize = 256 << 20;

pub(super) struct Exploder<'m> {
    mapping: &'m Mapping,
    explosion: &'m Explosion,
    /// For the list, and for `$record`.
    extractor: Extractor<'m>,
    /// The record without its list.
    rest: Document,
    merged: Document,
    /// Those of the latest record with a schema, and those of its rows.
    types: Option<(Arc<Type>, Arc<Type>)>,
}

impl<'m> Exploder<'m> {
    pub fn new(mapping: &'m Mapping, explosion: &'m Explosion) -> Self {
        Self {
            mapping,
            explosion,
            extractor: Extractor::new(&explosion.paths),
            rest: Document::default(),
            merged: Document::default(),
            types: None,
        }
    }

    /// Returns how many elements have given rows.
    pub fn read(
        &mut self,
        builder: &mut RowBuilder<'_>,
        origin: &Origin<'_>,
        whole: Value<'_>,
        each: Each<'_>,
    ) -> Result<u64, Box<FormatError>> {
        self.extractor.extract_value(whole)?;
        let types = origin.types.map(|types| self.row_types(types));
        let (path, place) = (&self.explosion.path, Place::of(whole));
        let list = match self.extractor.value(&place, self.explosion.list) {
            None if whole.is_object() => return Ok(0),
            Some(Value::JsonText(json)) => Value::Json(check_json(json.as_bytes())?),
            Some(found) => found,
            None => {
                return Err(FormatError::NotObject {
                    excerpt: whole.shown(),
                }
                .into());
            }
        };
        if list != Value::Null && !list.is_list() {
            let (path, excerpt) = (self.explosion.shown(), list.shown());
            return Err(FormatError::NotList { path, excerpt }.into());
        }
        self.rest.clear();
        push_without(&mut self.rest, whole, path);
        let (rest, mut element) = (
            self.rest.value(0),
            Element::of(&self.extractor, place, origin),
        );
        let origin = Origin {
            types: types.as_ref(),
            ..*origin
        };
        let mut parent = builder.parent_key(&origin.with(&element), rest)?;
        let is_declared = self.mapping.declares_parent_key();
        let mut folded = Vec::new();
        rest.each_field(|name, _| folded.push(self.mapping.naming.folded(name)));

        let (mut count, mut rows, mut failure) = (0, 0, None);
        let mut emit = |value: Value<'_>| {
            (element.index, count) = (Some(count), count + 1);
            if count * self.rest.size() > MAX_COPIED_BYTES {
                return Err(Box::new(FormatError::TooManyElements));
            }
            if !builder.begin_unit() {
                return Ok(());
            }
            merge(
                &mut self.merged,
                self.mapping,
                rest,
                &folded,
                value,
                self.explosion,
            );
            rows += 1;
            let merged = self.merged.value(0);
            builder.emit(&origin.with(&element), merged, Change::Put, |row| {
                parent.retain(|(column, value)| is_declared || has(row, *column, value));
                each(row)
            })
        };
        let listed = list.each_element(|value| {
            failure = emit(value).err();
            failure.as_ref().map_or(Ok(()), |_| Err("".into()))
        });
        if listed.is_err() {
            let (path, excerpt) = (self.explosion.shown(), list.shown());
            return Err(failure.unwrap_or(FormatError::NotList { path, excerpt }.into()));
        }
        if self.mapping.parent_key.is_some() && builder.begin_unit() {
            element.index = None;
            element.parent_key = parent.iter().map(|(column, _)| *column).collect();
            replace(builder, &origin, &element, rest, count, each)?;
        }
        Ok(rows)
    }

    /// It ends all rows of its record, or one row if it has the whole key.
    pub fn tombstone(
        &mut self,
        builder: &mut RowBuilder<'_>,
        origin: &Origin<'_>,
        each: Each<'_>,
    ) -> Result<(), Box<FormatError>> {
        self.extractor.clear();
        let mut element = Element::of(&self.extractor, Place::of(Value::Null), origin);
        let given = builder.parent_key(&origin.with(&element), Value::Null)?;
        element.parent_key = given.into_iter().map(|(column, _)| column).collect();
        match &self.mapping.parent_key {
            Some(key) if element.parent_key.len() < key.whole_length => {
                replace(builder, origin, &element, Value::Null, 0, each)
            }
            _ => builder.emit(&origin.with(&element), Value::Null, Change::Delete, each),
        }
    }

    fn row_types(&mut self, whole: &Arc<Type>) -> Arc<Type> {
        if let Some((known, merged)) = &self.types
            && Arc::ptr_eq(known, whole)
        {
            return merged.clone();
        }
        let path = &self.explosion.path;
        let own = match self.mapping.type_at(whole, path).map(Type::base) {
            Some(Type::Array(element)) => match element.base() {
                Type::Struct(fields) => fields.clone(),
                Type::Any | Type::Json | Type::Map(_) => Vec::new(),
                _ => vec![Field::new(self.explosion.scalar_name(), *element.clone())],
            },
            _ => Vec::new(),
        };
        let is_kept = |field: &&Field| {
            let hides = |own: &Field| self.mapping.naming.matches(&own.name, &field.name);
            !own.iter().any(hides)
                && !matches!(&path[..], [Step::Field(list)] if *list == field.name)
        };
        let kept: Vec<_> = whole.fields().iter().filter(is_kept).cloned().collect();
        let merged = Arc::new(Type::Struct([kept, own].concat()));
        self.types = Some((whole.clone(), merged.clone()));
        merged
    }
}

fn has(row: &Row<'_>, column: usize, value: &OwnedValue) -> bool {
    let own = row.get(column).and_then(Value::to_text);
    own == value.value().to_text()
}

/// Says that the record has no further rows. `elements` is how many it has.
fn replace(
    builder: &mut RowBuilder<'_>,
    origin: &Origin<'_>,
    element: &Element<'_>,
    rest: Value<'_>,
    elements: usize,
    each: Each<'_>,
) -> Result<(), Box<FormatError>> {
    let mapping = builder.mapping;
    let Some(key) = &mapping.parent_key else {
        return Ok(());
    };
    let given = element.parent_key.len();
    let is_known = match elements {
        _ if key.is_declared => given == key.columns.len(),
        // Without an element, nothing else tells a column of the elements from one that is missing.
        0 => given + 1 == key.whole_length,
        _ if given == 0 || given == key.whole_length => return Ok(()),
        _ => true,
    };
    if !is_known {
        return Err(FormatError::UnknownParent.into());
    }
    let counted = builder.extractor.unknown_fields;
    builder.emit(&origin.with(element), rest, Change::Replace, each)?;
    builder.extractor.unknown_fields = counted;
    Ok(())
}

/// Pushes the fields of `object` but for the one at `path`. It recurses as deep as that goes.
fn push_without(out: &mut Document, object: Value<'_>, path: &[Step]) {
    let start = out.open();
    object.each_field(|name, value| match path {
        [Step::Field(list)] if list == name => {}
        [Step::Field(outer), inner @ ..] if outer == name && value.is_object() => {
            out.own_name(name);
            push_without(out, value, inner);
        }
        _ => {
            out.own_name(name);
            out.push_value(value);
        }
    });
    out.close_object(start);
}

/// Makes `out` an object of the fields of `rest` that the element does not hide, and then of the
/// element's. `folded` has the folded names of `rest`, in order.
fn merge(
    out: &mut Document,
    mapping: &Mapping,
    rest: Value<'_>,
    folded: &[String],
    element: Value<'_>,
    explosion: &Explosion,
) {
    let mut own = Vec::new();
    let each_own = |each: &mut dyn FnMut(&str, Value<'_>)| match element.is_object() {
        true => element.each_field(each),
        false => each(explosion.scalar_name(), element),
    };
    each_own(&mut |name, _| own.push(mapping.naming.folded(name)));
    own.sort_unstable();
    out.clear();
    let start = out.open();
    let mut push = |name: &str, value: Value<'_>| {
        out.own_name(name);
        out.push_value(value);
    };
    let mut is_hidden = folded.iter().map(|name| own.binary_search(name).is_ok());
    rest.each_field(|name, value| {
        if is_hidden.next() == Some(false) {
            push(name, value);
        }
    });
    each_own(&mut push);
    out.close_object(start);
}
