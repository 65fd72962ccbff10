"""The limits on one document's cells and weight."""

import itertools
import random

import numpy as np
import pytest

from streamsel.documents import Document
from streamsel.runtime.limits import WeightHistory, find_oversized_documents
from streamsel.text.analyzer import Analyzer
from streamsel.text.settings import TokenSettings


def find_outliers(weights, batch_size, max_weight=None):
    history, outliers = WeightHistory(), []
    for batch in itertools.batched(enumerate(weights), batch_size, strict=False):
        indices, values = zip(*batch, strict=True)
        outliers += [
            indices[index] for index in history.add_weights(np.array(values, float), max_weight)
        ]
    return outliers


def test_cell_limit_counts_distinct_terms_times_labels():
    many_terms, many_labels = " ".join(f"w{n}x" for n in range(20_000)), tuple(range(900))
    documents = [
        Document(many_terms, "spam"),
        Document(many_terms, many_labels),
        Document("cheap pills " * 50_000, many_labels),
        Document(many_terms.split(), many_labels),
        Document(many_terms),
    ]
    assert list(find_oversized_documents(documents, Analyzer(TokenSettings()))) == [1, 3]


@pytest.mark.parametrize("batch_size", [2, 50, 6000])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e5])
@pytest.mark.parametrize("indices", [[0], [1, 70], [3000, 3001, 5999]])
def test_weight_outliers_are_found_at_any_index_and_scale(batch_size, scale, indices):
    weights = [scale * (1e6 if index in indices else 1) for index in range(6000)]
    assert find_outliers(weights, batch_size) == indices


@pytest.mark.parametrize("batch_size", [1, 6000])
def test_ordinary_weights_are_accepted(batch_size):
    rng = random.Random(0)
    for weights in (
        [rng.uniform(1e8, 1e9) for _ in range(3000)],
        [rng.lognormvariate(0, 1.5) for _ in range(3000)],
        [500 if rng.random() < 0.002 else 1 for _ in range(3000)],
        [rng.choice([0, 0, 0, 2]) for _ in range(3000)],
        [1.005**index for index in range(3000)],
    ):
        assert find_outliers(weights, batch_size) == []


def test_max_weight_replaces_the_ratio():
    assert find_outliers([1] * 200 + [1e6, 1e7], 50, max_weight=1e6) == [201]
