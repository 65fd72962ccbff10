"""The JSON form of predictions, which topics, files and HTTP responses share."""

import heapq
from collections.abc import Sequence
from typing import Any

from streamsel.documents import Content, Label
from streamsel.estimators.model_follower import ServedModel

type Prediction = dict[str, Any]

# A batch holds the classifier's lock, and has a probability for every class of every document.
_MAX_BATCH_SIZE, _MAX_PROBABILITIES = 16_384, 2**21


def predict_columns(model: ServedModel, contents: Sequence[Content]) -> tuple[list[Any], list[Any]]:
    """Return each document's label and its probability: two lists each for a multi-label model."""
    classifier, labels, probabilities = model.classifier, [], []
    size = min(_MAX_BATCH_SIZE, _MAX_PROBABILITIES // max(classifier.n_classes, 1))
    for start in range(0, len(contents), size):
        columns = classifier.predict_with_probabilities(contents[start : start + size])
        labels += columns[0]
        probabilities += columns[1]
    return labels, probabilities


def predict_contents(
    model: ServedModel, contents: Sequence[Content], class_count: int = 0, term_count: int = 0
) -> list[Prediction]:
    """Return ``label``, ``probability`` and ``model_version`` for each document.

    For a multi-label model the first two are lists. ``class_count`` adds ``classes``: that many of
    the likeliest, each with up to ``term_count`` terms that are evidence for it.
    """
    predictions = [
        {"label": label, "probability": probability, "model_version": model.version}
        for label, probability in zip(*predict_columns(model, contents), strict=True)
    ]
    for content, prediction in zip(contents if class_count else (), predictions, strict=False):
        prediction["classes"] = _list_classes(model.classifier, content, class_count, term_count)
    return predictions


def _list_classes(
    classifier: Any, content: Content, class_count: int, term_count: int
) -> list[Prediction]:
    row = classifier.predict_proba_one(content)
    row = {label: p[True] if isinstance(p, dict) else p for label, p in row.items()}
    return [
        {
            "label": label,
            "probability": row[label],
            "terms": _list_terms(classifier, content, label, term_count),
        }
        for label in heapq.nlargest(class_count, row, key=row.__getitem__)
    ]


def _list_terms(classifier: Any, content: Content, label: Label, count: int) -> list[Prediction]:
    weights = classifier.explain_one(content, label) if count else {}
    strongest = heapq.nlargest(count, weights, key=weights.__getitem__)
    return [{"term": term, "weight": weights[term]} for term in strongest if weights[term] > 0]
