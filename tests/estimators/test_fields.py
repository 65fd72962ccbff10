import pickle

import pandas as pd
import polars as pl
import pytest
from river import naive_bayes

from streamsel import Pruned, Selector, Tokenizer
from streamsel.estimators.fields import split_fields
from tests.support.streams import generate_topical_texts, get_counts

TEXTS, LABELS = generate_topical_texts(300, classes=2)
RECORDS = [
    {"text": text, "channel": f"via-{label}", "priority": index % 3 or None}
    for index, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True))
]


def train_selector(**settings):
    selector = Selector(on="text", half_life=None, **settings)
    for record, label in zip(RECORDS, LABELS, strict=True):
        selector.learn_one(record, label)
    return selector


def test_fields_compete_with_words():
    selector = train_selector(k=2)
    assert set(selector.vocabulary.terms) == {"channel=via-c0", "channel=via-c1"}
    assert selector.transform_one(RECORDS[0]) == {f"channel=via-{LABELS[0]}": 1}


def test_text_counts_equal_plain_text():
    tokenizer = Tokenizer(ngrams=2)
    reference = Selector(half_life=None, tokenizer=tokenizer)
    reference.learn_many(TEXTS, LABELS)
    assert get_counts(reference).items() < get_counts(train_selector(tokenizer=tokenizer)).items()


@pytest.mark.parametrize("create_batch", [list, pd.DataFrame, pl.DataFrame])
def test_batches_equal_single_documents(create_batch):
    selector, reference = Selector(on="text", half_life=None), train_selector()
    selector.learn_many(create_batch(RECORDS), LABELS)
    assert get_counts(selector) == get_counts(reference)
    output = selector.transform_many(create_batch(RECORDS[:1]))
    terms = output[0] if create_batch is list else output.columns
    assert list(terms) == list(reference.transform_one(RECORDS[0]))


def test_revert_record():
    selector = train_selector()
    expected = get_counts(selector)
    selector.learn_one(RECORDS[1], "c0")
    selector.revert(RECORDS[1], "c0")
    assert get_counts(selector) == expected


def test_on_restored(tmp_path):
    selector = train_selector()
    selector.save(tmp_path / "saved")
    for restored in (Selector.load(tmp_path / "saved"), pickle.loads(pickle.dumps(selector))):
        assert restored.transform_one(RECORDS[0]) == selector.transform_one(RECORDS[0])


def test_pruned_with_fields():
    model = Pruned(Selector(on="text", k=2), naive_bayes.MultinomialNB())
    for record, label in zip(RECORDS, LABELS, strict=True):
        model.learn_one(record, label)
    assert [model.predict_one({"text": None, "channel": f"via-c{i}"}) for i in "01"] == ["c0", "c1"]


def test_split_fields_value_types():
    record = {"text": pd.NA, "a": 3.0, "b": float("nan"), "c": {"d": True}, "e": pd.NaT, "f": 0}
    assert split_fields(record, "text") == ("", {"a=3": 1, "c.d=True": 1, "f=0": 1})


@pytest.mark.parametrize(
    ("record", "message"), [({"body": "a"}, r"on='text'.*\['body'\]"), ({"text": 3}, "not int")]
)
def test_invalid_text_field(record, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Selector(on="text").learn_one(record, "spam")
