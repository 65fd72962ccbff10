"""Convert between buffers and pyarrow arrays of byte strings.

``pyarrow.array`` and ``to_numpy`` would import pandas. pyarrow itself is imported on first use.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Ints
from streamsel.text.column import TextColumn, get_string_buffers

#: A pyarrow array of ``large_binary``, which may have nulls.
type ByteArray = Any


def wrap_bytes(data: bytes | Array, sizes: Ints) -> ByteArray:
    """Return the adjacent strings in ``data``, without a copy. A size of -1 is a null."""
    import pyarrow as pa

    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.maximum(sizes, 0).cumsum(out=offsets[1:])
    buffers = np.packbits(sizes >= 0, bitorder="little"), offsets, data
    return pa.Array.from_buffers(pa.large_binary(), len(sizes), list(map(pa.py_buffer, buffers)))


def pack_bytes(items: Sequence[bytes | None]) -> ByteArray:
    sizes = np.array([-1 if item is None else len(item) for item in items], np.int64)
    return wrap_bytes(b"".join(filter(None, items)), sizes)


def get_buffers(array: ByteArray) -> tuple[Array, Ints]:
    """Return the bytes, and the offsets between which each string is. Both are read-only."""
    import pyarrow as pa

    return get_string_buffers(pa.chunked_array([array.view(pa.large_string())]))


def get_sizes(array: ByteArray) -> Ints:
    """Return the size of each string, or -1 for a null."""
    offsets = get_buffers(array)[1]
    sizes = offsets[1:] - offsets[:-1]
    if array.null_count:
        bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
        sizes[bits[array.offset : array.offset + len(array)] == 0] = -1
    return sizes


def encode_distinct(array: ByteArray) -> tuple[ByteArray, Ints]:
    """Return the distinct values in order of first occurrence, and the index of each value."""
    encoded = array.dictionary_encode("encode")
    return encoded.dictionary, np.from_dlpack(encoded.indices).astype(np.int64)


def to_text_column(array: ByteArray, is_validated: bool = False) -> TextColumn | None:
    """Return ``None`` if ``array`` is empty, or has a null or a string that is not UTF-8."""
    import pyarrow as pa

    return TextColumn.from_arrow(array.view(pa.large_string()), is_validated)


def find_indices(array: ByteArray, distinct: ByteArray) -> Ints:
    """Return the index in ``distinct`` of each value of ``array``, or else ``len(distinct)``."""
    import pyarrow as pa

    indices = encode_distinct(pa.concat_arrays([distinct, array]))[1]
    return np.minimum(indices[len(distinct) :], len(distinct))


def take_or_null(array: ByteArray, rows: Ints) -> ByteArray:
    """Return the strings at ``rows``, with a null for each negative row."""
    import pyarrow as pa

    buffers = [pa.py_buffer(np.packbits(rows >= 0, bitorder="little")), pa.py_buffer(rows)]
    return array.take(pa.Array.from_buffers(pa.int64(), len(rows), buffers))
