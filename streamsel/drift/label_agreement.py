"""A sequential test of whether labels still agree with their documents' terms.

Each document gets a score, which is ranked among the recent scores of its own class. In a
stationary stream those ranks are uniform, whatever the corpus and the class shares. Page's CUSUM
sums their log likelihood ratios under alternatives that favour low ranks, so chance alone reaches
an evidence of ``h`` about once in ``exp(h)`` documents at most.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import (
    Array,
    Floats,
    as_index,
    as_int64,
    ensure_capacity,
    restore_array,
)
from streamsel._numba.compilation import compile_inline

_REFERENCE_SIZE = 256
# Scores this close tie, so that the slow trend of a noiseless stream is no evidence.
_TIE_TOLERANCE = 0.005
# The first scores of a class are low only because the class is new.
_WARM_UP_DOCUMENTS = 5
# A longer run of one class indicates a sorted file or a failed labeller, and is not tested.
_MAX_RUN_LENGTH = 10
# A near duplicate has this share of its terms in the window of documents before it.
_DUPLICATE_TERM_SHARE, _DUPLICATE_WINDOW = 0.9, 32
# The share of near duplicates at which a stream becomes repetitive, and ceases to be.
_REPETITIVE_ENTRY_SHARE, _REPETITIVE_EXIT_SHARE = 0.55, 0.35
_TERM_SLOTS = 1 << 14
# From this evidence on, scores are not added to the reference, which a gradual change would become.
_FREEZE_THRESHOLD = 3.0

_COUNTERS = np.dtype(
    [
        ("documents", "<i8"),
        ("duplicate_checks", "<i8"),
        ("duplicates", "<i8"),
        ("repetitive", "<i8"),
        ("run_label", "<i8"),
        ("run_length", "<i8"),
    ]
)
_CLASS_COUNTERS = np.dtype([("documents", "<i8"), ("ranked", "<i8")])
# start_documents: the counter of documents when the evidence left 0.
_CUSUM = np.dtype([("evidence", "<f8"), ("start_documents", "<i8")])


def _compute_log_likelihood_ratios() -> Floats:
    """Return a row per rank, and a column per alternative.

    The alternatives: nearly all documents change a lot, a quarter do, and half shift slightly.
    """
    edges = np.linspace(0, 1, _REFERENCE_SIZE + 2)
    steep = np.diff(0.3 * edges**0.15 - 0.7 * np.exp(-12 * edges))
    gentle = np.diff(-np.exp(-2 * edges))
    alternatives = [(0.95, steep), (0.25, steep), (0.5, gentle)]
    return np.column_stack(
        [np.log(1 - share + share * density / density.mean()) for share, density in alternatives]
    )


_LOG_LIKELIHOOD_RATIOS = _compute_log_likelihood_ratios()
_N_ALTERNATIVES = _LOG_LIKELIHOOD_RATIOS.shape[1]


class AgreementTest(NamedTuple):
    """The test's arrays. Row 0 of ``cusums`` pools all classes; each column is one alternative."""

    counters: Array
    class_counters: Array
    reference_scores: Array
    cusums: Array
    #: By hashed term, the low bits of ``duplicate_checks`` at its last occurrence.
    term_last_seen: Array

    @classmethod
    def allocate_arrays(cls, n_classes: int = 0) -> AgreementTest:
        return cls(
            np.zeros(1, _COUNTERS),
            np.zeros(n_classes, _CLASS_COUNTERS),
            np.zeros((n_classes, _REFERENCE_SIZE), np.float32),
            np.zeros((n_classes + 1, _N_ALTERNATIVES), _CUSUM),
            np.zeros(_TERM_SLOTS, np.uint16),
        )

    def reserve_classes(self, n_classes: int) -> AgreementTest:
        """Return this test, or a copy with capacity for ``n_classes``."""
        if n_classes <= len(self.class_counters):
            return self
        class_counters = ensure_capacity(self.class_counters, n_classes)
        n_rows = len(class_counters) + 1
        return self._replace(
            class_counters=class_counters,
            reference_scores=ensure_capacity(self.reference_scores, n_classes),
            cusums=ensure_capacity(self.cusums, n_rows)[:n_rows],
        )

    def locate_change(self) -> tuple[int, int]:
        """Return the strongest evidence's class, or -1 for all, and its length in documents."""
        row, column = divmod(int(self.cusums["evidence"].argmax()), _N_ALTERNATIVES)
        start = self.cusums[row, column]["start_documents"]
        return row - 1, int(self.counters[0]["documents"] - start)

    def clear_reference(self) -> None:
        """Discard the reference scores, so that the next documents become the reference."""
        self.class_counters["ranked"] = 0
        self.cusums[:] = (0, self.counters[0]["documents"])

    def restart_warm_up(self) -> None:
        """Treat every class as new."""
        self.class_counters["documents"] = 0

    def to_state(self, n_classes: int) -> dict[str, Any]:
        test = self.reserve_classes(n_classes)
        class_counters, cusums = test.class_counters[:n_classes], test.cusums[: n_classes + 1]
        return {
            "counters": list(test.counters.item(0)),
            "class_documents": class_counters["documents"].copy(),
            "class_ranked": class_counters["ranked"].copy(),
            "reference_scores": test.reference_scores[:n_classes].copy(),
            "evidence": cusums["evidence"].copy(),
            "start_documents": cusums["start_documents"].copy(),
            "term_last_seen": test.term_last_seen.copy(),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], n_classes: int) -> AgreementTest:
        test = cls.allocate_arrays(n_classes)
        test.counters[0] = tuple(state["counters"])
        for key, array in (
            ("class_documents", test.class_counters["documents"]),
            ("class_ranked", test.class_counters["ranked"]),
            ("reference_scores", test.reference_scores),
            ("evidence", test.cusums["evidence"]),
            ("start_documents", test.cusums["start_documents"]),
            ("term_last_seen", test.term_last_seen),
        ):
            array[...] = restore_array(state[key], array)
        if (test.class_counters["ranked"] < 0).any():
            raise ValueError("class_ranked: expected no negative count")
        return test


@compile_inline
def score_term_agreement(class_rate: float, other_rate: float, n_documents: float) -> float:
    """Score a term by its rates in the document's class and in the other classes.

    A term that is common everywhere counts a little for the label, so that a document of unknown
    terms scores low as well as one of another class's terms.
    """
    return (class_rate - 0.7 * other_rate) / (class_rate + other_rate + 0.005 + 2 / n_documents)


@compile_inline
def is_repetitive(test: AgreementTest) -> bool:
    """Return whether most documents are near duplicates, in which case they are tested too."""
    return bool(test.counters[0]["repetitive"])


@compile_inline
def check_near_duplicate(test: AgreementTest, ids: Array, entries: range) -> bool:
    """Record a document's terms, and return whether to skip it as a copy of recent documents."""
    counters, last_seen = test.counters[0], test.term_last_seen
    counters["duplicate_checks"] += 1
    now, n_repeated = counters["duplicate_checks"] + _DUPLICATE_WINDOW, 0
    for entry in entries:
        slot = as_index(as_int64(ids[as_index(entry)]) & _TERM_SLOTS - 1)
        n_repeated += (now - as_int64(last_seen[slot])) & 0xFFFF <= _DUPLICATE_WINDOW
        last_seen[slot] = now
    is_duplicate = n_repeated >= _DUPLICATE_TERM_SHARE * len(entries)
    counters["duplicates"] += is_duplicate
    threshold = _REPETITIVE_EXIT_SHARE if counters["repetitive"] else _REPETITIVE_ENTRY_SHARE
    counters["repetitive"] = counters["duplicates"] > threshold * counters["duplicate_checks"]
    return bool(len(entries) == 0 or (is_duplicate and not is_repetitive(test)))


@compile_inline
def check_informative(test: AgreementTest, label: int) -> bool:
    """Record a document's class, and return whether its score can be evidence of a change."""
    counters, class_counters = test.counters[0], test.class_counters[label]
    counters["run_length"] = counters["run_length"] + 1 if label == counters["run_label"] else 1
    counters["run_label"] = label
    counters["documents"] += 1
    class_counters["documents"] += 1
    is_warm = class_counters["documents"] > _WARM_UP_DOCUMENTS
    return bool(counters["run_length"] <= _MAX_RUN_LENGTH and is_warm)


@compile_inline
def update_cusum(test: AgreementTest, label: int, score: float) -> float:
    """Rank a score, update the pooled and the class's CUSUMs, and return their maximum."""
    counters, class_counters = test.counters[0], test.class_counters[label]
    scores, size = test.reference_scores, min(class_counters["ranked"], _REFERENCE_SIZE)
    rank, threshold = np.int32(0), np.float32(score + _TIE_TOLERANCE)
    for index in range(size):  # In 32 bits, a vector has twice as many lanes.
        rank = np.int32(rank + (scores[as_index(label), as_index(index)] <= threshold))
    # The top of the rank's range, which is conservative while the reference is small.
    row = ((rank + 1) * (_REFERENCE_SIZE + 1) - 1) // (size + 1)
    previous_max = max_evidence = 0.0
    for scope in (0, label + 1):
        for column in range(_N_ALTERNATIVES):
            cusum = test.cusums[as_index(scope), column]
            previous_max = max(previous_max, cusum["evidence"])
            start = cusum["start_documents"] if cusum["evidence"] > 0 else counters["documents"] - 1
            increment = _LOG_LIKELIHOOD_RATIOS[as_index(row), column]
            cusum["start_documents"] = start
            cusum["evidence"] = max(cusum["evidence"], 0.0) + increment
            max_evidence = max(max_evidence, cusum["evidence"])
    if previous_max < _FREEZE_THRESHOLD or size < _REFERENCE_SIZE // 4:
        scores[label, class_counters["ranked"] % _REFERENCE_SIZE] = score
        class_counters["ranked"] += 1
    return max_evidence
