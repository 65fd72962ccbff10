"""Exceptions for invalid records and unreadable files."""

import reprlib
from collections.abc import Iterator
from typing import Literal

from streamsel.errors import StreamselError

type RejectCause = Literal[
    "empty",
    "too_large",
    "too_deep",
    "not_json",
    "decoder_failed",
    "schema_registry_framing",
    "unknown_schema",
    "bad_payload",
    "no_previous_row",
    "no_change",
    "not_an_object",
    "bad_row",
    "no_text",
    "bad_text",
    "bad_label",
    "bad_id",
    "bad_weight",
    "bad_time",
    "future_time",
]


class InvalidRecordError(StreamselError, ValueError):
    """A record cannot be converted to a document.

    ``cause`` is a stable identifier, used as a metric label. The message never contains the
    document's text. ``no_change`` is not a fault: it marks a change event with nothing to count.
    """

    def __init__(self, cause: RejectCause, message: str) -> None:
        super().__init__(cause, message)
        self.cause = cause

    def __str__(self) -> str:
        return str(self.args[1])


def format_excerpt(value: object) -> str:
    """Return a truncated repr of ``value`` for a message; for a container, only its type."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    if isinstance(value, int) and value.bit_length() > 128:
        return "an integer of over 128 bits"
    return reprlib.repr(value)


class FileFormatError(StreamselError, ValueError):
    """A file cannot be parsed as documents, or is ambiguous without a further setting."""


class RegistryError(StreamselError):
    """The Schema Registry cannot be used until its settings or permissions are changed."""


def iter_causes(error: BaseException) -> Iterator[BaseException]:
    """Yield ``error`` and then the exceptions that led to it."""
    seen: set[int] = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        yield cause
        seen.add(id(cause))
        cause = cause.__cause__ or cause.__context__
