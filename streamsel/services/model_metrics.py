"""A served classifier's live scores, for Prometheus and for the dashboard."""

import heapq
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric

from streamsel.runtime.live_scores import ScoreSummary
from streamsel.web.status import ClassifierMetrics, ClassMetrics

# Each class is two time series.
_MAX_EXPORTED_CLASSES = 200


def collect_model_metrics(scores: ScoreSummary) -> Iterator[Metric]:
    text = "Over the latest labelled documents, each predicted before it was learned."
    yield Gauge("streamsel_model_scored_documents", text, scores.documents)
    yield Gauge("streamsel_model_accuracy", text, scores.accuracy)
    yield Gauge("streamsel_model_macro_f1", text, scores.macro_f1)
    yield Gauge("streamsel_model_log_loss", text, scores.log_loss)
    precision = Gauge("streamsel_model_precision", text, labels=["class"])
    recall = Gauge("streamsel_model_recall", text, labels=["class"])
    for row in _list_largest_classes(scores):
        for gauge, value in ((precision, row["precision"]), (recall, row["recall"])):
            if value is not None:
                gauge.add_metric([str(row["label"])], value)
    yield from (precision, recall)


def to_classifier_metrics(scores: ScoreSummary, version: int) -> ClassifierMetrics:
    return ClassifierMetrics(
        version=version,
        documents=scores.documents,
        accuracy=scores.accuracy,
        macro_f1=scores.macro_f1,
        log_loss=scores.log_loss,
        classes=_list_largest_classes(scores),
    )


def _list_largest_classes(scores: ScoreSummary) -> list[ClassMetrics]:
    rows = (
        ClassMetrics(label=label, precision=precision, recall=recall, support=support)
        for label, (precision, recall, support) in scores.classes.items()
    )
    return heapq.nlargest(_MAX_EXPORTED_CLASSES, rows, key=lambda row: row["support"])
