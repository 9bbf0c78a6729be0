//! YAML as a tree that remembers where each part stood. Every scalar is text until a key says what
//! it should be.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, Span};

use crate::diagnostic::DiagnosticList;
use crate::odd_spaces::{cause_of_syntax_error, odd_indentation};

const MAX_DEPTH: usize = 32;
/// Both count what aliases repeat.
const MAX_NODES: usize = 100_000;
const MAX_BYTES: usize = 8 << 20;

#[derive(Clone, Debug)]
pub struct Node {
    pub span: Range<usize>,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_span: Range<usize>,
    pub node: Node,
}

#[derive(Clone, Copy, Default)]
struct TreeSize {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

struct TreeBuilder<'a, I> {
    events: I,
    text: &'a str,
    notes: &'a DiagnosticList,
    anchors: HashMap<usize, (Node, TreeSize)>,
    /// `depth` is the deepest reached within the node being built.
    size: TreeSize,
}

/// The file's only document.
pub fn parse(text: &str, notes: &DiagnosticList) -> Option<Node> {
    let mut documents = parse_documents(text, notes)?.into_iter();
    match (documents.next(), documents.next()) {
        (Some(root), None) => Some(root),
        (None, _) => notes.fault(
            0..0,
            "the file is empty",
            "a pipeline needs `name`, `source` and `sink`",
        ),
        (_, Some(second)) => notes.fault(
            second.span,
            "the file holds a second YAML document",
            "list several pipelines under `pipelines:`",
        ),
    }
}

/// Those that are not empty.
pub fn parse_documents<'a>(text: &'a str, notes: &'a DiagnosticList) -> Option<Vec<Node>> {
    let mut builder = TreeBuilder {
        events: Parser::new_from_str(text),
        text,
        notes,
        anchors: HashMap::new(),
        size: TreeSize::default(),
    };
    if let Some((span, name)) = odd_indentation(text) {
        return notes.fault(
            span,
            format!("this line is indented with {name}"),
            "use plain spaces",
        );
    }
    let mut documents = Vec::new();
    loop {
        let (event, span) = builder.next()?;
        if matches!(event, Event::StreamEnd { .. }) {
            return Some(documents);
        }
        let node = builder.node(event, span, 0)?;
        if !matches!(node.value, Value::Null) {
            documents.push(node);
        }
    }
}

impl<'a, I: Iterator<Item = Result<(Event<'a>, Span), ScanError>>> TreeBuilder<'a, I> {
    fn next(&mut self) -> Option<(Event<'a>, Range<usize>)> {
        loop {
            match self.events.next() {
                None => {
                    return self.notes.fault(
                        0..0,
                        "the file ends early",
                        "check that it was saved whole",
                    );
                }
                Some(Err(error)) => return self.syntax_error(&error),
                Some(Ok((event, span)))
                    if event.is_node()
                        || matches!(
                            event,
                            Event::SequenceEnd { .. }
                                | Event::MappingEnd { .. }
                                | Event::StreamEnd { .. }
                        ) =>
                {
                    return Some((
                        event,
                        span.start.byte_offset().unwrap_or(0)..span.end.byte_offset().unwrap_or(0),
                    ));
                }
                Some(Ok(_)) => {}
            }
        }
    }

    fn syntax_error<T>(&self, error: &ScanError) -> Option<T> {
        if let Some((span, name)) = cause_of_syntax_error(self.text) {
            return self.notes.fault(
                span,
                format!("this is {name}, which YAML takes for part of a word"),
                "use plain spaces",
            );
        }
        let marker = error.marker();
        let line = self
            .text
            .lines()
            .nth(marker.line().saturating_sub(1))
            .unwrap_or_default();
        let remedy = if line.trim_start_matches(' ').starts_with('\t') {
            "indent with spaces: YAML allows no tabs there"
        } else if ["${", "{topic}", "{date}", "{partition}", "{1}"]
            .iter()
            .any(|braces| line.contains(braces))
        {
            "put a value that holds `${...}` or a placeholder in quotes"
        } else if line.starts_with("```") {
            "remove the Markdown fence around the pipeline"
        } else if line
            .split_once("jq:")
            .is_some_and(|(_, filter)| !filter.trim_start().starts_with(['\'', '|', '>']))
        {
            "put the filter in single quotes"
        } else if line.contains('\\') {
            "put a value that holds a backslash in single quotes"
        } else {
            "check the indentation, brackets and quotes here and on the line before"
        };
        let at = marker.byte_offset().unwrap_or(0);
        self.notes.fault(
            at..at + 1,
            format!("this is not valid YAML: {}", error.info()),
            remedy,
        )
    }

    fn grow(&mut self, by: TreeSize, span: &Range<usize>) -> Option<()> {
        self.size = TreeSize {
            nodes: self.size.nodes + by.nodes,
            bytes: self.size.bytes + by.bytes,
            depth: self.size.depth.max(by.depth),
        };
        if self.size.depth > MAX_DEPTH {
            self.notes.fault(
                span.clone(),
                format!("the file nests deeper than the limit of {MAX_DEPTH}"),
                "no setting needs that; check the brackets",
            )
        } else if self.size.nodes > MAX_NODES || self.size.bytes > MAX_BYTES {
            self.notes.fault(
                span.clone(),
                "the file expands past the limit of 100,000 values or 8 MiB",
                "use fewer aliases, or split the file",
            )
        } else {
            Some(())
        }
    }

    fn node(&mut self, event: Event<'a>, span: Range<usize>, depth: usize) -> Option<Node> {
        if let Some(alias) = event.alias_id() {
            let Some(&(_, size)) = self.anchors.get(&alias) else {
                return self.notes.fault(
                    span,
                    "this alias refers to the value that holds it",
                    "remove the alias",
                );
            };
            self.grow(
                TreeSize {
                    depth: depth + size.depth,
                    ..size
                },
                &span,
            )?;
            return Some(self.anchors[&alias].0.clone());
        }
        let before = self.size;
        self.size.depth = 0;
        self.grow(
            TreeSize {
                nodes: 1,
                bytes: event.scalar().map_or(0, |(text, _)| text.len()),
                depth,
            },
            &span,
        )?;
        let value = match (event.scalar(), &event) {
            (Some(("" | "~" | "null" | "Null" | "NULL", ScalarStyle::Plain { .. })), _) => {
                Value::Null
            }
            (Some((text, _)), _) => Value::Text(text.to_owned()),
            (None, Event::SequenceStart { .. }) => Value::List(self.children(depth)?),
            _ => {
                let children = self.children(depth)?;
                Value::Map(self.entries(children))
            }
        };
        let node = Node { span, value };
        if let Some(anchor) = event.anchor_id() {
            let size = TreeSize {
                nodes: self.size.nodes - before.nodes,
                bytes: self.size.bytes - before.bytes,
                depth: self.size.depth - depth,
            };
            self.grow(TreeSize { depth, ..size }, &node.span)?;
            self.anchors.insert(anchor, (node.clone(), size));
        }
        self.size.depth = self.size.depth.max(before.depth);
        Some(node)
    }

    fn children(&mut self, depth: usize) -> Option<Vec<Node>> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (event, span) if event.is_node() => {
                    children.push(self.node(event, span, depth + 1)?)
                }
                _ => return Some(children),
            }
        }
    }

    fn entries(&self, children: Vec<Node>) -> Vec<Entry> {
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let mut children = children.into_iter();
        while let (
            Some(Node {
                span: key_span,
                value: key,
            }),
            Some(node),
        ) = (children.next(), children.next())
        {
            match (key, node.value) {
                (Value::Text(key), Value::Map(more)) if key == "<<" => merged.extend(more),
                (Value::Text(key), Value::List(maps)) if key == "<<" => {
                    merged.extend(maps.into_iter().flat_map(|map| {
                        if let Value::Map(more) = map.value {
                            more
                        } else {
                            Vec::new()
                        }
                    }));
                }
                (Value::Text(key), value) if !seen.contains(&key) => {
                    seen.insert(key.clone());
                    entries.push(Entry {
                        key,
                        key_span,
                        node: Node {
                            span: node.span,
                            value,
                        },
                    })
                }
                (Value::Text(key), _) => self.notes.error(
                    key_span,
                    format!("`{key}` is set twice"),
                    "remove one of them",
                ),
                _ => self
                    .notes
                    .error(key_span, "this key is no text", "put it in quotes"),
            }
        }
        // The map's own keys win over merged ones, and an earlier merge over a later one.
        for entry in merged {
            if !seen.contains(&entry.key) {
                seen.insert(entry.key.clone());
                entries.push(entry);
            }
        }
        entries
    }
}
