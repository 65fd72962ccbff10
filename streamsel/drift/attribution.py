"""Finds the terms and classes that are responsible for a signal, in the recent documents."""

from typing import NamedTuple

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints
from streamsel.documents import Label, Term
from streamsel.drift.alarms import AlarmKind, Evidence
from streamsel.drift.disclosure import Disclosure
from streamsel.drift.event_times import estimate_time
from streamsel.drift.rate_change import Signal
from streamsel.drift.rate_kernel import (
    CELL_SIGNAL,
    CLASS_SIGNAL,
    LABELS_SIGNAL,
    TERM_SIGNAL,
)
from streamsel.drift.surges import MIN_PEAK_RATIO, score_increase
from streamsel.drift.window import WindowMatrices

_MAX_ALARM_TERMS, _MAX_RISING_TERMS = 10, 20
# A term or a class is named only if its score is this share of the highest.
_MIN_RELATIVE_SCORE = 0.45
# Among many classes, some other than the signal's always have a high score by chance.
_OTHER_CLASS_WEIGHT = 0.6
_RISING_DOCUMENTS, _MIN_RISING_SCORE = 300, 9.0
# Added to the counts whose ratio tells how strongly a term used to indicate other classes.
_PSEUDOCOUNT = 0.3
# Scores are rounded before sorting, so that their order does not depend on summation order.
_SCORE_DECIMALS = 9
_ALL_CLASSES = -1
# The rest of the window is kept for the counts before the change.
_MAX_LATER_SHARE = 2 / 3
_MAX_UNCHANGED_SCORE = 3.0


class Attribution(NamedTuple):
    """The fields of an `Alarm` that describe the change."""

    since: int
    kind: AlarmKind
    classes: list[Label]
    evidence: list[Evidence]
    since_time: float | None


class _TermScores(NamedTuple):
    """Terms, each in one class or in all, with their scores and the counts of `Evidence`."""

    scores: Floats
    terms: Ints
    classes: Ints
    counts: Array


def attribute_signal(
    signal: Signal, window: WindowMatrices, disclosure: Disclosure, peaks: Floats | None = None
) -> Attribution:
    """Split ``window`` at the signal's change point, and compare the two parts.

    With ``peaks``, by term of the window, a term that has only returned to its peak is not named.
    """
    rows = window.find_rows(signal.class_id if signal.kind == CELL_SIGNAL else _ALL_CLASSES)
    if not len(rows):  # One interval of a worker can be larger than the window.
        rows = window.find_rows(_ALL_CLASSES)
    span = min(signal.span, _MAX_LATER_SHARE * window.weights[rows].sum() // 1)
    split = _find_split(window, rows, span)

    kind: AlarmKind
    if signal.kind == TERM_SIGNAL:
        kind, candidates = "terms", _score_terms(window, split)
    elif signal.kind == CLASS_SIGNAL:
        kind, candidates = "class", _score_terms(window, split, signal.class_id)
    else:
        kind = "labels" if signal.kind == LABELS_SIGNAL else "terms"
        candidates = _score_terms_by_class(window, split)
        if signal.class_id != _ALL_CLASSES:
            candidates.scores[candidates.classes != signal.class_id] *= _OTHER_CLASS_WEIGHT
    if peaks is not None:
        traffic = _score_terms(window, split)
        *_, after, documents_after = traffic.counts
        is_known = after <= MIN_PEAK_RATIO * peaks * documents_after
        candidates.scores[
            (is_known & (traffic.scores > _MAX_UNCHANGED_SCORE))[candidates.terms]
        ] = 0
    min_score = _MIN_RELATIVE_SCORE * candidates.scores.max(initial=0)
    allowed = disclosure.flag_allowed(window)
    indices, evidence = _select_evidence(
        candidates, window, disclosure, allowed, _MAX_ALARM_TERMS, min_score
    )

    if signal.kind == TERM_SIGNAL:
        term_counts = window.presence[split:, candidates.terms[indices]].sum(axis=1)
        classes = _select_classes(window.classes[split:].T @ term_counts)
    elif signal.kind == CLASS_SIGNAL:
        classes = [signal.class_id]
    else:
        classes = _select_classes(_score_classes(window, split, candidates, indices))
    # Sums have no agreement test. There, terms that only change class reveal a change of labels.
    is_summed = signal.kind == CELL_SIGNAL and (window.weights[split:] > 1).any()
    if is_summed and _is_traffic_unchanged(window, split, candidates.terms[indices]):
        kind = "labels"
    labels = disclosure.labels
    labels = [labels[class_id] for class_id in classes if allowed[1][class_id]]
    since_time = estimate_time(window.times, split)
    return Attribution(int(window.numbers[split]), kind, labels, evidence, since_time)


def find_rising_terms(window: WindowMatrices, disclosure: Disclosure) -> list[Evidence]:
    """Return the terms that are clearly more frequent in the latest documents than before."""
    if len(window.numbers) < 2:
        return []
    span = min(_RISING_DOCUMENTS, window.weights.sum() // 2)
    candidates = _score_terms(window, _find_split(window, window.find_rows(_ALL_CLASSES), span))
    allowed = disclosure.flag_allowed(window)
    return _select_evidence(
        candidates, window, disclosure, allowed, _MAX_RISING_TERMS, _MIN_RISING_SCORE
    )[1]


def _find_split(window: WindowMatrices, rows: Ints, span: float) -> int:
    """Return the first row of the window that is as late as the last ``span`` of ``rows``."""
    return int(window.numbers.searchsorted(window.numbers[window.get_last_rows(rows, span)[0]]))


def _score_terms(window: WindowMatrices, split: int, class_id: int = _ALL_CLASSES) -> _TermScores:
    """Score terms by their increase in the later documents, or in those of them in one class."""
    before = window.presence[:split].sum(axis=0), window.weights[:split].sum()
    after = window.presence[split:].sum(axis=0), window.weights[split:].sum()
    counts = np.array(np.broadcast_arrays(*before, *after))
    if class_id != _ALL_CLASSES:
        rows = window.find_rows(class_id)
        rows = rows[rows >= split]
        after = window.presence[rows].sum(axis=0), window.weights[rows].sum()
    scores = score_increase(*before, *after) * (after[0] > 1)
    return _TermScores(scores, np.arange(len(scores)), np.full(len(scores), _ALL_CLASSES), counts)


def _is_traffic_unchanged(window: WindowMatrices, split: int, terms: Ints) -> bool:
    """Return whether most of ``terms`` are no more frequent in all documents than before."""
    scores = _score_terms(window, split).scores[terms]
    return bool(len(terms) and np.median(scores) < _MAX_UNCHANGED_SCORE)


def _score_terms_by_class(window: WindowMatrices, split: int) -> _TermScores:
    """Score a term in a class by its increase there, and by how it used to indicate others."""
    later = (window.classes[split:].T @ window.presence[split:]).tocoo()
    classes, terms, after = later.row, later.col, later.data
    before = (window.classes[:split].T @ window.presence[:split]).tocsr()[classes, terms]
    size_before = (window.classes[:split].T @ window.weights[:split])[classes]
    size_after = (window.classes[split:].T @ window.weights[split:])[classes]
    rates = window.presence[:split].sum(axis=0)[terms] / max(window.weights[:split].sum(), 1)
    expected = rates * size_before
    deficit = (expected + _PSEUDOCOUNT) / (2 * (before + _PSEUDOCOUNT))
    increase = score_increase(before, size_before, after, size_after)
    scores = after * np.log(np.maximum(deficit, 1)) + increase * (1 - 1 / after) ** 2
    return _TermScores(scores, terms, classes, np.array([before, size_before, after, size_after]))


def _score_classes(
    window: WindowMatrices, split: int, candidates: _TermScores, indices: list[int]
) -> Floats:
    """Add each named term's score to its class, and to any class that it used to indicate."""
    classes, terms = window.classes[:split], window.presence[:split, candidates.terms[indices]]
    shares = (terms.T @ classes).toarray() / (terms.sum(axis=0)[:, None] + 1)
    weights = window.weights[:split]
    is_involved = 2 * shares > 1 + classes.T @ weights / max(weights.sum(), 1)
    is_involved[np.arange(len(indices)), candidates.classes[indices]] = True
    return np.asarray(candidates.scores[indices] @ is_involved)


def _select_evidence(
    candidates: _TermScores,
    window: WindowMatrices,
    disclosure: Disclosure,
    allowed: tuple[Array, Array],
    max_terms: int,
    min_score: float,
) -> tuple[list[int], list[Evidence]]:
    """Return the indices and the evidence of the best distinct terms that may be named."""
    is_allowed = allowed[0][candidates.terms] & np.append(allowed[1], True)[candidates.classes]
    hidden, labels = disclosure.hidden_terms, disclosure.labels
    indices = np.flatnonzero(is_allowed & (candidates.scores > min_score))
    terms = window.terms.copy_tokens(candidates.terms[indices].astype(np.int64)).decode_terms()
    scores = candidates.scores[indices].round(_SCORE_DECIMALS)
    keys = zip(-scores, map(repr, terms), candidates.classes[indices], strict=True)
    selected: dict[Term, tuple[int, Evidence]] = {}
    for (*_, class_id), index, term in sorted(zip(keys, indices.tolist(), terms, strict=True)):
        if len(selected) < max_terms and term not in selected and term not in hidden:
            label = None if class_id == _ALL_CLASSES else labels[class_id]
            selected[term] = index, Evidence(term, label, *map(int, candidates.counts[:, index]))
    return [index for index, _ in selected.values()], [item for _, item in selected.values()]


def _select_classes(scores: Floats) -> list[int]:
    order = np.argsort(-scores.round(_SCORE_DECIMALS), kind="stable").tolist()
    return [i for i in order if scores[i] > _MIN_RELATIVE_SCORE * scores.max()]
