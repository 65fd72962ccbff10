"""The kernels that turn tokens into bags of term ids, and that describe a growing table's terms."""

import numpy as np

from streamsel._numba.arrays import Array, Floats, Ints, as_index, as_int64
from streamsel._numba.compilation import compile_inline, compile_kernel, make_jitable
from streamsel._numba.intrinsics import count_leading_zeros, mix_hash
from streamsel.counting import signatures
from streamsel.text.interning import find_first_token, find_terms
from streamsel.text.matching import tokenize_words


@compile_kernel
def match_tokens(
    data: Array, spans: Array, token_indptr: Ints, token_values: Floats,
    term_data: Array, term_spans: Array, slots: Array, seed: int,
    next_id: int, indptr: Ints, ids: Array, values: Floats, new_spans: Array,
) -> int:  # fmt: skip
    """Write the `TermBags` of the tokens that a table has. Threads may call it concurrently.

    Unless ``next_id`` is -1, the other terms are included, with the ids from there on that they
    would get. Their spans in ``data`` are written to ``new_spans``, and their number is returned.
    """
    terms, n_new = np.empty(len(spans), np.int64), 0
    find_terms(data, spans, term_data, term_spans, slots, seed, terms)
    if next_id >= 0:
        n_new = _number_new_terms(data, spans, terms, seed, next_id, new_spans)
    max_length = 0
    for document in range(1, len(indptr)):
        max_length = max(max_length, token_indptr[document] - token_indptr[document - 1])
    # A hash table from term to its entry plus 1. The entries of earlier documents count as empty.
    positions = np.zeros(_count_slots(max_length), np.uint32)
    indptr[0] = size = 0
    for document in range(1, len(indptr)):
        start, stop, first_entry = token_indptr[document - 1], token_indptr[document], size
        mask = _count_slots(stop - start) - 1
        for token in range(start, stop):  # Only a collision causes a branch.
            term = terms[as_index(token)]
            slot = mix_hash(term, seed) & mask
            entry = as_int64(positions[as_index(slot)]) - 1
            while (entry >= first_entry) & (ids[as_index(max(entry, 0))] != term):
                slot = (slot + 1) & mask
                entry = as_int64(positions[as_index(slot)]) - 1
            entry, values[as_index(size)] = entry if entry >= first_entry else size, 0.0
            ids[as_index(entry)], positions[as_index(slot)] = term, (entry + 1) * (term >= 0)
            values[as_index(entry)] += token_values[as_index(token)] if len(token_values) else 1.0
            size += (entry == size) & (term >= 0)
        indptr[document] = size
    return n_new


@compile_kernel
def match_text(
    text: bytearray, kinds: Array, punctuation: bool,
    term_data: Array, term_spans: Array, slots: Array, seed: int,
    indptr: Ints, ids: Array, values: Floats,
) -> None:  # fmt: skip
    """Apply `match_tokens` to one text's words in one call. They are fewer than its bytes."""
    data, spans, token_indptr = tokenize_words(text, kinds, punctuation)
    match_tokens(
        data, spans, token_indptr, values[:0], term_data, term_spans, slots, seed,
        as_int64(-1), indptr, ids, values, spans,
    )  # fmt: skip


@make_jitable
def _number_new_terms(
    data: Array, spans: Array, terms: Ints, seed: int, next_id: int, new_spans: Array
) -> int:
    """Replace each -1 in ``terms`` by an id, through a temporary table of the distinct ones."""
    first_tokens, n_new = np.zeros(1 << 64 - count_leading_zeros(2 * len(terms)), np.uint32), 0
    for token in range(len(terms)):
        if terms[token] < 0:
            first = find_first_token(data, spans, token, first_tokens, seed)
            if first == token:
                new_spans[n_new, 0], new_spans[n_new, 1] = spans[token, 0], spans[token, 1]
                terms[token], n_new = next_id + n_new, n_new + 1
            terms[token] = terms[as_index(first)]
    return n_new


@compile_inline
def _count_slots(token_count: int) -> int:
    """Return a power of two at which few probes collide."""
    return 1 << 64 - count_leading_zeros(min(16 * token_count, 2 * token_count + 4096) + 1)


@compile_kernel
def add_fingerprints(
    indptr: Ints, ids: Array, term_data: Array, term_spans: Array, n_hashed: int, n_terms: int,
    hashes: Array, term_signatures: Ints,
) -> None:  # fmt: skip
    """Hash the terms from id ``n_hashed`` on, and add the documents to their terms' signatures."""
    signatures.hash_terms(term_data, term_spans[n_hashed:], hashes[n_hashed:n_terms])
    for document in range(len(indptr) - 1):
        terms = ids[indptr[document] : indptr[document + 1]]
        fingerprint = signatures.compute_fingerprint(terms, hashes)
        for term in terms:
            signature = term_signatures[as_index(term)]
            term_signatures[as_index(term)] = signatures.add_fingerprint(signature, fingerprint)
