"""The weights of the experts' scores, which are learned online and so calibrate the probabilities.

They are updated after each block of documents. A block with more errors than its probabilities
explain is a biased sample, such as a review queue, or follows a change. It counts for little.
"""

import math
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Floats
from streamsel._numba.compilation import compile_inline

#: The rows of a document's score matrix, which has a column for each class.
LINEAR, BAYES, COMPLEMENT, PRIOR, OFFSET = range(5)
#: All rows but the last have a learned weight.
N_EXPERTS, N_SCORES = 4, 5
#: The rows of the mixture array: the weights, the current block's gradient and Hessian of the log
#: loss, the decayed Hessian of the earlier blocks, and the weights before the error rate last rose.
WEIGHTS, _GRADIENT, _HESSIAN, _INFORMATION = 0, 1, 2, 2 + N_EXPERTS
STEADY_WEIGHTS = _INFORMATION + N_EXPERTS

# A model that never sees a label keeps these weights.
_INITIAL_WEIGHTS = (1.0, 0.22, 0.7, 0.4)
_MIN_WEIGHTS = (0.2, 0.0, 0.0, 0.0)
_PRIOR_PRECISIONS = (3.0, 200.0, 50.0, 30.0)
_BLOCK_SIZE = 32
_MAX_EXCESS_DEVIATIONS = 3.0
_BIASED_BLOCK_WEIGHT = 0.02
_BLOCK_DECAY = 0.05
_SOLVER_SWEEPS = 20
_OFFSET_RATE = 0.01


def create_mixture() -> Floats:
    mixture = np.zeros((STEADY_WEIGHTS + 1, N_EXPERTS))
    mixture[WEIGHTS] = mixture[STEADY_WEIGHTS] = _INITIAL_WEIGHTS
    return mixture


def reset_block(mixture: Floats, scalars: Any) -> None:
    mixture[_GRADIENT:_INFORMATION] = 0
    scalars["block_size"] = scalars["block_errors"] = scalars["block_confidence"] = 0


@compile_inline
def update_mixture(
    mixture: Floats, scalars: Any, scores: Floats, probabilities: Floats, best: int, label: int
) -> None:
    """Add one prediction to the block. This centres ``scores`` in place."""
    for expert in range(N_EXPERTS):
        mean = 0.0
        for other in range(len(probabilities)):
            mean += probabilities[other] * scores[expert, other]
        for other in range(len(probabilities)):
            scores[expert, other] -= mean
        mixture[_GRADIENT, expert] -= scores[expert, label]
        if scalars["cusum"] == 0:
            mixture[STEADY_WEIGHTS, expert] = mixture[WEIGHTS, expert]
    for row in range(N_EXPERTS):
        for column in range(row + 1):
            covariance = 0.0
            for other in range(len(probabilities)):
                covariance += probabilities[other] * scores[row, other] * scores[column, other]
            mixture[_HESSIAN + row, column] += covariance
            mixture[_HESSIAN + column, row] = mixture[_HESSIAN + row, column]
    scalars["block_confidence"] += probabilities[best]
    scalars["block_errors"] += best != label
    scalars["block_size"] += 1
    if scalars["block_size"] >= _BLOCK_SIZE:
        _finish_block(mixture, scalars)


@compile_inline
def update_offsets(classes: Array, probabilities: Floats, label: int) -> None:
    """Take a gradient step on the logits' offsets, which follow the recent class frequencies."""
    for other in range(len(classes)):
        classes[other]["offset"] -= _OFFSET_RATE * (probabilities[other] - (other == label))


@compile_inline
def _finish_block(mixture: Floats, scalars: Any) -> None:
    confidence = scalars["block_confidence"] / _BLOCK_SIZE
    expected_errors = _BLOCK_SIZE * (1 - confidence)
    deviation = math.sqrt(max(expected_errors * confidence, 0.0) + 1)
    is_biased = scalars["block_errors"] > expected_errors + _MAX_EXCESS_DEVIATIONS * deviation
    weight = _BIASED_BLOCK_WEIGHT if is_biased else 1.0
    scalars["n_blocks"] += weight
    rate = weight * max(_BLOCK_DECAY, 1 / max(scalars["n_blocks"], 1.0))
    scalars["mean_confidence"] += rate * (confidence - scalars["mean_confidence"])
    scalars["error_rate"] += rate * (scalars["block_errors"] / _BLOCK_SIZE - scalars["error_rate"])
    scalars["block_size"], scalars["block_errors"], scalars["block_confidence"] = 0, 0.0, 0.0
    for row in range(N_EXPERTS):
        mixture[_GRADIENT, row] *= weight
        for column in range(N_EXPERTS):
            mixture[_INFORMATION + row, column] *= 1 - weight * _BLOCK_DECAY
            mixture[_INFORMATION + row, column] += weight * mixture[_HESSIAN + row, column]
            mixture[_HESSIAN + row, column] = 0.0

    # A Newton step within the lower bounds, by coordinate descent on the quadratic model.
    for _ in range(_SOLVER_SWEEPS):
        for row in range(N_EXPERTS):
            curvature = mixture[_INFORMATION + row, row] + _PRIOR_PRECISIONS[row]
            step = -mixture[_GRADIENT, row] / curvature
            step = max(step, _MIN_WEIGHTS[row] - mixture[WEIGHTS, row])
            mixture[WEIGHTS, row] += step
            mixture[_GRADIENT, row] += step * _PRIOR_PRECISIONS[row]
            for column in range(N_EXPERTS):
                mixture[_GRADIENT, column] += step * mixture[_INFORMATION + row, column]
    for row in range(N_EXPERTS):
        mixture[_GRADIENT, row] = 0.0
