"""Hashes of documents, by which `revert` finds them in the replay buffer. They are stored."""

import contextlib
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array
from streamsel.models.field_terms import TextWithFields
from streamsel.text.analyzer import Prepared
from streamsel.text.column import TextColumn


def compute_key(document: Prepared) -> int:
    if not isinstance(document, str):
        return compute_terms_key(document.terms)
    key = zlib.crc32(document.encode(errors="replace"))
    if type(document) is TextWithFields:
        return key ^ compute_terms_key(document.field_terms)
    return key


def compute_terms_key(terms: Iterable[bytes]) -> int:
    return zlib.crc32(b"\0".join(sorted(set(terms))))


def compute_keys(documents: Sequence[Any]) -> Array:
    """Return `compute_key` of each document."""
    if isinstance(documents, TextColumn):
        data, offsets = documents.get_buffers()
        bounds = offsets.tolist()
        texts = map(data.data.__getitem__, map(slice, bounds, bounds[1:]))
        return np.fromiter(map(zlib.crc32, texts), np.uint32)
    if set(map(type, documents)) == {str}:
        with contextlib.suppress(UnicodeEncodeError):  # Without a Python call per text.
            return np.fromiter(map(zlib.crc32, map(str.encode, documents)), np.uint32)
    return np.fromiter(map(compute_key, documents), np.uint32)
