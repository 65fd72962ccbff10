"""From a document's terms to class scores and probabilities.

A term's feature value is its sublinear frequency times the square root of its importance: the
Kullback-Leibler divergence of its class distribution from that of all terms. The classes are scored
by four experts: a linear SVM, naive Bayes and complement naive Bayes on those, and the prior.
"""

import math
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, as_index, as_int64
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel._numba.intrinsics import prefetch
from streamsel.documents import MAX_STRAY_WEIGHT
from streamsel.models.cells import Cells
from streamsel.models.dense_rows import (
    BUFFER_SIZE,
    RowBuffer,
    allocate_row_buffer,
    prefetch_row,
    sum_dense_rows,
)
from streamsel.models.mixture import (
    BAYES,
    COMPLEMENT,
    LINEAR,
    N_EXPERTS,
    OFFSET,
    PRIOR,
    WEIGHTS,
)
from streamsel.selection.tables import MAX_STRAY_RATIO

#: The rows of a table of values by class: its share of all counts, the inverse and the smoothed
#: inverse of that, the expected complement score of an uninformative term, and the log of its
#: document weight. The table is as wide as a dense row, and 0 beyond the classes.
SHARE, INVERSE_SHARE, SMOOTHED_INVERSE_SHARE, BASELINE, LOG_PRIOR = range(5)
N_CLASS_VALUES = 5

COMPLEMENT_SMOOTHING = 0.8
#: Added to a document's squared length, so that uninformative terms alone give low scores.
MIN_SQUARED_NORM = 3.0

#: In terms.
PREFETCH_DISTANCE = 16

_PRIOR_SMOOTHING = 0.5
_TYPICAL_SHRINKAGE = 0.85
# As a fraction of an average class's share. It keeps tiny classes from winning on one shared term.
_MIN_RELATIVE_SHARE = 0.1
_MIN_LOGIT = -200.0
_MIN_RATIO = 1e-30
_SCALED_COUNTS = np.log2(1 + np.arange(256)).astype(np.float32)


@compile_inline
def _compute_log(value: float) -> float:
    """Take a logarithm in single precision, which is nearly twice as fast."""
    return math.log(np.float32(max(value, _MIN_RATIO)))


@compile_inline
def scale_frequency(value: float) -> float:
    count = int(min(value, len(_SCALED_COUNTS) - 1))
    scaled = _SCALED_COUNTS[as_index(count)] if count == value else np.float32(math.log2(1 + value))
    return np.float64(scaled)


@compile_inline
def fill_class_table(classes: Array, table: Floats) -> int:
    """Compute the values by class, and return the number of classes that are not stray."""
    total_mass = largest = 0.0
    for label in range(len(classes)):
        total_mass += classes[label]["mass"]
        largest = max(largest, classes[label]["count"])
    stray_weight = min(MAX_STRAY_WEIGHT, MAX_STRAY_RATIO * largest)
    n_regular = 0
    for label in range(len(classes)):
        n_regular += classes[label]["count"] >= stray_weight
    n_regular = max(n_regular, 2)
    min_share, smoothing = _MIN_RELATIVE_SHARE / n_regular, 1 / math.sqrt(n_regular)
    for label in range(len(classes)):
        share = (classes[label]["mass"] + 1 / len(classes)) / (total_mass + 1)
        table[SHARE, label], table[INVERSE_SHARE, label] = share, 1 / share
        table[SMOOTHED_INVERSE_SHARE, label] = smoothing * min(1 / share, 1 / min_share)
        table[BASELINE, label] = -_compute_log(1 - _TYPICAL_SHRINKAGE * share) / _TYPICAL_SHRINKAGE
        table[LOG_PRIOR, label] = _compute_log(classes[label]["count"] + _PRIOR_SMOOTHING)
    return n_regular


@compile_inline
def score_document(
    rows: Array, cells: Cells, classes: Array, table: Floats,
    ids: Array, values: Floats, scores: Floats, buffer: RowBuffer, features: Floats,
) -> int:  # fmt: skip
    """Write a document's score matrix, and return the number of cells in its sparse rows.

    ``scores`` is as wide as a dense row. ``features`` is scratch space of `BUFFER_SIZE`.
    """
    width, (starts, scales) = scores.shape[1], buffer
    for label in range(width):
        scores[LINEAR, label] = scores[BAYES, label] = scores[COMPLEMENT, label] = 0.0
    squared_norm, shrinkage, n_cells, entry = MIN_SQUARED_NORM, 0.0, 0, 0
    while entry < len(ids):
        n_dense = 0
        while entry < len(ids) and n_dense < BUFFER_SIZE:
            prefetch(rows, ids[as_index(min(entry + PREFETCH_DISTANCE, len(ids) - 1))])
            row = rows[as_index(ids[as_index(entry)])]
            start, size = as_int64(row["start"]), as_int64(row["size"])
            root = math.sqrt(float(row["importance"]))
            feature = scale_frequency(values[as_index(entry)]) * root
            squared_norm += feature * feature
            shrinkage += feature * row["count"] / (row["count"] + COMPLEMENT_SMOOTHING)
            entry += 1
            if size == width:
                prefetch_row(cells.weights, start, width)
                prefetch_row(cells.bayes, start, width)
                prefetch_row(cells.complement, start, width)
                slot = as_index(n_dense)
                starts[slot], scales[slot], features[slot] = start, feature * root, feature
                n_dense += 1
                continue
            n_cells += size
            for position in range(start, start + size):
                index = as_index(position)
                label = as_index(cells.labels[index])
                scores[LINEAR, label] += feature * root * cells.weights[index]
                scores[BAYES, label] += feature * cells.bayes[index]
                scores[COMPLEMENT, label] += feature * cells.complement[index]
        sum_dense_rows(scores[LINEAR], cells.weights, starts, scales, n_dense)
        sum_dense_rows(scores[BAYES], cells.bayes, starts, features, n_dense)
        sum_dense_rows(scores[COMPLEMENT], cells.complement, starts, features, n_dense)
    inverse_norm = 1 / math.sqrt(squared_norm)
    for label in range(len(classes)):
        scores[LINEAR, label] = scores[LINEAR, label] * inverse_norm + classes[label]["bias"]
        scores[BAYES, label] *= inverse_norm
        scores[COMPLEMENT, label] -= shrinkage * table[BASELINE, label]
        scores[COMPLEMENT, label] *= inverse_norm
        scores[PRIOR, label] = table[LOG_PRIOR, label]
        scores[OFFSET, label] = classes[label]["offset"]
    return n_cells


@compile_inline
def write_outputs(scores: Floats, mixture: Floats, scalars: Any, outputs: Floats) -> int:
    """Write the probabilities and return the best class, or write a multi-label SVM's scores."""
    if not scalars["is_multi_label"]:
        return mix_scores(scores, mixture, scalars["prior_power"], outputs)
    for label in range(len(outputs)):
        outputs[label] = scores[LINEAR, label]
    return 0


@compile_inline
def mix_scores(scores: Floats, mixture: Floats, prior_power: float, probabilities: Floats) -> int:
    """Write the probabilities, divided by a power of the priors, and return the best class."""
    best, highest, total = 0, -math.inf, 0.0
    for label in range(len(probabilities)):
        logit = scores[OFFSET, label]
        logit -= prior_power * max(scores[PRIOR, label], math.log(MAX_STRAY_WEIGHT))
        for expert in range(N_EXPERTS):
            logit += mixture[WEIGHTS, expert] * scores[expert, label]
        probabilities[label] = logit
        best, highest = label if logit > highest else best, max(highest, logit)
    for label in range(len(probabilities)):
        probabilities[label] = math.exp(max(probabilities[label] - highest, _MIN_LOGIT))
        total += probabilities[label]
    for label in range(len(probabilities)):
        probabilities[label] /= total
    return best


@compile_kernel
def predict_documents(
    rows: Array, cells: Cells, classes: Array, scalar_array: Array, mixture: Floats,
    indptr: Ints, ids: Array, values: Floats, outputs: Floats, scores: Floats,
) -> tuple[int, int]:  # fmt: skip
    """Apply `score_document` and `write_outputs` to each. Return their results for the last."""
    scalars, n_cells, best = scalar_array[0], 0, 0
    table = np.zeros((N_CLASS_VALUES, scalars["width"]))
    buffer, features = allocate_row_buffer(np.float64), np.empty(BUFFER_SIZE)
    fill_class_table(classes, table)
    for document in range(len(outputs)):
        terms = slice(indptr[document], indptr[document + 1])
        n_cells = score_document(
            rows, cells, classes, table, ids[terms], values[terms], scores, buffer, features
        )
        best = write_outputs(scores, mixture, scalars, outputs[document])
    return n_cells, best
