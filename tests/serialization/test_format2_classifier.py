"""Classifiers that were stored before rows could be dense."""

import gzip
import pickle
from pathlib import Path

import pytest

from streamsel.estimators.classifier_factory import load_classifier

PATH = Path(__file__).parents[1] / "stored/2/classifiers.gz"
FIXTURES = pickle.loads(gzip.decompress(PATH.read_bytes()))
pytestmark = pytest.mark.parametrize("fixture", FIXTURES.values(), ids=FIXTURES)


def list_probabilities(rows):
    return [p[True] if isinstance(p, dict) else p for row in rows for p in row.values()]


def test_same_probabilities(fixture):
    for model, key in (
        (pickle.loads(fixture["pickle"]), "probabilities"),
        (load_classifier(fixture["export"]), "exported_probabilities"),
    ):
        actual, expected = model.predict_proba_many(fixture["probes"]), fixture[key]
        assert list(actual[0]) == list(expected[0])
        assert list_probabilities(actual) == pytest.approx(list_probabilities(expected), rel=1e-12)


def test_replay_buffer_survives(fixture):
    model, (text, label) = pickle.loads(fixture["pickle"]), fixture["last_document"]
    model.revert(text, label)
    weights = model.to_state()["model"]["linear"]["training"]["documents"]["weights"]
    assert weights.tolist() == [1] * 119 + [0]
    model.learn_one(text, label)
    assert model.selector.documents == 120
