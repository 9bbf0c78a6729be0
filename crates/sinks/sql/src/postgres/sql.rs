//! Pieces of SQL that all of the PostgreSQL modules need.

use crate::name::Name;

pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// The OID of a table or view, or NULL if there is none.
pub fn relation(name: &Name) -> String {
    format!("(SELECT to_regclass({}))", literal(&name.sql()))
}

/// How the `pg_attribute` row `a` is an identity, and how it is generated. Each is empty if it is not.
pub fn identity_and_generated(version: u32) -> [&'static str; 2] {
    [(1000, "a.attidentity"), (1200, "a.attgenerated")]
        .map(|(since, column)| if version >= since { column } else { "''" })
}

/// Takes an advisory lock until the transaction ends.
pub fn awaiting(key: &str) -> String {
    // Taking a lock on a table is what makes a session notice tables that others have changed
    // meanwhile.
    format!(
        "SELECT pg_advisory_xact_lock({key}); SELECT 1 FROM pg_catalog.pg_tablespace WHERE false;"
    )
}
