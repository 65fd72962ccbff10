"""Runs the surge tests on the summed counts of an interval of documents, from a worker."""

import numpy as np

from streamsel._numba.arrays import Array, Floats
from streamsel.counting.deduplication import TokenHashes
from streamsel.drift.rate_change import RateChangeDetector, Signal
from streamsel.drift.rate_kernel import (
    CELL_SIGNAL,
    CELL_SLOTS,
    CLASS_SIGNAL,
    MAX_CLASS_DELAY,
    MIN_CLASS_DOCUMENTS,
    NO_SIGNAL,
    TERM_SIGNAL,
    TERM_SLOTS,
    assign_row,
    compute_threshold,
)
from streamsel.drift.surges import count_block, find_surge
from streamsel.drift.window import WindowMatrices


class IntervalCounts:
    """The counts of one interval. Creating it adds them to the tables of ``tests``."""

    def __init__(self, tests: RateChangeDetector, rows: WindowMatrices) -> None:
        self._tests, counters = tests, tests.counters[0]
        hashes = TokenHashes.from_tokens(rows.terms).tokens
        size, term_counts = rows.weights.sum(), rows.presence.sum(axis=0)
        self._mean_length = term_counts.sum() / size
        counts = _sum_by_slot(hashes, term_counts, TERM_SLOTS)
        counters["term_documents"] = count_block(*tests.get_table(TERM_SIGNAL), counts, size)
        # In order of precedence, as in the tests on single documents.
        self._counts: list[tuple[int, int, Floats]] = [(TERM_SIGNAL, -1, counts)]

        class_sizes = rows.classes.T @ rows.weights
        cells = rows.classes.T.tocsr() @ rows.presence
        for class_id in np.flatnonzero(class_sizes).tolist():
            class_size = float(class_sizes[class_id])
            if (row := assign_row(counters, tests.class_rows, class_id, int(class_size))) >= 0:
                entries = slice(*cells.indptr[class_id : class_id + 2])
                counts = _sum_by_slot(
                    hashes[cells.indices[entries]], cells.data[entries], CELL_SLOTS
                )
                table = tests.get_table(CELL_SIGNAL, class_id)
                tests.row_documents[row] = count_block(*table, counts, class_size)
                self._counts.append((CELL_SIGNAL, class_id, counts))
        counts = np.pad(class_sizes, (0, len(tests.classes) - len(class_sizes)))
        size = rows.weights[np.diff(rows.classes.indptr) > 0].sum()
        counters["class_documents"] = count_block(*tests.get_table(CLASS_SIGNAL), counts, size)
        self._counts.insert(0, (CLASS_SIGNAL, -1, counts))

    def find_signal(self, log_odds: float) -> Signal:
        """Return a surge among these counts that is still past its threshold."""
        term_threshold = compute_threshold(log_odds, self._mean_length)
        for kind, class_id, counts in self._counts:
            table, n_documents = self._tests.get_table(kind, class_id)
            threshold = log_odds if kind == CLASS_SIGNAL else term_threshold
            if (slot := find_surge(table, n_documents, counts, threshold)) < 0:
                continue
            if kind != CLASS_SIGNAL:
                return self._tests.create_signal(kind, class_id, slot)
            signal = self._tests.create_signal(kind, slot, slot)
            if table[slot]["surge"] >= MIN_CLASS_DOCUMENTS or signal.span >= MAX_CLASS_DELAY:
                return signal
        return Signal(NO_SIGNAL)


def _sum_by_slot(hashes: Array, counts: Floats, slot_count: int) -> Floats:
    # Without hashes, bincount returns integers.
    return np.bincount(hashes % slot_count, counts, slot_count).astype(float, copy=False)
