"""Writing to Kafka, and processing on the way, each beside the simplest tool for the job."""

import itertools
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import workload
from measure import (
    OFFTAKE,
    WORK,
    Command,
    Cost,
    Movers,
    Scale,
    brokers,
    create_topic,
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

NUMBERS = itertools.count()
JQ_FILTER = 'select(.kind != "view") | {id, user: .user_id, total: .amount}'


def into_topic(command: Callable[[str], Command], count: int) -> Cost:
    """Times a command that fills a new topic, and checks how many records a reader finds there."""
    topic = create_topic(f"out-{next(NUMBERS)}")
    cost = timed(command(topic), count)
    timed(["kcat", "-Ceq", "-b", brokers(), "-t", topic, *kcat_tuning().split(), "-f", "."], 1, WORK / "dots")
    verify("the count of records", (WORK / "dots").stat().st_size, count)
    return cost


def copier(source: str, **rest: object) -> Callable[[str], Command]:
    return lambda topic: [*pipeline(source, {"kind": "kafka", "topic": topic}, name=topic, **rest), "--until-end"]


def kcat_to(topic: str) -> str:
    return f"kcat -P -b {brokers()} -z lz4 -X enable.idempotence=true -t {topic}"


def copy_movers(scale: Scale) -> Movers:
    count = scale.events // 4
    lines = workload.json_lines(count)
    fresh_folder()

    def pipe(topic: str) -> Command:
        read = f"kcat -Ceq -b {brokers()} -t {topic_of(lines)} {kcat_tuning()}"
        return ["sh", "-c", f"{read} | {kcat_to(topic)}"]

    def java(topic: str) -> Command:
        options = (
            f"--broker-list {brokers()} --input-topic {topic_of(lines, 1)} --input-partition 0 --output-topic {topic}"
        )
        options += f" --transactional-id {topic} --consumer-group {topic} --transaction-size 50000"
        tool = "org.apache.kafka.tools.TransactionalMessageCopier"
        return ["java", "-cp", os.environ["KAFKA_CLASS_PATH"], tool, *options.split()]

    return {
        "Offtake": lambda: into_topic(copier(topic_of(lines)), count),
        "kcat -C into kcat -P": lambda: into_topic(pipe, count),
        "TransactionalMessageCopier": lambda: into_topic(java, count),
    }


def copy(scale: Scale) -> None:
    """Topic to topic, exactly once, beside a kcat pipe and Kafka's transactional copier"""
    ours, piped, kafkas = race(copy_movers(scale), scale.rounds).values()
    target("rate against the kcat pipe", ours.rate / piped.rate, at_least=1)
    target("rate against Kafka's copier", ours.rate / kafkas.rate, at_least=3)


def produce_movers(scale: Scale) -> Movers:
    lines = workload.json_lines(scale.events)
    fresh_folder()

    def from_file(command: Callable[[str], str]) -> Cost:
        read_into_cache(lines)
        return into_topic(lambda topic: command(topic).split(), scale.events)

    return {
        "offtake produce": lambda: from_file(lambda topic: f"{OFFTAKE} produce {topic} {lines} -b {brokers()}"),
        "kcat -P": lambda: from_file(lambda topic: f"{kcat_to(topic)} -l {lines}"),
    }


def produce(scale: Scale) -> None:
    """Lines into a topic, beside kcat"""
    ours, kcat, *_ = race(with_release(produce_movers(scale), "offtake produce"), scale.rounds).values()
    target("rate against kcat -P", ours.rate / kcat.rate, at_least=0.9)


def handler(name: str, body: str) -> list[object]:
    path = workload.cached(
        name, lambda path: path.write_text(f"import time\ndef handle_event(context, data): {body}\n")
    )
    return [{"python": {"path": str(path.resolve())}}]


def python_movers(scale: Scale) -> Movers:
    count = scale.events // 4
    lines = workload.json_lines(count)
    trivial, slow = handler("trivial.py", "return data"), handler("slow.py", "time.sleep(0.005); return data")
    fresh_folder()

    def keyed(count: int, workers: int) -> Cost:
        def make(path: Path) -> None:
            path.write_text("".join(f"{number % 1000}|{number}\n" for number in range(count)))

        source = create_topic(f"keyed-{next(NUMBERS)}", 1)
        timed(["kcat", "-P", "-b", brokers(), "-t", source, "-K|", "-l", workload.cached(f"keyed-{count}", make)], 1)
        return into_topic(copier(source, process=slow, order="key", workers=workers), count)

    loop = [sys.executable, "bench/python_copier.py"]
    return {
        "Offtake, trivial handler": lambda: into_topic(copier(topic_of(lines), process=trivial), count),
        "Python loop": lambda: into_topic(lambda topic: [*loop, topic_of(lines), topic, str(count)], count),
        "5 ms handler, 32 workers": lambda: keyed(100_000, 32),
        "5 ms handler, 1 worker": lambda: keyed(2_000, 1),
    }


def python(scale: Scale) -> None:
    """A trivial Python handler beside a plain Python loop, and a slow one with 32 workers beside one"""
    ours, rival, wide, serial = race(python_movers(scale), scale.rounds).values()
    target("rate against the Python loop", ours.rate / rival.rate, at_least=0.5)
    target("32 workers against one", wide.rate / serial.rate, at_least=25)


def jq_movers(scale: Scale) -> Movers:
    count = scale.events // 4
    lines = workload.json_lines(count)
    kept: list[int] = []

    def counted(command: Command) -> Cost:
        cost = timed(command, count, WORK / "out")
        with (WORK / "out").open("rb") as out:
            kept.append(sum(1 for _ in out))
        verify("the count of outputs", kept[-1], kept[0])
        return cost

    def jaq() -> Cost:
        if not shutil.which("jaq"):
            sys.exit("jaq is not on the PATH. Install it with `cargo install --locked jaq`")
        fresh_folder()
        timed(["split", "-n", f"l/{os.cpu_count()}", lines, WORK / "part-"], 1)
        each = 'for part in "$0"/part-??; do jaq -c "$1" "$part" > "$part.out" & done; wait; cat "$0"/part-??.out'
        return counted(["sh", "-c", each, WORK, JQ_FILTER])

    def offtake() -> Cost:
        return counted([*pipeline(topic_of(lines), {"kind": "stdout"}, process=[{"jq": JQ_FILTER}]), "--until-end"])

    return {"jaq": jaq, "Offtake": offtake}


def jq(scale: Scale) -> None:
    """A jq step that filters and renames, beside a jaq for each core. It needs `jaq` on the PATH"""
    rival, ours = race(jq_movers(scale), scale.rounds).values()
    target("rate against jaq", ours.rate / rival.rate, at_least=0.8)
