"""The built-in broker and Apache Kafka as processes on loopback, and Kafka's Java tools."""

import os
import resource
import socket
import struct
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parent.parent
OFFTAKE = Path(os.environ.get("OFFTAKE_BIN", ROOT / "target/release/offtake"))
KAFKA_JARS = Path(os.environ.get("OFFTAKE_KAFKA_JARS", ROOT / "target/tools/kafka"))

# Metadata version 1, asking for no topics.
METADATA_REQUEST = struct.pack(">ihhihi", 14, 3, 1, 0, -1, 0)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def java(main_class: str, *arguments: object, options: Sequence[str] = (), jars: Path = KAFKA_JARS) -> list[str]:
    """The command for one of Kafka's classes. A name without `kafka.` in it is one of its tools."""
    if not any(KAFKA_JARS.glob("kafka-tools-*.jar")):
        raise SystemExit(f"Kafka's jars are not in {KAFKA_JARS}; run scripts/setup, or set OFFTAKE_KAFKA_JARS")
    if "kafka." not in main_class:
        main_class = f"org.apache.kafka.tools.{main_class}"
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
    return ["java", quiet, *options, "-cp", f"{jars}/*", main_class, *map(str, arguments)]


def run(command: Sequence[str], stdin: str = "", timeout: float = 300) -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout


class Server:
    """A broker that can be stopped, killed and started again on the same folder and port."""

    def __init__(self, folder: Path, open_files: int | None = None) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.open_files = open_files
        self.command: list[str] = []
        self.process: subprocess.Popen[bytes]
        self.start_seconds = 0.0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Returns at the first answer to a metadata request."""
        log = self.folder / "log.txt"
        started = time.perf_counter()
        with log.open("ab") as output:
            self.process = subprocess.Popen(self.command, stdout=output, stderr=output)
        if self.open_files:
            resource.prlimit(self.process.pid, resource.RLIMIT_NOFILE, (self.open_files, self.open_files))
        while not self._answers():
            if self.process.poll() is not None or time.perf_counter() - started > 120:
                self.kill()
                raise SystemExit(f"{self.command[0]} did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.001)
        self.start_seconds = time.perf_counter() - started

    def _answers(self) -> bool:
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
                connection.sendall(METADATA_REQUEST)
                return bool(connection.recv(4))
        except OSError:
            return False

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait(120)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def tool(self, main_class: str, *arguments: object) -> list[str]:
        return java(main_class, "--bootstrap-server", self.address, *arguments)

    def create_topic(self, name: str, partitions: int, *settings: str) -> None:
        configs = [word for setting in settings for word in ("--config", setting)]
        run(self.tool("TopicCommand", "--create", "--topic", name, "--partitions", partitions, *configs))

    def memory_mib(self, field: str = "VmRSS") -> float:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Offtake(Server):
    def __init__(self, folder: Path, *settings: str, open_files: int | None = None) -> None:
        if not OFFTAKE.exists():
            raise SystemExit(f"{OFFTAKE} is missing; run `cargo build --release`, or set OFFTAKE_BIN")
        super().__init__(folder, open_files)
        self.command = [str(OFFTAKE), "broker", "--data", str(folder / "data"), "--listen", self.address]
        self.command += [word for setting in settings for word in ("--set", setting)]


class Kafka(Server):
    def __init__(self, folder: Path, *settings: str) -> None:
        super().__init__(folder)
        controller = f"127.0.0.1:{free_port()}"
        properties = folder / "server.properties"
        lines = [
            "process.roles=broker,controller",
            "node.id=1",
            f"controller.quorum.voters=1@{controller}",
            f"listeners=PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.listener.names=CONTROLLER",
            f"log.dirs={folder / 'data'}",
            "offsets.topic.replication.factor=1",
            "offsets.topic.num.partitions=1",
            "transaction.state.log.replication.factor=1",
            "transaction.state.log.min.isr=1",
            "transaction.state.log.num.partitions=1",
            "group.initial.rebalance.delay.ms=0",
        ]
        properties.write_text("\n".join([*lines, *settings]))
        run(java("kafka.tools.StorageTool", "format", "-t", "offtake-benchmark-id-A", "-c", properties))
        # The heap that Kafka's own start script sets.
        self.command = java("kafka.Kafka", properties, options=["-Xms1G", "-Xmx1G", "-XX:+UseG1GC"])
