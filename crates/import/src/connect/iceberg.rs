//! Iceberg's sink.

use super::Connector;
use super::settings::{Keys, shown};
use crate::document::Map;
use crate::reporter::read_all;

const COMMIT_MILLIS: u64 = 300_000;

pub fn sink(connector: &Connector<'_>) -> Option<Map> {
    let keys = connector.keys.under("iceberg");
    let properties = keys.under("catalog");
    let catalog = catalog(&properties);
    let store = Map::default()
        .with_some("endpoint", properties.passed("s3.endpoint"))
        .with_some(
            "region",
            properties.passed(properties.either(["client.region", "s3.region"])),
        )
        .with_some("access_key", properties.passed("s3.access-key-id"))
        .with_some("secret_key", properties.passed("s3.secret-access-key"));
    let every = keys
        .number("control.commit.interval-ms")
        .unwrap_or(COMMIT_MILLIS);
    let evolves = keys.flag("tables.evolve-schema-enabled", false);
    // Without a list, the setting that takes its place is refused.
    if keys.text_or("tables.route-field", "").is_empty() {
        keys.require("tables", "name the table")?;
    } else {
        return keys.fail(
            "tables.route-field",
            "is not supported",
            "write a pipeline for each table, with a `filter` or a `jq` step",
        );
    }

    let sink = |table: String| {
        let own = keys.under("table").under(&table);
        let partitioning = match own.has("partition-by") {
            true => partition_by(&own, "partition-by"),
            false => partition_by(&keys, "tables.default-partition-by"),
        };
        let sink = Map::of("kind", "iceberg")
            .with("catalog", catalog.clone()?)
            .with("table", table)
            .with_some("s3", store.clone().non_empty())
            .with_some(
                "partition_by",
                Some(partitioning?).filter(|it| !it.is_empty()),
            )
            .with("commit_every", format!("{every}ms"))
            .with_some("evolve", evolves.then_some(true));
        Some(sink)
    };
    let mut sinks = read_all(keys.list("tables"), sink)?;
    Some(match sinks.len() {
        1 => Map::of("sink", sinks.pop()?),
        _ => Map::of("sinks", sinks),
    })
}

fn catalog(keys: &Keys<'_>) -> Option<Map> {
    let key = keys.either(["catalog-impl", "type"]);
    let kind = keys.class(key).unwrap_or("hive".into());
    if !["rest", "restcatalog"].contains(&kind.to_lowercase().as_str()) {
        keys.pass_over();
        let why = format!("is {}, which is not supported", shown(&kind));
        return keys.fail(
            key,
            &why,
            "Offtake needs a REST catalog, which Glue and Nessie have too",
        );
    }
    let mut login = Map::default().with_some("token", keys.passed("token"));
    if let Some([id, secret]) = keys.passed_pair("credential") {
        login = login
            .with("client_id", id)
            .with("client_secret", secret)
            .with_some("token_url", keys.passed("oauth2-server-uri"))
            .with_some("scope", keys.passed("scope"));
    }
    let schemes = [("none", false), ("oauth2", false), ("sigv4", true)];
    if keys.flag("rest.sigv4-enabled", false) | keys.word("rest.auth.type", &schemes) {
        let signing = Map::default()
            .with_some("service", keys.passed("rest.signing-name"))
            .with_some("region", keys.passed("rest.signing-region"));
        login.set("sigv4", signing);
    }
    if !keys.has("uri") {
        return keys.fail("uri", "is missing", "add the catalog's address");
    }
    let catalog =
        Map::of("url", keys.passed("uri")?).with_some("warehouse", keys.passed("warehouse"));
    Some(catalog.and(login))
}

/// Connect writes `bucket(id, 16)`, and Iceberg's specification `bucket(16, id)`.
fn partition_by(keys: &Keys<'_>, key: &str) -> Option<Vec<String>> {
    let (text, mut is_inside) = (keys.text_or(key, ""), false);
    let entries = text.split(|c| {
        is_inside = c == '(' || (is_inside && c != ')');
        c == ',' && !is_inside
    });
    let entry = |entry: &str| {
        let Some((name, arguments)) = entry.split_once('(') else {
            return Some(entry.to_owned());
        };
        let Some(arguments) = arguments.strip_suffix(')') else {
            return keys.fail(
                key,
                &format!("has {}", shown(entry)),
                "write it like `day(ts)`",
            );
        };
        let arguments: Vec<_> = arguments.rsplit(',').map(str::trim).collect();
        Some(format!(
            "{}({})",
            name.trim().trim_end_matches('s'),
            arguments.join(", ")
        ))
    };
    read_all(
        entries.map(str::trim).filter(|entry| !entry.is_empty()),
        entry,
    )
}
