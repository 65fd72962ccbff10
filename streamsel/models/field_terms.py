"""Texts with the terms of their other fields, so that no term of a text is a Python object."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsel._numba.arrays import Array, Ints
from streamsel._numba.compilation import compile_kernel
from streamsel.text.analyzer import PreparedText
from streamsel.text.column import TextColumn
from streamsel.text.tokens import PADDING, Tokens, require_addressable


class TextWithFields(PreparedText):
    """An `Analyzer` tokenizes only the text, and `append_field_terms` adds the rest."""

    __slots__ = ("field_terms",)
    field_terms: list[bytes]


def append_field_terms(documents: Sequence[Any], tokens: Tokens) -> Tokens:
    """Return the ``tokens`` of ``documents`` of one type, each followed by those of its fields."""
    if isinstance(documents, TextColumn) or type(documents[0]) is not TextWithFields:
        return tokens
    groups = [document.field_terms for document in documents]
    terms = list(itertools.chain.from_iterable(groups))
    data = bytearray().join([tokens.data.data, *terms, PADDING])
    require_addressable(len(data))
    sizes = np.array([*map(len, groups), *map(len, terms)], np.int64)
    spans = np.empty((len(tokens.spans) + len(terms), 2), np.uint32)
    indptr = tokens.indptr.copy()
    _merge_spans(tokens.spans, len(tokens.data), sizes, spans, indptr)
    return Tokens(np.frombuffer(data, np.uint8), spans, indptr)


@compile_kernel
def _merge_spans(text_spans: Array, offset: int, sizes: Ints, spans: Array, indptr: Ints) -> None:
    """Write ``spans`` and update ``indptr``, for field terms that are contiguous from ``offset``.

    ``sizes`` has each document's number of field terms, and then each term's length.
    """
    n_documents, n_terms, start = len(indptr) - 1, 0, 0
    for document in range(n_documents):
        stop = indptr[document + 1]
        for token in range(start, stop):
            spans[token + n_terms, 0] = text_spans[token, 0]
            spans[token + n_terms, 1] = text_spans[token, 1]
        for _ in range(sizes[document]):
            spans[stop + n_terms, 0] = offset
            offset += sizes[n_documents + n_terms]
            spans[stop + n_terms, 1] = offset
            n_terms += 1
        indptr[document + 1], start = stop + n_terms, stop
