//! Follows one source's messages through the log paths, to find which of them reach each destination.

use super::condition::Condition;
use super::objects::{ConfigObject, Objects};
use super::options;
use super::settings::DriverSettings;
use super::syntax::{NodeKind, Statement, SyntaxNode};
use crate::span::Span;

/// A destination's driver, with a condition for each path that leads to it.
pub type Delivery<'a> = (&'a SyntaxNode, Vec<Condition>);

/// Of channels in named objects that use each other.
const MAX_DEPTH: usize = 8;

struct PathTracer<'a, 'o> {
    objects: &'o Objects<'a>,
    deliveries: Vec<Delivery<'a>>,
    depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum PathKind {
    Top,
    /// At the end of another path.
    Inner,
    /// What it lets through goes on in the path around it.
    Branch,
}

fn has(flags: &[String], flag: &str) -> bool {
    flags.iter().any(|known| known == flag)
}

fn is_inner_path(nodes: &Statement) -> bool {
    ["log", "channel"].contains(&nodes[0].keyword().as_str())
}

fn flags<'a>(objects: &Objects<'a>, body: &'a [Statement], span: Span) -> Vec<String> {
    let calls = body.iter().flatten().filter(|node| node.keyword() == "flags");
    DriverSettings::read(calls, &options::PATH, span, objects.reporter).flags(&options::PATH_FLAGS)
}

fn steps<'a>(body: &'a [Statement], kind: &'static str) -> impl Iterator<Item = &'a Statement> {
    body.iter().filter(move |nodes| nodes[0].keyword() == kind)
}

/// The sources that a path at the top starts from.
pub fn sources<'a>(objects: &Objects<'a>, body: &'a [Statement]) -> Vec<ConfigObject<'a>> {
    let own = steps(body, "source").filter_map(|nodes| objects.used(nodes));
    let is_catchall = steps(body, "flags")
        .flat_map(|nodes| nodes[0].arguments())
        .any(|flag| flag.value().is_some_and(|flag| flag.value == "catchall"));
    let mut all: Vec<_> = objects.all_sources().filter(|_| is_catchall).collect();
    all.sort_by_key(|source| source.name);
    own.chain(all).collect()
}

/// A Kafka source inside a junction, a channel or an inner path would otherwise be left out unnoticed.
pub fn refuse_inner_sources<'a>(objects: &Objects<'a>, body: &'a [Statement], is_inner: bool) {
    // In a filter, `source()` is a test.
    for nodes in body.iter().filter(|nodes| nodes[0].keyword() != "filter") {
        let is_source = nodes[0].keyword() == "source";
        let source = (is_inner && is_source).then(|| objects.used(nodes)).flatten();
        if source.is_some_and(|source| source.drivers().any(SyntaxNode::is_kafka)) {
            objects.reporter.error(
                nodes[0].span,
                "a `kafka()` source is supported only at the start of a path",
                "move it there",
            );
        }
        nodes.iter().filter_map(SyntaxNode::body).for_each(|inner| refuse_inner_sources(objects, inner, true));
    }
}

/// A source's driver, with the channel that its messages pass first, if it stands in one.
pub type Origin<'a> = (&'a SyntaxNode, Option<&'a [Statement]>);

/// The drivers of a source, also those in `channel { source { ... }; parser { ... }; };`.
pub fn origins<'a>(objects: &Objects<'a>, source: ConfigObject<'a>) -> Vec<Origin<'a>> {
    let mut origins = Vec::new();
    for nodes in source.body {
        let Some(channel) = nodes[nodes.len() - 1].body().filter(|_| is_inner_path(nodes)) else {
            origins.extend(nodes.iter().filter(|node| node.body().is_none()).map(|driver| (driver, None)));
            refuse_inner_sources(objects, std::slice::from_ref(nodes), false);
            continue;
        };
        for step in channel {
            match step[step.len() - 1].body().filter(|_| step[0].keyword() == "source") {
                Some(drivers) => {
                    origins.extend(drivers.iter().flatten().map(|driver| (driver, Some(channel))));
                    refuse_inner_sources(objects, drivers, true);
                }
                None => refuse_inner_sources(objects, std::slice::from_ref(step), true),
            }
        }
    }
    origins
}

/// `paths` are those that start from the source.
pub fn deliveries<'a>(
    objects: &Objects<'a>,
    channel: Option<&'a [Statement]>,
    paths: &[(&'a [Statement], Span)],
) -> Option<Vec<Delivery<'a>>> {
    let mut tracer = PathTracer { objects, deliveries: Vec::new(), depth: 0 };
    if let Some(inner) = channel.and_then(|body| body.iter().find(|nodes| is_inner_path(nodes))) {
        let message = "an inner path is not supported in a source's channel";
        return objects.reporter.fail(inner[0].span, message, "write it as an `if` statement");
    }
    let arriving = tracer.path(channel.unwrap_or_default(), Condition::ALWAYS, PathKind::Top)?;
    tracer.side_by_side(paths, &arriving, PathKind::Top)?;
    Some(tracer.deliveries)
}

impl<'a> PathTracer<'a, '_> {
    /// Each path sees what no `final` one before it has matched. A `fallback` path sees what no other has.
    /// For branches, returns what any of them lets through.
    fn side_by_side(
        &mut self,
        paths: &[(&'a [Statement], Span)],
        arriving: &Condition,
        level: PathKind,
    ) -> Option<Condition> {
        let paths: Vec<_> = paths.iter().map(|&(body, span)| (body, span, flags(self.objects, body, span))).collect();
        let has_fallback = paths.iter().any(|(.., flags)| has(flags, "fallback"));
        let needs_matched = has_fallback || level == PathKind::Branch;
        let mut matched = Condition::NEVER;
        for is_fallback in [false, true] {
            let mut left = if is_fallback { matched.clone().negated() } else { Condition::ALWAYS };
            let group: Vec<_> = paths.iter().filter(|(.., flags)| has(flags, "fallback") == is_fallback).collect();
            for (number, (body, span, flags)) in (1..).zip(&group) {
                let passed = self.path(body, arriving.clone().and(left.clone()), level)?;
                let hides_later = has(flags, "final") && number < group.len();
                let decides = hides_later || (has_fallback && !is_fallback) || level == PathKind::Branch;
                if decides && body.iter().any(is_inner_path) {
                    let message =
                        "`final`, `fallback` and `junction` are not supported around a path that holds further paths";
                    return self.objects.reporter.fail(*span, message, "write the inner paths as `if` statements");
                }
                if has(flags, "final") {
                    left = left.and(passed.clone().negated());
                }
                matched = if needs_matched { matched.or(passed) } else { matched };
                self.objects.spend(left.size() + matched.size(), *span)?;
            }
        }
        Some(matched)
    }

    /// Returns what the path's own filters let through.
    fn path(&mut self, body: &'a [Statement], arriving: Condition, level: PathKind) -> Option<Condition> {
        let (objects, reporter) = (self.objects, self.objects.reporter);
        let (mut passed, mut inner, mut has_begun) = (Condition::ALWAYS, Vec::new(), level != PathKind::Top);
        for (index, nodes) in body.iter().enumerate() {
            let (kind, span) = (nodes[0].keyword(), nodes[0].span);
            objects.spend(arriving.size() + passed.size(), span)?;
            let here = || arriving.clone().and(passed.clone());
            match kind.as_str() {
                _ if !options::PATH.admits(reporter, &kind, span) => {}
                "flags" if nodes.len() == 1 => continue,
                "source" if !has_begun => continue,
                "source" => reporter.error(span, "a source is supported only at the start of a path", "move it there"),
                "log" | "channel" => inner.extend(self.braces(nodes).map(|body| (body, span))),
                _ if !inner.is_empty() => {
                    reporter.error(span, "this comes after an inner path", "put the inner paths last")
                }
                "filter" => passed = passed.and(objects.filter(objects.used(nodes)?.body, 0)?),
                "destination" => self.destination(objects.used(nodes)?, &here())?,
                "parser" | "rewrite" => {
                    passed = passed.clone().and(self.edits(&kind, objects.used(nodes)?, &here())?)
                }
                "if" => passed = passed.clone().and(self.choice(nodes, here())?),
                "junction" => {
                    let ends_here = body[index + 1..].iter().all(|nodes| nodes[0].keyword() == "flags");
                    let joined = self.junction(nodes, &here(), ends_here && level != PathKind::Branch)?;
                    passed = passed.and(joined);
                }
                _ => reporter.error(span, "a `;` is missing here", "end each step of a path with one"),
            }
            has_begun = true;
        }
        self.side_by_side(&inner, &arriving.and(passed.clone()), PathKind::Inner)?;
        Some(passed)
    }

    fn destination(&mut self, object: ConfigObject<'a>, arriving: &Condition) -> Option<()> {
        for nodes in object.body {
            if is_inner_path(nodes) {
                self.channel(nodes, arriving, PathKind::Inner)?;
            } else {
                nodes.iter().for_each(|driver| self.deliver(driver, arriving.clone()));
            }
        }
        Some(())
    }

    /// The rules of a `parser` or a `rewrite`, in turn.
    fn edits(&mut self, kind: &str, object: ConfigObject<'a>, arriving: &Condition) -> Option<Condition> {
        let mut passed = Condition::ALWAYS;
        for nodes in object.body {
            self.objects.spend(arriving.size() + passed.size(), nodes[0].span)?;
            let edit = match kind {
                _ if is_inner_path(nodes) => {
                    self.channel(nodes, &arriving.clone().and(passed.clone()), PathKind::Branch)
                }
                "parser" => self.objects.parser(nodes),
                _ => self.objects.rewrite(nodes),
            };
            passed = passed.and(edit?);
        }
        Some(passed)
    }

    /// A path inside a named object, which may name that object again.
    fn channel(&mut self, nodes: &'a [SyntaxNode], arriving: &Condition, level: PathKind) -> Option<Condition> {
        if self.depth >= MAX_DEPTH {
            let message = format!("channels use each other deeper than the limit of {MAX_DEPTH}");
            return self.objects.reporter.fail(nodes[0].span, message, "check for one that uses itself");
        }
        self.depth += 1;
        let passed = self.side_by_side(&[(self.braces(nodes)?, nodes[0].span)], arriving, level);
        self.depth -= 1;
        passed
    }

    fn junction(&mut self, nodes: &'a [SyntaxNode], arriving: &Condition, is_last: bool) -> Option<Condition> {
        let channel = |nodes: &'a Statement| Some((self.braces(nodes)?, nodes[0].span));
        let channels: Vec<_> = self.braces(nodes)?.iter().map(channel).collect::<Option<_>>()?;
        let flags: Vec<_> = channels.iter().map(|&(body, span)| flags(self.objects, body, span)).collect();
        let passes_one = [false, true].into_iter().all(|is_fallback| {
            let group = flags.iter().filter(|flags| has(flags, "fallback") == is_fallback);
            group.rev().skip(1).all(|flags| has(flags, "final"))
        });
        if !passes_one && !is_last {
            let message = "a junction that can pass a message on twice is supported only at the end of a path";
            return self.objects.reporter.fail(nodes[0].span, message, "give each channel `flags(final)`");
        }
        self.side_by_side(&channels, arriving, PathKind::Branch)
    }

    fn braces(&self, nodes: &'a [SyntaxNode]) -> Option<&'a [Statement]> {
        let last = &nodes[nodes.len() - 1];
        last.body().filter(|_| nodes.len() <= 3).or_else(|| {
            self.objects.reporter.fail(
                last.span,
                "an inner path needs braces and a `;`",
                "write it like `log { ... };`",
            )
        })
    }

    /// `if`, `elif` and `else`. Without a test in brackets, a branch's own filters are its test.
    fn choice(&mut self, mut nodes: &'a [SyntaxNode], arriving: Condition) -> Option<Condition> {
        let (mut untaken, mut dropped) = (Condition::ALWAYS, Condition::NEVER);
        // The long way to say `not dropped`, which keeps the changes of the branch that is taken.
        let mut ways = Condition::NEVER;
        while let Some(word) = nodes.split_off_first() {
            let test = match nodes.first() {
                Some(SyntaxNode { kind: NodeKind::Brackets(test), span }) => {
                    nodes.split_off_first().and(Some(self.objects.expression(test, *span, 0)?))
                }
                _ => (word.keyword() == "else").then_some(Condition::ALWAYS),
            };
            let body = nodes
                .split_off_first()
                .and_then(SyntaxNode::body)
                .filter(|_| ["if", "elif", "else"].contains(&word.keyword().as_str()));
            let body = body.or_else(|| {
                self.objects.reporter.fail(
                    word.span,
                    "this is no branch",
                    "write it like `if (level(err)) { ... } else { ... };`",
                )
            })?;
            let taken = untaken.clone().and(test.clone().unwrap_or(Condition::ALWAYS));
            let passed = self.path(body, arriving.clone().and(taken.clone()), PathKind::Branch)?;
            ways = ways.or(taken.clone().and(passed.clone()));
            if test.is_some() {
                dropped = dropped.or(taken.and(passed.clone().negated()));
            }
            untaken = untaken.and(test.unwrap_or(passed).negated());
            self.objects.spend(arriving.size() + untaken.size() + dropped.size() + ways.size(), word.span)?;
        }
        Some(if ways.has_edits() { ways.or(untaken) } else { dropped.negated() })
    }

    fn deliver(&mut self, driver: &'a SyntaxNode, condition: Condition) {
        match self.deliveries.iter_mut().find(|(known, _)| std::ptr::eq(*known, driver)) {
            _ if condition.is_never() || self.objects.spend(condition.size(), driver.span).is_none() => {}
            Some((_, conditions)) => conditions.push(condition),
            None => self.deliveries.push((driver, vec![condition])),
        }
    }
}
