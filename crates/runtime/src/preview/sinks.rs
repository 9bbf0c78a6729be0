//! Asks one sink, or each of several, what it would write.

use offtake_config::Plan;
use offtake_core::{Partition, Processed, Transform};
use offtake_engine::{BadRecord, DryRun, Outcome};
use offtake_messages::MessageTransform;
use offtake_sink::PreviewTable;

use crate::sinks::context;

/// Each row's record is an index into what the steps made of `records`.
pub(super) fn preview(
    plan: &Plan,
    partitions: &[Partition],
    records: &mut DryRun,
) -> Outcome<Vec<PreviewTable>> {
    if let Some(sink) = plan.sinks.single() {
        return sink.factory.preview(context(plan, 0), partitions, records);
    }
    // What one sink rejects reaches none, so the others must be asked again.
    loop {
        let (rejected, mut tables) = (records.read().bad_records().count(), Vec::new());
        for index in 0..plan.sinks.all().len() {
            tables.extend(preview_in_list(plan, index, partitions, records)?);
        }
        if records.read().bad_records().count() == rejected {
            return Ok(tables);
        }
    }
}

fn preview_in_list(
    plan: &Plan,
    index: usize,
    partitions: &[Partition],
    records: &mut DryRun,
) -> Outcome<Vec<PreviewTable>> {
    let sink = &plan.sinks.all()[index];
    let Processed {
        batch,
        origins,
        mut rejects,
    } = MessageTransform::new(&sink.transform)?
        .apply(&mut records.written().good_records(), partitions);
    let mut own = DryRun::new(batch, &[], partitions)?;
    let mut tables = sink
        .factory
        .preview(context(plan, index), partitions, &mut own)?;
    for row in tables.iter_mut().flat_map(|table| &mut table.rows) {
        row.record = origins[row.record];
    }
    let refused = own.read().bad_records();
    rejects.extend(refused.map(|(record, error)| (origins[record.index], error.clone())));
    let bad = |(record, error)| BadRecord {
        part: 0,
        record,
        error,
    };
    records.reject(rejects.into_iter().map(bad).collect());
    Ok(tables)
}
