//! How rows reach a view or a foreign table, and what a view's columns are in its table.

use std::collections::HashMap;

use offtake_core::FatalError;
use offtake_engine::Outcome;

use super::connection::Postgres;
use super::sql::{identity_and_generated, relation};
use crate::database::Database;
use crate::name::Name;
use crate::table::{Answer, Table};

/// How many views may lie on each other.
const MAX_DEPTH: usize = 32;
/// Holds for a relation `c` whose inserts a trigger takes.
const HAS_INSERT_TRIGGER: &str =
    "EXISTS (SELECT 1 FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 68 = 68)";

#[derive(Default)]
pub struct Access {
    /// As [`Table::needs_insert`].
    pub needs_insert: Option<String>,
    /// The columns of a view that cannot be written.
    pub read_only: Vec<String>,
}

/// What an insert through a view does with one of its columns.
#[derive(Clone)]
pub struct BaseColumn {
    pub default: Option<String>,
    is_writable: bool,
}

fn kind_of(signature: &Answer) -> &str {
    let first = signature.first().and_then(|row| row.first());
    first.map_or("", String::as_str)
}

/// Fails if no INSERT would work.
pub fn access(database: &mut Postgres, name: &Name, signature: &Answer) -> Outcome<Access> {
    let in_signature = signature.first().and_then(|row| row.last()).cloned();
    let mut access = Access {
        needs_insert: in_signature.filter(|why| !why.is_empty()),
        read_only: Vec::new(),
    };
    let (what, takes_copy, remedy) = match kind_of(signature) {
        "v" => (
            "a view",
            format!("{} AND {HAS_INSERT_TRIGGER}", database.version() >= 1000),
            "Give it an INSTEAD OF INSERT trigger, or correct `sink.table`",
        ),
        // Other wrappers may lack COPY.
        "f" => (
            "a foreign table",
            format!(
                "{} AND EXISTS (SELECT 1 FROM pg_foreign_table JOIN pg_foreign_server s ON s.oid = ftserver
                   JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw WHERE ftrelid = c.oid AND fdwname = 'postgres_fdw')",
                database.version() >= 1100
            ),
            "Correct `sink.table`",
        ),
        _ => return Ok(access),
    };
    let relation = relation(name);
    let facts = database.run(&format!(
        "SELECT pg_relation_is_updatable(c.oid, true) & 8 = 8, {takes_copy} FROM pg_class c WHERE c.oid = {relation}"
    ))?;
    match facts.concat().as_slice() {
        [takes_inserts, _] if takes_inserts != "t" => {
            return Err(FatalError::usage(format!(
                "{name} is {what} that takes no INSERT. {remedy}"
            ))
            .into());
        }
        [_, takes_copy] if takes_copy == "t" => {}
        _ => drop(access.needs_insert.get_or_insert(format!("is {what}"))),
    }
    let columns = by_name(database, &relation)?.into_iter();
    access.read_only.extend(
        columns
            .filter(|(_, base)| !base.is_writable)
            .map(|(name, _)| name),
    );
    Ok(access)
}

/// By name. Empty unless `table` is a view that PostgreSQL writes through by itself.
pub fn base_columns(
    database: &mut Postgres,
    table: &Table,
) -> Outcome<HashMap<String, BaseColumn>> {
    if kind_of(&table.signature) != "v" {
        return Ok(HashMap::new());
    }
    by_name(database, &relation(&table.name))
}

fn by_name(database: &mut Postgres, relation: &str) -> Outcome<HashMap<String, BaseColumn>> {
    Ok(columns(database, relation, MAX_DEPTH)?
        .into_values()
        .collect())
}

/// Each column of a relation by its number, with its name.
fn columns(
    database: &mut Postgres,
    relation: &str,
    depth: usize,
) -> Outcome<HashMap<String, (String, BaseColumn)>> {
    let [identity, generated] = identity_and_generated(database.version());
    // A sequence goes by its number, since this user may not be allowed to name its schema.
    let own = database.run(&format!(
        "SELECT a.attnum, a.attname, {identity} <> 'a' AND {generated} = '',
                CASE WHEN {identity} <> '' OR pg_get_expr(d.adbin, d.adrelid) ~ '^nextval[(][^()]*[)]$'
                  THEN (SELECT 'nextval(' || min(s.oid) || ')' FROM pg_class s, pg_depend p WHERE s.relkind = 'S'
                    AND ((p.objid = d.oid AND p.refobjid = s.oid)
                      OR (p.objid = s.oid AND p.refobjid = a.attrelid AND p.refobjsubid = a.attnum AND p.deptype = 'i')))
                  ELSE pg_get_expr(d.adbin, d.adrelid) END
         FROM pg_attribute a LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
         WHERE a.attrelid = {relation} AND a.attnum > 0 AND NOT a.attisdropped"
    ))?;
    let column = |row: &Vec<String>| {
        let base = BaseColumn {
            default: Some(row[3].clone()).filter(|default| !default.is_empty()),
            is_writable: row[2] == "t",
        };
        (row[0].clone(), (row[1].clone(), base))
    };
    let mut columns: HashMap<_, _> = own.iter().map(column).collect();
    let definition = database.run(&format!(
        "SELECT ev_action FROM pg_rewrite JOIN pg_class c ON c.oid = ev_class
         WHERE c.oid = {relation} AND ev_type = '1' AND NOT {HAS_INSERT_TRIGGER}
           AND NOT EXISTS (SELECT 1 FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '3' AND is_instead)"
    ))?;
    let origins = origins(&definition.concat().concat());
    let base = match origins.iter().find(|origin| origin.table != 0) {
        Some(origin) if depth > 0 => self::columns(database, &origin.table.to_string(), depth - 1)?,
        _ => HashMap::new(),
    };
    for origin in origins {
        let Some((_, own)) = columns.get_mut(&origin.number) else {
            continue;
        };
        let in_base = base.get(&origin.column).map(|(_, column)| column);
        own.is_writable = in_base.is_some_and(|column| column.is_writable);
        own.default = own.default.take().or_else(|| in_base?.default.clone());
    }
    Ok(columns)
}

/// Where a view's column is from. An expression has table 0.
#[derive(Debug, PartialEq)]
pub struct Origin {
    number: String,
    table: u32,
    column: String,
}

/// Reads a view's stored query, which is the only place that says so. Its nodes are in braces, and
/// those of its own columns lie directly in the first.
pub fn origins(tree: &str) -> Vec<Origin> {
    let (mut origins, mut node, mut depth) = (Vec::new(), String::new(), 0);
    let mut chars = tree.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => drop(chars.next()),
            '{' => depth += 1,
            '}' => {
                depth -= 1;
                if depth == 1 {
                    origins.extend(origin(&std::mem::take(&mut node)));
                }
            }
            _ if depth == 2 => node.push(c),
            _ => {}
        }
    }
    origins
}

fn origin(node: &str) -> Option<Origin> {
    let node = node.strip_prefix("TARGETENTRY ")?;
    let after = |label: &str| node.rsplit_once(label)?.1.split(' ').next();
    Some(Origin {
        number: after(" :resno ")?.to_owned(),
        table: after(" :resorigtbl ")?.parse().ok()?,
        column: after(" :resorigcol ")?.to_owned(),
    })
}
