//! Finds the wanted places in a JSON value in one pass, building no tree.

mod typed;

use foldhash::HashMap;
use jiter::{Jiter, JiterError, Peek};
use offtake_core::OnUnknownField;
use offtake_core::text::excerpt;

use self::typed::KnownNames;
use crate::document::Document;
use crate::error::FormatError;
use crate::json::{syntax_error, written_value};
use crate::mapping::Alias;
use crate::names::Rank;
use crate::{Mapping, Value, scan};

/// How many names that match no column exactly are remembered, and how long they may be.
const MAX_ALIASES: usize = 1024;
const MAX_ALIAS_BYTES: usize = 256;

#[derive(Clone, Copy, Default)]
enum Found {
    #[default]
    Absent,
    /// A span of the value that is no string.
    Written(usize, usize),
    /// A span of the value, inside a string's quotes.
    Plain(usize, usize),
    /// A span of `unescaped`.
    Unescaped(usize, usize),
    /// A span of `unescaped` that is an object or an array.
    Rewritten(usize, usize),
    /// An index into the typed document.
    Typed(usize),
}

/// What was extracted, and what the places in it refer to.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub whole: Value<'a>,
    text: &'a str,
    pub document: Option<&'a Document>,
}

impl<'a> Place<'a> {
    #[inline(always)]
    pub fn of(whole: Value<'a>) -> Self {
        let (text, document) = match whole {
            Value::Json(json) => (json, None),
            Value::Nested(nested) => (nested.document.text(), Some(nested.document)),
            _ => ("", None),
        };
        Self {
            whole,
            text,
            document,
        }
    }
}

enum ExtractError {
    Syntax(JiterError),
    Fields(Box<FormatError>),
}

impl ExtractError {
    fn into_format_error(self, text: &str) -> Box<FormatError> {
        match self {
            Self::Syntax(error) => syntax_error(text, &error),
            Self::Fields(error) => error,
        }
    }
}

impl From<JiterError> for ExtractError {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl From<FormatError> for ExtractError {
    #[cold]
    fn from(error: FormatError) -> Self {
        Self::Fields(Box::new(error))
    }
}

pub(crate) struct Extractor<'m> {
    mapping: &'m Mapping,
    found: Vec<Found>,
    unescaped: String,
    /// For each node, the field that followed it last time. Records mostly keep their order.
    successors: Vec<usize>,
    aliases: HashMap<Box<str>, Alias>,
    /// The nodes that fields of this value match only loosely, with each field's name and where
    /// its value starts.
    loose: Vec<(usize, Rank, usize, std::ops::Range<usize>)>,
    tape: Vec<u8>,
    pub unknown_fields: u64,
    /// The fields of the current record that `evolve` would add, each with whether it is known to be
    /// null.
    pub new_fields: Vec<(String, bool)>,
    known_names: KnownNames,
}

impl<'m> Extractor<'m> {
    pub fn new(mapping: &'m Mapping) -> Self {
        let nodes = mapping.nodes.len();
        Self {
            mapping,
            found: vec![Found::Absent; nodes],
            unescaped: String::new(),
            successors: vec![0; nodes],
            aliases: HashMap::default(),
            loose: Vec::new(),
            tape: Vec::new(),
            unknown_fields: 0,
            new_fields: Vec::new(),
            known_names: KnownNames::default(),
        }
    }

    /// The value at `node` in what was extracted last.
    #[inline(always)]
    pub fn value<'a>(&'a self, place: &Place<'a>, node: usize) -> Option<Value<'a>> {
        let text = place.text;
        match self.found[node] {
            Found::Absent => None,
            Found::Written(start, end) => Some(written_value(&text[start..end])),
            Found::Plain(start, end) => Some(Value::Text(&text[start..end])),
            Found::Unescaped(start, end) => Some(Value::Text(&self.unescaped[start..end])),
            Found::Rewritten(start, end) => Some(Value::Json(&self.unescaped[start..end])),
            Found::Typed(index) => Some(place.document?.value(index)),
        }
    }

    /// Whatever is neither JSON nor nested has no places.
    #[inline]
    pub fn extract_value(&mut self, whole: Value<'_>) -> Result<(), Box<FormatError>> {
        match whole {
            Value::Json(json) => self.extract(json),
            Value::Nested(nested) => self.extract_nested(nested),
            _ => {
                self.clear();
                Ok(())
            }
        }
    }

    pub fn extract(&mut self, text: &str) -> Result<(), Box<FormatError>> {
        let unknown_fields = self.unknown_fields;
        self.clear();
        let extracted = self.plain_object(text).map_or_else(
            || {
                self.clear();
                self.unknown_fields = unknown_fields;
                self.any_value(text)
            },
            Ok,
        );
        extracted
            .and_then(|()| {
                self.resolve_loose_matches(|extractor, start, node| {
                    extractor.visit_at(text, start, Some(node)).map(drop)
                })
            })
            .map_err(|error| error.into_format_error(text))
    }

    /// Makes every value absent.
    pub fn clear(&mut self) {
        self.found.fill(Found::Absent);
        self.unescaped.clear();
        self.loose.clear();
    }

    /// The usual record: a valid object whose names hold no escapes. `None` leaves the record to
    /// [`Self::any_value`].
    fn plain_object(&mut self, text: &str) -> Option<()> {
        let (json, nodes) = (text.as_bytes(), &self.mapping.nodes);
        let after = |at: usize, wanted: u8| {
            scan::next_token(json, at)
                .filter(|&(_, byte)| byte == wanted)
                .map(|(at, _)| at + 1)
        };
        let inside = after(0, b'{')?;
        let (mut at, mut previous) = (inside, 0);
        loop {
            let name_start = after(at, b'"')?;
            let (mut node, mut name_end) = (self.successors[previous], name_start);
            let colon_end = match nodes[node].label.end(json, name_start - 1) {
                Some(end) => end,
                None => {
                    name_end = scan::plain_string_end(json, name_start)?;
                    node = nodes[0]
                        .fields
                        .get(&text[name_start..name_end])
                        .copied()
                        .unwrap_or(0);
                    self.successors[previous] = if node == 0 {
                        self.successors[previous]
                    } else {
                        node
                    };
                    after(name_end + 1, b':')?
                }
            };
            let (start, first) = scan::next_token(json, colon_end)?;
            let simple = match first {
                b'"' => scan::plain_string_end(json, start + 1)
                    .map(|end| (Found::Plain(start + 1, end), end + 1)),
                _ => scan::scalar_end(json, start).map(|end| (Found::Written(start, end), end)),
            };
            if node == 0 {
                let known = self.new_fields.len();
                let loose = self.unmatched_field(&text[name_start..name_end]).ok()?;
                self.note_if_null(known, Peek::new(first));
                self.loose
                    .extend(loose.map(|(node, rank, name)| (node, rank, start, name)));
            } else {
                previous = node;
            }
            at = match simple {
                Some((_, end)) if node == 0 => end,
                Some((found, end)) if matches!(self.found[node], Found::Absent) => {
                    self.found[node] = found;
                    end
                }
                _ => self
                    .visit_at(text, start, Some(node).filter(|&node| node != 0))
                    .ok()?,
            };
            match scan::next_token(json, at)? {
                (comma, b',') => at = comma + 1,
                (end, b'}') if scan::next_token(json, end + 1).is_none() => {
                    self.found[0] = Found::Written(inside - 1, end + 1);
                    return Some(());
                }
                _ => return None,
            }
        }
    }

    /// Has jiter read the value at `start`, for `node` or for none. Returns where it ends.
    #[inline(never)]
    fn visit_at(
        &mut self,
        text: &str,
        start: usize,
        node: Option<usize>,
    ) -> Result<usize, ExtractError> {
        let mut parser =
            Jiter::with_tape(&text.as_bytes()[start..], std::mem::take(&mut self.tape));
        let peek = parser.peek()?;
        match node {
            Some(node) => self.visit(&mut parser, peek, node, start)?,
            None => parser.known_skip(peek)?,
        }
        let end = start + parser.current_index();
        self.tape = parser.into_tape();
        Ok(end)
    }

    fn any_value(&mut self, text: &str) -> Result<(), ExtractError> {
        let mut parser = Jiter::new(text.as_bytes());
        let peek = parser.peek()?;
        self.visit(&mut parser, peek, 0, 0)?;
        parser.finish()?;
        if peek != Peek::Object && self.mapping.needs_object() {
            return Err(ExtractError::from(FormatError::NotObject {
                excerpt: excerpt(text.as_bytes()),
            }));
        }
        Ok(())
    }

    /// Reads one value for `node`. The parser's input starts at `base` in the record's value.
    #[inline]
    fn visit(
        &mut self,
        parser: &mut Jiter<'_>,
        peek: Peek,
        node: usize,
        base: usize,
    ) -> Result<(), ExtractError> {
        let start = parser.current_index();
        let has_children = self.mapping.nodes[node].has_children();
        if has_children && !matches!(self.found[node], Found::Absent) {
            self.forget(node);
        }
        match peek {
            Peek::String => {
                let input = parser.slice_to_current(start).as_ptr();
                let string = parser.known_str()?;
                // jiter lends the input itself unless there were escapes.
                self.found[node] = if string.as_ptr() == input.wrapping_add(1) {
                    Found::Plain(base + start + 1, base + start + 1 + string.len())
                } else {
                    self.unescaped.push_str(string);
                    Found::Unescaped(self.unescaped.len() - string.len(), self.unescaped.len())
                };
                return Ok(());
            }
            Peek::Object if has_children || node == 0 => self.object(parser, node, base)?,
            Peek::Array if has_children => self.array(parser, node, base)?,
            _ if peek.is_num() => drop(parser.known_number_bytes(peek)?),
            _ => parser.known_skip(peek)?,
        }
        self.found[node] = Found::Written(base + start, base + parser.current_index());
        Ok(())
    }

    /// A field that is repeated replaces all that its earlier value gave.
    fn forget(&mut self, node: usize) {
        self.found[node] = Found::Absent;
        self.mapping.nodes[node]
            .children()
            .for_each(|child| self.forget(child));
    }

    fn object(
        &mut self,
        parser: &mut Jiter<'_>,
        node: usize,
        base: usize,
    ) -> Result<(), ExtractError> {
        let nodes = &self.mapping.nodes;
        let mut next = parser.known_object()?;
        while let Some(name) = next {
            match nodes[node].fields.get(name).copied() {
                Some(child) => {
                    let peek = parser.peek()?;
                    self.visit(parser, peek, child, base)?;
                }
                None => {
                    let known = self.new_fields.len();
                    let loose = if node == 0 {
                        self.unmatched_field(name)?
                    } else {
                        None
                    };
                    let peek = parser.peek()?;
                    self.note_if_null(known, peek);
                    self.loose.extend(
                        loose.map(|(node, rank, name)| (node, rank, parser.current_index(), name)),
                    );
                    parser.known_skip(peek)?;
                }
            }
            next = parser.next_key()?;
        }
        Ok(())
    }

    fn array(
        &mut self,
        parser: &mut Jiter<'_>,
        node: usize,
        base: usize,
    ) -> Result<(), ExtractError> {
        let mut next = parser.known_array()?;
        for index in 0.. {
            let Some(peek) = next else { break };
            match self.mapping.nodes[node]
                .elements
                .iter()
                .find(|(wanted, _)| *wanted == index)
            {
                Some(&(_, child)) => self.visit(parser, peek, child, base)?,
                None => parser.known_skip(peek)?,
            }
            next = parser.array_step()?;
        }
        Ok(())
    }

    /// Deals with a top-level field that is no column's exact name. Returns a loose match, with the
    /// name's span.
    fn unmatched_field(
        &mut self,
        name: &str,
    ) -> Result<Option<(usize, Rank, std::ops::Range<usize>)>, ExtractError> {
        if !self.mapping.needs_other_fields() {
            return Ok(None);
        }
        let alias = self.aliases.get(name).copied().unwrap_or_else(|| {
            let alias = self.mapping.alias(name);
            if matches!(alias, Alias::Unknown) {
                self.mapping.warn_of_unknown(name);
            }
            if self.aliases.len() < MAX_ALIASES && name.len() <= MAX_ALIAS_BYTES {
                self.aliases.insert(name.into(), alias);
            }
            alias
        });
        match alias {
            Alias::Unknown => self.count_unknown(name).map(|()| None),
            Alias::Excluded => Ok(None),
            Alias::New => {
                self.new_fields.push((name.to_owned(), false));
                Ok(None)
            }
            Alias::Of(node, rank) => {
                self.unescaped.push_str(name);
                Ok(Some((
                    node,
                    rank,
                    self.unescaped.len() - name.len()..self.unescaped.len(),
                )))
            }
            Alias::Ambiguous(one, other) => Err(ExtractError::from(FormatError::AmbiguousField {
                field: name.to_owned(),
                one: self.mapping.nodes[one].name.to_string(),
                other: self.mapping.nodes[other].name.to_string(),
            })),
        }
    }

    /// A field's name is noted before its value is seen, as entry `index` if it is new.
    fn note_if_null(&mut self, index: usize, first: Peek) {
        if let Some((_, is_null)) = self.new_fields.get_mut(index) {
            *is_null = first == Peek::Null;
        }
    }

    fn count_unknown(&mut self, name: &str) -> Result<(), ExtractError> {
        if self.mapping.drops_fields
            && self.mapping.settings.on_unknown_field == OnUnknownField::Reject
        {
            return Err(ExtractError::from(FormatError::UnknownField {
                field: excerpt(name.as_bytes()),
                target: self.mapping.description.clone(),
            }));
        }
        self.unknown_fields += u64::from(self.mapping.drops_fields);
        Ok(())
    }

    /// Lets the best loose match fill each column that no exact one did. `visit` reads the value at a
    /// place for a node.
    #[inline]
    fn resolve_loose_matches(
        &mut self,
        mut visit: impl FnMut(&mut Self, usize, usize) -> Result<(), ExtractError>,
    ) -> Result<(), ExtractError> {
        if self.loose.is_empty() {
            return Ok(());
        }
        let mut loose = std::mem::take(&mut self.loose);
        loose.sort_unstable_by_key(|&(node, rank, start, _)| {
            (node, std::cmp::Reverse((rank, start)))
        });
        for candidates in loose.chunk_by(|one, other| one.0 == other.0) {
            let (node, best_rank, start, ref best_name) = candidates[0];
            let is_open = matches!(self.found[node], Found::Absent);
            for (_, rank, _, name) in candidates {
                let (best_name, name) = (
                    &self.unescaped[best_name.clone()],
                    &self.unescaped[name.clone()],
                );
                if is_open && name == best_name {
                    continue;
                }
                if is_open && *rank == best_rank {
                    return Err(ExtractError::from(FormatError::CollidingFields {
                        one: excerpt(name.as_bytes()),
                        other: excerpt(best_name.as_bytes()),
                        column: self.mapping.nodes[node].name.to_string(),
                    }));
                }
                let name = name.to_owned();
                self.mapping.warn_of_unknown(&name);
                self.count_unknown(&name)?;
            }
            if is_open {
                visit(self, start, node)?;
            }
        }
        self.loose = loose;
        Ok(())
    }
}
