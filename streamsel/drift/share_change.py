"""A sequential test of whether a share of documents has jumped, on blocks of documents.

An excursion is a run of blocks whose share is above a boundary, as in Page's CUSUM. It signals
once it is both long and improbable, unless it repeats earlier excursions in length and interval.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import Array, restore_array
from streamsel._numba.compilation import compile_inline
from streamsel.drift.surges import score_increase

# Added to -log of the false-alarm rate: there are many such tests, and most alarms are critical.
_THRESHOLD_MARGIN = 8.0
_MIN_BASELINE_TRIALS, _HALVING_TRIALS = 50, 1 << 16
# Fewer hits beyond those expected cannot reach half the threshold, or are too few to report.
_MIN_EXTRA_HITS = 5
# An excursion ends after about this many normal blocks.
_RECOVERY_BLOCKS = 2
_ADOPTION_DOCUMENTS = 20_000
# A known excursion is at most this multiple of the longest earlier one.
_MAX_LENGTH_RATIO = 1.5
# An absence is known unless it starts within this share of the shortest earlier interval. An
# increase is known only if its interval is within the tolerance of the previous interval.
_MIN_INTERVAL_RATIO, _INTERVAL_TOLERANCE = 0.7, 0.25

# The status of an excursion. A significant one is remembered when it ends.
_INSIGNIFICANT, _SIGNIFICANT, _SIGNALLED = range(3)

# Each field is stored under the key beside it. Lengths and intervals are in documents.
_STATE_KEYS = {
    "baseline_hits": "hits",
    "baseline_trials": "trials",
    "excess": "excess",
    "excursion_hits": "excursion_hits",
    "excursion_trials": "excursion_trials",
    "excursion_start": "start",
    "excursion_time": "start_time",
    "excursion_status": "status",
    "n_excursions": "n_excursions",
    "last_start": "last_start",
    "last_interval": "last_interval",
    "min_interval": "min_interval",
    "max_length": "max_length",
    "first_seen": "first_seen",
    "present_since": "present_since",
}
SHARE_TEST = np.dtype([(field, "<f8") for field in _STATE_KEYS.values()])


class ShareRule(NamedTuple):
    """When a share has jumped: the parameters of the boundary, and the least duration."""

    min_share: float
    #: The boundary is this multiple of the baseline share...
    ratio: float
    #: ...but at most this fraction of the way from the baseline share to 1.
    max_fraction: float
    min_documents: float
    #: Whether a hit is the absence of something, such as a label. Absences recur irregularly.
    is_absence: float = False
    #: Whether a lasting excursion becomes the baseline, so that a further jump is found.
    is_adopted: float = True


@compile_inline
def update_share_test(
    test: Any,
    rule: Array,
    hits: float,
    trials: float,
    block: tuple[int, int, float],
    log_odds: float,
) -> bool:
    """Add a block, given as its first document, size and time. Return whether the test signals."""
    min_share, ratio, max_fraction, min_documents, is_absence, is_adopted = rule
    if trials <= 0:
        return False
    first, size, time = block
    share = test["hits"] / max(test["trials"], 1)
    boundary = max(min_share, min(ratio * share, share + max_fraction * (1 - share)))
    increment = hits - boundary * trials
    has_baseline = test["trials"] >= _MIN_BASELINE_TRIALS
    if not has_baseline or test["excess"] + increment <= 0:
        _end_excursion(test, first)
        test["hits"], test["trials"] = test["hits"] + hits, test["trials"] + trials
        if test["trials"] >= _HALVING_TRIALS:
            test["hits"], test["trials"] = test["hits"] / 2, test["trials"] / 2
        return False

    if test["excursion_trials"] == 0:
        test["start"], test["start_time"] = first, time
    max_excess = _RECOVERY_BLOCKS * trials * min(boundary, 1 - boundary)
    test["excess"] = min(test["excess"] + increment, max(max_excess, test["excess"]))
    test["excursion_hits"] += hits
    test["excursion_trials"] += trials
    length = first + size - test["start"]
    if length >= _ADOPTION_DOCUMENTS and test["status"] == _SIGNALLED and is_adopted:
        test["hits"], test["trials"] = test["excursion_hits"], test["excursion_trials"]
        _end_excursion(test, first + size)
        return False
    extra_hits = test["excursion_hits"] - share * test["excursion_trials"]
    if test["status"] == _SIGNALLED or increment <= 0 or extra_hits < _MIN_EXTRA_HITS:
        return False
    score = score_increase(
        test["hits"], test["trials"], test["excursion_hits"], test["excursion_trials"]
    )
    progress = min(score / (log_odds + _THRESHOLD_MARGIN), length / min_documents)
    # From half way, so that a pattern near the threshold is remembered each time that it occurs.
    if progress >= 0.5:
        test["status"] = _SIGNIFICANT
    if progress < 1 or _is_known(test, length, is_absence):
        return False
    test["status"] = _SIGNALLED
    return True


@compile_inline
def _is_known(test: Any, length: float, is_absence: float) -> bool:
    interval = test["start"] - test["last_start"]
    if length > _MAX_LENGTH_RATIO * test["max_length"]:
        return False
    if is_absence:
        return bool(interval >= _MIN_INTERVAL_RATIO * test["min_interval"])
    return bool(abs(interval - test["last_interval"]) <= _INTERVAL_TOLERANCE * interval)


@compile_inline
def _end_excursion(test: Any, stop: float) -> None:
    """Remember a significant excursion, and add any other to the baseline."""
    if test["status"] == _INSIGNIFICANT:
        test["hits"] += test["excursion_hits"]
        test["trials"] += test["excursion_trials"]
    else:
        if test["n_excursions"]:
            test["last_interval"] = interval = test["start"] - test["last_start"]
            is_first = test["n_excursions"] == 1
            test["min_interval"] = interval if is_first else min(interval, test["min_interval"])
        test["n_excursions"] += 1
        test["max_length"] = max(test["max_length"], stop - test["start"])
        test["last_start"], test["present_since"] = test["start"], stop
    test["excess"] = test["excursion_hits"] = test["excursion_trials"] = 0
    test["status"] = _INSIGNIFICANT


def get_shares(test: Any) -> tuple[float, float]:
    """Return the share of hits in the baseline, and in the current excursion."""
    after = test["excursion_hits"] / test["excursion_trials"]
    return float(test["hits"] / test["trials"]), float(after)


def flag_signalled(tests: Array) -> Array:
    """Return a mask of the tests whose current excursion has signalled."""
    return np.asarray(tests["status"] == _SIGNALLED)


def expire_excursions(tests: Array, document: int) -> None:
    """Clear the memory of the tests whose last excursion ended before ``document``."""
    is_expired = tests["present_since"] < document
    for field in ("n_excursions", "last_interval", "min_interval", "max_length"):
        tests[field][is_expired] = 0


def dump_tests(tests: Array) -> dict[str, Array]:
    return {key: tests[field].copy() for key, field in _STATE_KEYS.items()}


def load_tests(state: Mapping[str, Array], size: int) -> Array:
    tests = np.zeros(size, SHARE_TEST)
    for key, field in _STATE_KEYS.items():
        tests[field] = restore_array(state[key], tests[field])
    return tests
