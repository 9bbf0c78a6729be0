"""Tables and files as they are: wide, half full, with a hot key or a default, and from CSV."""

import json
import os
import random
import subprocess
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import postgres
import workload
from measure import Cost, Scale, pipeline, race, sql, target, timed, topic_of, verify
from upserts import TABLE as KEYED

UPSERT = postgres.SINK | {"mode": "upsert"}


def lines_of(name: str, records: Iterable[object]) -> Path:
    return workload.cached(
        f"{name}.jsonl", lambda path: path.write_text("".join(json.dumps(r) + "\n" for r in records))
    )


def postgres_cpu_seconds() -> float:
    """Of the server's processes, with those that have ended."""

    def stat(pid: object) -> list[str]:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()

    [(writer,)] = sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
    server = stat(writer)[1]
    # So that the connections which have just closed are counted as ended.
    time.sleep(0.3)
    children = Path(f"/proc/{server}/task/{server}/children").read_text().split()
    return sum(int(ticks) for pid in [server, *children] for ticks in stat(pid)[11:15]) / os.sysconf("SC_CLK_TCK")


def with_postgres(lines: Path, count: int, table: str, sink: object, check: tuple[str, object]) -> Cost:
    """A load whose CPU is Offtake's and PostgreSQL's together. `check` is a query and its answer."""
    command = [*pipeline(topic_of(lines, 1), sink), "--until-end"]
    postgres.fresh_tables(table)
    before = postgres_cpu_seconds()
    cost = timed(command, count)
    spent = postgres_cpu_seconds() - before
    verify("the table", sql(check[0]), [check[1]])
    return replace(cost, cpu_seconds=cost.cpu_seconds + spent)


def wide(scale: Scale) -> None:
    """Upserts that each set the key and three random columns, by the width of the table"""
    count = scale.events // 200

    def load(width: int) -> Cost:
        draw = random.Random(3)
        records = [
            {"id": draw.randrange(count // 2)} | {f"c{column}": 1 for column in draw.sample(range(1, width), 3)}
            for _ in range(count)
        ]
        table = f"events (id int PRIMARY KEY{''.join(f', c{column} int' for column in range(1, width))})"
        cells = {(record["id"], name) for record in records for name in record}
        check = "SELECT count(*) FROM events, json_each(json_strip_nulls(to_json(events)))"
        return with_postgres(
            lines_of(f"partial-{width}-{count}", records), count, table, UPSERT, (check, (len(cells),))
        )

    costs = race({f"{width:,} columns": partial(load, width) for width in (16, 30, 160, 300, 1600)}, scale.rounds)
    for narrow, wider in [("16", "160"), ("30", "300"), ("160", "1,600")]:
        ratio = costs[f"{wider} columns"].cpu_seconds / costs[f"{narrow} columns"].cpu_seconds
        target(f"CPU at {wider} columns against {narrow}, with PostgreSQL's", ratio, at_most=15)


def hot_key(scale: Scale) -> None:
    """One key under `update_when`, beside the same under `version`"""
    count = scale.events // 40
    lines = lines_of(f"hot-{count}", ({"id": 1, "n": number} for number in range(count)))
    load = partial(with_postgres, lines, count, "events (id int PRIMARY KEY, n int)")
    check = ("SELECT n FROM events", (count - 1,))
    movers = {
        "`version`": lambda: load(UPSERT | {"version": "n"}, check),
        "`update_when`": lambda: load(UPSERT | {"update_when": "new.n > old.n"}, check),
    }
    by_version, by_condition = race(movers, scale.rounds).values()
    target("CPU against `version`, with PostgreSQL's", by_condition.cpu_seconds / by_version.cpu_seconds, at_most=3)


def sometimes_timeless(event: workload.Event, draw: random.Random) -> workload.Event:
    return {name: value for name, value in event.items() if name != "ts" or draw.random() < 0.5}


def defaults(scale: Scale) -> None:
    """A field with `default now()` that half of the records lack, beside the plain load"""
    count, table = scale.events // 4, workload.TABLE.replace("timestamptz", "timestamptz DEFAULT now()")
    check = ("SELECT count(ts) FROM events", (count,))

    def load(variant: Callable[[workload.Event, random.Random], workload.Event]) -> Cost:
        return with_postgres(workload.json_lines(count, variant), count, table, postgres.SINK, check)

    movers = {"Plain": partial(load, workload.clean), "Comes and goes": partial(load, sometimes_timeless)}
    plain, varying = race(movers, scale.rounds).values()
    target("rate against the plain load", varying.rate / plain.rate, at_least=0.6)


def duplicates(scale: Scale) -> None:
    """Inserts into a keyed table that has every second row already"""
    count = scale.events // 4
    lines = workload.json_lines(count)
    rows, expected = postgres.exported(lines, "binary"), postgres.expected_digest(lines)

    def load(is_half_full: bool, keys: dict[str, str], letters: int) -> Cost:
        command = [*pipeline(topic_of(lines), postgres.SINK | keys), "--until-end"]
        postgres.fresh_tables(KEYED)
        if is_half_full:
            copy = f"\\copy events FROM '{rows}' WITH (FORMAT binary) WHERE id % 2 = 1"
            subprocess.run(["psql", "-Xq", f"-c{copy}", "-cVACUUM ANALYZE events", "-cCHECKPOINT"], check=True)
        cost = timed(command, count)
        verify("the table", postgres.digest(), expected)
        verify("the dead letters", sql("SELECT count(*) FROM offtake_dead_letters"), [(letters,)])
        return cost

    movers = {
        "No duplicates": partial(load, False, {}, 0),
        "`on_duplicate: skip`": partial(load, True, {"on_duplicate": "skip"}, 0),
        "Dead letters": partial(load, True, {}, count // 2),
    }
    clean, skipping, refusing = race(movers, scale.rounds).values()
    target("rate with `skip`", skipping.rate / clean.rate, at_least=0.4)
    target("rate with dead letters", refusing.rate / clean.rate, at_least=0.2)


def csv_file(scale: Scale) -> None:
    """A CSV file with a header into PostgreSQL, beside psql's \\copy of it"""
    count, lines = scale.events, workload.json_lines(scale.events)

    def make(path: Path) -> None:
        postgres.load_by_postgres(lines)
        export = f"\\copy events TO '{path}' WITH (FORMAT csv, HEADER)"
        subprocess.run(["psql", "-Xq", "-cSET timezone = 'UTC'", f"-c{export}"], check=True)

    file = workload.cached(f"{lines.stem}.headed.csv", make).resolve()
    copy = ["psql", "-Xqc", f"\\copy events FROM '{file}' WITH (FORMAT csv, HEADER)"]
    keys = {"source": {"kind": "file", "path": str(file)}, "format": {"kind": "csv", "header": True}}
    movers = {
        "psql's \\copy": lambda: postgres.load(copy, lines, count, warm=file),
        "Offtake": lambda: postgres.load([*pipeline("", postgres.SINK, **keys), "--until-end"], lines, count, file),
    }
    yardstick, ours = race(movers, scale.rounds).values()
    target("rate against \\copy", ours.rate / yardstick.rate, at_least=0.9)
