//! `brokers: embedded`: one broker for each data folder, running while anything here uses it.

use std::path::PathBuf;
use std::time::Duration;

use offtake_broker::{Config, Error, RunningBroker, TopicSpec};
use offtake_config::{BrokerValue, Plan};
use offtake_core::{EmbeddedBroker, EmbeddedTopic, FatalError, InvalidSetting};
use parking_lot::{Condvar, Mutex};

const FREE_PORT: &str = "127.0.0.1:0";
/// After a reload has changed `broker`, the old one runs until its last pipeline has stopped.
const HANDOVER: Duration = Duration::from_secs(60);

static BROKERS: Mutex<Vec<Hosted>> = Mutex::new(Vec::new());
static STOPPED: Condvar = Condvar::new();

struct Hosted {
    settings: EmbeddedBroker,
    running: RunningBroker,
    users: usize,
}

/// Keeps a broker running. Drop it after the clients that use the broker.
pub(crate) struct BrokerHandle(PathBuf);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Pipeline,
    /// Only looks, so it uses the broker of any process that has one, and else leaves the
    /// configured port free.
    ReadOnly,
}

pub(crate) fn check_value(value: BrokerValue<'_>) -> Result<(), InvalidSetting> {
    let outcome = match value {
        BrokerValue::Address(address) => offtake_broker::check_address(address).map(drop),
        BrokerValue::Setting(name, value) => {
            offtake_broker::check_setting(name, value).map_err(Error::from)
        }
        BrokerValue::TopicName(name) => offtake_broker::check_topic_name(name),
        BrokerValue::TopicSetting(name, value) => {
            offtake_broker::check_topic_setting(name, value).map_err(Error::from)
        }
    };
    outcome.map_err(InvalidSetting::from)
}

/// If the plan uses the built-in broker, starts that or finds it, and puts its address into the
/// plan.
pub(crate) fn attach(plan: &mut Plan, role: Role) -> Result<Option<BrokerHandle>, FatalError> {
    let Some(wanted) = &plan.broker else {
        return Ok(None);
    };
    let mut settings = wanted.clone();
    if role == Role::ReadOnly {
        (settings.listen, settings.advertise) = (None, None);
    }
    let fits = |hosted: &Hosted| match role {
        Role::Pipeline => hosted.settings == settings,
        Role::ReadOnly => hosted.settings.data_dir == settings.data_dir,
    };
    let is_in_the_way =
        |hosted: &Hosted| hosted.settings.data_dir == settings.data_dir && !fits(hosted);
    let mut brokers = BROKERS.lock();
    STOPPED.wait_while_for(
        &mut brokers,
        |brokers| brokers.iter().any(is_in_the_way),
        HANDOVER,
    );
    let position = match brokers.iter().position(fits) {
        Some(position) => position,
        // Its log lines belong to no one pipeline.
        None => match tracing::error_span!(parent: None, "broker")
            .in_scope(|| offtake_broker::start(config(settings.clone())))
        {
            Ok(running) => {
                brokers.push(Hosted {
                    settings,
                    running,
                    users: 0,
                });
                brokers.len() - 1
            }
            Err(Error::Locked {
                address: Some(address),
                ..
            }) if role == Role::ReadOnly => {
                plan.place_broker(&address.to_string());
                return Ok(None);
            }
            Err(error) if error.is_usage() => return Err(FatalError::usage(error.to_string())),
            Err(error) => return Err(FatalError::failed(error.to_string())),
        },
    };
    let hosted = &mut brokers[position];
    hosted.users += 1;
    plan.place_broker(&hosted.running.local_address().to_string());
    Ok(Some(BrokerHandle(hosted.settings.data_dir.clone())))
}

fn config(
    EmbeddedBroker {
        data_dir,
        listen,
        advertise,
        settings,
        topics,
    }: EmbeddedBroker,
) -> Config {
    let topic = |EmbeddedTopic {
                     name,
                     partitions,
                     settings,
                     sample,
                 }| TopicSpec {
        name,
        partitions,
        settings,
        sample,
    };
    let listen = listen.unwrap_or_else(|| FREE_PORT.to_owned());
    Config {
        data_dir,
        listen,
        advertise,
        settings,
        topics: topics.into_iter().map(topic).collect(),
    }
}

impl Drop for BrokerHandle {
    fn drop(&mut self) {
        // The broker stops under the lock, so that the next to start finds its folder and port
        // free.
        BROKERS.lock().retain_mut(|hosted| {
            if hosted.settings.data_dir == self.0 {
                hosted.users -= 1;
            }
            hosted.users > 0
        });
        STOPPED.notify_all();
    }
}
