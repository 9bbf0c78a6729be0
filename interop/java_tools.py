"""Runs Kafka's Java tools and kcat against the built-in broker: python3 -m interop.java_tools [CHECK...]"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from interop.servers import Offtake, Server, java, run

T = TypeVar("T")

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


def expect(text: str, *parts: str) -> None:
    missing = [part for part in parts if part not in " ".join(text.split())]
    if missing:
        raise SystemExit(f"expected {missing} in:\n{text}")


def expect_same(seen: list[str], expected: list[str]) -> None:
    if seen != expected:
        raise SystemExit(f"expected {len(expected)} lines, {expected[:5]}...; got {len(seen)}, {seen[:5]}...")


def kcat(broker: Server, topic: str, *arguments: str, stdin: str = "") -> list[str]:
    return run(["kcat", "-b", broker.address, "-t", topic, "-q", *arguments], stdin).splitlines()


def console_consume(broker: Server, topic: str, count: int, *arguments: str) -> list[str]:
    options = ["--topic", topic, "--from-beginning", "--max-messages", count, "--timeout-ms", 30000, *arguments]
    return run(broker.tool("consumer.ConsoleConsumer", *options)).splitlines()


def topics_and_configs(broker: Server) -> None:
    broker.create_topic("admin", 2, "retention.ms=60000")
    run(broker.tool("TopicCommand", "--alter", "--topic", "admin", "--partitions", 3))
    expect(
        run(broker.tool("TopicCommand", "--describe", "--topic", "admin")), "PartitionCount: 3", "retention.ms=60000"
    )
    topic = ["--entity-type", "topics", "--entity-name", "admin"]
    run(broker.tool("ConfigCommand", *topic, "--alter", "--add-config", "cleanup.policy=[compact,delete]"))
    expect(run(broker.tool("ConfigCommand", *topic, "--describe")), "cleanup.policy=compact,delete")
    everything = ["--entity-type", "brokers", "--entity-name", "1", "--describe", "--all"]
    expect(run(broker.tool("ConfigCommand", *everything)), "log.cleaner.backoff.ms=100")
    expect(run(broker.tool("LogDirsCommand", "--describe")), '"partition":"admin-2","size":0')
    run(broker.tool("TopicCommand", "--delete", "--topic", "admin"))
    expect_same(run(broker.tool("TopicCommand", "--list", "--exclude-internal")).split(), [])


def console_and_groups(broker: Server) -> None:
    lines = [f"line {number}" for number in range(100)]
    run(broker.tool("ConsoleProducer", "--topic", "console"), "\n".join(lines))
    expect_same(console_consume(broker, "console", 100, "--group", "readers"), lines)
    groups = broker.tool("consumer.group.ConsumerGroupCommand")
    expect(run([*groups, "--list"]), "readers")
    expect(run([*groups, "--describe", "--group", "readers"]), "readers console 0 100 100 0")
    run([*groups, "--reset-offsets", "--group", "readers", "--topic", "console", "--to-offset", "90", "--execute"])
    expect_same(run(["kcat", "-b", broker.address, "-q", "-e", "-G", "readers", "console"]).splitlines(), lines[90:])
    expect(run([*groups, "--delete", "--group", "readers"]), "was successful")


def codecs_through_compaction(broker: Server) -> None:
    """Both clients' batches, in every codec, are rewritten by the cleaner and read by both."""
    broker.create_topic("codecs", 1, "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0")
    survivors = []
    for codec in CODECS:
        java_producer = ["--topic", "codecs", "--compression-codec", codec, "--reader-property", "parse.key=true"]
        kcat_producer = ["kcat", "-b", broker.address, "-P", "-t", "codecs", "-K", "\t", "-z", codec]
        for client, command in [("java", broker.tool("ConsoleProducer", *java_producer)), ("kcat", kcat_producer)]:
            values = [f"{client} {codec} {number} {'x' * 100}" for number in range(20)]
            run(command, "".join(f"{client} {codec} {number % 10}\t{value}\n" for number, value in enumerate(values)))
            survivors += values[10:]
    kcat(broker, "codecs", "-P", "-k", "last", stdin="last\n")
    survivors.append("last")
    deadline = time.monotonic() + 30
    while (
        seen := kcat(broker, "codecs", "-C", "-e", "-X", "check.crcs=true")
    ) != survivors and time.monotonic() < deadline:
        time.sleep(0.2)
    expect_same(seen, survivors)
    expect_same(console_consume(broker, "codecs", len(survivors)), survivors)


def kill_while_running(broker: Server, client: "subprocess.Popen[bytes]", has_begun: Callable[[], bool]) -> None:
    try:
        while not has_begun() and client.poll() is None:
            time.sleep(0.05)
        for _ in range(3):
            if client.poll() is not None:
                raise SystemExit("the client ended before the broker could be killed under it")
            broker.kill()
            broker.start()
            time.sleep(0.5)
        if client.wait(180) != 0:
            raise SystemExit(f"{client.args!r} failed")
    finally:
        client.kill()


def verifiable_through_kills(broker: Server) -> None:
    count = 30_000
    broker.create_topic("verified", 3)
    events = broker.folder / "producer.jsonl"
    command = broker.tool("VerifiableProducer", "--topic", "verified", "--max-messages", count, "--throughput", 6000)
    settings = broker.folder / "producer.properties"
    settings.write_text("retries=2147483647\nenable.idempotence=true\n")
    with events.open("wb") as output:
        producer = subprocess.Popen([*command, "--acks", "-1", "--command-config", settings], stdout=output)
        kill_while_running(broker, producer, lambda: events.stat().st_size > 10_000)
    sent = [json.loads(line) for line in events.read_text().splitlines()]
    acknowledged = [event for event in sent if event["name"] == "producer_send_success"]
    options = ["--topic", "verified", "--group-id", "verifier", "--verbose", "--reset-policy", "earliest"]
    polled = run(broker.tool("VerifiableConsumer", *options, "--max-messages", count)).splitlines()
    received = [event for event in map(json.loads, polled) if event["name"] == "record_data"]
    places = [sorted(f"{e['partition']} {e['offset']} {e['value']}" for e in side) for side in (received, acknowledged)]
    expect_same(*places)
    expect_same(sorted(event["value"] for event in received), sorted(map(str, range(count))))


def copier_through_kills(broker: Server) -> None:
    numbers = [str(number) for number in range(40_000)]
    broker.create_topic("copies", 1)
    kcat(broker, "originals", "-P", stdin="\n".join(numbers))
    command = java(
        "TransactionalMessageCopier",
        *("--broker-list", broker.address, "--input-topic", "originals", "--input-partition", 0),
        *("--output-topic", "copies", "--transactional-id", "copier", "--consumer-group", "copiers"),
        *("--transaction-size", 50, "--enable-random-aborts"),
    )
    progress = broker.folder / "copier.jsonl"
    with progress.open("wb") as output:
        kill_while_running(broker, subprocess.Popen(command, stdout=output), lambda: progress.stat().st_size > 2000)
    expect_same(kcat(broker, "copies", "-C", "-e"), numbers)
    expect_same(console_consume(broker, "copies", len(numbers), "--isolation-level", "read_committed"), numbers)
    if len(kcat(broker, "copies", "-C", "-e", "-X", "isolation.level=read_uncommitted")) <= len(numbers):
        raise SystemExit("the copier aborted nothing")


CHECKS: list[Callable[[Server], None]] = [
    topics_and_configs,
    console_and_groups,
    codecs_through_compaction,
    verifiable_through_kills,
    copier_through_kills,
]


def chosen(checks: list[Callable[[T], None]]) -> list[Callable[[T], None]]:
    """Those that the command line names, or else all."""
    by_name = {check.__name__: check for check in checks}
    for name in sys.argv[1:]:
        if name not in by_name:
            raise SystemExit(f"there is no check {name}; choose from {', '.join(by_name)}")
    return [by_name[name] for name in sys.argv[1:] or by_name]


def main() -> None:
    for check in chosen(CHECKS):
        with (
            tempfile.TemporaryDirectory() as scratch,
            Offtake(Path(scratch) / "broker", "log.cleaner.backoff.ms=100") as broker,
        ):
            check(broker)
        print(f"{check.__name__}: passed", flush=True)


if __name__ == "__main__":
    main()
