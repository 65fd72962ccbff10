"""Deterministic order of terms: by score to 12 digits, then by the term's bytes."""

import math

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, as_index, as_int64
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel._numba.intrinsics import count_trailing_zeros, load_word
from streamsel.text.tokens import Tokens

DIGITS = 12
_SCALES = np.array([float(f"1e{exponent}") for exponent in range(-290, 291)])


def round_scores(scores: Floats) -> Floats:
    """Round to `DIGITS` significant digits."""
    rounded = scores.copy()
    _round_significant(rounded, _SCALES)
    return rounded


@compile_kernel
def _round_significant(scores: Floats, scales: Floats) -> None:
    for i in range(len(scores)):
        if 1e-270 < abs(scores[i]) < 1e270:
            scale = scales[len(scales) // 2 + DIGITS - 1 - math.floor(math.log10(abs(scores[i])))]
            scores[i] = np.rint(scores[i] * scale) / scale


def select_top(scores: Floats, terms: Tokens, size: int) -> Ints:
    """Return the indices of the top ``size`` terms, in rank order."""
    size = min(size, len(scores))
    if size == 0:
        return np.empty(0, np.int64)
    threshold = np.partition(scores, -size)[-size]
    indices = np.flatnonzero(scores >= min(threshold * (1 - 1e-10), threshold * (1 + 1e-10)))
    keys = round_scores(scores[indices])
    order = np.argsort(-keys)
    indices, keys = indices[order], keys[order]
    run_ends = np.flatnonzero(np.append(keys[1:] != keys[:-1], True)) + 1
    _sort_ties(indices, run_ends, size, terms.data, terms.spans)
    return indices[:size]


@compile_inline
def _is_term_less(data: Array, spans: Array, left: int, right: int) -> bool:
    i, j = as_int64(spans[as_index(left), 0]), as_int64(spans[as_index(right), 0])
    left_length, right_length = (
        as_int64(spans[as_index(left), 1]) - i,
        as_int64(spans[as_index(right), 1]) - j,
    )
    min_length, prefix_length = min(left_length, right_length), 0
    while True:
        step = (
            count_trailing_zeros(
                load_word(data, i + prefix_length) ^ load_word(data, j + prefix_length)
            )
            >> 3
        )
        prefix_length += step
        if step < 8 or prefix_length >= min_length:
            break
    return bool(
        data[as_index(i + prefix_length)] < data[as_index(j + prefix_length)]
        if prefix_length < min_length
        else left_length < right_length
    )


@compile_inline
def _sift_down(heap: Ints, base: int, size: int, root: int, data: Array, spans: Array) -> None:
    term = heap[base + root]
    while 2 * root + 1 < size:
        child = 2 * root + 1
        if child + 1 < size and _is_term_less(
            data, spans, heap[base + child], heap[base + child + 1]
        ):
            child += 1
        if not _is_term_less(data, spans, term, heap[base + child]):
            break
        heap[base + root], root = heap[base + child], child
    heap[base + root] = term


@compile_kernel
def _sort_ties(indices: Ints, ends: Ints, limit: int, data: Array, spans: Array) -> None:
    """Heapsort each run of ties by term, up to index ``limit``: the last run may be very long."""
    for run in range(len(ends)):
        start, end = ends[run - 1] if run else 0, ends[run]
        size = min(end, limit) - start
        if size <= 0:
            break
        for root in range(size // 2 - 1, -1, -1):
            _sift_down(indices, start, size, root, data, spans)
        for candidate in range(start + size, end):
            if _is_term_less(data, spans, indices[candidate], indices[start]):
                indices[start] = indices[candidate]
                _sift_down(indices, start, size, 0, data, spans)
        for last in range(size - 1, 0, -1):
            indices[start], indices[start + last] = indices[start + last], indices[start]
            _sift_down(indices, start, last, 0, data, spans)
