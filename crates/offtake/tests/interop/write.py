"""Writes 1,000 orders and a tombstone with confluent-kafka's serializers. Usage: FORMAT BROKERS TOPIC REGISTRY"""

import importlib
import json
import subprocess
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

Fields = dict[str, Any]
Serializer = Callable[[Fields, SerializationContext], bytes | None]

# By default they first ask for the topic's associations. Apicurio has none, and may never answer the request after that.
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}

ADDRESS_PROTO = 'syntax = "proto3"; package shop; message Address { string city = 1; }'
ORDER_PROTO = """syntax = "proto3"; package shop; import "address.proto"; import "google/protobuf/timestamp.proto";
message Key { int64 id = 1; }
message Order { int64 id = 1; string price = 2; google.protobuf.Timestamp at = 3; optional string note = 4;
                bytes blob = 5; Address address = 6; }"""


def record(name: str, **fields: object) -> str:
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "namespace": "shop", "fields": listed})


def avro(registry: SchemaRegistryClient) -> tuple[Serializer, Serializer]:
    registry.register_schema("address", Schema(record("Address", city="string"), "AVRO"))
    order = record(
        "Order",
        id="long",
        price=["null", {"type": "bytes", "logicalType": "decimal", "precision": 16, "scale": 2}],
        at={"type": "long", "logicalType": "timestamp-micros"},
        note=["null", "string"],
        blob="bytes",
        address="shop.Address",
    )
    schema = Schema(order, "AVRO", [SchemaReference("shop.Address", "address", 1)])
    key = record("Key", id="long")
    return AvroSerializer(registry, key, conf=BY_TOPIC), AvroSerializer(registry, schema, conf=BY_TOPIC)


def protobuf(registry: SchemaRegistryClient) -> tuple[Serializer, Serializer]:
    Path("address.proto").write_text(ADDRESS_PROTO)
    Path("order.proto").write_text(ORDER_PROTO)
    compiler = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--python_out=."]
    subprocess.run([*compiler, "address.proto", "order.proto"], check=True)
    sys.path.append(".")
    messages = importlib.import_module("order_pb2")
    keys, orders = (ProtobufSerializer(kind, registry, conf=BY_TOPIC) for kind in (messages.Key, messages.Order))
    return (
        lambda key, context: keys(messages.Key(**key), context),
        lambda order, context: orders(messages.Order(**order | {"price": str(order["price"])}), context),
    )


def json_schema(registry: SchemaRegistryClient) -> tuple[Serializer, Serializer]:
    # Apicurio tells the kind of a schema from its text, and refuses this one without `$schema`.
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Anything", "type": "object"}
    serializer = JSONSerializer(json.dumps(schema), registry, conf=BY_TOPIC)

    def as_text(order: Fields) -> Fields:
        return order | {"price": str(order["price"]), "at": order["at"].isoformat(), "blob": "\\x00ff"}

    return serializer, lambda order, context: serializer(as_text(order), context)


def main(kind: str, brokers: str, topic: str, url: str) -> None:
    formats = {"avro": avro, "protobuf": protobuf, "json-schema": json_schema}
    keys, values = formats[kind](SchemaRegistryClient({"url": url}))
    of_key, of_value = (SerializationContext(topic, field) for field in (MessageField.KEY, MessageField.VALUE))
    producer = Producer({"bootstrap.servers": brokers})
    for number in range(1, 1001):
        order = {
            "id": number,
            "price": (number - 500) * Decimal("0.33"),
            "at": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=number, microseconds=number),
            "note": None if number % 2 else f"é{number}",
            "blob": b"\x00\xff",
            "address": {"city": f"c{number}"},
        }
        producer.produce(topic, values(order, of_value), keys({"id": number}, of_key))
    producer.produce(topic, None, keys({"id": 1000}, of_key))
    if producer.flush(60):
        sys.exit("Kafka does not take the records")


if __name__ == "__main__":
    main(*sys.argv[1:])
