//! Which table a JDBC sink writes a record to.

use offtake_core::{TopicName, UnwrappedDelete};

use super::{Vendor, Writing};
use crate::connect::chain::{Action, Chain, Source, Unwrap, path_of};
use crate::connect::java::literal;
use crate::connect::settings::{Keys, shown};
use crate::document::Map;
use crate::span::Spanned;

const TIME_FIELD: &str = "_table_time";
const MAX_TABLES: u64 = 10_000;

pub struct TableName {
    /// `table`, and those that say how it is spelt.
    pub keys: Map,
    /// The topics that have a table of their own.
    pub by_topic: Vec<(String, String)>,
    /// Those that steps add for the name alone.
    pub helper_fields: Vec<String>,
    /// Whether one of those steps unwraps change events.
    pub unwraps: bool,
    is_lower_case: bool,
}

impl TableName {
    /// A name as the database has it, after the connector has written it with or without quotes.
    pub fn spelt(&self, name: &str) -> String {
        spelt(name, self.is_lower_case)
    }
}

fn spelt(name: &str, is_lower_case: bool) -> String {
    match is_lower_case {
        true => name.to_ascii_lowercase(),
        false => name.to_owned(),
    }
}

/// It adds the steps that the name needs to `chain`.
pub fn read(keys: &Keys<'_>, writing: &Writing, chain: &mut Chain) -> Option<TableName> {
    let is_lower_case = !match writing.vendor {
        Vendor::Confluent => keys.word(
            "quote.sql.identifiers",
            &[("always", true), ("never", false)],
        ),
        Vendor::Aiven => keys.flag("sql.quote.identifiers", true),
        Vendor::Debezium => keys.flag("quote.identifiers", false),
    };
    let key = match writing.vendor {
        Vendor::Debezium => keys.either(["collection.name.format", "table.name.format"]),
        _ => "table.name.format",
    };
    let mut format = keys.text_or(key, "${topic}");
    let by_topic = match writing.vendor {
        Vendor::Aiven => aivens_tables(keys, &format, chain)?,
        _ => Vec::new(),
    };
    let (mut helper_fields, mut time_steps) = (Vec::new(), Vec::new());
    let takes_events = writing.vendor == Vendor::Debezium && !chain.has_unwrap();
    if let Some(router) = chain
        .time_router
        .take()
        .filter(|_| format.contains("${topic}"))
    {
        if writing.deletes {
            return keys.fail(
                "delete.enabled",
                "cannot go with `TimestampRouter`",
                "remove one of them",
            );
        }
        let in_name = |text: String| match writing.vendor {
            Vendor::Debezium => text.replace('.', "_"),
            _ => text,
        };
        let time = Map::of("field", TIME_FIELD)
            .with("to", "text")
            .with("format", in_name(router.value.time_format));
        let stamp = (TIME_FIELD.to_owned(), Source::From("$timestamp".into()));
        time_steps.push((Action::Add(vec![stamp]), router.span));
        time_steps.push((
            Action::Change(Vec::new(), Map::of("time", time)),
            router.span,
        ));
        format = format.replace("${topic}", &in_name(router.value.topic_format));
        helper_fields.push(TIME_FIELD.to_owned());
    }

    let (mut table, mut of_source) = (String::new(), Vec::new());
    let mut rest = without_catalog(&format);
    while let Some((before, (inside, after))) = rest
        .split_once("${")
        .and_then(|(before, after)| Some((before, after.split_once('}')?)))
    {
        table += &literal(&spelt(before, is_lower_case));
        table += &match (inside, inside.strip_prefix("source.")) {
            ("topic", _) => "{topic}".to_owned(),
            ("timestamp", _) if !helper_fields.is_empty() => format!("{{.{TIME_FIELD}}}"),
            (_, Some(field)) if takes_events => {
                let helper = format!("_source_{field}");
                of_source.push((helper.clone(), format!(".source{}", path_of(field))));
                format!("{{{}}}", path_of(&helper))
            }
            _ => {
                let why = format!(
                    "has {}, which nothing fills in",
                    shown(&format!("${{{inside}}}"))
                );
                return keys.fail(
                    key,
                    &why,
                    "use `${topic}`, and a `RegexRouter` to change that",
                );
            }
        };
        rest = after;
    }
    table += &literal(&spelt(rest, is_lower_case));
    // The name is made from the row, and so its fields have to be there.
    let unwraps = takes_events && !(of_source.is_empty() && time_steps.is_empty());
    if unwraps {
        helper_fields.extend(of_source.iter().map(|(helper, _)| helper.clone()));
        // A tombstone could not say which table it is for.
        let deletes = if writing.deletes {
            UnwrappedDelete::Rewrite
        } else {
            UnwrappedDelete::Drop
        };
        let unwrap = Unwrap {
            deletes,
            keeps_tombstones: false,
            fields: of_source,
        };
        chain.push(Action::Unwrap(unwrap), keys.span_of(key));
    }
    for (action, span) in time_steps {
        chain.push(action, span);
    }

    let has_dot =
        |topics: &Vec<(String, String)>| topics.iter().any(|(_, name)| name.contains('.'));
    let may_bring_dots = table.contains("{topic}") && chain.topics.as_ref().is_none_or(has_dot);
    let dots = if writing.vendor == Vendor::Debezium {
        "underscore"
    } else {
        "schema"
    };
    let table_keys = Map::of("table", Spanned::new(table, keys.span_of(key)))
        .with_some("topic_dots", may_bring_dots.then_some(dots))
        .with_some("lower_case", is_lower_case.then_some(true))
        .with_some(
            "max_tables",
            (!helper_fields.is_empty()).then_some(MAX_TABLES),
        );
    let table_of = |(topic, table): (String, String)| {
        (
            topic,
            literal(&spelt(without_catalog(&table), is_lower_case)),
        )
    };
    Some(TableName {
        keys: table_keys,
        by_topic: by_topic.into_iter().map(table_of).collect(),
        helper_fields,
        unwraps,
        is_lower_case,
    })
}

/// `schema.table` of `database.schema.table`. A connection reaches only one database.
fn without_catalog(format: &str) -> &str {
    let is_in_placeholder = |at: usize| format[..at].rfind("${") > format[..at].rfind('}');
    let mut dots = format
        .rmatch_indices('.')
        .filter(|&(at, _)| !is_in_placeholder(at));
    dots.nth(1).map_or(format, |(at, _)| &format[at + 1..])
}

/// Each topic that `table.name.normalize` or `topics.to.tables.mapping` gives another table.
fn aivens_tables(keys: &Keys<'_>, format: &str, chain: &Chain) -> Option<Vec<(String, String)>> {
    let (normalize, mapping) = ("table.name.normalize", "topics.to.tables.mapping");
    let unknown = |key| {
        keys.fail(
            key,
            "needs to know each topic's name",
            "list the connector's `topics`",
        )
    };
    let mut tables = Vec::new();
    if keys.flag(normalize, false) {
        let Some(topics) = chain.routed_topics() else {
            return unknown(normalize);
        };
        for (topic, routed) in topics {
            let name = format.replace("${topic}", routed);
            let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            tables.extend((plain != name).then(|| (topic.clone(), plain)));
        }
    }
    for entry in keys.list(mapping) {
        let Some((routed, table)) = entry.split_once(':') else {
            return keys.fail(
                mapping,
                &format!("has {}", shown(&entry)),
                "write `topic:table`",
            );
        };
        let Some(topics) = chain.topics_matching(&TopicName::Exact(routed.to_owned())) else {
            return unknown(mapping);
        };
        tables.extend(topics.into_iter().map(|topic| (topic, table.to_owned())));
    }
    Some(tables)
}
