"""The label join's counts, for Prometheus and for the dashboard."""

import itertools
import math
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from streamsel.runtime.counters import CounterKey
from streamsel.runtime.joiner import DELAY_BOUNDS, JoinCounts
from streamsel.web.status import JoinMetrics


def get_join_counters(counts: JoinCounts) -> dict[CounterKey, int]:
    outcomes = ("joined", "corrected", "retracted", "expired", "unmatched")
    return {("join_outcomes", outcome): getattr(counts, outcome) for outcome in outcomes}


def collect_join_metrics(counts: JoinCounts) -> Iterator[Metric]:
    text = "Documents that wait for a label, and labels that wait for a document."
    pending = GaugeMetricFamily("streamsel_join_pending", text, labels=["kind"])
    pending.add_metric(["documents"], counts.pending_documents)
    pending.add_metric(["labels"], counts.pending_labels)
    yield pending
    bounds = map(floatToGoString, (*DELAY_BOUNDS, math.inf))
    yield HistogramMetricFamily(
        "streamsel_label_delay_seconds",
        "From a document to its first label.",
        list(zip(bounds, itertools.accumulate(counts.delay_counts), strict=True)),
        counts.delay_seconds,
    )


def to_dashboard_metrics(counts: JoinCounts) -> JoinMetrics:
    delay_count = sum(counts.delay_counts)
    return JoinMetrics(
        pending_documents=counts.pending_documents,
        pending_labels=counts.pending_labels,
        joined=counts.joined,
        corrected=counts.corrected,
        retracted=counts.retracted,
        expired=counts.expired,
        unmatched=counts.unmatched,
        mean_delay_seconds=counts.delay_seconds / delay_count if delay_count else None,
    )
