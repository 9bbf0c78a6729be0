"""The rival of a Python handler: a plain consume-and-produce loop. Usage: FROM TO COUNT"""

import os
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition


def copy(source: str, destination: str, count: int) -> None:
    cluster = {"bootstrap.servers": os.environ["KAFKA_BROKERS"]}
    consumer = Consumer({**cluster, "group.id": destination, "fetch.queue.backoff.ms": 10})
    producer = Producer({**cluster, "enable.idempotence": True, "compression.codec": "lz4"})
    partitions = consumer.list_topics(source).topics[source].partitions
    consumer.assign([TopicPartition(source, partition, OFFSET_BEGINNING) for partition in partitions])
    while count > 0:
        messages = consumer.consume(min(count, 10_000), timeout=1)
        for message in messages:
            producer.produce(destination, message.value(), message.key())
        producer.poll(0)
        while len(producer) > 50_000:
            producer.poll(0.01)
        count -= len(messages)
    producer.flush()


if __name__ == "__main__":
    copy(sys.argv[1], sys.argv[2], int(sys.argv[3]))
