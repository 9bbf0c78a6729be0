"""Kafka Connect with one connector, and Debezium's JDBC sink on it."""

import itertools
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient
from measure import WORK, Cost, brokers, cpu_seconds, fresh_folder, peak_mib, running, wait_until

TOOLS = Path("target/tools").resolve()
WORKER_FILE, CONNECTOR_FILE = WORK / "worker.properties", WORK / "connector.json"
NUMBERS = itertools.count()

Connector = Mapping[str, object]


def write_files(plugins: str, connector: Connector) -> None:
    fresh_folder()
    converter = "org.apache.kafka.connect.json.JsonConverter"
    worker = {
        "bootstrap.servers": brokers(),
        "listeners": "http://127.0.0.1:0",
        "plugin.path": TOOLS / plugins,
        "plugin.discovery": "service_load",
        "offset.storage.file.filename": WORK / "offsets",
        "offset.flush.interval.ms": 500,
        "key.converter": converter,
        "value.converter": converter,
        "producer.compression.type": "lz4",
        "consumer.max.poll.records": 5000,
        "consumer.max.partition.fetch.bytes": 8 << 20,
    }
    WORKER_FILE.write_text("".join(f"{key}={value}\n" for key, value in worker.items()))
    CONNECTOR_FILE.write_text(json.dumps({key: str(value) for key, value in connector.items()}))


@contextmanager
def connect(class_path: str, plugins: str, connector: Connector) -> Iterator[int]:
    """Kafka Connect with one connector, and with the heap that its own start script gives it."""
    write_files(plugins, connector)
    java = ["java", "-Xms256M", "-Xmx2G", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", class_path]
    standalone = "org.apache.kafka.connect.cli.ConnectStandalone"
    with running([*java, standalone, WORKER_FILE, CONNECTOR_FILE]) as pid:
        yield pid


def has_partitions(group: str) -> bool:
    admin = AdminClient({"bootstrap.servers": brokers()})
    described = admin.describe_consumer_groups([group])[group]
    members = [] if described.exception() else described.result().members
    return any(member.assignment.topic_partitions for member in members)


def jdbc_connector(options: Connector) -> Connector:
    """Debezium's JDBC sink, tuned for a backlog, under a new name."""
    return {
        "name": f"sink-{os.getpid()}-{next(NUMBERS)}",
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "tasks.max": 2,
        "connection.url": f"jdbc:postgresql://127.0.0.1:{os.environ['PGPORT']}/postgres?reWriteBatchedInserts=true",
        "connection.username": "postgres",
        "connection.password": "unused",
        "batch.size": 5000,
        **options,
    }


def timed_sink(connector: Connector, partitions: list[TopicPartition], events: int) -> Cost:
    """From when its tasks have their partitions, so the start of Kafka Connect is not counted."""
    group = f"connect-{connector['name']}"
    consumer = Consumer({"bootstrap.servers": brokers(), "group.id": group})

    def is_done() -> bool:
        return sum(max(partition.offset, 0) for partition in consumer.committed(partitions)) == events

    with connect(f"{TOOLS}/connect/*", "debezium-jdbc", connector) as pid:
        wait_until("the sink has partitions", lambda: has_partitions(group))
        start, cpu_before = time.monotonic(), cpu_seconds(pid)
        wait_until("the sink has committed all", is_done)
        return Cost(events / (time.monotonic() - start), cpu_seconds(pid) - cpu_before, peak_mib(pid))
