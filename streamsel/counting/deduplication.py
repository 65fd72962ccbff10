"""Detects duplicates of recent documents, in a fixed amount of memory."""

from typing import NamedTuple

import numpy as np

from streamsel._numba.arrays import Array, Ints, as_index
from streamsel._numba.compilation import compile_kernel
from streamsel._numba.intrinsics import mix_hash
from streamsel.counting.classes import Targets
from streamsel.text.interning import hash_token
from streamsel.text.tokens import Tokens

# Fixed, since fingerprints are saved. Probing is bounded by a bucket, so collisions cost no time.
_SEED = 0x5DEECE66D1CE4E5B
_BUCKET_SIZE = 8


class TokenHashes(NamedTuple):
    """A 32-bit hash of each token, and a 64-bit one of each document's tokens in any order."""

    tokens: Array
    documents: Ints

    @classmethod
    def from_tokens(cls, tokens: Tokens) -> TokenHashes:
        hashes = cls(np.empty(len(tokens.spans), np.uint32), np.empty(tokens.n_documents, np.int64))
        _hash_documents(
            tokens.data, tokens.spans, tokens.indptr, tokens.values.view(np.int64), *hashes
        )
        return hashes


class DuplicateFilter:
    """Stores the fingerprints of the last ``window`` documents.

    A full bucket evicts its oldest entry, so about one in 10,000 expires early.
    """

    def __init__(self, window: int) -> None:
        self.window = window
        #: Row 0 counts the documents. Any other holds a fingerprint, and its document's number.
        self.table = np.zeros((1 + _BUCKET_SIZE * (window // 2 + 1), 2), np.int64)

    def flag_duplicates(self, fingerprints: Ints, targets: Targets | None = None) -> Array:
        """Record documents and flag duplicates. With ``targets``, the classes must match too."""
        flags = np.empty(len(fingerprints), np.bool_)
        _flag_duplicates(_compute_keys(fingerprints, targets), self.table, self.window, flags)
        return flags

    def revert_document(self, fingerprints: Ints, targets: Targets) -> bool:
        """Mark one document as reverted. Returns false if one of its duplicates already was."""
        (key,), keys = _compute_keys(fingerprints, targets), self.table[1:, 0]
        recent = self.table[1:, 1] > self.table[0, 1] - self.window
        counted = recent & (keys == key)
        keys[counted] = ~key
        return bool(counted.any() or not (recent & (keys == ~key)).any())


def _compute_keys(fingerprints: Ints, targets: Targets | None) -> Ints:
    if targets is None:
        return fingerprints
    keys = fingerprints.copy()
    _mix_class_ids(keys, *targets)
    return keys


@compile_kernel
def _hash_documents(
    data: Array, spans: Array, indptr: Ints, values: Ints, hashes: Array, fingerprints: Ints
) -> None:
    for document in range(len(fingerprints)):
        fingerprint = 0
        for token in range(indptr[document], indptr[document + 1]):
            hashes[as_index(token)] = hashed = hash_token(data, spans, token, _SEED)
            fingerprint += mix_hash(
                hashed, values[as_index(token)] ^ _SEED if len(values) else _SEED
            )
        fingerprints[document] = fingerprint


@compile_kernel
def _mix_class_ids(keys: Ints, indptr: Ints, ids: Ints) -> None:
    for document in range(len(keys)):
        for target in range(indptr[document], indptr[document + 1]):
            keys[document] = mix_hash(keys[document], ids[target] + 1)


@compile_kernel
def _flag_duplicates(keys: Ints, table: Ints, window: int, flags: Array) -> None:
    for document in range(len(keys)):
        table[0, 1] += 1
        key, now = keys[document], table[0, 1]
        first = 1 + _BUCKET_SIZE * (
            (mix_hash(key, _SEED) & 0xFFFFFFFF) * (len(table) // _BUCKET_SIZE) >> 32
        )
        oldest, horizon, found = first, max(now - window - 1, 0), False
        for row in range(first, first + _BUCKET_SIZE):
            found |= (table[as_index(row), 0] == key) & (table[as_index(row), 1] > horizon)
            oldest = row if table[as_index(row), 1] < table[as_index(oldest), 1] else oldest
        flags[document] = found
        if not found:
            table[oldest, 0], table[oldest, 1] = key, now
