"""Kafka to PostgreSQL: rate, CPU and memory on a backlog, and delay on a trickle."""

import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import chart
import psycopg
import workload
from confluent_kafka import Message, Producer
from measure import (
    RELEASE,
    Command,
    Cost,
    Movers,
    Scale,
    brokers,
    cpu_seconds,
    create_topic,
    pipeline,
    race,
    read_into_cache,
    running,
    sql,
    target,
    timed,
    topic_of,
    verify,
    with_release,
)

SINK = {"kind": "postgres", "table": "events"}


def fresh_tables(definition: str = workload.TABLE) -> None:
    sql("DROP TABLE IF EXISTS events, offtake_positions, offtake_history, offtake_dead_letters")
    sql(f"CREATE TABLE {definition}")
    sql("CHECKPOINT")


def digest() -> str:
    return str(sql("SELECT count(*), sum(hash_record_extended(events, 0)) FROM events"))


def load_by_postgres(lines: Path) -> None:
    """Fills the table by PostgreSQL's own reading of the JSON, which is what every mover must equal."""
    fresh_tables()
    steps = [
        "CREATE TEMP TABLE lines (line json)",
        f"\\copy lines FROM '{lines}' WITH (FORMAT csv, QUOTE E'\\x01', DELIMITER E'\\x02')",
        "INSERT INTO events SELECT e.* FROM lines, json_populate_record(NULL::events, line) e WHERE line::text !~ 'many'",
    ]
    subprocess.run(["psql", "-Xq", "-v", "ON_ERROR_STOP=1", *(f"-c{step}" for step in steps)], check=True)


def expected_digest(lines: Path) -> str:
    def make(path: Path) -> None:
        load_by_postgres(lines)
        path.write_text(digest())

    return workload.cached(f"{lines.stem}.digest", make).read_text()


def exported(lines: Path, copy_format: str) -> Path:
    def make(path: Path) -> None:
        load_by_postgres(lines)
        subprocess.run(["psql", "-Xqc", f"\\copy events TO '{path}' WITH (FORMAT {copy_format})"], check=True)

    return workload.cached(f"{lines.stem}.{copy_format}", make)


def load(command: Command, lines: Path, count: int, warm: Path | None = None) -> Cost:
    expected = expected_digest(lines)
    fresh_tables()
    if warm:
        read_into_cache(warm)
    cost = timed(command, count)
    verify("the table", digest(), expected)
    return cost


def offtake(lines: Path, count: int, sink: Mapping[str, object] = SINK, **rest: object) -> Cost:
    return load([*pipeline(topic_of(lines), sink, **rest), "--until-end"], lines, count)


def secured_source(topic: str) -> object:
    login = {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "bench", "sasl.password": "bench"}
    properties = {"security.protocol": "SASL_SSL", "ssl.ca.location": os.environ["KAFKA_CERTIFICATE"], **login}
    return {"kind": "kafka", "brokers": os.environ["KAFKA_SECURED"], "topics": [topic], "properties": properties}


def backlog(scale: Scale) -> None:
    """A backlog into PostgreSQL, beside binary COPY from a file and a Python loader"""
    count, lines = scale.events, workload.json_lines(scale.events)
    rows = exported(lines, "binary")
    copy = ["psql", "-Xqc", f"\\copy events FROM '{rows}' WITH (FORMAT binary)"]
    python = [sys.executable, "bench/python_loader.py"]
    movers = {
        "Binary COPY from a file": lambda: load(copy, lines, count, warm=rows),
        "Offtake": lambda: offtake(lines, count),
        "Python loader": lambda: load([*python, topic_of(lines), str(count)], lines, count),
        "Offtake, a quarter of the backlog": lambda: offtake(workload.json_lines(count // 4), count // 4),
        "Offtake, TLS and SCRAM to Kafka": lambda: offtake(lines, count, source=secured_source(topic_of(lines))),
        "Offtake, 1 connection": lambda: offtake(lines, count, SINK | {"connections": 1}),
    }
    costs = race(with_release(movers, "Offtake"), scale.rounds)
    yardstick, ours, rival, quarter, secured, *_ = costs.values()
    chart.draw(dict(list(costs.items())[:3]), workload.CACHE / "backlog.svg")
    target("rate against COPY", ours.rate / yardstick.rate, at_least=1.05)
    target("rate with TLS and SCRAM", secured.rate / ours.rate, at_least=0.85)
    if RELEASE in costs:
        target("CPU against the earlier build", ours.cpu_seconds / costs[RELEASE].cpu_seconds, at_most=0.6)
    target("rate against Python", ours.rate / rival.rate, at_least=3.3)
    target("CPU against Python", ours.cpu_seconds / rival.cpu_seconds, at_most=1 / 3)
    target("peak MiB", ours.peak_mib, at_most=64)
    target("peak against a quarter of the backlog", ours.peak_mib / quarter.peak_mib, at_most=1.25)


def untidy_movers(scale: Scale) -> Movers:
    count = scale.events
    return {
        "Clean": lambda: offtake(workload.json_lines(count), count),
        "One bad record in 1,000": lambda: offtake(workload.json_lines(count, workload.dirty), count),
        "Fields shuffled and absent": lambda: offtake(workload.json_lines(count, workload.shuffled), count),
    }


def untidy(scale: Scale) -> None:
    """The same with bad records, and with fields shuffled and absent"""
    clean, dirty, shuffled = race(untidy_movers(scale), scale.rounds).values()
    target("rate with bad records", dirty.rate / clean.rate, at_least=0.8)
    target("rate with shuffled fields", shuffled.rate / clean.rate, at_least=0.8)


def trickle(_: Scale) -> None:
    """The delay from produce to visible row at 1,000 records/s in five runs, and the CPU when idle"""
    print()
    # Until its JVM has compiled this path, Kafka itself takes seconds to acknowledge.
    for run, warm_up in enumerate([40_000, 2000, 2000, 2000, 2000]):
        trickle_once(create_topic(f"trickle-{run}"), warm_up, idle_seconds=20 if run == 0 else 0)


def trickle_once(topic: str, warm_up: int, idle_seconds: int) -> None:
    count = warm_up + 20_000
    fresh_tables(workload.TABLE.replace("(id", "(arrival bigserial PRIMARY KEY, id"))
    lines = workload.json_lines(count).read_bytes().splitlines()
    sent, seen, stored = [0.0] * count, [0.0] * count, [0.0] * count

    def note(number: int, _error: object, message: Message) -> None:
        stored[number] = message.latency() or 0

    def produce() -> None:
        producer, start = Producer({"bootstrap.servers": brokers(), "compression.codec": "lz4"}), time.monotonic()
        for number, line in enumerate(lines):
            time.sleep(max(0, start + number / 1000 - time.monotonic()))
            sent[number] = time.monotonic()
            producer.produce(topic, line, partition=number % 8, on_delivery=partial(note, number))
            producer.poll(0)
        producer.flush()

    with running(pipeline(topic, SINK)) as pid, psycopg.connect(autocommit=True) as connection:
        # A plan made for the empty table would scan it at each look.
        connection.execute("SET enable_seqscan = off")
        threading.Thread(target=produce).start()
        last = 0
        while last < count:
            for arrival, number in connection.execute("SELECT arrival, id FROM events WHERE arrival > %s", [last]):
                last, seen[number] = max(last, arrival), time.monotonic()
            time.sleep(0.002)
        before = cpu_seconds(pid)
        time.sleep(idle_seconds)
        idle_cpu = cpu_seconds(pid) - before
    verify("the count of unseen rows", seen.count(0.0), 0)
    delays = statistics.quantiles(
        [(end - start) * 1000 for start, end in zip(sent, seen, strict=True)][warm_up:], n=100
    )
    kafkas = statistics.quantiles(stored[warm_up:], n=100)[98] * 1000
    target(
        f"p99 delay in ms (median {delays[49]:.0f}, p99 of Kafka's acknowledgement {kafkas:.0f})",
        delays[98],
        at_most=100,
    )
    if idle_seconds:
        target("idle, % of a core", idle_cpu / idle_seconds * 100, at_most=1)
