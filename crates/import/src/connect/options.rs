//! What becomes of each of Kafka Connect's settings.
//!
//! A name that ends in `*` stands for all that start so. One that is refused is let through with
//! the value after its `=`, under which it does nothing.

use crate::options::{OptionTable, honoured, ignored, refused, table};

#[cfg(test)]
pub const ALL: &[&OptionTable] = &[
    &CONNECTOR,
    &CONSUMER,
    &CONVERTER,
    &TRANSFORM,
    &JDBC,
    &DEBEZIUM_JDBC,
    &S3,
    &ICEBERG,
    &FILE_STREAM,
];

const BATCHES: &str = "Offtake sizes its batches by itself";
const RETRIES: &str = "Offtake tries again until it succeeds, and is unwell meanwhile";
const UTC: &str = "Offtake writes UTC into a column without a zone; make it `timestamptz`";

const CONNECTOR: OptionTable = table(
    "every connector",
    &[
        honoured("name", "`name`, and the `group` `connect-NAME`"),
        honoured("connector.class", "the sink's `kind`"),
        honoured("topics topics.regex", "`source.topics`"),
        honoured("value.converter", "`format`"),
        honoured(
            "key.converter key.converter.*",
            "`key_format`, where the key fills a primary key",
        ),
        honoured("transforms predicates", "see [Transforms](#transforms)"),
        honoured(
            "errors.tolerance errors.deadletterqueue.topic.name",
            "`on_error` and `dead_letters`",
        ),
        ignored("transforms.* predicates.*", "`transforms` does not use it"),
        ignored("header.converter header.converter.*", "headers stay bytes"),
        ignored(
            "tasks.max tasks.max.enforce",
            "one process uses all cores, and several share the group",
        ),
        ignored("errors.retry.*", RETRIES),
        ignored(
            "errors.log.*",
            "each bad record is counted, and each new cause is logged",
        ),
        ignored(
            "errors.deadletterqueue.*",
            "a dead letter always has headers with its cause, under Offtake's names",
        ),
        ignored(
            "config.action.reload",
            "a secret is read again when a login fails",
        ),
        ignored(
            "producer.override.* admin.override.*",
            "dead letters are sent with the consumer's login",
        ),
        ignored(
            "confluent.* reporter.* connector.plugin.version value.converter.plugin.version",
            "it is for Connect's own plugins",
        ),
    ],
);

pub const CONSUMER: OptionTable = table(
    "the consumer: `consumer.override.` in a connector, `consumer.` in a worker",
    &[
        honoured(
            "bootstrap.servers",
            "`source.brokers`, in place of the worker's",
        ),
        honoured("group.id", "`source.group`"),
        honoured(
            "auto.offset.reset",
            "`source.start`. Records that retention has removed unread stop the run",
        ),
        honoured("isolation.level", "`source.isolation`"),
        honoured(
            "security.protocol ssl.* sasl.* client.id client.rack",
            "`source.properties`; see [Logins](logins.md)",
        ),
        refused(
            "key.deserializer value.deserializer",
            "remove it, and name a converter",
        ),
        ignored(
            "interceptor.classes confluent.* metric.reporters metrics.*",
            "Offtake runs no Java, and has its own metrics",
        ),
        ignored(
            "fetch.* max.* session.* heartbeat.* request.* retry.* reconnect.* metadata.* socket.* connections.* default.api.timeout.ms receive.buffer.bytes send.buffer.bytes partition.assignment.strategy group.* enable.auto.commit auto.commit.interval.ms allow.auto.create.topics check.crcs client.dns.lookup exclude.internal.topics",
            "Offtake tunes its own client",
        ),
    ],
);

pub const CONVERTER: OptionTable = table(
    "a converter",
    &[
        honoured(
            "schemas.enable",
            "a schema beside a value is obeyed, and a value without one is read too",
        ),
        honoured("schema.registry.url", "`format.registry`"),
        honoured(
            "basic.auth.credentials.source basic.auth.user.info bearer.auth.credentials.source bearer.auth.token",
            "the registry's login, for `URL`, `USER_INFO` and `STATIC_TOKEN`",
        ),
        honoured(
            "schema.registry.ssl.truststore.type",
            "with `PEM`, the store is the registry's `ca_file`",
        ),
        honoured("decimal.format", "both forms are read"),
        refused(
            "schema.registry.ssl.*",
            "import without it, and set the registry's `ca_file`, `cert_file` and `key_file`",
        ),
        refused(
            "converter.encoding=UTF-8 encoding=UTF-8",
            "only UTF-8 is read",
        ),
        refused(
            "schema.content",
            "send the schema with each value, or declare the table first",
        ),
        refused(
            "rule.* proxy.* bearer.auth.* context.name.strategy",
            "Offtake has no rules, proxy or OAuth for a registry",
        ),
        ignored(
            "replace.null.with.default ignore.default.for.nullables",
            "NULL always stays NULL",
        ),
        ignored(
            "auto.register.schemas use.* latest.* normalize.schemas key.subject.name.strategy value.subject.name.strategy schemas.cache.* max.schemas.per.subject",
            "each record is read with the schema that it names",
        ),
        ignored(
            "enhanced.* connect.meta.data generalized.sum.type.support optional.for.* wrapper.for.* int.for.enums object.additional.properties scrub.invalid.names",
            "fields keep their schema's names and [types](types.md)",
        ),
    ],
);

pub const TRANSFORM: OptionTable = table(
    "a transform",
    &[
        honoured(
            "type predicate negate value.literal fields",
            "see [Transforms](#transforms)",
        ),
        ignored("replace.null.with.default", "NULL always stays NULL"),
        refused(
            "route.by.field drop.fields.header.name drop.fields.from.key=false",
            "import without it, and add a `jq` step or a field in `table`",
        ),
    ],
);

pub const JDBC: OptionTable = OptionTable {
    title: "Confluent's and Aiven's JDBC sinks",
    rows: &[
        honoured(
            "connection.url connection.user connection.password",
            "`url` or `path`, `user` and `password`",
        ),
        honoured(
            "connection.ssl* connection.currentSchema connection.targetServerType",
            "parameters of `url`",
        ),
        honoured(
            "table.name.format topics.to.tables.mapping table.name.normalize",
            "`table`, `topic_dots` and `overrides`",
        ),
        honoured(
            "quote.sql.identifiers sql.quote.identifiers",
            "`lower_case`",
        ),
        honoured("insert.mode", "`mode`"),
        honoured("pk.mode pk.fields", "`key` or `primary_key`"),
        honoured("delete.enabled", "`on_tombstone`"),
        honoured("fields.whitelist", "`include`"),
        honoured("auto.create auto.evolve", "`create` and `evolve`"),
        refused("db.timezone=UTC", UTC),
        refused(
            "timestamp.fields.list",
            "import without it, and give the column an `epoch` or a `format`",
        ),
        refused(
            "jdbc.credentials.provider.*",
            "use `connection.user` and `connection.password`",
        ),
        ignored("replace.null.with.default", "NULL always stays NULL"),
        ignored(
            "dialect.name table.types date.timezone date.calendar.system timestamp.precision.mode mssql.*",
            "Offtake asks the database what it is, and what its columns take",
        ),
        ignored("batch.size trim.sensitive.log", BATCHES),
        ignored(
            "max.retries retry.backoff.ms connection.attempts connection.backoff.ms",
            RETRIES,
        ),
    ],
    shares: &[&CONNECTOR],
};

pub const DEBEZIUM_JDBC: OptionTable = OptionTable {
    title: "Debezium's JDBC sink",
    rows: &[
        honoured(
            "connection.url connection.username connection.password",
            "`url` or `path`, `user` and `password`",
        ),
        honoured(
            "collection.name.format table.name.format",
            "`table` and `topic_dots`",
        ),
        honoured("quote.identifiers", "`lower_case`"),
        honoured("insert.mode", "`mode`"),
        honoured(
            "primary.key.mode primary.key.fields",
            "`key` or `primary_key`",
        ),
        honoured(
            "delete.enabled truncate.enabled",
            "`cdc` and `on_tombstone`",
        ),
        honoured(
            "field.include.list field.exclude.list",
            "`include` and `exclude`",
        ),
        honoured("schema.evolution", "`create` and `evolve`"),
        refused("use.time.zone=UTC database.time_zone=UTC", UTC),
        refused(
            "collection.naming.strategy=io.debezium.sink.naming.DefaultCollectionNamingStrategy table.naming.strategy=io.debezium.connector.jdbc.naming.DefaultTableNamingStrategy column.naming.strategy=io.debezium.connector.jdbc.naming.DefaultColumnNamingStrategy",
            "it is Java code; use `RegexRouter` and `ReplaceField`",
        ),
        refused(
            "hibernate.default_schema",
            "put the schema in `collection.name.format`",
        ),
        ignored(
            "dialect.* hibernate.*",
            "Offtake asks the database what it is, and what its columns take",
        ),
        ignored(
            "batch.size use.reduction.buffer connection.pool.* connection.provider",
            BATCHES,
        ),
        ignored("flush.* connection.restart.on.errors", RETRIES),
    ],
    shares: &[&CONNECTOR],
};

pub const S3: OptionTable = OptionTable {
    title: "Confluent's S3 sink",
    rows: &[
        honoured("s3.bucket.name topics.dir", "`path`"),
        honoured(
            "store.url s3.region aws.access.key.id aws.secret.access.key",
            "`s3`",
        ),
        honoured("format.class", "`encoding`, for JSON, Parquet and bytes"),
        honoured("s3.compression.type parquet.codec", "`compression`"),
        honoured("format.bytearray.separator", "only a line break"),
        honoured(
            "partitioner.class partition.field.name path.format partition.duration.ms locale",
            "the folders in `path`, down to an hour",
        ),
        honoured(
            "timestamp.extractor timestamp.field timezone",
            "`time_field` and `timezone`",
        ),
        honoured(
            "rotate.interval.ms rotate.schedule.interval.ms",
            "`roll.every`",
        ),
        honoured(
            "behavior.on.null.values",
            "`on_tombstone`, for `fail` and `ignore`",
        ),
        honoured(
            "storage.class s3.path.style.access.enabled",
            "requests to a `store.url` are path-style",
        ),
        refused(
            "store.kafka.keys=false store.kafka.headers=false",
            "import without it, and add `$key` or `$headers` to `columns`",
        ),
        refused(
            "s3.ssea.name s3.sse.*",
            "set the bucket's default encryption",
        ),
        refused(
            "s3.acl.canned s3.object.tagging=false",
            "use a policy or a lifecycle rule of the bucket",
        ),
        refused(
            "s3.credentials.provider.class=com.amazonaws.auth.DefaultAWSCredentialsProviderChain s3.credentials.provider.*",
            "use `aws.access.key.id`, or [AWS's usual chain](s3.md#credentials)",
        ),
        refused(
            "s3.proxy.* s3.wan.mode=false directory.delim=/",
            "remove it",
        ),
        ignored(
            "flush.size",
            "a file is published at 128 MiB or by the clock, and each record is still written once",
        ),
        ignored(
            "file.delim filename.offset.zero.pad.width format.bytearray.extension",
            "files have [Offtake's names](files.md#rolled-files)",
        ),
        ignored(
            "schema.compatibility schema.generator.class schemas.cache.config enhanced.avro.schema.support connect.meta.data allow.optional.map.keys json.decimal.format avro.codec keys.format.class headers.format.class",
            "a Parquet file's columns [follow its records](parquet.md#columns)",
        ),
        ignored(
            "s3.part.* s3.retry.backoff.ms retry.backoff.ms s3.http.* s3.elastic.* s3.compression.level s3.send.digest enable.conditional.writes",
            "Offtake tunes its own uploads",
        ),
    ],
    shares: &[&CONNECTOR],
};

pub const ICEBERG: OptionTable = OptionTable {
    title: "Iceberg's sink",
    rows: &[
        honoured("iceberg.tables", "`table`, with a sink for each"),
        honoured(
            "iceberg.tables.default-partition-by",
            "`partition_by`, as is a table's own `partition-by`",
        ),
        honoured("iceberg.tables.evolve-schema-enabled", "`evolve`"),
        honoured("iceberg.control.commit.interval-ms", "`commit_every`"),
        honoured(
            "iceberg.control.group-id",
            "`source.group`, for Tabular's class",
        ),
        honoured(
            "iceberg.catalog iceberg.catalog.type iceberg.catalog.uri iceberg.catalog.warehouse iceberg.catalog.token iceberg.catalog.credential iceberg.catalog.oauth2-server-uri iceberg.catalog.scope iceberg.catalog.rest.sigv4-enabled",
            "`catalog`, if it is a REST catalog",
        ),
        honoured(
            "iceberg.catalog.s3.endpoint iceberg.catalog.s3.access-key-id iceberg.catalog.s3.secret-access-key iceberg.catalog.s3.path-style-access iceberg.catalog.client.region iceberg.catalog.io-impl",
            "`s3`",
        ),
        refused(
            "iceberg.tables.upsert-mode-enabled=false iceberg.tables.cdc-field",
            "Offtake only appends; keep [a history](iceberg.md#change-events) of the changes",
        ),
        refused(
            "iceberg.tables.dynamic-enabled=false iceberg.tables.route-field",
            "write a pipeline for each table",
        ),
        refused(
            "iceberg.tables.default-commit-branch=main iceberg.table.*",
            "Offtake appends to the branch `main`, with no identifier columns",
        ),
        refused(
            "iceberg.tables.auto-create-props.* iceberg.tables.write-props.* iceberg.tables.default-id-columns",
            "create the table first, with its properties",
        ),
        refused(
            "iceberg.catalog.*",
            "see what [`catalog`](reference.md#iceberg-catalog) takes",
        ),
        ignored(
            "iceberg.tables.auto-create-enabled iceberg.tables.schema-*",
            "a missing table is always created, with [columns that may be null](iceberg.md#columns)",
        ),
        ignored(
            "iceberg.control.* iceberg.coordinator.* iceberg.kafka.* iceberg.connect.*",
            "Offtake needs no control topic, since each snapshot holds its positions",
        ),
        ignored(
            "iceberg.hadoop* iceberg.catalog.header.X-Iceberg-Access-Delegation",
            "files are written with the keys of `s3`",
        ),
    ],
    shares: &[&CONNECTOR],
};

pub const FILE_STREAM: OptionTable = OptionTable {
    title: "the file sink",
    rows: &[honoured("file", "`path`. Without it, the sink is `stdout`")],
    shares: &[&CONNECTOR],
};
