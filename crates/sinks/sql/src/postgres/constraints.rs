//! A table's constraints, as SQL that finds the rows which break them.

use offtake_engine::Outcome;

use super::connection::Postgres;
use super::sql::relation;
use crate::changes::mentions;
use crate::database::{Constraint, ConstraintRule, Database};
use crate::name::{Name, quoted};
use crate::table::{Table, UniqueKey};

pub fn unique_keys(database: &mut Postgres, name: &Name) -> Outcome<Vec<UniqueKey>> {
    let parts = if database.version() >= 1100 {
        "indnkeyatts"
    } else {
        "indnatts"
    };
    let since = |version, fact| {
        if database.version() >= version {
            fact
        } else {
            "false"
        }
    };
    let nulls_are_equal = since(1500, "indnullsnotdistinct");
    let is_numbered = since(
        1000,
        "EXISTS (SELECT 1 FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey) AND attidentity = 'a')",
    );
    let answer = database.run(&format!(
        "SELECT c.relname, pg_get_indexdef(indexrelid, part, true), pg_get_expr(indpred, indrelid),
                (SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum = indkey[part - 1]),
                {nulls_are_equal}, {is_numbered}
         FROM (SELECT *, generate_series(1, {parts}) AS part FROM pg_index
               WHERE indrelid = {} AND indisunique AND indisvalid AND NOT indisexclusion) AS i
         JOIN pg_class c ON c.oid = indexrelid ORDER BY indexrelid, part",
        relation(name)
    ))?;
    let key = |rows: &[Vec<String>]| {
        let column = |index: usize| {
            rows.iter()
                .map(|row| row[index].clone())
                .collect::<Vec<_>>()
        };
        let (name, condition, columns) = (rows[0][0].clone(), &rows[0][2], column(3));
        let mut key = UniqueKey {
            nulls_are_equal: rows[0][4] == "t",
            is_numbered: rows[0][5] == "t",
            ..UniqueKey::of_columns(name, columns.clone())
        };
        if !condition.is_empty() || columns.contains(&String::new()) {
            (key.parts, key.columns) = (column(1), None);
        }
        if !condition.is_empty() {
            key.condition.clone_from(condition);
        }
        key
    };
    Ok(answer
        .chunk_by(|one, next| one[0] == next[0])
        .map(key)
        .collect())
}

/// There are none where a rule or a trigger may change a row first.
pub fn read(database: &mut Postgres, table: &Table, updates: bool) -> Outcome<Vec<Constraint>> {
    if database.is_distributed() || database.version() < 905 || table.needs_insert.is_some() {
        return Ok(Vec::new());
    }
    let relation = relation(&table.name);
    let family = format!(
        "WITH RECURSIVE family AS (SELECT CAST({relation} AS oid) AS oid
           UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)"
    );
    // Of a trigger's type, 2 is BEFORE, 4 INSERT and 16 UPDATE.
    let events = if updates { 20 } else { 4 };
    let facts = database.run(&format!(
        "{family} SELECT relkind = 'p', has_table_privilege(oid, 'SELECT'),
           EXISTS (SELECT 1 FROM pg_trigger JOIN family ON tgrelid = family.oid
                   WHERE NOT tgisinternal AND tgtype & {events} <> 0)
         FROM pg_class WHERE oid = {relation} AND relkind IN ('r', 'p') AND NOT relhasrules
           AND has_database_privilege(current_database(), 'TEMPORARY')
           AND NOT EXISTS (SELECT 1 FROM pg_trigger JOIN family ON tgrelid = family.oid
                           WHERE tgtype & 2 = 2 AND tgtype & {events} <> 0)"
    ))?;
    let Some([is_partitioned, may_read, has_trigger]) = facts.first().map(Vec::as_slice) else {
        return Ok(Vec::new());
    };
    let mut all = Vec::new();
    if is_partitioned == "t" {
        all.extend(partition_bounds(database, table, &family)?);
    }
    all.extend(checks(database, table, &relation)?);
    // It may write the row that a later one refers to, or remove one whose key that has.
    if has_trigger == "t" {
        return Ok(all);
    }
    // Whether an update finds a value taken depends on all the updates before it.
    if may_read == "t" && !updates {
        let only = if is_partitioned == "t" { "" } else { "ONLY " };
        for key in unique_keys(database, &table.name)? {
            let sql = format!("{} {}", key.parts.join(" "), key.condition);
            all.extend(columns_in(table, &sql).map(|columns| Constraint {
                refusal: format!(
                    "duplicate key value violates unique constraint \"{}\"",
                    key.name
                ),
                columns: key.columns.clone().unwrap_or(columns),
                precedes_keys: false,
                rule: ConstraintRule::Unique(key, format!("{only}{}", table.name.sql())),
            }));
        }
    }
    if !database.has_replica_role {
        all.extend(foreign_keys(database, table, &relation)?);
    }
    Ok(all)
}

/// `None` if it reads the row as a whole, or where it is stored.
fn columns_in(table: &Table, sql: &str) -> Option<Vec<String>> {
    let named = table.names.iter().filter(|name| mentions(sql, name));
    (!sql.contains(".*") && !mentions(sql, "tableoid")).then(|| named.cloned().collect())
}

fn partition_bounds(
    database: &mut Postgres,
    table: &Table,
    family: &str,
) -> Outcome<Option<Constraint>> {
    let bounds = database.run(&format!(
        "{family} SELECT coalesce(pg_get_partition_constraintdef(oid), 'true')
         FROM family JOIN pg_class USING (oid) WHERE relkind <> 'p'"
    ))?;
    let fits = bounds.concat().join(" OR ");
    let fits = if fits.is_empty() { "false" } else { &fits };
    Ok(columns_in(table, fits).map(|columns| Constraint {
        refusal: format!(
            "no partition of relation \"{}\" found for row",
            table.name.table
        ),
        columns,
        precedes_keys: true,
        rule: ConstraintRule::Violation(format!("NOT ({fits})")),
    }))
}

fn checks(database: &mut Postgres, table: &Table, relation: &str) -> Outcome<Vec<Constraint>> {
    let name = &table.name.table;
    let required = database.run(&format!(
        "SELECT attname FROM pg_attribute WHERE attrelid = {relation} AND attnum > 0 AND attnotnull ORDER BY attnum"
    ))?;
    let not_null = |column: String| Constraint {
        refusal: format!(
            "null value in column \"{column}\" of relation \"{name}\" violates not-null constraint"
        ),
        precedes_keys: true,
        rule: ConstraintRule::Violation(format!("CAST({} AS text) IS NULL", quoted(&column))),
        columns: vec![column],
    };
    // The encoder has rejected a null for a column that it knows to be required.
    let is_unchecked = |name: &String| {
        let mut columns = table.columns.iter();
        columns.any(|column| column.name == *name && !column.is_required)
    };
    let mut all: Vec<_> = required
        .concat()
        .into_iter()
        .filter(is_unchecked)
        .map(not_null)
        .collect();
    // A function of the user's may read the rows that the batch has written so far.
    let checks = database.run(&format!(
        "SELECT conname, pg_get_expr(conbin, conrelid) FROM pg_constraint k
         WHERE conrelid = {relation} AND contype = 'c' AND NOT EXISTS (SELECT 1 FROM pg_depend
           WHERE classid = k.tableoid AND objid = k.oid AND refclassid = CAST('pg_proc' AS regclass))
         ORDER BY conname"
    ))?;
    for row in &checks {
        all.extend(columns_in(table, &row[1]).map(|columns| Constraint {
            refusal: format!(
                "new row for relation \"{name}\" violates check constraint \"{}\"",
                row[0]
            ),
            columns,
            precedes_keys: true,
            rule: ConstraintRule::Violation(format!("NOT ({})", row[1])),
        }));
    }
    Ok(all)
}

/// Those whose other table this user sees whole. A row may bring the one that it refers to in its
/// own table, so those are left out too.
fn foreign_keys(
    database: &mut Postgres,
    table: &Table,
    relation: &str,
) -> Outcome<Vec<Constraint>> {
    // A key to a partitioned table has a further one for each partition.
    let is_own = if database.version() >= 1100 {
        "k.conparentid = 0"
    } else {
        "true"
    };
    let answer = database.run(&format!(
        "SELECT conname, CAST(CAST(confrelid AS regclass) AS text),
                (SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = conkey[part]),
                (SELECT attname FROM pg_attribute WHERE attrelid = confrelid AND attnum = confkey[part]),
                (SELECT quote_ident(nspname) || '.' || oprname FROM pg_operator o
                 JOIN pg_namespace n ON n.oid = oprnamespace WHERE o.oid = conpfeqop[part])
         FROM pg_constraint k JOIN pg_class c ON c.oid = confrelid, generate_subscripts(conkey, 1) AS part
         WHERE conrelid = {relation} AND contype = 'f' AND {is_own} AND confrelid <> conrelid AND convalidated
           AND NOT c.relrowsecurity AND has_table_privilege(c.oid, 'SELECT')
           AND has_schema_privilege(c.relnamespace, 'USAGE') ORDER BY k.oid, part"
    ))?;
    let key = |rows: &[Vec<String>]| {
        let each = |test: fn(&Vec<String>) -> String| {
            rows.iter().map(test).collect::<Vec<_>>().join(" AND ")
        };
        let violation = format!(
            "{} AND NOT EXISTS (SELECT 1 FROM {} AS other WHERE {})",
            each(|row| format!("new.{} IS NOT NULL", quoted(&row[2]))),
            rows[0][1],
            each(|row| format!(
                "other.{} OPERATOR({}) new.{}",
                quoted(&row[3]),
                row[4],
                quoted(&row[2])
            ))
        );
        Constraint {
            refusal: format!(
                "insert or update on table \"{}\" violates foreign key constraint \"{}\"",
                table.name.table, rows[0][0]
            ),
            columns: rows.iter().map(|row| row[2].clone()).collect(),
            precedes_keys: false,
            rule: ConstraintRule::Violation(violation),
        }
    };
    Ok(answer
        .chunk_by(|one, next| one[0] == next[0])
        .map(key)
        .collect())
}
