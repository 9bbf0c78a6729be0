"""Timing processes, comparing them within one run, and the servers that `with-servers` provides."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import psycopg
from confluent_kafka import Consumer, KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic, TopicPartition

OFFTAKE = str(Path("target/release/offtake").resolve())
# On the project's own disk, since the system's temporary folder may be memory.
WORK = Path("target/bench/work").resolve()

RELEASE = "The earlier build"

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Scale:
    events: int
    rounds: int


@dataclass(frozen=True)
class Cost:
    rate: float
    cpu_seconds: float
    peak_mib: float


Movers = Mapping[str, Callable[[], Cost]]
# What `timed` runs where a command names OFFTAKE.
BUILD = ContextVar("BUILD", default=OFFTAKE)


def brokers() -> str:
    return os.environ["KAFKA_BROKERS"]


def sql(statements: str) -> list[tuple[object, ...]]:
    with psycopg.connect(autocommit=True) as connection:
        cursor = connection.execute(statements.encode())
        return cursor.fetchall() if cursor.description else []


def wait_until(what: str, is_so: Callable[[], bool], every: float = 0.1) -> None:
    deadline = time.monotonic() + 1800
    while not is_so():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until {what}")
        time.sleep(every)


def create_topic(name: str, partitions: int = 8) -> str:
    admin = AdminClient({"bootstrap.servers": brokers()})
    admin.create_topics([NewTopic(name, partitions)])[name].result()
    # kcat has been seen to lose a record without a word when it wrote to partitions that were still being made.
    wait_until(f"each partition of {name} has a leader", partial(has_leaders, name, partitions))
    return name


def has_leaders(topic: str, partitions: int) -> bool:
    try:
        records_in(topic, partitions)
    except KafkaException:
        return False
    return True


def topic_of(lines: Path, partitions: int = 8, codec: str = "lz4") -> str:
    """A topic that holds the lines of a file, with its log in the page cache."""
    return in_cache(fill_topic(lines, partitions, codec))


def in_cache(topic: str) -> str:
    read_into_cache(*Path(os.environ["KAFKA_DATA"]).glob(f"{topic}-*/*.log"))
    return topic


@cache
def fill_topic(lines: Path, partitions: int, codec: str) -> str:
    topic = create_topic(f"{lines.stem}-{partitions}", partitions)
    options = ["-z", codec, "-X", "enable.idempotence=true"]
    subprocess.run(["kcat", "-P", "-b", brokers(), "-t", topic, *options, "-l", lines], check=True)
    # So that a record which never reached Kafka is not put down to a mover.
    with lines.open("rb") as file:
        verify(f"the count of records in {topic}", records_in(topic, partitions), sum(1 for _ in file))
    return topic


def records_in(topic: str, partitions: int) -> int:
    consumer = Consumer({"bootstrap.servers": brokers(), "group.id": "counter"})
    return sum(consumer.get_watermark_offsets(TopicPartition(topic, number))[1] for number in range(partitions))


@cache
def kcat_tuning() -> str:
    """Left to its defaults, kcat would idle for a second whenever its queue is full."""
    properties = subprocess.run(["kcat", "-X", "list"], capture_output=True, text=True, check=False).stdout
    shorter_pause = "-X fetch.queue.backoff.ms=10"
    longer_queue = "-X queued.min.messages=10000000 -X queued.max.messages.kbytes=2000000"
    return f"-X fetch.wait.max.ms=10 {shorter_pause if 'fetch.queue.backoff.ms' in properties else longer_queue}"


def fresh_folder() -> None:
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir(parents=True)


def pipeline(topic: str, sink: object, **rest: object) -> list[str]:
    """The command that runs a pipeline from an empty folder, with defaults for all that is not given."""
    fresh_folder()
    source = {"kind": "kafka", "brokers": brokers(), "topics": [topic]}
    sinks = {"sinks" if isinstance(sink, list) else "sink": sink}
    (WORK / "pipeline.yaml").write_text(json.dumps({"name": "bench", "source": source, **sinks, **rest}))
    return [OFFTAKE, "run", str(WORK / "pipeline.yaml")]


def gpss_job(topic: str, json_type: str, mapping: Mapping[str, str], **login: object) -> Command:
    """The command that runs a GPSS job into `events` from an empty folder. The mapping knows each record as `j`."""
    fresh_folder()
    source = {"BROKERS": brokers(), "TOPIC": topic}
    value = {"FORMAT": "json", "COLUMNS": [{"NAME": "j", "TYPE": json_type}]}
    kafka = {"INPUT": {"SOURCE": source, "VALUE": value}, "OUTPUT": {"TABLE": "events", "MAPPING": mapping}}
    (WORK / "job.yaml").write_text(json.dumps({**login, "VERSION": 2, "KAFKA": kafka}))
    return [OFFTAKE, "run", WORK / "job.yaml", "--quit-at-eof"]


def read_into_cache(*paths: Path) -> None:
    """So that no mover waits for the disk to give it its input."""
    subprocess.run(["cat", *paths], stdout=subprocess.DEVNULL, check=True)


def timed(command: Command, records: int, stdout: Path = Path(os.devnull)) -> Cost:
    """From process start to exit. The CPU is that of the process and its children, not of the servers."""
    os.sync()
    with stdout.open("wb") as out, tempfile.TemporaryFile() as log, tempfile.NamedTemporaryFile("r") as usage:
        # A child of this process would start out with this one's peak memory.
        measured = [
            "time",
            "-f",
            "%U %S %M",
            "-o",
            usage.name,
            *(BUILD.get() if part == OFFTAKE else part for part in command),
        ]
        start = time.monotonic()
        code = subprocess.call(measured, stdout=out, stderr=log)
        seconds = time.monotonic() - start
        if code != 0:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()}")
        user, system, peak_kib = map(float, usage.read().split())
    return Cost(records / seconds, user + system, peak_kib / 1024)


@contextmanager
def running(command: Command) -> Iterator[int]:
    """Yields the process id."""
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.pid
        finally:
            process.terminate()


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def with_build(path: str, mover: Callable[[], Cost]) -> Cost:
    context = copy_context()
    context.run(BUILD.set, path)
    return context.run(mover)


def with_release(movers: Movers, name: str) -> Movers:
    """Adds the mover `name` once more, with the earlier build, if OFFTAKE_BASELINE names one."""
    baseline = os.environ.get("OFFTAKE_BASELINE")
    return {**movers, RELEASE: partial(with_build, baseline, movers[name])} if baseline else movers


def verify(what: str, found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"{what} is wrong: {found} instead of {expected}")


def race(movers: Movers, rounds: int) -> dict[str, Cost]:
    """Runs the movers by turns, and prints and returns the medians of each."""
    names, runs = deque(movers), []
    for _ in range(rounds):
        runs.append({name: movers[name]() for name in names})
        # Otherwise one mover would always meet what another leaves behind, such as a cold cache.
        names.rotate(-1)
    print("\n| Mover | Records/s | Range | CPU s | Peak MiB |\n|---|--:|--:|--:|--:|")
    medians = {}
    for name in movers:
        rates = [run[name].rate for run in runs]
        cost = medians[name] = Cost(
            statistics.median(rates),
            statistics.median(run[name].cpu_seconds for run in runs),
            statistics.median(run[name].peak_mib for run in runs),
        )
        spread = f"{min(rates):,.0f}-{max(rates):,.0f}"
        print(f"| {name} | {cost.rate:,.0f} | {spread} | {cost.cpu_seconds:.2f} | {cost.peak_mib:.0f} |")
    print()
    return medians


def target(what: str, value: float, *, at_least: float | None = None, at_most: float | None = None) -> None:
    is_met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    goal = f"at least {at_least:.3g}" if at_least is not None else f"at most {at_most:.3g}"
    print(f"- {what}: {value:.2f} ({goal}: {'met' if is_met else 'MISSED'})")
