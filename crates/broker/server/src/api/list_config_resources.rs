//! ListConfigResources: the names that DescribeConfigs can be asked about.

use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::describe_configs::{BROKER, GROUP, TOPIC};
use super::groups;
use super::prelude::*;
use crate::broker::NODE_ID;

pub(super) const ROUTE: ApiRoute =
    ApiRoute::new::<ListConfigResourcesRequest>(0..=1, &[Since(1, &List(&Fixed(1)))]);

const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;

impl RequestHandler for ListConfigResourcesRequest {
    fn handle(self, context: &RequestContext) -> ListConfigResourcesResponse {
        let wanted = match self.resource_types {
            _ if context.version == 0 => vec![CLIENT_METRICS],
            types if types.is_empty() => vec![GROUP, BROKER, TOPIC],
            types => types,
        };
        let mut resources = Vec::new();
        for resource_type in distinct(wanted, |resource_type| *resource_type) {
            let names = match resource_type {
                TOPIC => context
                    .broker
                    .topics
                    .all()
                    .iter()
                    .map(|topic| topic.name.clone())
                    .collect(),
                BROKER => vec![NODE_ID.to_string()],
                GROUP => groups::settings::configured(context.broker),
                BROKER_LOGGER | CLIENT_METRICS => Vec::new(),
                _ => {
                    return ListConfigResourcesResponse::default()
                        .with_error_code(ErrorCode::UnsupportedVersion.code());
                }
            };
            let resource = ConfigResource::default().with_resource_type(resource_type);
            resources.extend(
                names
                    .into_iter()
                    .map(|name| resource.clone().with_resource_name(name.into())),
            );
        }
        ListConfigResourcesResponse::default().with_config_resources(resources)
    }
}
