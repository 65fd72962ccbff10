"""The tokenizer as a regular expression, for a report, which has no server to parse a search.

The character classes come from the tokenizer's own table. The syntax is JavaScript's.
"""

import functools

import numpy as np

from streamsel._numba.arrays import Array
from streamsel.text import characters
from streamsel.text.scanning import STARTS_AFTER_ELISION


@functools.cache
def get_token_pattern() -> str:
    """Return a pattern that matches a token of normalized text. It applies no masks."""
    kinds = characters.get_character_kinds()

    def get_class(first: int, last: int | None = None) -> str:
        return _format_class((kinds >= first) & (kinds <= (last or first)))

    letter, digit, mark = map(get_class, (characters.LETTER, characters.DIGIT, characters.MARK))
    symbol, flag = get_class(characters.SYMBOL), get_class(characters.FLAG)
    alphanumeric = f"(?:{letter}|{digit})"
    separator = "|".join(
        [
            f"{get_class(characters.CONNECTOR)}+",
            f"(?<={digit}){get_class(characters.MID_NUMBER, characters.APOSTROPHE)}(?={digit})",
            f"(?<!{digit})(?:'(?!{_format_class(STARTS_AFTER_ELISION)}|s(?!{alphanumeric}))"
            f'|{get_class(characters.MID_LETTER)}|(?<=[\u05c0-\u05ff])"(?=[\u05c0-\u05ff]))'
            f"(?={letter})",
        ]
    )
    part = f"{alphanumeric}(?:(?![0-9]\u20e3){alphanumeric}|{mark})*"
    plus_suffix = rf"(?:(?<={letter})\+\+(?!\+|{letter}))?"
    modifiers = f"{get_class(characters.MARK, characters.MODIFIER)}*"
    return "|".join(
        [
            f"(?<unspaced>{get_class(characters.UNSPACED)}{mark}*)",
            f"(?<placeholder>{'|'.join(characters.PLACEHOLDERS)})",
            f"[0-9#*]\u20e3|[a-z]#(?![#\u20e3]|{letter})",
            f"{part}(?:(?:{separator})(?![0-9]\u20e3){part})*{plus_suffix}",
            f"(?:{flag}{{2}}|{symbol}){modifiers}(?:\u200d{symbol}{modifiers})*|{flag}{mark}*",
        ]
    )


def _format_class(flags: Array) -> str:
    """Return the character class of the code points whose flag is set."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    return f"[{''.join(f'{_escape_code(a)}-{_escape_code(b - 1)}' for a, b in edges)}]"


def _escape_code(code: int) -> str:
    return f"\\x{code:02x}" if code < 128 else chr(code)
