//! InitProducerId: a new id, or a transactional id's next epoch, which fences its last owner.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::prelude::*;
use crate::broker::Broker;
use crate::coordinator::Producer;

pub(super) const ROUTE: Route = Route::new::<InitProducerIdRequest>(0..=5, &[Text, Fixed(4), Since(3, &Fixed(10))]);

impl Handle for InitProducerIdRequest {
    fn handle(self, call: &Call) -> InitProducerIdResponse {
        let outcome = call.with_known_fencing(4, initialise(&self, call.broker));
        let producer = outcome.unwrap_or(Producer { id: -1, epoch: -1 });
        InitProducerIdResponse::default()
            .with_error_code(outcome.error_code())
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch)
    }
}

fn initialise(request: &InitProducerIdRequest, broker: &Broker) -> Result<Producer, Code> {
    let Some(id) = &request.transactional_id else {
        return broker.coordinator.run(|state| Ok(Producer { id: state.new_producer_id()?, epoch: 0 }));
    };
    if id.is_empty() {
        return Err(Code::InvalidRequest);
    }
    let caller =
        Some(Producer { id: *request.producer_id, epoch: request.producer_epoch }).filter(|caller| caller.id >= 0);
    let attempt = || broker.coordinator.run(|state| state.initialise(id, caller, request.transaction_timeout_ms));
    if let Some(producer) = attempt()? {
        return Ok(producer);
    }
    broker.finish_transaction(id)?;
    attempt()?.ok_or(Code::ConcurrentTransactions)
}
