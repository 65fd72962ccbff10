import json

import pytest

from streamsel.formats.decoder import RecordDecoder
from streamsel.formats.errors import InvalidRecordError
from streamsel.formats.settings import Fields


def decode_labels(decoder, *records):
    values = [json.dumps({"text": "a"} | record).encode() for record in records]
    return [decoder.decode(value).label for value in values]


@pytest.mark.parametrize(
    ("value", "settings", "expected"),
    [
        ([1, 0, 1], {}, (0, 2)),
        ([0.0, 1.0, 0.0], {}, (1,)),
        ([False, False, False], {}, ()),
        ([0] * 2000 + [1], {}, (2000,)),
        ([0, 1], {}, (0, 1)),
        ([0, 1], {"label_lists": "indicators"}, (1,)),
        ([1, 0, 1], {"label_lists": "classes"}, (1, 0)),
        ({"a": 1, "b": 0, "c": True, "d": 0.0}, {}, ("a", "c")),
        ("{'a': 0, 'b': 1}", {}, ("b",)),
        ("[3 7]", {}, ("3", "7")),
        ("[0. 1.\n 0.]", {}, (1,)),
        ("[ True False False]", {}, (0,)),
        ("""['a, b' "it's"\n 'c']""", {}, ("a, b", "it's", "c")),
        ("[np.str_('a (b)'), np.int64(3)]", {}, ("a (b)", "3")),
        ("('a',)", {}, ("a",)),
        ("[draft]", {}, "[draft]"),
        ("(1)", {}, "(1)"),
        ("3,7", {"label_separator": ","}, ("3", "7")),
        ("{a,b}", {"label_separator": ","}, ("a", "b")),
        ("3,7", {"label_separator": ""}, "3,7"),
        (-1, {"unlabelled_value": ["-1"]}, None),
        ("-1.0", {"unlabelled_value": ["-1"]}, None),
        ([-1], {"unlabelled_value": [-1]}, None),
        (" unsup", {"unlabelled_value": "unsup"}, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_label_form(value, settings, expected):
    assert decode_labels(RecordDecoder(Fields(**settings)), {"label": value}) == [expected]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([1, 0], "--label-lists indicators"),
        ([0.2, 0.8], "probabilities"),
        ({"a": 0.2, "b": 0.8}, "0 or 1"),
        ("3,7", "--label-separator ','"),
    ],
)
def test_label_ambiguous(value, message):
    with pytest.raises(InvalidRecordError, match=message):
        decode_labels(RecordDecoder(), {"label": value})


@pytest.mark.parametrize("first", [1, 1.0, "1", "1.0", "+1", "1.000e+00"])
def test_equal_numbers_one_class(first):
    records = [{"label": value} for value in (first, 1, 1.0, "1", " 1.00")]
    assert set(map(repr, decode_labels(RecordDecoder(), *records))) == {repr(first)}
    restarted = RecordDecoder()
    restarted.add_classes(["spam", first])
    assert set(map(repr, decode_labels(restarted, *records[::-1]))) == {repr(first)}


def test_codes_and_versions_stay_distinct():
    labels = ["1", "01", "1.1", "1.10"]
    assert decode_labels(RecordDecoder(), *({"label": label} for label in labels)) == labels


def test_one_hot_fields():
    decoder = RecordDecoder(Fields(label_field=["a", "b"], unlabelled_value=["-1"]))
    records = [{"a": 1, "b": "1"}, {"a": 0, "b": True}, {"a": 0}, {}, {"a": -1, "b": -1}]
    assert decode_labels(decoder, *records) == [("a", "b"), ("b",), (), None, None]
    with pytest.raises(InvalidRecordError, match="0 or 1"):
        decode_labels(decoder, {"a": 3})


@pytest.mark.parametrize("path", ["votes.1.name", "votes[1].name", "Votes.-1.name"])
def test_list_index_in_path(path):
    records = [{"votes": [{"name": "x"}, {"name": "y"}]}, {"votes": []}, {}]
    assert decode_labels(RecordDecoder(Fields(label_field=path)), *records) == ["y", None, None]


def test_answer_as_label_field():
    decoder = RecordDecoder(Fields(label_field="answer"))
    assert decode_labels(decoder, {"answer": "reject"}) == ["reject"]
