"""Keeps a model's terms and counts equal to those of a selector's vocabulary."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from streamsel._numba.arrays import Ints
from streamsel.models.classes import count_free_slots
from streamsel.models.features import FeatureTable
from streamsel.models.learning import MIN_CLASS_DOCUMENTS
from streamsel.models.linear import MAX_ENTRIES, LinearModel
from streamsel.models.model import Model
from streamsel.selection.vocabulary import Vocabulary
from streamsel.text.analyzer import Analyzer

# The size of the replay buffer, so that memory is proportional to k.
_ENTRIES_PER_TERM, _MIN_ENTRIES = 128, 2**14
# A rescoring is requested whenever the document count has grown by an eighth.
_RESCORE_DIVISOR, _MIN_RESCORE_INTERVAL = 8, 8
# Counts from before a concept change no longer matter once they have grown by this factor.
_DILUTION_FACTOR = 4
_MIN_DOCUMENT_RATIO = 2
# Counts are from after the change if their weight is about the number of documents since then.
_MIN_RECENT_WEIGHT, _MAX_RECENT_RATIO, _DETECTION_DELAY = 300, 1.5, 100


class VocabularySync:
    """Loads each new vocabulary into a model, which counts its own documents in between."""

    def __init__(self) -> None:
        #: The series and version of the loaded vocabulary.
        self.version: tuple[str, int] | None = None
        #: The model's document count at which a new vocabulary is worth its cost.
        self.rescore_at = 0
        # When that vocabulary was loaded: the model's documents and changes, and its own.
        self._model_documents = self._model_changes = 0
        self._documents = self._changes = 0
        # While the model keeps its own counts after a change: the vocabulary's documents then.
        self._stale_documents = 0

    def apply_vocabulary(self, model: Model, vocabulary: Vocabulary | None) -> None:
        """Replace the model's terms and counts. The weights of deselected terms are dropped."""
        version = None if vocabulary is None else (vocabulary.series, vocabulary.version)
        if version == self.version:
            return
        if vocabulary is None:
            no_terms = np.zeros(0, np.int64)
            model.replace_features(model.features.select_terms(no_terms), no_terms)
            self.version, self._stale_documents = None, 0
            return
        terms = _load_terms(model, vocabulary)
        if not model.IS_MULTI_LABEL:
            self._update_staleness(model, vocabulary)
            if not self._stale_documents:
                _load_counts(model, vocabulary, terms)
        n_entries = max(_ENTRIES_PER_TERM * len(vocabulary), _MIN_ENTRIES)
        model.linear.scalars["max_entries"] = min(n_entries, MAX_ENTRIES)

        self.version, age = version, model.n_documents
        self._model_documents, self._model_changes = age, model.n_changes
        self._documents, self._changes = vocabulary.documents, vocabulary.change_count
        self.rescore_at = compute_rescore_age(age)

    def _update_staleness(self, model: Model, vocabulary: Vocabulary) -> None:
        if model.n_changes != self._model_changes:
            self._stale_documents = self._documents
        is_diluted = vocabulary.documents > _DILUTION_FACTOR * self._stale_documents
        has_switched = self.version is not None and vocabulary.change_count != self._changes
        # The model's own counts went through the change with it, but omit newly selected terms.
        n_recent = vocabulary.documents - self._stale_documents + _DETECTION_DELAY
        is_recent = _MIN_RECENT_WEIGHT <= vocabulary.total <= _MAX_RECENT_RATIO * n_recent
        has_more_data = vocabulary.documents > _MIN_DOCUMENT_RATIO * model.n_documents
        if is_recent or is_diluted or (has_switched and has_more_data):
            self._stale_documents = 0
        if has_switched and model.n_documents == self._model_documents:
            self._stale_documents = 0
            # No label shows which weights still apply. They remain a candidate for a later change.
            if model.linear.scalars["trained"]:
                model.previous = model.linear
            model.linear = LinearModel(prior_power=model.linear.scalars["prior_power"])
            model.linear.add_terms(model.features.terms.terms)
            model.resize_classes()

    def to_state(self) -> dict[str, Any]:
        return {
            "version": self.version and list(self.version),
            "rescore_at": self.rescore_at,
            "model_documents": self._model_documents,
            "model_changes": self._model_changes,
            "vocabulary_documents": self._documents,
            "vocabulary_changes": self._changes,
            "stale_documents": self._stale_documents,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        sync = cls()
        if state["version"] is not None:
            sync.version = str(state["version"][0]), int(state["version"][1])
        sync.rescore_at = int(state["rescore_at"])
        sync._model_documents = int(state["model_documents"])
        sync._model_changes = int(state["model_changes"])
        sync._documents = int(state["vocabulary_documents"])
        sync._changes = int(state["vocabulary_changes"])
        sync._stale_documents = int(state["stale_documents"])
        return sync


def compute_rescore_age(age: int) -> int:
    """Return `VocabularySync.rescore_at` after a vocabulary was loaded at this document count."""
    return age + max(age // _RESCORE_DIVISOR, _MIN_RESCORE_INTERVAL)


def _load_terms(model: Model, vocabulary: Vocabulary) -> Ints:
    """Return the ids of the vocabulary's terms, after they have replaced the model's."""
    analyzer, ids = model.features.analyzer, model.features.terms.find_ids(vocabulary.tokens)
    if (analyzer.to_state(), analyzer.settings.split) != (vocabulary.tokenizer, vocabulary.split):
        analyzer = Analyzer.from_state(vocabulary.tokenizer, vocabulary.split)
    elif len(ids) == len(model.features) and (ids >= 0).all():  # Only the ranks have changed.
        return ids
    model.replace_features(FeatureTable(analyzer, vocabulary.tokens, is_growing=False), ids)
    return np.arange(len(ids))


def _load_counts(model: Model, vocabulary: Vocabulary, terms: Ints) -> None:
    tables, classes = vocabulary.tables, model.classes
    is_small = tables.class_totals < MIN_CLASS_DOCUMENTS
    has_room = count_free_slots(tables.class_totals) >= 0
    for index in np.flatnonzero(~is_small | has_room).tolist():
        classes.add_label(tables.classes[index])
    model.resize_classes()
    class_ids = np.array([classes.ids.get(label, -1) for label in tables.classes], np.int64)
    totals = np.bincount(class_ids + 1, tables.class_totals, len(classes) + 1)[1:]
    linear, indptr = model.linear, tables.indptr.astype(np.int64)
    linear.replace_counts(terms, indptr, class_ids[tables.columns], tables.a.astype(float), totals)
    linear.classes["documents"] = np.maximum(linear.classes["documents"], totals)
