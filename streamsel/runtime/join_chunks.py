"""How a join store encodes its entries and their ids. Existing stores depend on all of it."""

import itertools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Ints, as_index, as_int64
from streamsel._numba.compilation import compile_kernel
from streamsel.formats.byte_arrays import ByteArray, get_buffers, get_sizes, wrap_bytes
from streamsel.runtime.join_entries import NUMBER_COUNT, TIMESTAMP, JoinEntries, JoinEntry

#: A chunk's latest timestamp, and its entries' sizes, numbers, ids, contents and labels.
type Chunk = tuple[Any, ...]

HASH_BITS = 47
# A lookup reads a whole chunk. Two of this size fill a page of SQLite.
_CHUNK_BYTES = 1800
_SIZES, _NUMBERS = struct.Struct("<3i"), struct.Struct(f"<{NUMBER_COUNT}d")
_SUFFIX_BYTES, _HASH_FACTOR = 3, 0x2545F4914F6CDD1D


def encode_chunks(entries: JoinEntries, period_seconds: float) -> tuple[list[Chunk], Ints]:
    """Return chunks whose timestamps are each within a period, and the chunk of each entry."""
    periods = entries.numbers[:, TIMESTAMP] // period_seconds
    order = periods.argsort(kind="stable")
    if (periods[1:] < periods[:-1]).any():
        entries, periods = entries.select_rows(order), periods[order]
    sizes = np.stack([get_sizes(array) for array in entries[:3]], axis=1)
    total_sizes = sizes.sum(axis=1) + _SIZES.size + _NUMBERS.size
    pages, is_first = total_sizes.cumsum() // _CHUNK_BYTES, np.ones(len(sizes), np.bool_)
    is_first[1:] = (pages[1:] != pages[:-1]) | (periods[1:] != periods[:-1])
    is_first[1:] |= total_sizes[:-1] > _CHUNK_BYTES
    bounds = np.append(is_first.nonzero()[0], len(sizes))
    columns = [
        np.maximum.reduceat(entries.numbers[:, TIMESTAMP], bounds[:-1]).tolist(),
        slice_rows(sizes.astype("<i4"), bounds),
        slice_rows(entries.numbers.astype("<f8", copy=False), bounds),
        *(slice_rows(data, offsets[bounds]) for data, offsets in map(get_buffers, entries[:3])),
    ]
    chunk_indices = np.empty(len(order), np.int64)
    chunk_indices[order] = is_first.cumsum() - 1
    return list(zip(*columns, strict=True)), chunk_indices


def decode_chunks(chunks: Sequence[Chunk]) -> tuple[JoinEntries, Ints]:
    """Return the entries, and the first item of each entry's chunk, which is an integer here."""
    keys, size_blobs, *blobs = zip(*chunks, strict=True)
    numbers, ids, contents, labels = map(b"".join, blobs)
    sizes = np.frombuffer(b"".join(size_blobs), "<i4").reshape(-1, 3)
    entries = JoinEntries(
        wrap_bytes(ids, sizes[:, 0]),
        wrap_bytes(contents, sizes[:, 1]),
        wrap_bytes(labels, sizes[:, 2]),
        np.frombuffer(numbers, "<f8").reshape(-1, NUMBER_COUNT),
    )
    return entries, np.repeat(keys, np.array(list(map(len, size_blobs))) // _SIZES.size)


def encode_entry(entry: JoinEntry) -> Chunk:
    """Return a chunk of one entry."""
    sizes = (-1 if part is None else len(part) for part in entry[:3])
    parts = entry.id, entry.content or b"", entry.label or b""
    return entry.timestamp, _SIZES.pack(*sizes), _NUMBERS.pack(*entry[3:]), *parts


def find_entry(chunk: Chunk, id: bytes) -> JoinEntry | None:
    _, sizes, numbers, ids, contents, labels = chunk
    id_start = content_start = label_start = 0
    for row, (id_size, content_size, label_size) in enumerate(_SIZES.iter_unpack(sizes)):
        if ids[id_start : id_start + id_size] == id:
            content = None if content_size < 0 else contents[content_start:][:content_size]
            label = None if label_size < 0 else labels[label_start:][:label_size]
            return JoinEntry(
                id, content, label, *_NUMBERS.unpack_from(numbers, row * _NUMBERS.size)
            )
        id_start += id_size
        content_start += max(content_size, 0)
        label_start += max(label_size, 0)
    return None


def slice_rows(array: Array, bounds: Ints) -> list[bytes]:
    """Return the bytes of the rows between consecutive ``bounds``."""
    data, row_bytes = array.tobytes(), array[:1].nbytes
    return [data[start:stop] for start, stop in itertools.pairwise((bounds * row_bytes).tolist())]


def hash_id(id: bytes, seed: int) -> int:
    return _hash_id(np.frombuffer(id, np.uint8), seed) & (1 << HASH_BITS) - 1


def hash_ids(ids: ByteArray, seed: int) -> Ints:
    hashes = np.empty(len(ids), np.int64)
    _hash_ids(*get_buffers(ids), seed, hashes)
    return hashes & (1 << HASH_BITS) - 1


@compile_kernel
def _hash_id(id: Array, seed: int) -> int:
    """Ids that differ only in their last bytes get close hashes, and so share pages of an index."""
    state, suffix, suffix_start = seed + len(id), 0, max(0, len(id) - _SUFFIX_BYTES)
    for position in range(suffix_start):
        state = (state ^ as_int64(id[as_index(position)])) * _HASH_FACTOR
        state ^= state >> 29
    for position in range(suffix_start, len(id)):
        suffix = suffix << 8 | as_int64(id[as_index(position)])
    return (state * _HASH_FACTOR >> 16) + suffix


@compile_kernel
def _hash_ids(data: Array, offsets: Ints, seed: int, hashes: Ints) -> None:
    for row in range(len(hashes)):
        hashes[row] = _hash_id(data[offsets[row] : offsets[row + 1]], seed)
