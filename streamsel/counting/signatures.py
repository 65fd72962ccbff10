"""Tracks whether a term or a class occurs in five distinct documents, in 64 bits.

A signature holds up to four 16-bit document fingerprints, and a fifth distinct one saturates it.
A fingerprint depends only on a document's set of terms, so copies count once, in any process.
A collision (1 in 65,534 for a pair) only delays saturation by one document.
"""

import numpy as np

from streamsel._numba.arrays import Array, as_index, as_int64
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel.text.interning import hash_token

SATURATED = -1
# Fixed, since signatures are stored and merged.
_SEED = 0x5851F42D4C957F2D
_LANE_MASK, _LANE_BITS = 0xFFFF, 16
_LANE_LOW_BITS = 0x0001_0001_0001_0001
_LANE_HIGH_BITS = np.int64(_LANE_LOW_BITS) << 15


@compile_kernel
def hash_terms(data: Array, spans: Array, hashes: Array) -> None:
    for term in range(len(hashes)):
        hashes[term] = hash_token(data, spans, term, _SEED) & _LANE_MASK


@compile_inline
def compute_fingerprint(ids: Array, term_hashes: Array) -> int:
    """Return a value from 1 to 65,534 for the distinct term ``ids`` of a document."""
    total = 0
    for entry in range(len(ids)):
        total += as_int64(term_hashes[as_index(ids[entry])])
    return total % (_LANE_MASK - 1) + 1


@compile_inline
def add_fingerprint(signature: int, fingerprint: int) -> int:
    # The lanes that equal the fingerprint become 0, and all four are tested at once.
    difference = signature ^ fingerprint * _LANE_LOW_BITS
    is_present = (difference - _LANE_LOW_BITS) & ~difference & _LANE_HIGH_BITS
    extended = SATURATED if signature >> 3 * _LANE_BITS else signature << _LANE_BITS | fingerprint
    return signature if is_present else extended


@compile_inline
def merge_signatures(signature: int, other: int) -> int:
    if other == SATURATED:
        return SATURATED
    for lane in range(3, -1, -1):
        fingerprint = other >> lane * _LANE_BITS & _LANE_MASK
        if fingerprint:
            signature = add_fingerprint(signature, fingerprint)
    return signature
