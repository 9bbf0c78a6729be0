//! Records to rows, on the workers.

mod writer;

use std::sync::Arc;

use offtake_core::{Batch, CauseCode, Partition, Record, RecordError, RecordMetadata};
use offtake_engine::{EncodeStats, Encoder, Output};
use offtake_formats::{Naming, Sample, Seen};

use self::writer::Writer;
use crate::creation::Growth;
use crate::notices::Notices;
use crate::routing::{Route, Routes};
use crate::settings::TargetSettings;
use crate::table::Rows;

pub struct TablePlan {
    pub partitions: Vec<Partition>,
    pub routes: Routes,
    pub targets: Vec<TargetSettings>,
    pub naming: Naming,
    /// Whether records are late, so that a delete without a version might remove a newer row.
    pub needs_versions: bool,
    pub bad_lines: BadLines,
    /// By route, why a truncate has no place in the order of its table's changes, if it has none.
    pub disorders: Vec<Option<&'static str>>,
    pub notices: Arc<Notices>,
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

    fn empty_sample(&self, route: &Route) -> Sample {
        let settings = self.settings(route);
        Sample::new(&settings.rows, self.naming).keyed(settings.takes_key_from_records())
    }

    /// What the records for a missing table show of it, if any has a row.
    pub fn sample<'b>(
        &self,
        route: usize,
        batches: impl Iterator<Item = &'b Batch>,
    ) -> Option<Sample> {
        let mut sample = self.empty_sample(&self.routes.routes[route]);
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
        for record in pieces {
            // The encoder has rejected the records for which this fails.
            let _ = sample.add(self.partition(&record), &record);
        }
        (sample.has_rows() && sample.columns() != Ok(Vec::new())).then_some(sample)
    }
}

pub struct TableEncoder(pub(crate) Arc<TablePlan>);

/// What a batch holds for one route. A table that is missing gets no rows.
pub struct RouteRows {
    pub route: usize,
    pub rows: Rows,
    /// What `evolve` has to change first.
    pub growth: Growth,
}

pub struct TableRows {
    pub(crate) by_route: Vec<RouteRows>,
    /// Of the records whose other lines are among the rows.
    pub(crate) bad_lines: Vec<(RecordMetadata, Vec<u8>)>,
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
            let writer = by_route[route].get_or_insert_with(|| Writer::new(plan, route, batch));
            match writer.write(plan, record) {
                Ok(Seen::Rows(count)) => rows += count,
                Ok(Seen::Tombstone) => is_tombstone = true,
                Err(error) if plan.routes_of(record).len() > 1 => {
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
        let lacks_table = |routes: &[usize]| {
            routes
                .iter()
                .any(|&route| plan.routes.routes[route].bound.is_none())
        };
        let slots = (0..).zip(&plan.routes.by_slot);
        stats.slots_without_output = slots
            .filter_map(|(slot, routes)| lacks_table(routes).then_some(slot))
            .collect();
        let finish =
            |(route, writer): (usize, Option<Writer<'_>>)| Some(writer?.finish(plan, route, stats));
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
