//! A broker on a simulated disk and clock, which a test can restart.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use offtake_broker::{Config, RunningBroker, TopicSpec, start_on};
use offtake_log::Storage;
use offtake_log::simulation::{ManualClock, SimulatedDisk};

use crate::client::Client;

pub const START_MS: i64 = 1_800_000_000_000;
/// Every rig has this topic, with two partitions.
pub const TOPIC: &str = "events";

pub struct Rig {
    pub disk: SimulatedDisk,
    pub clock: Arc<ManualClock>,
    pub config: Config,
    pub broker: RunningBroker,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(&[])
    }

    pub fn with(settings: &[(&str, &str)]) -> Self {
        let config = Config {
            listen: "127.0.0.1:0".to_owned(),
            settings: settings
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),
            topics: vec![TopicSpec {
                name: TOPIC.to_owned(),
                partitions: Some(2),
                ..TopicSpec::default()
            }],
            ..Config::new("/data")
        };
        Self::start(config, SimulatedDisk::default(), ManualClock::at(START_MS))
    }

    fn start(config: Config, disk: SimulatedDisk, clock: Arc<ManualClock>) -> Self {
        let broker = start_on(
            config.clone(),
            Storage::new(Arc::new(disk.clone()), clock.clone()),
        )
        .unwrap();
        Self {
            disk,
            clock,
            config,
            broker,
        }
    }

    pub fn client(&self) -> Client {
        Client::connect(self.broker.address())
    }

    pub fn restarted(self) -> Self {
        drop(self.broker);
        Self::start(self.config, self.disk, self.clock)
    }

    pub fn after_power_cut(self, seed: u64) -> Self {
        let disk = self.disk.cut_power(&mut Rng::with_seed(seed));
        drop(self.broker);
        Self::start(
            Config {
                topics: Vec::new(),
                ..self.config
            },
            disk,
            self.clock,
        )
    }
}

/// Waits for what the broker does in the background.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed() < Duration::from_secs(30),
            "the condition never held"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// `OFFTAKE_FUZZ=100` runs a hundred times as many seeds.
pub fn rounds(usual: u64) -> u64 {
    usual * std::env::var("OFFTAKE_FUZZ").map_or(1, |factor| factor.parse().unwrap())
}
