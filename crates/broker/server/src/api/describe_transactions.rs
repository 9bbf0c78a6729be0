//! DescribeTransactions: each transactional id's producer, state and partitions.

use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};

use super::prelude::*;
use crate::broker::BrokerState;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<DescribeTransactionsRequest>(0..=0, &[Texts]);

impl RequestHandler for DescribeTransactionsRequest {
    fn handle(self, context: &RequestContext) -> DescribeTransactionsResponse {
        let states = distinct(self.transactional_ids, Clone::clone).map(|id| {
            let result = describe(context.broker, &id);
            let error_code = result.error_code();
            result
                .unwrap_or_default()
                .with_transactional_id(id)
                .with_error_code(error_code)
        });
        DescribeTransactionsResponse::default().with_transaction_states(states.collect())
    }
}

fn describe(broker: &BrokerState, id: &str) -> Result<TransactionState, ErrorCode> {
    if id.is_empty() {
        return Err(ErrorCode::InvalidRequest);
    }
    let summary = broker.coordinator.run(|state| {
        state
            .transaction_summary(id)
            .ok_or(ErrorCode::TransactionalIdNotFound)
    })?;
    let topics = summary
        .partitions
        .chunk_by(|(one, _), (next, _)| one == next)
        .map(|of_topic| {
            TopicData::default()
                .with_topic(text(&of_topic[0].0))
                .with_partitions(of_topic.iter().map(|(_, index)| *index).collect())
        });
    Ok(TransactionState::default()
        .with_transaction_state(summary.state.into())
        .with_transaction_timeout_ms(summary.timeout_ms)
        .with_transaction_start_time_ms(summary.start_ms.unwrap_or(-1))
        .with_producer_id(summary.producer.id.into())
        .with_producer_epoch(summary.producer.epoch)
        .with_topics(topics.collect()))
}
