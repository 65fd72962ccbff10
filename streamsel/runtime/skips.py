"""The ranges of the input that `streamsel restore` has excluded."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from kafka import TopicPartition

from streamsel.kafka.records import RecordTable
from streamsel.serialization.atomic_write import write_atomically

# A producer may choose any timestamp, and datetime ends at the year 9999.
_MAX_EPOCH_SECONDS = 2**37


def format_time(seconds: float) -> str:
    moment = datetime.fromtimestamp(min(max(seconds, 0), _MAX_EPOCH_SECONDS), UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def format_time_range(timestamps: tuple[int, int]) -> str:
    return "..".join(format_time(timestamp / 1000) for timestamp in timestamps)


class SkipRanges(msgspec.Struct):
    """Ranges are inclusive. Times are record timestamps, in milliseconds."""

    format: Literal[1] = 1
    offsets: list[tuple[str, int, int, int]] = []
    times: list[tuple[int, int]] = []

    @classmethod
    def read(cls, path: Path) -> SkipRanges:
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls) if path.exists() else cls()
        except msgspec.MsgspecError as error:
            raise ValueError(f"{path} is damaged ({error}); repair it or delete it") from None

    def write(self, path: Path) -> None:
        write_atomically(path, msgspec.json.format(msgspec.json.encode(self)))

    def format_ranges(self) -> list[str]:
        offsets = ["{}:{}:{}-{}".format(*row) for row in self.offsets]
        return [*offsets, *map(format_time_range, self.times)]

    def union(self, other: SkipRanges) -> SkipRanges:
        offsets, times = {*self.offsets, *other.offsets}, {*self.times, *other.times}
        return SkipRanges(offsets=sorted(offsets), times=sorted(times))

    def overlaps_range(
        self, partition: TopicPartition, offsets: range, min_timestamp: int, max_timestamp: int
    ) -> bool:
        """Return whether any record within these offsets and timestamps may be skipped."""
        return any(
            first <= max_timestamp and min_timestamp <= last for first, last in self.times
        ) or any(
            (topic, number) == partition and first < offsets.stop and offsets.start <= last
            for topic, number, first, last in self.offsets
        )

    def filter_records(self, records: RecordTable) -> RecordTable:
        is_skipped = np.zeros(len(records), np.bool_)
        for first, last in self.times:
            is_skipped |= (first <= records.timestamps) & (records.timestamps <= last)
        for topic, number, first, last in self.offsets:
            is_in_range = (first <= records.offsets) & (records.offsets <= last)
            is_skipped |= is_in_range & records.flag_topic(topic, number)
        return records.select_rows(np.flatnonzero(~is_skipped)) if is_skipped.any() else records
