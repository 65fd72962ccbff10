"""Kernels from one text to its terms or ids in one call, to minimize call overhead."""

import numpy as np

from streamsel._numba.arrays import Array, Ints
from streamsel._numba.compilation import compile_kernel
from streamsel.text.interning import count_matches
from streamsel.text.masking import mask_personal_data
from streamsel.text.ngrams import form_ngrams
from streamsel.text.scanning import find_spans


@compile_kernel
def tokenize_words(text: bytearray, kinds: Array, punctuation: bool) -> tuple[Array, Array, Ints]:
    data, indptr = np.frombuffer(text, np.uint8), np.empty(2, np.int64)
    mask_personal_data(data, kinds)
    # A literal True would compile a second version of find_spans.
    spans = find_spans(data, kinds, np.bool_(True), punctuation, indptr)  # type: ignore[arg-type]
    return data, spans, indptr


@compile_kernel
def tokenize_ngrams(
    text: bytearray, kinds: Array, punctuation: bool, max_words: int, min_chars: int, max_chars: int
) -> tuple[Array, Array, Ints]:
    data, indptr = np.frombuffer(text, np.uint8), np.empty(2, np.int64)
    mask_personal_data(data, kinds)
    words = find_spans(data, kinds, np.bool_(False), punctuation, indptr)  # type: ignore[arg-type]
    data, spans = form_ngrams(data, words, indptr, kinds, max_words, min_chars, max_chars)
    return data, spans, indptr


@compile_kernel
def match_words(
    text: bytearray, kinds: Array, punctuation: bool,
    term_data: Array, term_spans: Array, slots: Array, seed: int,
) -> Ints:  # fmt: skip
    data, spans, _ = tokenize_words(text, kinds, punctuation)
    return count_matches(data, spans, term_data, term_spans, slots, seed)


@compile_kernel
def match_ngrams(
    text: bytearray, kinds: Array, punctuation: bool,
    max_words: int, min_chars: int, max_chars: int,
    term_data: Array, term_spans: Array, slots: Array, seed: int,
) -> Ints:  # fmt: skip
    data, spans, _ = tokenize_ngrams(text, kinds, punctuation, max_words, min_chars, max_chars)
    return count_matches(data, spans, term_data, term_spans, slots, seed)
