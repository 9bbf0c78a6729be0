"""The peak memory of what would outgrow `memory: 64MiB` if nothing bounded it."""

import random
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import postgres
import psycopg
import workload
from measure import (
    OFFTAKE,
    WORK,
    Scale,
    fresh_folder,
    peak_mib,
    pipeline,
    running,
    sql,
    target,
    timed,
    topic_of,
    verify,
)

MAX_MIB = 128
NOTES = "events (id bigint, note text)"


def notes(name: str, texts: Iterable[str]) -> Path:
    def make(path: Path) -> None:
        with path.open("w") as out:
            out.writelines(f'{{"id":{number},"note":"{text}"}}\n' for number, text in enumerate(texts))

    return workload.cached(f"{name}.jsonl", make)


def into_tables(topic: str, tables: list[str], rows: int, sink: Mapping[str, object], **rest: object) -> float:
    """The first table is locked at first, so that everything before it fills up."""
    names = [table.split()[0] for table in tables]
    postgres.fresh_tables(tables[0])
    for name, table in list(zip(names, tables, strict=True))[1:]:
        sql(f"DROP TABLE IF EXISTS {name}; CREATE TABLE {table}")
    command = pipeline(topic, sink, **rest)
    with psycopg.connect() as locker:
        locker.execute("LOCK TABLE events IN SHARE MODE")
        unlocking = threading.Timer(5, locker.commit)
        unlocking.start()
        cost = timed([*command, "--until-end"], rows)
        unlocking.join()
    verify("the count of rows", sql(f"SELECT count(*) FROM {names[-1]}"), [(rows,)])
    return cost.peak_mib


def file_sinks(count: int) -> float:
    lines = workload.json_lines(140_000)
    sinks = [{"kind": "file", "path": f"out{number}.txt"} for number in range(count)]
    cost = timed([*pipeline(topic_of(lines), sinks), "--until-end"], 1)
    verify("the size of the last file", (WORK / f"out{count - 1}.txt").stat().st_size, lines.stat().st_size)
    return cost.peak_mib


def turning_compressible(partitions: int) -> float:
    draw, dense, count = random.Random(1), 30_000, 780_000
    lines = notes("turning", (draw.randbytes(1000).hex() if n < dense else "x" * 2000 for n in range(count)))
    return into_tables(topic_of(lines, partitions, "zstd"), [NOTES], count, postgres.SINK)


def large_records() -> float:
    lines = notes("large", ("x" * 100_000 for _ in range(10_000)))
    return into_tables(topic_of(lines, 8, "zstd"), [NOTES], 10_000, postgres.SINK)


def many_outputs() -> float:
    topic, steps = topic_of(workload.json_lines(40_000)), [{"jq": "range(100) as $copy | ."}]
    return into_tables(topic, [workload.TABLE], 4_000_000, postgres.SINK, process=steps)


def many_tables() -> float:
    tables = [workload.TABLE.replace("events", f"events{number or ''}") for number in range(16)]
    sink = {"kind": "postgres", "tables": [{"table": table.split()[0]} for table in tables]}
    return into_tables(topic_of(workload.json_lines(140_000)), tables, 140_000, sink)


def many_columns() -> float:
    columns = {f"c{number}": ".user_id" for number in range(1000)}
    table = f"events ({', '.join(f'{name} bigint' for name in columns)})"
    return into_tables(topic_of(workload.json_lines(40_000)), [table], 40_000, postgres.SINK | {"columns": columns})


def stalled_readers() -> float:
    """Each asks the built-in broker for all that it will send, in batches of 1 MB, and reads nothing."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = spare.getsockname()
    fresh_folder()
    listen = "{}:{}".format(*address)
    header = struct.pack(">hhih", 1, 4, 0, 0)
    fetch = header + struct.pack(">iiiibih1siiqi", -1, 0, 1, 50 << 20, 0, 1, 1, b"t", 1, 0, 0, 50 << 20)
    with running([OFFTAKE, "broker", "--listen", listen, "--data", WORK / "data"]) as pid, ExitStack() as readers:
        time.sleep(1)
        producing = [
            OFFTAKE,
            "produce",
            "t",
            str(workload.json_lines(140_000)),
            "-b",
            listen,
            "-X",
            "compression.type=none",
        ]
        subprocess.run(producing, check=True, capture_output=True)
        sockets = [readers.enter_context(socket.create_connection(address)) for _ in range(500)]
        for reader in sockets:
            reader.sendall(len(fetch).to_bytes(4) + fetch)
        time.sleep(5)
        verify("whether each gets 7 MB", all(int.from_bytes(each.recv(4)) > 7e6 for each in sockets), True)
        return peak_mib(pid)


def memory(_: Scale) -> None:
    """Peak MiB where records multiply or unpack to far more than they seem, and where readers stall"""
    cases: dict[str, Callable[[], float]] = {
        **{f"{count} file sinks": partial(file_sinks, count) for count in (4, 16, 48)},
        "60 MB that do not compress, then 1.5 GB that do": partial(turning_compressible, 1),
        "the same on 500 partitions": partial(turning_compressible, 500),
        "records of 100 kB that compress very well": large_records,
        "jq with 100 outputs for each record": many_outputs,
        "16 tables": many_tables,
        "one field into 1,000 columns": many_columns,
        "the built-in broker with 500 stalled readers": stalled_readers,
    }
    print()
    for name, case in cases.items():
        target(name, case(), at_most=MAX_MIB)
