"""SIMD arithmetic on dense rows, which are too short for the loops that LLVM vectorizes."""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from streamsel._numba.arrays import Array, Ints, as_index
from streamsel._numba.compilation import compile_inline, make_jitable
from streamsel._numba.intrinsics import prefetch
from streamsel.models.simd import LANE_COUNT, broadcast_value, get_vector_pointer

#: A dense row has this many cells, or a multiple of `BLOCK_WIDTH`.
MIN_WIDTH, BLOCK_WIDTH = LANE_COUNT, 2 * LANE_COUNT
#: The most rows in a `RowBuffer`.
BUFFER_SIZE = 64
_CACHE_LINE_BYTES, _CELLS_PER_CACHE_LINE = 64, 16


class RowBuffer(NamedTuple):
    """The dense rows of a part of a document. The cache misses of a loop over them overlap."""

    starts: Ints
    #: The factors of the rows, in the precision of the sums.
    scales: Array


@make_jitable
def allocate_row_buffer(dtype: Any) -> RowBuffer:
    return RowBuffer(np.empty(BUFFER_SIZE, np.int64), np.empty(BUFFER_SIZE, dtype))


@compile_inline
def prefetch_row(cells: Array, start: int, width: int) -> None:
    prefetch(cells, start)
    offset = _CELLS_PER_CACHE_LINE
    while offset < width:
        prefetch(cells, start + offset)
        offset += _CELLS_PER_CACHE_LINE


def allocate_aligned(size: int, dtype: Any) -> Array:
    """Return zeros that start on a cache line, so that a row spans as few as possible."""
    n_bytes = size * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    array: Array = buffer[start : start + n_bytes].view(dtype)
    return array


def _define_row_loop(lane_count: int, is_update: bool) -> Any:
    """Return an intrinsic that loops over ``lane_count`` cells from each of ``starts[:count]``.

    It adds the cells times ``scales`` to ``vector``, which stays in registers, or else the reverse.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_pointer(position: int, index: Any, size: int) -> Any:
            array = signature.args[position], arguments[position]
            return get_vector_pointer(context, builder, *array, index, size)

        def load_item(position: int, index: Any) -> Any:
            return builder.extract_element(
                builder.load(get_pointer(position, index, 1)), index.type(0)
            )

        offset, count = arguments[4:]
        vector_pointer = get_pointer(0, offset, lane_count)
        register = cgutils.alloca_once_value(builder, builder.load(vector_pointer, align=4))
        with cgutils.for_range(builder, count) as loop:
            pointer = get_pointer(1, builder.add(load_item(2, loop.index), offset), lane_count)
            vector, cells = builder.load(register), builder.load(pointer, align=4)
            scales = broadcast_value(builder, load_item(3, loop.index), vector.type)
            if is_update:
                builder.store(builder.fadd(cells, builder.fmul(scales, vector)), pointer, align=4)
            else:
                product = builder.fmul(scales, builder.fpext(cells, vector.type))
                builder.store(builder.fadd(vector, product), register)
        if not is_update:
            builder.store(builder.load(register), vector_pointer, align=4)

    def loop_over_rows(
        _typing: Any, vector: Any, cells: Any, starts: Any, scales: Any, _offset: Any, _count: Any
    ) -> Any:
        return numba.void(vector, cells, starts, scales, numba.int64, numba.int64), generate_code

    return intrinsic(loop_over_rows)


_sum_4, _sum_8, _sum_16, _sum_32 = (_define_row_loop(size, False) for size in (4, 8, 16, 32))
_update_4, _update_8 = (_define_row_loop(size, True) for size in (4, 8))


@compile_inline
def sum_dense_rows(sums: Array, cells: Array, starts: Ints, scales: Array, count: int) -> None:
    """Add ``count`` rows of ``cells`` times their ``scales`` to ``sums``, in its precision."""
    width, offset = len(sums), 0
    while width - offset >= 32:
        _sum_32(sums, cells, starts, scales, offset, count)
        offset += 32
    if width & 16:
        _sum_16(sums, cells, starts, scales, offset, count)
    if width & 8:
        _sum_8(sums, cells, starts, scales, width - 8, count)
    if width == MIN_WIDTH:
        _sum_4(sums, cells, starts, scales, 0, count)


@compile_inline
def update_dense_rows(deltas: Array, cells: Array, starts: Ints, scales: Array, count: int) -> None:
    """Add ``deltas``, which are mostly 0, times ``scales`` to ``count`` rows of ``cells``."""
    if len(deltas) == MIN_WIDTH:
        _update_4(deltas, cells, starts, scales, 0, count)
        return
    for offset in range(0, len(deltas), BLOCK_WIDTH):
        has_change = False
        for lane in range(BLOCK_WIDTH):
            has_change |= deltas[as_index(offset + lane)] != 0
        if has_change:
            _update_8(deltas, cells, starts, scales, offset, count)
