"""The source that decodes another source's records. A decoder may do I/O, so it runs in `poll`."""

import itertools
from collections.abc import Generator
from typing import Any, NamedTuple, Protocol

from streamsel.errors import RetriableError, StreamselError
from streamsel.kafka.positions import PartitionPosition, Positions
from streamsel.kafka.records import NO_RECORDS, RecordTable
from streamsel.runtime.crashes import MAX_CRASH_COUNT, CrashJournal, OffsetSpan
from streamsel.runtime.decoding import DecodedRecords, Reject
from streamsel.runtime.runner import DecoderUnavailableError, PolledSource
from streamsel.runtime.sources import RecordBatch
from streamsel.threads import map_in_order

# One fetch can hold a hundred thousand records, too many to keep decoded at once.
_MAX_BATCH_SIZE = 16_384
# Counting waits for the first batch of a poll to be parsed, and each later one hides the next.
_FIRST_BATCH_SIZES = (2048, 8192)


class DocumentBatch(NamedTuple):
    """A `RecordBatch`, and what its records decode to."""

    records: RecordTable
    positions: Positions
    decoded: DecodedRecords


class Decoder(Protocol):
    def parse_records(self, records: RecordTable) -> Any:
        """Do any work that needs no order, no I/O and no user's code. It runs on other threads."""

    def decode_records(self, records: RecordTable, parsed: Any = None) -> DecodedRecords:
        """Decode the next records. ``parsed`` is ``None``, or their result of `parse_records`."""


class _ParsedBatch(NamedTuple):
    records: RecordTable
    parsed: Any
    #: The positions of the whole poll, in its last batch.
    positions: Positions | None


class DecodingSource[Other]:
    """Returns a source's record batches as document batches, and its other batches unchanged.

    While the decoder is unavailable, the same records are retried. With a ``journal``, a record
    that kills the process, here or in the processor, is rejected after a few restarts.
    """

    def __init__(
        self,
        source: PolledSource[RecordBatch | Other],
        decoder: Decoder,
        journal: CrashJournal | None = None,
    ) -> None:
        self._source, self._decoder, self._journal = source, decoder, journal
        self._queue: Generator[_ParsedBatch] | None = None
        self._undecoded: _ParsedBatch | None = None

    @property
    def is_finished(self) -> bool:
        return self._queue is None and self._source.is_finished

    @property
    def has_backlog(self) -> bool:
        return self._queue is not None or self._source.has_backlog

    def poll(self) -> DocumentBatch | Other | None:
        if self._queue is None:
            polled = self._source.poll()
            if not isinstance(polled, RecordBatch):
                return polled
            self._queue = self._iter_batches(polled)
        self._undecoded = records, parsed, positions = self._undecoded or next(self._queue)
        bounds = records.find_bounds()
        spans = [OffsetSpan.from_records(*pair) for pair in bounds.values()]
        decoded = self._decode_records(records, parsed, spans)
        self._undecoded = None
        if positions is None:
            positions = {p: PartitionPosition.from_record(last) for p, (_, last) in bounds.items()}
        else:
            self._clear_queue()
        return DocumentBatch(records, positions, decoded)

    def acknowledge_batch(self) -> None:
        if self._journal:
            self._journal.mark_finished()

    def close(self) -> None:
        self._clear_queue()
        self._source.close()

    def _clear_queue(self) -> None:
        if self._queue:
            self._queue.close()
        self._queue = self._undecoded = None

    def _iter_batches(self, polled: RecordBatch) -> Generator[_ParsedBatch]:
        """Split a poll into batches, and parse the next ones while the caller counts."""
        records, size = polled.records, len(polled.records)
        cuts = self._journal.find_cuts(records) if self._journal else []
        steps = itertools.chain(_FIRST_BATCH_SIZES, itertools.repeat(_MAX_BATCH_SIZE))
        starts = itertools.takewhile(size.__gt__, itertools.accumulate(steps, initial=0))
        edges = sorted({*starts, *cuts, size})
        ranges = list(itertools.pairwise(edges)) or [(0, 0)]

        def parse_range(bounds: tuple[int, int]) -> _ParsedBatch:
            batch = records[slice(*bounds)]
            # A crash on another thread would be attributed to the wrong record.
            parsed = None if cuts else self._decoder.parse_records(batch)
            return _ParsedBatch(batch, parsed, polled.positions if bounds[1] == size else None)

        yield from (map_in_order if len(ranges) > 1 else map)(parse_range, ranges)

    def _decode_records(
        self, records: RecordTable, parsed: Any, spans: list[OffsetSpan]
    ) -> DecodedRecords:
        if self._journal and records:
            if self._journal.is_poison(records[0]):
                message = f"the process ended {MAX_CRASH_COUNT} times while processing this record"
                return DecodedRecords([], NO_RECORDS, [Reject(records[0], "crashed", message)])
            self._journal.mark_in_progress(spans)
        try:
            return self._decoder.decode_records(records, parsed)
        except StreamselError as error:  # No record is at fault.
            self.acknowledge_batch()
            if not isinstance(error, RetriableError):
                raise
            origin = "{0.topic}:{0.partition}:{0.offset}".format(records[0])
            raise DecoderUnavailableError(f"cannot decode from {origin}: {error}") from error
