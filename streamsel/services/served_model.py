"""The classifier of `streamsel consume --classifier`, with its live scores."""

from collections.abc import Sequence
from typing import Any

from streamsel.documents import Document
from streamsel.estimators.classifier_factory import create_classifier, wants_recommended_features
from streamsel.estimators.selector import Selector
from streamsel.runtime.live_scores import LiveScores
from streamsel.runtime.settings import ServiceSettings
from streamsel.serialization.published_model import PublishedModel


class ServedModel:
    """Trains a classifier and ``selector`` on the same documents. ``state`` is from `to_state`."""

    def __init__(
        self, selector: Selector, settings: ServiceSettings, state: dict[str, Any] | None
    ) -> None:
        is_recommended = settings.recommended_features
        if is_recommended is None:
            is_recommended = wants_recommended_features(selector.token_settings, ())
        self._options = {
            "recommended_features": is_recommended,
            "multi_label": settings.multi_label,
            "class_weight": settings.class_weight,
        }
        self.classifier = create_classifier(
            selector, is_recommended, settings.multi_label, settings.class_weight
        )
        if state is not None:
            if state["options"] != self._options:
                raise ValueError(
                    f"the classifier was trained with {state['options']}, and {self._options} "
                    "needs a new one (one run with --no-classifier discards it)"
                )
            self.classifier = type(self.classifier).from_state(state["classifier"], selector)
        self._selector = selector
        self._scores = LiveScores(state["outcomes"] if state else ())
        self._exported: PublishedModel | None = None
        self.update_scores()

    def learn_documents(self, documents: Sequence[Document]) -> None:
        outcomes = self.classifier.learn_documents(documents)
        self._scores.add_outcomes([document.label for document in documents], outcomes)

    def export_model(self) -> PublishedModel:
        """Return the model under the selector's version, which rises with every rescoring."""
        selector = self._selector
        if self._exported is None or self._exported.version != selector.version:
            self._exported = PublishedModel(
                selector.series, selector.version, selector.documents, self.classifier.export()
            )
        return self._exported

    def update_scores(self) -> None:
        """Replace ``scores`` and ``version``, which other threads read without a lock."""
        self.scores = self._scores.compute_summary(self._selector.get_publishable_classes())
        self.version = self._selector.version

    def to_state(self) -> dict[str, Any]:
        return {
            "options": self._options,
            "classifier": self.classifier.to_state(),
            "outcomes": self._scores.to_state(),
        }
