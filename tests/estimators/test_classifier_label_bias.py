"""Biased, noisy and stray labels must not damage a classifier, and a lasting change is followed."""

import itertools
import logging

import numpy as np
import pytest

from streamsel import Classifier, MultiLabelClassifier, Selector
from streamsel.documents import Document
from tests.estimators.test_classifier import StaticFollower, compute_error
from tests.support.streams import generate_topical_texts

INITIAL_SIZE, TEST_SIZE = 1500, 1000


def create_follower_classifier(texts, labels):
    selector, model = Selector(k=500), Classifier(StaticFollower())
    selector.learn_many(texts, labels)
    model.selector.vocabulary = selector.vocabulary
    return model


@pytest.fixture(params=["recommended", "selected", "follower"])
def setup(request):
    def train_model(classes=2, length=14, size=6000):
        texts, labels = generate_topical_texts(size, classes, length=length)
        initial = texts[:INITIAL_SIZE], labels[:INITIAL_SIZE]
        model = Classifier(Selector(k=500) if request.param == "selected" else None)
        if request.param == "follower":
            model = create_follower_classifier(*initial)
        model.learn_many(*initial)
        rest = list(zip(texts, labels, strict=True))[INITIAL_SIZE:-TEST_SIZE]
        return model, rest, lambda: compute_error(model, texts[-TEST_SIZE:], labels[-TEST_SIZE:])

    return train_model


def learn_pairs(model, pairs):
    model.learn_many(*zip(*pairs, strict=True))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("is_live", [True, False], ids=["own errors", "earlier errors"])
def test_review_queue(setup, classes, is_live):
    model, rest, measure_error = setup(classes)
    errors = [measure_error()]
    queue = ((text, label) for text, label in rest if model.predict_one(text) != label)
    for count, (text, label) in enumerate(queue if is_live else list(queue), 1):
        model.learn_one(text, label)
        if count % 40 == 0:
            errors.append(measure_error())
    assert len(errors) > 2
    assert max(errors) < errors[0] + 0.04


def test_one_class_backfill(setup):
    model, rest, measure_error = setup(classes=3)
    before = measure_error()
    learn_pairs(model, [pair for pair in rest if pair[1] == "c0"])
    assert measure_error() < before + 0.04


@pytest.mark.parametrize("episode", ["random", "unique", "swapped", "merged"])
def test_bad_label_episode(setup, episode):
    model, rest, measure_error = setup(classes=4)
    before, rng = measure_error(), np.random.default_rng(0)
    corrupt_label = {
        "random": lambda label: f"c{rng.integers(4)}",
        "unique": lambda label: str(rng.random()),
        "swapped": lambda label: f"c{3 - int(label[1])}",
        "merged": lambda label: f"c{int(label[1]) % 2}",
    }[episode]
    learn_pairs(model, [(text, corrupt_label(label)) for text, label in rest[:300]])
    # Merged labels are followed as a concept change, and splitting classes again needs more labels.
    learn_pairs(model, rest[300 : 1050 if episode == "merged" else 800])
    assert measure_error() < before + 0.02


def test_lasting_label_swap(setup, caplog):
    model, rest, measure_error = setup(length=25)
    before = measure_error()
    with caplog.at_level(logging.INFO, "streamsel"):
        learn_pairs(model, [(text, f"c{1 - int(label[1])}") for text, label in rest[:200]])
    assert 1 - measure_error() < before + 0.05
    assert "The classifier detected a concept change" in caplog.text


@pytest.mark.parametrize("initial_size", [0, 600])
@pytest.mark.parametrize("selector", [None, Selector()], ids=["recommended", "selected"])
def test_new_class_after_unique_labels(selector, initial_size):
    texts, labels = generate_topical_texts(10_500, length=6)
    model = Classifier(selector and selector.clone())
    model.learn_many(texts[:initial_size], labels[:initial_size])
    model.learn_many(texts, range(10_500))
    assert len(model.predict_proba_one("")) < 1100
    for index in range(600):
        model.learn_one(texts[index], labels[index])
        if index % 4 == 0:
            model.learn_one(f"refund my invoice {texts[-index][:8]}", "billing")
    assert model.predict_one("refund the invoice") == "billing"
    assert len(model.predict_proba_one("")) < 50


def test_new_class_backfill():
    texts, labels = generate_topical_texts(2000)
    model = Classifier()
    model.learn_many(texts[:1500], labels[:1500])
    before = compute_error(model, texts[1500:], labels[1500:])
    model.learn_documents([Document(f"refund invoice {text[:12]}", "new") for text in texts[:200]])
    assert model.predict_one(f"refund invoice {texts[-1][:12]}") == "new"
    assert compute_error(model, texts[1500:], labels[1500:]) < before + 0.03


def test_reverted_labels_leave_little_effect():
    texts, labels = generate_topical_texts(1500, 4, length=14)
    pairs, probes = list(zip(texts[:1000], labels[:1000], strict=True)), texts[1000:]
    clean, corrected = Classifier(), Classifier()
    learn_pairs(clean, pairs)
    wrong_pairs = [(text, f"c{3 - int(label[1])}") for text, label in pairs[::5]]
    for index, pair in enumerate(pairs):
        corrected.learn_one(*(pair if index % 5 else wrong_pairs[index // 5]))
    for (text, wrong_label), (_, label) in zip(wrong_pairs, pairs[::5], strict=True):
        corrected.learn_documents([Document(text, label, previous_label=wrong_label)])
    assert compute_error(corrected, probes, clean.predict_many(probes)) < 0.09


def test_steady_noisy_labels_are_no_concept_change():
    rng = np.random.default_rng(0)
    for seed in range(3):
        labels = rng.integers(60, size=5000)
        words = np.where(
            rng.random((5000, 6)) < 0.6, labels[:, None], rng.integers(60, size=(5000, 6))
        )
        texts = [" ".join(f"c{c}w{rng.integers(20)}" for c in row) for row in words]
        noisy = np.where(rng.random(5000) < 0.2, rng.integers(60, size=5000), labels)
        model = Classifier(Selector() if seed else None)
        model.learn_many(texts, noisy)
        assert model.to_state()["model"]["change_count"] == 0


def test_offsets_follow_recent_class_frequencies():
    texts, labels = generate_topical_texts(6000, 2, length=4)
    model, pairs = Classifier(Selector()), list(zip(texts, labels, strict=True))
    learn_pairs(model, pairs[:5000])
    before = model.predict_proba_one("")["c0"]
    learn_pairs(model, [pair for i, pair in enumerate(pairs[5000:]) if pair[1] == "c0" or i % 2])
    assert (
        model.to_state()["model"]["linear"]["classes"]["offsets"][model._model.classes.ids["c0"]]
        > 0.1
    )
    assert model.predict_proba_one("")["c0"] > before + 0.08


@pytest.fixture
def tagger_setup():
    texts, labels = generate_topical_texts(6000, 3, length=25)
    pairs = [
        (f"{text} asap", [label, "urgent"]) if index % 4 == 0 else (text, [label])
        for index, (text, label) in enumerate(zip(texts, labels, strict=True))
    ]
    model = MultiLabelClassifier()
    learn_pairs(model, pairs[:INITIAL_SIZE])
    return model, pairs[INITIAL_SIZE:-TEST_SIZE], pairs[-TEST_SIZE:]


def flag_tagging_errors(model, pairs):
    predicted = model.predict_with_probabilities([text for text, _ in pairs])[0]
    return np.array([set(a) != set(b) for a, (_, b) in zip(predicted, pairs, strict=True)])


@pytest.mark.parametrize("regime", ["queue", "backfill", "random", "unique"])
def test_multi_label_regimes(tagger_setup, regime):
    model, rest, test = tagger_setup
    before, rng = flag_tagging_errors(model, test).mean(), np.random.default_rng(0)
    pairs = {
        "queue": list(itertools.compress(rest, flag_tagging_errors(model, rest)))[:300],
        "backfill": [pair for pair in rest if pair[1] == ["c0"]],
        "random": [(text, [f"c{rng.integers(3)}"]) for text, _ in rest[:150]] + rest[-500:],
        "unique": [(text, [text]) for text, _ in rest[:500]] + rest[-500:],
    }[regime]
    learn_pairs(model, pairs)
    assert flag_tagging_errors(model, test).mean() < before + 0.04


def test_multi_label_concept_change(tagger_setup):
    model, rest, test = tagger_setup
    before, renamed = flag_tagging_errors(model, test).mean(), {"c0": "c1", "c1": "c2", "c2": "c0"}
    rest, test = ([(x, [renamed.get(y, y) for y in ys]) for x, ys in part] for part in (rest, test))
    learn_pairs(model, rest[:300])
    assert flag_tagging_errors(model, test).mean() < before + 0.05
