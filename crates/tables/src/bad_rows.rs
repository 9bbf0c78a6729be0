//! Finds, by halving, the records that only the database can tell are bad.

use offtake_engine::{BadRecord, Outcome, Part};
use offtake_formats::RowReader;

use crate::database::{DataError, Refusal};
use crate::encoder::{Layout, TableRows};
use crate::routing::Found;
use crate::table::RowRef;

/// The search reports back after this many, so that `error_limit` can end a run in which every record is bad.
const ENOUGH: usize = 1000;

type Suspect<'r, 'a> = (&'r [RowRef<'a>], DataError);

/// Whether a row that was refused may be tried again after later ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Any,
    Kept,
}

/// Writes what it can of `rows` with `write`, whose refusals leave no trace.
pub fn search<'r, 'a>(
    rows: &'r [RowRef<'a>],
    order: Order,
    mut write: impl FnMut(&[RowRef<'_>]) -> Result<(), Refusal>,
) -> Outcome<Vec<Suspect<'r, 'a>>> {
    let mut attempt = |rows: &[RowRef<'_>]| match write(rows) {
        Ok(()) => Ok(None),
        Err(Refusal::Data(error)) => {
            Ok(Some(DataError { may_be_early: error.may_be_early && order == Order::Any, ..error }))
        }
        Err(Refusal::Trouble(trouble)) => Err(trouble),
    };
    let (mut suspects, mut certain) = (Vec::new(), 0);
    let mut pending = vec![rows];
    while let Some(rows) = pending.pop() {
        let Some(error) = attempt(rows)? else { continue };
        match halves(rows) {
            Some((first, second)) => pending.extend([second, first]),
            None => {
                certain += usize::from(!error.may_be_early);
                suspects.push((rows, error));
            }
        }
        if certain >= ENOUGH {
            suspects.retain(|(_, error)| !error.may_be_early);
            break;
        }
    }
    // A row may have been refused only because the one that it refers to was not in yet.
    loop {
        let before = suspects.len();
        for index in (0..before).rev() {
            if suspects[index].1.may_be_early && attempt(suspects[index].0)?.is_none() {
                suspects.remove(index);
            }
        }
        if suspects.len() == before {
            return Ok(suspects);
        }
    }
}

/// Splits between records, near the middle. `None` if the rows are one record's.
fn halves<'r, 'a>(rows: &'r [RowRef<'a>]) -> Option<(&'r [RowRef<'a>], &'r [RowRef<'a>])> {
    let is_border = |&at: &usize| (rows[at - 1].part, rows[at - 1].record()) != (rows[at].part, rows[at].record());
    let middle = (rows.len() / 2).max(1);
    (middle..rows.len()).chain((1..middle).rev()).find(is_border).map(|at| rows.split_at(at))
}

/// Names the field and its value too, where the database names a column.
pub fn describe(
    layout: &Layout,
    found @ Found { table, mapping, .. }: &Found,
    parts: &[Part<'_, TableRows>],
    (rows, error): Suspect<'_, '_>,
) -> BadRecord {
    let (part, index) = (rows[0].part, rows[0].record());
    let record = parts[part].batch.record(index);
    let fields = found.fields();
    let column = fields.iter().position(|column| rows.len() == 1 && error.column.as_ref() == Some(&column.name));
    let misfit = column.and_then(|column| {
        let explain =
            |row: &offtake_formats::Row<'_>| Err(row.misfit(column, &fields[column].described, &error.message));
        RowReader::new(mapping).read(layout.partition(&record), &record, explain).err()
    });
    BadRecord {
        part,
        record: index,
        error: misfit.unwrap_or_else(|| format!("table {} refuses the row: {}", table.name, error.message)),
    }
}
