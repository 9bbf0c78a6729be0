"""Kafka to rolled files and to SQLite, each beside the simplest tool for the job."""

import sqlite3
import zlib
from collections.abc import Iterable
from contextlib import closing
from functools import cache
from pathlib import Path

import postgres
import workload
from measure import (
    WORK,
    Cost,
    Movers,
    Scale,
    brokers,
    fresh_folder,
    kcat_tuning,
    pipeline,
    race,
    read_into_cache,
    target,
    timed,
    topic_of,
    verify,
    with_release,
)


def digest(files: Iterable[Path]) -> int:
    """Of the lines, in any order."""
    total = 0
    for path in files:
        with path.open("rb") as lines:
            total += sum(map(zlib.crc32, lines))
    return total


@cache
def expected_digest(lines: Path) -> int:
    return digest([lines])


def files_movers(scale: Scale) -> Movers:
    count, lines = scale.events, workload.json_lines(scale.events)

    def kcat() -> Cost:
        fresh_folder()
        tuning = [*kcat_tuning().split(), "-e"]
        cost = timed(["kcat", "-C", "-q", "-b", brokers(), "-t", topic_of(lines), *tuning], count, WORK / "out")
        verify("kcat's output", digest([WORK / "out"]), expected_digest(lines))
        return cost

    def offtake(count: int) -> Cost:
        lines = workload.json_lines(count)
        cost = timed([*pipeline(topic_of(lines), {"kind": "file", "path": "out", "roll": True}), "--until-end"], count)
        verify("the files", digest((WORK / "out").glob("*.txt")), expected_digest(lines))
        return cost

    def disk() -> Cost:
        fresh_folder()
        read_into_cache(lines)
        return timed(["dd", f"if={lines}", f"of={WORK}/out", "bs=1M", "conv=fdatasync"], count)

    return {
        "kcat -C": kcat,
        "Offtake": lambda: offtake(count),
        "Offtake, a quarter": lambda: offtake(count // 4),
        "dd of the same bytes, synced": disk,
    }


def files(scale: Scale) -> None:
    """A backlog into rolled files, beside kcat redirected to a file"""
    rival, ours, quarter, *_ = race(with_release(files_movers(scale), "Offtake"), scale.rounds).values()
    target("rate against kcat", ours.rate / rival.rate, at_least=2)
    memory_targets(ours, quarter)


def memory_targets(full: Cost, quarter: Cost) -> None:
    target("peak MiB", full.peak_mib, at_most=128)
    target("peak against a quarter of the backlog", full.peak_mib / quarter.peak_mib, at_most=1.25)


def sqlite_movers(scale: Scale) -> Movers:
    database = WORK / "events.db"
    totals = "SELECT count(*), sum(id), sum(user_id), sum(round(amount * 100)), sum(length(note)) FROM events"
    expected: dict[int, object] = {}

    def load(command: list[str], count: int) -> Cost:
        with closing(sqlite3.connect(database)) as connection:
            connection.execute(f"CREATE TABLE {workload.TABLE}")
            cost = timed(command, count)
            found = connection.execute(totals).fetchone()
        verify("the count of rows", found[0], count)
        verify("the table", found, expected.setdefault(count, found))
        return cost

    def shell() -> Cost:
        csv = postgres.exported(workload.json_lines(scale.events), "csv")
        fresh_folder()
        read_into_cache(csv)
        return load(["sqlite3", str(database), f".import --csv {csv} events"], scale.events)

    def offtake(count: int) -> Cost:
        sink = {"kind": "sqlite", "path": str(database), "table": "events"}
        return load([*pipeline(topic_of(workload.json_lines(count)), sink), "--until-end"], count)

    return {
        "sqlite3 .import": shell,
        "Offtake": lambda: offtake(scale.events),
        "Offtake, a quarter": lambda: offtake(scale.events // 4),
    }


def sqlite(scale: Scale) -> None:
    """A backlog into SQLite, beside the sqlite3 shell's import of the same rows from CSV"""
    rival, ours, quarter = race(sqlite_movers(scale), scale.rounds).values()
    target("rate against the shell", ours.rate / rival.rate, at_least=1)
    memory_targets(ours, quarter)
