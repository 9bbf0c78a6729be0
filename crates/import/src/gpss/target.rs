//! One output table: its mapping, its filters and its mode.

use super::content::Inputs;
use super::job::{LoadJob, OutputSpec};
use super::{options, sql};
use crate::document::Map;
use crate::section::{ConfigItem, ConfigSection};
use crate::span::Spanned;

type Mapping = Vec<(String, Spanned<String>)>;

/// Also returns the table's name.
pub fn read(output: &OutputSpec<'_>, job: &LoadJob<'_>, inputs: &Inputs) -> Option<(String, Spanned<Map>)> {
    let OutputSpec { table, mode, clauses } = output;
    let Spanned { value: name, span } = table.require("TABLE")?.text()?.map(|name| sql::name(&name));
    let schema = table.text("SCHEMA").map_or("public".into(), |schema| sql::name(&schema.value));
    let mapping = table.get("MAPPING").map_or(Some(Vec::new()), mapping)?;
    if let Some(item) = table.get("MAPPING").filter(|_| inputs.follow_table && !mapping.is_empty()) {
        return item
            .fail("a mapping needs input columns to work on", "list them as COLUMNS, each with its NAME and TYPE");
    }
    let mut columns = Map::default();
    mapping.iter().for_each(|(name, expression)| columns.set(name, Map::of("sql", expression.clone())));
    let filters = [job.text(&["FILTER", "filter_expression"]), table.text("FILTER")];
    let filters = filters.into_iter().flatten().map(|filter| filter.map(|text| sql::bare(&text)));
    let filter = filters.reduce(|one, other| one.map(|one| format!("({one}\n) AND ({}\n)", other.value)));
    let fill = (!inputs.follow_table).then_some(if mapping.is_empty() { "inputs" } else { "defaults" });
    let settings =
        Map::of("table", Spanned::new(format!("{}.{}", sql::table_part(&schema), sql::table_part(&name)), span))
            .with_some("inputs", inputs.declared.clone().non_empty())
            .with_some("fill", fill)
            .with_some("columns", columns.non_empty())
            .with_some("where", filter)
            .and(changes(mode, clauses.as_ref().unwrap_or(table), &mapping, inputs)?)
            .with("on_tombstone", "skip")
            .with("on_unknown_field", "ignore");
    Some((format!("{schema}.{name}"), Spanned::new(settings, table.item.span)))
}

/// A list of NAME and EXPRESSION, or a map of one to the other.
fn mapping(item: ConfigItem<'_>) -> Option<Mapping> {
    let pair = |entry: ConfigItem<'_>| {
        let section = entry.section(&options::MAPPING)?;
        Some((section.require("NAME")?.text()?.value, section.require("EXPRESSION")?.text()?))
    };
    let pairs: Vec<_> = match item.is_map() {
        true => item.entries()?.into_iter().map(|entry| Some((entry.name.to_owned(), entry.text()?))).collect(),
        false => item.list().into_iter().map(pair).collect(),
    };
    let mut mapping = Mapping::new();
    for (name, expression) in pairs.into_iter().collect::<Option<Vec<_>>>()? {
        if mapping.iter().any(|(known, _)| *known == sql::name(&name)) {
            item.reporter.error(expression.span, "this column is mapped twice", "remove one of its expressions");
        }
        mapping.push((sql::name(&name), expression.map(|text| sql::without_alias(&sql::bare(&text)))));
    }
    Some(mapping)
}

fn changes(
    Spanned { value: mode, span }: &Spanned<&str>,
    clauses: &ConfigSection<'_>,
    mapping: &Mapping,
    inputs: &Inputs,
) -> Option<Map> {
    let reporter = clauses.item.reporter;
    let unused: &[&str] = match *mode {
        "insert" => &["MATCH_COLUMNS", "ORDER_COLUMNS", "UPDATE_COLUMNS", "UPDATE_CONDITION", "DELETE_CONDITION"],
        "update" => &["DELETE_CONDITION"],
        _ => &[],
    };
    unused
        .iter()
        .filter_map(|name| clauses.get(name))
        .for_each(|item| item.warn_ignored("GPSS has no use for it in this mode either"));
    if *mode == "insert" {
        return Some(Map::default());
    }
    if mapping.iter().any(|(_, expression)| sql::expands(&expression.value)) {
        reporter.note_correction(
            "where the mapping expands one record to several rows of one key, the last of them now wins",
        );
    }
    let names = |option| {
        let listed =
            clauses.get(option)?.texts()?.map(|names| names.iter().map(|name| sql::name(name)).collect::<Vec<_>>());
        Some(listed).filter(|listed| !listed.value.is_empty())
    };
    let (order, updated) = (names("ORDER_COLUMNS"), names("UPDATE_COLUMNS"));
    let key = names("MATCH_COLUMNS").or_else(|| {
        reporter.fail(*span, format!("{mode} needs MATCH_COLUMNS"), "list the columns that identify a row")
    })?;
    let mapped =
        |name: &str| mapping.iter().find(|(column, _)| column == name).map(|(_, expression)| &expression.value);
    let is_column = |name: &str| {
        let mut listed =
            [Some(&key), order.as_ref(), updated.as_ref()].into_iter().flatten().flat_map(|names| &names.value);
        mapped(name).is_some()
            || listed.any(|known| known == name)
            || (mapping.is_empty() && inputs.names.iter().any(|known| known == name))
    };
    let update_when = clauses.text("UPDATE_CONDITION").map(|condition| {
        condition.map(|text| {
            sql::rewrite(&sql::bare(&text), |alias, name, written| match alias {
                Some("ext") => Some(format!("new.{written}")),
                Some("into_table") => Some(format!("old.{written}")),
                None if is_column(name) => Some(format!("old.{written}")),
                _ => None,
            })
        })
    });
    // It is tried on the input columns, so a column of the staged row stands for its expression.
    let delete_when =
        clauses.text("DELETE_CONDITION").filter(|_| *mode == "merge").map(|Spanned { value: text, span }| {
            let rewritten = sql::rewrite(&sql::bare(&text), |alias, name, written| match (alias, mapped(name)) {
                (Some("into_table"), _) => reporter.fail(
                    span,
                    "a delete cannot depend on the stored row",
                    "use the columns of `ext`, or a trigger",
                ),
                (None, _) if inputs.names.iter().any(|input| input == name) => None,
                (None | Some("ext"), Some(expression)) => Some(format!("({expression}\n)")),
                (Some("ext"), None) => Some(format!("new.{written}")),
                _ => None,
            });
            Spanned::new(rewritten, span)
        });
    Some(
        Map::of("mode", if *mode == "merge" { "upsert" } else { "update" })
            .with("key", key)
            .with_some("pick_by", order)
            .with_some("update_columns", updated)
            .with_some("update_when", update_when)
            .with_some("delete_when", delete_when),
    )
}
