//! Indexes the statements at the top of a configuration by kind and name, since a path may use an
//! object before it is defined. `filter`, `edits` and `templates` add the methods that translate
//! the objects.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use offtake_core::spelling::closest;
use offtake_core::text::excerpt;
use offtake_messages::TemplateDependency;

use super::options;
use super::preprocessor::Preprocessor;
use super::settings::DriverSettings;
use super::syntax::{Statement, SyntaxNode};
use crate::context::ImportContext;
use crate::reporter::Reporter;
use crate::span::{Span, Spanned};

const KINDS: [&str; 7] = [
    "source",
    "destination",
    "filter",
    "template",
    "parser",
    "rewrite",
    "template-function",
];
/// Tests of filters and steps of paths, counted each time that they are used.
const MAX_WORK: usize = 2_000_000;

/// A source, a destination, a filter, a template, a parser or a rewrite.
#[derive(Clone, Copy)]
pub struct ConfigObject<'a> {
    /// Empty if it is written inline.
    pub name: &'a str,
    pub body: &'a [Statement],
    /// What a template has in place of a body.
    pub text: Option<&'a SyntaxNode>,
}

/// A `log` statement, or a `channel`.
#[derive(Clone, Copy)]
pub struct LogPath<'a> {
    pub body: &'a [Statement],
    pub span: Span,
}

pub struct Objects<'a> {
    pub reporter: &'a Reporter,
    pub global: DriverSettings<'a>,
    pub paths: Vec<LogPath<'a>>,
    /// From version 4 on, values have types.
    pub has_types: bool,
    /// Before version 3.8, `<` and its kin compare text.
    pub compares_numbers: bool,
    pub context: &'a ImportContext<'a>,
    /// What the filters and templates of the current pipeline depend on.
    pub template_dependencies: RefCell<Vec<TemplateDependency>>,
    /// Whether one of its filters has `flags(store-matches)`.
    pub stores_groups: Cell<bool>,
    named: HashMap<(String, &'a str), ConfigObject<'a>>,
    work: Cell<usize>,
}

impl<'a> ConfigObject<'a> {
    /// The drivers of a source or a destination.
    pub fn drivers(&self) -> impl Iterator<Item = &'a SyntaxNode> + use<'a> {
        self.body.iter().flatten()
    }
}

fn remedy_for_unknown_statement(keyword: &str) -> String {
    match closest(keyword, &[&KINDS[..], &["log", "options"]].concat()) {
        Some(meant) if meant != keyword => format!("did you mean `{meant}`?"),
        _ => "check its name, its braces, and the `;` after them".into(),
    }
}

impl<'a> Objects<'a> {
    pub fn collect(
        statements: &'a [Statement],
        preprocessor: &Preprocessor<'_>,
        context: &'a ImportContext<'a>,
        reporter: &'a Reporter,
    ) -> Self {
        let mut global = Vec::new();
        let mut paths = Vec::new();
        let mut named = HashMap::new();
        for nodes in statements {
            let kind = nodes[0].keyword();
            let span = nodes[0].span;
            match (kind.as_str(), &nodes[1..], nodes[nodes.len() - 1].body()) {
                ("options", [_], Some(body)) => global.extend(body.iter().flatten()),
                ("log", [_] | [_, _], Some(body)) => paths.push(LogPath { body, span }),
                (_, [name, last], body)
                    if KINDS.contains(&kind.as_str()) && name.value().is_some() =>
                {
                    if body.is_none() && !kind.starts_with("template") {
                        let remedy = format!("write it like `{kind} name {{ ... }};`");
                        reporter.error(last.span, format!("a {kind} needs braces"), remedy);
                        continue;
                    }
                    let name = name.name();
                    let object = ConfigObject {
                        name,
                        body: body.unwrap_or_default(),
                        text: body.is_none().then_some(last),
                    };
                    let earlier = named.insert((kind.clone(), name), object);
                    if earlier.is_some() && !preprocessor.allows_duplicates() {
                        let message = format!(
                            "there is a second {kind} named `{}`",
                            excerpt(name.as_bytes())
                        );
                        reporter.error(span, message, "rename one");
                    }
                }
                ("application" | "python", ..) => {
                    reporter.warn_ignored(span, &format!("`{kind}`"), "nothing here can use it")
                }
                _ => reporter.error(
                    span,
                    "this is no statement of syslog-ng's",
                    remedy_for_unknown_statement(&kind),
                ),
            }
        }
        let global = DriverSettings::read(global, &options::GLOBAL, Span::default(), reporter);
        Self {
            reporter,
            global,
            paths,
            has_types: !preprocessor.is_older_than(4, 0),
            compares_numbers: !preprocessor.is_older_than(3, 8),
            context,
            template_dependencies: RefCell::default(),
            stores_groups: Cell::new(false),
            named,
            work: Cell::new(0),
        }
    }

    /// Counts towards the limit that keeps a small file from expanding without end. Past it, every
    /// call fails, and the first reports why.
    pub fn count_work(&self, work: usize, span: Span) -> Option<()> {
        let before = self.work.get();
        self.work.set(before + work);
        if before > MAX_WORK {
            return None;
        }
        if before + work > MAX_WORK {
            let message = "the paths and filters expand past the limit of 2,000,000 steps";
            return self.reporter.fail(
                span,
                message,
                "use fewer `final` paths, or split the configuration",
            );
        }
        Some(())
    }

    /// The object that `kind(name)` refers to.
    pub fn named(&self, kind: &str, call: &SyntaxNode) -> Option<ConfigObject<'a>> {
        let Spanned { value: name, span } = self.global.value_of(call)?;
        if let Some(object) = self.find(kind, &name) {
            return Some(object);
        }
        let mut known: Vec<_> = self.of_kind(kind).map(|object| object.name).collect();
        // Of several names that are equally near, the same one is then suggested each time.
        known.sort_unstable();
        let remedy = match closest(&name, &known) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "define it, or include its file".into(),
        };
        self.reporter.fail(
            span,
            format!("there is no {kind} named `{}`", excerpt(name.as_bytes())),
            remedy,
        )
    }

    /// `kind(name)` or `kind { ... }`.
    pub fn used(&self, nodes: &'a [SyntaxNode]) -> Option<ConfigObject<'a>> {
        match (nodes, nodes[nodes.len() - 1].body()) {
            ([call], None) => self.named(&call.keyword(), call),
            ([_, _], Some(body)) => Some(ConfigObject {
                name: "",
                body,
                text: None,
            }),
            _ => self.reporter.fail(
                nodes[nodes.len() - 1].span,
                "a `;` is missing before this",
                "end each step of a path with one",
            ),
        }
    }

    /// In no particular order.
    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = ConfigObject<'a>> {
        self.named
            .iter()
            .filter(move |((known, _), _)| known == kind)
            .map(|(_, object)| *object)
    }

    pub fn find(&self, kind: &str, name: &str) -> Option<ConfigObject<'a>> {
        self.of_kind(kind).find(|object| object.name == name)
    }
}
