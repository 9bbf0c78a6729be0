//! COPY has no default for each row. So where a field comes and goes, the server works out as many
//! defaults as are needed, and they travel in the rows.

use offtake_formats::{Kind, Value, unhex};

use super::connection::Postgres;
use super::sql::{literal, relation};
use crate::column::{Absent, Column, TypeVariant};
use crate::database::{Database, WriteError};
use crate::table::{CellOf, RowBuffer, RowEncoding, RowRef, Rows, Table};

/// So many COPY statements cost less than asking.
const MAX_RUNS: usize = 8;

/// `None` leaves the rows as they are.
pub fn fill(
    database: &mut Postgres,
    table: &Table,
    rows: &[RowRef<'_>],
) -> Result<Option<Rows>, WriteError> {
    let has_defaults = table
        .columns
        .iter()
        .any(|column| matches!(column.absent, Absent::Omit));
    if !has_defaults || database.is_distributed() || Table::runs(rows).nth(MAX_RUNS).is_none() {
        return Ok(None);
    }
    let mut lacking = vec![0; table.columns.len()];
    for (omitted, run) in Table::runs(rows) {
        omitted
            .iter()
            .for_each(|&column| lacking[column] += run.len());
    }
    let (mut columns, mut queries) = (Vec::new(), Vec::new());
    for (name, as_bytes) in expressions(database, table)? {
        let index = table.columns.iter().position(|column| column.name == name);
        if let Some(index) = index.filter(|&index| (1..rows.len()).contains(&lacking[index])) {
            columns.push(index);
            queries.push(format!(
                "SELECT string_agg(coalesce(encode({as_bytes}, 'hex'), 'null'), ',') FROM generate_series(1, {})",
                lacking[index]
            ));
        }
    }
    if columns.is_empty() {
        return Ok(None);
    }
    let answer = database.execute(&queries.join(";"))?.concat();
    let (mut table, mut defaults) = (table.clone(), Vec::from_iter(lacking.iter().map(|_| None)));
    for (index, values) in columns.into_iter().zip(&answer) {
        defaults[index] = Some(values.split(',').map(|hex| unhex(hex.as_bytes())));
        // The bytes are the cell, whatever the type.
        table.columns[index] = Column {
            kind: if table.encoding == RowEncoding::TextCopy {
                Kind::Text(None)
            } else {
                Kind::Bytes
            },
            variant: TypeVariant::None,
            ..table.columns[index].clone()
        };
    }
    let bytes = rows.iter().map(|row| row.bytes().len() + 16).sum();
    let (mut buffer, mut own) = (RowBuffer::with_capacity(bytes, rows.len()), Vec::new());
    for row in rows {
        own.clear();
        own.extend(defaults.iter_mut().enumerate().map(|(index, values)| {
            values
                .as_mut()
                .filter(|_| !row.fills(index))
                .and_then(Iterator::next)
        }));
        let cells = row
            .cells(&table)
            .zip(&own)
            .map(|(cell, default)| match default {
                Some(bytes) => CellOf::Value(bytes.as_deref().map_or(Value::Null, Value::Bytes)),
                None => cell,
            });
        buffer.push_cells(&table, row.record(), cells);
    }
    Ok(Some(buffer.finish()))
}

/// The columns whose default can be worked out ahead of their row, each with an expression for its
/// cell. One cannot if it may read the table, or if a trigger may ask for the sequence's value.
fn expressions(
    database: &mut Postgres,
    table: &Table,
) -> Result<Vec<(String, String)>, WriteError> {
    let (name, relation) = (literal(&table.name.sql()), relation(&table.name));
    let identity = if database.version() >= 1000 {
        format!(
            "(SELECT 'nextval(' || quote_literal(s) || ')' FROM pg_get_serial_sequence({name}, a.attname) s
              WHERE a.attidentity <> '' AND has_sequence_privilege(s, 'USAGE, UPDATE'))"
        )
    } else {
        "NULL".to_owned()
    };
    let answer = database.run(&format!(
        "SELECT attname, expression, type, send FROM (
           SELECT a.attname, a.attrelid, format_type(a.atttypid, -1) AS type, CAST(t.typsend AS text) AS send,
                  CAST(coalesce(d.adbin, t.typdefaultbin) AS text) AS tree,
                  coalesce(pg_get_expr(d.adbin, d.adrelid), {identity}, pg_get_expr(t.typdefaultbin, 0)) AS expression
           FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
           LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
           WHERE a.attrelid = {relation} AND a.attnum > 0 AND NOT a.attisdropped) AS c
         WHERE expression IS NOT NULL AND expression !~ '(currval|lastval)[(]'
           AND NOT (expression LIKE '%nextval(%'
             AND EXISTS (SELECT 1 FROM pg_trigger WHERE tgrelid = attrelid AND NOT tgisinternal))
           AND NOT EXISTS (SELECT 1 FROM regexp_matches(tree, 'funcid ([0-9]+)', 'g') AS found
             JOIN pg_proc p ON p.oid = CAST(found[1] AS oid) JOIN pg_language l ON l.oid = p.prolang
             WHERE p.provolatile = 'v' AND l.lanname NOT IN ('internal', 'c'))"
    ))?;
    let cell = |row: &Vec<String>| {
        let [name, expression, declared, send] = row.as_slice() else {
            return None;
        };
        let value = format!("CAST({expression} AS {declared})");
        let bytes = match table.encoding {
            RowEncoding::BinaryCopy => format!("{send}({value})"),
            _ => format!("convert_to(CAST({value} AS text), 'UTF8')"),
        };
        Some((name.clone(), bytes))
    };
    Ok(answer.iter().filter_map(cell).collect())
}
