//! ListGroups: all of them, or those of certain states and types.

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};

use crate::api::prelude::*;
use crate::coordinator::CoordinatorState;
use crate::coordinator::consumer_group::PROTOCOL_TYPE;

pub(super) const ROUTE: ApiRoute =
    ApiRoute::new::<ListGroupsRequest>(0..=5, &[Since(4, &Texts), Since(5, &Texts)]);

impl RequestHandler for ListGroupsRequest {
    fn handle(self, context: &RequestContext) -> ListGroupsResponse {
        let list = |state: &mut CoordinatorState| {
            Ok(state
                .group_ids()
                .into_iter()
                .filter_map(|id| listed(state, id))
                .collect())
        };
        let result: Result<Vec<ListedGroup>, ErrorCode> = context.broker.coordinator.run(list);
        let response = ListGroupsResponse::default().with_error_code(result.error_code());
        let mut groups = result.unwrap_or_default();
        groups.retain(|group| passes(&self.types_filter, &group.group_type));
        groups.retain(|group| passes(&self.states_filter, &group.group_state));
        response.with_groups(groups)
    }
}

fn listed(state: &CoordinatorState, id: &str) -> Option<ListedGroup> {
    let (group_type, protocol_type, group_state) = match state.consumer_group(id) {
        Some(group) => ("consumer", PROTOCOL_TYPE, group.kafka_state()),
        None => state.membership(id).map(|group| {
            (
                "classic",
                &group.protocol_type[..],
                group.phase.kafka_name(),
            )
        })?,
    };
    let group = ListedGroup::default()
        .with_group_id(text(id))
        .with_protocol_type(text(protocol_type));
    Some(
        group
            .with_group_state(group_state.into())
            .with_group_type(group_type.into()),
    )
}

fn passes(filter: &[StrBytes], value: &str) -> bool {
    filter.is_empty()
        || filter
            .iter()
            .any(|wanted| wanted.trim().eq_ignore_ascii_case(value))
}
