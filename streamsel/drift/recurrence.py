"""Decides whether a signal is part of a pattern that the stream has shown before.

Suppose that a source supplies a third of all documents, all at night. At night each of its terms
has three times its long-run rate. The frequent ones have a peak that says so. A rare one has none,
but it occurs beside the frequent ones, and is expected to be inflated by the same ratio.
"""

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints
from streamsel.counting.deduplication import TokenHashes
from streamsel.drift.rate_change import RateChangeDetector, Signal
from streamsel.drift.rate_kernel import (
    CELL_SIGNAL,
    CLASS_SIGNAL,
    LABELS_SIGNAL,
    TERM_SIGNAL,
    compute_threshold,
)
from streamsel.drift.surges import score_increase, score_surge
from streamsel.drift.window import WindowMatrices

# A known term is evidence of a recurring source if its increase has this score.
_MIN_INFLATION_SCORE = 3.0
# A source inflates this share of its documents' terms. An earlier news story inflates fewer.
_MIN_SOURCE_SHARE = 0.07
# Traffic has switched if terms differ by this score between two parts of the window.
_MIN_SWITCH_SCORE = 12.0
# A term is depleted in a part of the window if it scores this much in the earlier documents.
_MIN_DEPLETION = 6.0
# The numbers of earlier documents that the latest ones are compared with.
_SWITCH_BASELINES = (50, 200, 800)
# Agreement also drifts slowly, as the mix of sources in the baseline changes. A signal with this
# span is therefore compared with the whole window too.
_MIN_SLOW_SPAN = 100


def absorb_recurrence(
    signal: Signal, tests: RateChangeDetector, window: WindowMatrices, log_odds: float
) -> bool:
    """Return whether a known pattern explains ``signal``, and if so keep it from repeating."""
    if not tests.terms["peak"].any():
        return False
    if signal.kind == LABELS_SIGNAL:
        if is_explained := _has_traffic_switched(window, signal.span):
            tests.agreement.clear_reference()
        return is_explained

    hashes = TokenHashes.from_tokens(window.terms).tokens.astype(np.int64)
    table, n_documents = tests.get_table(signal.kind, signal.class_id)
    rows = window.find_rows(signal.class_id if signal.kind == CELL_SIGNAL else -1)
    rows = window.get_last_rows(rows, signal.span)
    if signal.kind == CLASS_SIGNAL:
        surge_rows = np.intersect1d(rows, window.find_rows(signal.class_id))
    else:
        has_slot = hashes % len(table) == signal.slot
        surge_rows = rows[window.presence[rows] @ has_slot.astype(float) > 0]
    count, surge, start, peak = table[signal.slot].item()
    # A cell's surge can come from a source in all traffic, or from one within its class.
    scopes = [(*tests.get_table(TERM_SIGNAL), np.arange(rows[0], len(window.numbers)))]
    if signal.kind == CELL_SIGNAL:
        scopes.append((table, n_documents, rows))
    support = window.presence[surge_rows].sum(axis=0)
    min_support = max(surge, _MIN_SOURCE_SHARE * support.sum())
    ratio = max(_estimate_inflation(*s, window, hashes, support, min_support) for s in scopes)
    peak = max(abs(peak), min(ratio * (count - surge + 1) / start, surge / signal.span))
    threshold = log_odds
    if signal.kind != CLASS_SIGNAL:
        threshold = compute_threshold(log_odds, support.sum() / window.weights[surge_rows].sum())
    if ratio <= 1 or score_surge(count, surge, start, peak, n_documents) > threshold:
        return False
    table["peak"][signal.slot] = peak
    return True


def _estimate_inflation(
    table: Array,
    n_documents: float,
    rows: Ints,
    window: WindowMatrices,
    hashes: Ints,
    support: Floats,
    min_support: float,
) -> float:
    """Return the ratio by which known terms in the documents ``rows`` exceed their baseline.

    The result is the highest ratio that terms with a total ``support`` of ``min_support`` reach.
    """
    ids = np.flatnonzero(support)
    entries, size = table[hashes[ids] % len(table)], window.weights[rows].sum()
    after = window.presence[rows].sum(axis=0)[ids]
    before = np.maximum(entries["count"] - after, 0) + 1, max(n_documents - size, 0) + 1
    ratios = np.minimum(np.abs(entries["peak"]), after / size) * before[1] / before[0]
    ratios *= score_increase(*before, after, size) >= _MIN_INFLATION_SCORE
    order = np.argsort(-ratios, kind="stable")
    index = support[ids][order].cumsum().searchsorted(min_support)
    return float(ratios[order[index]]) if index < len(order) else 0.0


def _has_traffic_switched(window: WindowMatrices, span: int) -> bool:
    """Return whether the last ``span`` documents have other terms than those before them.

    A change of labels leaves the traffic as it was. A switch of source lowers agreement too.
    """
    n_rows, totals = len(window.numbers), window.presence.sum(axis=0)
    split = max(n_rows - span, 0)
    after = window.presence[split:].sum(axis=0), n_rows - split
    for size in (*_SWITCH_BASELINES, n_rows) if span >= _MIN_SLOW_SPAN else _SWITCH_BASELINES:
        start = max(split - size, 0)
        before = window.presence[start:split].sum(axis=0), split - start
        scores = score_increase(*before, *after) + score_increase(*after, *before)
        if scores.max(initial=0) > _MIN_SWITCH_SCORE:
            return True
        # In a few documents no single term is significant. Pool the terms that were depleted.
        others = totals - before[0] - after[0], start
        if n_depleted := (is_depleted := score_increase(*before, *others) > _MIN_DEPLETION).sum():
            before, pooled = ((c[is_depleted].sum(), n * n_depleted) for c, n in (before, after))
            if score_increase(*before, *pooled) > _MIN_SWITCH_SCORE:
                return True
    return False
