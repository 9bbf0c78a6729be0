//! A sink's `filter`.

use offtake_model::Filter;

use crate::reader::Item;

const TESTS: [&str; 9] = ["all", "any", "not", "level", "facility", "host", "program", "message", "match"];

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
            let section = item.section(&["template", "pattern"])?;
            let subject = section.require("template", "$PID").and_then(crate::branches::template);
            Filter::Matches { pattern: pattern(section.require("pattern", "^1")?)?, subject: subject? }
        }
        field => Filter::Matches { subject: format!("${}", field.to_uppercase()), pattern: pattern(item)? },
    })
}

pub(crate) fn pattern(item: &Item<'_>) -> Option<String> {
    let pattern = item.any_text()?;
    match offtake_messages::check_pattern(&pattern) {
        Ok(()) => Some(pattern),
        Err(why) => item.fault(
            format!("the regular expression cannot be used: {why}"),
            "write it without look-around and back-references; `and` and `not` can often stand in",
        ),
    }
}
