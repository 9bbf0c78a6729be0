//! The names of tables, topics and paths, which may hold placeholders such as `{topic}`.

use offtake_core::{Piece, TableName, Template, TopicSelection};

use crate::columns::path;
use crate::item::Item;

/// What a template names, which decides the placeholders that it may have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TemplateUse {
    Table,
    Topic,
    Path,
}

pub fn template(
    item: &Item<'_>,
    text: &str,
    topics: &TopicSelection,
    usage: TemplateUse,
) -> Option<Template> {
    let remedy = match usage {
        TemplateUse::Path => {
            "the placeholders are {topic}, {partition}, {date}, {year}, {month}, {day}, {hour}, a \
             pattern's captures, as {1}, and fields, as {.type}"
        }
        TemplateUse::Topic => "the placeholders are {topic} and a pattern's captures, as {1}",
        TemplateUse::Table => {
            "the placeholders are {topic}, a pattern's captures, as {1}, and fields, as {.type}"
        }
    };
    let template = match Template::parse(text) {
        Ok(template) => template,
        Err(why) => return item.fail(format!("in `{}`, {why}", item.name), remedy),
    };
    for piece in &template.0 {
        match piece {
            _ if (*piece == Piece::Partition || piece.is_of_time())
                && usage != TemplateUse::Path =>
            {
                return item.fail(
                    "only a path can depend on the partition or the date and hour",
                    remedy,
                );
            }
            Piece::Field(_) if usage == TemplateUse::Topic => {
                return item.fail(
                    "only a table's name or a path can depend on a field",
                    remedy,
                );
            }
            Piece::Field(field) if path(field).is_none_or(|steps| steps.is_empty()) => {
                return item.fail(format!("`{{{field}}}` is no path of a field"), remedy);
            }
            Piece::Capture(group)
                if topics
                    .entries
                    .iter()
                    .any(|entry| entry.name.capture_count() < *group) =>
            {
                return item.fail(
                    format!(
                        "`{{{group}}}` needs a group {group} in every entry of `source.topics`"
                    ),
                    "capture it with brackets, as in `logs-(.*)`",
                );
            }
            _ => {}
        }
    }
    Some(template)
}

/// `table` or `schema.table`. A part in double quotes may hold dots.
pub fn table_name(item: &Item<'_>, topics: &TopicSelection) -> Option<TableName> {
    let text = item.text()?;
    let mut parts = vec![String::new()];
    let mut is_quoted = false;
    let mut chars = text.trim().chars().peekable();
    while let Some(c) = chars.next() {
        let part = parts.last_mut()?;
        match c {
            '{' if chars.next_if_eq(&'{').is_some() => part.push_str("{{"),
            // A field's path has dots and quotes of its own.
            '{' if chars.peek() == Some(&'.') => {
                part.push(c);
                part.extend(std::iter::from_fn(|| chars.next_if(|&next| next != '}')));
            }
            // Within quotes, a doubled quote stands for one.
            '"' if is_quoted => match chars.next_if_eq(&'"') {
                Some(quote) => part.push(quote),
                None => is_quoted = false,
            },
            '"' if part.is_empty() => is_quoted = true,
            '.' if !is_quoted => parts.push(String::new()),
            _ => part.push(c),
        }
    }
    if is_quoted || parts.len() > 2 || parts.iter().any(String::is_empty) {
        return item.invalid(
            "`table` or `schema.table`",
            "put a part that holds a dot in double quotes, as in 'sales.\"orders.v2\"'",
        );
    }
    let mut parts = parts
        .iter()
        .rev()
        .map(|part| template(item, part, topics, TemplateUse::Table));
    let table = parts.next()??;
    let schema = match parts.next() {
        Some(schema) => Some(schema?),
        None => None,
    };
    Some(TableName { schema, table })
}
