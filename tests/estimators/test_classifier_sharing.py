"""The selector and the model share the work on a document, with no effect on the results."""

import zlib

import pyarrow as pa
import pytest

from streamsel import Classifier, DriftMonitor, MultiLabelClassifier, Selector, Tokenizer
from streamsel.documents import Document
from streamsel.estimators.fields import extract_features
from streamsel.models import keys
from streamsel.text.analyzer import Analyzer
from streamsel.text.column import TextColumn
from tests.support.streams import generate_topical_texts

TEXTS, LABELS = generate_topical_texts(1200, length=8)
RECORDS = [{"text": text, "tags": ["a", "b"][: index % 3]} for index, text in enumerate(TEXTS)]
FEATURES = pytest.mark.parametrize("features", ["selected", "recommended"])


@FEATURES
@pytest.mark.parametrize("on", [None, "text"])
def test_split_runs_once_per_document(features, on):
    split_texts = []

    def split_text(text):
        split_texts.append(text)
        return text.split()

    selector = Selector(tokenizer=Tokenizer(split=split_text), on=on)
    model, documents = Classifier(selector, features=features), RECORDS if on else TEXTS
    split_texts.clear()
    model.learn_many(documents[:600], LABELS[:600])
    for x, y in zip(documents[600:700], LABELS[600:], strict=False):
        model.predict_one(x)
        model.learn_one(x, y)
    assert split_texts == TEXTS[:700]
    expected = selector.clone()
    expected.learn_many(documents[:700], LABELS[:700])
    assert selector.rank().to_json() == expected.rank().to_json()


@pytest.mark.parametrize("create_column", [list, pa.array])
def test_batch_is_tokenized_once(create_column, monkeypatch):
    sizes, tokenize_documents = [], Analyzer.tokenize_documents

    def record_size(analyzer, documents):
        sizes.append(len(documents))
        return tokenize_documents(analyzer, documents)

    model = Classifier(DriftMonitor(Selector()).selector)
    monkeypatch.setattr(Analyzer, "tokenize_documents", record_size)
    model.learn_many(create_column(TEXTS), LABELS)
    assert sum(sizes) == model.selector.documents == len(TEXTS)


@FEATURES
@pytest.mark.parametrize(
    "change_model",
    [
        lambda model: None,
        lambda model: model.learn_one(TEXTS[0], LABELS[1]),
        lambda model: model.learn_one(TEXTS[0], "new class"),
        lambda model: model.learn_many(TEXTS[300:320], LABELS[300:320]),
        lambda model: model.revert(TEXTS[299], LABELS[299]),
        lambda model: model.selector.rescore(exact=True),
    ],
)
def test_prediction_does_not_change_learning(features, change_model):
    results, text = [], f"{TEXTS[400]} unseen"
    for is_predicted in (False, True):
        model = Classifier(Selector(k=50), features=features)
        model.learn_many(TEXTS[:300], LABELS[:300])
        if is_predicted:
            model.predict_one(text)
        change_model(model)
        outcomes = model.learn_documents([Document(text, LABELS[400])])
        results.append((outcomes, model.predict_proba_one(text)))
    assert results[0] == results[1]


def test_keys_of_column_equal_crc32():
    texts = [("añb新" * 8)[:length] for length in range(30)]
    expected = [zlib.crc32(text.encode()) for text in texts]
    assert keys.compute_keys(TextColumn.from_arrow(pa.array(texts))[1:]).tolist() == expected[1:]
    assert keys.compute_keys(texts).tolist() == expected


def test_fields_equal_feature_dicts():
    model, expected = Classifier(on="text"), Classifier()
    count_terms = expected._model.features.count_terms
    dicts = [extract_features(record, "text", count_terms) for record in RECORDS]
    model.learn_many(RECORDS[:600], LABELS[:600])
    model.learn_one(RECORDS[600], LABELS[600])
    expected.learn_many(dicts[:601], LABELS[:601])
    probabilities = expected.predict_proba_many(dicts[601:])
    assert model.predict_proba_many(RECORDS[601:]) == probabilities
    assert list(map(model.predict_proba_one, RECORDS[601:])) == probabilities


@pytest.mark.parametrize("has_terms_keys", [False, True])
def test_revert_finds_document_with_fields(has_terms_keys):
    model, records = Classifier(on="text"), [{"text": "a b", "channel": name} for name in "xyz"]
    model.learn_many(records, [0, 0, 1])
    state = model.to_state()
    if has_terms_keys:  # As the first models of format 2 stored them.
        features = model._model.features
        dicts = [extract_features(record, "text", features.count_terms) for record in records]
        stored_keys = state["model"]["linear"]["training"]["documents"]["keys"]
        stored_keys[:] = keys.compute_keys(features.prepare_documents(dicts))
    model = Classifier.from_state(state, model.selector)
    model.revert(records[0], 0)
    weights = model.to_state()["model"]["linear"]["training"]["documents"]["weights"]
    assert weights.tolist() == [0, 1, 1]


@FEATURES
def test_unsupported_labels_change_nothing(features):
    model = MultiLabelClassifier(Selector(score="gain_ratio"), features=features)
    with pytest.raises(ValueError, match="several labels"):
        model.learn_many(TEXTS, [[y] for y in LABELS[:-1]] + [[0, 1]])
    assert (model.selector.documents, model.n_classes) == (0, 0)
