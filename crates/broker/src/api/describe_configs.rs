//! DescribeConfigs: a topic's settings or the broker's, and where each value comes from.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Described, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::prelude::*;
use crate::broker::{Broker, NODE_ID};
use crate::settings::{Overrides, SETTINGS, Setting, Settings, Source};

pub(super) const ROUTE: Route =
    Route::new::<DescribeConfigsRequest>(1..=4, &[Structs(&[Fixed(1), Text, Texts]), Fixed(1), Since(3, &Fixed(1))]);

pub(super) const TOPIC: i8 = 2;
const BROKER: i8 = 4;

impl Handle for DescribeConfigsRequest {
    fn handle(self, call: &Call) -> DescribeConfigsResponse {
        let resources = distinct(self.resources, |r| (r.resource_type, r.resource_name.clone()));
        let results = resources.map(|resource| {
            let outcome = describe(call.broker, &resource);
            let result = DescribeConfigsResult::default()
                .with_error_code(outcome.error_code())
                .with_error_message(outcome.error_message());
            let mut configs = outcome.unwrap_or_default();
            if let Some(keys) = resource.configuration_keys.filter(|keys| !keys.is_empty()) {
                configs.retain(|config| keys.contains(&config.name));
            }
            if !self.include_synonyms {
                configs.iter_mut().for_each(|config| config.synonyms = Vec::new());
            }
            result
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_configs(configs)
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }
}

fn describe(broker: &Broker, resource: &DescribeConfigsResource) -> Result<Vec<Described>, Failure> {
    let name = resource.resource_name.as_str();
    match resource.resource_type {
        TOPIC => Ok(topic_configs(&broker.settings, &broker.topics.get(name)?.overrides).collect()),
        // These would be the cluster's defaults that were set while running.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name == NODE_ID.to_string() => Ok(broker_configs(&broker.settings)),
        _ => Err(Failure::new(Code::InvalidRequest, format!("only topics and broker {NODE_ID} have settings"))),
    }
}

pub(super) fn topic_configs(settings: &Settings, overrides: &Overrides) -> impl Iterator<Item = Described> {
    SETTINGS.iter().filter_map(|setting| {
        let (value, source) = settings.resolve(setting, overrides);
        let described = outline(settings, setting, overrides).with_name(setting.topic_name?.into());
        Some(described.with_value(Some(value.into())).with_config_source(source as i8))
    })
}

fn broker_configs(settings: &Settings) -> Vec<Described> {
    let mut configs = Vec::new();
    for setting in SETTINGS {
        for (rank, (name, _)) in setting.broker_names.iter().enumerate() {
            let (value, source) = match settings.given(name) {
                Some(value) => (Some(text(value)), Source::Broker),
                None => ((rank == 0).then(|| settings.resolve(setting, &Overrides::new()).0.into()), Source::Default),
            };
            let described = outline(settings, setting, &Overrides::new()).with_name((*name).into());
            configs.push(described.with_value(value).with_config_source(source as i8).with_read_only(true));
        }
    }
    configs
}

fn outline(settings: &Settings, setting: &'static Setting, overrides: &Overrides) -> Described {
    let synonyms = settings.layers(setting, overrides).map(|layer| {
        DescribeConfigsSynonym::default()
            .with_name(layer.name.into())
            .with_value(Some(text(layer.value)))
            .with_source(layer.source as i8)
    });
    Described::default()
        .with_synonyms(synonyms.collect())
        .with_config_type(setting.kind.type_code())
        .with_documentation(None)
}
