import random

import pytest
from kafka import TopicPartition

from streamsel.kafka import ordering
from streamsel.kafka.ordering import TimestampMerger
from streamsel.kafka.records import Record, RecordTable


@pytest.fixture(autouse=True, params=[0, 2**24])
def total_bytes(request, monkeypatch):
    monkeypatch.setattr(ordering, "_TOTAL_BYTES", request.param)


def merge_partitions(times, seed):
    """Deliver each partition's records in slices of random length, as polls would."""
    rng, merger, result = random.Random(seed), TimestampMerger(), []
    remaining = {
        TopicPartition("docs", p): [
            Record("docs", p, *each, None, b"%d" % each[1], b"") for each in enumerate(stamps)
        ]
        for p, stamps in enumerate(times)
    }
    while remaining := {p: records for p, records in remaining.items() if records}:
        partition, size = (
            rng.choice([p for p in remaining if p not in merger.full_partitions]),
            rng.randint(1, 20),
        )
        merger.add_records({partition: RecordTable.from_records(remaining[partition][:size])})
        del remaining[partition][:size]
        ready, last = merger.pop_ready([p for p in remaining if remaining[p]])
        assert last == {("docs", record.partition): record for record in ready}
        result += ready
    assert not merger.buffers
    assert all(record.value == b"%d" % record.timestamp for record in result)
    return result


def test_partitions_are_merged_by_timestamp_and_then_partition():
    for seed in range(50):
        rng = random.Random(seed)
        times = [sorted(rng.choices(range(300), k=rng.randint(0, 100))) for _ in range(4)]
        assert [(r.timestamp, r.partition) for r in merge_partitions(times, seed)] == sorted(
            (time, partition) for partition, stamps in enumerate(times) for time in stamps
        )


def test_unordered_timestamps_keep_offset_order():
    for seed in range(50):
        rng = random.Random(seed)
        result = merge_partitions([rng.choices(range(-1, 50), k=60) for _ in range(3)], seed)
        for partition in range(3):
            assert [r.offset for r in result if r.partition == partition] == list(range(60))


def test_future_dated_record_does_not_stall_partition():
    times = [list(range(1000)), list(range(1000))]
    times[0][5] = 10**15
    for seed in range(20):
        assert (
            max(abs(2 * r.offset - n) for n, r in enumerate(merge_partitions(times, seed))) <= 200
        )
