import itertools
import pickle
import subprocess
import sys
import warnings

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import (
    checks,
    compose,
    evaluate,
    feature_extraction,
    linear_model,
    metrics,
    model_selection,
    naive_bayes,
)

from streamsel import Selector, Tokenizer
from streamsel.documents import Document
from tests.support.streams import generate_topical_texts, get_counts
from tests.support.topics import generate_steady_stream

TEXTS, LABELS = generate_topical_texts(1500, classes=2)
STREAM = [(text, label == "c1") for text, label in zip(TEXTS, LABELS, strict=True)]
TIMES = [1.6e9 + 10 * i + 1e6 * (i > 700) for i in range(len(TEXTS))]
SETTINGS = [
    {},
    {"half_life": 40, "max_terms": 300},
    {"half_life": "10m", "rescore_every": "5m", "score": ["ig", "chi2"]},
]


def get_published_vocabularies(selector):
    return [{**v.to_dict(), "series": ""} for v in selector.vocabularies.values()]


@pytest.mark.parametrize("check", list(checks.yield_checks(Selector())), ids=lambda c: c.__name__)
def test_river_checks(check):
    check(Selector(k=3))


def test_tokenizer_river_checks():
    checks.check_estimator(Tokenizer())
    assert not Selector()._tags | Selector()._unit_test_skips()


@pytest.mark.parametrize(
    "model",
    [
        Selector(k=100) | naive_bayes.MultinomialNB(),
        Selector(k=100) | linear_model.LogisticRegression(),
        feature_extraction.BagOfWords() | Selector(k=100) | naive_bayes.MultinomialNB(),
        feature_extraction.TFIDF() | Selector(k=100) | naive_bayes.MultinomialNB(),
        (Selector(k=50) + Selector(k=50, score="ig")) | naive_bayes.MultinomialNB(),
    ],
    ids=str,
)
def test_pipeline_progressive_validation(model):
    assert evaluate.progressive_val_score(STREAM, model, metrics.Accuracy()).get() > 0.8


def test_model_selection():
    model = Selector() | naive_bayes.MultinomialNB()
    models = [model.clone({"Selector": {"k": k}}) for k in (1, 200)]
    halving = model_selection.SuccessiveHalvingClassifier(models, metrics.Accuracy(), budget=600)
    evaluate.progressive_val_score(STREAM[:400], halving, metrics.Accuracy())
    assert halving.best_model["Selector"].k == 200


def test_pipeline_forwards_weight_and_time():
    model = compose.Pipeline(Selector(half_life="1h"), naive_bayes.MultinomialNB())
    model.learn_one("a", "x", w=4, t=0)
    model.learn_one("b", "y", t=3600)
    assert model["Selector"].table("a", "x") == (2, 0, 0, 1)


def test_transform_one_without_vocabulary():
    selector = Selector(k=1)
    for _ in range(50):
        selector.learn_one("one class", "x")
    assert selector.vocabulary is None
    assert selector.transform_one("Any words") == {"any": 1, "words": 1}


def test_transform_one_does_not_mutate():
    selector = Selector(half_life=10)
    selector.learn_many(TEXTS[:50], LABELS[:50])
    before = pickle.dumps(selector)
    for text in TEXTS[:100]:
        selector.transform_one(text)
    assert pickle.dumps(selector) == before


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_learn_many_with_restarts_matches_learn_one(settings, tmp_path):
    incremental, batched = Selector(k=40, **settings), Selector(k=40, **settings)
    boundaries = [0, 1, 7, 100, 333, 702, 703, 1001, 1500]
    for start, stop in itertools.pairwise(boundaries):
        for text, label, t in zip(
            TEXTS[start:stop], LABELS[start:stop], TIMES[start:], strict=False
        ):
            incremental.learn_one(text, label, t=t)
        batched.learn_many(TEXTS[start:stop], LABELS[start:stop], t=TIMES[start:stop])
        assert get_published_vocabularies(incremental) == get_published_vocabularies(batched)
        batched.save(tmp_path / "selector")
        batched = pickle.loads(pickle.dumps(Selector.load(tmp_path / "selector")))
    assert get_counts(incremental) == get_counts(batched)


def test_load_and_unpickle_in_new_process(tmp_path):
    selector = Selector(k=40, half_life=100, max_terms=300)
    selector.learn_many(TEXTS[:777], LABELS[:777])
    selector.save(tmp_path / "saved")
    (tmp_path / "pickled").write_bytes(pickle.dumps((selector, TEXTS[777:], LABELS[777:])))
    script = """if True:
        import pickle, sys, streamsel
        pickled, texts, labels = pickle.load(open(sys.argv[1] + "/pickled", "rb"))
        for selector in (pickled, streamsel.Selector.load(sys.argv[1] + "/saved")):
            selector.learn_many(texts, labels)
            print(selector.vocabulary.to_json().decode())
        assert not {"kafka", "typer", "rich", "starlette", "uvicorn"} & set(sys.modules)
    """
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path])
    selector.learn_many(TEXTS[777:], LABELS[777:])
    assert output.splitlines() == [selector.vocabulary.to_json()] * 2


@pytest.mark.parametrize("column", [np.array, pd.Series, pl.Series, pa.array, iter])
def test_learn_many_column_types(column):
    labels = [int(label[1]) for label in LABELS[:200]]
    reference, selector = Selector(), Selector()
    reference.learn_many(TEXTS[:200], labels)
    selector.learn_many(column(TEXTS[:200]), column(labels))
    assert get_counts(selector) == get_counts(reference)
    assert {type(label) for label in selector.classes} == {int}


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_learn_many_missing_label(dtype):
    selector = Selector()
    selector.learn_many(["a", "b"], pd.Series(["x", None], dtype=dtype))
    assert (selector.classes, selector.documents) == (["x"], 1)


def test_learn_many_length_mismatch():
    with pytest.raises(ValueError, match="2 documents but 1 labels"):
        Selector().learn_many(["a", "b"], ["x"])


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
@pytest.mark.parametrize(
    "extractors", [[], [feature_extraction.BagOfWords]], ids=["text", "counts"]
)
def test_pipeline_mini_batches(series, extractors):
    selector, reference = Selector(k=100), Selector(k=100)
    model = compose.Pipeline(*extractors, selector, naive_bayes.MultinomialNB())
    for start in range(0, 1200, 200):
        model.learn_many(series(TEXTS[start : start + 200]), series(LABELS[start : start + 200]))
    reference.learn_many(TEXTS[:1200], LABELS[:1200])
    assert get_counts(selector) == get_counts(reference)
    assert np.mean(np.array(model.predict_many(series(TEXTS[1200:]))) == LABELS[1200:]) > 0.85
    assert len(model.predict_many(series(["unknown words"]))) == 1


def test_transform_many_sparse_with_index():
    selector = Selector(k=20)
    selector.learn_many(TEXTS, LABELS)
    frame = selector.transform_many(pd.Series(TEXTS[:3], index=[7, 8, 9]))
    assert frame.sparse.density < 1
    assert list(frame.index) == [7, 8, 9]
    rows = [{term: n for term, n in row.items() if n} for row in frame.to_dict("records")]
    assert (
        rows == selector.transform_many(TEXTS[:3]) == list(map(selector.transform_one, TEXTS[:3]))
    )


def test_save_tuple_features(tmp_path):
    model = feature_extraction.BagOfWords(ngram_range=(1, 2)) | Selector(k=2)
    for _ in range(10):
        model.learn_one("not good", False)
        model.learn_one("good not", True)
    model["Selector"].save(tmp_path / "selector")
    features = model["BagOfWords"].transform_one("not good")
    assert Selector.load(tmp_path / "selector").transform_one(features) == {("not", "good"): 1}


def test_mutate_applies_and_validates():
    selector = Selector(k=5)
    selector.learn_many(TEXTS, LABELS)
    selector.mutate({"k": 9, "score": "ig"})
    assert selector.vocabulary == selector.rank(k=9, score="ig")
    with pytest.raises(ValueError, match="k must be"):
        selector.mutate({"k": 0})
    assert selector.clone().k == 9


def test_load_overrides(tmp_path):
    path = tmp_path / "selector"
    selector = Selector(score=lambda a, b, c, d: a, half_life=None, never_keep={("a", "b")})
    selector.learn_many(TEXTS, LABELS)
    selector.save(path)
    loaded = Selector.load(path, k=3, score="ig")
    assert loaded.vocabulary == selector.rank(k=3, score="ig")
    assert loaded.never_keep == [("a", "b")]
    with pytest.raises(ValueError, match="its own score function"):
        Selector.load(path)
    for change in ({"half_life": 5}, {"tokenizer": Tokenizer(ngrams=2)}):
        with pytest.raises(ValueError, match="recount"):
            Selector.load(path, score="ig", **change)


@pytest.mark.parametrize(("name", "value"), [("tokenizer", Tokenizer(ngrams=2)), ("on", "text")])
def test_setattr_needs_recount(name, value):
    with pytest.raises(ValueError, match="new Selector"):
        setattr(Selector(), name, value)


def generate_records():
    return [({"text": text, "priority": len(text) % 3}, label) for text, label in STREAM[:600]]


@pytest.mark.parametrize(
    "use_selector",
    [Selector.rank, lambda selector: [selector.transform_one(text) for text in TEXTS[:300]]],
    ids=["rank", "transform_one"],
)
def test_original_of_union_member_warns_once(use_selector):
    selector = Selector(k=50)
    union = (feature_extraction.BagOfWords(on="text") | selector) + compose.Select("priority")
    model = union | naive_bayes.MultinomialNB()
    evaluate.progressive_val_score(generate_records(), model, metrics.Accuracy())
    assert union["Pipeline"]["Selector"].documents == 600
    with pytest.warns(UserWarning, match="learned no label.*trains a copy") as caught:
        list(map(use_selector, [selector] * 2))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("position", ["in_union", "after_union", "no_union"])
def test_union_alternatives_learn(position):
    metadata = compose.Select("priority")
    features = selector = Selector(k=50, on=None if position == "after_union" else "text")
    if position == "in_union":
        features = selector + metadata
        selector = features["Selector"]
    elif position == "after_union":
        features = (feature_extraction.BagOfWords(on="text") + metadata) | selector
    model = features | naive_bayes.MultinomialNB()
    with warnings.catch_warnings(action="error"):
        accuracy = evaluate.progressive_val_score(generate_records(), model, metrics.Accuracy())
        assert (selector.documents, len(selector.vocabulary)) == (600, 50)
    assert accuracy.get() > 0.75


def test_large_first_mini_batch_does_not_warn():
    selector = Selector()
    with warnings.catch_warnings(action="error"):
        selector.transform_many(TEXTS)
        selector.transform_many(TEXTS)
    with pytest.warns(UserWarning, match="learned no label"):
        selector.transform_many(TEXTS)


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_long_string_columns_equal_lists(backend):
    texts, labels = generate_steady_stream(1500)
    labels[::7] = [None] * len(labels[::7])
    frame = nw.from_dict({"text": texts, "label": labels}, backend=backend).to_native()
    actual, expected = Selector(), Selector()
    actual.learn_many(frame["text"], frame["label"])
    expected.learn_many(texts, labels)
    assert (actual.classes, actual.vocabulary) == (expected.classes, expected.vocabulary)


def test_learn_documents_on_field_reverts_previous_content():
    old, new = {"text": "cheap pills", "channel": "sms"}, {"text": "lunch", "channel": "mail"}
    selector = Selector(on="text")
    correction = Document(new, "ham", previous_label="spam", previous_content=old)
    selector.learn_documents([Document(old, "spam"), correction])
    assert (selector.table("cheap", "spam").a, selector.table("lunch", "ham").a) == (0, 1)
