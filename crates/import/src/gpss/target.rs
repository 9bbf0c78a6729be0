//! Turns one of a job's output tables, with its mapping, filters and mode, into the keys of a table
//! sink.

use super::content::Inputs;
use super::job::{LoadJob, OutputMode, OutputSpec};
use super::options;
use super::sql::{self, ColumnReference};
use crate::document::Map;
use crate::reporter::{Reporter, read_all};
use crate::section::{ConfigItem, ConfigSection};
use crate::span::Spanned;

pub struct TargetTable {
    /// With its schema.
    pub name: String,
    pub settings: Spanned<Map>,
}

struct MappedColumn {
    name: String,
    expression: Spanned<String>,
}

pub fn read(output: &OutputSpec<'_>, job: &LoadJob<'_>, inputs: &Inputs) -> Option<TargetTable> {
    let OutputSpec {
        table,
        mode,
        clauses,
    } = output;
    let Spanned { value: name, span } =
        table.require("TABLE")?.text()?.map(|name| sql::name(&name));
    let schema = table
        .text("SCHEMA")
        .map_or("public".into(), |schema| sql::name(&schema.value));
    let mut mapping = Vec::new();
    if let Some(item) = table.get("MAPPING") {
        mapping = read_mapping(item)?;
        if inputs.follows_table && !mapping.is_empty() {
            return item.fail(
                "a mapping needs input columns to work on",
                "list them as COLUMNS, each with its NAME and TYPE",
            );
        }
    }
    let mut columns = Map::default();
    for column in &mapping {
        columns.set(&column.name, Map::of("sql", column.expression.clone()));
    }
    let filters = [
        job.text(&["FILTER", "filter_expression"]),
        table.text("FILTER"),
    ];
    let filters = filters
        .into_iter()
        .flatten()
        .map(|filter| filter.map(|text| sql::bare(&text)));
    let filter =
        filters.reduce(|one, other| one.map(|one| format!("({one}\n) AND ({}\n)", other.value)));
    let fill = (!inputs.follows_table).then_some(if mapping.is_empty() {
        "inputs"
    } else {
        "defaults"
    });
    let settings = Map::of(
        "table",
        Spanned::new(
            format!("{}.{}", sql::table_part(&schema), sql::table_part(&name)),
            span,
        ),
    )
    .with_some("inputs", inputs.declared.clone().non_empty())
    .with_some("fill", fill)
    .with_some("columns", columns.non_empty())
    .with_some("where", filter)
    .and(mode_settings(
        mode,
        clauses.as_ref().unwrap_or(table),
        &mapping,
        inputs,
    )?)
    .with("on_tombstone", "skip")
    .with("on_unknown_field", "ignore");
    Some(TargetTable {
        name: format!("{schema}.{name}"),
        settings: Spanned::new(settings, table.item.span),
    })
}

/// A list of NAME and EXPRESSION, or a map of one to the other.
fn read_mapping(item: ConfigItem<'_>) -> Option<Vec<MappedColumn>> {
    let column = |name: &str, expression: Spanned<String>| MappedColumn {
        name: sql::name(name),
        expression: expression.map(|text| sql::without_alias(&sql::bare(&text))),
    };
    let mapping = if item.is_map() {
        read_all(item.entries()?, |entry| {
            Some(column(entry.name, entry.text()?))
        })?
    } else {
        read_all(item.list(), |entry| {
            let section = entry.section(&options::MAPPING)?;
            Some(column(
                &section.require("NAME")?.text()?.value,
                section.require("EXPRESSION")?.text()?,
            ))
        })?
    };
    for (index, column) in mapping.iter().enumerate() {
        if expression_of(&mapping[..index], &column.name).is_some() {
            item.reporter.error(
                column.expression.span,
                "this column is mapped twice",
                "remove one of its expressions",
            );
        }
    }
    Some(mapping)
}

fn expression_of<'m>(mapping: &'m [MappedColumn], name: &str) -> Option<&'m str> {
    mapping
        .iter()
        .find(|column| column.name == name)
        .map(|column| column.expression.value.as_str())
}

fn warn_of_unused_clauses(mode: OutputMode, clauses: &ConfigSection<'_>) {
    let unused: &[&str] = match mode {
        OutputMode::Insert => &[
            "MATCH_COLUMNS",
            "ORDER_COLUMNS",
            "UPDATE_COLUMNS",
            "UPDATE_CONDITION",
            "DELETE_CONDITION",
        ],
        OutputMode::Update => &["DELETE_CONDITION"],
        OutputMode::Merge => &[],
    };
    for item in unused.iter().filter_map(|name| clauses.get(name)) {
        item.warn_ignored("GPSS has no use for it in this mode either");
    }
}

/// `None` for an empty list too.
fn column_names(clauses: &ConfigSection<'_>, option: &str) -> Option<Spanned<Vec<String>>> {
    let listed = clauses
        .get(option)?
        .texts()
        .filter(|listed| !listed.value.is_empty())?;
    Some(listed.map(|names| names.iter().map(|name| sql::name(name)).collect()))
}

fn mode_settings(
    mode: &Spanned<OutputMode>,
    clauses: &ConfigSection<'_>,
    mapping: &[MappedColumn],
    inputs: &Inputs,
) -> Option<Map> {
    let reporter = clauses.item.reporter;
    warn_of_unused_clauses(mode.value, clauses);
    if mode.value == OutputMode::Insert {
        return Some(Map::default());
    }
    let is_merge = mode.value == OutputMode::Merge;
    if mapping
        .iter()
        .any(|column| sql::expands(&column.expression.value))
    {
        reporter.note_correction(
            "where the mapping expands one record to several rows of one key, the last of them \
             now wins",
        );
    }
    let order = column_names(clauses, "ORDER_COLUMNS");
    let updated = column_names(clauses, "UPDATE_COLUMNS");
    let Some(key) = column_names(clauses, "MATCH_COLUMNS") else {
        let message = format!(
            "{} needs MATCH_COLUMNS",
            if is_merge { "merge" } else { "update" }
        );
        return reporter.fail(mode.span, message, "list the columns that identify a row");
    };
    // The table is not looked at, so these are all the columns that it is known to have.
    let listed = [Some(&key), order.as_ref(), updated.as_ref()]
        .into_iter()
        .flatten()
        .flat_map(|names| &names.value);
    let mut columns: Vec<_> = listed
        .chain(mapping.iter().map(|column| &column.name))
        .collect();
    if mapping.is_empty() {
        columns.extend(&inputs.names);
    }
    let update_when = clauses
        .text("UPDATE_CONDITION")
        .map(|condition| update_condition(condition, &columns));
    let delete_when = match clauses.text("DELETE_CONDITION") {
        Some(condition) if is_merge => Some(delete_condition(condition, mapping, inputs, reporter)),
        _ => None,
    };
    Some(
        Map::of("mode", if is_merge { "upsert" } else { "update" })
            .with("key", key)
            .with_some("pick_by", order)
            .with_some("update_columns", updated)
            .with_some("update_when", update_when)
            .with_some("delete_when", delete_when),
    )
}

/// GPSS calls the new row `ext` and the stored one `into_table`. A bare name among `columns` is the
/// stored row's.
fn update_condition(condition: Spanned<String>, columns: &[&String]) -> Spanned<String> {
    condition.map(|text| {
        sql::rewrite(
            &sql::bare(&text),
            |ColumnReference {
                 alias,
                 name,
                 written,
             }| match alias {
                Some("ext") => Some(format!("new.{written}")),
                Some("into_table") => Some(format!("old.{written}")),
                None if columns.iter().any(|column| *column == name) => {
                    Some(format!("old.{written}"))
                }
                _ => None,
            },
        )
    })
}

/// It is evaluated on the input columns, so a mapped column is replaced by its expression.
fn delete_condition(
    condition: Spanned<String>,
    mapping: &[MappedColumn],
    inputs: &Inputs,
    reporter: &Reporter,
) -> Spanned<String> {
    let Spanned { value: text, span } = condition;
    let rewritten = sql::rewrite(
        &sql::bare(&text),
        |ColumnReference {
             alias,
             name,
             written,
         }| {
            match (alias, expression_of(mapping, name)) {
                (Some("into_table"), _) => reporter.fail(
                    span,
                    "a delete cannot depend on the stored row",
                    "use the columns of `ext`, or a trigger",
                ),
                (None, _) if inputs.names.iter().any(|input| input == name) => None,
                (None | Some("ext"), Some(expression)) => Some(format!("({expression}\n)")),
                (Some("ext"), None) => Some(format!("new.{written}")),
                _ => None,
            }
        },
    );
    Spanned::new(rewritten, span)
}
