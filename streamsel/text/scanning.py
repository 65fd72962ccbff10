"""The kernel that splits UTF-8 text into words, by UAX #29 as tailored in docs/tokens.md."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from streamsel._numba.arrays import Array, Ints, as_index
from streamsel._numba.compilation import compile_helper, compile_inline, compile_kernel
from streamsel._numba.intrinsics import (
    count_leading_zeros,
    count_ones,
    count_trailing_zeros,
    match_byte_range,
)
from streamsel.documents import MAX_CHARACTERS
from streamsel.text import ascii_codes as codes
from streamsel.text.characters import (
    APOSTROPHE,
    CONNECTOR,
    DIGIT,
    END_OF_TEXT,
    FLAG,
    JOINER,
    KEYCAP,
    LETTER,
    LONG,
    MARK,
    MASKED,
    MID_LETTER,
    MID_NUMBER,
    MODIFIER,
    NUMBER,
    PLACEHOLDERS,
    PUNCTUATION,
    SEPARATOR,
    SYMBOL,
    UNSPACED,
    decode_character,
    get_character_kinds,
    read_character,
)
from streamsel.text.column import TextColumn
from streamsel.text.masking import mask_personal_data
from streamsel.text.normalization import normalize_utf8
from streamsel.text.tokens import PADDING, require_addressable

MAX_WORD_BYTES = 128
MAX_WORD_DIGITS = 6
#: The limit for digits that punctuation joins into one number, such as 1,234,567.89.
MAX_JOINED_DIGITS = 12

_TEXT_TERMINATOR = bytearray([END_OF_TEXT])
# The placeholder terms follow the texts in the buffer, apart so that they do not look adjacent.
_TAIL = " ".join(PLACEHOLDERS).encode() + PADDING
_PLACEHOLDER_SPANS = np.array(
    [(start := _TAIL.index(term.encode()), start + len(term)) for term in PLACEHOLDERS]
) - len(_TAIL)
# By code point, up to the end of Latin Extended-A: whether French or Italian elides before it.
STARTS_AFTER_ELISION = np.array(
    [unicodedata.normalize("NFD", chr(code))[0] in "aeiouyhæœ" for code in range(0x180)]
)
_HEBREW_LEAD_BYTE = 0xD7
_EDGE_GROUP_SIZE = 14


def encode_texts(texts: Sequence[str]) -> bytearray:
    """Return the buffer that the kernels read: normalized texts, each with a terminator."""
    if isinstance(texts, TextColumn):
        joined, is_ascii = texts.join_texts(_TAIL)
        joined = joined if is_ascii else normalize_utf8(joined)
    elif all(map(str.isascii, texts)):
        joined = bytearray(chr(END_OF_TEXT).join([*texts, _TAIL.decode()]), "latin-1")
    else:
        try:
            encoded = list(map(str.encode, texts))
        except UnicodeEncodeError:
            encoded = [str.encode(text, errors="replace") for text in texts]
        joined = normalize_utf8(_TEXT_TERMINATOR.join([*encoded, _TAIL]))
    require_addressable(len(joined))
    return joined


def encode_text(text: str) -> bytearray:
    """Return `encode_texts` of one text, with less overhead."""
    if len(text) > MAX_CHARACTERS:  # Only such a text can exceed the range of a span.
        return encode_texts([text])
    if str.isascii(text):
        return _TEXT_TERMINATOR.join((str.encode(text), _TAIL))
    return normalize_utf8(_TEXT_TERMINATOR.join((str.encode(text, errors="replace"), _TAIL)))


def mask_text(text: str) -> str:
    """Return the normalized text, with the noncharacters of `PLACEHOLDERS` for personal data."""
    encoded = encode_text(text)
    mask_personal_data(np.frombuffer(encoded, np.uint8), get_character_kinds())
    return encoded[: -len(_TAIL) - 1].lower().decode()


@compile_inline
def _find_cluster_end(data: Array, end: int, kind: int, kinds: Array) -> int:
    """Extend a character over its marks and, for an emoji, over its whole sequence."""
    while True:
        next_kind, after = read_character(data, end, kinds)
        if next_kind == JOINER and kind == SYMBOL:
            next_kind, after = read_character(data, after, kinds)
            if next_kind != SYMBOL:
                return end
        elif next_kind == FLAG and kind == FLAG:
            kind = SYMBOL
        elif not MARK <= next_kind <= (MODIFIER if kind == SYMBOL else KEYCAP):
            return end
        end = after


@compile_inline
def _scan_ascii_block(data: Array, position: int) -> tuple[int, int]:
    """Classify 64 bytes at once, from the start of a word or from a separator.

    Returns the length of the longest prefix that has only plain ASCII words and ends in a
    separator or a terminator, and a bit for each offset in it at which a word starts or ends. The
    length is negative if a word in the prefix may have more than `MAX_WORD_DIGITS` digits.
    """
    digits = match_byte_range(data, position, 48, 57)
    in_word = match_byte_range(data, position, 97, 122) | digits
    non_ascii = match_byte_range(data, position, 0x80, 0xFF)
    # Punctuation that may continue a word: # ' + _ after any character, and , . ; between digits.
    suffixes = match_byte_range(data, position, 35, 39) | match_byte_range(data, position, 43, 43)
    suffixes |= match_byte_range(data, position, 95, 95)
    infixes = match_byte_range(data, position, 44, 59) & ~digits & digits << 1
    infixes &= (digits | non_ascii) >> 1 | -1 << 63
    other = non_ascii | match_byte_range(data, position, 36, 36) | suffixes & in_word << 1 | infixes
    terminator = other & -other & match_byte_range(data, position, 0xFF, 0xFF)
    length = 64 - count_leading_zeros(~in_word & ~other & (other - 1) | terminator)
    prefix_mask = ~(-2 << length - 1) if length else 0
    has_number = count_ones(digits & prefix_mask) > MAX_WORD_DIGITS
    if has_number:  # Count only the digits in words of at least 7 characters.
        starts = in_word & in_word >> 1
        starts &= starts >> 2
        starts &= starts >> 3
        long_words = starts | starts << 3 | starts << 1 | starts << 2
        has_number = (
            count_ones(digits & prefix_mask & (long_words | long_words << 3)) > MAX_WORD_DIGITS
        )
    return -length if has_number else length, (in_word ^ in_word << 1) & prefix_mask


@compile_inline
def _append_edges(edges: Array, n_edges: int, position: int, bits: int) -> int:
    """Append ``position`` plus the index of each set bit, and return the new number of edges."""
    stop = n_edges + count_ones(bits)
    while n_edges < stop:
        # Fixed groups write a few entries past ``stop``, but their number is predictable.
        for index in range(_EDGE_GROUP_SIZE):
            edges[as_index(n_edges + index)] = position + count_trailing_zeros(bits)
            bits &= bits - 1
        n_edges += _EDGE_GROUP_SIZE
    return stop


@compile_inline
def _is_word_character(data: Array, position: int, kinds: Array) -> bool:
    return LETTER <= read_character(data, position, kinds)[0] <= DIGIT


@compile_helper
def _skip_joining_punctuation(data: Array, position: int, previous_kind: int, kinds: Array) -> int:
    """Return the position after punctuation that is inside a word, or else ``position``."""
    kind, after = read_character(data, position, kinds)
    next_kind, next_end = read_character(data, after, kinds)
    while kind == next_kind == CONNECTOR:
        after = next_end
        next_kind, next_end = read_character(data, after, kinds)
    if kind == CONNECTOR:
        is_inside = LETTER <= next_kind <= DIGIT
    elif previous_kind == DIGIT:
        is_inside = next_kind == DIGIT and MID_NUMBER <= kind <= APOSTROPHE
    elif kind == APOSTROPHE:
        code = decode_character(data, after)[0]
        is_elision = code < len(STARTS_AFTER_ELISION) and STARTS_AFTER_ELISION[code]
        is_possessive = code == codes.LOWER_S and not _is_word_character(data, next_end, kinds)
        is_inside = next_kind == LETTER and not (is_elision or is_possessive)
    else:
        is_hebrew_acronym = data[as_index(position)] == codes.QUOTE and (
            data[position - 2] == data[as_index(after)] == _HEBREW_LEAD_BYTE
        )
        is_inside = next_kind == LETTER and (kind == MID_LETTER or is_hebrew_acronym)
    is_keycap = read_character(data, next_end, kinds)[0] == KEYCAP
    return after if is_inside and not (is_keycap and _has_keycap_base(data, next_end)) else position


@compile_inline
def _find_word_end(data: Array, start: int, kinds: Array) -> tuple[int, bool]:
    """Return where the word at ``start`` ends, and whether it has too many digits."""
    end, last_kind = start, SEPARATOR
    part_digits = all_digits = 0
    is_number = False
    while True:
        kind, after = read_character(data, end, kinds)
        if LETTER <= kind <= MARK:
            part_digits, all_digits = part_digits + (kind == DIGIT), all_digits + (kind == DIGIT)
            end, last_kind = after, kind
            continue
        is_number |= part_digits > MAX_WORD_DIGITS or all_digits > MAX_JOINED_DIGITS
        if not PUNCTUATION <= kind <= CONNECTOR:
            return end, is_number
        after = _skip_joining_punctuation(data, end, last_kind, kinds)
        if after == end:
            return end + (last_kind == LETTER) * _measure_suffix(data, start, end, kinds), is_number
        end, part_digits = after, 0


@compile_helper
def _measure_suffix(data: Array, start: int, end: int, kinds: Array) -> int:
    """Return the length of the ++ of c++ or the # of c# at ``end``, or 0."""
    first, second = data[as_index(end)], data[as_index(end + 1)]
    length = 2 * (first == second == codes.PLUS) + (first == codes.HASH and end - start == 1)
    next_kind = read_character(data, end + length, kinds)[0]
    continues = next_kind in (LETTER, KEYCAP) or data[as_index(end + length)] == first
    return 0 if continues else length


@compile_inline
def _has_keycap_base(data: Array, position: int) -> bool:
    base = data[position - 1]
    return position > 0 and (
        codes.ZERO <= base <= codes.NINE or base == codes.HASH or base == codes.ASTERISK
    )


@compile_kernel
def find_spans(
    data: Array, kinds: Array, emit_pairs: bool, emit_punctuation: bool, indptr: Ints
) -> Array:
    """Convert ASCII to lower case, return each token's span, and fill in ``indptr``.

    ``emit_pairs`` adds the pairs of adjacent characters in scripts without spaces.
    """
    size, is_split = len(data), kinds[codes.SPACE] != SEPARATOR
    edges = np.empty(2 * size, np.uint32)  # Each token consumes a byte, and each pair two more.
    for position in range(size):
        data[position] += 32 * (np.uint8(data[position] - 65) < 26)

    position = document = n_edges = indptr[0] = 0
    previous_start = previous_end = -1
    scalar_until = size if is_split or emit_punctuation else 0
    last_token_kind = CONNECTOR if emit_punctuation else FLAG
    while document < len(indptr) - 1:
        if data[as_index(position)] < 0x80 and position >= scalar_until:
            length, bits = _scan_ascii_block(data, position)
            if length > 0:
                n_edges = _append_edges(edges, n_edges, position, bits)
                position += length
                indptr[as_index(document + 1)] = n_edges // 2
                document += data[as_index(position - 1)] == END_OF_TEXT
                continue
            scalar_until = position - length

        start = position
        kind, position = read_character(data, start, kinds)
        end = position
        if LETTER <= kind <= DIGIT:
            position, is_number = _find_word_end(data, start, kinds)
            end, kind = position, NUMBER if is_number else kind
            if read_character(data, end, kinds)[0] == KEYCAP and _has_keycap_base(data, end):
                end -= 1  # The digit belongs to the emoji, which is the next token.
                if end == start:
                    continue
        elif UNSPACED <= kind <= last_token_kind:
            position = end = _find_cluster_end(data, position, kind, kinds)
        elif kind == KEYCAP and _has_keycap_base(data, start):
            start -= 1
        elif kind < MASKED:
            if data[as_index(start)] == END_OF_TEXT:
                document += 1
                indptr[document] = n_edges // 2
            continue
        if end - start > MAX_WORD_BYTES and kind < MASKED:
            kind = LONG
        if kind >= MASKED:
            start = size + _PLACEHOLDER_SPANS[kind - MASKED, 0]
            end = size + _PLACEHOLDER_SPANS[kind - MASKED, 1]
        edges[as_index(n_edges)], edges[as_index(n_edges + 1)] = start, end
        n_edges += 2
        if kind == UNSPACED and emit_pairs:
            edges[as_index(n_edges)], edges[as_index(n_edges + 1)] = previous_start, end
            n_edges += 2 * (previous_end == start)
            previous_start, previous_end = start, end
    return edges[:n_edges].reshape(-1, 2)
