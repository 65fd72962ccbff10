"""A reader fetches ahead of its caller, and loses or repeats no record by that."""

import contextlib

import pytest
from kafka import TopicPartition

from streamsel.kafka.cluster import Cluster
from streamsel.kafka.errors import RetriableKafkaError
from streamsel.kafka.offsets import OffsetTracker
from streamsel.kafka.reader import TopicReader
from tests.support.harness import fill_topic

pytestmark = pytest.mark.kafka


@pytest.mark.parametrize("interruption", [None, "close", "seek", "error"])
def test_prefetched_records_are_read_once(stream, monkeypatch, interruption):
    monkeypatch.setenv("STREAMSEL_THREADS", "2")
    monkeypatch.setattr("streamsel.kafka.reader._MIN_PREFETCH_RECORDS", 1)
    for _ in range(6):  # Each call writes other batches, which take a fetch each.
        fill_topic(stream.address, stream.topic, [{"text": "a"}] * 20, 2)
    cluster = Cluster(stream.address, {"max_poll_records": 1})
    tracker = OffsetTracker(cluster, [stream.topic])
    offsets = {TopicPartition(stream.topic, partition): [] for partition in range(2)}

    def refresh_once():
        del tracker.refresh_offsets
        if interruption == "error":
            raise RetriableKafkaError("unavailable")
        return True

    prefetch_count = 0
    with contextlib.closing(TopicReader(tracker)) as reader:
        while tracker.is_replaying:
            with contextlib.suppress(RetriableKafkaError):
                records, positions = reader.read()
                tracker.positions.update(positions)
                for record in records:
                    offsets[record.topic, record.partition].append(record.offset)
                prefetch_count += reader._prefetched is not None
                if interruption and reader._prefetched and prefetch_count == 1:
                    if interruption == "close":
                        reader.close()
                    else:
                        tracker.refresh_offsets = refresh_once
    assert prefetch_count > 0
    assert offsets == {
        partition: list(range(end)) for partition, end in tracker.end_offsets.items()
    }
