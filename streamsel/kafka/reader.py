"""Read every partition of some topics, in timestamp order, from given positions."""

import contextlib
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from kafka import KafkaConsumer, TopicPartition

from streamsel.kafka.errors import RetriableKafkaError
from streamsel.kafka.offsets import OffsetTracker, format_unavailable
from streamsel.kafka.ordering import TimestampMerger
from streamsel.kafka.positions import PartitionPosition, Positions
from streamsel.kafka.records import NO_RECORDS, Record, RecordTable
from streamsel.threads import get_thread_count

# After a read of this many records in a backlog, the next is fetched while they are processed.
_MIN_PREFETCH_RECORDS = 1000
# A poll may bring nothing for the partition that the merge waits for.
_MAX_PREFETCH_POLLS = 3


class _Fetched(NamedTuple):
    records: RecordTable
    last_records: dict[TopicPartition, Record]
    #: The partitions of ``records``, and of those that are still buffered.
    partitions: list[TopicPartition]


class TopicReader:
    """Reads from the positions of an `OffsetTracker`, which only the caller advances."""

    def __init__(self, tracker: OffsetTracker) -> None:
        self._tracker = tracker
        self._clients = contextlib.ExitStack()
        self._consumer: KafkaConsumer | None = None
        self._prefetched: Future[_Fetched] | None = None
        self._idle_seconds: dict[TopicPartition, float] = {}

    def read(self) -> tuple[RecordTable, Positions]:
        """Poll once. Returns records, and the positions that apply once those are processed.

        After a retriable error, call `close`: the next read starts at the tracker's positions.
        """
        tracker = self._tracker
        with tracker.cluster.translate_errors():
            if self._prefetched:
                wait([self._prefetched])
            # The broker's log is checked first, as it may explain why that fetch failed.
            if tracker.refresh_offsets() or self._consumer is None:
                self._consumer, self._prefetched = self._open_at_positions(), None
            prefetched, self._prefetched = self._prefetched, None
            fetch = prefetched.result if prefetched else self._fetch_ready
            records, last_records, fetched_partitions = fetch()
        if tracker.check_refill(fetched_partitions):
            self._consumer = None
            return NO_RECORDS, {}
        positions = {p: PartitionPosition.from_record(last) for p, last in last_records.items()}
        for partition, offset in self._fetch_offsets.items():
            position = positions.get(partition, tracker.positions[partition])
            if offset > position.next_offset and partition not in self._merger.buffers:
                positions[partition] = position.advance_to(offset)
        if len(records) >= _MIN_PREFETCH_RECORDS and self._get_lagging() and get_thread_count() > 1:
            self._prefetched = self._executor.submit(self._fetch_ready, _MAX_PREFETCH_POLLS)
        return records, positions

    def close(self) -> None:
        self._consumer = self._prefetched = None
        self._clients.close()
        self._tracker.close()

    def _fetch_ready(self, max_polls: int = 1) -> _Fetched:
        """It may run while the caller advances the tracker's positions, and does not read them."""
        for _ in range(max_polls):
            self._fetch_records(self._consumer)
            partitions, lagging = list(self._merger.buffers), self._get_lagging()
            records, last_records = self._merger.pop_ready(lagging - self._tracker.stalled)
            if records:
                break
        return _Fetched(records, last_records, partitions)

    def _fetch_records(self, consumer: KafkaConsumer) -> None:
        merger, end_offsets = self._merger, self._tracker.end_offsets
        consumer.pause(*merger.full_partitions)
        consumer.resume(*(end_offsets.keys() - merger.full_partitions))
        previous_offsets, start = dict(self._fetch_offsets), time.monotonic()
        awaited = self._get_lagging() - merger.full_partitions
        polled = consumer.poll(100)
        merger.add_records(polled)
        for partition, end in end_offsets.items():
            offset = self._fetch_offsets[partition]
            if partition in polled:
                self._fetch_offsets[partition] = polled[partition][-1].offset + 1
            elif offset < end and partition not in merger.buffers:
                # Transaction markers and aborted records occupy offsets, but are never returned.
                self._fetch_offsets[partition] = consumer.position(partition, 1000) or offset
        idle = {p for p in awaited if self._fetch_offsets[p] == previous_offsets[p]}
        self._detect_stalls(idle, 0.0 if polled else time.monotonic() - start)

    def _get_lagging(self) -> set[TopicPartition]:
        """Return the available partitions that have unfetched records."""
        ends = self._tracker.end_offsets.items()
        return {p for p, end in ends if self._fetch_offsets[p] < end} - self._tracker.unavailable

    def _detect_stalls(self, idle: set[TopicPartition], waited_seconds: float) -> None:
        """Reconnect if a partition with a backlog returns nothing: kafka-python only waits."""
        tracker = self._tracker
        self._idle_seconds = {p: self._idle_seconds.get(p, 0.0) + waited_seconds for p in idle}
        expired = {p for p in idle if self._idle_seconds[p] > tracker.cluster.timeout_seconds}
        tracker.stalled = (tracker.stalled & idle) | expired
        if expired:
            raise RetriableKafkaError(format_unavailable(expired))

    def _open_at_positions(self) -> KafkaConsumer:
        self._clients.close()
        consumer = self._clients.enter_context(self._tracker.cluster.open_consumer())
        # Entered last, so that its fetch ends before the consumer is closed.
        self._executor = self._clients.enter_context(ThreadPoolExecutor(1, "streamsel-fetch"))
        self._merger, self._idle_seconds = TimestampMerger(), {}
        self._fetch_offsets = self._tracker.get_offsets()
        consumer.assign(list(self._fetch_offsets))
        for partition, offset in self._fetch_offsets.items():
            consumer.seek(partition, offset)
        return consumer
