"""The quality of a served classifier, from predictions made before their labels were learned."""

import collections
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from streamsel.counting.classes import as_tuple
from streamsel.documents import Label, Labels

#: The scores cover this many of the latest labelled documents.
WINDOW_SIZE = 2000
_MIN_PROBABILITY = 1e-15


class ScoredPrediction(NamedTuple):
    """The true and the predicted classes of one document, and the prediction's log loss."""

    labels: list[Label]
    predicted: list[Label]
    log_loss: float


class ClassScores(NamedTuple):
    """``None`` where the class was never predicted, or never the label."""

    precision: float | None
    recall: float | None
    support: int


class ScoreSummary(NamedTuple):
    documents: int
    accuracy: float
    macro_f1: float
    log_loss: float
    classes: dict[Label, ClassScores]


class LiveScores:
    def __init__(self, state: Collection[Any] = ()) -> None:
        self.outcomes = collections.deque(
            (ScoredPrediction(*row) for row in state), maxlen=WINDOW_SIZE
        )

    def add_outcomes(
        self, labels: Sequence[Labels], outcomes: Sequence[tuple[Labels, float]]
    ) -> None:
        """Each outcome is the prediction, if one was made, and the probability of the label."""
        scored = [
            (label, predicted, probability)
            for label, (predicted, probability) in zip(labels, outcomes, strict=True)
            if label is not None and predicted is not None
        ]
        for label, predicted, probability in scored[-WINDOW_SIZE:]:
            # NaN is a class that the model had not seen. As in `evaluate`, it adds no loss.
            loss = 0.0 if math.isnan(probability) else -math.log(max(probability, _MIN_PROBABILITY))
            self.outcomes.append(
                ScoredPrediction(list(as_tuple(label)), list(as_tuple(predicted)), loss)
            )

    def to_state(self) -> list[Any]:
        return list(map(list, self.outcomes))

    def compute_summary(self, visible_classes: Collection[Label]) -> ScoreSummary | None:
        """Score the window. Only ``visible_classes`` are named, but all count in the totals."""
        if not (outcomes := self.outcomes):
            return None
        actual = collections.Counter(y for outcome in outcomes for y in outcome.labels)
        predicted = collections.Counter(y for outcome in outcomes for y in outcome.predicted)
        correct = collections.Counter(
            y for outcome in outcomes for y in outcome.predicted if y in outcome.labels
        )
        totals, visible = actual + predicted, set(visible_classes)
        return ScoreSummary(
            documents=len(outcomes),
            accuracy=sum({*each.labels} == {*each.predicted} for each in outcomes) / len(outcomes),
            macro_f1=sum(2 * correct[y] / totals[y] for y in totals) / max(len(totals), 1),
            log_loss=sum(outcome.log_loss for outcome in outcomes) / len(outcomes),
            classes={
                y: ClassScores(
                    correct[y] / predicted[y] if predicted[y] else None,
                    correct[y] / actual[y] if actual[y] else None,
                    actual[y],
                )
                for y in totals
                if y in visible
            },
        )
