import math
import random

import pytest
from sklearn import metrics

from streamsel.runtime.live_scores import WINDOW_SIZE, LiveScores


def test_scores_equal_scikit_learn_on_the_window():
    rng, scores = random.Random(0), LiveScores()
    labels = rng.choices("abc", [5, 2, 1], k=WINDOW_SIZE + 500)
    predicted = [y if rng.random() < 0.7 else rng.choice("abc") for y in labels]
    probabilities = [rng.uniform(0.1, 1) for _ in labels]
    scores.add_outcomes(labels, list(zip(predicted, probabilities, strict=True)))
    scores.add_outcomes([None, "a"], [(None, math.nan)] * 2)

    summary = LiveScores(scores.to_state()).compute_summary(["a", "b"])
    labels, predicted = labels[500:], predicted[500:]
    assert summary.accuracy == metrics.accuracy_score(labels, predicted)
    assert summary.macro_f1 == pytest.approx(metrics.f1_score(labels, predicted, average="macro"))
    assert summary.log_loss == pytest.approx(-sum(map(math.log, probabilities[500:])) / WINDOW_SIZE)
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        labels, predicted, average=None
    )
    assert summary.classes == {
        label: pytest.approx((precision[index], recall[index], support[index]))
        for index, label in enumerate("ab")
    }


def test_label_sets():
    scores = LiveScores()
    assert scores.compute_summary([]) is None
    scores.add_outcomes([("a", "b"), ("a",), ()], [(("b", "a"), 1), (("a", "b"), 1), ((), 1)])
    summary = scores.compute_summary(["a", "b"])
    assert (summary.accuracy, summary.classes["b"]) == (2 / 3, (0.5, 1, 1))
