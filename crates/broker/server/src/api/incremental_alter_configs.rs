//! IncrementalAlterConfigs: changes some of a topic's or a group's settings, and leaves the rest.

use std::collections::HashSet;

use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::alter_configs::{alter, required};
use super::prelude::*;
use crate::settings::{Overrides, Settings, list_items, topic_setting};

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
            let change = |overrides: &mut Overrides| apply_all(&resource.configs, overrides, &call.broker.settings);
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

fn apply_all(steps: &[AlterableConfig], overrides: &mut Overrides, settings: &Settings) -> Result<(), Failure> {
    let mut names = HashSet::new();
    for step in steps {
        let is_first = names.insert(&step.name);
        if !is_first {
            return Err(Failure::new(Code::InvalidRequest, format!("`{}` is changed twice", step.name)));
        }
    }
    for step in steps {
        apply(step, overrides, settings)?;
    }
    Ok(())
}

/// Names and values are checked once all the steps are applied, so any name can be deleted.
fn apply(step: &AlterableConfig, overrides: &mut Overrides, settings: &Settings) -> Result<(), Failure> {
    let name = step.name.as_str();
    match step.config_operation {
        SET => overrides.insert(name.to_owned(), required(name, &step.value)?.to_owned()),
        DELETE => overrides.remove(name),
        APPEND | SUBTRACT => overrides.insert(name.to_owned(), edited_list(step, overrides, settings)?),
        unknown => return Err(Failure::new(Code::InvalidRequest, format!("there is no operation {unknown}"))),
    };
    Ok(())
}

fn edited_list(step: &AlterableConfig, overrides: &Overrides, settings: &Settings) -> Result<String, Failure> {
    let name = step.name.as_str();
    let setting = topic_setting(name).ok().filter(|setting| setting.kind.is_list());
    let setting =
        setting.ok_or_else(|| Failure::new(Code::InvalidConfig, format!("`{name}` can only be set or deleted")))?;
    let given = required(name, &step.value)?;
    let (current, _) = settings.resolve(setting, overrides);
    let items: Vec<&str> = if step.config_operation == APPEND {
        distinct(list_items(&current).chain(list_items(given)).collect(), |item| *item).collect()
    } else {
        let unwanted: HashSet<_> = list_items(given).collect();
        list_items(&current).filter(|item| !unwanted.contains(item)).collect()
    };
    Ok(items.join(","))
}
