//! An Apache Kafka cluster on loopback that keeps every partition on every broker, and is quick to
//! fail over.

use crate::{Kafka, free_port};

const QUICK: &str = "broker.session.timeout.ms=3000\nbroker.heartbeat.interval.ms=500\nreplica.lag.time.max.ms=4000\n\
                     leader.imbalance.check.interval.seconds=5\ngroup.min.session.timeout.ms=1000\n\
                     transaction.abort.timed.out.transaction.cleanup.interval.ms=1000\n\
                     log.cleaner.dedupe.buffer.size=4000000\nnum.network.threads=1\nnum.io.threads=2";

pub struct Cluster {
    /// Each is a broker and a controller. Node `n` has the id `n + 1`.
    pub nodes: Vec<Kafka>,
}

impl Cluster {
    /// A node for each of `settings`, which are as for [`Kafka::start`].
    pub fn start(settings: &[&str]) -> Self {
        let (count, cluster) = (settings.len(), free_port());
        let controllers: Vec<_> = settings.iter().map(|_| free_port()).collect();
        let voters: Vec<_> = (1..)
            .zip(&controllers)
            .map(|(id, port)| format!("{id}@127.0.0.1:{port}"))
            .collect();
        let majority = count / 2 + 1;
        let shared = format!(
            "controller.quorum.voters={}\ndefault.replication.factor={count}\nmin.insync.replicas={majority}\n\
             offsets.topic.replication.factor={count}\ntransaction.state.log.replication.factor={count}\n\
             transaction.state.log.min.isr={majority}\n{QUICK}",
            voters.join(",")
        );
        let nodes: Vec<_> = std::thread::scope(|scope| {
            let start = |node: usize| {
                let (own, port) = (
                    format!("node.id={}\n{shared}\n{}", node + 1, settings[node]),
                    controllers[node],
                );
                let java = ["-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
                scope.spawn(move || Kafka::start_node(cluster, port, &own, &java))
            };
            let starting: Vec<_> = (0..count).map(start).collect();
            starting
                .into_iter()
                .map(|node| node.join().unwrap())
                .collect()
        });
        // librdkafka drops a request to a broker as soon as another one leaves it out of its list.
        nodes.iter().for_each(|node| node.await_brokers(count));
        Self { nodes }
    }

    pub fn brokers(&self) -> String {
        self.nodes
            .iter()
            .map(|node| node.brokers.as_str())
            .collect::<Vec<_>>()
            .join(",")
    }
}
