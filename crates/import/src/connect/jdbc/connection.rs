//! Which database a JDBC sink writes to, and as whom.

use crate::connect::settings::{Keys, shown};
use crate::document::{DocumentValue, Map};

const URL: &str = "connection.url";
/// Below `connection.`, they go to the driver as those in the URL do.
const DRIVER_PROPERTIES: [&str; 8] = [
    "ssl",
    "sslmode",
    "sslcert",
    "sslkey",
    "sslrootcert",
    "sslfactory",
    "currentSchema",
    "targetServerType",
];

/// The sink's first keys.
pub fn read(keys: &Keys<'_>) -> Option<Map> {
    let user = keys.passed(keys.either(["connection.user", "connection.username"]));
    let password = keys.passed("connection.password");
    if !keys.has(URL) {
        return keys.fail(URL, "is missing", "add the database's JDBC URL");
    }
    let mut written = keys.written(URL)?;
    let url = match written.value.starts_with("jdbc:postgresql:") {
        true => written.value.clone(),
        false => keys.text(URL)?.value,
    };
    let driver = url
        .strip_prefix("jdbc:")
        .and_then(|rest| rest.split_once(':'));
    match driver {
        Some(("postgresql", _)) => {
            let mut separator = if url.contains('?') { '&' } else { '?' };
            for name in DRIVER_PROPERTIES {
                if let Some(value) = keys.under("connection").written(name) {
                    written.value += &format!("{separator}{name}={}", value.value);
                    separator = '&';
                }
            }
            let sink = Map::of("kind", "postgres")
                .with("url", written.map(DocumentValue::with_references));
            Some(sink.with_some("user", user).with_some("password", password))
        }
        Some(("sqlite", place)) => {
            let path = place.split('?').next().unwrap_or_default();
            let path = path.strip_prefix("file:").unwrap_or(path);
            if path.is_empty() || path.starts_with(':') {
                return keys.fail(URL, "names no file", "write `jdbc:sqlite:PATH`");
            }
            let path = written.map(|_| keys.context().resolve(path));
            Some(Map::of("kind", "sqlite").with("path", path))
        }
        _ => {
            let driver = driver.filter(|(name, _)| name.chars().all(|c| c.is_ascii_alphanumeric()));
            let why = driver.map_or("is no JDBC URL".into(), |(name, _)| {
                format!("is for {}, which is not supported", shown(name))
            });
            keys.fail(
                URL,
                &why,
                "Offtake writes to `jdbc:postgresql:` and `jdbc:sqlite:`",
            )
        }
    }
}
