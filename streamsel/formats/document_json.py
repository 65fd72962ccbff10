"""A document as JSON with the standard field names."""

import json
from typing import Any

import msgspec

from streamsel.documents import Document
from streamsel.formats.json_records import parse_json


def encode_document(document: Document) -> bytes:
    """Return a document as JSON with the standard field names.

    >>> encode_document(Document("cheap pills", ("spam", "drugs"), time=1e9))
    b'{"text":"cheap pills","labels":["spam","drugs"],"timestamp":1000000000.0}'
    """
    content, label = document.content, document.label
    record: dict[str, object] = {"text" if isinstance(content, str) else "tokens": content}
    if isinstance(label, tuple) and label in ((1, 0), ("1", "0")):
        label = label[::-1]  # [1, 0] could be an indicator vector, and would be rejected.
    if label is not None:
        record["labels" if isinstance(label, tuple) else "label"] = label
    if document.time is not None:
        record["timestamp"] = document.time
    if document.weight != 1:
        record["weight"] = document.weight
    if document.previous_label is not None:
        record["previous_label"] = document.previous_label
    if document.id is not None:
        record["id"] = document.id
    if document.previous_content is not None:
        record["previous_content"] = document.previous_content
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:  # A lone surrogate must be written as an escape sequence.
        return json.dumps(record).encode()


def decode_document(data: bytes) -> Document:
    """Return the document that `encode_document` wrote, without interpreting its values."""
    record: Any = parse_json(data)
    label, previous_label = record.get("label", record.get("labels")), record.get("previous_label")
    return Document(
        record.get("text", record.get("tokens")),
        tuple(label) if isinstance(label, list) else label,
        record.get("weight", 1.0),
        record.get("timestamp"),
        tuple(previous_label) if isinstance(previous_label, list) else previous_label,
        record.get("id"),
        record.get("previous_content"),
    )
