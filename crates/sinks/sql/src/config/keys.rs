//! The keys of a table sink, as the reference and the JSON Schema describe them.

use offtake_config::cdc::CDC;
use offtake_config::sink_keys::Syntax::{Either, Flag, Keys, List, Map, Text};
use offtake_config::sink_keys::{
    self, COLUMN_KEYS, COLUMN_OPTIONS, COLUMN_SOURCE, Count, Custom, Defaulted, FIELD_PATH, FLAG,
    Item, Key, KeyGroup, KeySet, NAMES, RENAMES, Required, TEXT, Words,
};
use offtake_core::{Keyword, OnRounding, OnTombstone, OnUnknownField, Step};

use crate::settings::{Fill, Mode, OnDuplicate, Period, TopicDots};

pub(super) const SQL: Custom<String> = Custom::text("SQL", |item| item.text());
pub(super) const SQL_TYPE: Custom<String> = Custom::text("SQL type", |item| item.text());
pub(super) const STATEMENTS: Custom<Vec<String>> = Custom {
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
pub(super) const BEFORE: Key<Vec<String>> = Key::optional(
    "before",
    &STATEMENTS,
    "none",
    "A [hook](upserts.md#hooks) that runs once in each process, when it first owns partitions and \
     before it looks at the table.",
);
pub(super) const AFTER_BATCH: Key<Vec<String>> = Key::optional(
    "after_batch",
    &STATEMENTS,
    "none",
    "A hook that runs last in the transaction of each batch that has rows. It must not end that \
     transaction.",
);
pub(super) const AFTER_BATCH_EVERY: Defaulted<usize> = Key::defaulted(
    "after_batch_every",
    &Count {
        min: 1,
        max: 1_000_000_000,
    },
    "1",
    "With N, `after_batch` runs in each Nth batch.",
);
pub(super) const AFTER: Key<Vec<String>> = Key::optional(
    "after",
    &STATEMENTS,
    "none",
    "A hook that runs when a process that got as far as `before` ends, unless it is killed. It is \
     tried once.",
);

/// These stand only in the sink itself.
pub(crate) const ALL_TARGETS_KEYS: KeyGroup = &[&TABLES, &OVERRIDES, &ON_BAD_LINE, &REPLICA_ROLE];
pub(super) const TABLES: Key = Key::optional(
    "tables",
    &List(&Keys(&TABLE_ENTRY_KEYS)),
    "none",
    "In place of `table` and its keys: [several tables](upserts.md#several-tables), each of which \
     gets every record.",
);
pub(super) const OVERRIDES: Key = Key::optional(
    "overrides",
    &Map(&Keys(&OVERRIDE_KEYS)),
    "none",
    "By a topic's name or a pattern, [keys that replace the sink's own](upserts.md#overrides) for \
     those topics.",
);
pub(super) const REPLICA_ROLE: Defaulted<bool> = Key::defaulted(
    "replica_role",
    &FLAG,
    "false",
    "Writes as logical replication does, so [foreign keys](debezium.md#foreign-keys) are not \
     checked. PostgreSQL then fires no ordinary trigger either.",
);
pub(super) const ON_BAD_LINE: Defaulted<bool> = Key::defaulted(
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
    &RENAME,
    &INCLUDE,
    &EXCLUDE,
    &CREATE,
    &PRIMARY_KEY,
    &PREFER_KEY,
    &LOWER_CASE,
    &TOPIC_DOTS,
    &TIMES_AS_COUNTS,
    &EVOLVE,
    &ON_ROUNDING,
    &ON_DUPLICATE,
    &EXPLODE,
    &PARENT_KEY,
    &MAX_TABLES,
    &CREATE_PARTITIONS,
    &MAX_PARTITIONS,
    &CDC,
];
/// Those of them that other sinks have too, though with other values and defaults. Messages list
/// them first.
pub(crate) const TABLE_ROW_KEYS: KeyGroup = &[&COLUMNS, &ON_UNKNOWN_FIELD, &ON_TOMBSTONE];
/// Those of them that `mode: insert` has no use for.
pub(super) const UPDATE_KEYS: KeyGroup = &[
    &PARENT_KEY,
    &VERSION,
    &PICK_BY,
    &UPDATE_COLUMNS,
    &UPDATE_WHEN,
    &DELETE_WHEN,
];
pub(super) const TABLE_ENTRY_KEYS: KeySet = KeySet {
    id: "target",
    title: "Entry of tables",
    keys: &[TARGET_KEYS],
};

pub(super) const OVERRIDE_KEYS: KeySet = KeySet {
    id: "override",
    title: "Entry of overrides",
    keys: &[&[&OTHER_TABLE], TARGET_KEYS.split_at(1).1],
};

pub(super) const OTHER_TABLE: Key = Key::optional(
    "table",
    &Text("`table` or `schema.table`"),
    "the sink's",
    "The table for these topics. Each of the other keys, too, defaults to the sink's.",
);
pub(super) const TABLE: Required = Key::required(
    "table",
    &Text("`table` or `schema.table`"),
    "orders",
    "The [table](tables.md) to write to. It may hold `{topic}`, a pattern's captures, as `{1}`, \
     and [fields](tables.md#a-table-for-each-value), as `{.type}`.",
)
.unless("the sink has `tables`");
pub(super) const MODE: Defaulted<Mode> = Key::defaulted(
    "mode",
    &Words(Mode::KEYWORDS),
    "insert",
    "`upsert` updates the row with the record's key, or inserts one. `update` never inserts. With \
     `cdc` the default is `upsert`, and `insert` keeps a [history](debezium.md#a-history).",
);
pub(super) const COLUMNS: Key = Key::optional(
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
pub(super) const ON_UNKNOWN_FIELD: Defaulted<OnUnknownField> = sink_keys::ON_UNKNOWN_FIELD
    .described(
        "For a field that has no column. `warn` counts it and warns once, and `reject` makes the \
     record a bad one. In an entry of `tables` the default is `ignore`.",
    );
pub(super) const ON_TOMBSTONE: Defaulted<OnTombstone> = sink_keys::ON_TOMBSTONE.described(
    "For a record without a value. `skip` counts it and passes over it, and `reject` makes it a \
     bad record. `delete` deletes the row that its key names; it needs `upsert` or `update`, and \
     is the default there.",
);
pub(super) const KEY: Key<Vec<String>> = Key::optional(
    "key",
    &NAMES,
    "the primary key, which a new table takes from the records' keys",
    "The columns that identify a row. They need no unique index, but without any index each batch \
     scans the table. Under `insert` it goes only with `on_duplicate: skip`.",
);
pub(super) const VERSION: Key<String> = Key::optional(
    "version",
    &TEXT,
    "none",
    "A column. A record whose version is below the stored one changes nothing. Equal versions \
     apply in order.",
);
pub(super) const PICK_BY: Key<Vec<String>> = Key::optional(
    "pick_by",
    &NAMES,
    "none",
    "Columns. Of one batch's records for a key, only the greatest in these counts. Unlike \
     `version`, it ignores the stored row.",
);
pub(super) const FILL: Defaulted<Fill> = Key::defaulted(
    "fill",
    &Words(Fill::KEYWORDS),
    "fields",
    "What the columns without `sql` get: the fields of their names, the inputs of their names, or \
     their defaults.",
);
pub(super) const UPDATE_COLUMNS: Key<Vec<String>> = Key::optional(
    "update_columns",
    &NAMES,
    "all",
    "The columns that an update may set. An insert sets all, and `version` is always set.",
);
pub(super) const UPDATE_WHEN: Key<String> = Key::optional(
    "update_when",
    &SQL,
    "always",
    "A condition on the stored row `old` and the record `new`, such as `new.price < old.price`.",
);
pub(super) const DELETE_WHEN: Key<String> = Key::optional(
    "delete_when",
    &SQL,
    "never",
    "A condition on the record. If it is true, the record deletes its row.",
);
pub(super) const WHERE: Key<String> = Key::optional(
    "where",
    &SQL,
    "every record passes",
    "A [condition](upserts.md#sql-columns-and-filters) on the record. Those for which it is not \
     true are dropped.",
);
pub(super) const INPUTS: Key = Key::optional(
    "inputs",
    &Map(&Either(&[&SQL_TYPE, &Keys(&INPUT_KEYS)])),
    "none",
    "Fields that [SQL can use](upserts.md#sql-columns-and-filters) though they have no column, \
     each with its type.",
);
pub(super) const EVOLVE: Key = Key::optional(
    "evolve",
    &Either(&[&Flag, &Keys(&EVOLVE_KEYS)]),
    "`false`",
    "Whether a field that has no column [gets one](upserts.md#new-and-wider-columns).",
);
pub(super) const RENAME: Key<Vec<(String, String)>> = Key::optional(
    "rename",
    &RENAMES,
    "none",
    "New names for fields at the top of a record, as in `{old: new}`. `include` and `exclude` go by \
     the old ones, and all other keys by the new.",
);
pub(super) const INCLUDE: Key<Vec<String>> = Key::optional(
    "include",
    &NAMES,
    "all fields",
    "The only fields that are [stored](tables.md#keeping-values-out).",
);
pub(super) const CREATE: Defaulted<bool> = Key::defaulted(
    "create",
    &FLAG,
    "true",
    "Whether a [missing table](tables.md#a-missing-table) is created. Otherwise it stops the run.",
);
pub(super) const PRIMARY_KEY: Key<Vec<String>> = Key::optional(
    "primary_key",
    &NAMES,
    "none",
    "Under `insert`, that of a new table. The record's key fills those of its columns that the \
     value lacks. `$key` stands for all the fields of that key.",
);
pub(super) const PREFER_KEY: Defaulted<bool> = Key::defaulted(
    "prefer_key",
    &FLAG,
    "false",
    "Whether the record's key fills the key's columns even where the value has fields of their names.",
);
pub(super) const LOWER_CASE: Defaulted<bool> = Key::defaulted(
    "lower_case",
    &FLAG,
    "false",
    "Whether `{topic}`, captures and the names of new columns are put in lower case, as SQL does to \
     a name without quotes.",
);
pub(super) const TOPIC_DOTS: Defaulted<TopicDots> = Key::defaulted(
    "topic_dots",
    &Words(&[
        ("keep", TopicDots::Keep),
        ("underscore", TopicDots::Underscore),
        ("schema", TopicDots::Schema),
    ]),
    "keep",
    "For the dots that `{topic}` or a capture brings into `table`. Under `schema`, the last two \
     parts of the name are the schema and the table.",
);
pub(super) const TIMES_AS_COUNTS: Defaulted<bool> = Key::defaulted(
    "times_as_counts",
    &FLAG,
    "false",
    "Whether an integer column takes a date or a time that has a schema, as days or in that \
     schema's unit.",
);
pub(super) const EXCLUDE: Key<Vec<String>> = Key::optional(
    "exclude",
    &NAMES,
    "none",
    "Fields that are [never stored](tables.md#columns), and never given a column.",
);
pub(super) const ON_ROUNDING: Defaulted<OnRounding> = Key::defaulted(
    "on_rounding",
    &Words(OnRounding::KEYWORDS),
    "warn",
    "For a value that its column [would round](tables.md#rounding). `warn` counts it and warns once \
     for each column, and `reject` makes the record a bad one.",
);
pub(super) const ON_DUPLICATE: Defaulted<OnDuplicate> = Key::defaulted(
    "on_duplicate",
    &Words(&[("refuse", OnDuplicate::Refuse), ("skip", OnDuplicate::Skip)]),
    "refuse",
    "Under `insert`, for a row [whose unique key exists](tables.md#duplicates). `refuse` makes the \
     record a bad one. `skip` counts the row, and keeps the first.",
);
pub(super) const EXPLODE: Key<Vec<Step>> = Key::optional(
    "explode",
    &FIELD_PATH,
    "none",
    "A list that gives [a row for each element](upserts.md#a-row-for-each-element).",
);
pub(super) const PARENT_KEY: Key<Vec<String>> = Key::optional(
    "parent_key",
    &NAMES,
    "the key columns that the record fills, and not its elements",
    "Under `explode`, the key columns that a record's rows share. Its earlier rows are deleted by \
     them, and `[]` keeps those.",
);
pub(super) const MAX_TABLES: Defaulted<usize> = Key::defaulted(
    "max_tables",
    &Count {
        min: 1,
        max: 10_000,
    },
    "100",
    "With a field in `table`: once this many tables have such a name, a record that needs another \
     is a bad one.",
);
pub(super) const CREATE_PARTITIONS: Key<Period> = Key::optional(
    "create_partitions",
    &Words(&[("day", Period::Day), ("month", Period::Month)]),
    "none",
    "For a PostgreSQL table that is partitioned by a range of time, the length of the \
     [partitions that are added](tables.md#partitions) as rows need them.",
);
pub(super) const MAX_PARTITIONS: Defaulted<usize> = Key::defaulted(
    "max_partitions",
    &Count {
        min: 1,
        max: 100_000,
    },
    "1000",
    "Once the table has this many, `create_partitions` adds only those near the present.",
);

/// Those of a mapped and of a computed column together, for errors.
pub(super) const ANY_COLUMN_KEYS: KeySet = KeySet {
    keys: &[COLUMN_OPTIONS, &[&EXPRESSION]],
    ..COLUMN_KEYS
};
pub(super) const COMPUTED_KEYS: KeySet = KeySet {
    id: "computed_column",
    title: "Computed column",
    keys: &[&[&EXPRESSION]],
};
pub(super) const EXPRESSION: Required<String> = Key::required(
    "sql",
    &SQL,
    "price * qty",
    "An [expression](upserts.md#sql-columns-and-filters) on mapped columns and `inputs`, which \
     the database evaluates.",
);

pub(super) const INPUT_KEYS: KeySet = KeySet {
    id: "input",
    title: "Input",
    keys: &[COLUMN_OPTIONS, &[&INPUT_TYPE]],
};
pub(super) const INPUT_TYPE: Required<String> = Key::required(
    "type",
    &SQL_TYPE,
    "numeric",
    "The type that the value has in expressions.",
);

pub(super) const EVOLVE_KEYS: KeySet = KeySet {
    id: "evolve",
    title: "Evolve",
    keys: &[&[&MAX_COLUMNS, &WIDEN]],
};
pub(super) const MAX_COLUMNS: Defaulted<usize> = Key::defaulted(
    "max_columns",
    &Count { min: 1, max: 1500 },
    "500",
    "Once the table has this many columns, `on_unknown_field` covers further fields.",
);
pub(super) const WIDEN: Defaulted<bool> = Key::defaulted(
    "widen",
    &FLAG,
    "false",
    "Whether a column that is too narrow [gets a wider type](upserts.md#new-and-wider-columns).",
);

#[derive(Clone, Copy)]
pub(crate) enum DialectChoice {
    Auto,
    Postgres,
    Greenplum,
}
