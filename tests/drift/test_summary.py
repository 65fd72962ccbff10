import itertools

import pytest

from streamsel import DriftMonitor, Selector
from streamsel.documents import Document
from streamsel.drift.summary import StreamSummarizer
from streamsel.serialization import archive
from streamsel.text.analyzer import Analyzer
from streamsel.text.settings import TokenSettings
from tests.support.topics import generate_texts, generate_varied_stream, swap_labels

TEXTS, LABELS = generate_varied_stream(8000)
START = 4000


def aggregate_partitions(texts, labels, delta_size, n_partitions=1):
    """Return the monitor of an aggregator that takes a delta of each partition in turn."""
    monitor = DriftMonitor(Selector(k=50, half_life=None, min_df="distinct"))
    summarizers = [StreamSummarizer(Analyzer(TokenSettings())) for _ in range(n_partitions)]
    pairs = enumerate(zip(texts, labels, strict=True))
    documents = [Document(text, label, time=float(i)) for i, (text, label) in pairs]
    for delta in itertools.batched(documents, delta_size, strict=False):
        for partition, summarizer in enumerate(summarizers):
            counts = Selector(half_life=None)
            for batch in itertools.batched(delta[partition::n_partitions], 700, strict=False):
                counts.learn_documents(batch)
                summarizer.add_documents(batch)
            monitor.selector.merge(counts)
            packed = archive.pack_archive("summary", summarizer.take_summary())
            monitor.add_summary(archive.unpack_archive("summary", packed))
    return monitor


DELTAS = pytest.mark.parametrize("delta", [(130, 1), (8000, 1), (1000, 2), (8000, 2)], ids=str)


@DELTAS
def test_summary_stationary(delta):
    report = aggregate_partitions(TEXTS, LABELS, *delta).report()
    assert (report["documents"], report["labelled"], report["alarms"]) == (8000, 8000, [])
    assert sum(share for _, share in report["history"][-1]["class_shares"]) == pytest.approx(1)


@DELTAS
def test_summary_new_topic(delta):
    texts = list(TEXTS)
    texts[START::5] = generate_texts(["chess"] * 800, seed=7)
    (alarm,) = aggregate_partitions(texts, LABELS, *delta).alarms
    assert (alarm.kind, alarm.terms[0][:5]) == ("terms", "chess")
    assert START - 800 <= alarm.since_time <= alarm.time < START + 1000


@DELTAS
def test_summary_label_swap(delta):
    (alarm,) = aggregate_partitions(TEXTS, swap_labels(LABELS, START), *delta).alarms
    assert (alarm.kind, set(alarm.classes)) == ("labels", {"sport", "trade"})


@DELTAS
def test_summary_empty_texts(delta):
    (alarm,) = aggregate_partitions(TEXTS[:START] + [""] * 4000, LABELS, *delta).alarms
    assert (alarm.kind, alarm.since_time) == ("empty_text", pytest.approx(START, abs=100))


@pytest.mark.parametrize(
    ("kind", "replacements"),
    [("missing_labels", dict.fromkeys(LABELS)), ("missing_class", {"sport": None})],
)
def test_summary_missing_labels(kind, replacements):
    labels = LABELS[:START] + [replacements.get(label, label) for label in LABELS[START:]]
    assert [alarm.kind for alarm in aggregate_partitions(TEXTS, labels, 530).alarms] == [kind]


def test_summary_evidence_counts():
    texts = TEXTS[:START] + [f"{text} outage" for text in TEXTS[START:]]
    monitor = aggregate_partitions(texts, LABELS, 1000)
    (alarm,) = monitor.alarms
    (evidence,) = alarm.evidence
    assert (alarm.since, alarm.document, evidence.before) == (START, START + 99, 0)
    assert evidence.after == evidence.documents_after == pytest.approx(100, abs=3)
    assert (
        DriftMonitor.from_state(monitor.to_state(), monitor.selector).report() == monitor.report()
    )


def test_summary_without_documents():
    monitor = DriftMonitor()
    monitor.add_summary(StreamSummarizer(Analyzer(TokenSettings())).take_summary())
    assert monitor.report()["documents"] == 0
