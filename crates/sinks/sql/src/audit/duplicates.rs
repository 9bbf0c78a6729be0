//! Under `on_duplicate: skip`, the expected table needs the target's keys. And a row that was there
//! first is right, whatever its values.

use offtake_core::Findings;
use offtake_core::text::counted;
use offtake_engine::Outcome;

use crate::changes::mentions;
use crate::database::Database;
use crate::name::{Name, quoted};
use crate::settings::TargetSettings;
use crate::table::{Table, UniqueKey};

/// Those by which the target has skipped rows, if a table with its writable columns can have them
/// all.
pub fn keys<D: Database>(
    database: &mut D,
    target: &Table,
    settings: &TargetSettings,
) -> Outcome<Option<Vec<UniqueKey>>> {
    let names = target.columns.iter().map(|column| column.name.as_str());
    let column = |name: &String| {
        Some(
            target.columns[D::DIALECT.naming.find(names.clone(), name)?]
                .name
                .clone(),
        )
    };
    if !settings.changes.key.is_empty() {
        let columns: Option<_> = settings.changes.key.iter().map(column).collect();
        return Ok(columns.map(|columns| vec![UniqueKey::of_columns(String::new(), columns)]));
    }
    let mut keys = database.unique_keys(&target.name)?;
    let is_generated = |name: &&String| names.clone().all(|own| own != *name);
    let reads = |key: &UniqueKey, name: &str| {
        key.parts
            .iter()
            .chain([&key.condition])
            .any(|sql| mentions(sql, name))
    };
    keys.retain(|key| !key.is_numbered);
    let can_be_copied = |key: &UniqueKey| {
        let mut generated = target.names.iter().filter(is_generated);
        !key.parts.is_empty() && !key.nulls_are_equal && !generated.any(|name| reads(key, name))
    };
    Ok(Some(keys).filter(|keys| !keys.is_empty() && keys.iter().all(can_be_copied)))
}

pub fn add_indexes(database: &mut impl Database, table: &Name, keys: &[UniqueKey]) -> Outcome {
    for (number, key) in keys.iter().enumerate() {
        let (parts, condition) = match key.columns {
            Some(_) => (key.parts.join(", "), String::new()),
            None => (
                format!("({})", key.parts.join("), (")),
                format!("WHERE {}", key.condition),
            ),
        };
        let (index, table) = (
            quoted(&format!("{}_key_{number}", table.table)),
            quoted(&table.table),
        );
        database.run(&format!(
            "CREATE UNIQUE INDEX {index} ON {table} ({parts}) {condition}"
        ))?;
    }
    Ok(())
}

/// Takes the rows out of `expected` whose key the target has with other values in `content`.
pub fn excuse(
    database: &mut impl Database,
    expected: &Name,
    target: &Name,
    keys: &[UniqueKey],
    content: &str,
    findings: &mut Findings,
) -> Outcome {
    let (table, mut excused) = (expected.sql(), 0);
    for UniqueKey {
        parts, condition, ..
    } in keys
    {
        let names: Vec<_> = (0..parts.len())
            .map(|index| format!("part_{index}"))
            .collect();
        let named = parts
            .iter()
            .zip(&names)
            .map(|(part, name)| format!("{part} AS {name}"));
        let side = format!(
            "SELECT {}, {content} FROM",
            named.collect::<Vec<_>>().join(", ")
        );
        let rows = format!(
            "FROM {table} WHERE ({condition}) AND ({}) IN (SELECT {} FROM
               ({side} {} WHERE {condition} EXCEPT {side} {table}) AS other)",
            parts.join(", "),
            names.join(", "),
            target.sql()
        );
        let count = database.run(&format!("SELECT count(*) {rows}; DELETE {rows}"))?;
        excused += count.concat().concat().parse().unwrap_or(0);
    }
    if excused > 0 {
        findings.unchecked.push(format!(
            "{} of table {target} with other values than the first record for the key. Under \
             `on_duplicate: skip`, such a row may have been there before",
            counted(excused, "row")
        ));
    }
    Ok(())
}
