"""The recommended model, as a River classifier."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from river import base

from streamsel._numba.arrays import Floats
from streamsel.counting.classes import as_labels
from streamsel.documents import Content, Label
from streamsel.errors import SettingError
from streamsel.estimators.classifier_base import Features
from streamsel.estimators.classifier_state import Split, StoredClassifier
from streamsel.estimators.filtering import VocabularyFilter
from streamsel.estimators.frames import create_column_like, create_frame_like, extract_documents
from streamsel.estimators.locking import hold_lock
from streamsel.models.model import Model
from streamsel.models.vocabulary_sync import VocabularySync
from streamsel.selection.vocabulary import Vocabulary

if TYPE_CHECKING:
    from streamsel.models.format1 import Format1Model

# With class_weight="balanced", probabilities are divided by this power of the class frequencies.
# A power of 1 would maximize the mean recall; this one is near the maximum of the macro-F1.
_BALANCED_PRIOR_POWER = 0.5
# A model of format 1 is phased out over as many labels as it has learned, within these bounds.
_MIN_HANDOVER_DOCUMENTS, _MAX_HANDOVER_DOCUMENTS = 500, 20_000


class Classifier(StoredClassifier, base.Classifier):
    """Classifies text, with one label for each document.

    The model is a linear SVM that trains on each document and replays recent ones, plus naive
    Bayes. It tolerates labels that are a biased sample, and follows a lasting concept change.

    Parameters
    ----------
    selector
        A `Selector`, which the classifier trains, or a `Follower`. With a follower it predicts
        from the published counts at once, and labels are optional.
    features
        ``"selected"`` is the selector's current terms, and the default if a selector is given.
        ``"recommended"`` is words, word pairs, character n-grams and punctuation: all that the
        stream has, up to a memory bound, and then the most informative.
    class_weight
        ``"balanced"`` favours rare classes, for a higher macro-F1 at some cost in accuracy.
    on
        The text field, if documents are dicts. Their other fields are categorical features.

    Examples
    --------
    >>> model = Classifier()
    >>> for _ in range(20):
    ...     model.learn_one("cheap pills for you", "spam")
    ...     model.learn_one("the meeting is for you", "ham")
    >>> model.predict_one("Cheap watches for you")
    'spam'
    >>> model.predict_proba_one("Cheap watches for you")["spam"] > 0.9
    True
    >>> next(iter(model.explain_one("Cheap watches for you")))
    'cheap'
    """

    _KIND, _MODEL_CLASS = "classifier", Model

    def __init__(
        self,
        selector: VocabularyFilter | None = None,
        *,
        features: Features | None = None,
        class_weight: Literal["balanced"] | None = None,
        on: str | None = None,
    ) -> None:
        if class_weight not in (None, "balanced"):
            raise SettingError("class_weight", "'balanced' or None", class_weight)
        self.class_weight = class_weight
        super().__init__(selector, features, on, _BALANCED_PRIOR_POWER if class_weight else 0.0)
        self._format1_model: Format1Model | None = None

    @property
    def _multiclass(self) -> bool:
        return True

    def _convert_label(self, y: Any) -> Label | None:
        return y if type(y) is int else as_single_label(y)

    def predict_one(self, x: Content, **kwargs: Any) -> Any:
        """Return the most probable class, or ``None`` if none is known yet.

        River's evaluation also passes the keywords of `learn_one` here; they are ignored.
        """
        with self.lock:
            model = self._get_model()
            if self._format1_model or not (labels := model.classes.labels):
                return self._predict_labels((x,))[0]
            return labels[model.predict_document(self._prepare_content(x)).best]

    def predict_proba_one(self, x: Content, **kwargs: Any) -> dict[Any, float]:
        """Return the probability of each known class."""
        with self.lock:
            (probabilities,) = self._predict_documents((x,)).tolist()
            return dict(zip(self._model.classes.labels, probabilities, strict=False))

    @hold_lock
    def predict_many(self, X: Any) -> Any:
        """Return the predicted classes: a list for a list, else a column of the same library."""
        return create_column_like(X, self._predict_labels(extract_documents(X, self.on)))

    @hold_lock
    def predict_proba_many(self, X: Any) -> Any:
        """Return the probabilities: dicts for a list, else a frame with a column for each class."""
        probabilities = self._predict_documents(extract_documents(X, self.on))
        return create_frame_like(X, probabilities, list(self._model.classes.labels))

    @hold_lock
    def predict_with_probabilities(self, X: Any) -> tuple[list[Any], list[Any]]:
        """Return two lists: each document's predicted class, and the probability of that class."""
        probabilities = self._predict_documents(extract_documents(X, self.on))
        if not self._model.classes:
            return [None] * len(probabilities), [None] * len(probabilities)
        return self._model.decide_labels(probabilities), probabilities.max(axis=1).tolist()

    def _predict_labels(self, documents: Sequence[Content]) -> list[Any]:
        probabilities = self._predict_documents(documents)
        if not self._model.classes:
            return [None] * len(documents)
        return self._model.decide_labels(probabilities)

    def _get_stored_settings(self) -> dict[str, Any]:
        return {**super()._get_stored_settings(), "class_weight": self.class_weight}

    # The rest of this class hands over from a model of format 1 to the current one.

    @hold_lock
    def to_state(self) -> dict[str, Any]:
        """Return the classifier, without its selector, as JSON values and arrays."""
        old_model = self._get_format1_model()
        return {**super().to_state(), "format1_model": old_model and old_model.to_state()}

    def _load_state(self, state: Mapping[str, Any], split: Split | None) -> None:
        super()._load_state(state, split)
        if state["format1_model"] is not None:
            from streamsel.models.format1 import Format1Model

            self._format1_model = Format1Model(state["format1_model"], split)
            if state["model"] is None:
                self._start_handover(self._format1_model, int(state["format1_model"]["rescore_at"]))

    def _start_handover(self, old_model: Format1Model, rescore_at: int) -> None:
        for label in old_model.classes.labels:
            self._model.classes.add_label(label)
        self._model.resize_classes()
        self._model.n_documents, old_version = old_model.n_documents, old_model.version
        self._get_model()
        if self._sync and self._sync.version == old_version:
            self._sync.rescore_at = rescore_at

    def _apply_vocabulary(self, sync: VocabularySync, vocabulary: Vocabulary | None) -> None:
        if (old_model := self._get_format1_model()) and vocabulary is not None:
            if self._vocabulary is None or vocabulary.change_count == self._vocabulary.change_count:
                old_model.apply_vocabulary(vocabulary)
            else:
                self._format1_model = None
        super()._apply_vocabulary(sync, vocabulary)

    def _predict_documents(self, documents: Sequence[Content]) -> Floats:
        probabilities, old_model = super()._predict_documents(documents), self._get_format1_model()
        if old_model is None or not old_model.classes:
            return probabilities
        share, class_ids = self._get_format1_share(old_model), self._model.classes.ids
        is_known = np.array([label in class_ids for label in old_model.classes.labels])
        columns = [class_ids[label] for label in old_model.classes.labels if label in class_ids]
        probabilities *= 1 - share
        for row, x in zip(probabilities, documents, strict=True):
            old = old_model.predict_probabilities(x)[is_known]
            row[columns] += share * old / old.sum()
        return probabilities

    def _get_format1_share(self, old_model: Format1Model) -> float:
        length = min(max(old_model.n_documents, _MIN_HANDOVER_DOCUMENTS), _MAX_HANDOVER_DOCUMENTS)
        n_learned = self._model.n_documents - old_model.n_documents
        return 0.0 if self._model.n_changes else 1 - n_learned / length

    def _get_format1_model(self) -> Format1Model | None:
        if self._format1_model and self._get_format1_share(self._format1_model) <= 0:
            self._format1_model = None
        return self._format1_model


def as_single_label(y: Any) -> Label | None:
    """Return a target as one label, or ``None`` if it is missing."""
    labels = as_labels(y)
    if not isinstance(labels, tuple):
        return labels
    if len(labels) != 1:
        raise ValueError(
            f"a classifier takes one label for each document, not {list(labels)!r}; "
            "MultiLabelClassifier takes several"
        )
    return labels[0]
