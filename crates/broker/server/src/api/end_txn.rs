//! EndTxn: commits or aborts. Given a sound disk, the markers are durable before the answer.
//! From version 5 the answer gives the producer a new epoch.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::prelude::*;
use crate::coordinator::Producer;

pub(super) const ROUTE: Route = Route::new::<EndTxnRequest>(0..=5, &[Text, Fixed(11)]);

impl Handle for EndTxnRequest {
    fn handle(self, call: &Call) -> EndTxnResponse {
        let outcome = call.with_known_fencing(2, end(&self, call));
        let next = outcome.unwrap_or(Producer { id: -1, epoch: -1 });
        EndTxnResponse::default()
            .with_error_code(outcome.error_code())
            .with_producer_id(next.id.into())
            .with_producer_epoch(next.epoch)
    }
}

/// Returns what the producer is to call itself from now on.
fn end(request: &EndTxnRequest, call: &Call) -> Result<Producer, Code> {
    let id = &request.transactional_id;
    let commit = request.committed;
    let coordinator = &call.broker.coordinator;
    let caller = Producer { id: *request.producer_id, epoch: request.producer_epoch };
    let raises_epoch = call.version >= 5;
    if raises_epoch {
        coordinator.run(|state| state.decide_with_new_epoch(id, caller, commit))?;
    } else {
        coordinator.run(|state| state.decide(id, caller, commit))?;
    }
    // The decision stands either way, and the timers try again.
    call.broker.finish_transaction(id).ok();
    if !raises_epoch {
        Ok(caller)
    } else if caller.epoch < i16::MAX - 1 {
        Ok(Producer { epoch: caller.epoch + 1, ..caller })
    } else {
        coordinator.run(|state| state.successor(id, caller))
    }
}
