"""The tests on terms, classes and labels, over hashed counts of a fixed size.

One surge test serves terms in all traffic, terms within a class (cells), and the classes.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import (
    Array,
    Floats,
    Ints,
    ensure_capacity,
    restore_array,
)
from streamsel.counting.classes import Targets
from streamsel.counting.deduplication import TokenHashes
from streamsel.drift import surges
from streamsel.drift.label_agreement import (
    AgreementTest,
)
from streamsel.drift.rate_kernel import (
    CELL_SLOTS,
    CLASS_SIGNAL,
    IMMEDIATE_ROWS,
    LABELS_SIGNAL,
    MAX_ROWS,
    MIN_ROW_DOCUMENTS,
    TERM_SIGNAL,
    TERM_SLOTS,
    run_rate_tests,
)
from streamsel.drift.surges import COUNT
from streamsel.text.tokens import Tokens

# *_documents: the numbers of documents that those tables were counted over.
_COUNTERS = np.dtype(
    [
        ("term_documents", "<f8"),
        ("class_documents", "<f8"),
        ("labelled_documents", "<f8"),
        ("stamp", "<i8"),
        ("credit", "<i8"),
        ("assigned_rows", "<i8"),
    ]
)


class Signal(NamedTuple):
    """The test that signalled. ``span`` counts the test's documents since the change."""

    kind: int
    class_id: int = -1
    slot: int = -1
    span: int = 0


class RateChangeDetector(NamedTuple):
    """The tests' arrays. ``cells`` and ``row_documents`` have a row for each class."""

    counters: Array
    terms: Array
    #: By term slot, the stamp of the last document with the term.
    term_stamps: Array
    #: By term slot, its count in the labelled documents, which the labels' agreement is scored
    #: against. If labels are late, ``terms`` covers other documents than ``cells``.
    labelled_terms: Array
    classes: Array
    #: By class, its row plus 1 or, while it has no row, minus its number of documents.
    class_rows: Ints
    cells: Array
    row_documents: Array
    agreement: AgreementTest

    @classmethod
    def allocate_arrays(cls, n_classes: int = 0, n_rows: int = 0) -> RateChangeDetector:
        return cls(
            np.zeros(1, _COUNTERS),
            np.zeros(TERM_SLOTS, COUNT),
            np.zeros(TERM_SLOTS, np.uint32),
            np.zeros(TERM_SLOTS, np.float32),
            np.zeros(n_classes, COUNT),
            np.zeros(n_classes, np.int64),
            np.zeros((n_rows, CELL_SLOTS), COUNT),
            np.zeros(n_rows),
            AgreementTest.allocate_arrays(n_rows),
        )

    def reserve_classes(self, n_classes: int, class_ids: Ints) -> RateChangeDetector:
        """Return tests with capacity for ``n_classes``, and the rows that ``class_ids`` need."""
        tests = self
        if n_classes > len(self.classes):
            classes = ensure_capacity(self.classes, n_classes)
            class_rows = ensure_capacity(self.class_rows, n_classes)
            tests = self._replace(classes=classes, class_rows=class_rows)
        if not len(rowless := class_ids[tests.class_rows[class_ids] <= 0]):
            return tests
        ids, counts = np.unique(rowless, return_counts=True)
        n_rows = int((counts - tests.class_rows[ids] >= MIN_ROW_DOCUMENTS).sum())
        n_assigned = int(self.counters[0]["assigned_rows"])
        n_rows = min(n_rows + max(n_assigned, min(n_assigned + len(ids), IMMEDIATE_ROWS)), MAX_ROWS)
        return tests._replace(
            cells=ensure_capacity(self.cells, n_rows)[:MAX_ROWS],
            row_documents=ensure_capacity(self.row_documents, n_rows)[:MAX_ROWS],
            agreement=self.agreement.reserve_classes(n_rows),
        )

    def retain_classes(self, is_retained: Array) -> RateChangeDetector:
        """Return tests in which the retained classes are renumbered from 0."""
        ids = np.flatnonzero(is_retained[: len(self.classes)])
        return self._replace(classes=self.classes[ids], class_rows=self.class_rows[ids])

    def test_documents(
        self, indptr: Ints, hashes: Array, targets: Targets, is_tested: Array, rows: range,
        log_odds: float,
    ) -> tuple[int, Signal]:  # fmt: skip
        """Test the documents ``rows`` up to a signal, and return the next row with it.

        ``is_tested`` flags the documents to test as traffic (row 0) and by their labels (row 1). It
        is updated to those that were tested. Row 2 is false for a text that was traffic before.
        ``log_odds`` is -log of the false-alarm rate.
        """
        stop, kind, class_id, slot = run_rate_tests(
            indptr, hashes, *targets, is_tested, rows.start, rows.stop, log_odds, self
        )
        if kind != LABELS_SIGNAL:
            return stop, self.create_signal(kind, class_id, slot)
        row, span = self.agreement.locate_change()
        class_id = -1
        if row >= 0:
            is_in_row = self.class_rows == row + 1
            class_id = int(((self.classes["count"] + 1) * is_in_row).argmax())
        return stop, Signal(kind, class_id, span=span)

    def create_signal(self, kind: int, class_id: int, slot: int) -> Signal:
        if slot < 0:
            return Signal(kind)
        table, n_documents = self.get_table(kind, class_id)
        return Signal(kind, class_id, slot, round(n_documents - float(table[slot]["start"])))

    def get_table(self, kind: int, class_id: int = -1) -> tuple[Array, float]:
        """Return the counts that a kind of signal comes from, and their number of documents."""
        if kind == TERM_SIGNAL:
            return self.terms, float(self.counters[0]["term_documents"])
        if kind == CLASS_SIGNAL:
            return self.classes, float(self.counters[0]["class_documents"])
        row = self.class_rows[class_id] - 1
        return self.cells[row], float(self.row_documents[row])

    @property
    def _n_rows(self) -> int:
        return min(int(self.counters[0]["assigned_rows"]), MAX_ROWS)

    def _iter_tables(self) -> Iterator[tuple[Array, float]]:
        yield self.get_table(TERM_SIGNAL)
        yield self.get_table(CLASS_SIGNAL)
        yield from zip(self.cells, self.row_documents[: self._n_rows].tolist(), strict=False)

    def get_term_peaks(self, terms: Tokens) -> Floats:
        hashes = TokenHashes.from_tokens(terms).tokens
        return np.asarray(np.abs(self.terms["peak"][hashes % TERM_SLOTS]), float)

    def record_peaks(self, include_surges: bool) -> None:
        for table, n_documents in self._iter_tables():
            surges.record_peaks(table, n_documents, include_surges)

    def expire_peaks(self) -> None:
        for table, _ in self._iter_tables():
            surges.expire_peaks(table)

    def shrink_baseline(self, max_documents: int) -> None:
        """End all surges, and keep a baseline of at most ``max_documents``."""
        counters, cells = self.counters[0], self.cells[: self._n_rows]
        factor = max_documents / max(counters["labelled_documents"], max_documents, 1)
        counters["labelled_documents"] *= factor
        self.labelled_terms[:] *= factor
        groups = {"term_documents": [self.terms], "class_documents": [self.classes, cells]}
        for counter, tables in groups.items():
            factor = max_documents / max(counters[counter], max_documents, 1)
            counters[counter] *= factor
            for table in tables:
                table["count"] *= factor
                table["surge"] = table["start"] = 0
        self.row_documents[:] *= factor
        self.agreement.restart_warm_up()
        self.agreement.clear_reference()

    def to_state(self, n_classes: int) -> dict[str, Any]:
        tests = self.reserve_classes(n_classes, np.zeros(0, np.int64))
        counters, n_rows = self.counters[0], self._n_rows
        return {
            "term_documents": float(counters["term_documents"]),
            "class_documents": float(counters["class_documents"]),
            "labelled_documents": float(counters["labelled_documents"]),
            "labelled_terms": tests.labelled_terms.copy(),
            "duplicate_credit": int(counters["credit"]),
            "assigned_rows": int(counters["assigned_rows"]),
            "terms": surges.dump_table(tests.terms),
            "classes": surges.dump_table(tests.classes[:n_classes]),
            "class_rows": tests.class_rows[:n_classes].copy(),
            "cells": surges.dump_table(tests.cells[:n_rows]),
            "row_documents": tests.row_documents[:n_rows].copy(),
            "agreement": tests.agreement.to_state(n_rows),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], n_classes: int) -> RateChangeDetector:
        n_rows = min(int(state["assigned_rows"]), MAX_ROWS)
        tests = cls.allocate_arrays(n_classes, n_rows)
        counters = tests.counters[0]
        counters["term_documents"] = state["term_documents"]
        counters["class_documents"] = state["class_documents"]
        counters["credit"] = state["duplicate_credit"]
        counters["assigned_rows"] = state["assigned_rows"]
        surges.load_table(state["terms"], tests.terms)
        # Without these keys, the reference scores were made against all traffic.
        counters["labelled_documents"] = state.get("labelled_documents", state["term_documents"])
        labelled_terms = state.get("labelled_terms", tests.terms["count"].copy())
        tests.labelled_terms[:] = restore_array(labelled_terms, tests.labelled_terms)
        surges.load_table(state["classes"], tests.classes)
        surges.load_table(state["cells"], tests.cells)
        class_rows = restore_array(state["class_rows"], tests.class_rows)
        if ((class_rows > n_rows) | (class_rows <= -MIN_ROW_DOCUMENTS)).any():
            raise ValueError(f"class_rows: expected {1 - MIN_ROW_DOCUMENTS} to {n_rows}")
        return tests._replace(
            class_rows=class_rows,
            row_documents=restore_array(state["row_documents"], tests.row_documents),
            agreement=AgreementTest.from_state(state["agreement"], n_rows),
        )
