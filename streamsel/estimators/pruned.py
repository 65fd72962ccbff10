"""A wrapper that removes deselected terms from a River classifier."""

import copy
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Self

from river import base, naive_bayes

from streamsel.counting.batch import as_weight
from streamsel.documents import Content
from streamsel.errors import SettingError
from streamsel.estimators.base import StatefulEstimator
from streamsel.estimators.classifier import as_single_label
from streamsel.estimators.filtering import VocabularyFilter
from streamsel.estimators.locking import Lock, hold_lock
from streamsel.estimators.river_state import accepts_sample_weight, has_no_term_counts, prune_terms
from streamsel.estimators.selector import Selector
from streamsel.serialization.migrations import FORMAT, read_state
from streamsel.serialization.pickling import reduce_to_state


class Pruned(StatefulEstimator, base.Classifier):
    """Like ``selector | classifier``, but a deselected term is removed from the classifier.

    The classifier's memory is then bounded by ``k``, and its probabilities ignore such terms.
    This covers River's naive Bayes and linear models, their optimisers, and the wrappers in
    ``river.multiclass``. Any other classifier only receives filtered input.

    Parameters
    ----------
    selector
        A `Selector`, which is trained along with the classifier, or a `Follower`.
    classifier
        A River classifier.

    Examples
    --------
    >>> model = Pruned(Selector(k=2), naive_bayes.MultinomialNB())
    >>> for _ in range(20):
    ...     model.learn_one("the cheap pills", "spam")
    ...     model.learn_one("the meeting", "ham")
    >>> model.predict_one("cheap watches")
    'spam'
    >>> sorted(model.classifier.feature_counts)
    ['cheap', 'meeting']
    """

    def __init__(self, selector: VocabularyFilter, classifier: base.Classifier) -> None:
        if not isinstance(selector, VocabularyFilter):
            raise SettingError("selector", "a Selector or a Follower", selector)
        self.selector, self.classifier = selector, classifier
        self._vocabulary_version: tuple[str, int] | None = None

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"selector": Selector(k=5), "classifier": naive_bayes.MultinomialNB()}

    @property
    def lock(self) -> Lock:
        """The selector's lock. Hold it to use ``classifier`` while another thread learns."""
        return self.selector.lock

    @property
    def _multiclass(self) -> bool:
        return self.classifier._multiclass

    def _more_tags(self) -> set[str]:
        return self.classifier._tags

    def _prune_and_filter(self, x: Content) -> dict[Any, Any]:
        """Prune the classifier to the current vocabulary, and filter ``x`` by the same one."""
        vocabulary = self.selector.vocabulary
        # A None or NaN value would make the weights NaN.
        if self.selector.on is None and isinstance(x, Mapping):
            x = {term: value for term, value in x.items() if value is not None and value == value}
        if vocabulary is None:
            return self.selector.transform_one(x)
        if (version := (vocabulary.series, vocabulary.version)) != self._vocabulary_version:
            prune_terms(self.classifier, vocabulary.ranks)
            self._vocabulary_version = version
        return self.selector.apply_vocabulary(vocabulary, x)

    def _get_prediction_features(self, x: Content) -> dict[Any, Any]:
        features = self._prune_and_filter(x)
        return {} if has_no_term_counts(self.classifier) else features

    @hold_lock
    def learn_one(
        self, x: Content, y: Any, w: float = 1.0, t: datetime | float | None = None
    ) -> None:
        """Learn one document. The classifier receives ``w`` if it accepts it, and never ``t``."""
        weight, y = as_weight(w), as_single_label(y)
        if isinstance(self.selector, Selector):
            self.selector.learn_one(x, y, weight, t)
        if y is None:
            return
        is_weighted = weight != 1 and accepts_sample_weight(self.classifier)
        self.classifier.learn_one(
            self._prune_and_filter(x), y, **({"w": weight} if is_weighted else {})
        )

    @hold_lock
    def predict_one(self, x: Content, **kwargs: Any) -> Any:
        """Return the classifier's prediction from the selected terms."""
        return self.classifier.predict_one(self._get_prediction_features(x), **kwargs)

    @hold_lock
    def predict_proba_one(self, x: Content, **kwargs: Any) -> dict[Any, float]:
        """Return the classifier's probabilities from the selected terms."""
        return self.classifier.predict_proba_one(self._get_prediction_features(x), **kwargs)

    @hold_lock
    def to_state(self) -> dict[str, Any]:
        """Return the wrapper's own state, without its selector and classifier."""
        return {"format": FORMAT, "vocabulary_version": self._vocabulary_version}

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], selector: VocabularyFilter, classifier: base.Classifier
    ) -> Self:
        """Restore the result of `to_state`, with the selector and classifier that belong to it."""
        pruned = cls(selector, classifier)
        with read_state("pruned", state) as state:
            if state["vocabulary_version"] is not None:
                series, version = state["vocabulary_version"]
                pruned._vocabulary_version = series, version
        return pruned

    @hold_lock
    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle reads its arguments after the lock is released.
        arguments = {"selector": self.selector, "classifier": copy.deepcopy(self.classifier)}
        return reduce_to_state(self, "pruned", arguments)
