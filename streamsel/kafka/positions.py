"""How far each partition was counted, and a summary of the records before that."""

import heapq
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from kafka import TopicPartition

from streamsel.kafka.records import PARTITION, TIMESTAMP, Record, RecordTable

_SAMPLE_STRIDE, _SAMPLE_SIZE = 64, 256


class PartitionPosition(NamedTuple):
    """The next offset to count, and the last record counted, which identifies the log."""

    next_offset: int
    last_offset: int = -1
    timestamp: int = -1
    checksum: int = 0

    @classmethod
    def from_record(cls, record: Record) -> PartitionPosition:
        """Return the position just after ``record``."""
        checksum = zlib.crc32(record.value or b"")
        return cls(record.offset + 1, record.offset, record.timestamp, checksum)

    def advance_to(self, offset: int) -> PartitionPosition:
        """Skip offsets that hold no readable record, such as transaction markers."""
        return self._replace(next_offset=max(self.next_offset, offset))


type Positions = dict[TopicPartition, PartitionPosition]


def positions_from_state(rows: Iterable[Sequence[Any]]) -> Positions:
    return {
        TopicPartition(topic, partition): PartitionPosition(*position)
        for topic, partition, *position in rows
    }


class EmptiedTopic(msgspec.Struct):
    """What had been counted of a topic when it was found empty. The field names are stored keys."""

    #: Each row is a topic, a partition, and the fields of a `PartitionPosition`.
    partitions: list[tuple[str, int, int, int, int, int]]
    timestamp_bounds: list[int]


class InputHistory(msgspec.Struct):
    """What identifies the counted records in another log. The field names are stored keys."""

    #: The lowest and the highest record timestamp, or nothing before the first record.
    timestamp_bounds: list[int] = []
    #: For each topic, a sample of records: the timestamp by the checksum of the value.
    samples: dict[str, dict[int, int]] = {}
    topic_ids: dict[str, str] = {}
    #: The recreated topics that have no record yet, and may be refilled with counted ones.
    emptied_topics: dict[str, EmptiedTopic] = {}

    def add_records(self, records: RecordTable) -> None:
        if records:
            self.add_timestamps([int(records.timestamps.min()), int(records.timestamps.max())])
        sample, topics = records[::_SAMPLE_STRIDE], [each.topic for each in records.partitions]
        indices, timestamps = sample.fields[[PARTITION, TIMESTAMP]].tolist()
        for value, index, timestamp in zip(sample.get_values(), indices, timestamps, strict=True):
            if value:
                self.add_sample(topics[index], zlib.crc32(value), timestamp)

    def add_timestamps(self, timestamps: Iterable[int]) -> None:
        if candidates := [*self.timestamp_bounds, *timestamps]:
            self.timestamp_bounds = [min(candidates), max(candidates)]

    def add_sample(self, topic: str, checksum: int, timestamp: int) -> None:
        sample = self.samples.setdefault(topic, {})
        sample[checksum] = timestamp
        if len(sample) > 2 * _SAMPLE_SIZE:  # The lowest checksums are a uniform sample.
            first = next(iter(sample.items()))  # A refill starts with it.
            self.samples[topic] = dict([first, *heapq.nsmallest(_SAMPLE_SIZE, sample.items())])

    def overlaps_timestamps(self, first: int, last: int) -> bool:
        bounds = self.timestamp_bounds
        return bool(bounds) and first <= bounds[1] and bounds[0] <= last
