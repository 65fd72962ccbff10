"""Infer from a sample of a file's labels whether they are joined strings or indicator vectors."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from streamsel.formats.errors import FileFormatError
from streamsel.formats.labels import is_probability, parse_indicator, split_labels

_PLURAL_NAMES = ("labels", "tags", "topics", "categories", "classes")


def reject_joined_labels(name: str, values: Sequence[Any]) -> None:
    """Raise if the strings in ``values``, from the field ``name``, may hold several labels."""
    texts = {value.strip() for value in values if isinstance(value, str)}
    texts = {text for text in texts if split_labels(text, None) is text}
    for separator in ";|,/+ ":
        lists = [[item.strip() for item in text.split(separator)] for text in texts]
        lists = [items for items in lists if len(items) > 1]
        is_joined = any(all(item in texts or item.isdecimal() for item in items) for items in lists)
        if separator in ";|,":
            # A label that is part of one name, as in "Arts, Crafts", has a fixed position.
            other_items = {item for items in lists for item in items[1:]}
            first_items = {items[0] for items in lists}
            is_joined |= bool(lists) and (
                name.casefold() in _PLURAL_NAMES
                or not texts.isdisjoint(first_items | other_items)
                or not first_items.isdisjoint(other_items)
                or any(re.match(r"[\[{]", item) for item in first_items)
            )
        if is_joined:
            raise FileFormatError(
                f"the field {name!r} may hold several labels; add --label-separator "
                f"'{separator}' to split them, or --label-separator '' not to"
            )


def infer_list_format(
    values: Sequence[Any], separator: str | None
) -> Literal["classes", "indicators"] | None:
    """Return what the lists in ``values`` hold, or ``None`` if the sample does not show it.

    >>> infer_list_format([[1, 0], [0, 1]], None), infer_list_format([[1, 0], [1]], None)
    ('indicators', 'classes')
    """
    values = [split_labels(value, separator) if type(value) is str else value for value in values]
    lists = [value for value in values if isinstance(value, list) and value]
    lengths = set(map(len, lists))
    is_binary = all(parse_indicator(item) is not None for items in lists for item in items)
    if not lists or (
        not is_binary and all(is_probability(item) for items in lists for item in items)
    ):
        return None
    if is_binary and len(lengths) == 1 and lengths != {1} and len(lists) > len(values) / 2:
        return "indicators"
    if is_binary and max(lengths) > 2:
        raise FileFormatError(
            "the labels are lists of 0 and 1 with different lengths; "
            "add --label-lists indicators or --label-lists classes"
        )
    return "classes"
