//! The keys of the Iceberg sink.

use std::fmt;
use std::time::Duration;

use offtake_columnar::keys::declared_types;
use offtake_columnar::{ColumnSettings, Evolution};
use offtake_config::sink_keys::Syntax::{Either, Flag, Keys};
use offtake_config::sink_keys::{
    self, Count, Custom, DURATION, Defaulted, FLAG, Item, Key, KeyGroup, KeySet, ListOf,
    ON_LAKE_ROUNDING, ON_TOMBSTONE, ON_UNKNOWN_FIELD, Required, RowContext, Section, TEXT,
    TYPED_COLUMNS, Words,
};
use offtake_config::{SinkSection, cdc};
use offtake_core::{ColumnSource, Format, Keyword, RowSettings, Secret};
use offtake_lake::Compression;
use offtake_lake::s3::{HTTP_URL, REGION_NAME, S3, S3Settings};

use crate::partitioning::PartitionTerm;

pub(crate) const KEYS: KeyGroup = &[
    &CATALOG,
    &TABLE,
    &S3,
    &PARTITION_BY,
    &COMMIT_EVERY,
    &COMPRESSION,
    &COLUMNS,
    &EVOLVE,
    &MODE,
    &CDC,
    &ON_UNKNOWN_FIELD,
    &ON_TOMBSTONE,
    &ON_LAKE_ROUNDING,
];

const CATALOG: Required = Key::required(
    "catalog",
    &Keys(&CATALOG_KEYS),
    "{url: \"http://localhost:8181\"}",
    "The [REST catalog](iceberg.md#the-catalog).",
);
const TABLE: Required<TableName> = Key::required(
    "table",
    &Custom::text("name", table_name),
    "shop.orders",
    "`NAMESPACE.NAME`. It is created if it is missing, and so is its namespace.",
);
const PARTITION_BY: Key<Vec<PartitionTerm>> = Key::optional(
    "partition_by",
    &ListOf(&Custom::text("transform", partition_term)),
    "none",
    "How a new table is [partitioned](iceberg.md#partitions), as in `[\"day(ts)\"]`. One that has \
     columns keeps its own spec.",
);
const COMMIT_EVERY: Defaulted<Duration> = Key::defaulted(
    "commit_every",
    &DURATION,
    "60s",
    "A snapshot is committed this long after its first record.",
);
const COMPRESSION: Key<Compression> = Key::optional(
    "compression",
    &Words(Compression::KEYWORDS),
    "the table's `write.parquet.compression-codec`, or `zstd`",
    "That of the data files.",
);
const COLUMNS: Key = Key::optional(
    sink_keys::COLUMNS.name,
    &TYPED_COLUMNS,
    "each from the field of its name",
    "Where [columns](tables.md#columns) come from. A `type` counts for one that Offtake adds.",
);
const EVOLVE: Key = Key::optional(
    "evolve",
    &Either(&[&Flag, &Keys(&EVOLVE_KEYS)]),
    "`false`",
    "Whether a field that has no column [gets one](iceberg.md#columns).",
);
const MODE: Defaulted<()> = Key::defaulted(
    "mode",
    &Words(&[("insert", ()), ("append", ())]),
    "insert",
    "Rows are only ever appended. [`upsert` is refused](iceberg.md#change-events).",
);
const CDC: Key = Key::optional(
    "cdc",
    &cdc::SYNTAX,
    "none",
    "Reads records as change events, and appends each as [a row of their history](iceberg.md#change-events).",
);

const EVOLVE_KEYS: KeySet = KeySet {
    id: "iceberg_evolve",
    title: "Evolve an Iceberg table",
    keys: &[&[&MAX_COLUMNS, &WIDEN]],
};
const MAX_COLUMNS: Defaulted<usize> = Key::defaulted(
    "max_columns",
    &Count { min: 1, max: 1600 },
    "500",
    "Once the table has this many columns, nested ones included, `on_unknown_field` covers further fields.",
);
const WIDEN: Defaulted<bool> = Key::defaulted(
    "widen",
    &FLAG,
    "false",
    "Whether `int` may become `long`, `float` may become `double`, and a decimal may get more digits.",
);

const CATALOG_KEYS: KeySet = KeySet {
    id: "catalog",
    title: "Iceberg catalog",
    keys: &[&[
        &URL,
        &WAREHOUSE,
        &TOKEN,
        &CLIENT_ID,
        &CLIENT_SECRET,
        &TOKEN_URL,
        &SCOPE,
        &SIGV4,
    ]],
};
const URL: Required<String> = Key::required(
    "url",
    &HTTP_URL,
    "http://localhost:8181",
    "Its address, up to `/v1`.",
);
const WAREHOUSE: Key<String> = Key::optional(
    "warehouse",
    &TEXT,
    "the catalog's own",
    "The warehouse to ask it for.",
);
const TOKEN: Key<String> = Key::optional("token", &TEXT, "none", "A bearer token.");
const CLIENT_ID: Key<String> = Key::optional(
    "client_id",
    &TEXT,
    "none",
    "For OAuth2's client credentials flow, whose tokens are renewed before they expire.",
);
const CLIENT_SECRET: Key<String> =
    Key::optional("client_secret", &TEXT, "none", "That client's secret.");
const TOKEN_URL: Key<String> = Key::optional(
    "token_url",
    &HTTP_URL,
    "`/v1/oauth/tokens` of the catalog",
    "Where that client gets its tokens.",
);
const SCOPE: Key<String> =
    Key::optional("scope", &TEXT, "`catalog`", "The scope that it asks for.");
const SIGV4: Key = Key::optional(
    "sigv4",
    &Either(&[&Flag, &Keys(&SIGV4_KEYS)]),
    "`false`",
    "Whether requests are signed, with the keys of `s3` or AWS's usual chain.",
);
const SIGV4_KEYS: KeySet = KeySet {
    id: "sigv4",
    title: "SigV4",
    keys: &[&[&SERVICE, &REGION]],
};
const SERVICE: Key<String> = Key::optional(
    "service",
    &REGION_NAME,
    "`glue` or `s3tables` if the catalog's host starts so, and else `execute-api`",
    "The name that is signed for.",
);
const REGION: Key<String> = Key::optional(
    "region",
    &REGION_NAME,
    "that of `s3`",
    "The catalog's region.",
);

#[derive(Clone, Debug, PartialEq)]
pub struct IcebergSettings {
    pub catalog: CatalogSettings,
    pub table: TableName,
    pub s3: S3Settings,
    pub partition_by: Vec<PartitionTerm>,
    pub commit_every: Duration,
    pub compression: Option<Compression>,
    pub columns: ColumnSettings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CatalogSettings {
    pub url: String,
    pub warehouse: Option<String>,
    pub login: CatalogLogin,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CatalogLogin {
    None,
    Token(Secret),
    OAuth(OAuthClient),
    SigV4 {
        service: String,
        identity: S3Settings,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct OAuthClient {
    pub id: String,
    pub secret: Secret,
    pub token_url: String,
    pub scope: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableName {
    pub namespace: Vec<String>,
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace.join("."), self.name)
    }
}

pub(crate) fn read(sink: &SinkSection<'_>) -> Option<IcebergSettings> {
    let section = &sink.keys;
    let s3 = S3Settings::read(section);
    let catalog = section
        .require(&CATALOG)
        .and_then(|item| catalog(item, &s3));
    let table = section.read_required(&TABLE);
    let partition_by = section.read(&PARTITION_BY).unwrap_or_default();
    section.value_with(&MODE, mode);
    let rows = rows(sink);
    let is_of_time = |term: &&PartitionTerm| term.is_of_time();
    let columns = ColumnSettings {
        types: declared_types(section.get(&COLUMNS), &rows.columns),
        rows,
        time_columns: partition_by
            .iter()
            .filter(is_of_time)
            .map(|term| term.column.clone())
            .collect(),
        on_rounding: section.value(&ON_LAKE_ROUNDING),
        evolution: section
            .read_with(&EVOLVE, evolution)
            .unwrap_or(Evolution::None),
        lists_all_columns: false,
        has_nanos: false,
    };
    let (commit_every, compression) = (section.value(&COMMIT_EVERY), section.read(&COMPRESSION));
    Some(IcebergSettings {
        catalog: catalog?,
        table: table?,
        s3,
        partition_by,
        commit_every,
        compression,
        columns,
    })
}

fn mode(item: &Item<'_>) -> Option<()> {
    match item.text()?.trim().to_lowercase().as_str() {
        mode @ ("upsert" | "update") => item.fail(
            format!(
                "an Iceberg table is only appended to. `mode: {mode}` would need equality deletes, \
                 which some readers refuse and others answer with stale rows"
            ),
            "append the changes as a history, with `cdc: debezium` and `columns: {op: $event.op}`, \
             and MERGE them in your engine",
        ),
        _ => MODE.read(item),
    }
}

fn rows(sink: &SinkSection<'_>) -> RowSettings {
    let mut rows = sink.rows_with(RowContext {
        has_events: sink.keys.has(&CDC),
        has_types: true,
        ..RowContext::default()
    });
    rows.decoding.debezium = sink.keys.read_with(&CDC, |item| {
        let mut cdc = cdc::read(item)?;
        cdc.keep_history(item);
        if !rows
            .columns
            .iter()
            .any(|rule| matches!(rule.source, ColumnSource::Event(_)))
        {
            item.error(
                "an Iceberg table is only appended to, so `cdc` keeps a history in it, and nothing \
                 would tell a delete from an insert",
                "say what each row is, as in `columns: {op: $event.op}`",
            );
        }
        Some(cdc.debezium)
    });
    if rows.decoding.debezium.is_some() {
        rows.format.get_or_insert(Format::Json);
    }
    rows
}

fn evolution(item: &Item<'_>) -> Option<Evolution> {
    let section = item.flag_or_section(&EVOLVE_KEYS)?;
    Some(Evolution::Table {
        max_columns: section.value(&MAX_COLUMNS),
        widens: section.value(&WIDEN),
    })
}

fn table_name(item: &Item<'_>) -> Option<TableName> {
    let text = item.text()?;
    if text.contains(['{', '}']) {
        return item.invalid(
            "a name without placeholders",
            "give each table a pipeline of its own",
        );
    }
    let mut namespace: Vec<_> = text.trim().split('.').map(str::to_owned).collect();
    let is_valid = |part: &String| !part.is_empty() && !part.contains(char::is_control);
    if namespace.len() < 2 || !namespace.iter().all(is_valid) {
        return item.invalid("`NAMESPACE.NAME`", "write it like `shop.orders`");
    }
    let name = namespace.pop()?;
    Some(TableName { namespace, name })
}

fn partition_term(item: &Item<'_>) -> Option<PartitionTerm> {
    PartitionTerm::parse(&item.text()?).or_else(|| {
        item.invalid(
            "a column, or a transform of one",
            "write it like `country`, \"day(ts)\", \"bucket(16, id)\" or \"truncate(4, name)\", in \
             quotes. The others are year, month and hour",
        )
    })
}

fn catalog(item: &Item<'_>, s3: &S3Settings) -> Option<CatalogSettings> {
    let section = item.section(&CATALOG_KEYS)?;
    let url = section.read_required(&URL)?;
    let url = url.strip_suffix("/v1").unwrap_or(&url).to_owned();
    let logins = [
        section
            .read(&TOKEN)
            .map(|token| CatalogLogin::Token(Secret(token.trim().to_owned()))),
        oauth(&section, &url),
        section.read_with(&SIGV4, |item| sigv4(item, &url, s3)),
    ];
    let mut logins = logins.into_iter().flatten();
    let login = logins.next().unwrap_or(CatalogLogin::None);
    if logins.next().is_some() {
        item.error(
            "the catalog has more than one login",
            "keep one of `token`, `client_id` and `sigv4`",
        );
    }
    Some(CatalogSettings {
        url,
        warehouse: section.read(&WAREHOUSE),
        login,
    })
}

fn oauth(section: &Section<'_>, url: &str) -> Option<CatalogLogin> {
    if ![&CLIENT_ID, &CLIENT_SECRET, &TOKEN_URL, &SCOPE]
        .iter()
        .any(|key| section.has(*key))
    {
        return None;
    }
    if !section.has(&CLIENT_ID) || !section.has(&CLIENT_SECRET) {
        return section.item.fail(
            "OAuth2 needs both `client_id` and `client_secret`",
            "add what is missing",
        );
    }
    Some(CatalogLogin::OAuth(OAuthClient {
        token_url: section
            .read(&TOKEN_URL)
            .unwrap_or_else(|| format!("{url}/v1/oauth/tokens")),
        scope: section.read(&SCOPE).unwrap_or_else(|| "catalog".into()),
        id: section.read(&CLIENT_ID)?,
        secret: Secret(section.read(&CLIENT_SECRET)?),
    }))
}

fn sigv4(item: &Item<'_>, url: &str, s3: &S3Settings) -> Option<CatalogLogin> {
    let section = item.flag_or_section(&SIGV4_KEYS)?;
    let by_host = ["glue", "s3tables"]
        .into_iter()
        .find(|name| url.contains(&format!("://{name}.")));
    Some(CatalogLogin::SigV4 {
        service: section
            .read(&SERVICE)
            .unwrap_or_else(|| by_host.unwrap_or("execute-api").into()),
        identity: S3Settings {
            region: section.read(&REGION).or(s3.region.clone()),
            ..s3.clone()
        },
    })
}
