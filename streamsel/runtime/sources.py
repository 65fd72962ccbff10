"""The sources of a `Runner`: batches from an iterable, or records from Kafka topics."""

from collections.abc import Iterable
from typing import NamedTuple

from streamsel.kafka.offsets import OffsetTracker
from streamsel.kafka.positions import Positions
from streamsel.kafka.reader import TopicReader
from streamsel.kafka.records import RecordTable
from streamsel.runtime.skips import SkipRanges


class IterableSource[Batch]:
    has_backlog = False

    def __init__(self, batches: Iterable[Batch]) -> None:
        self.is_finished = False
        self._batches = iter(batches)

    def poll(self) -> Batch | None:
        batch = next(self._batches, None)
        self.is_finished = batch is None
        return batch

    def acknowledge_batch(self) -> None:
        pass

    def close(self) -> None:
        pass


class RecordBatch(NamedTuple):
    """Records, and the positions that apply once they are processed."""

    records: RecordTable
    positions: Positions


class TopicSource:
    """Reads every partition of the tracker's topics. The processor advances the tracker.

    With ``until_end``, it is finished once the records that existed at its start are processed.
    """

    def __init__(self, tracker: OffsetTracker, skips: SkipRanges, until_end: bool) -> None:
        self._tracker, self._skips, self._until_end = tracker, skips, until_end
        self._reader = TopicReader(tracker)

    @property
    def is_finished(self) -> bool:
        return self._until_end and not self._tracker.is_replaying

    @property
    def has_backlog(self) -> bool:
        return any(self._tracker.get_lag().values())

    def poll(self) -> RecordBatch | None:
        was_replaying = self._tracker.is_replaying
        records, positions = self._reader.read()
        self._tracker.record_absent_offsets(positions, len(records))
        # The end of a replay is a batch even with no record, as it is a reason to publish.
        if positions or was_replaying != self._tracker.is_replaying:
            return RecordBatch(self._skips.filter_records(records), positions)
        return None

    def close(self) -> None:
        self._reader.close()
