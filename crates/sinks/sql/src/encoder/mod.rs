//! Records to rows, on the workers.

mod router;
mod writer;

use std::sync::Arc;

use offtake_core::{
    Batch, CauseCode, Partition, Record, RecordError, RecordMetadata, TopicSelection,
};
use offtake_engine::{EncodeStats, Encoder, Output};
use offtake_formats::{Naming, Sample, Seen};

use self::router::Router;
use self::writer::Writer;
use crate::creation::SchemaChange;
use crate::name::Name;
use crate::notices::Notices;
use crate::partitions::Days;
use crate::routing::{Route, Routes};
use crate::settings::TargetSettings;
use crate::table::Rows;

pub struct TablePlan {
    pub partitions: Vec<Partition>,
    pub routes: Routes,
    pub targets: Vec<TargetSettings>,
    pub topics: TopicSelection,
    pub dead_letters: Option<Name>,
    pub naming: Naming,
    /// Whether records are late, so that a delete without a version might remove a newer row.
    pub needs_versions: bool,
    pub bad_lines: BadLines,
    /// By route, why a truncate has no place in the order of its table's changes, if it has none.
    pub truncate_blockers: Vec<Option<&'static str>>,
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

    /// One for each of the sink's targets that has no field in its name.
    pub fn routes_of(&self, record: &Record<'_>) -> &[usize] {
        &self.routes.by_slot[record.meta.slot as usize]
    }

    pub fn settings(&self, route: &Route) -> &TargetSettings {
        &self.targets[route.target]
    }

    fn empty_sample(&self, route: &Route) -> Sample {
        let settings = self.settings(route);
        Sample::new(&settings.rows, self.naming)
            .keyed(settings.takes_key_from_records())
            .keyed_by(settings.key())
    }

    /// As [`TableRows::new_tables`].
    pub fn new_tables(&self, batch: &Batch) -> Vec<(usize, Name)> {
        let mut router = Router::new(self);
        for record in batch.landing_records() {
            // The encoder rejects the records for which this fails.
            let _ = router.choose(&record);
        }
        router.new_tables
    }

    /// What the records for a missing table show of it, if any has a row.
    pub fn sample<'b>(
        &self,
        route: usize,
        batches: impl Iterator<Item = &'b Batch>,
    ) -> Option<Sample> {
        let mut sample = self.empty_sample(&self.routes.routes[route]);
        let by_field = self.settings(&self.routes.routes[route]).name.has_fields();
        let records = batches
            .flat_map(Batch::landing_records)
            .filter(|record| by_field || self.routes_of(record).contains(&route));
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
        let mut router = Router::new(self);
        for record in pieces {
            // The encoder has rejected the records for which either step fails.
            let units = if by_field {
                let Some(units) = router.units_for(route, &record) else {
                    continue;
                };
                units
            } else {
                &[]
            };
            let _ = sample.add_units(self.partition(&record), &record, units);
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
    pub growth: SchemaChange,
    /// Those that need a partition.
    pub days: Days,
}

pub struct TableRows {
    pub(crate) by_route: Vec<RouteRows>,
    /// Of the records whose other lines are among the rows.
    pub(crate) bad_lines: Vec<(RecordMetadata, Vec<u8>)>,
    /// The tables, each with its target, that need a route before the rows are whole.
    pub(crate) new_tables: Vec<(usize, Name)>,
}

/// One batch's writers, by route.
struct Writers<'a> {
    plan: &'a TablePlan,
    batch: &'a Batch,
    router: Router<'a>,
    by_route: Vec<Option<Writer<'a>>>,
    bad_lines: Vec<(RecordMetadata, Vec<u8>)>,
}

impl Writers<'_> {
    /// A record reaches all of its tables or none.
    #[inline]
    fn write(
        &mut self,
        record: &Record<'_>,
        stats: &mut EncodeStats,
    ) -> Result<(), Box<RecordError>> {
        self.router.choose(record)?;
        let (plan, by_route) = (self.plan, &mut self.by_route);
        let fixed = plan.routes_of(record).iter().map(|&route| (route, &[][..]));
        let chosen = self
            .router
            .chosen
            .iter()
            .map(|(route, units)| (*route, &units[..]));
        let destinations = fixed.chain(chosen);
        let (mut rows, mut conditional_rows, mut has_rows) = (0, 0, false);
        for (place, (route, units)) in destinations.clone().enumerate() {
            let writer =
                by_route[route].get_or_insert_with(|| Writer::new(plan, route, self.batch));
            let error = match writer.write(plan, record, units) {
                Ok(seen) => {
                    let count = if let Seen::Rows(count) = seen {
                        count
                    } else {
                        0
                    };
                    rows += count;
                    conditional_rows += if writer.is_conditional() { count } else { 0 };
                    has_rows |= writer.has_new_rows();
                    continue;
                }
                Err(error) => RecordError::from(error),
            };
            for (route, _) in destinations.clone().take(place + 1) {
                by_route[route].iter_mut().for_each(Writer::take_back);
            }
            let is_only_table = plan.routes_of(record).len() == 1 && self.router.chosen.is_empty();
            return Err(Box::new(match is_only_table {
                true => error,
                false => error.in_context(&format!("for table {}", plan.routes.routes[route].name)),
            }));
        }
        stats.rows += rows;
        stats.conditional_rows += conditional_rows;
        if record.value.is_none() {
            stats.tombstones += 1;
            stats.applied_tombstones += u64::from(has_rows);
        } else {
            stats.dropped += u64::from(!has_rows);
        }
        Ok(())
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
            let value = Some(*line);
            match self.write(&Record { value, ..*record }, stats) {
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
            router: Router::new(plan),
            by_route,
            bad_lines: Vec::new(),
        };
        for record in batch.landing_records() {
            let Err(error) = writers.write(&record, stats) else {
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
            new_tables: writers.router.new_tables,
        })
    }
}
