import math
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import checks, evaluate, metrics, naive_bayes

from streamsel import Classifier, DriftMonitor, Follower, Selector, Tokenizer
from streamsel.estimators.filtering import VocabularyFilter
from streamsel.serialization import archive
from tests.support.harness import wait_until
from tests.support.streams import generate_topical_texts

TEXTS, LABELS = generate_topical_texts(3000, length=30)
PROBES = TEXTS[-20:]


class StaticFollower(VocabularyFilter):
    """A follower whose vocabulary the test sets."""

    vocabulary = None


def train_classifier(size=1000, **settings):
    model = Classifier(Selector(**{"k": 300, **settings}))
    model.learn_many(TEXTS[:size], LABELS[:size])
    return model


def run_prequential(model, texts, labels):
    errors = []
    for text, label in zip(texts, labels, strict=True):
        errors.append(model.predict_one(text) != label)
        model.learn_one(text, label)
    return np.array(errors)


def compute_error(model, texts, labels):
    return np.mean(np.array(model.predict_many(texts)) != np.array(labels))


def get_model_size(model):
    return len(pickle.dumps(model)) - len(pickle.dumps(model.selector))


def rotate_labels(labels, shift):
    return [f"c{(int(label[1]) + shift) % 3}" for label in labels]


@pytest.mark.parametrize(
    "model",
    [Classifier(Selector(k=5)), Classifier(class_weight="balanced")],
    ids=["k=5", "default"],
)
def test_check_estimator(model):
    checks.check_estimator(model)


def test_predict_untrained_and_single_class():
    model = Classifier()
    assert (model.predict_one("a"), model.predict_proba_one("a")) == (None, {})
    assert model.predict_many(["a"]) == [None]
    assert model.predict_proba_many(["a"]) == [{}]
    model.learn_one("", "x")
    assert model.predict_proba_one("b") == {"x": 1.0}
    assert model.explain_one("b") == {}


def test_accuracy_correlated_terms():
    # Ten words that always come together, and fit the label two times in three.
    footers = np.where(np.arange(3000) % 3, LABELS, rotate_labels(LABELS, 1))
    texts = [
        text + "".join(f" {footer}f{i}" for i in range(10))
        for text, footer in zip(TEXTS, footers, strict=True)
    ]
    results, samples = [], list(zip(texts, LABELS, strict=True))
    peer = Selector(k=300) | naive_bayes.MultinomialNB()
    for model in (Classifier(Selector(k=300)), peer):
        metric = metrics.Accuracy() + metrics.CrossEntropy()
        evaluate.progressive_val_score(samples, model, metric)
        results.append(metric.get())
    (accuracy, loss), (peer_accuracy, peer_loss) = results
    assert accuracy > peer_accuracy + 0.01
    assert loss < peer_loss / 1.5


def test_predict_proba_calibration():
    texts, labels = generate_topical_texts(6000, length=5)
    model = Classifier(Selector(k=300))
    model.learn_many(texts[:3000], labels[:3000])
    confidence = np.array([max(p.values()) for p in model.predict_proba_many(texts[3000:])])
    is_correct = np.array(model.predict_many(texts[3000:])) == np.array(labels[3000:])
    for third in np.array_split(confidence.argsort(), 3):
        assert confidence[third].mean() == pytest.approx(is_correct[third].mean(), abs=0.05)


@pytest.mark.parametrize("shift", [0, 1], ids=["steady", "after a change"])
def test_predict_unselected_terms(shift):
    model = train_classifier(k=50)
    model.learn_many(TEXTS[1000:1200], rotate_labels(LABELS[1000:1200], shift))
    model.selector.k = 10
    for text in PROBES:
        kept = " ".join(word for word in text.split() if word in model.selector.vocabulary)
        assert kept != text
        assert model.predict_proba_one(text) == model.predict_proba_one(kept)


def test_predict_newly_selected_term():
    model = Classifier(Selector(k=10, never_keep=["pills"]))
    model.learn_many(["cheap pills", "the meeting"] * 50, ["spam", "ham"] * 50)
    assert model.predict_proba_one("pills")["spam"] < 0.6
    model.selector.never_keep = None
    assert model.predict_proba_one("pills")["spam"] > 0.8


def test_predict_empty_vocabulary():
    model = Classifier(Selector())
    model.learn_many(["cheap", "meeting", "meeting"] * 30, ["spam", "ham", "ham"] * 30)
    model.selector.min_df = 1000
    assert model.predict_proba_one("cheap") == model.predict_proba_one("")
    assert model.predict_one("cheap") == "ham"


def test_learn_content_types():
    models = [Classifier(Selector(k=100)) for _ in range(3)]
    forms = [str, str.split, Tokenizer().transform_one]
    for model, form in zip(models, forms, strict=True):
        model.learn_many(list(map(form, TEXTS[:500])), LABELS[:500])
    first, *others = (m.predict_proba_one(f(PROBES[0])) for m, f in zip(models, forms, strict=True))
    assert others == [pytest.approx(first)] * 2


def test_selector_tokenizer():
    model = Classifier(Selector(tokenizer=Tokenizer(ngrams=2)))
    model.learn_many(["dog bites man", "man bites dog"] * 30, ["dull", "news"] * 30)
    assert model.predict_many(["Man bites dog", "Dog bites man"]) == ["news", "dull"]


@pytest.mark.parametrize("selector", [Selector(k=100), None], ids=["selected", "recommended"])
def test_learn_many_equals_learn_one(selector):
    labels = LABELS[:700] + rotate_labels(LABELS[700:1000], 1)
    one, many = (Classifier(selector and selector.clone()) for _ in range(2))
    run_prequential(one, TEXTS[:1000], labels)
    many.learn_many(TEXTS[:1000], labels)
    assert one.predict_proba_many(PROBES) == many.predict_proba_many(PROBES)


def test_predict_after_new_class():
    model, text = train_classifier(), PROBES[0]
    before = model.predict_proba_one(text)
    model.learn_one(text, "new")
    after = model.predict_proba_one(text)
    assert after.keys() - before.keys() == {"new"}
    assert after == model.predict_proba_one(text + " ")


def test_learn_weights_and_times():
    model, reference = Classifier(Selector(half_life="1h")), Selector(half_life="1h")
    samples = [("a b", "x", {"w": 3.0, "t": 1e9}), ("b c", "y", {"t": 1e9 + 3600})] * 2
    evaluate.progressive_val_score(
        [(x, y, {**k}) for x, y, k in samples], model, metrics.Accuracy()
    )
    for x, y, keywords in samples:
        reference.learn_one(x, y, **keywords)
    assert model.selector.table("b", "x") == reference.table("b", "x") == (3.0, 2.0, 0.0, 0.0)


def test_learn_unlabelled():
    model = Classifier()
    monitor = DriftMonitor(model.selector)
    model.learn_many(["a", "b", "c"], ["x", None, math.nan])
    assert (monitor.report()["documents"], model.selector.documents) == (3, 1)
    assert model.predict_proba_one("b") == {"x": 1.0}


def test_learn_extreme_weights():
    model = Classifier(Selector(rescore_every=10**6))
    model.learn_many(["a x", "b y"] * 20, ["a", "b"] * 20)
    before = model.predict_proba_one("x")
    model.learn_one("x", "b", w=0)
    assert model.predict_proba_one("x") == before
    model.learn_one("x", "b", w=500)
    assert model.predict_one("x") == "b"


@pytest.mark.parametrize("library", [pd, pl])
def test_predict_many_frame_library(library):
    model = Classifier(Selector(k=100))
    numbers = [int(label[1]) for label in LABELS[:300]]
    model.learn_many(library.Series(TEXTS[:300]), library.Series(numbers))
    column = library.Series(PROBES)
    predicted, probabilities = model.predict_many(column), model.predict_proba_many(column)
    assert isinstance(predicted, library.Series)
    assert predicted.to_list() == [model.predict_one(text) for text in PROBES]
    assert list(map(int, probabilities.columns)) == list(model.predict_proba_one(""))
    expected = [list(model.predict_proba_one(text).values()) for text in PROBES]
    assert probabilities.to_numpy().tolist() == expected


def test_predict_many_pandas_index():
    column = pd.Series(PROBES[:2], index=["p", "q"])
    model = train_classifier(100)
    assert list(model.predict_many(column).index) == ["p", "q"]
    assert list(model.predict_proba_many(column).index) == ["p", "q"]


def test_explain_one_log_odds():
    model, text = train_classifier(), PROBES[0]

    def compute_log_odds(words, label):
        p = model.predict_proba_one(words)[label]
        return math.log(p / (1 - p))

    for label in (None, "c0", "c1"):
        explanation, target = model.explain_one(text, label), label or model.predict_one(text)
        assert explanation.keys() == model.selector.transform_one(text).keys()
        assert list(explanation.values()) == sorted(explanation.values(), reverse=True)
        for term, value in explanation.items():
            rest = [word for word in text.split() if word != term]
            assert value == pytest.approx(
                compute_log_odds(text, target) - compute_log_odds(rest, target), abs=1e-6
            )
    with pytest.raises(ValueError, match="no document has the label 'c9'"):
        model.explain_one(text, "c9")


@pytest.mark.parametrize("half_life", ["auto", None])
def test_drift_label_rotation(half_life):
    model = train_classifier(half_life=half_life)
    steady = compute_error(model, TEXTS[1000:], LABELS[1000:])
    for start, shift in ((1000, 1), (1500, 0), (2000, 1), (2500, 2)):
        part = slice(start, start + 500)
        errors = run_prequential(model, TEXTS[part], rotate_labels(LABELS[part], shift))
        assert errors[100:].mean() < steady + 0.08


def test_drift_class_split():
    model = Classifier(Selector(k=300))
    model.learn_many(TEXTS[:1500], [label.replace("c2", "c1") for label in LABELS[:1500]])
    assert run_prequential(model, TEXTS[1500:], LABELS[1500:])[300:].mean() < 0.15


@pytest.mark.parametrize("classes", [2, 4, 60])
def test_learn_sorted_labels(classes):
    labels = [i % classes for i in range(3000)]
    texts = [f"{x} own{y}x{i % 7}" for i, (x, y) in enumerate(zip(TEXTS, labels, strict=True))]
    errors = []
    for order in (range(2500), sorted(range(2500), key=labels.__getitem__)):
        model = Classifier(Selector(k=500))
        model.learn_many([texts[i] for i in order], [labels[i] for i in order])
        model.selector.rescore(exact=True)
        errors.append(compute_error(model, texts[2500:], labels[2500:]))
    assert errors[1] < errors[0] + 0.05


def test_follower_without_labels(tmp_path):
    source = train_classifier(2000)
    (tmp_path / "chi2.json").write_bytes(source.selector.vocabulary.to_json())
    with Follower(path=tmp_path / "chi2.json") as follower:
        late = compute_error(Classifier(follower), TEXTS[2000:], LABELS[2000:])
    assert late < compute_error(source, TEXTS[2000:], LABELS[2000:]) + 0.1


def test_follower_reset_after_change():
    selector, model = Selector(k=300), Classifier(StaticFollower())
    selector.learn_many(TEXTS[:1500], LABELS[:1500])
    model.selector.vocabulary = selector.vocabulary
    model.learn_many(TEXTS[1500:2000], LABELS[1500:2000])
    for start, stop, shift in ((1500, 2000, 0), (2000, 2400, 1)):
        selector.learn_many(TEXTS[start:stop], rotate_labels(LABELS[start:stop], shift))
        model.selector.vocabulary = selector.vocabulary
        model.predict_one("")
    fresh = Classifier(model.selector)
    assert model.predict_proba_many(PROBES) == list(
        map(pytest.approx, fresh.predict_proba_many(PROBES))
    )


def test_pickle_other_process(tmp_path):
    labels = LABELS[:600] + rotate_labels(LABELS[600:1000], 1)
    model = Classifier(Selector(k=100))
    model.learn_many(TEXTS[:707], labels[:707])
    model.predict_one("a private text")
    pickled = pickle.dumps((model, TEXTS[707:1000], labels[707:], PROBES))
    assert b"private" not in pickled
    script = (
        "import pickle, sys; model, texts, labels, probes = pickle.load(sys.stdin.buffer);"
        "model.learn_many(texts, labels);"
        "pickle.dump(model.predict_proba_many(probes), sys.stdout.buffer)"
    )
    result = subprocess.run([sys.executable, "-c", script], input=pickled, capture_output=True)
    model.learn_many(TEXTS[707:1000], labels[707:])
    assert pickle.loads(result.stdout) == model.predict_proba_many(PROBES), result.stderr


@pytest.mark.parametrize("follows", [False, True])
@pytest.mark.parametrize(
    ("method", "arguments", "cause"),
    [
        ("learn_one", ("a", ["x", "y"]), "one label for each document"),
        ("learn_one", ("a", "new", -1), "w must be a weight"),
        ("learn_one", (7, "new"), "a document must be text"),
        ("learn_one", ({"a": "b"}, "new"), "not a number"),
        ("learn_one", ("a", "\ud800"), "surrogate"),
        ("learn_many", (["w1", 7], ["c0", "new"]), "a document must be text"),
        ("learn_many", (["w1", "w2"], ["c0"]), "2 documents but 1 labels"),
        ("learn_many", (["w1", "w2"], ["c0", "c1"], [1, math.nan]), "w must be a weight"),
    ],
)
def test_learn_invalid_input(follows, method, arguments, cause):
    model = train_classifier(100)
    selector = model.selector
    if follows:
        model = Classifier(StaticFollower())
        model.selector.vocabulary = selector.vocabulary
    before = model.predict_proba_many(PROBES)
    with pytest.raises((TypeError, ValueError), match=cause):
        getattr(model, method)(*arguments)
    assert model.predict_proba_many(PROBES) == before
    assert selector.documents == 100


def test_selector_invalid_type():
    with pytest.raises(ValueError, match="selector must be a Selector or a Follower"):
        Classifier(2000)


@pytest.mark.parametrize("half_life", ["auto", 3, "1s"])
def test_predict_proba_extreme_input(half_life):
    rng = np.random.default_rng(0)
    model = Classifier(Selector(k=6, half_life=half_life))
    for step in range(1500):
        x = {int(t): rng.choice([1, 1e-300, 1e99, -4]) for t in rng.integers(12, size=step % 9)}
        probabilities = model.predict_proba_one(x).values()
        assert not probabilities or sum(probabilities) == pytest.approx(1)
        assert all(map(math.isfinite, model.explain_one(x).values()))
        w = rng.choice([0, 1e-300, 1, 1e12])
        model.learn_one(x, int(rng.integers(1 + step // 100)), w=w, t=1e9 + step**2 / 500)


def test_memory_new_terms():
    model, sizes = Classifier(Selector(k=200, max_terms=5000)), []
    for epoch in range(6):
        texts = [f"{text[:40]} new{epoch}x{i} new{epoch}y{i // 2}" for i, text in enumerate(TEXTS)]
        model.learn_many(texts, LABELS)
        sizes.append(get_model_size(model))
    assert max(sizes) < 200 * 1500


def test_memory_many_classes():
    model = Classifier(Selector(k=100_000))
    labels = list(range(1000)) * 3
    texts = [" ".join(f"c{label}w{word}" for word in range(20)) for label in labels]
    model.learn_many(texts, labels)
    model.selector.rescore()
    assert model.predict_many(texts[:1000]) == labels[:1000]
    assert get_model_size(model) < 20_000 * 400


def test_follower_without_vocabulary(tmp_path):
    with Follower(path=tmp_path / "chi2.json") as follower:
        model = Classifier(follower)
        model.learn_many(["cheap pills", "team meeting"] * 50, ["spam", "ham"] * 50)
        assert model.predict_many(["cheap", "meeting"]) == ["spam", "ham"]
        published = Selector()
        published.learn_many(["free loans", "our agenda"] * 500, ["spam", "ham"] * 500)
        archive.write_atomically(tmp_path / "chi2.json", published.vocabulary.to_json())
        wait_until(lambda: follower.vocabulary)
        assert model.predict_many(["loans", "agenda"]) == ["spam", "ham"]
        assert model.explain_one("cheap loans").keys() == {"loans"}
