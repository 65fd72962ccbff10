"""A lost state directory, a standby, and the checkpoint in Kafka."""

import shutil

import pytest
import zstandard

from streamsel import Selector, Tokenizer
from streamsel.kafka import chunking
from streamsel.kafka.checkpoint_topic import CheckpointSecretError
from streamsel.runtime import backup
from streamsel.runtime.checkpoints import StateError
from streamsel.serialization.snapshots import list_snapshots
from tests.support.harness import count_reference, generate_documents, wait_until
from tests.support.kafka_stream import create_exact_selector

pytestmark = pytest.mark.kafka

DOCUMENTS = generate_documents(310)


def count_then_lose_everything(stream, **settings):
    """Count 300 documents, delete them and the state directory, and send 10 more."""
    stream.send_documents(DOCUMENTS[:300])
    stream.consume(**settings)
    vocabulary = stream.read_vocabulary_file()
    stream.delete_records(300)
    shutil.rmtree(stream.state_dir)
    stream.send_documents(DOCUMENTS[300:])
    return vocabulary


def test_lost_directory_after_retention_and_interrupted_upload(stream, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 2000)
    before = count_then_lose_everything(stream)
    next_slot = (int(stream.read_records(".checkpoint")[-1].key[-1:]) + 1) % 3
    partial = [{"key": b"checkpoint/%d/%d" % (next_slot, n), "value": b"x"} for n in range(30)]
    stream.send_raw(partial, ".checkpoint")
    stream.consume()
    assert stream.get_published_counts() == count_reference(DOCUMENTS)
    after = stream.read_vocabulary_file()
    assert (after.series, after.version > before.version) == (before.series, True)


def test_new_counts_do_not_displace_a_better_vocabulary(stream):
    before = count_then_lose_everything(stream)
    # The checkpoint is unusable with this tokenizer, and must survive for the corrected restart.
    other = create_exact_selector(tokenizer=Tokenizer(stop_words=["unused"]))
    with pytest.raises(StateError, match=r"300 documents.* only 10.*--replace-vocabulary"):
        stream.consume(other)
    assert (stream.open_follower().vocabulary, stream.read_vocabulary_file()) == (before, None)
    stream.consume(state_dir=stream.directory / "corrected")
    assert stream.get_published_counts() == count_reference(DOCUMENTS)
    stream.consume(other, replace_vocabulary=True)
    assert stream.get_published_counts() == count_reference(DOCUMENTS[300:])


def test_standby_with_stale_state_takes_over_after_retention(stream):
    stream.send_documents(DOCUMENTS[:100])
    stream.consume()
    standby_directory = shutil.copytree(stream.state_dir, stream.directory / "standby")
    with stream.create_service() as leader:
        stream.send_documents(DOCUMENTS[100:300])
        stream.wait_for_documents(300)
        stream.delete_records(300)
        with stream.create_service(state_dir=standby_directory):
            leader.stop()
            stream.send_documents(DOCUMENTS[300:])
            stream.state_dir = standby_directory
            stream.wait_for_documents(310)
    assert stream.get_published_counts() == count_reference(DOCUMENTS)


def test_encrypted_checkpoint(stream):
    count_then_lose_everything(stream, checkpoint_secret="correct horse")
    with pytest.raises(zstandard.ZstdError):
        zstandard.decompress(stream.read_records(".checkpoint")[-2].value)
    for secret, problem in ((None, "not set"), ("other", "wrong")):
        with pytest.raises(CheckpointSecretError, match=problem):
            stream.consume(checkpoint_secret=secret)
    service = stream.create_service(checkpoint_secret="correct horse", until_end=True)
    service.run()
    assert Selector.load(stream.state_dir).documents == 310
    assert "horse" not in repr(service.settings)
    assert b"horse" not in list_snapshots(stream.state_dir)[0].read_bytes()


def test_checkpoint_traffic_is_limited_but_a_stop_uploads(stream, monkeypatch):
    monkeypatch.setattr(backup, "BURST_BYTES", 0)
    stream.create_topic()
    stream.create_topic(suffix=".checkpoint")
    with stream.create_service(checkpoint_rate=0.001):
        wait_until(lambda: stream.read_records(".checkpoint"))
        for count in (100, 200, 300):
            stream.send_documents(DOCUMENTS[count - 100 : count])
            stream.wait_for_documents(count)
    manifests = [r for r in stream.read_records(".checkpoint") if r.key.count(b"/") == 1]
    assert len(manifests) == 2
    assert b'"offset_total":300' in manifests[1].value
