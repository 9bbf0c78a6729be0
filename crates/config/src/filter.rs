//! A sink's `filter`.

use offtake_core::{Edit, Filter, Operand};

use crate::reader::{Item, Section};
use crate::sinks::template;

/// In the order in which those of one map are tried.
const TESTS: [&str; 17] = [
    "all",
    "any",
    "not",
    "level",
    "facility",
    "host",
    "program",
    "message",
    "match",
    "in_list",
    "compare",
    "tags",
    "parse_json",
    "parse_pairs",
    "set",
    "replace",
    "unset",
];

/// A record is written once for each of the results that it passes.
pub(crate) fn read(item: &Item<'_>) -> Vec<Filter> {
    match item.is_map().then(|| item.entries()).flatten().as_deref() {
        Some([("each", list)]) if !list.list().is_empty() => list.list().iter().filter_map(filter).collect(),
        _ => filter(item).into_iter().collect(),
    }
}

pub(crate) fn level(item: &Item<'_>) -> Option<u8> {
    item.parsed("a level", "`err` or `info`", offtake_messages::level_named)
}

pub(crate) fn facility(item: &Item<'_>) -> Option<u8> {
    item.parsed("a facility", "`auth`, `local0` or `4`", offtake_messages::facility_named)
}

/// All the tests of one map must pass.
fn filter(item: &Item<'_>) -> Option<Filter> {
    let section = item.section(&TESTS)?;
    let mut tests: Vec<_> = TESTS.iter().filter_map(|&name| section.read(name, |item| test(name, item))).collect();
    if tests.len() == 1 { tests.pop() } else { Some(Filter::All(tests)) }
}

fn test(name: &str, item: &Item<'_>) -> Option<Filter> {
    let filters = || item.list().iter().filter_map(filter).collect();
    Some(match name {
        "all" => Filter::All(filters()),
        "any" => Filter::Any(filters()),
        "not" => Filter::Not(Box::new(filter(item)?)),
        "level" => Filter::Levels(item.list().iter().filter_map(level).collect()),
        "facility" => Filter::Facilities(item.list().iter().filter_map(facility).collect()),
        "match" => {
            let section = item.section(&["template", "pattern", "store"])?;
            let subject = section.require("template", "$PID").and_then(template);
            let (pattern, subject) = (pattern(section.require("pattern", "^1")?)?, subject?);
            match section.read("store", Item::flag) {
                Some(true) => Filter::Edit(Edit::Capture { subject, pattern }),
                _ => Filter::Matches { subject, pattern },
            }
        }
        "in_list" => {
            let section = item.section(&["template", "values"])?;
            let subject = section.require("template", "$HOST").and_then(template);
            let values = section.require("values", "[a, b]")?.list().iter().filter_map(Item::any_text).collect();
            Filter::InList { subject: subject?, values }
        }
        "compare" => {
            let section = item.section(&["left", "operator", "right"])?;
            let [left, right] = ["left", "right"].map(|key| section.require(key, "$PID").and_then(operand));
            let operator = section.require("operator", "eq")?.word()?;
            Filter::Compare(left?, operator, right?)
        }
        "tags" => Filter::Tags(item.list().iter().filter_map(Item::text).collect()),
        "host" => Filter::Matches { subject: "$FULLHOST".into(), pattern: pattern(item)? },
        "program" | "message" => {
            Filter::Matches { subject: format!("${}", name.to_uppercase()), pattern: pattern(item)? }
        }
        _ => Filter::Edit(edit(name, item)?),
    })
}

fn edit(name: &str, item: &Item<'_>) -> Option<Edit> {
    let text = |section: &Section<'_>, key| section.read(key, Item::any_text).unwrap_or_default();
    let subject = |section: &Section<'_>| section.get("template").map_or(Some("$MESSAGE".into()), template);
    Some(match name {
        "set" => {
            let section = item.section(&["name", "value"])?;
            let name = section.require("name", "HOST").and_then(value_name);
            Edit::Set { value: operand(section.require("value", "$PROGRAM")?)?, name: name? }
        }
        "unset" => Edit::Unset { name: value_name(item)? },
        "replace" => {
            let section = item.section(&["name", "pattern", "template", "global", "store"])?;
            let name = section.require("name", "MESSAGE").and_then(value_name);
            let pattern = section.require("pattern", "'[0-9]+'").and_then(pattern);
            Edit::Replace {
                template: template(section.require("template", "N")?)?,
                name: name?,
                pattern: pattern?,
                is_global: section.read("global", Item::flag).unwrap_or(false),
                stores_groups: section.read("store", Item::flag).unwrap_or(true),
            }
        }
        "parse_json" => {
            let section = item.section(&["template", "prefix", "marker"])?;
            let (prefix, marker) = (text(&section, "prefix"), text(&section, "marker"));
            Edit::ParseJson { subject: subject(&section)?, prefix, marker }
        }
        _ => {
            let section = item.section(&["template", "prefix", "value_separator", "pair_separator"])?;
            let value_separator = section.read("value_separator", |item| match item.any_text()?.as_bytes() {
                &[byte] => Some(byte),
                _ => item.invalid("one ASCII character", "write it like `':'`"),
            });
            let pair_separator = section.read("pair_separator", Item::any_text).filter(|text| !text.is_empty());
            Edit::ParsePairs {
                subject: subject(&section)?,
                prefix: text(&section, "prefix"),
                value_separator: value_separator.unwrap_or(b'='),
                pair_separator: pair_separator.unwrap_or(", ".into()),
            }
        }
    })
}

/// A template, or `{template, type}`.
fn operand(item: &Item<'_>) -> Option<Operand> {
    if !item.is_map() {
        return Some(Operand { template: template(item)?, cast: None });
    }
    let section = item.section(&["template", "type"])?;
    Some(Operand { cast: section.read("type", Item::word), template: template(section.require("template", "$PID")?)? })
}

fn value_name(item: &Item<'_>) -> Option<String> {
    let name = item.text()?;
    match offtake_messages::check_name(&name) {
        Ok(()) => Some(name),
        Err(why) => item.fault(format!("this value cannot be changed: {why}"), "use another name"),
    }
}

pub(crate) fn pattern(item: &Item<'_>) -> Option<String> {
    let pattern = item.any_text()?;
    match offtake_messages::check_pattern(&pattern) {
        Ok(()) => Some(pattern),
        Err(why) => item.fault(format!("the regular expression cannot be used: {why}"), pattern_remedy(&why)),
    }
}

fn pattern_remedy(why: &str) -> &'static str {
    if why.contains("look-around") || why.contains("backreferences") {
        "write it without look-around and back-references; `and` and `not` can often stand in"
    } else if why.contains("Unicode not allowed") {
        "patterns match bytes. Start it with `(?u)`, or give it syslog-ng's `flags(utf8)`, to match characters"
    } else {
        "write it in the syntax of https://docs.rs/regex"
    }
}
