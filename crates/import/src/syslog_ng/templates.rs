//! Resolves templates that are used by name or inside each other, since a pipeline file's templates
//! stand alone.

use std::sync::LazyLock;

use offtake_core::{Keyword, ValueType};
use offtake_messages::{check_template, template_dependencies, type_of_literal, word_for};
use regex::Regex;

use super::lexer::whole_number;
use super::objects::{ConfigObject, Objects};
use super::options;
use super::settings::DriverSettings;
use super::syntax::{NodeKind, SyntaxNode};
use crate::document::{DocumentValue, Map};
use crate::span::{Span, Spanned};

/// Of templates that use others.
const MAX_DEPTH: usize = 8;

/// A side of a comparison, or the value of `set()`.
pub struct TypedTemplate {
    pub template: Spanned<String>,
    pub cast: Option<ValueType>,
}

impl From<TypedTemplate> for DocumentValue {
    fn from(TypedTemplate { template, cast }: TypedTemplate) -> Self {
        match cast {
            Some(cast) => Map::of("template", template)
                .with("type", cast.word())
                .into(),
            None => template.into(),
        }
    }
}

/// As one argument of a template function.
pub fn quoted(template: &str) -> String {
    format!("'{}'", template.replace('\'', r"'\''"))
}

impl Objects<'_> {
    /// The template of this name, or else the text itself.
    pub fn template(&self, text: Spanned<String>) -> Option<Spanned<String>> {
        match self.find("template", &text.value) {
            Some(object) => self.expand_template(self.text_of(object, text.span)?),
            None => self.expand_template(text),
        }
    }

    /// The text, with the templates that it calls put in.
    pub fn expand_template(&self, text: Spanned<String>) -> Option<Spanned<String>> {
        let arguments = text
            .value
            .split("$(")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());
        if arguments
            .flat_map(|text| text.split('\'').step_by(2))
            .any(|text| text.contains('\\'))
        {
            self.reporter.note_correction(
                "in a template function's arguments, a backslash now escapes a character outside \
                 quotes and none inside them, as in syslog-ng; write the character itself",
            );
        }
        let whole = self.inline_calls(&text, 0)?;
        self.note_dependencies(&whole);
        Some(Spanned::new(whole, text.span))
    }

    pub fn note_dependencies(&self, template: &str) {
        self.template_dependencies
            .borrow_mut()
            .extend(template_dependencies(template));
    }

    pub fn operand(&self, node: &SyntaxNode) -> Option<TypedTemplate> {
        let (text, cast) = match &node.kind {
            NodeKind::Call(name, _) => {
                let cast = word_for(name).or_else(|| {
                    self.reporter.fail(
                        node.span,
                        "this is no type",
                        "write it like `int(\"$PID\")`",
                    )
                })?;
                (self.global.value_of(node)?, Some(cast))
            }
            NodeKind::Keyword(word) => match whole_number(word) {
                Some(number) => (
                    Spanned::new(number.to_string(), node.span),
                    Some(ValueType::Integer),
                ),
                None => (node.value()?, type_of_literal(word)),
            },
            _ => (
                node.value().or_else(|| {
                    self.reporter
                        .fail(node.span, "this is no template", "put it in quotes")
                })?,
                None,
            ),
        };
        Some(TypedTemplate {
            template: self.expand_template(text)?,
            cast,
        })
    }

    /// The template that gives what `value(name)` names.
    pub fn value_named(&self, name: Spanned<String>) -> Option<Spanned<String>> {
        self.expand_template(name.map(|name| match name.trim_start_matches('$') {
            "HOST" => "$FULLHOST".to_owned(),
            name => format!("${{{name}}}"),
        }))
    }

    fn text_of(&self, object: ConfigObject<'_>, span: Span) -> Option<Spanned<String>> {
        if let Some(node) = object.text {
            return node.value().or_else(|| {
                self.reporter
                    .fail(node.span, "this is no template", "put it in quotes")
            });
        }
        let settings =
            DriverSettings::read(object.drivers(), &options::TEMPLATE, span, self.reporter);
        settings.refuse_if_on("template-escape", options::NO_ESCAPING);
        settings.value_of(settings.require("template")?)
    }

    /// Replaces `$(template NAME)`, and `$(NAME)` of a `template-function`. Inside another function
    /// they stay, and are refused.
    fn inline_calls(
        &self,
        Spanned { value: text, span }: &Spanned<String>,
        depth: usize,
    ) -> Option<String> {
        static CALL: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$\(\s*(template\s+)?([\w.-]+)\s*\)").expect("the pattern is fixed")
        });
        if depth > MAX_DEPTH {
            let message = format!("templates use each other deeper than the limit of {MAX_DEPTH}");
            return self
                .reporter
                .fail(*span, message, "check for one that uses itself");
        }
        let mut whole = String::new();
        let mut copied = 0;
        for call in CALL.captures_iter(text) {
            let kind = if call.get(1).is_some() {
                "template"
            } else {
                "template-function"
            };
            let Some(object) = self.find(kind, &call[2]) else {
                continue;
            };
            whole += &text[copied..call.get_match().start()];
            copied = call.get_match().start();
            self.count_work(whole.len() + 1, *span)?;
            if !whole.ends_with('$') && check_template(&whole).is_ok() {
                whole += &format!(
                    "$(echo {})",
                    quoted(&self.inline_calls(&self.text_of(object, *span)?, depth + 1)?)
                );
                copied = call.get_match().end();
            }
        }
        Some(whole + &text[copied..])
    }
}
