"""The peer that `streamsel evaluate --baseline` runs. Its River modules take a second to import."""

import collections
from typing import Any

from river import compose, feature_extraction, naive_bayes

from streamsel.documents import Content
from streamsel.estimators.river_state import has_no_term_counts


class _TokenBagOfWords(feature_extraction.BagOfWords):
    """River's own tokens for text. Documents that come as tokens are counted as they are."""

    def transform_one(self, x: Content) -> dict[Any, Any]:
        return super().transform_one(x) if isinstance(x, str) else collections.Counter(x)


class _GuardedMultinomialNB(naive_bayes.MultinomialNB):
    def joint_log_likelihood(self, x: dict[Any, float]) -> dict[Any, float]:
        return super().joint_log_likelihood({} if has_no_term_counts(self) else x)


def create_baseline_model() -> compose.Pipeline:
    """Return River's ``BagOfWords | MultinomialNB``, guarded against an empty first document."""
    return compose.Pipeline(_TokenBagOfWords(), _GuardedMultinomialNB())
