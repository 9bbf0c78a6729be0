//! A group as a resource of the configuration requests.

use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsSynonym,
};

use crate::api::prelude::*;
use crate::broker::BrokerState;
use crate::coordinator::group_settings::{
    GROUP_SETTINGS, GroupSetting, HEARTBEAT_INTERVAL, SESSION_TIMEOUT,
};
use crate::settings::{BrokerSettings, Overrides, broker_setting};

/// Where a value comes from, and its type, by their numbers in DescribeConfigs.
const FROM_GROUP: i8 = 8;
const INT: i8 = 3;

/// With synonyms.
pub(in crate::api) fn describe(
    broker: &BrokerState,
    group: &str,
) -> Result<Vec<DescribeConfigsResourceResult>, ApiError> {
    check_name(group)?;
    let own = broker
        .coordinator
        .run(|state| Ok(state.group_settings(group)))?;
    let none = Overrides::new();
    let described = GROUP_SETTINGS.iter().map(|setting| {
        let synonym = |name: &'static str, value: &str, source| {
            DescribeConfigsSynonym::default()
                .with_name(name.into())
                .with_value(Some(value.to_owned().into()))
                .with_source(source)
        };
        let set = setting
            .own_value(&own)
            .map(|value| synonym(setting.name, &value.to_string(), FROM_GROUP));
        let layers = broker_setting(setting.default)
            .into_iter()
            .flat_map(|known| broker.settings.layers(known, &none));
        let inherited = layers.map(|layer| synonym(layer.name, layer.value, layer.source as i8));
        let synonyms: Vec<_> = set.into_iter().chain(inherited).collect();
        let in_force = synonyms.first().cloned().unwrap_or_default();
        DescribeConfigsResourceResult::default()
            .with_name(setting.name.into())
            .with_value(in_force.value)
            .with_config_source(in_force.source)
            .with_config_type(INT)
            .with_documentation(None)
            .with_synonyms(synonyms)
    });
    Ok(described.collect())
}

/// `change` need check nothing.
pub(in crate::api) fn alter(
    broker: &BrokerState,
    group: &str,
    validate_only: bool,
    change: impl FnOnce(&mut Overrides) -> Result<(), ApiError>,
) -> Result<(), ApiError> {
    check_name(group)?;
    broker.coordinator.run(|state| {
        let mut own = state.group_settings(group);
        let checked = change(&mut own).and_then(|()| check(&own, &broker.settings));
        if checked.is_ok() && !validate_only {
            state.set_group_settings(group, own)?;
        }
        Ok(checked)
    })?
}

/// The groups that have settings of their own.
pub(in crate::api) fn configured(broker: &BrokerState) -> Vec<String> {
    broker
        .coordinator
        .run(|state| Ok(state.groups_with_settings()))
        .unwrap_or_default()
}

fn check_name(group: &str) -> Result<(), ApiError> {
    if group.is_empty() {
        return Err(ApiError::new(
            ErrorCode::InvalidRequest,
            "settings belong to a group with a name",
        ));
    }
    Ok(())
}

fn check(own: &Overrides, settings: &BrokerSettings) -> Result<(), ApiError> {
    let invalid = |problem: String| Err(ApiError::new(ErrorCode::InvalidConfig, problem));
    for (name, value) in own {
        let Some(setting) = GROUP_SETTINGS.iter().find(|setting| setting.name == name) else {
            let names = GROUP_SETTINGS.map(|setting| setting.name).join(", ");
            return invalid(format!(
                "the built-in broker has no group setting `{name}`; it has {names}"
            ));
        };
        let min: i32 = settings.get(setting.min);
        let max: i32 = settings.get(setting.max);
        if !setting
            .own_value(own)
            .is_some_and(|value| (min..=max).contains(&value))
        {
            let bounds = format!("from {min} ({}) to {max} ({})", setting.min, setting.max);
            return invalid(format!(
                "`{name}` cannot be `{value}`; it must be a whole number {bounds}"
            ));
        }
    }
    let in_force = |setting: &GroupSetting| {
        setting
            .own_value(own)
            .unwrap_or_else(|| settings.get(setting.default))
    };
    if in_force(&HEARTBEAT_INTERVAL) >= in_force(&SESSION_TIMEOUT) {
        return invalid(format!(
            "`{}` must be less than `{}`",
            HEARTBEAT_INTERVAL.name, SESSION_TIMEOUT.name
        ));
    }
    Ok(())
}
