"""The kernel that replaces personal data in normalized UTF-8 text with placeholders.

It runs before the text is split, so no word or n-gram contains a part of a masked value.
"""

import string
from collections.abc import Iterable

import numpy as np

from streamsel._numba.arrays import Array, as_index, as_int64
from streamsel._numba.compilation import compile_helper, compile_inline, compile_kernel
from streamsel._numba.intrinsics import count_ones, count_trailing_zeros, match_byte_range
from streamsel.text import ascii_codes as codes
from streamsel.text.characters import (
    DIGIT,
    EMAIL,
    LETTER,
    MARK,
    MASKED,
    NUMBER,
    PLACEHOLDERS,
    SEPARATOR,
    TOKEN,
    UNSPACED,
    find_previous_character,
    read_character,
)
from streamsel.text.digit_groups import MIN_DIGITS, match_digit_groups
from streamsel.text.tokens import PADDING

MIN_TOKEN_LENGTH = 16
_MAX_UNSPACED_NAME_BYTES = 12

# The rounded weights of a logistic regression of random keys against compound words, identifiers
# and URL paths. A switch is one from lower to upper case, or between a letter and a digit.
_CHARACTER_SCORES = {"tnrs": -4, "e0123456789": -3, "bcdfghklmpvwy": -1, "jqxz": 2}
_SWITCH_SCORE, _CONSONANT_PAIR_SCORE, _CAPITALIZED_WORD_SCORE = 8, 4, -8
_MIN_RANDOM_SCORE = 16
_BASE32_SCORE = 8  # For only capitals and digits, which have fewer switches than other keys.

_MARKERS = np.array([list(marker.encode()) for marker in PLACEHOLDERS.values()], np.uint8)

_LOWER, _UPPER, _DIGIT, _CONSONANT, _HEX, _HYPHEN, _SLASH, _IN_ADDRESS = (
    1 << bit for bit in range(8)
)
_ALPHANUMERIC = _LOWER | _UPPER | _DIGIT
_ASCII_CLASSES = {
    _LOWER: string.ascii_lowercase,
    _UPPER: string.ascii_uppercase,
    _DIGIT: string.digits,
    _CONSONANT: "bcdfghjklmnpqrstvwxzBCDFGHJKLMNPQRSTVWXZ",
    _HEX: string.hexdigits,
    _HYPHEN: "-_",
    _SLASH: "/+",
    _IN_ADDRESS: "._%+-'",
}


def _build_byte_table(rows: Iterable[tuple[int, str]]) -> Array:
    """Return, for each byte, the sum of the values of the rows that have its character."""
    table = np.zeros(256, np.int64)
    for value, characters in rows:
        table[list(characters.encode())] += value
    return table


_BYTE_FLAGS = _build_byte_table(_ASCII_CLASSES.items())
_BYTE_SCORES = _build_byte_table((score, s + s.upper()) for s, score in _CHARACTER_SCORES.items())


@compile_kernel
def mask_personal_data(data: Array, kinds: Array) -> None:
    """Overwrite e-mail addresses, random tokens and grouped digits, in this order of priority."""
    if kinds[codes.SPACE] != SEPARATOR:
        return  # This is the output of a split function, whose input was masked.
    size = len(data) - len(PADDING)
    _mask_addresses(data, size, kinds)
    _mask_random_tokens(data, size)

    position = 0
    for block in range(0, size, 32):
        bits = _flag_digits(data, block)
        # A match that starts in the first half of the block has that many digits within the block.
        bits = bits & 0xFFFFFFFF if count_ones(bits) >= MIN_DIGITS else 0
        while bits:
            start, bits = block + count_trailing_zeros(bits), bits & bits - 1
            if start < position or read_character(data, start, kinds)[0] != DIGIT:
                continue
            # The digits, separators and non-ASCII bytes from here on bound the match.
            run = match_byte_range(data, start, 40, 57) | match_byte_range(data, start, 32, 32)
            run |= match_byte_range(data, start, 0x80, 0xFE)
            if count_ones(_flag_digits(data, start) & run & ~(run + 1)) < MIN_DIGITS:
                position = start + count_trailing_zeros(~match_byte_range(data, start, 44, 57))
                continue
            position, is_match = match_digit_groups(data, start)
            if is_match:
                start -= start > 0 and data[start - 1] in (codes.PLUS, codes.LEFT_PARENTHESIS)
                _write_placeholder(data, start, position, NUMBER)


@compile_inline
def _flag_digits(data: Array, block: int) -> int:
    """Flag ASCII digits, and the first bytes of those of Arabic and South Asian scripts."""
    return match_byte_range(data, block, 48, 57) | match_byte_range(data, block, 0xD9, 0xE1)


@compile_helper
def _write_placeholder(data: Array, start: int, end: int, kind: int) -> None:
    for offset in range(end - start):
        data[as_index(start + offset)] = (
            _MARKERS[kind - MASKED, offset] if offset < 3 else codes.SPACE
        )


@compile_inline
def _get_flags(data: Array, position: int) -> int:
    return as_int64(_BYTE_FLAGS[data[as_index(position)]])


@compile_inline
def _mask_addresses(data: Array, size: int, kinds: Array) -> None:
    for block in range(0, size, 64):
        bits = match_byte_range(data, block, 64, 64)  # @
        while bits:
            position, bits = block + count_trailing_zeros(bits), bits & bits - 1
            start = _find_address_start(data, position, kinds)
            end = _find_domain_end(data, position + 1, kinds)
            if start < position < end:
                _write_placeholder(data, start, end, EMAIL)


@compile_helper
def _find_address_start(data: Array, at_sign: int, kinds: Array) -> int:
    start = position = at_sign
    is_unspaced = True  # In a script without spaces, only the length delimits a name.
    while position > 0:
        position = find_previous_character(data, position)
        kind, _ = read_character(data, position, kinds)
        is_unspaced &= kind == UNSPACED and at_sign - position <= _MAX_UNSPACED_NAME_BYTES
        if LETTER <= kind <= MARK or is_unspaced:
            start = position
        elif not _get_flags(data, position) & _IN_ADDRESS:
            break
    return start


@compile_helper
def _find_domain_end(data: Array, position: int, kinds: Array) -> int:
    """Return the end of the last label after a dot that starts with two letters, or 0."""
    end = label_count = 0
    while True:
        first_kind, after = read_character(data, position, kinds)
        if not LETTER <= first_kind <= DIGIT:
            return end
        second_kind, _ = read_character(data, after, kinds)
        kind = first_kind
        while LETTER <= kind <= MARK or data[as_index(position)] == codes.HYPHEN:
            position = after
            kind, after = read_character(data, position, kinds)
        if label_count and first_kind == LETTER and second_kind in (LETTER, MARK):
            end = position
        if data[as_index(position)] != codes.PERIOD:
            return end
        position, label_count = after, label_count + 1


@compile_inline
def _mask_random_tokens(data: Array, size: int) -> None:
    step = 64 - MIN_TOKEN_LENGTH + 1
    end = 0
    for block in range(0, size, step):
        # Letters, digits, + - / _ and a few more bytes, which `_find_run_end` rejects.
        bits = match_byte_range(data, block, 47, 122) | match_byte_range(data, block, 43, 45)
        bits &= bits >> 1
        bits &= bits >> 2
        bits &= bits >> 4
        bits &= bits >> 8 & (1 << step) - 1  # Now each bit is the start of 16 such bytes.
        while bits:
            start, bits = block + count_trailing_zeros(bits), bits & bits - 1
            if start >= end:
                end = _find_run_end(data, start, _ALPHANUMERIC | _HYPHEN | _SLASH)
                if end - start >= MIN_TOKEN_LENGTH:
                    _mask_random_parts(data, start, end)


@compile_inline
def _find_run_end(data: Array, position: int, flags: int) -> int:
    while _get_flags(data, position) & flags:
        position += 1
    return position


@compile_helper
def _mask_random_parts(data: Array, start: int, end: int) -> None:
    """Mask Base64 as a whole, and else the parts between slashes, as in a URL."""
    first, last = end, start  # The range without leading and trailing lower-case words.
    position = start
    while position < end:
        part_end = _find_run_end(data, position, _ALPHANUMERIC | _HYPHEN)
        is_lower_case = _find_run_end(data, position, _LOWER | _HYPHEN) == part_end
        if not is_lower_case or 0 < part_end - position < 3:
            first, last = min(first, position), part_end
        position = part_end + 1
    if _is_random(data, first, last):
        _write_placeholder(data, first, last, TOKEN)
    while start < end:
        part_end = _find_run_end(data, start, _ALPHANUMERIC | _HYPHEN)
        # A prefix such as sk_live_ is masked with its key, but must not dilute the key's score.
        is_random, position = _is_random(data, start, part_end), start
        while position < part_end and not is_random:
            word_end = _find_run_end(data, position, _ALPHANUMERIC)
            is_random, position = _is_random(data, position, word_end), word_end + 1
        if is_random:
            _write_placeholder(data, start, part_end, TOKEN)
        start = part_end + 1


@compile_helper
def _is_random(data: Array, start: int, end: int) -> bool:
    """Return whether a range is hexadecimal, or scores as more like a key than like words."""
    if end - start < MIN_TOKEN_LENGTH:
        return False
    length = score = any_flags = previous = 0
    is_hexadecimal = True
    for position in range(start, end):
        flags = _get_flags(data, position)
        if flags & _ALPHANUMERIC:
            length, any_flags = length + 1, any_flags | flags
            is_hexadecimal &= flags & _HEX != 0
            if not previous or data[as_index(position)] != data[as_index(position - 1)]:
                score += _BYTE_SCORES[data[as_index(position)]] + _score_pair(previous, flags)
            if flags & _UPPER:
                next_flags = _get_flags(data, position + 1) & _get_flags(data, position + 2)
                score += _CAPITALIZED_WORD_SCORE * (next_flags & _LOWER != 0)
        previous = flags
    if length < MIN_TOKEN_LENGTH or not any_flags & (_LOWER | _UPPER):
        return False
    is_base32 = any_flags & _ALPHANUMERIC == _UPPER | _DIGIT and length == end - start
    score += _BASE32_SCORE * is_base32
    return (is_hexadecimal and any_flags & _DIGIT != 0) or score >= _MIN_RANDOM_SCORE


@compile_inline
def _score_pair(previous: int, flags: int) -> int:
    is_switch = (previous & _LOWER != 0 and flags & _UPPER != 0) or (
        previous & _ALPHANUMERIC != 0 and (previous ^ flags) & _DIGIT != 0
    )
    return _SWITCH_SCORE * is_switch + _CONSONANT_PAIR_SCORE * (previous & flags & _CONSONANT != 0)
