//! Finds the rows that break a table's constraints with a query for each, and writes none of them.
//!
//! A verdict makes a dead letter, so the table itself has to confirm each kind of them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use offtake_core::text::{excerpt, printable};
use offtake_engine::Outcome;

use super::{Suspect, records};
use crate::changes::own_columns::{Flag, ORDER};
use crate::changes::{Skipping, StagedColumn, Statements};
use crate::database::{Constraint, ConstraintRule, DataError, Database, WriteError, data_error_of};
use crate::name::quoted;
use crate::routing::BoundTable;
use crate::settings::{Mode, TargetSettings};
use crate::staging::Staging;
use crate::table::{Answer, CellOf, RowBuffer, RowEncoding, RowRef};

/// Fewer are as quickly tried one by one.
const MIN_ROWS: usize = 100;

/// A row breaks a constraint, or shares a unique key with another row of the batch.
struct Finding<'a> {
    constraint: usize,
    /// Equal for the rows that share the key. Empty if the row is bad by itself.
    group: &'a str,
    values: &'a str,
}

/// Within the caller's transaction, which it leaves as it was. It may find only some of the bad
/// records, or none.
pub fn screen<'r, 'a, D: Database>(
    database: &mut D,
    bound: &BoundTable,
    settings: &TargetSettings,
    rows: &'r [RowRef<'a>],
) -> Outcome<Vec<Suspect<'r, 'a>>> {
    if rows.len() < MIN_ROWS || rows.iter().any(RowRef::is_truncate) {
        return Ok(Vec::new());
    }
    let updates = settings.changes.mode != Mode::Insert;
    let mut constraints = database.constraints(&bound.table, updates)?;
    // A duplicate may be skipped before a constraint is looked at.
    match bound
        .staging
        .as_ref()
        .and_then(|staging| staging.staged.skipping)
    {
        Some(Skipping::OnConflict) => constraints.retain(|constraint| constraint.precedes_keys),
        Some(Skipping::ByKey) => constraints.clear(),
        None => {}
    }
    if constraints.is_empty() {
        return Ok(Vec::new());
    }
    database.run("SAVEPOINT screening")?;
    let answer = match find(database, bound, settings, rows, &constraints) {
        Ok(answer) => answer,
        // As when an expression fails for some row.
        Err(WriteError::Data(_)) => Answer::new(),
        Err(WriteError::Other(error)) => return Err(error),
    };
    // What staging has set must not sway the table's verdict.
    database.run("ROLLBACK TO screening")?;
    let suspects = confirmed(database, bound, rows, &constraints, &answer)?;
    database.run("ROLLBACK TO screening; RELEASE screening")?;
    Ok(suspects)
}

/// Each line has a row's index, and then the parts of a [`Finding`].
fn find<D: Database>(
    database: &mut D,
    bound: &BoundTable,
    settings: &TargetSettings,
    rows: &[RowRef<'_>],
    constraints: &[Constraint],
) -> Result<Answer, WriteError> {
    let all_queries = |statements: &Statements<'_>| -> Vec<String> {
        let each = constraints.iter().enumerate();
        let queries = each.filter_map(|(index, constraint)| queries(statements, index, constraint));
        queries.flatten().collect()
    };
    let by_shortcut = rows.iter().filter(|row| row.is_by_shortcut()).count();
    let table = match (&bound.staging, &bound.shortcut) {
        (None, _) => &bound.table,
        (Some(staging), _) if by_shortcut == 0 => {
            return staging.query(database, rows, all_queries);
        }
        (_, Some(shortcut)) if by_shortcut == rows.len() => &shortcut.table,
        _ => return Ok(Answer::new()),
    };
    // Staging sets the time zone, and a binary COPY does not.
    let set_zone = match table.encoding {
        RowEncoding::BinaryCopy => database
            .run("SELECT 'SET LOCAL timezone = ' || quote_literal(current_setting('timezone'))")?,
        _ => Answer::new(),
    };
    let all_queries =
        |statements: &Statements<'_>| [set_zone.concat(), all_queries(statements)].concat();
    let staging = Staging::of_plain_rows(database, table, settings)?;
    let bytes = rows.iter().map(|row| row.bytes().len() + 4).sum();
    let mut buffer = RowBuffer::with_capacity(bytes, rows.len());
    for row in rows {
        let cells = row.cells(table).chain([CellOf::Absent]);
        buffer.push_cells(&staging.fields, row.record(), cells);
    }
    let rows = buffer.finish();
    staging.query(database, &rows.refs(0).collect::<Vec<_>>(), all_queries)
}

/// Holds for a row whose value for the column is certain to be stored. `None` if none is.
fn is_known(statements: &Statements<'_>, column: &StagedColumn) -> Option<String> {
    let inserts = statements.staged.changes.mode == Mode::Insert;
    match column.field {
        _ if !inserts && !column.is_key && !column.is_updated => None,
        Some(field) if !inserts || column.default.is_some() => Some(Flag::Fills(field).is_set()),
        _ => Some("1 = 1".into()),
    }
}

fn queries(
    statements: &Statements<'_>,
    index: usize,
    constraint: &Constraint,
) -> Option<Vec<String>> {
    let mut known = vec!["1 = 1".to_owned()];
    for name in &constraint.columns {
        let column = statements
            .staged
            .columns()
            .find(|column| column.name == *name)?;
        known.push(is_known(statements, column)?);
    }
    let (rows, known) = (statements.certain_puts()?, known.join(" AND "));
    let columns: Vec<_> = constraint.columns.iter().map(|name| quoted(name)).collect();
    let values: String = columns.iter().map(|column| format!("{column}, ")).collect();
    let values = format!("concat_ws(', ', {values}NULL)");
    let start = format!("SELECT {ORDER} / {}, {index}", statements.parts_per_row());
    let (key, table) = match &constraint.rule {
        ConstraintRule::Unique(key, table) => (key, table),
        // The fence keeps a value that is not known from failing the expression.
        ConstraintRule::Violation(violation) => {
            let fence = statements.sql.optimization_fence();
            return Some(vec![format!(
                "{start}, '', {values} FROM (SELECT * FROM {rows} AS new WHERE {known} {fence}) AS new WHERE {violation}"
            )]);
        }
    };
    let each = |text: fn(&str, &str) -> String, separator: &str| {
        let parts = key.parts.iter().enumerate();
        let parts = parts.map(|(index, part)| text(part, &format!("\"offtake key {index}\"")));
        parts.collect::<Vec<_>>().join(separator)
    };
    let keyed = format!(
        "(SELECT {ORDER}, {}, {} FROM {rows} AS new WHERE {known} AND ({}) AND {})",
        columns.join(", "),
        each(|part, name| format!("{part} AS {name}"), ", "),
        key.condition,
        each(|part, _| format!("{part} IS NOT NULL"), " AND ")
    );
    let stored = format!(
        "{start}, '', {values} FROM {keyed} AS new WHERE EXISTS (SELECT 1 FROM {table} AS old WHERE ({}) AND {})",
        key.condition,
        each(|part, name| format!("{part} = new.{name}"), " AND ")
    );
    let shared = format!(
        "{start}, \"offtake group\", {values} FROM (
           SELECT *, dense_rank() OVER by_key AS \"offtake group\",
             count(*) OVER (by_key RANGE BETWEEN CURRENT ROW AND CURRENT ROW) AS \"offtake rows\"
           FROM {keyed} AS new WINDOW by_key AS (ORDER BY {})) AS new WHERE \"offtake rows\" > 1",
        each(|_, name| name.to_owned(), ", ")
    );
    Some(vec![stored, shared])
}

/// By row, in the order of the constraints.
fn findings(answer: &Answer) -> BTreeMap<usize, Vec<Finding<'_>>> {
    let mut by_row = BTreeMap::<_, Vec<_>>::new();
    for line in answer {
        if let [row, constraint, group, values] = line.as_slice()
            && let (Ok(row), Ok(constraint)) = (row.parse(), constraint.parse())
        {
            by_row.entry(row).or_default().push(Finding {
                constraint,
                group,
                values,
            });
        }
    }
    by_row
}

/// Goes through the records in order, since one that is refused takes no key from a later one.
fn confirmed<'r, 'a>(
    database: &mut impl Database,
    bound: &BoundTable,
    rows: &'r [RowRef<'a>],
    constraints: &[Constraint],
    answer: &Answer,
) -> Outcome<Vec<Suspect<'r, 'a>>> {
    let findings = findings(answer);
    let (mut refused, mut passing, mut taken) = (Vec::new(), Vec::new(), HashSet::new());
    for record in records(rows).windows(2).map(|ends| ends[0]..ends[1]) {
        let of_record = || findings.range(record.clone()).flat_map(|(_, found)| found);
        let mut own = HashSet::new();
        let cause = of_record()
            .find(|found| found.group.is_empty())
            .or_else(|| {
                of_record().find(|found| {
                    let key = (found.constraint, found.group);
                    taken.contains(&key) || !own.insert(key)
                })
            });
        match cause {
            Some(cause) => refused.push((&rows[record], cause)),
            None => {
                taken.extend(own);
                passing.extend_from_slice(&rows[record]);
            }
        }
    }
    let mut attempt = |rows: &[RowRef<'_>]| {
        let write = |database: &mut _| bound.write(database, rows, true).map(drop);
        data_error_of(database.in_savepoint(&bound.table, write))
    };
    // A row is no duplicate of one that is refused for a reason that is not known here.
    if refused.iter().any(|(_, cause)| !cause.group.is_empty()) && attempt(&passing)?.is_some() {
        refused.retain(|(_, cause)| cause.group.is_empty());
    }
    let (mut suspects, mut tried) = (Vec::new(), BTreeSet::new());
    for (rows, cause) in refused {
        let error = if tried.insert((cause.constraint, cause.group.is_empty())) {
            let Some(error) = attempt(rows)? else {
                return Ok(Vec::new());
            };
            error
        } else {
            let Constraint {
                refusal, columns, ..
            } = &constraints[cause.constraint];
            let values = excerpt(cause.values.as_bytes());
            let message = format!("{refusal} (Key ({})=({values}))", columns.join(", "));
            DataError::of_row(printable(&message), &printable(refusal))
        };
        suspects.push((rows, error));
    }
    Ok(suspects)
}
