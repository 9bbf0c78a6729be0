//! Follows one source's messages through the log paths, to find which of them reach each
//! destination.
//!
//! syslog-ng routes each message as it comes. Here the routes are worked out once, as conditions on
//! each sink.

use super::condition::Condition;
use super::objects::{ConfigObject, LogPath, Objects};
use super::options;
use super::settings::{DriverSettings, FlagSet};
use super::syntax::{NodeKind, Statement, SyntaxNode, is_inner_path};

/// Of channels in named objects that use each other.
const MAX_DEPTH: usize = 8;

pub struct RoutedDestination<'a> {
    pub driver: &'a SyntaxNode,
    /// One for each path that leads to it.
    pub conditions: Vec<Condition>,
}

struct PathTracer<'a, 'o> {
    objects: &'o Objects<'a>,
    /// Those that have been reached so far.
    destinations: Vec<RoutedDestination<'a>>,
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

/// `paths` are those that start from a source, and `channel` holds the source's own steps, which
/// come before each.
pub fn destinations<'a>(
    objects: &Objects<'a>,
    channel: &'a [Statement],
    paths: &[LogPath<'a>],
) -> Option<Vec<RoutedDestination<'a>>> {
    if let Some(inner) = channel.iter().find(|nodes| is_inner_path(nodes)) {
        let message = "an inner path is not supported in a source's channel";
        return objects
            .reporter
            .fail(inner[0].span, message, "write it as an `if` statement");
    }
    let mut tracer = PathTracer {
        objects,
        destinations: Vec::new(),
        depth: 0,
    };
    let arriving = tracer.path(channel, Condition::ALWAYS, PathKind::Top)?;
    tracer.siblings(paths, &arriving, PathKind::Top)?;
    Some(tracer.destinations)
}

impl<'a> PathTracer<'a, '_> {
    /// Each path sees what no `final` one before it has matched. A `fallback` path sees what no
    /// other has. For branches, returns what any of them lets through.
    fn siblings(
        &mut self,
        paths: &[LogPath<'a>],
        arriving: &Condition,
        path_kind: PathKind,
    ) -> Option<Condition> {
        let paths: Vec<_> = paths.iter().map(|path| (path, self.flags(path))).collect();
        let has_fallback = paths.iter().any(|(_, flags)| flags.has("fallback"));
        let is_branch = path_kind == PathKind::Branch;
        let mut matched = Condition::NEVER;
        // The ordinary paths first, then the fallbacks.
        for is_fallback in [false, true] {
            let mut remaining = if is_fallback {
                matched.clone().negated()
            } else {
                Condition::ALWAYS
            };
            let group: Vec<_> = paths
                .iter()
                .filter(|(_, flags)| flags.has("fallback") == is_fallback)
                .collect();
            for (number, (path, flags)) in (1..).zip(&group) {
                let passed = self.path(
                    path.body,
                    arriving.clone().and(remaining.clone()),
                    path_kind,
                )?;
                let hides_later = flags.has("final") && number < group.len();
                let affects_others = hides_later || (has_fallback && !is_fallback) || is_branch;
                if affects_others && path.body.iter().any(|nodes| is_inner_path(nodes)) {
                    let message = "`final`, `fallback` and `junction` are not supported around a \
                                   path that holds further paths";
                    return self.objects.reporter.fail(
                        path.span,
                        message,
                        "write the inner paths as `if` statements",
                    );
                }
                if flags.has("final") {
                    remaining = remaining.and(passed.clone().negated());
                }
                if has_fallback || is_branch {
                    matched = matched.or(passed);
                }
                self.objects
                    .count_work(remaining.size() + matched.size(), path.span)?;
            }
        }
        Some(matched)
    }

    fn flags(&self, path: &LogPath<'a>) -> FlagSet {
        let calls = path
            .body
            .iter()
            .flatten()
            .filter(|node| node.keyword() == "flags");
        DriverSettings::read(calls, &options::PATH, path.span, self.objects.reporter)
            .flags(&options::PATH_FLAGS)
    }

    /// Returns what the path's own filters let through.
    fn path(
        &mut self,
        body: &'a [Statement],
        arriving: Condition,
        path_kind: PathKind,
    ) -> Option<Condition> {
        let objects = self.objects;
        let reporter = objects.reporter;
        let mut passed = Condition::ALWAYS;
        let mut inner = Vec::new();
        let mut has_begun = path_kind != PathKind::Top;
        for (index, nodes) in body.iter().enumerate() {
            let kind = nodes[0].keyword();
            let span = nodes[0].span;
            objects.count_work(arriving.size() + passed.size(), span)?;
            let is_honoured = options::PATH.check(reporter, &kind, span).is_some();
            let here = || arriving.clone().and(passed.clone());
            match kind.as_str() {
                _ if !is_honoured => {}
                "flags" if nodes.len() == 1 => continue,
                "source" if !has_begun => continue,
                "source" => reporter.error(
                    span,
                    "a source is supported only at the start of a path",
                    "move it there",
                ),
                "log" | "channel" => {
                    if let Some(path) = self.inner_path(nodes) {
                        inner.push(path);
                    }
                }
                _ if !inner.is_empty() => reporter.error(
                    span,
                    "this comes after an inner path",
                    "put the inner paths last",
                ),
                "filter" => passed = passed.and(objects.filter(objects.used(nodes)?.body, 0)?),
                "destination" => self.destination(objects.used(nodes)?, &here())?,
                "parser" | "rewrite" => {
                    passed = passed
                        .clone()
                        .and(self.edits(&kind, objects.used(nodes)?, &here())?)
                }
                "if" => passed = passed.clone().and(self.if_statement(nodes, here())?),
                "junction" => {
                    let ends_here = body[index + 1..]
                        .iter()
                        .all(|nodes| nodes[0].keyword() == "flags");
                    let joined =
                        self.junction(nodes, &here(), ends_here && path_kind != PathKind::Branch)?;
                    passed = passed.and(joined);
                }
                _ => reporter.error(
                    span,
                    "a `;` is missing here",
                    "end each step of a path with one",
                ),
            }
            has_begun = true;
        }
        self.siblings(&inner, &arriving.and(passed.clone()), PathKind::Inner)?;
        Some(passed)
    }

    fn destination(&mut self, object: ConfigObject<'a>, arriving: &Condition) -> Option<()> {
        for nodes in object.body {
            if is_inner_path(nodes) {
                self.channel(nodes, arriving, PathKind::Inner)?;
            } else {
                for driver in nodes {
                    self.route_to(driver, arriving.clone());
                }
            }
        }
        Some(())
    }

    /// The rules of a `parser` or a `rewrite`, in turn.
    fn edits(
        &mut self,
        kind: &str,
        object: ConfigObject<'a>,
        arriving: &Condition,
    ) -> Option<Condition> {
        let mut passed = Condition::ALWAYS;
        for nodes in object.body {
            self.objects
                .count_work(arriving.size() + passed.size(), nodes[0].span)?;
            let edit = match kind {
                _ if is_inner_path(nodes) => self.channel(
                    nodes,
                    &arriving.clone().and(passed.clone()),
                    PathKind::Branch,
                ),
                "parser" => self.objects.parser(nodes),
                _ => self.objects.rewrite(nodes),
            };
            passed = passed.and(edit?);
        }
        Some(passed)
    }

    /// A path inside a named object, which may name that object again.
    fn channel(
        &mut self,
        nodes: &'a [SyntaxNode],
        arriving: &Condition,
        path_kind: PathKind,
    ) -> Option<Condition> {
        if self.depth >= MAX_DEPTH {
            let message = format!("channels use each other deeper than the limit of {MAX_DEPTH}");
            return self.objects.reporter.fail(
                nodes[0].span,
                message,
                "check for one that uses itself",
            );
        }
        self.depth += 1;
        let passed = self.siblings(&[self.inner_path(nodes)?], arriving, path_kind);
        self.depth -= 1;
        passed
    }

    fn junction(
        &mut self,
        nodes: &'a [SyntaxNode],
        arriving: &Condition,
        is_last: bool,
    ) -> Option<Condition> {
        let channels: Vec<_> = self
            .inner_path(nodes)?
            .body
            .iter()
            .map(|nodes| self.inner_path(nodes))
            .collect::<Option<_>>()?;
        let flags: Vec<_> = channels.iter().map(|channel| self.flags(channel)).collect();
        let passes_one = [false, true].into_iter().all(|is_fallback| {
            let group = flags
                .iter()
                .filter(|flags| flags.has("fallback") == is_fallback);
            group.rev().skip(1).all(|flags| flags.has("final"))
        });
        if !passes_one && !is_last {
            let message = "a junction that can pass a message on twice is supported only at the \
                           end of a path";
            return self.objects.reporter.fail(
                nodes[0].span,
                message,
                "give each channel `flags(final)`",
            );
        }
        self.siblings(&channels, arriving, PathKind::Branch)
    }

    fn inner_path(&self, nodes: &'a [SyntaxNode]) -> Option<LogPath<'a>> {
        let last = &nodes[nodes.len() - 1];
        match last.body() {
            Some(body) if nodes.len() <= 3 => Some(LogPath {
                body,
                span: nodes[0].span,
            }),
            _ => self.objects.reporter.fail(
                last.span,
                "an inner path needs braces and a `;`",
                "write it like `log { ... };`",
            ),
        }
    }

    /// `if`, `elif` and `else`. Without a test in brackets, a branch's own filters are its test.
    fn if_statement(
        &mut self,
        mut nodes: &'a [SyntaxNode],
        arriving: Condition,
    ) -> Option<Condition> {
        let mut untaken = Condition::ALWAYS;
        let mut dropped = Condition::NEVER;
        // The long way to say `not dropped`, which keeps the changes of the branch that is taken.
        let mut through_a_branch = Condition::NEVER;
        while let Some(word) = nodes.split_off_first() {
            let test = match nodes.first() {
                Some(SyntaxNode {
                    kind: NodeKind::Brackets(test),
                    span,
                }) => {
                    nodes = &nodes[1..];
                    Some(self.objects.expression(test, *span, 0)?)
                }
                _ => (word.keyword() == "else").then_some(Condition::ALWAYS),
            };
            let body = match nodes.split_off_first().and_then(SyntaxNode::body) {
                Some(body) if ["if", "elif", "else"].contains(&word.keyword().as_str()) => body,
                _ => {
                    let remedy = "write it like `if (level(err)) { ... } else { ... };`";
                    return self
                        .objects
                        .reporter
                        .fail(word.span, "this is no branch", remedy);
                }
            };
            let taken = untaken
                .clone()
                .and(test.clone().unwrap_or(Condition::ALWAYS));
            let passed = self.path(body, arriving.clone().and(taken.clone()), PathKind::Branch)?;
            through_a_branch = through_a_branch.or(taken.clone().and(passed.clone()));
            if test.is_some() {
                dropped = dropped.or(taken.and(passed.clone().negated()));
            }
            untaken = untaken.and(test.unwrap_or(passed).negated());
            self.objects.count_work(
                arriving.size() + untaken.size() + dropped.size() + through_a_branch.size(),
                word.span,
            )?;
        }
        Some(if through_a_branch.has_edits() {
            through_a_branch.or(untaken)
        } else {
            dropped.negated()
        })
    }

    fn route_to(&mut self, driver: &'a SyntaxNode, condition: Condition) {
        if condition.is_never() {
            return;
        }
        let Some(()) = self.objects.count_work(condition.size(), driver.span) else {
            return;
        };
        match self
            .destinations
            .iter_mut()
            .find(|known| std::ptr::eq(known.driver, driver))
        {
            Some(known) => known.conditions.push(condition),
            None => self.destinations.push(RoutedDestination {
                driver,
                conditions: vec![condition],
            }),
        }
    }
}
