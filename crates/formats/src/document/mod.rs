//! A typed value, decoded into one flat list that is used again for each record.
//!
//! Avro, Protobuf and JSON with a schema all become this. Columns take their values straight from
//! it, and only steps and files have it written as JSON.

mod json;

use std::fmt;
use std::sync::Arc;

use offtake_schema::Type;

pub(crate) use self::json::{Embedding, push_json, push_text};
use crate::Value;

/// What a compiled schema shares with the documents that it reads.
#[derive(Default)]
pub(crate) struct Shape {
    pub types: Arc<Type>,
    /// Those of all its fields at any depth, so that a document needs only their indexes.
    pub names: Vec<Box<str>>,
}

impl Shape {
    pub fn add_name(&mut self, name: &str) -> Name {
        self.names.push(name.into());
        Name(self.names.len() as u32 - 1)
    }
}

/// An index into the shape's names or, with [`OWN_NAME`], into the document's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Name(u32);

const OWN_NAME: u32 = 1 << 31;

impl Name {
    /// `None` for a name that only this document has.
    #[inline]
    pub fn in_shape(self) -> Option<usize> {
        (self.0 < OWN_NAME).then_some(self.0 as usize)
    }
}

/// A part of the document's text or bytes. Each decoder's limits keep those far below 4 GiB.
#[derive(Clone, Copy)]
pub(crate) struct Span(u32, u32);

impl Span {
    #[inline]
    pub fn range(self) -> std::ops::Range<usize> {
        self.0 as usize..self.1 as usize
    }
}

/// Each is the [`Value`] of its name.
#[derive(Clone, Copy)]
pub(crate) enum Item {
    Null,
    Bool(bool),
    Integer(i64),
    Float32(f32),
    Float64(f64),
    Date(i32),
    Timestamp(i64, u16),
    Number(Span),
    Text(Span),
    JsonText(Span),
    Json(Span),
    Binary(Span),
    /// Its elements follow, up to the entry at this index.
    List(u32),
    /// Its fields do.
    Object(u32),
}

#[derive(Clone, Copy)]
struct Entry {
    name: Name,
    item: Item,
}

/// The outcome of adding a value to a [`Document`]: why it is malformed, if it is.
pub(crate) type Pushed = Result<(), &'static str>;

#[derive(Default)]
pub struct Document {
    entries: Vec<Entry>,
    text: String,
    bytes: Vec<u8>,
    own_names: Vec<Span>,
    /// That of the entry which is pushed next.
    name: Name,
    shape: Option<Arc<Shape>>,
}

impl Document {
    /// Empties it, and keeps its shape.
    #[inline]
    pub fn clear(&mut self) {
        self.entries.clear();
        self.text.clear();
        self.bytes.clear();
        self.own_names.clear();
    }

    /// Empties it for a value of `shape`.
    #[inline]
    pub(crate) fn begin(&mut self, shape: &Arc<Shape>) {
        self.clear();
        if !self.shape().is_some_and(|own| Arc::ptr_eq(own, shape)) {
            self.shape = Some(shape.clone());
        }
    }

    #[inline]
    pub(crate) fn shape(&self) -> Option<&Arc<Shape>> {
        self.shape.as_ref()
    }

    /// The index of the entry that is pushed next.
    #[inline]
    pub(crate) fn end(&self) -> usize {
        self.entries.len()
    }

    /// How much memory its values take.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.entries.len() * size_of::<Entry>() + self.text.len() + self.bytes.len()
    }

    /// What the spans of its texts refer to.
    #[inline]
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// Names the value that is pushed next.
    #[inline]
    pub(crate) fn name(&mut self, name: Name) {
        self.name = name;
    }

    pub(crate) fn own_name(&mut self, name: &str) {
        let span = self.write(|text| text.push_str(name));
        self.name = Name(OWN_NAME | self.own_names.len() as u32);
        self.own_names.push(span);
    }

    #[inline]
    pub(crate) fn push(&mut self, item: Item) {
        self.entries.push(Entry {
            name: self.name,
            item,
        });
    }

    #[inline]
    fn write(&mut self, write: impl FnOnce(&mut String)) -> Span {
        let start = self.text.len() as u32;
        write(&mut self.text);
        Span(start, self.text.len() as u32)
    }

    /// Pushes the `item` of the text that `write` appends.
    #[inline]
    pub(crate) fn push_with(&mut self, item: fn(Span) -> Item, write: impl FnOnce(&mut String)) {
        let span = self.write(write);
        self.push(item(span));
    }

    #[inline]
    pub(crate) fn push_text(&mut self, text: &str) {
        self.push_with(Item::Text, |out| out.push_str(text));
    }

    pub(crate) fn push_binary(&mut self, bytes: &[u8]) {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(bytes);
        self.push(Item::Binary(Span(start, self.bytes.len() as u32)));
    }

    /// Pushes a copy. What is nested in it becomes JSON.
    pub(crate) fn push_value(&mut self, value: Value<'_>) {
        let mut copy = |item, text: &str| self.push_with(item, |out| out.push_str(text));
        match value {
            Value::Number(text) => copy(Item::Number, text),
            Value::Text(text) => copy(Item::Text, text),
            Value::JsonText(text) => copy(Item::JsonText, text),
            Value::Json(text) => copy(Item::Json, text),
            Value::Null => self.push(Item::Null),
            Value::Bool(truth) => self.push(Item::Bool(truth)),
            Value::Integer(number) => self.push(Item::Integer(number)),
            Value::Float32(number) => self.push(Item::Float32(number)),
            Value::Float64(number) => self.push(Item::Float64(number)),
            Value::Date(days) => self.push(Item::Date(days)),
            Value::Instant(micros) => self.push(Item::Timestamp(micros, 0)),
            Value::Timestamp(micros, nanos) => self.push(Item::Timestamp(micros, nanos)),
            Value::Bytes(bytes) | Value::Binary(bytes) => self.push_binary(bytes),
            Value::Nested(_) => {
                self.push_with(Item::Json, |out| push_json(out, value, Embedding::AsJson))
            }
        }
    }

    /// Begins a list or an object, which [`Self::close_list`] or [`Self::close_object`] ends.
    #[inline]
    pub(crate) fn open(&mut self) -> usize {
        self.push(Item::Null);
        self.entries.len() - 1
    }

    #[inline]
    pub(crate) fn close_list(&mut self, start: usize) {
        self.entries[start].item = Item::List(self.entries.len() as u32);
    }

    #[inline]
    pub(crate) fn close_object(&mut self, start: usize) {
        self.entries[start].item = Item::Object(self.entries.len() as u32);
    }

    /// Takes back the last value, which begins at `start`. The next one gets its name.
    pub(crate) fn take_back(&mut self, start: usize) {
        self.name = self.entries[start].name;
        self.entries.truncate(start);
    }

    #[inline]
    pub(crate) fn item(&self, index: usize) -> Item {
        self.entries[index].item
    }

    /// The value that begins at `index`. The whole is at 0.
    #[inline(always)]
    pub fn value(&self, index: usize) -> Value<'_> {
        match self.entries[index].item {
            Item::Null => Value::Null,
            Item::Bool(truth) => Value::Bool(truth),
            Item::Integer(number) => Value::Integer(number),
            Item::Float32(number) => Value::Float32(number),
            Item::Float64(number) => Value::Float64(number),
            Item::Date(days) => Value::Date(days),
            Item::Timestamp(micros, nanos) => Value::Timestamp(micros, nanos),
            Item::Number(span) => Value::Number(&self.text[span.range()]),
            Item::Text(span) => Value::Text(&self.text[span.range()]),
            Item::JsonText(span) => Value::JsonText(&self.text[span.range()]),
            Item::Json(span) => Value::Json(&self.text[span.range()]),
            Item::Binary(span) => Value::Binary(&self.bytes[span.range()]),
            Item::List(_) | Item::Object(_) => Value::Nested(Nested {
                document: self,
                index,
            }),
        }
    }

    #[inline]
    pub(crate) fn name_at(&self, index: usize) -> Name {
        self.entries[index].name
    }

    /// The name of the object's field that begins at `index`.
    pub(crate) fn name_text(&self, index: usize) -> &str {
        let name = self.name_at(index);
        match (name.in_shape(), &self.shape) {
            (Some(known), Some(shape)) => &shape.names[known],
            _ => &self.text[self.own_names[(name.0 ^ OWN_NAME) as usize].range()],
        }
    }

    /// Where each element or field of the value at `index` begins.
    #[inline]
    pub(crate) fn children(&self, index: usize) -> impl Iterator<Item = usize> {
        let end_of = |index: usize| match self.entries[index].item {
            Item::List(end) | Item::Object(end) => end as usize,
            _ => index + 1,
        };
        let (mut next, end) = (index + 1, end_of(index));
        std::iter::from_fn(move || {
            let child = Some(next).filter(|&child| child < end)?;
            next = end_of(child);
            Some(child)
        })
    }
}

/// A list or an object of a [`Document`].
#[derive(Clone, Copy)]
pub struct Nested<'a> {
    pub(crate) document: &'a Document,
    pub(crate) index: usize,
}

impl<'a> Nested<'a> {
    pub fn is_list(self) -> bool {
        matches!(self.document.item(self.index), Item::List(_))
    }

    /// A list's elements, or the values of an object's fields.
    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        let children = self.document.children(self.index);
        children.map(|child| self.document.value(child))
    }

    /// A list has none.
    pub fn fields(self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let Self { document, index } = self;
        let children = document.children(index).filter(move |_| !self.is_list());
        children.map(|child| (document.name_text(child), document.value(child)))
    }
}

impl fmt::Debug for Nested<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Value::Nested(*self).to_text().unwrap_or_default())
    }
}

impl PartialEq for Nested<'_> {
    fn eq(&self, other: &Self) -> bool {
        Value::Nested(*self).to_text() == Value::Nested(*other).to_text()
    }
}
