"""A linear model on term and class ids: its arrays, and the calls into the kernels."""

import copy
import sys
from typing import NamedTuple

import numpy as np

from streamsel._numba.arrays import (
    Array,
    Floats,
    Ints,
    copy_array,
    ensure_capacity,
)
from streamsel.counting.classes import Targets
from streamsel.models import layout, learning, replay, scoring
from streamsel.models.cells import (
    Cells,
    add_mapped_cells,
    compute_width,
    count_used_cells,
    get_max_sparse_size,
    move_rows,
    sum_counts,
)
from streamsel.models.dense_rows import allocate_aligned
from streamsel.models.entry_points import EntryPoint
from streamsel.models.mixture import N_SCORES, create_mixture
from streamsel.models.term_scores import refresh_rows, write_scales
from streamsel.text.term_table import TermBags
from streamsel.text.tokens import Tokens

MAX_ENTRIES = 2**22
_MAX_SPARE_CELLS = 2**22
_HEAPS_EXPONENT, _MAX_GROWTH = 0.75, 16.0
_PREDICT, _LEARN = EntryPoint(scoring.predict_documents), EntryPoint(learning.learn_documents)


class Examples(NamedTuple):
    """Labelled documents. ``keys`` are hashes of their contents, by which `revert` finds them."""

    bags: TermBags
    targets: Targets
    weights: Floats
    keys: Array


class ScoredDocuments:
    """The results of `LinearModel.predict`. Reusing one saves its allocation."""

    def __init__(self, model: LinearModel, n_documents: int) -> None:
        #: Each document's probabilities or multi-label scores.
        self.outputs = np.empty((n_documents, len(model.classes)))
        #: Of the last document: the score matrix, the cells in its sparse rows, and the best class.
        self.scores = np.empty((N_SCORES, model.scalars["width"]))
        self.n_cells = self.best = -1


class ClassMapping(NamedTuple):
    """A sparse matrix, sorted by source: class ``sources[i]`` becomes ``targets[i]`` in part."""

    sources: Ints
    targets: Ints
    shares: Floats

    @property
    def is_one_to_one(self) -> bool:
        return len(set(self.sources)) == len(set(self.targets)) == len(self.sources)


class LinearModel:
    """Counts, weights and a replay buffer, in the arrays that `layout` describes."""

    def __init__(self, is_multi_label: bool = False, prior_power: float = 0.0) -> None:
        self.rows: Array = np.zeros(0, layout.ROW)
        self.cells = Cells.allocate_arrays(0)
        self.classes: Array = np.zeros(0, layout.CLASS)
        self.documents: Array = np.zeros(0, layout.DOCUMENT)
        self.entries: Array = np.zeros(0, layout.ENTRY)
        self.scalar_array: Array = np.zeros(1, layout.SCALARS)
        scalars = self.scalars = self.scalar_array[0]
        scalars["is_multi_label"], scalars["prior_power"] = is_multi_label, prior_power
        scalars["max_entries"], scalars["width"] = MAX_ENTRIES, compute_width(0)
        self.mixture = create_mixture()
        self._expected_age = 0

    def create_view(self) -> LinearModel:
        """Return a model with its own scalars and mixture, which shares all other arrays."""
        view = copy.copy(self)
        view.scalar_array, view.mixture = copy_array(self.scalar_array), self.mixture.copy()
        view.scalars = view.scalar_array[0]
        return view

    def copy(self, shares_cells: bool = False) -> LinearModel:
        """``shares_cells`` is for a caller that replaces them before it changes any."""
        duplicate, scalars = self.create_view(), self.scalars
        duplicate.rows, duplicate.classes = copy_array(self.rows), copy_array(self.classes)
        n_documents, n_entries = scalars["n_documents"], scalars["n_entries"]
        duplicate.documents = ensure_capacity(self.documents[:n_documents], n_documents + 1)
        duplicate.entries = ensure_capacity(self.entries[:n_entries], n_entries + 1)
        if not shares_cells:
            duplicate.cells = self.cells.copy_prefix(scalars["n_cells"], scalars["n_cells"])
        return duplicate

    def reserve_rows(self, size: int) -> None:
        """Append empty rows if there are fewer than ``size``."""
        if size > len(self.rows):
            rows = allocate_aligned(size + len(self.rows), layout.ROW)
            rows.view(np.uint8)[: self.rows.nbytes] = self.rows.view(np.uint8)
            self.rows = rows

    def add_terms(self, terms: Tokens, start: int = 0) -> None:
        """Prepare rows for the ``terms`` from id ``start`` on. Existing rows keep their cells."""
        self.reserve_rows(len(terms.spans))
        write_scales(terms.data, terms.spans, start, self.rows)

    def _refresh_scores(self) -> None:
        refresh_rows(self.rows, self.cells, self.classes, self.scalars["width"])

    def resize_classes(self, n_classes: int) -> None:
        classes = np.zeros(n_classes, layout.CLASS)
        classes[: len(self.classes)] = self.classes
        self.classes = classes
        if compute_width(n_classes) != self.scalars["width"]:
            self.compact_cells()

    def predict(self, bags: TermBags, result: ScoredDocuments | None = None) -> ScoredDocuments:
        indptr, ids, values = bags
        result = result or ScoredDocuments(self, bags.n_documents)
        result.n_cells, result.best = _PREDICT.call(
            self.rows, self.cells, self.classes, self.scalar_array, self.mixture,
            indptr, ids, values, result.outputs, result.scores,
        )  # fmt: skip
        return result

    def learn_examples(
        self,
        examples: tuple[TermBags, Targets, Floats, Array],
        max_pairs: int = sys.maxsize,
        result: ScoredDocuments | None = None,
    ) -> tuple[Floats, int]:
        """Learn `Examples` until the caller has to act.

        Returns the outputs of `predict` before each that was learned, and a status of `learning`.
        Unless its ``n_cells`` is -1, ``result`` is the current prediction for the only document.
        """
        bags, targets, weights, keys = examples
        (indptr, ids, values), (label_indptr, labels), start = bags, targets, 0
        result = result or ScoredDocuments(self, bags.n_documents)
        outputs = result.outputs
        while True:
            start, status = _LEARN.call(
                self.rows, self.cells, self.classes, self.scalar_array, self.mixture,
                self.documents, self.entries, indptr, ids, values, label_indptr, labels, weights,
                keys, outputs, result.scores, result.n_cells, start, max_pairs,
            )  # fmt: skip
            if status == learning.CELLS_FULL:
                self._grow_cells()
            elif status == learning.BUFFER_FULL:
                self._grow_buffer(bags, targets)
            else:
                return outputs if start == len(outputs) else outputs[:start], status

    def expect_documents(self, count: int) -> None:
        """Let the arrays that grow during the next ``count`` documents reserve capacity for all."""
        self._expected_age = int(self.scalars["age"]) + count

    def _estimate_growth(self) -> float:
        """Return a generous factor for the growth by the expected documents, or 0 without any."""
        ratio = self._expected_age / max(int(self.scalars["age"]), 1)
        return float(min(ratio**_HEAPS_EXPONENT, _MAX_GROWTH)) if ratio > 1 else 0.0

    def _compute_capacity(self, n_cells: int, min_spare_ratio: float) -> int:
        # Pages that are never written take no memory, so spare cells are cheap.
        spare = n_cells * max(min_spare_ratio, self._estimate_growth())
        return n_cells + int(min(spare, max(_MAX_SPARE_CELLS, 3 * _MAX_SPARE_CELLS - n_cells)))

    def _grow_cells(self) -> None:
        capacity = self._compute_capacity(int(self.scalars["required_cells"]), 1)
        self.cells = self.cells.copy_prefix(self.scalars["n_cells"], capacity)

    def _grow_buffer(self, bags: TermBags, targets: Targets) -> None:
        n_entries = self.scalars["n_entries"] + bags.indptr[-1] + len(targets.ids)
        n_entries += bags.n_documents * layout.N_NEGATIVES
        if n_entries > len(self.entries):
            spare = int(n_entries * max(self._estimate_growth(), 0.5))
            spare = min(spare, max(self.scalars["max_entries"] - n_entries, 0))
            self.entries = ensure_capacity(self.entries, n_entries + spare)
        n_documents = self.scalars["n_documents"] + bags.n_documents
        self.documents = ensure_capacity(self.documents, n_documents)

    def revert(self, ids: Array, labels: Ints, weight: float, position: int) -> None:
        """Subtract a document, which is at ``position`` in the replay buffer, or else -1."""
        while not learning.revert_document(
            self.rows, self.cells, self.classes, self.scalar_array, self.documents, self.entries,
            ids, labels, weight, position,
        ):  # fmt: skip
            self._grow_cells()

    def find_document(self, key: int, labels: Ints) -> int:
        """Return the last position in the replay buffer with this key and these labels, or -1."""
        documents = self.documents[: self.scalars["n_documents"]]
        for position in np.flatnonzero((documents["key"] == key) & (documents["weight"] > 0))[::-1]:
            start, n_labels = documents[position]["start"], documents[position]["n_labels"]
            if np.array_equal(self.entries["id"][start : start + n_labels], labels):
                return int(position)
        return -1

    def get_cells(self) -> tuple[Ints, Cells]:
        """Return copies of the cells, with their terms. Dense rows omit those that are all 0."""
        width = self.scalars["width"]
        sizes = count_used_cells(self.rows, self.cells, width)
        cells = Cells.allocate_arrays(int(sizes.sum()))
        move_rows(copy_array(self.rows), self.cells, width, sizes, cells, 0)
        return np.arange(len(sizes)).repeat(sizes), cells

    def set_cells(self, sizes: Array, cells: Cells, is_dense: Array | bool = False) -> None:
        """Replace all cells by contiguous rows of ``sizes``, and apply `compact_cells`."""
        self.rows["size"], self.rows["start"] = sizes, sizes.cumsum() - sizes
        self.cells, self.scalars["width"] = cells, 0
        self.compact_cells(is_dense)

    def compact_cells(self, is_dense: Array | bool = False) -> None:
        """Make the rows contiguous. The large ones, and those in the mask, become dense."""
        old_width, width = self.scalars["width"], compute_width(len(self.classes))
        max_sparse_size, sizes = get_max_sparse_size(width), self.rows["size"].astype(np.int64)
        if max_sparse_size:
            sizes = count_used_cells(self.rows, self.cells, old_width)
        sizes[(sizes > max_sparse_size) | is_dense] = width
        size = int(sizes.sum())
        cells = Cells.allocate_arrays(self._compute_capacity(size, 0.25))
        move_rows(self.rows, self.cells, old_width, sizes, cells, width)
        self.cells, self.scalars["width"] = cells, width
        self.scalars["n_cells"] = self.scalars["n_pairs"] = size

    def select_terms(self, sources: Ints) -> None:
        """Renumber the terms: id ``i`` is the old id ``sources[i]``, or new if that is -1."""
        term_map = np.full(len(self.rows) + 1, -1)
        term_map[sources] = np.arange(len(sources))
        rows = allocate_aligned(len(sources), layout.ROW)
        self.rows = ensure_capacity(self.rows, len(term_map)).take(sources, out=rows, mode="wrap")
        self.compact_cells()
        self._sum_class_masses()
        self._remap_buffer(term_map, np.arange(len(self.classes)))

    def _sum_class_masses(self) -> None:
        self.classes["mass"] = sum_counts(self.rows, self.cells, len(self.classes))

    def replace_counts(
        self, terms: Ints, indptr: Ints, labels: Ints, counts: Floats, totals: Floats
    ) -> None:
        """Replace all counts by a sparse matrix with rows for ``terms``, and keep the weights."""
        self.classes["count"], self.classes["mass"], term = totals, 0.0, 0
        while (term := learning.load_counts(
            self.rows, self.cells, self.classes, self.scalar_array,
            terms, indptr, labels, counts, term,
        )) < len(indptr) - 1:  # fmt: skip
            self._grow_cells()
        self._refresh_scores()

    def map_classes(self, mapping: ClassMapping, n_classes: int, count_scales: Floats) -> None:
        """Apply ``mapping`` to the weights and, times ``count_scales``, to the counts."""
        sources, targets, shares = mapping
        old_classes, self.classes = self.classes, np.zeros(n_classes, layout.CLASS)
        for name, factors in (
            ("count", shares * count_scales), ("bias", shares), ("documents", shares),
            ("trained", shares), ("offset", shares),
        ):  # fmt: skip
            self.classes[name] = np.bincount(
                targets, old_classes[name][sources] * factors, n_classes
            )
        old_rows, old_cells, scalars = copy_array(self.rows), self.cells, self.scalars
        self.rows["size"] = self.rows["capacity"] = self.rows["count"] = 0
        self.cells = Cells.allocate_arrays(self._compute_capacity(int(scalars["n_cells"]), 0.25))
        scalars["width"], scalars["n_cells"], scalars["n_pairs"] = compute_width(n_classes), 0, 0
        bounds, term = sources.searchsorted(np.arange(len(old_classes) + 1)), 0
        while (term := add_mapped_cells(
            old_rows, old_cells, self.rows, self.cells, self.scalar_array,
            bounds, targets, shares, shares * count_scales, term,
        )) < len(self.rows):  # fmt: skip
            self._grow_cells()
        self._sum_class_masses()
        self._refresh_scores()
        class_map = np.full(len(old_classes), -1)
        if mapping.is_one_to_one:  # Otherwise the buffered documents' labels are unknown.
            class_map[sources] = targets
        self._remap_buffer(np.arange(len(self.rows)), class_map)
        self.scalars["run_label"] = -1

    def _remap_buffer(self, term_map: Ints, class_map: Ints) -> None:
        replay.remap_entries(self.scalar_array, self.documents, self.entries, term_map, class_map)
