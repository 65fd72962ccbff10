"""Aggregation of per-class scores into one score and one sort key per term."""

import numpy as np

from streamsel._numba.arrays import Floats
from streamsel.selection.ordering import round_scores, select_top
from streamsel.selection.scores import SCORES_OF_CONSTANT_TERMS, Score, require_label_support
from streamsel.selection.tables import Tables, flag_stray_classes
from streamsel.text.tokens import Tokens


@np.errstate(all="ignore")
def score_terms(t: Tables, score: Score, aggregate: str | Floats | None) -> Floats:
    """Score each term, by the ``max``, ``mean`` or ``weighted`` mean, or by given class weights."""
    require_label_support(score, t.multi_label)
    if not len(t.df) or not (t.classes or score.name == "df"):
        return np.zeros(len(t.df))
    if score.per_class:
        scores = _aggregate_classes(t, score, _get_class_weights(t, score, aggregate))
    else:
        assert score.whole_table
        scores = score.whole_table(t)
    if score.name not in SCORES_OF_CONSTANT_TERMS:
        scores[t.constant_terms] = 0.0
    return scores


def _get_class_weights(t: Tables, score: Score, aggregate: str | Floats | None) -> Floats | None:
    """Return the weights of a mean over the classes, or ``None`` for the maximum."""
    if aggregate is None and score.aggregate == "mean":
        # A term's chi-square against a class of two documents can be as high as against any other.
        is_scored = ~flag_stray_classes(t.class_totals)
        return is_scored / int(is_scored.sum())
    if aggregate is None:
        aggregate = score.aggregate
    if not isinstance(aggregate, str):
        return aggregate
    if aggregate == "mean":
        return np.full(len(t.classes), 1 / len(t.classes))
    return t.class_totals / t.class_totals.sum() if aggregate == "weighted" else None


def _score_stored_cells(t: Tables, score: Score) -> Floats:
    assert score.per_class
    values = t.map_cells(score.per_class, compiled=not score.dense)
    return values * score.whole_table(t).take(t.rows) if score.whole_table else values


def _aggregate_classes(t: Tables, score: Score, weights: Floats | None) -> Floats:
    assert score.per_class
    if score.if_absent is None:
        if weights is None:
            return t.reduce_dense_rows(score.per_class, lambda block: block.max(axis=1))
        return t.reduce_dense_rows(
            score.per_class, lambda block: (block * weights).sum(1, where=weights > 0)
        )
    per_term, per_class = score.if_absent(t)
    per_class = np.where(t.is_nonconstant(t.class_totals), per_class, 0.0)
    if weights is None:
        stored_scores = _score_stored_cells(t, score)
        return t.max_by_row(
            stored_scores,
            np.where(t.has_absent_class, per_term * t.max_absent_classes(per_class), -np.inf),
        )
    scores = t.sum_cells(score.per_class, weights)
    scores += per_term * t.sum_absent_classes(per_class * weights)
    return scores * score.whole_table(t) if score.whole_table else scores


@np.errstate(all="ignore")
def rank_round_robin(t: Tables, score: Score, terms: Tokens, size: int) -> tuple[Floats, Floats]:
    """Interleave the per-class rankings until they contain ``size`` distinct terms.

    Returns each term's score in the class that selected it, and a key that decreases with each
    round. A term that no class selected has the key -inf and its ``max`` score.
    """
    cells = np.flatnonzero((t.compute_correlations() > 0) & t.is_nonconstant(t.df)[t.rows])
    cells = cells[t.columns[cells].astype(np.uint16).argsort(kind="stable")]
    per_cell = _score_stored_cells(t, score)
    cells_by_class = np.split(cells, np.flatnonzero(np.diff(t.columns[cells])) + 1)
    depth = 2 * size // len(cells_by_class) + 1
    while True:
        heads = [
            class_cells[
                select_top(per_cell[class_cells], terms.select_tokens(t.rows[class_cells]), depth)
            ]
            for class_cells in cells_by_class
        ]
        candidates = np.concatenate(heads)
        if len(candidates) == len(cells) or len(np.unique(t.rows[candidates])) >= size:
            break
        depth *= 3
    rounds = np.concatenate([np.arange(len(head)) for head in heads])
    values = round_scores(per_cell[candidates])
    order = np.lexsort((-values, rounds))
    key_changes = (np.diff(rounds[order], prepend=0) != 0) | (
        np.diff(values[order], prepend=0) != 0
    )
    rows, first_indices = np.unique(t.rows[candidates[order]], return_index=True)
    scores = score_terms(t, score, "max")
    keys = np.full(len(scores), -np.inf)
    scores[rows], keys[rows] = values[order[first_indices]], -key_changes.cumsum()[first_indices]
    return scores, keys
