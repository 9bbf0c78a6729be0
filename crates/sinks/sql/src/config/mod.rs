//! Reads a table sink's keys: its targets, how rows change them, and hooks.

mod keys;

use offtake_config::cdc::{self, CDC, Cdc};
use offtake_config::sink_keys::{
    self, AnyKey, FILTER, Formats, Item, RowContext, Section, TIME, check_source, column_rule,
    on_tombstone_without_deletes, read_columns, table_name,
};
use offtake_core::{
    ColumnRule, ColumnSource, Decoding, Format, OnTombstone, OnUnknownField, RowSettings, Step,
    TableName, TopicName, TopicSelection, Variable,
};

pub(crate) use self::keys::*;
use crate::settings::{
    Changes, DELETED_AT, Fill, Hooks, Mode, OnDuplicate, PartitionSettings, Spelling,
    TableSettings, TargetSettings, TopicDots,
};

const MAX_TARGETS: usize = 64;

pub(crate) fn read(
    sink: &Section<'_>,
    formats: &Formats,
    topics: &TopicSelection,
) -> Option<TableSettings> {
    let hooks = Hooks {
        before: sink.read(&BEFORE).unwrap_or_default(),
        after_batch: sink.read(&AFTER_BATCH).unwrap_or_default(),
        after: sink.read(&AFTER).unwrap_or_default(),
        batches_between: sink.value(&AFTER_BATCH_EVERY) - 1,
    };
    let is_greenplum = match sink.value(&DIALECT) {
        DialectChoice::Auto => None,
        DialectChoice::Postgres => Some(false),
        DialectChoice::Greenplum => Some(true),
    };
    let mut targets = match sink.get(&TABLES) {
        None => vec![target(
            sink,
            formats,
            topics,
            sink.value(&ON_UNKNOWN_FIELD),
        )?],
        Some(list) => several(sink, list, formats, topics)?,
    };
    if let Some(map) = sink.get(&OVERRIDES) {
        targets.extend(overrides(sink, map, formats, topics)?);
    }
    let rejects_lines = sink.value_with(&ON_BAD_LINE, |item| rejects_lines(item, sink, formats));
    Some(TableSettings {
        targets,
        hooks,
        is_greenplum,
        work_schema: sink.read(&WORK_SCHEMA),
        rejects_lines,
        has_replica_role: sink.value(&REPLICA_ROLE),
    })
}

fn overrides<'a>(
    sink: &Section<'a>,
    map: &Item<'a>,
    formats: &Formats,
    topics: &TopicSelection,
) -> Option<Vec<TargetSettings>> {
    if sink.has(&TABLES) {
        return map.fail(
            "`overrides` cannot stand beside `tables`",
            "move the topics that differ to a pipeline of their own",
        );
    }
    let entry = |(topic, item): (&str, Item<'a>)| {
        let name = match TopicName::parse(topic) {
            Ok(TopicName::Exact(_)) if !topics.has_topic(topic) && !topics.entries.is_empty() => {
                item.fail(
                    format!(
                        "`{}` is for a topic that the pipeline does not read",
                        item.name
                    ),
                    "write the topic's whole name, or a pattern",
                )
            }
            Ok(name) => Some(name),
            Err(_) => item.fail(
                format!(
                    "`{}` names neither a topic nor a valid regular expression",
                    item.name
                ),
                "a pattern looks like `logs-.*`",
            ),
        };
        let section = item.section(&OVERRIDE_KEYS)?.over(sink);
        let settings = target(&section, formats, topics, section.value(&ON_UNKNOWN_FIELD))?;
        Some(TargetSettings {
            only_for: Some(name?),
            ..settings
        })
    };
    // All are read before any is missed, so that the errors of each are found.
    let targets: Vec<_> = map.entries()?.into_iter().map(entry).collect();
    targets.into_iter().collect()
}

fn rejects_lines(item: &Item<'_>, sink: &Section<'_>, formats: &Formats) -> Option<bool> {
    let rejects_lines = ON_BAD_LINE.read(item)?;
    let has_lines = matches!(formats.value, Some(Format::Csv | Format::JsonLines))
        && !formats.decoding.value.csv.header;
    // Other sinks would lose the good lines, which the dead letter lacks.
    let is_alone = sink.item.name == sink_keys::SINK.name
        && !sink.has(&FILTER)
        && !sink.has(&TIME)
        && !sink.has(&CDC);
    if rejects_lines && !(has_lines && is_alone) {
        return item.fail(
            "`reject-line` needs `format: jsonl` or `csv` without `header`, and one sink without \
             steps, `filter` or `cdc`",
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
    for item in TARGET_KEYS.iter().filter_map(|&key| sink.get(key)) {
        item.error(
            format!("`{}` cannot stand beside `tables`", item.name),
            "move it into each entry that needs it",
        );
    }
    if !(1..=MAX_TARGETS).contains(&list.list().len()) {
        return list.invalid(
            &format!("1 to {MAX_TARGETS} entries"),
            "write it like `[{table: orders}, {table: totals}]`",
        );
    }
    let entry = |item: &Item<'_>| {
        let section = item.section(&TABLE_ENTRY_KEYS)?;
        // A field that one table lacks is mostly another's.
        target(
            &section,
            formats,
            topics,
            section
                .read(&ON_UNKNOWN_FIELD)
                .unwrap_or(OnUnknownField::Ignore),
        )
    };
    // All are read before any is missed, so that the errors of each are found.
    let targets: Vec<_> = list.list().iter().map(entry).collect();
    targets.into_iter().collect()
}

fn target(
    section: &Section<'_>,
    formats: &Formats,
    topics: &TopicSelection,
    on_unknown_field: OnUnknownField,
) -> Option<TargetSettings> {
    let mut cdc = section.read_with(&CDC, |item| {
        needs_fields(item, formats.value);
        cdc::read(item)
    });
    let computed_by = (&EXPRESSION as &dyn AnyKey, &ANY_COLUMN_KEYS);
    let mut rules = section
        .read_with(&COLUMNS, |item| {
            read_columns(item, formats.value, Some(computed_by), context(section))
        })
        .unwrap_or_default();
    let mode = mode(section, cdc.as_mut(), &rules);
    let has_soft_deletes = cdc.as_ref().is_some_and(|cdc| cdc.has_soft_deletes);
    if has_soft_deletes {
        rules.push(ColumnRule {
            source: ColumnSource::DeletionTime,
            ..ColumnRule::by_name(DELETED_AT)
        });
    }
    let changes = Changes {
        has_soft_deletes,
        ..changes(section, mode, &mut rules)
    };
    let on_tombstone = if mode == Mode::Insert {
        section.value_with(&ON_TOMBSTONE, on_tombstone_without_deletes)
    } else {
        section.read(&ON_TOMBSTONE).unwrap_or(OnTombstone::Delete)
    };
    let debezium = cdc.map(|cdc| cdc.debezium);
    let rows = RowSettings {
        format: formats.value.or(debezium.as_ref().map(|_| Format::Json)),
        decoding: Decoding {
            debezium,
            ..formats.decoding.clone()
        },
        excluded: section
            .read_with(&EXCLUDE, |item| excluded(item, formats.value, &rules))
            .unwrap_or_default(),
        included: section
            .read_with(&INCLUDE, |item| {
                needs_fields(item, formats.value);
                INCLUDE.read(item)
            })
            .unwrap_or_default(),
        renames: Vec::new(),
        explode: section.read_with(&EXPLODE, |item| explode(item, section, formats.value)),
        columns: rules,
        on_unknown_field,
        on_tombstone,
    };
    let renames = section.read_with(&RENAME, |item| renames(item, section, formats.value));
    let rows = rows.with_renames(renames.unwrap_or_default());
    let (max_columns, widens) = section
        .read_with(&EVOLVE, |item| evolve(item, formats.value))
        .unzip();
    let name = name(section, formats, topics)?;
    only_with(
        section,
        &MAX_TABLES,
        name.has_fields(),
        "a field in `table`",
    );
    let period = section.read(&CREATE_PARTITIONS);
    only_with(
        section,
        &MAX_PARTITIONS,
        section.has(&CREATE_PARTITIONS),
        "`create_partitions`",
    );
    let dots = section.value(&TOPIC_DOTS);
    only_with(
        section,
        &TOPIC_DOTS,
        dots != TopicDots::Schema || !name.has_fields(),
        "`keep` or `underscore` where `table` has a field",
    );
    only_with(
        section,
        &PRIMARY_KEY,
        mode == Mode::Insert && !section.has(&KEY),
        "`mode: insert`, in place of `key`",
    );
    let insert_key = section.read(&PRIMARY_KEY);
    Some(TargetSettings {
        name,
        spelling: Spelling {
            is_lower_case: section.value(&LOWER_CASE),
            dots,
        },
        creates: section.value(&CREATE),
        insert_key: insert_key.map(|names| if names == ["$key"] { Vec::new() } else { names }),
        prefers_key: section.value(&PREFER_KEY),
        counts_times: section.value(&TIMES_AS_COUNTS),
        max_tables: section.value(&MAX_TABLES),
        chosen: Vec::new(),
        partitions: period.map(|period| PartitionSettings {
            period,
            max: section.value(&MAX_PARTITIONS),
        }),
        rows,
        changes,
        max_columns,
        widens: widens.unwrap_or(false),
        unwidened: Vec::new(),
        on_rounding: section.value(&ON_ROUNDING),
        only_for: None,
    })
}

fn context(section: &Section<'_>) -> RowContext {
    RowContext {
        has_events: section.has(&CDC),
        has_types: false,
        has_elements: section.has(&EXPLODE),
    }
}

/// Reports `key` unless it `has_meaning`.
fn only_with(section: &Section<'_>, key: &dyn AnyKey, has_meaning: bool, needed: &str) {
    // An entry of `overrides` inherits keys that it may have no use for.
    let own = section
        .get(key)
        .filter(|item| item.name.starts_with(&section.item.name));
    if let Some(item) = own.filter(|_| !has_meaning) {
        item.error(
            format!("`{}` goes only with {needed}", item.name),
            "remove it",
        );
    }
}

fn name(section: &Section<'_>, formats: &Formats, topics: &TopicSelection) -> Option<TableName> {
    let item = section.require(&TABLE)?;
    let (name, csv) = (table_name(item, topics)?, &formats.decoding.value.csv);
    if name.has_fields() {
        needs_fields(item, formats.value);
        if formats.value == Some(Format::Csv) && !csv.header && csv.fields.is_empty() {
            item.error(
                format!(
                    "`{}` has a field, but nothing names those of the CSV",
                    item.name
                ),
                "set `header` or `fields` under `format`",
            );
        }
    }
    Some(name)
}

fn explode(item: &Item<'_>, section: &Section<'_>, format: Option<Format>) -> Option<Vec<Step>> {
    needs_fields(item, format);
    if section.has(&CDC) {
        return item.fail(
            "`explode` cannot go with `cdc`",
            "mirror the table, and take its lists apart in a view",
        );
    }
    EXPLODE.read(item)
}

fn renames(
    item: &Item<'_>,
    section: &Section<'_>,
    format: Option<Format>,
) -> Option<Vec<(String, String)>> {
    needs_fields(item, format);
    if section.has(&EXPLODE) || format == Some(Format::Csv) {
        return item.fail(
            format!("`{}` cannot go with `explode` or CSV", item.name),
            "fill each column from its field, as in `columns: {new: .old}`",
        );
    }
    RENAME.read(item)
}

/// Has `cdc` keep a history if the mode is `insert`.
fn mode(section: &Section<'_>, cdc: Option<&mut Cdc>, rules: &[ColumnRule]) -> Mode {
    let Some(item) = section.get(&MODE) else {
        return if cdc.is_some() {
            Mode::Upsert
        } else {
            section.value(&MODE)
        };
    };
    // After an error, `upsert` is the mode under which no other key is called wrong.
    let mode = MODE.read(item).unwrap_or(Mode::Upsert);
    let Some(cdc) = cdc.filter(|_| mode == Mode::Insert) else {
        return mode;
    };
    // With no deletes among them, the rows need nothing that says what they are.
    if !cdc.debezium.skips_deletes
        && !rules
            .iter()
            .any(|rule| matches!(rule.source, ColumnSource::Event(_)))
    {
        item.error(
            "`cdc` keeps a table in step, which `mode: insert` cannot",
            "remove `mode`, or to keep a history say what each row is, as in `columns: {op: $event.op}`",
        );
        return Mode::Upsert;
    }
    cdc.keep_history(item);
    mode
}

fn excluded(list: &Item<'_>, format: Option<Format>, rules: &[ColumnRule]) -> Option<Vec<String>> {
    needs_fields(list, format);
    let has_whole_row = |rule: &&ColumnRule| match &rule.source {
        ColumnSource::Variable(variable) => *variable == Variable::Value,
        ColumnSource::Record(steps) => steps.is_empty(),
        ColumnSource::Event(steps) => match &steps[..] {
            [Step::Field(name)] => name == "before" || name == "after",
            steps => steps.is_empty(),
        },
        _ => false,
    };
    if let Some(rule) = rules.iter().find(has_whole_row) {
        return list.fail(
            format!("`{}` would still store the excluded fields", rule.source),
            "take the fields as `.`, which leaves them out, or remove them with a `jq` step",
        );
    }
    let name = |name: String| match offtake_config::parse_path(&name).as_deref() {
        None => Some(name),
        Some([Step::Field(name)]) => Some(name.clone()),
        Some(_) => list.fail(
            format!("`{}` names only fields at the top of a record", list.name),
            "remove one further down with a step, as in `jq: del(.user.ssn)`",
        ),
    };
    EXCLUDE.read(list)?.into_iter().map(name).collect()
}

/// Adds the rules of `inputs` to `rules`.
fn changes(section: &Section<'_>, mode: Mode, rules: &mut Vec<ColumnRule>) -> Changes {
    let on_duplicate = match mode {
        Mode::Insert => section.value(&ON_DUPLICATE),
        _ => OnDuplicate::Refuse,
    };
    let is_skipping = section.read(&ON_DUPLICATE) == Some(OnDuplicate::Skip);
    only_with(
        section,
        &ON_DUPLICATE,
        mode == Mode::Insert || !is_skipping,
        "`mode: insert`",
    );
    only_with(section, &PARENT_KEY, section.has(&EXPLODE), "`explode`");
    if let Some(item) = section.get(&PICK_BY)
        && section.has(&EXPLODE)
        && section.read(&PARENT_KEY).is_none_or(|key| !key.is_empty())
    {
        item.error(
            "`pick_by` cannot rank the rows that an exploded record no longer has",
            "use `version`, or keep those rows with `parent_key: []`",
        );
    }
    if mode == Mode::Insert {
        let key: &[&dyn AnyKey] = if is_skipping { &[] } else { &[&KEY] };
        for item in key
            .iter()
            .chain(UPDATE_KEYS)
            .filter_map(|&key| section.get(key))
        {
            item.error(
                format!("`{}` has no meaning under `mode: insert`", item.name),
                "set `mode` to `upsert` or `update`",
            );
        }
    }
    let computed = computed_columns(section);
    let fill = section.value_with(&FILL, |item| match FILL.read(item)? {
        Fill::Inputs | Fill::Defaults
            if !rules.is_empty() || section.has(&EVOLVE) || !section.has(&INPUTS) =>
        {
            item.fail(
                "with this `fill`, records reach the table only through `inputs`",
                "declare `inputs`, write each of `columns` as `{sql: ...}`, and leave out `evolve`",
            )
        }
        fill => Some(fill),
    });
    let mut inputs = Vec::new();
    for (name, item) in section
        .read_with(&INPUTS, Item::entries)
        .unwrap_or_default()
    {
        if item.is_map() {
            let rule = column_rule(name, &item, &INPUT_KEYS);
            rules.extend(rule.inspect(|rule| check_source(rule, &item, context(section))));
        }
        if let Some(sql_type) = input_type(&item) {
            inputs.push((name.to_owned(), sql_type));
        }
    }
    Changes {
        mode,
        key: section.read(&KEY).unwrap_or_default(),
        on_duplicate,
        explodes: mode != Mode::Insert && section.has(&EXPLODE),
        parent_key: section.read(&PARENT_KEY).filter(|_| section.has(&EXPLODE)),
        version: section.read(&VERSION),
        pick_by: section.read(&PICK_BY).unwrap_or_default(),
        fill,
        update_columns: section.read(&UPDATE_COLUMNS),
        update_when: section.read(&UPDATE_WHEN),
        delete_when: section.read(&DELETE_WHEN),
        filter: section.read(&WHERE),
        computed,
        inputs,
        ..Changes::default()
    }
}

/// Each with its expression.
fn computed_columns(section: &Section<'_>) -> Vec<(String, String)> {
    let columns = section
        .get(&COLUMNS)
        .filter(|columns| columns.is_map())
        .and_then(Item::entries);
    let mut computed = Vec::new();
    for (column, item) in columns.unwrap_or_default() {
        let Some(expression) = item.peek(&EXPRESSION) else {
            continue;
        };
        // Reports any other key.
        item.section(&COMPUTED_KEYS);
        if let Some(sql) = EXPRESSION.read(&expression) {
            computed.push((column.to_owned(), sql));
        }
    }
    computed
}

fn input_type(input: &Item<'_>) -> Option<String> {
    if input.is_map() {
        INPUT_TYPE.read(&input.peek_required(&INPUT_TYPE)?)
    } else {
        INPUT_TYPE.read(input)
    }
}

fn needs_fields(item: &Item<'_>, format: Option<Format>) {
    if let Some(format) = format.filter(|format| !format.has_fields()) {
        item.error(
            format!(
                "`{}` needs fields, but `format: {format}` has none",
                item.name
            ),
            "use another `format`",
        );
    }
}

/// The most columns, and whether they are widened.
fn evolve(item: &Item<'_>, format: Option<Format>) -> Option<(usize, bool)> {
    let section = item.flag_or_section(&EVOLVE_KEYS)?;
    needs_fields(item, format);
    Some((section.value(&MAX_COLUMNS), section.value(&WIDEN)))
}
