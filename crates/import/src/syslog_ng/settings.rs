//! Reads the `name(value)` options of a driver, a rule or the `options` statement against their
//! table.
//!
//! The last of a name counts. A getter returns `None` for an option that is absent, and for one
//! that is invalid, which it has then reported.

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

/// The words of `flags()` that are honoured, normalized.
pub struct FlagSet(Vec<String>);

impl FlagSet {
    pub fn has(&self, flag: &str) -> bool {
        self.0.iter().any(|known| known == flag)
    }
}

/// An entry of `config()` or `topic()`.
pub struct NameValue {
    pub name: Spanned<String>,
    pub value: Spanned<String>,
}

impl<'a> DriverSettings<'a> {
    pub fn read(
        nodes: impl IntoIterator<Item = &'a SyntaxNode>,
        table: &OptionTable,
        span: Span,
        reporter: &'a Reporter,
    ) -> Self {
        let mut calls = Vec::new();
        for node in nodes {
            let NodeKind::Call(name, _) = &node.kind else {
                reporter.error(
                    node.span,
                    format!("this is no option of {}", table.title),
                    "write it like `name(value)`",
                );
                continue;
            };
            if table.check(reporter, name, node.span).is_some() {
                calls.push(node);
            }
        }
        Self {
            reporter,
            span,
            calls,
            inherited: 0,
        }
    }

    /// With the global options for what it leaves out.
    pub fn with_global(mut self, global: &Self) -> Self {
        self.calls.splice(0..0, global.calls.iter().copied());
        Self {
            inherited: global.calls.len(),
            ..self
        }
    }

    /// As [`Self::last`], but never a global option.
    pub fn own(&self, name: &str) -> Option<&'a SyntaxNode> {
        self.calls[self.inherited..]
            .iter()
            .copied()
            .rfind(|call| call.keyword() == name)
    }

    /// `names` are spellings, with spaces between them.
    pub fn all(&self, names: &str) -> impl DoubleEndedIterator<Item = &'a SyntaxNode> {
        self.calls
            .iter()
            .copied()
            .filter(move |call| names.split(' ').any(|name| name == call.keyword()))
    }

    pub fn last(&self, names: &str) -> Option<&'a SyntaxNode> {
        self.all(names).next_back()
    }

    pub fn require(&self, name: &str) -> Option<&'a SyntaxNode> {
        self.last(name).or_else(|| {
            self.reporter.fail(
                self.span,
                format!("this driver has no `{name}()`"),
                "add it",
            )
        })
    }

    pub fn value_of(&self, call: &SyntaxNode) -> Option<Spanned<String>> {
        let only = if let [only] = call.arguments() {
            only.value()
        } else {
            None
        };
        only.or_else(|| {
            self.reporter.fail(
                call.span,
                format!("`{}()` needs one value", call.keyword()),
                "put it in quotes",
            )
        })
    }

    pub fn text(&self, names: &str) -> Option<Spanned<String>> {
        self.value_of(self.last(names)?)
    }

    pub fn parsed<T>(
        &self,
        names: &str,
        wanted: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<Spanned<T>> {
        let call = self.last(names)?;
        let Spanned { value: text, span } = self.value_of(call)?;
        match parse(&text.to_lowercase()) {
            Some(value) => Some(Spanned::new(value, span)),
            None => self.reporter.fail(
                span,
                format!("`{}()` cannot take this", call.keyword()),
                format!("give it {wanted}"),
            ),
        }
    }

    pub fn word(&self, names: &str, words: &[&'static str]) -> Option<Spanned<&'static str>> {
        self.parsed(names, &words.join(" or "), |text| {
            words.iter().copied().find(|word| *word == text)
        })
    }

    pub fn number(&self, names: &str) -> Option<Spanned<u64>> {
        self.parsed(names, "a whole number", |text| {
            text.parse()
                .ok()
                .or_else(|| whole_number(text)?.try_into().ok())
        })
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
        for (name, call) in names
            .split(' ')
            .filter_map(|name| Some((name, self.last(name)?)))
        {
            if self.flag(name) == Some(true) {
                self.reporter.error(
                    call.span,
                    format!("`{name}(yes)` is not supported"),
                    alternative,
                );
            }
        }
    }

    /// The values of all the calls of this name.
    pub fn words(&self, name: &str) -> Vec<Spanned<String>> {
        let word = |node: &SyntaxNode| {
            node.value().or_else(|| {
                self.reporter.fail(
                    node.span,
                    format!("`{name}()` takes words"),
                    "check the brackets",
                )
            })
        };
        self.all(name)
            .flat_map(SyntaxNode::arguments)
            .filter_map(word)
            .collect()
    }

    /// Those of `flags()` that `table` honours. The others are reported.
    pub fn flags(&self, table: &OptionTable) -> FlagSet {
        let mut flags = Vec::new();
        for flag in self.words("flags") {
            if table.check(self.reporter, &flag.value, flag.span).is_some() {
                flags.push(normalize(&flag.value));
            }
        }
        FlagSet(flags)
    }

    /// `"k" => v`, `k(v)` or `"k" v`.
    pub fn pairs(&self, call: &SyntaxNode) -> Vec<NameValue> {
        let mut pairs = Vec::new();
        let mut nodes = call.arguments().iter();
        while let Some(key) = nodes.next() {
            let pair = match &key.kind {
                NodeKind::Call(name, _) => self.value_of(key).map(|value| NameValue {
                    name: Spanned::new(name.clone(), key.span),
                    value,
                }),
                _ => {
                    let value = nodes
                        .find(|node| !matches!(node.kind, NodeKind::Arrow))
                        .and_then(value_of_pair);
                    key.value()
                        .zip(value)
                        .map(|(name, value)| NameValue { name, value })
                }
            };
            match pair {
                Some(pair) => pairs.push(pair),
                None => self.reporter.error(
                    key.span,
                    format!("`{}()` takes pairs", call.keyword()),
                    "write each like `\"name\" => \"value\"`",
                ),
            }
        }
        pairs
    }
}

/// A word or a string, which may stand in brackets.
fn value_of_pair(node: &SyntaxNode) -> Option<Spanned<String>> {
    match (&node.kind, node.arguments()) {
        (NodeKind::Brackets(_), [only]) => only.value(),
        _ => node.value(),
    }
}
