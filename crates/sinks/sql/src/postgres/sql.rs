//! Pieces of SQL that all of the PostgreSQL modules need.

pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Takes an advisory lock until the transaction ends.
pub fn awaiting(key: &str) -> String {
    // Taking a lock on a table is what makes a session notice tables that others have changed
    // meanwhile.
    format!(
        "SELECT pg_advisory_xact_lock({key}); SELECT 1 FROM pg_catalog.pg_tablespace WHERE false;"
    )
}
