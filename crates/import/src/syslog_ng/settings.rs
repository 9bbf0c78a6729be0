//! A driver's `name(value)` options, read against its table. The last of a name counts.

use super::lexer::{normalize, whole_number};
use super::syntax::{NodeKind, SyntaxNode};
use crate::options::OptionTable;
use crate::reporter::Reporter;
use crate::span::{Span, Spanned};

#[derive(Clone)]
pub struct DriverSettings<'a> {
    pub reporter: &'a Reporter,
    /// Where the driver is.
    pub span: Span,
    /// Those that are honoured.
    calls: Vec<&'a SyntaxNode>,
    /// How many at their start are global.
    inherited: usize,
}

impl<'a> DriverSettings<'a> {
    pub fn read(
        nodes: impl IntoIterator<Item = &'a SyntaxNode>,
        table: &OptionTable,
        span: Span,
        reporter: &'a Reporter,
    ) -> Self {
        let is_honoured = |node: &&SyntaxNode| match &node.kind {
            NodeKind::Call(name, _) => table.admits(reporter, name, node.span),
            _ => reporter
                .fail(node.span, format!("this is no option of {}", table.title), "write it like `name(value)`")
                .unwrap_or(false),
        };
        Self { reporter, span, calls: nodes.into_iter().filter(is_honoured).collect(), inherited: 0 }
    }

    /// With the global options for what it leaves out.
    pub fn over(mut self, global: &Self) -> Self {
        self.calls.splice(0..0, global.calls.iter().copied());
        Self { inherited: global.calls.len(), ..self }
    }

    /// As [`Self::last`], but never a global option.
    pub fn own(&self, name: &str) -> Option<&'a SyntaxNode> {
        self.calls[self.inherited..].iter().copied().rfind(|call| call.keyword() == name)
    }

    /// `names` are spellings, with spaces between them.
    pub fn all(&self, names: &str) -> impl DoubleEndedIterator<Item = &'a SyntaxNode> {
        self.calls.iter().copied().filter(move |call| names.split(' ').any(|name| name == call.keyword()))
    }

    pub fn last(&self, names: &str) -> Option<&'a SyntaxNode> {
        self.all(names).next_back()
    }

    pub fn require(&self, name: &str) -> Option<&'a SyntaxNode> {
        self.last(name).or_else(|| self.reporter.fail(self.span, format!("this driver has no `{name}()`"), "add it"))
    }

    pub fn value_of(&self, call: &SyntaxNode) -> Option<Spanned<String>> {
        let only = if let [only] = call.arguments() { only.value() } else { None };
        only.or_else(|| {
            self.reporter.fail(call.span, format!("`{}()` needs one value", call.keyword()), "put it in quotes")
        })
    }

    pub fn text(&self, names: &str) -> Option<Spanned<String>> {
        self.value_of(self.last(names)?)
    }

    pub fn parsed<T>(&self, names: &str, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<Spanned<T>> {
        let (Spanned { value: text, span }, name) = (self.text(names)?, self.last(names)?.keyword());
        let value = parse(&text.to_lowercase())
            .or_else(|| self.reporter.fail(span, format!("`{name}()` cannot take this"), format!("give it {wanted}")));
        Some(Spanned::new(value?, span))
    }

    pub fn word(&self, names: &str, words: &[&'static str]) -> Option<Spanned<&'static str>> {
        self.parsed(names, &words.join(" or "), |text| words.iter().copied().find(|word| *word == text))
    }

    pub fn number(&self, names: &str) -> Option<Spanned<u64>> {
        self.parsed(names, "a whole number", |text| text.parse().ok().or_else(|| whole_number(text)?.try_into().ok()))
    }

    pub fn flag(&self, names: &str) -> Option<bool> {
        let flag = self.parsed(names, "yes or no", |text| match text {
            "yes" | "on" | "true" => Some(true),
            "no" | "off" | "false" => Some(false),
            _ => text.parse::<i64>().ok().map(|number| number != 0),
        });
        Some(flag?.value)
    }

    /// Refuses those of these options that are switched on.
    pub fn refuse_if_on(&self, names: &str, alternative: &str) {
        for (name, call) in names.split(' ').filter_map(|name| Some((name, self.last(name)?))) {
            if self.flag(name) == Some(true) {
                self.reporter.error(call.span, format!("`{name}(yes)` is not supported"), alternative);
            }
        }
    }

    /// The values of all the calls of this name.
    pub fn words(&self, name: &str) -> Vec<Spanned<String>> {
        let word = |node: &SyntaxNode| {
            node.value()
                .or_else(|| self.reporter.fail(node.span, format!("`{name}()` takes words"), "check the brackets"))
        };
        self.all(name).flat_map(SyntaxNode::arguments).filter_map(word).collect()
    }

    /// Those of `flags()` that `table` honours.
    pub fn flags(&self, table: &OptionTable) -> Vec<String> {
        let flags = self
            .words("flags")
            .into_iter()
            .filter(|Spanned { value: flag, span }| table.admits(self.reporter, flag, *span));
        flags.map(|flag| normalize(&flag.value)).collect()
    }

    /// `"k" => v`, `k(v)` or `"k" v`.
    pub fn pairs(&self, call: &SyntaxNode) -> Vec<(Spanned<String>, Spanned<String>)> {
        let (mut pairs, mut nodes) = (Vec::new(), call.arguments().iter());
        while let Some(key) = nodes.next() {
            let mut value = || {
                let next = nodes.find(|node| !matches!(node.kind, NodeKind::Arrow))?;
                if let [only] = next.arguments() {
                    matches!(next.kind, NodeKind::Brackets(_)).then(|| only.value())?
                } else {
                    next.value()
                }
            };
            let pair = match &key.kind {
                NodeKind::Call(name, _) => {
                    self.value_of(key).map(|value| (Spanned::new(name.clone(), key.span), value))
                }
                _ => key.value().zip(value()),
            };
            pairs.extend(pair.or_else(|| {
                self.reporter.fail(
                    key.span,
                    format!("`{}()` takes pairs", call.keyword()),
                    "write each like `\"name\" => \"value\"`",
                )
            }));
        }
        pairs
    }
}
