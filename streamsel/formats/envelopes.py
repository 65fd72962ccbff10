"""Unwrap Kafka Connect envelopes and Debezium change events.

A row's fields are added to the envelope's own, so ``text``, ``after.text`` and
``payload.after.text`` all name the same value, and ``source.ts_ms`` stays available.
"""

from collections.abc import Container
from typing import Any

from streamsel.documents import Document, Labels
from streamsel.formats.columns import RecordColumns, clear_values
from streamsel.formats.errors import InvalidRecordError
from streamsel.formats.json_records import ParseResult, Record, parse_records

# The key that marks a deleted row, as in the output of Debezium's flattening transform.
_DELETED = "__deleted"
_OPERATIONS = ("c", "r", "u", "d", "t", "m")  # Create, read, update, delete, truncate, message.


def may_contain_envelopes(keys: Container[str]) -> bool:
    """Return whether a batch of records with these top-level ``keys`` needs `unwrap_record`."""
    return ("schema" in keys and "payload" in keys) or "op" in keys


def get_row(record: Record) -> Record:
    """Return the row inside an envelope, without the envelope's fields; or else ``record``."""
    body = _get_payload(record)
    return (_parse_row(body.get("after")) or {}) if _is_change_event(body) else body


def unwrap_record(
    record: ParseResult, labels_only: bool, requires_previous: bool
) -> tuple[ParseResult, Record | None]:
    """Return a record's current version and, for an update, its previous version.

    With ``labels_only`` each event states the current label of an id, so an update needs no
    previous version, and a delete is a record without a label. With ``requires_previous``,
    any other update is invalid without that version.
    """
    if isinstance(record, InvalidRecordError):
        return record, None
    body = _get_payload(record)
    if not _is_change_event(body):
        return (record if body is record else record | body), None

    def make_version(row: Record) -> Record:
        event = body | {"after": row}
        return {"payload": event} | event | row

    before, after = _parse_row(body.get("before")), _parse_row(body.get("after"))
    if labels_only and body["op"] == "d" and before:
        return make_version(before) | {_DELETED: True}, None
    if after is None:
        # Deleting a row, as a retention job does, does not make its label wrong.
        return InvalidRecordError("no_change", "the change event has no new row"), None
    if body["op"] != "u" or labels_only:
        return make_version(after), None
    if before is None:
        return (_make_missing_row_error() if requires_previous else make_version(after)), None
    return make_version(after), make_version(before)


def clear_deleted_labels(batch: RecordColumns, values: list[Any]) -> list[Any]:
    """Return the label ``values`` with ``None`` for each deleted row."""
    return clear_values(values, batch.get_column(_DELETED), (True, "true"))


def require_full_row(previous: Record, current: Record) -> None:
    """Raise if the ``previous`` version lacks columns, as one with only the primary key does."""
    if len(previous["after"]) < len(current["after"]):
        raise _make_missing_row_error()


def _make_missing_row_error() -> InvalidRecordError:
    """Return the error for an update whose previous text and label are unknown."""
    return InvalidRecordError(
        "no_previous_row",
        "the Debezium update lacks the previous row, so its old label cannot be reverted; "
        "enable full row images (in PostgreSQL, REPLICA IDENTITY FULL)",
    )


def make_correction(document: Document, previous: Document) -> None:
    """Make ``document`` revert ``previous``; raise if it has the same content and labels."""
    if document.content != previous.content:
        document.previous_content = previous.content
    elif _to_set(document.label) == _to_set(previous.label):
        raise InvalidRecordError("no_change", "the update changes neither text nor label")
    document.previous_label = previous.label


def _to_set(labels: Labels) -> set[Any]:
    return set(labels) if isinstance(labels, tuple) else {labels}


def _get_payload(record: Record) -> Record:
    is_envelope = len(record) == 2 and "schema" in record and type(record.get("payload")) is dict
    return record["payload"] if is_envelope else record


def _is_change_event(body: Record) -> bool:
    return body.get("op") in _OPERATIONS and not body.keys().isdisjoint(("before", "after"))


def _parse_row(row: object) -> Record | None:
    if isinstance(row, str):  # The MongoDB connector writes rows as JSON strings.
        [row] = parse_records([row])
    return row if isinstance(row, dict) else None
