"""The built-in broker beside Apache Kafka, in one run: python3 bench/broker.py [start|speed|size|partitions ...]

Needs Linux, a release build, Kafka's jars, kcat, and for `size` 11 GB free in the temporary folder.
"""

import os
import re
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from interop.servers import Kafka, Offtake, Server, run

ROUNDS = 3
RECORDS = 3_000_000
MISSED: list[str] = []


def report(what: str, value: float, at_least: float | None = None, at_most: float | None = None) -> None:
    line = f"{what:<66}{value:>12,.{0 if value >= 100 else 2 if value >= 0.1 else 4}f}"
    if at_least is not None or at_most is not None:
        is_met = (at_least or 0) <= value <= (at_most or value)
        line += f"   target {'>=' if at_least else '<='} {at_least or at_most:g}: {'met' if is_met else 'MISSED'}"
        MISSED.extend([] if is_met else [what])
    print(line, flush=True)


def produce(server: Server, topic: str, records: int, record_bytes: int = 200) -> tuple[float, float]:
    """Records per second, and the broker's CPU seconds per million records."""
    options = ["--topic", topic, "--num-records", records, "--record-size", record_bytes, "--throughput", -1]
    before = server.cpu_seconds()
    output = run(server.tool("ProducerPerformance", *options, "--command-property", "acks=all", "batch.size=262144"))
    sent, rate = re.findall(r"(\d+) records sent, ([\d.]+) records/sec", output)[-1]
    if int(sent) != records:
        raise SystemExit(f"only {sent} of {records} records were acknowledged")
    return float(rate), (server.cpu_seconds() - before) / records * 1e6


def fetch(server: Server, topic: str, records: int) -> tuple[float, float]:
    """As `produce`, leaving out the time that joining the group takes."""
    before = server.cpu_seconds()
    output = run(server.tool("ConsumerPerformance", "--topic", topic, "--num-records", records))
    names, values = (line.split(", ") for line in output.splitlines()[-2:])
    result = dict(zip(names, values, strict=True))
    if int(result["data.consumed.in.nMsg"]) < records:
        raise SystemExit(f"not all records were read:\n{output}")
    return float(result["fetch.nMsg.sec"]), (server.cpu_seconds() - before) / records * 1e6


def start(scratch: Path) -> None:
    seconds, memory = {}, {}
    for kind in (Kafka, Offtake):
        samples = []
        for attempt in range(ROUNDS):
            with kind(scratch / f"{kind.__name__}{attempt}") as server:
                time.sleep(2)
                samples.append((server.start_seconds, server.memory_mib()))
        seconds[kind], memory[kind] = map(median, zip(*samples, strict=True))
        report(f"{kind.__name__}: ms to the first metadata answer", seconds[kind] * 1000)
        report(f"{kind.__name__}: idle MiB", memory[kind])
    report("start, times faster than Kafka", seconds[Kafka] / seconds[Offtake], at_least=50)
    report("idle memory, times less than Kafka", memory[Kafka] / memory[Offtake], at_least=20)


def speed(scratch: Path) -> None:
    with Kafka(scratch / "kafka") as kafka, Offtake(scratch / "offtake") as offtake:
        kafka.create_topic("synced", 8, "flush.messages=1")
        kafka.create_topic("unsynced", 8)
        offtake.create_topic("synced", 8)
        # Kafka's code is compiled by the time it is measured.
        produce(kafka, "synced", RECORDS)
        fetch(kafka, "synced", RECORDS)
        contenders = {
            "produce, Offtake": (produce, offtake, "synced"),
            "produce, Kafka with flush.messages=1": (produce, kafka, "synced"),
            "produce, Kafka unsynced": (produce, kafka, "unsynced"),
            "fetch, Offtake": (fetch, offtake, "synced"),
            "fetch, Kafka": (fetch, kafka, "synced"),
        }
        samples: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
        for _ in range(ROUNDS):
            for name, (measure, server, topic) in contenders.items():
                # No run pays for the writes that the last one left in the page cache.
                os.sync()
                samples[name].append(measure(server, topic, RECORDS))
        rate = {name: median(rate for rate, _ in runs) for name, runs in samples.items()}
        cpu = {name: median(cpu for _, cpu in runs) for name, runs in samples.items()}
        for name in contenders:
            report(f"{name}: records/s", rate[name])
            report(f"{name}: broker CPU s per million", cpu[name])
        ours, synced, unsynced, our_fetch, kafka_fetch = contenders
        report("produce rate, against Kafka with flush.messages=1", rate[ours] / rate[synced], at_least=1.5)
        report("produce CPU, against Kafka with flush.messages=1", cpu[ours] / cpu[synced], at_most=0.5)
        report("produce rate, against Kafka unsynced", rate[ours] / rate[unsynced])
        report("fetch rate, against Kafka", rate[our_fetch] / rate[kafka_fetch], at_least=1)
        report("Kafka: peak MiB", kafka.memory_mib("VmHWM"))
        report("Offtake: peak MiB", offtake.memory_mib("VmHWM"), at_most=100)


def size(scratch: Path) -> None:
    with Offtake(scratch / "offtake") as offtake:
        offtake.create_topic("bulk", 8)
        for gigabytes, added in [(1, 1), (10, 9)]:
            produce(offtake, "bulk", added * 20_000, 50_000)
            offtake.kill()
            offtake.start()
            report(f"{gigabytes} GB: ms to restart after kill -9", offtake.start_seconds * 1000)
            seconds = []
            for _ in range(5):
                offtake.stop()
                offtake.start()
                seconds.append(offtake.start_seconds)
            report(f"{gigabytes} GB: ms to restart after a clean stop", median(seconds) * 1000)
            report(f"{gigabytes} GB: MiB after the restart", offtake.memory_mib())


def partitions(scratch: Path) -> None:
    with Offtake(scratch / "offtake", open_files=1024) as offtake:
        offtake.create_topic("wide", 1000)
        kcat = ["kcat", "-b", offtake.address, "-t", "wide", "-q"]
        run([*kcat, "-P", "-K", ":"], "".join(f"{number}:{'v' * 200}\n" for number in range(200_000)))
        peak_mib = offtake.memory_mib("VmHWM")
        offtake.kill()
        offtake.start()
        seen = [line.split() for line in run([*kcat, "-C", "-e", "-f", "%p %k\n"]).splitlines()]
        if sorted(int(key) for _, key in seen) != list(range(200_000)):
            raise SystemExit("the records that were read are not those that were written")
        report("partitions written and read within 1,024 open files", len({p for p, _ in seen}), at_least=1000)
        report("1,000 partitions: ms to restart after kill -9", offtake.start_seconds * 1000)
        report("1,000 partitions: peak MiB", max(peak_mib, offtake.memory_mib("VmHWM")), at_most=100)


def main() -> None:
    parts = {part.__name__: part for part in (start, speed, size, partitions)}
    for name in sys.argv[1:] or parts:
        if name not in parts:
            raise SystemExit(__doc__)
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
    if MISSED:
        raise SystemExit(f"missed: {'; '.join(MISSED)}")


if __name__ == "__main__":
    main()
