"""Damaged state, gaps in the topic, a second selector, and restoring."""

import contextlib
import errno
import json
import os
import shutil
import time

import pytest

from streamsel import Follower, Selector, Tokenizer
from streamsel.kafka.errors import GapError
from streamsel.runtime.checkpoints import StateError
from streamsel.serialization.snapshots import list_snapshots
from tests.support.harness import (
    count_reference,
    generate_documents,
    get_vocabulary_counts,
    wait_until,
)
from tests.support.kafka_stream import create_exact_selector, http_get, run_cli

pytestmark = pytest.mark.kafka

DOCUMENTS = generate_documents(300)


def test_corrupt_snapshot_falls_back_to_previous(stream, caplog):
    for part in (DOCUMENTS[:100], DOCUMENTS[100:]):
        stream.send_documents(part)
        stream.consume()
    before = stream.read_vocabulary_file()
    newest = list_snapshots(stream.state_dir)[0]
    data = bytearray(newest.read_bytes())
    data[len(data) // 2] ^= 1
    newest.write_bytes(data)
    stream.consume()
    assert f"{newest}: damaged" in caplog.text
    assert stream.get_published_counts() == count_reference(DOCUMENTS)
    assert stream.read_vocabulary_file().version > before.version

    for snapshot in list_snapshots(stream.state_dir):
        snapshot.write_bytes(b"")
    with pytest.raises(StateError, match="no readable snapshot"):
        stream.consume(kafka_checkpoint=False)
    stream.consume()
    assert Selector.load(stream.state_dir).series == before.series
    shutil.rmtree(stream.state_dir / "snapshots")
    stream.delete_topic(".checkpoint")
    with pytest.raises(StateError, match="no readable snapshot"):
        stream.consume()


def test_settings_change_on_restart(stream):
    stream.send_documents(DOCUMENTS)
    stream.consume()
    for other in (
        create_exact_selector(half_life=100),
        create_exact_selector(tokenizer=Tokenizer(ngrams=2)),
    ):
        with pytest.raises(StateError, match=r"needs? a recount.*new --state-dir"):
            stream.consume(other)
    with pytest.raises(StateError, match=f"--name {stream.topic}"):
        stream.consume(name="another")
    stream.consume(create_exact_selector(k=5, score="ig"))
    vocabulary = stream.open_follower(score="ig").vocabulary
    assert (len(vocabulary), vocabulary.documents) == (5, 300)


def test_full_disk_delays_publication(stream, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    stream.send_documents(DOCUMENTS[:100])
    with stream.create_service(http="0") as service:
        follower = stream.open_follower()
        wait_until(lambda: follower.vocabulary)
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", raise_disk_full)
            stream.send_documents(DOCUMENTS[100:])
            wait_until(lambda: "No space left" in http_get(f"{service.url}/healthz")[2])
            assert http_get(f"{service.url}/healthz")[0] == 503
            assert 'streamsel_up{part="disk"} 0.0' in http_get(f"{service.url}/metrics")[2]
            assert stream.get_published_counts() == count_reference(DOCUMENTS[:100])
            assert Selector.load(stream.state_dir).documents == 100
        wait_until(lambda: follower.vocabulary.documents == 300)
        assert http_get(f"{service.url}/healthz")[0] == 200
    assert get_vocabulary_counts(follower.vocabulary) == count_reference(DOCUMENTS)
    assert not list(stream.state_dir.glob("**/*.partial"))


def test_gap_from_retention(stream):
    stream.send_documents(DOCUMENTS[:100])
    stream.consume()
    stream.send_documents(DOCUMENTS[100:])
    stream.delete_records(150)
    with pytest.raises(GapError, match=r"offsets 100 to 149 .* --accept-gaps"):
        stream.consume()
    stream.consume(accept_gaps=True)
    assert stream.get_published_counts() == count_reference(DOCUMENTS[:100] + DOCUMENTS[150:])


@pytest.mark.parametrize(("start", "stop"), [(100, 150), (100, 300), (0, 120)])
def test_topic_recreated_while_stopped(stream, start, stop):
    stream.send_documents(DOCUMENTS[:100])
    stream.consume()
    stream.delete_topic()
    stream.send_documents(DOCUMENTS[start:stop])
    with pytest.raises(GapError, match=r"recreated .* --accept-gaps"):
        stream.consume()
    stream.consume(accept_gaps=True)
    assert stream.get_published_counts() == count_reference(DOCUMENTS[:stop])


@pytest.mark.parametrize(("start", "is_running"), [(0, True), (100, False)])
def test_empty_recreated_topic_is_searched_once_filled(stream, start, is_running):
    stream.send_documents(DOCUMENTS[:100])
    stream.consume()
    stream.delete_topic()
    stream.create_topic()
    stream.consume(accept_gaps=True)
    with stream.create_service() if is_running else contextlib.nullcontext():
        stream.send_documents(DOCUMENTS[start:150])
        if is_running:
            stream.wait_for_documents(150)
    stream.send_documents(DOCUMENTS[150:])
    stream.consume()
    assert stream.get_published_counts() == count_reference(DOCUMENTS)


def test_incomplete_refill_is_refused(stream):
    stream.send_documents(DOCUMENTS[:100])
    stream.consume()
    stream.delete_topic()
    stream.create_topic()
    stream.consume(accept_gaps=True)
    stream.send_documents(DOCUMENTS[:3])
    with pytest.raises(GapError, match="being refilled"):
        stream.consume()
    stream.send_documents(DOCUMENTS[3:])
    stream.consume()
    assert stream.get_published_counts() == count_reference(DOCUMENTS)


def test_topic_recreated_with_some_counted_records(stream):
    stream.send_documents(DOCUMENTS[:100])
    stream.consume()
    stream.delete_topic()
    stream.send_documents(DOCUMENTS[:70])
    with pytest.raises(GapError, match="--resume-from end"):
        stream.consume(accept_gaps=True)
    stream.consume(resume_from="end")
    stream.send_documents(DOCUMENTS[100:])
    stream.consume()
    assert stream.get_published_counts() == count_reference(DOCUMENTS)


def test_topic_recreated_while_running(stream):
    stream.send_documents(DOCUMENTS[:100])
    service = stream.create_service(http="0").start()
    stream.callback(service.stopping.set)
    stream.wait_for_documents(100)
    stream.delete_topic()
    wait_until(lambda: "does not exist" in http_get(f"{service.url}/healthz")[2])
    stream.send_documents(DOCUMENTS[100:])
    wait_until(lambda: not service.is_running)
    with pytest.raises(GapError, match="recreated"):
        service.stop()
    assert Selector.load(stream.state_dir).documents == 100


def test_second_selector_is_refused_or_standby(stream, caplog):
    for suffix in (".vocabulary", ".checkpoint"):  # Pre-created, with any number of partitions.
        stream.create_topic(partitions=4, suffix=suffix)
    stream.send_documents(DOCUMENTS[:200])
    with stream.create_service() as first:
        stream.wait_for_documents(200)
        with pytest.raises(StateError, match="another streamsel process"):
            stream.consume()
        standby = stream.enter_context(
            stream.create_service(state_dir=stream.directory / "other", http="0")
        )
        assert "waiting as a standby" in caplog.text
        assert http_get(f"{standby.url}/readyz")[0] == 503
        assert http_get(f"{standby.url}/healthz")[0] == 200
        follower = stream.open_follower()
        stream.send_documents(DOCUMENTS[200:])
        wait_until(lambda: follower.vocabulary and follower.vocabulary.documents == 300)
        series = follower.vocabulary.series
        assert {event.get("series", series) for event in stream.read_events(".vocabulary")} == {
            series
        }
        first.stop()
    stream.send_documents(DOCUMENTS[:10])
    wait_until(lambda: follower.vocabulary.documents == 310)
    assert follower.vocabulary.series == series
    assert get_vocabulary_counts(follower.vocabulary) == count_reference(DOCUMENTS + DOCUMENTS[:10])
    assert "streamsel_counted_documents 310.0" in http_get(f"{standby.url}/metrics")[2]


def test_new_series_is_published_after_replay(stream):
    def decode_slowly(data):
        time.sleep(0.005)
        return json.loads(data)

    for start in range(0, 300, 30):
        stream.send_documents(DOCUMENTS[start : start + 30])
    slow = {"decoder": decode_slowly, "kafka": {"max_poll_records": 30}, "publish_every": 0.01}

    def get_published_document_counts():
        return [e["documents"] for e in stream.read_events(".vocabulary") if "documents" in e]

    stream.consume(**slow)
    first = get_published_document_counts()
    assert min(first) < 300, "a partial vocabulary is published on an empty topic"
    stream.consume(**slow, state_dir=stream.directory / "rebuilt", start_over=True)
    assert set(get_published_document_counts()[len(first) :]) == {300}


@pytest.mark.parametrize("by", ["offsets", "time"])
def test_restore_with_skipped_range(stream, by, capsys):
    stream.send_documents(DOCUMENTS[:100])
    stream.consume()
    good = stream.read_vocabulary_file()
    start = time.time()
    stream.send_documents([{**document, "label": "class0"} for document in DOCUMENTS[100:200]])
    stop = time.time()
    time.sleep(0.01)
    stream.send_documents(DOCUMENTS[200:])
    stream.consume()
    follower = stream.open_follower()
    bad = follower.vocabulary
    assert stream.open_follower(version=good.version).vocabulary == good != bad
    with Follower(path=stream.state_dir, version=good.version) as pinned:
        assert pinned.vocabulary == good

    assert run_cli("inspect", stream.state_dir, "--format", "json") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["documents"], report["version"]) == (300, bad.version)
    assert report["snapshots"][0]["offsets"] == {f"{stream.topic}:0": 300}
    skip = f"{stream.topic}:0:100-199" if by == "offsets" else f"{start:.3f}..{stop + 0.001:.3f}"
    restore = ["restore", stream.state_dir, f"--skip-{by}", skip]
    assert run_cli(*restore, "--snapshot", report["snapshots"][0]["snapshot"]) == 1
    assert "already counted" in capsys.readouterr().err
    if by == "offsets":
        assert run_cli(*restore, "--bootstrap-servers", stream.address) == 0
        wait_until(lambda: follower.vocabulary.version > bad.version)
        assert follower.vocabulary == good
    else:
        assert run_cli(*restore) == 0
    assert stream.read_vocabulary_file() == good
    assert stream.read_vocabulary_file().version == bad.version + 1

    # The skip outlives the snapshot that `restore` wrote.
    list_snapshots(stream.state_dir)[0].write_bytes(b"")
    stream.consume()
    assert stream.get_published_counts() == count_reference(DOCUMENTS[:100] + DOCUMENTS[200:])
    assert run_cli("inspect", stream.state_dir) == 0
    assert "documents    200" in capsys.readouterr().out
