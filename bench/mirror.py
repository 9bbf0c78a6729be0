"""A mirror of pgbench's tables from Debezium's events, beside Debezium's own JDBC sink."""

import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient
from measure import (
    WORK,
    Cost,
    Scale,
    brokers,
    cpu_seconds,
    fresh_folder,
    peak_mib,
    pipeline,
    race,
    read_into_cache,
    running,
    target,
    timed,
    verify,
)

TOOLS = Path("target/tools").resolve()
TABLES = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"]
PARTITIONS = [TopicPartition(f"bank.public.{table}", number) for table in TABLES for number in range(2)]
PATTERN = r"bank\.public\.(.*)"
# Of the snapshot, and of each transaction after it.
FIRST_EVENTS, EVENTS_EACH = 100_011, 4
GROUPS = itertools.count()


def psql(port: str, statement: str) -> str:
    command = ["psql", "-XAtq", "-p", port, "-v", "ON_ERROR_STOP=1", "-c", statement]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def create_tables(port: str, steps: str) -> None:
    subprocess.run(["pgbench", "-p", port, "-i", "-I", steps], capture_output=True, check=True)
    psql(port, "ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY")


def digest(port: str) -> list[str]:
    return [psql(port, f"SELECT count(*), sum(hashtext(t::text)) FROM {table} t") for table in TABLES]


def wait_until(what: str, is_so: Callable[[], bool], every: float = 0.1) -> None:
    deadline = time.monotonic() + 1800
    while not is_so():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until {what}")
        time.sleep(every)


@contextmanager
def connect(class_path: str, plugins: str, connector: Mapping[str, object]) -> Iterator[int]:
    """Kafka Connect with one connector, and with the heap that its own start script gives it."""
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
    (WORK / "worker").write_text("".join(f"{key}={value}\n" for key, value in worker.items()))
    (WORK / "connector.json").write_text(json.dumps({key: str(value) for key, value in connector.items()}))
    java = ["java", "-Xms256M", "-Xmx2G", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", class_path]
    standalone = "org.apache.kafka.connect.cli.ConnectStandalone"
    with running([*java, standalone, WORK / "worker", WORK / "connector.json"]) as pid:
        yield pid


def capture(port: str, transactions: int) -> int:
    """Has Debezium fill the topics, and returns the number of events."""
    create_tables(port, "dtgp")
    connector = {
        "name": "bank",
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "database.hostname": "127.0.0.1",
        "database.port": port,
        "database.user": "postgres",
        "database.dbname": "postgres",
        "topic.prefix": "bank",
        "topic.creation.default.partitions": 2,
        "topic.creation.default.replication.factor": 1,
    }
    events = FIRST_EVENTS + transactions * EVENTS_EACH
    consumer = Consumer({"bootstrap.servers": brokers(), "group.id": "unused"})
    with connect(os.environ["KAFKA_CLASS_PATH"], "debezium", connector):
        wait_until("Debezium streams", lambda: psql(port, "SELECT count(*) FROM pg_stat_replication") == "1")
        subprocess.run(["pgbench", "-p", port, "-n", "-t", str(transactions)], capture_output=True, check=True)
        topics = {partition.topic for partition in PARTITIONS}
        wait_until("the topics exist", lambda: topics <= set(consumer.list_topics().topics))
        ends = (consumer.get_watermark_offsets(partition)[1] for _ in itertools.count() for partition in PARTITIONS)
        wait_until("all is captured", lambda: sum(itertools.islice(ends, len(PARTITIONS))) == events)
    return events


def has_partitions(group: str) -> bool:
    admin = AdminClient({"bootstrap.servers": brokers()})
    described = admin.describe_consumer_groups([group])[group]
    members = [] if described.exception() else described.result().members
    return any(member.assignment.topic_partitions for member in members)


def jdbc_sink(events: int) -> Cost:
    """From when its tasks have their partitions, so the start of Kafka Connect is not counted."""
    name = f"sink-{os.getpid()}-{next(GROUPS)}"
    connector = {
        "name": name,
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "tasks.max": 2,
        "topics.regex": PATTERN,
        "connection.url": f"jdbc:postgresql://127.0.0.1:{os.environ['PGPORT']}/postgres?reWriteBatchedInserts=true",
        "connection.username": "postgres",
        "connection.password": "unused",
        "collection.name.format": "${source.table}",
        "insert.mode": "upsert",
        "primary.key.mode": "record_key",
        "delete.enabled": "true",
        "batch.size": 5000,
        "use.reduction.buffer": "true",
    }
    group = f"connect-{name}"
    consumer = Consumer({"bootstrap.servers": brokers(), "group.id": group})

    def is_done() -> bool:
        return sum(max(partition.offset, 0) for partition in consumer.committed(PARTITIONS)) == events

    with connect(f"{TOOLS}/connect/*", "debezium-jdbc", connector) as pid:
        wait_until("the sink has partitions", lambda: has_partitions(group))
        start, cpu_before = time.monotonic(), cpu_seconds(pid)
        wait_until("the sink has committed all", is_done)
        return Cost(events / (time.monotonic() - start), cpu_seconds(pid) - cpu_before, peak_mib(pid))


def mirror(scale: Scale) -> None:
    """A mirror of pgbench's tables from Debezium's events, beside Debezium's JDBC sink"""
    source, port = os.environ["SOURCE_PGPORT"], os.environ["PGPORT"]
    events = capture(source, scale.events // 40)
    sink = {"kind": "postgres", "table": "{1}", "cdc": "debezium"}

    def load(mover: Callable[[], Cost]) -> Cost:
        psql(port, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        create_tables(port, "dtp")
        read_into_cache(*Path(os.environ["KAFKA_DATA"]).glob("bank.*/*.log"))
        cost = mover()
        verify("the mirror", digest(port), digest(source))
        return cost

    def offtake() -> Cost:
        command = pipeline(PATTERN, sink, name=f"mirror-{os.getpid()}-{next(GROUPS)}")
        return timed([*command, "--until-end"], events)

    print(f"\n{events:,} events")
    movers = {"Offtake": lambda: load(offtake), "Debezium's JDBC sink": lambda: load(lambda: jdbc_sink(events))}
    ours, rival = race(movers, scale.rounds).values()
    target("rate against the JDBC sink", ours.rate / rival.rate, at_least=5)
    target("memory against the JDBC sink", ours.peak_mib / rival.peak_mib, at_most=0.2)
