"""Parse bytes or lines into records with named fields."""

import json
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import msgspec

from streamsel.formats.errors import InvalidRecordError

MAX_RECORD_BYTES = 16 * 2**20
MAX_NESTING = 200

type Record = dict[str, Any]
#: A record, or the error that prevented parsing it.
type ParseResult = Record | InvalidRecordError

_decode_object = msgspec.json.Decoder(dict).decode
_CONTAINER_TYPES = {dict, list}


def parse_records(
    values: Sequence[Any], parse: Callable[[bytes], object] | None = None
) -> list[ParseResult]:
    """Parse each value as a JSON object, or with the function ``parse``."""
    try:
        if parse is None and max(map(len, values)) <= MAX_RECORD_BYTES:
            return validate_records(list(map(_decode_object, values)), values)
    except ValueError, TypeError, RecursionError:
        pass  # At least one value needs the slow path, which reports errors per record.
    return [_parse_record(value, parse) for value in values]


def validate_records(items: list[Any], values: Sequence[bytes]) -> list[ParseResult]:
    """Apply `validate_record` to the ``items`` that were parsed from ``values``, except errors."""
    if set(map(type, items)) == {dict}:
        field_values = chain.from_iterable(map(dict.values, items))
        is_short = max(map(len, values)) <= 2 * MAX_NESTING
        if is_short or _CONTAINER_TYPES.isdisjoint(map(type, field_values)):
            return items
    return [
        item if type(item) is InvalidRecordError else validate_record(item, len(value))
        for item, value in zip(items, values, strict=True)
    ]


def validate_record(value: object, size: int) -> ParseResult:
    """Return ``value``, parsed from ``size`` bytes, or an error if it is not a valid record."""
    if not isinstance(value, dict):
        return InvalidRecordError("not_an_object", "the record is not an object with named fields")
    return make_depth_error() if size > 2 * MAX_NESTING and _is_too_deep(value) else value


def make_depth_error() -> InvalidRecordError:
    """Return the error for a record nested deeper than `MAX_NESTING`."""
    return InvalidRecordError("too_deep", f"the record is nested over {MAX_NESTING} levels deep")


def make_framing_error() -> InvalidRecordError:
    """Return the error for a record with a schema id, when no registry is configured."""
    return InvalidRecordError(
        "schema_registry_framing",
        "the record has Confluent Schema Registry framing (a schema id in its first bytes or "
        "its headers); add --schema-registry URL",
    )


def _parse_record(data: Any, parse: Callable[[bytes], object] | None) -> ParseResult:
    if not data or (parse is None and data.isspace()):
        return InvalidRecordError("empty", "the record is empty")
    if len(data) > MAX_RECORD_BYTES:
        return InvalidRecordError("too_large", f"the record is over {MAX_RECORD_BYTES >> 20} MiB")
    try:
        return validate_record((parse or parse_json)(data), len(data))
    except RecursionError:
        return make_depth_error()
    except InvalidRecordError as error:
        # A copy, because the traceback and context would keep the record's data in memory.
        return InvalidRecordError(*error.args)


def parse_json(data: bytes) -> object:
    """Parse one JSON value, or raise `InvalidRecordError`."""
    try:
        try:
            return _decode_object(data)
        except ValueError:
            # Python's json module writes NaN and lone surrogates, which msgspec rejects.
            return json.loads(data)
    except ValueError as error:
        if len(data) > 5 and data[0] == 0:
            raise make_framing_error() from None
        reason = "not UTF-8" if isinstance(error, UnicodeError) else getattr(error, "msg", error)
        raise InvalidRecordError("not_json", f"the record is not valid JSON ({reason})") from None


def _is_too_deep(value: Any, depth: int = 1) -> bool:
    children = value.values() if isinstance(value, dict) else value
    return not _CONTAINER_TYPES.isdisjoint(map(type, children)) and (
        depth == MAX_NESTING
        or any(
            _is_too_deep(child, depth + 1) for child in children if type(child) in _CONTAINER_TYPES
        )
    )


def flatten_record(record: Record, depth: int = 4) -> Record:
    """Return a record's values by dotted name.

    >>> flatten_record({"id": 1, "mail": {"body": "hi"}})
    {'id': 1, 'mail.body': 'hi'}
    """
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict) and depth:
            flat.update(
                {f"{key}.{name}": child for name, child in flatten_record(value, depth - 1).items()}
            )
        else:
            flat[str(key)] = value
    return flat
