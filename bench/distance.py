"""A TCP proxy that makes a server on loopback seem far away."""

import queue
import socket
import threading
import time
from contextlib import suppress

HOST = "127.0.0.1"
CHUNK_BYTES = 256 << 10
# Stands in for TCP's window.
CHUNKS_IN_FLIGHT = 64


def carry(source: socket.socket, sink: socket.socket, delay: float, swap: tuple[bytes, bytes] | None) -> None:
    line: queue.Queue[tuple[float, bytes]] = queue.Queue(CHUNKS_IN_FLIGHT)

    def receive() -> None:
        with suppress(OSError):
            while chunk := source.recv(CHUNK_BYTES):
                line.put((time.monotonic() + delay, chunk.replace(*swap) if swap and len(chunk) < 4096 else chunk))
        line.put((0, b""))

    def deliver() -> None:
        with suppress(OSError):
            for due, chunk in iter(line.get, (0, b"")):
                if (wait := due - time.monotonic()) > 0:
                    time.sleep(wait)
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for work in (receive, deliver):
        threading.Thread(target=work, daemon=True).start()


def far_port(port: int, round_trip: float) -> int:
    """A port that leads to `port`, for as long as this process lives."""
    listener = socket.create_server((HOST, 0))
    own: int = listener.getsockname()[1]
    # Kafka names its address in its metadata, and clients would go straight there.
    swap = (HOST.encode() + port.to_bytes(4), HOST.encode() + own.to_bytes(4))

    def serve() -> None:
        while True:
            client, server = listener.accept()[0], socket.create_connection((HOST, port))
            carry(client, server, round_trip / 2, None)
            carry(server, client, round_trip / 2, swap)

    threading.Thread(target=serve, daemon=True).start()
    return own
