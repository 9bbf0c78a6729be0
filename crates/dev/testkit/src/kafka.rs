//! A real Apache Kafka broker on loopback, and clients that share no code with the product.

use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::server::{Scratch, output_of};
use crate::{PATIENCE, Server, free_port, tool, unique, wait_until};

/// What every librdkafka client of a test starts from.
pub fn client_config(brokers: &str) -> ClientConfig {
    // Before librdkafka does it, which would have OpenSSL free its state at exit, while the threads
    // of a client that is still closing free theirs.
    openssl::init();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers);
    config
}

/// One Apache Kafka broker, in KRaft mode. Tests of the built-in broker drive that through this
/// too.
pub struct Kafka {
    pub brokers: String,
    server: Mutex<Option<Server>>,
    zookeeper: Option<Server>,
    command: Command,
    folder: Scratch,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Held {
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap()
        .block_on(future)
}

fn list(topic: &str, offsets: impl IntoIterator<Item = (i32, Offset)>) -> TopicPartitionList {
    TopicPartitionList::from_topic_map(
        &offsets
            .into_iter()
            .map(|(partition, offset)| ((topic.to_owned(), partition), offset))
            .collect(),
    )
    .unwrap()
}

impl Kafka {
    /// The broker that the tests of this process share.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Kafka> = LazyLock::new(Kafka::for_tests);
        &SHARED
    }

    /// Quick to start, to compact and to rebalance. If `OFFTAKE_TEST_BROKER` is the path of an
    /// `offtake` binary, its built-in broker takes Kafka's place; such a run tests that broker,
    /// and proves nothing about the pipelines.
    pub fn for_tests() -> Self {
        let settings = "log.cleaner.backoff.ms=200\nlog.cleaner.dedupe.buffer.size=4000000\nlog.initial.task.delay.ms=0\n\
                        group.consumer.heartbeat.interval.ms=500\ngroup.consumer.min.heartbeat.interval.ms=500\n\
                        group.consumer.session.timeout.ms=6000\ngroup.consumer.min.session.timeout.ms=6000";
        if let Ok(offtake) = std::env::var("OFFTAKE_TEST_BROKER") {
            return Self::built_in(
                &offtake,
                &format!("{settings}\nauto.create.topics.enable=false"),
            );
        }
        if let Ok(jars) = std::env::var("OFFTAKE_TEST_OLD_KAFKA") {
            return Self::with_zookeeper(&jars);
        }
        Self::start(
            settings,
            &["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"],
        )
    }

    /// `settings` are lines for `server.properties`, which override ours. They may use `$BROKERS`
    /// and `$CONTROLLER`.
    pub fn start(settings: &str, java_options: &[&str]) -> Self {
        Self::start_node(free_port(), free_port(), settings, java_options)
    }

    /// With the classes in the folder `plugins`.
    pub fn start_with_plugins(settings: &str, plugins: &std::path::Path) -> Self {
        let class_path = format!("{}:{}", Self::class_path(), plugins.display());
        Self::start(
            settings,
            &["-Xmx256m", "-XX:TieredStopAtLevel=1", "-cp", &class_path],
        )
    }

    /// Nodes of one cluster share its `number`. This returns only once a majority of them has been
    /// started.
    pub(crate) fn start_node(
        number: u16,
        controller_port: u16,
        settings: &str,
        java_options: &[&str],
    ) -> Self {
        let folder = Scratch::new("offtake-kafka-");
        let (brokers, controller) = (
            format!("127.0.0.1:{}", free_port()),
            format!("127.0.0.1:{controller_port}"),
        );
        let single_node = [
            "offsets.topic",
            "transaction.state.log",
            "share.coordinator.state.topic",
        ]
        .map(|log| format!("{log}.replication.factor=1\n{log}.num.partitions=2\n"));
        let properties = format!(
            "process.roles=broker,controller\nnode.id=1\ncontroller.quorum.voters=1@{controller}\ncontroller.listener.names=CONTROLLER\n\
             listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL\n\
             listeners=PLAINTEXT://{brokers},CONTROLLER://{controller}\nlog.dirs={}/data\n{}transaction.state.log.min.isr=1\n\
             share.coordinator.state.topic.min.isr=1\ngroup.initial.rebalance.delay.ms=0\nauto.create.topics.enable=false\n{settings}\n",
            folder.path.display(),
            single_node.concat()
        );
        std::fs::write(
            folder.path.join("server.properties"),
            properties
                .replace("$BROKERS", &brokers)
                .replace("$CONTROLLER", &controller),
        )
        .unwrap();
        let id = format!("offtake-{number:0>13}A");
        output_of(
            Command::new("java")
                .args(["-XX:TieredStopAtLevel=1", "-cp", &Self::class_path()])
                // They may name another class path.
                .args(java_options.iter().skip_while(|option| **option != "-cp"))
                .arg("kafka.tools.StorageTool")
                .args(["format", "-t", &id, "-c"])
                .arg(folder.path.join("server.properties")),
        );
        let mut command = Command::new("java");
        command
            .args([
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
                "-cp",
                &Self::class_path(),
            ])
            .args(java_options);
        command
            .arg("kafka.Kafka")
            .arg(folder.path.join("server.properties"));
        Self::launch(brokers, command, folder)
    }

    /// A version before 4.0, from the folder `jars`.
    fn with_zookeeper(jars: &str) -> Self {
        let (folder, port, keeper) = (Scratch::new("offtake-kafka-"), free_port(), free_port());
        let home = folder.path.display();
        let zookeeper = format!(
            "dataDir={home}/zookeeper\nclientPortAddress=127.0.0.1\nclientPort={keeper}\nadmin.enableServer=false"
        );
        let broker = format!(
            "zookeeper.connect=127.0.0.1:{keeper}\nzookeeper.connection.timeout.ms=60000\nlisteners=PLAINTEXT://127.0.0.1:{port}\n\
             log.dirs={home}/data\nauto.create.topics.enable=false\nlog.cleaner.backoff.ms=200\noffsets.topic.replication.factor=1\n\
             transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1\ntransaction.state.log.num.partitions=2"
        );
        std::fs::write(folder.path.join("zookeeper.properties"), zookeeper).unwrap();
        std::fs::write(folder.path.join("server.properties"), broker).unwrap();
        let java = |class: &str, file: &str| {
            let mut command = Command::new("java");
            command.args([
                "-Xmx512m",
                "--add-opens=java.base/java.nio=ALL-UNNAMED",
                "-cp",
                &format!("{jars}/*"),
                class,
            ]);
            command.arg(folder.path.join(file));
            command
        };
        let zookeeper = java(
            "org.apache.zookeeper.server.ZooKeeperServerMain",
            "zookeeper.properties",
        );
        let zookeeper = Server::start(&zookeeper, "KILL", &folder.path.join("zookeeper.log"));
        let broker = java("kafka.Kafka", "server.properties");
        Self {
            zookeeper: Some(zookeeper),
            ..Self::launch(format!("127.0.0.1:{port}"), broker, folder)
        }
    }

    /// The built-in broker of the binary `offtake`, with `settings` on a line each.
    pub fn built_in(offtake: &str, settings: &str) -> Self {
        let (folder, brokers) = (
            Scratch::new("offtake-broker-"),
            format!("127.0.0.1:{}", free_port()),
        );
        let mut command = Command::new(offtake);
        command
            .args(["broker", "--listen", &brokers, "--data"])
            .arg(folder.path.join("data"));
        command.args(settings.lines().flat_map(|setting| ["--set", setting]));
        Self::launch(brokers, command, folder)
    }

    fn launch(brokers: String, command: Command, folder: Scratch) -> Self {
        let kafka = Self {
            brokers,
            server: Mutex::default(),
            zookeeper: None,
            command,
            folder,
        };
        kafka.revive();
        kafka
    }

    /// The folder of the broker's logs.
    pub fn data(&self) -> std::path::PathBuf {
        self.folder.path.join("data")
    }

    pub fn class_path() -> String {
        format!("{}/*", tool("kafka").display())
    }

    /// One of Kafka's own programs, such as `org.apache.kafka.tools.ConsoleProducer`.
    pub fn tool(class: &str) -> Command {
        let mut command = Command::new("java");
        command.args([
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
            "-cp",
            &Self::class_path(),
            class,
        ]);
        command
    }

    /// With SIGKILL.
    pub fn kill(&self) {
        *self.server.lock().unwrap() = None;
    }

    /// The ids of its processes, if it is running.
    pub fn processes(&self) -> Vec<u32> {
        self.server
            .lock()
            .unwrap()
            .as_ref()
            .map_or_else(Vec::new, Server::processes)
    }

    pub fn revive(&self) {
        *self.server.lock().unwrap() = Some(Server::start(
            &self.command,
            "KILL",
            &self.folder.path.join("log"),
        ));
        self.await_brokers(1);
    }

    pub(crate) fn await_brokers(&self, count: usize) {
        wait_until("Kafka answers", || {
            // A new client asks this very node.
            let probe = self.consumer("probe");
            probe
                .fetch_metadata(None, Duration::from_secs(1))
                .is_ok_and(|metadata| metadata.brokers().len() >= count)
        });
    }

    fn config(&self) -> ClientConfig {
        let mut config = client_config(&self.brokers);
        config.set("reconnect.backoff.max.ms", "200");
        config
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        self.config()
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "20")
            .create()
            .unwrap()
    }

    fn await_leaders(&self, topic: &str, partitions: i32) {
        wait_until("the partitions have leaders", || {
            let probe = self.consumer("probe");
            let is_known = probe
                .fetch_metadata(Some(topic), PATIENCE)
                .is_ok_and(|metadata| {
                    metadata.topics()[0].partitions().len() == partitions as usize
                });
            is_known
                && [0, partitions - 1].iter().all(|&partition| {
                    probe
                        .fetch_watermarks(topic, partition, Duration::from_secs(2))
                        .is_ok()
                })
        });
    }

    pub fn create_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        // An old broker takes no -1 for its default.
        let replicas = if self.zookeeper.is_some() { 1 } else { -1 };
        let new = settings.iter().fold(
            NewTopic::new(topic, partitions, TopicReplication::Fixed(replicas)),
            |new, (name, value)| new.set(name, value),
        );
        block_on(self.admin().create_topics([&new], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        self.await_leaders(topic, partitions);
    }

    /// The ids of the brokers that are in sync for a topic's first partition, and its leader's.
    pub fn in_sync(&self, topic: &str) -> Option<(Vec<i32>, i32)> {
        let metadata = self
            .consumer("probe")
            .fetch_metadata(Some(topic), Duration::from_secs(1))
            .ok()?;
        let partition = metadata.topics().first()?.partitions().first()?;
        Some((partition.isr().to_vec(), partition.leader()))
    }

    pub fn delete_topic(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[topic], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
    }

    pub fn grow_topic(&self, topic: &str, partitions: i32) {
        block_on(self.admin().create_partitions(
            [&NewPartitions::new(topic, partitions as usize)],
            &AdminOptions::new(),
        ))
        .unwrap()
        .remove(0)
        .unwrap();
        self.await_leaders(topic, partitions);
    }

    pub fn delete_records_before(&self, topic: &str, partition: i32, offset: i64) {
        let deleted = block_on(self.admin().delete_records(
            &list(topic, [(partition, Offset::Offset(offset))]),
            &AdminOptions::new(),
        ))
        .unwrap();
        deleted.elements()[0].error().unwrap();
    }

    /// The offsets of a partition's committed records.
    pub fn offsets_held(&self, topic: &str, partition: i32) -> Vec<i64> {
        self.records_held(topic, partition)
            .iter()
            .map(|record| record.offset)
            .collect()
    }

    pub fn records_held(&self, topic: &str, partition: i32) -> Vec<Held> {
        let consumer = self.consumer(&unique("reader"));
        consumer
            .assign(&list(topic, [(partition, Offset::Beginning)]))
            .unwrap();
        consumer
            .iter()
            .take_while(|polled| !matches!(polled, Err(KafkaError::PartitionEOF(_))))
            .map(Result::unwrap)
            .map(|message| Held {
                offset: message.offset(),
                timestamp: message.timestamp().to_millis(),
                key: message.key().map(<[u8]>::to_vec),
                value: message.payload().map(<[u8]>::to_vec),
            })
            .collect()
    }

    /// Commits as another tool would have, for partitions 0 and up.
    pub fn commit_offsets(&self, group: &str, topic: &str, offsets: &[i64]) {
        let (consumer, offsets) = (
            self.consumer(group),
            list(
                topic,
                (0..).zip(offsets.iter().map(|&offset| Offset::Offset(offset))),
            ),
        );
        wait_until("the offsets are committed", || {
            consumer.commit(&offsets, CommitMode::Sync).is_ok()
        });
    }

    /// By partition, with -1 for none.
    pub fn committed_offsets(&self, group: &str, topic: &str, partitions: i32) -> Vec<i64> {
        let committed = self
            .consumer(group)
            .committed_offsets(
                list(
                    topic,
                    (0..partitions).map(|partition| (partition, Offset::Invalid)),
                ),
                PATIENCE,
            )
            .unwrap();
        (0..partitions)
            .map(|partition| {
                if let Offset::Offset(offset) =
                    committed.find_partition(topic, partition).unwrap().offset()
                {
                    offset
                } else {
                    -1
                }
            })
            .collect()
    }

    /// The member ids of a group, sorted. A member that has to join again gets a new one.
    pub fn members(&self, group: &str) -> Vec<String> {
        let groups = self
            .consumer("probe")
            .fetch_group_list(Some(group), PATIENCE)
            .unwrap();
        let joined = groups
            .groups()
            .iter()
            .filter(|group| group.state() != "Empty" && group.state() != "Dead");
        let mut members: Vec<_> = joined
            .flat_map(|group| group.members())
            .map(|member| member.id().to_owned())
            .collect();
        members.sort();
        members
    }

    /// Leaves what the end of `offsets.retention.minutes` does. It waits for the group's members to
    /// go.
    pub fn expire_group(&self, group: &str) {
        wait_until("the group is deleted", || {
            let deleted = block_on(self.admin().delete_groups(&[group], &AdminOptions::new()))
                .unwrap()
                .remove(0);
            matches!(deleted, Ok(_) | Err((_, RDKafkaErrorCode::GroupIdNotFound)))
        });
    }

    /// Another tool's consumer, as a member of `group`.
    pub fn loader(&self, group: &str, topic: &str) -> Loader {
        let mut config = self.config();
        config
            .set("group.id", group)
            .set("client.id", "old-loader")
            .set("auto.offset.reset", "earliest");
        config
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "20");
        let consumer: BaseConsumer = config.create().unwrap();
        consumer.subscribe(&[topic]).unwrap();
        Loader(consumer)
    }

    /// Idempotent, and transactional if `properties` say so.
    pub fn producer(&self, properties: &[(&str, &str)]) -> Producer {
        let mut config = self.config();
        config
            .set("enable.idempotence", "true")
            // With more, librdkafka can lose its first batch for a new partition.
            .set("max.in.flight", "1")
            .set("queue.buffering.max.messages", "0")
            .set("message.max.bytes", "20000000");
        config.extend(
            properties
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string())),
        );
        let producer: BaseProducer = config.create().unwrap();
        if config.get("transactional.id").is_some() {
            producer.init_transactions(PATIENCE).unwrap();
        }
        Producer(producer)
    }
}

/// It leaves its group when dropped.
pub struct Loader(BaseConsumer);

impl Loader {
    /// Takes part in a rebalance, and returns how many partitions it has. There must be nothing to
    /// read.
    pub fn stay(&self) -> usize {
        assert!(self.0.poll(Duration::from_millis(100)).is_none());
        self.0.assignment().unwrap().count()
    }

    /// Reads the next `count` values, and commits them.
    pub fn take(&self, count: usize) -> Vec<String> {
        let mut values = Vec::new();
        wait_until("the loader has its records", || {
            let polled = std::iter::from_fn(|| self.0.poll(Duration::from_millis(20)))
                .take(count - values.len());
            let payloads =
                polled.map(|record| record.unwrap().payload().unwrap_or_default().to_vec());
            values.extend(payloads.map(|payload| String::from_utf8(payload).unwrap()));
            values.len() == count
        });
        self.0.commit_consumer_state(CommitMode::Sync).unwrap();
        values
    }
}

pub struct Producer(BaseProducer);

impl Producer {
    pub fn send(&self, topic: &str, partition: i32, value: impl AsRef<[u8]>) {
        self.send_whole(topic, partition, None, Some(value.as_ref()), None);
    }

    pub fn send_whole(
        &self,
        topic: &str,
        partition: i32,
        key: Option<&[u8]>,
        payload: Option<&[u8]>,
        timestamp: Option<i64>,
    ) {
        self.send_with_headers(topic, partition, key, payload, timestamp, &[]);
    }

    pub fn send_with_headers(
        &self,
        topic: &str,
        partition: i32,
        key: Option<&[u8]>,
        payload: Option<&[u8]>,
        timestamp: Option<i64>,
        headers: &[(&str, &[u8])],
    ) {
        let add = |all: OwnedHeaders, &(key, value): &(&str, &[u8])| {
            all.insert(Header {
                key,
                value: Some(value),
            })
        };
        let headers = (!headers.is_empty()).then(|| headers.iter().fold(OwnedHeaders::new(), add));
        self.0
            .send(BaseRecord {
                key,
                payload,
                timestamp,
                headers,
                ..BaseRecord::to(topic).partition(partition)
            })
            .map_err(|(error, _)| error)
            .unwrap();
    }

    /// To partition 0.
    pub fn send_with_header(&self, topic: &str, header: (&str, &[u8]), payload: &[u8]) {
        self.send_with_headers(topic, 0, None, Some(payload), None, &[header]);
    }

    /// Quicker than rdkafka's `flush`, which polls in steps of 100 ms.
    pub fn flush(&self) {
        let deadline = std::time::Instant::now() + PATIENCE;
        while self.0.in_flight_count() > 0 {
            assert!(
                std::time::Instant::now() < deadline,
                "Kafka does not take the records"
            );
            self.0.poll(Duration::from_millis(2));
        }
    }

    /// Waits until this producer knows that a topic has grown.
    pub fn await_partitions(&self, topic: &str, partitions: i32) {
        let count =
            |metadata: rdkafka::metadata::Metadata| metadata.topics()[0].partitions().len() as i32;
        wait_until("the producer sees the partitions", || {
            self.0
                .client()
                .fetch_metadata(Some(topic), PATIENCE)
                .map(count)
                == Ok(partitions)
        });
    }

    pub fn begin(&self) {
        self.0.begin_transaction().unwrap();
    }

    pub fn end(&self, commit: bool) {
        self.flush();
        if commit {
            self.0.commit_transaction(PATIENCE)
        } else {
            self.0.abort_transaction(PATIENCE)
        }
        .unwrap();
    }
}
