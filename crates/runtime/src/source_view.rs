//! What `offtake doctor` needs of a pipeline.

use std::collections::BTreeMap;

use offtake_core::{Partition, ProducerSettings};

use crate::embedded::BrokerHandle;
use crate::offsets::survey;
use crate::stores::with_stores;
use crate::wiring::read_only_plan;
use crate::{Failure, Pipeline};

#[doc(hidden)]
pub struct SourceView {
    pub cluster: ProducerSettings,
    /// Where a run would begin.
    pub positions: BTreeMap<Partition, i64>,
    /// The saved positions, if a tombstone deletes a row. It is 0 where none is saved.
    pub tombstone_positions: Option<BTreeMap<Partition, i64>>,
    _broker: Option<BrokerHandle>,
}

impl Pipeline {
    /// `None` for a pipeline that reads files. A built-in broker runs for as long as the view is
    /// kept.
    #[doc(hidden)]
    pub fn kafka_source(&self) -> Result<Option<SourceView>, Failure> {
        if !self.plan.source.is_kafka() {
            return Ok(None);
        }
        let (_broker, plan) = read_only_plan(&self.plan)?;
        let (saved, starts) = with_stores(&self.plan, |stores| {
            let survey = survey(stores)?;
            let starts = survey
                .sinks
                .iter()
                .map(|sink| sink.starts(stores.source, &survey.logs));
            let starts = offtake_engine::lowest(&starts.collect::<Result<Vec<_>, _>>()?);
            let saved = survey.positions();
            let saved = survey
                .partitions
                .into_iter()
                .map(|each| (saved.get(&each).map(|at| at.offset), each));
            Ok((saved.collect::<Vec<_>>(), starts))
        })?;
        let begin = |(saved, partition): &(Option<i64>, Partition)| {
            Some((
                partition.clone(),
                saved.or(starts.get(partition).map(|at| at.offset))?,
            ))
        };
        let positions = saved.iter().filter_map(begin).collect();
        let tombstone_positions = saved
            .into_iter()
            .map(|(saved, partition)| (partition, saved.unwrap_or(0)))
            .collect();
        Ok(Some(SourceView {
            cluster: ProducerSettings::beside(&plan.source),
            positions,
            tombstone_positions: plan
                .sinks
                .capabilities()
                .applies_tombstones
                .then_some(tombstone_positions),
            _broker,
        }))
    }
}
