"""Isolate a record that kills the process: by a crash, by exhausting memory, or by a hang.

The offsets of the batch in progress are kept in a file. After a crash, those records are processed
in small groups, and after a crash in such a group one at a time. A record is rejected only after
it alone was in progress in two crashes, so an unrelated kill rejects nothing.
"""

import contextlib
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from streamsel._numba.arrays import Ints
from streamsel.kafka.records import Record, RecordTable
from streamsel.serialization.atomic_write import write_atomically

log = logging.getLogger(__name__)

MAX_CRASH_COUNT = 2
_MAX_ENTRIES = 1000
# Most crashes are kills that no record caused, after which single records would only be slow.
_GROUP_SIZE = 128


class OffsetSpan(msgspec.Struct, frozen=True):
    """Inclusive offsets of a partition. The timestamp tells a recreated topic's records apart."""

    topic: str
    partition: int
    first: int
    last: int
    timestamp: int

    @classmethod
    def from_records(cls, first: Record, last: Record) -> OffsetSpan:
        return cls(first.topic, first.partition, first.offset, last.offset, last.timestamp)

    def overlaps_span(self, other: OffsetSpan) -> bool:
        is_same_partition = (self.topic, self.partition) == (other.topic, other.partition)
        return is_same_partition and self.first <= other.last and other.first <= self.last


class _CrashHistory(msgspec.Struct):
    #: The last crashed batch of several records.
    suspects: list[OffsetSpan] = []
    #: How many of them may be processed together.
    group_size: int = 1
    #: One entry for each crash with a single record in progress.
    single_records: list[OffsetSpan] = []


class CrashJournal:
    def __init__(self, directory: Path) -> None:
        self._history_path = directory / "crashes.json"
        self._history = _read_json(self._history_path, _CrashHistory) or _CrashHistory()
        self._marker = (directory / "in-progress.json").open("a+b", buffering=0)
        if spans := _read_json(Path(self._marker.name), list[OffsetSpan]):
            self._record_crash(spans)
        self.mark_finished()

    def find_cuts(self, records: RecordTable) -> list[int]:
        """Return the indices at which batches have to start, to isolate the suspects."""
        history = self._history
        suspects, singles = (
            _find_rows(records, each) for each in (history.suspects, history.single_records)
        )
        group_starts = suspects[:: history.group_size]
        group_stops = (
            np.append(suspects[history.group_size - 1 :: history.group_size], suspects[-1:]) + 1
        )
        return np.concatenate([group_starts, group_stops, singles, singles + 1]).tolist()  # type: ignore[no-any-return]

    def is_poison(self, record: Record) -> bool:
        span = OffsetSpan.from_records(record, record)
        return self._history.single_records.count(span) >= MAX_CRASH_COUNT

    def mark_in_progress(self, spans: Sequence[OffsetSpan]) -> None:
        # No fsync: the page cache outlives the process. A full disk must not stop the counting.
        with contextlib.suppress(OSError):
            self._marker.write(msgspec.json.encode(spans))

    def mark_finished(self) -> None:
        with contextlib.suppress(OSError):
            self._marker.truncate(0)

    def close(self) -> None:
        self._marker.close()

    def _record_crash(self, spans: list[OffsetSpan]) -> None:
        history, (first, *others) = self._history, spans
        if others or first.first < first.last:
            is_small = sum(span.last - span.first + 1 for span in spans) <= _GROUP_SIZE
            is_group = any(a.overlaps_span(b) for a in spans for b in history.suspects)
            history.suspects = spans
            history.group_size = 1 if is_small or is_group else _GROUP_SIZE
        else:
            history.single_records = [*history.single_records, first][-_MAX_ENTRIES:]
        offsets = ", ".join(f"{s.topic}:{s.partition}:{s.first}-{s.last}" for s in spans)
        log.warning(
            "the last run ended while processing %s; processing them in smaller batches", offsets
        )
        with contextlib.suppress(OSError):
            write_atomically(self._history_path, msgspec.json.encode(history))


def _find_rows(records: RecordTable, spans: Sequence[OffsetSpan]) -> Ints:
    mask, offsets = np.zeros(len(records), np.bool_), records.offsets
    low, high = offsets.min(initial=sys.maxsize), offsets.max(initial=-1)
    for span in spans:
        if span.first <= high and low <= span.last:
            is_in_range = (span.first <= offsets) & (offsets <= span.last)
            mask |= is_in_range & records.flag_topic(span.topic, span.partition)
    return np.flatnonzero(mask)


def _read_json[T](path: Path, schema: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=schema)
    except FileNotFoundError, msgspec.MsgspecError:
        return None
