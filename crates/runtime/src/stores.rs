//! A pipeline's source and stores of positions, for a command that reads or moves those outside a
//! run.

use std::ops::Range;
use std::time::{Duration, Instant};

use offtake_config::Plan;
use offtake_core::text::printable;
use offtake_core::{FatalError, HistoryEntry, Partition};
use offtake_engine::start::{Surveyor, select_sets};
use offtake_engine::{ConnectorError, Outcome, PositionStore, Source, Stop};
use offtake_kafka::GroupOffsets;
use offtake_local::Instance;

use crate::input::Input;
use crate::sinks::{SinkRun, named_targets};
use crate::wiring::{self, read_only_plan};

/// For how long a command tries again after an error that may pass.
const RETRY_FOR: Duration = Duration::from_secs(3);

pub(crate) struct Stores<'a> {
    /// As a command follows it: read-only, and with the built-in broker's address.
    pub plan: &'a Plan,
    pub source: &'a mut dyn Source,
    /// One, or one for each of several sinks.
    pub each: Vec<&'a mut dyn PositionStore>,
    pub surveyor: Surveyor,
    /// The group that gets copies of the positions.
    pub mirror: Option<GroupOffsets>,
}

impl Stores<'_> {
    /// For a command that needs no survey. Returns the partitions, and the number of each store's
    /// set.
    pub fn select(&mut self) -> Outcome<(Vec<Partition>, Vec<u32>)> {
        let all = self.source.partitions()?;
        let numbers = select_sets(&mut self.each, &all)?;
        Ok((all, numbers))
    }

    /// The indexes of all stores, or that of the sink with this label.
    pub fn chosen(&self, sink: Option<&str>) -> Result<Range<usize>, FatalError> {
        let Some(sink) = sink else {
            return Ok(0..self.each.len());
        };
        let labels: Vec<_> = named_targets(self.plan)?
            .into_iter()
            .map(|(label, _)| label)
            .collect();
        if labels.len() != self.each.len() {
            return Err(FatalError::usage(
                "unless delivery is exactly once, the sinks share their positions. Leave out \
                 `--sink`",
            ));
        }
        let index = labels.iter().position(|label| label == sink);
        index.map(|index| index..index + 1).ok_or_else(|| {
            FatalError::usage(printable(&format!(
                "`--sink` names none of the pipeline's sinks: {}",
                labels.join(", ")
            )))
        })
    }

    /// That of the last of the chosen stores that keeps one, since the last sink is the last to
    /// write.
    pub fn history(
        &mut self,
        sink: Option<&str>,
        limit: usize,
    ) -> Outcome<Option<Vec<HistoryEntry>>> {
        self.chosen(sink)?
            .rev()
            .find_map(|index| self.each[index].history(limit).transpose())
            .transpose()
    }
}

/// Tries again for a few seconds, as long as the error is of a kind that may pass.
pub(crate) fn retry_briefly<T>(mut work: impl FnMut() -> Outcome<T>) -> Result<T, FatalError> {
    let deadline = Instant::now() + RETRY_FOR;
    loop {
        match work() {
            Err(ConnectorError::Retry(_) | ConnectorError::SourceRetry(_))
                if Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(250))
            }
            done => return Ok(done?),
        }
    }
}

/// Hands `work` the plan's source and stores, none of them started. It may be called several times.
pub(crate) fn with_stores<T>(
    plan: &Plan,
    work: impl FnMut(&mut Stores<'_>) -> Outcome<T>,
) -> Result<T, FatalError> {
    with_stores_as(plan, "", work)
}

/// As [`with_stores`], with the rights of the instance that is `holder` in leases.
pub(crate) fn with_stores_as<T>(
    plan: &Plan,
    holder: &str,
    mut work: impl FnMut(&mut Stores<'_>) -> Outcome<T>,
) -> Result<T, FatalError> {
    let (_broker, plan) = &read_only_plan(plan)?;
    let source = Input::new(plan, false, &Default::default(), &Default::default())?;
    let (instance, stop) = (&Instance::new(&plan.data_dir, &plan.name), &Stop::default());
    let run = SinkRun::new(plan, holder);
    let mut coordinator = wiring::coordinator(plan, instance, &run, &source, None, stop)?;
    let surveyor = wiring::surveyor(plan, instance, stop)?;
    let mirror = wiring::mirror(plan, &source);
    let source = &mut *source.into_source();
    let stores = &mut Stores {
        plan,
        source,
        each: coordinator.stores(),
        surveyor,
        mirror,
    };
    retry_briefly(|| work(stores))
}
