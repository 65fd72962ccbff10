"""The cached functions of a term's counts: its importance and its naive Bayes scores."""

import math
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Floats, as_index, as_int64
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel._numba.intrinsics import load_word
from streamsel.models import scoring
from streamsel.models.cells import Cells
from streamsel.models.scoring import (
    COMPLEMENT_SMOOTHING,
    INVERSE_SHARE,
    SHARE,
    SMOOTHED_INVERSE_SHARE,
)
from streamsel.models.simd import (
    LANE_COUNT,
    Vector,
    clip_below,
    compute_logs,
    fill_vector,
    get_lane,
    load_vector,
    store_vector,
    sum_lanes,
)
from streamsel.text.ngrams import ELLIPSIS
from streamsel.text.tokens import get_span

_IMPORTANCE_SMOOTHING = 1.0
# A word has about twenty character n-grams, which would otherwise outweigh it.
_CHAR_NGRAM_SCALE = 0.25
_ELLIPSIS_BYTES = len(ELLIPSIS.encode())
_ELLIPSIS_WORD, _ELLIPSIS_MASK = (
    int.from_bytes(ELLIPSIS.encode(), "little"),
    256**_ELLIPSIS_BYTES - 1,
)


@compile_kernel
def write_scales(data: Array, spans: Array, first_term: int, rows: Array) -> None:
    """Set the factor of the importance of each term from ``first_term`` on."""
    for term in range(first_term, len(spans)):
        start, length = get_span(spans, term)
        edges = load_word(data, start), load_word(data, start + max(length - _ELLIPSIS_BYTES, 0))
        is_char_ngram = _ELLIPSIS_WORD in (edges[0] & _ELLIPSIS_MASK, edges[1] & _ELLIPSIS_MASK)
        rows[term]["scale"] = _CHAR_NGRAM_SCALE if length and is_char_ngram else 1.0


@compile_inline
def _score_cells(
    counts: Vector, total: float, share: Vector, inverse: Vector, smoothed_inverse: Vector
) -> tuple[Vector, Vector, Vector]:
    """Return the cells' unscaled parts of the divergence, and their two naive Bayes scores."""
    others = clip_below(total - counts, 0.0) + COMPLEMENT_SMOOTHING
    return (
        (counts + _IMPORTANCE_SMOOTHING * share)
        * compute_logs(1 + counts * inverse * (1 / _IMPORTANCE_SMOOTHING)),
        compute_logs(1 + counts * smoothed_inverse),
        compute_logs((fill_vector(total) + COMPLEMENT_SMOOTHING) / others),
    )


@compile_inline
def refresh_row(row: Any, cells: Cells, table: Floats, bayes_scale: float) -> None:
    """Recompute a term's importance and its cells' scores. A count of 0 gives scores of 0."""
    start, total, width = as_int64(row["start"]), row["count"], table.shape[1]
    if row["size"] == width:
        parts = fill_vector(0.0)
        for label in range(0, width, LANE_COUNT):
            counts = bayes = complement = load_vector(cells.counts, start + label)
            if sum_lanes(counts) > 0:
                part, bayes, complement = _score_cells(
                    counts, total, load_vector(table, SHARE * width + label),
                    load_vector(table, INVERSE_SHARE * width + label),
                    load_vector(table, SMOOTHED_INVERSE_SHARE * width + label),
                )  # fmt: skip
                parts = parts + part
            store_vector(cells.bayes, start + label, bayes * bayes_scale)
            store_vector(cells.complement, start + label, complement)
        divergence: float = np.float64(sum_lanes(parts))
    else:
        divergence = _refresh_sparse_cells(cells, start, row["size"], total, table, bayes_scale)
    # Each class's probability over its share has a common factor, which `_score_cells` omits.
    smoothed_total = total + _IMPORTANCE_SMOOTHING
    common_log = get_lane(compute_logs(fill_vector(smoothed_total / _IMPORTANCE_SMOOTHING)), 0)
    row["importance"] = row["scale"] * max(divergence / smoothed_total - common_log, 0.0)
    row["refreshed_count"] = total


@compile_inline
def _refresh_sparse_cells(
    cells: Cells, start: int, size: int, total: float, table: Floats, bayes_scale: float
) -> float:
    divergence = 0.0
    for position in range(start, start + size):
        index = as_index(position)
        cells.bayes[index] = cells.complement[index] = 0.0
        if cells.counts[index] > 0:
            label = as_index(cells.labels[index])
            part, bayes, complement = _score_cells(
                fill_vector(cells.counts[index]), total, fill_vector(table[SHARE, label]),
                fill_vector(table[INVERSE_SHARE, label]),
                fill_vector(table[SMOOTHED_INVERSE_SHARE, label]),
            )  # fmt: skip
            divergence += get_lane(part, 0)
            cells.bayes[index] = get_lane(bayes * bayes_scale, 0)
            cells.complement[index] = get_lane(complement, 0)
    return divergence


@compile_kernel
def refresh_rows(rows: Array, cells: Cells, classes: Array, width: int) -> None:
    table = np.zeros((scoring.N_CLASS_VALUES, width))
    bayes_scale = math.log(scoring.fill_class_table(classes, table))
    for term in range(len(rows)):
        if rows[term]["size"]:
            refresh_row(rows[term], cells, table, bayes_scale)
