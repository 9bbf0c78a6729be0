//! Translates syslog-ng's filter expressions into the conditions of a sink's `filter`.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use offtake_core::{Keyword, Operator, Relation};
use offtake_messages::{LEVELS, TemplateDependency, facility_named, level_named, word_for};

use super::condition::Condition;
use super::files::read_file;
use super::objects::Objects;
use super::options;
use super::pattern::Pattern;
use super::settings::DriverSettings;
use super::syntax::{NodeKind, Statement, SyntaxNode};
use crate::document::Map;
use crate::span::{Span, Spanned};

/// Of filters that use others.
const MAX_DEPTH: usize = 16;

fn is_word(node: &SyntaxNode, word: &str) -> bool {
    matches!(&node.kind, NodeKind::Keyword(found) if found == word)
}

/// Whether `ADDRESS[/BITS or /MASK]` holds the loopback address.
fn holds_loopback(network: &str) -> Option<bool> {
    let (address, mask) = network
        .split_once('/')
        .map_or((network, None), |(address, mask)| (address, Some(mask)));
    // The bits in which it differs from loopback, from the left.
    let (differing, width) = match address.parse().ok()? {
        IpAddr::V4(address) => (
            u128::from(address.to_bits() ^ Ipv4Addr::LOCALHOST.to_bits()) << 96,
            32,
        ),
        IpAddr::V6(address) => (address.to_bits() ^ 1, 128),
    };
    match mask.and_then(|mask| mask.parse::<Ipv4Addr>().ok()) {
        Some(mask) => Some(differing & (u128::from(mask.to_bits()) << 96) == 0),
        None => {
            Some(differing.leading_zeros() >= mask.map_or(Some(width), |bits| bits.parse().ok())?)
        }
    }
}

impl Objects<'_> {
    pub fn filter(&self, body: &[Statement], depth: usize) -> Option<Condition> {
        self.sequence(body.iter().map(Vec::as_slice), depth)
    }

    pub fn expression(&self, nodes: &[SyntaxNode], span: Span, depth: usize) -> Option<Condition> {
        if nodes.is_empty() {
            return self.factor(nodes, span, depth);
        }
        self.sequence(
            nodes.split(|node| matches!(node.kind, NodeKind::Semicolon)),
            depth,
        )
    }

    /// Every statement must hold. One that starts with `and` or `or` goes on from all those before
    /// it.
    fn sequence<'n>(
        &self,
        statements: impl Iterator<Item = &'n [SyntaxNode]>,
        depth: usize,
    ) -> Option<Condition> {
        let mut before = None;
        for nodes in statements.filter(|nodes| !nodes.is_empty()) {
            let continues = is_word(&nodes[0], "and") || is_word(&nodes[0], "or");
            let first = if continues { before.take() } else { None };
            let own = self.terms(first, nodes, depth)?;
            before = Some(before.unwrap_or(Condition::ALWAYS).and(own));
        }
        Some(before.unwrap_or(Condition::ALWAYS))
    }

    /// `first` stands in for the first factor.
    fn terms(
        &self,
        mut first: Option<Condition>,
        nodes: &[SyntaxNode],
        depth: usize,
    ) -> Option<Condition> {
        let mut any = Condition::NEVER;
        for term in nodes.split(|node| is_word(node, "or")) {
            let mut all = Condition::ALWAYS;
            for factor in term.split(|node| is_word(node, "and")) {
                all = all.and(
                    first
                        .take()
                        .or_else(|| self.factor(factor, nodes[0].span, depth))?,
                );
            }
            any = any.or(all);
        }
        Some(any)
    }

    fn factor(&self, nodes: &[SyntaxNode], span: Span, depth: usize) -> Option<Condition> {
        self.count_work(1, span)?;
        let negations = nodes
            .iter()
            .take_while(|node| node.keyword() == "not")
            .count();
        let condition = match &nodes[negations..] {
            [
                SyntaxNode {
                    kind: NodeKind::Brackets(inner),
                    span,
                },
            ] => self.expression(inner, *span, depth)?,
            [
                call @ SyntaxNode {
                    kind: NodeKind::Call(name, _),
                    ..
                },
            ] => {
                options::FILTERS.check(self.reporter, name, call.span)?;
                self.function(call, depth)?
            }
            [left, operator, right] if let Some(operator) = word_for(operator.name()) => {
                self.comparison(left, operator, right)?
            }
            rest => {
                return self.reporter.fail(
                    rest.last().map_or(span, |node| node.span),
                    "this is no filter expression",
                    "join tests such as `level(err)` with `and`, `or` and `not`",
                );
            }
        };
        Some(if negations % 2 == 1 {
            condition.negated()
        } else {
            condition
        })
    }

    fn comparison(
        &self,
        left: &SyntaxNode,
        operator: Operator,
        right: &SyntaxNode,
    ) -> Option<Condition> {
        let left = self.operand(left)?;
        let right = self.operand(right)?;
        let has_cast = left.cast.is_some() || right.cast.is_some();
        let operator = match operator {
            Operator::ByType(relation) if !self.compares_numbers && !has_cast => {
                Operator::AsText(relation)
            }
            other => other,
        };
        let asks_if_empty = matches!(
            operator,
            Operator::ByType(Relation::Equal | Relation::Unequal)
        ) && (left.template.value.is_empty()
            || right.template.value.is_empty());
        if asks_if_empty && self.has_types && !has_cast {
            self.reporter.note_correction(
                "under `==` and `!=`, a name that is not set now differs from `\"\"`, as in \
                 syslog-ng 4; `eq` and `ne` still take it for empty text",
            );
        }
        let comparison = Map::of("left", left)
            .with("operator", operator.word())
            .with("right", right);
        Some(Condition::Test(Map::of("compare", comparison)))
    }

    fn function(&self, call: &SyntaxNode, depth: usize) -> Option<Condition> {
        let test = match call.keyword().as_str() {
            "filter" if depth >= MAX_DEPTH => {
                return self.reporter.fail(
                    call.span,
                    format!("filters use each other deeper than the limit of {MAX_DEPTH}"),
                    "check for one that uses itself",
                );
            }
            "filter" => return self.filter(self.named("filter", call)?.body, depth + 1),
            "level" | "priority" | "severity" => {
                let levels = self.listed(call, |name| {
                    level_named(name).or(name.parse().ok().filter(|&level| level < 8))
                })?;
                Map::of(
                    "level",
                    levels
                        .into_iter()
                        .map(|level| LEVELS[usize::from(level)])
                        .collect::<Vec<_>>(),
                )
            }
            "facility" => {
                let facilities = self.listed(call, facility_named)?;
                Map::of(
                    "facility",
                    facilities
                        .into_iter()
                        .map(offtake_messages::facility_name)
                        .collect::<Vec<_>>(),
                )
            }
            "tags" => {
                self.template_dependencies
                    .borrow_mut()
                    .push(TemplateDependency::Tags);
                Map::of(
                    "tags",
                    call.arguments()
                        .iter()
                        .filter_map(SyntaxNode::value)
                        .collect::<Vec<_>>(),
                )
            }
            "netmask" | "netmask6" => return self.netmask(call),
            "in-list" => self.in_list(call)?,
            name => return self.matching(name, call),
        };
        Some(Condition::Test(test))
    }

    /// Names, and ranges such as `info..emerg` in either order.
    fn listed(&self, call: &SyntaxNode, number: fn(&str) -> Option<u8>) -> Option<Vec<u8>> {
        self.template_dependencies
            .borrow_mut()
            .push(TemplateDependency::Priority);
        let words: Vec<_> = call
            .arguments()
            .iter()
            .map(|node| node.value().map_or(String::new(), |word| word.value))
            .collect();
        let range = |text: &str| {
            let (first, last) = text.split_once("..").unwrap_or((text, text));
            number(first)
                .zip(number(last))
                .map(|(first, last)| first.min(last)..=first.max(last))
        };
        let ranges: Option<Vec<_>> = words
            .join(" ")
            .replace(" ..", "..")
            .replace(".. ", "..")
            .split(' ')
            .map(range)
            .collect();
        let ranges = ranges.or_else(|| {
            self.reporter.fail(
                call.span,
                format!("`{}()` has a name that is not known", call.keyword()),
                "write it like `level(err..emerg)` or `facility(mail, local0)`",
            )
        })?;
        Some(
            ranges
                .into_iter()
                .flatten()
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
        )
    }

    fn netmask(&self, call: &SyntaxNode) -> Option<Condition> {
        let Spanned {
            value: network,
            span,
        } = self.global.value_of(call)?;
        let holds = holds_loopback(&network).or_else(|| {
            self.reporter.fail(
                span,
                "this is no network",
                "write it like `10.0.0.0/8` or `fd00::/8`",
            )
        })?;
        if !holds {
            let message = format!("no record passes `{}({network})`", call.keyword());
            self.reporter.warn(
                span,
                message,
                "as in syslog-ng, a record comes from the loopback address. Use `host()`",
            );
        }
        Some(if holds {
            Condition::ALWAYS
        } else {
            Condition::NEVER
        })
    }

    fn in_list(&self, call: &SyntaxNode) -> Option<Map> {
        let (file, name) = match call.arguments() {
            [file, name] if name.keyword() == "value" => (file.name(), self.global.value_of(name)?),
            [file, name] if let Some(name) = name.value() => (file.name(), name),
            _ => {
                let remedy = "write it like `in-list(\"hosts.list\" value(\"HOST\"))`";
                return self.reporter.fail(
                    call.span,
                    "`in-list()` needs a file and a name",
                    remedy,
                );
            }
        };
        let path = self.context.resolve(file);
        let text = if self.context.reads_files {
            read_file(&path, call.span, self.reporter)?
        } else {
            String::new()
        };
        let values: Vec<_> = text.lines().filter(|line| !line.is_empty()).collect();
        self.count_work(values.len(), call.span)?;
        Some(Map::of(
            "in_list",
            Map::of("template", self.value_named(name)?).with("values", values),
        ))
    }

    fn matching(&self, name: &str, call: &SyntaxNode) -> Option<Condition> {
        let text = call.arguments().first().and_then(SyntaxNode::value);
        let text = text.or_else(|| {
            self.reporter.fail(
                call.span,
                format!("`{name}()` needs a pattern"),
                "put it first, in quotes",
            )
        })?;
        let settings = DriverSettings::read(
            &call.arguments()[1..],
            &options::MATCHING,
            call.span,
            self.reporter,
        );
        let pattern = Pattern::read(
            text,
            &settings,
            if name == "source" { "string" } else { "pcre" },
        );
        let template = match (name, settings.text("value"), settings.text("template")) {
            ("match", Some(value), _) => self.value_named(value)?,
            ("match", None, Some(template)) => self.template(template)?,
            ("match", None, None) => Spanned::new("$MSGHDR$MSG".into(), call.span),
            _ => self.value_named(Spanned::new(name.to_uppercase(), call.span))?,
        };
        let test = Map::of("template", template).with("pattern", pattern.regex.clone());
        if pattern.flags.has("store-matches") && pattern.has_groups() {
            self.stores_groups.set(true);
            let has_named_groups = ["(?<", "(?P<"]
                .iter()
                .any(|opening| pattern.regex.value.contains(opening));
            if has_named_groups {
                self.template_dependencies
                    .borrow_mut()
                    .push(TemplateDependency::Groups);
            }
            return Some(Condition::Edit(Map::of("match", test.with("store", true))));
        }
        Some(Condition::Test(match name {
            "match" | "source" => Map::of("match", test),
            _ => Map::of(name, pattern.regex),
        }))
    }
}
