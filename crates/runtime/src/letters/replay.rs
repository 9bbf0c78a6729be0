//! Sends dead letters through the pipeline again, a page to a transaction.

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
    let mut replay = Replay {
        table,
        schemas: Schemas::of(&plan.decoding),
        steps: processors(plan, plan.limits.workers)?,
        overwrite,
    };
    let mut total = Replayed::default();
    let letters = retry_briefly(|| replay.table.list())?;
    let (mut records, mut bytes) = (1, 0);
    let is_same_page = |one: &StoredDeadLetter, next: &StoredDeadLetter| {
        (records, bytes) = (records + 1, bytes + one.bytes);
        let has_room = records <= plan.limits.batch_records && bytes < plan.limits.batch_bytes;
        let is_same = one.partition == next.partition && (has_room || one.offset == next.offset);
        if !is_same {
            (records, bytes) = (1, 0);
        }
        is_same
    };
    for page in letters.chunk_by(is_same_page) {
        let offsets = page[0].offset..=page[page.len() - 1].offset;
        let replayed = loop {
            match replay.page(&page[0].partition, offsets.clone()) {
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

struct Replay {
    table: Box<dyn DeadLetterTable>,
    schemas: Schemas,
    steps: Vec<Box<dyn Processor>>,
    overwrite: bool,
}

impl Replay {
    fn page(
        &mut self,
        partition: &Partition,
        offsets: std::ops::RangeInclusive<i64>,
    ) -> Outcome<Replayed> {
        let (encoder, batch) = self.table.read_page(partition, offsets, !self.overwrite)?;
        self.schemas.fetch_or_fail(&batch)?;
        let mut dry_run = DryRun::new(batch, &self.steps, std::slice::from_ref(partition))?;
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
