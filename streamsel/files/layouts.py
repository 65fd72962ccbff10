"""Find the records in JSON that is not a sequence of objects: columns, arrays or a wrapper."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from streamsel.files.parsers import ParsedFile, RowBlock, Rows, infer_schema
from streamsel.files.roles import find_roles, format_flag, normalize_name
from streamsel.files.settings import FileSettings
from streamsel.files.tables import read_table
from streamsel.formats.columns import find_field, normalize_path
from streamsel.formats.errors import FileFormatError, InvalidRecordError
from streamsel.formats.json_records import Record, flatten_record, validate_record
from streamsel.formats.settings import to_names

type _Values = Iterator[tuple[int | str, Any]]

_ROW_TYPES = (dict, InvalidRecordError, RowBlock)


def read_json_layout(values: _Values, settings: FileSettings) -> ParsedFile:
    """Read a file's top-level JSON values, each with its line number, as records."""
    unit = "line"
    if names := to_names(settings.records_field):
        unit, values = "item", enumerate(_extract_items(values, names), 1)
    first = list(islice(values, 2))
    is_object = len(first) == 1 and type(first[0][1]) is dict and settings.input_format != "jsonl"
    if is_object and (items := _expand_object(first[0][1], settings)) is not None:
        unit, values = "item", enumerate(items, 1)
        first = list(islice(values, 1))
    values = chain(first, values)
    if first and isinstance(first[0][1], list):
        rows = enumerate((_to_cells(row) for _, row in values), 1)
        unit, parsed_file = "item", read_table(rows, ",", settings)
    else:
        parsed_file = infer_schema(_reject_non_objects(values), settings)
    parsed_file.unit = unit
    return parsed_file


def _extract_items(values: _Values, names: list[str]) -> Iterator[Any]:
    for line_number, value in values:
        for name in names:
            if isinstance(value, InvalidRecordError):
                yield value
            elif isinstance(items := find_field(value, normalize_path(name)), list):
                yield from items
            elif isinstance(items, dict):
                yield from items.values()
            else:
                raise FileFormatError(f"line {line_number}: the field {name!r} is not a list")


def _expand_object(content: Record, settings: FileSettings) -> Iterator[Any] | None:
    """Return the rows of a file that is one object, or ``None`` if the object is a document."""
    requested_names = set(map(normalize_name, to_names(settings.text_field)))

    def has_text(names: Any) -> bool:
        return "text" in find_roles(names) or not requested_names.isdisjoint(
            map(normalize_name, names)
        )

    if isinstance(content.get("columns"), list) and isinstance(content.get("data"), list):
        return chain([content["columns"]], content["data"])  # pandas' orient="split".
    objects = {name: value for name, value in content.items() if isinstance(value, dict)}
    has_scalar_text = isinstance(find_field(content, "text"), str)
    if len(objects) > 1 and not has_scalar_text:
        keys = dict.fromkeys(chain.from_iterable(objects.values()))
        is_table = all(2 * len(value) > len(keys) for value in objects.values())
        if not has_text(objects) and (
            all(map(has_text, objects.values())) or (is_table and len(objects) > len(keys))
        ):
            return iter(objects.values())  # Records by id, as in pandas' orient="index".
        if is_table:
            return ({name: objects[name].get(key) for name in objects} for key in keys)

    lists = {name: value for name, value in flatten_record(content).items() if type(value) is list}
    if has_scalar_text or not lists or "tokens" in map(str.lower, lists):
        return None
    names = [name for name, items in lists.items() if items and isinstance(items[0], dict | list)]
    columns = [items for name, items in lists.items() if name not in names]
    # Without a known text name, only a column of repeated labels distinguishes a table from, say,
    # one list of texts per class.
    is_table = has_text(lists.keys() - names) or any(
        2 * len(set(map(str, items))) <= len(items) for items in columns if items
    )
    if is_table and len(set(map(len, lists.values()))) == 1:
        return (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))
    if names and not is_table:
        flags = " or ".join(format_flag("records-field", name) for name in names[:5])
        raise FileFormatError(f"the documents are in a nested list; add {flags}")
    if len(lists) > 1 and not has_text(flatten_record(content).keys() - lists.keys()):
        lengths = ", ".join(f"{name!r} has {len(lists[name]):,}" for name in islice(lists, 5))
        raise FileFormatError(
            f"the file is one object whose lists are not the columns of a table ({lengths} items)"
        )
    return None


def _to_cells(row: Any) -> list[str] | InvalidRecordError:
    if not isinstance(row, list) or not row:
        return InvalidRecordError("bad_row", "the row is not an array of values")
    return [
        cell if isinstance(cell, str) else "" if cell is None else json.dumps(cell) for cell in row
    ]


def _reject_non_objects(values: _Values) -> Rows:
    for number, value in values:
        yield (
            number,
            value if type(value) in _ROW_TYPES else validate_record(value, 0),
        )
