"""Unicode properties for the kernels, as tables with one entry per code point."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
import regex

from streamsel._numba.arrays import Array, as_index, as_int64
from streamsel._numba.compilation import compile_inline

#: By term: the noncharacter that stands for it in text that is not tokenized yet.
PLACEHOLDERS = {
    "<masked>": "\uffff",
    "<number>": "\ufdd0",
    "<email>": "\ufdd1",
    "<token>": "\ufdd2",
    "<long>": "\ufdd3",
}

# Kinds of character. The kernels test ranges of these, so their order matters.
SEPARATOR, LETTER, DIGIT, MARK, KEYCAP, MODIFIER, JOINER, UNSPACED, SYMBOL, FLAG = range(10)
PUNCTUATION, MID_LETTER, MID_NUMBER, APOSTROPHE, CONNECTOR = range(10, 15)
MASKED, NUMBER, EMAIL, TOKEN, LONG = range(15, 20)  # In the order of `PLACEHOLDERS`.

END_OF_TEXT = 0xFF  # No UTF-8 has this byte.
#: Four bytes encode 21 bits, so no input can index past a table of this size.
TABLE_SIZE = 1 << 21

# The other code points are unassigned or for private use.
_ASSIGNED_RANGES = ((0, 0x40000), (0xE0000, 0xE1000))
# Within a run of these, no property that the tokenizer uses differs.
_UNIFORM_RUN = (
    r"(?V1)\p{Unified_Ideograph}+|[가-힣]+|[\p{Co}\p{Cs}]+"
    r"|[\p{Cn}--\p{Extended_Pictographic}--\p{Default_Ignorable_Code_Point}]+"
)
_UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")
_UNSPACED = (
    "".join(rf"\p{{Script={script}}}" for script in _UNSPACED_SCRIPTS) + r"\p{WB=Katakana}〆"
)
# Later rows override earlier ones. WB is the Word_Break property of UAX #29.
_PATTERNS = (
    (PUNCTUATION, r"[\p{P}\p{S}]"),
    (LETTER, r"[\p{L}\p{N}\p{WB=ALetter}]"),
    (UNSPACED, rf"[[\p{{L}}\p{{Nl}}]&&[{_UNSPACED}]]"),
    (DIGIT, r"\p{Nd}"),
    (MARK, r"[\p{M}\u0e33\u0eb3]"),  # The Thai and Lao vowel AM is a letter that acts as a mark.
    (SYMBOL, r"[\p{Extended_Pictographic}\p{Sc}]"),
    (MODIFIER, r"[\p{Emoji_Modifier}\U000e0020-\U000e007f]"),
    (FLAG, r"\p{Regional_Indicator}"),
    # Unlike in UAX #29, a period or a colon joins no letters: many writers omit the space after it.
    (MID_LETTER, r"[\p{WB=MidLetter}--:]"),
    (MID_NUMBER, r"[\p{WB=MidNum}\p{WB=MidNumLet}\N{ARABIC DECIMAL SEPARATOR}]"),
    (CONNECTOR, r"\p{Pc}"),
)
_PLACEHOLDER_KINDS = {marker: kind for kind, marker in enumerate(PLACEHOLDERS.values(), MASKED)}
_SINGLE_KINDS = {"'": APOSTROPHE, "\u200d": JOINER, "\u20e3": KEYCAP, **_PLACEHOLDER_KINDS}


def _decode_code_points(codes: Array) -> str:
    return codes.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")


@functools.cache
def _get_sample_characters() -> tuple[str, list[int]]:
    """Return all characters, but only the first of a uniform run; and where each one's run starts.

    This makes the tables several times faster to build, which every process does at start-up.
    """
    codes = np.concatenate([np.arange(first, stop) for first, stop in _ASSIGNED_RANGES])
    is_sample = np.ones(len(codes), np.bool_)
    for run in regex.finditer(_UNIFORM_RUN, _decode_code_points(codes)):
        is_sample[run.start() + 1 : run.end()] = False
    return _decode_code_points(codes[is_sample]), [*codes[is_sample].tolist(), int(codes[-1]) + 1]


def iter_matching_ranges(pattern: str) -> Iterator[range]:
    """Yield the ranges of code points that the character class ``pattern`` matches."""
    characters, starts = _get_sample_characters()
    for run in regex.finditer(f"(?V1){pattern}+", characters):
        yield range(starts[run.start()], starts[run.end()])


def build_character_table(patterns: Iterable[tuple[int, str]], dtype: type = np.uint8) -> Array:
    """Give each code point the value of the last pattern that it matches, or 0."""
    table: Array = np.zeros(TABLE_SIZE, dtype)
    for value, pattern in patterns:
        for codes in iter_matching_ranges(pattern):
            table[codes.start : codes.stop] = value
    return table


@functools.cache
def get_character_kinds() -> Array:
    """Return each code point's kind."""
    kinds = build_character_table(_PATTERNS)
    kinds[list(map(ord, _SINGLE_KINDS))] = list(_SINGLE_KINDS.values())
    return kinds


@functools.cache
def get_split_character_kinds() -> Array:
    """Return the kinds for the output of a ``split`` function, where only NUL separates words."""
    kinds = get_character_kinds().copy()
    kinds[(kinds != DIGIT) & (kinds < MASKED)] = LETTER
    kinds[0] = SEPARATOR
    return kinds


@compile_inline
def decode_character(data: Array, position: int) -> tuple[int, int]:
    """Return the code point at ``position``, and the next position. `END_OF_TEXT` gives 0."""
    lead = as_int64(data[as_index(position)])
    if lead < 0x80:
        return lead, position + 1
    if lead == END_OF_TEXT:
        return 0, position + 1
    width = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    code = lead & (0x7F >> width)
    for offset in range(1, width):
        code = code << 6 | data[as_index(position + offset)] & 0x3F
    return code, position + width


@compile_inline
def read_character(data: Array, position: int, table: Array) -> tuple[int, int]:
    """Return the entry of ``table`` for the character at ``position``, and the next position."""
    code, end = decode_character(data, position)
    return as_int64(table[as_index(code)]), end


@compile_inline
def find_previous_character(data: Array, position: int) -> int:
    """Return the start of the character before ``position``, which must be positive."""
    position -= 1
    while position > 0 and data[as_index(position)] & 0xC0 == 0x80:
        position -= 1
    return position
