"""Streams with a change planted in them, made from shuffled real corpora."""

import collections
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import load_corpus
from streamsel import Tokenizer

#: The first changed document, and the documents over which a gradual change reaches them all.
START, RAMP = 3000, 2000


class Stream(NamedTuple):
    documents: list[list[Any]]
    labels: list[Any]
    #: The terms that are planted or belong to the changed classes.
    changed_terms: frozenset[Any] = frozenset()


@functools.cache
def load_tokenized_corpus(path: Path) -> Stream:
    corpus, tokenizer = load_corpus(path), Tokenizer()
    bags = map(tokenizer.transform_one, corpus.texts)
    return Stream([list(collections.Counter(bag).elements()) for bag in bags], corpus.labels)


def _count_documents_by_term(documents: list[list[Any]]) -> collections.Counter[Any]:
    return collections.Counter(term for document in documents for term in dict.fromkeys(document))


def _find_specific_terms(inside: list[list[Any]], outside: list[list[Any]]) -> list[Any]:
    """Return the terms that are at least twice as frequent inside, the most frequent first."""
    others, ratio = _count_documents_by_term(outside), len(inside) / len(outside)
    return [
        t for t, df in _count_documents_by_term(inside).most_common() if df >= 2 * ratio * others[t]
    ]


@functools.cache
def _find_class_terms(path: Path, label: Any) -> list[Any]:
    pairs = list(zip(*load_tokenized_corpus(path)[:2], strict=True))
    return _find_specific_terms(
        [d for d, y in pairs if y == label], [d for d, y in pairs if y != label]
    )


class ChangeGenerator:
    """Shuffles a corpus and changes it. The changed classes are two of its four largest."""

    def __init__(self, path: Path, size: int, seed: int) -> None:
        self._path, self._size, self._rng = path, size, np.random.default_rng(seed)
        documents, labels, _ = load_tokenized_corpus(path)
        self._shuffled = [(documents[i], labels[i]) for i in self._rng.permutation(len(labels))]
        self._pairs = self._shuffled[:size]
        largest = [label for label, _ in collections.Counter(labels).most_common(4)]
        self._first_class, self._second_class = (
            largest[i] for i in self._rng.permutation(len(largest))[:2]
        )

    def _apply_change(
        self,
        change: Callable[[list[Any], Any], tuple[list[Any], Any]],
        shares: Any,
        *changed_terms: Any,
    ) -> Stream:
        """Change each document with the probability that ``shares`` gives for its number."""
        is_selected = self._rng.random(len(self._pairs)) < shares(np.arange(len(self._pairs)))
        pairs = [
            change(*p) if selected else p
            for p, selected in zip(self._pairs, is_selected, strict=True)
        ]
        return Stream(
            [d for d, _ in pairs], [y for _, y in pairs], frozenset().union(*changed_terms)
        )

    def shuffle_documents(self) -> Stream:
        return self._apply_change(lambda document, label: (document, label), np.zeros_like)

    def replace_words(self, shares: Any) -> Stream:
        """Replace the 200 most frequent terms that are specific to one class."""
        specific_terms = _find_class_terms(self._path, self._first_class)
        new = {term: f"{term}*" for term in specific_terms[:200]}

        def change_document(document: list[Any], label: Any) -> tuple[list[Any], Any]:
            return [
                new.get(t, t) for t in document
            ] if label == self._first_class else document, label

        return self._apply_change(change_document, shares, specific_terms, new.values())

    def add_topic(self, source: Path) -> Stream:
        """A tenth of the documents come from another corpus, and keep the labels they replace."""
        others = load_tokenized_corpus(source).documents
        order = iter(self._rng.permutation(len(others)))
        specific_terms = _find_specific_terms(others, load_tokenized_corpus(self._path).documents)
        return self._apply_change(
            lambda _, y: (others[next(order)], y),
            lambda i: get_abrupt_shares(i) / 10,
            specific_terms,
        )

    def swap_labels(self, shares: Any) -> Stream:
        other = {self._first_class: self._second_class, self._second_class: self._first_class}
        changed_terms = (_find_class_terms(self._path, label) for label in other)
        return self._apply_change(
            lambda document, y: (document, other.get(y, y)), shares, *changed_terms
        )

    def rotate_labels(self, shares: Any) -> Stream:
        classes = sorted({label for _, label in self._shuffled})
        next_label = dict(zip(classes, classes[1:] + classes[:1], strict=True))
        return self._apply_change(lambda document, label: (document, next_label[label]), shares)

    def add_class(self) -> Stream:
        """The smaller of the two classes is absent until the change."""
        sizes = collections.Counter(label for _, label in self._shuffled)
        new, pairs = min(self._first_class, self._second_class, key=sizes.__getitem__), []
        for document, label in self._shuffled:
            if len(pairs) < self._size and (label != new or len(pairs) >= START):
                pairs.append((document, label))
        specific_terms = frozenset(_find_class_terms(self._path, new))
        return Stream([d for d, _ in pairs], [y for _, y in pairs], specific_terms)


def get_abrupt_shares(numbers: Any) -> Any:
    return numbers >= START


def get_gradual_shares(numbers: Any) -> Any:
    return (numbers - START) / RAMP


def get_recurring_shares(numbers: Any) -> Any:
    return numbers // 950 % 2


def get_brief_shares(numbers: Any) -> Any:
    return (numbers >= START) & (numbers < START + 25)
