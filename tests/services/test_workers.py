"""Workers and `consume --from-counts`."""

import itertools
import json
import time

import pytest

from streamsel import Selector, Tokenizer, Worker
from streamsel.kafka import chunking
from streamsel.runtime.skips import SkipRanges
from streamsel.services import aggregator
from tests.support.harness import (
    count_reference,
    generate_documents,
    get_vocabulary_counts,
    wait_until,
)
from tests.support.kafka_stream import create_exact_selector, run_cli

pytestmark = pytest.mark.kafka

DOCUMENTS = generate_documents(400)


def run_worker(stream, until, selector=None, name=None):
    """Run a worker until it has committed this many records."""
    name = name or stream.topic

    def get_committed_count():
        with stream.cluster.open_admin() as admin:
            (offsets,) = admin.list_group_offsets(f"{name}.workers").values()
        return sum(each.offset for each in offsets.values())

    with Worker(selector, **stream.settings, name=name):
        wait_until(lambda: not time.sleep(0.1) and get_committed_count() >= until)


def run_aggregator(stream, selector=None):
    service = stream.create_service(selector, from_counts=True, until_end=True)
    service.run()
    return service.status.aggregator


def test_workers_equal_one_process(stream, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 4000)
    correction = {**DOCUMENTS[0], "label": "fixed", "previous_label": DOCUMENTS[0]["label"]}
    stream.send_documents(DOCUMENTS[:200], partitions=4)
    with Worker(**stream.settings), stream.create_service(from_counts=True) as service:
        stream.wait_for_documents(200)
        with Worker(**stream.settings):
            stream.send_documents([correction, [1], *DOCUMENTS[200:]], partitions=4)
            wait_until(lambda: dict(stream.read_vocabulary_file().classes).get("fixed"))
            stream.wait_for_documents(400)
    assert stream.get_published_counts() == count_reference([correction, *DOCUMENTS[1:]])
    assert service.status.processor.reject_counts == {"not_an_object": 1}


def test_duplicate_overlapping_missing_and_corrupt_deltas(stream, monkeypatch):
    monkeypatch.setattr(aggregator, "WORKER_TIMEOUT_SECONDS", 0.3)
    # One worker's deltas are 0-99, 100-199 and 200-299. A worker of another group has
    # 0-299. No one counts 300-399.
    for stop in (100, 200, 300):
        stream.send_documents(DOCUMENTS[stop - 100 : stop])
        run_worker(stream, stop, name=f"{stream.topic}.a")
    run_worker(stream, 300, name=f"{stream.topic}.b")
    stream.send_documents(DOCUMENTS[300:])
    records = stream.read_records(".a.counts") + stream.read_records(".b.counts")
    # Each delta is one chunk and a manifest.
    first, second, third, combined = itertools.batched(
        ({"key": record.key, "value": record.value} for record in records), 2, strict=True
    )
    corrupt = ({**second[0], "value": second[0]["value"][:-50]}, second[1])
    for name, sent, recounted in (
        ("repeat", [*first, *first, *second, *first, *third, *combined], 100),
        ("gap", [b"junk", *first, *corrupt, *third], 200),
        ("overlap", [*first, *combined, *second], 300),
    ):
        stream.settings["name"] = f"{stream.topic}.{name}"
        stream.state_dir = stream.directory / name
        stream.create_topic(suffix=f".{name}.counts")
        stream.send_raw(sent, f".{name}.counts")
        assert run_aggregator(stream).recounted_count == recounted
        assert get_vocabulary_counts(stream.read_vocabulary_file()) == count_reference(DOCUMENTS)


def test_duration_half_life_with_skipped_range(stream):
    now = time.time()
    dated = [{**d, "timestamp": now - 10 * (400 - n)} for n, d in enumerate(DOCUMENTS)]
    stream.send_documents(dated, partitions=2)
    run_worker(stream, 400, Selector(half_life="60m"))
    stream.state_dir.mkdir()
    SkipRanges(offsets=[(stream.topic, 0, 0, 9)]).write(stream.state_dir / "skips.json")
    assert run_aggregator(stream, create_exact_selector(half_life="1h")).recounted_count == 190

    expected = create_exact_selector(half_life="1h")
    for number, document in enumerate(dated):
        if number % 2 or number >= 20:
            expected.learn_one(document["text"], document["label"], t=document["timestamp"])
    merged = Selector.load(stream.state_dir)
    for term in ("w1", "c0t5"):
        assert merged.table(term, "class0") == pytest.approx(expected.table(term, "class0"))


def test_mismatched_settings_are_an_error(stream, capsys):
    stream.send_documents(DOCUMENTS)
    run_worker(stream, 400, Selector(half_life=None, tokenizer=Tokenizer(ngrams=2)))
    consume = [
        "consume",
        *stream.flags,
        "--from-counts",
        "--until-end",
        "--state-dir",
        stream.state_dir,
    ]
    assert run_cli(*consume) == 1
    assert "Give both the same settings" in capsys.readouterr().err
    for half_life in ("auto", "1000docs"):
        assert run_cli(*consume, "--half-life", half_life) == 2
        assert run_cli("worker", *stream.flags, "--half-life", half_life) == 2
    assert capsys.readouterr().err.count("none or a duration") == 4


def test_deltas_of_recreated_topic_are_ignored(stream, monkeypatch):
    monkeypatch.setattr(aggregator, "WORKER_TIMEOUT_SECONDS", 0.0)
    stream.send_documents(DOCUMENTS[:100])
    run_worker(stream, 100)
    stream.delete_topic()
    stream.send_raw([json.dumps(document).encode() for document in DOCUMENTS[100:]])
    run_aggregator(stream)
    assert stream.get_published_counts() == count_reference(DOCUMENTS[100:])


def test_aggregator_raises_alarms_from_deltas(stream):
    documents = generate_documents(2000)
    documents[1500:] = [{**d, "text": f"{d['text']} outage"} for d in documents[1500:]]
    stream.send_documents(documents)
    run_worker(stream, 2000)
    assert run_aggregator(stream).recounted_count == 0
    assert stream.read_events(".drift")[0]["terms"][0] == "outage"


def test_numeric_labels_of_two_workers_are_one_class(stream):
    for stop, spell in ((200, int), (400, str)):
        part = DOCUMENTS[stop - 200 : stop]
        stream.send_documents([{**d, "label": spell(d["label"][-1])} for d in part])
        run_worker(stream, stop)
    run_aggregator(stream)
    expected = [{**d, "label": int(d["label"][-1])} for d in DOCUMENTS]
    assert stream.get_published_counts() == count_reference(expected)
