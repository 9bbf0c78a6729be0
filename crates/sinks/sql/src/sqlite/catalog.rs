//! Reads a table's columns, and what their declared types ask for.

use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};
use offtake_formats::Kind;

use super::connection::{Sqlite, literal};
use crate::column::{Absent, Column, Policy, TypeVariant};
use crate::database::Database;
use crate::name::{Name, quoted};
use crate::table::{Answer, RowEncoding, Table, TableDetails, UniqueKey};

pub fn signature_query(name: &Name) -> String {
    let table = literal(&name.table);
    format!(
        "SELECT name, type, dflt_value IS NOT NULL, hidden,
                \"notnull\" AND NOT pk AND NOT EXISTS (SELECT 1 FROM sqlite_schema WHERE type = \
         'trigger' AND tbl_name = {table} COLLATE NOCASE), {}
         FROM pragma_table_xinfo({table}) c ORDER BY cid",
        keeps_values("c.type", &table)
    )
}

/// Holds for the `ANY` of a STRICT table. In other tables, that type turns text into numbers.
fn keeps_values(declared: &str, table: &str) -> String {
    format!(
        "upper({declared}) = 'ANY' AND EXISTS (SELECT 1 FROM pragma_table_list({table}) WHERE strict)"
    )
}

pub fn table(name: &Name, signature: Answer) -> Table {
    let column = |row: &Vec<String>| {
        let [
            name,
            declared,
            has_default,
            hidden,
            is_required,
            keeps_values,
        ] = row.as_slice()
        else {
            return None;
        };
        let (kind, variant) = match keeps_values.as_str() {
            "1" => interpret(""),
            _ => interpret(&declared.to_ascii_lowercase()),
        };
        (hidden == "0").then(|| Column {
            name: name.clone(),
            described: printable(&if declared.is_empty() {
                name.clone()
            } else {
                format!("{name} ({declared})")
            }),
            kind,
            variant,
            absent: if has_default == "1" {
                Absent::Omit
            } else {
                Absent::Null
            },
            is_required: is_required == "1",
            narrow_type: None,
            policy: Policy::default(),
        })
    };
    Table {
        name: name.clone(),
        names: signature
            .iter()
            .filter_map(|row| row.first().cloned())
            .collect(),
        columns: signature.iter().filter_map(column).collect(),
        encoding: RowEncoding::Sqlite,
        needs_insert: None,
        signature,
    }
}

pub fn details(database: &mut Sqlite, table: &Table) -> Outcome<TableDetails> {
    let name = literal(&table.name.table);
    // Only an index tells of a column's collation.
    let answer = database.run(&format!(
        "SELECT c.name, CASE WHEN {} THEN '' ELSE c.type END, c.dflt_value, c.pk, c.hidden,
                (SELECT x.coll FROM pragma_index_list({name}) i, pragma_index_xinfo(i.name) x \
         WHERE x.cid = c.cid AND x.key AND i.origin <> 'c')
         FROM pragma_table_xinfo({name}) c ORDER BY c.cid",
        keeps_values("c.type", &name)
    ))?;
    let triggers = database.run(&format!(
        "SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = {name} COLLATE NOCASE"
    ))?;
    let indexes = database.run(&format!(
        "SELECT 1 FROM pragma_index_list({name}) WHERE \"unique\""
    ))?;
    let mut details = TableDetails {
        is_passive: triggers.is_empty(),
        ..TableDetails::default()
    };
    for row in answer {
        let Ok(
            [
                column,
                mut declared,
                default,
                place_in_key,
                hidden,
                collation,
            ],
        ) = <[String; 6]>::try_from(row)
        else {
            continue;
        };
        if place_in_key != "0" {
            details.primary_key.push(column);
        }
        if !collation.is_empty() {
            declared += &format!(" COLLATE {}", quoted(&collation));
        }
        if hidden == "0" {
            details.columns.push((
                declared,
                Some(default).filter(|default| !default.is_empty()),
            ));
        }
    }
    details.skips_on_conflict = !indexes.is_empty() || !details.primary_key.is_empty();
    if details.columns.len() == table.columns.len() {
        Ok(details)
    } else {
        Err(ConnectorError::SchemaChanged)
    }
}

/// One that is partial, or has an expression, has no parts.
pub fn unique_keys(database: &mut Sqlite, name: &Name) -> Outcome<Vec<UniqueKey>> {
    let table = literal(&name.table);
    // A primary key that is the rowid has no index.
    let answer = database.run(&format!(
        "SELECT '', name, 1 FROM pragma_table_info({table}) WHERE pk > 0
         UNION ALL SELECT i.name, c.name, NOT i.partial AND c.cid >= 0
         FROM pragma_index_list({table}) i, pragma_index_info(i.name) c WHERE i.\"unique\" AND i.origin <> 'pk'"
    ))?;
    let key = |rows: &[Vec<String>]| {
        let columns = rows.iter().map(|row| row[1].clone()).collect();
        let mut key = UniqueKey::of_columns(rows[0][0].clone(), columns);
        if rows.iter().any(|row| row[2] != "1") {
            (key.parts, key.columns) = (Vec::new(), None);
        }
        key
    };
    Ok(answer
        .chunk_by(|one, next| one[0] == next[0])
        .map(key)
        .collect())
}

fn interpret(declared: &str) -> (Kind, TypeVariant) {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    // SQLite's own rule, by which even `point` and `interval` are integers.
    let keeps_text =
        !has(&["int"]) && (declared.is_empty() || has(&["char", "clob", "text", "blob"]));
    let kind = match declared {
        _ if has(&["json"]) => Kind::Json,
        _ if has(&["bool"]) => Kind::Bool,
        _ if has(&["int"]) && !has(&["point", "interval"]) => Kind::Integer(8),
        _ if has(&["char", "clob", "text"]) => Kind::Text(None),
        _ if has(&["blob", "bytea"]) => Kind::Bytes,
        _ if has(&["real", "floa", "doub"]) => Kind::Float64,
        _ if has(&["timestamp", "datetime"]) => Kind::Timestamp(6),
        _ if has(&["numeric", "decimal"]) => Kind::Decimal(None),
        "date" => Kind::Date,
        "uuid" => Kind::Uuid,
        _ => Kind::Any,
    };
    (
        kind,
        if keeps_text {
            TypeVariant::None
        } else {
            TypeVariant::NumericAffinity
        },
    )
}
