"""Calls a user's handler for Offtake. Arguments: the handler's path, this worker's name, and whose rules apply.

Standard input is a socket. All numbers are little-endian, and a field is a 32-bit length, -1 for null, and its bytes.
A request is a field that holds calls. A call is its whole length, the value, the partition, offset and timestamp, the
topic, the key, and the headers' names and values. An answer is a byte for its kind, and a field.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import logging
import os
import socket
import struct
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any

DROPPED, VALUE, REWRITTEN, FAILED = range(4)
LENGTH, CALL, POSITION, ANSWER = (struct.Struct(layout) for layout in ("<i", "<ii", "<iqq", "<Bi"))
FLUSH_SECONDS = 0.02
RECORD = ("topic", "partition", "offset", "timestamp", "key", "headers")


class Response:
    """A handler may read and change its attributes. As in Bruco, a Kafka record has no use for `content_type`."""

    def __init__(self, key: object, data: object, content_type: object = "application/json") -> None:
        self.key, self.data, self.content_type = key, data, content_type

    def __iter__(self) -> Iterator[object]:
        return iter((self.key, self.data))


class Context:
    """Lives as long as the worker. The record's attributes are unpacked only when one of them is used."""

    response = Response

    def __init__(self, worker_name: str) -> None:
        self.__dict__.update(logger=logging, worker_name=worker_name, _call=(b"", 0, 0), _unpacked=False)

    def _unpack(self) -> None:
        request, at, end = self._call
        partition, offset, timestamp = POSITION.unpack_from(request, at)
        at += POSITION.size
        fields: list[Any] = []
        while at < end:
            (length,) = LENGTH.unpack_from(request, at)
            fields.append(None if length < 0 else bytes(request[at + 4 : at + 4 + length]))
            at += 4 + max(length, 0)
        headers = [(fields[at].decode(errors="surrogateescape"), fields[at + 1]) for at in range(2, len(fields), 2)]
        record = (fields[0].decode(), partition, offset, timestamp if timestamp >= 0 else None, fields[1], headers)
        self.__dict__.update({name: record[index] for index, name in enumerate(RECORD)}, _unpacked=True)

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        if name not in RECORD or not self._call[0]:
            raise AttributeError(f"the context has no attribute {name!r}")
        self._unpack()
        return self.__dict__[name]

    def __setattr__(self, name: str, value: object) -> None:
        if name in RECORD and self._call[0] and not self._unpacked:
            self._unpack()
        self.__dict__[name] = value


def as_bytes(value: object) -> bytes | bytearray:
    if isinstance(value, (bytes, bytearray)):
        return value
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), allow_nan=False)
    return text.encode(errors="surrogateescape")


def rewritten(value: object, key: object, headers: Iterable[tuple[object, object]]) -> tuple[int, bytes]:
    fields = (
        None if field is None else as_bytes(field) for field in (value, key, *(x for pair in headers for x in pair))
    )
    return REWRITTEN, b"".join(
        LENGTH.pack(-1) if field is None else LENGTH.pack(len(field)) + field for field in fields
    )


def by_our_rules(result: object, context: Context) -> tuple[int, bytes | bytearray]:
    if result is None:
        return DROPPED, b""
    if isinstance(result, Response):
        context.key, result = result.key, result.data
    if not context._unpacked:
        return VALUE, as_bytes(result)
    headers = context.headers or ()
    return rewritten(result, context.key, headers.items() if isinstance(headers, dict) else headers)


@functools.lru_cache
def warn_once(message: str) -> None:
    logging.getLogger("offtake").warning(message)


def as_bruco_sends(text: str) -> bytes:
    """Bruco's result passes through JSON into Go, which joins a pair of surrogates and replaces a lone one."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        warn_once("the handler has returned a surrogate; as in Bruco, a lone one is sent as U+FFFD")
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace").encode()


def by_brucos_rules(result: object, _: Context) -> tuple[int, bytes | bytearray]:
    key = None
    if isinstance(result, Response):
        key, result = as_bruco_sends(str(result.key)) or None, result.data
    elif result and isinstance(result, str) and type(result) is not str:
        warn_once("the handler has returned a subclass of str; as in Bruco, it is sent in JSON's quotes")
        result = json.dumps(result)
    return rewritten(
        as_bruco_sends(result if isinstance(result, str) else json.dumps(result) if result else ""), key, ()
    )


def failure() -> tuple[int, bytes]:
    kind, error, trace = sys.exc_info()
    # The first frame is this file's.
    lines = traceback.format_exception(kind, error, trace and trace.tb_next)
    # A NUL, which no name of a type can hold, ends the name.
    return FAILED, f"{type(error).__name__}\0{''.join(lines)[-8000:]}".encode(errors="backslashreplace")


def load(path: str, context: Context) -> Callable[[Context, bytearray], object]:
    sys.path.insert(0, os.path.dirname(path))
    name = os.path.splitext(os.path.basename(path))[0]
    spec = importlib.util.spec_from_file_location(name, path)
    if not spec or not spec.loader:
        raise ImportError("the handler's name must end in .py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, "handle_event"):
        raise ImportError("the handler has no function handle_event(context, data)")
    if hasattr(module, "init_context"):
        module.init_context(context)
    handle: Callable[[Context, bytearray], object] = module.handle_event
    return handle


def serve(path: str, name: str, rules: str) -> None:
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    logging.basicConfig(level=logging.INFO, format=f"{name} %(levelname)s %(message)s")
    context = Context(name)
    try:
        handle = load(path, context)
    except Exception:
        kind, data = failure()
        return channel.sendall(ANSWER.pack(kind, len(data)) + data)
    channel.sendall(ANSWER.pack(DROPPED, 0))

    requests, state, now = channel.makefile("rb"), context.__dict__, time.monotonic
    interpret = by_brucos_rules if rules == "bruco" else by_our_rules
    while head := requests.read(4):
        request = bytearray(requests.read(LENGTH.unpack(head)[0]))
        answers: list[bytes | bytearray] = []
        at, size, flush_at = 0, len(request), now() + FLUSH_SECONDS
        while at < size:
            length, value_length = CALL.unpack_from(request, at)
            value_end = at + 8 + value_length
            state["_call"] = (request, value_end, at + length)
            try:
                kind, answer = interpret(handle(context, request[at + 8 : value_end]), context)
            except Exception:
                kind, answer = failure()
            # A copy, since a handler may return one buffer again and again.
            answers.append(ANSWER.pack(kind, len(answer)) + answer)
            if state["_unpacked"]:
                state["_unpacked"] = False
                for attribute in RECORD:
                    del state[attribute]
            at += length
            if at == size or now() > flush_at:
                channel.sendall(b"".join(answers))
                answers, flush_at = [], now() + FLUSH_SECONDS


if __name__ == "__main__":
    try:
        serve(*sys.argv[1:])
    except ConnectionError:
        # Offtake has gone.
        pass
