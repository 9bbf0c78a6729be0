//! `create_partitions`: adds the partitions that some rows need, before those are written.

use std::collections::BTreeSet;
use std::ops::Range;

use jiff::ToSpan;
use jiff::civil::Date;
use offtake_core::{FatalError, Reading};
use offtake_engine::Outcome;
use offtake_formats::{Cell, EPOCH, Kind, MICROS_PER_DAY, Value};

use crate::bad_rows::{self, SearchOrder};
use crate::changes::own_columns::DELETED;
use crate::changes::{StagedColumn, Statements};
use crate::column::Column;
use crate::database::{Database, WriteError};
use crate::name::Name;
use crate::notices::Notices;
use crate::routing::BoundTable;
use crate::settings::{PartitionSettings, Period, TargetSettings};
use crate::staging::Staging;
use crate::table::{RowRef, Table};

// `bad_rows::PARTITION_REMEDY` states these three limits.
/// A time in 1970 is mostly a zero, or a number in the wrong unit.
const FIRST_DAY: i64 = 365;
const MAX_DAYS_AHEAD: i64 = 5 * 365;
/// The days around today that get a partition however many there are.
const PRESENT: Range<i64> = -31..8;
/// Each new table holds a few locks until the transaction ends.
const PER_TRANSACTION: usize = 100;

pub struct Partitioning {
    settings: PartitionSettings,
    column: String,
    /// The field that has the time as it is stored. Without one, the database is asked.
    pub field: Option<usize>,
}

/// Days since 1970.
pub type Days = BTreeSet<i64>;

fn today() -> i64 {
    (offtake_core::now_ms() * 1000).div_euclid(MICROS_PER_DAY)
}

/// The day in UTC of a value that `column` has taken. A default is taken to be the present.
#[inline]
pub fn day_of(column: &Column, value: Option<Value<'_>>, reading: &Reading) -> Option<i64> {
    let Some(value) = value else {
        return Some(today());
    };
    match (
        column.kind.convert(value, reading, &mut String::new()),
        column.kind,
    ) {
        (Ok(Cell::Date(days)), _) => Some(days.into()),
        (Ok(Cell::Timestamp(micros)), Kind::Timestamp(digits)) => {
            let rounding = 10_i64.pow(6_u32.saturating_sub(digits.into())) / 2;
            Some(micros.saturating_add(rounding).div_euclid(MICROS_PER_DAY))
        }
        _ => None,
    }
}

impl Partitioning {
    pub fn new(
        database: &mut impl Database,
        table: &Table,
        staging: Option<&Staging>,
        settings: &TargetSettings,
    ) -> Outcome<Option<Self>> {
        let Some(partitions) = settings.partitions else {
            return Ok(None);
        };
        let name = database.partition_column(&table.name)?;
        let is_key = |column: &Column| {
            Some(&column.name) == name.as_ref()
                && matches!(column.kind, Kind::Date | Kind::Timestamp(_))
        };
        let Some(index) = table.columns.iter().position(is_key) else {
            return Err(FatalError::usage(format!(
                "table {} is not partitioned by ranges of one date or timestamp. Create it with \
                 PARTITION BY RANGE, or remove `create_partitions`",
                table.name
            ))
            .into());
        };
        let changes = &settings.changes;
        let is_stored_as_read = changes.filter.is_none()
            && changes.delete_when.is_none()
            && settings.rows.decoding.debezium.is_none();
        let in_staging = |staging: &Staging| {
            let column = staging
                .staged
                .columns()
                .find(|column| column.table_index == Some(index));
            column?.field.filter(|_| is_stored_as_read)
        };
        Ok(Some(Self {
            settings: partitions,
            column: table.columns[index].name.clone(),
            field: staging.map_or(Some(index), in_staging),
        }))
    }

    /// Within the caller's transaction, asks for the days of staged rows. A row whose SQL fails has
    /// none.
    pub fn days_of<D: Database>(
        &self,
        database: &mut D,
        bound: &BoundTable,
        rows: &[RowRef<'_>],
    ) -> Outcome<Days> {
        let (None, Some(staging)) = (self.field, &bound.staging) else {
            return Ok(Days::new());
        };
        let Some(column) = staging
            .staged
            .columns()
            .find(|column| column.name == self.column)
        else {
            return Ok(Days::from([today()]));
        };
        let mut days = Days::new();
        bad_rows::search(rows, SearchOrder::Kept, |rows| {
            database.in_savepoint(&bound.table, |database| {
                let answer = staging.query(database, rows, |statements| {
                    vec![days_query(statements, column)]
                })?;
                let found = answer
                    .concat()
                    .into_iter()
                    .filter_map(|day| day.parse::<f64>().ok());
                days.extend(found.map(|day| day as i64));
                Ok(())
            })
        })?;
        Ok(days)
    }

    /// Within the caller's transaction. Returns whether it has left some for another one.
    pub fn add<D: Database>(
        &self,
        database: &mut D,
        table: &Name,
        days: &Days,
        notices: &Notices,
    ) -> Outcome<bool> {
        let wanted = |database: &mut D| -> Outcome<_> {
            let existing = database.partition_ranges(table)?;
            let mut missing = missing(self.settings, &existing, days, today());
            missing.retain(|range| !notices.has_blocked_partition(table, range.start));
            Ok(missing)
        };
        if days.is_empty() || wanted(database)?.is_empty() {
            return Ok(false);
        }
        // Another instance may be adding the same.
        database.run(&database.turn(&format!("partitions {}", table.table)))?;
        let ranges = wanted(database)?;
        for range in ranges.iter().take(PER_TRANSACTION) {
            let suffix = suffix(self.settings.period, range.start);
            database.run("SAVEPOINT partition")?;
            match database.create_partition(table, &suffix, range) {
                Ok(name) => tracing::info!("adding partition {name} to table {table}"),
                Err(WriteError::Data(error)) => {
                    notices.warn_of_blocked_partition(table, range.start, &suffix, &error.message);
                    database.run("ROLLBACK TO partition")?;
                }
                Err(WriteError::Other(error)) => return Err(error),
            }
            database.run("RELEASE partition")?;
        }
        Ok(ranges.len() > PER_TRANSACTION)
    }
}

fn days_query(statements: &Statements<'_>, column: &StagedColumn) -> String {
    format!(
        "SELECT DISTINCT floor(extract(epoch FROM {}) / 86400) FROM {} AS new WHERE {DELETED} IS NULL",
        statements.value(column, "now()"),
        statements.evaluated()
    )
}

fn date_of(day: i64) -> Date {
    EPOCH.date().saturating_add(day.days())
}

fn suffix(period: Period, start: i64) -> String {
    let pattern = if period == Period::Day {
        "p%Y%m%d"
    } else {
        "p%Y%m"
    };
    date_of(start.div_euclid(MICROS_PER_DAY))
        .strftime(pattern)
        .to_string()
}

/// The ranges that `days` need beside the `existing` ones, the newest first.
fn missing(
    settings: PartitionSettings,
    existing: &[Range<i64>],
    days: &Days,
    today: i64,
) -> Vec<Range<i64>> {
    let (mut taken, mut missing) = (existing.to_vec(), Vec::new());
    for &day in days
        .range(FIRST_DAY..=today.max(FIRST_DAY) + MAX_DAYS_AHEAD)
        .rev()
    {
        let date = date_of(day);
        let (first, length) = match settings.period {
            Period::Day => (day, 1),
            Period::Month => (day + 1 - i64::from(date.day()), date.days_in_month().into()),
        };
        let is_present = PRESENT.contains(&(day - today));
        for gap in gaps(
            first * MICROS_PER_DAY..(first + length) * MICROS_PER_DAY,
            &taken,
        ) {
            let has_day = gap.start < (day + 1) * MICROS_PER_DAY && day * MICROS_PER_DAY < gap.end;
            if has_day && (is_present || taken.len() < settings.max) {
                taken.push(gap.clone());
                missing.push(gap);
            }
        }
    }
    missing
}

/// The parts of `whole` that none of `taken` covers.
fn gaps(whole: Range<i64>, taken: &[Range<i64>]) -> Vec<Range<i64>> {
    let inside = taken
        .iter()
        .filter(|range| range.start < whole.end && whole.start < range.end);
    let mut inside: Vec<_> = inside.collect();
    inside.sort_by_key(|range| range.start);
    let (mut gaps, mut start) = (Vec::new(), whole.start);
    for range in inside {
        gaps.push(start..range.start);
        start = range.end;
    }
    gaps.push(start..whole.end);
    gaps.retain(|gap| !gap.is_empty());
    gaps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_ranges_cover_their_days_overlap_nothing_and_stay_within_the_limit() {
        let (mut random, today) = (fastrand::Rng::with_seed(1), 20_800);
        for round in 0..2000 {
            let period = [Period::Day, Period::Month][round % 2];
            let settings = PartitionSettings {
                period,
                max: random.usize(1..40),
            };
            let mut hour =
                || (today - 100) * MICROS_PER_DAY + random.i64(0..4800) * (MICROS_PER_DAY / 24);
            let bounds: Vec<_> = BTreeSet::from_iter((0..8).map(|_| hour()))
                .into_iter()
                .collect();
            let existing: Vec<_> = bounds
                .chunks_exact(2)
                .map(|pair| pair[0]..pair[1])
                .collect();
            let near = (0..10).map(|_| today + random.i64(-100..100));
            let days: Days = near.chain([0, i64::MIN, i64::MAX, today + 2000]).collect();

            let new = missing(settings, &existing, &days, today);
            let mut all = [&existing[..], &new].concat();
            all.sort_by_key(|range| range.start);
            assert!(all.windows(2).all(|pair| pair[0].end <= pair[1].start));
            assert!(
                new.iter()
                    .all(|range| (range.start / MICROS_PER_DAY - today).abs() < 140)
            );
            let is_covered =
                |day: &i64| gaps(day * MICROS_PER_DAY..(day + 1) * MICROS_PER_DAY, &all).is_empty();
            let mut needed = days.range(today - 100..today + 100);
            assert!(
                needed
                    .clone()
                    .filter(|day| PRESENT.contains(&(*day - today)))
                    .all(is_covered)
            );
            assert!(all.len() >= settings.max || needed.all(is_covered));
            let present = days
                .range(today + PRESENT.start..today + PRESENT.end)
                .count();
            assert!(all.len() <= settings.max.max(existing.len()) + 2 * present);
        }
    }
}
