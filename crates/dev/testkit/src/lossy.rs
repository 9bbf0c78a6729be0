//! A Kafka broker that can also be reached through a proxy which loses produce requests and their
//! answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Kafka, KafkaProxy, Loss};

const PRODUCE: i16 = 0;
/// One produce request in this many is lost, and as many lose their answer.
const PERIOD: u32 = 24;

pub struct LossyKafka {
    pub kafka: Kafka,
    /// The proxy's address.
    pub brokers: String,
    requests: Arc<AtomicU32>,
}

impl LossyKafka {
    pub fn start() -> Self {
        let requests = Arc::<AtomicU32>::default();
        let counted = requests.clone();
        let proxy = KafkaProxy::start(move |api| {
            match (api == PRODUCE)
                .then(|| (counted.fetch_add(1, Ordering::Relaxed) + 1) % PERIOD)?
            {
                0 => Some(Loss::Request),
                turn => (turn == PERIOD / 2).then_some(Loss::Answer),
            }
        });
        let settings = format!("{}\nlog.cleaner.enable=false", proxy.settings);
        let kafka = Kafka::start(&settings, &["-Xmx256m", "-XX:TieredStopAtLevel=1"]);
        Self {
            kafka,
            brokers: proxy.address,
            requests,
        }
    }

    /// How many requests and answers have been lost.
    pub fn losses(&self) -> u32 {
        self.requests.load(Ordering::Relaxed) / (PERIOD / 2)
    }
}
