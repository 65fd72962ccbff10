"""A sliding window of documents, from which a change is described in exact counts."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamsel._numba.arrays import Array, Floats, Ints
from streamsel.counting.batch import Batch
from streamsel.counting.classes import Targets
from streamsel.counting.deduplication import TokenHashes
from streamsel.drift.event_times import estimate_time
from streamsel.text.term_table import TermTable
from streamsel.text.tokens import Tokens

_MAX_ROWS, _MAX_TOKENS = 4000, 500_000
# A smaller part of a batch is copied, so that the rest can be freed.
_MIN_REFERENCED_SHARE = 0.25


class WindowMatrices(NamedTuple):
    """Documents, oldest first. A row is one document or, from a worker, the sum of several."""

    #: The number in the stream of each row's first document.
    numbers: Ints
    #: The token count that each row had when it was added.
    sizes: Ints
    times: Floats
    #: The number of documents in each row, and in ``presence`` the number with each term.
    weights: Floats
    presence: Any
    classes: Any
    terms: Tokens

    def find_rows(self, class_id: int) -> Ints:
        """Return the rows of one class, or with -1 all rows."""
        if class_id < 0:
            return np.arange(len(self.numbers))
        return np.asarray(self.classes[:, [class_id]].nonzero()[0])

    def get_last_rows(self, rows: Ints, n_documents: float) -> Ints:
        """Return the shortest suffix of ``rows`` that has ``n_documents``, but at least one row."""
        return rows[-1 - int(self.weights[rows][::-1].cumsum().searchsorted(n_documents)) :]

    def find_time(self, document: int) -> float | None:
        """Return the date of a document, or ``None`` if it is older than the window."""
        index = int(self.numbers.searchsorted(document, "right")) - 1
        return estimate_time(self.times, index) if index >= 0 else None

    def select_rows(self, rows: Ints) -> WindowMatrices:
        *columns, terms = self
        return WindowMatrices._make([*(column[rows] for column in columns), terms])

    def find_distinct_rows(self) -> Ints:
        """Return one row for each set of terms among the rows that are a single document."""
        rows = np.flatnonzero(self.weights == 1)
        fingerprints = self.presence[rows] @ TokenHashes.from_tokens(self.terms).tokens
        return rows[np.unique(fingerprints, return_index=True)[1]]

    def to_state(self) -> dict[str, Any]:
        """Return the documents as sets of terms, so that a snapshot holds no readable text."""
        # In order of arrival, the terms would reproduce the first document.
        order = np.argsort(TokenHashes.from_tokens(self.terms).tokens, kind="stable")
        presence = self.presence[:, order].sorted_indices()
        return {
            "numbers": self.numbers,
            "sizes": self.sizes,
            "times": self.times,
            "weights": self.weights,
            "terms": self.terms.copy_tokens(order).to_state(),
            "bags": [presence.indptr, presence.indices],
            "counts": presence.data.astype(np.uint32) if (presence.data > 1).any() else None,
            "targets": [self.classes.indptr, self.classes.indices],
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], n_classes: int) -> WindowMatrices:
        terms, numbers = Tokens.from_state(state["terms"]), state["numbers"].astype(np.int64)
        columns = [state[key] for key in ("sizes", "times", "weights")]
        if any(column.shape != (len(numbers),) for column in [numbers, *columns]):
            raise ValueError(f"window: expected {len(numbers)} sizes, times and weights")
        sizes, times, weights = columns
        return cls(
            numbers,
            sizes.astype(np.int64),
            times.astype(float),
            weights.astype(float),
            load_matrix(state["bags"], state["counts"], (len(numbers), len(terms.spans))),
            load_matrix(state["targets"], None, (len(numbers), n_classes)),
            terms,
        )


class _Segment(NamedTuple):
    """The documents ``rows`` of a batch. ``sizes`` are their original token counts."""

    batch: Batch
    rows: Ints
    numbers: Ints
    sizes: Ints
    n_tokens: int
    #: Whether the batch's weights and token values are numbers of documents.
    has_counts: bool = False


class Window:
    """Holds references to batches. Their terms are interned only by `build_matrices`."""

    def __init__(self) -> None:
        self._segments: collections.deque[_Segment] = collections.deque()
        self._n_rows = self._n_tokens = 0

    def add_documents(self, batch: Batch, rows: Ints, numbers: Ints) -> None:
        """Add some documents of a batch, with their numbers in the stream."""
        if not len(rows):
            return
        sizes = batch.tokens.indptr[rows + 1] - batch.tokens.indptr[rows]
        if len(rows) < _MIN_REFERENCED_SHARE * len(batch.weights):
            batch = batch.select_documents(rows)
            indices = np.arange(len(batch.tokens.spans))
            tokens = batch.tokens.copy_tokens(indices)._replace(indptr=batch.tokens.indptr)
            batch, rows = batch._replace(tokens=tokens), np.arange(len(rows))
        self._append_segment(_Segment(batch, rows, numbers, sizes, int(sizes.sum())))

    def add_matrices(self, matrices: WindowMatrices) -> None:
        numbers, sizes, times, weights, presence, classes, terms = matrices
        if not len(numbers):
            return
        indptr, spans = presence.indptr.astype(np.int64), terms.spans.take(presence.indices, 0)
        tokens = Tokens(terms.data, spans, indptr, presence.data)
        targets = Targets(classes.indptr.astype(np.int64), classes.indices.astype(np.int64))
        batch, rows = Batch(tokens, targets, weights, times), np.arange(len(numbers))
        self._append_segment(_Segment(batch, rows, numbers, sizes, int(sizes.sum()), True))

    def _append_segment(self, segment: _Segment) -> None:
        segments = self._segments
        segments.append(segment)
        self._n_rows += len(segment.rows)
        self._n_tokens += segment.n_tokens
        while (
            self._n_rows - len(segments[0].rows) >= _MAX_ROWS
            or self._n_tokens - segments[0].n_tokens >= _MAX_TOKENS
        ):
            oldest = segments.popleft()
            self._n_rows -= len(oldest.rows)
            self._n_tokens -= oldest.n_tokens

    def retain_classes(self, is_retained: Array) -> None:
        """Renumber the retained classes from 0, and remove the others from their documents."""
        matrices = self.build_matrices(len(is_retained))
        self._segments.clear()
        self._n_rows = self._n_tokens = 0
        classes = matrices.classes[:, np.flatnonzero(is_retained)]
        self.add_matrices(matrices._replace(classes=classes))

    def build_matrices(self, n_classes: int, n_documents: float = math.inf) -> WindowMatrices:
        """Return the latest rows, until they have ``n_documents``, however they were batched."""
        table, n_tokens, max_rows = TermTable(), 0, _MAX_ROWS
        parts: list[tuple[Array, ...]] = []
        for batch, rows, numbers, sizes, _, has_counts in reversed(self._segments):
            later_tokens = n_tokens + sizes[::-1].cumsum() - sizes[::-1]
            weights = batch.weights[rows] if has_counts else np.ones(len(rows))
            later_documents = weights[::-1].cumsum() - weights[::-1]
            is_needed = (later_tokens < _MAX_TOKENS) & (later_documents < n_documents)
            if not (size := min(max_rows, int(is_needed.sum()))):
                break
            batch = batch.select_documents(rows[-size:])
            bags = table.intern_tokens(batch.tokens)
            n_entries, (indptr, class_ids) = bags.indptr[-1], batch.targets
            weights, n_documents = weights[-size:], n_documents - weights.sum()
            counts = bags.values[:n_entries] if has_counts else np.ones(n_entries)
            terms = np.diff(bags.indptr), bags.ids[:n_entries], counts
            classes = np.diff(indptr), class_ids[indptr[0] : indptr[-1]]
            parts.append((numbers[-size:], sizes[-size:], batch.times, weights, *terms, *classes))
            max_rows, n_tokens = max_rows - size, n_tokens + int(sizes.sum())
        parts.append((np.zeros(0, np.int64),) * 9)
        numbers, sizes, times, weights, n_terms, ids, counts, n_labels, class_ids = map(
            np.concatenate, zip(*reversed(parts), strict=True)
        )
        presence = build_matrix(n_terms, ids, counts.astype(float), len(table))
        classes = build_matrix(n_labels, class_ids, np.ones(len(class_ids)), n_classes)
        return WindowMatrices(
            numbers,
            sizes,
            times.astype(float),
            weights.astype(float),
            presence,
            classes,
            table.terms,
        )


def build_matrix(lengths: Array, columns: Ints, values: Floats, n_columns: int) -> Any:
    indptr = np.append(0, lengths.cumsum())
    return sparse.csr_array((values, columns, indptr), (len(lengths), n_columns))


def load_matrix(structure: Sequence[Array], values: Array | None, shape: tuple[int, int]) -> Any:
    """Return a validated matrix from its stored row pointers and columns."""
    indptr, columns = structure
    values = np.ones(len(columns)) if values is None else values.astype(float)
    matrix = sparse.csr_array((values, columns, indptr), shape)
    matrix.check_format()
    if (np.diff(matrix.indptr) < 0).any():  # SciPy checks this only if there are entries.
        raise ValueError("indptr: expected no decrease")
    return matrix
