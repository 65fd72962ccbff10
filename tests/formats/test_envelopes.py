import json

import pytest

from streamsel.documents import Document
from streamsel.formats.decoder import RecordDecoder
from streamsel.formats.settings import Fields

ROW = {"id": 1, "text": "a", "label": "x"}


def make_event(operation, before, after):
    return {"op": operation, "before": before, "after": after, "source": {"ts_ms": 1e12}}


def decode_record(record, fields=None, **options):
    """Return the record's document, or the cause of its rejection."""
    documents, rejects = RecordDecoder(fields, **options).decode_many([json.dumps(record).encode()])
    return documents[0] if documents else rejects[0].cause


@pytest.mark.parametrize(
    ("operation", "before", "after", "expected"),
    [
        ("c", None, ROW, Document("a", "x")),
        ("r", None, json.dumps(ROW), Document("a", "x")),
        ("u", ROW, ROW | {"label": "y"}, Document("a", "y", previous_label="x")),
        ("u", ROW, ROW | {"label": None}, Document("a", None, previous_label="x")),
        ("u", ROW | {"label": None}, ROW, Document("a", "x")),
        ("u", ROW | {"text": None}, ROW, Document("a", "x")),
        (
            "u",
            ROW,
            ROW | {"text": "b"},
            Document("b", "x", previous_label="x", previous_content="a"),
        ),
        ("u", ROW | {"views": 1}, ROW | {"views": 2}, "no_change"),
        ("u", None, ROW, "no_previous_row"),
        ("u", {"id": 1}, ROW, "no_previous_row"),
        ("d", ROW, None, "no_change"),
        ("t", None, None, "no_change"),
    ],
)
def test_change_event(operation, before, after, expected):
    event = make_event(operation, before, after)
    assert decode_record(event) == expected
    assert decode_record({"schema": {"type": "struct"}, "payload": event}) == expected


@pytest.mark.parametrize("prefix", ["", "after.", "payload.after."])
def test_change_event_field_paths(prefix):
    record = {"schema": None, "payload": make_event("u", ROW, ROW | {"label": "y"})}
    fields = Fields([f"{prefix}text"], f"{prefix}label", "source.ts_ms", id_field=f"{prefix}id")
    assert decode_record(record, fields) == Document("a", "y", 1, 1e9, "x", "1")


@pytest.mark.parametrize("prefix", ["", "payload."])
def test_connect_envelope(prefix):
    fields = Fields([f"{prefix}text"], f"{prefix}label")
    assert decode_record({"schema": {}, "payload": ROW}, fields) == Document("a", "x")


def test_ordinary_record_with_envelope_names():
    assert decode_record(ROW | {"op": "c", "schema": 1, "payload": {"text": "b"}}) == Document(
        "a", "x"
    )


@pytest.mark.parametrize(
    ("record", "label"),
    [
        ({"id": 1, "label": "y"}, "y"),
        (make_event("u", None, {"id": 1, "label": "y"}), "y"),
        (make_event("d", ROW, None), None),
        (ROW | {"__deleted": "true"}, None),
    ],
)
def test_label_records(record, label):
    assert decode_record(record, Fields(id_field="id"), texts=False) == Document("", label, id="1")
