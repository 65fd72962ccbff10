import contextlib
import random
import time

import numpy as np
import pytest
from kafka.partitioner import DefaultPartitioner, murmur2
from kafka.record.memory_records import MemoryRecordsBuilder

from streamsel.kafka.bulk_writing import ByteColumn, assign_partitions, build_batches
from streamsel.kafka.cluster import Cluster
from streamsel.kafka.errors import FatalKafkaError
from streamsel.kafka.sender import Sender
from streamsel.kafka.topics import get_offset_ranges, list_partitions, read_range


def generate_items(count, seed=0):
    """Return byte strings whose sizes cross the limits of one-byte and two-byte varints."""
    rng = random.Random(seed)
    return [rng.randbytes(rng.choice([rng.randrange(70), 8185, 8192])) for _ in range(count)]


def test_partitions_equal_default_partitioner():
    keys = generate_items(300)
    expected = [(murmur2(key) & 0x7FFFFFFF) % 1009 for key in keys]
    assert assign_partitions(ByteColumn.from_items(keys), 1009).tolist() == expected


@pytest.mark.parametrize("max_size", [1, 20_000, 2**22])
@pytest.mark.parametrize("has_keys", [False, True])
def test_batches_equal_library_batches(max_size, has_keys):
    keys, values = generate_items(300, 1) if has_keys else [None] * 300, generate_items(300, 2)
    key_column = ByteColumn.from_items(keys) if has_keys else ByteColumn.from_nulls(300)
    rng = np.random.default_rng(0)
    timestamps, rows = rng.integers(2**41, size=300), rng.permutation(300)[:250]
    remaining_rows = rows.tolist()
    for batch in build_batches(
        key_column, ByteColumn.from_items(values), timestamps, rows, 0, max_size
    ):
        expected = MemoryRecordsBuilder(2, 0, 2**30)
        for _ in range(batch.next_offset()):
            row = remaining_rows.pop(0)
            expected.append(int(timestamps[row]), keys[row], values[row])
        batch.close()
        expected.close()
        assert batch.buffer() == expected.buffer()
        assert len(batch.buffer()) <= max_size or batch.next_offset() == 1
    assert not remaining_rows


def send_and_read(stream, values, keys=None, **options):
    """Return the topic's records, merged by timestamp."""
    with contextlib.closing(Sender(Cluster(stream.address, options))) as sender:
        timestamps = time.time_ns() // 10**6 + np.arange(len(values)) // 7
        sender.send_values(stream.topic, values, keys, timestamps)
    with stream.cluster.open_admin() as admin, stream.cluster.open_consumer() as consumer:
        ranges = get_offset_ranges(consumer, list_partitions(admin, [stream.topic]))
        batches = [batch for item in ranges.items() for batch in read_range(consumer, *item)]
    return sorted((record for batch in batches for record in batch), key=lambda r: r.timestamp)


@pytest.mark.kafka
def test_records_without_keys_keep_their_order(stream):
    stream.create_topic(partitions=3)
    records = send_and_read(stream, values := generate_items(500))
    assert [record.value for record in records] == values
    assert {(record.partition, record.key) for record in records} == {(i, None) for i in range(3)}


@pytest.mark.kafka
def test_custom_partitioner(stream):
    class LastPartitioner(DefaultPartitioner):
        def partition(self, *_):
            return 2

    stream.create_topic(partitions=3)
    keys = [b"%d" % number for number in range(20)]
    records = send_and_read(stream, keys, keys, partitioner=LastPartitioner())
    assert [(record.partition, record.key) for record in records] == [(2, key) for key in keys]


@pytest.mark.kafka
def test_batches_over_topic_limit_are_split(real_broker, stream):
    topic = {"num_partitions": 1, "replication_factor": 1}
    with stream.cluster.open_admin() as admin:
        admin.create_topics({stream.topic: topic | {"configs": {"max.message.bytes": "20000"}}})
    values = generate_items(100)
    assert [record.value for record in send_and_read(stream, values)] == values
    for size in (30_000, 2**21):
        with pytest.raises(FatalKafkaError, match="MessageSizeTooLarge"):
            send_and_read(stream, [b"a", random.Random(0).randbytes(size)])
