"""Runs MirrorMaker 2 and Kafka's own tools on Kafka and on the built-in broker: python3 -m interop.beside_kafka"""

import difflib
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from interop.java_tools import chosen, expect, expect_same, kcat
from interop.servers import KAFKA_JARS, Kafka, Offtake, Server, java, run

MIRROR_JARS = KAFKA_JARS.parent / "mirror-maker"
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]

# Ids and times, and the three settings that docs/broker.md says are described differently.
UNCOMPARED = re.compile(
    r"TopicId: \S+|\b1\d{12}\b|Epoch: \d+$"
    r"|^  (flush.messages|file.delete.delay.ms|min.insync.replicas)=.*"
    r"|(flush.messages|file.delete.delay.ms|min.insync.replicas)=\d+,?",
    re.MULTILINE,
)

MIRRORED = {
    "compacted": (3, ["cleanup.policy=compact", "compression.type=lz4", "min.compaction.lag.ms=60000"]),
    "archive": (2, ["compression.type=zstd", "compression.zstd.level=9", "retention.ms=-1", "preallocate=true"]),
    "tuned": (4, ["compression.type=gzip", "segment.index.bytes=1048576", "index.interval.bytes=1024"]),
    "snappy": (1, ["compression.type=snappy", "cleanup.policy=compact,delete", "local.retention.ms=1000"]),
}


def wait_until(what: str, is_so: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 300
    while not is_so():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting until {what}")
        time.sleep(0.5)


def comparable(output: str) -> list[str]:
    """Kafka lists things in the order of its hash maps, so the lines and each one's settings are sorted."""
    lines = [line.split() for line in UNCOMPARED.sub("", output).splitlines()]
    words = [[",".join(sorted(filter(None, word.split(",")))) for word in line] for line in lines]
    return sorted(" ".join(line) for line in words if line)


class Pair:
    def __init__(self, kafka: Server, ours: Server) -> None:
        self.kafka, self.ours = kafka, ours

    def agree(self, tool: str, words: str, ignored: str = "$^") -> str:
        """Runs a tool on both brokers, and returns its output once that is found to be the same."""
        outputs = [
            run(java(tool, "--bootstrap-server", broker.address, *words.split(), options=QUICK_START))
            for broker in (self.kafka, self.ours)
        ]
        theirs, ours = (comparable(re.sub(ignored, "", output, flags=re.MULTILINE)) for output in outputs)
        if theirs != ours:
            difference = difflib.unified_diff(theirs, ours, "Kafka", "built in", lineterm="")
            raise SystemExit("\n".join([f"{tool} {words}", *difference]))
        return outputs[1]


def topics_and_configs(pair: Pair) -> None:
    pair.agree("TopicCommand", "--create --topic tool --partitions 2 --config compression.type=zstd")
    pair.agree("TopicCommand", "--alter --topic tool --partitions 3")
    expect(pair.agree("TopicCommand", "--describe --topic tool"), "PartitionCount: 3", "compression.type=zstd")
    topic = "--entity-type topics --entity-name tool"
    pair.agree("ConfigCommand", f"{topic} --alter --add-config cleanup.policy=[compact,delete],preallocate=true")
    pair.agree("ConfigCommand", f"{topic} --alter --delete-config compression.type,segment.index.bytes")
    expect(pair.agree("ConfigCommand", f"{topic} --describe"), "cleanup.policy=compact,delete")
    expect(pair.agree("ConfigCommand", f"{topic} --describe --all"), "remote.storage.enable=false")
    pair.agree("ConfigCommand", "--entity-type users --describe")
    expect(pair.agree("GetOffsetShell", "--topic tool --time earliest-local"), "tool:2:0")
    expect(pair.agree("LeaderElectionCommand", "--election-type preferred --topic tool --partition 0"), "already")
    expect(pair.agree("reassign.ReassignPartitionsCommand", "--list"), "No partition reassignments")
    others = r"^Feature: (?!(group|transaction|metadata).version).*"
    expect(pair.agree("FeatureCommand", "describe", ignored=others), "group.version")
    pair.agree("TopicCommand", "--delete --topic tool")
    pair.agree("TopicCommand", "--list --topic tool")


def hold_transaction(broker: Server, name: str) -> "subprocess.Popen[bytes]":
    """Leaves a transaction open in partition 0 of the topic `name`, ahead of one plain record."""
    broker.create_topic(name, 1)
    command = ["kcat", "-b", broker.address, "-P", "-t", name, "-X", f"transactional.id={name}"]
    producer = subprocess.Popen([*command, "-X", "transaction.timeout.ms=600000"], stdin=subprocess.PIPE, bufsize=0)
    assert producer.stdin
    # kcat reads whole blocks, so an unfinished line pushes the first through.
    producer.stdin.write(b"inside\n" + b"x" * 4096)
    uncommitted = ["-C", "-e", "-X", "isolation.level=read_uncommitted"]
    wait_until("the transaction has a record", lambda: kcat(broker, name, *uncommitted) == ["inside"])
    kcat(broker, name, "-P", stdin="behind\n")
    return producer


def transactions(pair: Pair) -> None:
    brokers = (pair.kafka, pair.ours)
    producers = [hold_transaction(broker, name) for name in ("terminated", "aborted") for broker in brokers]
    try:
        expect(pair.agree("TransactionsCommand", "list"), "aborted 1 1 Ongoing")
        describe, duration = "describe --transactional-id terminated", r"(?<=\d{13})\s+\d+"
        expect(pair.agree("TransactionsCommand", describe, ignored=duration), "Ongoing 600000", "terminated-0")
        expect(pair.agree("TransactionsCommand", "describe-producers --topic aborted --partition 0"), "1 0 -1 0")
        pair.agree("TransactionsCommand", "find-hanging --broker-id 1 --max-transaction-timeout 0")
        pair.agree("TransactionsCommand", "forceTerminateTransaction --transactionalId terminated")
        expect(pair.agree("TransactionsCommand", describe), "Empty")
        pair.agree("TransactionsCommand", "abort --topic aborted --partition 0 --start-offset 0")
        for broker in brokers:
            expect_same([*kcat(broker, "terminated", "-C", "-e"), *kcat(broker, "aborted", "-C", "-e")], ["behind"] * 2)
    finally:
        for producer in producers:
            producer.kill()


def records(broker: Server, topic: str) -> list[str]:
    return sorted(kcat(broker, topic, "-C", "-e", "-Z", "-X", "check.crcs=true", "-f", "%p %o %T %k %h %s\n"))


def mirror_maker(pair: Pair) -> None:
    if not any(MIRROR_JARS.glob("*.jar")):
        raise SystemExit(f"MirrorMaker's jars are not in {MIRROR_JARS}; run scripts/interop")
    for topic, (partitions, settings) in MIRRORED.items():
        pair.kafka.create_topic(topic, partitions, *settings)
        lines = "".join(f"key {number % 700}\t{f'value {number}' if number % 50 else ''}\n" for number in range(1000))
        kcat(pair.kafka, topic, "-P", "-K", "\t", "-Z", "-z", "lz4", "-H", "origin=kafka", stdin=lines)
    own_topics = ["", "checkpoints.topic.", "heartbeats.topic.", "offset-syncs.topic."]
    own_topics += ["offset.storage.", "status.storage.", "config.storage."]
    properties = [
        "clusters=kafka,ours",
        f"kafka.bootstrap.servers={pair.kafka.address}",
        f"ours.bootstrap.servers={pair.ours.address}",
        "kafka->ours.enabled=true",
        f"kafka->ours.topics={','.join(MIRRORED)}",
        "ours->kafka.emit.heartbeats.enabled=false",
        "replication.policy.class=org.apache.kafka.connect.mirror.IdentityReplicationPolicy",
        "sync.topic.configs.interval.seconds=2",
        *(f"{prefix}replication.factor=1" for prefix in own_topics),
    ]
    file, log = pair.ours.folder / "mirror.properties", pair.ours.folder / "mirror.log"
    file.write_text("\n".join(properties))
    options = [*QUICK_START, "-Xmx512m"]
    with log.open("wb") as output:
        command = java("org.apache.kafka.connect.mirror.MirrorMaker", file, options=options, jars=MIRROR_JARS)
        mirror = subprocess.Popen(command, stdout=output, stderr=output)

    def is_copied() -> bool:
        if mirror.poll() is not None or " ERROR " in log.read_text():
            raise SystemExit(f"MirrorMaker failed:\n{log.read_text()[-4000:]}")
        listed = run(["kcat", "-b", pair.ours.address, "-L"])
        return all(f'"{topic}"' in listed and len(records(pair.ours, topic)) == 1000 for topic in MIRRORED)

    try:
        wait_until("every record is copied", is_copied)
        describe = ["--entity-type", "topics", "--entity-name", "compacted", "--describe"]
        run(pair.kafka.tool("ConfigCommand", *describe[:-1], "--alter", "--add-config", "compression.lz4.level=3"))
        wait_until("a change is copied", lambda: "lz4.level=3" in run(pair.ours.tool("ConfigCommand", *describe)))
        is_copied()
    finally:
        mirror.kill()
        mirror.wait()
    for topic in MIRRORED:
        expect_same(records(pair.ours, topic), records(pair.kafka, topic))
    described = pair.agree("TopicCommand", f"--describe --topic {'|'.join(MIRRORED)}")
    expect(described, *(setting for _, settings in MIRRORED.values() for setting in settings))


CHECKS: list[Callable[[Pair], None]] = [topics_and_configs, transactions, mirror_maker]


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        Kafka(Path(scratch) / "kafka") as kafka,
        Offtake(Path(scratch) / "ours") as ours,
    ):
        for check in chosen(CHECKS):
            check(Pair(kafka, ours))
            print(f"{check.__name__}: passed", flush=True)


if __name__ == "__main__":
    main()
