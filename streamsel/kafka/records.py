"""Fetched records: one as an object, and many as spans of a buffer."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import overload

import msgspec
import numpy as np
from kafka import TopicPartition
from kafka.record.util import decode_varint

from streamsel._numba.arrays import Array, Floats, Ints
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel.formats.byte_arrays import ByteArray, wrap_bytes
from streamsel.text.tokens import PADDING, copy_span

#: The rows of `RecordTable.fields`. A null has the size -1, and the headers follow the value.
KEY_END, VALUE_END, END, KEY_SIZE, VALUE_SIZE, OFFSET, TIMESTAMP, PARTITION, DISCARDED = range(9)
FIELD_COUNT = 9


class Record(msgspec.Struct, gc=False):
    """The fields of kafka-python's ``ConsumerRecord`` that streamsel reads."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    packed_headers: bytes
    #: The size of a record that was too large to read. Its key and value are then ``None``.
    discarded_bytes: int = 0

    @property
    def headers(self) -> list[tuple[str, bytes | None]]:
        """The headers, up to the first that is malformed."""
        data, parts = self.packed_headers, []
        if len(data) <= 1:  # Only a count of 0.
            return []
        with contextlib.suppress(IndexError, ValueError):
            count, position = decode_varint(data, 0)
            for _ in range(2 * count):
                size, position = decode_varint(data, position)
                parts.append(None if size < 0 else data[position : position + size])
                position += max(size, 0)
        names = [(name or b"").decode(errors="replace") for name in parts[::2]]
        return list(zip(names, parts[1::2], strict=False))


class RecordTable(Sequence[Record]):
    """Records with no Python object each, until they are indexed or iterated.

    ``fields`` has a column per record, with positions in ``data`` and an index of ``partitions``.
    ``data`` ends with `PADDING`.
    """

    def __init__(self, data: bytes, fields: Ints, partitions: Sequence[TopicPartition]) -> None:
        self.data, self.fields, self.partitions = data, fields, partitions

    @classmethod
    def from_records(cls, records: Iterable[Record]) -> RecordTable:
        """Pack ``records``, unless they are a table already."""
        if isinstance(records, RecordTable):
            return records
        data, columns = bytearray(), []
        indices: dict[TopicPartition, int] = {}
        for record in records:
            ends = []
            for part in (record.key, record.value, record.packed_headers):
                data += part or b""
                ends.append(len(data))
            sizes = [-1 if part is None else len(part) for part in (record.key, record.value)]
            index = indices.setdefault(TopicPartition(record.topic, record.partition), len(indices))
            position = record.offset, record.timestamp, index
            columns.append([*ends, *sizes, *position, record.discarded_bytes])
        fields = np.array(columns, np.int64).reshape(-1, FIELD_COUNT).T.copy()
        return cls(bytes(data + PADDING), fields, list(indices))

    @classmethod
    def concatenate_tables(cls, tables: Sequence[RecordTable]) -> RecordTable:
        """Join tables. Of several, only the bytes between their records are retained."""
        tables = [table for table in tables if table]
        if len(tables) < 2:
            return tables[0] if tables else NO_RECORDS
        partitions = dict.fromkeys(each for table in tables for each in table.partitions)
        indices = {partition: index for index, partition in enumerate(partitions)}
        fields = np.concatenate([table.fields for table in tables], axis=1)
        parts, size, stop = [], 0, 0
        for table in tables:
            own_fields = fields[:, stop : (stop := stop + len(table))]
            first = int((own_fields[KEY_END] - own_fields[KEY_SIZE].clip(0)).min())
            parts.append(memoryview(table.data)[first : own_fields[END].max()])
            own_fields[KEY_END : END + 1] += size - first
            new_indices = np.array([indices[partition] for partition in table.partitions])
            own_fields[PARTITION] = new_indices[own_fields[PARTITION]]
            size += len(parts[-1])
        return cls(b"".join([*parts, PADDING]), fields, list(partitions))

    @property
    def offsets(self) -> Array:
        return self.fields[OFFSET]  # type: ignore[no-any-return]

    @property
    def timestamps(self) -> Array:
        """The timestamps in milliseconds, which are negative where there is none."""
        return self.fields[TIMESTAMP]  # type: ignore[no-any-return]

    @property
    def value_sizes(self) -> Array:
        return self.fields[VALUE_SIZE]  # type: ignore[no-any-return]

    @property
    def has_keys(self) -> bool:
        return bool((self.fields[KEY_SIZE] > 0).any())

    def __len__(self) -> int:
        return len(self.offsets)

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> RecordTable: ...
    def __getitem__(self, index: int | slice) -> Record | RecordTable:
        if isinstance(index, slice):
            return RecordTable(self.data, self.fields[:, index], self.partitions)
        return next(self._iter_records([self.fields[:, index].tolist()]))

    def __iter__(self) -> Iterator[Record]:
        return self._iter_records(zip(*self.fields.tolist(), strict=True))

    def _iter_records(self, columns: Iterable[Sequence[int]]) -> Iterator[Record]:
        data = self.data
        topics, numbers = [p.topic for p in self.partitions], [p.partition for p in self.partitions]
        for key_end, value_end, end, key_size, size, offset, time, index, discarded in columns:
            key = data[key_end - key_size : key_end] if key_size >= 0 else None
            value = data[value_end - size : value_end] if size >= 0 else None
            headers = data[value_end:end]
            yield Record(
                topics[index], numbers[index], offset, time, key, value, headers, discarded
            )

    def select_rows(self, rows: Ints) -> RecordTable:
        """Return the records at ``rows``, which share this table's buffer."""
        return RecordTable(self.data, self.fields.take(rows, axis=1), self.partitions)

    def drop_rows(self, rows: Collection[int]) -> RecordTable:
        return self.select_rows(np.delete(np.arange(len(self)), list(rows))) if rows else self

    def find_rows(self, selection: RecordTable) -> Ints:
        """Return the rows of records that were selected from this table."""
        if selection is self:
            return np.arange(len(self))
        keys, selected_keys = (
            table.offsets * len(self.partitions) + table.fields[PARTITION]
            for table in (self, selection)
        )
        order = keys.argsort(kind="stable")
        rows: Ints = order[keys.searchsorted(selected_keys, sorter=order)]
        return rows

    def count_bytes(self) -> int:
        """Return the size of the keys, values and headers."""
        fields = self.fields
        return int((fields[END] - fields[KEY_END] + fields[KEY_SIZE].clip(0)).sum())

    def flag_topic(self, topic: str | None, partition: int | None = None) -> Array:
        """Return a mask of the records of a topic, or of one of its partitions."""
        matches = [p.topic == topic and partition in (None, p.partition) for p in self.partitions]
        return np.array(matches, np.bool_)[self.fields[PARTITION]]  # type: ignore[no-any-return]

    def flag_tombstones(self) -> Array:
        """Return a mask of the records that were written with a null value."""
        return (self.value_sizes < 0) & (self.fields[DISCARDED] == 0)  # type: ignore[no-any-return]

    def find_bounds(self) -> dict[TopicPartition, tuple[Record, Record]]:
        """Return the first and the last record of each partition."""
        indices, rows = self.fields[PARTITION], np.arange(len(self))
        first, last = np.full((2, len(self.partitions)), [[len(self)], [-1]])
        np.minimum.at(first, indices, rows)
        np.maximum.at(last, indices, rows)
        return {
            self.partitions[index]: (self[first[index]], self[last[index]])
            for index in np.flatnonzero(last >= 0).tolist()
        }

    def select_headers(self, name: str) -> list[list[tuple[str, bytes | None]]] | None:
        """Return each record's headers, but only that of `get_header_values`; or ``None``."""
        ends, sizes = self._find_header(name)
        if not (sizes >= 0).any():
            return None
        return [[(name, value)] for value in self._get_parts(ends, sizes)]

    def get_times(self) -> Floats:
        """Return the timestamps in seconds, with NaN where there is none."""
        return np.where(self.timestamps >= 0, self.timestamps / 1000, np.nan)

    def get_keys(self) -> list[bytes | None]:
        return self._get_parts(self.fields[KEY_END], self.fields[KEY_SIZE])

    def get_values(self) -> list[bytes | None]:
        return self._get_parts(self.fields[VALUE_END], self.value_sizes)

    def get_header_values(self, name: str) -> list[bytes | None]:
        """Return the value of each record's last header of this name."""
        return self._get_parts(*self._find_header(name))

    def copy_keys(self) -> ByteArray:
        return self._copy_parts(self.fields[KEY_END], self.fields[KEY_SIZE])

    def copy_values(self) -> ByteArray:
        return self._copy_parts(self.fields[VALUE_END], self.value_sizes)

    def copy_header_values(self, name: str) -> ByteArray:
        return self._copy_parts(*self._find_header(name))

    def split_values(self, size: int) -> tuple[ByteArray, RecordTable]:
        """Return the first ``size`` bytes of each value, and the records without those bytes."""
        fields, sizes = self.fields.copy(), self.value_sizes.clip(0, size)
        fields[VALUE_SIZE] -= sizes
        prefixes = self._copy_parts(fields[VALUE_END] - fields[VALUE_SIZE].clip(0), sizes)
        return prefixes, RecordTable(self.data, fields, self.partitions)

    def join_values(self) -> tuple[Array, Ints]:
        """Return the values, each followed by a newline, and the positions of those newlines."""
        lines, ends = self._join_parts(self.fields[VALUE_END], self.value_sizes, gap_size=1)
        lines[ends] = ord("\n")
        return lines, ends

    def _get_parts(self, ends: Ints, sizes: Ints) -> list[bytes | None]:
        data, spans = self.data, zip(ends.tolist(), sizes.tolist(), strict=True)
        return [data[end - size : end] if size >= 0 else None for end, size in spans]

    def _copy_parts(self, ends: Ints, sizes: Ints) -> ByteArray:
        return wrap_bytes(self._join_parts(ends, sizes, gap_size=0)[0], sizes)

    def _join_parts(self, ends: Ints, sizes: Ints, gap_size: int) -> tuple[Array, Ints]:
        sizes = np.maximum(sizes, 0)
        size = int(sizes.sum()) + gap_size * len(sizes)
        output, positions = np.empty(size + len(PADDING), np.uint8), ends.copy()
        _copy_spans(np.frombuffer(self.data, np.uint8), positions, sizes, gap_size, output)
        return output[:size], positions

    def _find_header(self, name: str) -> tuple[Ints, Ints]:
        """Return the end and the size of each value of `get_header_values`."""
        ends, sizes = self.fields[END].copy(), np.full(len(self), -1)
        data, encoded = (np.frombuffer(each, np.uint8) for each in (self.data, name.encode()))
        _locate_header(data, encoded, self.fields[VALUE_END].copy(), ends, sizes)
        return ends, sizes


NO_RECORDS = RecordTable.from_records([])


@compile_inline
def read_varint(data: Array, position: int) -> tuple[int, int]:
    """Return a zigzag varint and the next position, which is past the end if it is truncated."""
    value, shift = 0, 0
    while position < len(data) and shift < 63:
        byte = int(data[position])
        value |= (byte & 127) << shift
        position, shift = position + 1, shift + 7
        if byte < 128:
            return (value >> 1) ^ -(value & 1), position
    return 0, len(data) + 1


@compile_kernel
def _copy_spans(data: Array, ends: Ints, sizes: Ints, gap_size: int, output: Array) -> None:
    """Replaces ``ends`` by the ends in ``output``."""
    position = 0
    for row in range(len(ends)):
        copy_span(data, ends[row] - sizes[row], sizes[row], output, position)
        ends[row] = position + sizes[row]
        position = ends[row] + gap_size


@compile_kernel
def _locate_header(data: Array, name: Array, starts: Ints, ends: Ints, sizes: Ints) -> None:
    """Replaces the ``ends`` of the headers by those of the values, where there are any."""
    for row in range(len(starts)):
        headers = data[: ends[row]]
        count, position = read_varint(headers, starts[row])
        for _ in range(count):
            name_size, name_start = read_varint(headers, position)
            if not 0 <= name_size <= len(headers) - name_start:
                break
            size, position = read_varint(headers, name_start + name_size)
            if max(size, 0) > len(headers) - position:
                break
            position += max(size, 0)
            is_match = name_size == len(name)
            for index in range(name_size * is_match):
                is_match &= headers[name_start + index] == name[index]
            if is_match:
                ends[row], sizes[row] = position, max(size, -1)
