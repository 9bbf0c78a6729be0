//! AddOffsetsToTxn: lets a transaction commit a group's offsets.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::prelude::*;
use crate::coordinator::Producer;

pub(super) const ROUTE: Route = Route::new::<AddOffsetsToTxnRequest>(0..=4, &[Text, Fixed(10), Text]);

impl Handle for AddOffsetsToTxnRequest {
    fn handle(self, call: &Call) -> AddOffsetsToTxnResponse {
        let producer = Producer { id: *self.producer_id, epoch: self.producer_epoch };
        let outcome =
            call.broker.coordinator.run(|state| state.add_group(&self.transactional_id, producer, &self.group_id));
        AddOffsetsToTxnResponse::default().with_error_code(call.with_known_fencing(2, outcome).error_code())
    }
}
