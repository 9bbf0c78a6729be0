//! EndTxn: commits or aborts. Given a sound disk, the markers are durable before the answer.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::prelude::*;
use crate::coordinator::Producer;

pub(super) const ROUTE: Route = Route::new::<EndTxnRequest>(0..=3, &[Text, Fixed(11)]);

impl Handle for EndTxnRequest {
    fn handle(self, call: &Call) -> EndTxnResponse {
        let id = &self.transactional_id;
        let producer = Producer { id: *self.producer_id, epoch: self.producer_epoch };
        let outcome = call.broker.coordinator.run(|state| state.decide(id, producer, self.committed));
        if outcome.is_ok() {
            // The decision stands either way, and the timers try again.
            call.broker.finish_transaction(id).ok();
        }
        EndTxnResponse::default().with_error_code(call.with_known_fencing(2, outcome).error_code())
    }
}
