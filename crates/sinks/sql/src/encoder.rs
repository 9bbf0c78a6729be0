//! Records to rows, on the workers.

use std::sync::Arc;

use offtake_core::{Batch, CauseCode, Partition, Record, RecordError, RecordMetadata};
use offtake_engine::{EncodeStats, Encoder, Output};
use offtake_formats::{Fields, FormatError, Naming, RowReader, Sample, Seen};

use crate::routing::{BoundTable, Route, Routes};
use crate::settings::TargetSettings;
use crate::shortcut::ShortcutWriter;
use crate::table::{RowBuffer, Rows};

pub struct TablePlan {
    pub partitions: Vec<Partition>,
    pub routes: Routes,
    pub targets: Vec<TargetSettings>,
    pub naming: Naming,
    /// Whether records are late, so that a delete without a version might remove a newer row.
    pub needs_versions: bool,
    pub bad_lines: BadLines,
}

/// What a bad line does to a record of several.
#[derive(Clone, Copy, PartialEq)]
pub enum BadLines {
    SpoilRecord,
    /// The other lines land, and the record is rejected in part.
    SetAside,
    /// The other lines land, and nothing is rejected. For an audit, which knows of the letter.
    PassOver,
}

impl TablePlan {
    pub fn partition(&self, record: &Record<'_>) -> &Partition {
        &self.partitions[record.meta.slot as usize]
    }

    /// One for each of the sink's targets.
    pub fn routes_of(&self, record: &Record<'_>) -> &[usize] {
        &self.routes.by_slot[record.meta.slot as usize]
    }

    pub fn settings(&self, route: &Route) -> &TargetSettings {
        &self.targets[route.target]
    }

    /// What the records for a missing table show of it, if any has a row.
    pub fn sample<'b>(
        &self,
        route: usize,
        batches: impl Iterator<Item = &'b Batch>,
    ) -> Option<Sample> {
        let mut sample = Sample::new(&self.settings(&self.routes.routes[route]).rows, self.naming);
        let records = batches
            .flat_map(Batch::landing_records)
            .filter(|record| self.routes_of(record).contains(&route));
        let pieces = records.flat_map(|record| match (self.bad_lines, record.value) {
            (BadLines::SetAside, Some(value)) => {
                let lines = offtake_formats::lines(value, &self.targets[0].rows).into_iter();
                lines
                    .map(|line| Record {
                        value: Some(line),
                        ..record
                    })
                    .collect()
            }
            _ => vec![record],
        });
        let with_rows = pieces.filter(|record| {
            matches!(
                sample.add(self.partition(record), record),
                Ok(Seen::Rows(1..))
            )
        });
        (with_rows.count() > 0 && sample.columns() != Ok(Vec::new())).then_some(sample)
    }
}

pub struct TableEncoder(pub(crate) Arc<TablePlan>);

/// What a batch holds for one route. A table that is missing gets no rows.
pub struct RouteRows {
    pub route: usize,
    pub rows: Rows,
    /// The columns that `evolve` has to add first.
    pub new_fields: Fields,
}

pub struct TableRows {
    pub(crate) by_route: Vec<RouteRows>,
    /// Of the records whose other lines are among the rows.
    pub(crate) bad_lines: Vec<(RecordMetadata, Vec<u8>)>,
}

enum Writer<'a> {
    Rows(
        &'a BoundTable,
        Box<RowReader<'a>>,
        RowBuffer,
        Option<Box<ShortcutWriter<'a>>>,
    ),
    /// Only sorts out the records that no table could take.
    Missing(Box<Sample>),
}

impl<'a> Writer<'a> {
    fn new(plan: &'a TablePlan, route: &'a Route, batch: &Batch) -> Self {
        let Some(bound) = route.bound.as_deref() else {
            return Self::Missing(Box::new(Sample::new(
                &plan.settings(route).rows,
                plan.naming,
            )));
        };
        let buffer = || match plan.routes.routes.len() {
            1 => RowBuffer::with_capacity(batch.bytes(), batch.len()),
            _ => RowBuffer::default(),
        };
        let shortcut = bound
            .shortcut
            .as_ref()
            .map(|shortcut| Box::new(ShortcutWriter::new(shortcut, buffer())));
        Self::Rows(
            bound,
            Box::new(RowReader::new(&bound.mapping)),
            buffer(),
            shortcut,
        )
    }

    /// Takes back the rows of `record` but the first `kept`.
    fn discard(&mut self, record: usize, kept: usize) {
        if let Self::Rows(_, _, buffer, shortcut) = self {
            buffer.discard(record, kept);
            if let Some(shortcut) = shortcut {
                shortcut.buffer.discard(record, kept);
            }
        }
    }

    #[inline]
    fn write(&mut self, plan: &TablePlan, record: &Record<'_>) -> Result<Seen, Box<FormatError>> {
        let partition = plan.partition(record);
        match self {
            Self::Rows(
                BoundTable {
                    table,
                    mapping,
                    staging: None,
                    ..
                },
                reader,
                buffer,
                _,
            ) => reader.read(partition, record, |row| {
                let pushed = buffer.push(
                    table,
                    record.index,
                    |column| row.plain_field(column),
                    |column| Some((row.get(column)?, mapping.reading(column))),
                );
                pushed.map_err(|(index, reason)| {
                    let column = &table.columns[index];
                    row.does_not_fit(index, &column.name, &column.described, reason)
                })
            }),
            Self::Rows(
                BoundTable {
                    mapping,
                    staging: Some(staging),
                    ..
                },
                reader,
                buffer,
                shortcut,
            ) => reader.read(partition, record, |row| {
                if row.is_delete && plan.needs_versions && staging.deletes_blindly() {
                    return Err(FormatError::UnversionedDelete.into());
                }
                let pushed = staging.encode(buffer, mapping, record.index, row);
                pushed.map_err(|(index, reason)| {
                    let field = &staging.fields.columns[index];
                    row.does_not_fit(index, &field.name, &field.described, reason)
                })?;
                if let Some(shortcut) = shortcut {
                    shortcut.push(record.index, row);
                }
                Ok(())
            }),
            Self::Missing(sample) => sample.add(partition, record),
        }
    }
}

/// One batch's writers, by route.
struct Writers<'a> {
    plan: &'a TablePlan,
    batch: &'a Batch,
    by_route: Vec<Option<Writer<'a>>>,
    bad_lines: Vec<(RecordMetadata, Vec<u8>)>,
}

impl Writers<'_> {
    /// A record reaches all of its tables or none. Its first `kept` rows in each, from earlier
    /// lines, stay either way.
    #[inline]
    fn write(
        &mut self,
        record: &Record<'_>,
        kept: usize,
        stats: &mut EncodeStats,
    ) -> Result<(), Box<RecordError>> {
        let Self {
            plan,
            batch,
            by_route,
            ..
        } = self;
        let routes = &plan.routes.routes;
        let (mut rows, mut is_tombstone) = (0, false);
        let written = plan.routes_of(record).iter().try_for_each(|&route| {
            let writer =
                by_route[route].get_or_insert_with(|| Writer::new(plan, &routes[route], batch));
            match writer.write(plan, record) {
                Ok(Seen::Rows(count)) => rows += count,
                Ok(Seen::Tombstone) => is_tombstone = true,
                Err(error) if plan.targets.len() > 1 => {
                    let context = format!("for table {}", routes[route].name);
                    return Err(Box::new(RecordError::from(error).in_context(&context)));
                }
                Err(error) => return Err(Box::new(error.into())),
            }
            Ok(())
        });
        if written.is_ok() {
            stats.rows += rows;
            stats.tombstones += u64::from(is_tombstone);
        } else {
            for &route in plan.routes_of(record) {
                if let Some(writer) = &mut by_route[route] {
                    writer.discard(record.index, kept);
                }
            }
        }
        written
    }

    /// Writes the good lines of a record that has failed as a whole with `error`. Returns why it is
    /// still rejected.
    fn write_lines(
        &mut self,
        record: &Record<'_>,
        error: RecordError,
        stats: &mut EncodeStats,
    ) -> Option<RecordError> {
        let lines =
            offtake_formats::lines(record.value.unwrap_or_default(), &self.plan.targets[0].rows);
        let (mut good, mut bad, mut first_error) = (0, Vec::new(), None);
        for line in &lines {
            match self.write(
                &Record {
                    value: Some(line),
                    ..*record
                },
                good,
                stats,
            ) {
                Ok(()) => good += 1,
                Err(error) => {
                    bad.extend_from_slice(line);
                    first_error.get_or_insert(error);
                }
            }
        }
        if good == 0 {
            return Some(error);
        }
        let error = first_error.filter(|_| self.plan.bad_lines == BadLines::SetAside)?;
        self.bad_lines.push((record.meta, bad));
        let (bad, all) = (lines.len() - good, lines.len());
        let message =
            format!("some lines are bad ({bad} of {all}), and the others have landed: {error}");
        Some(RecordError::new(CauseCode::BadLines, message))
    }
}

impl Encoder for TableEncoder {
    fn encode(&self, batch: &Batch, stats: &mut EncodeStats) -> Box<Output> {
        let plan = &*self.0;
        let by_route = plan.routes.routes.iter().map(|_| None).collect();
        let mut writers = Writers {
            plan,
            batch,
            by_route,
            bad_lines: Vec::new(),
        };
        for record in batch.landing_records() {
            let Err(error) = writers.write(&record, 0, stats) else {
                continue;
            };
            let error = match plan.bad_lines {
                BadLines::SpoilRecord => Some(*error),
                BadLines::SetAside | BadLines::PassOver => {
                    writers.write_lines(&record, *error, stats)
                }
            };
            stats
                .rejects
                .extend(error.map(|error| (record.index, error)));
        }
        let finish = |(route, writer)| match writer? {
            Writer::Rows(_, reader, buffer, shortcut) => {
                stats.unknown_fields += reader.unknown_fields();
                let rows = shortcut
                    .and_then(|shortcut| shortcut.finish())
                    .unwrap_or_else(|| buffer.finish());
                stats.memory += rows.memory();
                Some(RouteRows {
                    route,
                    rows,
                    new_fields: reader.into_new_fields(),
                })
            }
            Writer::Missing(_) => Some(RouteRows {
                route,
                rows: RowBuffer::default().finish(),
                new_fields: Fields::default(),
            }),
        };
        let by_route = writers
            .by_route
            .into_iter()
            .enumerate()
            .filter_map(finish)
            .collect();
        Box::new(TableRows {
            by_route,
            bad_lines: writers.bad_lines,
        })
    }
}
