"""The rival: a competent loader in Python, with no error handling and no positions. Usage: TOPIC COUNT"""

import operator
import os
import sys
from collections.abc import Iterator

import orjson
import psycopg
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from workload import COLUMNS


def batches(topic: str, count: int) -> Iterator[Iterator[tuple[object, ...]]]:
    settings = {"fetch.queue.backoff.ms": 10, "enable.auto.commit": False, "group.id": "python-loader"}
    consumer = Consumer({"bootstrap.servers": os.environ["KAFKA_BROKERS"], **settings})
    partitions = consumer.list_topics(topic).topics[topic].partitions
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions])
    row = operator.itemgetter(*COLUMNS)
    while count > 0:
        messages = consumer.consume(min(count, 50_000), timeout=1)
        yield (row(orjson.loads(message.value() or b"")) for message in messages)
        count -= len(messages)


def load(topic: str, count: int) -> None:
    with psycopg.connect() as connection:
        for rows in batches(topic, count):
            with connection.cursor().copy("COPY events FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            connection.commit()


if __name__ == "__main__":
    load(sys.argv[1], int(sys.argv[2]))
