"""Columnar decoding of Kafka records against the decoding of each, which defines what is valid."""

import contextlib
import json
import math
import random
import time
from itertools import repeat

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from kafka.record.util import encode_varint

from streamsel import DriftMonitor, Selector
from streamsel.counting.document_columns import DocumentColumns
from streamsel.demo.news import PHASES, generate_headlines
from streamsel.formats.document_json import encode_document
from streamsel.kafka.records import Record, RecordTable
from streamsel.runtime.decoding import BatchDecoder
from streamsel.runtime.join_decoding import JoinDecoder
from streamsel.runtime.settings import ServiceSettings, StreamSettings
from streamsel.text.settings import TokenSettings
from tests.support.irregular_records import (
    JSON_IRREGULARITIES,
    LABEL_LISTS,
    ROW_COUNT,
    SINGLE_LABELS,
    THIRD_COLUMNS,
    generate_records,
)
from tests.support.schema_registry import FakeRegistry
from tests.support.serializers import serialize_messages


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr("streamsel.runtime.column_decoding._MIN_RECORDS", 20)
    monkeypatch.setattr("streamsel.runtime.column_decoding._SAMPLE_SIZE", 30)


def pack_headers(headers):
    packed = bytearray()
    encode_varint(len(headers), packed.append)
    for name, value in headers:
        for part in (name.encode(), value):
            encode_varint(-1 if part is None else len(part), packed.append)
            packed += part or b""
    return bytes(packed)


def create_table(values, timestamps=None, keys=None, headers=None, topics=None):
    columns = [timestamps or repeat(-1), keys or repeat(None), values, headers or repeat([])]
    return RecordTable.from_records(
        Record(topics[offset] if topics else "docs", 0, offset, *row, pack_headers(pairs))
        for offset, (*row, pairs) in enumerate(zip(*columns, strict=False))
    )


def create_decoder(**settings):
    if "label_topic" in settings:
        settings = ServiceSettings(
            bootstrap_servers="", topic="docs", state_dir="unused", **settings
        )
        return JoinDecoder(settings, TokenSettings(), ())
    settings = StreamSettings(bootstrap_servers="", topic="docs", **settings)
    return BatchDecoder(settings, TokenSettings())


def compare_decoders(table, **settings):
    """Assert equal documents and rejects, and return whether the documents were in columns."""
    with contextlib.closing(create_decoder(**settings)) as decoder:
        if "schema_registry" in settings:
            decoder.decode_records(table[:1])  # Fetches the schema.
        actual = decoder.decode_records(table, decoder.parse_records(table))
    with (
        contextlib.closing(create_decoder(**settings)) as decoder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("streamsel.runtime.join_decoding._MIN_GROUPED_LABELS", math.inf)
        expected = decoder.decode_records(table)
    assert isinstance(expected.documents, list)
    # The repr tells the labels 1, 1.0 and True apart.
    assert [repr(list(part)) for part in actual] == [repr(list(part)) for part in expected]
    return isinstance(actual.documents, DocumentColumns)


@pytest.mark.parametrize("third_name", THIRD_COLUMNS)
def test_irregular_values(third_name):
    rng, column_count = random.Random(third_name), 0
    settings = {"id_field": "id"} if third_name == "id" else {}
    encoded = [text.replace("THIRD", third_name).encode() for text in JSON_IRREGULARITIES]
    for irregularity in [*encoded, None, b'{"text": "\xff"}', b'{"text": "x", "z": "\xff"}']:
        records = generate_records(rng, third_name, SINGLE_LABELS + LABEL_LISTS)
        values = [json.dumps(each, ensure_ascii=rng.random() < 0.5).encode() for each in records]
        timestamps = rng.choices([-1, 0, 1_700_000_000_123], k=ROW_COUNT)
        column_count += compare_decoders(create_table(values, timestamps), **settings)
        values[rng.randrange(ROW_COUNT)] = irregularity
        compare_decoders(create_table(values, timestamps), **settings)
    assert column_count > len(encoded) * (0.05 if third_name == "previous_label" else 0.9)


def test_future_record_timestamp_is_rejected():
    timestamps = [0] * 99 + [1000 * int(time.time() + 2 * 86_400)]
    table = create_table([b'{"text": "x", "label": "a"}'] * 100, timestamps)
    assert compare_decoders(table)
    assert len(create_decoder().decode_records(table).rejects) == 1


@pytest.mark.parametrize(
    "invalid", [None, b"{", b'{"label": "a"}', b'{"text": "x", "label": {"a": 2}}']
)
def test_invalid_record_leaves_the_others_in_columns(invalid):
    values = [b'{"text": "x%d", "label": "a"}' % index for index in range(400)]
    values[101] = invalid
    assert compare_decoders(create_table(values))


def test_first_spelling_of_a_class_may_be_in_an_irregular_record():
    values = [b'{"text": "x", "label": "a"}'] * 50 + [b'{"text": "x", "label": "1"}'] * 350
    values[1] = b'{"text": "x", "label": 1}'
    assert compare_decoders(create_table(values))


@pytest.mark.parametrize("label_from", ["key", "header:label", "header:é"])
def test_labels_from_keys_and_headers(label_from):
    rng, labels = random.Random(0), [b"a", b"b", b"1", b"", None]
    values = [json.dumps(each).encode() for each in generate_records(rng, "note")]
    keys = rng.choices([*labels, b'{"schema":{},"payload":"c"}'], k=ROW_COUNT)
    names = ["label", "é", "labe", "label2", ""]
    headers = [
        [(rng.choice(names), rng.choice(labels)) for _ in range(rng.randrange(4))] for _ in values
    ]
    table = create_table(values, keys=keys, headers=headers)
    for name in names:
        assert table.get_header_values(name) == [dict(pairs).get(name) for pairs in headers]
    assert compare_decoders(table, label_from=label_from)


@pytest.mark.parametrize("ids_in_headers", [False, True])
def test_json_schema_records(ids_in_headers):
    pairs = [({"id": n}, {"text": f"x{n}", "label": "ab"[n % 2]}) for n in range(400)]
    with FakeRegistry() as registry, SchemaRegistryClient({"url": registry.url}) as client:
        messages = list(
            serialize_messages(client, "JSON Schema", "docs", pairs, ids_in_headers=ids_in_headers)
        )
        messages[101] = next(serialize_messages(client, "Avro", "other", pairs))
        messages[102] |= {"headers": [("__value_schema_id", b"\0\0\0\0\4")]}
        messages[303] |= {"value": b"\0"}
        values, headers = ([each[name] for each in messages] for name in ("value", "headers"))
        assert compare_decoders(create_table(values, headers=headers), schema_registry=registry.url)


@pytest.mark.parametrize("id_from", ["key", "header:id"])
@pytest.mark.parametrize("irregular_label", [b'{"label": 2}', b"{", b'{"other": 1}', None])
@pytest.mark.parametrize("irregular_id", [b"id", None, b"\xff", b'{"schema":{},"payload":7}'])
def test_documents_and_labels_of_a_join(id_from, irregular_label, irregular_id):
    rng = random.Random(0)
    topics = [*rng.choices(["docs", "labels"], k=299), "labels"]
    labels = [b'{"label": "a"}', b'{"label": null}', b'{"labels": ["a", "b"], "timestamp": 1e9}']
    values = [b'{"text": "x"}' if topic == "docs" else rng.choice(labels) for topic in topics]
    ids = [irregular_id, *(b"%d" % rng.randrange(99) for _ in range(299))]
    values[-1], headers = irregular_label, [[("id", id)] for id in ids]
    table = create_table(values, rng.choices([-1, 5000], k=300), ids, headers, topics)
    assert compare_decoders(table, label_topic="labels", id_from=id_from)


def test_record_with_many_fields_is_not_tabulated():
    wide = json.dumps({"text": "x", **dict.fromkeys(map(str, range(1000)))}).encode()
    assert not compare_decoders(create_table([wide, *[b'{"text": "x"}'] * 99]))


@pytest.mark.parametrize("has_monitor", [False, True])
def test_columns_give_the_state_of_documents(has_monitor):
    rng = random.Random(0)
    documents = [document for phase in PHASES for document in generate_headlines(phase, 1500, rng)]
    for document in rng.sample(documents, len(documents) // 3):
        document.label = None
    table, reports = create_table(list(map(encode_document, documents))), []
    for uses_columns in (False, True):
        decoder, selector = create_decoder(), Selector(50)
        monitor = DriftMonitor(selector) if has_monitor else None
        for start in range(0, len(table), 1500):
            batch = table[start : start + 1500]
            decoded = decoder.decode_records(batch, uses_columns and decoder.parse_records(batch))
            assert isinstance(decoded.documents, DocumentColumns) == uses_columns
            selector.learn_documents(decoded.documents)
        alarms = monitor and [alarm.to_dict() for alarm in monitor.alarms]
        reports.append((list(selector.vocabulary), selector.version, selector.documents, alarms))
    assert reports[0] == reports[1]
    assert reports[0][0]
    assert bool(reports[0][3]) == has_monitor
