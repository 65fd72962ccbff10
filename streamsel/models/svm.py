"""Dual coordinate ascent for a linear SVM with squared hinge loss, on the replay buffer.

A document's own classes should score at least 1 and the others at most 0. Each step solves for
the dual variables of one document (Hsieh et al., ICML 2008). The weights omit the importances,
so that a change of importance also applies to the documents that were learned before it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, as_index, as_int64
from streamsel._numba.compilation import compile_inline, make_jitable
from streamsel._numba.intrinsics import prefetch
from streamsel.models.cells import Cells, append_cell, has_capacity
from streamsel.models.dense_rows import (
    BUFFER_SIZE,
    RowBuffer,
    allocate_row_buffer,
    prefetch_row,
    sum_dense_rows,
    update_dense_rows,
)
from streamsel.models.layout import N_NEGATIVES
from streamsel.models.replay import prefetch_entries
from streamsel.models.scoring import MIN_SQUARED_NORM, PREFETCH_DISTANCE

_COST = 1.0
# A run of errors has the noisiest documents and none of the typical ones to balance them.
_BIASED_COST_RATIO = 0.12
# The squared value of the constant feature.
_BIAS_SCALE = 0.03
# With one label per document only score differences matter, so the two margins may shift together.
_SHIFT_SCALE = 3.0
_MIN_DUAL = 0.003
_MIN_CHANGE = 0.01


class Scratch(NamedTuple):
    """The temporary arrays of a step."""

    #: By class: the document's scores, and then the changes of the weights.
    sums: Array
    #: By class: the target minus the score that the other documents give.
    residuals: Floats
    #: By class: the index of the last of the document's terms that has a cell for it.
    last_entries: Ints
    #: The classes and the values of the new dual variables, with the document's labels first.
    labels: Ints
    duals: Floats
    buffer: RowBuffer


@make_jitable
def allocate_scratch(width: int) -> Scratch:
    floats, integers = np.empty((2, 2 * width + 1)), np.empty((2, 2 * width + 1), np.int64)
    sums, buffer = np.empty(width, np.float32), allocate_row_buffer(np.float32)
    return Scratch(sums, floats[0], integers[0], integers[1], floats[1], buffer)


@compile_inline
def _sum_weights(
    rows: Array, cells: Cells, terms: Array, sums: Array, buffer: RowBuffer
) -> tuple[float, int, int]:
    """Write the scores. Return the squared length, and the numbers of sparse rows and cells."""
    width, (starts, scales) = len(sums), buffer
    for label in range(width):
        sums[label] = 0.0
    squared_length, n_rows, n_cells = 0.0, 0, 0
    for first in range(0, len(terms), BUFFER_SIZE):
        n_dense = 0
        prefetch_entries(terms, first + 2 * BUFFER_SIZE, BUFFER_SIZE)
        for entry in range(first, min(first + BUFFER_SIZE, len(terms))):
            ahead = terms[as_index(min(entry + 2 * PREFETCH_DISTANCE, len(terms) - 1))]
            prefetch(rows, ahead["id"])
            term = terms[as_index(entry)]
            row = rows[as_index(term["id"])]
            start, size = as_int64(row["start"]), as_int64(row["size"])
            value = term["value"] * row["importance"]
            squared_length += value * term["value"]
            if size == width:
                prefetch_row(cells.weights, start, width)
                starts[as_index(n_dense)], scales[as_index(n_dense)] = start, value
                n_dense += 1
                continue
            n_rows, n_cells = n_rows + 1, n_cells + size
            for position in range(start, start + size):
                index = as_index(position)
                sums[as_index(cells.labels[index])] += value * cells.weights[index]
        sum_dense_rows(sums, cells.weights, starts, scales, n_dense)
    return squared_length, n_rows, n_cells


@compile_inline
def _find_violations(
    residuals: Floats, n_classes: int, shift: float, labels: Ints, size: int
) -> int:
    """Append the classes that are inside the margin to ``labels[:size]``; return the new size."""
    for label in range(n_classes):
        labels[as_index(size)] = label
        size += residuals[label] + shift < 0
    return size


@compile_inline
def _solve_shift(
    residuals: Floats, n_classes: int, own_residual: float, labels: Ints
) -> tuple[float, int]:
    """Return the margin shift, and the result of `_find_violations` for it."""
    lowest = math.inf
    for label in range(n_classes):
        lowest = min(lowest, residuals[label])
    # The shift for any subset of the classes is a lower bound, so the subset can only shrink.
    shift = -(own_residual + lowest) / (2 + 1 / _SHIFT_SCALE)
    size = _find_violations(residuals, n_classes, shift, labels, 1)
    while True:
        total, n_retained = own_residual, 1
        for slot in range(1, size):
            total += residuals[as_index(labels[slot])]
        shift = -total / (size + 1 / _SHIFT_SCALE)
        for slot in range(1, size):
            labels[as_index(n_retained)] = labels[slot]
            n_retained += residuals[as_index(labels[slot])] + shift < 0
        if n_retained == size:
            return shift, size
        size = n_retained


@compile_inline
def _solve_duals(
    scratch: Scratch, n_classes: int, own: Array, rate: float, is_multi_label: bool
) -> int:
    """Write the dual variables of the labels ``own`` and of the worst others; return how many."""
    residuals, labels, duals, n_labels = scratch.residuals, scratch.labels, scratch.duals, len(own)
    for slot in range(n_labels):
        label = as_index(own[slot]["id"])
        labels[slot], duals[slot], residuals[label] = label, residuals[label] + 1, math.inf
    if is_multi_label:
        shift, n_candidates = 0.0, _find_violations(residuals, n_classes, 0.0, labels, n_labels)
    else:
        shift, n_candidates = _solve_shift(residuals, n_classes, duals[0], labels)
    for slot in range(n_labels):
        duals[slot] = rate * max(duals[slot] + shift, 0.0)
    size = n_labels
    for slot in range(n_labels, n_candidates):
        dual = rate * (residuals[as_index(labels[slot])] + shift)
        labels[as_index(size)], duals[as_index(size)] = labels[slot], dual
        size += dual < -_MIN_DUAL
    if size <= n_labels + N_NEGATIVES:
        return size
    for slot in range(n_labels, n_labels + N_NEGATIVES):  # A partial selection sort.
        worst, lowest = slot, duals[slot]
        for other in range(slot + 1, size):
            dual = duals[as_index(other)]
            worst, lowest = other if dual < lowest else worst, min(lowest, dual)
        labels[slot], labels[worst] = labels[worst], labels[slot]
        duals[slot], duals[worst] = lowest, duals[slot]
    return n_labels + N_NEGATIVES


@compile_inline
def _add_to_weights(
    rows: Array, cells: Cells, scalars: Any, terms: Array, scratch: Scratch, n_duals: int
) -> None:
    """Add each class's change times the term frequencies, and create the missing cells."""
    deltas, last_entries, width = scratch.sums, scratch.last_entries, len(scratch.sums)
    starts, scales = scratch.buffer
    for slot in range(n_duals):
        last_entries[as_index(scratch.labels[slot])] = -1
    for first in range(0, len(terms), BUFFER_SIZE):
        n_dense = 0
        for entry in range(first, min(first + BUFFER_SIZE, len(terms))):
            term = terms[as_index(entry)]
            row, frequency = rows[as_index(term["id"])], term["value"]
            if row["size"] == width:
                starts[as_index(n_dense)], scales[as_index(n_dense)] = row["start"], frequency
                n_dense += 1
                continue
            for index in range(as_int64(row["start"]), as_int64(row["start"]) + row["size"]):
                last_entries[as_index(cells.labels[as_index(index)])] = entry
            for slot in range(n_duals):
                label = scratch.labels[slot]
                is_missing = last_entries[as_index(label)] != entry and row["size"] != width
                if is_missing and scratch.duals[slot] != 0:
                    append_cell(row, cells, scalars, label)
            for index in range(as_int64(row["start"]), as_int64(row["start"]) + row["size"]):
                delta = deltas[as_index(cells.labels[as_index(index)])]
                cells.weights[as_index(index)] += frequency * delta
        update_dense_rows(deltas, cells.weights, starts, scales, n_dense)


@compile_inline
def update_document(
    rows: Array, cells: Cells, classes: Array, scalars: Any,
    document: Any, entries: Array, scratch: Scratch,
) -> bool:  # fmt: skip
    """Optimize one document's dual variables. Return false, unchanged, if ``cells`` is full.

    A document of weight 0 gets dual variables of 0, which removes it from the weights.
    """
    n_classes, n_labels = len(classes), document["n_labels"]
    first_term = document["start"] + n_labels + N_NEGATIVES
    old = entries[document["start"] : first_term]
    terms = entries[first_term : first_term + document["n_terms"]]
    sums, residuals, _, labels, duals, buffer = scratch
    squared_length, n_rows, n_cells = _sum_weights(rows, cells, terms, sums, buffer)
    if not has_capacity(cells, scalars, n_rows, n_cells + n_rows * len(old)):
        return False

    norm = math.sqrt(squared_length + MIN_SQUARED_NORM)
    inverse_norm, old_inverse_norm = 1 / norm, 1 / document["norm"]
    for label in range(n_classes):
        residuals[label] = -sums[label] * inverse_norm - classes[label]["bias"]
    old_similarity = squared_length * inverse_norm * old_inverse_norm + _BIAS_SCALE
    n_old = n_labels  # Most of the other slots are unused.
    for slot in range(n_labels, len(old)):
        n_old = slot + 1 if old[slot]["value"] != 0 else n_old
    for slot in range(n_old):
        residuals[as_index(old[slot]["id"])] += old_similarity * old[slot]["value"]
    cost = 2 * _COST * document["weight"]
    if document["is_biased"]:
        cost *= _BIASED_COST_RATIO
    rate = cost / (cost * (squared_length * inverse_norm**2 + _BIAS_SCALE) + 1)
    n_duals = _solve_duals(scratch, n_classes, old[:n_labels], rate, scalars["is_multi_label"])

    for label in range(len(sums)):
        sums[label] = 0.0
    for slot in range(n_duals):
        sums[as_index(labels[slot])] = duals[slot] * inverse_norm
    for slot in range(n_old):
        sums[as_index(old[slot]["id"])] -= old[slot]["value"] * old_inverse_norm
    change = 0.0
    for label in range(n_classes):
        change = max(change, abs(sums[label]))
    if change * norm < _MIN_CHANGE * min(rate, 1.0):
        return True
    for slot in range(n_old):
        classes[as_index(old[slot]["id"])]["bias"] -= _BIAS_SCALE * old[slot]["value"]
        old[slot]["id"], old[slot]["value"] = 0, 0.0
    for slot in range(n_duals):
        old[slot]["id"], old[slot]["value"] = labels[slot], duals[slot]
        classes[as_index(labels[slot])]["bias"] += _BIAS_SCALE * old[slot]["value"]
    document["norm"] = norm
    _add_to_weights(rows, cells, scalars, terms, scratch, n_duals)
    return True
