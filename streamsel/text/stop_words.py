"""Removal of stop words. A stop word of several tokens is removed where all occur in sequence."""

import numpy as np

from streamsel._numba.arrays import Array, Ints, as_index
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel.text.term_table import TermTable
from streamsel.text.tokens import Tokens


class StopWordFilter:
    """Takes the stop words as ``phrases``: one document of tokens for each."""

    def __init__(self, phrases: Tokens) -> None:
        self._table = TermTable()
        self._table.intern_tokens(phrases)
        self._ids, self._spans = self._table.find_ids(phrases), phrases.spans
        ranges = np.column_stack([phrases.indptr[:-1], phrases.indptr[1:]])
        ranges = ranges[ranges[:, 0] < ranges[:, 1]]
        first_ids = self._ids[ranges[:, 0]]
        # The phrases' token ranges by first term, and where each term's rows start.
        self._ranges = ranges[first_ids.argsort()]
        self._first_rows = np.sort(first_ids).searchsorted(np.arange(len(self._table) + 1))

    def remove_stop_words(self, words: Tokens) -> Tokens:
        """Return the other words. This overwrites the spans and the offsets of ``words``."""
        count = _remove_phrases(
            self._table.find_ids(words), words.spans, words.indptr,
            self._ids, self._spans, self._ranges, self._first_rows,
        )  # fmt: skip
        return Tokens(words.data, words.spans[:count], words.indptr)


@compile_inline
def _touches_previous(spans: Array, token: int) -> bool:
    return bool(spans[token, 0] == spans[token - 1, 1])


@compile_kernel
def _remove_phrases(
    ids: Ints, spans: Array, indptr: Ints,
    phrase_ids: Ints, phrase_spans: Array, ranges: Ints, first_rows: Ints,
) -> int:  # fmt: skip
    """Compact ``spans`` and update ``indptr``. Returns the number of remaining tokens."""
    n_kept = first = removed_until = 0
    for document in range(1, len(indptr)):
        stop = indptr[document]
        for token in range(first, stop):
            term = ids[as_index(token)]
            for row in range(first_rows[max(term, 0)], first_rows[term + 1]):  # None for -1.
                start, length = ranges[row, 0], ranges[row, 1] - ranges[row, 0]
                matched, limit = 1, min(length, stop - token)
                while (
                    matched < limit
                    and ids[token + matched] == phrase_ids[start + matched]
                    and _touches_previous(spans, token + matched)
                    == _touches_previous(phrase_spans, start + matched)
                ):
                    matched += 1
                if matched == length:
                    removed_until = max(removed_until, token + length)
            source, target = as_index(token), as_index(n_kept)
            spans[target, 0], spans[target, 1] = spans[source, 0], spans[source, 1]
            n_kept += token >= removed_until
        indptr[document], first = n_kept, stop
    return n_kept
