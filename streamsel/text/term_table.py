"""The intern table, which assigns a dense integer id to each distinct term."""

import sys
from typing import NamedTuple

import numpy as np

from streamsel._numba.arrays import HASH_SEED, Array, Floats, Ints, allocate_slots, ensure_capacity
from streamsel.documents import Term
from streamsel.text import interning
from streamsel.text.tokens import MAX_BUFFER_BYTES, Tokens, require_addressable


class TermBags(NamedTuple):
    """Documents as distinct term ids with summed values, in compressed sparse rows."""

    indptr: Ints
    ids: Array
    values: Floats

    @property
    def n_documents(self) -> int:
        return len(self.indptr) - 1


class TermTable:
    """Assigns ids from 0 in order of arrival. It compares bytes, so ids never collide.

    A slot holds a term's id plus 1 in its low bits, and bits of the term's hash above them.
    """

    def __init__(self, terms: Tokens | None = None) -> None:
        """Start empty, or take ownership of ``terms``, which are distinct and contiguous."""
        self._data, self._spans, *_ = terms or Tokens.from_terms([])
        self._size = len(self._spans)
        self._positions = np.zeros(0, np.uint32)
        self._rebuild_slots(self._size)

    def __len__(self) -> int:
        return self._size

    @property
    def terms(self) -> Tokens:
        """All terms, ordered by id."""
        return Tokens(self._data, self._spans[: self._size], np.array([0, self._size]))

    def get_kernel_arguments(self) -> tuple[Array, Array, Array, int]:
        """Return the last arguments of the kernels that look terms up."""
        return self._data, self._spans, self._slots, HASH_SEED

    def find_ids(self, tokens: Tokens) -> Ints:
        """Return each token's id, or -1."""
        ids = np.empty(len(tokens.spans), np.int64)
        interning.find_terms(tokens.data, tokens.spans, *self.get_kernel_arguments(), ids)
        return ids

    def intern_tokens(
        self, tokens: Tokens, start: int = 0, stop: int | None = None, limit: int = sys.maxsize
    ) -> TermBags:
        """Return the term ids of documents ``start`` to ``stop``, and add the new terms.

        Stops early, after the document that takes the table past ``limit`` terms.
        """
        indptr = tokens.indptr[start : (tokens.n_documents if stop is None else stop) + 1]
        first, last = indptr[0], indptr[-1]
        spans, indptr = tokens.spans[first:last], indptr - first
        selected = Tokens(tokens.data, spans, indptr)
        terms = self.find_ids(selected)
        completed = self.insert_tokens(selected, terms, limit)
        self._positions = ensure_capacity(self._positions, self._size)
        bags = TermBags(
            indptr[: completed + 1], np.empty(len(terms), np.uint32), np.empty(len(terms))
        )
        interning.sum_by_term(terms, tokens.values[first:last], self._positions, *bags)
        return bags

    def insert_tokens(self, tokens: Tokens, terms: Ints, limit: int = sys.maxsize) -> int:
        """Add the tokens whose ``terms`` are -1, and write their ids. Return the document count."""
        completed = 0
        while True:
            completed, self._size, required_terms, required_bytes = interning.insert_terms(
                tokens.data, tokens.spans, tokens.indptr, terms, completed,
                self._data, self._spans, self._slots, self._size, HASH_SEED, limit,
            )  # fmt: skip
            if not required_terms:
                return completed
            require_addressable(required_bytes)
            self._data = ensure_capacity(self._data, required_bytes)[:MAX_BUFFER_BYTES]
            self._spans = ensure_capacity(self._spans, required_terms)
            if 3 * required_terms > 2 * len(self._slots):
                self._rebuild_slots(required_terms)

    def find_bags(self, tokens: Tokens) -> TermBags:
        """Like `intern_tokens`, but omit the unknown terms. Threads may call it concurrently."""
        terms = self.find_ids(tokens)
        known = np.flatnonzero(terms >= 0)
        indptr, size = known.searchsorted(tokens.indptr), len(known)
        bags = TermBags(indptr, np.empty(size, np.uint32), np.empty(size))
        values = tokens.values[known] if len(tokens.values) else tokens.values
        interning.sum_by_term(terms[known], values, np.zeros(self._size, np.uint32), *bags)
        return bags

    def count_matches(self, tokens: Tokens) -> Ints:
        """Return two rows: the ids of one text's known terms, and how often each occurs.

        It does not modify the table, so threads may call it concurrently.
        """
        return interning.count_matches(tokens.data, tokens.spans, *self.get_kernel_arguments())

    def truncate_terms(self, size: int) -> None:
        """Drop the terms from id ``size`` on. No older term's probe sequence has their slots."""
        self._slots *= self._slots & len(self._slots) - 1 <= size
        self._size = size

    def _rebuild_slots(self, capacity: int) -> None:
        self._slots = allocate_slots(capacity)
        interning.fill_slots(self._data, self._spans, self._size, self._slots, HASH_SEED)


def count_words(tokens: Tokens) -> dict[Term, int]:
    """Count the tokens of a text. Each distinct one is decoded once, and all in one piece."""
    words, counts = interning.count_distinct(tokens.data, tokens.spans, HASH_SEED)
    return dict(zip(words.tobytes().decode().split("\0"), counts.tolist(), strict=False))
