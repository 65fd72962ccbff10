"""Decides which terms and labels an alarm, a rising term or the history may name."""

import itertools
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from streamsel._numba.arrays import Array
from streamsel.counting.classes import ClassIndex
from streamsel.documents import Label, Term
from streamsel.drift.alarms import Alarm, copy_alarm
from streamsel.drift.window import WindowMatrices
from streamsel.selection.rules import get_term_variants
from streamsel.selection.vocabulary import Vocabulary
from streamsel.settings import Settings
from streamsel.text.analyzer import Analyzer
from streamsel.text.ngrams import flag_words
from streamsel.text.tokens import Tokens


class ObservedEngine(Protocol):
    """The part of an engine that the monitor reads."""

    settings: Settings
    analyzer: Analyzer

    @property
    def resolved_settings(self) -> Settings: ...

    @property
    def classes(self) -> ClassIndex: ...

    @property
    def vocabulary(self) -> Vocabulary | None: ...

    @property
    def n_queued(self) -> int: ...

    def flag_publishable_terms(self, tokens: Tokens) -> Array: ...

    def flag_publishable_classes(self) -> Array: ...


class Disclosure:
    """Applies the engine's ``min_df`` and ``never_keep``.

    Documents are counted in the window where possible. It includes the unlabelled ones, and unlike
    the engine's counts, it is never ahead of the document that is being tested.
    """

    def __init__(self, engine: ObservedEngine) -> None:
        self._engine = engine

    @property
    def labels(self) -> list[Label]:
        return self._engine.classes.labels

    @property
    def hidden_terms(self) -> set[Term]:
        return set(get_term_variants(self._engine.resolved_settings.never_keep))

    @property
    def _requires_distinct(self) -> bool:
        return self._engine.settings.min_df == "distinct"

    def flag_allowed(self, window: WindowMatrices) -> tuple[Array, Array]:
        """Return masks of the window's terms and classes that may be named."""
        terms, classes = self._flag_frequent(window)
        settings = self._engine.analyzer.settings
        if settings.char_ngrams or settings.punctuation:  # These would crowd out the words.
            terms &= flag_words(window.terms)
        return terms, classes

    def _flag_frequent(self, window: WindowMatrices) -> tuple[Array, Array]:
        min_documents = self._engine.settings.min_documents
        if not self._requires_distinct:
            return window.presence.sum(axis=0) >= min_documents, np.ones(len(self.labels), np.bool_)
        rows = window.find_distinct_rows()
        terms = window.presence[rows].sum(axis=0) >= min_documents
        classes = window.classes[rows].sum(axis=0) >= min_documents
        if (window.weights > 1).any():  # Only the engine knows the distinct documents of a sum.
            terms |= self._engine.flag_publishable_terms(window.terms)
            classes |= self._engine.flag_publishable_classes()
        return terms, classes

    def flag_counted_classes(self) -> Array:
        """Return a mask of the classes that are in enough of the engine's documents."""
        if self._requires_distinct:
            return self._engine.flag_publishable_classes()
        return np.ones(len(self._engine.classes), np.bool_)

    def get_counted_labels(self, class_ids: Sequence[int]) -> list[Label]:
        is_allowed, labels = self.flag_counted_classes(), self.labels
        return [labels[class_id] for class_id in class_ids if is_allowed[class_id]]

    def filter_counted_terms(self, terms: Sequence[Term]) -> list[Term]:
        """Return those of ``terms`` that are in enough of the engine's documents."""
        if not self._requires_distinct:
            return list(terms)
        is_allowed = self._engine.flag_publishable_terms(Tokens.from_terms(terms))
        return list(itertools.compress(terms, is_allowed))

    def filter_alarm(self, alarm: Alarm) -> Alarm:
        """Return a copy of ``alarm`` for a caller. ``never_keep`` applies to old alarms too."""
        return copy_alarm(alarm, self.hidden_terms)
