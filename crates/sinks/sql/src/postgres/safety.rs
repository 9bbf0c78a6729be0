//! Questions about what could lose or refuse rows that are in no way at fault.

use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};

use super::connection::Postgres;
use super::greenplum;
use super::sql::{literal, relation};
use crate::database::{Database, Durability};
use crate::name::Name;

/// The least durable of the table and its partitions.
pub fn durability(database: &mut Postgres, name: &Name) -> Outcome<Durability> {
    let mut durability = Durability::Logged;
    // One generation at a time, since Greenplum restricts recursive queries.
    let mut generation = format!("oid = {}", relation(name));
    let kind = format!(
        "CASE WHEN {} THEN 'f' ELSE relkind END",
        greenplum::is_external(database)
    );
    loop {
        let (mut parents, query) = (
            Vec::new(),
            format!("SELECT oid, {kind}, relpersistence FROM pg_class WHERE {generation}"),
        );
        for row in database.run(&query)? {
            let [oid, kind, persistence] = row.as_slice() else {
                continue;
            };
            match (kind.as_str(), persistence.as_str()) {
                ("r", "u") => return Ok(Durability::Unlogged),
                ("f", _) => durability = Durability::Foreign,
                _ => parents.push(oid.clone()),
            }
        }
        if parents.is_empty() {
            return Ok(durability);
        }
        generation = format!(
            "oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent IN ({}))",
            parents.join(", ")
        );
    }
}

/// Fails if an integer column is filled from a sequence that has outgrown it. Asking uses up a
/// number.
pub fn check_sequences(database: &mut Postgres, name: &Name) -> Outcome {
    let columns = database.run(&format!(
        "SELECT a.attname, CAST(CAST(s.oid AS regclass) AS text), CASE a.attlen WHEN 2 THEN 32767 \
         ELSE 2147483647 END
         FROM pg_attribute a JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
         JOIN pg_depend p ON p.classid = CAST('pg_attrdef' AS regclass) AND p.objid = d.oid AND \
         p.refclassid = CAST('pg_class' AS regclass)
         JOIN pg_class s ON s.oid = p.refobjid AND s.relkind = 'S'
         WHERE a.attrelid = {} AND a.attlen IN (2, 4)",
        relation(name)
    ))?;
    for row in &columns {
        let [column, sequence, largest] = row.as_slice() else {
            continue;
        };
        let outgrown = format!(
            "SELECT CASE WHEN has_sequence_privilege({0}, 'USAGE, UPDATE') THEN abs(nextval({0})) \
             > {largest} END",
            literal(sequence)
        );
        if database.run(&outgrown)? == [["t"]] {
            return Err(ConnectorError::Retry(printable(&format!(
                "sequence {sequence} has outgrown column {column} of table {name}. Change the \
                 column's type to bigint"
            ))));
        }
    }
    Ok(())
}

pub fn obstacle(database: &mut Postgres, name: &Name) -> Outcome<Option<String>> {
    let (table, relation) = (name.sql(), relation(name));
    if database.run(&format!(
        "SELECT has_any_column_privilege({}, 'INSERT')",
        literal(&table)
    ))? != [["t"]]
    {
        return Ok(Some(format!("Run `GRANT INSERT ON {table} TO ...`")));
    }
    // CASE, since the function fails for what is no sequence.
    let sequences = database.run(&format!(
        "SELECT CAST(CAST(s.oid AS regclass) AS text) FROM pg_attrdef d
         JOIN pg_depend p ON p.classid = CAST('pg_attrdef' AS regclass) AND p.objid = d.oid
         JOIN pg_class s ON s.oid = p.refobjid AND p.refclassid = CAST('pg_class' AS regclass)
         WHERE d.adrelid = {relation}
           AND CASE WHEN s.relkind = 'S' THEN NOT has_sequence_privilege(s.oid, 'USAGE, UPDATE') END"
    ))?;
    if let Some(sequence) = sequences.concat().first() {
        return Ok(Some(format!(
            "A default needs `GRANT USAGE ON SEQUENCE {sequence} TO ...`"
        )));
    }
    if database.version() < 905 {
        return Ok(None);
    }
    let is_permissive = if database.version() >= 1000 {
        "polpermissive"
    } else {
        "true"
    };
    let without_policy = database.run(&format!(
        "SELECT 1 FROM pg_class c WHERE c.oid = {relation} AND row_security_active(c.oid)
           AND NOT EXISTS (SELECT 1 FROM pg_policy, unnest(polroles) AS role WHERE polrelid = c.oid
             AND polcmd IN ('a', '*') AND {is_permissive} AND (role = 0 OR pg_has_role(role, 'USAGE')))"
    ))?;
    let remedy = format!("Row-level security needs `CREATE POLICY ... ON {table} FOR INSERT`");
    Ok((!without_policy.is_empty()).then_some(remedy))
}

/// A publication refuses UPDATE and DELETE on a table that has neither a key nor a replica
/// identity.
pub fn allow_deletes_when_published(database: &mut Postgres, name: &Name) -> Outcome {
    if database.version() < 1000 {
        return Ok(());
    }
    let lacking = database.run(&format!(
        "SELECT 1 FROM pg_class c WHERE c.oid = {} AND c.relkind = 'r' AND \
         c.relreplident = 'd'
           AND pg_has_role(c.relowner, 'USAGE') AND NOT EXISTS (SELECT 1 FROM pg_index WHERE \
         indrelid = c.oid AND indisprimary)",
        relation(name)
    ))?;
    if !lacking.is_empty() {
        database.run(&format!("ALTER TABLE {} REPLICA IDENTITY FULL", name.sql()))?;
    }
    Ok(())
}

pub fn is_known_to_be_empty(database: &mut Postgres, name: &Name) -> Outcome<bool> {
    let relation = relation(name);
    let hides_rows = if database.version() >= 905 {
        "relrowsecurity"
    } else {
        "false"
    };
    let sees_all = database.run(&format!(
        "SELECT has_any_column_privilege(oid, 'SELECT') AND NOT {hides_rows} FROM pg_class WHERE \
         oid = {relation}"
    ))?;
    Ok(sees_all == [["t"]]
        && database
            .run(&format!("SELECT 1 FROM {} LIMIT 1", name.sql()))?
            .is_empty())
}

/// False for all but plain, logged tables.
pub fn is_blank(database: &mut Postgres, name: &Name) -> Outcome<bool> {
    let size = database.run(&format!(
        "SELECT pg_relation_size(oid) FROM pg_class WHERE oid = {} AND relkind = 'r' AND NOT \
         relhassubclass",
        relation(name)
    ))?;
    // An extension may keep the rows elsewhere.
    Ok(size == [["0"]]
        && durability(database, name)? == Durability::Logged
        && is_known_to_be_empty(database, name)?)
}
