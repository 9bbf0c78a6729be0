//! AlterConfigs: replaces all of a topic's or a group's own settings.

use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::describe_configs::{BROKER, GROUP, TOPIC};
use super::groups;
use super::prelude::*;
use crate::settings::Overrides;

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<AlterConfigsRequest>(
    0..=2,
    &[Structs(&[Fixed(1), Text, Structs(&[Text, Text])]), Fixed(1)],
);

impl RequestHandler for AlterConfigsRequest {
    fn handle(self, context: &RequestContext) -> AlterConfigsResponse {
        let responses = self.resources.into_iter().map(|resource| {
            let result = alter(
                context,
                resource.resource_type,
                &resource.resource_name,
                self.validate_only,
                |overrides| {
                    *overrides = collect_overrides(
                        resource
                            .configs
                            .iter()
                            .map(|config| (&config.name, &config.value)),
                    )?;
                    Ok(())
                },
            );
            AlterConfigsResourceResponse::default()
                .with_error_code(result.error_code())
                .with_error_message(result.error_message())
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
        });
        AlterConfigsResponse::default().with_responses(responses.collect())
    }
}

pub(super) fn alter(
    context: &RequestContext,
    resource_type: i8,
    name: &str,
    dry_run: bool,
    change: impl FnOnce(&mut Overrides) -> Result<(), ApiError>,
) -> Result<(), ApiError> {
    match resource_type {
        TOPIC => context.broker.topics.alter(name, dry_run, |definition| {
            change(&mut definition.overrides)
        }),
        GROUP => groups::settings::alter(context.broker, name, dry_run, change),
        BROKER => {
            // It has none that were set while running, so a request that only deletes some is done.
            let mut set = Overrides::new();
            change(&mut set)?;
            let problem = "the broker's own settings cannot change while it runs; restart it with \
                           the new ones";
            if set.is_empty() {
                Ok(())
            } else {
                Err(ApiError::new(ErrorCode::InvalidRequest, problem))
            }
        }
        _ => Err(ApiError::new(
            ErrorCode::InvalidRequest,
            "only topics, groups and the broker have settings",
        )),
    }
}

pub(super) fn collect_overrides<'a>(
    pairs: impl Iterator<Item = (&'a StrBytes, &'a Option<StrBytes>)>,
) -> Result<Overrides, ApiError> {
    pairs
        .map(|(name, value)| Ok((name.to_string(), required(name, value)?.to_owned())))
        .collect()
}

pub(super) fn required<'a>(name: &str, value: &'a Option<StrBytes>) -> Result<&'a str, ApiError> {
    value
        .as_deref()
        .ok_or_else(|| ApiError::new(ErrorCode::InvalidConfig, format!("`{name}` needs a value")))
}
