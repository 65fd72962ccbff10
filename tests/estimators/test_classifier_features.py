"""The recommended features, metadata fields, class weights, corrections and stored forms."""

import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from river import checks, datasets

from streamsel import Classifier, DriftMonitor, Follower, MultiLabelClassifier, Selector, Tokenizer
from streamsel.documents import Document
from streamsel.errors import CorruptStateError
from streamsel.estimators.classifier_factory import load_classifier
from streamsel.models import features, linear, model_base
from streamsel.serialization import archive
from tests.estimators.test_classifier import compute_error, get_model_size, rotate_labels
from tests.support.streams import generate_topical_texts

TEXTS, LABELS = generate_topical_texts(2000, length=20)
PROBES = TEXTS[-10:]
LABEL_SETS = [
    [label, "urgent"][index % 3 == 0 : 1 + (index % 5 == 0)] for index, label in enumerate(LABELS)
]
TAGGED_TEXTS = [
    " ".join([text, *(f"about{label}" for label in labels)])
    for text, labels in zip(TEXTS, LABEL_SETS, strict=True)
]
FACTORIES = {
    "recommended": (Classifier, TEXTS, LABELS),
    "selected": (lambda: Classifier(Selector(k=200)), TEXTS, LABELS),
    "changed": (Classifier, TEXTS, LABELS[:400] + rotate_labels(LABELS[400:], 1)),
    "multi-label": (MultiLabelClassifier, TAGGED_TEXTS, LABEL_SETS),
    "multi-label selected": (lambda: MultiLabelClassifier(Selector()), TAGGED_TEXTS, LABEL_SETS),
}


@pytest.fixture(params=FACTORIES.values(), ids=FACTORIES)
def trained(request):
    create_model, texts, labels = request.param
    model = create_model()
    model.learn_many(texts[:707], labels[:707])
    return model, texts[707:1000], labels[707:1000]


def test_recommended_features_generalize():
    model = Classifier()
    texts = ["refunded", "crashing", "dog bites man", "man bites dog", "ok?", "ok!"]
    model.learn_many(texts * 30, list(range(6)) * 30)
    assert model.predict_many(["refunds", "crashed", *texts[2:]]) == list(range(6))
    assert list(model.explain_one("refunds zzz")) == ["refunds"]
    assert set(model.selector.rank().terms) <= {"refunded", "crashing", "dog", "bites", "man", "ok"}


def test_recommended_features_respect_selector():
    selector = Selector(never_keep=["secret"], tokenizer=Tokenizer(mask=["zq[0-9]+"]))
    model = Classifier(selector, features="recommended")
    model.learn_many(
        [f"{word} n{i}" for i in range(20) for word in ("secret zq17", "b")], [0, 1] * 20
    )
    assert b"secr" not in model.export()
    assert b"zq1" not in model.export()


def test_never_keep_after_training():
    model = Classifier()
    model.learn_many(
        [f"{word} n{i}" for i in range(20) for word in ("my secret", "b")], [0, 1] * 20
    )
    assert b"secret" in model.export()
    model.selector.never_keep = ["secret"]
    assert b"secr" not in model.export()
    assert list(model.explain_one("my secret")) == ["my"]


def test_clone_keeps_features():
    assert Classifier().clone().features == "recommended"
    assert Classifier().clone({"selector": Selector(k=5)}).features == "selected"
    with pytest.raises(ValueError, match="class_weight cannot be changed"):
        Classifier().class_weight = "balanced"


def test_eviction_bounds_memory(monkeypatch):
    for module in (features, model_base):
        monkeypatch.setattr(module, "MAX_TERMS", 20_000)
    monkeypatch.setattr(linear, "MAX_ENTRIES", 20_000)
    monkeypatch.setattr(model_base, "MAX_PAIRS", 50_000)
    one, many, sizes = Classifier(), Classifier(), []
    for epoch in range(4):
        texts = [f"{text} new{epoch}x{i}" for i, text in enumerate(TEXTS[:1500])]
        many.learn_many(texts, LABELS[:1500])
        sizes.append(get_model_size(many))
        if epoch == 0:
            for text, label in zip(texts, LABELS, strict=False):
                one.learn_one(text, label)
            assert one.predict_proba_many(PROBES) == many.predict_proba_many(PROBES)
    assert many.n_terms <= 20_000
    assert max(sizes) < 2_500_000
    assert compute_error(many, TEXTS[1500:], LABELS[1500:]) < 0.25


@pytest.mark.parametrize("selector", [None, Selector(), Selector(on="text")])
def test_on_uses_metadata(selector):
    model = Classifier(selector and selector.clone(), on="text")
    records = [{"text": text, "channel": f"ch{label}"} for text, label in zip(TEXTS, LABELS[::-1])]  # noqa: B905
    model.learn_many(pd.DataFrame(records[:500]), LABELS[::-1][:500])
    assert compute_error(model, records[500:700], LABELS[::-1][500:700]) < 0.05
    assert next(iter(model.explain_one(records[600]))).startswith("channel=")
    assert model.selector.rank()[0].term.startswith("channel=")


def test_class_weight_balanced():
    texts, labels = generate_topical_texts(9000, classes=2)
    kept = [i for i in range(7000) if labels[i] == "c0" or i % 15 == 0]
    recalls = []
    for class_weight in (None, "balanced"):
        model = Classifier(class_weight=class_weight)
        model.learn_many([texts[i] for i in kept], [labels[i] for i in kept])
        recalls.append(1 - compute_error(model, texts[7000:], labels[7000:]))
    assert recalls[1] > recalls[0] + 0.05


def test_learn_documents_outcomes():
    batch, single = Classifier(), Classifier()
    outcomes = batch.learn_documents(list(map(Document, TEXTS[:300], [None, *LABELS[1:300]])))
    assert outcomes[0].predicted is outcomes[1].predicted is None
    single.learn_one(TEXTS[1], LABELS[1])
    for text, label, outcome in zip(TEXTS[2:], LABELS[2:], outcomes[2:], strict=False):
        assert outcome.predicted == single.predict_one(text)
        expected = single.predict_proba_one(text).get(label, math.nan)
        assert outcome.probability == pytest.approx(expected, nan_ok=True)
        single.learn_one(text, label)


def test_monitor_receives_outcomes():
    model, received = Classifier(), []
    monitor = DriftMonitor(model.selector)
    model.selector.detectors[0].record_predictions = received.extend
    model.learn_many(["a", "a", "b", "b"], ["x", "x", "y", None])
    assert (received, monitor.report()["documents"]) == ([True, False], 4)


@pytest.mark.parametrize("selector", [None, Selector()], ids=["recommended", "selected"])
def test_revert_and_correction(selector):
    model, texts = Classifier(selector), [f"zebra yak {text}" for text in ("a", "b", "c") * 3]
    model.learn_many(TEXTS[:500], LABELS[:500])
    before = model.predict_proba_one("zebra yak")
    model.learn_many(texts + TEXTS[500:700], ["c1"] * 9 + LABELS[500:700])
    assert model.predict_proba_one("zebra yak")["c1"] > 0.8
    for text in texts:
        model.revert(text, "c1")
    assert model.predict_proba_one("zebra yak")["c1"] < before["c1"] + 0.05
    with pytest.raises(ValueError, match="cannot revert"):
        model.revert(texts[0], "c1")
    model.learn_many(texts, ["c1"] * 9)
    model.learn_documents([Document(text, "c2", previous_label="c1") for text in texts])
    model.selector.rescore(exact=True)
    assert model.predict_one("zebra yak") == "c2"
    assert model.selector.documents == 709


@pytest.mark.parametrize("method", ["save", "pickle"])
def test_round_trip_continues(trained, method, tmp_path):
    model, texts, labels = trained
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model")
    if method == "pickle":
        loaded = pickle.loads(pickle.dumps(model))
    model.learn_many(texts, labels)
    for text, label in zip(texts, labels, strict=True):
        loaded.learn_one(text, label)
    assert loaded.predict_proba_many(PROBES) == model.predict_proba_many(PROBES)


def test_save_follower(tmp_path):
    selector = Selector()
    selector.learn_many(TEXTS, LABELS)
    (tmp_path / "chi2.json").write_bytes(selector.vocabulary.to_json())
    with Follower(path=tmp_path / "chi2.json") as follower:
        model = Classifier(follower)
        model.learn_many(TEXTS[:100], LABELS[:100])
        model.save(tmp_path / "model")
    with (loaded := Classifier.load(tmp_path / "model")).selector:
        assert loaded.predict_proba_many(PROBES) == model.predict_proba_many(PROBES)


def test_export_predicts(trained):
    model, texts, labels = trained
    exported = load_classifier(model.export())
    assert type(exported) is type(model)
    pairs = zip(exported.predict_many(texts), model.predict_many(texts), strict=True)
    assert np.mean([actual == expected for actual, expected in pairs]) > 0.85
    assert exported.explain_one(texts[0]).keys() <= set(texts[0].split())
    assert len(model.export()) < get_model_size(model) / 2
    with pytest.raises(ValueError, match="only predicts"):
        exported.learn_one(texts[0], labels[0])


def test_export_requires_distinct_documents(trained):
    model, texts, labels = trained
    model.learn_many(["Jqxz kvzq", "JQXZ  kvzq"] * 10, ["ssn"] * 20)
    model.learn_many([f"wombat {text}" for text in texts[:5]], [labels[1]] * 5)
    model.selector.rescore(exact=True)
    data = model.export()
    assert not any(secret in data for secret in (b"jqx", b"kvz", b"ssn"))
    assert (b"wombat" in data) == ("wombat" in model.explain_one("wombat"))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (("cells", "classes"), "cell classes"),
        (("rows", "sizes"), "row sizes"),
        (("training", "entries", "ids"), "buffered classes"),
        (("training", "documents", "term_counts"), "do not add up"),
    ],
)
def test_from_state_invalid_index(path, message):
    model = Classifier()
    model.learn_many(TEXTS[:50], LABELS[:50])
    column = (state := model.to_state())["model"]["linear"]
    for key in path:
        column = column[key]
    column[0] = 7
    with pytest.raises(CorruptStateError, match=message):
        Classifier.from_state(state, model.selector)


def test_load_other_kind(tmp_path):
    archive.write_atomically(tmp_path / "model", MultiLabelClassifier().export())
    with pytest.raises(CorruptStateError, match="expected a classifier, got multi_label"):
        Classifier.load(tmp_path / "model")


def test_multi_label_check_estimator(monkeypatch):
    # River would download this data set.
    rng = np.random.default_rng(0)
    rows = [dict(zip("abcd", values, strict=True)) for values in rng.random((200, 4)).tolist()]
    samples = [(x, {"first": x["a"] > 0.5, "second": x["b"] > 0.7}) for x in rows]
    monkeypatch.setattr(datasets.Music, "__iter__", lambda _: iter(copy.deepcopy(samples)))
    checks.check_estimator(MultiLabelClassifier())


def test_multi_label_accuracy_and_calibration():
    model = MultiLabelClassifier()
    assert model.predict_one("a") == model.predict_proba_one("a") == {}
    model.learn_many(TAGGED_TEXTS[:1500], LABEL_SETS[:1500])
    rows = model.predict_many(TAGGED_TEXTS[1500:])
    predicted = [{label for label, is_present in row.items() if is_present} for row in rows]
    assert np.mean([a == set(b) for a, b in zip(predicted, LABEL_SETS[1500:], strict=True)]) > 0.95
    probabilities = [row["urgent"][True] for row in model.predict_proba_many(TAGGED_TEXTS[1500:])]
    assert np.mean(probabilities) == pytest.approx(0.2, abs=0.02)
    assert next(iter(model.explain_one("w1 abouturgent w2", "urgent"))) == "abouturgent"


def test_multi_label_target_forms():
    dicts = [
        {name: name in labels for name in ("c0", "c1", "c2", "urgent")} for labels in LABEL_SETS
    ]
    results = []
    for targets in (LABEL_SETS[:300], dicts[:300], pd.DataFrame(dicts[:300])):
        model = MultiLabelClassifier()
        model.learn_many(TAGGED_TEXTS[:300], targets)
        results.append(model.predict_proba_many(PROBES))
    assert results[0] == results[1] == results[2]
    assert model.predict_many(pd.Series(PROBES)).tolist() == model.predict_many(PROBES)
