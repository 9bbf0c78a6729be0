//! IncrementalAlterConfigs: changes some of a topic's or a group's settings, and leaves the rest.

use std::collections::HashSet;

use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::alter_configs::{alter, required};
use super::prelude::*;
use crate::settings::{BrokerSettings, Overrides, list_items, topic_setting};

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<IncrementalAlterConfigsRequest>(
    0..=1,
    &[
        Structs(&[Fixed(1), Text, Structs(&[Text, Fixed(1), Text])]),
        Fixed(1),
    ],
);

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

impl RequestHandler for IncrementalAlterConfigsRequest {
    fn handle(self, context: &RequestContext) -> IncrementalAlterConfigsResponse {
        let responses = self.resources.into_iter().map(|resource| {
            let change = |overrides: &mut Overrides| {
                apply_all(&resource.configs, overrides, &context.broker.settings)
            };
            let result = alter(
                context,
                resource.resource_type,
                &resource.resource_name,
                self.validate_only,
                change,
            );
            AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_error_code(result.error_code())
                .with_error_message(result.error_message())
        });
        IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
    }
}

fn apply_all(
    operations: &[AlterableConfig],
    overrides: &mut Overrides,
    settings: &BrokerSettings,
) -> Result<(), ApiError> {
    let mut names = HashSet::new();
    for operation in operations {
        let is_first = names.insert(&operation.name);
        if !is_first {
            return Err(ApiError::new(
                ErrorCode::InvalidRequest,
                format!("`{}` is changed twice", operation.name),
            ));
        }
    }
    for operation in operations {
        apply(operation, overrides, settings)?;
    }
    Ok(())
}

/// Names and values are checked once all the steps are applied, so any name can be deleted.
fn apply(
    operation: &AlterableConfig,
    overrides: &mut Overrides,
    settings: &BrokerSettings,
) -> Result<(), ApiError> {
    let name = operation.name.as_str();
    match operation.config_operation {
        SET => overrides.insert(
            name.to_owned(),
            required(name, &operation.value)?.to_owned(),
        ),
        DELETE => overrides.remove(name),
        APPEND | SUBTRACT => overrides.insert(
            name.to_owned(),
            edited_list(operation, overrides, settings)?,
        ),
        unknown => {
            return Err(ApiError::new(
                ErrorCode::InvalidRequest,
                format!("there is no operation {unknown}"),
            ));
        }
    };
    Ok(())
}

fn edited_list(
    operation: &AlterableConfig,
    overrides: &Overrides,
    settings: &BrokerSettings,
) -> Result<String, ApiError> {
    let name = operation.name.as_str();
    let setting = topic_setting(name)
        .ok()
        .filter(|setting| setting.kind.is_list());
    let setting = setting.ok_or_else(|| {
        ApiError::new(
            ErrorCode::InvalidConfig,
            format!("`{name}` can only be set or deleted"),
        )
    })?;
    let given = required(name, &operation.value)?;
    let (current, _) = settings.resolve(setting, overrides);
    let items: Vec<&str> = if operation.config_operation == APPEND {
        distinct(
            list_items(&current).chain(list_items(given)).collect(),
            |item| *item,
        )
        .collect()
    } else {
        let unwanted: HashSet<_> = list_items(given).collect();
        list_items(&current)
            .filter(|item| !unwanted.contains(item))
            .collect()
    };
    Ok(items.join(","))
}
