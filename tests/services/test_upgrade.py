"""A service continues from what release 0.1.0 left on disk and in Kafka."""

import base64
import gzip
import json
import tarfile

import pytest

from streamsel import Selector, Vocabulary
from streamsel.counting.counter import TermCounter
from streamsel.formats.document_json import decode_document
from streamsel.kafka.deltas import Delta, DeltaAssembler
from streamsel.kafka.records import Record
from streamsel.kafka.topics import ensure_topic
from streamsel.services.counting_settings import get_counting_settings
from tests.support.harness import ROOT
from tests.support.kafka_stream import run_cli

FIXTURES = ROOT / "tests/stored/1"


def read_fixture(name):
    return gzip.decompress((FIXTURES / f"{name}.gz").read_bytes())


EXPECTED = json.loads(read_fixture("expected.json"))["fixtures"]


def assert_tables_equal(selector, view):
    assert (selector.documents, selector.classes) == (view["documents"], view["classes"])
    for term, tables in view["tables"]:
        for label, table in zip(view["classes"], tables, strict=True):
            assert selector.table(term, label) == pytest.approx(table)


def assemble_delta():
    assembler = DeltaAssembler()
    *incomplete, delta = (
        assembler.add_record(
            Record(
                "counts", 0, i, 0, row["key"].encode(), base64.b64decode(row["value_base64"]), b""
            )
        )
        for i, row in enumerate(json.loads(read_fixture("delta_parts.json")))
    )
    assert set(incomplete) == {None}
    return delta


@pytest.mark.parametrize("name", ["delta_duration", "delta_parts.json"])
def test_delta(name):
    delta = assemble_delta() if "parts" in name else Delta.from_bytes(read_fixture(name))
    expected, selector = EXPECTED[f"{name}.gz"], Selector(k=20, half_life="1h")
    assert delta.counting_settings == get_counting_settings(selector)
    assert (list(delta.end), delta.rejects) == (
        expected["delta"]["end"],
        expected["delta"]["rejects"],
    )
    selector.merge_counter(TermCounter.from_state(delta.counter, "1h"))
    selector.learn_documents([decode_document(each.encode()) for each in delta.corrections])
    assert_tables_equal(selector, expected["loaded"]["selector"])


def fill_from_fixture(stream, topic, rows):
    with stream.cluster.open_admin() as admin:
        ensure_topic(admin, topic, {"retention.ms": "-1"})
    with stream.cluster.open_producer() as producer:
        for row in rows:
            key, value = (row[name] and row[name].encode() for name in ("key", "value"))
            producer.send(topic, value, key, partition=0, timestamp_ms=row["timestamp"])
        producer.flush()


@pytest.mark.kafka
def test_state_directory_and_vocabulary_topic(stream, broker, capsys):
    if broker is None:
        pytest.skip("the fixtures name the topic 'docs', which a shared broker may have")
    expected, stream.topic = EXPECTED["state_directory.tar.gz"], "docs"
    with tarfile.open(FIXTURES / "state_directory.tar.gz") as archive:
        archive.extractall(stream.directory)
    fill_from_fixture(stream, "docs", json.loads(read_fixture("state_input_records.json")))
    published = json.loads(read_fixture("state_vocabulary_records.json"))
    fill_from_fixture(stream, "docs.vocabulary", published)

    before = stream.open_follower().vocabulary
    assert before == Vocabulary.from_dict(expected["loaded"]["published"]["chi2"])
    assert_tables_equal(Selector.load(stream.state_dir), expected["loaded"]["selector"])
    assert run_cli("inspect", stream.state_dir, "--format", "json") == 0
    assert not any(row["damaged"] for row in json.loads(capsys.readouterr().out)["snapshots"])

    fill_from_fixture(stream, "docs", expected["continuation_records"])
    stream.consume(Selector(k=20, score=["chi2", "ece", "ig"]), topic="docs")
    after = stream.open_follower().vocabulary
    assert (after.series, after.version > before.version) == (before.series, True)
    assert after == Vocabulary.from_dict(expected["continued"]["published"]["chi2"])
    assert_tables_equal(Selector.load(stream.state_dir), expected["continued"]["selector"])
