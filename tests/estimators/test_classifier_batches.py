"""Batches, columns, threads and restarts give the results of single calls."""

import itertools
import math
import pickle
import threading

import numpy as np
import pyarrow as pa
import pytest

from streamsel import Classifier, DriftMonitor, MultiLabelClassifier, Selector, Tokenizer
from streamsel.documents import Document
from streamsel.drift.detector import DriftDetector
from streamsel.engine import Engine
from streamsel.estimators import classifier_batch
from streamsel.models import cells, model_base
from streamsel.models import model as model_module
from streamsel.text import analyzer
from tests.support.streams import generate_topical_texts

TEXTS, _ = generate_topical_texts(1500, length=8)
# The classes grow to 44, so that rows widen, and some are sparse. The labels rotate once.
CLASSES = [index % min(2 + index // 12, 44) for index in range(len(TEXTS))]
TEXTS = [f"{text} t{label} u{label}" for text, label in zip(TEXTS, CLASSES, strict=True)]
TEXTS[700:710] = TEXTS[690:700]
LABELS = [None if i % 50 == 7 else (y + (i > 1100)) % 44 for i, y in enumerate(CLASSES)]
FACTORIES = {
    "recommended": Classifier,
    "selected": lambda: Classifier(Selector(k=150)),
    "evicting": lambda: Classifier(Selector(k=50, max_terms=300, rescore_every=90)),
    "deduplicating": lambda: Classifier(Selector(k=150, deduplicate=50)),
    "monitored": lambda: Classifier(DriftMonitor(Selector(k=150)).selector),
}


@pytest.fixture(autouse=True)
def _use_small_limits(monkeypatch):
    monkeypatch.setattr(analyzer, "_CHUNK_BYTES", 20_000)
    monkeypatch.setattr(model_base, "MAX_PAIRS", 80_000)


@pytest.mark.parametrize("create_model", FACTORIES.values(), ids=FACTORIES)
def test_batches_equal_single_calls(create_model, monkeypatch):
    single, predictions = create_model(), []
    for text, label in zip(TEXTS, LABELS, strict=True):
        predictions.append(None if label is None else single.predict_one(text))
        single.learn_one(text, label)
    expected = list(map(single.predict_proba_one, TEXTS[:400]))
    for thread_count in ("1", "3"):
        monkeypatch.setenv("STREAMSEL_THREADS", thread_count)
        model = create_model()
        outcomes = model.learn_documents(list(map(Document, TEXTS[:900], LABELS[:900])))
        assert [outcome.predicted for outcome in outcomes] == predictions[:900]
        model = pickle.loads(pickle.dumps(model))
        model.learn_many(pa.array(TEXTS[900:]), LABELS[900:])
        assert model.predict_proba_many(TEXTS[:400]) == expected


def test_dense_rows_equal_sparse_rows(monkeypatch):
    model = Classifier()
    model.learn_many(TEXTS[:1000], LABELS[:1000])
    state, sizes = model.to_state(), []
    for min_size in (0, 1000):
        monkeypatch.setattr("streamsel.models.linear.get_max_sparse_size", lambda _, n=min_size: n)
        state["model"]["linear"]["training"]["dense_rows"][:] = False
        loaded = Classifier.from_state(state, model.selector)
        for text in TEXTS[1000:]:  # The order of the additions differs.
            assert loaded.predict_proba_one(text) == pytest.approx(
                model.predict_proba_one(text), rel=1e-12
            )
        sizes.append(loaded._model.linear.scalars["n_pairs"])
    assert sizes[0] == model.n_terms * cells.compute_width(44) > 1.5 * sizes[1]


def test_interrupted_batch_leaves_usable_model(monkeypatch):
    model, calls = Classifier(), iter(range(3))
    monkeypatch.setattr(model_module, "compute_keys", lambda x: np.full(len(x), next(calls), "u4"))
    with pytest.raises(StopIteration):
        model.learn_many(TEXTS, [0, 1] * 750)
    assert 0 < model.n_terms <= len(model._model.linear.rows)
    assert model._model.linear.rows["scale"][: model.n_terms].all()
    assert math.isclose(sum(model.predict_proba_one(TEXTS[-1]).values()), 1)


def test_predict_with_probabilities():
    model, tagger = Classifier(), MultiLabelClassifier()
    assert model.predict_with_probabilities(["a"]) == ([None], [None])
    assert tagger.predict_with_probabilities(["a"]) == ([[]], [[]])
    model.learn_many(TEXTS[:300], CLASSES[:300])
    tagger.learn_many(TEXTS[:300], [[y, "low"][: 1 + (y < 5)] for y in CLASSES[:300]])
    probes = TEXTS[300:340]
    maxima = [max(row.values()) for row in model.predict_proba_many(probes)]
    assert model.predict_with_probabilities(probes) == (model.predict_many(probes), maxima)
    columns = tagger.predict_with_probabilities(probes)
    assert max(map(len, columns[0])) > 1
    for text, labels, probabilities in zip(probes, *columns, strict=True):
        flags, row = tagger.predict_one(text), tagger.predict_proba_one(text)
        assert set(labels) == set(filter(flags.get, flags))
        assert probabilities == [row[y][True] for y in labels] == sorted(probabilities)[::-1]


@pytest.mark.parametrize("features", ["selected", "recommended"])
@pytest.mark.parametrize(
    ("method", "arguments"), [("learn_one", [0]), ("predict_one", []), ("explain_one", [])]
)
def test_split_function_reenters_classifier(features, method, arguments):
    other = Classifier()

    def split_text(text):
        other.learn_one(text, "x")
        if "reenter" in text:
            model.learn_many(TEXTS[:50], CLASSES[:50])
        yield from text.split()

    model = Classifier(Selector(tokenizer=Tokenizer(split=split_text)), features=features)
    model.learn_many(TEXTS[:20], CLASSES[:20])
    with pytest.raises(RuntimeError, match="split function must not call the classifier"):
        getattr(model, method)("reenter", *arguments)
    model.learn_one("w1", 0)
    assert model.selector.documents == 21


@pytest.mark.parametrize("features", ["selected", "recommended"])
@pytest.mark.parametrize("deduplicate", [None, 50])
def test_monitor_tests_corrected_text_once(features, deduplicate, monkeypatch):
    tested_texts, observe_batch = [], DriftDetector.observe_batch

    def record_batch(detector, batch, is_labelled, is_late, contents):
        tested_texts.extend(itertools.compress(contents, ~is_late))
        return observe_batch(detector, batch, is_labelled, is_late, contents)

    monkeypatch.setattr(DriftDetector, "observe_batch", record_batch)
    documents = list(map(Document, TEXTS[:100], CLASSES[:100]))
    corrections = [
        Document(text, [None, 0, 1][index % 3], previous_label=CLASSES[index])
        for index, text in enumerate(TEXTS[:30])
    ]
    selector, expected = Selector(deduplicate=deduplicate), Selector(deduplicate=deduplicate)
    model = Classifier(DriftMonitor(selector).selector, features=features)
    outcomes = model.learn_documents(documents[:60] + corrections + documents[60:])
    expected.learn_documents(documents[:60] + corrections + documents[60:])
    assert selector.rank().to_json() == expected.rank().to_json()
    assert tested_texts == TEXTS[:100]
    assert [outcome.predicted is None for outcome in outcomes[59:91]] == [0, *[1] * 30, 0]


@pytest.mark.parametrize("create_model", FACTORIES.values(), ids=FACTORIES)
def test_several_batches_equal_one(create_model, monkeypatch):
    documents = list(map(Document, TEXTS, LABELS))
    monkeypatch.setenv("STREAMSEL_THREADS", "1")
    expected = create_model().evaluate_documents(documents)
    monkeypatch.setenv("STREAMSEL_THREADS", "3")
    monkeypatch.setattr(classifier_batch, "_LONG_TASK_SIZE", 300)
    actual = create_model().evaluate_batches([documents[:700], [], documents[700:]])
    assert actual.predicted == expected.predicted
    np.testing.assert_array_equal(actual.probabilities, expected.probabilities)


@pytest.mark.parametrize("features", ["selected", "recommended"])
def test_interrupt_waits_for_queued_tasks(features, monkeypatch):
    model, calls, count_documents = Classifier(Selector(), features=features), [], Engine.learn_many

    def interrupt_third_call(engine, contents, *arguments):
        calls.append(len(contents))
        if len(calls) == 3:
            raise KeyboardInterrupt
        count_documents(engine, contents, *arguments)

    monkeypatch.setenv("STREAMSEL_THREADS", "3")
    monkeypatch.setattr(classifier_batch, "_LONG_TASK_SIZE", 300)
    monkeypatch.setattr(Engine, "learn_many", interrupt_third_call)
    with pytest.raises(KeyboardInterrupt):
        model.learn_many(TEXTS, CLASSES)
    assert not [
        thread for thread in threading.enumerate() if thread.name.startswith("streamsel-seq")
    ]
    assert model.selector.documents == sum(calls[:2])
    assert model._model.n_documents == sum(calls[: 2 if features == "selected" else 3])
    assert math.isclose(sum(model.predict_proba_one(TEXTS[0]).values()), 1)
