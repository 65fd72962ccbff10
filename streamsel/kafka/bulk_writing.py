"""Encode record batches with a compiled loop, and queue them in a kafka-python producer.

``KafkaProducer.send`` takes longer for a record than streamsel takes to predict it. So whole
batches are added to the producer's queue: it still compresses, numbers, sends and retries them.
The format is at https://kafka.apache.org/documentation/#recordbatch.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from kafka import KafkaProducer, TopicPartition
from kafka.errors import KafkaTimeoutError
from kafka.partitioner import DefaultPartitioner
from kafka.producer.future import FutureRecordMetadata
from kafka.producer.producer_batch import ProducerBatch
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecordsBuilder

from streamsel._numba.arrays import Array, Ints, as_index, as_int64
from streamsel._numba.compilation import compile_helper, compile_kernel

# The attributes, the header count, and five varints.
_MAX_RECORD_OVERHEAD = 2 + 4 * 5 + 10
_HEADER_SIZE = DefaultRecordBatchBuilder.header_size_in_bytes()
_MURMUR_SEED, _MURMUR_FACTOR, _UINT32_MASK = 0x9747B28C, 0x5BD1E995, 2**32 - 1


class ByteColumn(NamedTuple):
    """Byte strings in one buffer. A size of -1 is a null."""

    data: Array
    starts: Ints
    sizes: Ints

    @classmethod
    def from_items(cls, items: Sequence[bytes]) -> ByteColumn:
        sizes = np.fromiter(map(len, items), np.int64, len(items))
        return cls(np.frombuffer(b"".join(items), np.uint8), sizes.cumsum() - sizes, sizes)

    @classmethod
    def from_nulls(cls, count: int) -> ByteColumn:
        return cls(np.frombuffer(b"", np.uint8), np.zeros(count, np.int64), np.full(count, -1))


@compile_kernel
def _hash_keys(keys: ByteColumn, hashes: Ints) -> None:
    """Compute the MurmurHash2 that Kafka's default partitioner uses."""
    for row in range(len(hashes)):
        position, size = keys.starts[row], keys.sizes[row]
        state = _MURMUR_SEED ^ size
        while size > 0:
            word = 0
            for byte in range(min(size, 4)):
                word |= as_int64(keys.data[position + byte]) << 8 * byte
            if size >= 4:
                word = word * _MURMUR_FACTOR & _UINT32_MASK
                word = (word ^ word >> 24) * _MURMUR_FACTOR
                state = (state * _MURMUR_FACTOR ^ word) & _UINT32_MASK
            else:
                state = (state ^ word) * _MURMUR_FACTOR & _UINT32_MASK
            position, size = position + 4, size - 4
        state = (state ^ state >> 13) * _MURMUR_FACTOR & _UINT32_MASK
        hashes[row] = (state ^ state >> 15) & _UINT32_MASK >> 1


def assign_partitions(keys: ByteColumn, partition_count: int) -> Ints:
    """Return the partition that Kafka's default partitioner gives each key."""
    hashes = np.empty(len(keys.sizes), np.int64)
    _hash_keys(keys, hashes)
    return hashes % partition_count


@compile_helper
def _write_varint(output: Array, position: int, value: int) -> int:
    """Write a zigzag varint, and return the next position."""
    value = value << 1 ^ value >> 63
    while value > 127:
        output[position] = value & 127 | 128
        position, value = position + 1, value >> 7
    output[position] = value
    return position + 1


@compile_helper
def _write_field(output: Array, position: int, column: ByteColumn, row: int) -> int:
    start, size = column.starts[row], column.sizes[row]
    position = _write_varint(output, position, size)
    for index in range(size):
        output[as_index(position + index)] = column.data[as_index(start + index)]
    return position + max(int(size), 0)


@compile_kernel
def _encode_records(
    keys: ByteColumn, values: ByteColumn, time_deltas: Ints, rows: Ints, output: Array
) -> int:
    """Write the records at ``rows``, and return their total size."""
    end = as_int64(0)
    for offset_delta, row in enumerate(rows):
        # The record is written once to measure it, as its size comes first.
        start = stop = end
        for _ in range(2):
            start = _write_varint(output, end, stop - start)
            output[start] = 0  # The attributes.
            stop = _write_varint(output, start + 1, time_deltas[offset_delta])
            stop = _write_varint(output, stop, offset_delta)
            stop = _write_field(output, stop, keys, row)
            stop = _write_field(output, stop, values, row)
            stop = _write_varint(output, stop, as_int64(0))  # The header count.
        end = stop
    return end


def build_batches(
    keys: ByteColumn, values: ByteColumn, timestamps: Ints, rows: Ints, codec: int, max_size: int
) -> Iterator[MemoryRecordsBuilder]:
    """Yield the records at ``rows`` in batches of up to ``max_size`` bytes, or of one record."""
    sizes = keys.sizes[rows].clip(0) + values.sizes[rows] + _MAX_RECORD_OVERHEAD
    offsets, start = np.append(0, sizes.cumsum()), 0
    while start < len(rows):
        stop = int(offsets.searchsorted(offsets[start] + max_size - _HEADER_SIZE, "right")) - 1
        stop = max(stop, start + 1)
        times = timestamps[rows[start:stop]]
        output = np.empty(offsets[stop] - offsets[start], np.uint8)
        size = _encode_records(keys, values, times - times[0], rows[start:stop], output)
        # With a batch size of 0 it is full, so it is sent at once and nothing is appended to it.
        records = MemoryRecordsBuilder(2, codec, batch_size=0)
        builder = records._builder
        builder._buffer += output[:size].data
        builder._first_timestamp, builder._max_timestamp = int(times[0]), int(times.max())
        builder._num_records, builder._last_offset = len(times), len(times) - 1
        records.skip(len(times))
        yield records
        start = stop


class QueuedBatch(ProducerBatch):  # type: ignore[misc]
    """A batch that has one future, and one per record only once the producer splits it."""

    def __init__(self, partition: TopicPartition, records: MemoryRecordsBuilder) -> None:
        super().__init__(partition, records)
        del self._record_futures

    @functools.cached_property
    def _record_futures(self) -> list[FutureRecordMetadata]:
        return list(map(self._create_future, range(self.record_count)))

    def _create_future(self, index: int) -> FutureRecordMetadata:
        return FutureRecordMetadata(self.produce_future, index, None, None, -1, -1, -1)

    def get(self, timeout_seconds: float) -> None:
        """Wait for the acknowledgement, or raise the error, as a record's future does."""
        if self.produce_future.wait(timeout_seconds) and not self.is_done:
            for future in self._record_futures:
                future.get(timeout_seconds)
        elif self.is_done:
            self._create_future(0).get()
        else:
            raise KafkaTimeoutError(f"no acknowledgement within {timeout_seconds:g} s")


def supports_bulk_writing(producer: KafkaProducer) -> bool:
    """Return whether the producer has the default partitioner and the current record format."""
    is_default = type(producer.config["partitioner"]) is DefaultPartitioner
    return is_default and producer._accumulator.config["message_version"] == 2


def queue_records(
    producer: KafkaProducer,
    topic: str,
    keys: ByteColumn,
    values: ByteColumn,
    timestamps: Ints,
    partitions: Ints,
) -> list[QueuedBatch]:
    """Queue records in their order within each partition, as ``producer.send`` does."""
    accumulator: Any = producer._accumulator
    largest_size = int((keys.sizes + values.sizes).max())
    producer._ensure_valid_record_size(_HEADER_SIZE + _MAX_RECORD_OVERHEAD + largest_size)
    codec = accumulator.config["compression_attrs"]
    max_size = min(producer.config["batch_size"], producer.config["max_request_size"])
    order, batches = partitions.argsort(stable=True), []
    for rows in np.split(order, np.flatnonzero(np.diff(partitions[order])) + 1):
        partition = TopicPartition(topic, int(partitions[rows[0]]))
        for records in build_batches(keys, values, timestamps, rows, codec, max_size):
            batches.append(batch := QueuedBatch(partition, records))
            with accumulator._tp_lock(partition):
                accumulator._batches[partition].append(batch)
                accumulator._incomplete.add(batch)
    producer._sender.wakeup()
    return batches
