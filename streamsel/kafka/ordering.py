"""Merge partitions by record timestamp.

A poll returns long runs from one partition. Counted in that order, a backlog would replay each
change in the stream once per partition, and decay by documents would forget the wrong ones.
"""

from collections.abc import Collection, Mapping

import numpy as np
from kafka import TopicPartition

from streamsel._numba.arrays import Array
from streamsel.kafka.records import NO_RECORDS, Record, RecordTable

# Once the buffers hold this much in all, only the partitions with a short buffer are fetched.
_TOTAL_BYTES = 2**24
_BUFFER_RECORDS, _BUFFER_BYTES = 50, 2**20


class TimestampMerger:
    """Buffers records until no partition can still deliver an earlier one."""

    def __init__(self) -> None:
        #: Only partitions with buffered records.
        self.buffers: dict[TopicPartition, RecordTable] = {}
        self._timestamps: dict[TopicPartition, Array] = {}

    @property
    def full_partitions(self) -> set[TopicPartition]:
        """The partitions that need no fetch, which bounds the buffers.

        A few buffered records are not enough: they may be dated in the future.
        """
        if (
            sum(len(table.data) + table.fields.nbytes for table in self.buffers.values())
            < _TOTAL_BYTES
        ):
            return set()
        return {
            partition
            for partition, table in self.buffers.items()
            if len(table) >= _BUFFER_RECORDS or table.count_bytes() >= _BUFFER_BYTES
        }

    def add_records(self, polled: Mapping[TopicPartition, RecordTable]) -> None:
        for partition, table in polled.items():
            buffered = [self.buffers[partition]] if partition in self.buffers else []
            self.buffers[partition] = RecordTable.concatenate_tables([*buffered, table])
            self._timestamps.pop(partition, None)

    def pop_ready(
        self, lagging: Collection[TopicPartition]
    ) -> tuple[RecordTable, dict[TopicPartition, Record]]:
        """Return the records that are ready, and the last of them from each partition.

        ``lagging`` lists the partitions that have more records on the broker.
        """
        if not self.buffers or any(partition not in self.buffers for partition in lagging):
            return NO_RECORDS, {}
        if len(self.buffers) == 1:
            partition, table = self.buffers.popitem()
            return table, {partition: table[-1]}
        times = {partition: self._get_timestamps(partition) for partition in sorted(self.buffers)}
        # Ties are ordered by partition, so that the order of a backlog does not depend on polls.
        last_keys = [(times[partition][-1], partition) for partition in lagging]
        watermark, limiting = min(last_keys, default=(np.iinfo(np.int64).max, max(times)))
        ready, ready_times, last_records = [], [], {}
        for partition, timestamps in times.items():
            if count := int(
                timestamps.searchsorted(watermark, "left" if partition > limiting else "right")
            ):
                table = self.buffers.pop(partition)
                ready.append(table[:count])
                ready_times.append(timestamps[:count])
                last_records[partition] = table[count - 1]
                if count < len(table):
                    self.buffers[partition] = table[count:]
                    self._timestamps[partition] = timestamps[count:]
        order = np.concatenate(ready_times).argsort(kind="stable")
        return RecordTable.concatenate_tables(ready).select_rows(order), last_records

    def _get_timestamps(self, partition: TopicPartition) -> Array:
        if partition not in self._timestamps:
            # A suffix minimum keeps the offsets in order, and keeps one future-dated record from
            # stalling its partition.
            reversed_times = self.buffers[partition].timestamps[::-1]
            self._timestamps[partition] = np.minimum.accumulate(reversed_times)[::-1]
        return self._timestamps[partition]
