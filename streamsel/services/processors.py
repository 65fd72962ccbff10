"""The processors that train a selector: on documents, and on Kafka records."""

import collections
import logging
import time
import typing
from collections.abc import Mapping, Sequence

import numpy as np

from streamsel.documents import Document
from streamsel.drift.alarms import Alarm
from streamsel.estimators.monitor import DriftMonitor
from streamsel.estimators.selector import Selector
from streamsel.formats.document_json import decode_document, encode_document
from streamsel.formats.errors import RejectCause
from streamsel.kafka.offsets import OffsetTracker
from streamsel.kafka.records import RecordTable
from streamsel.runtime.counters import CounterKey
from streamsel.runtime.decoding import DecodedRecords
from streamsel.runtime.decoding_source import DocumentBatch
from streamsel.runtime.events import Event
from streamsel.runtime.limits import WeightSummary, get_weights
from streamsel.runtime.records import SERVICE_REJECT_CAUSES, learn_records
from streamsel.runtime.rejects import RejectReporter
from streamsel.runtime.runner import Checkpoint, ProcessResult
from streamsel.runtime.settings import ServiceSettings, TopicNames
from streamsel.runtime.sinks import Publication
from streamsel.runtime.snapshot import Snapshot, StreamPosition
from streamsel.services.join_metrics import get_join_counters
from streamsel.services.label_join import LabelJoin
from streamsel.services.selector_state import SelectorState
from streamsel.text.analyzer import Analyzer
from streamsel.web.status import RejectRate

if typing.TYPE_CHECKING:
    from streamsel.services.served_model import ServedModel

log = logging.getLogger(__name__)


class DocumentProcessor:
    """Trains a selector on batches of documents, and rescores it at each checkpoint."""

    def __init__(
        self,
        selector: Selector,
        monitor: DriftMonitor | None = None,
        model: ServedModel | None = None,
    ) -> None:
        self.selector, self.monitor, self.model = selector, monitor, model
        self.rescoring_count, self.rescoring_seconds = 0, 0.0
        self._has_new_labels = True
        self._scored_document_count = 0

    def process(self, batch: Sequence[Document]) -> ProcessResult:
        self.learn_documents(batch)
        return ProcessResult()

    def learn_documents(self, documents: Sequence[Document]) -> None:
        (self.model or self.selector).learn_documents(documents)
        self._has_new_labels = self._has_new_labels or any(d.label is not None for d in documents)

    def create_checkpoint(
        self, pending_events: Sequence[Event], is_finished: bool
    ) -> Checkpoint[None, Publication]:
        return Checkpoint(None, self.create_publication(exact=is_finished, is_partial=False))

    def create_publication(self, exact: bool, is_partial: bool) -> Publication | None:
        selector = self.selector
        if exact or self._has_new_labels or selector.documents != self._scored_document_count:
            start = time.perf_counter()
            selector.rescore(exact)
            self.rescoring_count += 1
            self.rescoring_seconds += time.perf_counter() - start
            self._has_new_labels, self._scored_document_count = False, selector.documents
        if self.monitor:
            self.monitor.record()
        if self.model:
            self.model.update_scores()
        if not selector.vocabulary:
            return None
        model = self.model.export_model() if self.model else None
        return Publication(dict(selector.vocabularies), is_partial, model)


class SelectorProcessor:
    """Trains a selector on Kafka records. Counts and partition positions change together."""

    def __init__(
        self, state: SelectorState, tracker: OffsetTracker, settings: ServiceSettings
    ) -> None:
        self.documents = DocumentProcessor(state.selector, state.monitor, state.model)
        self.reject_counts = collections.Counter(state.position.rejects)
        self.reject_rate = RejectRate()
        self.counts_offset = state.position.counts_offset
        self._state, self._tracker, self._name = state, tracker, settings.name
        self._reporter = RejectReporter(settings.name, settings.dead_letter_bytes)
        #: The state of the limit on weights.
        self.weights = state.position.weights
        self._deferred = state.position.deferred
        self._max_weight, self._until_end = settings.max_weight, settings.until_end
        self.join = None
        if settings.label_topic:
            self.join = LabelJoin(settings, state.join, Analyzer(state.selector.token_settings))
        self._is_replaying = True
        self._new_alarms: list[Alarm] = []
        state.selector.defer_rescoring()
        if state.monitor:
            state.monitor.on_alarm = self._new_alarms.append

    def process(self, batch: DocumentBatch) -> ProcessResult:
        tracker = self._tracker
        tracker.positions.update(batch.positions)
        tracker.history.add_records(batch.records)
        decoded = self.join.join_records(batch.decoded) if self.join else batch.decoded
        rejects = learn_records(self._limit_weights(decoded), self.documents, self._reporter)
        if self.join:
            self.join.undo_rejected(decoded, rejects.dead_letters)
        self.record_rejects(rejects.counts, len(batch.records))
        events = [*rejects.dead_letters, *map(self._create_alarm_event, self._new_alarms)]
        self._new_alarms.clear()
        was_replaying, self._is_replaying = self._is_replaying, tracker.is_replaying
        return ProcessResult(events, needs_checkpoint=was_replaying and not self._is_replaying)

    def create_checkpoint(
        self, pending_events: Sequence[Event], is_finished: bool
    ) -> Checkpoint[Snapshot, Publication]:
        publication = self.documents.create_publication(is_finished, self._tracker.is_replaying)
        return Checkpoint(self.create_snapshot(pending_events), publication)

    def create_snapshot(self, pending_events: Sequence[Event] = ()) -> Snapshot:
        position = StreamPosition(
            self._tracker.to_state(),
            self.counts_offset,
            dict(self.reject_counts),
            [*pending_events],
            self._tracker.history,
            self.weights,
            self._deferred,
        )
        return self._state.to_snapshot(self._name, position)

    def record_rejects(self, counts: Mapping[str, int], record_count: int) -> None:
        """Account for ``record_count`` records, of which ``counts`` were rejected, by cause."""
        reject_count = sum(counts.values())
        # Replaced, as the dashboard reads it without the lock.
        self.reject_counts = self.reject_counts + collections.Counter(counts)
        self.reject_rate.add_batch(max(record_count, reject_count), reject_count)
        if self._state.monitor and (record_count or reject_count):
            self._state.monitor.record_rejects(reject_count)

    def accepts_weights(self, summary: WeightSummary) -> bool:
        """Return whether weights that another process has counted are within the limit."""
        count, _, _, highest = summary
        is_undecidable = self._deferred or (
            count == 1 and self.weights.is_undecidable(np.array([highest]))
        )
        return not is_undecidable and self.weights.has_no_outlier(summary, self._max_weight)

    def get_counter_values(self) -> dict[CounterKey, int]:
        """Return the values that Prometheus counters follow."""
        selector, monitor = self._state.selector, self._state.monitor
        alarm_counts = monitor.count_alarms() if monitor else {}
        causes = (*typing.get_args(RejectCause.__value__), *SERVICE_REJECT_CAUSES)
        rejects = {cause: 0 for cause in causes if cause != "no_change"} | self.reject_counts
        return {
            ("documents",): selector.documents,
            ("evictions",): selector.evictions,
            ("class_evictions",): selector.class_evictions,
            ("horizon_changes",): selector.horizon_change_count,
            **(get_join_counters(self.join.counts) if self.join else {}),
            **{("rejects", cause): count for cause, count in rejects.items()},
            **{("drift_alarms", *labels): count for labels, count in alarm_counts.items()},
        }

    def _limit_weights(self, decoded: DecodedRecords) -> DecodedRecords:
        documents, origins, rejects = decoded
        if self._deferred:
            (record, data), self._deferred = self._deferred, None
            documents = [decode_document(data), *documents]
            origins = RecordTable.from_records([record, *origins])
        weights = get_weights(documents)
        is_last_batch = self._until_end and not self._tracker.is_replaying
        if not (self._max_weight or is_last_batch) and self.weights.is_undecidable(weights):
            index = int(weights.argmax())
            documents = list(documents)
            self._deferred = origins[index], encode_document(documents.pop(index))
            return DecodedRecords(documents, origins.drop_rows([index]), rejects)
        outliers = self.weights.add_weights(weights, self._max_weight)
        return DecodedRecords(documents, origins, rejects).reject_documents(
            "excess_weight", outliers
        )

    def _create_alarm_event(self, alarm: Alarm) -> Event:
        details = {
            "alarm": alarm.number,
            "kind": alarm.kind,
            "severity": alarm.severity,
            "document": alarm.document,
        }
        log.warning(
            "drift at document %d: %s", alarm.document, alarm.summary, extra={"details": details}
        )
        series = self._state.selector.series
        fields = {"name": self._name, "series": series, "replaying": self._tracker.is_replaying}
        topic = TopicNames(self._name).drift
        return Event.from_fields(topic, f"{series}:{alarm.number}", fields | alarm.to_dict())
