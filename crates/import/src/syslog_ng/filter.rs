//! Filter expressions.

use offtake_messages::{LEVELS, facility_named, level_named};

use super::condition::Condition;
use super::objects::Objects;
use super::options;
use super::settings::Settings;
use super::syntax::{Form, Node, Statement};
use crate::document::{Map, Placed};
use crate::report::Place;

/// Of filters that use others.
const DEEPEST: usize = 16;

impl Objects<'_> {
    /// Every statement must hold.
    pub fn filter(&self, body: &[Statement], depth: usize) -> Option<Condition> {
        body.iter().try_fold(Condition::ALWAYS, |all, nodes| {
            Some(all.and(self.expression(nodes, nodes.first()?.at, depth)?))
        })
    }

    pub fn expression(&self, nodes: &[Node], at: Place, depth: usize) -> Option<Condition> {
        let term = |nodes: &[Node]| {
            let mut factors = nodes.split(|node| matches!(&node.form, Form::Word(word) if word == "and"));
            factors.try_fold(Condition::ALWAYS, |all, nodes| Some(all.and(self.factor(nodes, at, depth)?)))
        };
        let mut terms = nodes.split(|node| matches!(&node.form, Form::Word(word) if word == "or"));
        terms.try_fold(Condition::NEVER, |any, nodes| Some(any.or(term(nodes)?)))
    }

    fn factor(&self, nodes: &[Node], at: Place, depth: usize) -> Option<Condition> {
        self.spend(1, at)?;
        let negations = nodes.iter().take_while(|node| node.keyword() == "not").count();
        let condition = match &nodes[negations..] {
            [Node { form: Form::Brackets(inner), at }] => self.expression(inner, *at, depth)?,
            [call @ Node { form: Form::Call(name, _), .. }] => {
                options::FILTERS.admits(self.report, name, call.at).then(|| self.function(call, depth))??
            }
            [left, operator, right] if left.value().is_some() && right.value().is_some() => {
                self.comparison(left, operator, right)?
            }
            rest => {
                return self.report.fault(
                    rest.last().map_or(at, |node| node.at),
                    "this is no filter expression",
                    "join tests such as `level(err)` with `and`, `or` and `not`",
                );
            }
        };
        Some(if negations % 2 == 1 { condition.negated() } else { condition })
    }

    fn comparison(&self, left: &Node, operator: &Node, right: &Node) -> Option<Condition> {
        let (mut template, mut fixed) = (left.value()?, right.value()?);
        if !template.0.contains('$') {
            std::mem::swap(&mut template, &mut fixed);
        }
        // With types, `==` compares as text unless a side is a number.
        let is_text = self.has_types && fixed.0.parse::<f64>().is_err();
        let operators = if is_text { &["eq", "ne", "==", "!="][..] } else { &["eq", "ne"] };
        if !operators.contains(&operator.keyword().as_str()) || fixed.0.contains('$') {
            return self.report.fault(
                operator.at,
                "only a test for being equal or unequal to a fixed string is supported",
                "use `match()` with `template()`",
            );
        }
        let pattern = fixed.map(|text| format!("^{}$", regex::escape(&text)));
        let test = Condition::Test(Map::of("match", Map::of("template", template).with("pattern", pattern)));
        Some(if ["ne", "!="].contains(&operator.keyword().as_str()) { test.negated() } else { test })
    }

    fn function(&self, call: &Node, depth: usize) -> Option<Condition> {
        let test = match call.keyword().as_str() {
            "filter" if depth >= DEEPEST => {
                return self.report.fault(
                    call.at,
                    format!("filters use each other deeper than the limit of {DEEPEST}"),
                    "check for one that uses itself",
                );
            }
            "filter" => return self.filter(self.named("filter", call)?.body, depth + 1),
            "level" | "priority" | "severity" => Map::of(
                "level",
                self.listed(call, level_named)?.into_iter().map(|level| LEVELS[usize::from(level)]).collect::<Vec<_>>(),
            ),
            "facility" => Map::of(
                "facility",
                self.listed(call, facility_named)?.into_iter().map(offtake_messages::facility_name).collect::<Vec<_>>(),
            ),
            name => self.matching(name, call)?,
        };
        Some(Condition::Test(test))
    }

    /// Names, and ranges such as `info..emerg` in either order.
    fn listed(&self, call: &Node, number: fn(&str) -> Option<u8>) -> Option<Vec<u8>> {
        let words: Vec<_> =
            call.arguments().iter().map(|node| node.value().map_or(String::new(), |word| word.0)).collect();
        let range = |text: &str| {
            let (first, last) = text.split_once("..").unwrap_or((text, text));
            number(first).zip(number(last)).map(|(first, last)| first.min(last)..=first.max(last))
        };
        let ranges: Option<Vec<_>> =
            words.join(" ").replace(" ..", "..").replace(".. ", "..").split(' ').map(range).collect();
        let ranges = ranges.or_else(|| {
            self.report.fault(
                call.at,
                format!("`{}()` has a name that is not known", call.keyword()),
                "write it like `level(err..emerg)` or `facility(mail, local0)`",
            )
        })?;
        Some(ranges.into_iter().flatten().collect::<std::collections::BTreeSet<_>>().into_iter().collect())
    }

    fn matching(&self, name: &str, call: &Node) -> Option<Map> {
        let first = call.arguments().first().and_then(Node::value);
        let Placed(text, at) = first
            .or_else(|| self.report.fault(call.at, format!("`{name}()` needs a pattern"), "put it first, in quotes"))?;
        let settings = Settings::read(&call.arguments()[1..], &options::MATCHING, call.at, self.report);
        let flags = settings.flags(&options::MATCHING_FLAGS);
        let has = |names: &[&str]| flags.iter().any(|flag| names.contains(&flag.as_str()));
        let pattern = match settings.word("type", &["pcre", "posix", "string", "glob"]).map_or("pcre", |kind| kind.0) {
            "string" if has(&["substring"]) => regex::escape(&text),
            "string" => format!("^{}{}", regex::escape(&text), if has(&["prefix"]) { "" } else { "$" }),
            "glob" => format!("(?su)^{}$", regex::escape(&text).replace(r"\*", ".*").replace(r"\?", ".")),
            _ => super::pattern::from_pcre(&text),
        };
        let modes = [("(?i)", has(&["ignore-case", "icase"])), ("(?u)", has(&["utf8", "unicode"]))];
        let pattern =
            Placed(modes.iter().filter(|(_, is_on)| *is_on).map(|(mode, _)| *mode).collect::<String>() + &pattern, at);
        if name != "match" {
            return Some(Map::of(name, pattern));
        }
        let value =
            settings.text("value").map(|name| name.map(|name| format!("${{{}}}", name.trim_start_matches('$'))));
        let template = value.or(settings.text("template")).unwrap_or(Placed("$MSGHDR$MSG".into(), at));
        Some(Map::of("match", Map::of("template", template).with("pattern", pattern)))
    }
}
