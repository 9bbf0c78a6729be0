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
use crate::broker::BrokerState;
use crate::coordinator::ProducerIdAndEpoch;
use crate::partition::SyncPoint;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<WriteTxnMarkersRequest>(
    1..=2,
    &[Structs(&[
        Fixed(11),
        Structs(&[Text, Int32s]),
        Fixed(4),
        Since(2, &Extracted(&Fixed(1))),
    ])],
);

impl RequestHandler for WriteTxnMarkersRequest {
    fn handle(self, context: &RequestContext) -> WriteTxnMarkersResponse {
        let markers = self.markers.iter().map(|marker| {
            let mut aborted = None;
            let topics = marker.topics.iter().map(|topic| {
                let partitions = topic.partition_indexes.iter().map(|index| {
                    let result = mark(
                        context.broker,
                        marker,
                        (topic.name.to_string(), *index),
                        &mut aborted,
                    );
                    WritableTxnMarkerPartitionResult::default()
                        .with_partition_index(*index)
                        .with_error_code(result.error_code())
                });
                WritableTxnMarkerTopicResult::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions.collect())
            });
            WritableTxnMarkerResult::default()
                .with_producer_id(marker.producer_id)
                .with_topics(topics.collect())
        });
        WriteTxnMarkersResponse::default().with_markers(markers.collect())
    }
}

enum MarkerStatus {
    Written(SyncPoint),
    /// The coordinator has the transaction, under this id.
    RunningBroker(String),
}

/// `aborted` is the running transaction that an earlier partition of this marker has ended.
fn mark(
    broker: &BrokerState,
    marker: &WritableTxnMarker,
    target: (String, i32),
    aborted: &mut Option<String>,
) -> Result<(), ApiError> {
    let producer = ProducerIdAndEpoch {
        id: *marker.producer_id,
        epoch: marker.producer_epoch,
    };
    let topic = broker.topics.get(&target.0)?;
    topic.check_writable()?;
    let partition = topic.partition(target.1)?;
    if producer.id < 0 || producer.epoch < 0 {
        return Err(ErrorCode::InvalidRequest.into());
    }
    let status = partition.with(|log| {
        let known = log.producer(producer.id);
        if aborted.is_some() && known.is_none_or(|known| known.open_since_offset.is_none()) {
            return Ok(MarkerStatus::Written(SyncPoint::of(log)));
        }
        if let Some(id) = broker
            .coordinator
            .run_unsynced(|state| Ok(state.owing_marker(producer.id, &target)))?
        {
            return Ok(MarkerStatus::RunningBroker(id));
        }
        if known.is_some_and(|known| producer.epoch < known.epoch) {
            return Err(ErrorCode::InvalidProducerEpoch.into());
        }
        log.append_marker(producer.id, producer.epoch, marker.transaction_result)?;
        Ok(MarkerStatus::Written(SyncPoint::of(log)))
    })?;
    match status {
        MarkerStatus::Written(sync_point) => partition.wait_durable(sync_point),
        // Only its producer knows whether it is complete.
        MarkerStatus::RunningBroker(_) if marker.transaction_result => {
            Err(ErrorCode::InvalidTxnState.into())
        }
        MarkerStatus::RunningBroker(id) => {
            broker
                .coordinator
                .run(|state| state.interrupt(&id, producer))?;
            tracing::info!("aborting the transaction of {id:?} on request");
            Ok(broker.finish_transaction(aborted.insert(id))?)
        }
    }
}
