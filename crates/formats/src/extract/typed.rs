//! Finds the wanted places in a typed value.

use std::sync::Arc;

use offtake_core::text::excerpt;

use super::{ExtractError, Extractor, Found};
use crate::document::{Document, Embedding, Item, Nested, Shape, push_json};
use crate::error::FormatError;
use crate::json::close;
use crate::{Value, push_json_string};

/// The nodes that the names of one schema have led to, which spares looking them up again.
#[derive(Default)]
pub(super) struct KnownNames {
    shape: Option<Arc<Shape>>,
    /// By name: the node whose field it was, and the field's own node or 0.
    nodes: Vec<(usize, usize)>,
}

impl KnownNames {
    #[inline]
    fn follow(&mut self, shape: Option<&Arc<Shape>>) {
        if self.shape.as_ref().map(Arc::as_ptr) != shape.map(Arc::as_ptr) {
            self.shape = shape.cloned();
            self.nodes = vec![(usize::MAX, 0); shape.map_or(0, |shape| shape.names.len())];
        }
    }
}

impl Extractor<'_> {
    /// Values are then to be asked for with the text of `whole`'s document.
    #[inline]
    pub fn extract_nested(&mut self, whole: Nested<'_>) -> Result<(), Box<FormatError>> {
        let Nested { document, index } = whole;
        self.clear();
        self.known_names.follow(document.shape());
        if whole.is_list() && self.mapping.needs_object() {
            let excerpt = excerpt(format!("{whole:?}").as_bytes());
            return Err(FormatError::NotObject { excerpt }.into());
        }
        self.visit_typed(document, index, 0)
            .and_then(|()| {
                self.resolve_loose_matches(|extractor, index, node| {
                    extractor.visit_typed(document, index, node)
                })
            })
            .map_err(|error| error.into_format_error(document.text()))
    }

    fn visit_typed(
        &mut self,
        document: &Document,
        index: usize,
        node: usize,
    ) -> Result<(), ExtractError> {
        let nodes = &self.mapping.nodes;
        self.found[node] = Found::Typed(index);
        match document.item(index) {
            Item::Object(_) => {
                for child in document.children(index) {
                    match self.node_of_field(document, child, node) {
                        0 if node == 0 => self.unmatched_typed_field(document, child)?,
                        0 => {}
                        field if nodes[field].has_children() => {
                            self.visit_typed(document, child, field)?
                        }
                        field => self.found[field] = Found::Typed(child),
                    }
                }
            }
            Item::List(_) => {
                for &(place, element) in &nodes[node].elements {
                    if let Some(child) = document.children(index).nth(place) {
                        self.visit_typed(document, child, element)?;
                    }
                }
            }
            Item::Json(span) => {
                self.visit_at(document.text(), span.range().start, Some(node))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// 0 if no column wants the field at `index`.
    #[inline]
    fn node_of_field(&mut self, document: &Document, index: usize, parent: usize) -> usize {
        let known = document.name_at(index).in_shape();
        let known = known.and_then(|name| self.known_names.nodes.get_mut(name));
        if let Some(&mut (known_parent, node)) = known
            && known_parent == parent
        {
            return node;
        }
        let fields = &self.mapping.nodes[parent].fields;
        let node = fields.get(document.name_text(index)).copied().unwrap_or(0);
        if let Some(known) = known {
            *known = (parent, node);
        }
        node
    }

    fn unmatched_typed_field(
        &mut self,
        document: &Document,
        index: usize,
    ) -> Result<(), ExtractError> {
        let loose = self.unmatched_field(document.name_text(index))?;
        self.loose
            .extend(loose.map(|(node, rank, name)| (node, rank, index, name)));
        Ok(())
    }

    /// For a column that takes the whole of what was extracted: writes it as JSON, without the
    /// fields that are excluded.
    pub fn write_whole(&mut self, whole: Value<'_>) {
        let (mapping, out) = (self.mapping, &mut self.unescaped);
        let start = out.len();
        if whole.is_object() {
            out.push('{');
            whole.each_field(|name, value| {
                let name = mapping.settings.renamed(name);
                if !mapping.excludes(name) {
                    push_json_string(out, name);
                    out.push(':');
                    push_json(out, value, Embedding::AsJson);
                    out.push(',');
                }
            });
            close(out, '}');
        } else if whole.is_list() {
            push_json(out, whole, Embedding::AsJson);
        } else {
            return;
        }
        self.found[0] = Found::Rewritten(start, out.len());
    }
}
