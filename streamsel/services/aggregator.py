"""The source and the processor of `streamsel consume --from-counts`, which add up deltas.

A delta is added only if it starts at its partition's next offset. A range that the deltas miss or
cover in part is counted from the topic itself, so no worker's fault can change the result.
"""

import collections
import contextlib
import logging
import time
from collections.abc import Iterator
from typing import NamedTuple

from kafka import TopicPartition

from streamsel.counting.classes import as_tuple
from streamsel.counting.counter import TermCounter
from streamsel.formats.document_json import decode_document
from streamsel.kafka.deltas import TOPIC_CONFIG, Delta, DeltaAssembler
from streamsel.kafka.offsets import OffsetTracker
from streamsel.kafka.positions import PartitionPosition
from streamsel.kafka.reader import TopicReader
from streamsel.kafka.records import NO_RECORDS, RecordTable
from streamsel.kafka.topics import ensure_topic, format_partition, read_range
from streamsel.runtime.decoding import BatchDecoder, DecodedRecords
from streamsel.runtime.decoding_source import DocumentBatch
from streamsel.runtime.runner import ProcessResult
from streamsel.runtime.settings import ServiceSettings, TopicNames
from streamsel.runtime.skips import SkipRanges
from streamsel.runtime.sources import RecordBatch
from streamsel.services.counting_settings import get_counting_settings
from streamsel.services.processors import SelectorProcessor
from streamsel.services.selector_state import SelectorState

log = logging.getLogger(__name__)

#: A partition with no delta for this long, beyond ``publish_every``, is counted here.
WORKER_TIMEOUT_SECONDS = 20.0
_MAX_STALLED_RECORDS = 50_000


class DeltaBatch(NamedTuple):
    """A delta to add, and the offset at which to resume the counts topic."""

    delta: Delta
    counts_offset: int | None


class DeltaSource:
    """Returns the workers' deltas, and the records of the ranges that no usable delta covers."""

    has_backlog = False

    def __init__(
        self,
        tracker: OffsetTracker,
        skips: SkipRanges,
        settings: ServiceSettings,
        state: SelectorState,
    ) -> None:
        self._tracker, self._skips, self._settings = tracker, skips, settings
        self._counting_settings = get_counting_settings(state.selector)
        self._counts_offset = state.position.counts_offset
        self._topic = TopicNames(settings.name).counts
        self._contents: Iterator[Delta | RecordBatch | None] | None = None
        self._clients = contextlib.ExitStack()

    @property
    def is_finished(self) -> bool:
        return self._settings.until_end and not self._tracker.is_replaying

    def poll(self) -> DeltaBatch | RecordBatch | None:
        was_replaying = self._tracker.is_replaying
        self._tracker.refresh_offsets()
        self._contents = self._contents or self._iter_contents()
        with self._tracker.cluster.translate_errors():
            content = next(self._contents)
        if content is None and was_replaying != self._tracker.is_replaying:
            content = RecordBatch(NO_RECORDS, {})
        return DeltaBatch(content, self._counts_offset) if isinstance(content, Delta) else content

    def close(self) -> None:
        self._contents = None
        self._clients.close()
        self._tracker.close()

    def _iter_contents(self) -> Iterator[Delta | RecordBatch | None]:
        """Yield what to process. On each resumption, the tracker reflects the previous item."""
        cluster, start = self._tracker.cluster, self._counts_offset
        with cluster.open_admin() as admin:
            ensure_topic(admin, self._topic, TOPIC_CONFIG)
        # Deltas can be recomputed, so a gap in their topic is not an error.
        state = [] if start is None else [[self._topic, 0, start]]
        delta_tracker = OffsetTracker(cluster, [self._topic], state, True, resume_from="start")
        reader = self._clients.enter_context(contextlib.closing(TopicReader(delta_tracker)))
        self._consumer = self._clients.enter_context(cluster.open_consumer())
        assembler = DeltaAssembler()
        last_delta_at: dict[TopicPartition, float] = collections.defaultdict(time.monotonic)
        while True:
            records, positions = reader.read()
            for delta in filter(None, map(assembler.add_record, records)):
                yield from self._reconcile_delta(delta)
                last_delta_at[delta.topic_partition] = time.monotonic()
            delta_tracker.positions.update(positions)
            self._counts_offset = assembler.chunks.first_buffered_offset
            if self._counts_offset is None:
                self._counts_offset = delta_tracker.get_offsets()[TopicPartition(self._topic, 0)]
            if not records and not any(delta_tracker.get_lag().values()):
                yield from self._recount_stalled_partitions(last_delta_at)
            yield None

    def _reconcile_delta(self, delta: Delta) -> Iterator[Delta | RecordBatch]:
        tracker, partition = self._tracker, delta.topic_partition
        tracker.check_refill([partition])
        offsets = range(delta.start, delta.end.next_offset)
        if partition not in tracker.end_offsets or offsets.stop <= self._get_offset(partition):
            return
        if delta.counting_settings != self._counting_settings:
            raise ValueError(
                f"a worker counts with {delta.counting_settings}, and this selector with "
                f"{self._counting_settings}. Give both the same settings, then delete the topic "
                f"{self._topic!r}; its ranges are recounted"
            )
        if not tracker.matches_log(partition, delta.end):
            name = format_partition(partition)
            log.warning("ignoring counts of records that %s does not hold", name)
            return
        yield from self._recount_until(partition, offsets.start)
        is_skipped = self._skips.overlaps_range(
            partition, offsets, delta.min_timestamp, delta.max_timestamp
        )
        if self._get_offset(partition) == offsets.start and not is_skipped:
            yield delta
        yield from self._recount_until(partition, offsets.stop)

    def _recount_stalled_partitions(
        self, last_delta_at: dict[TopicPartition, float]
    ) -> Iterator[RecordBatch]:
        timeout_seconds = WORKER_TIMEOUT_SECONDS + self._settings.publish_every
        for partition, lag in self._tracker.get_lag().items():
            if not lag:
                last_delta_at[partition] = time.monotonic()
            elif time.monotonic() > last_delta_at[partition] + timeout_seconds:
                stop = self._get_offset(partition) + min(lag, _MAX_STALLED_RECORDS)
                yield from self._recount_until(partition, stop)

    def _recount_until(self, partition: TopicPartition, stop: int) -> Iterator[RecordBatch]:
        if not (missing := range(self._get_offset(partition), stop)):
            return
        name = format_partition(partition)
        log.info("counting offsets %d to %d of %s here", missing[0], missing[-1], name)
        for records in read_range(self._consumer, partition, missing):
            yield self._create_batch(partition, records, PartitionPosition.from_record(records[-1]))
        end = self._tracker.positions[partition].advance_to(stop)
        yield self._create_batch(partition, NO_RECORDS, end)

    def _create_batch(
        self, partition: TopicPartition, records: RecordTable, end: PartitionPosition
    ) -> RecordBatch:
        self._tracker.record_absent_offsets({partition: end}, len(records))
        return RecordBatch(self._skips.filter_records(records), {partition: end})

    def _get_offset(self, partition: TopicPartition) -> int:
        return self._tracker.positions[partition].next_offset


class AggregatorProcessor:
    """Adds deltas to the selector of a `SelectorProcessor`, and passes records on to it."""

    def __init__(
        self, processor: SelectorProcessor, tracker: OffsetTracker, decoder: BatchDecoder
    ) -> None:
        #: The records that were counted here, and not by a worker.
        self.recounted_count = 0
        self.create_checkpoint = processor.create_checkpoint
        self._processor, self._tracker, self._decoder = processor, tracker, decoder

    def process(self, batch: DeltaBatch | DocumentBatch) -> ProcessResult:
        if isinstance(batch, DeltaBatch):
            delta, self._processor.counts_offset = batch
            positions = {delta.topic_partition: delta.end} if self._add_delta(delta) else {}
            batch = DocumentBatch(NO_RECORDS, positions, DecodedRecords([], NO_RECORDS, []))
        self.recounted_count += len(batch.records)
        return self._processor.process(batch)

    def _add_delta(self, delta: Delta) -> bool:
        """Return whether the delta was added. If not, the source recounts its range."""
        documents, name = self._processor.documents, format_partition(delta.topic_partition)
        selector = documents.selector
        if delta.weights and not self._processor.accepts_weights(delta.weights):
            return False
        try:
            corrections = [decode_document(data.encode()) for data in delta.corrections]
            counter = TermCounter.from_state(delta.counter, selector.settings.half_life)
            corrected = (labels for d in corrections for labels in (d.label, d.previous_label))
            labels = [
                each for labels in corrected if labels is not None for each in as_tuple(labels)
            ]
            self._decoder.require_same_spelling([*counter.counts.classes.labels, *labels])
            selector.merge_counter(counter)
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            # A corrupt counter, or too many classes. The recount rejects single records.
            log.warning("cannot add the counts of %s: %s", name, error)
            return False
        if delta.summary and documents.monitor:
            documents.monitor.add_summary(delta.summary)
        reject_counts = collections.Counter(delta.rejects)
        for correction in corrections:
            try:
                documents.learn_documents([correction])
            except ValueError as error:
                log.warning("refused a correction from %s: %s", name, error)
                reject_counts["refused"] += 1
        self._processor.record_rejects(reject_counts, delta.record_count or 0)
        if delta.weights:
            self._processor.weights.add_summary(delta.weights)
        self._tracker.history.add_timestamps([delta.min_timestamp, delta.max_timestamp])
        self._tracker.history.add_sample(delta.topic, delta.end.checksum, delta.end.timestamp)
        if delta.record_count is not None:
            ends = {delta.topic_partition: delta.end}
            self._tracker.record_absent_offsets(ends, delta.record_count)
        return True
