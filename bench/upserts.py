"""Upserts into PostgreSQL, beside hand-tuned SQL from files and a Python loader."""

import itertools
import random
import subprocess
import sys
from pathlib import Path

import postgres
import workload
from measure import Command, Cost, Movers, Scale, pipeline, race, read_into_cache, sql, target, timed, topic_of, verify

TABLE = workload.TABLE.replace("id bigint", "id bigint PRIMARY KEY", 1)
# Offtake's default.
BATCH = 50_000
ASSIGNMENTS = ", ".join(f"{name} = excluded.{name}" for name in workload.COLUMNS if name != "id")


def half_updates(event: workload.Event, draw: random.Random) -> workload.Event:
    """Every second event changes one of the rows before it."""
    rows, is_update = divmod(int(event["id"]), 2)
    return event | {"id": str(draw.randrange(rows + 1) if is_update else rows)}


def hand_tuned(lines: Path, count: int) -> tuple[Command, list[Path]]:
    """A psql script that takes each batch from a binary file to the table, and those files."""
    folder = workload.CACHE / f"{lines.stem}-batches"
    files = [folder / f"{start}.binary" for start in range(0, count, BATCH)]

    def make(path: Path) -> None:
        folder.mkdir(exist_ok=True)
        postgres.load_by_postgres(lines)
        sql("CREATE INDEX ON events (ts)")
        script = ["SET work_mem = '64MB'; CREATE TEMP TABLE staged (LIKE events) ON COMMIT DELETE ROWS;"]
        for file, start in zip(files, itertools.count(0, BATCH)):
            # Each event is later than the one before, so `ts` gives their order.
            since = workload.FIRST_TIME + start * workload.TIME_STEP
            batch = f"SELECT * FROM events WHERE ts >= '{since}Z' ORDER BY ts LIMIT {BATCH}"
            subprocess.run(["psql", "-Xqc", f"\\copy ({batch}) TO '{file}' WITH (FORMAT binary)"], check=True)
            script += [
                f"BEGIN;\n\\copy staged FROM '{file}' WITH (FORMAT binary)",
                "INSERT INTO events SELECT DISTINCT ON (id) * FROM staged ORDER BY id, ts DESC",
                f"ON CONFLICT (id) DO UPDATE SET {ASSIGNMENTS}; COMMIT;",
            ]
        path.write_text("\n".join(script))

    return ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", workload.cached(f"{lines.stem}.sql", make)], files


def expected_digest(lines: Path) -> str:
    def make(path: Path) -> None:
        postgres.load_by_postgres(lines)
        latest = "(SELECT DISTINCT ON (id) * FROM events ORDER BY id, ts DESC)"
        path.write_text(str(sql(f"SELECT count(*), sum(hash_record_extended(e, 0)) FROM {latest} e")))

    return workload.cached(f"{lines.stem}.latest", make).read_text()


def upserts_movers(scale: Scale) -> Movers:
    count = scale.events // 2
    lines = workload.json_lines(count, half_updates)
    (script, files), expected = hand_tuned(lines, count), expected_digest(lines)

    def load(command: Command) -> Cost:
        postgres.fresh_tables(TABLE)
        read_into_cache(*files)
        cost = timed(command, count)
        verify("the table", postgres.digest(), expected)
        return cost

    # One partition, so that every mover meets the events in the same order.
    sink = postgres.SINK | {"mode": "upsert"}
    return {
        "COPY to staging and a set-based upsert": lambda: load(script),
        "Offtake": lambda: load([*pipeline(topic_of(lines, 1), sink), "--until-end"]),
        "Python loader": lambda: load([sys.executable, "bench/python_upserter.py", topic_of(lines, 1), str(count)]),
    }


def upserts(scale: Scale) -> None:
    """Upserts, half of them updates, beside COPY to staging from files and a Python loader"""
    yardstick, ours, rival = race(upserts_movers(scale), scale.rounds).values()
    target("rate against hand-tuned SQL", ours.rate / yardstick.rate, at_least=0.7)
    target("rate against Python", ours.rate / rival.rate, at_least=3)
