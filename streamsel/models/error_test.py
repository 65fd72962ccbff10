"""CUSUM tests for a rise in the error rate, which starts the search for a concept change."""

import math
from typing import Any

from streamsel._numba.arrays import Array
from streamsel._numba.compilation import compile_inline

#: The fewest documents on which models are compared.
MIN_TEST_DOCUMENTS = 32
#: The tests take a lower error rate as this.
MIN_ERROR_RATE = 0.03

# In nats.
_THRESHOLD = 8.0
_MAX_CUSUM = 2 * _THRESHOLD
# The factors by which the odds of an error have grown, in all classes and in one.
_ODDS_RATIO, _CLASS_ODDS_RATIO = 2.5, 8.0
# The error rate of a review queue, and the evidence at which labels count as one.
_BIASED_ERROR_RATE, _BIAS_THRESHOLD = 0.85, 5.0


@compile_inline
def _add_outcome(test: Any, is_error: bool, error_rate: float, ratio: float, trained: int) -> None:
    if test["cusum"] == 0:
        test["cusum_start"] = trained
    evidence = is_error * math.log(ratio) - math.log1p(
        (ratio - 1) * max(error_rate, MIN_ERROR_RATE)
    )
    test["cusum"] = min(max(test["cusum"] + evidence, 0.0), _MAX_CUSUM)


@compile_inline
def update_tests(scalars: Any, predicted: Any, confidence: float, is_error: bool) -> None:
    """Compare an outcome with the recent error rate and, for its class, with its confidence."""
    if scalars["n_blocks"] >= 1:
        _add_outcome(scalars, is_error, scalars["error_rate"], _ODDS_RATIO, scalars["trained"])
        _add_outcome(predicted, is_error, 1 - confidence, _CLASS_ODDS_RATIO, scalars["trained"])


@compile_inline
def update_bias_test(scalars: Any, is_error: bool) -> bool:
    """Return whether nearly all recent labels are of errors, and far more than usual."""
    usual = min(max(scalars["error_rate"], MIN_ERROR_RATE), _BIASED_ERROR_RATE)
    ratio = _BIASED_ERROR_RATE / usual if is_error else (1 - _BIASED_ERROR_RATE) / (1 - usual)
    if scalars["n_blocks"] >= 1:
        cusum = scalars["bias_cusum"] + math.log(ratio)
        scalars["bias_cusum"] = min(max(cusum, 0.0), 2 * _BIAS_THRESHOLD)
    return bool(scalars["bias_cusum"] > _BIAS_THRESHOLD)


@compile_inline
def count_suspect_documents(scalars: Any, classes: Array) -> int:
    """Return the number of training documents since the error rate rose, or 0."""
    start = scalars["trained"]
    if scalars["cusum"] > _THRESHOLD:
        start = scalars["cusum_start"]
    for label in range(len(classes)):
        if classes[label]["cusum"] > _THRESHOLD:
            start = min(start, classes[label]["cusum_start"])
    return int(scalars["trained"] - start)
