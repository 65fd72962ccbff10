import contextlib
import json
import random

import pytest
from kafka.admin import ConfigResource

from streamsel import Selector, Vocabulary
from streamsel.kafka import chunking, pages
from streamsel.kafka.records import Record
from streamsel.kafka.ring import SLOT_COUNT, RingWriter
from streamsel.kafka.sender import Sender
from streamsel.kafka.topics import ensure_compacted_topic
from tests.support.harness import wait_until


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 300)


def build_vocabulary_json(version, terms=20, series="a"):
    selector = Selector(k=terms, min_df=1, half_life=None)
    selector.learn_many([f"v{version}t{n}" for n in range(terms)], [n % 2 for n in range(terms)])
    return json.dumps({**selector.rank().to_dict(), "series": series, "version": version}).encode()


def assemble_vocabularies(records):
    assembler, vocabularies = chunking.ChunkAssembler("chi2"), []
    for key, value in records:
        with contextlib.suppress(ValueError):
            if payload := assembler.add_record(Record("topic", 0, 0, 0, key, value, b"")):
                vocabularies.append(Vocabulary.from_json(pages.PagedVocabulary(payload).to_json()))
    return vocabularies


def test_incomplete_pages_give_no_vocabulary():
    old, new = (
        pages.paginate_vocabulary("chi2", build_vocabulary_json(version), 0) for version in (1, 2)
    )
    assert len(new) > 5
    assert all(json.loads(value) for _, value in new)
    assert assemble_vocabularies(old + new) == [
        Vocabulary.from_json(build_vocabulary_json(version)) for version in (1, 2)
    ]
    for lost in range(1, len(new) - 1):
        assert assemble_vocabularies(old[:-2] + new[:lost] + new[lost + 1 :]) == []
    assert assemble_vocabularies(pages.paginate_vocabulary("ig", build_vocabulary_json(1), 0)) == []


def test_corrupt_records_never_change_terms():
    rng, records = random.Random(0), pages.paginate_vocabulary("chi2", build_vocabulary_json(1), 0)
    (expected,) = assemble_vocabularies(records)
    junk = [b"", b"[" * 5000, b"\xff", b"null", b"-", b"1e999", b"9" * 30, b'"', b"{}"]
    for _ in range(1000):
        index = rng.choice([rng.randrange(len(records)), len(records) - 2])
        key, value = records[index]
        cut = rng.randrange(len(value))
        corrupt = (key, value[:cut] + rng.choice(junk) + value[cut + rng.randrange(4) :])
        for found in assemble_vocabularies([*records[:index], corrupt, *records[index + 1 :]]):
            assert found.terms == expected.terms


@pytest.fixture
def write(stream):
    topic = f"{stream.topic}.vocabulary"
    stream.create_topic(suffix=".vocabulary")
    with stream.cluster.open_admin() as admin:
        ensure_compacted_topic(admin, topic)
    sender = stream.enter_context(contextlib.closing(Sender(stream.cluster)))
    return lambda data: RingWriter(sender, topic, pages.paginate_vocabulary).write({"chi2": data})


@pytest.mark.kafka
def test_superseded_pages_are_deleted(stream, write):
    for version in range(1, 11):
        write(build_vocabulary_json(version, terms=100 if version == 1 else 20))
    compacted = {record.key: record.value for record in stream.read_records(".vocabulary")}
    per_slot = len(pages.paginate_vocabulary("chi2", build_vocabulary_json(10), 0))
    assert sum(value is not None for value in compacted.values()) <= SLOT_COUNT * per_slot + 1
    assert stream.open_follower().vocabulary.version == 10
    assert stream.open_follower(version=3).vocabulary == Vocabulary.from_json(
        build_vocabulary_json(3)
    )
    with pytest.raises(ValueError, match="cannot get version 1 "):
        stream.open_follower(version=1)
    with stream.cluster.open_admin() as admin:
        resources = [ConfigResource("topic", f"{stream.topic}.vocabulary", ["cleanup.policy"])]
        assert "'compact'" in str(admin.describe_configs(resources, config_filter="all"))


@pytest.mark.kafka
def test_followers_ignore_stale_and_bad_messages_and_follow_a_new_series(stream, write):
    write(build_vocabulary_json(5))
    follower = stream.open_follower()
    write(build_vocabulary_json(4))
    stream.send_raw(
        [{"key": key, "value": b"{"} for key in (b"chi2", b"chi2/1", None)], ".vocabulary"
    )
    write(b'{"series": "a", "version": 9, "documents": 1, "classes": [], "terms": [3]}')
    wait_until(lambda: follower._subscription.error)
    assert follower.vocabulary.version == stream.open_follower().vocabulary.version == 5
    write(build_vocabulary_json(1, series="b"))
    wait_until(lambda: follower.vocabulary.series == "b")


@pytest.mark.kafka
def test_compaction_keeps_last_versions(real_broker, stream, write):
    with stream.cluster.open_admin() as admin:
        eager = {"segment.ms": "10", "min.cleanable.dirty.ratio": "0.01"}
        admin.alter_configs([ConfigResource("topic", f"{stream.topic}.vocabulary", eager)])
    for version in range(1, 13):
        write(build_vocabulary_json(version))
    wait_until(lambda: stream.read_records(".vocabulary")[0].offset > 0)
    assert stream.open_follower().vocabulary.version == 12
    assert stream.open_follower(version=5).vocabulary == Vocabulary.from_json(
        build_vocabulary_json(5)
    )
