"""Parse the lists and dicts that pandas and NumPy write into strings."""

import ast
import json
import re
from typing import Any

_MAX_LENGTH = 100_000
_NUMPY_SCALAR = re.compile(r"""\bnp\.\w+\(('[^']*'|"[^"]*"|[^()]*)\)""")
_INVALID_ESCAPE = re.compile(r"""\\[^'"nrtxuU]""")
QUOTED_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ITEM = re.compile(rf"{QUOTED_STRING}|[^\s,]+")


def parse_literal(text: str) -> Any:
    """Return the list or dict of which ``text`` is the repr or JSON, or else ``text`` itself.

    >>> [parse_literal(text) for text in ("['a', 'b']", "[3 7]", "{'a': 1}", "[draft]")]
    [['a', 'b'], [3, 7], {'a': 1}, '[draft]']
    """
    source = text.strip()
    if source[:1] + source[-1:] not in ("[]", "()", "{}") or len(source) > _MAX_LENGTH:
        return text
    try:
        try:
            value = json.loads(source)
        except ValueError:
            if _INVALID_ESCAPE.search(source.replace("\\\\", "")):
                return text  # No repr has one, and Python would print a warning.
            if source.startswith("["):  # The repr of an array has no commas.
                items = _ITEM.findall(_NUMPY_SCALAR.sub(r"\1", source[1:-1]))
                source = f"[{','.join(items)}]"
            value = ast.literal_eval(source)
    except ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError:
        return text
    if isinstance(value, set):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return list(value)
    return value if isinstance(value, dict) else text


def format_numbers(items: list[Any]) -> list[Any]:
    """Return ``items`` with numbers as strings, as they are in the other cells of a table."""
    return [
        str(item) if type(item) in (int, float) and abs(item) < 2**63 else item for item in items
    ]
