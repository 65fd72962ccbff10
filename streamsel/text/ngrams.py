"""The kernels that form word and character n-grams from words."""

import numpy as np

from streamsel._numba.arrays import Array, Ints, as_index, as_int64
from streamsel._numba.compilation import compile_inline, compile_kernel
from streamsel._numba.intrinsics import store_word
from streamsel.documents import Term
from streamsel.text import ascii_codes as codes
from streamsel.text.characters import (
    CONNECTOR,
    DIGIT,
    END_OF_TEXT,
    LETTER,
    PUNCTUATION,
    UNSPACED,
    decode_character,
    find_previous_character,
    get_character_kinds,
    read_character,
)
from streamsel.text.scanning import MAX_WORD_BYTES
from streamsel.text.tokens import MAX_BUFFER_BYTES, PADDING, Tokens, copy_span, get_span

#: Marks the sides on which a character n-gram's word may continue: ``ch…``, ``…hea…``, ``…ap``.
#: Normalization turns this character into periods, so no word contains it.
ELLIPSIS = "…"
#: Only this many tokens of a text give character n-grams, which bounds the memory per document.
MAX_CHAR_NGRAM_TOKENS = 10_000

_ELLIPSIS_CODE, _ELLIPSIS_BYTES = ord(ELLIPSIS), len(ELLIPSIS.encode())
_ELLIPSIS_WORD = int.from_bytes(ELLIPSIS.encode(), "little")
_WORD, _PUNCTUATION, _CHAR_NGRAM = range(3)


def is_char_ngram(term: Term) -> bool:
    return isinstance(term, str) and ELLIPSIS in (term[:1], term[-1:])


def flag_char_ngrams(tokens: Tokens) -> Array:
    """Return whether each token is a character n-gram."""
    return np.equal(_classify_terms(tokens.data, tokens.spans, get_character_kinds()), _CHAR_NGRAM)


def flag_words(tokens: Tokens) -> Array:
    """Return whether each token is no character n-gram, and has no punctuation at either end."""
    return np.equal(_classify_terms(tokens.data, tokens.spans, get_character_kinds()), _WORD)


@compile_kernel
def _classify_terms(data: Array, spans: Array, kinds: Array) -> Array:
    classes = np.zeros(len(spans), np.uint8)
    for token in range(len(spans)):
        start, length = get_span(spans, token)
        if not length or data[as_index(start)] == END_OF_TEXT:  # A term that is no string.
            continue
        first = decode_character(data, start)[0]
        last = decode_character(data, find_previous_character(data, start + length))[0]
        # Placeholders, c++ and c# are words.
        is_word_start = first == codes.LESS_THAN and length > 5
        is_word_end = last in (codes.GREATER_THAN, codes.PLUS, codes.HASH)
        if first == _ELLIPSIS_CODE or last == _ELLIPSIS_CODE:
            classes[token] = _CHAR_NGRAM
        elif (_is_punctuation(first, kinds) and not is_word_start) or (
            _is_punctuation(last, kinds) and not is_word_end
        ):
            classes[token] = _PUNCTUATION
    return classes


@compile_inline
def _is_punctuation(code: int, kinds: Array) -> bool:
    return bool(PUNCTUATION <= kinds[as_index(code)] <= CONNECTOR)


@compile_kernel
def form_ngrams(
    data: Array, words: Array, indptr: Ints, kinds: Array,
    max_words: int, min_chars: int, max_chars: int,
) -> tuple[Array, Array]:  # fmt: skip
    """Return the buffer and the spans of all terms, and update ``indptr`` to them.

    ``max_chars`` is 0 for no character n-grams.
    """
    byte_capacity, term_capacity = _compute_capacity(words, indptr, max_words, min_chars, max_chars)
    if byte_capacity > MAX_BUFFER_BYTES:
        raise ValueError("the n-grams of one batch exceed 4 GiB: pass fewer or shorter texts")
    out = np.empty(byte_capacity + len(PADDING), np.uint8)
    spans = np.empty((term_capacity, 2), np.uint32)
    offsets = np.empty(MAX_WORD_BYTES + 1, np.int64)
    size = n_terms = first = 0
    for document in range(1, len(indptr)):
        stop = indptr[document]
        for word in range(first, stop):
            is_pair = max_words == 1 and _starts_unspaced_run(data, words, word, stop, 2, kinds)
            last = min(word + max_words + is_pair, stop)
            size, n_terms = _write_word_ngrams(data, words, word, last, out, spans, size, n_terms)
        for word in range(first, min(first + MAX_CHAR_NGRAM_TOKENS * (max_chars > 0), stop)):
            start, length = get_span(words, word)
            kind = read_character(data, start, kinds)[0]
            if LETTER <= kind <= DIGIT and data[as_index(start)] != codes.LESS_THAN:
                size, n_terms = _write_char_ngrams(
                    data, start, length, min_chars, max_chars, offsets, out, spans, size, n_terms
                )
            elif _starts_unspaced_run(data, words, word, stop, 3, kinds):
                end = as_int64(words[word + 2, 1])
                size = _write_char_ngram(data, start, end, True, True, out, spans, size, n_terms)
                n_terms += 1
        indptr[document], first = n_terms, stop
    return out[: size + len(PADDING)], spans[:n_terms]


@compile_inline
def _compute_capacity(
    words: Array, indptr: Ints, max_words: int, min_chars: int, max_chars: int
) -> tuple[int, int]:
    """Return upper bounds on the bytes and the number of all terms."""
    word_bytes = char_bytes = 0  # Each with one more byte per word.
    for document in range(1, len(indptr)):
        for word in range(indptr[document - 1], indptr[document]):
            length = get_span(words, word)[1] + 1
            word_bytes += length
            char_bytes += length * (word - indptr[document - 1] < MAX_CHAR_NGRAM_TOKENS)
    n_bytes, n_terms = max(max_words, 2) * word_bytes, max(max_words, 2) * len(words)
    for n in range(min_chars, max_chars + (max_chars > 0)):
        # At most one n-gram starts at each byte, and each byte is in at most n n-grams.
        n_bytes += (n + 2 * _ELLIPSIS_BYTES) * char_bytes
        n_terms += char_bytes
    return n_bytes, n_terms


@compile_inline
def _starts_unspaced_run(
    data: Array, words: Array, first: int, stop: int, count: int, kinds: Array
) -> bool:
    """Return whether ``count`` tokens are adjacent characters of a script without spaces."""
    for word in range(first, first + count):
        if word == stop or read_character(data, get_span(words, word)[0], kinds)[0] != UNSPACED:
            return False
        if word > first and words[word, 0] != words[word - 1, 1]:
            return False
    return True


@compile_inline
def _write_word_ngrams(
    data: Array, words: Array, first: int, stop: int,
    out: Array, spans: Array, size: int, n_terms: int,
) -> tuple[int, int]:  # fmt: skip
    """Write the n-grams that start at ``first``, with a space where the text has a gap."""
    term_start = size  # They share their bytes.
    for word in range(first, stop):
        if word > first and words[as_index(word), 0] != words[as_index(word - 1), 1]:
            out[as_index(size)] = codes.SPACE
            size += 1
        start, length = get_span(words, word)
        copy_span(data, start, length, out, size)
        size += length
        spans[as_index(n_terms), 0], spans[as_index(n_terms), 1] = term_start, size
        n_terms += 1
    return size, n_terms


@compile_inline
def _write_char_ngrams(
    data: Array, start: int, length: int, min_chars: int, max_chars: int, offsets: Ints,
    out: Array, spans: Array, size: int, n_terms: int,
) -> tuple[int, int]:  # fmt: skip
    """Write the n-grams of a word, in which each of its two boundaries counts as a character."""
    n_chars = 0
    for position in range(start, start + min(length, MAX_WORD_BYTES)):
        offsets[as_index(n_chars)] = position
        n_chars += data[as_index(position)] & 0xC0 != 0x80
    offsets[as_index(n_chars)] = start + length
    # With both boundaries, an n-gram would equal the word. With only a boundary, it would be empty.
    for n in range(min_chars, min(max_chars, n_chars + 1) + 1):
        for first in range(-(n > 1), n_chars - n + 1 + (n > 1)):
            low, high = offsets[as_index(max(first, 0))], offsets[as_index(min(first + n, n_chars))]
            size = _write_char_ngram(
                data, low, high, first >= 0, first + n <= n_chars, out, spans, size, n_terms
            )
            n_terms += 1
    return size, n_terms


@compile_inline
def _write_char_ngram(
    data: Array, start: int, end: int, is_open_left: bool, is_open_right: bool,
    out: Array, spans: Array, size: int, term: int,
) -> int:  # fmt: skip
    spans[as_index(term), 0] = size
    store_word(out, size, _ELLIPSIS_WORD)
    size += _ELLIPSIS_BYTES * is_open_left
    copy_span(data, start, end - start, out, size)
    size += end - start
    store_word(out, size, _ELLIPSIS_WORD)
    size += _ELLIPSIS_BYTES * is_open_right
    spans[as_index(term), 1] = size
    return size
