"""Array types, and array helpers that the kernels share."""

import math
import secrets
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]

#: Hash tables are rebuilt on load, so the seed can differ in every process.
HASH_SEED = secrets.randbits(62) | 1 << 62

#: Casts an index to unsigned, so that Numba omits its check for negative indices.
as_index = cast("Callable[[Any], int]", np.uint64)
#: Widens a value read from an array, so that Numba's arithmetic on it stays in integers.
as_int64 = cast("Callable[[Any], int]", np.int64)


def ensure_capacity(array: Array, row_count: int) -> Array:
    """Return ``array``, or a zero-padded copy if it has fewer than ``row_count`` rows."""
    if row_count <= len(array):
        return array
    shape = (row_count + max(row_count // 4, min(row_count, 4096)), *array.shape[1:])
    # As bytes, like `copy_array`. River's _memory_usage would also count an owner of data twice.
    larger = np.zeros(math.prod(shape) * array.itemsize, np.uint8)
    larger[: array.nbytes] = array.reshape(-1).view(np.uint8)
    return larger.view(array.dtype).reshape(shape)


def copy_array(array: Array) -> Array:
    """Copy an array as bytes: NumPy copies records field by field, several times slower."""
    return np.frombuffer(bytearray(array), array.dtype).reshape(array.shape)


def concatenate_ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Concatenate the index ranges. Returns the offset of each range, and all their indices."""
    lengths = stops - starts
    indptr = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=indptr[1:])
    return indptr, np.arange(indptr[-1]) + (starts - indptr[:-1]).repeat(lengths)


def renumber_ids(ids: Ints, id_count: int) -> tuple[Ints, Ints]:
    """Return the distinct ``ids`` in order of first occurrence, and each id's index in those."""
    first_rows = np.full(id_count, len(ids))
    np.minimum.at(first_rows, ids, np.arange(len(ids)))
    order = first_rows.argsort()
    return order[: np.count_nonzero(first_rows < len(ids))], order.argsort()[ids]


def restore_array(stored: Array, like: Array) -> Array:
    """Copy a stored array. Kernels do not check bounds, so it must match ``like``."""
    if (stored.dtype, stored.shape) != (like.dtype, like.shape):
        raise ValueError(
            f"stored array: expected {like.dtype} {like.shape}, got {stored.dtype} {stored.shape}"
        )
    return copy_array(stored)


def allocate_slots(entry_count: int) -> Array:
    """Return hash table slots for ``entry_count`` entries, at a load factor of at most 2/3."""
    return np.zeros(4 << (entry_count * 3 // 2 + 16).bit_length(), np.uint8).view(np.uint32)
