//! InitProducerId: a new id, or a transactional id's next epoch, which fences its last owner.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::prelude::*;
use crate::broker::BrokerState;
use crate::coordinator::ProducerIdAndEpoch;

pub(super) const ROUTE: ApiRoute =
    ApiRoute::new::<InitProducerIdRequest>(0..=5, &[Text, Fixed(4), Since(3, &Fixed(10))]);

impl RequestHandler for InitProducerIdRequest {
    fn handle(self, context: &RequestContext) -> InitProducerIdResponse {
        let result = context.downgrade_fencing_error(4, initialise(&self, context.broker));
        let producer = result.unwrap_or(ProducerIdAndEpoch { id: -1, epoch: -1 });
        InitProducerIdResponse::default()
            .with_error_code(result.error_code())
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch)
    }
}

fn initialise(
    request: &InitProducerIdRequest,
    broker: &BrokerState,
) -> Result<ProducerIdAndEpoch, ErrorCode> {
    let Some(id) = &request.transactional_id else {
        return broker.coordinator.run(|state| {
            Ok(ProducerIdAndEpoch {
                id: state.new_producer_id()?,
                epoch: 0,
            })
        });
    };
    if id.is_empty() {
        return Err(ErrorCode::InvalidRequest);
    }
    let caller = Some(ProducerIdAndEpoch {
        id: *request.producer_id,
        epoch: request.producer_epoch,
    })
    .filter(|caller| caller.id >= 0);
    let attempt = || {
        broker
            .coordinator
            .run(|state| state.initialise(id, caller, request.transaction_timeout_ms))
    };
    if let Some(producer) = attempt()? {
        return Ok(producer);
    }
    broker.finish_transaction(id)?;
    attempt()?.ok_or(ErrorCode::ConcurrentTransactions)
}
