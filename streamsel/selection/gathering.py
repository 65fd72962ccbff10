"""Converts the count table's cells, which are in insertion order, to `Tables` rows by term."""

from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, as_index
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel._numba.intrinsics import prefetch
from streamsel.counting.classes import get_label_sort_key
from streamsel.counting.count_table import CountTable
from streamsel.selection.tables import Tables


def gather_tables(
    counts: CountTable, ids: Ints, unit: float, class_mask: Array, with_values: bool = True
) -> Tables:
    """Return the tables of the distinct term ``ids``, with all weights divided by ``unit``.

    The classes of ``class_mask`` are listed, sorted so that no result depends on arrival order.
    Without ``with_values`` every value counts as 1, which saves time where no score sums them.
    """
    labels = counts.classes.labels
    class_totals = counts.class_totals / unit
    nonempty_classes = sorted(
        np.flatnonzero(class_totals * class_mask).tolist(),
        key=lambda i: get_label_sort_key(labels[i]),
    )
    class_columns = np.full(len(labels), -1)
    class_columns[nonempty_classes] = range(len(nonempty_classes))
    offsets, indptr = np.zeros(len(counts.rows), np.int32), np.zeros(len(ids) + 1, np.int32)
    _compute_offsets(counts.cells, ids, class_columns, unit, offsets, indptr)
    capacity = indptr[-1] + 1
    columns, a, values = (
        np.empty(capacity, np.int32),
        np.empty(capacity),
        np.empty(capacity * with_values),
    )
    _copy_cells(counts.cells, class_columns, unit, offsets, columns, a, values)
    df = counts.rows["weight"][ids] / unit
    return Tables(
        float(counts.totals[0] / unit),
        [labels[i] for i in nonempty_classes],
        class_totals[nonempty_classes],
        df,
        counts.rows["value"][ids] / unit if with_values else df,
        indptr,
        columns[:-1],
        a[:-1],
        (values if with_values else a)[:-1],
        counts.multi_label,
    )


@compile_inline
def _is_nonzero(cell: Any, class_columns: Ints, unit: float) -> bool:
    return bool((class_columns[as_index(cell["label"])] >= 0) & (cell["weight"] > 1e-300 * unit))


@compile_inline
def _peek_term_id(cells: Array, index: int) -> int:
    return as_index(cells[as_index(min(index, len(cells) - 1))]["term"])


@compile_kernel
def _compute_offsets(
    cells: Array, ids: Ints, class_columns: Ints, unit: float, offsets: Array, indptr: Array
) -> None:
    """Fill ``indptr``, and set ``offsets`` to ``~offset`` of each requested term's first cell."""
    for index in range(len(cells)):
        cell = cells[index]
        prefetch(offsets, _peek_term_id(cells, index + 64))
        offsets[as_index(cell["term"])] += _is_nonzero(cell, class_columns, unit)
    size = 0
    for row in range(len(ids)):
        term = as_index(ids[row])
        offsets[term], size = ~size, size + offsets[term]
        indptr[row + 1] = size


@compile_kernel
def _copy_cells(
    cells: Array, class_columns: Ints, unit: float, offsets: Array,
    columns: Array, a: Floats, values: Floats,
) -> None:  # fmt: skip
    """Copy the requested cells. The others overwrite the last element, which avoids a branch."""
    for index in range(len(cells)):
        cell = cells[index]
        prefetch(offsets, _peek_term_id(cells, index + 64))
        upcoming_offset = max(~offsets[_peek_term_id(cells, index + 24)], 0)
        prefetch(a, upcoming_offset)
        prefetch(columns, upcoming_offset)
        term = as_index(cell["term"])
        is_requested = (offsets[term] < 0) & _is_nonzero(cell, class_columns, unit)
        offset = as_index(~offsets[term] if is_requested else len(a) - 1)
        offsets[term] -= is_requested
        columns[offset], a[offset] = class_columns[as_index(cell["label"])], cell["weight"] / unit
        if len(values):
            values[offset] = cell["value"] / unit
