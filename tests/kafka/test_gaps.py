"""Where reading continues in a log that is not the one that was counted."""

import pytest
from kafka import TopicPartition

from streamsel.kafka.gaps import find_resume_positions
from streamsel.kafka.positions import InputHistory, PartitionPosition
from streamsel.kafka.records import Record, RecordTable

COUNTED = [(n, n) for n in range(1000)]
RESENT = [(n, 5000 + n) for n in range(1000)]
NEW = [(n, 9000 + n) for n in range(1000, 1300)]


def build_logs(rows, partition_count=2):
    """Distribute (number, timestamp) rows over the partitions."""
    return {
        TopicPartition("docs", partition): [
            Record("docs", partition, offset, timestamp, None, b"%d" % number, b"")
            for offset, (number, timestamp) in enumerate(rows[partition::partition_count])
        ]
        for partition in range(partition_count)
    }


def list_unread_numbers(logs):
    history, counted = InputHistory(), build_logs(COUNTED)
    for records in counted.values():
        history.add_records(RecordTable.from_records(records))
    positions = {p: PartitionPosition.from_record(records[-1]) for p, records in counted.items()}
    ranges = {partition: range(len(records)) for partition, records in logs.items()}
    if (found := find_resume_positions(logs, ranges, positions, history)) is None:
        return None
    return sorted(int(r.value) for p, log in logs.items() for r in log[found[p].next_offset :])


@pytest.mark.parametrize(
    ("rows", "partition_count"),
    [
        pytest.param(NEW, 2, id="only new records"),
        pytest.param(RESENT + NEW, 2, id="sent again"),
        pytest.param(COUNTED[:600] + NEW, 2, id="truncated"),
        pytest.param(COUNTED[400:] + NEW, 2, id="mirrored with other offsets"),
        pytest.param(COUNTED + NEW, 3, id="mirrored with other partitions"),
    ],
)
def test_exactly_the_new_records_are_read(rows, partition_count):
    assert list_unread_numbers(build_logs(rows, partition_count)) == [n for n, _ in NEW]


def test_same_records_in_other_partitions_are_not_read():
    assert list_unread_numbers(build_logs(RESENT, 3)) == []


@pytest.mark.parametrize("rows", [RESENT[:600], RESENT[400:] + NEW, NEW + RESENT])
def test_ambiguous_log_is_refused(rows):
    assert list_unread_numbers(build_logs(rows)) is None


def test_sample_keeps_first_record():
    history = InputHistory()
    for checksum in range(2000, 0, -1):
        history.add_sample("docs", checksum, 0)
    assert 2000 in history.samples["docs"]
    assert len(history.samples["docs"]) <= 512
