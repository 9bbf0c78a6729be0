//! On Greenplum an UPDATE or a DELETE locks its whole table until the transaction ends. So whatever
//! writes to a table that pipelines share is deferred, and sent in one message with the COMMIT. The
//! server runs a message without waiting for its client, so a pipeline that freezes or has slow SQL
//! holds no lock that another needs.

use super::sql::{awaiting, literal};
use crate::name::{Name, quoted};

/// The SQLSTATE of an expectation that does not hold.
pub const UNEXPECTED: &str = "OF001";
/// "offtake" in ASCII.
pub const CREATION_LOCK: i64 = 0x006f_6666_7461_6b65;

fn block(body: &str) -> String {
    format!("DO {};", literal(&format!("BEGIN {body} END")))
}

/// Locks `table`, and fails unless `rows` are `count` many. They are a FROM and a WHERE.
pub fn expectation(table: &Name, rows: &str, count: usize) -> String {
    let check = format!(
        "IF (SELECT count(*) {rows}) <> {count} THEN RAISE SQLSTATE '{UNEXPECTED}'; END IF;"
    );
    format!(
        "LOCK TABLE {} IN EXCLUSIVE MODE; {}",
        table.sql(),
        block(&check)
    )
}

/// Runs `sql` where it cannot end the transaction, which would part the rows from what is deferred.
pub fn confined(sql: &str) -> String {
    block(&format!("EXECUTE {};", literal(sql)))
}

/// Creates a table and its schema, unless someone else has just done so. The last row says whether
/// it was missing.
pub fn creation(name: &Name, definition: &str) -> String {
    let schema = name.schema.iter().map(|schema| {
        format!(
            "IF NOT EXISTS (SELECT 1 FROM pg_namespace WHERE nspname = {}) THEN CREATE SCHEMA {}; \
             END IF;",
            literal(schema),
            quoted(schema)
        )
    });
    let is_missing = format!("to_regclass({}) IS NULL", literal(&name.sql()));
    let table = format!(
        "IF {is_missing} THEN EXECUTE {}; END IF;",
        literal(definition)
    );
    format!(
        "{} SELECT {is_missing}; {}",
        awaiting(&CREATION_LOCK.to_string()),
        block(&(schema.collect::<String>() + &table))
    )
}
