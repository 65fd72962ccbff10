"""Finds texts that are still encoded: in Base64, with escapes, or in the wrong character set."""

import re
from collections.abc import Sequence

import numpy as np

from streamsel._numba.arrays import Array, Ints, as_index
from streamsel._numba.compilation import compile_kernel
from streamsel.text.column import TextColumn

_INSPECTED_CHARACTERS, _MIN_BASE64_LENGTH, _MIN_ESCAPES = 120, 16, 2
_BASE64 = re.compile(
    rf"(?:b'|data:[\w/;+-]+,)?[A-Za-z0-9+/=_-]{{{_MIN_BASE64_LENGTH},}}'?(?:\r?\n|\Z)"
)
_ESCAPE_STARTS = "%\\&\ufffd" + "".join(map(chr, [*range(0xC2, 0xF1), *range(1, 9)]))
# Percent and backslash escapes, character references, UTF-8 read as Latin-1 or Windows-1252,
# replacement characters and control characters. The leading set makes the search fast.
_ESCAPE = re.compile(
    f"[{re.escape(_ESCAPE_STARTS)}]"
    r"(?:(?<=%)[0-9A-F]{2}|(?<=\\)[ux][0-9a-fA-F]{2}|(?<=&)#\w+;"
    r"|(?<=[\xc2-\xf0])[\x80-\xbf\u0152-\u0192\u02c6\u02dc\u2013-\u2122]|(?<=[\ufffd\x01-\x08]))"
)
_IS_ESCAPE_BYTE = np.isin(np.arange(256), [each.encode()[0] for each in _ESCAPE_STARTS])


def flag_encoded(texts: Sequence[str], rows: range) -> Array | list[bool]:
    """Return whether each of the texts at ``rows`` starts with encoded text."""
    if not isinstance(texts, TextColumn):
        return [_is_encoded(texts[row]) for row in rows]
    data, offsets = texts.get_buffers()
    starts, stops = offsets[:-1][rows.start :: rows.step], offsets[1:][rows.start :: rows.step]
    flags = np.empty(len(starts), np.bool_)
    _flag_candidates(data, starts.copy(), stops.copy(), flags)
    for index in np.flatnonzero(flags).tolist():
        flags[index] = _is_encoded(data[starts[index] : stops[index]].tobytes().decode())
    return flags


def _is_encoded(text: str) -> bool:
    start = text[:_INSPECTED_CHARACTERS]
    return bool(_BASE64.match(start)) or len(_ESCAPE.findall(start)) >= _MIN_ESCAPES


@compile_kernel
def _flag_candidates(data: Array, starts: Ints, stops: Ints, flags: Array) -> None:
    """Flag a superset of the encoded texts, so that few need a Python call."""
    for text in range(len(starts)):
        start, n_escapes, n_spaces = starts[text], 0, 0
        for position in range(start, min(stops[text], start + 4 * _INSPECTED_CHARACTERS)):
            n_escapes += _IS_ESCAPE_BYTE[data[as_index(position)]]
            n_spaces += (data[as_index(position)] == 32) & (position < start + _MIN_BASE64_LENGTH)
        is_ascii = start < stops[text] and data[as_index(start)] < 0x80
        flags[text] = n_escapes >= _MIN_ESCAPES or (is_ascii and n_spaces == 0)
