//! What becomes of each of GPSS's keys. Tables whose names end in 3 are those of version 3.

use crate::options::{OptionTable, honoured, ignored, refused, table};

pub const CUSTOM: &str = "load the value as binary, and call the function in the mapping";
pub const ONLY_KAFKA: &str = "only Kafka jobs are taken over. Leave this one to GPSS";
const PLUGIN: &str = "write it as a `jq` or `python` step of the imported pipeline file";
const FUNCTION: &str = "call the function in the mapping, or from a trigger";
const ALERT: &str = "no command is run. Alert on the exit code, or on `/healthz` of `run --listen`";
const NO_LOCK: &str = "no lock is held between batches";

const LOGIN: OptionTable = table(
    "the connection",
    &[
        honoured("DATABASE", "`sink.url`"),
        honoured("USER", "`sink.url`"),
        honoured("PASSWORD", "`sink.url`. A `SHADOW:` password is refused"),
        honoured("HOST", "`sink.url`"),
        honoured("PORT", "`sink.url`"),
    ],
);

pub const TOP: OptionTable = OptionTable {
    title: "the top of versions 1 and 2",
    rows: &[
        honoured("VERSION", "1 or 2"),
        honoured("KAFKA", "the job"),
        refused("FILE S3 RABBITMQ", ONLY_KAFKA),
        honoured("SCHEDULE", "see its keys"),
        ignored("ALERT", ALERT),
        ignored(
            "LOCAL_PORT LOCAL_HOSTNAME ENCRYPTION",
            "rows go through COPY, so there is no gpfdist server",
        ),
        ignored("DEBUG", "use `--verbose`"),
    ],
    shares: &[&LOGIN],
};

pub const KAFKA: OptionTable = table(
    "`KAFKA`",
    &[
        honoured("INPUT", "the source and its formats"),
        honoured("OUTPUT", "the table"),
        honoured("OUTPUTS", "`tables`, which are written in one transaction"),
        honoured("METADATA", "see its key"),
        honoured("COMMIT", "see its keys"),
        honoured("TASK", "see its keys"),
        honoured(
            "PROPERTIES",
            "`source.properties`; `group.id` is `group`, `auto.offset.reset` is `start`, and \
             `isolation.level` is `isolation`",
        ),
        ignored("POLL", "fetches are sized by themselves"),
    ],
);

pub const INPUT: OptionTable = OptionTable {
    title: "`INPUT`",
    rows: &[
        honoured("SOURCE", "`source`"),
        honoured("VALUE", "`format`, and `inputs`"),
        honoured("KEY", "`key_format`, and `inputs`"),
        honoured("META", "an input from `$meta`"),
        honoured("FILTER", "`where`"),
        honoured(
            "ERROR_LIMIT",
            "dead letters, up to `error_limit.per_batch`. Without it, or with 0, a bad record \
             stops the run",
        ),
        honoured("ENCODING", "the `encoding` of csv and delimited"),
        refused("TRANSFORMER", PLUGIN),
        ignored(
            "LOCAL_PORT LOCAL_HOSTNAME",
            "rows go through COPY, so there is no gpfdist server",
        ),
    ],
    shares: &[&CONTENT],
};

pub const SOURCE: OptionTable = table(
    "`SOURCE`",
    &[
        honoured("BROKERS", "`brokers`"),
        honoured("TOPIC", "`topics`"),
        honoured("PARTITIONS", "`partitions`"),
        honoured(
            "FALLBACK_OFFSET",
            "`on_gap`. Without it a gap stops the run",
        ),
    ],
);

pub const CONTENT: OptionTable = table(
    "`VALUE`, `KEY` and `META`",
    &[
        honoured("COLUMNS", "`inputs`. `__IGNORED__` passes over a field"),
        honoured("FORMAT", "json, jsonl, csv, delimited, avro or binary"),
        honoured("JSONL_OPTION", "see json"),
        honoured("CSV_OPTION", "see csv"),
        honoured("DELIMITED_OPTION", "see delimited"),
        honoured("AVRO_OPTION", "see avro"),
        refused("CUSTOM_OPTION", CUSTOM),
    ],
);

pub const COLUMN: OptionTable = table(
    "a column",
    &[
        honoured("NAME", "the input's name"),
        honoured("TYPE", "its SQL type"),
    ],
);

pub const JSON: OptionTable = table(
    "json and jsonl",
    &[
        honoured("column", "the input"),
        honoured("is_jsonl", "`format: jsonl`"),
        honoured("NEWLINE", "LF or CRLF"),
    ],
);

pub const DELIMITED: OptionTable = table(
    "delimited",
    &[
        honoured("columns", "`inputs`"),
        honoured("DELIMITER", "`delimiter`"),
        honoured("QUOTE", "`quote`; by default none, and for csv `\"`"),
        honoured("ESCAPE", "`escape`"),
        honoured("EOL_PREFIX", "`line_prefix`"),
    ],
);

pub const CSV: OptionTable = OptionTable {
    title: "csv",
    rows: &[
        honoured("NULL_STRING", "`null`"),
        honoured("FORCE_NOT_NULL", "`not_null`"),
        honoured("FILL_MISSING_FIELDS", "`fill_missing`"),
    ],
    shares: &[&DELIMITED],
};

pub const BINARY: OptionTable = table("binary", &[honoured("source_column_name", "the input")]);

pub const AVRO: OptionTable = OptionTable {
    title: "avro",
    rows: &[
        honoured("SCHEMA_REGISTRY_ADDR schema_url", "`registry`"),
        honoured("SCHEMA_PATH_ON_GPDB", "`schema`, a file on this machine"),
        honoured("SCHEMA_CA_ON_GPDB", "`ca_file`, on this machine"),
        honoured("SCHEMA_CERT_ON_GPDB", "`cert_file`, on this machine"),
        honoured("SCHEMA_KEY_ON_GPDB", "`key_file`, on this machine"),
        honoured("BYTES_TO_BASE64", "`bytes: base64`"),
        ignored(
            "SCHEMA_MIN_TLS_VERSION",
            "the newest version that the registry has is used",
        ),
    ],
    shares: &[&BINARY],
};

pub const CLAUSES: OptionTable = table(
    "update and merge",
    &[
        honoured("MATCH_COLUMNS", "`key`"),
        honoured("ORDER_COLUMNS", "`pick_by`"),
        honoured("UPDATE_COLUMNS", "`update_columns`"),
        honoured(
            "UPDATE_CONDITION",
            "`update_when`. A bare column is the stored row's",
        ),
        honoured(
            "DELETE_CONDITION",
            "`delete_when`. One that names `into_table` is refused",
        ),
    ],
);

pub const TABLE_3: OptionTable = table(
    "an output table",
    &[
        honoured("SCHEMA", "`table`; by default `public`"),
        honoured("TABLE", "`table`"),
        honoured("MODE", "`insert`, `update`, or `upsert` for merge"),
        honoured(
            "MAPPING",
            "`columns` with `sql`. Without it, input columns fill those of their names",
        ),
        honoured("FILTER", "`where`"),
        refused("TRANSFORMER", FUNCTION),
    ],
);

pub const OUTPUT: OptionTable = OptionTable {
    title: "`OUTPUT`",
    rows: &[],
    shares: &[&TABLE_3, &CLAUSES],
};

pub const MAPPING: OptionTable = table(
    "an entry of `MAPPING`",
    &[
        honoured("NAME", "the column"),
        honoured("EXPRESSION", "its `sql`"),
    ],
);

pub const METADATA: OptionTable = table("`METADATA`", &[honoured("SCHEMA", "`work_schema`")]);

const SAFETY: OptionTable = table(
    "`COMMIT`, or `kafka` of version 3",
    &[
        honoured("CONSISTENCY", "`delivery` and `positions`"),
        honoured("SAVE_FAILING_BATCH", "`on_refused: dead-letter`"),
        honoured("RECOVER_FAILING_BATCH", "`on_refused: dead-letter`"),
    ],
);

pub const COMMIT: OptionTable = OptionTable {
    title: "`COMMIT`",
    rows: &[
        honoured("MAX_ROW", "`batch.records`"),
        honoured("MINIMAL_INTERVAL", "`batch.wait`; by default 5 s"),
        ignored("IDLE_DURATION", NO_LOCK),
    ],
    shares: &[&SAFETY],
};

pub const TASK: OptionTable = table(
    "`TASK`",
    &[
        honoured("POST_BATCH_SQL", "`after_batch`"),
        honoured("BATCH_INTERVAL", "`after_batch_every`"),
        honoured("PREPARE_SQL", "`before`"),
        honoured("TEARDOWN_SQL", "`after`"),
    ],
);

pub const SCHEDULE: OptionTable = table(
    "`SCHEDULE`",
    &[
        ignored(
            "RETRY_INTERVAL MAX_RETRIES",
            "an outage is waited out without limit",
        ),
        refused(
            "RUNNING_DURATION AUTO_STOP_RESTART_INTERVAL MAX_RESTART_TIMES QUIT_AT_EOF_AFTER",
            "start `offtake run --until-end` from a timer",
        ),
    ],
);

pub const TOP_3: OptionTable = table(
    "the top of version 3",
    &[
        honoured("version", "v3"),
        honoured("targets", "one `gpdb`"),
        honoured("sources", "one `kafka`"),
        honoured("option", "see its keys"),
    ],
);

pub const OPTION_3: OptionTable = table(
    "`option`",
    &[
        honoured("schedule", "as `SCHEDULE`"),
        ignored("alert", ALERT),
    ],
);

pub const TARGET_3: OptionTable = table("`targets`", &[honoured("gpdb", "`sink`")]);

pub const SOURCE_3: OptionTable = table(
    "`sources`",
    &[
        honoured("kafka", "`source`"),
        refused("file s3 rabbitmq", ONLY_KAFKA),
    ],
);

pub const DATABASE_3: OptionTable = OptionTable {
    title: "`gpdb`",
    rows: &[
        honoured("tables", "the tables, which are written in one transaction"),
        honoured("work_schema", "`work_schema`"),
        honoured("error_limit", "as `ERROR_LIMIT`"),
        honoured("filter_expression", "`where`"),
    ],
    shares: &[&LOGIN],
};

pub const KAFKA_3: OptionTable = OptionTable {
    title: "`kafka` of version 3",
    rows: &[
        honoured("value_content", "as `VALUE`"),
        honoured("key_content", "as `KEY`"),
        honoured("meta", "as `META`"),
        honoured("encoding", "as `ENCODING`"),
        honoured("rdkafka_prop", "as `PROPERTIES`"),
        honoured("task window", "see its keys"),
        refused("transformer", PLUGIN),
    ],
    shares: &[&SOURCE, &SAFETY],
};

pub const TASK_3: OptionTable = table(
    "`task` of version 3",
    &[
        honoured("batch_size batch", "see its keys"),
        honoured("window_statement", "`after_batch`"),
        honoured("window_size", "`after_batch_every`"),
        honoured("prepare_statement", "`before`"),
        honoured("teardown_statement", "`after`"),
    ],
);

pub const BATCH_3: OptionTable = table(
    "`batch_size`",
    &[
        honoured("max_count", "`batch.records`"),
        honoured("interval_ms", "`batch.wait`"),
        ignored("idle_duration_ms", NO_LOCK),
    ],
);

#[cfg(test)]
pub const ALL: &[&OptionTable] = &[
    &TOP,
    &LOGIN,
    &KAFKA,
    &INPUT,
    &SOURCE,
    &CONTENT,
    &COLUMN,
    &JSON,
    &DELIMITED,
    &CSV,
    &BINARY,
    &AVRO,
    &TABLE_3,
    &MAPPING,
    &CLAUSES,
    &METADATA,
    &COMMIT,
    &SAFETY,
    &TASK,
    &SCHEDULE,
    &TOP_3,
    &OPTION_3,
    &TARGET_3,
    &DATABASE_3,
    &SOURCE_3,
    &KAFKA_3,
    &TASK_3,
    &BATCH_3,
];
