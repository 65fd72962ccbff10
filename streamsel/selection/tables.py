"""Contingency tables of terms against classes, in compressed sparse rows."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, as_index, as_int64, concatenate_ranges
from streamsel._numba.compilation import compile_kernel, make_jitable
from streamsel.documents import MAX_STRAY_WEIGHT, Label

#: A function of arrays A, B, C and D.
type Formula = Callable[[Any, Any, Any, Any], Any]

#: A margin under this share of N is rounding error or fully decayed, and counts as 0.
NEGLIGIBLE = 1e-9
# Dense formulas run on this many cells at a time, so that their temporaries stay in the cache.
_BLOCK_CELLS = 100_000
_VECTOR_CELLS = 512
# A stray is also this small beside the largest class, so a short stream has none.
MAX_STRAY_RATIO = 1 / 20


@make_jitable
def complete_table(a: Any, df: Any, class_total: Any, total: float) -> tuple[Any, Any, Any, Any]:
    """Return A, B, C and D from A and the margins, with rounding error clamped at 0."""
    c = np.maximum(class_total - a, 0.0)
    return a, np.maximum(df - a, 0.0), c, np.maximum(total - df - c, 0.0)


def is_nonconstant(margin: Floats, total: float) -> Array:
    """Return a mask of the margins that are neither 0 nor N. All others score 0."""
    return (margin > NEGLIGIBLE * total) & (margin < (1 - NEGLIGIBLE) * total)


def flag_stray_classes(class_totals: Floats) -> Array:
    """Return a mask of the classes that are too small to influence a default ranking or a model."""
    return class_totals < min(MAX_STRAY_WEIGHT, MAX_STRAY_RATIO * class_totals.max(initial=0))


@dataclasses.dataclass(frozen=True, eq=False)
class Tables:
    """Row ``i`` is a term and column ``j`` a class. Only cells with A > 0 are stored."""

    total: float
    classes: Sequence[Label]
    class_totals: Floats
    df: Floats
    #: Each term's summed value over all documents.
    sums: Floats
    #: The stored cells of row ``i`` are those from ``indptr[i]`` up to ``indptr[i + 1]``.
    indptr: Array
    columns: Array
    a: Floats
    #: Each cell's summed value.
    values: Floats
    multi_label: bool = False
    #: Intermediate results that several scores use.
    cache: dict[str, Floats] = dataclasses.field(default_factory=dict, init=False)

    def select_rows(self, rows: Ints) -> Tables:
        """Copy some rows, without their summed values."""
        indptr, cells = concatenate_ranges(self.indptr[rows], self.indptr[rows + 1])
        df, columns, a = self.df[rows], self.columns[cells], self.a[cells]
        return Tables(
            self.total, self.classes, self.class_totals, df, df,
            indptr.astype(np.int32), columns, a, a, self.multi_label,
        )  # fmt: skip

    def to_one_vs_rest(self, column: int) -> Tables:
        """Return the 2x2 tables of one class: column 0 is that class, and column 1 the rest."""
        cells = np.flatnonzero(self.columns == column)
        a, values = np.zeros((2, len(self.df)))
        a[self.rows[cells]], values[self.rows[cells]] = self.a[cells], self.values[cells]
        size = self.class_totals[column]
        interleaved = np.column_stack([a, complete_table(a, self.df, size, self.total)[1]]).ravel()
        kept = np.flatnonzero(interleaved).astype(np.int32)
        return Tables(
            self.total,
            [True, False],
            np.array([size, max(self.total - size, 0.0)]),
            self.df,
            self.sums,
            kept.searchsorted(np.arange(0, len(interleaved) + 1, 2)).astype(np.int32),
            kept % 2,
            interleaved[kept],
            np.column_stack([values, self.sums - values]).ravel()[kept],
        )

    @functools.cached_property
    def rows(self) -> Array:
        """Each stored cell's row."""
        rows = np.zeros(len(self.a) + 1, np.int32)
        _expand_indptr(self.indptr, rows)
        return rows[:-1]

    @functools.cached_property
    def shares(self) -> Floats:
        return self.class_totals / self.total

    @functools.cached_property
    def constant_terms(self) -> Ints:
        """The rows of the terms that are in no document or in all."""
        return np.flatnonzero(~self.is_nonconstant(self.df))

    def is_nonconstant(self, margin: Floats) -> Array:
        return is_nonconstant(margin, self.total)

    def map_cells(self, formula: Formula, compiled: bool = True) -> Floats:
        """Apply a formula to each stored cell. ``compiled`` needs `make_jitable`."""
        if compiled:
            scored = self.is_nonconstant(self.class_totals).astype(float)
            return self._apply_kernel(formula, scored, np.zeros(len(self.a)), False)
        df, sizes = self.df[self.rows], self.class_totals[self.columns]
        return self._zero_undefined(formula(*complete_table(self.a, df, sizes, self.total)), sizes)

    def sum_cells(self, formula: Formula, weights: Floats | float = 1.0) -> Floats:
        """Sum a `make_jitable` formula over each row's stored cells, with a weight per class."""
        weights = weights * self.is_nonconstant(self.class_totals)
        return self._apply_kernel(formula, weights, np.zeros(len(self.df)), True)

    def _apply_kernel(self, formula: Formula, weights: Array, out: Floats, by_row: bool) -> Floats:
        margins = self.df, self.class_totals, self.total
        _compile_cell_kernel(formula)(
            self.rows, self.columns, self.a, *margins, weights, by_row, out
        )
        return out

    def reduce_dense_rows(self, formula: Formula, reduce: Callable[[Floats], Floats]) -> Floats:
        """Apply a formula to every cell, empty ones too, and reduce each row to one value.

        Rows are processed in blocks by df: rows with equal df have equal values in empty cells.
        """
        by_df = self.df.argsort()
        stored_values = self.map_cells(formula, compiled=False)
        block_rows = max(_BLOCK_CELLS // len(self.classes), 1)
        results = np.empty(len(self.df))
        for start in range(0, len(self.df), block_rows):
            rows = by_df[start : start + block_rows]
            indptr, cells = concatenate_ranges(self.indptr[rows], self.indptr[rows + 1])
            df, inverse = np.unique(self.df[rows], return_inverse=True)
            zeros = np.zeros((len(df), len(self.classes)))
            empty = formula(*complete_table(zeros, df[:, None], self.class_totals, self.total))
            block = self._zero_undefined(empty, self.class_totals)[inverse]
            block[np.arange(len(rows)).repeat(np.diff(indptr)), self.columns[cells]] = (
                stored_values[cells]
            )
            results[rows] = reduce(block)
        return results

    def _zero_undefined(self, values: Floats, class_totals: Floats) -> Floats:
        return np.where(self.is_nonconstant(class_totals) & ~np.isnan(values), values, 0.0)

    def sum_by_row(self, per_cell: Floats) -> Floats:
        return np.bincount(self.rows, per_cell, len(self.df)).astype(float, copy=False)

    def max_by_row(self, per_cell: Floats, initial: Floats) -> Floats:
        np.maximum.at(initial, self.rows, per_cell)
        return initial

    def sum_absent_classes(self, per_class: Floats) -> Floats:
        """Sum a value over the classes that each term is not found in."""
        sums = np.full(len(self.df), per_class.sum())
        _subtract_present(self.rows, self.columns, per_class, sums)
        sums[self._n_present == len(self.classes)] = 0.0  # Without rounding error.
        return sums

    def max_absent_classes(self, per_class: Floats) -> Floats:
        """Return the largest value among the classes that each term is not found in, or 0."""
        order = np.argsort(-per_class)
        ends = (self._n_present + 1).cumsum()
        seen = np.zeros(len(self.a) + len(self.df), np.bool_)
        first = np.empty(len(self.df), np.int64)
        _find_first_absent(
            self.rows, self.columns, order.argsort(), self._n_present, ends, seen, first
        )
        return np.append(per_class[order], 0.0).take(first)

    @property
    def has_absent_class(self) -> Array:
        """Whether each term is missing from some class."""
        return self._n_present < len(self.classes)

    @functools.cached_property
    def _n_present(self) -> Array:
        return self.indptr[1:] - self.indptr[:-1]

    @np.errstate(all="ignore")
    def compute_correlations(self, compiled: bool = True) -> Floats:
        """Return each stored cell's correlation of term and class, up to a factor per term."""
        return self.map_cells(_compute_correlation, compiled)


@make_jitable
def _compute_correlation(a: float, b: float, c: float, d: float) -> Any:
    return (a * d - b * c) / np.sqrt((a + c) * (b + d))


@functools.cache
def _compile_cell_kernel(formula: Formula) -> Callable[..., None]:
    def map_cells(
        rows: Array, columns: Array, a: Floats, df: Floats, sizes: Floats, total: float,
        weights: Floats, by_row: bool, out: Floats,
    ) -> None:  # fmt: skip
        # Three short loops, so that LLVM vectorizes the formula.
        cell_df, cell_class_totals, values = (
            np.empty(_VECTOR_CELLS),
            np.empty(_VECTOR_CELLS),
            np.empty(_VECTOR_CELLS),
        )
        for start in range(0, len(a), _VECTOR_CELLS):
            size = min(_VECTOR_CELLS, len(a) - start)
            for i in range(size):
                row, column = rows[as_index(start + i)], columns[as_index(start + i)]
                cell_df[i], cell_class_totals[i] = df[as_index(row)], sizes[as_index(column)]
            for i in range(size):
                value = formula(
                    *complete_table(a[as_index(start + i)], cell_df[i], cell_class_totals[i], total)
                )
                # Reverting a document that was never counted can leave a margin of 0.
                values[i] = value if abs(value) < math.inf else 0.0
            for i in range(size):
                cell = as_index(start + i)
                out[as_index(rows[cell]) if by_row else cell] += (
                    weights[as_index(columns[cell])] * values[i]
                )

    map_cells.__qualname__ = f"map_cells_{formula.__name__}"  # The name of the cache file.
    return compile_kernel(map_cells)


@compile_kernel
def _expand_indptr(indptr: Array, rows: Array) -> None:
    for row in range(1, len(indptr)):
        rows[as_index(indptr[row])] += 1
    row = 0
    for cell in range(len(rows)):
        rows[cell] = row = row + as_int64(rows[cell])


@compile_kernel
def _subtract_present(rows: Array, columns: Array, per_class: Array, per_term: Array) -> None:
    for cell in range(len(rows)):
        per_term[as_index(rows[cell])] -= per_class[as_index(columns[cell])]


@compile_kernel
def _find_first_absent(
    rows: Array,
    columns: Array,
    class_ranks: Ints,
    n_present: Ints,
    ends: Ints,
    seen: Array,
    out: Ints,
) -> None:
    """Find each row's first absent class. A term in n classes lacks one of the first n + 1."""
    for cell in range(len(rows)):
        row, rank = as_index(rows[cell]), class_ranks[as_index(columns[cell])]
        seen[as_index(ends[row] - 1 - min(rank, n_present[row]))] = True
    for row in range(len(out)):
        rank = 0
        while rank < n_present[row] and seen[as_index(ends[row] - 1 - rank)]:
            rank += 1
        out[row] = rank
