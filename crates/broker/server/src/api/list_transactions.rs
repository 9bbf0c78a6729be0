//! ListTransactions: the transactional ids that pass every filter given.

use std::collections::HashSet;

use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};

use super::prelude::*;
use crate::broker::BrokerState;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<ListTransactionsRequest>(
    0..=2,
    &[Texts, List(&Fixed(8)), Since(1, &Fixed(8)), Since(2, &Text)],
);

/// Kafka's. No transaction here is ever in the last two.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

impl RequestHandler for ListTransactionsRequest {
    fn handle(self, context: &RequestContext) -> ListTransactionsResponse {
        let result = list(&self, context.broker);
        let unknown = self
            .state_filters
            .into_iter()
            .filter(|state| !STATES.contains(&state.as_str()));
        ListTransactionsResponse::default()
            .with_error_code(result.error_code())
            .with_unknown_state_filters(unknown.collect())
            .with_transaction_states(result.unwrap_or_default())
    }
}

fn list(
    request: &ListTransactionsRequest,
    broker: &BrokerState,
) -> Result<Vec<TransactionState>, ErrorCode> {
    let pattern = request
        .transactional_id_pattern
        .as_deref()
        .filter(|pattern| !pattern.is_empty());
    let pattern = pattern
        .map(crate::pattern::compile)
        .transpose()
        .map_err(|error| error.code)?;
    let states: HashSet<&str> = request.state_filters.iter().map(StrBytes::as_str).collect();
    let producers: HashSet<i64> = request.producer_id_filters.iter().map(|id| **id).collect();
    let mut summaries = broker
        .coordinator
        .run(|state| Ok(state.transaction_summaries()))?;
    let now_ms = broker.storage.now_ms();
    summaries.retain(|(id, summary)| {
        // As in Kafka, an id with no start time passes for older than any duration.
        let is_old_enough = summary
            .start_ms
            .is_none_or(|start_ms| now_ms - start_ms > request.duration_filter);
        (states.is_empty() || states.contains(summary.state))
            && (producers.is_empty() || producers.contains(&summary.producer.id))
            && (request.duration_filter < 0 || is_old_enough)
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(id))
    });
    summaries.sort_by(|(one, _), (other, _)| one.cmp(other));
    let listed = summaries.iter().map(|(id, summary)| {
        TransactionState::default()
            .with_transactional_id(text(id))
            .with_producer_id(summary.producer.id.into())
            .with_transaction_state(summary.state.into())
    });
    Ok(listed.collect())
}
