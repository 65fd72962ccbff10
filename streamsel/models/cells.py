"""The (term, class) pairs of a linear model, in one row of cells for each term.

A sparse row lists only the classes with a count or a weight, in any order. A row with many classes
is dense: it has ``width`` cells, in class order, and the kernels use SIMD instructions on it.
"""

from typing import Any, NamedTuple

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, as_index, as_int64
from streamsel._numba.compilation import (
    compile_helper,
    compile_inline,
    compile_kernel,
    make_jitable,
)
from streamsel.models.dense_rows import BLOCK_WIDTH, MIN_WIDTH, allocate_aligned
from streamsel.models.simd import LANE_COUNT, load_vector, store_vector

# Up to this width, a row's weights fit in one cache line and every row is dense.
_MAX_ALWAYS_DENSE_WIDTH = 16
# A row becomes dense when that multiplies its size by less than this.
_MAX_DENSE_RATIO = 4


class Cells(NamedTuple):
    """Parallel arrays. ``bayes`` and ``complement`` are cached functions of the counts."""

    labels: Array
    counts: Array
    weights: Array
    bayes: Array
    complement: Array

    @classmethod
    def allocate_arrays(cls, size: int) -> Cells:
        dtypes = np.uint16, np.float64, np.float32, np.float32, np.float32
        return cls(*(allocate_aligned(size, dtype) for dtype in dtypes))

    def copy_prefix(self, used_size: int, capacity: int) -> Cells:
        """Return ``capacity`` cells, of which the first ``used_size`` are copies of these."""
        duplicate = Cells.allocate_arrays(capacity)
        for target, source in zip(duplicate, self, strict=True):
            target[:used_size] = source[:used_size]
        return duplicate


def compute_width(n_classes: int) -> int:
    """Return the size of a dense row. It grows geometrically, as a change moves every row."""
    if n_classes <= MIN_WIDTH:
        return MIN_WIDTH
    step = max(BLOCK_WIDTH, 2 ** n_classes.bit_length() // 8)
    return -(-n_classes // step) * step


@make_jitable
def get_max_sparse_size(width: int) -> int:
    return 0 if width <= _MAX_ALWAYS_DENSE_WIDTH else width // _MAX_DENSE_RATIO


@compile_inline
def _is_used(cells: Cells, index: int) -> bool:
    index = as_index(index)
    has_score = (cells.bayes[index] != 0) | (cells.complement[index] != 0)  # Exports lack counts.
    return bool((cells.counts[index] != 0) | (cells.weights[index] != 0) | has_score)


@compile_helper
def _copy_row(
    source: Cells, start: int, size: int, skips_unused: bool,
    target: Cells, target_start: int, dense_width: int,
) -> None:  # fmt: skip
    """Copy a row's cells to a dense row or, if ``dense_width`` is 0, to a sparse one."""
    for label in range(dense_width):
        target.labels[as_index(target_start + label)] = label
    n_copied = 0
    for index in range(start, start + size):
        if _is_used(source, index) or not skips_unused:
            old = as_index(index)
            new = as_index(target_start + (source.labels[old] if dense_width else n_copied))
            target.labels[new], target.counts[new] = source.labels[old], source.counts[old]
            target.weights[new], target.bayes[new] = source.weights[old], source.bayes[old]
            target.complement[new] = source.complement[old]
            n_copied += 1


@compile_inline
def _copy_dense_row(
    source: Cells, start: int, target: Cells, target_start: int, width: int
) -> None:
    for label in range(0, width, LANE_COUNT):
        old, new = start + label, target_start + label
        store_vector(target.weights, new, load_vector(source.weights, old))
        store_vector(target.bayes, new, load_vector(source.bayes, old))
        store_vector(target.complement, new, load_vector(source.complement, old))
        for lane in range(LANE_COUNT):
            target.labels[as_index(new + lane)] = label + lane
            target.counts[as_index(new + lane)] = source.counts[as_index(old + lane)]


@compile_inline
def append_cell(row: Any, cells: Cells, scalars: Any, label: int) -> int:
    """Add a cell to a sparse row and return its index. A full row moves to the end."""
    size, width, end = as_int64(row["size"]), scalars["width"], scalars["n_cells"]
    dense_width = width if size >= get_max_sparse_size(width) else 0
    if dense_width or size == row["capacity"]:
        _copy_row(cells, as_int64(row["start"]), size, False, cells, end, dense_width)
        row["start"], row["capacity"] = end, dense_width or max(2 * size, MIN_WIDTH)
        scalars["n_cells"] += row["capacity"]
    row["size"] = dense_width or size + 1
    scalars["n_pairs"] += row["size"] - size
    index = as_int64(row["start"]) + (label if dense_width else size)
    cells.labels[as_index(index)] = label
    return index


@compile_inline
def find_cell(row: Any, cells: Cells, width: int, label: int) -> int:
    """Return the index of a row's cell for a class, or -1."""
    start = as_int64(row["start"])
    if row["size"] == width:
        return start + label
    for index in range(start, start + row["size"]):
        if cells.labels[as_index(index)] == label:
            return index
    return -1


@compile_inline
def ensure_cell(row: Any, cells: Cells, scalars: Any, label: int) -> int:
    index = find_cell(row, cells, scalars["width"], label)
    return append_cell(row, cells, scalars, label) if index < 0 else index


@compile_inline
def has_capacity(cells: Cells, scalars: Any, n_rows: int, final_size: int) -> bool:
    """Return whether ``n_rows`` sparse rows can grow to a total of ``final_size`` cells."""
    # A row's sparse capacities sum to less than four times its final size.
    growth = (4 + _MAX_DENSE_RATIO) * final_size + _MAX_ALWAYS_DENSE_WIDTH * n_rows
    scalars["required_cells"] = scalars["n_cells"] + min(growth, 2 * scalars["width"] * n_rows)
    return bool(scalars["required_cells"] <= len(cells.labels))


@compile_kernel
def count_used_cells(rows: Array, cells: Cells, width: int) -> Ints:
    """Return each row's size, without the cells of a dense row that are all 0."""
    sizes = np.zeros(len(rows), np.int64)
    for term in range(len(rows)):
        start, size = as_int64(rows[term]["start"]), as_int64(rows[term]["size"])
        for index in range(start, start + size):
            sizes[term] += _is_used(cells, index) | (size != width)
    return sizes


@compile_kernel
def move_rows(
    rows: Array, source: Cells, old_width: int, sizes: Ints, target: Cells, width: int
) -> None:
    """Make the rows contiguous in ``target``, with ``sizes``. Those of size ``width`` are dense."""
    end = 0
    for term in range(len(rows)):
        row, size = rows[term], sizes[term]
        start, old_size = as_int64(row["start"]), as_int64(row["size"])
        if old_size == old_width == size == width:
            _copy_dense_row(source, start, target, end, width)
        else:
            dense_width = width if size == width else 0
            _copy_row(source, start, old_size, old_size == old_width, target, end, dense_width)
        row["start"], row["size"], row["capacity"] = end, size, size
        end += size


@compile_kernel
def sum_counts(rows: Array, cells: Cells, n_classes: int) -> Floats:
    """Return each class's total."""
    sums = np.zeros(n_classes + 1)
    for term in range(len(rows)):
        start = as_int64(rows[term]["start"])
        for position in range(start, start + rows[term]["size"]):
            index = as_index(position)  # A dense row's labels may exceed the classes.
            sums[min(cells.labels[index], n_classes)] += cells.counts[index]
    return sums[:n_classes]


@compile_kernel
def add_mapped_cells(
    old_rows: Array, old_cells: Cells, rows: Array, cells: Cells, scalar_array: Array,
    indptr: Ints, targets: Ints, weight_shares: Floats, count_shares: Floats, first_term: int,
) -> int:  # fmt: skip
    """Add the old cells to ``rows``, times a sparse matrix with a row for each old class.

    Return the term at which ``cells`` is full, or else the number of terms.
    """
    scalars = scalar_array[0]
    for term in range(first_term, len(rows)):
        row, start = rows[term], as_int64(old_rows[term]["start"])
        if not has_capacity(cells, scalars, 1, scalars["width"]):
            return term
        for old in range(start, start + old_rows[term]["size"]):
            if _is_used(old_cells, old):
                label = as_int64(old_cells.labels[old])
                for part in range(indptr[label], indptr[label + 1]):
                    index = ensure_cell(row, cells, scalars, targets[part])
                    cells.weights[index] += old_cells.weights[old] * weight_shares[part]
                    cells.counts[index] += old_cells.counts[old] * count_shares[part]
                    row["count"] += old_cells.counts[old] * count_shares[part]
    return len(rows)
