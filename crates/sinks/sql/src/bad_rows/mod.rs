//! Finds the records that only the database can tell are bad, by trying them.

mod pieces;
mod screening;

use offtake_core::{CauseCode, RecordError};
use offtake_engine::{BadRecord, ConnectorError, Outcome, Part};
use offtake_formats::{DatabaseMessage, Row, RowReader, ValueError};

use self::pieces::Pieces;
pub use self::screening::screen;
use crate::database::{Attribution, DataError, WriteError, data_error_of};
use crate::encoder::{TablePlan, TableRows};
use crate::routing::BoundTable;
use crate::table::RowRef;

/// The search reports back after this many if none has passed, so that `error_limit` can end a run
/// in which every record is bad.
const ENOUGH: usize = 1000;
/// Ends the error for a row that has got no partition.
const PARTITION_REMEDY: &str = ". `create_partitions` adds none before 1971 or more than five years ahead, \
                                and past `max_partitions` only for the last 31 days and the next 7";

pub type Suspect<'r, 'a> = (&'r [RowRef<'a>], DataError);

/// Whether a row that was refused may be tried again after later ones.
#[derive(Clone, Copy, PartialEq)]
pub enum SearchOrder {
    Any,
    Kept,
}

/// Writes what it can of `rows` with `write`, which leaves no trace if the rows are at fault.
pub fn search<'r, 'a>(
    rows: &'r [RowRef<'a>],
    order: SearchOrder,
    mut write: impl FnMut(&[RowRef<'_>]) -> Result<(), WriteError>,
) -> Outcome<Vec<Suspect<'r, 'a>>> {
    match data_error_of(write(rows))? {
        Some(_) => search_refused(rows, order, write),
        None => Ok(Vec::new()),
    }
}

/// As [`search`], for rows that have been refused as a whole.
pub fn search_refused<'r, 'a>(
    rows: &'r [RowRef<'a>],
    order: SearchOrder,
    mut write: impl FnMut(&[RowRef<'_>]) -> Result<(), WriteError>,
) -> Outcome<Vec<Suspect<'r, 'a>>> {
    let mut attempt = |rows: &[RowRef<'_>]| data_error_of(write(rows));
    let may_be_early = |error: &DataError| {
        error.attribution == Attribution::RowUnlessEarly && order == SearchOrder::Any
    };
    let (mut suspects, mut certain) = (Vec::new(), 0);
    // Those from this index on have failed after another row passed.
    let mut first_after_a_pass = None;
    let starts = records(rows);
    let mut pieces = Pieces::new(starts.len() - 1);
    while let Some(piece) = pieces.next() {
        let rows = &rows[starts[piece.start]..starts[piece.end]];
        let Some(error) = attempt(rows)? else {
            first_after_a_pass.get_or_insert(suspects.len());
            pieces.note_pass(piece);
            continue;
        };
        if piece.len() == 1 {
            certain += usize::from(!may_be_early(&error));
            suspects.push((rows, error));
        }
        pieces.note_refusal(piece);
        if certain >= ENOUGH && first_after_a_pass.is_none() {
            suspects.retain(|(_, error)| !may_be_early(error));
            break;
        }
    }
    let is_doubtful =
        |(_, error): &&Suspect<'_, '_>| error.attribution == Attribution::RowIfOthersPass;
    if let Some((_, error)) = suspects.iter().find(is_doubtful).cloned() {
        let undecided = || {
            ConnectorError::Undecided(format!(
                "{}; no other row has passed, so this may be no fault of the record",
                error.message
            ))
        };
        if first_after_a_pass.is_none() {
            suspects.retain(|(_, error)| error.attribution != Attribution::RowIfOthersPass);
            return if suspects.is_empty() {
                Err(undecided())
            } else {
                Ok(suspects)
            };
        }
        for (rows, _) in suspects
            .iter()
            .take(first_after_a_pass.unwrap_or(0))
            .filter(is_doubtful)
        {
            // The database was sick and has recovered, so the whole batch is tried anew.
            if attempt(rows)?.is_none() {
                return Err(ConnectorError::Retry(error.message));
            }
        }
    }
    // A row may have been refused only because the one that it refers to was not in yet.
    loop {
        let before = suspects.len();
        for index in (0..before).rev() {
            if may_be_early(&suspects[index].1) && attempt(suspects[index].0)?.is_none() {
                suspects.remove(index);
            }
        }
        if suspects.len() == before {
            return Ok(suspects);
        }
    }
}

/// Where each record's rows start, and then where the last one's end.
fn records(rows: &[RowRef<'_>]) -> Vec<usize> {
    let mut starts = vec![0];
    for record in rows.chunk_by(RowRef::is_of_same_record) {
        starts.push(starts[starts.len() - 1] + record.len());
    }
    starts
}

pub fn bad_records(
    plan: &TablePlan,
    bound: &BoundTable,
    parts: &[Part<'_, TableRows>],
    suspects: Vec<Suspect<'_, '_>>,
) -> Vec<BadRecord> {
    let describe = |suspect| describe(plan, bound, parts, suspect);
    suspects.into_iter().map(describe).collect()
}

/// Names the field and its value too, where the database names a column.
fn describe(
    plan: &TablePlan,
    bound @ BoundTable { table, mapping, .. }: &BoundTable,
    parts: &[Part<'_, TableRows>],
    (rows, error): Suspect<'_, '_>,
) -> BadRecord {
    let (part, index) = (rows[0].part, rows[0].record());
    let record = parts[part].batch.record(index);
    let fields = bound.fields();
    let column = fields
        .iter()
        .position(|column| error.column.as_ref() == Some(&column.name) && rows.len() == 1);
    let of_column = column.and_then(|column| {
        let explain = |row: &Row<'_>| {
            let message = DatabaseMessage {
                message: error.message.clone(),
                summary: error.summary.clone(),
            };
            let field = &fields[column];
            Err(row.does_not_fit(
                column,
                &field.name,
                &field.described,
                ValueError::Refused(Box::new(message)),
            ))
        };
        RowReader::new(mapping)
            .read(plan.partition(&record), &record, explain)
            .err()
    });
    let error = match of_column {
        Some(error) => error.into(),
        None => {
            let with_table = |text: &str| format!("table {} refuses the row: {text}", table.name);
            let remedy = if bound.partitioning.is_some() && error.lacks_partition {
                PARTITION_REMEDY
            } else {
                ""
            };
            RecordError::with_summary(
                CauseCode::Refused,
                with_table(&error.message) + remedy,
                with_table(&error.summary),
            )
        }
    };
    BadRecord {
        part,
        record: index,
        error,
    }
}
