//! `sink.columns`: paths, variables and declared readings.

use offtake_core::spelling::closest;
use offtake_core::{
    ColumnRule, ColumnSource, Day, EpochUnit, Format, Keyword, Reading, Secret, Step, Variable,
};

use crate::definition::{AnyKey, KeyGroup, KeySet};
use crate::item::Item;
use crate::key::Key;
use crate::value_type::{ANY_TEXT, Custom, TEXT, Words};

const MAX_PATH_DEPTH: usize = 32;
pub(crate) const UNITS: &[(&str, EpochUnit)] = &[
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

pub const COLUMN_SOURCE: Custom<ColumnSource> = Custom::text("field path or variable", source);
pub const FIELD_PATH: Custom<Vec<Step>> =
    Custom::text("field path", |item| steps(item, item.text()?.trim()));
pub const COLUMN_KEYS: KeySet = KeySet {
    id: "column",
    title: "Column",
    keys: &[COLUMN_OPTIONS],
};
/// For Parquet and Iceberg.
pub const TYPED_COLUMN_KEYS: KeySet = KeySet {
    id: "typed_column",
    title: "Column of Parquet or Iceberg",
    keys: &[COLUMN_OPTIONS, &[&DECLARED_TYPE]],
};
pub const DECLARED_TYPE: Key<String> = Key::optional(
    "type",
    &TEXT,
    "the schema's, or else a wide one",
    "The column's [type](parquet.md#types), such as `long` or `\"decimal(12,2)\"`.",
);
/// [`column_rule`] reads them.
pub const COLUMN_OPTIONS: KeyGroup = &[&FROM, &CONSTANT, &EPOCH, &FORMAT, &DECODE, &DAY, &HMAC];
const FROM: Key<ColumnSource> = Key::optional(
    "from",
    &COLUMN_SOURCE,
    "the field of the same name",
    "Where the value comes from, such as `.user.id` or `$offset`. See \
     [Columns](tables.md#columns).",
);
pub(crate) const CONSTANT: Key<String> = Key::optional(
    "value",
    &ANY_TEXT,
    "none",
    "A constant: the same text for every record.",
);
const EPOCH: Key<EpochUnit> = Key::optional(
    "epoch",
    &Words(UNITS),
    "none",
    "Reads a number as a time, in this unit since 1970.",
);
const FORMAT: Key<String> = Key::optional(
    "format",
    &Custom::text("strptime pattern", time_format),
    "none",
    "Reads text as a time, by a pattern that holds a whole date.",
);
const DECODE: Key<()> = Key::optional(
    "decode",
    &Words(&[("base64", ())]),
    "none",
    "Reads text as the bytes that it encodes. A column has at most one of `epoch`, `format`, \
     `decode` and `hmac`.",
);
const DAY: Key<Day> = Key::optional(
    "day",
    &Words(Day::KEYWORDS),
    "`utc`, with a warning when the two differ",
    "Which day a time with an offset gives a `date` column: its day in UTC, or the one that is \
     written.",
);
const HMAC: Key<String> = Key::optional(
    "hmac",
    &TEXT,
    "none",
    "A secret key. The column gets the value's [HMAC-SHA-256](tables.md#keeping-values-out) in hex.",
);

/// What a sink's rows have besides the fields of a record.
#[derive(Clone, Copy, Default)]
pub struct RowContext {
    /// Allows `$event`.
    pub has_events: bool,
    /// Allows `$record` and `$index`.
    pub has_elements: bool,
    /// Allows `type`, which is the caller's to read.
    pub has_types: bool,
}

/// Columns that have the key of `computed_by` are left to the caller. Its set has that key beside
/// [`COLUMN_OPTIONS`], so that the error for an unknown key names it too.
pub fn read_columns(
    columns: &Item<'_>,
    format: Option<Format>,
    computed_by: Option<(&dyn AnyKey, &KeySet)>,
    context: RowContext,
) -> Option<Vec<ColumnRule>> {
    let rules: Vec<_> = if columns.is_map() {
        let is_computed = |item: &Item<'_>| computed_by.and_then(|it| item.peek(it.0)).is_some();
        let mapped = columns
            .entries()?
            .into_iter()
            .filter(|(_, item)| !is_computed(item));
        let keys = match computed_by {
            Some((_, keys)) => keys,
            None if context.has_types => &TYPED_COLUMN_KEYS,
            None => &COLUMN_KEYS,
        };
        mapped
            .map(|(column, item)| Some((column_rule(column, &item, keys)?, item)))
            .collect()
    } else {
        // A list names fields that keep their names.
        columns
            .list()
            .into_iter()
            .map(|item| Some((ColumnRule::by_name(&item.text()?), item)))
            .collect()
    };
    for (rule, item) in rules.iter().flatten() {
        check_source(rule, item, context);
        if let (ColumnSource::Path(steps), Some(format @ (Format::Raw | Format::Text))) =
            (&rule.source, format)
            && !steps.is_empty()
        {
            item.error(
                format!(
                    "`{}` reads a field, but `format: {format}` has none",
                    item.name
                ),
                "use `format: json`, or a variable such as `$value`",
            );
        }
    }
    rules.into_iter().map(|rule| Some(rule?.0)).collect()
}

/// Reports a `rule` that reads what the sink's rows do not have.
pub fn check_source(rule: &ColumnRule, item: &Item<'_>, context: RowContext) {
    let (variable, needed, remedy) = match rule.source {
        ColumnSource::Event(_) if !context.has_events => (
            "$event",
            "cdc",
            "add `cdc: debezium`, or use a path such as `.op`",
        ),
        ColumnSource::Record(_) if !context.has_elements => {
            ("$record", "explode", "use a path such as `.id`")
        }
        ColumnSource::Index if !context.has_elements => ("$index", "explode", "add `explode`"),
        _ => return,
    };
    item.error(
        format!(
            "`{}` reads `{variable}`, which only a table under `{needed}` has",
            item.name
        ),
        remedy,
    );
}

/// `set` holds [`COLUMN_OPTIONS`]. Its other keys are the caller's to read.
pub fn column_rule(column: &str, item: &Item<'_>, set: &KeySet) -> Option<ColumnRule> {
    if !item.is_map() {
        return Some(ColumnRule {
            source: FROM.read(item)?,
            ..ColumnRule::by_name(column)
        });
    }
    let section = item.section(set)?;
    let readings = [
        section.read(&EPOCH).map(Reading::Epoch),
        section.read(&FORMAT).map(Reading::TimeFormat),
        section.read(&DECODE).map(|()| Reading::Base64),
        section.read(&HMAC).map(Secret).map(Reading::Hmac),
    ];
    let mut readings = readings.into_iter().flatten();
    let reading = readings.next().unwrap_or_default();
    if readings.next().is_some() {
        item.error(
            format!(
                "`{}` has more than one of `epoch`, `format`, `decode` and `hmac`",
                item.name
            ),
            "keep one",
        );
    }
    let reading = match (section.read(&DAY), reading) {
        (None, reading) | (Some(Day::Utc), reading @ Reading::Epoch(_)) => reading,
        (Some(day), Reading::Plain) => Reading::Day(day, None),
        (Some(day), Reading::TimeFormat(format)) => Reading::Day(day, Some(format)),
        (Some(_), _) => item.fail(
            format!(
                "`{}` has `day`, but its value has no offset to go by",
                item.name
            ),
            "remove `day`",
        )?,
    };
    let source = match (section.has(&FROM), section.has(&CONSTANT)) {
        (true, true) => item.fail(
            format!("`{}` has both `from` and `value`", item.name),
            "keep one",
        )?,
        (true, false) => section.read(&FROM)?,
        (false, true) => ColumnSource::Constant(section.read(&CONSTANT)?),
        (false, false) => ColumnRule::by_name(column).source,
    };
    Some(ColumnRule {
        column: column.to_owned(),
        source,
        reading,
    })
}

/// A pattern is valid if it can read back a time that it wrote.
pub(crate) fn time_format(item: &Item<'_>) -> Option<String> {
    let format = item.text()?;
    let epoch = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC);
    let parts = jiff::fmt::strtime::format(&format, &epoch)
        .and_then(|text| jiff::fmt::strtime::parse(&format, text));
    let example = "write it like \"%d/%m/%Y %H:%M:%S\"";
    match parts {
        Ok(parts) if parts.to_date().is_ok() || parts.to_timestamp().is_ok() => Some(format),
        Ok(_) => item.invalid("a strptime pattern that holds a whole date", example),
        Err(_) if format.replace("%%", "").contains("%Z") => item.fail(
            format!(
                "`{}` has `%Z`, but an abbreviation such as CST or IST stands for several zones",
                item.name
            ),
            "use `%z` for an offset, or `%Q` for a name such as Europe/Berlin. If every value \
             ends in UTC, write `UTC` in place of `%Z`",
        ),
        Err(why) => item.fail(
            format!("`{}` is no pattern that can read a time: {why}", item.name),
            example,
        ),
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
    match text.strip_prefix("$event") {
        Some("") => return Some(ColumnSource::Event(Vec::new())),
        Some(rest) if rest.starts_with('.') => return steps(item, rest).map(ColumnSource::Event),
        _ => {}
    }
    if let Some(rest) = text
        .strip_prefix("$record")
        .filter(|rest| rest.starts_with('.'))
    {
        return steps(item, rest).map(ColumnSource::Record);
    }
    if text == "$index" {
        return Some(ColumnSource::Index);
    }
    if let Some(name) = text.strip_prefix('$') {
        return Variable::named(&name.to_lowercase())
            .map(ColumnSource::Variable)
            .or_else(|| {
                let names = [
                    &Variable::NAMED.map(|(name, _)| name)[..],
                    &["event", "index"],
                ]
                .concat();
                let remedy = closest(name, &names).map_or_else(
                    || {
                        format!(
                            "the variables are ${}; a path looks like `.user.id`",
                            names.join(", $")
                        )
                    },
                    |name| format!("did you mean `${name}`?"),
                );
                item.fail(format!("{} is no variable", item.written()), remedy)
            });
    }
    steps(item, text).map(ColumnSource::Path)
}

fn steps(item: &Item<'_>, text: &str) -> Option<Vec<Step>> {
    match path(text) {
        Some(steps) if steps.len() > MAX_PATH_DEPTH => item.fail(
            format!("the path is longer than the limit of {MAX_PATH_DEPTH} steps"),
            "load the value into a JSON column",
        ),
        Some(steps) => Some(steps),
        None => item.invalid(
            "a path or a variable",
            "write it like `.user.id`, `.items[0]`, `.\"odd name\"` or `$offset`",
        ),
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
        let (step, after_step) =
            if let Some(inside) = rest.strip_prefix(".[").or_else(|| rest.strip_prefix('[')) {
                let (step, length) = quoted(inside).or_else(|| {
                    inside
                        .find(']')
                        .and_then(|end| Some((Step::Index(inside[..end].parse().ok()?), end)))
                })?;
                (step, inside[length..].strip_prefix(']')?)
            } else {
                let after = rest.strip_prefix('.')?;
                let bare = after
                    .find(|c: char| !c.is_alphanumeric() && !"_-@$".contains(c))
                    .unwrap_or(after.len());
                let (step, length) = if bare > 0 {
                    (Step::Field(after[..bare].to_owned()), bare)
                } else {
                    quoted(Some(after).filter(|after| after.starts_with('"'))?)?
                };
                (step, &after[length..])
            };
        steps.push(step);
        rest = after_step;
    }
    Some(steps)
}
