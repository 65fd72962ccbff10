"""Multinomial naive Bayes on the counts of each horizon.

A model is a set of counts. Model ``2 * h`` is horizon ``h``. Model ``2 * h + 1`` is the documents
between the starts of horizon ``h`` and of the active horizon, on which the two differ.
"""

import math
from typing import NamedTuple

from streamsel._numba.arrays import Array, Floats, as_int64
from streamsel._numba.compilation import compile_helper, compile_inline
from streamsel.counting.kernels import locate_cell
from streamsel.drift.horizons import Discounts, get_discount

#: The most terms of a document to predict from. With `_MAX_LIFT`, it keeps a product finite.
MAX_TERMS = 64
_MAX_LIFT = 1e4
# In documents: the pseudo-count, and the smallest class that can be predicted.
_SMOOTHING, _MIN_CLASS_SIZE = 0.5, 3


class HorizonCounts(NamedTuple):
    """The arrays of the count table, which holds the horizon ``active``, and the discounts."""

    totals: Floats
    classes: Array
    rows: Array
    cells: Array
    slots: Array
    seed: int
    discounts: Discounts
    active: int


class ClassScores(NamedTuple):
    """One document's scores, with a row per model and a column per class."""

    #: The ratio of the document's likelihood in the class to that in all classes.
    likelihoods: Floats
    #: The weight of the class.
    priors: Floats
    #: The class's share of all terms of all documents.
    length_shares: Floats


@compile_inline
def _compute_lift(count: float, expected: float, weight: float) -> float:
    smoothing = _SMOOTHING * weight
    lift = (max(count, 0.0) + smoothing) / (max(expected, 0.0) + smoothing)
    return min(max(lift, 1 / _MAX_LIFT), _MAX_LIFT)


@compile_inline
def _convert_count(count: float, discounts: Floats, index: int, active: int, model: int) -> float:
    """Convert a count of the table to that of a model."""
    difference = get_discount(discounts, active, index) - get_discount(discounts, model >> 1, index)
    return abs(difference) if model & 1 else count + difference


@compile_helper
def compute_class_likelihood(counts: HorizonCounts, ids: Array, weight: float, label: int) -> float:
    """Return the active horizon's likelihood ratio of the terms ``ids`` for one class."""
    likelihood, share = 1.0, counts.classes[label]["length"] / max(counts.totals[2], weight)
    for term in ids:
        cell = locate_cell(as_int64(term), label, counts.cells, -1, counts.slots, counts.seed)
        count = counts.cells[cell]["weight"] if cell >= 0 else 0.0
        likelihood *= _compute_lift(count, counts.rows[term]["weight"] * share, weight)
    return likelihood


@compile_helper
def score_classes(counts: HorizonCounts, ids: Array, weight: float, scores: ClassScores) -> int:
    """Fill in ``scores``, and return the number of classes. Tiny ones get the likelihood 0."""
    totals, classes, rows, cells, slots, seed, discounts, active = counts
    likelihoods, priors, shares = scores
    n_classes, models = 0, range(len(likelihoods))
    for label in range(len(classes)):
        for model in models:
            size, length = classes[label]["weight"], classes[label]["length"]
            size = _convert_count(size, discounts.class_weights, label, active, model)
            length = _convert_count(length, discounts.class_lengths, label, active, model)
            total_length = _convert_count(totals[2], discounts.totals, 2, active, model)
            priors[model, label], shares[model, label] = size, length / max(total_length, weight)
            likelihoods[model, label] = priors[0, label] >= _MIN_CLASS_SIZE * weight
        if not likelihoods[0, label]:
            continue
        n_classes += 1
        if len(likelihoods) == 1:
            likelihoods[0, label] = compute_class_likelihood(counts, ids, weight, label)
            continue
        for term in ids:
            cell = locate_cell(as_int64(term), label, cells, -1, slots, seed)
            table_count = cells[cell]["weight"] if cell >= 0 else 0.0
            table_df = rows[term]["weight"]
            for model in models:
                count = _convert_count(table_count, discounts.cell_weights, cell, active, model)
                df = _convert_count(table_df, discounts.term_weights, term, active, model)
                likelihoods[model, label] *= _compute_lift(count, df * shares[model, label], weight)
    return n_classes


@compile_helper
def compute_novelty(counts: HorizonCounts, ids: Array, weight: float, horizon: int) -> float:
    """Return the terms' mean log ratio of rates, after and before the later of the two starts."""
    totals, _, rows, _, _, _, discounts, active = counts
    after, before = 2 * max(horizon, active), 2 * horizon + 1
    size_after = _convert_count(totals[2], discounts.totals, 2, active, after)
    size_ratio = size_after / max(_convert_count(0.0, discounts.totals, 2, active, before), weight)
    likelihood = 1.0
    for term in ids:
        df_after = _convert_count(rows[term]["weight"], discounts.term_weights, term, active, after)
        df_before = _convert_count(0.0, discounts.term_weights, term, active, before)
        likelihood *= _compute_lift(df_after, df_before * size_ratio, weight)
    return math.log(likelihood) / len(ids)


@compile_helper
def predict_class(scores: ClassScores, model: int, prior_model: int) -> tuple[int, float]:
    """Return the most probable class (or -1), and the confidence: the root of its log odds."""
    best_label, best, second = -1, 0.0, 0.0
    for label in range(scores.likelihoods.shape[1]):
        posterior = scores.likelihoods[model, label] * scores.priors[prior_model, label]
        best_label = label if posterior > best else best_label
        best, second = max(best, posterior), max(second, min(best, posterior))
    return best_label, math.sqrt(math.log(best) - math.log(second)) if second else 0.0
