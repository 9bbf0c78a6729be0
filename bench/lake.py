"""Into Iceberg beside Kafka Connect and Spark, and into Parquet files beside DuckDB."""

import itertools
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.fs
from kafka_connect import TOOLS, connect, has_partitions
from measure import (
    WORK,
    Cost,
    Scale,
    brokers,
    cpu_seconds,
    create_topic,
    fresh_folder,
    peak_mib,
    pipeline,
    race,
    read_into_cache,
    target,
    timed,
    topic_of,
    verify,
    wait_until,
)
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.schema import Schema
from pyiceberg.types import BooleanType, DecimalType, IntegerType, LongType, NestedField, StringType, TimestamptzType
from workload import COLUMNS, json_lines

TYPES = {
    "bigint": LongType(),
    "integer": IntegerType(),
    "timestamptz": TimestamptzType(),
    "text": StringType(),
    "numeric(12,2)": DecimalType(12, 2),
    "boolean": BooleanType(),
}
TABLES = (f"bench.t{os.getpid()}_{number}" for number in itertools.count())


def login() -> list[str]:
    return [os.environ[name] for name in ["S3_URL", "CATALOG_URL", "S3_KEY", "S3_SECRET"]]


def store_properties() -> dict[str, str]:
    store, _, key, secret = login()
    return {"s3.endpoint": store, "s3.access-key-id": key, "s3.secret-access-key": secret, "client.region": "us-east-1"}


@cache
def catalog() -> RestCatalog:
    found = RestCatalog("bench", uri=os.environ["CATALOG_URL"], **store_properties())
    found.create_namespace_if_not_exists("bench")
    return found


def total(table: str, what: str) -> int:
    snapshot = catalog().load_table(table).current_snapshot()
    return int(snapshot.summary[f"total-{what}"] or 0) if snapshot and snapshot.summary else 0


@contextmanager
def engine(name: str) -> Iterator[tuple[Callable[[str], float], int]]:
    """Yields what runs a statement and gives its seconds, and the id of the process that does the work."""
    command = [str(TOOLS / "engines/bin/python"), "interop/engines.py", name, *login()]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as process:

        def run(sql: str) -> float:
            assert process.stdin and process.stdout
            start = time.monotonic()
            print(sql, file=process.stdin, flush=True)
            verify(f"The answer of {name}", "\n" in iter(process.stdout.readline, ""), True)
            return time.monotonic() - start

        run("SELECT 1")
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        yield run, int(children[0]) if children else process.pid


def cost_of(pid: int, events: int, work: Callable[[], float]) -> Cost:
    """Without the start of its process."""
    before = cpu_seconds(pid)
    return Cost(events / work(), cpu_seconds(pid) - before, peak_mib(pid))


def s3_keys() -> dict[str, str]:
    store, _, key, secret = login()
    return {"endpoint": store, "access_key": key, "secret_key": secret}


def offtake(topic: str, events: int, table: str, **keys: object) -> Cost:
    sink = {"kind": "iceberg", "catalog": {"url": os.environ["CATALOG_URL"]}, "table": table, "s3": s3_keys(), **keys}
    return timed([*pipeline(topic, sink), "--until-end"], events)


def spark(topic: str, events: int, table: str) -> Cost:
    fresh_folder()
    with engine("spark") as (run, pid):
        return cost_of(pid, events, lambda: run(f"STREAM {brokers()} {topic} lake.{table} {WORK}"))


def connect_sink(topic: str, events: int, table: str) -> Cost:
    """From when its tasks have their partitions."""
    name = table.replace(".", "-")
    of_catalog = store_properties() | {
        "type": "rest",
        "uri": os.environ["CATALOG_URL"],
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "s3.path-style-access": "true",
    }
    connector = {f"iceberg.catalog.{key}": value for key, value in of_catalog.items()} | {
        "name": name,
        "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
        "tasks.max": "2",
        "topics": topic,
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
        "iceberg.tables": table,
        "iceberg.control.topic": create_topic(f"{name}-control", 1),
        "iceberg.control.commit.interval-ms": "2000",
        "iceberg.kafka.bootstrap.servers": brokers(),
        "iceberg.kafka.auto.offset.reset": "earliest",
    }

    def load() -> float:
        start = time.monotonic()
        wait_until("the table has all rows", lambda: total(table, "records") >= events, every=0.5)
        return time.monotonic() - start

    with connect(f"{TOOLS}/connect/*", "iceberg-connect", connector) as pid:
        wait_until("the sink has partitions", lambda: has_partitions(f"connect-{name}"))
        return cost_of(pid, events, load)


def iceberg(scale: Scale) -> None:
    """A backlog into an Iceberg table, beside its Kafka Connect sink and Spark Structured Streaming"""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    events, sizes = scale.events, {}
    topic = topic_of(json_lines(events))
    fields = [NestedField(id, name, TYPES[kind], required=False) for id, (name, kind) in enumerate(COLUMNS.items(), 1)]

    def into_table(name: str, load: Callable[[str, int, str], Cost], exists: bool) -> Cost:
        table = next(TABLES)
        if exists:
            catalog().create_table(table, Schema(*fields))
        cost = load(topic, events, table)
        ids = catalog().load_table(table).scan(selected_fields=("id",)).to_arrow()["id"]
        verify(name, (len(ids), pc.count_distinct(ids).as_py()), (events, events))
        sizes[name] = total(table, "files-size")
        catalog().purge_table(table)
        return cost

    loads: dict[str, tuple[Callable[[str, int, str], Cost], bool]] = {
        "Offtake": (offtake, True),
        "Offtake, inferring the types": (offtake, False),
        "Offtake, into 2,000 partitions at once": (partial(offtake, partition_by=["bucket(2000, id)"]), False),
        "Kafka Connect": (connect_sink, True),
        "Spark": (spark, True),
    }
    costs = race({name: partial(into_table, name, *load) for name, load in loads.items()}, scale.rounds)
    print(*(f"- {name}: {size / events:.1f} bytes a row" for name, size in sizes.items()), sep="\n")
    peers = ["Kafka Connect", "Spark"]
    target("Rate over the faster peer", costs["Offtake"].rate / max(costs[peer].rate for peer in peers), at_least=4)
    target("Peak MiB", max(cost.peak_mib for name, cost in costs.items() if name not in peers), at_most=192)
    target("Size over the smaller peer's", sizes["Offtake"] / min(sizes[peer] for peer in peers), at_most=1.1)


def parquet(scale: Scale) -> None:
    """A backlog into local Parquet files with zstd, beside DuckDB converting the same JSON from a file"""
    events, lines = scale.events, json_lines(scale.events)
    topic = topic_of(lines)

    def checked(cost: Cost) -> Cost:
        ids = ds.dataset(WORK / "out").to_table(columns=["id"])["id"]
        verify("The files", (len(ids), pc.count_distinct(ids).as_py()), (events, events))
        return cost

    def own(columns: object) -> Cost:
        sink = {"kind": "file", "path": "out", "encoding": "parquet"} | ({"columns": columns} if columns else {})
        return checked(timed([*pipeline(topic, sink), "--until-end"], events))

    def duckdb(options: str) -> Cost:
        fresh_folder()
        (WORK / "out").mkdir()
        read_into_cache(lines)
        source = f"read_json('{lines}', format = 'newline_delimited'{options})"
        with engine("duckdb") as (run, pid):
            copy = f"COPY (FROM {source}) TO '{WORK}/out/events.parquet' (COMPRESSION zstd)"
            return checked(cost_of(pid, events, lambda: run(copy)))

    movers = {
        "Offtake": partial(own, {name: {"type": kind} for name, kind in COLUMNS.items()}),
        "DuckDB": partial(duckdb, f", columns = {COLUMNS}"),
        "Offtake, inferring the types": partial(own, None),
        "DuckDB, inferring the types": partial(duckdb, ""),
    }
    costs = race(movers, scale.rounds)
    for how in ["", ", inferring the types"]:
        target(f"Rate over DuckDB's{how}", costs[f"Offtake{how}"].rate / costs[f"DuckDB{how}"].rate, at_least=0.8)


def large_objects(scale: Scale) -> None:
    """A backlog into objects of up to 512 MiB, without compression, with `memory: 64MiB`"""
    topic, largest = topic_of(json_lines(scale.events)), {}
    url, _, key, secret = login()
    store = pyarrow.fs.S3FileSystem(endpoint_override=url, access_key=key, secret_key=secret, region="us-east-1")

    def load(encoding: str) -> Cost:
        prefix = f"lake/{next(TABLES)}"
        files = {"encoding": encoding, "compression": "none", "roll": {"bytes": "512MiB"}}
        sink = {"kind": "file", "path": f"s3://{prefix}", "s3": s3_keys(), **files}
        cost = timed([*pipeline(topic, sink, memory="64MiB"), "--until-end"], scale.events)
        found = ds.dataset(prefix, filesystem=store, format=encoding.removesuffix("l"))
        verify(f"The {encoding} objects", found.count_rows(), scale.events)
        largest[encoding] = max(it.size for it in store.get_file_info(found.files))
        store.delete_dir(prefix)
        return cost

    costs = race({encoding: partial(load, encoding) for encoding in ["jsonl", "parquet"]}, scale.rounds)
    print(*(f"- The largest {name} object: {size >> 20} MiB" for name, size in largest.items()), sep="\n")
    target("Peak MiB", max(cost.peak_mib for cost in costs.values()), at_most=128)
