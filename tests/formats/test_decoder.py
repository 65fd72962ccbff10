import errno
import gzip
import json
import socket
import time
import urllib.error

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamsel.documents import Document
from streamsel.errors import RetriableError
from streamsel.formats.attributes import MAX_TOKENS
from streamsel.formats.decoder import RecordDecoder
from streamsel.formats.document_json import decode_document, encode_document
from streamsel.formats.errors import InvalidRecordError
from streamsel.formats.json_records import MAX_NESTING, MAX_RECORD_BYTES
from streamsel.formats.settings import Fields


def encode_record(**record):
    return json.dumps(record).encode()


def make_nested_record(levels):
    return b'{"text":"a","x":' + b"[" * (levels - 1) + b"]" * (levels - 1) + b"}"


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (encode_record(text="a", label=" spam "), Document("a", "spam")),
        (encode_record(TEXT="a", Label="x", other={"b": 1}), Document("a", "x")),
        (
            encode_record(tokens=["a", "b"], labels=["x", "y", "x"]),
            Document(["a", "b"], ("x", "y")),
        ),
        (encode_record(text=None, tokens=["a"], label=None, labels=["x"]), Document(["a"], ("x",))),
        (encode_record(text="a", labels=[]), Document("a", ())),
        (encode_record(text="a"), Document("a")),
        (encode_record(text="", label=""), Document("")),
        (encode_record(text="a", label=float("nan")), Document("a")),
        (encode_record(text="a", label="cafe\u0301"), Document("a", "café")),
        (encode_record(text="a", weight="2.5", timestamp=1e12), Document("a", None, 2.5, 1e9)),
        (
            encode_record(text="a", label="x", previous_label="y"),
            Document("a", "x", previous_label="y"),
        ),
        (encode_record(text="half \ud83d", label="x"), Document("half \ud83d", "x")),
        (b"\xef\xbb\xbf" + encode_record(text="a"), Document("a")),
        (encode_record(tokens=["\ud83d!", "é"]), Document(["\ud83d!", "é"])),
        (
            encode_record(text="a", timestamp="0001-01-01T00:00+01:00"),
            Document("a", time=-62135600400),
        ),
        (make_nested_record(MAX_NESTING), Document("a")),
    ],
    ids=lambda value: str(value)[:50],
)
def test_decode_round_trip(data, expected):
    assert RecordDecoder().decode(data) == expected
    assert RecordDecoder().decode(encode_document(expected)) == expected
    assert decode_document(encode_document(expected)) == expected


def test_decode_label_types():
    labels = [1, "2", True, 3.0, 0, False, -3]
    documents, _ = RecordDecoder().decode_many(
        [encode_record(text="a", label=label) for label in labels]
    )
    assert [repr(document.label) for document in documents] == list(map(repr, labels))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "empty"),
        (b"", "empty"),
        (b"\xff", "not_json"),
        (b"{", "not_json"),
        (b'{"text": "\xff"}', "not_json"),
        (b'{"text": "a", "x": ' + b"9" * 5000 + b"}", "not_json"),
        (b"[1]", "not_an_object"),
        (b"null", "not_an_object"),
        (b" " * MAX_RECORD_BYTES + b"{}", "too_large"),
        (make_nested_record(MAX_NESTING + 1), "too_deep"),
        (b"[" * 100_000, "too_deep"),
        (encode_record(body="a"), "no_text"),
        (encode_record(text=None), "no_text"),
        (encode_record(text=3), "bad_text"),
        (encode_record(text={"a": 1}), "bad_text"),
        (encode_record(tokens=["a", 1]), "bad_text"),
        (encode_record(tokens=["a" * 1001]), "too_large"),
        (encode_record(tokens=["a"] * (MAX_TOKENS + 1)), "too_large"),
        (encode_record(text="a", label={"b": "c"}), "bad_label"),
        (encode_record(text="a", labels=[["b"]]), "bad_label"),
        (encode_record(text="a", labels=list(range(1001))), "bad_label"),
        (encode_record(text="a", label="x" * 257), "bad_label"),
        (encode_record(text="a", label="\ud83d"), "bad_label"),
        (encode_record(text="a", label=10**400), "bad_label"),
        (encode_record(text="a", label=float("inf")), "bad_label"),
        *[
            (encode_record(text="a", weight=weight), "bad_weight")
            for weight in (-1, float("nan"), 1e13, 10**400, "heavy", True, [1])
        ],
        *[
            (encode_record(text="a", timestamp=timestamp), "bad_time")
            for timestamp in ("soon", True, [1], -1e300, 10**400)
        ],
        (encode_record(text="a", timestamp="9999-01-01T00:00:00Z"), "future_time"),
        (encode_record(text="a", timestamp=253_402_300_799), "future_time"),
        (encode_record(text="a", timestamp=float("inf")), "future_time"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_decode_invalid_record_isolated(data, cause):
    valid = encode_record(text="a", label="x")
    documents, rejects = RecordDecoder().decode_many([valid, data, valid])
    assert documents == [Document("a", "x")] * 2
    assert {index: error.cause for index, error in rejects.items()} == {1: cause}


def test_decode_default_times():
    values = [
        encode_record(text="a", timestamp=5),
        encode_record(text="b"),
        encode_record(text="c"),
    ]
    documents, rejects = RecordDecoder().decode_many(values, [7.0, 8.0, time.time() + 90_000])
    assert [document.time for document in documents] == [5, 8]
    assert rejects[2].cause == "future_time"


def test_decode_times_disabled():
    assert RecordDecoder(times=False).decode(
        encode_record(text="a", timestamp="soon"), 5.0
    ) == Document("a")


def test_decode_label_override():
    values = [encode_record(text="a", label="own")] * 3
    documents, rejects = RecordDecoder().decode_many(values, labels=[b" key", None, b"\xff"])
    assert [document.label for document in documents] == ["key", "own"]
    assert rejects[2].cause == "bad_label"


def test_decode_nested_and_joined_fields():
    decoder = RecordDecoder(Fields(["subject", "mail.body"], "meta.tags", label_separator=";"))
    values = [
        encode_record(Subject="a", mail={"BODY": "b"}, meta={"tags": "x; y"}),
        encode_record(subject=None, meta=None, **{"mail.body": "b"}),
    ]
    assert decoder.decode_many(values) == ([Document("a\nb", ("x", "y")), Document("b")], {})


def test_custom_parser_error_omits_text():
    def parse_record(data):
        return {"text": data.decode(), "label": int(data)}

    documents, rejects = RecordDecoder(parse=parse_record).decode_many([b"7", b"secret"])
    assert documents == [Document("7", 7)]
    assert rejects[1].cause == "decoder_failed"
    assert "secret" not in str(rejects[1])


def make_failing_decoder(error):
    def parse_record(_data):
        raise error

    return RecordDecoder(parse=parse_record)


def wrap_error(cause):
    error = ValueError("secret")
    error.__cause__ = cause
    return error


def make_http_error(status):
    return httpx2.HTTPStatusError("secret", request=None, response=httpx2.Response(status))


@pytest.mark.parametrize(
    "error",
    [
        ConnectionResetError("secret"),
        TimeoutError("secret"),
        socket.gaierror(socket.EAI_AGAIN, "secret"),
        OSError(errno.EHOSTUNREACH, "secret"),
        httpx2.ReadError("secret"),
        make_http_error(503),
        urllib.error.HTTPError("", 429, "secret", {}, None),
        wrap_error(ConnectionError()),
    ],
    ids=repr,
)
def test_custom_parser_outage_is_retriable(error):
    with pytest.raises(RetriableError, match=f"^the decoder raised {type(error).__name__}$"):
        make_failing_decoder(error).decode_many([b"a"])


@pytest.mark.parametrize(
    "error", [gzip.BadGzipFile(), EOFError(), MemoryError(), make_http_error(404)], ids=repr
)
def test_custom_parser_record_fault(error):
    assert make_failing_decoder(error).decode_many([b"a"])[1][0].cause == "decoder_failed"


def test_decode_ids():
    values = [encode_record(text="a", key=key) for key in ("k", 7, 7.0, None, 0.5, "k" * 1001)]
    documents, rejects = RecordDecoder(Fields(id_field="key")).decode_many(values)
    assert [document.id for document in documents] == ["k", "7", "7", None]
    assert [error.cause for error in rejects.values()] == ["bad_id"] * 2


def test_no_text_error_lists_fields():
    data = encode_record(body="secret", meta={"kind": "x"})
    assert RecordDecoder().get_field_names(data) == ["body", "meta.kind"]
    assert RecordDecoder().get_field_names(b"{") == []
    with pytest.raises(InvalidRecordError, match=r"its fields are 'body', 'meta\.kind'"):
        RecordDecoder().decode(data)


def test_label_case_variants_warn_once(caplog):
    labels = ["spam", "Spam", "Spam", " spam"]
    documents, _ = RecordDecoder().decode_many(
        [encode_record(text="a", label=label) for label in labels]
    )
    assert [document.label for document in documents] == ["spam", "Spam", "Spam", "spam"]
    [message] = caplog.messages
    assert "'spam' and 'Spam' differ only in letter case" in message


VALUES = st.sampled_from(
    [None, True, 1, 1.0, -1, 1e9, 1e12, float("nan"), "", "a", "2", "\ud800", [], ["a"], {"b": "c"}]
) | st.sampled_from(["2020-01-02T03:04:05.123456Z", "2020-01-02", "1/2/2020"])
KEYS = st.sampled_from(
    ["text", "Text", "TEXT", "tokens", "label", "Label", "labels", "timestamp", "weight"]
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=4), max_size=5), st.booleans())
def test_decode_independent_of_batch(records, add_text):
    values = [
        json.dumps(({"text": "a"} if add_text else {}) | record).encode() for record in records
    ]
    documents, rejects = RecordDecoder().decode_many(values)
    single_results = [RecordDecoder().decode_many([value]) for value in values]
    assert documents == ([document for decoded, _ in single_results for document in decoded])
    assert {index: error.cause for index, error in rejects.items()} == {
        index: errors[0].cause for index, (_, errors) in enumerate(single_results) if errors
    }
