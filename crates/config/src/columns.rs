//! `sink.columns`: paths, variables and declared readings.

use offtake_core::{ColumnRule, ColumnSource, EpochUnit, Format, Reading, Step, Variable};

use crate::reader::Item;
use offtake_core::spelling::closest;

const MAX_PATH_DEPTH: usize = 32;
const UNITS: [(&str, EpochUnit); 9] = [
    ("s", EpochUnit::Seconds),
    ("ms", EpochUnit::Millis),
    ("us", EpochUnit::Micros),
    ("ns", EpochUnit::Nanos),
    ("days", EpochUnit::Days),
    ("seconds", EpochUnit::Seconds),
    ("milliseconds", EpochUnit::Millis),
    ("microseconds", EpochUnit::Micros),
    ("nanoseconds", EpochUnit::Nanos),
];

/// The expression of a column that the database computes.
pub fn expression<'a>(column: &Item<'a>) -> Option<Item<'a>> {
    let entries = column.is_map().then(|| column.entries())??;
    entries.into_iter().find(|(key, _)| *key == "sql").map(|(_, sql)| sql)
}

/// With `has_sql`, computed columns are left to the caller.
pub fn read(columns: &Item<'_>, format: Option<Format>, has_sql: bool) -> Option<Vec<ColumnRule>> {
    let rules: Vec<_> = if columns.is_map() {
        let mapped = columns.entries()?.into_iter().filter(|(_, item)| !has_sql || expression(item).is_none());
        mapped.map(|(column, item)| Some((rule(column, &item, &[])?, item))).collect()
    } else {
        // A list names fields that keep their names.
        columns.list().into_iter().map(|item| Some((ColumnRule::by_name(&item.text()?), item))).collect()
    };
    for (rule, item) in rules.iter().flatten() {
        if let (ColumnSource::Path(steps), Some(format @ (Format::Raw | Format::Text))) = (&rule.source, format)
            && !steps.is_empty()
        {
            item.error(
                format!("`{}` reads a field, but `format: {format}` has none", item.name),
                "use `format: json`, or a variable such as `$value`",
            );
        }
    }
    rules.into_iter().map(|rule| Some(rule?.0)).collect()
}

/// `other_keys` are the caller's to read.
pub fn rule(column: &str, item: &Item<'_>, other_keys: &[&'static str]) -> Option<ColumnRule> {
    if !item.is_map() {
        return Some(ColumnRule { source: source(item)?, ..ColumnRule::by_name(column) });
    }
    let section = item.section(&[&["from", "epoch", "format", "decode"], other_keys].concat())?;
    let readings = [
        section.read("epoch", |unit| unit.one_of(&UNITS)).map(Reading::Epoch),
        section.read("format", time_format).map(Reading::TimeFormat),
        section.read("decode", |codec| codec.one_of(&[("base64", ())])).map(|()| Reading::Base64),
    ];
    let mut readings = readings.into_iter().flatten();
    let reading = readings.next().unwrap_or_default();
    if readings.next().is_some() {
        item.error(format!("`{}` has more than one of `epoch`, `format` and `decode`", item.name), "keep one");
    }
    let source = section.get("from").map_or(Some(ColumnRule::by_name(column).source), source)?;
    Some(ColumnRule { column: column.to_owned(), source, reading })
}

/// A pattern is sound if it can read back a time that it wrote.
fn time_format(item: &Item<'_>) -> Option<String> {
    let format = item.text()?;
    let written =
        jiff::fmt::strtime::format(&format, &jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC));
    let is_sound = written
        .and_then(|text| jiff::fmt::strtime::parse(&format, text))
        .is_ok_and(|parts| parts.to_date().is_ok() || parts.to_timestamp().is_ok());
    if is_sound {
        Some(format)
    } else {
        item.invalid("a strptime pattern that holds a whole date", "write it like \"%d/%m/%Y %H:%M:%S\"")
    }
}

fn source(item: &Item<'_>) -> Option<ColumnSource> {
    let text = item.text()?;
    let text = text.trim();
    if let Some(name) = text.strip_prefix("$headers.") {
        return Some(ColumnSource::Header(name.to_owned()));
    }
    if let Some(name) = text.strip_prefix("$key.") {
        return Some(ColumnSource::KeyField(name.to_owned()));
    }
    if let Some(name) = text.strip_prefix('$') {
        return Variable::named(&name.to_lowercase()).map(ColumnSource::Variable).or_else(|| {
            let names = Variable::NAMED.map(|(name, _)| name);
            let remedy = closest(name, &names).map_or_else(
                || format!("the variables are ${}; a path looks like `.user.id`", names.join(", $")),
                |name| format!("did you mean `${name}`?"),
            );
            item.fault(format!("{} is no variable", item.written()), remedy)
        });
    }
    match path(text) {
        Some(steps) if steps.len() > MAX_PATH_DEPTH => item.fault(
            format!("the path is longer than the limit of {MAX_PATH_DEPTH} steps"),
            "load the value into a JSON column",
        ),
        Some(steps) => Some(ColumnSource::Path(steps)),
        None => {
            item.invalid("a path or a variable", "write it like `.user.id`, `.items[0]`, `.\"odd name\"` or `$offset`")
        }
    }
}

/// jq's paths: `.a.b`, `."a b"`, `.["a b"]`, `.a[0]`, and `.` for the whole.
pub fn path(text: &str) -> Option<Vec<Step>> {
    let quoted = |text: &str| {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        Some((Step::Field(strings.next()?.ok()?), strings.byte_offset()))
    };
    let mut rest = Some(text).filter(|text| text.starts_with('.'))?;
    let mut steps = Vec::new();
    while !rest.is_empty() && text != "." {
        let step;
        (step, rest) = if let Some(inside) = rest.strip_prefix(".[").or_else(|| rest.strip_prefix('[')) {
            let (step, length) = quoted(inside)
                .or_else(|| inside.find(']').and_then(|end| Some((Step::Index(inside[..end].parse().ok()?), end))))?;
            (step, inside[length..].strip_prefix(']')?)
        } else {
            let after = rest.strip_prefix('.')?;
            let bare = after.find(|c: char| !c.is_alphanumeric() && !"_-@$".contains(c)).unwrap_or(after.len());
            let (step, length) = if bare > 0 {
                (Step::Field(after[..bare].to_owned()), bare)
            } else {
                quoted(Some(after).filter(|after| after.starts_with('"'))?)?
            };
            (step, &after[length..])
        };
        steps.push(step);
    }
    Some(steps)
}
