//! Sends dead letters through the pipeline again, a page to a transaction.

use std::ops::RangeInclusive;

use offtake_config::Plan;
use offtake_core::{FatalError, Partition};
use offtake_engine::{
    ConnectorError, DeadLetter, DryRun, Outcome, Processor, WriteRequest, fail_point,
};
use offtake_sink::{DeadLetterTable, StoredDeadLetter};
use serde::Serialize;

use crate::schemas::Schemas;
use crate::stores::retry_briefly;
use crate::wiring::processors;

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    pub landed: u64,
    /// Those that are still bad. Each now has its latest error.
    pub remaining: u64,
}

pub(super) fn replay(
    plan: &Plan,
    table: Box<dyn DeadLetterTable>,
    overwrite: bool,
) -> Result<Replayed, FatalError> {
    if !overwrite {
        table.check_replay_is_safe()?;
    }
    let mut replay = Replay::new(plan, table, overwrite)?;
    let mut total = Replayed::default();
    for (partition, offsets) in replay.pages(plan)? {
        let replayed = loop {
            match replay.page(&partition, offsets.clone()) {
                // The table has changed, or another replay has been at these letters.
                Err(ConnectorError::SchemaChanged | ConnectorError::Fenced) => {}
                replayed => break replayed?,
            }
        };
        total.landed += replayed.landed;
        total.remaining += replayed.remaining;
        fail_point::reach("between-steps");
    }
    Ok(total)
}

pub(super) struct Replay {
    pub table: Box<dyn DeadLetterTable>,
    schemas: Schemas,
    steps: Vec<Box<dyn Processor>>,
    overwrite: bool,
}

impl Replay {
    pub fn new(
        plan: &Plan,
        table: Box<dyn DeadLetterTable>,
        overwrite: bool,
    ) -> Result<Self, FatalError> {
        Ok(Self {
            table,
            schemas: Schemas::of(&plan.decoding),
            steps: processors(plan, plan.limits.workers)?,
            overwrite,
        })
    }

    pub fn pages(
        &mut self,
        plan: &Plan,
    ) -> Result<Vec<(Partition, RangeInclusive<i64>)>, FatalError> {
        let letters = retry_briefly(|| self.table.list())?;
        let (mut records, mut bytes) = (1, 0);
        let is_same_page = |one: &StoredDeadLetter, next: &StoredDeadLetter| {
            (records, bytes) = (records + 1, bytes + one.bytes);
            let has_room = records <= plan.limits.batch_records && bytes < plan.limits.batch_bytes;
            let is_same =
                one.partition == next.partition && (has_room || one.offset == next.offset);
            if !is_same {
                (records, bytes) = (1, 0);
            }
            is_same
        };
        let place = |page: &[StoredDeadLetter]| {
            (
                page[0].partition.clone(),
                page[0].offset..=page[page.len() - 1].offset,
            )
        };
        Ok(letters.chunk_by(is_same_page).map(place).collect())
    }

    /// A page's records, after the steps.
    pub fn read(&mut self, partition: &Partition, offsets: RangeInclusive<i64>) -> Outcome<DryRun> {
        let batch = self.table.read_page(partition, offsets)?;
        let partitions = std::slice::from_ref(partition);
        self.schemas.fetch_or_fail(&batch, partitions)?;
        Ok(DryRun::new(batch, &self.steps, partitions)?)
    }

    fn page(&mut self, partition: &Partition, offsets: RangeInclusive<i64>) -> Outcome<Replayed> {
        let encoder = self.table.encoder(partition, !self.overwrite)?;
        let mut dry_run = self.read(partition, offsets)?;
        loop {
            let output = dry_run.encode(encoder.as_ref());
            let batch = dry_run.read();
            let letters: Vec<_> = batch
                .bad_records()
                .map(|(record, error)| DeadLetter {
                    partition,
                    record,
                    error,
                })
                .collect();
            let replayed = Replayed {
                landed: (batch.len() - letters.len()) as u64,
                remaining: letters.len() as u64,
            };
            let request = WriteRequest {
                dead_letters: &letters,
                ..WriteRequest::of(dry_run.written(), output.as_ref())
            };
            match self.table.commit_page(&request) {
                Err(ConnectorError::BadRecords(found)) => dry_run.reject(found),
                committed => return committed.map(|()| replayed),
            }
        }
    }
}
