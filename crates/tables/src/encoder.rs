//! Records to rows, on the workers.

use std::sync::Arc;

use offtake_engine::{Encoder, Tally};
use offtake_formats::{Fields, Naming, RowReader, Sample, Seen};
use offtake_model::{Batch, Partition, Record, TargetSettings};

use crate::routing::{Found, Route, Routes};
use crate::table::{RowBuffer, Rows};

pub struct Layout {
    pub partitions: Vec<Partition>,
    pub routes: Routes,
    pub targets: Vec<TargetSettings>,
    pub naming: Naming,
    /// Whether records are late, so that a delete without a version might remove a newer row.
    pub needs_versions: bool,
}

impl Layout {
    pub fn partition(&self, record: &Record<'_>) -> &Partition {
        &self.partitions[record.stamp.slot as usize]
    }

    /// One for each of the sink's targets.
    pub fn routes_of(&self, record: &Record<'_>) -> &[usize] {
        &self.routes.by_slot[record.stamp.slot as usize]
    }

    pub fn settings(&self, route: &Route) -> &TargetSettings {
        &self.targets[route.target]
    }

    /// What the records for a missing table show of it, if any has a row.
    pub fn sample<'b>(&self, route: usize, batches: impl Iterator<Item = &'b Batch>) -> Option<Sample> {
        let mut sample = Sample::new(&self.settings(&self.routes.routes[route]).rows, self.naming);
        let records = batches.flat_map(Batch::good_records).filter(|record| self.routes_of(record).contains(&route));
        let with_rows =
            records.filter(|record| matches!(sample.add(self.partition(record), record), Ok(Seen::Rows(1..))));
        (with_rows.count() > 0 && sample.columns() != Ok(Vec::new())).then_some(sample)
    }
}

pub struct TableEncoder(pub(crate) Arc<Layout>);

/// What a batch holds for one route. A table that is missing gets no rows.
pub struct Load {
    pub route: usize,
    pub rows: Rows,
    /// The columns that `evolve` has to add first.
    pub new_fields: Fields,
}

pub struct TableRows(pub(crate) Vec<Load>);

enum Writer<'a> {
    Rows(&'a Found, Box<RowReader<'a>>, RowBuffer),
    /// Only sorts out the records that no table could take.
    Missing(Box<Sample>),
}

impl<'a> Writer<'a> {
    fn new(layout: &'a Layout, route: &'a Route, batch: &Batch) -> Self {
        let Some(found) = &route.found else {
            return Self::Missing(Box::new(Sample::new(&layout.settings(route).rows, layout.naming)));
        };
        let buffer = match layout.routes.routes.len() {
            1 => RowBuffer::with_capacity(batch.bytes(), batch.len()),
            _ => RowBuffer::default(),
        };
        Self::Rows(found, Box::new(RowReader::new(&found.mapping)), buffer)
    }

    #[inline]
    fn write(&mut self, layout: &Layout, record: &Record<'_>) -> Result<Seen, String> {
        let partition = layout.partition(record);
        match self {
            Self::Rows(Found { table, mapping, staging: None }, reader, buffer) => {
                reader.read(partition, record, |row| {
                    let pushed = buffer.push(
                        table,
                        record.index,
                        |column| row.plain_field(column),
                        |column| Some((row.get(column)?, mapping.reading(column))),
                    );
                    pushed.map_err(|(column, why)| row.misfit(column, &table.columns[column].described, &why))
                })
            }
            Self::Rows(Found { mapping, staging: Some(staging), .. }, reader, buffer) => {
                reader.read(partition, record, |row| {
                    if row.is_delete && layout.needs_versions && staging.deletes_blindly() {
                        return Err(
                            "a delete has no version, so it might remove a newer row; `--overwrite` replays it".into(),
                        );
                    }
                    let pushed = staging.encode(buffer, mapping, record.index, row);
                    pushed.map_err(|(field, why)| row.misfit(field, &staging.fields.columns[field].described, &why))
                })
            }
            Self::Missing(sample) => sample.add(partition, record),
        }
    }
}

impl Encoder for TableEncoder {
    type Output = TableRows;

    fn encode(&self, batch: &Batch, tally: &mut Tally) -> TableRows {
        let layout = &*self.0;
        let routes = &layout.routes.routes;
        let mut writers: Vec<Option<Writer<'_>>> = routes.iter().map(|_| None).collect();
        for record in batch.good_records() {
            let (mut rows, mut is_tombstone) = (0, false);
            let written = layout.routes_of(&record).iter().try_for_each(|&route| {
                let writer = writers[route].get_or_insert_with(|| Writer::new(layout, &routes[route], batch));
                match writer.write(layout, &record) {
                    Ok(Seen::Rows(count)) => rows += count,
                    Ok(Seen::Tombstone) => is_tombstone = true,
                    Err(error) if layout.targets.len() > 1 => {
                        return Err(format!("for table {}, {error}", routes[route].name));
                    }
                    Err(error) => return Err(error),
                }
                Ok(())
            });
            if let Err(error) = written {
                // A record reaches all of its tables or none.
                for &route in layout.routes_of(&record) {
                    if let Some(Writer::Rows(_, _, buffer)) = &mut writers[route] {
                        buffer.discard(record.index);
                    }
                }
                tally.rejects.push((record.index, error));
            } else {
                tally.rows += rows;
                tally.tombstones += u64::from(is_tombstone);
            }
        }
        let finish = |(route, writer)| match writer? {
            Writer::Rows(_, reader, buffer) => {
                tally.unknown_fields += reader.unknown_fields();
                Some(Load { route, rows: buffer.finish(), new_fields: reader.into_new_fields() })
            }
            Writer::Missing(_) => {
                Some(Load { route, rows: RowBuffer::default().finish(), new_fields: Fields::default() })
            }
        };
        TableRows(writers.into_iter().enumerate().filter_map(finish).collect())
    }
}
