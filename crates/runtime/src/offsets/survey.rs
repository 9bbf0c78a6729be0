//! What a run would find now, for the commands that show or move positions.
//!
//! It stands above `stores`, since looking for a replaced program's progress reads other stores in
//! turn.

use offtake_core::{ErrorKind, FatalError, pick};
use offtake_engine::start::Survey;
use offtake_engine::{ConnectorError, Outcome};

use crate::stores::Stores;
use crate::take_over::predecessor;

pub(crate) fn survey(stores: &mut Stores<'_>) -> Outcome<Survey> {
    stores.surveyor.set_predecessor(predecessor(stores.plan));
    let all = stores.source.partitions()?;
    stores
        .surveyor
        .survey(stores.source, &mut stores.each, &all, !stores.plan.resume)
}

/// The error with which a run would stop, though the survey finds its positions in order.
pub(crate) fn lost_output(survey: &Survey, stores: &mut Stores<'_>) -> Outcome<Option<FatalError>> {
    if survey.failure().is_some() {
        return Ok(None);
    }
    for (store, sink) in stores.each.iter_mut().zip(&survey.sinks) {
        match store.check_output(&pick(&sink.saved.positions, &survey.partitions)) {
            Err(ConnectorError::Fatal(error)) if error.kind() == ErrorKind::DataMissing => {
                return Ok(Some(error));
            }
            // The positions are still of use to someone who may not look at the output.
            Err(ConnectorError::Fatal(error)) => {
                tracing::warn!("cannot tell whether the output is still there: {error}");
            }
            checked => checked?,
        }
    }
    Ok(None)
}
