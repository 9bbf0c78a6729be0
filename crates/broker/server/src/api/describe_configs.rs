//! DescribeConfigs: the settings of a topic, a group or the broker, and where each value comes
//! from.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Described, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::groups;
use super::prelude::*;
use crate::broker::NODE_ID;
use crate::settings::{
    BrokerSettings, ConfigSource, INTERNAL_SEGMENT_BYTES, Overrides, SETTINGS, SettingDefinition,
    ValueKind,
};

pub(super) const ROUTE: ApiRoute = ApiRoute::new::<DescribeConfigsRequest>(
    1..=4,
    &[
        Structs(&[Fixed(1), Text, Texts]),
        Fixed(1),
        Since(3, &Fixed(1)),
    ],
);

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const GROUP: i8 = 32;
/// Every name has a group's settings, so what exists does not bound the answer.
const MAX_GROUPS: usize = 10_000;

impl RequestHandler for DescribeConfigsRequest {
    fn handle(self, context: &RequestContext) -> DescribeConfigsResponse {
        let groups = self
            .resources
            .iter()
            .filter(|resource| resource.resource_type == GROUP)
            .count();
        let resources = distinct(self.resources, |r| {
            (r.resource_type, r.resource_name.clone())
        });
        let results = resources.map(|resource| {
            let result = if resource.resource_type == GROUP && groups > MAX_GROUPS {
                Err(ApiError::new(
                    ErrorCode::InvalidRequest,
                    format!("ask for at most {MAX_GROUPS} groups in one request"),
                ))
            } else {
                describe(context, &resource)
            };
            let described = DescribeConfigsResult::default()
                .with_error_code(result.error_code())
                .with_error_message(result.error_message());
            let mut configs = result.unwrap_or_default();
            if let Some(keys) = resource.configuration_keys.filter(|keys| !keys.is_empty()) {
                configs.retain(|config| keys.contains(&config.name));
            }
            if !self.include_synonyms {
                for config in &mut configs {
                    config.synonyms = Vec::new();
                }
            }
            described
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
                .with_configs(configs)
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }
}

fn describe(
    context: &RequestContext,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Described>, ApiError> {
    let broker = context.broker;
    let name = resource.resource_name.as_str();
    match resource.resource_type {
        TOPIC => Ok(topic_configs(
            &broker.settings,
            &broker.topics.get_checked(name)?.overrides,
        )
        .collect()),
        // These would be the cluster's defaults that were set while running.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name == NODE_ID.to_string() => Ok(identity(context)
            .chain(broker_configs(&broker.settings))
            .collect()),
        GROUP => groups::settings::describe(broker, name),
        _ => Err(ApiError::new(
            ErrorCode::InvalidRequest,
            format!("only topics, groups and broker {NODE_ID} have settings"),
        )),
    }
}

pub(super) fn topic_configs(
    settings: &BrokerSettings,
    overrides: &Overrides,
) -> impl Iterator<Item = Described> {
    let is_shown = |name| name != INTERNAL_SEGMENT_BYTES || overrides.contains_key(name);
    SETTINGS
        .iter()
        .filter(move |setting| setting.topic_name.is_some_and(is_shown))
        .filter_map(|setting| {
            let (value, source) = settings.resolve(setting, overrides);
            let described =
                outline(settings, setting, overrides).with_name(setting.topic_name?.into());
            Some(
                described
                    .with_value(Some(value.into()))
                    .with_config_source(source as i8),
            )
        })
}

fn broker_configs(settings: &BrokerSettings) -> Vec<Described> {
    let mut configs = Vec::new();
    let none = Overrides::new();
    for setting in SETTINGS {
        for (rank, &(name, unit)) in setting.broker_names.iter().enumerate() {
            let (value, source) = match settings
                .layers(setting, &none)
                .find(|layer| layer.name == name)
            {
                Some(layer) => (Some(setting.kind.canonical(layer.value)), layer.source),
                // Kafka gives the default of a time that has several units in the largest.
                None if unit > 1 && rank + 1 == setting.broker_names.len() => (
                    setting
                        .default
                        .parse()
                        .ok()
                        .map(|ms: i64| (ms / unit).to_string()),
                    ConfigSource::Default,
                ),
                None => (None, ConfigSource::Default),
            };
            let described = outline(settings, setting, &none)
                .with_name(name.into())
                .with_value(value.map(Into::into));
            configs.push(
                described
                    .with_config_source(source as i8)
                    .with_read_only(true),
            );
        }
    }
    configs
}

/// What the broker is and where, under the names that Kafka's file would give it.
fn identity(context: &RequestContext) -> impl Iterator<Item = Described> {
    let listener = |host: &str, port: i32| {
        if host.contains(':') {
            format!("PLAINTEXT://[{host}]:{port}")
        } else {
            format!("PLAINTEXT://{host}:{port}")
        }
    };
    let (host, port) = context.advertised();
    let int = ValueKind::Number(0, 0).type_code();
    let list = ValueKind::Policy.type_code();
    let facts = [
        ("node.id", NODE_ID.to_string(), int, ConfigSource::Broker),
        ("broker.id", NODE_ID.to_string(), int, ConfigSource::Broker),
        (
            "process.roles",
            "broker,controller".to_owned(),
            list,
            ConfigSource::Broker,
        ),
        (
            "listeners",
            listener(
                &context.broker.listen_host,
                context.peer.local.port().into(),
            ),
            list,
            ConfigSource::Broker,
        ),
        (
            "advertised.listeners",
            listener(&host, port),
            list,
            ConfigSource::Broker,
        ),
        (
            "log.dirs",
            context.broker.log_dir(),
            list,
            ConfigSource::Broker,
        ),
        (
            "offsets.topic.num.partitions",
            "1".to_owned(),
            int,
            ConfigSource::Broker,
        ),
        (
            "delete.topic.enable",
            "true".to_owned(),
            ValueKind::Flag.type_code(),
            ConfigSource::Default,
        ),
    ];
    facts.into_iter().map(|(name, value, config_type, source)| {
        let value = Some(StrBytes::from(value));
        let synonym = DescribeConfigsSynonym::default()
            .with_name(name.into())
            .with_value(value.clone());
        Described::default()
            .with_name(name.into())
            .with_value(value)
            .with_read_only(true)
            .with_config_source(source as i8)
            .with_config_type(config_type)
            .with_synonyms(vec![synonym.with_source(source as i8)])
            .with_documentation(None)
    })
}

fn outline(
    settings: &BrokerSettings,
    setting: &'static SettingDefinition,
    overrides: &Overrides,
) -> Described {
    let synonyms = settings.layers(setting, overrides).map(|layer| {
        DescribeConfigsSynonym::default()
            .with_name(layer.name.into())
            .with_value(Some(setting.kind.canonical(layer.value).into()))
            .with_source(layer.source as i8)
    });
    Described::default()
        .with_synonyms(synonyms.collect())
        .with_config_type(setting.kind.type_code())
        .with_documentation(None)
}
