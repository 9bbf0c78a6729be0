//! The statements at the top of a configuration, by kind and name.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use offtake_core::spelling::closest;
use offtake_core::text::excerpt;
use offtake_messages::Reading;

use super::options;
use super::preprocessor::Preprocessor;
use super::settings::DriverSettings;
use super::syntax::{Statement, SyntaxNode};
use crate::context::Context;
use crate::reporter::Reporter;
use crate::span::{Span, Spanned};

const KINDS: [&str; 7] = ["source", "destination", "filter", "template", "parser", "rewrite", "template-function"];
/// Tests of filters and steps of paths, counted each time that they are used.
const MAX_WORK: usize = 2_000_000;

#[derive(Clone, Copy)]
pub struct ConfigObject<'a> {
    /// Empty if it is written inline.
    pub name: &'a str,
    pub body: &'a [Statement],
    /// What a template has in place of a body.
    pub text: Option<&'a SyntaxNode>,
}

pub struct Objects<'a> {
    pub reporter: &'a Reporter,
    pub global: DriverSettings<'a>,
    /// Each with its place.
    pub paths: Vec<(&'a [Statement], Span)>,
    /// From version 4 on, values have types.
    pub has_types: bool,
    /// Before version 3.8, `<` and its kin compare text.
    pub compares_numbers: bool,
    pub context: &'a Context<'a>,
    /// What the filters and templates of the pipeline in hand depend on.
    pub readings: RefCell<Vec<Reading>>,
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

impl<'a> Objects<'a> {
    pub fn collect(
        statements: &'a [Statement],
        preprocessor: &Preprocessor<'_>,
        context: &'a Context<'a>,
        reporter: &'a Reporter,
    ) -> Self {
        let (mut global, mut paths, mut named) = (Vec::new(), Vec::new(), HashMap::new());
        for nodes in statements {
            let (kind, span) = (nodes[0].keyword(), nodes[0].span);
            match (kind.as_str(), &nodes[1..], nodes[nodes.len() - 1].body()) {
                ("options", [_], Some(body)) => global.extend(body.iter().flatten()),
                ("log", [_] | [_, _], Some(body)) => paths.push((body, span)),
                (_, [name, last], body) if KINDS.contains(&kind.as_str()) && name.value().is_some() => {
                    let name = name.name();
                    let object =
                        ConfigObject { name, body: body.unwrap_or_default(), text: body.is_none().then_some(last) };
                    if body.is_none() && !kind.starts_with("template") {
                        reporter.error(
                            last.span,
                            format!("a {kind} needs braces"),
                            format!("write it like `{kind} name {{ ... }};`"),
                        );
                    } else if named.insert((kind.clone(), name), object).is_some() && !preprocessor.allows_duplicates()
                    {
                        reporter.error(
                            span,
                            format!("there is a second {kind} named `{}`", excerpt(name.as_bytes())),
                            "rename one",
                        );
                    }
                }
                ("application" | "python", ..) => {
                    reporter.warn_ignored(span, &format!("`{kind}`"), "nothing here can use it")
                }
                _ => {
                    let meant =
                        closest(&kind, &[&KINDS[..], &["log", "options"]].concat()).filter(|meant| *meant != kind);
                    let remedy = meant.map_or("check its name, its braces, and the `;` after them".into(), |meant| {
                        format!("did you mean `{meant}`?")
                    });
                    reporter.error(span, "this is no statement of syslog-ng's", remedy);
                }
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
            readings: RefCell::default(),
            stores_groups: Cell::new(false),
            named,
            work: Cell::new(0),
        }
    }

    pub fn spend(&self, work: usize, span: Span) -> Option<()> {
        if self.work.replace(self.work.get() + work) > MAX_WORK {
            return None;
        } else if self.work.get() > MAX_WORK {
            return self.reporter.fail(
                span,
                "the paths and filters expand past the limit of 2,000,000 steps",
                "use fewer `final` paths, or split the configuration",
            );
        }
        Some(())
    }

    /// The object that `kind(name)` refers to.
    pub fn named(&self, kind: &str, call: &SyntaxNode) -> Option<ConfigObject<'a>> {
        let Spanned { value: name, span } = self.global.value_of(call)?;
        let known = || self.named.iter().filter(|((known, _), _)| known == kind).map(|(_, object)| *object);
        self.find(kind, &name).or_else(|| {
            let meant = closest(&name, &known().map(|object| object.name).collect::<Vec<_>>());
            let remedy =
                meant.map_or("define it, or include its file".into(), |meant| format!("did you mean `{meant}`?"));
            self.reporter.fail(span, format!("there is no {kind} named `{}`", excerpt(name.as_bytes())), remedy)
        })
    }

    /// `kind(name)` or `kind { ... }`.
    pub fn used(&self, nodes: &'a [SyntaxNode]) -> Option<ConfigObject<'a>> {
        match (nodes, nodes[nodes.len() - 1].body()) {
            ([call], None) => self.named(&call.keyword(), call),
            ([_, _], Some(body)) => Some(ConfigObject { name: "", body, text: None }),
            _ => self.reporter.fail(
                nodes[nodes.len() - 1].span,
                "a `;` is missing before this",
                "end each step of a path with one",
            ),
        }
    }

    pub fn all_sources(&self) -> impl Iterator<Item = ConfigObject<'a>> {
        self.named.iter().filter(|((kind, _), _)| kind == "source").map(|(_, object)| *object)
    }

    pub fn find(&self, kind: &str, name: &str) -> Option<ConfigObject<'a>> {
        self.named.iter().find(|((known, _), object)| known == kind && object.name == name).map(|(_, object)| *object)
    }
}
