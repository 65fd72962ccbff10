"""Tells card, phone and identity numbers from dates, prices, scores and versions."""

import unicodedata

import numpy as np

from streamsel._numba.arrays import Array, as_index, as_int64
from streamsel._numba.compilation import compile_helper, compile_inline
from streamsel.text import ascii_codes as codes
from streamsel.text.characters import decode_character

#: The shortest match: a local phone number or an IPv4 address.
MIN_DIGITS = 7
_MIN_INTERNATIONAL_DIGITS = 8
_MIN_NATIONAL_DIGITS = 9
#: A group of this many digits is a complete number, which the scanner masks by itself.
_COMPLETE_DIGITS = 10
#: The longest IBAN. A longer sequence with only spaces in it is a list, unless it is uniform.
_MAX_DIGITS = 34
_MAX_SEPARATOR_LENGTH = 3
_MINUS_SIGN = 0x2212

_SPACE, _DASH, _DOT, _SLASH, _PARENTHESIS = (1 << bit for bit in range(5))
# The last entry stands for all higher code points.
_DIGIT_VALUES = np.array([unicodedata.decimal(chr(code), -1) for code in range(0x2000)], np.int8)


@compile_helper
def _read_group(data: Array, position: int) -> tuple[int, int, int]:
    """Return the number of digits at ``position``, their value (at most 10**9), and their end."""
    length = value = 0
    while True:
        code, after = decode_character(data, position)
        digit = as_int64(_DIGIT_VALUES[as_index(min(code, len(_DIGIT_VALUES) - 1))])
        if digit < 0:
            return length, value, position
        length, value, position = length + 1, min(10 * value + digit, 10**9), after


@compile_inline
def _get_separator_flag(code: int) -> int:
    if code == codes.HYPHEN or 0x2010 <= code <= 0x2015 or code == _MINUS_SIGN:
        return _DASH
    if code == codes.LEFT_PARENTHESIS or code == codes.RIGHT_PARENTHESIS:
        return _PARENTHESIS
    return (
        _SPACE * (code == codes.SPACE)
        | _DOT * (code == codes.PERIOD)
        | _SLASH * (code == codes.SLASH)
    )


@compile_inline
def _read_separator(data: Array, position: int) -> tuple[int, int]:
    """Return the flags and the end of the separator at ``position``, or 0 if it is none."""
    flags = previous = 0
    for _ in range(_MAX_SEPARATOR_LENGTH):
        code, after = decode_character(data, position)
        flag = _get_separator_flag(code)
        if not flag or flag == previous:
            break
        flags, previous, position = flags | flag, flag, after
    is_sentence_end = flags & _DOT and flags & _SPACE
    return 0 if is_sentence_end else flags, position


@compile_inline
def _is_year(value: int) -> bool:
    return 1700 <= value < 2100


@compile_helper
def _find_ordinary_end(data: Array, start: int) -> int:
    """Return the end of the date, decimal number or price at ``start``, or 0."""
    first_length, first, first_end = _read_group(data, start)
    separator = as_int64(data[as_index(first_end)])
    if separator not in (codes.COMMA, codes.HYPHEN, codes.PERIOD, codes.SLASH):
        return 0
    second_length, second, end = _read_group(data, first_end + 1)
    if not second_length:
        return 0
    if separator == codes.COMMA:
        if first_length > 3 or second_length != 3:
            return 0
        while data[as_index(end)] in (codes.COMMA, codes.PERIOD) and _read_group(data, end + 1)[0]:
            end = _read_group(data, end + 1)[2]
        return end
    third_length, third, third_end = _read_group(data, end + 1)
    if data[as_index(end)] != separator or not third_length:
        return end if separator == codes.PERIOD else 0
    if second_length > 2 or not 1 <= second <= 31:
        return 0
    if (_is_year(first) and third_length <= 2) or (first_length <= 2 and _is_year(third)):
        return third_end
    has_more = _get_separator_flag(as_int64(data[as_index(third_end)])) & (_DASH | _DOT | _SLASH)
    is_last = not (has_more and _read_group(data, third_end + 1)[0])
    return third_end if first_length <= 2 and third_length == 2 and is_last else 0


@compile_helper
def match_digit_groups(data: Array, start: int) -> tuple[int, bool]:
    """Return the end of the digit groups at ``start``, and whether they are to be masked."""
    first_length, first_value, end = _read_group(data, start)
    ordinary_end = _find_ordinary_end(data, start)
    if ordinary_end:
        return ordinary_end, False
    if first_length >= _COMPLETE_DIGITS:
        return end, False
    has_leading_zero = first_length > 1 and first_value < 10 ** (first_length - 1)
    is_international = start > 0 and data[start - 1] == codes.PLUS and not has_leading_zero
    allows_slash = has_leading_zero or is_international

    digits = groups = separators = largest = last_length = 0
    has_irregular_group = has_single_digit = False
    is_uniform = True
    length, value = first_length, first_value
    while True:
        digits, groups, last_length = digits + length, groups + 1, length
        largest = max(largest, value)
        has_irregular_group |= _is_irregular(length, value)
        has_single_digit |= length == 1 and groups > 1
        is_uniform &= length == first_length
        flags, position = _read_separator(data, end)
        length, value, group_end = _read_group(data, position)
        if not flags or not length or (flags & _SLASH and not allows_slash):
            break
        is_new_field = flags & _SPACE and not (flags & _PARENTHESIS or is_international)
        if is_new_field and (
            separators == _DOT or length >= _COMPLETE_DIGITS or _find_ordinary_end(data, position)
        ):
            break
        separators, end = separators | flags, group_end

    if groups == 1 or digits < MIN_DIGITS:
        return end, False
    if separators == _DOT and groups == 4 and largest < 256:  # An IPv4 address.
        return end, True
    if is_international:
        return end, digits >= _MIN_INTERNATIONAL_DIGITS
    if digits < _MIN_NATIONAL_DIGITS:  # A local phone number, such as 555-0123.
        return end, groups == 2 and last_length == 4 and _is_irregular(first_length, first_value)
    is_version = separators == _DOT and has_single_digit
    is_list = separators == _SPACE and digits > _MAX_DIGITS and not is_uniform
    is_phone_shaped = groups > 2 and first_length <= 3 and last_length == 4 and separators != _SPACE
    is_match = has_leading_zero or has_irregular_group or is_phone_shaped
    return end, is_match and not (is_version or is_list)


@compile_inline
def _is_irregular(length: int, value: int) -> bool:
    """Return whether a group is none of a score, a year and a round quantity."""
    return length > 2 and value % 50 != 0 and not _is_year(value)
