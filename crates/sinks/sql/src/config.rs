//! The keys of a table sink: its targets, how rows change them, and hooks.

use offtake_config::sink_keys::Syntax::{Either, Flag, Keys, List, Map, Text};
use offtake_config::sink_keys::{
    self, AnyKey, COLUMN_KEYS, COLUMN_OPTIONS, COLUMN_SOURCE, Count, Custom, Defaulted, FILTER,
    FLAG, Formats, Item, KIND, Key, KeyGroup, KeySet, NAMES, Required, Section, TEXT, TIME,
    ValueType, Words, column_rule, on_tombstone_without_deletes, read_columns, table_name,
};
use offtake_core::{
    ColumnRule, Debezium, Decoding, Format, Keyword, OnTombstone, OnUnknownField, RowSettings,
    TopicSelection,
};

use crate::settings::{Changes, Fill, Hooks, Mode, TableSettings, TargetSettings};

const DEFAULT_MAX_COLUMNS: usize = 500;
const MAX_TARGETS: usize = 64;

const SQL: Custom<String> = Custom::text("SQL", |item| item.text());
const SQL_TYPE: Custom<String> = Custom::text("SQL type", |item| item.text());
const STATEMENTS: Custom<Vec<String>> = Custom {
    syntax: List(&SQL),
    read: |hook| hook.list().iter().map(Item::text).collect(),
};

/// Only PostgreSQL has these two.
pub(crate) const DIALECT: Defaulted<DialectChoice> = Key::defaulted(
    "dialect",
    &Words(&[
        ("auto", DialectChoice::Auto),
        ("postgres", DialectChoice::Postgres),
        ("greenplum", DialectChoice::Greenplum),
        ("cloudberry", DialectChoice::Greenplum),
    ]),
    "auto",
    "Whether to write as to [Greenplum](greenplum.md). `auto` goes by what the server is.",
);
pub(crate) const WORK_SCHEMA: Key<String> = Key::optional(
    "work_schema",
    &TEXT,
    "the first of the search path and the table's schema that has them, or allows creating them",
    "The schema of [Offtake's own tables](tables.md#offtakes-own-tables).",
);

pub(crate) const HOOK_KEYS: KeyGroup = &[&BEFORE, &AFTER_BATCH, &AFTER_BATCH_EVERY, &AFTER];
const BEFORE: Key<Vec<String>> = Key::optional(
    "before",
    &STATEMENTS,
    "none",
    "A [hook](upserts.md#hooks) that runs once in each process, when it first owns partitions and \
     before it looks at the table.",
);
const AFTER_BATCH: Key<Vec<String>> = Key::optional(
    "after_batch",
    &STATEMENTS,
    "none",
    "A hook that runs last in the transaction of each batch that has rows. It must not end that \
     transaction.",
);
const AFTER_BATCH_EVERY: Defaulted<usize> = Key::defaulted(
    "after_batch_every",
    &Count {
        min: 1,
        max: 1_000_000_000,
    },
    "1",
    "With N, `after_batch` runs in each Nth batch.",
);
const AFTER: Key<Vec<String>> = Key::optional(
    "after",
    &STATEMENTS,
    "none",
    "A hook that runs when a process that got as far as `before` ends, unless it is killed. It is \
     tried once.",
);

/// These stand only in the sink itself.
pub(crate) const ALL_TARGETS_KEYS: KeyGroup = &[&TABLES, &ON_BAD_LINE];
const TABLES: Key = Key::optional(
    "tables",
    &List(&Keys(&TABLE_ENTRY_KEYS)),
    "none",
    "In place of `table` and its keys: [several tables](upserts.md#several-tables), each of which \
     gets every record.",
);
const ON_BAD_LINE: Defaulted<bool> = Key::defaulted(
    "on_bad_line",
    &Words(&[("reject-record", false), ("reject-line", true)]),
    "reject-record",
    "Whether a [bad line](tables.md#bad-lines) of a CSV or `jsonl` value rejects its whole \
     record, or only itself.",
);

/// Those of one target, which stand in the sink itself or in each entry of `tables`.
pub(crate) const TARGET_KEYS: KeyGroup = &[
    &TABLE,
    &MODE,
    &COLUMNS,
    &ON_UNKNOWN_FIELD,
    &ON_TOMBSTONE,
    &KEY,
    &VERSION,
    &PICK_BY,
    &FILL,
    &UPDATE_COLUMNS,
    &UPDATE_WHEN,
    &DELETE_WHEN,
    &WHERE,
    &INPUTS,
    &EVOLVE,
    &CDC,
];
/// Those of them that other sinks have too, though with other values and defaults. Messages list
/// them first.
pub(crate) const TABLE_ROW_KEYS: KeyGroup = &[&COLUMNS, &ON_UNKNOWN_FIELD, &ON_TOMBSTONE];
/// Those of them that `mode: insert` has no use for.
const UPDATE_KEYS: KeyGroup = &[
    &KEY,
    &VERSION,
    &PICK_BY,
    &UPDATE_COLUMNS,
    &UPDATE_WHEN,
    &DELETE_WHEN,
];
const TABLE_ENTRY_KEYS: KeySet = KeySet {
    id: "target",
    title: "Entry of tables",
    keys: &[TARGET_KEYS],
};

const TABLE: Required = Key::required(
    "table",
    &Text("`table` or `schema.table`"),
    "orders",
    "The [table](tables.md) to write to. It may hold `{topic}` and a pattern's captures, as `{1}`.",
)
.unless("the sink has `tables`");
const MODE: Defaulted<Mode> = Key::defaulted(
    "mode",
    &Words(Mode::KEYWORDS),
    "insert",
    "`upsert` updates the row with the record's key, or inserts one. `update` never inserts. With \
     `cdc` the default is `upsert`.",
);
const COLUMNS: Key = Key::optional(
    sink_keys::COLUMNS.name,
    &Either(&[
        &List(&Text("name")),
        &Map(&Either(&[
            &COLUMN_SOURCE,
            &Keys(&COLUMN_KEYS),
            &Keys(&COMPUTED_KEYS),
        ])),
    ]),
    "each from the field of its name",
    "How the [columns](tables.md#columns) that it names are filled.",
);
const ON_UNKNOWN_FIELD: Defaulted<OnUnknownField> = sink_keys::ON_UNKNOWN_FIELD.described(
    "For a field that has no column. `warn` counts it and warns once, and `reject` makes the \
     record a bad one. In an entry of `tables` the default is `ignore`.",
);
const ON_TOMBSTONE: Defaulted<OnTombstone> = sink_keys::ON_TOMBSTONE.described(
    "For a record without a value. `skip` counts it and passes over it, and `reject` makes it a \
     bad record. `delete` deletes the row that its key names; it needs `upsert` or `update`, and \
     is the default there.",
);
const KEY: Key<Vec<String>> = Key::optional(
    "key",
    &NAMES,
    "the primary key",
    "The columns that identify a row. They need no unique index, but without any index each batch \
     scans the table.",
);
const VERSION: Key<String> = Key::optional(
    "version",
    &TEXT,
    "none",
    "A column. A record whose version is below the stored one changes nothing. Equal versions \
     apply in order.",
);
const PICK_BY: Key<Vec<String>> = Key::optional(
    "pick_by",
    &NAMES,
    "none",
    "Columns. Of one batch's records for a key, only the greatest in these counts. Unlike \
     `version`, it ignores the stored row.",
);
const FILL: Defaulted<Fill> = Key::defaulted(
    "fill",
    &Words(Fill::KEYWORDS),
    "fields",
    "What the columns without `sql` get: the fields of their names, the inputs of their names, or \
     their defaults.",
);
const UPDATE_COLUMNS: Key<Vec<String>> = Key::optional(
    "update_columns",
    &NAMES,
    "all",
    "The columns that an update may set. An insert sets all, and `version` is always set.",
);
const UPDATE_WHEN: Key<String> = Key::optional(
    "update_when",
    &SQL,
    "always",
    "A condition on the stored row `old` and the record `new`, such as `new.price < old.price`.",
);
const DELETE_WHEN: Key<String> = Key::optional(
    "delete_when",
    &SQL,
    "never",
    "A condition on the record. If it is true, the record deletes its row.",
);
const WHERE: Key<String> = Key::optional(
    "where",
    &SQL,
    "every record passes",
    "A [condition](upserts.md#sql-columns-and-filters) on the record. Those for which it is not \
     true are dropped.",
);
const INPUTS: Key = Key::optional(
    "inputs",
    &Map(&Either(&[&SQL_TYPE, &Keys(&INPUT_KEYS)])),
    "none",
    "Fields that [SQL can use](upserts.md#sql-columns-and-filters) though they have no column, \
     each with its type.",
);
const EVOLVE: Key = Key::optional(
    "evolve",
    &Either(&[&Flag, &Keys(&EVOLVE_KEYS)]),
    "`false`",
    "Whether a field that has no column [gets one](upserts.md#new-columns).",
);
const CDC: Key = Key::optional(
    "cdc",
    &Either(&[&CDC_KINDS, &Keys(&CDC_KEYS)]),
    "none",
    "Reads records as [change events](upserts.md#debezium), and keeps the table in step with \
     their source.",
);

const COMPUTED_KEYS: KeySet = KeySet {
    id: "computed_column",
    title: "Computed column",
    keys: &[&[&EXPRESSION]],
};
const EXPRESSION: Required<String> = Key::required(
    "sql",
    &SQL,
    "price * qty",
    "An [expression](upserts.md#sql-columns-and-filters) on mapped columns and `inputs`, which \
     the database evaluates.",
);

const INPUT_KEYS: KeySet = KeySet {
    id: "input",
    title: "Input",
    keys: &[COLUMN_OPTIONS, &[&INPUT_TYPE]],
};
const INPUT_TYPE: Required<String> = Key::required(
    "type",
    &SQL_TYPE,
    "numeric",
    "The type that the value has in expressions.",
);

const EVOLVE_KEYS: KeySet = KeySet {
    id: "evolve",
    title: "Evolve",
    keys: &[&[&MAX_COLUMNS]],
};
const MAX_COLUMNS: Required<usize> = Key::required(
    "max_columns",
    &Count { min: 1, max: 1500 },
    "500",
    "Once the table has this many columns, `on_unknown_field` covers further fields.",
);

const CDC_KINDS: Words<()> = Words(&[("debezium", ())]);
const CDC_KEYS: KeySet = KeySet {
    id: "cdc",
    title: "Change events",
    keys: &[&[&CDC_KIND, &PLACEHOLDER, &DECIMALS]],
};
const CDC_KIND: Required<()> = Key::required(
    KIND,
    &CDC_KINDS,
    "debezium",
    "The tool that wrote the events.",
);
const PLACEHOLDER: Key<String> = Key::optional(
    "placeholder",
    &TEXT,
    "Debezium's own",
    "The text that stands for a large value that has not changed.",
);
const DECIMALS: Key<bool> = Key::optional(
    "decimals",
    &Words(&[("precise", true), ("string", false), ("double", false)]),
    "told from each value",
    "The connector's `decimal.handling.mode`. It settles text such as `\"1234\"`, which is both \
     digits and base64.",
);

#[derive(Clone, Copy)]
pub(crate) enum DialectChoice {
    Auto,
    Postgres,
    Greenplum,
}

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
    let targets = match sink.get(&TABLES) {
        None => vec![target(
            sink,
            formats,
            topics,
            sink.value(&ON_UNKNOWN_FIELD),
        )?],
        Some(list) => several(sink, list, formats, topics)?,
    };
    let rejects_lines = sink.value_with(&ON_BAD_LINE, |item| rejects_lines(item, sink, formats));
    Some(TableSettings {
        targets,
        hooks,
        is_greenplum,
        work_schema: sink.read(&WORK_SCHEMA),
        rejects_lines,
    })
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
    let debezium = section.read_with(&CDC, |item| debezium(item, formats.value));
    let mode = mode(section, debezium.as_ref());
    let computed_by: &dyn AnyKey = &EXPRESSION;
    let mut rules = section
        .read_with(&COLUMNS, |item| {
            read_columns(item, formats.value, Some(computed_by))
        })
        .unwrap_or_default();
    let changes = changes(section, mode, &mut rules);
    let on_tombstone = if mode == Mode::Insert {
        section.value_with(&ON_TOMBSTONE, on_tombstone_without_deletes)
    } else {
        section.read(&ON_TOMBSTONE).unwrap_or(OnTombstone::Delete)
    };
    let rows = RowSettings {
        format: formats.value.or(debezium.as_ref().map(|_| Format::Json)),
        decoding: Decoding {
            debezium,
            ..formats.decoding.clone()
        },
        columns: rules,
        on_unknown_field,
        on_tombstone,
    };
    let max_columns = section.read_with(&EVOLVE, |item| evolve(item, formats.value));
    Some(TargetSettings {
        name: table_name(section.require(&TABLE)?, topics)?,
        rows,
        changes,
        max_columns,
    })
}

fn mode(section: &Section<'_>, debezium: Option<&Debezium>) -> Mode {
    let Some(item) = section.get(&MODE) else {
        return if debezium.is_some() {
            Mode::Upsert
        } else {
            section.value(&MODE)
        };
    };
    match MODE.read(item) {
        Some(Mode::Insert) if debezium.is_some() => {
            item.error(
                "`cdc` keeps a table in step, which `mode: insert` cannot",
                "remove `mode`, or to keep each event remove `cdc`",
            );
            Mode::Upsert
        }
        Some(mode) => mode,
        // After an error, this is the mode under which no other key is called wrong.
        None => Mode::Upsert,
    }
}

/// Adds the rules of `inputs` to `rules`.
fn changes(section: &Section<'_>, mode: Mode, rules: &mut Vec<ColumnRule>) -> Changes {
    if mode == Mode::Insert {
        for item in UPDATE_KEYS.iter().filter_map(|&key| section.get(key)) {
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
            rules.extend(column_rule(name, &item, &INPUT_KEYS));
        }
        if let Some(sql_type) = input_type(&item) {
            inputs.push((name.to_owned(), sql_type));
        }
    }
    Changes {
        mode,
        key: section.read(&KEY).unwrap_or_default(),
        version: section.read(&VERSION),
        pick_by: section.read(&PICK_BY).unwrap_or_default(),
        fill,
        update_columns: section.read(&UPDATE_COLUMNS),
        update_when: section.read(&UPDATE_WHEN),
        delete_when: section.read(&DELETE_WHEN),
        filter: section.read(&WHERE),
        computed,
        inputs,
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

fn evolve(item: &Item<'_>, format: Option<Format>) -> Option<usize> {
    let max_columns = if item.is_map() {
        item.section(&EVOLVE_KEYS)?.read_required(&MAX_COLUMNS)?
    } else {
        FLAG.read(item)?.then_some(DEFAULT_MAX_COLUMNS)?
    };
    needs_fields(item, format);
    Some(max_columns)
}

fn debezium(item: &Item<'_>, format: Option<Format>) -> Option<Debezium> {
    needs_fields(item, format);
    let default = Debezium::default();
    if !item.is_map() {
        CDC_KIND.read(item)?;
        return Some(default);
    }
    let section = item.section(&CDC_KEYS)?;
    section.read_required(&CDC_KIND)?;
    Some(Debezium {
        placeholder: section.read(&PLACEHOLDER).unwrap_or(default.placeholder),
        has_base64_decimals: section.read(&DECIMALS),
    })
}
