"""A table of counts in which each count is tested for a surge.

A surge is the latest interval over which a count's rate has stayed well above its earlier rate.
The evidence is the log likelihood ratio of that interval against all documents before it. A count
also has a peak, the highest rate that it is known to reach. A return to that rate is no evidence.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Floats, as_index, restore_array
from streamsel._numba.compilation import compile_inline, compile_kernel, make_jitable

# A surge's rate is at least these multiples of the earlier rate and of the peak.
_MIN_RATE_RATIO, MIN_PEAK_RATIO = 3, 2
_MIN_SURGE_COUNT = 5
_MAX_SURGE_DOCUMENTS, _MIN_BASELINE_DOCUMENTS = 1500, 20
# Frequent terms start the most surges by chance, and cause most false alarms without a penalty.
_MIN_FREQUENT_COUNT, _FREQUENT_PENALTY = 50, 1.5
# At a signal, the rate of every surge with this count and score is recorded as a peak.
_MIN_PEAK_COUNT, _MIN_PEAK_SCORE = 3, 4.0
#: Counts are halved at this many documents, so that the baseline follows a long stream.
HALVING_DOCUMENTS = 1 << 16
#: A buffer of `count_document` has this many columns more than a document has slots.
VECTOR_SIZE = 8

#: ``surge`` is the count since the table's document count was ``start``. The sign of ``peak`` is
#: the reference bit of second-chance eviction: see `expire_peaks`.
COUNT = np.dtype([("count", "<f4"), ("surge", "<f4"), ("start", "<f4"), ("peak", "<f4")])


@make_jitable
def _compute_x_log_x(x: Any) -> Any:
    return x * np.log(np.maximum(x, 1e-30))


@make_jitable
def _compute_log_likelihood(count: Any, n_documents: Any) -> Any:
    absent = _compute_x_log_x(n_documents - count)
    return _compute_x_log_x(count) + absent - _compute_x_log_x(n_documents)


@make_jitable
def score_increase(before: Any, documents_before: Any, after: Any, documents_after: Any) -> Any:
    """Return the log likelihood ratio of two rates against one; 0 unless the later is higher."""
    separate = _compute_log_likelihood(before, documents_before)
    separate += _compute_log_likelihood(after, documents_after)
    pooled = _compute_log_likelihood(before + after, documents_before + documents_after)
    return (separate - pooled) * (after * documents_before > before * documents_after)


@make_jitable
def score_surge(count: Any, surge: Any, start: Any, peak: Any, n_documents: Any) -> Any:
    """Score a surge against the earlier count, as if all of that had occurred at the peak rate."""
    before, span = count - surge, n_documents - start
    documents_before = np.minimum(start, (before + 1) / np.maximum(np.abs(peak), 1e-30))
    is_testable = (surge >= _MIN_SURGE_COUNT) & (start >= _MIN_BASELINE_DOCUMENTS)
    is_above_peak = surge >= MIN_PEAK_RATIO * np.abs(peak) * span
    # A surge always starts at an occurrence, so that occurrence is not evidence.
    score = score_increase(before, documents_before, surge - 1, span - 1)
    score -= _FREQUENT_PENALTY * (before >= _MIN_FREQUENT_COUNT)
    return score * (is_testable & is_above_peak)


@make_jitable
def _is_surging(count: Any, surge: Any, start: Any, elapsed: Any) -> Any:
    one = np.float32(1)
    expected = np.float32(_MIN_RATE_RATIO) * (count - surge + one) * elapsed
    return (surge * (start + one) > expected) & (elapsed < np.float32(_MAX_SURGE_DOCUMENTS))


@compile_inline
def count_document(
    table: Array, slots: Array, size: int, n_documents: float, threshold: float, buffer: Array
) -> int:
    """Add 1 to the first ``size`` of ``slots``. Return one that surges past ``threshold``, or -1.

    The slots are copied to the rows of ``buffer``, so that the loop is vectorized. It runs to a
    multiple of `VECTOR_SIZE`, and so has no scalar remainder.
    """
    counts, surges, starts = buffer[0], buffer[1], buffer[2]
    for entry in range(size):
        slot = table[as_index(slots[entry])]
        counts[entry], surges[entry], starts[entry] = slot["count"], slot["surge"], slot["start"]
    one, now = np.float32(1), np.float32(n_documents)
    cutoff, has_candidate = np.float32(2 * threshold / n_documents), False
    for entry in range(size + VECTOR_SIZE - 1 & -VECTOR_SIZE):
        count, surge, start = counts[entry], surges[entry], starts[entry]
        is_surging = _is_surging(count, surge, start, now - one - start)
        counts[entry] = count = count + one
        surges[entry] = surge = surge + one if is_surging else one
        starts[entry] = start = start if is_surging else now - one
        has_candidate |= _is_candidate(count, surge, now - start, cutoff) & (entry < size)
    for entry in range(size):
        slot = table[as_index(slots[entry])]
        slot["count"], slot["surge"], slot["start"] = counts[entry], surges[entry], starts[entry]
    for entry in range(size if has_candidate else 0):
        if _is_candidate(counts[entry], surges[entry], now - starts[entry], cutoff):
            slot = table[as_index(slots[entry])]
            slot["peak"] = peak = abs(slot["peak"])
            count, surge, start = float(counts[entry]), float(surges[entry]), float(starts[entry])
            if score_surge(count, surge, start, float(peak), n_documents) > threshold:
                return int(slots[entry])
    return -1


@compile_inline
def _is_candidate(count: Any, surge: Any, span: Any, cutoff: Any) -> Any:
    """Filter by the chi-square statistic, which needs no logarithm."""
    return (surge >= np.float32(_MIN_SURGE_COUNT)) & (surge * surge > cutoff * count * span)


@compile_inline
def increment_documents(table: Array, n_documents: float) -> float:
    """Return ``n_documents`` plus 1, after halving it and the table at `HALVING_DOCUMENTS`."""
    if n_documents < HALVING_DOCUMENTS:
        return n_documents + 1
    _scale_counts(table, 0.5)
    return n_documents / 2 + 1


@compile_inline
def _scale_counts(table: Array, factor: float) -> None:
    for index in range(len(table)):
        table[index]["count"] *= factor
        table[index]["surge"] *= factor
        table[index]["start"] *= factor


@compile_kernel
def count_block(table: Array, n_documents: float, counts: Floats, size: float) -> float:
    """Add the ``counts`` of ``size`` documents, and return the table's new document count."""
    if n_documents >= HALVING_DOCUMENTS:
        factor = HALVING_DOCUMENTS / 2 / n_documents
        _scale_counts(table, factor)
        n_documents *= factor
    for slot in range(len(counts)):
        if counts[slot] > 0:
            entry, added = table[slot], min(counts[slot], size)
            elapsed = n_documents + size - entry["start"]
            if not _is_surging(entry["count"], entry["surge"], entry["start"], elapsed):
                entry["surge"], entry["start"] = 0, n_documents
            entry["count"] += added
            entry["surge"] += added
    return n_documents + size


@compile_kernel
def find_surge(table: Array, n_documents: float, counts: Floats, threshold: float) -> int:
    """After `count_block`, return the slot with the strongest surge past ``threshold``, or -1."""
    strongest = -1
    for slot in range(len(counts)):
        entry = table[slot]
        if counts[slot] <= 0 or entry["surge"] < _MIN_SURGE_COUNT:
            continue
        count, surge, start = (
            np.float64(entry["count"]),
            np.float64(entry["surge"]),
            np.float64(entry["start"]),
        )
        if surge * (start + 1) > _MIN_RATE_RATIO * (count - surge + 1) * (n_documents - start):
            entry["peak"] = abs(entry["peak"])
            score = score_surge(count, surge, start, np.float64(entry["peak"]), n_documents)
            if score > threshold:
                strongest, threshold = slot, score
    return strongest


def record_peaks(table: Array, n_documents: float, include_surges: bool) -> None:
    """Raise the peaks to the baseline's rates and, if requested, to those of clear surges."""
    slots = np.flatnonzero(table["count"] >= _MIN_PEAK_COUNT)
    count, surge, start, peak = _get_fields(table[slots])
    before, span = count - surge, n_documents - start
    rates = before / np.maximum(start, 1) * (before >= _MIN_SURGE_COUNT)
    if include_surges:
        scores = score_increase(before, start, surge - 1, span - 1)
        is_clear = (surge >= _MIN_PEAK_COUNT) & (scores >= _MIN_PEAK_SCORE)
        rates = np.maximum(rates, (surge - 1) / np.maximum(span - 1, 1) * is_clear)
    table["peak"][slots] = np.where(rates > np.abs(peak), np.minimum(rates, 1), peak)


def expire_peaks(table: Array) -> None:
    """Clear the peaks that were not used since the previous call, and mark the others unused."""
    table["peak"] = -np.maximum(table["peak"], 0)


def _get_fields(entries: Array) -> list[Floats]:
    return [entries[field].astype(float) for field in ("count", "surge", "start", "peak")]


_STATE_KEYS = {"counts": "count", "surge_counts": "surge", "surge_starts": "start", "peaks": "peak"}


def dump_table(table: Array) -> dict[str, Array]:
    return {key: table[field].copy() for key, field in _STATE_KEYS.items()}


def load_table(state: Mapping[str, Array], table: Array) -> None:
    for key, field in _STATE_KEYS.items():
        table[field] = restore_array(state[key], table[field])
