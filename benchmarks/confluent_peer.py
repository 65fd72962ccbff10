"""A peer of `consume`: confluent-kafka feeds Polars, which counts terms by class.

    python benchmarks/confluent_peer.py ADDRESS TOPIC PARTITIONS DOCUMENTS

It neither scores, saves, publishes nor tests for drift.
"""

import sys

import polars as pl
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition


def main():
    address, topic, partition_count, remaining = *sys.argv[1:3], *map(int, sys.argv[3:])
    # By default, a full queue pauses fetching for a second.
    options = {"group.id": "peer", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": address, **options})
    consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(partition_count)])
    terms = pl.col("text").str.to_lowercase().str.extract_all(r"\w+").list.unique()
    parts = []
    while remaining:
        messages = consumer.consume(min(50_000, remaining), 1)
        if not messages:
            continue
        remaining -= len(messages)
        frame = pl.read_ndjson(b"\n".join([message.value() for message in messages])).lazy()
        counts = frame.select("label", term=terms).explode("term").group_by("term", "label").len()
        parts.append(counts.collect(engine="streaming"))
    print(pl.concat(parts).group_by("term", "label").sum().height)


if __name__ == "__main__":
    main()
