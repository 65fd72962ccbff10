"""The health, readiness and metrics of a running selector service."""

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric, SummaryMetricFamily

from streamsel.kafka.leader_election import Lease
from streamsel.kafka.offsets import OffsetTracker, format_unavailable
from streamsel.runtime.backup import SnapshotUploader
from streamsel.runtime.counters import MonotonicCounters
from streamsel.runtime.health import PARTS, Health
from streamsel.serialization.vocabulary_directory import VocabularyDirectory
from streamsel.services.aggregator import AggregatorProcessor
from streamsel.services.join_metrics import collect_join_metrics, to_dashboard_metrics
from streamsel.services.model_metrics import collect_model_metrics, to_classifier_metrics
from streamsel.services.processors import SelectorProcessor
from streamsel.web.status import ServiceStatus

# The description and the label names of each counter that `MonotonicCounters` keeps.
_COUNTERS = {
    "documents": ("Labelled documents counted.", []),
    "evictions": ("Terms evicted by max_terms.", []),
    "class_evictions": ("Classes evicted by the limit on classes.", []),
    "join_outcomes": ("What became of the documents and labels of the join.", ["outcome"]),
    "horizon_changes": ("Switches of automatic forgetting.", []),
    "rejects": ("Bad records.", ["cause"]),
    "drift_alarms": ("Changes in the stream.", ["kind", "severity"]),
}


@dataclasses.dataclass(eq=False)
class StatusReporter:
    processor: SelectorProcessor
    aggregator: AggregatorProcessor | None
    #: The runner's lock, which guards the processors.
    lock: threading.Lock
    tracker: OffsetTracker
    lease: Lease
    health: Health
    directory: VocabularyDirectory
    #: For each input topic, whether it is compacted.
    is_compacted: Mapping[str, bool] = dataclasses.field(default_factory=dict)
    #: These two exist only while this process is the leader.
    counters: MonotonicCounters | None = None
    uploader: SnapshotUploader | None = None

    @property
    def scores(self) -> list[str]:
        return self.processor.documents.selector.score_names

    @property
    def problems(self) -> dict[str, str]:
        failing = self.tracker.unavailable | self.tracker.stalled
        return ({"kafka": format_unavailable(failing)} if failing else {}) | self.health.problems

    @property
    def unready_reason(self) -> str | None:
        """Why followers should not be routed here, or ``None`` if they may."""
        if self.lease.is_standby:
            return "standby: another selector is publishing"
        return None if self.directory.get_path(self.scores[0]).exists() else "no vocabulary yet"

    def get_dashboard_status(self) -> ServiceStatus:
        """It takes no lock, so that the page shows a blocked main loop."""
        processor, topics = self.processor, ", ".join(self.tracker.topics)
        lag = self.tracker.get_lag(include_open_transactions=True)
        summary = f"Reading {topics}, {sum(lag.values()):,} behind"
        if self.lease.is_standby:
            summary = f"Standing by: another selector is reading {topics}"
        model = processor.documents.model
        return ServiceStatus(
            summary,
            problems=self.problems,
            reject_counts=dict(processor.reject_counts),
            recent_reject_share=processor.reject_rate.share,
            is_standby=self.lease.is_standby,
            classifier=to_classifier_metrics(model.scores, model.version)
            if model and model.scores
            else None,
            join=to_dashboard_metrics(processor.join.counts) if processor.join else None,
        )

    def collect(self) -> Iterator[Metric]:
        """Yield Prometheus metrics. Only the labels of publishable classes come from documents."""
        with self.lock:
            count_metrics = list(self._collect_count_metrics())
        yield from count_metrics
        yield from self._collect_saved_counters()
        yield from self._collect_input_metrics()
        if self.uploader:
            delay = time.monotonic() - (self.uploader.behind_since or math.inf)
            text = "How long the copy of the state in Kafka has been behind."
            yield Gauge("streamsel_checkpoint_delay_seconds", text, max(delay, 0))
        failing = {*self.problems, *filter(self.health.is_failing, PARTS)}
        up = Gauge("streamsel_up", "Whether a part works.", labels=["part"])
        yield _add_samples(up, {part: part not in failing for part in PARTS})
        outages = Counter("streamsel_outages", "Times a part failed.", labels=["part"])
        yield _add_samples(outages, {part: self.health.outage_counts[part] for part in PARTS})
        is_standby, is_replaying = self.lease.is_standby, self.tracker.is_replaying
        yield Gauge("streamsel_standby", "Whether another selector publishes.", is_standby)
        yield Gauge("streamsel_replaying", "Whether a backlog is being read.", is_replaying)
        with contextlib.suppress(IndexError, OSError):
            version = self.directory.list_versions(self.scores[0])[0]
            age = time.time() - self.directory.get_path(self.scores[0]).stat().st_mtime
            yield Gauge("streamsel_vocabulary_version", "The published version.", version)
            yield Gauge("streamsel_vocabulary_age_seconds", "Since it was published.", age)

    def _collect_input_metrics(self) -> Iterator[Metric]:
        tracker, labels = self.tracker, ["topic", "partition"]
        lag = Gauge("streamsel_lag", "Records not counted yet.", labels=labels)
        up = Gauge("streamsel_partition_up", "Whether a partition can be read.", labels=labels)
        # An outage that names no partition is one of the whole cluster.
        failing = tracker.unavailable | tracker.stalled
        is_cluster_down = not failing and self.health.is_failing("kafka")
        for partition, record_count in tracker.get_lag(include_open_transactions=True).items():
            values = [partition.topic, str(partition.partition)]
            lag.add_metric(values, record_count)
            up.add_metric(values, partition not in failing and not is_cluster_down)
        yield from (lag, up)
        compacted = Gauge("streamsel_compacted", "Whether a topic is compacted.", labels=["topic"])
        yield _add_samples(compacted, self.is_compacted)
        text = "Offsets without a record: compacted, deleted, aborted, or transaction markers."
        yield Counter("streamsel_absent_offsets", text, tracker.absent_offset_count)

    def _collect_saved_counters(self) -> Iterator[Metric]:
        totals = self.counters.totals if self.counters else {}
        for name, (description, labels) in _COUNTERS.items():
            counter = Counter(f"streamsel_{name}", description, labels=labels)
            for (key, *values), total in totals.items():
                if key == name and len(values) == len(labels):
                    counter.add_metric(values, total)
            yield counter

    def _collect_count_metrics(self) -> Iterator[Metric]:
        documents = self.processor.documents
        selector = documents.selector
        yield Gauge("streamsel_counted_documents", "Documents in the counts.", selector.documents)
        yield Gauge("streamsel_terms", "Terms with counts.", selector.n_terms)
        yield Gauge("streamsel_classes", "Classes seen.", len(selector.classes))
        if (model := documents.model) and model.scores:
            yield from collect_model_metrics(model.scores)
        if self.processor.join:
            yield from collect_join_metrics(self.processor.join.counts)
        if self.aggregator:
            text = "Records that the aggregator counted itself, as no delta covered them."
            yield Counter("streamsel_recounted", text, self.aggregator.recounted_count)
        yield SummaryMetricFamily(
            "streamsel_rescoring_seconds",
            "Rescorings before a publication.",
            documents.rescoring_count,
            documents.rescoring_seconds,
        )


def _add_samples(metric: Counter | Gauge, values_by_label: Mapping[str, float]) -> Metric:
    for label, value in values_by_label.items():
        metric.add_metric([label], value)
    return metric
