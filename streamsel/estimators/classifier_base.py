"""What `Classifier` and `MultiLabelClassifier` share: a selector, and a model that predicts."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np

from streamsel._numba.arrays import Floats
from streamsel.documents import Content, Label, Term
from streamsel.errors import SettingError
from streamsel.estimators.base import StatefulEstimator
from streamsel.estimators.fields import extract_features, split_fields
from streamsel.estimators.filtering import VocabularyFilter
from streamsel.estimators.locking import Lock, hold_lock
from streamsel.estimators.selector import Selector
from streamsel.models.explanation import explain_prediction
from streamsel.models.features import FeatureTable, recommend_settings
from streamsel.models.model import Model
from streamsel.models.vocabulary_sync import VocabularySync
from streamsel.reentrancy import require_not_splitting
from streamsel.selection.rules import get_term_variants
from streamsel.selection.vocabulary import Vocabulary
from streamsel.text.analyzer import Analyzer, Prepared
from streamsel.text.settings import TokenSettings

type Features = Literal["recommended", "selected"]


class BaseClassifier(StatefulEstimator):
    """Keeps a model's terms in step with its selector, and predicts with it."""

    _MODEL_CLASS: ClassVar[type[Model]]

    def __init__(
        self,
        selector: VocabularyFilter | None,
        features: Features | None,
        on: str | None,
        prior_power: float = 0.0,
    ) -> None:
        if not isinstance(selector, VocabularyFilter | None):
            raise SettingError("selector", "a Selector or a Follower", selector)
        if features not in (None, "recommended", "selected"):
            raise SettingError("features", "'recommended' or 'selected'", features)
        if not isinstance(on, str | None):
            raise SettingError("on", "the name of the text field", on)
        if selector is not None and selector.on not in (None, on or selector.on):
            raise SettingError("on", f"the selector's text field {selector.on!r}", on)
        self.features = features or ("recommended" if selector is None else "selected")
        self.selector = Selector(on=on) if selector is None else selector
        self.on = self.selector.on if on is None else on

        tokens, self._fallback_selector = TokenSettings(), None
        if isinstance(self.selector, Selector):
            tokens = self.selector.token_settings
        elif self.features == "recommended":
            raise SettingError("features", "'selected' with a Follower", features)
        else:  # It selects the terms until the follower has a vocabulary.
            self._fallback_selector = Selector()
        self._selector_analyzer = Analyzer(tokens)
        self._sync: VocabularySync | None = VocabularySync()
        if self.features == "recommended" and isinstance(self.selector, Selector):
            tokens = recommend_settings(tokens, self.selector.settings.never_keep)
            self._sync = None
        table = FeatureTable(Analyzer(tokens), None, is_growing=self._sync is None)
        self._model = self._MODEL_CLASS(table, prior_power)
        self._vocabulary: Vocabulary | None = None
        self._needs_sync = True
        self._is_exported = self._is_selector_ahead = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("features", "class_weight", "on") and getattr(self, name, value) != value:
            raise ValueError(f"{name} cannot be changed; create a new {type(self).__name__}")
        super().__setattr__(name, value)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        if new_params and "selector" in new_params and not include_attributes:
            new_params = {"features": None, **new_params}
        return super().clone(new_params, include_attributes)

    @property
    def lock(self) -> Lock:
        """The selector's lock, which every method holds."""
        return self.selector.lock

    @property
    @hold_lock
    def n_terms(self) -> int:
        """The number of terms that predictions use."""
        return len(self._get_model().features)

    @property
    @hold_lock
    def n_classes(self) -> int:
        """The number of labels that can be predicted."""
        return len(self._get_model().classes) - self._MODEL_CLASS.IS_MULTI_LABEL

    def _get_trained_selector(self) -> Selector | None:
        selector = self._fallback_selector or self.selector
        return selector if isinstance(selector, Selector) else None

    def _get_vocabulary(self) -> Vocabulary | None:
        vocabulary = self.selector.vocabulary
        if self._fallback_selector:
            if vocabulary is None:
                return self._fallback_selector.vocabulary
            self._fallback_selector = None
        return vocabulary

    def _get_model(self) -> Model:
        """Return the model, with the selector's current vocabulary if it uses one."""
        if split := self._model.features.analyzer.settings.split:
            require_not_splitting(split)
        if self._sync and not self._is_selector_ahead:
            vocabulary = self._get_vocabulary()
            if vocabulary is not self._vocabulary or self._needs_sync:
                self._apply_vocabulary(self._sync, vocabulary)
        return self._model

    def _apply_vocabulary(self, sync: VocabularySync, vocabulary: Vocabulary | None) -> None:
        sync.apply_vocabulary(self._model, vocabulary)
        self._vocabulary, self._needs_sync = vocabulary, False

    def _prepare_content(self, x: Content) -> Prepared:
        """Prepare a document for the model. Call `_get_model` first."""
        if self.on is not None and isinstance(x, Mapping):
            return self._model.features.prepare_fields(*split_fields(x, self.on))
        return self._model.features.prepare_document(x)

    def _prepare_contents(self, documents: Sequence[Content]) -> Sequence[Prepared]:
        if self.on is not None or len(documents) == 1:
            return list(map(self._prepare_content, documents))
        return self._model.features.prepare_documents(documents)

    def _predict_documents(self, documents: Sequence[Content]) -> Floats:
        """Return a row of probabilities for each document, with a column for each class."""
        model = self._get_model()
        if not (model.classes and documents):
            return np.empty((len(documents), len(model.classes)))
        return model.predict_documents(self._prepare_contents(documents))

    @hold_lock
    def explain_one(self, x: Content, label: Label | None = None) -> dict[Term, float]:
        """Return a document's words or selected terms, by their contribution to a class.

        A value is the decrease in the class's log odds without that word. The class is the most
        probable one, unless ``label`` names another.
        """
        model = self._get_model()
        if label is not None and label not in model.classes.ids:
            raise ValueError(f"no document has the label {label!r}")
        content = text = x
        if self.on is not None and isinstance(x, Mapping):
            content = extract_features(x, self.on, model.features.count_terms)
            text = split_fields(x, self.on)[0]
        if len(model.classes) < 2:
            return {}
        class_id = None if label is None else model.classes.ids[label]
        explanation = explain_prediction(model, content, text, class_id)
        for term in self._get_excluded_terms():
            explanation.pop(term, None)
        return explanation

    def _get_excluded_terms(self) -> list[Term]:
        """Return the selector's ``never_keep`` terms, which may be newer than the model's terms."""
        if not isinstance(self.selector, Selector):
            return []
        return list(get_term_variants(self.selector.settings.never_keep))
