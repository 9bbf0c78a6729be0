//! IncrementalAlterConfigs: changes some of a topic's settings, and leaves the rest.

use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::alter_configs::{alter, required};
use super::prelude::*;
use crate::check_topic_setting;
use crate::settings::{Kind, Overrides, Settings, list_items, topic_setting};

pub(super) const ROUTE: Route = Route::new::<IncrementalAlterConfigsRequest>(
    0..=1,
    &[Structs(&[Fixed(1), Text, Structs(&[Text, Fixed(1), Text])]), Fixed(1)],
);

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

impl Handle for IncrementalAlterConfigsRequest {
    fn handle(self, call: &Call) -> IncrementalAlterConfigsResponse {
        let responses = self.resources.into_iter().map(|resource| {
            let change = |overrides: &mut Overrides| {
                resource.configs.iter().try_for_each(|step| apply(step, overrides, &call.broker.settings))
            };
            let outcome = alter(call, resource.resource_type, &resource.resource_name, self.validate_only, change);
            AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_error_code(outcome.error_code())
                .with_error_message(outcome.error_message())
        });
        IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
    }
}

fn apply(step: &AlterableConfig, overrides: &mut Overrides, settings: &Settings) -> Result<(), Failure> {
    let name = step.name.as_str();
    let setting = topic_setting(name)?;
    let value = match step.config_operation {
        SET => required(name, &step.value)?.to_owned(),
        DELETE => {
            overrides.remove(name);
            return Ok(());
        }
        operation @ (APPEND | SUBTRACT) if setting.kind == Kind::Policy => {
            let given = required(name, &step.value)?;
            check_topic_setting(name, given)?;
            let (current, _) = settings.resolve(setting, overrides);
            let others = list_items(&current).filter(|item| list_items(given).all(|named| named != *item));
            others.chain(list_items(given).filter(|_| operation == APPEND)).collect::<Vec<_>>().join(",")
        }
        _ => return Err(Failure::new(Code::InvalidConfig, format!("`{name}` can only be set or deleted"))),
    };
    overrides.insert(name.to_owned(), value);
    Ok(())
}
