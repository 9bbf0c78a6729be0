"""A JDBC connector with three transforms, run by Offtake and by Kafka Connect, beside a pipeline without any."""

import json
import random
from collections.abc import Callable
from pathlib import Path

import postgres
import workload
from confluent_kafka import TopicPartition
from formats import topic_in
from kafka_connect import CONNECTOR_FILE, WORKER_FILE, Connector, jdbc_connector, timed_sink, write_files
from measure import OFFTAKE, Cost, Scale, in_cache, pipeline, race, target, timed, verify

CONNECT_TYPES: dict[str, dict[str, object]] = {
    "id": {"type": "int64"},
    "ts": {"type": "string", "name": "io.debezium.time.ZonedTimestamp"},
    "user_id": {"type": "int64"},
    "kind": {"type": "string"},
    "country": {"type": "string"},
    "amount": {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
    "quantity": {"type": "int32"},
    "paid": {"type": "boolean"},
    "url": {"type": "string"},
    "note": {"type": "string", "optional": True},
}
FIELDS = [{"optional": False, **kind, "field": name} for name, kind in CONNECT_TYPES.items()]
SCHEMA = json.dumps({"type": "struct", "fields": FIELDS, "optional": False}, separators=(",", ":")).encode()
TRANSFORMS = {
    "transforms": "route,fields,add",
    "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
    "transforms.route.regex": "clean-.*",
    "transforms.route.replacement": "events",
    "transforms.fields.type": "org.apache.kafka.connect.transforms.ReplaceField$Value",
    "transforms.fields.renames": "url:link",
    "transforms.fields.exclude": "country",
    "transforms.add.type": "org.apache.kafka.connect.transforms.InsertField$Value",
    "transforms.add.static.field": "origin",
    "transforms.add.static.value": "shop",
}
# The added column stands where the dropped one did, so every mover writes ten.
TRANSFORMED_TABLE = workload.TABLE.replace("country", "origin").replace("url", "link")


def with_schema(line: bytes) -> bytes:
    """As Kafka's JSON converter writes it. Debezium's sink takes no record without a schema."""
    return b'{"schema":%b,"payload":%b}' % (SCHEMA, line.rstrip())


def from_shop(event: workload.Event, _: random.Random) -> workload.Event:
    return event | {"country": '"shop"'}


def connector(scale: Scale) -> None:
    """A JDBC connector with three transforms, beside a plain pipeline and Debezium's JDBC sink"""
    count = scale.events // 4
    lines = workload.json_lines(count)
    topic = topic_in(with_schema, lines)

    def load(mover: Callable[[], Cost], table: str, expected_lines: Path) -> Cost:
        expected = postgres.expected_digest(expected_lines)
        postgres.fresh_tables(table)
        in_cache(topic)
        cost = mover()
        verify("the table", postgres.digest(), expected)
        return cost

    def transformed(mover: Callable[[Connector], Cost]) -> Cost:
        file = jdbc_connector({"topics": topic, **TRANSFORMS})
        return load(lambda: mover(file), TRANSFORMED_TABLE, workload.json_lines(count, from_shop))

    def plain() -> Cost:
        return timed([*pipeline(topic, postgres.SINK), "--until-end"], count)

    def offtake(file: Connector) -> Cost:
        write_files("debezium-jdbc", file)
        return timed([OFFTAKE, "run", CONNECTOR_FILE, "--worker", WORKER_FILE, "--until-end"], count)

    def debezium(file: Connector) -> Cost:
        return timed_sink(file, [TopicPartition(topic, number) for number in range(8)], count)

    print(f"\n{count:,} events")
    movers = {
        "Offtake, a pipeline without transforms": lambda: load(plain, workload.TABLE, lines),
        "Offtake, the connector's file": lambda: transformed(offtake),
        "Debezium's JDBC sink": lambda: transformed(debezium),
    }
    without, ours, rival = race(movers, scale.rounds).values()
    target("rate against the plain pipeline", ours.rate / without.rate, at_least=0.9)
    target("rate against the JDBC sink", ours.rate / rival.rate, at_least=6)
