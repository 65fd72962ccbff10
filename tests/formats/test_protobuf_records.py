import pytest
from google.protobuf import json_format, struct_pb2, timestamp_pb2

from streamsel.formats.protobuf_records import convert_messages
from tests.support.serializers import create_message_class


def create_field(name, number, type_name, **options):
    type_key = "type" if type_name.isupper() else "typeName"
    return {"name": name, "number": number, type_key: type_name, **options}


REPEATED = {"label": "LABEL_REPEATED"}
ENTRY = {
    "name": "TagsEntry",
    "field": [create_field("key", 1, "TYPE_INT32"), create_field("value", 2, "Kind")],
    "options": {"mapEntry": True},
}
TICKET = {
    "name": "Ticket",
    "field": [
        create_field("text", 1, "TYPE_STRING"),
        create_field("weight", 2, "TYPE_FLOAT"),
        create_field("kind", 3, "Kind"),
        create_field("labels", 4, "TYPE_STRING", **REPEATED),
        create_field("replies", 5, "Ticket", **REPEATED),
        create_field("parent", 6, "Ticket"),
        create_field("tags", 7, "TagsEntry", **REPEATED),
        create_field("rank", 8, "TYPE_INT64", oneofIndex=0, proto3Optional=True),
    ],
    "nestedType": [ENTRY],
    "oneofDecl": [{"name": "_rank"}],
}
KIND = {"name": "Kind", "value": [{"name": "NONE", "number": 0}, {"name": "BUG", "number": 1}]}
Ticket = create_message_class({"messageType": [TICKET], "enumType": [KIND]}, "Ticket")


def remove_nulls(value):
    if isinstance(value, dict):
        return {key: remove_nulls(item) for key, item in value.items() if item is not None}
    return list(map(remove_nulls, value)) if isinstance(value, list) else value


def test_equals_json_mapping():
    reply = Ticket(text="b", kind=7, rank=0, parent=Ticket())
    messages = [
        Ticket(text="a", weight=0.9, kind=1, labels=["x", "y"], tags={3: 1, 4: 0}, rank=2**40),
        Ticket(),
        Ticket(replies=[reply, Ticket(replies=[reply])], parent=reply),
    ]
    options = {"always_print_fields_with_no_presence": True, "unquote_int64_if_possible": True}
    expected = [json_format.MessageToDict(message, **options) for message in messages]
    assert remove_nulls(convert_messages(messages)) == expected


def test_defaults_of_optional_paths_are_null():
    messages = [Ticket(parent=Ticket()), Ticket(labels=["x"], parent=Ticket(weight=2))]
    records = convert_messages(messages, [("labels",), ("parent", "weight")])
    values = [(item["weight"], item["labels"], item["parent"]["weight"]) for item in records]
    assert values == [(0, None, None), (0, ["x"], 2)]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (timestamp_pb2.Timestamp(seconds=60), "1970-01-01T00:01:00Z"),
        (struct_pb2.Value(string_value="a"), "a"),
    ],
)
def test_well_known_types(message, expected):
    assert convert_messages([message]) == [expected]
