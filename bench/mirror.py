"""A mirror of pgbench's tables from Debezium's events, beside Debezium's own JDBC sink."""

import itertools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition
from kafka_connect import connect, jdbc_connector, timed_sink
from measure import (
    Cost,
    Scale,
    brokers,
    pipeline,
    race,
    read_into_cache,
    records_in,
    target,
    timed,
    verify,
    wait_until,
)

TABLES = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"]
TOPICS = [f"bank.public.{table}" for table in TABLES]
PARTITIONS = [TopicPartition(topic, number) for topic in TOPICS for number in range(2)]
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
        wait_until("the topics exist", lambda: set(TOPICS) <= set(consumer.list_topics().topics))
        wait_until("all is captured", lambda: sum(records_in(topic, 2) for topic in TOPICS) == events, every=2)
    return events


def jdbc_sink(events: int) -> Cost:
    options = {
        "topics.regex": PATTERN,
        "collection.name.format": "${source.table}",
        "insert.mode": "upsert",
        "primary.key.mode": "record_key",
        "delete.enabled": "true",
        "use.reduction.buffer": "true",
    }
    return timed_sink(jdbc_connector(options), PARTITIONS, events)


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
