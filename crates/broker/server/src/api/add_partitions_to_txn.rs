//! AddPartitionsToTxn: all of the partitions, or none. From version 4 a request has several
//! transactions, and may only ask whether they have the partitions.

use kafka_protocol::messages::add_partitions_to_txn_request::{AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction};
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use offtake_wire::Field;

use super::prelude::*;
use crate::broker::Broker;
use crate::coordinator::Producer;

const TOPICS: Field = Structs(&[Text, Int32s]);

pub(super) const ROUTE: Route = Route::new::<AddPartitionsToTxnRequest>(
    0..=5,
    &[Since(4, &Structs(&[Text, Fixed(11), TOPICS])), Until(3, &Text), Until(3, &Fixed(10)), Until(3, &TOPICS)],
);

impl Handle for AddPartitionsToTxnRequest {
    fn handle(self, call: &Call) -> AddPartitionsToTxnResponse {
        if call.version < 4 {
            let producer = Producer { id: *self.v3_and_below_producer_id, epoch: self.v3_and_below_producer_epoch };
            let results = add(call, &self.v3_and_below_transactional_id, producer, &self.v3_and_below_topics);
            return AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results);
        }
        let results = self.transactions.into_iter().map(|transaction| {
            let AddPartitionsToTxnTransaction { transactional_id: id, topics, .. } = transaction;
            let producer = Producer { id: *transaction.producer_id, epoch: transaction.producer_epoch };
            let step = if transaction.verify_only { verify } else { add };
            AddPartitionsToTxnResult::default()
                .with_topic_results(step(call, &id, producer, &topics))
                .with_transactional_id(id)
        });
        AddPartitionsToTxnResponse::default().with_results_by_transaction(results.collect())
    }
}

fn add(
    call: &Call,
    id: &str,
    producer: Producer,
    topics: &[AddPartitionsToTxnTopic],
) -> Vec<AddPartitionsToTxnTopicResult> {
    let Call { broker, .. } = call;
    let wanted = topics.iter().flat_map(|topic| topic.partitions.iter().map(|index| (topic.name.as_str(), *index)));
    let outcome = if wanted.clone().all(|(topic, index)| check_target(broker, topic, index).is_ok()) {
        let partitions = wanted.map(|(topic, index)| (topic.to_owned(), index)).collect();
        broker.coordinator.run(|state| state.add_partitions(id, producer, partitions))
    } else {
        Err(Code::OperationNotAttempted)
    };
    let outcome = call.with_known_fencing(2, outcome);
    results(topics, |topic, index| check_target(broker, topic, index).and(outcome))
}

fn verify(
    call: &Call,
    id: &str,
    producer: Producer,
    topics: &[AddPartitionsToTxnTopic],
) -> Vec<AddPartitionsToTxnTopicResult> {
    results(topics, |topic, index| {
        check_target(call.broker, topic, index)?;
        let target = (topic.to_owned(), index);
        match call.broker.coordinator.run(|state| state.check_transactional_write(id, producer, &target)) {
            Err(Code::InvalidTxnState) => Err(Code::TransactionAbortable),
            Err(Code::InvalidProducerEpoch) => Err(Code::ProducerFenced),
            outcome => outcome,
        }
    })
}

fn results(
    topics: &[AddPartitionsToTxnTopic],
    outcome: impl Fn(&str, i32) -> Result<(), Code>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let topics = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|index| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(outcome(&topic.name, *index).error_code())
        });
        AddPartitionsToTxnTopicResult::default()
            .with_results_by_partition(partitions.collect())
            .with_name(topic.name.clone())
    });
    topics.collect()
}

fn check_target(broker: &Broker, topic: &str, index: i32) -> Result<(), Code> {
    let topic = broker.topics.get(topic)?;
    topic.check_writable().map_err(|failure| failure.code)?;
    topic.partition(index).map(drop)
}
