//! Reads records outside a run, and leaves no trace in Kafka.

use std::time::{Duration, Instant};

use offtake_config::Plan;
use offtake_core::*;
use offtake_engine::{PollLimit, PollStatus};

use crate::input::Input;

const MAX_WAIT: Duration = Duration::from_secs(20);
const MAX_BYTES: usize = 64 << 20;

pub(crate) fn partitions(plan: &Plan) -> Result<Vec<Partition>, FatalError> {
    let (_broker, plan) = crate::wiring::read_only_plan(plan)?;
    let input = Input::new(&plan, true, &Default::default(), &Default::default())?;
    Ok(input.into_source().partitions()?)
}

/// Up to `records` records from `start` on, and the partitions by slot.
pub(crate) fn read(
    plan: &Plan,
    start: Start,
    records: usize,
) -> Result<(Vec<Partition>, Batch), FatalError> {
    let (_broker, plan) = crate::wiring::read_only_plan(plan)?;
    let mut source =
        Input::new(&plan, true, &Default::default(), &Default::default())?.into_source();
    let partitions = source.partitions()?;
    let positions = source.locate(&partitions, start)?;
    source.start(&positions)?;
    let (mut batch, limit, began) = (
        Batch::default(),
        PollLimit {
            records,
            bytes: MAX_BYTES,
        },
        Instant::now(),
    );
    while !limit.is_filled_by(&batch) && began.elapsed() < MAX_WAIT {
        let polled = source.read(&mut batch, limit, Duration::from_millis(100))?;
        if polled != PollStatus::Flowing {
            break;
        }
    }
    source.stop();
    Ok((partitions, batch))
}
