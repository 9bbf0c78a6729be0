//! `preview` and `audit` for Parquet files.

use std::collections::BTreeMap;
use std::sync::Arc;

use offtake_columnar::{ColumnLayout, expect_rows, find_rows, preview_table, settle};
use offtake_core::{Findings, Partition, Positions, TopicSelection};
use offtake_engine::{BadRecord, ConnectorError, DryRun, Encoder, Outcome, WriteRequest};
use offtake_sink::{DigestStore, PreviewTable, Verifier};

use super::encoder::{Families, FamilyRows, ParquetEncoder, ParquetPlan};
use crate::columns::SavedColumns;
use crate::readback::Readback;
use crate::settings::FileSettings;

/// One table for each family of files.
pub fn preview(
    settings: &FileSettings,
    topics: &TopicSelection,
    saved: &SavedColumns,
    partitions: &[Partition],
    records: &mut DryRun,
) -> Outcome<Vec<PreviewTable>> {
    let plan = ParquetPlan::new(settings, topics);
    let (mut placer, mut unplaced) = (plan.placement.placer(), Vec::new());
    for record in records.written().good_records() {
        if let Err(error) = placer.place(&partitions[record.meta.slot as usize], &record, "") {
            unplaced.push(BadRecord {
                part: 0,
                record: record.index,
                error: error.into(),
            });
        }
    }
    records.reject(unplaced);
    let mut tables = Vec::new();
    for (name, layout) in &Families::new(&plan, partitions.to_vec(), saved)?.layouts {
        let takes = |partition: &Partition| plan.placement.family(partition) == *name;
        let rows = settle(layout.clone(), partitions, &takes, records)?;
        tables.push(preview_table(settings.shown(name), &rows));
    }
    Ok(tables)
}

pub struct ParquetVerifier {
    plan: Arc<ParquetPlan>,
    readback: Readback,
    folders: BTreeMap<String, Arc<ColumnLayout>>,
    digests: Box<dyn DigestStore>,
}

impl ParquetVerifier {
    pub fn new(
        readback: Readback,
        settings: &FileSettings,
        topics: &TopicSelection,
        digests: Box<dyn DigestStore>,
    ) -> Self {
        Self {
            plan: ParquetPlan::new(settings, topics),
            readback,
            folders: BTreeMap::new(),
            digests,
        }
    }
}

impl Verifier for ParquetVerifier {
    fn open(&mut self, positions: &Positions) -> Outcome<Box<dyn Encoder>> {
        let partitions = positions.keys().cloned().collect();
        let families = Families::new(&self.plan, partitions, &self.readback.columns)?;
        Ok(Box::new(ParquetEncoder(families)))
    }

    fn expect(&mut self, request: &WriteRequest<'_>) -> Outcome {
        let request = request.downcast::<Vec<FamilyRows>>()?;
        let mut unfit = Vec::new();
        for (index, part) in request.parts.iter().enumerate() {
            unfit.extend(
                part.output
                    .iter()
                    .flat_map(|rows| rows.routed.without_columns(index)),
            );
        }
        if !unfit.is_empty() {
            return Err(ConnectorError::BadRecords(unfit));
        }
        for part in &request.parts {
            for FamilyRows { routed, .. } in part.output {
                for (key, rows) in &routed.routes {
                    self.folders
                        .insert(key.folder.clone(), routed.rows.layout.clone());
                    expect_rows(
                        &key.folder,
                        &routed.rows,
                        rows,
                        part.batch,
                        &mut *self.digests,
                    );
                }
            }
        }
        Ok(())
    }

    fn snapshot(&self) -> Option<&Positions> {
        self.readback.positions.as_ref()
    }

    fn compare(&mut self, partitions: &[Partition], findings: &mut Findings) -> Outcome<u64> {
        for (folder, layout) in &self.folders {
            self.readback.files.each_file(folder, &mut |file, _| {
                find_rows(
                    folder,
                    &layout.columns,
                    file.into_inner(),
                    &mut *self.digests,
                )
            })?;
        }
        self.digests.compare(partitions, findings)?;
        Ok(0)
    }
}
