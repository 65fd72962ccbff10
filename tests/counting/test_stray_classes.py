import itertools
import pickle

import pytest

from streamsel import DriftMonitor, Selector
from streamsel.documents import MAX_CLASSES, Document
from streamsel.drift.detector import DriftDetector
from tests.support.streams import generate_topical_texts, get_counts

TEXTS, LABELS = generate_topical_texts(3000)


def fit_selector(texts, labels, **settings):
    selector = Selector(**settings)
    selector.learn_many(texts, labels)
    return selector


def test_rank_ignores_stray_classes():
    selector = fit_selector([*TEXTS, "typo w1", "typo w2"], [*LABELS, "c9", "c9"], k=50)
    assert selector.rank(aggregate="mean")[0][::2][:2] == ("typo", "c9")
    assert "typo" not in selector.rank()
    assert dict(selector.rank().classes)["c9"] == 2


def test_rank_with_unique_labels():
    labels = [*LABELS[:2500], *(f"id{i}" for i in range(500))]
    ranking = fit_selector(TEXTS, labels, k=200).rank()
    expected = fit_selector(TEXTS[:2500], LABELS[:2500], k=200).rank()
    assert len(set(ranking.terms) & set(expected.terms)) > 160
    assert set(ranking.labels) == set(LABELS)


@pytest.mark.parametrize("size", [7, 3000])
def test_rank_equals_mean_without_strays(size):
    selector = fit_selector(TEXTS[:size], LABELS[:size])
    assert selector.rank() == selector.rank(aggregate="mean")


@pytest.mark.parametrize("n_copies", [1, 12])
def test_class_eviction_admits_real_class(n_copies, caplog):
    selector = fit_selector(TEXTS, LABELS)
    expected = selector.table("w0", "c0").a
    labels = [f"id{i}" for i in range(10_500)]
    selector.learn_many(["ticket"] * 10_500, labels, w=[n_copies] * 10_500)
    selector.learn_many(["novel"] * 50, ["new"] * 50)
    assert len(selector.classes) == 10_504 - selector.class_evictions <= MAX_CLASSES
    assert selector.table("novel", "new").a == 50
    assert selector.table("w0", "c0").a == expected
    assert selector.documents == 13_550
    assert "smallest classes" in caplog.text
    assert "id0" not in caplog.text


def test_class_eviction_call_boundaries():
    texts = TEXTS * 6
    labels = [LABELS[i % 3000] if i % 4 == 0 else [f"id{i}"] for i in range(len(texts))]
    whole, single = fit_selector(texts, labels), Selector()
    for i, (text, label) in enumerate(zip(texts, labels, strict=True)):
        single.learn_one(text, label)
        if i == 13_400:
            single = pickle.loads(pickle.dumps(single))
    assert whole.class_evictions > 0
    assert (single.classes, single.vocabulary) == (whole.classes, whole.vocabulary)
    assert get_counts(single) == get_counts(whole)


def test_class_eviction_on_merge():
    selector = fit_selector(TEXTS, LABELS)
    selector.merge(fit_selector(["ticket"] * MAX_CLASSES, range(MAX_CLASSES)))
    assert len(selector.classes) <= MAX_CLASSES
    assert set(selector.classes[:3]) == set(LABELS)


def test_class_eviction_with_monitor():
    monitor = DriftMonitor(Selector())
    monitor.selector.learn_many(TEXTS * 5, [*range(12_000), *LABELS])
    monitor = pickle.loads(pickle.dumps(monitor))
    assert monitor.report()["documents"] == 15_000
    assert set(monitor.selector.classes[-3:]) == set(LABELS)


def test_class_eviction_keeps_late_labels_out_of_traffic(monkeypatch):
    tested_texts, observe_batch = [], DriftDetector.observe_batch

    def record_batch(detector, batch, is_labelled, is_late, contents):
        tested_texts.extend(itertools.compress(contents, ~is_late))
        return observe_batch(detector, batch, is_labelled, is_late, contents)

    monkeypatch.setattr(DriftDetector, "observe_batch", record_batch)
    selector = DriftMonitor(Selector()).selector
    documents = [Document(f"w{i}", i, is_late_label=i % 3 > 0) for i in range(MAX_CLASSES + 50)]
    selector.learn_documents(documents)
    assert selector.class_evictions > 0
    assert tested_texts == [document.content for document in documents[::3]]
