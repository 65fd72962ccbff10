"""Seeded streams for the tests."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)

features = st.dictionaries(st.sampled_from("abcdef"), st.integers(0, 3), max_size=5)
weights = st.sampled_from([1.0, 1.0, 2.0, 0.5])


def build_document_strategy(labels):
    return st.lists(st.tuples(features, labels, weights), min_size=1, max_size=25)


single_label = build_document_strategy(st.sampled_from("wxyz").map(lambda label: [label]))
multi_label = build_document_strategy(st.lists(st.sampled_from("wxyz"), unique=True, max_size=3))


def generate_topical_texts(size, classes=3, vocabulary=3000, length=12, seed=0):
    """Return texts and labels. Words follow Zipf's law, and each leans to one class."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=size)
    base = 1 / np.arange(1, vocabulary + 1)
    words = np.empty((size, length), int)
    for label in range(classes):
        rates = base * np.where(np.arange(vocabulary) % classes == label, 3, 1)
        own = labels == label
        words[own] = rng.choice(vocabulary, (own.sum(), length), p=rates / rates.sum())
    return [" ".join(f"w{word}" for word in row) for row in words], [f"c{i}" for i in labels]


def train_selector(selector, documents):
    for x, y, w in documents:
        selector.learn_one(x, y, w=w)
    return selector


def get_scores(ranking):
    return {item.term: item.score for item in ranking}


def get_counts(selector):
    """Return all that is counted for the eligible terms, in a form that `approx` can compare."""
    ranking = selector.rank(k=10**9, score="df")
    classes = ranking.classes
    cells = {(item.term, classes[column][0]): a for item in ranking for column, a in item.counts}
    sizes = {("class", label): size for label, size in ranking.classes}
    return {**cells, **sizes, **get_scores(ranking), ("N",): ranking.total}
