"""A classifier's state: its terms, its classes, and the linear model on their ids."""

import copy
import logging
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from streamsel._numba.arrays import Ints
from streamsel.models import learning
from streamsel.models.adaptation import adapt_model
from streamsel.models.classes import ClassTable, select_retained_classes
from streamsel.models.features import (
    MAX_TERMS,
    FeatureTable,
)
from streamsel.models.linear import ClassMapping, LinearModel, ScoredDocuments
from streamsel.models.linear_state import pack_linear_model, unpack_linear_model
from streamsel.text.analyzer import Prepared

log = logging.getLogger("streamsel")

#: The most cells in the rows of a growing table.
MAX_PAIRS = 2**23
# An eviction keeps this share of the limits on terms and on (term, class) pairs.
_RETAINED_SHARE = 0.6


class BaseModel:
    """Keeps ids and arrays consistent through evictions, concept changes and storage."""

    IS_MULTI_LABEL = False

    def __init__(self, features: FeatureTable, prior_power: float = 0.0) -> None:
        self.features = features
        self.classes = ClassTable()
        self.linear = LinearModel(self.IS_MULTI_LABEL, prior_power)
        #: The model that a concept change replaced. It shares the term and class ids.
        self.previous: LinearModel | None = None
        #: Labelled documents so far, and concept changes.
        self.n_documents = self.n_changes = 0
        self._max_pairs = MAX_PAIRS if features.is_growing else sys.maxsize
        # The arrays for one document's prediction. Until the model changes they have the result for
        # `_predicted_document`, which learning it reuses.
        self._prediction: ScoredDocuments | None = None
        self._predicted_document: Prepared | None = None

    def resize_classes(self) -> None:
        """Extend the arrays to the classes that were added to `classes`."""
        self._prediction = self._predicted_document = None
        self.linear.resize_classes(len(self.classes))

    def _handle_status(self, status: int) -> None:
        is_full = len(self.features) > MAX_TERMS or status == learning.PAIR_LIMIT_EXCEEDED
        if is_full and self.features.is_growing:
            self._evict_terms()
        if status == learning.CHANGE_SUSPECTED:
            self._adapt_to_change()

    def _align_previous(self) -> LinearModel | None:
        """Return `previous`, extended by the terms and classes that are newer than it."""
        if self.previous:
            self.previous.add_terms(self.features.terms.terms)
            self.previous.resize_classes(len(self.classes))
        return self.previous

    def _adapt_to_change(self) -> None:
        linear, self.previous = adapt_model(self.linear, self._align_previous())
        if linear is not self.linear:
            self.linear, self.n_changes = linear, self.n_changes + 1
            log.info(
                "The classifier detected a concept change after %d labelled documents, and keeps "
                "the previous model in case it ends", linear.scalars["age"],
            )  # fmt: skip

    def replace_features(self, features: FeatureTable, sources: Ints) -> None:
        """Switch to ``features``, whose terms have the current ids ``sources``, or -1."""
        for linear in filter(None, (self._align_previous(), self.linear)):
            linear.select_terms(sources)
            linear.add_terms(features.terms.terms)
        self.features, self._predicted_document = features, None

    def _evict_terms(self) -> None:
        """Keep the terms that carry the most information about the class; of equals, the newest."""
        rows = self.linear.rows[: len(self.features)]
        order = np.argsort(rows["count"] * rows["importance"], kind="stable")[::-1]
        order = order[rows["size"][order] > 0][: int(_RETAINED_SHARE * MAX_TERMS)]
        max_pairs = _RETAINED_SHARE * self._max_pairs
        retained = np.sort(order[rows["size"][order].cumsum() <= max_pairs])
        self.replace_features(self.features.select_terms(retained), retained)

    def _evict_stray_classes(self) -> None:
        retained = select_retained_classes(self.linear.classes["documents"])
        if n_evicted := len(self.classes) - len(retained):
            self.select_classes(retained)
            log.warning(
                "The classifier evicted %d classes of fewer than %d documents each; is the label "
                "an identifier?", n_evicted, learning.MIN_CLASS_DOCUMENTS,
            )  # fmt: skip

    def select_classes(self, ids: Ints) -> None:
        """Keep only the classes ``ids``, which are in ascending order."""
        ones = np.ones(len(ids))
        for linear in filter(None, (self._align_previous(), self.linear)):
            linear.map_classes(ClassMapping(ids, np.arange(len(ids)), ones), len(ids), ones)
        self.classes = self.classes.select_classes(ids)
        self._prediction = self._predicted_document = None

    def retain_labels(self, labels: Iterable[Any]) -> None:
        """Drop the classes that are not among ``labels``."""
        ids = sorted(self.classes.ids[label] for label in labels if label in self.classes.ids)
        if len(ids) < len(self.classes):
            self.select_classes(np.array(ids, np.int64))

    def copy(self) -> Self:
        """Return a copy, without `previous`, on which terms and classes can be dropped."""
        duplicate = copy.copy(self)
        duplicate.linear, duplicate.previous = self.linear.copy(), None
        duplicate._prediction = duplicate._predicted_document = None
        return duplicate

    def to_state(self, is_export: bool = False) -> dict[str, Any]:
        """Return JSON values and arrays; with ``is_export``, only those that prediction needs."""
        previous, n_terms = self._align_previous(), len(self.features)
        return {
            "features": self.features.to_state(is_export),
            "classes": self.classes.to_state(is_export),
            "linear": pack_linear_model(self.linear, n_terms, is_export),
            "previous": previous and pack_linear_model(previous, n_terms),
            "document_count": self.n_documents,
            "change_count": self.n_changes,
        }

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], split: Callable[[str], Iterable[str]] | None
    ) -> Self:
        """Undo `to_state`. Raises ``ValueError`` if the arrays are inconsistent."""
        model = cls(FeatureTable.from_state(state["features"], split))
        model.classes = ClassTable.from_state(state["classes"])
        shape = len(model.features), len(model.classes), cls.IS_MULTI_LABEL
        model.linear = unpack_linear_model(state["linear"], *shape)
        if state["previous"] is not None:
            model.previous = unpack_linear_model(state["previous"], *shape)
        model.n_documents, model.n_changes = (
            int(state["document_count"]),
            int(state["change_count"]),
        )
        return model
