//! WriteTxnMarkers: how an administrator aborts a transaction that holds readers back.
//!
//! Kafka marks only the partition that is named, and so can tear a transaction that is still
//! running. Here such a transaction is aborted as a whole.

use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::prelude::*;
use crate::broker::Broker;
use crate::coordinator::Producer;
use crate::partition::Receipt;

pub(super) const ROUTE: Route = Route::new::<WriteTxnMarkersRequest>(
    1..=2,
    &[Structs(&[Fixed(11), Structs(&[Text, Int32s]), Fixed(4), Since(2, &Aside(&Fixed(1)))])],
);

impl Handle for WriteTxnMarkersRequest {
    fn handle(self, call: &Call) -> WriteTxnMarkersResponse {
        let markers = self.markers.iter().map(|marker| {
            let mut aborted = None;
            let topics = marker.topics.iter().map(|topic| {
                let partitions = topic.partition_indexes.iter().map(|index| {
                    let outcome = mark(call.broker, marker, (topic.name.to_string(), *index), &mut aborted);
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(*index)
                        .with_error_code(outcome.error_code())
                });
                WritableTxnMarkerTopicResult::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions.collect())
            });
            WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics.collect())
        });
        WriteTxnMarkersResponse::default().with_markers(markers.collect())
    }
}

enum Step {
    Written(Receipt),
    /// The coordinator has the transaction, under this id.
    Running(String),
}

/// `aborted` is the running transaction that an earlier partition of this marker has ended.
fn mark(
    broker: &Broker,
    marker: &WritableTxnMarker,
    target: (String, i32),
    aborted: &mut Option<String>,
) -> Result<(), Failure> {
    let producer = Producer { id: *marker.producer_id, epoch: marker.producer_epoch };
    let topic = broker.topics.get(&target.0)?;
    topic.check_writable()?;
    let partition = topic.partition(target.1)?;
    if producer.id < 0 || producer.epoch < 0 {
        return Err(Code::InvalidRequest.into());
    }
    let step = partition.with(|log| {
        let known = log.producer(producer.id);
        if aborted.is_some() && known.is_none_or(|known| known.open_since_offset.is_none()) {
            return Ok(Step::Written(Receipt::of(log)));
        }
        if let Some(id) = broker.coordinator.run_unsynced(|state| Ok(state.owing_marker(producer.id, &target)))? {
            return Ok(Step::Running(id));
        }
        if known.is_some_and(|known| producer.epoch < known.epoch) {
            return Err(Code::InvalidProducerEpoch.into());
        }
        log.append_marker(producer.id, producer.epoch, marker.transaction_result)?;
        Ok(Step::Written(Receipt::of(log)))
    })?;
    match step {
        Step::Written(receipt) => partition.wait_durable(receipt),
        // Only its producer knows whether it is complete.
        Step::Running(_) if marker.transaction_result => Err(Code::InvalidTxnState.into()),
        Step::Running(id) => {
            broker.coordinator.run(|state| state.interrupt(&id, producer))?;
            tracing::info!("aborting the transaction of {id:?} on request");
            Ok(broker.finish_transaction(aborted.insert(id))?)
        }
    }
}
