"""Convert structured record keys to the text that identifies a document."""

import contextlib
from collections.abc import Sequence

import msgspec

from streamsel.formats.errors import InvalidRecordError
from streamsel.formats.json_records import parse_json

ENVELOPE_PREFIX = b'{"schema":'


def convert_keys(keys: Sequence[bytes | None], values: Sequence[object]) -> list[bytes | None]:
    """Return the text of each key's parsed value or Connect envelope, or else the key itself.

    Such keys contain the id or the name of their schema, which differs between two topics that
    are joined. ``values`` has ``None`` for a key that was not parsed.

    >>> envelope = b'{"schema":{"name":"tickets.Key"},"payload":{"id":7}}'
    >>> convert_keys([b"t-1", b"avro", envelope], [None, {"shop": "a", "id": 7}, None])
    [b't-1', b'["a",7]', b'7']
    """
    return [
        _format_value(value)
        if value is not None
        else _unwrap_envelope(key)
        if key and key.startswith(ENVELOPE_PREFIX)
        else key
        for key, value in zip(keys, values, strict=True)
    ]


def _unwrap_envelope(key: bytes) -> bytes | None:
    with contextlib.suppress(InvalidRecordError, RecursionError):
        match parse_json(key):
            case {"payload": payload, **others} if len(others) == 1:
                return _format_value(payload)
    return key


def _format_value(value: object) -> bytes | None:
    if isinstance(value, dict):  # Two tables name the same column differently.
        values = list(value.values())
        value = values[0] if len(values) == 1 else values
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, dict | list):
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            return msgspec.json.encode(value)
        return None
    return str(value).encode(errors="backslashreplace")
