"""The kernel that runs the tests of `RateChangeDetector` on single documents."""

import math
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Ints, as_index, as_int64
from streamsel._numba.compilation import compile_inline, compile_kernel, make_jitable
from streamsel._numba.intrinsics import prefetch
from streamsel.drift.label_agreement import (
    check_informative,
    check_near_duplicate,
    is_repetitive,
    score_term_agreement,
    update_cusum,
)
from streamsel.drift.surges import (
    HALVING_DOCUMENTS,
    VECTOR_SIZE,
    count_document,
    increment_documents,
)

#: The test that signalled: none, a term in all traffic, a term in a class, a class, the labels.
NO_SIGNAL, TERM_SIGNAL, CELL_SIGNAL, CLASS_SIGNAL, LABELS_SIGNAL = range(5)
#: Duplicates have begun or ceased to be tested, which invalidates the baseline.
RESET_SIGNAL = 5
#: Past this many classes, several share a row of cells.
MAX_ROWS = 128
TERM_SLOTS, CELL_SLOTS = 1 << 16, 1 << 14
#: A class signals once it has enough documents to attribute terms, or after the maximum delay.
MIN_CLASS_DOCUMENTS, MAX_CLASS_DELAY = 20, 300
# Past this many rows, a class gets one only at this many documents, so that stray labels cannot
# make real classes share rows.
IMMEDIATE_ROWS, MIN_ROW_DOCUMENTS = 96, 3
# Each term of a document is tested in all traffic, in its class, and by its label's agreement.
_TESTS_PER_TERM = 3
_MIN_OTHER_SHARE = 0.01
# A token bucket admits one duplicate to its class's count per 20 other documents or 200 duplicates:
# too few for a burst to signal, and enough for a new class that persists.
_DUPLICATE_COST, _UNIQUE_CREDIT = 200, 10


@make_jitable
def assign_row(counters: Any, class_rows: Ints, class_id: int, n_documents: int) -> int:
    """Record ``n_documents`` of a class, and return its row, or -1 while it has none."""
    if class_rows[class_id] <= 0:
        class_rows[class_id] -= n_documents
        n_assigned = counters["assigned_rows"]
        if n_assigned >= IMMEDIATE_ROWS and -class_rows[class_id] < MIN_ROW_DOCUMENTS:
            return -1
        class_rows[class_id] = n_assigned % MAX_ROWS + 1
        counters["assigned_rows"] += 1
    return int(class_rows[class_id]) - 1


@make_jitable
def compute_threshold(log_odds: float, n_terms: float) -> float:
    """Divide the false-alarm rate among the tests on a document of ``n_terms``."""
    return log_odds + math.log(_TESTS_PER_TERM * n_terms + 1)


@compile_inline
def _score_agreement(
    cells: Array, terms: Array, size: int, class_size: float, share: float, counters: Any
) -> float:
    """Score a document by the counts of its cells and terms, which already include it."""
    class_scale = 1 / max(class_size - 1, 1)
    labelled_scale = 1 / max(counters["labelled_documents"] - 1, 1)
    other_scale, total = 1 / max(1 - share, _MIN_OTHER_SHARE), 0.0
    for entry in range(size):
        class_rate = (cells[entry] - 1) * class_scale
        other_rate = (
            max((terms[entry] - 1) * labelled_scale - share * class_rate, 0.0) * other_scale
        )
        total += score_term_agreement(class_rate, other_rate, counters["class_documents"])
    return total / size


@compile_inline
def _prefetch_counts(
    tests: Any, indptr: Ints, hashes: Array, class_indptr: Ints, class_ids: Ints, document: int
) -> None:
    """Load a document's counts, which are seldom cached, while the previous one is tested."""
    row = 0
    if class_indptr[document] < class_indptr[document + 1]:
        row = max(tests.class_rows[class_ids[class_indptr[document]]] - 1, 0)
    for token in range(indptr[document], indptr[document + 1]):
        slot = as_int64(hashes[as_index(token)]) & TERM_SLOTS - 1
        prefetch(tests.terms, slot)
        prefetch(tests.term_stamps, slot)
        prefetch(tests.labelled_terms, slot)
        prefetch(tests.cells, row * CELL_SLOTS + (slot & CELL_SLOTS - 1))


@compile_kernel
def run_rate_tests(
    indptr: Ints, hashes: Array, class_indptr: Ints, class_ids: Ints, is_tested: Array, first: int,
    stop: int, log_odds: float, tests: Any,
) -> tuple[int, int, int, int]:  # fmt: skip
    """Return the next document, and a signal's kind, class and slot."""
    _, terms, term_stamps, labelled_terms, classes, class_rows, cells, row_documents, agreement = (
        tests
    )
    counters, max_length = tests.counters[0], 1
    for document in range(first, stop):
        max_length = max(max_length, indptr[document + 1] - indptr[document])
    slots, class_slot = np.empty(max_length, np.uint32), np.empty(1, np.uint32)
    term_buffer = np.zeros((3, max_length + VECTOR_SIZE), np.float32)
    class_buffer = np.zeros((3, max_length + VECTOR_SIZE), np.float32)
    for document in range(first, stop):
        if document + 1 < stop:
            _prefetch_counts(tests, indptr, hashes, class_indptr, class_ids, document + 1)
        counters["stamp"] = stamp = counters["stamp"] % 0xFFFFFFFF + 1
        size = 0
        for token in range(indptr[document], indptr[document + 1]):
            slots[as_index(size)] = slot = as_int64(hashes[as_index(token)]) & TERM_SLOTS - 1
            size += term_stamps[as_index(slot)] != stamp
            term_stamps[as_index(slot)] = stamp
        targets = range(class_indptr[document], class_indptr[document + 1])
        tests_terms, tests_label = is_tested[0, document], is_tested[1, document]
        # A label that comes after its document repeats the text, and is not a duplicate.
        if tests_terms or not tests_label:
            was_repetitive = is_repetitive(agreement)
            is_unique = not check_near_duplicate(agreement, slots, range(size))
            if is_repetitive(agreement) != was_repetitive:
                is_tested[0, document] = is_tested[1, document] = False
                return document + 1, RESET_SIGNAL, -1, -1
            tests_terms = is_unique and (tests_terms or was_repetitive) and is_tested[2, document]
            tests_label = is_unique and (tests_label or was_repetitive)
        tests_label &= len(targets) > 0 and size > 0
        counters["credit"] += _UNIQUE_CREDIT if tests_label else len(targets) > 0
        if not tests_label and len(targets) > 0 and counters["credit"] >= _DUPLICATE_COST:
            # The duplicate counts for its class, with no terms.
            tests_label, size, counters["credit"] = True, 0, 0
        is_tested[0, document], is_tested[1, document] = tests_terms, tests_label

        threshold, signal = compute_threshold(log_odds, size), (NO_SIGNAL, -1, -1)
        if tests_terms:
            n_documents = increment_documents(terms, counters["term_documents"])
            counters["term_documents"] = n_documents
            slot = count_document(terms, slots, size, n_documents, threshold, term_buffer)
            if slot >= 0:
                signal = TERM_SIGNAL, -1, slot
        if tests_label:
            n_labelled = increment_documents(classes, counters["class_documents"])
            counters["class_documents"] = n_labelled
            if counters["labelled_documents"] >= HALVING_DOCUMENTS:
                counters["labelled_documents"] /= 2
                labelled_terms *= np.float32(0.5)
            counters["labelled_documents"] += 1
            for entry in range(size):
                labelled_terms[as_index(slots[entry])] += np.float32(1)
                term_buffer[0, entry] = labelled_terms[as_index(slots[entry])]
                slots[entry] &= CELL_SLOTS - 1
            for target in targets:
                class_slot[0] = class_id = class_ids[target]
                row = assign_row(counters, class_rows, class_id, 1)
                if row >= 0:
                    table = cells[row]
                    row_documents[row] = n_documents = increment_documents(
                        table, row_documents[row]
                    )
                    slot = count_document(table, slots, size, n_documents, threshold, class_buffer)
                    if slot >= 0:
                        signal = CELL_SIGNAL, class_id, slot
                    if size and target == targets.start and check_informative(agreement, row):
                        share = (classes[class_id]["count"] + 1) / n_labelled
                        score = _score_agreement(
                            class_buffer[0], term_buffer[0], size, n_documents, share, counters
                        )
                        evidence = update_cusum(agreement, row, score)
                        if evidence > log_odds + 1:
                            signal = LABELS_SIGNAL, -1, -1
                if count_document(classes, class_slot, 1, n_labelled, log_odds, class_buffer) >= 0:
                    surge, span = class_buffer[1, 0], n_labelled - class_buffer[2, 0]
                    if surge >= MIN_CLASS_DOCUMENTS or span >= MAX_CLASS_DELAY:
                        signal = CLASS_SIGNAL, class_id, class_id
        if signal[0] != NO_SIGNAL:
            return document + 1, signal[0], signal[1], signal[2]
    return stop, NO_SIGNAL, -1, -1
