"""Look up fields in a batch of records, by case-insensitive name or dotted path."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

from streamsel.formats.errors import InvalidRecordError
from streamsel.formats.json_records import Record

ABSENT = object()
_LIST_INDEX = re.compile(r"-?\d{1,9}")
_BRACKETED_INDEX = re.compile(r"\[(-?\d+)\]")


class RecordColumns:
    """Column-wise access to a batch of records, which avoids Python-level loops."""

    def __init__(self, parsed: Sequence[Any]) -> None:
        self.records: Sequence[Record] = parsed
        self.rejects: dict[int, InvalidRecordError] = {}
        if InvalidRecordError in set(map(type, parsed)):
            self.rejects = {
                index: item for index, item in enumerate(parsed) if type(item) is InvalidRecordError
            }
            self.records = [{} if type(item) is InvalidRecordError else item for item in parsed]
        self.keys_by_folded_name: dict[str, list[str]] = {}
        for key in set().union(*self.records):
            self.keys_by_folded_name.setdefault(str(key).casefold(), []).append(key)

    def get_column(self, name: str | None, *standard_names: str) -> list[Any]:
        """Return the values of ``name``, or of ``standard_names``; ``[]`` if no record has them."""
        names = standard_names if name is None else [name]
        columns = [column for key in names if key and (column := self._get_values(key))]
        return fill_missing(*columns) if len(columns) == 2 else columns[0] if columns else []

    def _get_values(self, name: str) -> list[Any]:
        keys = self.keys_by_folded_name.get(name.casefold(), [])
        path = name if keys else normalize_path(name)
        is_nested = "." in path and path.partition(".")[0].casefold() in self.keys_by_folded_name
        if is_nested or len(keys) > 1:
            values = map(find_field, self.records, repeat(path))
            return [None if value is ABSENT else value for value in values]
        return list(map(dict.get, self.records, repeat(keys[0]))) if keys else []

    def convert_values(self, function: Callable[[Any], Any], values: Iterable[Any]) -> list[Any]:
        """Apply ``function`` to each value, and reject the records for which it raises."""
        results = []
        for index, value in enumerate(values):
            try:
                results.append(function(value))
            except InvalidRecordError as error:
                self.rejects.setdefault(index, error.with_traceback(None))
                results.append(None)
        return results


class ValueColumns(RecordColumns):
    """Records that are given as one list of scalars per key."""

    def __init__(self, columns: Mapping[str, list[Any]]) -> None:
        super().__init__([])
        self._columns = {key.casefold(): values for key, values in columns.items()}

    def _get_values(self, name: str) -> list[Any]:
        return self._columns.get(name.casefold(), [])


def normalize_path(name: str) -> str:
    """Return a path with ``a[0].b`` written as ``a.0.b``."""
    return _BRACKETED_INDEX.sub(r".\1", name)


def find_field(record: object, name: str) -> object:
    """Return a field, ignoring case. A ``name`` that is not a key is read as a dotted path.

    >>> find_field({"Mail": {"parts": ["hi", "bye"]}}, "mail.parts.-1")
    'bye'
    """
    if isinstance(record, dict):
        if name in record:
            return record[name]
        folded = name.casefold()
        for key, value in record.items():
            if str(key).casefold() == folded:
                return value
    elif not isinstance(record, list):
        return None if record is None else ABSENT
    elif _LIST_INDEX.fullmatch(name):
        return record[int(name)] if -len(record) <= int(name) < len(record) else None
    head, dot, rest = name.partition(".")
    return find_field(find_field(record, head), rest) if dot else ABSENT


def fill_missing(values: Iterable[Any], defaults: Iterable[Any]) -> list[Any]:
    """Return ``values`` with each ``None`` replaced by the default at the same index."""
    pairs = zip(values, defaults, strict=False)
    return [default if value is None else value for value, default in pairs]


def clear_values(values: list[Any], flags: list[Any], markers: tuple[object, ...]) -> list[Any]:
    """Return ``values`` with ``None`` wherever the column ``flags`` has one of ``markers``."""
    if not flags:
        return values
    return [None if flag in markers else value for value, flag in zip(values, flags, strict=False)]
