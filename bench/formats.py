"""The standard events as CSV and as Avro, beside the same as JSON."""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import postgres
import workload
from confluent_kafka import Producer
from measure import Cost, Movers, Scale, brokers, create_topic, in_cache, pipeline, race, records_in, target, verify

AVRO_TYPES = {
    "id": "long",
    "ts": {"type": "long", "logicalType": "timestamp-micros"},
    "user_id": "long",
    "kind": "string",
    "country": "string",
    "amount": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    "quantity": "int",
    "paid": "boolean",
    "url": "string",
    "note": ["null", "string"],
}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def as_json(line: bytes) -> bytes:
    return line.rstrip()


def as_csv(line: bytes) -> bytes:
    *plain, note = json.loads(line, parse_float=str).values()
    return ",".join([*map(str, plain), "" if note is None else '"' + note.replace('"', '""') + '"']).encode()


def long(number: int) -> bytes:
    """Of a number that is not negative."""
    bits, out = number << 1, bytearray()
    while bits > 0x7F:
        out.append(bits & 0x7F | 0x80)
        bits >>= 7
    return bytes([*out, bits])


def sized(data: bytes) -> bytes:
    return long(len(data)) + data


def as_avro(line: bytes) -> bytes:
    event = json.loads(line, parse_float=str)
    micros = (datetime.fromisoformat(event["ts"]) - EPOCH) // timedelta(microseconds=1)
    fields = [
        *map(long, [event["id"], micros, event["user_id"]]),
        *map(sized, [event["kind"].encode(), event["country"].encode()]),
        sized(int(event["amount"].replace(".", "")).to_bytes(3)),
        long(event["quantity"]),
        bytes([event["paid"]]),
        sized(event["url"].encode()),
        long(0) if event["note"] is None else long(1) + sized(event["note"].encode()),
    ]
    return b"".join(fields)


@cache
def topic_in(encode: Callable[[bytes], bytes], lines: Path) -> str:
    topic = create_topic(f"{lines.stem}-{encode.__name__}")
    settings = {"compression.type": "lz4", "linger.ms": 100, "queue.buffering.max.messages": 0}
    producer = Producer({"bootstrap.servers": brokers(), **settings})
    with lines.open("rb") as events:
        for count, line in enumerate(events, 1):
            producer.produce(topic, encode(line))
            # The producer holds each record until it is asked for its report, and refuses more past 1 GiB.
            if count % 100_000 == 0:
                producer.flush()
    producer.flush()
    verify(f"the count of records in {topic}", records_in(topic, 8), count)
    return topic


def formats_movers(scale: Scale) -> Movers:
    count, lines = scale.events, workload.json_lines(scale.events)
    fields = [{"name": name, "type": kind} for name, kind in AVRO_TYPES.items()]
    schema = json.dumps({"type": "record", "name": "Event", "fields": fields})
    schema_file = workload.cached("event.avsc", lambda path: path.write_text(schema)).resolve()

    def load(encode: Callable[[bytes], bytes], reading: object) -> Cost:
        command = pipeline(in_cache(topic_in(encode, lines)), postgres.SINK, format=reading)
        return postgres.load([*command, "--until-end"], lines, count)

    return {
        "JSON": lambda: load(as_json, "json"),
        "CSV": lambda: load(as_csv, "csv"),
        "Avro": lambda: load(as_avro, {"kind": "avro", "schema": str(schema_file)}),
    }


def formats(scale: Scale) -> None:
    """Inserts from CSV and from Avro, beside those from JSON"""
    from_json, from_csv, from_avro = race(formats_movers(scale), scale.rounds).values()
    target("CSV against JSON", from_csv.rate / from_json.rate, at_least=0.8)
    target("Avro against JSON", from_avro.rate / from_json.rate, at_least=1.1)
