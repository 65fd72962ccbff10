"""The recommended model for documents with any number of labels."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from river import base

from streamsel.counting.classes import as_labels, as_tuple
from streamsel.documents import Content, Labels
from streamsel.estimators.classifier_base import Features
from streamsel.estimators.classifier_state import StoredClassifier
from streamsel.estimators.filtering import VocabularyFilter
from streamsel.estimators.frames import create_column_like, create_frame_like, extract_documents
from streamsel.estimators.locking import hold_lock
from streamsel.models.multilabel import MultiLabelModel


class MultiLabelClassifier(StoredClassifier, base.MultiLabelClassifier):
    """Classifies text, with any number of labels for each document.

    ``y`` is a list of labels, which may be empty, or River's ``{label: bool}``; `learn_many` also
    takes a frame with a column for each label. Each label has a linear SVM, as in `Classifier`,
    and a threshold that is learned online to maximize its F1.

    Parameters
    ----------
    selector
        A `Selector`, which the classifier trains, or a `Follower`. It supplies only the terms.
    features, on
        As for `Classifier`.

    Examples
    --------
    >>> model = MultiLabelClassifier()
    >>> for _ in range(20):
    ...     model.learn_one("refund my order", ["billing"])
    ...     model.learn_one("the app crashes", ["bug"])
    ...     model.learn_one("thank you", [])
    >>> model.predict_one("the app crashes")
    {'billing': False, 'bug': True}
    """

    _KIND, _MODEL_CLASS = "multi_label_classifier", MultiLabelModel
    _model: MultiLabelModel

    def __init__(
        self,
        selector: VocabularyFilter | None = None,
        *,
        features: Features | None = None,
        on: str | None = None,
    ) -> None:
        super().__init__(selector, features, on)

    def _unit_test_skips(self) -> set[str]:
        # This check cannot read the nested probabilities that River's own base class prescribes.
        return {"check_predict_proba_many_matches_predict_proba_one"}

    def _convert_label(self, y: Any) -> Labels:
        labels = as_labels(y)
        return None if labels is None else as_tuple(labels)

    def _convert_labels(self, y: Any) -> Sequence[Labels]:
        return super()._convert_labels(
            extract_documents(y) if nw.dependencies.is_into_dataframe(y) else y
        )

    def predict_one(self, x: Content, **kwargs: Any) -> dict[Any, bool]:
        """Return whether the document has each known label."""
        return self.predict_many([x])[0]  # type: ignore[no-any-return]

    def predict_proba_one(self, x: Content, **kwargs: Any) -> dict[Any, dict[bool, float]]:
        """Return each known label's probabilities, as River's ``{False: 1 - p, True: p}``."""
        return self.predict_proba_many([x])[0]  # type: ignore[no-any-return]

    @hold_lock
    def predict_many(self, X: Any) -> Any:
        """Return `predict_one` of each document, as a list or a column of the same library."""
        probabilities = self._predict_documents(extract_documents(X, self.on))
        flags = self._model.flag_labels(probabilities)
        rows = create_frame_like([], flags, self._model.classes.labels[1:])
        return create_column_like(X, rows)

    @hold_lock
    def predict_proba_many(self, X: Any) -> Any:
        """Return `predict_proba_one` of each item of a list, or else a frame of probabilities."""
        probabilities = self._predict_documents(extract_documents(X, self.on))[:, 1:]
        labels = self._model.classes.labels[1:]
        result = create_frame_like(X, np.ascontiguousarray(probabilities), labels)
        if not isinstance(result, list):
            return result
        return [{label: {False: 1 - p, True: p} for label, p in row.items()} for row in result]

    @hold_lock
    def predict_with_probabilities(self, X: Any) -> tuple[list[Any], list[Any]]:
        """Return each document's list of labels, likeliest first, and of their probabilities."""
        probabilities = self._predict_documents(extract_documents(X, self.on))
        rows, columns = self._model.flag_labels(probabilities).nonzero()
        values = probabilities[rows, columns + 1]
        order = np.lexsort((-values, rows))
        labels = list(map(self._model.classes.labels[1:].__getitem__, columns[order].tolist()))
        bounds = rows.searchsorted(np.arange(len(probabilities) + 1)).tolist()
        slices, sorted_values = list(map(slice, bounds, bounds[1:])), values[order].tolist()
        return [labels[part] for part in slices], [sorted_values[part] for part in slices]
