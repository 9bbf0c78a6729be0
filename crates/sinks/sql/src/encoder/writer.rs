//! Encodes one batch's records for one table.

use std::collections::HashSet;
use std::sync::Arc;

use offtake_core::{Batch, OnRounding, Record};
use offtake_engine::EncodeStats;
use offtake_formats::{Change, FormatError, Loss, Row, RowReader, Sample, Seen, Type};

use super::{RouteRows, TablePlan};
use crate::creation::SchemaChange;
use crate::partitions::{self, Days};
use crate::routing::{BoundTable, Route};
use crate::shortcut::ShortcutWriter;
use crate::staging::{Restatements, Staging};
use crate::table::{CellMismatch, RowBuffer, Rows};

pub enum Writer<'a> {
    Rows(Box<RowReader<'a>>, Box<RowWriter<'a>>),
    /// Only sorts out the records that no table could take.
    Missing(Box<Sample>),
}

/// Encodes one batch's rows for a table that is there.
pub struct RowWriter<'a> {
    bound: &'a BoundTable,
    buffer: RowBuffer,
    restatements: Restatements,
    shortcut: Option<ShortcutWriter<'a>>,
    needs_versions: bool,
    truncate_blocker: Option<&'static str>,
    widens: bool,
    /// The latest that the columns have been compared with.
    schema: Option<Arc<Type>>,
    growth: SchemaChange,
    /// Each with the first of a run of rows that has it.
    days: Vec<(usize, i64)>,
    /// How many rows there were before the latest record.
    earlier_rows: usize,
}

impl<'a> Writer<'a> {
    pub fn new(plan: &'a TablePlan, index: usize, batch: &Batch) -> Self {
        let route = &plan.routes.routes[index];
        let Some(bound) = route.bound.as_deref() else {
            return Self::Missing(Box::new(plan.empty_sample(route)));
        };
        let buffer = || match plan.routes.routes.len() {
            1 => RowBuffer::with_capacity(batch.bytes(), batch.len()),
            _ => RowBuffer::default(),
        };
        let shortcut = bound.shortcut.as_ref();
        let writer = RowWriter {
            bound,
            buffer: buffer(),
            restatements: Restatements::default(),
            shortcut: shortcut.map(|shortcut| ShortcutWriter::new(shortcut, buffer())),
            needs_versions: plan.needs_versions,
            truncate_blocker: plan.truncate_blockers[index],
            widens: plan.settings(route).widens,
            schema: None,
            growth: SchemaChange::default(),
            days: Vec::new(),
            earlier_rows: 0,
        };
        Self::Rows(Box::new(RowReader::new(&bound.mapping)), Box::new(writer))
    }

    /// Takes back the rows of the latest record.
    pub fn take_back(&mut self) {
        if let Self::Rows(_, writer) = self {
            let kept = writer.earlier_rows;
            writer.buffer.truncate(kept);
            writer
                .days
                .truncate(writer.days.partition_point(|(row, _)| *row < kept));
            if let Some(shortcut) = &mut writer.shortcut {
                shortcut.buffer.truncate(kept);
            }
        }
    }

    /// Whether the latest record has given any.
    #[inline]
    pub fn has_new_rows(&self) -> bool {
        matches!(self, Self::Rows(_, writer) if writer.buffer.len() > writer.earlier_rows)
    }

    /// Or else each row is an insert.
    #[inline]
    pub fn is_conditional(&self) -> bool {
        !matches!(self, Self::Rows(_, writer) if writer.bound.staging.is_none())
    }

    /// With the `units` of [`RowReader::select`].
    #[inline]
    pub fn write(
        &mut self,
        plan: &TablePlan,
        record: &Record<'_>,
        units: &[u32],
    ) -> Result<Seen, Box<FormatError>> {
        let partition = plan.partition(record);
        match self {
            Self::Rows(reader, writer) => {
                writer.earlier_rows = writer.buffer.len();
                reader.select(units);
                reader.read(partition, record, |row| writer.push(record.index, row))
            }
            Self::Missing(sample) => sample.add_units(partition, record, units),
        }
    }

    pub fn finish(self, plan: &TablePlan, index: usize, stats: &mut EncodeStats) -> RouteRows {
        let route = &plan.routes.routes[index];
        let mut days = Days::new();
        let (advice, rows, growth) = match self {
            Self::Rows(mut reader, writer) => {
                days.extend(writer.days.iter().map(|(_, day)| day));
                stats.unknown_fields += reader.unknown_fields();
                let advice = reader.take_advice();
                let (rows, mut growth) = writer.finish(plan, route, stats);
                growth.new_fields = reader.into_new_fields();
                (advice, rows, growth)
            }
            Self::Missing(mut sample) => (
                sample.take_advice(),
                RowBuffer::default().finish(),
                SchemaChange::default(),
            ),
        };
        for advice in &advice {
            plan.notices.advise(&route.name, advice);
        }
        stats.memory += rows.memory();
        RouteRows {
            route: index,
            rows,
            growth,
            days,
        }
    }
}

impl RowWriter<'_> {
    #[inline]
    fn push(&mut self, record: usize, row: &Row<'_>) -> Result<(), Box<FormatError>> {
        if self.widens {
            self.compare_schema(row);
        }
        let BoundTable {
            table,
            mapping,
            staging,
            ..
        } = self.bound;
        let pushed = match staging {
            None => self.buffer.push(
                table,
                record,
                |column| row.plain_field(column),
                |column| Some((row.get(column)?, mapping.reading(column))),
            ),
            Some(staging) => {
                self.check_change(staging, row)?;
                staging.encode(
                    &mut self.buffer,
                    &mut self.restatements,
                    mapping,
                    record,
                    row,
                )
            }
        };
        pushed.map_err(|(index, reason)| {
            let column = &self.bound.fields()[index];
            row.does_not_fit(index, &column.name, &column.described, reason)
        })?;
        if let Some(shortcut) = &mut self.shortcut {
            shortcut.push(record, row);
        }
        if let Some(field) = self.bound.partitioning.as_ref().and_then(|it| it.field) {
            self.note_day(field, row);
        }
        Ok(())
    }

    fn note_day(&mut self, field: usize, row: &Row<'_>) {
        let (column, reading) = (
            &self.bound.fields()[field],
            self.bound.mapping.reading(field),
        );
        if let Some(day) = partitions::day_of(column, row.get(field), reading)
            && !row.is_delete()
            && self.days.last().is_none_or(|(_, last)| *last != day)
        {
            self.days.push((self.buffer.len() - 1, day));
        }
    }

    /// Fails for a change that this table cannot be given.
    fn check_change(&self, staging: &Staging, row: &Row<'_>) -> Result<(), Box<FormatError>> {
        let is_insert = matches!(row.change, Change::Put | Change::Create)
            && !row.has_key()
            && row.says_its_operation();
        Err(Box::new(match (row.change, self.truncate_blocker) {
            (Change::Truncate, Some(why)) => FormatError::UnorderedTruncation(why),
            (Change::Truncate, None) => return Ok(()),
            _ if staging.staged.changes.is_keyless && !is_insert => {
                FormatError::NeedsKey(self.bound.table.name.to_string())
            }
            (Change::Delete | Change::Replace, _)
                if self.needs_versions
                    && staging.deletes_blindly()
                    && (row.change == Change::Delete || row.is_of_tombstone()) =>
            {
                FormatError::UnversionedDelete
            }
            _ => return Ok(()),
        }))
    }

    fn compare_schema(&mut self, row: &Row<'_>) {
        let Some(schema) = row.schema() else { return };
        if self
            .schema
            .as_ref()
            .is_some_and(|known| Arc::ptr_eq(known, schema))
        {
            return;
        }
        self.schema = Some(schema.clone());
        for (index, column) in self.bound.fields().iter().enumerate() {
            if let Some(wider) = row
                .declared(index)
                .and_then(|kind| column.wider_for_type(kind))
            {
                self.growth.widen(&column.name, &wider);
            }
        }
    }

    fn finish(
        mut self,
        plan: &TablePlan,
        route: &Route,
        stats: &mut EncodeStats,
    ) -> (Rows, SchemaChange) {
        let is_ignored = plan.settings(route).on_rounding == OnRounding::Ignore;
        let mut losses = HashSet::new();
        // A schema knows the size better than a value does. If it is wrong, the next try shows that.
        let declared = self.growth.wider_types.clone();
        for (_, column, mismatch) in &self.buffer.mismatches {
            match mismatch {
                CellMismatch::Needs(_)
                    if declared.contains_key(&self.bound.fields()[*column].name) => {}
                CellMismatch::Needs(wider) => {
                    self.growth.widen(&self.bound.fields()[*column].name, wider)
                }
                CellMismatch::Loss(Loss::Rounded) if is_ignored => {}
                CellMismatch::Loss(loss) => {
                    stats.rounded_values += u64::from(*loss == Loss::Rounded);
                    losses.insert((*column, *loss));
                }
            }
        }
        for (column, loss) in losses {
            plan.notices
                .warn_of_loss(&route.name, &self.bound.fields()[column], loss);
        }
        if self
            .bound
            .staging
            .as_ref()
            .is_some_and(|staging| staging.staged.changes.is_keyless)
        {
            plan.notices.warn_of_no_key(&route.name);
        }
        let by_shortcut = self.shortcut.and_then(ShortcutWriter::finish);
        (
            by_shortcut.unwrap_or_else(|| self.buffer.finish()),
            self.growth,
        )
    }
}
