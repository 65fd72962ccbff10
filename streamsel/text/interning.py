"""The kernels of `TermTable`: hashing tokens, finding them and adding them."""

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, as_index, as_int64
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel._numba.intrinsics import (
    CACHED_SLOTS,
    count_leading_zeros,
    load_word,
    mix_hash,
    prefetch,
)
from streamsel.text.tokens import PADDING, copy_span, get_span

_PREFETCH_TOKENS = 64
# Row n masks the first n of 16 bytes. Nearly all terms fit in those, so they cost no branch.
_MASKS = (255 * np.tri(17, 16, -1, np.uint8)).view(np.int64)


@compile_inline
def _load_prefix(data: Array, start: int, length: int) -> tuple[int, int]:
    """Return the first 16 bytes of a span, or as many as it has, as two integers."""
    row = as_index(min(length, 16))
    return load_word(data, start) & _MASKS[row, 0], load_word(data, start + 8) & _MASKS[row, 1]


@compile_inline
def hash_token(data: Array, spans: Array, token: int, seed: int) -> int:
    start, length = get_span(spans, token)
    hashed = seed + length
    while True:
        low, high = _load_prefix(data, start, length)
        hashed = mix_hash(mix_hash(low, hashed), high ^ seed)
        if length <= 16:
            return hashed & 0xFFFFFFFF
        start, length = start + 16, length - 16


@compile_inline
def _are_bytes_equal(data: Array, start: int, other: Array, other_start: int, length: int) -> bool:
    while _load_prefix(data, start, length) == _load_prefix(other, other_start, length):
        if length <= 16:
            return True
        start, other_start, length = start + 16, other_start + 16, length - 16
    return False


@compile_inline
def _is_short_match(
    data: Array, spans: Array, token: int, term_data: Array, term_spans: Array, term: int
) -> bool:
    """Return whether a token of up to 16 bytes equals a term, without a branch."""
    start, length = get_span(spans, token)
    term_start, term_length = get_span(term_spans, term)
    low, high = _load_prefix(data, start, length)
    term_low, term_high = _load_prefix(term_data, term_start, length)
    return not (low ^ term_low | high ^ term_high | length ^ term_length | (length > 16))


@compile_inline
def guess_entry(slots: Array, key: int) -> int:
    """Return the most probable index for the hash ``key``, or -1 if the table surely lacks it.

    It reads only two slots, and needs no branch.
    """
    mask = len(slots) - 1
    first = as_int64(slots[as_index(key & mask)])
    step = (first ^ key > mask) & (first != 0)  # LLVM would compile a conditional load to a branch.
    return (as_int64(slots[as_index(key + step & mask)]) & mask) - 1


@compile_inline
def _probe_slots(
    data: Array,
    spans: Array,
    token: int,
    key: int,
    term_data: Array,
    term_spans: Array,
    slots: Array,
) -> tuple[int, int]:
    """Return the id of the token with hash ``key``, or -1, and the slot where the search ended."""
    start, length = get_span(spans, token)
    mask = len(slots) - 1
    slot = key & mask
    while slots[as_index(slot)]:
        entry = as_int64(slots[as_index(slot)])
        if entry ^ key <= mask:
            term = (entry & mask) - 1
            term_start, term_length = get_span(term_spans, term)
            if term_length == length and _are_bytes_equal(
                data, start, term_data, term_start, length
            ):
                return term, slot
        slot = (slot + 1) & mask
    return -1, slot


@compile_inline
def _get_slot_mask(entry_count: int) -> int:
    """Return the index mask of a temporary hash table for ``entry_count`` entries."""
    return (1 << 64 - count_leading_zeros(2 * entry_count + 15)) - 1


@compile_kernel
def fill_slots(term_data: Array, spans: Array, size: int, slots: Array, seed: int) -> None:
    mask = len(slots) - 1
    for term in range(size):
        key = hash_token(term_data, spans, term, seed)
        slot = key & mask
        while slots[as_index(slot)]:
            slot = (slot + 1) & mask
        slots[as_index(slot)] = key & ~mask | term + 1


@compile_kernel
def find_terms(
    data: Array,
    spans: Array,
    term_data: Array,
    term_spans: Array,
    slots: Array,
    seed: int,
    ids: Ints,
) -> None:
    mask = len(slots) - 1
    # Each token needs three dependent loads. In separate loops without branches, their cache
    # misses overlap with those of the other tokens.
    for first in range(0, len(spans), _PREFETCH_TOKENS):
        tokens = range(first, min(first + _PREFETCH_TOKENS, len(spans)))
        for token in tokens:
            ids[as_index(token)] = key = hash_token(data, spans, token, seed)
            prefetch(slots, key & mask)
        for token in tokens:
            ids[as_index(token)] = term = guess_entry(slots, ids[as_index(token)])
            prefetch(term_spans, 2 * term)
        if mask >= CACHED_SLOTS and len(term_spans):
            for token in tokens:
                prefetch(term_data, term_spans[as_index(max(ids[as_index(token)], 0)), 0])
        for token in tokens:
            term = ids[as_index(token)]
            if term >= 0 and not _is_short_match(data, spans, token, term_data, term_spans, term):
                key = hash_token(data, spans, token, seed)
                ids[as_index(token)] = _probe_slots(
                    data, spans, token, key, term_data, term_spans, slots
                )[0]


@compile_kernel
def count_matches(
    data: Array, spans: Array, term_data: Array, term_spans: Array, slots: Array, seed: int
) -> Ints:
    out = np.empty((2, len(spans)), np.int64)
    find_terms(data, spans, term_data, term_spans, slots, seed, out[0])
    mask = _get_slot_mask(len(spans))
    positions = np.zeros(mask + 1, np.int32)  # A hash table from term to its column of out, plus 1.
    n_found = 0
    for term in out[0]:
        if term < 0:
            continue
        position = mix_hash(term, seed) & mask
        while positions[position] and out[0, positions[position] - 1] != term:
            position = (position + 1) & mask
        if not positions[position]:
            out[0, n_found], out[1, n_found] = term, 0
            n_found += 1
            positions[position] = n_found
        out[1, positions[position] - 1] += 1
    return out[:, :n_found]


@compile_inline
def find_first_token(data: Array, spans: Array, token: int, slots: Array, seed: int) -> int:
    """Return the first equal of ``token`` in a table with more ``slots`` than there are tokens."""
    key = hash_token(data, spans, token, seed)
    first, slot = _probe_slots(data, spans, token, key, data, spans, slots)
    if first < 0:
        slots[as_index(slot)], first = key & -len(slots) | token + 1, token
    return first


@compile_kernel
def count_distinct(data: Array, spans: Array, seed: int) -> tuple[Array, Ints]:
    """Return the distinct tokens, each followed by a NUL, and how often each occurs."""
    slots = np.zeros(_get_slot_mask(len(spans)) + 1, np.uint32)
    counts = np.zeros(len(spans), np.int64)
    size = 0
    for token in range(len(spans)):
        first = find_first_token(data, spans, token, slots, seed)
        if first == token:
            size += get_span(spans, token)[1] + 1
        counts[as_index(first)] += 1
    words, size, n_words = np.empty(size + len(PADDING), np.uint8), 0, 0
    for token, count in enumerate(counts):
        if count:
            start, length = get_span(spans, token)
            copy_span(data, start, length, words, size)
            words[size + length], counts[n_words] = 0, count
            size, n_words = size + length + 1, n_words + 1
    return words[:size], counts[:n_words]


@compile_kernel
def insert_terms(
    data: Array, spans: Array, indptr: Ints, terms: Ints, first: int,
    term_data: Array, term_spans: Array, slots: Array, size: int, seed: int, limit: int,
) -> tuple[int, int, int, int]:  # fmt: skip
    """Assign ids to the tokens that `find_terms` did not find.

    Returns the number of documents completed, the table's size, and the capacity in terms and in
    bytes that it needs to continue (0 if it is finished).
    """
    capacity = min(len(term_spans), 2 * len(slots) // 3)
    used = as_int64(term_spans[size - 1, 1]) if size else 0
    for document in range(first, len(indptr) - 1):
        for token in range(indptr[document], indptr[document + 1]):
            if terms[as_index(token)] >= 0:
                continue
            key = hash_token(data, spans, token, seed)
            term, slot = _probe_slots(data, spans, token, key, term_data, term_spans, slots)
            if term < 0:
                start, length = get_span(spans, token)
                if size == capacity or used + length + len(PADDING) > len(term_data):
                    return document, size, size + 256, used + length + 2048
                copy_span(data, start, length, term_data, used)
                term_spans[size, 0], term_spans[size, 1] = used, used + length
                term, size, used = size, size + 1, used + length
                slots[as_index(slot)] = key & -len(slots) | size
            terms[as_index(token)] = term
        if size > limit:
            return document + 1, size, 0, 0
    return len(indptr) - 1, size, 0, 0


@compile_kernel
def sum_by_term(
    terms: Ints, values: Floats, positions: Array, indptr: Ints, ids: Array, sums: Floats
) -> None:
    """Sum each document's values by term. ``positions`` is all 0 before and after."""
    n_ids = start = 0
    for document in range(1, len(indptr)):
        bag_start, stop = n_ids, indptr[document]
        for token in range(start, stop):
            term = terms[as_index(token)]
            position = as_int64(positions[as_index(term)]) - 1
            position = position if position >= bag_start else n_ids
            sums[as_index(n_ids)] = 0.0
            positions[as_index(term)], ids[as_index(position)] = position + 1, term
            sums[as_index(position)] += values[as_index(token)] if len(values) else 1.0
            n_ids += position == n_ids
        indptr[document], start = n_ids, stop
    for entry in range(n_ids):
        positions[as_index(ids[entry])] = 0
