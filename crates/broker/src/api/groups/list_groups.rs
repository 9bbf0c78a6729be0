//! ListGroups: all of them, or those in certain states. Every group is classic.

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};

use crate::api::prelude::*;

pub(super) const ROUTE: Route = Route::new::<ListGroupsRequest>(0..=5, &[Since(4, &Texts), Since(5, &Texts)]);

const GROUP_TYPE: &str = "classic";

impl Handle for ListGroupsRequest {
    fn handle(self, call: &Call) -> ListGroupsResponse {
        let outcome = call.broker.coordinator.run(|state| {
            let groups = state.group_ids().into_iter().filter_map(|id| Some((id, state.membership(id)?)));
            let listed = groups.map(|(id, group)| {
                ListedGroup::default()
                    .with_group_id(text(id))
                    .with_protocol_type(text(&group.protocol_type))
                    .with_group_state(group.phase.kafka_name().into())
                    .with_group_type(GROUP_TYPE.into())
            });
            Ok(listed.collect::<Vec<_>>())
        });
        let response = ListGroupsResponse::default().with_error_code(outcome.error_code());
        let mut groups = outcome.ok().filter(|_| passes(&self.types_filter, GROUP_TYPE)).unwrap_or_default();
        groups.retain(|group| passes(&self.states_filter, &group.group_state));
        response.with_groups(groups)
    }
}

fn passes(filter: &[StrBytes], value: &str) -> bool {
    filter.is_empty() || filter.iter().any(|wanted| wanted.eq_ignore_ascii_case(value))
}
