//! The settings of the consumer protocol: the broker's, and those that a group has for itself.

use super::consumer_group::{Assignor, ConsumerGroupConfig, MigrationPolicy};
use super::journal::{JournalKey, JournalValue};
use super::state::CoordinatorState;
use crate::api_error::ErrorCode;
use crate::settings::{BrokerSettings, Overrides};

/// A time that a group can set for itself, between two bounds.
pub(crate) struct GroupSetting {
    pub name: &'static str,
    /// The broker settings that give its default and its bounds.
    pub default: &'static str,
    pub min: &'static str,
    pub max: &'static str,
}

pub(crate) const SESSION_TIMEOUT: GroupSetting = GroupSetting {
    name: "consumer.session.timeout.ms",
    default: "group.consumer.session.timeout.ms",
    min: "group.consumer.min.session.timeout.ms",
    max: "group.consumer.max.session.timeout.ms",
};
pub(crate) const HEARTBEAT_INTERVAL: GroupSetting = GroupSetting {
    name: "consumer.heartbeat.interval.ms",
    default: "group.consumer.heartbeat.interval.ms",
    min: "group.consumer.min.heartbeat.interval.ms",
    max: "group.consumer.max.heartbeat.interval.ms",
};
const ASSIGNMENT_INTERVAL: GroupSetting = GroupSetting {
    name: "consumer.assignment.interval.ms",
    default: "group.consumer.assignment.interval.ms",
    min: "group.consumer.min.assignment.interval.ms",
    max: "group.consumer.max.assignment.interval.ms",
};
pub(crate) const GROUP_SETTINGS: [GroupSetting; 3] =
    [ASSIGNMENT_INTERVAL, HEARTBEAT_INTERVAL, SESSION_TIMEOUT];

impl GroupSetting {
    pub fn own_value(&self, own: &Overrides) -> Option<i32> {
        own.get(self.name)?.trim().parse().ok()
    }
}

/// The default one first.
pub(crate) fn offered_assignors(settings: &BrokerSettings) -> Vec<Assignor> {
    settings
        .get::<String>("group.consumer.assignors")
        .split(',')
        .filter_map(Assignor::named)
        .collect()
}

pub(super) fn broker_config(settings: &BrokerSettings) -> ConsumerGroupConfig {
    ConsumerGroupConfig {
        session_timeout_ms: settings.get(SESSION_TIMEOUT.default),
        heartbeat_interval_ms: settings.get(HEARTBEAT_INTERVAL.default),
        assignment_interval_ms: settings.get(ASSIGNMENT_INTERVAL.default),
        max_size: settings.get("group.consumer.max.size"),
        default_assignor: offered_assignors(settings)
            .first()
            .copied()
            .unwrap_or(Assignor::Uniform),
        migration: MigrationPolicy::named(
            &settings.get::<String>("group.consumer.migration.policy"),
        ),
    }
}

impl CoordinatorState {
    pub fn consumer_config(&self, id: &str) -> ConsumerGroupConfig {
        let defaults = self.consumer_config;
        let Some(own) = self.durable.group_settings.get(id) else {
            return defaults;
        };
        ConsumerGroupConfig {
            session_timeout_ms: SESSION_TIMEOUT
                .own_value(own)
                .unwrap_or(defaults.session_timeout_ms),
            heartbeat_interval_ms: HEARTBEAT_INTERVAL
                .own_value(own)
                .unwrap_or(defaults.heartbeat_interval_ms),
            assignment_interval_ms: ASSIGNMENT_INTERVAL
                .own_value(own)
                .unwrap_or(defaults.assignment_interval_ms),
            ..defaults
        }
    }

    /// As in Kafka, a group's settings may come before the group, and outlast it.
    pub fn group_settings(&self, id: &str) -> Overrides {
        self.durable
            .group_settings
            .get(id)
            .cloned()
            .unwrap_or_default()
    }

    pub fn set_group_settings(&mut self, id: &str, own: Overrides) -> Result<(), ErrorCode> {
        let value = (!own.is_empty()).then_some(JournalValue::GroupSettings(own));
        self.write(vec![(JournalKey::GroupSettings(id.to_owned()), value)])
    }

    pub fn groups_with_settings(&self) -> Vec<String> {
        self.durable.group_settings.keys().cloned().collect()
    }
}
