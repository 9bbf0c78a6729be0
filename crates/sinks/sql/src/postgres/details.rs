//! What staging needs to know of a table, beyond what plain inserts do.

use offtake_engine::{ConnectorError, Outcome};

use super::connection::Postgres;
use super::sql::{literal, relation};
use super::{greenplum, views};
use crate::database::{Database, SqlFunction};
use crate::table::{Table, TableDetails};

pub fn read(database: &mut Postgres, table: &Table) -> Outcome<TableDetails> {
    let (name, relation) = (literal(&table.name.sql()), relation(&table.name));
    let identity = if database.version() >= 1000 {
        "a.attidentity <> ''"
    } else {
        "false"
    };
    let has_policies = if database.version() >= 905 {
        "c.relrowsecurity"
    } else {
        "false"
    };
    let is_external = greenplum::is_external(database);
    let answer = database.run(&format!(
        "SELECT a.attname, a.atttypid, format_type(a.atttypid, a.atttypmod), t.typtype = 'd',
                (SELECT ' COLLATE ' || quote_ident(n.nspname) || '.' || quote_ident(l.collname) \
         FROM pg_collation l
                 JOIN pg_namespace n ON n.oid = l.collnamespace WHERE l.oid = a.attcollation AND \
         l.collname <> 'default'),
                CASE WHEN {identity} THEN 'nextval(' || \
         quote_literal(pg_get_serial_sequence({name}, a.attname)) || ')'
                     ELSE coalesce(pg_get_expr(d.adbin, d.adrelid), pg_get_expr(t.typdefaultbin, \
         0)) END,
                a.attnum = ANY (k.conkey),
                NOT k.condeferrable AND c.relkind = 'r' AND NOT c.relhasrules AND NOT \
         c.relhassubclass AND has_table_privilege(c.oid, 'SELECT'),
                c.relkind IN ('r', 'p') AND NOT (c.relhasrules OR {has_policies} OR {is_external})
         FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT \
         a.attisdropped
         JOIN pg_type t ON t.oid = a.atttypid
         LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
         LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.contype = 'p'
         WHERE c.oid = {relation} ORDER BY a.attnum"
    ))?;
    let base_columns = views::base_columns(database, table)?;
    let mut details = TableDetails {
        placing_columns: greenplum::placing_columns(database, &table.name)?,
        needs_json_casts: database.version() < 905,
        ..behaviour(database, &relation, has_policies)?
    };
    for row in &answer {
        let [
            name,
            oid,
            declared,
            is_domain,
            collation,
            default,
            is_in_key,
            has_arbiter,
            takes_copy,
        ] = row.as_slice()
        else {
            continue;
        };
        details.takes_copy = takes_copy == "t";
        let column = table.columns.iter().find(|column| column.name == *name);
        if is_in_key == "t" {
            details.primary_key.push(name.clone());
            // Some versions count the inserted and the updated columns towards one limit.
            let fits = table.names.len() <= 800;
            // A key column counts as required only in a table without triggers.
            details.has_arbiter =
                has_arbiter == "t" && fits && column.is_some_and(|column| column.is_required);
        }
        if column.is_some() {
            let declared = if is_domain == "t" {
                base_type(database, oid)?
            } else {
                declared.clone()
            };
            let default = Some(default.clone()).filter(|default| !default.is_empty());
            let in_base = || base_columns.get(name)?.default.clone();
            details
                .columns
                .push((declared + collation, default.or_else(in_base)));
        }
    }
    if details.columns.len() == table.columns.len() {
        Ok(details)
    } else {
        Err(ConnectorError::SchemaChanged)
    }
}

/// What happens when the table is written to.
fn behaviour(database: &mut Postgres, relation: &str, has_policies: &str) -> Outcome<TableDetails> {
    let answer = database.run(&format!(
        "SELECT c.relkind, {has_policies},
                EXISTS (SELECT 1 FROM pg_rewrite WHERE ev_class = c.oid AND ev_type <> '1'),
                EXISTS (SELECT 1 FROM pg_trigger WHERE NOT tgisinternal
                  AND (tgrelid = c.oid OR tgrelid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = c.oid))),
                (SELECT bool_and(indimmediate AND NOT indisexclusion) FROM pg_index
                 WHERE indrelid = c.oid AND (indisunique OR indisexclusion))
         FROM pg_class c WHERE c.oid = {relation}"
    ))?;
    let Some([kind, has_policies, has_rules, has_triggers, has_plain_keys]) =
        answer.first().map(Vec::as_slice)
    else {
        return Err(ConnectorError::SchemaChanged);
    };
    let has_rules = has_rules == "t";
    let is_passive = !has_rules && has_triggers != "t";
    // A view hands the clause on to its table.
    let has_keys = has_plain_keys == "t" || (kind == "v" && is_passive);
    Ok(TableDetails {
        has_rules,
        skips_on_conflict: has_keys
            && !has_rules
            && database.version() >= 905
            && !database.is_greenplum(),
        is_passive: is_passive && has_policies != "t" && !database.is_greenplum(),
        ..TableDetails::default()
    })
}

pub fn functions(database: &mut Postgres, names: &[String]) -> Outcome<Vec<SqlFunction>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let answer = database.run(&format!(
        "SELECT DISTINCT proretset, nspname = 'pg_catalog' FROM pg_proc JOIN pg_namespace n ON \
         n.oid = pronamespace
         WHERE proname IN ({})",
        names
            .iter()
            .map(|name| literal(name))
            .collect::<Vec<_>>()
            .join(", ")
    ))?;
    let function = |row: &Vec<String>| SqlFunction {
        returns_set: row[0] == "t",
        is_built_in: row[1] == "t",
    };
    Ok(answer.iter().map(function).collect())
}

fn base_type(database: &mut Postgres, domain: &str) -> Outcome<String> {
    let answer = database.run(&format!(
        "SELECT b.oid, format_type(b.oid, d.typtypmod), b.typtype FROM pg_type d JOIN pg_type b \
         ON b.oid = d.typbasetype WHERE d.oid = {}",
        literal(domain)
    ))?;
    match answer.first().map(Vec::as_slice) {
        Some([base, _, class]) if class == "d" => base_type(database, base),
        Some([_, declared, _]) => Ok(declared.clone()),
        _ => Err(ConnectorError::SchemaChanged),
    }
}
