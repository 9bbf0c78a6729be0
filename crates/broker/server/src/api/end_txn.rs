//! EndTxn: commits or aborts. Given a working disk, the markers are durable before the answer.
//! From version 5 the answer gives the producer a new epoch.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::prelude::*;
use crate::coordinator::ProducerIdAndEpoch;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<EndTxnRequest>(0..=5, &[Text, Fixed(11)]);

impl RequestHandler for EndTxnRequest {
    fn handle(self, context: &RequestContext) -> EndTxnResponse {
        let result = context.downgrade_fencing_error(2, end(&self, context));
        let next = result.unwrap_or(ProducerIdAndEpoch { id: -1, epoch: -1 });
        EndTxnResponse::default()
            .with_error_code(result.error_code())
            .with_producer_id(next.id.into())
            .with_producer_epoch(next.epoch)
    }
}

/// Returns what the producer is to call itself from now on.
fn end(request: &EndTxnRequest, context: &RequestContext) -> Result<ProducerIdAndEpoch, ErrorCode> {
    let id = &request.transactional_id;
    let commit = request.committed;
    let coordinator = &context.broker.coordinator;
    let caller = ProducerIdAndEpoch {
        id: *request.producer_id,
        epoch: request.producer_epoch,
    };
    let raises_epoch = context.version >= 5;
    if raises_epoch {
        coordinator.run(|state| state.decide_with_new_epoch(id, caller, commit))?;
    } else {
        coordinator.run(|state| state.decide(id, caller, commit))?;
    }
    // The decision stands either way, and the timers try again.
    context.broker.finish_transaction(id).ok();
    if !raises_epoch {
        Ok(caller)
    } else if caller.epoch < i16::MAX - 1 {
        Ok(ProducerIdAndEpoch {
            epoch: caller.epoch + 1,
            ..caller
        })
    } else {
        coordinator.run(|state| state.successor(id, caller))
    }
}
