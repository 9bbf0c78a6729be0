//! The keys of a table sink: its targets, how rows change them, and hooks.

use offtake_config::sink_keys::{
    Formats, Item, Section, column_expression, column_rule, columns, names, on_tombstone_without_deletes, table_name,
};
use offtake_core::*;

use crate::settings::{Changes, Fill, Hooks, Mode, TableSettings, TargetSettings};

/// Those of one target, which stand in `sink` itself or in each entry of `tables`. The last two stand only in `sink`.
pub(crate) const TARGET_KEYS: [&str; 18] = [
    "table",
    "mode",
    "columns",
    "on_unknown_field",
    "on_tombstone",
    "key",
    "version",
    "pick_by",
    "fill",
    "update_columns",
    "update_when",
    "delete_when",
    "where",
    "inputs",
    "evolve",
    "cdc",
    "tables",
    "on_bad_line",
];
const DEFAULT_MAX_COLUMNS: usize = 500;
const MAX_TARGETS: usize = 64;

pub(crate) fn read(sink: &Section<'_>, formats: &Formats, topics: &TopicSelection) -> Option<TableSettings> {
    let statements = |key| sink.read(key, |hook| hook.list().iter().map(Item::text).collect()).unwrap_or_default();
    let hooks = Hooks {
        before: statements("before"),
        after_batch: statements("after_batch"),
        after: statements("after"),
        batches_between: sink
            .read("after_batch_every", |every| every.count(1, 1_000_000_000))
            .map_or(0, |every| every - 1),
    };
    let dialects = [("auto", None), ("postgres", Some(false)), ("greenplum", Some(true)), ("cloudberry", Some(true))];
    let is_greenplum = sink.read("dialect", |dialect| dialect.one_of(&dialects)).flatten();
    let targets = match sink.get("tables") {
        None => vec![target(sink, formats, topics, OnUnknownField::Warn)?],
        Some(list) => several(sink, list, formats, topics)?,
    };
    let rejects_lines = sink.read("on_bad_line", |item| rejects_lines(item, sink, formats)).unwrap_or(false);
    Some(TableSettings {
        targets,
        hooks,
        is_greenplum,
        work_schema: sink.read("work_schema", Item::text),
        rejects_lines,
    })
}

fn rejects_lines(item: &Item<'_>, sink: &Section<'_>, formats: &Formats) -> Option<bool> {
    let rejects_lines = item.one_of(&[("reject-record", false), ("reject-line", true)])?;
    let has_lines =
        matches!(formats.value, Some(Format::Csv | Format::JsonLines)) && !formats.decoding.value.csv.header;
    // Other sinks would lose the good lines, which the dead letter lacks.
    let is_alone = sink.item.name == "sink" && ["filter", "time", "cdc"].iter().all(|key| sink.get(key).is_none());
    if rejects_lines && !(has_lines && is_alone) {
        return item.fault(
            "`reject-line` needs `format: jsonl` or `csv` without `header`, and one sink without steps, `filter` or `cdc`",
            "remove `on_bad_line`, so that a bad line rejects its record",
        );
    }
    Some(rejects_lines)
}

fn several(
    sink: &Section<'_>,
    list: &Item<'_>,
    formats: &Formats,
    topics: &TopicSelection,
) -> Option<Vec<TargetSettings>> {
    let own_keys = &TARGET_KEYS[..TARGET_KEYS.len() - 2];
    for item in own_keys.iter().filter_map(|key| sink.get(key)) {
        item.error(format!("`{}` cannot stand beside `tables`", item.name), "move it into each entry that needs it");
    }
    if !(1..=MAX_TARGETS).contains(&list.list().len()) {
        return list
            .invalid(&format!("1 to {MAX_TARGETS} entries"), "write it like `[{table: orders}, {table: totals}]`");
    }
    // A field that one table lacks is mostly another's.
    let entry = |item: &Item<'_>| target(&item.section(own_keys)?, formats, topics, OnUnknownField::Ignore);
    list.list().iter().map(entry).collect::<Vec<_>>().into_iter().collect()
}

fn target(
    section: &Section<'_>,
    formats: &Formats,
    topics: &TopicSelection,
    on_unknown_field: OnUnknownField,
) -> Option<TargetSettings> {
    let debezium = section.read("cdc", |item| debezium(item, formats.value));
    let mode = section.read("mode", |item| match item.word()? {
        Mode::Insert if debezium.is_some() => item.fault(
            "`cdc` keeps a table in step, which `mode: insert` cannot",
            "remove `mode`, or to keep each event remove `cdc`",
        ),
        mode => Some(mode),
    });
    let is_unsure = mode.is_none() && section.get("mode").is_some();
    let mode = mode.unwrap_or(if debezium.is_some() || is_unsure { Mode::Upsert } else { Mode::Insert });
    let mut rules = section.read("columns", |item| columns(item, formats.value, true)).unwrap_or_default();
    let changes = changes(section, mode, &mut rules);
    let on_tombstone = section.read("on_tombstone", |item| {
        if mode == Mode::Insert { on_tombstone_without_deletes(item) } else { item.word() }
    });
    let rows = RowSettings {
        format: formats.value.or(debezium.as_ref().map(|_| Format::Json)),
        decoding: Decoding { debezium, ..formats.decoding.clone() },
        columns: rules,
        on_unknown_field: section.read("on_unknown_field", Item::word).unwrap_or(on_unknown_field),
        on_tombstone: on_tombstone.unwrap_or(if mode == Mode::Insert {
            OnTombstone::Skip
        } else {
            OnTombstone::Delete
        }),
    };
    let max_columns = section.read("evolve", |item| evolve(item, formats.value));
    Some(TargetSettings { name: table_name(section.require("table", "orders")?, topics)?, rows, changes, max_columns })
}

/// Adds the rules of `inputs` to `rules`.
fn changes(section: &Section<'_>, mode: Mode, rules: &mut Vec<ColumnRule>) -> Changes {
    if mode == Mode::Insert {
        for item in ["key", "version", "pick_by", "update_columns", "update_when", "delete_when"]
            .iter()
            .filter_map(|key| section.get(key))
        {
            item.error(
                format!("`{}` has no meaning under `mode: insert`", item.name),
                "set `mode` to `upsert` or `update`",
            );
        }
    }
    let entries = |item: Option<&Item<'_>>| item.is_some_and(Item::is_map);
    let mut computed = Vec::new();
    if entries(section.get("columns")) {
        for (column, item) in section.read("columns", Item::entries).unwrap_or_default() {
            let Some(sql) = column_expression(&item) else { continue };
            item.section(&["sql"]);
            computed.extend(sql.text().map(|sql| (column.to_owned(), sql)));
        }
    }
    let fill = section.read("fill", |item| match item.word()? {
        Fill::Inputs | Fill::Defaults
            if !rules.is_empty() || section.get("evolve").is_some() || section.get("inputs").is_none() =>
        {
            item.fault(
                "with this `fill`, records reach the table only through `inputs`",
                "declare `inputs`, write each of `columns` as `{sql: ...}`, and leave out `evolve`",
            )
        }
        fill => Some(fill),
    });
    let mut inputs = Vec::new();
    for (name, item) in section.read("inputs", Item::entries).unwrap_or_default() {
        let declared = if item.is_map() {
            rules.extend(column_rule(name, &item, &["type"]));
            let declared = item.entries().into_iter().flatten().find(|(key, _)| *key == "type");
            declared
                .map(|(_, declared)| declared)
                .or_else(|| item.fault(format!("`{}` has no `type`", item.name), "add it, as in `type: numeric`"))
        } else {
            Some(item)
        };
        inputs.extend(declared.as_ref().and_then(Item::text).map(|declared| (name.to_owned(), declared)));
    }
    Changes {
        mode,
        key: section.read("key", names).unwrap_or_default(),
        version: section.read("version", Item::text),
        pick_by: section.read("pick_by", names).unwrap_or_default(),
        fill: fill.unwrap_or_default(),
        update_columns: section.read("update_columns", names),
        update_when: section.read("update_when", Item::text),
        delete_when: section.read("delete_when", Item::text),
        filter: section.read("where", Item::text),
        computed,
        inputs,
    }
}

fn needs_fields(item: &Item<'_>, format: Option<Format>) {
    if let Some(format) = format.filter(|format| !format.has_fields()) {
        item.error(format!("`{}` needs fields, but `format: {format}` has none", item.name), "use another `format`");
    }
}

fn evolve(item: &Item<'_>, format: Option<Format>) -> Option<usize> {
    let most = if item.is_map() {
        item.section(&["max_columns"])?.require("max_columns", "500")?.count(1, 1500)?
    } else {
        item.flag()?.then_some(DEFAULT_MAX_COLUMNS)?
    };
    needs_fields(item, format);
    Some(most)
}

fn debezium(item: &Item<'_>, format: Option<Format>) -> Option<Debezium> {
    needs_fields(item, format);
    let mut settings = Debezium::default();
    let kinds = [("debezium", ())];
    if item.is_map() {
        let section = item.section(&["kind", "placeholder", "decimals"])?;
        section.require("kind", "debezium")?.one_of(&kinds)?;
        settings.placeholder = section.read("placeholder", Item::text).unwrap_or(settings.placeholder);
        settings.has_base64_decimals =
            section.read("decimals", |mode| mode.one_of(&[("precise", true), ("string", false), ("double", false)]));
    } else {
        item.one_of(&kinds)?;
    }
    Some(settings)
}
