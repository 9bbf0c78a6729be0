//! What `offtake doctor` needs of a pipeline.

use std::collections::BTreeMap;

use offtake_engine::Origin;
use offtake_model::{Failure, Partition, ProducerSettings};

use crate::Pipeline;
use crate::embedded::Share;
use crate::wiring::{onlooking, with_store};

#[doc(hidden)]
pub struct SourceView {
    pub cluster: ProducerSettings,
    /// Where a run would begin.
    pub positions: BTreeMap<Partition, i64>,
    _broker: Option<Share>,
}

impl Pipeline {
    /// `None` for a pipeline that reads files. A built-in broker runs for as long as the view is kept.
    #[doc(hidden)]
    pub fn kafka_source(&self) -> Result<Option<SourceView>, Failure> {
        if !self.0.source.is_kafka() {
            return Ok(None);
        }
        let (_broker, plan) = onlooking(&self.0)?;
        let positions = with_store(&self.0, |source, store| {
            let all = source.assignment()?.all;
            let mut saved = store.saved(&all)?;
            let origin = if saved.is_empty() { Origin::FirstStart } else { Origin::AppearedLater };
            offtake_model::seed(&mut saved, &source.origins(&all, origin)?);
            Ok(offtake_model::pick(&saved, &all).into_iter().map(|(partition, at)| (partition, at.offset)).collect())
        })?;
        Ok(Some(SourceView { cluster: ProducerSettings::beside(&plan.source), positions, _broker }))
    }
}
