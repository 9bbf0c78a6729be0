"""Kafka to a Greenplum cluster of yours, beside psql's \\copy of the same rows."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
import workload
from measure import Command, Cost, Scale, gpss_job, pipeline, race, target, timed, topic_of, verify
from psycopg.conninfo import conninfo_to_dict, make_conninfo

COLUMNS = {"id": "bigint", "kind": "text", "amount": "numeric(12,2)"}
MAPPING = {name: f"(j->>'{name}')::{kind}" for name, kind in COLUMNS.items()}
DIGEST = "SELECT count(*), sum(hashtext(events::text)::bigint) FROM events"
LOGIN = {"host": "HOST", "port": "PORT", "user": "USER", "password": "PASSWORD", "dbname": "DATABASE"}


def run(url: str, statement: str) -> list[tuple[object, ...]]:
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement.encode())
        return cursor.fetchall() if cursor.description else []


@contextmanager
def own_database(server: str) -> Iterator[str]:
    """Yields its connection string."""
    name = f"offtake_bench_{os.getpid()}"
    run(server, f"CREATE DATABASE {name}")
    try:
        yield make_conninfo(server, dbname=name)
    finally:
        run(server, f"DROP DATABASE {name}")


def rows_file(name: str, count: int, line: Callable[[workload.Event], str]) -> Path:
    def make(path: Path) -> None:
        with path.open("w") as out:
            out.writelines(line(event) + "\n" for event in workload.events(count))

    return workload.cached(f"narrow-{count}.{name}", make)


def greenplum(scale: Scale) -> None:
    """Rows of three columns into the cluster that GREENPLUM_URL names, beside psql's \\copy"""
    server = os.environ.get("GREENPLUM_URL") or sys.exit(
        "set GREENPLUM_URL, as in postgres://gpadmin@localhost/postgres"
    )
    count = scale.events // 4
    csv = rows_file("csv", count, lambda event: ",".join(event[name].strip('"') for name in COLUMNS))
    lines = rows_file("jsonl", count, lambda event: "{" + ",".join(f'"{name}":{event[name]}' for name in COLUMNS) + "}")
    with own_database(server) as url:
        copy = ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-c", f"\\copy events FROM '{csv}' WITH (FORMAT csv)", url]

        def fresh_tables() -> None:
            run(url, "DROP TABLE IF EXISTS events, offtake_positions, offtake_history, offtake_dead_letters")
            columns = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
            run(url, f"CREATE TABLE events ({columns}) DISTRIBUTED BY (id)")

        fresh_tables()
        subprocess.run(copy, check=True)
        expected = run(url, DIGEST)

        def load(command: Command) -> Cost:
            fresh_tables()
            cost = timed(command, count)
            verify("the table", run(url, DIGEST), expected)
            return cost

        def inserts(**settings: object) -> Cost:
            sink = {"kind": "postgres", "url": url, "table": "events"}
            return load([*pipeline(topic_of(lines), sink, **settings), "--until-end"])

        login = {LOGIN[key]: value for key, value in conninfo_to_dict(url).items() if key in LOGIN}
        movers = {
            "psql's \\copy": lambda: load(copy),
            "Offtake, plain inserts": inserts,
            "Offtake, a GPSS job that picks and casts": lambda: load(
                gpss_job(topic_of(lines), "json", MAPPING, **login)
            ),
            "Offtake, plain inserts in large batches": lambda: inserts(batch={"records": 1_000_000}, memory="256MiB"),
        }
        yardstick, plain, job, _ = race(movers, scale.rounds).values()
    target("plain inserts against \\copy", plain.rate / yardstick.rate, at_least=0.8)
    target("the GPSS job against \\copy", job.rate / yardstick.rate, at_least=0.6)
