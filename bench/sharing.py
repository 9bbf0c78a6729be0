"""Many pipelines in one process, and many topics in one pipeline."""

import json
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psycopg
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from measure import OFFTAKE, WORK, Scale, brokers, cpu_seconds, fresh_folder, peak_mib, running, sql, target, verify

PIPELINES = 200
SETTLE_SECONDS = 15
IDLE_SECONDS = 30


@dataclass(frozen=True)
class Usage:
    threads: int
    descriptors: int
    connections: int
    peak_mib: float
    percent_of_core: float


def create_topics(names: list[str]) -> None:
    admin = AdminClient({"bootstrap.servers": brokers()})
    for created in admin.create_topics([NewTopic(name, 1) for name in names]).values():
        created.result()
    producer = Producer({"bootstrap.servers": brokers()})
    for name in names:
        producer.produce(name, b'{"n":-1}')
    producer.flush()


def fresh_schema(name: str) -> None:
    sql(f"DROP SCHEMA IF EXISTS {name} CASCADE; CREATE SCHEMA {name}")
    sql("DROP TABLE IF EXISTS offtake_positions, offtake_history, offtake_dead_letters")


def command_for(file: object) -> list[str]:
    fresh_folder()
    (WORK / "pipeline.yaml").write_text(json.dumps(file))
    return [OFFTAKE, "run", str(WORK / "pipeline.yaml")]


def await_commits(count: int) -> None:
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        time.sleep(0.5)
        exists = sql("SELECT to_regclass('offtake_positions')") != [(None,)]
        if exists and sql("SELECT count(*) FROM offtake_positions WHERE next_offset > 0") == [(count,)]:
            return
    raise SystemExit("not every topic was loaded")


def idle_usage(topics: list[str], in_group: bool) -> Usage:
    """Of a pipeline for each topic, once each has loaded a record."""
    fresh_schema("many")

    def one(topic: str) -> object:
        name = f"{topic}-of-{len(topics)}"
        source = {"kind": "kafka", "brokers": brokers(), "topics": [topic]} | ({"group": name} if in_group else {})
        return {"name": name, "source": source, "sink": {"kind": "postgres", "table": f"many.{topic}"}}

    limit = ["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh"]
    with running([*limit, *command_for({"pipelines": list(map(one, topics))})]) as pid:
        await_commits(len(topics))
        time.sleep(SETTLE_SECONDS)
        before = cpu_seconds(pid)
        time.sleep(IDLE_SECONDS if len(topics) == PIPELINES else 1)
        percent = (cpu_seconds(pid) - before) / IDLE_SECONDS * 100
        threads, descriptors = (len(list(Path(f"/proc/{pid}/{kind}").iterdir())) for kind in ("task", "fd"))
        connections = len(sql("SELECT 1 FROM pg_stat_activity WHERE application_name LIKE 'offtake%'"))
        return Usage(threads, descriptors, connections, peak_mib(pid), percent)


def pipelines(_: Scale) -> None:
    """What each further pipeline into a table costs, and 200 idle ones under a limit of 1,024 descriptors"""
    topics = [f"many{number}" for number in range(PIPELINES)]
    create_topics(topics)
    print()
    one, many = idle_usage(topics[:1], False), idle_usage(topics, False)
    target("threads for each", (many.threads - one.threads) / (PIPELINES - 1), at_most=3)
    target("descriptors for each", (many.descriptors - one.descriptors) / (PIPELINES - 1), at_most=4)
    target("peak MiB of 200", many.peak_mib, at_most=150)
    target("% of a core", many.percent_of_core, at_most=5)
    target("connections to the database", many.connections, at_most=20)
    few, more = idle_usage(topics[:2], True), idle_usage(topics[:22], True)
    target("threads for each in a group", (more.threads - few.threads) / 20, at_most=8)
    print(f"- descriptors for each in a group: {(more.descriptors - few.descriptors) / 20:.2f}")


def joining(_: Scale) -> None:
    """The delay of one topic among 300, each with its table, while a new topic comes every 0.3 s"""
    old, new, every = 300, 60, 0.02
    fresh_schema("joining")
    create_topics([f"joining{number}" for number in range(old)])
    source = {"kind": "kafka", "brokers": brokers(), "topics": ["^joining.*"]}
    file = {"name": "joining", "source": source, "sink": {"kind": "postgres", "table": "joining.{topic}"}}

    def add_topics() -> None:
        admin, producer = AdminClient({"bootstrap.servers": brokers()}), Producer({"bootstrap.servers": brokers()})
        for name in (f"joining{number}" for number in range(old, old + new)):
            due = time.monotonic() + 0.3
            admin.create_topics([NewTopic(name, 1)])[name].result()
            producer.produce(name, b'{"n":-1}')
            time.sleep(max(0, due - time.monotonic()))
        producer.flush()

    with running(command_for(file)), psycopg.connect(autocommit=True) as connection:
        await_commits(old)
        producer, adder = Producer({"bootstrap.servers": brokers()}), threading.Thread(target=add_topics)
        adder.start()
        delays: list[float] = []
        while adder.is_alive():
            producer.produce("joining0", json.dumps({"n": len(delays)}).encode())
            producer.flush()
            stored = time.monotonic()
            while not connection.execute("SELECT 1 FROM joining.joining0 WHERE n = %s", [len(delays)]).fetchone():
                time.sleep(every)
            delays.append(time.monotonic() - stored)
        await_commits(old + new)
    verify("the count of rows", sql("SELECT count(*) FROM joining.joining0"), [(len(delays) + 1,)])
    print()
    target("longest delay, s", max(delays), at_most=1)
