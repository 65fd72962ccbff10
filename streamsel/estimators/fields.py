"""Documents that are a dict of one text and its metadata, as ``on="text"`` selects them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamsel.documents import Content, Term


def split_fields(x: Mapping[Any, Any], on: str) -> tuple[Content, dict[Term, int]]:
    """Return the text in field ``on``, and a term ``name=value`` for each other value.

    >>> split_fields({"text": "Hi", "priority": 3, "tags": ["a", "b"], "sender": None}, "text")
    ('Hi', {'priority=3': 1, 'tags=a': 1, 'tags=b': 1})
    """
    if on not in x:
        raise ValueError(f"on={on!r} is not a field of the document, which has {list(x)[:20]}")
    text = x[on]
    if not isinstance(text, str | list | tuple):
        if not _is_missing(text):
            raise TypeError(f"field {on!r} must be text or tokens, not {type(text).__name__}")
        text = ""
    terms: dict[Term, int] = {}
    for name, value in x.items():
        if name != on:
            _add_field_terms(str(name), value, terms)
    return text, terms


def extract_features(
    x: Mapping[Any, Any], on: str, count_terms: Callable[[Content], dict[Term, Any]]
) -> dict[Term, Any]:
    """Apply ``count_terms`` to the text and to the metadata terms, and join the results."""
    text, field_terms = split_fields(x, on)
    return count_terms(text) | count_terms(field_terms)


def _add_field_terms(name: str, value: Any, terms: dict[Term, int]) -> None:
    if type(value) is str:  # The usual case skips the slower tests.
        terms[f"{name}={value}"] = 1
        return
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        for key, item in value.items():
            _add_field_terms(f"{name}.{key}", item, terms)
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            _add_field_terms(name, item, terms)
    elif not _is_missing(value):
        # pandas stores a column of integers as floats once one value is missing.
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        terms[f"{name}={value}"] = 1


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value.
        return True
