//! AddPartitionsToTxn: all of the partitions, or none. From version 4 a request has several
//! transactions, and may only ask whether they have the partitions.

use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use offtake_wire::WireField;

use super::prelude::*;
use crate::broker::BrokerState;
use crate::coordinator::ProducerIdAndEpoch;

const TOPICS: WireField = Structs(&[Text, Int32s]);

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<AddPartitionsToTxnRequest>(
    0..=5,
    &[
        Since(4, &Structs(&[Text, Fixed(11), TOPICS])),
        Until(3, &Text),
        Until(3, &Fixed(10)),
        Until(3, &TOPICS),
    ],
);

impl RequestHandler for AddPartitionsToTxnRequest {
    fn handle(self, context: &RequestContext) -> AddPartitionsToTxnResponse {
        if context.version < 4 {
            let producer = ProducerIdAndEpoch {
                id: *self.v3_and_below_producer_id,
                epoch: self.v3_and_below_producer_epoch,
            };
            let results = add(
                context,
                &self.v3_and_below_transactional_id,
                producer,
                &self.v3_and_below_topics,
            );
            return AddPartitionsToTxnResponse::default()
                .with_results_by_topic_v3_and_below(results);
        }
        let results = self.transactions.into_iter().map(|transaction| {
            let AddPartitionsToTxnTransaction {
                transactional_id: id,
                topics,
                ..
            } = transaction;
            let producer = ProducerIdAndEpoch {
                id: *transaction.producer_id,
                epoch: transaction.producer_epoch,
            };
            let action = if transaction.verify_only { verify } else { add };
            AddPartitionsToTxnResult::default()
                .with_topic_results(action(context, &id, producer, &topics))
                .with_transactional_id(id)
        });
        AddPartitionsToTxnResponse::default().with_results_by_transaction(results.collect())
    }
}

fn add(
    context: &RequestContext,
    id: &str,
    producer: ProducerIdAndEpoch,
    topics: &[AddPartitionsToTxnTopic],
) -> Vec<AddPartitionsToTxnTopicResult> {
    let RequestContext { broker, .. } = context;
    let wanted = topics.iter().flat_map(|topic| {
        topic
            .partitions
            .iter()
            .map(|index| (topic.name.as_str(), *index))
    });
    let result = if wanted
        .clone()
        .all(|(topic, index)| check_target(broker, topic, index).is_ok())
    {
        let partitions = wanted
            .map(|(topic, index)| (topic.to_owned(), index))
            .collect();
        broker
            .coordinator
            .run(|state| state.add_partitions(id, producer, partitions))
    } else {
        Err(ErrorCode::OperationNotAttempted)
    };
    let result = context.downgrade_fencing_error(2, result);
    results(topics, |topic, index| {
        check_target(broker, topic, index).and(result)
    })
}

fn verify(
    context: &RequestContext,
    id: &str,
    producer: ProducerIdAndEpoch,
    topics: &[AddPartitionsToTxnTopic],
) -> Vec<AddPartitionsToTxnTopicResult> {
    results(topics, |topic, index| {
        check_target(context.broker, topic, index)?;
        let target = (topic.to_owned(), index);
        match context
            .broker
            .coordinator
            .run(|state| state.check_transactional_write(id, producer, &target))
        {
            Err(ErrorCode::InvalidTxnState) => Err(ErrorCode::TransactionAbortable),
            Err(ErrorCode::InvalidProducerEpoch) => Err(ErrorCode::ProducerFenced),
            result => result,
        }
    })
}

fn results(
    topics: &[AddPartitionsToTxnTopic],
    result: impl Fn(&str, i32) -> Result<(), ErrorCode>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let topics = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|index| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(result(&topic.name, *index).error_code())
        });
        AddPartitionsToTxnTopicResult::default()
            .with_results_by_partition(partitions.collect())
            .with_name(topic.name.clone())
    });
    topics.collect()
}

fn check_target(broker: &BrokerState, topic: &str, index: i32) -> Result<(), ErrorCode> {
    let topic = broker.topics.get(topic)?;
    topic.check_writable().map_err(|error| error.code)?;
    topic.partition(index).map(drop)
}
