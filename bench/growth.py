"""How the cost of the main job grows with each of its dimensions, and with the distance to the servers."""

import os
import random
from collections.abc import Callable

import postgres
import workload
from distance import HOST, far_port
from measure import Cost, Scale, brokers, pipeline, race, sql, target, timed, topic_of, verify, with_release

COPIES = range(1, 10)
WIDE_TABLE = workload.TABLE.removesuffix(")") + (
    "".join(f", {name}{copy} {kind}" for copy in COPIES for name, kind in workload.COLUMNS.items()) + ")"
)


def wide(event: workload.Event, _: random.Random) -> workload.Event:
    return event | {f"{name}{copy}": value for copy in COPIES for name, value in event.items()}


def large(event: workload.Event, draw: random.Random) -> workload.Event:
    return event | {"note": f'"{draw.randbytes(975).hex()}"'}


def load(command: list[str], count: int, table: str = workload.TABLE) -> Cost:
    postgres.fresh_tables(table)
    cost = timed([*command, "--until-end"], count)
    verify("the rows", sql("SELECT count(*), sum(id) FROM events"), [(count, count * (count - 1) // 2)])
    return cost


def growth(scale: Scale) -> None:
    """A tenth of the backlog, beside ten times its records, partitions, columns and record size"""
    tenth = scale.events // 10

    def mover(
        count: int = tenth,
        partitions: int = 8,
        variant: Callable[[workload.Event, random.Random], workload.Event] = workload.clean,
        table: str = workload.TABLE,
    ) -> Callable[[], Cost]:
        lines = workload.json_lines(count, variant)
        return lambda: load(pipeline(topic_of(lines, partitions), postgres.SINK), count, table)

    movers = {
        "A tenth of the backlog": mover(),
        "10 times the records": mover(count=scale.events),
        "10 times the partitions": mover(partitions=80),
        "10 times the columns": mover(variant=wide, table=WIDE_TABLE),
        "10 times the record size": mover(variant=large),
    }
    race(movers, scale.rounds)


def distance(scale: Scale) -> None:
    """The backlog through a proxy that adds a round trip of 20 ms to each server"""
    topic = topic_of(workload.json_lines(scale.events))

    def through_proxy(round_trip: float) -> Callable[[], Cost]:
        kafka, database = (far_port(int(port), round_trip) for port in (brokers().split(":")[1], os.environ["PGPORT"]))
        source = {"kind": "kafka", "brokers": f"{HOST}:{kafka}", "topics": [topic]}
        sink = postgres.SINK | {"url": f"host={HOST} port={database}"}
        return lambda: load(pipeline(topic, sink, source=source), scale.events)

    movers = {
        "No proxy": lambda: load(pipeline(topic, postgres.SINK), scale.events),
        "The proxy without a delay": through_proxy(0),
        "20 ms": through_proxy(0.02),
    }
    direct, near, far, *_ = race(with_release(movers, "20 ms"), scale.rounds).values()
    target("rate against the proxy without a delay", far.rate / near.rate, at_least=0.8)
    target("rate against no proxy", far.rate / direct.rate, at_least=0.8)
