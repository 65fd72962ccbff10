"""Unpack record batches with a compiled loop.

kafka-python takes longer to unpack a record than streamsel takes to decode and count it. So each
segment of a batch is passed through it as one opaque record: it still checks the CRC, drops
aborted transactions and tracks the position.
The format is at https://kafka.apache.org/documentation/#recordbatch.
"""

import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from kafka import KafkaConsumer, TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError, UnsupportedCodecError
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch

from streamsel._numba.arrays import Array, Ints
from streamsel._numba.compilation import compile_kernel
from streamsel.kafka.decompression import BatchSegment, iter_segments
from streamsel.kafka.records import (
    DISCARDED,
    END,
    FIELD_COUNT,
    KEY_END,
    KEY_SIZE,
    OFFSET,
    TIMESTAMP,
    Record,
    RecordTable,
    read_varint,
)
from streamsel.text.tokens import PADDING

#: A poll ends once it has decompressed this much.
POLL_BYTES = 2**23
_MIN_RECORD_BYTES = 7
# What kafka-python raises on a malformed header, control batch or legacy message.
_PARSING_ERRORS = (
    AssertionError, IndexError, OSError, OverflowError, RuntimeError, ValueError, struct.error,
    UnsupportedCodecError,
)  # fmt: skip


@compile_kernel
def _locate_fields(data: Array, fields: Ints) -> bool:
    """Fill in the fields of a `RecordTable`, with offsets and timestamps as deltas."""
    position = 0
    for record in range(fields.shape[1]):
        size, position = read_varint(data, position)
        if not 0 < size <= len(data) - position:
            return False
        end = position + size
        fields[TIMESTAMP, record], position = read_varint(data, position + 1)
        fields[OFFSET, record], position = read_varint(data, position)
        for part in range(2):  # The key, and then the value.
            size, position = read_varint(data, position)
            if size >= end - position or position >= end:
                return False
            position += max(size, 0)
            fields[KEY_END + part, record], fields[KEY_SIZE + part, record] = (
                position,
                max(size, -1),
            )
        fields[END, record] = position = end
    return position == len(data)


class _OpaqueSegment(msgspec.Struct, gc=False):
    batch: DefaultRecordBatch
    segment: BatchSegment

    def __len__(self) -> int:
        return len(self.segment.data)


class _OpaqueBatch(DefaultRecordBatch):  # type: ignore[misc]
    """A batch that iterates as one record per segment, whose value is the segment."""

    __slots__ = ()

    def __iter__(self) -> Iterator[DefaultRecord]:
        for segment in iter_segments(self):
            offset, value = (
                self.base_offset + segment.last_offset_delta,
                _OpaqueSegment(self, segment),
            )
            yield DefaultRecord(len(value), offset, self.max_timestamp, 0, None, value, [])


def _unpack_segments(
    partition: TopicPartition, items: Sequence[_OpaqueSegment], start: int
) -> RecordTable:
    data = b"".join([*(item.segment.data for item in items), PADDING])
    content = np.frombuffer(data, np.uint8)[: -len(PADDING)]
    batches, counts = [item.batch for item in items], [i.segment.record_count for i in items]
    is_plausible = min(counts) >= 0 and sum(counts) * _MIN_RECORD_BYTES <= len(content)
    fields = np.zeros((FIELD_COUNT, sum(counts) if is_plausible else 0), np.int64)
    if not is_plausible or not _locate_fields(content, fields):
        raise CorruptRecordError("the records do not match their sizes or count")
    fields[OFFSET] += np.repeat([batch.base_offset for batch in batches], counts)
    # With LogAppendTime, every record has the batch's timestamp.
    fields[TIMESTAMP] *= np.repeat([not batch.timestamp_type for batch in batches], counts)
    times = [b.max_timestamp if b.timestamp_type else b.first_timestamp for b in batches]
    fields[TIMESTAMP] += np.repeat(times, counts)
    fields[DISCARDED, np.cumsum(counts) - 1] = [item.segment.discarded_bytes for item in items]
    table = RecordTable(data, fields, [partition])
    is_requested = table.offsets >= start
    return table if is_requested[0] else table.select_rows(np.flatnonzero(is_requested))


class _OpaqueBatchReader:
    def __init__(self, records: Any) -> None:
        self._records = records

    def next_batch(self) -> Any:
        batch = self._records.next_batch()
        if type(batch) is DefaultRecordBatch:
            if batch.magic != 2 or (batch.is_control_batch and batch.compression_type):
                raise CorruptRecordError("unknown magic byte, or a compressed control batch")
            if not batch.is_control_batch:
                batch.__class__ = _OpaqueBatch
        return batch


class FastRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    """Replaces its base class in a consumer, whose polls then return whole batches."""

    def __init__(self, fetch_offset: int, tp: TopicPartition, records: Any, **options: Any) -> None:
        super().__init__(fetch_offset, tp, _OpaqueBatchReader(records), **options)
        #: The uncompressed size and the number of the records that `take` last returned.
        self.taken_bytes = self.taken_count = 0

    def take(self, n: int) -> list[RecordTable]:
        start = self.next_fetch_offset
        try:
            return self._take_records(n)
        except (CorruptRecordError, *_PARSING_ERRORS) as error:
            self.drain()
            topic, partition = self.topic_partition
            raise CorruptRecordError(
                f"partition {partition} of {topic!r}, from offset {start}: {error}"
            ) from None

    def _take_records(self, max_count: int) -> list[RecordTable]:
        items, self.taken_bytes = [], 0
        while (
            max_count > 0 and self.taken_bytes < POLL_BYTES and self and (item := super().take(1))
        ):
            items += item
            value = item[0].value
            max_count -= value.segment.record_count if type(value) is _OpaqueSegment else 1
            self.taken_bytes += len(value or b"")
        tables = []
        topic, partition = self.topic_partition
        for is_opaque, group in itertools.groupby(items, lambda i: type(i.value) is _OpaqueSegment):
            if is_opaque:
                segments = [item.value for item in group]
                tables.append(_unpack_segments(self.topic_partition, segments, self.fetch_offset))
            else:  # Records in the formats from before Kafka 0.11 are already unpacked.
                records = (
                    Record(topic, partition, r.offset, r.timestamp or -1, r.key, r.value, b"")
                    for r in group
                )
                tables.append(RecordTable.from_records(records))
        self.taken_count = sum(map(len, tables))
        return [table for table in tables if table]

    def _contains_abort_marker(self, batch: DefaultRecordBatch) -> bool:
        # Compaction can empty a control batch, on which the base class raises.
        return bool(batch.records_count and super()._contains_abort_marker(batch))


def install_fast_records(consumer: KafkaConsumer) -> None:
    """Make a consumer's polls return a `RecordTable` per partition, about `POLL_BYTES` in all."""
    fetcher, max_count = consumer._fetcher, consumer.config["max_poll_records"]
    append_tables, get_tables = fetcher._append, fetcher.fetched_records

    def append_and_charge(drained: Any, part: FastRecords, *arguments: Any) -> int:
        # The fetcher budgets a poll in records, so bytes are converted to that unit.
        part.taken_bytes = part.taken_count = 0
        append_tables(drained, part, *arguments)
        return max(part.taken_count, int(part.taken_bytes * max_count // POLL_BYTES))

    def get_joined_tables(*arguments: Any, **options: Any) -> tuple[dict[Any, RecordTable], bool]:
        drained, has_more = get_tables(*arguments, **options)
        if drained and not has_more:
            # After a poll that had to wait, kafka-python would not fetch until the next poll.
            fetcher.send_fetches()
        return {p: RecordTable.concatenate_tables(each) for p, each in drained.items()}, has_more

    fetcher.PartitionRecords = FastRecords
    fetcher._append, fetcher.fetched_records = append_and_charge, get_joined_tables
