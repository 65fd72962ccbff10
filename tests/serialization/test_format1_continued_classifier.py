"""A classifier of format 1 continues to learn, and hands over to the current model."""

import pickle

import pytest

from tests.support import format1

FIXTURES = format1.list_fixtures("classifier")


def get_classifier(loaded):
    return loaded[0] if isinstance(loaded, tuple) else loaded


@pytest.mark.parametrize("name", FIXTURES)
def test_continue_learning(name, tmp_path):
    expected = format1.read_expected()["fixtures"][name]
    model = get_classifier(format1.load_fixture(name, tmp_path))
    documents = format1.read_expected()["continuations"][expected["continuation"]]
    format1.learn_continuation(model, expected["continuation"])
    assert model.features == "selected"
    recent = documents[-40:]
    predicted = model.predict_many([document["text"] for document in recent])
    assert sum(y == d["label"] for y, d in zip(predicted, recent, strict=True)) >= 30
    copy = pickle.loads(pickle.dumps(model))
    assert copy.predict_proba_one(recent[0]["text"]) == model.predict_proba_one(recent[0]["text"])


def test_format1_model_is_dropped(tmp_path):
    name = "classifier_former.pickle.gz"
    model = format1.load_fixture(name, tmp_path)
    assert model.to_state()["format1_model"] is not None
    for _ in range(30):
        format1.learn_continuation(model, format1.read_expected()["fixtures"][name]["continuation"])
    assert model.to_state()["format1_model"] is None
