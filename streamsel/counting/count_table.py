"""The additive counts: weights of documents, classes, terms and non-zero (term, class) cells."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import (
    HASH_SEED,
    Array,
    Floats,
    Ints,
    allocate_slots,
    ensure_capacity,
    restore_array,
)
from streamsel.counting import kernels, signatures
from streamsel.counting.classes import ClassIndex, Targets
from streamsel.counting.eviction import EvictionFloors
from streamsel.settings import MIN_DISTINCT_DOCUMENTS
from streamsel.text.term_table import TermBags, TermTable
from streamsel.text.tokens import Tokens

# weight: decayed documents. value: decayed sum of values.
# documents: undecayed, for min_df. signature: see `signatures`.
_DECAYED = [("weight", "<f8"), ("value", "<f8")]
TERM = np.dtype([*_DECAYED, ("documents", "<f8"), ("signature", "<i8")])
CELL = np.dtype([("term", "<u4"), ("label", "<u2"), *_DECAYED])
# length: the decayed number of distinct terms, summed over the documents.
CLASS = np.dtype([("weight", "<f8"), ("length", "<f8"), ("signature", "<i8")])

ALL_TERMS = slice(None)

#: A function with the arguments and results of `kernels.add_documents`.
type CountingKernel = Callable[..., tuple[int, int, int]]

# After a subtraction, a remainder is rounding error if it is below the first share of one
# document, or below the second share of the subtracted amount.
_DOCUMENT_TOLERANCE, _AMOUNT_TOLERANCE = 1e-9, 1e-15


class DocumentEntries(NamedTuple):
    """Where one document is counted: its known terms with their values, and its classes."""

    ids: Ints
    values: Floats
    class_ids: Ints
    #: The cell indices, with a row per class and a column per term.
    cells: Ints
    has_unknown_terms: bool


class RetainedEntries(NamedTuple):
    """Masks, by the old ids and indices, of what an eviction retained."""

    terms: Array
    cells: Array
    classes: Array


class CountTable:
    """Running counts. They are additive, so a batch, a worker's output and a snapshot are one type.

    The table has no clock. Forward decay enters as a ``growth`` factor that increases the weight
    of later documents, and a reader divides by the current factor.
    """

    def __init__(self) -> None:
        self.terms = TermTable()
        self.classes = ClassIndex()
        self.documents = 0
        self.evictions = self.class_evictions = 0
        #: Whether some document was in no class or in several.
        self.multi_label = False
        #: N, the sum of weight * growth**2 for the effective sample size, and the total length.
        self.totals = np.zeros(3)
        self._class_records = np.zeros(0, CLASS)
        self._term_hashes = np.zeros(0, np.uint16)
        self.floors = EvictionFloors()
        self._rows = np.zeros(0, TERM)
        self._n_rows = self._n_cells = 0
        self._set_cells(np.zeros(0, CELL))

    @property
    def rows(self) -> Array:
        """One `TERM` record per term."""
        return self._rows[: self._n_rows]

    @property
    def cells(self) -> Array:
        return self._cells[: self._n_cells]

    @property
    def class_totals(self) -> Floats:
        return self._class_records["weight"]

    @property
    def effective_size(self) -> float:
        """The number of undecayed documents that would carry as much evidence."""
        total, squares, _ = self.totals.tolist()
        return float(total * (total / squares)) if squares > 0 else 0.0

    def flag_common_terms(self, ids: Ints | slice = ALL_TERMS) -> Array:
        """Return a mask of the ``ids`` in at least `MIN_DISTINCT_DOCUMENTS` distinct documents."""
        self.allocate_new_rows()
        is_saturated: Array = self.rows["signature"][ids] == signatures.SATURATED
        return is_saturated & (self.rows["documents"][ids] >= MIN_DISTINCT_DOCUMENTS)

    def flag_common_classes(self) -> Array:
        """Return a mask of the classes that have `MIN_DISTINCT_DOCUMENTS` distinct documents."""
        self.allocate_new_rows()
        is_saturated: Array = self._class_records["signature"] == signatures.SATURATED
        return is_saturated

    def add_documents(
        self,
        bags: TermBags,
        targets: Targets,
        weights: Floats,
        growth: Floats,
        kernel: CountingKernel = kernels.add_documents,
    ) -> int:
        """Count documents whose terms were interned in `terms`, and return how many.

        That is all of them, unless ``kernel`` stops early.
        """
        n_known, n_counted = self._n_rows, 0
        self.allocate_new_rows()
        while True:
            n_counted, self._n_cells, required = kernel(
                *bags, *targets, weights, growth, n_counted, self.totals, self._class_records,
                self._term_hashes, self._rows, self._cells, self._n_cells, self._slots, HASH_SEED,
            )  # fmt: skip
            if not required:
                break
            self._reserve_cells(required)
        self.documents += n_counted
        self.multi_label |= kernels.has_multi_label(targets.indptr, weights, n_counted)
        if n_counted < bags.n_documents:
            # The terms of the uncounted documents would make the next eviction earlier.
            self._n_rows = max(n_known, int(bags.ids[: bags.indptr[n_counted]].max(initial=0)) + 1)
            self.terms.truncate_terms(self._n_rows)
        return n_counted

    def get_sums(self) -> list[Floats]:
        """Return views of the additive columns: of the terms, the cells, the classes and N."""
        self.allocate_new_rows()
        rows, cells = self.rows, self.cells
        columns = [rows["weight"], rows["value"], cells["weight"], cells["value"]]
        return [*columns, self.class_totals, self._class_records["length"], self.totals]

    def locate_document(self, tokens: Tokens, class_ids: Ints) -> DocumentEntries:
        self.allocate_new_rows()
        known = self.terms.find_ids(tokens)
        ids, inverse = np.unique(known[known >= 0], return_inverse=True)
        values = np.bincount(inverse, tokens.values[known >= 0] if len(tokens.values) else None)
        cells = self.locate_cells(np.tile(ids, len(class_ids)), class_ids.repeat(len(ids)))
        cells = cells.reshape(len(class_ids), len(ids))
        return DocumentEntries(
            ids, values.astype(float), class_ids, cells, len(inverse) < len(known)
        )

    def subtract_document(
        self, tokens: Tokens, class_ids: Ints, weight: float, growth: float, may_have_decayed: bool
    ) -> bool:
        """Subtract one document. Returns false if the counts show that it was never added.

        With ``may_have_decayed``, only the undecayed counts are checked.
        """
        ids, values, _, cells, has_unknown_terms = self.locate_document(tokens, class_ids)
        amount = self.class_totals[class_ids].min(initial=min(weight * growth, self.totals[0]))
        # After an eviction a term may have less weight than the document added.
        subtracted = self._cells["weight"][cells].min(axis=0, initial=amount)
        remaining = self._rows["documents"][ids] if may_have_decayed else subtracted
        has_terms = self.evictions or (remaining.all() and not has_unknown_terms)
        has_weight = self.documents if may_have_decayed else amount >= weight * growth * (1 - 1e-6)
        if weight * growth > 0 and not (has_terms and has_weight):
            return False
        tolerance = max(_DOCUMENT_TOLERANCE / max(weight, 1.0), _AMOUNT_TOLERANCE)
        subtract = functools.partial(_subtract_clamped, tolerance=tolerance)
        for records, indices in ((self._cells, cells), (self._rows, ids)):
            subtract(records["weight"], indices, subtracted)
            subtract(records["value"], indices, subtracted * values)
        # A weight that has decayed to 0 does not show that the document is absent.
        found = (subtracted > 0) | (may_have_decayed or growth == 0)
        subtract(self._rows["documents"], ids, found * max(weight, 1.0))
        self._rows["signature"][ids] *= self._rows["documents"][ids] > 0
        subtract(self.class_totals, class_ids, amount)
        subtract(self._class_records["length"], class_ids, amount * len(ids))
        subtract(self.totals, np.arange(3), amount * np.array([1.0, growth, len(ids)]))
        self.documents = max(self.documents - 1, 0)
        return True

    def scale_counts(self, factor: float) -> None:
        """Multiply every decayed count."""
        for sums in self.get_sums():
            sums *= factor
        self.totals[1] *= factor
        self.floors.scale_levels(factor)

    def merge(self, other: CountTable, factor: float = 1.0) -> None:
        """Add another table's counts, multiplied by ``factor``."""
        class_ids = self.classes.encode_labels(other.classes.labels).ids
        other.allocate_new_rows()
        ids = self.terms.intern_tokens(other.terms.terms).ids[: len(other.terms)].astype(np.int64)
        self.allocate_new_rows()
        cells = self.locate_cells(ids[other.cells["term"]], class_ids[other.cells["label"]])
        kernels.merge_counts(
            self._cells, cells, other.cells, self._rows, ids, other.rows,
            self._class_records, class_ids, other._class_records, float(factor),
        )  # fmt: skip
        self.totals += other.totals * (factor, factor * factor, factor)
        self.documents += other.documents
        self.evictions += other.evictions
        self.class_evictions += other.class_evictions
        self.multi_label |= other.multi_label

    def evict_terms(self, size: int, protected: Ints) -> RetainedEntries | None:
        """Evict unprotected terms until ``size`` remain, which get new ids."""
        keep = self.floors.select_retained(self.rows["weight"], size, protected)
        if keep.all():
            return None
        self.evictions += int(len(keep) - keep.sum())
        self.terms = TermTable(self.terms.terms.copy_tokens(np.flatnonzero(keep)))
        keep_cells = keep[self.cells["term"]] & (self.cells["weight"] > 0)
        cells = self.cells.compress(keep_cells)
        cells["term"] = (keep.cumsum() - 1)[cells["term"]]
        self._rows = self.rows.compress(keep)
        self._hash_new_terms(0)
        self._set_cells(cells)
        return RetainedEntries(keep, keep_cells, np.ones(len(self.classes), np.bool_))

    def evict_classes(self, retained: Array) -> RetainedEntries:
        """Keep the classes of a mask, which get new ids.

        The documents of an evicted class stay in N and in their terms' totals.
        """
        self.class_evictions += int(len(retained) - retained.sum())
        self.classes.retain_classes(retained)
        self._class_records = self._class_records[retained]
        retained_cells: Array = retained[self.cells["label"]]
        cells = self.cells.compress(retained_cells)
        cells["label"] = (retained.cumsum() - 1)[cells["label"]]
        self._set_cells(cells)
        return RetainedEntries(np.ones(len(self.rows), np.bool_), retained_cells, retained)

    def allocate_new_rows(self) -> None:
        """Allocate zero counts for newly interned terms and classes."""
        if len(self.terms) > self._n_rows:
            self._rows = ensure_capacity(self._rows, len(self.terms))
            self._hash_new_terms(self._n_rows)
        if missing := len(self.classes) - len(self._class_records):
            self._class_records = np.append(self._class_records, np.zeros(missing, CLASS))

    def _get_columns(self) -> dict[str, Array]:
        rows, cells, classes = self.rows, self.cells, self._class_records
        return {
            "totals": self.totals,
            "class_weights": classes["weight"],
            "class_lengths": classes["length"],
            "class_signatures": classes["signature"],
            "term_weights": rows["weight"],
            "term_values": rows["value"],
            "term_documents": rows["documents"],
            "term_signatures": rows["signature"],
            "cell_terms": cells["term"],
            "cell_classes": cells["label"],
            "cell_weights": cells["weight"],
            "cell_values": cells["value"],
        }

    def to_state(self) -> dict[str, Any]:
        self.allocate_new_rows()
        return {
            "documents": self.documents,
            "evictions": self.evictions,
            "class_evictions": self.class_evictions,
            "multi_label": self.multi_label,
            "floors": self.floors.to_state(),
            "classes": self.classes.labels,
            "terms": self.terms.terms.to_state(),
            **{key: column.copy() for key, column in self._get_columns().items()},
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> CountTable:
        """Undo `to_state`. All ids are validated, because the kernels do not check bounds."""
        counts = cls()
        counts.documents, counts.evictions = int(state["documents"]), int(state["evictions"])
        counts.class_evictions = int(state["class_evictions"])
        counts.multi_label = bool(state["multi_label"])
        counts.classes = ClassIndex(state["classes"])
        counts.terms = TermTable(Tokens.from_state(state["terms"]))
        n_terms, n_classes = len(counts.terms), len(state["classes"])
        term_ids = counts.terms.find_ids(counts.terms.terms)
        if len(counts.classes) < n_classes or (term_ids != np.arange(n_terms)).any():
            raise ValueError("terms and classes: expected no duplicates")
        counts.floors = EvictionFloors.from_state(state["floors"], n_terms)
        counts.allocate_new_rows()
        counts._n_cells = len(state["cell_terms"])
        counts._cells = cells = np.zeros(counts._n_cells, CELL)
        for key, column in counts._get_columns().items():
            column[:] = restore_array(state[key], column)
        if (cells["term"] >= n_terms).any() or (cells["label"] >= n_classes).any():
            raise ValueError(f"cells: expected ids of {n_terms} terms and {n_classes} classes")
        counts._set_cells(cells)
        return counts

    def get_cell_weight(self, term_id: int, class_id: int) -> float:
        """Return one cell's weight, without adding the cell."""
        term_ids, class_ids, index = np.array([[term_id], [class_id], [0]])
        kernels.locate_cells(term_ids, class_ids, self._cells, -1, self._slots, HASH_SEED, index)
        return float(self._cells[index[0]]["weight"]) if index[0] >= 0 else 0.0

    def locate_cells(self, term_ids: Ints, class_ids: Ints) -> Ints:
        """Return the indices of cells, adding those that are missing."""
        self._reserve_cells(self._n_cells + len(term_ids))
        indices = np.empty(len(term_ids), np.int64)
        self._n_cells = kernels.locate_cells(
            term_ids, class_ids, self._cells, self._n_cells, self._slots, HASH_SEED, indices
        )
        return indices

    def _hash_new_terms(self, first: int) -> None:
        (data, spans, *_), self._n_rows = self.terms.get_kernel_arguments(), len(self.terms)
        self._term_hashes = ensure_capacity(self._term_hashes, self._n_rows)
        hashes = self._term_hashes[first : self._n_rows]
        signatures.hash_terms(data, spans[first:], hashes)

    def _set_cells(self, cells: Array) -> None:
        self._cells, self._n_cells = cells, len(cells)
        self._rebuild_slots(len(cells))

    def _reserve_cells(self, required: int) -> None:
        self._cells = ensure_capacity(self._cells, required)
        if 3 * required > 2 * len(self._slots):
            self._rebuild_slots(required)

    def _rebuild_slots(self, capacity: int) -> None:
        self._slots = allocate_slots(capacity)
        kernels.fill_slots(self.cells, self._slots, HASH_SEED)


def _subtract_clamped(counts: Array, indices: Ints, amount: Any, tolerance: float) -> None:
    remainder = counts[indices] - amount
    counts[indices] = np.where(remainder > tolerance * amount, remainder, 0.0)
